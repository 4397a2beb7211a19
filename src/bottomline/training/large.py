"""A project's table that is too large to hold. A weighted sample is stored in its place.

The record of the rows says how all of them are read and split, so that the steps which need every
row can go through the files again.
"""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import is_identifier
from bottomline.data.columns import STANDS_FOR
from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import TEXT, Flags, Name, Positions, identities
from bottomline.data.labels import MAX_CLASSES
from bottomline.data.parsing import Parser
from bottomline.data.spelling import unify_spellings, with_names
from bottomline.data.split_keys import LATER_SHARE, known_times
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.partitions.sampling import Importance, draw, tickets
from bottomline.partitions.table import Partitions
from bottomline.policy.storage import COLUMN
from bottomline.training.tables import RowRecord, Tables

# The share of the test rows that may be linked to training rows by what no column says.
MAX_LINKED = 0.01
# Over this many days, the test starts at midnight, so that each of its days has a whole budget.
MANY_DAYS = 30


@dataclass(frozen=True)
class ChunkReader:
    """Parses a chunk by the pilot's schema, and keeps the rows that pass the filter.

    Its fields are stored in the record.
    """

    schema: list[dict[str, Any]]
    formats: dict[str, str | None]
    optional: list[Name]
    filter: list[str]
    target: Name

    def __call__(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the parsed rows."""
        parser = Parser(columns := [*map(COLUMN.from_dict, self.schema)], self.formats)
        names = [one.name for one in columns]
        rows = parser.parse(with_names(cells.rename(columns=str), names)[names], self.optional)
        for formula in map(Formula, self.filter):
            if self.target in formula.columns:
                rows[self.target] = unify_spellings(rows[self.target])
            rows = rows[formula.is_true(rows)]
        return rows


def sampled(pilot: Tables, table: Partitions, by: Importance, size: float, seed: int) -> Tables:
    """Check every row of a table, and put a sample in the place of its parsed ``pilot``."""
    columns, schema = pilot.columns, [*map(COLUMN.to_dict, pilot.schema.columns.values())]
    assert columns.target is not None
    optional = sorted(pilot.optional, key=str)
    unstored = ChunkReader(schema, columns.formats, optional, [*pilot.filter], columns.target)
    reader = json.loads(json.dumps(asdict(unstored)))
    drawn, table = table.pilot.index, table.then(ChunkReader(**reader))
    if table.pilot.empty:
        raise InputError("Hardly any row passes the filter. Correct `data.filter`.")
    rows, kept = draw(table, by, size, seed)
    dropped = pilot.parsed[0][columns.target][~drawn.isin(table.pilot.index)]
    shares = dropped.astype(TEXT).value_counts(normalize=True).head(MAX_CLASSES)
    record: RowRecord = pilot.record | {"rows_read": table.rows + sum(map(len, pilot.parsed[1:]))}
    record["sample"] = {"reader": reader, "sizes": table.sizes and [*table.sizes], "of": kept}
    record["sample"]["filtered_out"] = {
        "rows": table.rows - kept,
        "outcomes": (shares * (table.rows - kept)).round().astype(int).to_dict(),
    }
    return replace(pilot, parsed=[rows, *pilot.parsed[1:]], record=record)


def all_rows(table: Partitions, record: RowRecord) -> Partitions:
    """Return the parsed rows that a stored sample was drawn from."""
    sample = record["sample"]
    return replace(table, sizes=tuple(sample["sizes"])).then(ChunkReader(**sample["reader"]))


def all_test_rows(table: Partitions, record: RowRecord) -> Partitions | None:
    """Return the test rows among ``all_rows``, unless they come from a file of their own."""
    return table.then(Sides(**record["sides"]).tested) if "sides" in record else None


def meeting(table: Partitions, conditions: list[str]) -> Partitions:
    """Return the rows that meet some more conditions."""
    for formula in map(Formula, conditions):
        table = table.then(partial(_meeting, formula))
    return table


def _meeting(condition: Formula, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[condition.is_true(rows)]


def tests_whole_days(record: RowRecord) -> bool:
    """Say whether the test has all the rows of its days, which a sample's size cannot show."""
    sides = record.get("sides")
    return bool(sides and sides["time"] and not sides["group"])


def evenly_drawn(rows: pd.DataFrame) -> pd.DataFrame:
    """Return stored rows that all had the same chance, for checks that take no weights."""
    if STANDS_FOR not in rows:
        return rows
    counts = rows[STANDS_FOR].fillna(1)
    return rows[tickets(rows.index, 0, "even") < counts / counts.quantile(0.99)]


@dataclass(frozen=True)
class Sides:
    """A split that each row settles alone, by its time or by a random number of its ``keys``.

    Those are its ``group``, or else its ``contents``, or else its number. Only rows up to ``until``
    count. The fields are stored in the record.
    """

    test_size: float
    seed: int
    group: Name | None
    contents: list[Name]
    time: Name | None = None
    start: float = 0.0
    gap: float = 0.0
    until: float = 0.0

    @classmethod
    def of(cls, dataset: Dataset, test_size: float, seed: int, until: float) -> Self:
        """Choose the split on a sample's mature rows."""
        frame, roles, keys = dataset.frame, dataset.roles, dataset.split_keys
        group = roles.group
        if group is None and roles.id not in (None, *roles.recurring):
            group = None if frame[roles.id].dropna().is_unique else roles.id
        features = [name for name in roles.features(frame) if not is_identifier(frame[name])]
        sides = cls(test_size, seed, group, features if keys.links is not None else [])
        if keys.times is None:
            return sides
        start = replace(keys, sizes=dataset.weights).moment_after(1 - test_size)
        is_dated = frame[roles.time].dtype.kind == "M"
        if is_dated and keys.times.max() - start > MANY_DAYS * SECONDS_PER_DAY:
            start = round(start / SECONDS_PER_DAY) * SECONDS_PER_DAY
        # A time far beyond all of the sample's is mistyped.
        until = min(until, keys.times.max() + np.ptp(keys.times))
        return replace(sides, time=roles.time, start=float(start), gap=keys.gap, until=float(until))

    def __call__(self, rows: pd.DataFrame) -> tuple[Flags, Flags]:
        """Mark the training rows and the test rows."""
        keys: Any = row_digests(rows, self.contents) if self.contents else rows.index
        if self.group is not None:
            own = identities(rows[self.group], caseless=True)
            keys = np.where(own, own, keys.astype(np.uint64))
        lots = tickets(keys, self.seed, "split")
        if self.time is None:
            return lots >= self.test_size, lots < self.test_size
        times = known_times(rows[self.time])
        earlier = ~(times >= self.start - self.gap)
        later = (times >= self.start) & (times <= self.until)
        if self.group is None:
            return earlier, later
        return earlier & (lots >= LATER_SHARE), later & (lots < LATER_SHARE)

    def tested(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the test rows."""
        return rows[self(rows)[1]]

    def hold_out(self, dataset: Dataset) -> tuple[Positions, Positions]:
        """Split a sample, unless that parts rows which tell each other's outcomes."""
        train, test = map(np.flatnonzero, self(dataset.frame))
        groups = dataset.split_keys.groups
        if groups is None or not len(test):
            return train, test
        if np.isin(groups[test], groups[train]).mean() > MAX_LINKED:
            raise InputError(
                "Many rows are near-copies of others, or share a customer, and so large a table "
                "can keep those together only by a column. Name it in `groups`."
            )
        return train, test
