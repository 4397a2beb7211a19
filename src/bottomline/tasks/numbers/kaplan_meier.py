"""The distribution of values of which some are known only to be at least what was recorded."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from bottomline.data.frames import Flags, Floats

# The curve ends where fewer than MIN_ROWS go further, or where a value could have been seen in
# less than MIN_SHARE of the rows. Those few are seldom like the others.
MIN_ROWS, MIN_SHARE = 10, 0.3
# The deviation of the normal curve that is nearest to the standard logistic one. That of a tail is
# within a factor of MAX_STRETCH of it.
DEVIATION, MAX_STRETCH = 1.7, 2.0


@dataclass(frozen=True)
class KaplanMeier:
    """Rising ``values``, as far as the rows show them, and the share that is at most each."""

    values: Floats
    levels: Floats

    @classmethod
    def fit(cls, values: Floats, censored: Flags, weights: Floats) -> Self:
        """Estimate the curve from the rows that have any weight."""
        order = np.lexsort([censored, values])
        order = order[weights[order] > 0]
        values, censored, weights = values[order], censored[order], weights[order]
        at_risk = weights[::-1].cumsum()[::-1]
        surviving = np.cumprod(1 - weights * ~censored / at_risk)
        is_shown = at_risk >= MIN_SHARE * surviving * weights.sum()
        is_shown[-MIN_ROWS:] = False
        return cls(values[is_shown], 1 - surviving[is_shown])

    def share_at_most(self, value: float) -> float | None:
        """Return the share of the values up to this one, unless the curve ends before it."""
        if (place := np.searchsorted(self.values, value, "right")) == len(self.values):
            return None
        return float(self.levels[place - 1]) if place else 0.0

    def quantiles(self, levels: Floats) -> Floats:
        """Return quantiles of residuals that are roughly standard logistic.

        Beyond the curve, a normal tail goes on at the slope of the curve's upper half.
        """
        if not self.levels.any():
            return DEVIATION * ndtri(levels)
        end, reached = self.values[-1], self.levels[-1]
        middle = np.interp(reached / 2, self.levels, self.values)
        scale = (end - middle) / (ndtri(reached) - ndtri(reached / 2))
        scale = np.clip(scale, DEVIATION / MAX_STRETCH, DEVIATION * MAX_STRETCH)
        tail = end + scale * (ndtri(levels) - ndtri(reached))
        return np.where(levels < reached, np.interp(levels, self.levels, self.values), tail)
