"""How far a total of paired differences could be luck.

Three things make the textbook interval too short for money, and each widens this one. Rows of one
group, or of one stretch of time, go up and down together. A rare, large loss may not have happened
on these rows. And amounts are skewed, so a total that is low by luck also looks steady.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import stats

from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.ordering import Order

CONFIDENCE = 0.95
# Few and long, so that what lingers from one into the next matters little.
STRETCHES = 6


class Interval(NamedTuple):
    """A total's standard error and its bounds. They are infinite if there is one row or group."""

    standard_error: float
    low: float
    high: float


class _Spread(NamedTuple):
    """A total's standard error, the distance to its bounds, and its skewness."""

    error: float
    reach: float
    skew: float = 0.0


@dataclass(frozen=True)
class Clusters:
    """Each row's weight and, where they are known, the codes of its group and its stretch."""

    weights: Floats
    groups: Positions | None = None
    stretches: Positions | None = None

    @classmethod
    def of(cls, order: Order, weights: Floats) -> Self:
        """Cut time into stretches of about equal weight. Rows of one moment stay together."""
        if order.times is None:
            return cls(weights, order.groups)
        moment = np.unique(order.times, return_inverse=True)[1]
        sizes = np.bincount(moment, weights)
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        stretches = (middles * STRETCHES).astype(np.intp).clip(max=STRETCHES - 1)
        return cls(weights, order.groups, stretches[moment])

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = (None if codes is None else codes[rows] for codes in (self.groups, self.stretches))
        return type(self)(self.weights[rows], *parts)

    def count(self, codes: Positions | None) -> int | None:
        """Return how many of the groups, or of the stretches, have any weight."""
        return None if codes is None else int(np.count_nonzero(np.bincount(codes, self.weights)))

    def interval(self, values: Floats, least_error: float = 0.0) -> Interval:
        """Bound what the weighted ``values`` would add up to, on average, in as many other rows."""
        rows = _spread(values, self.weights)
        if least_error > rows.error:
            rows = _Spread(least_error, least_error * _quantile(len(values)), rows.skew)
        wider, skews = [], [0.0, rows.skew]
        if self.groups is not None:
            wider.append(self._by(self.groups, values))
            skews.append(wider[0].skew)
        if (self.count(self.stretches) or 0) > 1:
            wider.append(self._by(self.stretches, values))
        error = _together(rows.error, [one.error for one in wider])
        reach = _together(rows.reach, [one.reach for one in wider])
        total = float(values.sum())
        low, high = total - reach * _lean(-min(skews)), total + reach * _lean(max(skews))
        return Interval(error, low, high)

    def _by(self, codes: Positions | None, values: Floats) -> _Spread:
        assert codes is not None
        return _spread(totals_by(codes, values), totals_by(codes, self.weights))


def _spread(totals: Floats, weights: Floats) -> _Spread:
    """Leave out each part in turn, which is safer than the plain formula if parts are unequal."""
    totals, shares = totals[weights > 0], weights[weights > 0] / weights.sum()
    if (count := len(totals)) < 2 or shares.max() == 1:
        return _Spread(math.inf, math.inf)
    shifts = (totals - shares * totals.sum()) / (1 - shares)
    if not (size := float(np.linalg.norm(shifts))):
        return _Spread(0.0, 0.0)
    error, units = size * math.sqrt(1 - 1 / count), shifts / size
    return _Spread(error, error * _quantile(count), float(units**2 @ units))


def _quantile(parts: int) -> float:
    return float(stats.t.ppf((1 + CONFIDENCE) / 2, parts - 1))


def _together(of_rows: float, of_clusters: list[float]) -> float:
    """Add to the rows' own spread whatever each way of clustering has beyond it."""
    beyond = sum(one**2 - of_rows**2 for one in of_clusters if one > of_rows)
    return math.sqrt(of_rows**2 + beyond)


def _lean(skew: float) -> float:
    """Return the factor for the bound on the long tail's side: a Cornish-Fisher term."""
    z = stats.norm.ppf((1 + CONFIDENCE) / 2)
    return float(1 + skew * (2 * z**2 + 1) / (6 * z))
