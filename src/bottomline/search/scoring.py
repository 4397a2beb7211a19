"""Scoring a trial's out-of-fold predictions by the objective."""

import copy
import math
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name, Positions
from bottomline.data.splitting import Fold
from bottomline.decisions.rules import DecisionRule, ThresholdRule
from bottomline.objectives.constraints import InfeasibleError
from bottomline.objectives.metrics import NEED_EVERY_CLASS, MetricObjective, measure
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rule_selection import default_rule


class TrialScore(NamedTuple):
    """A trial's loss under the objective, its training loss once calibrated, and further columns.

    If no rule meets the constraints, the trial is not feasible and its loss is infinite.
    """

    loss: float
    training_loss: float
    details: dict[str, Any]
    is_feasible: bool

    @property
    def is_sound(self) -> bool:
        """Whether the loss means something."""
        return not self.is_feasible or math.isfinite(self.loss)


class TrialScorer:
    """Scores predictions for the folds' validation rows, which come one fold after another."""

    def __init__(
        self,
        problem: DecisionProblem,
        dataset: Dataset,
        folds: list[Fold],
        inputs: Collection[Name],
    ) -> None:
        self.problem, self.objective = problem, problem.objective
        self.seconds = 0.0  # What the last score took.
        sizes, outcomes = [len(fold.validation) for fold in folds], problem.shape[1]
        rows = np.concatenate([fold.validation for fold in folds])
        unknown = np.broadcast_to(np.nan, (len(rows), outcomes))
        numbers = np.repeat(np.arange(len(folds)), sizes)
        self.out_of_fold = OutOfFoldPredictions(dataset, rows, numbers, unknown)
        self.ledger = self.out_of_fold.ledger(problem, inputs)
        places = np.split(np.arange(len(rows)), np.cumsum(sizes)[:-1])
        ledgers = [(place, self.ledger.take(place)) for place in places]
        self._folds = [(place, fold.seen) for place, fold in ledgers]
        self._fold_scorers = [(place, fold.scorer()) for place, fold in ledgers]
        self.score_all = self.ledger.scorer()

    @property
    def n_folds(self) -> int:
        """The number of folds that are scored."""
        return len(self._folds)

    def first(self, folds: int) -> Self:
        """Return a scorer of the first folds alone."""
        if folds == self.n_folds:
            return self
        part, whole = copy.copy(self), self.out_of_fold
        part._folds, part._fold_scorers = self._folds[:folds], self._fold_scorers[:folds]
        kept = np.flatnonzero(whole.folds < folds)
        part.out_of_fold = replace(whole, rows=whole.rows[kept], folds=whole.folds[kept])
        part.ledger = self.ledger.take(kept)
        part.score_all = part.ledger.scorer()
        return part

    def weighted_losses(self, raw: Floats) -> Floats:
        """Return the training loss of each of the first rows, once they are calibrated."""
        task, dataset = self.problem.task, self.ledger.seen
        rows = replace(dataset, frame=dataset.frame[[]]).take(np.arange(len(raw)))
        return rows.weights * task.losses(task.calibrate_trial(raw, rows).apply(raw), rows)

    def __call__(self, raw: Floats) -> TrialScore:
        """Calibrate the predictions, decide by the default rule, and score those decisions."""
        started, task, dataset = time.monotonic(), self.problem.task, self.ledger.seen
        calibration = task.calibrate_trial(raw, dataset)
        ledger = self.ledger.given(predicted := calibration.apply(raw))
        loss = float(np.average(task.losses(predicted, dataset), weights=dataset.weights))
        try:
            details = self._scores(default_rule(ledger, calibration), raw, ledger)
            own = task.trial_loss(self.objective.loss(details["score"]), loss)
            if dataset.observed and self.problem.payoffs:  # Estimated money is far noisier.
                own = loss
            return TrialScore(own, loss, details, True)
        except InfeasibleError:
            return TrialScore(math.inf, loss, {"score": math.nan, "threshold": None}, False)
        finally:
            self.seconds = time.monotonic() - started

    def _scores(self, rule: DecisionRule, raw: Floats, ledger: PredictionLedger) -> dict[str, Any]:
        actions = raw.argmax(axis=1) if self.problem.scores_raw_predictions else ledger.decide(rule)
        if isinstance(self.objective, MetricObjective):
            score, details = self._fold_means(self.objective, actions, raw)
        else:
            score, details = self._pooled_score(actions, ledger.prediction.probability)
        threshold = rule.threshold if isinstance(rule, ThresholdRule) else None
        return {"score": score, "threshold": threshold, **details}

    def _pooled_score(self, actions: Codes, probability: Floats) -> tuple[float, dict[str, float]]:
        details = {}
        for number, (place, score_fold) in enumerate(self._fold_scorers):
            try:
                score = score_fold(actions[place], probability[place])
            except (ArithmeticError, ValueError):
                score = math.nan  # One fold may lack what the whole has, such as a flagged row.
            details[f"split{number}_test_score"] = score
        return self.score_all(actions, probability), details

    def _fold_means(
        self, objective: MetricObjective, actions: Codes, probability: Floats
    ) -> tuple[float, dict[str, float]]:
        def on_fold(name: str, place: Positions, dataset: Dataset) -> float:
            present = np.unique(dataset.classes[dataset.weights > 0]).size
            if name.startswith(NEED_EVERY_CLASS) and present < self.problem.shape[1]:
                return math.nan
            return measure(name, dataset, actions[place], probability[place])

        def mean(name: str) -> float:
            """Leave out the folds that lack a class. If all do, score their rows together."""
            scores = [fold[name] for fold in by_fold if not math.isnan(fold[name])]
            return float(np.mean(scores or measure(name, self.ledger.seen, actions, probability)))

        by_fold = [
            {name: on_fold(name, *fold) for name in objective.metrics} for fold in self._folds
        ]
        means = {name: mean(name) for name in objective.metrics}
        details = {f"{name}_loss": loss for name, loss in objective.losses(means).items()}
        for name, value in means.items():
            suffix = objective.column_name(name)
            details[f"mean_test_{suffix}"] = value
            details |= {f"split{k}_test_{suffix}": fold[name] for k, fold in enumerate(by_fold)}
        return objective.combine(means), details
