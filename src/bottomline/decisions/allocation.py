"""What the ways of sharing out a budget have in common."""

from abc import ABC, abstractmethod
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions, totals_by
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.predictions.base import Prediction

Part = TypeVar("Part")
EXCEEDED = (
    "The budget is exceeded in {:,} of its groups, as the rules or the lowest amounts that are "
    "allowed need more than it has. The other rows there get none of it."
)


class Chosen(NamedTuple):
    """The places of the rows that get a share of the budget, in order, and their actions.

    ``exceeded`` counts the groups in which the least that the rows must get does not fit.
    """

    rows: Positions
    actions: Codes
    exceeded: int = 0


class Allocation(ABC, Generic[Part]):
    """Shares out a budget so that it earns most in each group. A batch may come a chunk at a time.

    A first pass gathers each chunk's ``candidates``, from which ``choose`` picks. A second pass
    gives each chunk its ``actions``. ``rows`` are always the places of a chunk's rows in the batch.
    What business rules force uses the budget up first, and is done even if it does not fit.
    """

    budget: BatchBudget

    def candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> list[Part]:
        """Return what the choice needs to know of some rows."""
        return self.merged([], [self._candidates(prediction, rows, capacity)] if len(rows) else [])

    def merged(self, first: list[Part], later: list[Part]) -> list[Part]:
        """Return the candidates of two parts of a batch."""
        return first + later

    def choose(self, parts: list[Part]) -> Chosen:
        """Share the budget out among the whole batch's candidates."""
        return self._choose(parts) if parts else Chosen(none := np.zeros(0, np.intp), none)

    def actions(self, prediction: Prediction, rows: Positions, chosen: Chosen) -> Codes:
        """Return some rows' actions."""
        if not len(rows):
            return np.zeros(0, np.intp)
        actions = self._unchosen(prediction)
        among = slice(*np.searchsorted(chosen.rows, [rows[0], rows[-1] + 1]))
        actions[np.searchsorted(rows, chosen.rows[among])] = chosen.actions[among]
        return actions

    @abstractmethod
    def _candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> Part: ...

    @abstractmethod
    def _choose(self, parts: list[Part]) -> Chosen: ...

    @abstractmethod
    def _unchosen(self, prediction: Prediction) -> Codes:
        """Return the action that each row gets if it has no share of the budget."""


def joined(parts: list[Any]) -> Any:
    """Return one named tuple of arrays by row, given one for each part of a batch."""
    if len(parts) == 1 or parts[0] is None:
        return parts[0]
    if isinstance(parts[0], tuple):
        return type(parts[0])(*(joined([*own]) for own in zip(*parts, strict=True)))
    return np.concatenate(parts)


def taken(part: Any, rows: Any) -> Any:
    """Return some rows of a named tuple of arrays by row."""
    return (
        type(part)(*(taken(one, rows) for one in part)) if isinstance(part, tuple) else part[rows]
    )


def sums(groups: Positions, values: Floats, count: int) -> Floats:
    """Add up values by row and resource, for each of ``count`` groups."""
    return np.transpose([totals_by(groups, one, count) for one in values.T])


def ranks(groups: Positions, values: Floats) -> Positions:
    """Return each row's place in its group, from the greatest value down. Ties keep their order."""
    fractions, powers = np.frexp(values)  # Values within rounding of each other tie.
    order = np.argsort(-np.ldexp(fractions.round(12), powers), kind="stable")
    small = groups.astype(np.min_scalar_type(groups.max(initial=0)))  # These sort fastest.
    order, sizes = order[np.argsort(small[order], kind="stable")], np.bincount(groups)
    places = np.empty(len(groups), np.intp)
    places[order] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return places


def fitting(groups: Positions, costs: Floats, left: Floats) -> Flags:
    """Mark the rows of each group, in their order, up to the first that does not fit.

    ``costs`` are by row and resource, and what is ``left`` is by group and resource.
    """
    is_over = (pd.DataFrame(costs).groupby(groups).cumsum().to_numpy() > left[groups]).any(axis=1)
    return np.asarray(~pd.Series(is_over).groupby(groups).cummax())
