"""scikit-learn's scorers as objectives: one alone, or several with an ideal value each."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.metrics import get_scorer, get_scorer_names, log_loss

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, finite
from bottomline.data.labels import Label, Labels
from bottomline.errors import InputError, hint
from bottomline.objectives import thresholds
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint, feasible_thresholds
from bottomline.objectives.payoffs import Scorer
from bottomline.objectives.thresholds import Confusion

# The scorers that read probabilities. All others read decisions.
PROBABILITY_METRICS = (
    "roc_auc",
    "average_precision",
    "top_k_accuracy",
    "neg_log_loss",
    "neg_brier_score",
    "d2_log_loss_score",
    "d2_brier_score",
)
# The scorers that have no value on rows that lack a class.
NEED_EVERY_CLASS = ("roc_auc", "average_precision", "d2_", "top_k_accuracy")
# The scorers that give another value if the two labels swap places.
ONE_SIDED_METRICS = {"average_precision", "f1", "jaccard", "precision", "recall"}
ONE_SIDED_METRICS |= {"positive_likelihood_ratio", "neg_negative_likelihood_ratio"}
FOR_MORE_LABELS = {name: f"{name}_macro" for name in ("f1", "jaccard", "precision", "recall")}
FOR_MORE_LABELS["roc_auc"] = "roc_auc_ovr"


# The scorers for a numeric outcome, by the prediction that does best on them: a row's mean, its
# median, or one that has to be found.
BEST_FOR_MEAN = {
    "r2",
    "explained_variance",
    "neg_mean_squared_error",
    "neg_root_mean_squared_error",
}
BEST_FOR_MEAN |= {"neg_mean_poisson_deviance", "neg_mean_gamma_deviance"}
BEST_FOR_MEDIAN = {"neg_mean_absolute_error", "d2_absolute_error_score"}
REGRESSION_METRICS = BEST_FOR_MEAN | BEST_FOR_MEDIAN | {"neg_max_error", "max_error"}
REGRESSION_METRICS |= {"neg_mean_squared_log_error", "neg_root_mean_squared_log_error"}
REGRESSION_METRICS |= {"neg_median_absolute_error", "neg_mean_absolute_percentage_error"}


class _ReplayNumbers(RegressorMixin, BaseEstimator):
    """Gives a scorer numbers that were already predicted."""

    def __init__(self, predicted: Floats) -> None:
        self.predicted = predicted

    def predict(self, X: Any) -> Floats:
        return self.predicted


class _Replay(ClassifierMixin, BaseEstimator):
    """Gives a scorer predictions that were already made."""

    def __init__(self, predicted: Codes, probability: Floats) -> None:
        self.predicted, self.probability = predicted, probability
        self.classes_ = np.arange(self.probability.shape[1])

    def predict(self, X: Any) -> Any:
        return self.predicted.astype(int)

    def predict_proba(self, X: Any) -> Floats:
        return self.probability


def measure(metric: str, dataset: Dataset, predicted: Codes, probability: Floats) -> float:
    """Return what the scikit-learn scorer of this name makes of these predictions."""
    weights = {} if dataset.sample_weight is None else {"sample_weight": dataset.sample_weight}
    if dataset.is_numeric:
        numbers = _ReplayNumbers(predicted)
        return float(get_scorer(metric)(numbers, None, dataset.outcomes, **weights))
    replay = _Replay(predicted, probability)
    if metric == "neg_log_loss":  # Its scorer fails if a class happens to be absent.
        return -float(log_loss(dataset.outcomes, probability, labels=replay.classes_, **weights))
    return float(get_scorer(metric)(replay, None, dataset.outcomes.astype(int), **weights))


def defined(compute: Callable[..., float], *arguments: Any) -> float | None:
    """Return a score, or None where it has no value, as precision has none without flags."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", UndefinedMetricWarning)
        warnings.filterwarnings("error", "y_pred contains classes|A single label")
        try:
            return finite(compute(*arguments))
        except (ArithmeticError, ValueError, UserWarning):
            return None


class MetricObjective(Objective):
    """An objective made of scorers. A search takes their mean over the folds."""

    @property
    @abstractmethod
    def metrics(self) -> list[str]:
        """The scorers' names."""

    @abstractmethod
    def combine(self, scores: Mapping[str, Any]) -> Any:
        """Make the objective's score from each metric's, or an array of them from arrays."""

    def losses(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Return each metric's squared distance from its ideal, where it has an ideal value."""
        return {}

    def column_name(self, metric: str) -> str:
        """Return what a metric is called in the table of trials."""
        return metric

    @property
    def is_numeric(self) -> bool:
        """Whether the metrics are those of regression."""
        return self.metrics[0] in REGRESSION_METRICS

    @property
    def reads_decisions(self) -> bool:
        """Whether any metric depends on where the threshold is."""
        return not all(metric.startswith(PROBABILITY_METRICS) for metric in self.metrics)

    @property
    def is_symmetric(self) -> bool:
        """Whether no metric minds which of two labels is the positive one."""
        return ONE_SIDED_METRICS.isdisjoint(self.metrics)

    def align_labels(
        self, labels: Labels, dataset: Dataset | None, first: Label | None = None
    ) -> Self:
        """Return the objective, provided that each metric suits the labels."""
        for metric in self.metrics:
            if labels.positive is not None and metric in ONE_SIDED_METRICS:
                labels.require_positive(metric)
            elif labels.positive is None and metric in FOR_MORE_LABELS:
                raise InputError(
                    f"{metric!r} is for two labels, but there are {len(labels.classes)}. "
                    f"Use {FOR_MORE_LABELS[metric]!r}."
                )
        return self

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""
        return lambda actions, probability: self.combine(
            {metric: measure(metric, dataset, actions, probability) for metric in self.metrics}
        )

    def tune_threshold(
        self,
        statistic: Floats,
        probability: Floats,
        dataset: Dataset,
        constraints: Sequence[Constraint],
    ) -> float:
        """Find the best ``t`` for the rule ``statistic > t``. The usual metrics take one sort."""
        counts = Confusion.by_threshold(statistic, dataset)
        scores = {
            metric: np.full(len(counts.tp), measure(metric, dataset, dataset.outcomes, probability))
            if metric.startswith(PROBABILITY_METRICS)
            else counts.metric(metric)
            for metric in self.metrics
        }
        if not self.reads_decisions or any(values is None for values in scores.values()):
            return super().tune_threshold(statistic, probability, dataset, constraints)
        allowed = feasible_thresholds(constraints, statistic, dataset)
        losses = np.asarray(self.combine(scores))[allowed] * self.loss(1)
        candidates = thresholds.candidate_thresholds(statistic)[allowed]
        return float(candidates[::-1][losses[::-1].argmin()])  # A tie goes to fewer flags.

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if a scorer does not apply to these outcomes."""
        count, predicted = max(int(dataset.classes.max()) + 1, 2), dataset.outcomes
        if dataset.is_numeric:
            predicted = (predicted + predicted.mean()) / 2
        try:
            self.scorer(dataset)(predicted, (np.eye(count)[dataset.classes] + 1 / count) / 2)
        except (ValueError, TypeError) as error:
            raise InputError(f"{self.name} cannot score this target: {error}") from error


def reads_probabilities(objective: Objective) -> bool:
    """Say whether decisions alone cannot be scored."""
    reading = (metric.startswith(PROBABILITY_METRICS) for metric in own_metrics(objective))
    return objective.score_needs_proba or any(reading)


def own_metrics(objective: Objective) -> list[str]:
    """Return the scorers that an objective is made of, if it is made of any."""
    return objective.metrics if isinstance(objective, MetricObjective) else []


@dataclass
class Metric(MetricObjective):
    """One scikit-learn scorer, by name.

    Examples
    --------
    >>> Metric("roc_auc").combine({"roc_auc": 0.9})
    0.9
    """

    metric: str

    def __post_init__(self) -> None:
        _check_name(self.metric)
        self.name = self.metric

    @property
    def metrics(self) -> list[str]:
        """The scorer's name."""
        return [self.metric]

    def combine(self, scores: Mapping[str, Any]) -> Any:
        """Return the one score."""
        return scores[self.metric]

    def column_name(self, metric: str) -> str:
        """Call a lone metric the score, as scikit-learn does."""
        return "score"


@dataclass
class MetricTargets(MetricObjective):
    """The distance of several metrics from their ideal values: the root of ``g @ W @ g``.

    Parameters
    ----------
    targets : dict
        Each scorer's name with its ideal value. ``g`` is ideal minus actual, in this order.
    weights_matrix : array-like, optional
        ``W``: symmetric and positive definite. The identity by default.

    Examples
    --------
    >>> MetricTargets({"f1": 1, "neg_log_loss": 0}).combine({"f1": 0.625, "neg_log_loss": -0.5})
    0.625
    """

    targets: Mapping[str, float]
    weights_matrix: Any = None

    name = "Metric targets"
    greater_is_better = False

    def __post_init__(self) -> None:
        if not isinstance(self.targets, Mapping) or not self.targets:
            raise InputError("Metric targets map scorer names to ideal values: {roc_auc: 1}.")
        for metric, ideal in self.targets.items():
            _check_name(metric)
            if not isinstance(ideal, Real) or not math.isfinite(ideal):
                raise InputError(f"The ideal value of {metric!r} is {ideal!r}. Give a number.")
        if len({metric in REGRESSION_METRICS for metric in self.targets}) > 1:
            raise InputError("The metrics mix regression and classification. Keep one kind.")
        self.targets = {metric: float(ideal) for metric, ideal in self.targets.items()}
        self.weights_matrix = _checked_matrix(self.weights_matrix, len(self.targets)).tolist()

    @property
    def metrics(self) -> list[str]:
        """The scorers' names, in the order of the matrix."""
        return list(self.targets)

    def combine(self, scores: Mapping[str, Any]) -> Any:
        """Return the weighted distance from the ideal."""
        distance = np.array([ideal - scores[metric] for metric, ideal in self.targets.items()])
        return np.sqrt((distance * (self.weights_matrix @ distance)).sum(axis=0)).tolist()

    def losses(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Return each metric's squared distance from its ideal."""
        return {metric: (ideal - scores[metric]) ** 2 for metric, ideal in self.targets.items()}


def metric_parts(objective: Objective, scores: Mapping[str, Any]) -> dict[str, dict[str, float]]:
    """Share out the loss of metric targets by the terms of ``g @ W @ g``, one for each metric."""
    if not isinstance(objective, MetricTargets) or None in map(scores.get, objective.targets):
        return {}
    distance = np.array([ideal - scores[metric] for metric, ideal in objective.targets.items()])
    parts = distance * (objective.weights_matrix @ distance)
    return {
        metric: {"ideal": ideal, "value": scores[metric], "share": float(part / (parts.sum() or 1))}
        for (metric, ideal), part in zip(objective.targets.items(), parts, strict=True)
    }


@cache
def _check_name(metric: str) -> None:
    if metric not in (names := get_scorer_names()):
        raise InputError(f"{metric!r} is no scikit-learn scorer. {hint(metric, names)}")


def _checked_matrix(given: Any, size: int) -> Floats:
    if given is None:
        return np.eye(size)
    wrong_size = InputError(
        f"`weights_matrix` must be {size} x {size} numbers: a row and a column for each metric."
    )
    try:
        matrix = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise wrong_size from None
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise wrong_size
    if not np.allclose(matrix, matrix.T, rtol=1e-9, atol=0):
        raise InputError("`weights_matrix` must be symmetric. Make W[i][j] equal W[j][i].")
    eigenvalues = np.linalg.eigvalsh(matrix)
    if eigenvalues[0] <= 1e-14 * abs(eigenvalues[-1]):
        raise InputError(
            "`weights_matrix` must be positive definite, or missing a target may cost nothing. "
            "Raise its diagonal."
        )
    return matrix
