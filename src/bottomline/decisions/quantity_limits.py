"""Keeping the total quantity or the total spend within a bound, by shadow prices.

Each unit is charged the lowest price at which the total fits. A constraint's price is found once,
on out-of-fold rows. A budget's is found for its batch, whose leftover is then handed out.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.splitting import subsample
from bottomline.decisions.allocation import Allocation, Chosen
from bottomline.decisions.best_quantity import Prices, best_quantities
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import CalibratedDistribution, Distribution
from bottomline.decisions.predictions.numeric import NumericPrediction, distribution_of
from bottomline.decisions.rules import QuantityRule
from bottomline.errors import InputError
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.numeric_payoffs import QuantityFormulas, Range

# A total this close to its bound has used it up, and prices this close are the same.
CLOSE_ENOUGH, SAME_PRICE = 1e-4, 1e-5
MAX_WIDENINGS, MAX_NARROWINGS = 12, 40
# The price for SAMPLE rows is where the search for all the rows' price starts.
SAMPLE = 1_000
# What a budget's price leaves over is offered to ROWS_TOPPED_UP rows, up to MAX_TOP_UPS times.
ROWS_TOPPED_UP, MAX_TOP_UPS = 200, 5


class Solution(NamedTuple):
    """Prices and their quantities. At slightly lower prices there would be ``too_much``."""

    prices: dict[str, float]
    quantities: Floats
    too_much: Floats


@dataclass(frozen=True)
class _Rows:
    """Rows that share totals. ``fixed`` are the prices that are not searched."""

    formulas: QuantityFormulas
    frame: pd.DataFrame
    distribution: Distribution
    weights: Floats
    fixed: Prices

    def take(self, rows: Positions) -> "_Rows":
        parts = self.frame.iloc[rows], self.distribution[rows], self.weights[rows]
        return _Rows(self.formulas, *parts, self.fixed)

    def uses(self, resource: str, quantities: Floats) -> Floats:
        return self.weights * self.formulas.use(resource, self.frame, quantities)

    def solve(self, totals: Mapping[str, float]) -> Solution:
        """Return the lowest prices at which each total fits. One search is inside the other."""
        if not totals:
            best = best_quantities(self.formulas, self.frame, self.distribution, self.fixed)
            return Solution({**self.fixed}, best, best)
        (resource, total), *others = totals.items()

        def at(price: float) -> tuple[float, float, Solution]:
            found = replace(self, fixed={**self.fixed, resource: price}).solve(dict(others))
            return price, float(self.uses(resource, found.quantities).sum()) - total, found

        if (low := at(0.0))[1] <= 0:
            return low[2]
        check_reachable(self.formulas, self.frame, self.weights, resource, total)
        high = at(self._first_guess(resource, totals))
        for factor in 1 + 0.1 * 4.0 ** np.arange(MAX_WIDENINGS):
            if high[1] > 0:
                low, high = high, at(high[0] * factor)
        if high[1] > 0:
            raise InputError(f"No quantities keep the total {resource} within its bound. Raise it.")
        for attempt in range(MAX_NARROWINGS):
            if -high[1] <= CLOSE_ENOUGH * abs(total) or low[0] >= (1 - SAME_PRICE) * high[0]:
                break
            # Interpolating is quick where the total is smooth, and halving is safe where it jumps.
            aim = (low[1] + CLOSE_ENOUGH * abs(total) / 2) / (low[1] - high[1])
            tried = at(low[0] + (high[0] - low[0]) * (0.5 if attempt % 3 == 2 else aim))
            low, high = (tried, high) if tried[1] > 0 else (low, tried)
        return high[2]._replace(too_much=low[2].quantities)

    def _first_guess(self, resource: str, totals: Mapping[str, float]) -> float:
        if len(self.weights) > 4 * SAMPLE:
            rows = subsample(SAMPLE, np.flatnonzero(self.weights), 0)
            weights = self.weights[rows] * self.weights.sum() / self.weights[rows].sum()
            sample = replace(self.take(rows), weights=weights)
            with suppress(InputError):  # The sample's lower bounds may add up to too much.
                return sample.solve(totals).prices[resource] or 1.0
        return 1.0


def check_reachable(
    formulas: QuantityFormulas, frame: pd.DataFrame, weights: Floats, resource: str, total: float
) -> None:
    """Stop if even the lowest quantities that are allowed use more than a total."""
    if formulas.low is None:
        return
    if (least := weights @ formulas.use(resource, frame, formulas.range(frame).low)) > total:
        raise InputError(
            f"The lowest quantities that `low` allows come to a {resource} of {least:,.6g} in all, "
            f"but only {total:,.6g} is available. Raise the limit or the budget, or lower `low`."
        )


def constrained_quantity_rule(
    formulas: QuantityFormulas,
    constraints: Sequence[Constraint],
    prediction: Prediction,
    weights: Floats,
) -> QuantityRule:
    """Return the rule that earns most and meets the constraints on these rows."""
    rows = _Rows(formulas, prediction.frame, distribution_of(prediction), weights, {})
    prices = rows.solve({one.resource: one.bound * weights.sum() for one in constraints}).prices
    return QuantityRule(prices, shadow_prices=[prices[one.resource] for one in constraints])


class _Chunk(NamedTuple):
    """Some rows of a batch: their places in it, their payoffs' columns and their distributions."""

    rows: Positions
    frame: pd.DataFrame
    distribution: Any


class QuantityAllocation(Allocation[_Chunk]):
    """Shares out a total quantity, a total spend or both. Every row has a part in the price.

    The budget takes the place of a constraint on the same total. Another keeps its shadow price.
    """

    def __init__(
        self, budget: Sequence[Constraint], formulas: QuantityFormulas, prices: Prices
    ) -> None:
        self._formulas, self._totals = formulas, {one.resource: one.bound for one in budget}
        self._fixed = {name: one for name, one in prices.items() if name not in self._totals}

    def _candidates(self, prediction: Prediction, rows: Positions) -> list[_Chunk]:
        frame = self._formulas.select_columns(prediction.frame)
        return [_Chunk(rows, frame, distribution_of(prediction))]

    def _choose(self, parts: list[_Chunk]) -> Chosen:
        places, frames, distributions = zip(*parts, strict=True)
        whole = CalibratedDistribution(
            distributions[0].shape, np.vstack([one.parameters for one in distributions])
        )
        rows = _Rows(self._formulas, pd.concat(frames), whole, np.ones(len(whole)), self._fixed)
        return Chosen(np.concatenate(places), self._filled(rows, rows.solve(self._totals)))

    def _unchosen(self, prediction: Prediction) -> Codes:
        return np.zeros(len(prediction))

    def _filled(self, rows: _Rows, solution: Solution) -> Floats:
        """Give what is left to the rows that are torn at this price, the earlier ones first."""
        _, quantities, larger = solution
        used = np.array([rows.uses(name, quantities) for name in self._totals])
        extra = np.array([rows.uses(name, larger) for name in self._totals]) - used
        # A little is held back, so that the total fits in whatever order it is added up.
        left = np.array([*self._totals.values()]) - used.sum(axis=1)
        left -= 0.0 if not (extra % 1).any() else 1e-12 * np.abs(used).sum(axis=1)
        quantities = quantities.copy()
        for row in np.flatnonzero(larger != quantities):
            if (extra[:, row] <= left).all():
                quantities[row], left = larger[row], left - extra[:, row]
        torn, others = np.flatnonzero(larger != quantities), np.arange(len(quantities))
        tried = np.union1d(torn[:ROWS_TOPPED_UP], subsample(ROWS_TOPPED_UP, others, 0))
        if torn.size:
            quantities[tried] = self._topped_up(rows.take(tried), quantities[tried], left)
        return quantities

    def _topped_up(self, rows: _Rows, quantities: Floats, left: Floats) -> Floats:
        """Give what is left to the row that gains most from it, again and again."""
        formulas, frame, wanted = self._formulas, rows.frame, rows.solve({}).quantities
        expected = NumericPrediction.of(rows.distribution, frame, formulas).expected
        step = formulas.step or (None if (quantities % 1 + wanted % 1).any() else 1.0)

        def extra(larger: Floats) -> Floats:
            return np.array(
                [rows.uses(name, larger) - rows.uses(name, quantities) for name in self._totals]
            )

        for _ in range(MAX_TOP_UPS):
            fits, fails = quantities, np.maximum(wanted, quantities) + (step or 0)
            for _ in range(MAX_NARROWINGS):
                middle = Range(fits, fails, step).nearest((fits + fails) / 2)
                is_within = (extra(middle) <= left[:, None]).all(axis=0)
                fits, fails = np.where(is_within, middle, fits), np.where(is_within, fails, middle)
            within = Range(quantities, fits.clip(max=np.maximum(wanted, quantities)), step)
            larger = best_quantities(formulas, frame, rows.distribution, self._fixed, within)
            gains = expected(larger) - expected(quantities)
            gains[(extra(larger) > left[:, None]).any(axis=0)] = 0
            if gains[row := gains.argmax()] <= 0:
                break
            left, quantities[row] = left - extra(larger)[:, row], larger[row]
        return quantities
