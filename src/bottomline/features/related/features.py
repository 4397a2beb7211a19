"""Which features a policy makes of its related tables, and what it knows of each table."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.confirmed import Confirmed
from bottomline.data.frames import TEXT, Name, column
from bottomline.data.plain_rows import PlainRows, numbers_in, seconds_in
from bottomline.data.spelling import NA_WORDS, Categories, text_key
from bottomline.features import windows
from bottomline.features.clock import DAY, Clock
from bottomline.features.event_index import FOREVER
from bottomline.features.event_values import keys_of
from bottomline.features.history import Feature
from bottomline.features.windows import ENTITY, NULL, TIME, WINDOW, Events, Window

# The stored name of each statistic of events. A look-up gives a VALUE, or a date's AGE.
STATISTICS = {
    "count": windows.COUNT,
    "total": windows.TOTAL,
    "mean": windows.MEAN,
    "lowest": windows.LOWEST,
    "highest": windows.HIGHEST,
    "latest": windows.LAST,
    "share": windows.SHARE,
    "distinct": windows.DISTINCT,
    "since_first": windows.SINCE_FIRST,
    "since_last": windows.SINCE_LAST,
}
VALUE, AGE = "value", "age"
# Days are counted from this many before 1970, so that none is the missing key.
FIRST_DAY = 10**6
# What a category is called that was too rare to be kept.
OTHER = "(other)"


class Field(NamedTuple):
    """How some ``columns`` of a ``table`` become one whole number for each row.

    The table that is decided is None. A time or a number is kept to its ``decimals``, and a
    category is its place among the ``levels``. A key takes a date by its day, and ignores the
    leading zeros of ids, unless it is exact.
    """

    table: str | None
    columns: tuple[Name, ...]
    form: Literal["key", "exact key", "time", "number", "category"]
    decimals: int = 0
    levels: tuple[str, ...] = ()

    @property
    def missing(self) -> int:
        """What stands for no value."""
        return 0 if self.form.endswith("key") else int(NULL)

    def of(self, rows: Any) -> Events:
        """Return the values for a table's parsed rows."""
        name = self.columns[0]
        if self.form == "category":
            return self._codes(column(rows, name, "The policy"))
        if self.form.endswith("key"):
            keys, *others = (self._keys(rows, one) for one in self.columns)
            for other in others:
                keys = windows.combined(keys, other)
            return keys
        read = seconds_in if _is_dated(rows, name) else numbers_in
        most = windows.LARGEST_TIME if self.form == "time" else windows.LARGEST_AMOUNT
        return windows.as_whole(read(rows, name, "The policy"), 10.0**self.decimals, most)

    def decoded(self, values: Events) -> Any:
        """Return the numbers or the categories that some values stand for."""
        if self.form == "category":
            levels = np.array([*self.levels, OTHER, None], object)
            return levels[np.where(values == NULL, -1, values)]
        return np.where(values == NULL, np.nan, values / 10.0**self.decimals)

    def _keys(self, rows: Any, name: Name) -> Events:
        if _is_dated(rows, name):
            days = seconds_in(rows, name, "The policy") // DAY + FIRST_DAY
            return np.nan_to_num(days).astype(np.int64)
        matching = "exact" if self.form == "exact key" else "unpadded"
        return np.asarray(keys_of(rows, name, matching), np.int64)

    def _codes(self, values: pd.Series) -> Events:
        known, places = Categories(self.levels), {one: at for at, one in enumerate(self.levels)}

        def code(text: str) -> int:
            if (level := known.find(text)) is not None:
                return places[level]
            return int(NULL) if text_key(text) in ("", *NA_WORDS) else len(places)

        codes, distinct = values.array.factorize()
        texts = pd.array(distinct).astype(TEXT).tolist()
        return np.array([*map(code, texts), NULL], np.int64)[codes]


Values = dict[Field, Events]


def _is_dated(rows: Any, name: Name) -> bool:
    if type(rows) is PlainRows:
        return rows.kinds.get(name) == "date"
    return bool(column(rows, name, "The policy").dtype.kind == "M")


@dataclass(frozen=True, eq=False)
class RelatedTable:
    """A related table as training saw it. Times and durations are as the policy's clock has them.

    Attributes
    ----------
    link, key : Field
        What joins it, in its parent and in the table itself.
    columns : tuple of ColumnSchema
        How to read each column that was not ignored.
    matched : float
        The share of the parent's keys that had a row here.
    time : Field, optional
        The events' time, which may be the parent's. A look-up has none.
    is_daily : bool
        Whether the times are whole days. An event may then be from any hour, so it counts only
        from the next day on.
    start : float
        The time of the first event.
    returning, repeats : float
        What ``regularities`` found in the events.
    """

    name: str
    link: Field
    key: Field
    columns: tuple[ColumnSchema, ...]
    confirmed: Confirmed = ()
    matched: float = 0.0
    time: Field | None = None
    delay: float = 0.0
    is_daily: bool = False
    start: float = 0.0
    max_pause: float | None = None
    returning: float = 0.0
    repeats: float = 1.0

    @property
    def parent(self) -> str | None:
        """The table that this one joins, or None for the one that is decided."""
        return self.link.table

    def age(self, clock: Clock) -> int:
        """Return the ticks by which a decision must be later than an event, to see it."""
        return clock.ticks(self.delay) + (clock.ticks(DAY) - 1) * self.is_daily


class RelatedFeature(NamedTuple):
    """A ``statistic`` of a ``field``, over a ``window`` of a ``table``'s events or over all.

    The field may be a look-up's. A share is that of one ``level``.
    """

    name: str
    table: str
    statistic: str
    field: Field | None = None
    window: float | None = None
    level: int = 0

    @property
    def source(self) -> str:
        """The table that the values come from."""
        return (self.field and self.field.table) or self.table


@dataclass(frozen=True)
class RelatedFeatures:
    """The ``features``, and the ``tables`` that they need, with each parent first.

    ``unused`` are the other tables that were declared, and ``formats`` any that the user set.
    ``left_out`` has the look-ups' dates that lie after decisions, each with its table.
    """

    clock: Clock | None
    tables: tuple[RelatedTable, ...]
    features: tuple[RelatedFeature, ...]
    formats: tuple[tuple[str, str | None], ...] = ()
    unused: tuple[str, ...] = ()
    left_out: tuple[tuple[str, Name], ...] = ()

    def only(self, names: Collection[Name]) -> Self:
        """Return these features alone, without the tables that none of them needs."""
        features = tuple(one for one in self.features if one.name in names)
        needed = {table.name for one in features for table in self.path_to(one.source)}
        tables = tuple(one for one in self.tables if one.name in needed)
        unused = (*self.unused, *(one.name for one in self.tables if one.name not in needed))
        is_timed = any(one.time for one in tables) or AGE in {one.statistic for one in features}
        clock = self.clock if is_timed else None
        return replace(self, clock=clock, tables=tables, features=features, unused=unused)

    @cached_property
    def table(self) -> dict[str, RelatedTable]:
        """The tables by name."""
        return {one.name: one for one in self.tables}

    @property
    def in_order(self) -> list[RelatedTable]:
        """The tables as they are read. Events need their look-ups, and their parent's events."""
        return sorted(self.tables, key=lambda one: one.time is not None)

    @cached_property
    def by_name(self) -> dict[Name, Feature]:
        """The features, each with the decided table's column that leads to it."""
        roots = {name: self.path_to(name)[0].link.columns[0] for name in self.table}
        return {one.name: Feature(one.name, roots[one.table]) for one in self.features}

    @cached_property
    def columns(self) -> list[Name]:
        """The columns of the decided table that the features are made from."""
        keys = [name for one in self.children(None) for name in one.link.columns]
        return [*dict.fromkeys([*keys, *([self.clock.time] if self.clock else ())])]

    @property
    def growing(self) -> set[str]:
        """The features that change with time alone: ages, and those of all earlier events."""
        return {one.name for one in self.features if one.statistic != VALUE and not one.window}

    def children(self, name: str | None) -> list[RelatedTable]:
        """Return the tables that join this one."""
        return [one for one in self.tables if one.parent == name]

    def path_to(self, name: str | None) -> list[RelatedTable]:
        """Return the tables that lead from the decided one to this one, which is the last."""
        return [] if name is None else [*self.path_to(self.table[name].parent), self.table[name]]

    def features_through(self, name: str) -> list[str]:
        """Return the features that there would not be without a table."""
        table = self.table[name]
        return [one.name for one in self.features if table in self.path_to(one.source)]

    def fields_in(self, name: str | None) -> list[Field]:
        """Return what is read of a table's own columns."""
        own = [one.link for one in self.children(name)] + [one.field for one in self.features]
        own += [self.table[name].key, self.table[name].time] if name else []
        return [*dict.fromkeys(one for one in own if one and one.table == name)]

    def columns_in(self, name: str) -> list[Name]:
        """Return the columns that a table must have."""
        return [*dict.fromkeys(column for one in self.fields_in(name) for column in one.columns)]

    @cached_property
    def of_events(self) -> dict[str, "EventFeatures"]:
        """The features of each table of events that has any."""
        return {
            table.name: self._laid_out(table, own)
            for table in self.tables
            if table.time and (own := [one for one in self.features if one.table == table.name])
        }

    def _laid_out(self, table: RelatedTable, features: list[RelatedFeature]) -> "EventFeatures":
        clock = self.clock
        assert clock is not None
        paths = (self.path_to(one.source) for one in features)
        links = [one.link for path in paths for one in path[path.index(table) + 1 :]]
        fields = [*dict.fromkeys([*(one.field for one in features if one.field), *links])]
        lines = []
        for one in features:
            place, unit = TIME, clock.unit[1] if one.statistic.startswith("since") else 1.0
            if one.field:
                place, unit = ENTITY + 1 + fields.index(one.field), 10.0**one.field.decimals
            length = clock.ticks(one.window) if one.window else FOREVER
            statistic, age = STATISTICS[one.statistic], table.age(clock)
            lines.append((ENTITY, *Window(statistic, length, place, unit, age, one.level)))
        lengths = [one.window or math.inf for one in features]
        longest = max((one for one in lengths if one < math.inf), default=0.0)
        names = [one.name for one in features]
        return EventFeatures(names, fields, np.array(lines, WINDOW), max(lengths), longest)


class EventFeatures(NamedTuple):
    """One table's features as the compiled loops take them. Its events hold the ``fields``.

    The ``lookback`` may be infinite, and the ``longest_window`` is the longest that is not.
    """

    names: list[str]
    fields: list[Field]
    windows: Any
    lookback: float
    longest_window: float
