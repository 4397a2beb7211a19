"""How far some outcomes' level has moved from what a policy predicted.

An estimate that took the predictions at their word would hide the very change that monitoring
looks for. So one shift is fitted first: of the log odds of an event, or of the log of a number.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from bottomline.ledger.intervals import CONFIDENCE

# The prior standard deviation of the shift, which keeps it finite where the rows say little.
PRIOR, LARGEST, STEP = 0.5, 5.0, 1e-3


class Level(NamedTuple):
    """The likeliest shift, and the upper end of its 95% interval."""

    shift: float
    high: float

    @classmethod
    def fit(cls, score: Callable[[float], float]) -> "Level":
        """Find the shift, given the slope of the rows' log likelihood at any shift."""

        def slope(shift: float) -> float:
            return score(shift) - shift / PRIOR**2

        if slope(-LARGEST) * slope(LARGEST) < 0:
            shift = float(optimize.brentq(slope, -LARGEST, LARGEST, xtol=1e-6))
        else:
            shift = float(np.sign(slope(0.0)) * LARGEST)
        information = max((slope(shift - STEP) - slope(shift + STEP)) / (2 * STEP), PRIOR**-2)
        return cls(shift, shift + stats.norm.ppf((1 + CONFIDENCE) / 2) / np.sqrt(information))
