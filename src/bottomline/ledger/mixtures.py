"""Decisions that share tied rows out between actions, as a lottery would on average."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bottomline.data.frames import Codes


@dataclass(frozen=True)
class Mixture:
    """Sets of decisions for the same rows, each of which is taken with a probability."""

    parts: list[tuple[float, Codes]]


# Each row's action, or a mixture of such.
Strategy = Codes | Mixture


def averaged(figure: Callable[[Codes], Any], decisions: Strategy) -> Any:
    """Return a figure of some decisions or, for a mixture, its expectation if it has one."""
    if not isinstance(decisions, Mixture):
        return figure(decisions)
    found = [(share, figure(actions)) for share, actions in decisions.parts]
    if any(value is None for _, value in found):
        return None
    return sum(share * value for share, value in found)


def are_same(first: Strategy, second: Strategy) -> bool:
    """Say whether two strategies are equal decisions, or one and the same mixture."""
    if isinstance(first, Mixture) or isinstance(second, Mixture):
        return first is second
    return np.array_equal(first, second)
