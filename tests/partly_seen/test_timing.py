import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError
from bottomline.data.observed import Observed
from bottomline.data.timing import Timing
from bottomline.tasks.classes.partly_seen import possible_classes


def fitted(ages, outcomes, horizon, times=None, weights=None):
    weights = np.ones(len(ages)) if weights is None else np.array(weights, float)
    return Timing.fit(np.array(ages, float), np.array(outcomes), weights, horizon, times)


def test_the_curves_are_aalen_and_johansen_s():
    # Of five rows, one repays at 1 and one is open then. Of the other three, one defaults at 2.
    timing = fitted([1, 1, 2, 3, 3], [0, -1, 1, 0, 0], horizon=3)
    assert timing.incidence[:, 1] == pytest.approx([0, 0.8 / 3, 0.8 / 3])
    assert timing.incidence[:, 0] == pytest.approx([0.2, 0.2, 1 - 0.8 / 3])
    assert timing.shown(np.array([0.0, 1, 2, 3]))[:, 1] == pytest.approx([0, 0, 1, 1])


def test_a_weight_counts_as_that_many_rows():
    ages, outcomes, weights = [1, 1, 2, 3, 3], [0, -1, 1, 0, 1], [2, 1, 3, 1, 2]
    repeated = fitted(np.repeat(ages, weights), np.repeat(outcomes, weights), 3)
    assert fitted(ages, outcomes, 3, weights=weights).incidence == pytest.approx(repeated.incidence)


def test_early_repayment_competes_with_default(book):
    X, y, _, truth = book(40_000, 0)
    timing = fitted(X["months"], y.fillna(-1), 24)
    assert timing.rate == pytest.approx(truth.mean(), abs=0.006)
    assert y.mean() > 1.3 * truth.mean()  # The rate among the loans that have closed.
    assert Timing.from_dict(timing.to_dict()).rate == timing.rate


def test_the_bounds_hold_the_truth_at_ages_that_no_row_has_reached(book):
    X, y, _, truth = book(20_000, 0, oldest=14)
    timing = fitted(X["months"], y.fillna(-1), 24)
    low, high = (one.rate for one in timing.bounds())
    assert low < 0.8 * truth.mean() < truth.mean() < high
    assert timing.rate == pytest.approx(truth.mean(), rel=0.1)


def test_a_horizon_far_beyond_every_row_is_refused(book):
    X, y, _, _ = book(2_000, 0, oldest=10)
    with pytest.raises(InputError, match=r"beyond an age of 9.*unit of `duration`"):
        fitted(X["months"], y.fillna(-1), 720)


def test_a_bad_vintage_is_not_taken_for_a_risk_that_grows_with_age():
    rng = np.random.default_rng(0)
    reached = rng.integers(1, 25, 60_000)
    is_bad = rng.random(len(reached)) < np.where(reached > 16, 0.3, 0.1)
    ends = np.where(is_bad, rng.integers(1, 25, len(reached)), 24)
    rows = np.minimum(ends, reached), np.where(ends <= reached, is_bad, -1), 24
    assert fitted(*rows).rate > 1.25 * is_bad.mean()
    assert fitted(*rows, times=-1.0 * reached).rate == pytest.approx(is_bad.mean(), rel=0.06)


@pytest.mark.parametrize("has_times", [False, True])
def test_open_rows_give_the_true_rate_whatever_is_predicted_and_however_fast_they_repay(has_times):
    rng = np.random.default_rng(0)
    reached, is_bad = rng.integers(1, 20, 200_000), rng.random(200_000) < 0.2
    ends = np.where(is_bad, rng.integers(1, 25, 200_000), rng.integers(1, 13, 200_000))
    ages, recorded = np.minimum(ends, reached) * 1.0, np.where(ends <= reached, is_bad, -1)
    steps = np.arange(1.0, 25)  # These curves know of no early repayment, and of another rate.
    timing = Timing(steps, np.transpose([0.9 * (steps == 24), 0.1 * steps / 24]), 0 * steps)
    ones = np.ones(len(ages))
    observed = Observed(recorded, recorded >= 0, ones == 0, ones, ones, ages=ages)
    for predicted in (0.05, 0.4):
        probability = np.outer(ones, [1 - predicted, predicted])
        times = -1.0 * reached if has_times else None
        shares = possible_classes(probability, observed, timing, None, times).shares
        assert shares[1].mean() == pytest.approx(0.2, abs=0.01 if has_times else 0.05)


@given(
    st.lists(st.floats(0.01, 1), min_size=3, max_size=3),
    st.lists(st.floats(0.01, 1), min_size=3, max_size=3),
    st.floats(0.01, 1),
)
def test_a_hidden_row_s_shares_are_unbiased_whatever_is_predicted(truth, predicted, chance):
    truth, predicted = (np.array(one) / sum(one) for one in (truth, predicted))
    recorded = np.array([0, 1, 2, -1])
    observed = Observed(recorded, recorded >= 0, recorded < 0, np.full(4, chance), np.ones(4))
    shares = possible_classes(np.tile(predicted, (4, 1)), observed, None).shares
    assert shares.sum(axis=0) == pytest.approx(1)
    assert shares @ [*chance * truth, 1 - chance] == pytest.approx(truth)
