"""From a related table's parsed rows to its events or its look-up, in memory or in files."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from bottomline.data.frames import hashes_of, numbers
from bottomline.errors import InputError
from bottomline.features import windows
from bottomline.features.clock import DAY
from bottomline.features.event_files import EventFiles
from bottomline.features.events import EventStore, told_apart
from bottomline.features.related.checks import check_unique
from bottomline.features.related.features import Field, RelatedFeatures, RelatedTable, Values
from bottomline.features.related.look_ups import KEY, LookUp, as_rows, file_for, looked_up
from bottomline.features.windows import BY_VALUES, ENTITY, NULL, TIME, Events
from bottomline.partitions.table import Partitions, stacked

ROWS_AT_ONCE = 2_000
# A table's events, and what finds them for each table of events that joins it.
Indexed = tuple[EventStore, dict[str, LookUp]]


@dataclass(frozen=True)
class Indexer:
    """Indexes rows of one ``table``, given the ``look_ups`` and ``parents`` that there are so far.

    If the rows are final, none will come again, so their numbers tell them apart.
    """

    features: RelatedFeatures
    table: RelatedTable
    look_ups: Mapping[str, LookUp]
    parents: Mapping[str, LookUp]
    is_final: bool

    def values(self, rows: pd.DataFrame) -> Values:
        """Return what is read of the table's own columns."""
        return {one: one.of(rows) for one in self.features.fields_in(self.table.name)}

    def look_up(self, values: Values, large: Partitions | None) -> LookUp:
        """Return the look-up with these values or, if they are a pilot's, with all the rows."""
        table, earlier = self.table, self.look_ups.get(self.table.name)
        if large is None:
            return LookUp.of(values[table.key], values, earlier)

        def checked(rows: Events) -> Events:
            for key in rows[pd.Index(rows[:, KEY]).duplicated(), KEY][:1]:
                own = stacked([k[table.key.of(k) == key][:2] for k in large.chunks("Checking")])
                check_unique(table, own, table.key.of(own))
            return rows

        file = file_for(len(values))
        for own in large.each(self.values, f"Indexing {table.name}"):
            file.add(as_rows(own[table.key], own.values()))
        file.sort(checked)
        return LookUp.in_file(file, values, earlier)

    def in_memory(self, store: EventStore, rows: pd.DataFrame, values: Values) -> Indexed:
        """Add events, which have these values."""
        (events, links), parents = self._events(rows.reset_index(drop=True), values), {}
        for child, own in links.items():
            link, *found = self._earliest(child, own).T[KEY:]
            by_field = dict(zip(self._found_by_link, found, strict=True))
            parents[child.name] = LookUp.of(link, by_field, self.parents.get(child.name))
        return store.adding(events if self.is_final else told_apart(events)), parents

    def in_files(self, store: EventStore, large: Partitions) -> Indexed:
        """Add events that are in partitions."""

        def read(rows: pd.DataFrame) -> tuple[Events, dict[RelatedTable, Events]]:
            return self._events(rows, self.values(rows))

        (some, children), parents = read(large.pilot[:1]), {}
        files, by_child = EventFiles(1, some.shape[1]), {one: file_for(2) for one in children}
        for events, links in large.each(read, f"Indexing {self.table.name}"):
            files.add(events)
            for child, file in by_child.items():
                file.add(links[child])
        files.sort(np.asarray if self.is_final else told_apart)
        for child, file in by_child.items():
            file.sort(partial(self._earliest, child))
            earlier = self.parents.get(child.name)
            parents[child.name] = LookUp.in_file(file, self._found_by_link, earlier)
        return store.adding_files(files), parents

    @property
    def _found_by_link(self) -> list[Field]:
        """What an event gives those that join it: its key, and when it is seen."""
        assert self.table.time is not None
        return [self.table.key, self.table.time]

    def _earliest(self, child: RelatedTable, rows: Events) -> Events:
        """Of the events that a child joins by one link, keep the earliest of any added so far."""
        links, keys, times = rows.T[KEY:]
        pairs = pd.DataFrame({"link": links, "key": keys}).drop_duplicates()
        if not pairs["link"][(pairs != 0).all(axis=1)].is_unique:
            raise InputError(
                f"Rows with the same {child.link.columns[0]!r} have different values of "
                f"{self.table.key.columns[0]!r}, so it is unclear whom a row of {child.name!r} "
                "belongs to. Join that table on a column that names one event."
            )
        if earlier := self.parents.get(child.name):
            known, seen = earlier.at(links).values()
            times = np.where((known == keys) & (seen != NULL), np.minimum(seen, times), times)
        order = times.argsort(kind="stable")
        return as_rows(links, [keys, times])[order[~pd.Index(links[order]).duplicated()]]

    def _events(
        self, rows: pd.DataFrame, values: Values
    ) -> tuple[Events, dict[RelatedTable, Events]]:
        """Return rows as events and, for each table of events that joins them, as a look-up's."""
        spec, table = self.features, self.table
        assert spec.clock is not None
        values = looked_up(spec, self.look_ups, table.name, values)
        keys, times = self._keys_and_times(values)
        links = {
            one: as_rows(values[one.link], [keys, times + table.age(spec.clock)])[times != NULL]
            for one in spec.children(table.name)
            if one.time
        }
        if not (own := spec.of_events.get(table.name)):
            return np.zeros((0, ENTITY + 1), np.int64), links
        identities = rows.index.to_numpy() if self.is_final else _identities(rows, table)
        return _laid_out(times, identities, [keys, *(values[one] for one in own.fields)]), links

    def _keys_and_times(self, values: Values) -> tuple[Events, Events]:
        """Return what joins some events to the decided rows, and their times.

        An event that joins another is seen only when that one is, too.
        """
        clock, table, keys = self.features.clock, self.table, values[self.table.key]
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
