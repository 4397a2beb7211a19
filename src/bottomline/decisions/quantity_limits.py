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

from bottomline.data.frames import Flags, Floats, Positions, totals_by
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


class _Brackets:
    """For each group, the highest price that was too low and the lowest at which its total fits."""

    def __init__(self, totals: Floats) -> None:
        self._low, self._over, self._under, self._tries = np.zeros((4, len(totals)))
        self._high, self._enough = np.full(len(totals), np.inf), CLOSE_ENOUGH * np.abs(totals)
        self.is_open = np.ones(len(totals), dtype=bool)

    @property
    def has_fitted(self) -> Flags:
        """Marks the groups for which some price is high enough."""
        return np.isfinite(self._high)

    def narrow(self, prices: Floats, excess: Floats) -> Flags:
        """Take in how far each total is exceeded at some prices, and mark the groups that fit."""
        fits, fails = self.is_open & (excess <= 0), self.is_open & (excess > 0)
        self._low[fails], self._over[fails] = prices[fails], excess[fails]
        self._high[fits], self._under[fits] = prices[fits], -excess[fits]
        self._tries += self.has_fitted
        self.is_open &= self._low < (1 - SAME_PRICE) * self._high
        self.is_open &= self._tries <= MAX_NARROWINGS
        self.is_open &= ~self.has_fitted | (self._under > self._enough)
        return fits

    def next_prices(self, attempt: int) -> Floats:
        """Interpolate, which suits a smooth total, or halve, which is safe where it jumps."""
        aim = (self._over + self._enough / 2) / (self._over + self._under).clip(1e-300)
        aim = np.where(self._tries % 3 == 0, 0.5, aim.clip(1e-9, 1))
        wider = self._low * (1 + 0.1 * 4.0 ** (attempt - 1))
        return np.where(self.has_fitted, self._low + (self._high - self._low) * aim, wider)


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
        brackets, prices = _Brackets(total), dict.fromkeys(totals, price := 0 * total)
        own, rows, left = self, np.arange(len(self.groups)), total
        quantities, too_much = np.zeros((2, len(rows)))
        for attempt in range(MAX_WIDENINGS + MAX_NARROWINGS + 1):
            found = replace(own, fixed={**self.fixed, resource: price}).solve(dict(others))
            uses = own.uses(resource, found.quantities)
            fits = brackets.narrow(price, totals_by(own.groups, uses, len(total)) - left)
            prices = {name: np.where(fits, found.prices[name], one) for name, one in prices.items()}
            quantities[rows] = np.where(fits[own.groups], found.quantities, quantities[rows])
            lower = too_much[rows] if attempt else found.too_much
            too_much[rows] = np.where(fits[own.groups], lower, found.quantities)
            if not brackets.is_open.any():
                break
            if attempt > MAX_WIDENINGS and not brackets.has_fitted.all():
                raise InputError(
                    f"No quantities keep the total {resource} within its bound. Raise it."
                )
            if attempt:
                price = brackets.next_prices(attempt)
            else:
                check_reachable(self.least(resource, len(total)), resource, total)
                price = np.full(len(total), self._first_guess(resource, totals))
            # A row that has one quantity at both ends has it at any price between them.
            is_same = (
                brackets.has_fitted[own.groups] & (quantities == too_much)[rows] & (not others)
            )
            if (is_done := is_same | ~brackets.is_open[own.groups]).any():
                left = left - totals_by(own.groups, uses * is_done, len(total))
                own = self.take(rows := rows[~is_done])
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
