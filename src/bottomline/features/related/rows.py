"""A policy's related tables at hand, which give rows their features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Floats, Name
from bottomline.data.plain_rows import PlainRows
from bottomline.data.related import check_given, in_table
from bottomline.data.schema import Schema
from bottomline.data.split_keys import length_of
from bottomline.errors import InputError, hint
from bottomline.features import windows
from bottomline.features.clock import DAY
from bottomline.features.event_index import FOREVER
from bottomline.features.events import EventStore
from bottomline.features.related.checks import (
    EVENTS_COMPARED,
    check_covered,
    check_filled,
    check_matched,
    check_regular,
    check_unchanged,
    check_unique,
)
from bottomline.features.related.features import (
    AGE,
    RelatedFeature,
    RelatedFeatures,
    RelatedTable,
    Values,
)
from bottomline.features.related.indexing import Indexer
from bottomline.features.related.large import at_hand, parsing, reading
from bottomline.features.related.look_ups import LookUp, looked_up
from bottomline.features.related.reading import cells_from, check_has_no_zone, parsed
from bottomline.features.windows import ENTITY, TIME
from bottomline.partitions.table import Partitions

EVENTS_CHECKED = 20_000


@dataclass(frozen=True)
class RelatedRows:
    """The rows of a policy's related tables, indexed by their keys.

    ``zone`` is that of the decisions' times. ``max_pause`` takes the place of each table's own.
    ``parents`` has, for events that join other events, the key and the time of those.
    ``compared`` has the columns by which a table's events are recognized if they come again.
    """

    features: RelatedFeatures
    zone: str | None = None
    max_pause: float | None = None
    look_ups: Mapping[str, LookUp] = field(default_factory=dict)
    events: Mapping[str, EventStore] = field(default_factory=dict)
    parents: Mapping[str, LookUp] = field(default_factory=dict)
    compared: Mapping[str, list[Name]] = field(default_factory=dict)
    _checked: set[tuple[str, int]] = field(default_factory=set)

    @classmethod
    def none(cls, features: RelatedFeatures, schema: Schema) -> Self:
        """Return a policy's tables before any has been given."""
        return cls(features, schema.columns[features.clock.time].zone if features.clock else None)

    def allowing(self, max_pause: Any) -> Self:
        """Allow another time without events, given as ``gap`` is."""
        if max_pause is None or (clock := self.features.clock) is None:
            return self
        return replace(self, max_pause=length_of(max_pause, "max_pause", in_days=clock.is_dated))

    def adding(self, tables: Any, *, is_final: bool = False) -> Self:
        """Return these rows and those of more tables. At first, every table must be among them.

        If no more are to come, as ``is_final`` says, columns that no feature needs are not read.
        """
        spec, rows = self.features, self
        known = {*self.look_ups, *self.events}
        tables = check_given(tables, [name for name in spec.table if name not in known])
        for name in (name for name in tables if name not in (*spec.table, *spec.unused)):
            raise InputError(f"The policy has no related table {name!r}. {hint(name, spec.table)}")
        for table in (one for one in spec.in_order if one.name in tables):
            rows = rows.adding_to(table, tables[table.name], is_final=is_final)
        return rows

    def adding_to(self, table: RelatedTable, given: Any, *, is_final: bool = False) -> Self:
        """Add rows to one table. The tables before it, ``in_order``, must have theirs."""
        with reading(table.name, given) as rows:
            return self._with(table, rows, is_final=is_final)

    def required_in(self, name: str) -> list[Name]:
        """Return the columns that further rows of a table must have."""
        return self.compared.get(name) or self.features.columns_in(name)

    def joined(self, rows: Any) -> Any:
        """Return parsed rows with their features."""
        is_plain, spec = isinstance(rows, PlainRows), self.features
        if not spec.features:
            return rows
        values = {one: one.of(rows) for one in spec.fields_in(None)}
        values = looked_up(spec, self.look_ups, None, values)
        if not is_plain:  # Plain rows may be of many requests, so they are no batch to check.
            self._check_matched(values)
        times = spec.clock.times_of(rows) if spec.clock else np.zeros(len(rows))
        columns: dict[Name, Any] = {}
        for name, own in spec.of_events.items():
            found = self._of_events(spec.table[name], values, times, rows)
            columns |= zip(own.names, found, strict=True)
        for one in spec.features:
            if one.name not in columns and one.field:
                columns[one.name] = _as_feature(one, one.field.decoded(values[one.field]), times)
        texts = {name: "text" for name, one in columns.items() if one.dtype == object}
        if is_plain:
            return rows.joined({name: one.tolist() for name, one in columns.items()}, texts)
        features = pd.DataFrame(columns, rows.index, copy=False).astype(dict.fromkeys(texts, TEXT))
        return pd.concat([rows.drop(columns=[*columns], errors="ignore"), features], axis="columns")

    def _with(self, table: RelatedTable, given: Any, *, is_final: bool) -> Self:
        """Check a table's rows or its pilot, and index them."""
        rows, large = self._parsed(table, given, is_final=is_final)
        indexer = Indexer(self.features, table, self.look_ups, self.parents, is_final)
        name, values = table.name, indexer.values(rows)
        if table.time is None:
            check_unchanged(table, values)
            check_unique(table, rows, values[table.key])
            return replace(self, look_ups={**self.look_ups, name: indexer.look_up(values, large)})
        check_filled(table, values)
        store = self.events.get(name, EventStore(1))
        store, parents = (
            indexer.in_files(store, large) if large else indexer.in_memory(store, rows, values)
        )
        return replace(
            self,
            events={**self.events, name: store},
            parents={**self.parents, **parents},
            compared={name: [*rows], **self.compared},
        )

    def _parsed(
        self, table: RelatedTable, given: Any, *, is_final: bool
    ) -> tuple[pd.DataFrame, Partitions | None]:
        """Return a table's parsed rows or, for a large one, its pilot and its partitions."""
        needed, time = {*self.features.columns_in(table.name)}, table.time and table.time.columns[0]
        wanted = needed if is_final or time is None else {one.name for one in table.columns}
        wanted = {*self.compared.get(table.name, wanted)}
        columns = [
            replace(one, zone=self.zone) if one.name == time else one
            for one in table.columns
            if one.name in wanted
        ]
        cells = cells_from(at_hand(given), wanted)
        if cells.empty and table.name in {*self.look_ups, *self.events}:
            cells = pd.DataFrame(columns=[*wanted])
        if lacking := [one for one in self.compared.get(table.name, ()) if one not in cells]:
            raise InputError(
                f"The new rows lack the column {lacking[0]!r}, without which a row that comes "
                "twice cannot be recognized. Add it."
            )
        if time in wanted and time in cells and not self.zone:
            check_has_no_zone(cells[time])
        options = dict(self.features.formats), wanted - needed
        found, rows = parsed(cells, columns, *options)
        return rows, parsing(given, found, *options) if isinstance(given, Partitions) else None

    def _check_matched(self, values: Values) -> None:
        for table in (one for one in self.features.tables if one.link in values):
            if table.time is None:
                check_matched(table, values[table.link], [self.look_ups[table.name]])
            elif table.name not in self.parents and (parts := self.events[table.name].parts):
                check_matched(table, values[table.link], parts)

    def _check_latest(self, table: RelatedTable, until: int) -> None:
        """Check the values of the latest events before a time, so that no later one can matter."""
        own, index = self.features.of_events[table.name], self.events[table.name].parts[0]
        end = int(index.times.searchsorted(until))
        end -= end % (1 << max(end.bit_length() - 9, 0))  # Nearby times share one check.
        if (mark := (table.name, end)) not in self._checked:
            size = max(round(EVENTS_CHECKED * index.share), EVENTS_COMPARED)
            latest = index.events[max(end - size, 0) : end, ENTITY + 1 :]
            values = dict(zip(own.fields, latest.T, strict=True))
            with in_table(table.name):
                check_unchanged(table, values)
                check_regular(table, index, end)
            self._check_matched(values)
            self._checked.add(mark)

    def _of_events(self, table: RelatedTable, values: Values, times: Floats, rows: Any) -> Floats:
        clock, own = self.features.clock, self.features.of_events[table.name]
        assert clock is not None
        first = next(one for one in self.features.path_to(table.name) if one.time)
        asked = np.zeros((len(rows), ENTITY + 1), np.int64)
        asked[:, TIME] = windows.as_whole(times, 10.0**clock.time_decimals, windows.LARGEST_TIME)
        asked[:, ENTITY] = values[first.link]
        if not len(asked):
            return np.zeros((len(own.names), 0))
        store = self.events[table.name]
        pause = self.max_pause if self.max_pause is not None else table.max_pause
        if pause is not None and pause < math.inf:
            check_covered(table, own, clock, store, asked[:, TIME], pause, rows)
        if store.parts:
            self._check_latest(table, asked[:, TIME].min() - table.age(clock))
        reach = min(own.lookback * 10.0**clock.time_decimals, FOREVER)
        seen = store.around(asked, lookback := math.ceil(reach) + table.age(clock) + 1)
        no_events = np.zeros((0, ENTITY + 1 + len(own.fields)), np.int64)
        return store.features(own.windows, asked, lookback, seen or [no_events])


def _as_feature(feature: RelatedFeature, values: Any, times: Floats) -> Any:
    """Return a look-up's values. A date counts days, until the decision if that has a date."""
    if feature.field and feature.field.form == "time":
        return (times - values if feature.statistic == AGE else values) / DAY
    return values
