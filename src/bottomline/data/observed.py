"""What is known of outcomes that were seen only in part, and what they may turn out to be."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.labels import are_known


@dataclass(frozen=True, eq=False)
class Observed:
    """How much was seen of each row's outcome.

    Attributes
    ----------
    recorded : ndarray
        The outcome, or that of a row that sold out as far as it was seen. It is -1 or NaN if none.
    complete, hidden : ndarray
        Mark the rows of whose outcome everything is known, and those of which nothing is.
    chances : ndarray
        The probability that the row would not be hidden. It is NaN until it has been estimated.
    evidence : ndarray
        How much the row says of its outcome, from 0 if it is hidden to 1 if it is complete.
    weights : ndarray, optional
        The user's weights, which the evidence is no part of.
    ages : ndarray, optional
        How long each row was observed, if outcomes take time.
    means : ndarray, optional
        What learners are fitted to in place of a numeric outcome, once that has been estimated.
    stock : ndarray, optional
        The most that each row could have sold, if the table has that.
    """

    recorded: Codes
    complete: Flags
    hidden: Flags
    chances: Floats
    evidence: Floats
    weights: Floats | None = None
    ages: Any = None
    means: Any = None
    stock: Any = None

    @classmethod
    def of(cls, recorded: Codes, weights: Floats | None) -> Self:
        """Take every outcome to be either complete or hidden."""
        known = are_known(recorded)
        chances = np.full(len(known), 1.0 if known.all() else np.nan)
        return cls(recorded, known, ~known, chances, known.astype(np.float64), weights)

    @property
    def censored(self) -> Flags:
        """Marks the rows whose real outcome is the recorded one or more."""
        return ~self.complete & are_known(self.recorded)

    @property
    def open(self) -> Flags:
        """Marks the rows that have had no outcome so far."""
        return ~self.hidden & ~are_known(self.recorded)

    @property
    def states(self) -> Codes:
        """How much was seen of each row, in a word."""
        marks = [self.hidden, self.open, self.censored]
        return np.select(marks, ["hidden", "open", "censored"], "complete")

    @property
    def inverse_chances(self) -> Floats:
        """What each row that was seen counts for, so that those stand for the hidden ones too."""
        counts = ~self.hidden & (self.chances > 0)
        return np.divide(1, self.chances, out=np.zeros(len(counts)), where=counts)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        taken: dict[str, Any] = {name: one[rows] for name, one in parts.items()}
        return replace(self, **taken)


class PossibleOutcomes(NamedTuple):
    """Outcomes that the rows may have, and each one's share of its row, by scenario and row.

    A row's shares add up to 1. Where they are doubly robust, some are negative. ``information`` is
    how much an average row that is not hidden says of its outcome, if a complete one says 1.
    """

    values: Codes
    shares: Floats
    information: float = 1.0

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return self._replace(values=self.values[:, rows], shares=self.shares[:, rows])
