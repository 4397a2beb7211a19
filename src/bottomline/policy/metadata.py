"""What a policy keeps of how it was made. It holds no row, and no decision depends on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import group_digests, in_order_of_values, row_digests
from bottomline.data.frames import Flags, Name, Positions
from bottomline.data.near_copies import Nearness, find_near_copies
from bottomline.data.roles import Roles
from bottomline.data.spelling import name_key
from bottomline.decisions.rules import DecisionRule
from bottomline.features.drift import Histogram, profile
from bottomline.features.pipeline import FeaturePipeline
from bottomline.policy.explain.reference_rows import ReferenceRow

# New rows may equal training rows this much more often than those equal each other.
MARGIN, LEVEL = 1.25, 0.001
# A row is near a training row if it shares a cell with one in this many grids.
MIN_CELLS = 2
# A sample has the rare outcomes, so leaving out only its rows biases the rest. If this share of
# some rows seems to be of the table that it was drawn from, none of them is known to be new.
MANY_COPIES = 0.02


class NearCopies(NamedTuple):
    """How the training rows' near-copies were found, and the digests of the cells that hold rows.

    ``chance`` is the share of new rows that can be expected to fall in such a cell all the same.
    """

    nearness: Nearness
    cells: bytes
    chance: float

    @classmethod
    def of(cls, nearness: Nearness, frame: pd.DataFrame, groups: Positions) -> Self:
        """Sum up the training rows."""
        cells = [*_cells(nearness, frame)]
        # Up to half of the rows that are near by chance were joined in a group, and go uncounted.
        return cls(nearness, _packed(cells), 1 - (1 - _chance(cells, groups, MIN_CELLS)) ** 2)

    def matches(self, frame: pd.DataFrame) -> Flags:
        """Mark the rows that are near training rows, if there are more than chance explains."""
        cells = _cells(self.nearness, frame)
        near = np.sum([_are_among(one, self.cells) for one in cells], axis=0) >= MIN_CELLS
        if not near.any():
            return np.asarray(near)
        each = near[np.unique(self.nearness.groups(frame), return_index=True)[1]]
        return np.asarray(near & _is_beyond(self.chance, int(each.sum()), len(each)))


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
    columns : tuple
        The order in which columns enter a digest. Up to format 4, it was that of their names.
    share : float
        The share of the table's rows that were drawn, and so are summed up here.
    """

    base_rates: tuple[float, ...] = ()
    profile: dict[str, Histogram] = field(default_factory=dict)
    digests: bytes = b""
    groups: bytes = b""
    total: int | None = None
    chance: float = 0.0
    last_time: float | None = None
    leaks: dict[Name, float] | None = None
    columns: tuple[Name, ...] = ()
    near_copies: tuple[NearCopies, ...] = ()
    share: float = 1.0

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        features: FeaturePipeline,
        rates: tuple[float, ...],
        leaks: dict[Name, float] | None,
    ) -> Self:
        """Sum up the training rows."""
        columns = in_order_of_values(dataset.frame, features.needed)
        digests, keys = row_digests(dataset.frame, columns), dataset.split_keys
        groups = np.arange(len(dataset)) if keys.groups is None else keys.groups
        near = []
        if keys.links is not None:
            near = find_near_copies(dataset.frame[features.needed], dataset.outcomes)
        named = _named_groups(dataset, dataset.roles, repeated=True) if keys.times is None else ()
        return cls(
            rates,
            profile(features, dataset, dataset.roles.time),
            _packed([digests]),
            _packed([*named]),
            int(digests.sum(dtype=np.uint64)),
            _chance([digests], groups, 1),
            None if keys.times is None else float(keys.times.max()),
            leaks,
            columns,
            tuple(NearCopies.of(one, dataset.frame, groups) for one in near),
        )

    def digests_of(self, frame: pd.DataFrame, needed: list[Name]) -> NDArray[np.uint32]:
        """Return the digests of parsed rows, given the columns that the features are made from."""
        return row_digests(frame, self.columns or sorted(needed, key=name_key))

    def matches(self, digests: NDArray[np.uint32]) -> Flags:
        """Mark the rows whose features are those of a training row."""
        return _are_among(digests, self.digests)

    def shares_a_group(self, dataset: Dataset, roles: Roles) -> Flags:
        """Mark the rows whose group, or whose id, also had training rows."""
        marks = [
            _are_among(one, self.groups) for one in _named_groups(dataset, roles, repeated=False)
        ]
        return np.asarray(np.any([np.zeros(len(dataset), dtype=bool), *marks], axis=0))

    def are_training_rows(self, matching: int, rows: int, total: int) -> bool:
        """Say whether more rows match than chance explains. ``total`` sums their digests."""
        return total == self.total or _is_beyond(self.chance, matching, rows)

    @property
    def is_undated_sample(self) -> bool:
        """Whether the table had rows that neither a digest nor a time can identify."""
        return self.share < 1 and self.last_time is None

    def hides_training_rows(self, matching: float) -> bool:
        """Say whether this share of matching rows implies many more that were not in the sample."""
        return self.is_undated_sample and matching >= MANY_COPIES * self.share


class OofChecksum(NamedTuple):
    """Enough to know a policy's own table by: its distinct rows, and a sum of its probabilities."""

    rows: int
    squares: float


@dataclass(frozen=True)
class Validation:
    """How the policy did out of fold, which its report sets beside how it does on the test rows.

    ``rules`` are the rules that it could have used, and ``comparison`` has a line for each that
    was compared.
    """

    score: float | None
    gain: float | None
    gain_per_row: float | None
    savings: float | None
    metrics: dict[str, float | None]
    metric_parts: dict[str, dict[str, float]]
    comparison: list[dict[str, Any]]
    rules: list[DecisionRule]


@dataclass(frozen=True)
class RunRecord:
    """What a project's run adds: its rows, parameters, objective's code digest and trials."""

    rows: dict[str, Any]
    configuration: dict[str, Any]
    objective_code: str | None
    search: dict[str, Any] | None


@dataclass(frozen=True)
class PolicyMetadata:
    """How a policy was made, for its report and for monitoring."""

    roles: Roles = field(default_factory=Roles)
    training: TrainingSummary = field(default_factory=TrainingSummary)
    checksum: OofChecksum = field(default=OofChecksum(0, 0.0))
    seed: int | None = None
    versions: dict[str, str] | None = None
    validation: Validation | None = None
    name: str | None = None
    run: RunRecord | None = None
    # Whether the objective was handed to ``load_policy``, in place of a stored class.
    borrows_objective: bool = False
    # The monotone constraints that the predictor was found to keep.
    monotone: dict[Name, int] = field(default_factory=dict)
    references: tuple[ReferenceRow, ...] = ()


def _named_groups(
    dataset: Dataset, roles: Roles, *, repeated: bool
) -> Iterator[NDArray[np.uint32]]:
    """Yield the digests of the rows' groups and ids, or only those of a ``repeated`` kind."""
    groups = (
        dataset.frame.get(roles.group, dataset.split_keys.named_groups) if roles.grouped else None
    )
    for kind, values in enumerate([groups, dataset.frame.get(roles.id)]):
        if values is not None and (
            not repeated or 1 < pd.Series(values).nunique() < pd.notna(values).sum()
        ):
            digests = group_digests(values) ^ np.uint32(kind)  # Group 7 is not the id 7.
            yield digests[np.asarray(pd.notna(values))] if repeated else digests


def _cells(nearness: Nearness, frame: pd.DataFrame) -> Iterator[NDArray[np.uint32]]:
    return (one.astype(np.uint32) for one in nearness.cells(nearness.points(frame)))


def _chance(digests: list[NDArray[np.uint32]], groups: Positions, least: int) -> float:
    """Return the share of the rows of whose digests other groups have ``least`` or more."""
    shared = [pd.Series(groups).groupby(one).transform("nunique") > 1 for one in digests]
    return float(((np.sum(shared, axis=0) >= least).sum() + 1) / (len(groups) + 1))


def _is_beyond(chance: float, matching: int, rows: int) -> bool:
    return bool(stats.binom.sf(matching - 1, rows, min(MARGIN * chance, (1 + chance) / 2)) < LEVEL)


def _packed(digests: list[NDArray[np.uint32]]) -> bytes:
    return np.unique(np.concatenate(digests)).astype("<u4").tobytes() if digests else b""


def _are_among(digests: NDArray[np.uint32], packed: bytes) -> Flags:
    if not (known := np.frombuffer(packed, dtype="<u4")).size:
        return np.zeros(len(digests), dtype=bool)
    return np.asarray(known[np.searchsorted(known, digests) % known.size] == digests)
