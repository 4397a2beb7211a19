"""The one sequence by which a policy decides: predict, choose, allocate, explain and explore.

A table in Python, a chunk of a file, a single row and the report's test rows all go through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, Positions
from bottomline.decisions.allocation import Allocation, Chosen, joined
from bottomline.decisions.applied_rules import NO_RULE
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.exploration import Exploration, Explored, Units
from bottomline.decisions.exploration_limits import Draw, Requests, uses_of, within_budget
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule
from bottomline.features.pipeline import HISTORY
from bottomline.objectives.constraints import Budget
from bottomline.policy.explain.explainer import Explainer
from bottomline.policy.explain.reasons import Reasons
from bottomline.policy.explain.reference_rows import ReferenceRow
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor

DECIDED_BY = "decided_by"


class Granted(NamedTuple):
    """The places of a batch's rows, and how far its budget grants each random action to them."""

    rows: Positions
    cutoffs: Floats

    @classmethod
    def of(cls, parts: list[Requests]) -> "Granted":
        """Go through the requests of a whole batch."""
        if not parts:
            return cls(np.zeros(0, np.intp), np.zeros(0))
        return cls((requests := joined(parts)).rows, within_budget(requests))


@dataclass(frozen=True)
class DecideOptions:
    """What applies to a batch besides the policy's rule.

    ``chosen`` says how the ``allocation`` shared out its budget. If the batch comes in chunks,
    ``granted`` says what that leaves for exploring.
    """

    allocation: Allocation[Any] | None = None
    exploration: Exploration | None = None
    reasons: Reasons = field(default_factory=Reasons)
    chosen: Chosen | None = None
    granted: Granted | None = None


BY_RULE = DecideOptions()


class Kept(NamedTuple):
    """Marks the ``rows`` that keep an ``earlier`` decision of the same day, with its draw.

    A number of other rows have ``changed`` since their decision, and so get a new one.
    """

    rows: Flags
    earlier: Explored
    changed: int


class Batch(NamedTuple):
    """Predicted rows, with their ``places`` in their batch and what its options read of them."""

    prediction: Prediction
    places: Positions
    capacity: Capacity | None = None
    units: Units | None = None
    kept: Kept | None = None


class Decisions(NamedTuple):
    """The ``actions`` to take, and what led to them. ``drawn`` is None unless the rows explore.

    ``decided_by`` has the place of the business rule that decided each row, if there are any.
    """

    prediction: Prediction
    actions: Codes
    drawn: Explored | None
    reasons: dict[str, Any]
    decided_by: Positions | None = None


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

    def allocation(self, budget: BatchBudget, given: Budget | None) -> Allocation[Any]:
        """Return what shares out a budget, with the totals that the user has ``given``."""
        problem = self.problem
        totals, is_strict = problem.space.budget(given), budget.is_strict and not problem.rules
        budget = replace(budget, totals=totals, is_strict=is_strict)
        problem.check_decides_by(budget.columns, "The budget")
        return problem.space.allocation(budget, problem.constraints, self.rule)

    def batch(
        self,
        prediction: Prediction,
        options: DecideOptions,
        rows: pd.DataFrame,
        ids: pd.Series | None,
        group: Name | None,
    ) -> Batch:
        """Return predicted ``rows`` as a whole batch. Those of one ``group`` share a draw."""
        capacity = options.allocation.budget.capacity(rows) if options.allocation else None
        read = self.predictor.features.needed
        units = Units.of(rows, ids, group, read) if options.exploration else None
        return Batch(prediction, np.arange(len(prediction)), capacity, units)

    def actions(self, prediction: Prediction) -> Codes:
        """Return each row's action by the rule alone."""
        if not len(prediction):
            return np.zeros(0, dtype=np.intp)
        return self.rule.apply(self.problem.objective, prediction)

    def candidates(self, batch: Batch, options: DecideOptions) -> list[Any]:
        """Return what it takes to share out the budget among these rows and any others."""
        assert options.allocation is not None
        assert batch.capacity is not None
        return options.allocation.candidates(batch.prediction, batch.places, batch.capacity)

    def with_chosen(self, batch: Batch, options: DecideOptions) -> DecideOptions:
        """Return the options with any budget shared out. These rows must be a whole batch."""
        if options.allocation is None:
            return options
        return replace(options, chosen=options.allocation.choose(self.candidates(batch, options)))

    def requests(self, batch: Batch, options: DecideOptions) -> list[Requests]:
        """Return what it takes to keep these rows' random actions within the budget."""
        assert options.allocation is not None
        assert batch.capacity is not None
        if not len(batch.places):
            return []
        draw = self._draw(batch, options, self._allocated(batch, options))
        uses = uses_of(options.allocation.budget.totals, batch.prediction, self.problem.objective)
        return [Requests(batch.places, batch.capacity, draw, uses)]

    def decide(self, batch: Batch, options: DecideOptions = BY_RULE) -> Decisions:
        """Decide some rows. Under a budget, the options must say what was ``chosen``."""
        prediction, allocation = batch.prediction, options.allocation
        actions = by_rule = self.actions(prediction)
        if allocation:
            actions = self._allocated(batch, options)
        decided_by = self.decided_by(prediction, actions) if self.problem.rules else None
        causes = by_rule if allocation else None, decided_by
        reasons = options.reasons.columns(self.explainer, prediction, actions, *causes)
        if not options.exploration:
            return Decisions(prediction, actions, None, reasons, decided_by)
        draw = self._draw(batch, options, actions)
        if allocation and len(actions):
            granted = options.granted or Granted.of(self.requests(batch, options))
            draw = draw._replace(granted=granted.cutoffs[granted.rows.searchsorted(batch.places)])
        drawn = Explored.of(draw)
        if batch.kept is not None:
            for now, then in zip(drawn, batch.kept.earlier, strict=True):
                now[batch.kept.rows] = then[batch.kept.rows]
        if decided_by is not None:
            decided_by = np.where(drawn.actions == actions, decided_by, NO_RULE)
        return Decisions(prediction, drawn.actions, drawn, reasons, decided_by)

    def decided_by(self, prediction: Prediction, actions: Codes) -> Positions:
        """Return the place of any business rule that forced each action, or ruled a better out."""
        if prediction.rules is None:
            return np.full(len(prediction), NO_RULE)
        return prediction.rules.decided_by(actions, self.actions(replace(prediction, rules=None)))

    def rule_names(self, places: Positions) -> Any:
        """Return the names of the business rules at these places."""
        return np.array([*(one.name for one in self.problem.rules), np.nan], object)[places]

    def columns(self, decisions: Decisions, interval: float) -> dict[str, Any]:
        """Return the decisions as users see them."""
        prediction, actions, drawn, reasons, decided_by = decisions
        added = drawn.columns(self.problem.actions, reasons) if drawn else reasons
        if decided_by is not None:
            added = {DECIDED_BY: self.rule_names(decided_by)} | added
        marks = self.predictor.features.marks(prediction.frame)
        return self.problem.outputs(prediction, actions, interval) | marks | added

    def table(self, decisions: Decisions, interval: float) -> pd.DataFrame:
        """Return those columns on the rows' index."""
        columns = self.columns(decisions, interval)
        for name in columns.keys() & {DECIDED_BY, HISTORY, *decisions.reasons}:
            columns[name] = pd.array(columns[name], TEXT)
        return pd.DataFrame(columns, decisions.prediction.frame.index)

    def dicts(self, decisions: Decisions, interval: float) -> list[dict[str, Any]]:
        """Return the same as a dict of Python's own values for each row."""
        columns = self.columns(decisions, interval)
        lines = zip(*[one.tolist() for one in columns.values()], strict=True)
        return [dict(zip(columns, line, strict=True)) for line in lines]

    def _allocated(self, batch: Batch, options: DecideOptions) -> Codes:
        assert options.allocation is not None
        assert options.chosen is not None
        actions = options.allocation.actions(batch.prediction, batch.places, options.chosen)
        if batch.kept is None:
            return actions
        rows, earlier, _ = batch.kept
        own = earlier.preferred if options.exploration else earlier.actions
        return np.where(rows, own, actions).astype(actions.dtype)

    def _draw(self, batch: Batch, options: DecideOptions, preferred: Codes) -> Draw:
        assert options.exploration is not None
        assert batch.units is not None
        problem, count = self.problem, len(self.problem.actions)
        if not len(preferred):
            return Draw.of_no_rows(count)
        budget = options.allocation.budget.totals if options.allocation else ()
        limits = [None if one.gives_way_to(budget, count) else one for one in problem.constraints]
        rows = batch.prediction, preferred, batch.units
        draw = options.exploration.draw(problem.objective, self.rule, limits, *rows)
        return draw if batch.kept is None else draw.without(batch.kept.rows)
