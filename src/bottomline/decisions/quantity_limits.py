"""Keeping the total quantity or the total spend within a bound, by shadow prices.

Each unit is charged the lowest price at which the total fits. A constraint's price is found once,
on out-of-fold rows. A budget's is found for each group of its batch.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.splitting import subsample
from bottomline.decisions.best_quantity import best_quantities
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import Distribution
from bottomline.decisions.predictions.numeric import distribution_of
from bottomline.decisions.rules import QuantityRule
from bottomline.errors import InputError
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.numeric_payoffs import QuantityFormulas, Range

# A total this close to its bound has used it up, and prices this close are the same.
CLOSE_ENOUGH, SAME_PRICE = 1e-4, 1e-5
MAX_WIDENINGS, MAX_NARROWINGS = 12, 40
# The price for SAMPLE rows is where the search for all the rows' prices starts.
SAMPLE = 1_000

# An amount for each group, by the name of a resource.
ByGroup = Mapping[str, Floats]


class Solution(NamedTuple):
    """Each group's prices, and their quantities. Slightly lower prices give ``too_much``."""

    prices: dict[str, Floats]
    quantities: Floats
    too_much: Floats


@dataclass(frozen=True)
class PricedRows:
    """Rows that share their group's totals. ``fixed`` are the prices that are not searched."""

    formulas: QuantityFormulas
    frame: pd.DataFrame
    distribution: Distribution
    allowed: Range
    weights: Floats
    groups: Positions
    fixed: ByGroup

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = self.frame.iloc[rows], self.distribution[rows], self.allowed.take(rows)
        return type(self)(self.formulas, *parts, self.weights[rows], self.groups[rows], self.fixed)

    def uses(self, resource: str, quantities: Floats) -> Floats:
        """Return what each row's quantity uses of a resource."""
        return self.weights * self.formulas.use(resource, self.frame, quantities)

    def least(self, resource: str, count: int) -> Floats:
        """Return what the lowest quantities that are allowed use, in each of ``count`` groups."""
        if np.isinf(self.allowed.low).any():
            return np.full(count, -np.inf)
        return totals_by(self.groups, self.uses(resource, self.allowed.low), count)

    def best(self, within: Range | None = None) -> Floats:
        """Return the best quantities at the fixed prices."""
        prices = {name: one[self.groups] for name, one in self.fixed.items()}
        rows = self.frame, self.distribution
        return best_quantities(self.formulas, *rows, prices, within or self.allowed)

    def solve(self, totals: ByGroup) -> Solution:
        """Return the lowest prices at which each total fits. One search is inside the other."""
        if not totals:
            return Solution({**self.fixed}, best := self.best(), best)
        (resource, total), *others = totals.items()
        # By group: the highest price that was too low, and the lowest that fits, with its excess.
        (low, over, tries, price), high = np.zeros((4, len(total))), np.full(len(total), np.inf)
        under, is_open, own = np.zeros(len(total)), np.ones(len(total), dtype=bool), self
        rows, prices = np.arange(len(self.groups)), dict.fromkeys(totals, 0 * total)
        quantities, too_much = np.zeros((2, len(rows)))
        for attempt in range(MAX_WIDENINGS + MAX_NARROWINGS):
            found = replace(own, fixed={**self.fixed, resource: price}).solve(dict(others))
            excess = totals_by(own.groups, own.uses(resource, found.quantities), len(total)) - total
            fits, fails = is_open & (excess <= 0), is_open & (excess > 0)
            low[fails], over[fails], high[fits], under[fits] = (
                *(price[fails], excess[fails]),
                *(price[fits], excess[fits]),
            )
            prices = {name: np.where(fits, found.prices[name], one) for name, one in prices.items()}
            quantities[rows] = np.where(fits[own.groups], found.quantities, quantities[rows])
            too_much[rows] = np.where(fits[own.groups], too_much[rows], found.quantities)
            if not attempt:
                too_much = np.where(fits[own.groups], found.too_much, too_much)
            is_open &= (high > 0) & (low < (1 - SAME_PRICE) * high) & (tries < MAX_NARROWINGS)
            is_open &= np.isinf(high) | (-under > CLOSE_ENOUGH * np.abs(total))
            if not is_open.any():
                break
            if not attempt:
                check_reachable(self.least(resource, len(total)), resource, total)
                price = np.full(len(total), self._first_guess(resource, totals))
            elif attempt > MAX_WIDENINGS and np.isinf(high).any():
                raise InputError(
                    f"No quantities keep the total {resource} within its bound. Raise it."
                )
            else:
                # Interpolating is quick for a smooth total, and halving is safe where it jumps.
                aim = (over + CLOSE_ENOUGH * np.abs(total) / 2) / (over - under).clip(1e-300)
                aim = np.where(tries % 3 == 2, 0.5, aim.clip(1e-9, 1))
                wider = low * (1 + 0.1 * 4.0 ** (attempt - 1))
                price = np.where(np.isinf(high), wider, low + (high - low) * aim)
                tries += np.isfinite(high)
            if not is_open[own.groups].all():
                own = self.take(rows := rows[is_open[own.groups]])
        return Solution({**self.fixed, **prices}, quantities, too_much)

    def _first_guess(self, resource: str, totals: ByGroup) -> float:
        if len(self.weights) > 4 * SAMPLE:
            rows = subsample(SAMPLE, np.flatnonzero(self.weights), 0)
            weights = self.weights[rows] * self.weights.sum() / self.weights[rows].sum()
            sample = replace(self.take(rows), weights=weights, groups=0 * rows)
            sample = replace(sample, fixed={name: one[:1] for name, one in self.fixed.items()})
            with suppress(InputError):  # The sample's lower bounds may add up to too much.
                pooled = {name: one.sum(keepdims=True) for name, one in totals.items()}
                return float(sample.solve(pooled).prices[resource][0]) or 1.0
        return 1.0


def check_reachable(least: Floats, resource: str, totals: Floats) -> None:
    """Stop if even the lowest quantities that are allowed use more than a total."""
    if (is_over := least > totals).any():
        raise InputError(
            f"The lowest quantities that `low` allows come to a {resource} of "
            f"{least[is_over][0]:,.6g} in all, but only {totals[is_over][0]:,.6g} is available. "
            "Raise the limit or the budget, or lower `low`."
        )


def constrained_quantity_rule(
    formulas: QuantityFormulas,
    constraints: Sequence[Constraint],
    prediction: Prediction,
    weights: Floats,
) -> QuantityRule:
    """Return the rule that earns most and meets the constraints on these rows."""
    parts = prediction.frame, distribution_of(prediction), prediction.range(formulas)
    rows = PricedRows(formulas, *parts, weights, np.zeros(len(weights), np.intp), {})
    totals = {one.resource: one.bound * weights.sum(keepdims=True) for one in constraints}
    prices = {name: float(one[0]) for name, one in rows.solve(totals).prices.items()}
    return QuantityRule(prices, shadow_prices=[prices[one.resource] for one in constraints])
