import numpy as np
import pytest
from scipy.special import expit, softmax

from bottomline.data.labels import by_outcome
from bottomline.tasks.classes.calibrator import ProbabilityCalibrator


def fit(probability, outcomes, weights=None):
    return ProbabilityCalibrator.fit(
        by_outcome(probability), outcomes, np.ones(len(outcomes)) if weights is None else weights
    )


def calibrated(line, positive):
    return line.apply(by_outcome(np.array(positive)))[:, 1]


@pytest.mark.parametrize(("slope", "intercept"), [(1, 0), (0.2, -3), (40, 1)])
def test_a_distortion_is_undone(slope, intercept):
    rng = np.random.default_rng(0)
    odds = rng.normal(-2, 1.5, 50_000)
    line = fit(expit((odds - intercept) / slope), rng.random(len(odds)) < expit(odds))
    assert line.slope == pytest.approx(slope, rel=0.05)
    assert line.intercepts == pytest.approx([intercept], abs=0.1)


def test_a_weight_repeats_a_row_and_its_unit_does_not_matter():
    rng = np.random.default_rng(0)
    p, weights = rng.random(200), rng.integers(0, 4, 200)
    y = rng.random(200) < p**2
    repeated = calibrated(fit(p.repeat(weights), y.repeat(weights)), p)
    assert calibrated(fit(p, y, weights * 1e-6), p) == pytest.approx(repeated, abs=1e-6)


def test_a_few_separated_rows_do_not_give_certainty():
    p = np.repeat([0.4, 0.6], 10)
    assert calibrated(fit(p, p > 0.5), [0.4, 0.6]) == pytest.approx([1 / 12, 11 / 12], abs=0.01)


@pytest.mark.parametrize("p", [np.full(100, 0.9), np.linspace(0, 1, 100)])
def test_a_model_that_knows_nothing_gives_the_base_rate_and_keeps_its_order(p):
    line = fit(p, np.arange(100) < 20)
    assert calibrated(line, p) == pytest.approx(np.full(100, 0.2), abs=0.01)
    assert line.slope > 0


def test_a_distortion_of_several_classes_is_undone():
    rng = np.random.default_rng(0)
    odds = rng.normal([0, -1, 1, -2], 1.5, (30_000, 4))
    true, outcomes = softmax(odds, axis=1), (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)
    bent = softmax(0.4 * odds + [0, 2, -1, 1], axis=1)
    found = fit(bent, outcomes).apply(bent)
    assert np.abs(found - true).max() < 0.02
    assert found.sum(axis=1) == pytest.approx(1)
