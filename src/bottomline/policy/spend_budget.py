"""Choosing each row's action so that a batch earns most for a total spend.

Every row starts with its cheapest action. Each step to a dearer one gains so much for each unit of
spend, and the steps are taken from the best down, for as long as they fit.
"""

import math
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.errors import InputError
from bottomline.objectives.payoffs import PayoffMatrix, select_action
from bottomline.policy.rules import ExpectedValueRule, first_best
from bottomline.tasks.classification import Prediction


class Steps(NamedTuple):
    """Changes of some rows' actions, each row's in order, and what the rows spend without any."""

    rows: Positions
    sources: Positions
    actions: Positions
    costs: Floats
    returns: Floats
    least: float


class SpendAllocation:
    """Shares out a budget of spend, in a batch that may come a chunk at a time.

    The budget takes the place of a limit on spend. Other constraints keep their penalties.
    """

    def __init__(self, total: Any, matrix: PayoffMatrix | None, rule: Any) -> None:
        if matrix is None or matrix.spend is None or not isinstance(rule, ExpectedValueRule):
            raise InputError(
                "A budget on spend needs a PayoffTable with `spend`, such as {coupon: 0.15}, and "
                "the expected-value rule. Reprice the policy with those."
            )
        is_number = isinstance(total, Real) and not isinstance(total, bool)
        if not (is_number and 0 <= total < math.inf):
            raise InputError(f"The budget is {total!r}. Give a number, 0 or more.")
        self._total, self._matrix, self._rule = float(total), matrix, rule

    def top_rows(self, prediction: Prediction, rows: Positions) -> list[Steps]:
        """Return the steps that some rows could take."""
        return [*self._steps(prediction, rows)] if len(rows) else []

    def merged(self, first: list[Steps], later: list[Steps]) -> list[Steps]:
        """Return the steps of two parts of a batch."""
        return first + later

    def choose(self, parts: list[Steps]) -> tuple[Positions, Positions]:
        """Return the rows of the whole batch that take a step, in order, and their actions."""
        if not parts:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        *columns, leasts = zip(*parts, strict=True)
        rows, sources, actions, costs, returns = map(np.concatenate, columns)
        if (left := self._total - math.fsum(leasts)) < 0:
            raise InputError(
                f"The cheapest actions spend {math.fsum(leasts):,.6g} in all, but the budget is "
                f"{self._total:,.6g}. Raise it."
            )
        order = np.lexsort((rows, -returns))
        slack = 1e-12 * self._total  # Ten coupons at 0.1 fit in 1, although floats say otherwise.
        fitting = np.searchsorted(costs[order].cumsum(), left + slack, side="right")
        taken = dict(zip(rows[order[:fitting]].tolist(), actions[order[:fitting]], strict=True))
        left, rest = left + slack - costs[order[:fitting]].sum(), order[fitting:]
        for step in rest[costs[rest] <= left]:
            if costs[step] <= left and taken.get(rows[step], -1) == sources[step]:
                taken[rows[step]], left = actions[step], left - costs[step]
        places = sorted(taken)
        return np.array(places, np.int64), np.array([taken[one] for one in places], np.intp)

    def actions(
        self, prediction: Prediction, rows: Positions, chosen: tuple[Positions, Positions]
    ) -> Codes:
        """Return some rows' actions."""
        if not len(rows):
            return np.zeros(0, np.intp)
        actions = self._cheapest(prediction)[0]
        among = slice(*np.searchsorted(chosen[0], [rows[0], rows[-1] + 1]))
        actions[np.searchsorted(rows, chosen[0][among])] = chosen[1][among]
        return actions

    def _cheapest(self, prediction: Prediction) -> tuple[Codes, Floats, Floats]:
        """Return each row's cheapest action, and the values and the spends of all of them."""
        values = self._rule.penalized(prediction).expected_payoffs
        spends = np.where(np.isinf(values), np.inf, self._matrix.spends(prediction.frame))
        if (spends < 0).any():
            raise InputError(
                f"A `spend` is {spends.min():,.6g}, which would add to the budget. Give it without "
                "a minus or, if some rows' amounts are negative, write it as max(amount, 0)."
            )
        is_cheapest = spends == spends.min(axis=1, keepdims=True)
        return (
            first_best(np.where(is_cheapest, values, -np.inf), prediction.tolerance),
            values,
            spends,
        )

    def _steps(self, prediction: Prediction, rows: Positions) -> Iterator[Steps]:
        actions, values, spends = self._cheapest(prediction)
        least, last = math.fsum(select_action(spends, actions)), np.full(len(rows), np.inf)
        sources = np.full(len(rows), -1)
        for _ in range(values.shape[1] - 1):
            gains, costs = (one - select_action(one, actions)[:, None] for one in (values, spends))
            is_better = (gains > prediction.tolerance[:, None]) & (costs > 0)
            returns = np.divide(gains, costs, out=np.zeros(gains.shape), where=is_better)
            better, moves = returns.argmax(axis=1), is_better.any(axis=1)
            last = np.minimum(last, returns.max(axis=1))  # Rounding must not reorder a row's steps.
            spent = select_action(costs, better)[moves]
            yield Steps(rows[moves], sources[moves], better[moves], spent, last[moves], least)
            actions, sources, least = np.where(moves, better, actions), better, 0.0
