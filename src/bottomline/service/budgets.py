"""A daily budget that requests use up in the order in which they come."""

from typing import Any

import numpy as np

from bottomline.data.frames import Floats
from bottomline.decisions.budget import DAY, Capacity, group_keys
from bottomline.decisions.in_order import InOrder
from bottomline.deploy.request_store import RequestStore
from bottomline.deploy.scoring import ScoringRun
from bottomline.deploy.served_runs import EXPLORING, LEFT
from bottomline.deploy.spending import BUDGET, EarlierRuns, Spending
from bottomline.errors import InputError
from bottomline.objectives.constraints import Constraint
from bottomline.policy.deciding import Batch, Decisions
from bottomline.policy.problem import DecisionProblem

NOT_DAILY = (
    "Requests are no batch, so a budget must be for a day. Add `day`, or a column of dates, to "
    "`scoring.per`, or remove `scoring.budget`."
)


class DailyBudget:
    """Counts this store's requests as they come, and all other decisions by the log."""

    def __init__(self, allocation: InOrder, problem: DecisionProblem, run: ScoringRun) -> None:
        self._allocation, self._problem, self._run = allocation, problem, run
        self._budget = budget = allocation.budget
        known = run.chosen.policy.schema.columns
        if not any(
            one == DAY or one not in known or known[one].kind == "date" for one in budget.per
        ):
            raise InputError(NOT_DAILY)
        self._names = [*map(self._name_of, budget.totals)]
        self._by_others: dict[int, dict[int, Floats]] = {}

    def with_rest(
        self, batch: Batch, rows: Any, store: RequestStore
    ) -> tuple[Batch, dict[str, Any]]:
        """Take what is used off a batch's totals. Also return the log's columns of its groups."""
        spending = Spending(self._budget, self._problem)
        if not (lines := spending.lines(rows)):
            raise InputError(NOT_DAILY)
        assert batch.capacity is not None
        groups = group_keys([*lines.values()], len(rows)).tolist()
        used = {}
        for group, day in dict(zip(groups, lines[BUDGET + DAY].tolist(), strict=True)).items():
            if day not in self._by_others:
                self._by_others[day] = self._logged(spending, rows, day, store)
            own = np.array([store.used(name, group) for name in self._names])
            used[group] = own + self._by_others[day].get(group, 0.0)
        left = (batch.capacity.totals - [used[group] for group in groups]).clip(0)
        return batch._replace(capacity=Capacity(batch.capacity.groups, left)), lines

    def record(
        self, batch: Batch, decisions: Decisions, lines: dict[str, Any], store: RequestStore
    ) -> dict[str, Any]:
        """Store what some decisions use. Return what a shadow must know of the budget, by row."""
        groups, prediction = group_keys([*lines.values()], len(batch.places)), decisions.prediction
        uses = own = self._allocation.uses(prediction, decisions.actions)
        for name, used in zip(self._names, uses.T, strict=True):
            for group in np.unique(groups[used != 0]):
                store.use(name, int(group), float(used[groups == group].sum()))
        if decisions.drawn:
            own = self._allocation.uses(prediction, decisions.drawn.preferred)
        assert batch.capacity is not None
        return {LEFT: batch.capacity.totals.tolist(), EXPLORING: (uses - own).tolist()}

    def _name_of(self, total: Constraint) -> str:
        """Name a total in a way that holds under any policy."""
        action = None if total.action is None else self._problem.actions[total.action]
        return total.resource if action is None else f"rows of {action}"

    def _logged(
        self, spending: Spending, rows: Any, day: int, store: RequestStore
    ) -> dict[int, Floats]:
        runs = [one for one in self._run.acted_on() if one.record.get("store") != store.name]
        used = spending.after(EarlierRuns(runs), rows[:0], np.array([day], np.uint64)).used
        return {} if used is None else dict(zip(used.index.tolist(), used.to_numpy(), strict=True))
