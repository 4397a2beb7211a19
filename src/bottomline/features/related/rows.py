"""A policy's related tables at hand, which give rows their features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Floats, Name, hashes_of, numbers
from bottomline.data.plain_rows import PlainRows
from bottomline.data.related import check_given, in_table
from bottomline.data.schema import Schema
from bottomline.data.split_keys import length_of
from bottomline.errors import InputError, hint
from bottomline.features import windows
from bottomline.features.clock import DAY
from bottomline.features.event_files import EventFiles, KeyedFile
from bottomline.features.event_index import FOREVER
from bottomline.features.events import EventStore, told_apart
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
    Field,
    RelatedFeature,
    RelatedFeatures,
    RelatedTable,
    Values,
)
from bottomline.features.related.large import at_hand, held, parsing
from bottomline.features.related.look_ups import KEY, LookUp, as_rows, file_for
from bottomline.features.related.reading import cells_from, check_has_no_zone, parsed
from bottomline.features.windows import BY_VALUES, ENTITY, NULL, TIME, Events
from bottomline.partitions.table import Partitions, stacked

ROWS_AT_ONCE, EVENTS_CHECKED = 2_000, 20_000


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
        with in_table(table.name):
            return self._with(table, given, is_final=is_final)

    def required_in(self, name: str) -> list[Name]:
        """Return the columns that further rows of a table must have."""
        return self.compared.get(name) or self.features.columns_in(name)

    def joined(self, rows: Any) -> Any:
        """Return parsed rows with their features."""
        is_plain, spec = isinstance(rows, PlainRows), self.features
        if not spec.features:
            return rows
        values = self._looked_up(None, {one: one.of(rows) for one in spec.fields_in(None)})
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
        rows, large = self._parsed(table, held(given), is_final=is_final)
        name, values = table.name, self._values(table, rows)
        if table.time is None:
            check_unchanged(table, values)
            check_unique(table, rows, keys := values[table.key])
            earlier = self.look_ups.get(name)
            found = (
                LookUp.in_file(self._look_up_file(table, large), values, earlier)
                if large
                else LookUp.of(keys, values, earlier)
            )
            return replace(self, look_ups={**self.look_ups, name: found})
        check_filled(table, values)
        store, parents = (
            self._events_in_files(table, large, is_final=is_final)
            if large
            else self._events_in_memory(table, rows, values, is_final=is_final)
        )
        return replace(
            self,
            events={**self.events, name: store},
            parents={**self.parents, **parents},
            compared={name: [*rows], **self.compared},
        )

    def _values(self, table: RelatedTable, rows: pd.DataFrame) -> Values:
        return {one: one.of(rows) for one in self.features.fields_in(table.name)}

    def _look_up_file(self, table: RelatedTable, large: Partitions) -> KeyedFile:
        def checked(rows: Events) -> Events:
            for key in rows[pd.Index(rows[:, KEY]).duplicated(), KEY][:1]:
                own = stacked([k[table.key.of(k) == key][:2] for k in large.chunks("Checking")])
                check_unique(table, own, table.key.of(own))
            return rows

        file = file_for(len(self.features.fields_in(table.name)))
        for values in large.each(partial(self._values, table), f"Indexing {table.name}"):
            file.add(as_rows(values[table.key], values.values()))
        file.sort(checked)
        return file

    def _events_in_memory(
        self, table: RelatedTable, rows: pd.DataFrame, values: Values, *, is_final: bool
    ) -> tuple[EventStore, dict[str, LookUp]]:
        """Return the table's events, and what finds them for each table of events that joins it."""
        identities = np.arange(len(rows)) if is_final else _identities(rows, table)
        events, links = self._as_events(table, values, identities)
        parents = {}
        for child, own in links.items():
            link, *found = _earliest(table, child, own).T[KEY:]
            by_field = dict(zip(_found_by_link(table), found, strict=True))
            parents[child.name] = LookUp.of(link, by_field, self.parents.get(child.name))
        store = self.events.get(table.name, EventStore(1))
        return store.adding(events if is_final else told_apart(events)), parents

    def _events_in_files(
        self, table: RelatedTable, large: Partitions, *, is_final: bool
    ) -> tuple[EventStore, dict[str, LookUp]]:
        """Do the same for a table in partitions."""

        def read(rows: pd.DataFrame) -> tuple[Events, dict[RelatedTable, Events]]:
            identities = rows.index.to_numpy() if is_final else _identities(rows, table)
            return self._as_events(table, self._values(table, rows), identities)

        none, children = read(large.pilot)
        files, by_child = EventFiles(1, none.shape[1]), {one: file_for(2) for one in children}
        for events, links in large.each(read, f"Indexing {table.name}"):
            files.add(events)
            for child, file in by_child.items():
                file.add(links[child])
        files.sort(np.asarray if is_final else told_apart)
        parents = {}
        for child, file in by_child.items():
            file.sort(partial(_earliest, table, child))
            earlier = self.parents.get(child.name)
            parents[child.name] = LookUp.in_file(file, _found_by_link(table), earlier)
        return self.events.get(table.name, EventStore(1)).adding_files(files), parents

    def _as_events(
        self, table: RelatedTable, values: Values, identities: Events
    ) -> tuple[Events, dict[RelatedTable, Events]]:
        """Return rows as events and, for each table of events that joins them, as a look-up."""
        spec, values = self.features, self._looked_up(table.name, values)
        assert spec.clock is not None
        keys, times = self._keys_and_times(table, values)
        links = {
            one: as_rows(values[one.link], [keys, times + table.age(spec.clock)])[times != NULL]
            for one in spec.children(table.name)
            if one.time
        }
        if own := spec.of_events.get(table.name):
            return _laid_out(times, identities, [keys, *(values[k] for k in own.fields)]), links
        return np.zeros((0, ENTITY + 1), np.int64), links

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

    def _looked_up(self, name: str | None, values: Values) -> Values:
        """Add to the values of a table's rows those of the look-ups that join it."""
        for table in (one for one in self.features.children(name) if one.time is None):
            found = self.look_ups[table.name].at(values[table.link])
            values = values | self._looked_up(table.name, found)
        return values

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

    def _keys_and_times(self, table: RelatedTable, values: Values) -> tuple[Events, Events]:
        """Return what joins some events to the decided rows, and their times.

        An event that joins another is seen only when that one is, too.
        """
        clock, keys = self.features.clock, values[table.key]
        assert clock is not None
        assert table.time is not None
        times = values.get(table.time, np.full(len(keys), NULL + 1))
        if parent := self.parents.get(table.name):
            keys, seen = parent.at(keys).values()
            late = np.maximum(times, seen - table.age(clock))
            times = np.where((times == NULL) | (seen == NULL), NULL, late)
        elif table.is_daily:
            times = np.where(times == NULL, NULL, times - times % clock.ticks(DAY))
        return keys, np.where(keys == 0, NULL, times)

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


def _identities(rows: pd.DataFrame, table: RelatedTable) -> Events:
    """Return a number for each row, which is the same however its values were written."""
    identities = np.ones(len(rows), np.int64)
    texts = {one.name for one in table.columns if one.kind == "text"}
    for name in sorted(rows, key=str):
        if name in texts or rows[name].dtype.kind not in "biufM":
            cells = table.key._replace(columns=(name,)).of(rows)
        else:
            values = rows[name] if rows[name].dtype.kind == "M" else pd.Series(numbers(rows[name]))
            cells = hashes_of(values).view(np.int64)
        identities = windows.combined(identities, np.where(cells == 0, NULL, cells))
    return identities


def _found_by_link(table: RelatedTable) -> list[Field]:
    """Return what an event gives those that join it: its key, and when it is seen."""
    assert table.time is not None
    return [table.key, table.time]


def _earliest(table: RelatedTable, child: RelatedTable, rows: Events) -> Events:
    """Of the events that a child joins by one link, keep the earliest."""
    links, keys, times = rows.T[KEY:]
    pairs = pd.DataFrame({"link": links, "key": keys}).drop_duplicates()
    if not pairs["link"][(pairs != 0).all(axis=1)].is_unique:
        raise InputError(
            f"Rows with the same {child.link.columns[0]!r} have different values of "
            f"{table.key.columns[0]!r}, so it is unclear whom a row of {child.name!r} belongs "
            "to. Join that table on a column that names one event."
        )
    order = times.argsort(kind="stable")
    return rows[order[~pd.Index(links[order]).duplicated()]]


def _laid_out(times: Events, identities: Events, columns: list[Events]) -> Events:
    """Lay columns out as events, in the order of time. Those without a time have not happened."""
    places = np.empty(len(times), np.intp)
    places[times.argsort()] = np.arange(len(times))
    events = np.empty((len(times), ENTITY + len(columns)), np.int64)
    # A block is filled column by column while it is in the processor's cache.
    block = np.zeros((ROWS_AT_ONCE, events.shape[1]), np.int64)
    for start in range(0, len(times), ROWS_AT_ONCE):
        rows = places[own := slice(start, start + ROWS_AT_ONCE)]
        for place, values in [(TIME, times), (BY_VALUES, identities), *enumerate(columns, ENTITY)]:
            block[: len(rows), place] = values[own]
        events[rows] = block[: len(rows)]
    return events[np.count_nonzero(times == NULL) :]
