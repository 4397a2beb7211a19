"""What the ways of sharing out a budget have in common."""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from bottomline.data.frames import Codes, Positions
from bottomline.decisions.predictions.base import Prediction

Part = TypeVar("Part")


class Chosen(NamedTuple):
    """The places of the rows that get a share of the budget, in order, and their actions."""

    rows: Positions
    actions: Codes


class Allocation(ABC, Generic[Part]):
    """Shares out a budget so that it earns most, in a batch that may come a chunk at a time.

    A first pass gathers each chunk's ``candidates``, from which ``choose`` picks. A second pass
    gives each chunk its ``actions``. ``rows`` are always the places of a chunk's rows in the batch.
    """

    def candidates(self, prediction: Prediction, rows: Positions) -> list[Part]:
        """Return what the choice needs to know of some rows."""
        return self._candidates(prediction, rows) if len(rows) else []

    def merged(self, first: list[Part], later: list[Part]) -> list[Part]:
        """Return the candidates of two parts of a batch."""
        return first + later

    def choose(self, parts: list[Part]) -> Chosen:
        """Share the budget out among the whole batch's candidates."""
        return self._choose(parts) if parts else Chosen(*np.zeros((2, 0), np.intp))

    def actions(self, prediction: Prediction, rows: Positions, chosen: Chosen | None) -> Codes:
        """Return some rows' actions. If none are ``chosen`` yet, these rows are the whole batch."""
        if not len(rows):
            return np.zeros(0, np.intp)
        chosen = chosen or self.choose(self.candidates(prediction, rows))
        actions = self._unchosen(prediction)
        among = slice(*np.searchsorted(chosen.rows, [rows[0], rows[-1] + 1]))
        actions[np.searchsorted(rows, chosen.rows[among])] = chosen.actions[among]
        return actions

    @abstractmethod
    def _candidates(self, prediction: Prediction, rows: Positions) -> list[Part]: ...

    @abstractmethod
    def _choose(self, parts: list[Part]) -> Chosen: ...

    @abstractmethod
    def _unchosen(self, prediction: Prediction) -> Codes:
        """Return the action that each row gets if it has no share of the budget."""
