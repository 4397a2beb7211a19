"""Calibrated distributions, against the distributions that their outcomes were drawn from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from bottomline.data.numeric_labels import PowerTransform
from bottomline.models.learners.rows import beside
from bottomline.tasks.ensemble_weights import least_squares_weights
from bottomline.tasks.numbers.calibration import DistributionCalibration
from bottomline.tasks.numbers.calibrator import DistributionCalibrator

ROWS = 30_000
# From a level and a signal, to that quantile of the outcome.
FAMILIES = {
    "normal": lambda u, m: 50 + 10 * m + 4 * stats.norm.ppf(u),
    "counts": lambda u, m: stats.poisson.ppf(u, np.exp(0.5 + 0.7 * m)),
    "zeros": lambda u, m: stats.gamma.ppf((1 - (1 - u) / expit(m - 1)).clip(0), 2) * np.exp(m / 2),
    "negative": lambda u, m: 3 * m + stats.t.ppf(u, 3),
    "heavy": lambda u, m: np.exp(m / 2 + 1.5 * stats.norm.ppf(u)),
    "costs": lambda u, m: -np.exp(-m / 2 - stats.norm.ppf(u)),
    "both signs and zeros": lambda u, m: np.where(abs(u - 0.5) < 0.2, 0, m / 9 + stats.norm.ppf(u)),
    "bounded": lambda u, m: (0.5 + 0.3 * m + 0.4 * stats.norm.ppf(u)).clip(0, 1),
}
FINE_LEVELS = (np.arange(4000)[:, None] + 0.5) / 4000


def calibrated(family, weights=None):
    """Return a calibration of the true signal, and the outcomes that it was fitted to."""
    rng = np.random.default_rng(0)
    signal = rng.uniform(-1.5, 1.5, ROWS)
    outcomes = FAMILIES[family](rng.random(ROWS), signal)
    weights = np.ones(ROWS) if weights is None else weights(outcomes)
    fitted = DistributionCalibration.fit(signal, outcomes, weights, PowerTransform.fit(outcomes))
    return *fitted, outcomes


@pytest.mark.parametrize("family", FAMILIES)
def test_quantiles_cost_hardly_more_than_the_true_ones_and_means_are_right(family):
    signal = np.linspace(-1.4, 1.4, 57)
    ours, truth = (
        calibrated(family)[0].apply(signal[:, None]),
        FAMILIES[family](FINE_LEVELS, signal),
    )

    def cost(level, quantiles):
        return np.maximum(level * (truth - quantiles), (level - 1) * (truth - quantiles)).mean()

    for level in (0.1, 0.5, 0.75, 0.95):
        assert cost(level, ours.quantile(level)) <= 1.02 * cost(
            level, FAMILIES[family](level, signal)
        )
    size = np.abs(truth).mean()
    _, held_out, outcomes = calibrated(family)
    assert held_out.mean.mean() == pytest.approx(outcomes.mean(), abs=0.015 * size)
    assert np.abs(ours.mean - truth.mean(axis=0)).mean() < 0.06 * size


@pytest.mark.parametrize("family", FAMILIES)
def test_quantiles_never_cross_and_stay_where_outcomes_can_be(family):
    calibration, _, outcomes = calibrated(family)
    far_out = calibration.apply(np.linspace(-9, 9, 101)[:, None])
    quantiles = np.array([far_out.quantile(level) for level in np.linspace(1e-6, 1 - 1e-6, 301)])
    assert (np.diff(quantiles, axis=0) >= 0).all()
    assert outcomes.min() < 0 or quantiles.min() >= 0
    assert outcomes.max() > 1 or quantiles.max() <= 1
    assert (quantiles % 1 == 0).all() == (family == "counts")


@pytest.mark.parametrize("family", ["zeros", "counts", "both signs and zeros"])
def test_an_exact_zero_gets_its_own_probability(family):
    signal = np.array([-1.0, 0.0, 1.0])
    scenarios = calibrated(family)[0].apply(signal[:, None]).scenarios()
    truth = (FAMILIES[family](FINE_LEVELS, signal) == 0).mean(axis=0)
    assert scenarios.mean(scenarios.values == 0) == pytest.approx(truth, abs=0.025)


@pytest.mark.parametrize("family", ["normal", "zeros", "both signs and zeros"])
def test_the_training_loss_is_the_crps_of_its_definition(family):
    _, distribution, outcomes = calibrated(family)
    values, shares = distribution[:20].scenarios(8)
    apart = np.einsum("ir,jr,ijr->r", shares, shares, np.abs(values[:, None] - values))
    by_definition = (shares * np.abs(values - outcomes[:20])).sum(axis=0) - apart / 2
    assert distribution[:20].crps(outcomes[:20]) == pytest.approx(by_definition)


def test_weights_count_as_so_many_rows():
    _, distribution, outcomes = calibrated("heavy", lambda y: 1 + 4 * (y > 1))
    weights = 1 + 4 * (outcomes > 1)
    mean = np.average(distribution.mean, weights=weights)
    assert mean == pytest.approx(np.average(outcomes, weights=weights), rel=0.03)
    assert mean > 1.4 * outcomes.mean()


@pytest.mark.parametrize("varies", [True, False])
def test_trees_learn_a_spread_that_the_prediction_does_not_show_and_only_then(varies):
    rng = np.random.default_rng(0)
    features, signal = rng.random((6000, 3)), rng.normal(size=6000)
    width = np.where((features[:, 1] > 0.5) & varies, 3.0, 1.0)
    outcomes, inputs = signal + width * rng.normal(size=6000), beside(features, signal)
    model, _ = DistributionCalibrator.fit(
        inputs, signal, outcomes, np.ones(6000), np.arange(6000) % 5, PowerTransform()
    )
    lower, upper = model.predict(inputs, signal).interval(0.8)
    assert np.median(np.abs((upper - lower) / (2 * 1.2816 * width) - 1)) < 0.08
    assert [*model.trees] == ["spread"] * varies


@given(st.lists(st.floats(-1e9, 1e9, width=32).map(lambda one: round(one, 3)), min_size=2))
def test_any_outcomes_get_a_transform_that_keeps_their_order_and_can_be_undone(values):
    outcomes = np.sort(values)
    scaled = (transform := PowerTransform.fit(outcomes)).forward(outcomes)
    assert (np.diff(scaled) >= 0).all()
    assert transform.inverse(scaled) == pytest.approx(
        outcomes, abs=1e-9 * np.abs(outcomes).max() + 1e-12
    )


def test_independent_errors_are_blended_by_the_inverse_of_their_variances():
    errors = np.random.default_rng(0).normal(size=(3, 50_000)) * [[1], [2], [30]] + [[5], [0], [0]]
    weights = least_squares_weights(errors, np.ones(50_000), 4, np.zeros(3))
    assert weights == pytest.approx([0.8, 0.2, 0], abs=0.01)


def test_outcomes_in_two_distant_groups_do_not_inflate_the_mean():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, (1500, 1))
    is_large = rng.random(1500) < np.where(x[:, 0] < 0.5, 0.01, 0.5)
    outcomes = np.where(is_large, rng.uniform(200, 1000, 1500), rng.uniform(1, 2, 1500))
    transform, parts = PowerTransform(0, 1, 0.25), np.arange(1500) % 5
    raw = (x >= 0.5) + 0.01 * rng.normal(size=x.shape)
    rows = beside(x, raw), raw[:, 0], outcomes, np.ones(1500)
    _, held_out = DistributionCalibrator.fit(*rows, parts, transform)
    assert held_out.mean.mean() == pytest.approx(outcomes.mean(), rel=0.1)
    assert held_out.quantile(0.999).max() <= outcomes.max()
