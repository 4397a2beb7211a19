"""Choosing each row's action so that a batch earns most for a total spend."""

from typing import NamedTuple

import numpy as np

from bottomline.data.frames import Codes, Flags, Floats, Positions, totals_by
from bottomline.decisions.allocation import Allocation, Chosen, joined, taken
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.knapsack import Options, best_options
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule, first_best
from bottomline.errors import InputError
from bottomline.objectives.payoffs import PayoffMatrix, select_action

# Ten coupons at 0.1 fit in 1, although floats say otherwise.
SLACK = 1e-12


class Spends(NamedTuple):
    """Some rows, with each action's value and spend, and with their cheapest actions."""

    rows: Positions
    capacity: Capacity
    values: Floats
    spends: Floats
    cheapest: Codes
    tolerance: Floats


class SpendAllocation(Allocation[Spends]):
    """Shares out a total spend.

    The budget takes the place of a limit on spend. Other constraints keep their penalties.
    """

    def __init__(
        self, budget: BatchBudget, matrix: PayoffMatrix | None, rule: DecisionRule
    ) -> None:
        if matrix is None or matrix.spend is None or not isinstance(rule, ExpectedValueRule):
            raise InputError(
                "A budget on spend needs a PayoffTable with `spend`, such as {coupon: 0.15}, and "
                "the expected-value rule. Reprice the policy with those."
            )
        self.budget, self._matrix, self._rule = budget, matrix, rule

    def _candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> Spends:
        cheapest, values, spends = self._cheapest(prediction)
        gains = values.max(axis=1) - select_action(values, cheapest)
        matters: Flags = (gains > prediction.tolerance) | (select_action(spends, cheapest) > 0)
        return taken(
            Spends(rows, capacity, values, spends, cheapest, prediction.tolerance), matters
        )

    def _choose(self, parts: list[Spends]) -> Chosen:
        rows, capacity, values, spends, cheapest, tolerance = joined(parts)
        groups, totals = capacity.by_group()
        least = totals_by(groups, select_action(spends, cheapest), len(totals))
        left = totals[:, 0] * (1 + SLACK) - least
        if self.budget.is_strict and (left < 0).any():
            raise InputError(
                f"The cheapest actions spend {least[left < 0][0]:,.6g} in all, but the budget is "
                f"{totals[left < 0][0, 0]:,.6g}. Raise it."
            )
        options = Options(groups, values, spends)
        actions = best_options(options, cheapest, tolerance, left.clip(0))
        return Chosen(rows, actions, int((left < 0).sum()))

    def _unchosen(self, prediction: Prediction) -> Codes:
        return self._cheapest(prediction)[0]

    def _cheapest(self, prediction: Prediction) -> tuple[Codes, Floats, Floats]:
        """Return each row's cheapest action, and the values and the spends of all of them."""
        values = self._rule.penalized(prediction).expected_payoffs
        spends = prediction.spends(self._matrix)
        possible = np.where(np.isinf(values), np.inf, spends)
        if (possible < 0).any():
            raise InputError(
                f"A `spend` is {possible.min():,.6g}, which would add to the budget. Give it "
                "without a minus or, if some rows' amounts are negative, write max(amount, 0)."
            )
        is_cheapest = possible == possible.min(axis=1, keepdims=True)
        cheapest = first_best(np.where(is_cheapest, values, -np.inf), prediction.tolerance)
        return cheapest, values, spends
