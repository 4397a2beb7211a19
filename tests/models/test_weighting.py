import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from bottomline.data.cases import Cases
from bottomline.models.calibration import Calibration, log_losses
from bottomline.models.weighting import LEAST_WEIGHT, blend_weights


def guesses(seed, noises, rows=3000):
    rng = np.random.default_rng(seed)
    odds = rng.normal(-1, 2, rows)
    cases = Cases.gather(None, rng.random(rows) < expit(odds))
    return [expit(odds + rng.normal(0, noise, rows)) for noise in noises], cases


def loss(probability, cases):
    calibrated = Calibration.fit(probability, cases.outcomes, cases.weights).apply(probability)
    return log_losses(calibrated, cases.outcomes).mean()


@pytest.mark.parametrize("seed", range(3))
def test_two_models_get_the_weights_that_brute_force_finds(seed):
    (one, other), cases = guesses(seed, [1, 1.5])
    best = min(np.linspace(0, 1, 51), key=lambda w: loss(w * one + (1 - w) * other, cases))
    assert blend_weights([one, other], cases, 2)[0] == pytest.approx(best, abs=0.03)


@given(
    seed=st.integers(0, 99),
    noises=st.lists(st.sampled_from([0, 0.5, 1, 30]), min_size=1, max_size=7),
    most=st.integers(1, 5),
    rows=st.sampled_from([4, 400]),
)
def test_weights_are_shares_of_few_models(seed, noises, most, rows):
    weights = np.array(blend_weights(*guesses(seed, noises, rows), most))
    assert weights.sum() == pytest.approx(1)
    assert 1 <= (weights > 0).sum() <= most
    assert weights[weights != 0].min() >= LEAST_WEIGHT


def test_a_timid_model_that_ranks_well_is_not_passed_over():
    (sharp, rough), cases = guesses(0, [0, 1.5])
    assert blend_weights([0.3 + 0.2 * sharp, rough], cases, 2)[0] > 0.9


def test_row_weights_count():
    (good, noise), cases = guesses(0, [0, 30])
    first = np.arange(len(cases)) < 1500
    models = [np.where(first, good, noise), np.where(first, noise, good)]
    for place, weights in enumerate([first, ~first]):
        assert blend_weights(models, Cases.gather(None, cases.outcomes, weights), 2)[place] > 0.9


def test_with_several_classes_too_the_weights_are_those_of_brute_force():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, (2000, 3))
    cases = Cases.gather(None, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1))
    one, other = (softmax(odds + rng.normal(0, noise, odds.shape), axis=1) for noise in (1, 1.5))
    best = min(np.linspace(0, 1, 51), key=lambda w: loss(w * one + (1 - w) * other, cases))
    assert blend_weights([one, other], cases, 2)[0] == pytest.approx(best, abs=0.03)
