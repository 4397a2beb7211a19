"""What a policy keeps of its training rows, to tell new rows from them. It holds no row."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Name, totals_by
from bottomline.data.repeats import row_digests
from bottomline.models.drift import Bins, profile
from bottomline.models.preparation import Preparation

# New rows may equal training rows this much more often than those equal each other.
MARGIN, LEVEL = 1.25, 0.001


@dataclass(frozen=True)
class TrainingSummary:
    """The outcomes' shares, each feature's spread, and a digest of each distinct row.

    Attributes
    ----------
    digests : bytes
        Four bytes for each distinct row, sorted and little-endian.
    total : int
        The sum of all rows' digests, by which even a table of coarse rows is known as a whole.
    chance : float
        The share of new rows that can be expected to equal a training row all the same.
    last_time : float, optional
        The time of the latest row, if the rows had times.
    leaks : dict, optional
        The ROC AUC of each feature that gives the outcome away, if they were checked.
    """

    base_rates: tuple[float, ...] = ()
    profile: dict[str, Bins] = field(default_factory=dict)
    digests: bytes = b""
    total: int | None = None
    chance: float = 0.0
    last_time: float | None = None
    leaks: dict[Name, float] | None = None

    @classmethod
    def of(cls, cases: Cases, preparation: Preparation, leaks: dict[Name, float] | None) -> Self:
        """Sum up the training rows."""
        digests, order = row_digests(cases.frame, preparation.seen), cases.order
        groups = np.arange(len(cases)) if order.groups is None else order.groups
        shared = pd.Series(groups).groupby(digests).transform("nunique") > 1
        rates = totals_by(cases.outcomes, cases.weights) / cases.weights.sum()
        return cls(
            tuple(rates.tolist()),
            profile(preparation, cases),
            np.unique(digests).astype("<u4").tobytes(),
            int(digests.sum(dtype=np.uint64)),
            float((shared.sum() + 1) / (len(cases) + 1)),
            None if order.times is None else float(order.times.max()),
            leaks,
        )

    def matches(self, digests: NDArray[np.uint32]) -> Flags:
        """Mark the rows whose features are those of a training row."""
        known = np.frombuffer(self.digests, dtype="<u4")
        if not known.size:
            return np.zeros(len(digests), dtype=bool)
        return np.asarray(known[np.searchsorted(known, digests) % known.size] == digests)

    def are_training_rows(self, matching: int, rows: int, total: int) -> bool:
        """Say whether more rows match than chance explains. ``total`` sums their digests."""
        chance = min(MARGIN * self.chance, (1 + self.chance) / 2)
        return total == self.total or bool(stats.binom.sf(matching - 1, rows, chance) < LEVEL)
