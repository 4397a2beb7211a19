"""Shapley values as weighted sums of what some coalitions of columns are worth."""

from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.errors import InputError

# Up to MAX_EXACT columns, every coalition is tried and the values are exact.
MAX_EXACT = 8
# With more columns, the number of coalitions that are tried is about COALITIONS.
COALITIONS = 160
# It takes two coalitions for each column at least, so the work grows with their number squared.
MAX_COLUMNS = 3_000


class Design(NamedTuple):
    """Coalitions, from the empty one to the full one, and each one's weight in each column's value.

    Both arrays are by coalition and column.
    """

    coalitions: Flags
    weights: Floats


@lru_cache(8)
def design_for(columns: int, coalitions: int = COALITIONS) -> Design:
    """Return the design for a number of ``columns``. It is the same every time."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"The policy reads {columns:,} columns, and at most {MAX_COLUMNS:,} can be explained. "
            "Train it on fewer."
        )
    if 2**columns <= max(2**MAX_EXACT, coalitions):
        return _exact(columns)
    return _sampled(columns, max(round(coalitions / columns / 2), 1))


def _exact(columns: int) -> Design:
    members = (np.arange(2**columns)[:, None] >> np.arange(columns)) % 2 == 1
    # The share of all orders in which a column comes right after a given set of ``size`` others.
    shares = np.array([*(1 / columns / comb(columns - 1, size) for size in range(columns)), 0.0])
    sizes = members.sum(axis=1, keepdims=True)
    return Design(members, np.where(members, shares[sizes - 1], -shares[sizes]))


def _sampled(columns: int, pairs: int) -> Design:
    """Add the columns one by one, in some random orders and in their reverses.

    Each order's steps add up to the whole difference. With its reverse, it is exact wherever at
    most two columns interact.
    """
    random = np.random.RandomState(0)
    places = np.array([random.permutation(columns) for _ in range(pairs)])
    places = np.vstack([places, columns - 1 - places])[:, None, :]
    sizes = np.arange(columns + 1)[:, None]
    weights = (1.0 * (places == sizes - 1) - (places == sizes)) / len(places)
    return Design((places < sizes).reshape(-1, columns), weights.reshape(-1, columns))
