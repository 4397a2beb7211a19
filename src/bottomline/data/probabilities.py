"""The two shapes of probabilities.

As in scikit-learn's metrics, two outcomes have one number a row: the positive one's probability.
More outcomes have a column each.
"""

from collections.abc import Sequence

import numpy as np

from bottomline.data.frames import Codes, Floats


def by_outcome(probability: Floats) -> Floats:
    """Return a column for each outcome, even if there are only two."""
    return np.stack([1 - probability, probability]).T if probability.ndim == 1 else probability


def compact(columns: Floats) -> Floats:
    """Undo ``by_outcome``."""
    return columns[:, 1] if columns.ndim == 2 and columns.shape[1] == 2 else columns


def the_same_for_all(rates: Sequence[float], rows: int) -> Floats:
    """Return the outcomes' rates as the probabilities of so many rows."""
    return compact(np.tile(np.asarray(rates, dtype=np.float64), (rows, 1)))


def leaning_to(outcomes: Codes, count: int, strength: float) -> Floats:
    """Make up probabilities: ``strength`` for each row's outcome, and the rest spread evenly."""
    return compact(strength * np.eye(count)[outcomes] + (1 - strength) / count)
