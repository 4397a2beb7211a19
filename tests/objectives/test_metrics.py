import numpy as np
import pytest

from bottomline import FraudCost, InputError
from bottomline.data.dataset import Dataset
from bottomline.data.labels import by_outcome
from bottomline.objectives import Metric, MetricTargets, thresholds
from bottomline.objectives.registry import as_objective, build_objective

TARGETS = {"f1": 1, "neg_log_loss": 0}


def test_the_loss_is_the_weighted_distance():
    scores, targets = {"f1": 0.7, "neg_log_loss": -0.4}, MetricTargets(TARGETS, [[2, 1], [1, 3]])
    assert targets.combine(scores) == pytest.approx(np.sqrt(2 * 0.09 + 2 * 0.12 + 3 * 0.16))
    assert targets.losses(scores) == pytest.approx({"f1": 0.09, "neg_log_loss": 0.16})


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.5], [0, 1]], "symmetric"),
        ([[1, 2], [2, 1]], "positive definite"),
        ([[1, 1], [1, 1]], "positive definite"),
        (np.eye(3), "2 x 2"),
        ([1, 1], "2 x 2"),
        ([[1, 0], [0]], "2 x 2"),
        ([[1, 0], [0, np.nan]], "2 x 2"),
    ],
)
def test_a_bad_matrix_is_refused(matrix, message):
    with pytest.raises(InputError, match=message):
        MetricTargets(TARGETS, matrix)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: as_objective("rocauc"), "Did you mean 'roc_auc'"),
        (lambda: as_objective({"f1": "best"}), "ideal value of 'f1'"),
        (lambda: as_objective(FraudCost), "Give an objective"),
        (lambda: as_objective(FraudCost(), np.eye(1)), "goes only with"),
        (lambda: build_objective("fraud_costs", {}), "Did you mean 'fraud_cost'"),
        (lambda: build_objective("fraud_cost", {"amount": "x"}), "Did you mean 'amount_col'"),
        (lambda: build_objective("metrics", {}), "missing a required argument: 'targets'"),
        (lambda: build_objective("no_such_module.Cost", {}), "cannot be imported"),
        (lambda: build_objective("pathlib.Path", {}), "not an objective"),
    ],
)
def test_a_wrong_name_is_explained(make, message):
    with pytest.raises(InputError, match=message):
        make()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "objective",
    [
        *map(Metric, ("f1", "precision", "recall", "jaccard", "accuracy", "balanced_accuracy")),
        *map(Metric, ("matthews_corrcoef", "f1_macro", "precision_weighted", "jaccard_micro")),
        MetricTargets({"f1": 1, "roc_auc": 1, "recall": 0.9}, [[2, 1, 0], [1, 2, 0], [0, 0, 1]]),
    ],
    ids=str,
)
@pytest.mark.parametrize("seed", range(3))
def test_the_threshold_from_one_sort_is_the_best_by_scikit_learn(objective, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    p = rng.random(60).round(1)
    dataset = Dataset.from_xy(None, rng.random(60) < p, rng.integers(1, 4, 60))
    score, both = objective.scorer(dataset), by_outcome(p)
    best = min(
        objective.loss(score(p > threshold, both)) for threshold in np.arange(-0.05, 1.1, 0.1)
    )
    monkeypatch.delattr(thresholds, "best_threshold")
    assert objective.loss(
        score(p > objective.tune_threshold(p, both, dataset, ()), both)
    ) == pytest.approx(best)
