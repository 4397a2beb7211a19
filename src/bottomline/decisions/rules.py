"""The three rules that turn probabilities into actions."""

import warnings
from dataclasses import dataclass
from typing import Literal, Self, cast, get_args

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.errors import InputError, hint
from bottomline.objectives import BinaryClassificationObjective, Objective
from bottomline.objectives.metrics import MetricObjective
from bottomline.objectives.payoffs import FLAG, PASS, PayoffObjective, has_payoffs

RuleName = Literal["expected_value", "threshold", "objective"]
Decision = Literal["auto", RuleName]


@dataclass(frozen=True)
class Rule:
    """A way to decide, with its threshold if it has one.

    ``expected_value`` takes the action whose expected payoff is higher, and passes on a tie.
    ``threshold`` flags where the probability exceeds the threshold.
    ``objective`` asks the objective's ``decision_function``.
    """

    name: RuleName
    threshold: float | None = None

    @classmethod
    def fit(cls, name: RuleName, objective: Objective, probability: Floats, cases: Cases) -> Self:
        """Tune a rule on probabilities for rows that the model never saw."""
        if name == "expected_value":
            return cls(name)
        if name == "objective":
            own = cast(BinaryClassificationObjective, objective)
            return cls(name, own.tune_threshold(probability, cases))
        if objective.score_needs_proba:
            return cls(name, 0.5)
        return cls(name, objective.tune_cut(probability, probability, cases))

    def apply(
        self,
        objective: Objective,
        probability: Floats,
        frame: pd.DataFrame,
        expected: Floats | None = None,
    ) -> Flags:
        """Mark the rows to flag. A caller that has their ``expected_payoffs`` may pass them."""
        if self.threshold is None:
            if expected is None:
                expected = expected_payoffs(cast(PayoffObjective, objective), probability, frame)
            return np.asarray(expected[:, FLAG] > expected[:, PASS])
        if self.name == "objective":
            own = cast(BinaryClassificationObjective, objective)
            own.check_rule(frame, self.threshold)
            return own.decider(probability, frame)(self.threshold)
        return probability > self.threshold


def expected_payoffs(
    objective: PayoffObjective, probability: Floats, frame: pd.DataFrame
) -> Floats:
    """Return the payoff to expect from each action on each row."""
    chances = np.column_stack([1 - probability, probability])
    return np.asarray((objective.payoffs(frame) * chances[:, None, :]).sum(axis=2))


def rules_for(objective: Objective) -> list[RuleName]:
    """Return the rules that an objective can decide by, starting with its default."""
    if objective.has_own_rule:
        return ["objective"]
    if has_payoffs(objective):
        own: list[RuleName] = ["objective"] if objective.has_rule else []
        return ["expected_value", "threshold", *own]
    return ["objective", "threshold"] if objective.has_rule else ["threshold"]


def rule_in_force(objective: Objective, decision: Decision) -> RuleName:
    """Return the rule that trials are scored under."""
    if decision not in get_args(Decision):
        raise InputError(f"`decision` is {decision!r}. {hint(decision, get_args(Decision))}")
    possible = rules_for(objective)
    if decision == "auto":
        return possible[0]
    if decision in possible:
        return decision
    if objective.has_own_rule:
        warnings.warn(
            f"decision={decision!r} is set aside: {objective.name} has a decision_function of "
            "its own, which is always obeyed.",
            stacklevel=2,
        )
        return "objective"
    if decision == "objective" and not isinstance(objective, MetricObjective):
        return "threshold"  # That is what the inherited decision_function is.
    raise InputError(
        f"{objective.name} cannot decide by {decision!r}, as it has no payoff for each row. "
        f"Set `decision` to {possible[0]!r}, or use an objective such as CostBenefitMatrix."
    )
