"""Scoring a trial's out-of-fold predictions by the objective."""

import copy
import math
import time
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.data.splitting import Fold
from bottomline.decisions.plausibility import refuse_hindsight, refuse_senseless_payoffs
from bottomline.decisions.rules import Decision, Rule, rule_in_force
from bottomline.models.calibration import Calibration, log_losses
from bottomline.objectives import Objective
from bottomline.objectives.metrics import MetricObjective, measure
from bottomline.objectives.payoffs import has_payoffs
from bottomline.objectives.registry import describe_objective


class Verdict(NamedTuple):
    """A trial's loss, and the calibration and rule that it was reached with."""

    loss: float
    details: dict[str, Any]
    calibration: Calibration
    rule: Rule
    probability: Floats  # Calibrated, for each pooled (row, fold) pair.
    log_loss: float


class Judge:
    """Scores predictions on the pooled (row, fold) pairs, under the rule in force."""

    def __init__(
        self, objective: Objective, decision: Decision, cases: Cases, folds: list[Fold]
    ) -> None:
        self.objective, self.decision = objective, decision
        self.rule_name = rule_in_force(objective, decision)
        if has_payoffs(objective):
            refuse_senseless_payoffs(objective, cases)
            if self.rule_name != "threshold" and not objective.has_own_rule:
                refuse_hindsight(objective, cases)
        self.priced_by = _columns_read(objective, cases.frame)
        self.seconds = 0.0  # What the last verdict took.
        self.rows = np.concatenate([fold.validation for fold in folds])
        self.pooled = replace(cases, frame=self.priced_by).take(self.rows)
        ends = np.cumsum([len(fold.validation) for fold in folds])
        places = np.split(np.arange(len(self.rows)), ends[:-1])
        self._folds = [(place, self.pooled.take(place)) for place in places]
        self.score_pool = objective.scorer(self.pooled)
        self._fold_scorers = [(place, objective.scorer(fold)) for place, fold in self._folds]

    @property
    def n_folds(self) -> int:
        """The number of folds that are pooled."""
        return len(self._folds)

    def first(self, folds: int) -> Self:
        """Return a judge of the first folds alone."""
        part = copy.copy(self)
        part._folds, part._fold_scorers = self._folds[:folds], self._fold_scorers[:folds]
        pairs = np.concatenate([place for place, _ in part._folds])
        part.rows, part.pooled = self.rows[pairs], self.pooled.take(pairs)
        part.score_pool = self.objective.scorer(part.pooled)
        return part

    def __call__(self, raw: Floats) -> Verdict:
        """Judge the folds' probabilities for their validation rows, one fold after another."""
        started = time.monotonic()
        calibration = Calibration.fit(raw, self.pooled.outcomes, self.pooled.weights)
        probability = calibration.apply(raw)
        objective = self.objective
        if isinstance(objective, MetricObjective) and not (
            self.decision == "threshold" and objective.reads_decisions
        ):
            # As in scikit-learn, a metric judges the model's own cut. The policy keeps that cut.
            cut = float(calibration.apply(0.5)) if objective.reads_decisions else 0.5
            rule, flags = Rule("threshold", cut), raw > 0.5
        else:
            rule = Rule.fit(self.rule_name, objective, probability, self.pooled)
            flags = rule.apply(objective, probability, self.pooled.frame)
        if isinstance(objective, MetricObjective):
            score, details = self._fold_means(objective, flags, raw)
        else:
            score, details = self._pooled_score(flags, probability)
        columns = {"score": score, "threshold": rule.threshold, **details}
        losses = log_losses(probability, self.pooled.outcomes)
        log_loss = float(np.average(losses, weights=self.pooled.weights))
        self.seconds = time.monotonic() - started
        return Verdict(objective.loss(score), columns, calibration, rule, probability, log_loss)

    def _pooled_score(self, flags: Flags, probability: Floats) -> tuple[float, dict[str, float]]:
        details = {}
        for number, (place, score_fold) in enumerate(self._fold_scorers):
            try:
                score = score_fold(flags[place], probability[place])
            except (ArithmeticError, ValueError):
                score = math.nan  # One fold may lack what the whole has, such as a flagged row.
            details[f"split{number}_test_score"] = score
        return self.score_pool(flags, probability), details

    def _fold_means(
        self, objective: MetricObjective, flags: Flags, probability: Floats
    ) -> tuple[float, dict[str, float]]:
        by_fold = [
            {
                name: measure(name, cases, flags[place], probability[place])
                for name in objective.metrics
            }
            for place, cases in self._folds
        ]
        means = {
            name: float(np.mean([fold[name] for fold in by_fold])) for name in objective.metrics
        }
        details = {f"{name}_loss": loss for name, loss in objective.losses(means).items()}
        for name, mean in means.items():
            suffix = objective.column_name(name)
            details[f"mean_test_{suffix}"] = mean
            details |= {f"split{k}_test_{suffix}": fold[name] for k, fold in enumerate(by_fold)}
        return objective.combine(means), details


def _columns_read(objective: Objective, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that the objective cannot read, as the pool is a copy of the rows."""
    if describe_objective(objective) is None:
        return frame
    names = objective.columns if has_payoffs(objective) else []
    return frame[[name for name in frame.columns if str(name) in names]]
