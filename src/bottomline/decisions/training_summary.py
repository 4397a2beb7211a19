"""What a policy keeps of its training rows, to tell new rows from them. It holds no row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Name, totals_by
from bottomline.data.repeats import group_digests, row_digests
from bottomline.data.roles import Roles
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
    groups : bytes
        The same for each group and each repeated id, if a model could look their outcomes up.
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
    groups: bytes = b""
    total: int | None = None
    chance: float = 0.0
    last_time: float | None = None
    leaks: dict[Name, float] | None = None

    @classmethod
    def of(
        cls, cases: Cases, roles: Roles, preparation: Preparation, leaks: dict[Name, float] | None
    ) -> Self:
        """Sum up the training rows."""
        digests, order = row_digests(cases.frame, preparation.seen), cases.order
        groups = np.arange(len(cases)) if order.groups is None else order.groups
        shared = pd.Series(groups).groupby(digests).transform("nunique") > 1
        rates = totals_by(cases.outcomes, cases.weights) / cases.weights.sum()
        return cls(
            tuple(rates.tolist()),
            profile(preparation, cases),
            _packed([digests]),
            _packed([*_named_groups(cases, roles, repeated=True)] if order.times is None else []),
            int(digests.sum(dtype=np.uint64)),
            float((shared.sum() + 1) / (len(cases) + 1)),
            None if order.times is None else float(order.times.max()),
            leaks,
        )

    def matches(self, digests: NDArray[np.uint32]) -> Flags:
        """Mark the rows whose features are those of a training row."""
        return _are_among(digests, self.digests)

    def shares_a_group(self, cases: Cases, roles: Roles) -> Flags:
        """Mark the rows whose group, or whose id, also had training rows."""
        marks = [
            _are_among(one, self.groups) for one in _named_groups(cases, roles, repeated=False)
        ]
        return np.asarray(np.any([np.zeros(len(cases), dtype=bool), *marks], axis=0))

    def are_training_rows(self, matching: int, rows: int, total: int) -> bool:
        """Say whether more rows match than chance explains. ``total`` sums their digests."""
        chance = min(MARGIN * self.chance, (1 + self.chance) / 2)
        return total == self.total or bool(stats.binom.sf(matching - 1, rows, chance) < LEVEL)


def _named_groups(cases: Cases, roles: Roles, *, repeated: bool) -> Iterator[NDArray[np.uint32]]:
    """Yield the digests of the rows' groups and ids, or only those of a ``repeated`` kind."""
    groups = cases.frame.get(roles.group, cases.order.named_groups) if roles.grouped else None
    for kind, values in enumerate([groups, cases.frame.get(roles.id)]):
        if values is not None and (
            not repeated or 1 < pd.Series(values).nunique() < pd.notna(values).sum()
        ):
            digests = group_digests(values) ^ np.uint32(kind)  # Group 7 is not the id 7.
            yield digests[np.asarray(pd.notna(values))] if repeated else digests


def _packed(digests: list[NDArray[np.uint32]]) -> bytes:
    return np.unique(np.concatenate(digests)).astype("<u4").tobytes() if digests else b""


def _are_among(digests: NDArray[np.uint32], packed: bytes) -> Flags:
    if not (known := np.frombuffer(packed, dtype="<u4")).size:
        return np.zeros(len(digests), dtype=bool)
    return np.asarray(known[np.searchsorted(known, digests) % known.size] == digests)
