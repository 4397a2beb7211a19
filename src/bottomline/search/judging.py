"""Scoring a trial's out-of-fold predictions by the objective."""

import copy
import math
import time
from collections.abc import Collection
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, Name, Positions
from bottomline.data.probabilities import by_outcome
from bottomline.data.splitting import Fold
from bottomline.decisions.pool import Pool, columns_read
from bottomline.decisions.rules import Rule
from bottomline.decisions.terms import Terms
from bottomline.decisions.tuning import tune_rule, untuned_rule
from bottomline.models.calibration import Calibration, log_losses
from bottomline.objectives.limits import UnmetLimitsError
from bottomline.objectives.metrics import NEED_EVERY_CLASS, MetricObjective, measure


class Verdict(NamedTuple):
    """A trial's loss, and the calibration and rule that it was reached with.

    If no rule keeps the limits there is none, and the loss is infinite.
    """

    loss: float
    details: dict[str, Any]
    calibration: Calibration
    rule: Rule | None
    probability: Floats  # Calibrated, for each pooled (row, fold) pair.
    log_loss: float
    raw: Floats  # The same before calibration.

    @property
    def is_sound(self) -> bool:
        """Whether the loss means something."""
        return self.rule is None or math.isfinite(self.loss)


class Judge:
    """Scores predictions on the pooled (row, fold) pairs, under the rule in force."""

    def __init__(
        self, terms: Terms, cases: Cases, folds: list[Fold], seen: Collection[Name]
    ) -> None:
        self.terms, self.objective = terms, terms.objective
        self.priced_by = columns_read(self.objective, cases.frame)
        self.seconds = 0.0  # What the last verdict took.
        self._sizes = [len(fold.validation) for fold in folds]
        rows = np.concatenate([fold.validation for fold in folds])
        self.pool = Pool.gather(terms, cases, rows, self.fold_numbers, seen)
        places = np.split(np.arange(len(rows)), np.cumsum(self._sizes)[:-1])
        self._folds = [(place, self.pooled.take(place)) for place in places]
        self.score_pool = self.objective.scorer(self.pooled)
        self._fold_scorers = [(place, self.objective.scorer(fold)) for place, fold in self._folds]

    @property
    def pooled(self) -> Cases:
        """A case for each pair."""
        return self.pool.cases

    @property
    def n_folds(self) -> int:
        """The number of folds that are pooled."""
        return len(self._sizes)

    @property
    def fold_numbers(self) -> Positions:
        """Each pair's fold."""
        return np.repeat(np.arange(self.n_folds), self._sizes)

    def first(self, folds: int) -> Self:
        """Return a judge of the first folds alone."""
        part = copy.copy(self)
        part._folds, part._fold_scorers = self._folds[:folds], self._fold_scorers[:folds]
        part._sizes = self._sizes[:folds]
        part.pool = self.pool.take(np.arange(sum(part._sizes)))
        part.score_pool = self.objective.scorer(part.pooled)
        return part

    def __call__(self, raw: Floats) -> Verdict:
        """Judge the folds' probabilities for their validation rows, one fold after another."""
        started = time.monotonic()
        calibration = Calibration.fit(raw, self.pooled.outcomes, self.pooled.weights)
        probability = calibration.apply(raw)
        losses = log_losses(probability, self.pooled.outcomes)
        log_loss = float(np.average(losses, weights=self.pooled.weights))
        rule: Rule | None
        details: dict[str, Any]
        try:
            rule = untuned_rule(self.terms, calibration)
            rule = rule or tune_rule(self.pool, probability, self.terms.limits)
        except UnmetLimitsError:
            rule, loss, details = None, math.inf, {"score": math.nan, "threshold": None}
        else:
            details = self._scores(rule, raw, probability)
            loss = self.objective.loss(details["score"])
        self.seconds = time.monotonic() - started
        return Verdict(loss, details, calibration, rule, probability, log_loss, raw)

    def _scores(self, rule: Rule, raw: Floats, probability: Floats) -> dict[str, Any]:
        if self.terms.keeps_own_cut:
            actions = by_outcome(raw).argmax(axis=1)
        else:
            actions = rule.apply(self.objective, self.pool.prospects(probability))
        if isinstance(self.objective, MetricObjective):
            score, details = self._fold_means(self.objective, actions, raw)
        else:
            score, details = self._pooled_score(actions, probability)
        threshold = None if isinstance(rule.threshold, list) else rule.threshold
        return {"score": score, "threshold": threshold, **details}

    def _pooled_score(self, actions: Codes, probability: Floats) -> tuple[float, dict[str, float]]:
        details = {}
        for number, (place, score_fold) in enumerate(self._fold_scorers):
            try:
                score = score_fold(actions[place], probability[place])
            except (ArithmeticError, ValueError):
                score = math.nan  # One fold may lack what the whole has, such as a flagged row.
            details[f"split{number}_test_score"] = score
        return self.score_pool(actions, probability), details

    def _fold_means(
        self, objective: MetricObjective, actions: Codes, probability: Floats
    ) -> tuple[float, dict[str, float]]:
        def on_fold(name: str, place: Positions, cases: Cases) -> float:
            present = np.unique(cases.outcomes[cases.weights > 0]).size
            if name.startswith(NEED_EVERY_CLASS) and present < self.terms.shape[1]:
                return math.nan
            return measure(name, cases, actions[place], probability[place])

        def mean(name: str) -> float:
            """Leave out the folds that lack a class. If all do, score their rows together."""
            scores = [fold[name] for fold in by_fold if not math.isnan(fold[name])]
            return float(np.mean(scores or measure(name, self.pooled, actions, probability)))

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
