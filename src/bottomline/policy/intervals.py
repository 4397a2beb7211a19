"""How far a total of paired differences could be luck.

Three things make the textbook interval too short for money, and each widens this one. Rows of one
group, or of one period of time, go up and down together. A rare, large loss may not have happened
on these rows. And amounts are skewed, so a total that is low by luck also looks steady.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special, stats

from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.split_keys import SplitKeys, periods_of

CONFIDENCE = 0.95
# Few and long, so that what lingers from one into the next matters little.
TIME_BLOCKS = 6
# Shorter periods show how long a good or a bad run of rows lasts.
PERIODS = 4 * TIME_BLOCKS
# The runs that are considered: their length in periods, and their variance as a multiple of the
# periods' own. That there are no runs at all is given this much of the prior probability.
RUN_LENGTHS, RUN_SIZES, NO_RUNS = np.geomspace(0.4, PERIODS, 7), np.geomspace(0.1, 30, 10), 0.4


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


class _Runs(NamedTuple):
    """The distance to a total's bounds, and whether runs seem to last for much of the time."""

    reach: float
    are_long: bool


@dataclass(frozen=True)
class Clusters:
    """Each row's weight and, where they are known, the codes of its group and its period."""

    weights: Floats
    groups: Positions | None = None
    periods: Positions | None = None

    @classmethod
    def of(cls, keys: SplitKeys, weights: Floats) -> Self:
        """Find the clusters of rows that have this order."""
        periods = None if keys.times is None else periods_of(keys.times, weights, PERIODS)
        return cls(weights, keys.groups, periods)

    @property
    def time_blocks(self) -> Positions | None:
        """The code of each row's long block of time."""
        return None if self.periods is None else self.periods // (PERIODS // TIME_BLOCKS)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = (None if codes is None else codes[rows] for codes in (self.groups, self.periods))
        return type(self)(self.weights[rows], *parts)

    def count(self, codes: Positions | None) -> int | None:
        """Return how many of the groups, or of the blocks of time, have any weight."""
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
        if (self.count(self.time_blocks) or 0) > 1:
            blocks, runs = self._by(self.time_blocks, values), self._runs(values)
            wider.append(blocks._replace(reach=max(blocks.reach, runs.reach)))
        error = _together(rows.error, [one.error for one in wider])
        reach = _together(rows.reach, [one.reach for one in wider])
        total = float(values.sum())
        low, high = total - reach * _lean(-min(skews)), total + reach * _lean(max(skews))
        return Interval(error, low, high)

    def is_too_short(self, values: Floats) -> bool:
        """Say whether the rows span too little time to show how the values change over it."""
        if self.periods is None:
            return False
        return self.count(self.time_blocks) == 1 or self._runs(values).are_long

    def _runs(self, values: Floats) -> _Runs:
        """Allow for runs that outlast a block, and so make the blocks look steadier than they are.

        The periods' means are taken as a level, plus an autoregressive process, plus the noise of
        their rows. The process's length and size are averaged over, by their likelihood.
        """
        assert self.periods is not None
        sizes = totals_by(self.periods, self.weights, PERIODS)
        means = totals_by(self.periods, values, PERIODS) / np.where(sizes, sizes, 1)
        squares = totals_by(
            self.periods, (values - self.weights * means[self.periods]) ** 2, PERIODS
        )
        at = np.flatnonzero(sizes)
        means, shares = means[at], sizes[at] / sizes.sum()
        noise = squares.sum() / sizes.sum() / sizes[at]
        if not (unit := max(means.var(ddof=1), noise.mean())) > 0:
            return _Runs(0.0, are_long=False)
        lengths, variances = (one.ravel() for one in np.meshgrid(RUN_LENGTHS, [0, *RUN_SIZES]))
        correlations = np.exp(-np.abs(at[:, None] - at) / lengths[:, None, None])
        covariances = variances[:, None, None] * correlations + np.diag(noise / unit + 1e-9)
        inverses, scaled = np.linalg.inv(covariances), (means - means.mean()) / math.sqrt(unit)
        precisions = inverses.sum(axis=(1, 2))
        residuals = scaled - (inverses.sum(axis=1) @ scaled / precisions)[:, None]
        misfits = np.einsum("ki,kij,kj->k", residuals, inverses, residuals)
        deviances = np.linalg.slogdet(covariances)[1] + np.log(precisions) + misfits
        priors = np.where(variances, (1 - NO_RUNS) / len(RUN_SIZES), NO_RUNS)
        chances = priors * np.exp((deviances.min() - deviances) / 2)
        chances /= chances.sum()
        errors = np.sqrt(unit * (covariances @ shares) @ shares) * sizes.sum()
        reach = optimize.brentq(
            lambda far: chances @ special.erf(far / errors / math.sqrt(2)) - CONFIDENCE,
            errors.min(),
            3 * errors.max(),
        )
        long = (variances > 0) & (lengths > PERIODS / TIME_BLOCKS)
        return _Runs(float(reach), are_long=bool(chances @ long > 0.7))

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
