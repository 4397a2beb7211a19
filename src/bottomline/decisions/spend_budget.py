"""Choosing each row's action so that a batch earns most for a total spend.

Every row starts with its cheapest action. Each step to a dearer one has a gain for each unit of
spend, and the steps are taken from the best down, for as long as they fit.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.decisions.allocation import Allocation, Chosen
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule, first_best
from bottomline.errors import InputError
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import PayoffMatrix, select_action


class Steps(NamedTuple):
    """Changes of some rows' actions, each row's in order, and what the rows spend without any."""

    rows: Positions
    sources: Positions
    actions: Positions
    costs: Floats
    returns: Floats
    least: float


class SpendAllocation(Allocation[Steps]):
    """Shares out a total spend.

    The budget takes the place of a limit on spend. Other constraints keep their penalties.
    """

    def __init__(self, budget: Constraint, matrix: PayoffMatrix | None, rule: DecisionRule) -> None:
        if matrix is None or matrix.spend is None or not isinstance(rule, ExpectedValueRule):
            raise InputError(
                "A budget on spend needs a PayoffTable with `spend`, such as {coupon: 0.15}, and "
                "the expected-value rule. Reprice the policy with those."
            )
        self._total, self._matrix, self._rule = budget.bound, matrix, rule

    def _candidates(self, prediction: Prediction, rows: Positions) -> list[Steps]:
        return [*self._steps(prediction, rows)]

    def _choose(self, parts: list[Steps]) -> Chosen:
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
        return Chosen(np.array(places, np.int64), np.array([taken[at] for at in places], np.intp))

    def _unchosen(self, prediction: Prediction) -> Codes:
        return self._cheapest(prediction)[0]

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
        cheapest = first_best(np.where(is_cheapest, values, -np.inf), prediction.tolerance)
        return cheapest, values, spends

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
