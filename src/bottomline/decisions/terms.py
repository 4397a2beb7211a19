"""What the user says of their decisions, checked against the labels and put in one place."""

import copy
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Name, column, refuse_gaps
from bottomline.data.labels import Label, Labels
from bottomline.decisions.plausibility import (
    refuse_hindsight,
    refuse_rescaled_money,
    refuse_senseless_payoffs,
)
from bottomline.decisions.rules import Decision, RuleName
from bottomline.errors import InputError, hint
from bottomline.models.leaks import find_leaks
from bottomline.objectives import BinaryClassificationObjective, Objective
from bottomline.objectives.formulas import gap_advice
from bottomline.objectives.limits import Limit, Shape, read_limits
from bottomline.objectives.metrics import MetricObjective
from bottomline.objectives.payoffs import Cell, PayoffObjective, has_payoffs


@dataclass(frozen=True)
class Terms:
    """The objective, the limits, the columns that come too late to decide by, and the rule."""

    objective: Objective
    labels: Labels
    given_limits: tuple[Limit, ...] = ()
    known_after: tuple[Name, ...] = ()
    decision: Decision = "auto"

    @classmethod
    def settle(
        cls,
        objective: Objective,
        labels: Labels,
        cases: Cases | None,
        *,
        limits: Any = None,
        known_after: Collection[Name] = (),
        decision: Decision = "auto",
        first: Label | None = None,
        confirmed: Collection[Name] = (),
    ) -> Self:
        """Check that the parts fit together and, if there are cases, that they can be decided.

        ``first`` is as for the objective's ``arranged``. The ``confirmed`` columns are not doubted.
        """
        if decision not in get_args(Decision):
            raise InputError(f"`decision` is {decision!r}. {hint(decision, get_args(Decision))}")
        if cases is not None:
            for name in known_after:
                column(cases.frame, name, "`known_after`")
        # A copy, so that a later change to the user's objective cannot alter the policy.
        objective = copy.deepcopy(objective).arranged(labels, cases, first)
        given = read_limits(limits, objective.action_names(labels), labels)
        terms = cls(objective, labels, given, tuple(known_after), decision)
        terms._check_rule()
        if cases is not None:
            terms._check_cases(cases, confirmed)
        return terms

    @property
    def actions(self) -> tuple[Label, ...]:
        """The actions' names, in the order of their codes."""
        return self.objective.action_names(self.labels)

    @property
    def shape(self) -> Shape:
        """The numbers of actions and of outcomes."""
        return len(self.actions), len(self.labels.classes)

    @property
    def limits(self) -> tuple[Limit, ...]:
        """The objective's own limits, and those that were given."""
        return self.objective.own_limits + self.given_limits

    @property
    def possible_rules(self) -> list[RuleName]:
        """The rules that the objective allows, whatever ``decision`` says."""
        objective = self.objective
        if objective.has_own_rule:
            return ["objective"]
        read = objective.columns if isinstance(objective, PayoffObjective) else []
        reads_late = any(str(name) in read for name in self.known_after)
        own: list[RuleName] = ["objective"] if objective.has_rule and not reads_late else []
        if not has_payoffs(objective):
            return [*own, "threshold"]
        return ["expected_value", "threshold", *own] if self.shape == (2, 2) else ["expected_value"]

    @property
    def rules(self) -> list[RuleName]:
        """The rules to choose from, starting with the one that trials are scored under."""
        possible = self.possible_rules
        if self.decision == "auto":
            return possible
        # The inherited decision_function is a threshold.
        return [self.decision if self.decision in possible else possible[-1]]

    @property
    def compares_rules(self) -> bool:
        """Whether another rule may take over by earning more. Under limits, prices are best."""
        return has_payoffs(self.objective) and len(self.rules) > 1 and not self.limits

    @property
    def keeps_own_cut(self) -> bool:
        """Whether, as in scikit-learn, the model's likeliest class is what a metric judges."""
        tuned = self.limits or (self.decision == "threshold" and self.objective.reads_decisions)
        return isinstance(self.objective, MetricObjective) and not tuned

    @property
    def known_prices(self) -> list[str]:
        """The names, as text, of the columns that payoffs read and that are known in time."""
        read = self.objective.columns if has_payoffs(self.objective) else []
        return [name for name in read if name not in map(str, self.known_after)]

    def late_columns(self, cell: Cell) -> list[Name]:
        """Return the columns that a cell reads and that are known only afterwards."""
        return [name for name in self.known_after if str(name) in cell.columns]

    def known(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are known when a row is decided."""
        if late := [name for name in self.known_after if name in frame.columns]:
            return frame.drop(columns=late)
        return frame

    def _check_rule(self) -> None:
        objective, decision = self.objective, self.decision
        if self.limits and not has_payoffs(objective) and self.shape != (2, 2):
            raise InputError(
                "With more than two labels, limits need a payoff for each row. "
                "Give a PayoffTable as the objective."
            )
        if self.limits and objective.has_own_rule:
            raise InputError(
                f"Limits need payoffs or a threshold, and {objective.name} has a decision_function "
                "of its own. Remove one or the other."
            )
        if decision == "threshold" and self.shape != (2, 2):
            raise InputError(
                "A threshold is for two actions and two labels. Set `decision` to 'auto'."
            )
        if decision in ("auto", *self.possible_rules):
            return
        if objective.has_own_rule:
            warnings.warn(
                f"decision={decision!r} is set aside: {objective.name} has a decision_function of "
                "its own, which is always obeyed.",
                stacklevel=4,
            )
        elif decision == "expected_value":
            raise InputError(
                f"{objective.name} cannot decide by {decision!r}, as it has no payoff for each "
                "row. Set `decision` to 'auto', or use an objective such as CostBenefitMatrix."
            )
        elif objective.has_rule or not isinstance(objective, BinaryClassificationObjective):
            raise InputError(
                f"{objective.name} has no decision_function that reads only what is known when you "
                "decide. Set `decision` to 'auto'."
            )

    def _check_cases(self, cases: Cases, confirmed: Collection[Name]) -> None:
        objective, known = self.objective, self.known(cases.frame)
        doubted = [name for name in known.columns if name not in confirmed]
        if has_payoffs(objective):
            prices = [name for name in doubted if str(name) in self.known_prices]
            refuse_hindsight(prices, cases, self.labels)
            required = objective.never_empty
            for name in (name for name in known.columns if str(name) in required):
                refuse_gaps(known[name], gap_advice(str(name)))  # Whatever the row's outcome.
            objective.check(cases)
            refuse_senseless_payoffs(
                objective, cases, predicts=self.actions == self.labels.outcomes
            )
            payoffs = None
            if not any(self.late_columns(cell) for row in objective.cells for cell in row):
                by_cell = [[cell.evaluate(known) for cell in row] for row in objective.cells]
                payoffs = np.moveaxis(np.array(by_cell), -1, 0)
            refuse_rescaled_money(objective, known, prices, payoffs)
        else:
            objective.check(cases)
        if not isinstance(objective, BinaryClassificationObjective):
            return
        if self.known_after and not objective.decides_without(known, ()):
            raise InputError(
                f"The decision_function of {objective.name} reads a column that is in "
                "`known_after`. Decide by what is known at the time."
            )
        if objective.has_own_rule:
            leaks = find_leaks(cases, doubted) or {}
            read = [name for name in leaks if not objective.decides_without(known, [name])]
            refuse_hindsight(read, cases, self.labels)
