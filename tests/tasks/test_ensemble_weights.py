import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from bottomline.data.dataset import Dataset
from bottomline.data.labels import by_outcome
from bottomline.tasks.classes.calibrator import ProbabilityCalibrator
from bottomline.tasks.ensemble_weights import MIN_WEIGHT, ensemble_weights


def guesses(seed, noises, rows=3000):
    rng = np.random.default_rng(seed)
    odds = rng.normal(-1, 2, rows)
    dataset = Dataset.from_xy(None, rng.random(rows) < expit(odds))
    return [by_outcome(expit(odds + rng.normal(0, noise, rows))) for noise in noises], dataset


def loss(probability, dataset):
    calibrated = ProbabilityCalibrator.fit(probability, dataset.outcomes, dataset.weights).apply(
        probability
    )
    return log_loss(dataset.outcomes, calibrated)


@pytest.mark.parametrize("seed", range(3))
def test_two_models_get_the_weights_that_brute_force_finds(seed):
    (one, other), dataset = guesses(seed, [1, 1.5])
    best = min(np.linspace(0, 1, 51), key=lambda w: loss(w * one + (1 - w) * other, dataset))
    assert ensemble_weights([one, other], dataset, 2)[0] == pytest.approx(best, abs=0.03)


@pytest.mark.parametrize("penalty", [0.005, 0.02])
def test_so_do_they_with_a_penalty_on_one(penalty):
    (one, other), dataset = guesses(0, [1, 1.5])
    best = min(
        np.linspace(0, 1, 51), key=lambda w: loss(w * one + (1 - w) * other, dataset) + w * penalty
    )
    weights = ensemble_weights([one, other], dataset, 2, np.array([penalty, 0]))
    assert weights[0] == pytest.approx(best, abs=0.03)


@given(
    seed=st.integers(0, 99),
    noises=st.lists(st.sampled_from([0, 0.5, 1, 30]), min_size=1, max_size=7),
    most=st.integers(1, 5),
    rows=st.sampled_from([4, 400]),
)
def test_weights_are_shares_of_few_models(seed, noises, most, rows):
    weights = np.array(ensemble_weights(*guesses(seed, noises, rows), most))
    assert weights.sum() == pytest.approx(1)
    assert 1 <= (weights > 0).sum() <= most
    assert weights[weights != 0].min() >= MIN_WEIGHT


def test_a_timid_model_that_ranks_well_is_not_passed_over():
    (sharp, rough), dataset = guesses(0, [0, 1.5])
    assert ensemble_weights([0.3 + 0.2 * sharp, rough], dataset, 2)[0] > 0.9


def test_row_weights_count():
    (good, noise), dataset = guesses(0, [0, 30])
    first = np.arange(len(dataset)) < 1500
    models = [np.where(first[:, None], *pair) for pair in ((good, noise), (noise, good))]
    for place, weights in enumerate([first, ~first]):
        assert (
            ensemble_weights(models, Dataset.from_xy(None, dataset.outcomes, weights), 2)[place]
            > 0.9
        )


def test_with_several_classes_too_the_weights_are_those_of_brute_force():
    rng = np.random.default_rng(0)
    odds = rng.normal(0, 2, (2000, 3))
    dataset = Dataset.from_xy(None, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1))
    one, other = (softmax(odds + rng.normal(0, noise, odds.shape), axis=1) for noise in (1, 1.5))
    best = min(np.linspace(0, 1, 51), key=lambda w: loss(w * one + (1 - w) * other, dataset))
    assert ensemble_weights([one, other], dataset, 2)[0] == pytest.approx(best, abs=0.03)
