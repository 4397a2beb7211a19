"""Sharing out a total quantity or spend: by a price for each group, and then what that leaves."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.splitting import subsample
from bottomline.decisions.allocation import Allocation, Chosen, fitting, joined, ranks, sums
from bottomline.decisions.best_quantity import Prices
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.knapsack import Options, improved
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.numeric import NumericPrediction, distribution_of
from bottomline.decisions.quantity_limits import (
    MAX_NARROWINGS,
    SAMPLE,
    PricedRows,
    Solution,
    check_reachable,
)
from bottomline.objectives.numeric_payoffs import QuantityFormulas, Range
from bottomline.objectives.payoffs import select_action

# What a group's price leaves over is offered to ROWS_TOPPED_UP of its rows, MAX_TOP_UPS times. With
# many groups, each has its share of ROWS_IN_ALL instead, but never under FEWEST_ROWS.
ROWS_TOPPED_UP, ROWS_IN_ALL, FEWEST_ROWS, MAX_TOP_UPS = 400, 20_000, 24, 5
# Whole steps are exchanged between rows, by up to this number in each.
EXCHANGED = 3
HELD_BACK = 1e-12


class _Chunk(NamedTuple):
    """Some rows of a batch: their places in it, their payoffs' columns and their distributions."""

    rows: Positions
    capacity: Capacity
    allowed: Range
    frame: pd.DataFrame
    distribution: Any


class QuantityAllocation(Allocation[_Chunk]):
    """Shares out a total quantity, a total spend or both. Every row has a part in the price.

    The budget takes the place of a constraint on the same total. Another keeps its shadow price.
    """

    def __init__(self, budget: BatchBudget, formulas: QuantityFormulas, prices: Prices) -> None:
        self.budget, self._formulas = budget, formulas
        self._resources = [one.resource for one in budget.totals]
        self._fixed = {name: one for name, one in prices.items() if name not in self._resources}

    def _candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> _Chunk:
        frame = self._formulas.select_columns(prediction.frame)
        allowed = prediction.range(self._formulas)
        return _Chunk(rows, capacity, allowed, frame, distribution_of(prediction))

    def _choose(self, parts: list[_Chunk]) -> Chosen:
        places, capacities, ranges, frames, (whole, *later) = map(list, zip(*parts, strict=True))
        if later:
            whole = replace(
                whole, parameters=np.vstack([one.parameters for one in (whole, *later)])
            )
        groups, amounts = joined(capacities).by_group()
        fixed = {name: np.full(len(amounts), one) for name, one in self._fixed.items()}
        own = pd.concat(frames), whole, joined(ranges), np.ones(len(whole)), groups, fixed
        rows = PricedRows(self._formulas, *own)
        least = np.transpose([rows.least(name, len(amounts)) for name in self._resources])
        for place, name in enumerate(self._resources if self.budget.is_strict else ()):
            check_reachable(least[:, place], name, amounts[:, place])
        exceeded = int((least > amounts).any(axis=1).sum())
        # Of fractions a little is held back, so that they fit in whatever order they are added up.
        some = rows.take(subsample(SAMPLE, np.arange(len(groups)), 0))
        has_fractions = (self._uses(some, some.best()) % 1).any(axis=0)
        amounts = np.maximum(amounts * (1 - HELD_BACK * has_fractions), least)
        solution = rows.solve(dict(zip(self._resources, amounts.T, strict=True)))
        return Chosen(joined(places), self._filled(rows, solution, amounts), exceeded)

    def _unchosen(self, prediction: Prediction) -> Codes:
        return np.zeros(len(prediction))

    def _uses(self, rows: PricedRows, quantities: Floats) -> Floats:
        """Return what some quantities use, by row and resource."""
        return np.transpose([rows.uses(name, quantities) for name in self._resources])

    def _filled(self, rows: PricedRows, solution: Solution, totals: Floats) -> Floats:
        """Give what is left to the rows that are torn at this price, the earlier ones first."""
        prices, quantities, larger = solution
        groups, used = rows.groups, self._uses(rows, quantities)
        extra, left = self._uses(rows, larger) - used, totals - sums(groups, used, len(totals))
        torn, quantities = np.flatnonzero(larger != quantities), quantities.copy()
        while len(torn := torn[(extra[torn] <= left[groups[torn]]).all(axis=1)]):
            fits = fitting(groups[torn], extra[torn], left)
            given, torn = torn[fits], torn[~fits]
            quantities[given] = larger[given]
            left -= sums(groups[given], extra[given], len(totals))
        is_torn = larger != quantities
        tried = np.flatnonzero(np.bincount(groups, is_torn)[groups])
        if not len(tried):
            return quantities
        # Half of the rows that are tried are torn, if enough are, and the rest are any others.
        count = np.clip(ROWS_IN_ALL // len(totals), FEWEST_ROWS, ROWS_TOPPED_UP)
        is_first = is_torn[tried] & (ranks(groups[tried], 1.0 * is_torn[tried]) < count / 2)
        tried = tried[
            ranks(groups[tried], is_first + np.random.default_rng(0).random(len(tried))) < count
        ]
        own = rows.take(tried)
        quantities[tried], left = self._topped_up(own, quantities[tried], left)
        if own.allowed.step is not None and len(self._resources) == 1:
            quantities[tried] = self._exchanged(own, quantities[tried], left, prices)
        return quantities

    def _value(self, rows: PricedRows, quantities: Floats) -> Floats:
        """Return what some quantities are expected to earn, less the fixed prices."""
        expected = NumericPrediction.of(rows.distribution, rows.frame, rows.formulas).expected
        paid = (price * rows.uses(name, quantities) for name, price in self._fixed.items())
        return expected(quantities) - sum(paid)

    def _topped_up(
        self, rows: PricedRows, quantities: Floats, left: Floats
    ) -> tuple[Floats, Floats]:
        """Give what is left to the row of each group that gains most from it, again and again."""
        wanted, step, groups = rows.best(), rows.allowed.step, rows.groups
        if step is None and not (quantities % 1 + wanted % 1).any():
            step = np.ones(len(wanted))
        for _ in range(MAX_TOP_UPS):
            used, most = self._uses(rows, quantities), np.maximum(wanted, quantities)
            fits, fails = quantities, most + (0 if step is None else step)
            for _ in range(MAX_NARROWINGS):
                middle = Range(fits, fails, step).nearest((fits + fails) / 2)
                if ((middle == fits) | (middle == fails)).all():
                    break
                is_within = (self._uses(rows, middle) - used <= left[groups]).all(axis=1)
                fits, fails = np.where(is_within, middle, fits), np.where(is_within, fails, middle)
            if not len(at := np.flatnonzero(fits.clip(max=most) > quantities)):
                break
            own, larger, gains = rows.take(at), quantities.copy(), np.zeros(len(quantities))
            larger[at] = own.best(Range(quantities, fits.clip(max=most), step).take(at))
            gains[at] = self._value(own, larger[at]) - self._value(own, quantities[at])
            extra = self._uses(rows, larger) - used
            gains[(extra > left[groups]).any(axis=1)] = 0
            if not (is_best := (ranks(groups, gains) == 0) & (gains > 0)).any():
                break
            quantities = np.where(is_best, larger, quantities)
            left = left - sums(groups[is_best], extra[is_best], len(left))
        return quantities, left

    def _exchanged(
        self, rows: PricedRows, quantities: Floats, left: Floats, prices: dict[str, Floats]
    ) -> Floats:
        """Move whole steps between rows, as steps of other sizes may fill a total better."""
        steps = np.array(sorted(range(-EXCHANGED, EXCHANGED + 1), key=abs))[:, None]
        options = rows.allowed.nearest(quantities + steps * rows.allowed.step)
        values = np.transpose([self._value(rows, one) for one in options])
        costs = np.hstack([self._uses(rows, one) for one in options])
        now, price = np.zeros(len(quantities), np.intp), prices[self._resources[0]]
        chosen = improved(Options(rows.groups, values, costs), now, left[:, 0], price)
        return select_action(options.T, chosen)
