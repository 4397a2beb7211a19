"""Learning how to read the related tables, and all the features that they could give.

Nothing here reads an event that the last training row could not see, or any outcome.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.columns import Columns
from bottomline.data.confirmed import read_confirmed, trusted
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Name, as_names, column, hashes_of
from bottomline.data.related import Related, check_given, in_table
from bottomline.data.schema import Schema
from bottomline.data.split_keys import length_of
from bottomline.errors import InputError, listing
from bottomline.features.clock import DAY, Clock
from bottomline.features.event_values import differ_by_zeros
from bottomline.features.related.candidates import Sampled, of_events, of_look_up
from bottomline.features.related.checks import ROWS_MATCHED, check_unique, regularities
from bottomline.features.related.features import (
    Field,
    RelatedFeature,
    RelatedFeatures,
    RelatedTable,
)
from bottomline.features.related.large import at_hand, first_rows, parsing, reading
from bottomline.features.related.reading import (
    ROWS_SAMPLED,
    cells_from,
    parsed,
    schemas_of,
    spellings_of,
    times_in,
)
from bottomline.features.related.rows import RelatedRows
from bottomline.features.windows import NULL, Events
from bottomline.partitions.table import Partitions

# Keys that match less than this share on both sides match by accident.
BY_ACCIDENT = 0.01
# The default `max_pause` of dated events is at least this.
USUAL_PAUSE = 2 * DAY


class Planned(NamedTuple):
    """All the features that the tables could give, at hand, and what training reads of each."""

    rows: RelatedRows
    tables: dict[str, pd.DataFrame | Partitions]


def plan(
    columns: Columns, schema: Schema, dataset: Dataset, tables: Any, *, verbose: bool = False
) -> Planned:
    """Read the tables that ``columns`` declares, and check them against the training rows."""
    tables, clock, times = check_given(tables, columns.related), None, np.zeros(len(dataset))
    for name in sorted(tables.keys() - columns.related.keys(), key=str):
        raise InputError(f"`tables` has {name!r}, which `related` lacks. Declare or remove it.")
    if (time := columns.time) is not None and dataset.split_keys.times is not None:
        clock = Clock.of(dataset.frame[time], dataset.split_keys.times)
        times = clock.times_of(dataset.frame)
    zone = None if time is None else schema.columns[time].zone
    planner = _Planner(columns, clock, zone, times, {None: dataset.frame})
    for name, related in columns.related.items():
        with reading(name, tables[name], verbose=verbose) as table:
            planner.read(name, related, table)
    features = planner.features()
    spec = RelatedFeatures(
        clock, (*planner.tables.values(),), features, (*columns.formats.items(),)
    )
    rows = RelatedRows(spec, zone, math.inf).adding(planner.whole, is_final=True)
    measured = tuple(planner.measured(one, rows) for one in spec.tables)
    return Planned(replace(rows, features=replace(spec, tables=measured)), planner.whole)


@dataclass
class _Planner:
    """Reads one table after another. The ``frames`` start with the training rows, under None.

    Of a table in partitions, they have only the pilot. All the rows to index are in ``whole``.
    """

    columns: Columns
    clock: Clock | None
    zone: str | None
    times: Floats
    frames: dict[str | None, pd.DataFrame]
    tables: dict[str, RelatedTable] = field(default_factory=dict)
    whole: dict[str, Any] = field(default_factory=dict)

    def read(self, name: str, related: Related, given: Any) -> None:
        """Parse a table, whose parent has been read."""
        parent, children = self.frames[related.parent], self.columns.related.values()
        links = [one for child in children if child.parent == name for one in child.link]
        settings = {"text": as_names(related.text), "ignore": as_names(related.ignore)}
        settings["confirmed"] = (*trusted(confirmed := read_confirmed(related.confirmed)),)
        named = [*related.key, *as_names(related.time), *links, *chain(*settings.values())]
        cells = cells_from(at_hand(given), named)
        if not len(cells):
            raise InputError("It has no rows. Export it again, or take it out of `related`.")
        for setting, names in ({"on": related.key} | settings).items():
            for one in names:
                column(cells, one, f"`{setting}`")
        if odd := [one for one in cells if not isinstance(one, str | int)]:
            raise InputError(f"A column is named {odd[0]!r}. Name it with text or a whole number.")
        theirs = [column(parent, one, "Its parent") for one in related.link]
        table = RelatedTable(name, *_keys(name, related, theirs, cells), (), confirmed)
        known: dict[Name, ColumnSchema] = {}
        if related.time is not None:
            table, cells = self._with_times(table, related, cells)
            known = {one.name: one for one in table.columns}
        for own, values in zip(related.key, theirs, strict=True):
            kind: Any = "date" if values.dtype.kind == "M" else "text"
            known.setdefault(own, ColumnSchema(own, kind))
        others = schemas_of(name, cells[[one for one in cells if one not in known]], self.columns)
        readable = [*known.values(), *others]
        found_columns, rows = parsed(cells, readable, self.columns.formats)
        keys = table.key.of(rows)
        filled = related.key if keys.all() else ()
        read = (replace(one, complete=True) if one.name in filled else one for one in found_columns)
        table = replace(table, columns=(*read,))
        if related.time is None:
            check_unique(table, rows, keys)
        self.tables[name], self.frames[name], self.whole[name] = table, rows, rows
        if isinstance(given, Partitions):
            large = parsing(given, found_columns, self.columns.formats)
            self.whole[name] = large.then(lambda rows: rows[self._are_seen(table, rows)])
        self.tables[name] = replace(table, matched=self._matched(table, keys))

    def features(self) -> tuple[RelatedFeature, ...]:
        """Return the candidates, and describe the columns that they read."""
        found: list[RelatedFeature] = []
        for table in [*self.tables.values()]:
            rows, related = self.frames[table.name], self.columns.related[table.name]
            if table.time and self.clock:
                with in_table(table.name):
                    lengths = [self._length(one, "windows") for one in as_names(related.windows)]
                span = self.times.max() - table.start
                columns = [*self._through(table, self._sample(table, rows))]
                found += of_events(table, self.clock, columns, lengths, span)
            elif not any(one.time for one in self._above(table)):
                asked = table.link.of(self.frames[table.parent])
                rows = self._rows_with(table.name, table.key, self._some(table.name, asked))
                rows = rows[np.isin(table.key.of(rows), asked)]
                found += of_look_up(self.clock, [*self._own(table, self._sample(table, rows))])
        return tuple({one.name: one for one in found}.values())

    def measured(self, table: RelatedTable, rows: RelatedRows) -> RelatedTable:
        """Add when a table's events start and how long they pause. Stop if they end too early."""
        if not (table.time and (clock := self.clock)):
            return table
        store, own = rows.events[table.name], rows.features.of_events[table.name]
        if not store.parts:
            raise InputError(f"No event of {table.name!r} is earlier than a row. Check its times.")
        index, scale = store.parts[0], 10.0**clock.time_decimals
        starts, ends = index.outline
        since = max(ends.searchsorted(clock.ticks(self.times.min() - own.longest_window)), 1)
        pauses = starts[since:] - ends[since - 1 : -1]
        pause = 2 * float(pauses.max(initial=index.resolution) / scale) or None
        pause = pause and max(pause, USUAL_PAUSE if clock.is_dated else own.longest_window / 100)
        if (given := self.columns.related[table.name].max_pause) is not None:
            with in_table(table.name):
                pause = self._length(given, "max_pause")
        end, last = ends[-1] + table.age(clock), clock.ticks(self.times.max())
        if pause is not None and last - end > pause * scale:
            raise InputError(
                f"The table {table.name!r} is stale: it has no event after "
                f"{clock.moment(ends[-1])}, but the rows go on until {clock.moment(last)}. Add "
                f"the newer events or, if there were none, set `related.{table.name}.max_pause`."
            )
        pause = None if pause == math.inf else pause
        keys, returning, repeats = regularities(index, len(index.times))
        table = replace(table, returning=returning / max(keys, 1), repeats=max(repeats, 1.0))
        return replace(table, start=float(starts[0] / scale), max_pause=pause)

    def _length(self, given: Any, setting: str) -> float:
        length = length_of(given, setting, in_days=bool(self.clock and self.clock.is_dated))
        if (setting == "windows" and not length) or (setting != "max_pause" and length == math.inf):
            raise InputError(f"`{setting}` has {given!r}. Give a length of time, such as 7D.")
        return length

    def _above(self, table: RelatedTable) -> Iterator[RelatedTable]:
        while table.parent is not None:
            yield (table := self.tables[table.parent])

    def _with_times(
        self, table: RelatedTable, related: Related, cells: pd.DataFrame
    ) -> tuple[RelatedTable, pd.DataFrame]:
        """Read a table's times, and keep the events that the last training row can see."""
        clock, name, above = self.clock, related.time, [*self._above(table)]
        if clock is None or name is None:
            raise InputError("Its events need the time of each decision. Name that in `time`.")
        if above and not above[0].time and any(one.time for one in above):
            raise InputError(
                f"Its parent {table.parent!r} is a look-up for other events, and events cannot be "
                "joined through that. Join it to a table of events, or to the rows themselves."
            )
        table = replace(table, delay=self._length(related.delay, "delay"))
        if name not in cells and above and (theirs := above[0].time) and theirs.columns == (name,):
            parents = self._rows_with(table.parent, table.link, keys := table.key.of(cells))
            is_seen = np.isin(keys, table.link.of(parents))
            return replace(table, time=theirs, start=above[0].start), cells[is_seen]
        (schema,), times = times_in(cells, name, self.zone, self.columns, is_dated=clock.is_dated)
        time = Field(table.name, (name,), "time", clock.time_decimals)
        ticks, last = time.of(times), clock.ticks(self.times.max())
        earlier = ticks[(ticks != NULL) & (ticks < last)]
        is_daily = clock.is_dated and not (earlier % clock.ticks(DAY)).any()
        schema = replace(schema, complete=bool((ticks != NULL).all()))
        table = replace(table, columns=(schema,), time=time, is_daily=is_daily)
        if not (is_seen := self._are_seen(table, times)).any():
            raise InputError(
                f"No value of {name!r} is earlier than the last row's time, {clock.moment(last)}, "
                "so no row has any event. Check the times and `delay`."
            )
        cells = cells.copy(deep=False)
        cells[name] = times[name]
        start = float(earlier.min() / 10.0**clock.time_decimals)
        return replace(table, start=start), cells if is_seen.all() else cells[is_seen]

    def _are_seen(self, table: RelatedTable, rows: pd.DataFrame) -> Flags:
        """Mark the rows that their own time, if they have one, lets the last training row see."""
        if not (table.time and table.time.table == table.name and (clock := self.clock)):
            return np.ones(len(rows), bool)
        ticks = table.time.of(rows)
        return np.asarray(
            (ticks != NULL) & (ticks < clock.ticks(self.times.max()) - table.age(clock))
        )

    def _is_large(self, name: str | None) -> bool:
        return isinstance(self.whole.get(name or ""), Partitions)

    def _some(self, name: str | None, rows: Any) -> Any:
        """Return as many of some rows as are looked for in a table."""
        return rows[:: len(rows) // ROWS_MATCHED + 1] if self._is_large(name) else rows

    def _rows_with(self, name: str | None, key: Field, keys: Events) -> pd.DataFrame:
        """Return rows of a table, among which is the earliest one with each of some keys."""
        if name is None or not self._is_large(name):
            return self.frames[name]
        time = self.tables[name].time
        return first_rows(
            self.whole[name], key, keys, time if time and time.table == name else None
        )

    def _matched(self, table: RelatedTable, keys: Events) -> float:
        """Return the share of the parent's keys that match. Stop if that is next to none."""
        name, parent = table.name, self.frames[table.parent]
        rows = self._rows_with(name, table.key, links := table.link.of(self._some(name, parent)))
        known = table.key.of(rows) if self._is_large(name) else keys
        found, share = _matching(links, known)
        if (
            share <= BY_ACCIDENT
            and _matching(keys, table.link.of(self._rows_with(table.parent, table.link, keys)))[1]
            <= BY_ACCIDENT
        ):
            sides = (parent[[*table.link.columns]], self.frames[name][[*table.key.columns]])
            theirs, ours = (
                listing(one.dropna().astype(object)[:1].to_numpy().flat) for one in sides
            )
            raise InputError(
                f"{f'Only {found:,}' if found else 'None'} of its keys match. Its "
                f"{listing(table.key.columns)} has values such as {ours or 'none'}, and the "
                f"parent's has {theirs or 'none'}. Write them the same way, or correct `on`."
            )
        if not (table.time and table.parent is None and self.clock):
            return share
        # A row's entity may have got its first event only after the decision.
        firsts = pd.Series(table.time.of(rows)).groupby(known).min()
        times = self._some(name, self.times)
        latest = times >= np.quantile(times, 0.9)
        due = pd.Series(times[latest] * 10.0**self.clock.time_decimals).groupby(links[latest])
        return float((firsts.reindex(due.min().index) < due.min() - table.age(self.clock)).mean())

    def _sample(self, table: RelatedTable, rows: pd.DataFrame) -> pd.DataFrame:
        """Draw rows by their keys and times, so that their order does not matter."""
        if len(rows) <= ROWS_SAMPLED:
            return rows
        names = [*table.key.columns, *(table.time.columns if table.time else ())]
        hashes = sum(hashes_of(rows[name]) for name in names if name in rows)
        return rows[hashes % np.uint64(len(rows) // ROWS_SAMPLED + 1) == 0]

    def _through(self, table: RelatedTable, rows: pd.DataFrame) -> Iterator[Sampled]:
        """Yield the columns of some rows, and those of the look-ups that they join."""
        yield from self._own(table, rows)
        for child in [one for one in self.tables.values() if one.parent == table.name]:
            if child.time is None:
                theirs = self._rows_with(child.name, child.key, links := child.link.of(rows))
                keys = child.key.of(theirs)
                places = pd.Index(keys[keys != 0]).get_indexer(links)
                yield from self._through(child, theirs[keys != 0].iloc[places[places >= 0]])

    def _own(self, table: RelatedTable, rows: pd.DataFrame) -> Iterator[Sampled]:
        """Yield those of a table's columns that may become features, and describe them."""
        related, columns = self.columns.related[table.name], {c.name: c for c in table.columns}
        others = {*related.key, *as_names(related.time), *as_names(related.ignore)}
        others |= {*spellings_of(rows, self.columns.protected)}
        time = rows.get(related.time) if table.time else None
        whole = rows if table.time else self._sample(table, self.frames[table.name])
        for name in (name for name in columns if name not in others and len(rows)):
            sampled = Sampled.of(table.name, columns[name], rows[name], time)
            columns[name] = sampled.describing(whole[name])
            yield sampled
        self.tables[table.name] = replace(table, columns=(*columns.values(),))


def _matching(keys: Events, known: Events) -> tuple[int, float]:
    """Return the number and the share of some distinct keys that are among the ``known`` ones."""
    found = pd.Index(pd.unique(keys[keys != 0])).isin(pd.unique(known))
    return int(found.sum()), float(found.sum() / max(len(found), 1))


def _keys(
    name: str, related: Related, theirs: list[pd.Series], cells: pd.DataFrame
) -> tuple[Field, Field]:
    """Return the key in the parent and in the table. Leading zeros count if they tell ids apart."""
    is_exact = any(map(differ_by_zeros, [*theirs, *(cells[one] for one in related.key)]))
    form: Any = "exact key" if is_exact else "key"
    return Field(related.parent, related.link, form), Field(name, related.key, form)
