"""The one sequence by which a policy decides: predict, choose, allocate, explain and explore.

A table in Python, a chunk of a file, a single row and the report's test rows all go through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Name, Positions
from bottomline.decisions.allocation import Allocation, Chosen
from bottomline.decisions.exploration import Exploration, Explored, units_of
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule
from bottomline.objectives.constraints import Budget
from bottomline.policy.explain.explainer import Explainer
from bottomline.policy.explain.reasons import Reasons
from bottomline.policy.explain.reference_rows import ReferenceRow
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor


@dataclass(frozen=True)
class DecideOptions:
    """What applies to a batch besides the policy's rule.

    If the batch comes in chunks, ``chosen`` says how the ``allocation`` shared out its budget.
    Rows with the same value in the column ``group`` share a random draw.
    """

    allocation: Allocation[Any] | None = None
    chosen: Chosen | None = None
    exploration: Exploration | None = None
    group: Name | None = None
    reasons: Reasons = field(default_factory=Reasons)


BY_RULE = DecideOptions()


class Decisions(NamedTuple):
    """The ``actions`` to take, and what led to them. ``drawn`` is None unless the rows explore."""

    prediction: Prediction
    actions: Codes
    drawn: Explored | None
    reasons: dict[str, Any]


@dataclass(frozen=True)
class Decider:
    """Decides parsed rows."""

    predictor: Predictor
    problem: DecisionProblem
    rule: DecisionRule
    references: Sequence[ReferenceRow]

    @cached_property
    def explainer(self) -> Explainer:
        """What explains the decisions."""
        return Explainer(self.predictor, self.problem, self.rule, self.references)

    def predict(self, rows: pd.DataFrame) -> Prediction:
        """Return parsed rows, with any features of their history, as the rule sees them."""
        return self.problem.predict(self.predictor, rows)

    def allocation(self, budget: Budget | None) -> Allocation[Any] | None:
        """Check a user's budget, and return what shares it out."""
        if budget is None:
            return None
        space = self.problem.space
        return space.allocation(space.budget(budget), self.problem.constraints, self.rule)

    def actions(self, prediction: Prediction, budget: Budget | None = None) -> Codes:
        """Return each row's action. Under a ``budget``, these rows are the whole batch."""
        return self.decide(prediction, DecideOptions(self.allocation(budget))).actions

    def decide(
        self,
        prediction: Prediction,
        options: DecideOptions = BY_RULE,
        rows: pd.DataFrame | None = None,
        places: Positions | None = None,
    ) -> Decisions:
        """Decide the predicted ``rows``. A chunk of a batch comes with its ``places`` in it."""
        places = np.arange(len(prediction)) if places is None else places
        actions, by_rule = np.zeros(0, dtype=np.intp), None
        if len(prediction):
            actions = self.rule.apply(self.problem.objective, prediction)
            if options.allocation:
                by_rule = actions
                actions = options.allocation.actions(prediction, places, options.chosen)
        reasons = options.reasons.columns(self.explainer, prediction, actions, by_rule)
        if not options.exploration:
            return Decisions(prediction, actions, None, reasons)
        units = units_of(prediction.frame if rows is None else rows, options.group, places)
        count = len(self.problem.actions)
        drawn = options.exploration.apply(prediction, actions, units, self.rule.nearness, count)
        return Decisions(prediction, drawn.actions, drawn, reasons)

    def columns(self, decisions: Decisions, interval: float) -> dict[str, Any]:
        """Return the decisions as users see them."""
        prediction, actions, drawn, reasons = decisions
        added = drawn.columns(self.problem.actions, reasons) if drawn else reasons
        marks = self.predictor.features.marks(prediction.frame)
        return self.problem.outputs(prediction, actions, interval) | marks | added

    def table(self, decisions: Decisions, interval: float) -> pd.DataFrame:
        """Return those columns on the rows' index."""
        return pd.DataFrame(self.columns(decisions, interval), decisions.prediction.frame.index)
