"""A policy's decisions on labelled rows, beside those of its baselines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.objectives.payoffs import Scorer
from bottomline.policy.ledger import Ledger
from bottomline.policy.policy import Policy, decided_ledger
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import ExpectedValueRule, QuantityRule
from bottomline.tasks.classification import Prediction
from bottomline.tasks.distributions import EqualScenarios
from bottomline.tasks.numeric import NumericPrediction, distribution_of


@dataclass(frozen=True)
class Evaluation:
    """The test rows' ledger, with the actions of the policy, the ``current`` rule and no model."""

    policy: Policy
    ledger: Ledger
    actions: Codes
    current: Codes | None
    no_model: Codes | None

    @classmethod
    def build(cls, policy: Policy, dataset: Dataset, current: Codes | None = None) -> Self:
        """Decide the rows by the policy, and by its payoffs and base rates alone."""
        ledger, actions = decided_ledger(policy, dataset)
        return cls(policy, ledger, actions, current, _without_model(policy, ledger.prediction))

    def take(self, rows: Positions) -> Self:
        """Return the evaluation of the rows at these positions."""
        current, no_model = (
            None if one is None else one[rows] for one in (self.current, self.no_model)
        )
        return type(self)(
            self.policy, self.ledger.take(rows), self.actions[rows], current, no_model
        )

    def table(self) -> pd.DataFrame:
        """Return a line for each row, from which the payoff and every baseline can be added up."""
        problem, dataset = self.problem, self.dataset
        table = problem.tabulate(self.ledger.prediction, self.actions)
        table["expected_payoff"] *= dataset.weights
        table["outcome"] = problem.labels.decode(dataset.outcomes)
        if dataset.sample_weight is not None:
            table["weight"] = dataset.sample_weight
        if treatment := dataset.treatment:
            table["treatment"] = problem.decode(treatment.actions)
            table["propensity"] = treatment.received
        table["payoff"] = self.payoffs
        others = {"today": self.current, "no_model": self.no_model, "forecast": self.by_forecast}
        if problem.quantities:
            others["constant"] = self.ledger.always(self.ledger.best_constant)
        for name, actions in others.items():
            if actions is not None:
                table[f"decision_{name}"] = problem.decode(actions)
                table[f"payoff_{name}"] = self.ledger.payoffs(actions)
        if problem.actions:
            table[[f"payoff_if_{action}" for action in problem.actions]] = self.ledger.realized
        return table

    @property
    def problem(self) -> DecisionProblem:
        """The policy's decision problem."""
        return self.ledger.problem

    @property
    def dataset(self) -> Dataset:
        """The test rows."""
        return self.ledger.dataset

    @property
    def binary(self) -> bool:
        """Whether any action but the first flags a row as having the second of two outcomes."""
        return self.problem.labels.positive is not None and not self.problem.assignment

    @cached_property
    def scorer(self) -> Scorer:
        """The objective, ready to score decisions on these rows."""
        return self.ledger.scorer()

    @cached_property
    def payoffs(self) -> Floats:
        """What the policy earned on each row."""
        return self.ledger.payoffs(self.actions)

    @cached_property
    def by_forecast(self) -> Codes | None:
        """The decisions of someone who takes a numeric outcome's forecast for certain."""
        prediction = self.ledger.prediction
        if not (isinstance(prediction, NumericPrediction) and self.problem.payoffs):
            return None
        forecast = distribution_of(prediction).mean
        if formulas := self.problem.quantities:
            return formulas.range(prediction.frame).nearest(forecast)
        certain = prediction.given(EqualScenarios(forecast[None]))
        return ExpectedValueRule().apply(self.problem.objective, certain)

    @cached_property
    def baseline(self) -> Codes:
        """The decisions that the headline is against: the current ones, or the best constant's."""
        return (
            self.ledger.always(self.ledger.best_allowed) if self.current is None else self.current
        )

    @cached_property
    def gains(self) -> Floats:
        """What the policy earned on each row, less what the baseline did."""
        return self.payoffs - self.ledger.payoffs(self.baseline)

    def count(self, rows: Any) -> float:
        """Count the marked rows, by their weights if they have any."""
        total = (self.dataset.weights * rows).sum()
        return int(total) if self.dataset.sample_weight is None else float(total)

    def by_result(self, actions: Codes, values: Floats) -> Floats:
        """Add up values by action and outcome."""
        shape = self.problem.shape
        results = actions.astype(np.intp) * shape[1] + self.dataset.classes
        return totals_by(results, values, shape[0] * shape[1]).reshape(shape)

    def payoffs_by_result(self, actions: Codes) -> Floats:
        """Add up what these decisions earned, by action and outcome."""
        return self.by_result(actions, self.ledger.payoffs(actions))


def _without_model(policy: Policy, prediction: Prediction) -> Codes | None:
    """Decide by the payoffs alone, with the base rates as every row's probabilities."""
    rates, validation = policy.metadata.training.base_rates, policy.metadata.validation
    fitted = validation.no_model if validation else None
    problem = policy.problem
    if (
        not (problem.payoffs and rates)
        or problem.assignment
        or (problem.constraints and not fitted)
    ):
        return None
    rule = fitted or (ExpectedValueRule() if problem.actions else QuantityRule())
    return rule.apply(policy.objective, prediction.without_model(rates))
