"""Confidence intervals for a sum of paired differences.

Three things make the textbook interval too short for money, and each widens this one. Rows of one
group, or of one period of time, are correlated. A rare, large loss may not have happened
on these rows. And amounts are skewed, so a total that is low by chance also has a low variance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.split_keys import SplitKeys, periods_of

CONFIDENCE = 0.95
# Few and long, so that the correlation between neighbouring blocks matters little.
TIME_BLOCKS = 6
# A score that is no sum over rows is worked out without each of PARTS parts of the rows in turn.
PARTS = 20
# Shorter periods show how long the autocorrelation lasts.
PERIODS = 4 * TIME_BLOCKS
# The autoregressive processes that are considered: their length in periods, and their variance as
# a multiple of the periods' own.
CORRELATION_LENGTHS, VARIANCE_RATIOS = np.geomspace(0.4, PERIODS, 7), np.geomspace(0.1, 30, 10)
# The prior probability that there is no autocorrelation.
PRIOR_OF_NONE = 0.4


class Interval(NamedTuple):
    """A total's standard error and its bounds. They are infinite if there is one row or group."""

    standard_error: float
    low: float
    high: float


class _Spread(NamedTuple):
    """A total's standard error, the half-width of its interval, and its skewness."""

    error: float
    half_width: float
    skew: float = 0.0


class _Autocorrelation(NamedTuple):
    """An interval's half-width, and whether the autocorrelation spans much of the rows' time."""

    half_width: float
    is_long: bool


@dataclass(frozen=True)
class Clusters:
    """Each row's weight and, where they are known, the codes of its group and its period."""

    weights: Floats
    groups: Positions | None = None
    periods: Positions | None = None

    @classmethod
    def of(cls, keys: SplitKeys, weights: Floats) -> Self:
        """Build the clusters from the rows' groups and times."""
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

    def interval(self, values: Floats, min_error: float = 0.0) -> Interval:
        """Return the 95% interval for the expected sum of the weighted ``values``."""
        found = self._interval(values, min_error)
        if not found.low < 0 < found.high or self.count(self.time_blocks) != TIME_BLOCKS:
            return found
        timeless = replace(self, periods=None)._interval(values, min_error)
        if timeless.low > 0 and (least := self._at_lowest_stakes(values)) > 0:
            return found._replace(low=min(least, timeless.low))
        if timeless.high < 0 and (least := self._at_lowest_stakes(-values)) > 0:
            return found._replace(high=max(-least, timeless.high))
        return found

    def _at_lowest_stakes(self, values: Floats) -> float:
        """Return a lower bound that does not take a season's higher stakes for luck.

        A busy season multiplies a gain and its rows' spread alike, and luck moves only the gain.
        So a gain that every block of time has is measured in each period's own spread, and then
        valued at the spread of the quietest block.
        """
        blocks, periods = self.time_blocks, self.periods
        assert blocks is not None
        assert periods is not None
        squares = (values - self.weights * self._means(values)[periods]) ** 2
        by_block, by_period = (
            np.sqrt(totals_by(codes, squares) / totals_by(codes, self.weights**2).clip(1e-300))
            for codes in (blocks, periods)
        )
        if not ((totals_by(blocks, values) > 0).all() and (lowest := by_block.min()) > 0):
            return -math.inf
        return float(lowest * self._interval(values / by_period.clip(lowest)[periods], 0.0).low)

    def _means(self, values: Floats) -> Floats:
        assert self.periods is not None
        sizes = totals_by(self.periods, self.weights, PERIODS)
        return totals_by(self.periods, values, PERIODS) / np.where(sizes, sizes, 1)

    def _interval(self, values: Floats, min_error: float) -> Interval:
        rows = _jackknife(values, self.weights)
        if min_error > rows.error:
            rows = _Spread(min_error, min_error * _quantile(len(values)), rows.skew)
        wider, skews = [], [0.0, rows.skew]
        if self.groups is not None:
            wider.append(self._by(self.groups, values))
            skews.append(wider[0].skew)
        if (self.count(self.time_blocks) or 0) > 1:
            blocks, correlated = self._by(self.time_blocks, values), self._autocorrelation(values)
            wider.append(blocks._replace(half_width=max(blocks.half_width, correlated.half_width)))
        error = _in_quadrature(rows.error, [one.error for one in wider])
        half_width = _in_quadrature(rows.half_width, [one.half_width for one in wider])
        total = float(values.sum())
        low = total - half_width * _skew_factor(-min(skews))
        high = total + half_width * _skew_factor(max(skews))
        return Interval(error, low, high)

    def interval_of(self, statistic: Callable[[Positions], float]) -> Interval:
        """Return the jackknife's 95% interval for any statistic of the rows at some positions."""
        parts = self.time_blocks
        if parts is None or (self.count(parts) or 0) < 2:
            units = np.arange(len(self.weights)) if self.groups is None else self.groups
            units = pd.factorize(units)[0]
            parts = np.random.default_rng(0).permutation(units.max() + 1)[units] % PARTS
        others = [np.flatnonzero(parts != part) for part in np.unique(parts)]
        values = np.array([statistic(rows) for rows in others if len(rows)])
        whole, values = statistic(np.arange(len(parts))), values[~np.isnan(values)]
        if len(values) < 2:
            return Interval(math.inf, -math.inf, math.inf)
        error = math.sqrt((len(values) - 1) * values.var())
        half_width = error * _quantile(len(values))
        return Interval(error, whole - half_width, whole + half_width)

    def is_too_short(self, values: Floats) -> bool:
        """Say whether the rows span too little time to show how the values change over it."""
        if self.periods is None:
            return False
        return self.count(self.time_blocks) == 1 or self._autocorrelation(values).is_long

    def _autocorrelation(self, values: Floats) -> _Autocorrelation:
        """Allow for autocorrelation longer than a block, which hides the blocks' true variance.

        The periods' means are taken as a level, plus an autoregressive process, plus the noise of
        their rows. The process's length and size are averaged over, by their likelihood.
        """
        assert self.periods is not None
        sizes, means = totals_by(self.periods, self.weights, PERIODS), self._means(values)
        deviations = values - self.weights * means[self.periods]
        squares = totals_by(self.periods, deviations**2, PERIODS)
        at = np.flatnonzero(sizes)
        means, shares = means[at], sizes[at] / sizes.sum()
        noise = squares.sum() / sizes.sum() / sizes[at]
        if not (unit := max(means.var(ddof=1), noise.mean())) > 0:
            return _Autocorrelation(0.0, is_long=False)
        lengths, variances = map(np.ravel, np.meshgrid(CORRELATION_LENGTHS, [0, *VARIANCE_RATIOS]))
        correlations = np.exp(-np.abs(at[:, None] - at) / lengths[:, None, None])
        covariances = variances[:, None, None] * correlations + np.diag(noise / unit + 1e-9)
        inverses, scaled = np.linalg.inv(covariances), (means - means.mean()) / math.sqrt(unit)
        precisions = inverses.sum(axis=(1, 2))
        residuals = scaled - (inverses.sum(axis=1) @ scaled / precisions)[:, None]
        misfits = np.einsum("ki,kij,kj->k", residuals, inverses, residuals)
        deviances = np.linalg.slogdet(covariances)[1] + np.log(precisions) + misfits
        priors = np.where(variances, (1 - PRIOR_OF_NONE) / len(VARIANCE_RATIOS), PRIOR_OF_NONE)
        posterior = priors * np.exp((deviances.min() - deviances) / 2)
        posterior /= posterior.sum()
        errors = np.sqrt(unit * (covariances @ shares) @ shares) * sizes.sum()
        half_width = optimize.brentq(
            lambda bound: posterior @ special.erf(bound / errors / math.sqrt(2)) - CONFIDENCE,
            errors.min(),
            3 * errors.max(),
        )
        long = (variances > 0) & (lengths > PERIODS / TIME_BLOCKS)
        return _Autocorrelation(float(half_width), is_long=bool(posterior @ long > 0.7))

    def _by(self, codes: Positions | None, values: Floats) -> _Spread:
        assert codes is not None
        return _jackknife(totals_by(codes, values), totals_by(codes, self.weights))


def _jackknife(totals: Floats, weights: Floats) -> _Spread:
    """Return the jackknife's standard error, which is safer than the usual if parts are unequal."""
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


def _in_quadrature(of_rows: float, of_clusters: list[float]) -> float:
    """Add to the rows' own spread whatever each way of clustering has beyond it."""
    beyond = sum(one**2 - of_rows**2 for one in of_clusters if one > of_rows)
    return math.sqrt(of_rows**2 + beyond)


def _skew_factor(skew: float) -> float:
    """Return the factor for the bound on the long tail's side: a Cornish-Fisher term."""
    z = stats.norm.ppf((1 + CONFIDENCE) / 2)
    return float(1 + skew * (2 * z**2 + 1) / (6 * z))
