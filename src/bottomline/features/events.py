"""The events that features are computed from: a policy's own past rows, or a related table's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Name
from bottomline.data.plain_rows import numbers_in
from bottomline.features import windows
from bottomline.features.event_files import EventFiles
from bottomline.features.event_index import FOREVER, MAX_ROWS_LOOKED_UP, EventIndex
from bottomline.features.event_values import key_of, keys_of
from bottomline.features.history import HistoryFeatures
from bottomline.features.history_checks import HistoryCheck
from bottomline.features.windows import BY_ID, BY_VALUES, ENTITY, ID, OUTCOME, TIME, Events

# An index is merged with the next if it is smaller than MERGED_BELOW, or than GROWTH times that.
MERGED_BELOW, GROWTH = 256, 4
EVENTS_AT_ONCE = 50_000


def events_of(spec: HistoryFeatures, rows: Any, outcomes: Codes | None, id: Name | None) -> Events:
    """Return what the history keeps of a table's parsed rows. Outcomes may be unknown."""
    numbers = [spec.times_of(rows), _as_numbers(spec, outcomes, len(rows))]
    numbers += [numbers_in(rows, name, "The policy") for name in spec.amounts]
    has_ids = id is not None and id in rows
    ids = keys_of(rows, id, spec.ids) if id is not None and has_ids else [0] * len(rows)
    keys = np.array([ids, *(keys_of(rows, name, spec.ids) for name in spec.entities)], np.int64)
    has_ids = has_ids and id not in spec.entities and 0 not in ids
    events = windows.as_events(np.array(numbers), spec.scales, keys, has_ids)
    # Different rows with one id are told apart by their values.
    if has_ids and (repeated := _repeated(events, BY_ID)) is not None:
        values = pd.Series(events[repeated, BY_VALUES])
        ranks = values.rank(method="dense").groupby(events[repeated, BY_ID]).rank(method="dense")
        events[repeated, BY_ID] += ranks.to_numpy(np.int64) - 1
    return told_apart(events)


def told_apart(events: Events) -> Events:
    """Tell the equal events of one table apart by their order, so that each of them counts."""
    if (repeated := _repeated(events, BY_VALUES)) is not None:
        values = pd.Series(events[repeated, BY_VALUES])
        events[repeated, BY_VALUES] += values.groupby(values).cumcount().to_numpy()
    return events


def without_copies(events: Events) -> Events:
    """Keep one of the events that have the same id and values, as overlapping exports give."""
    if len(events) < 2 or not events[0, BY_ID] or _repeated(events, BY_ID) is None:
        return events
    codes = windows.numbered(events[:, BY_ID].copy())[0]
    kept = windows.last_of_each(events, np.arange(len(events)))
    kept[:, BY_VALUES] = events[np.unique(codes, return_index=True)[1], BY_VALUES]
    return kept


@dataclass(frozen=True)
class EventStore:
    """A table's events, each of which counts once however often it is added.

    They have a key for each of a number of ``entities``. Those that came in partitions are in
    ``files``.
    """

    entities: int
    indexes: tuple[EventIndex, ...] = ()
    files: tuple[EventFiles, ...] = ()

    @property
    def parts(self) -> tuple[EventIndex, ...]:
        """The files and the indexes. The first has most of the events."""
        return (*self.files, *self.indexes)

    def adding(self, events: Events) -> Self:
        """Return the store with more events, which correct any that it has of the same rows.

        Indexes of like size are merged, so that adding a few rows seldom sorts many.
        """
        if not len(events):
            return self
        indexes, tables, size = [*self.indexes], [events], len(events)
        while indexes and len(indexes[-1].times) < max(GROWTH * size, MERGED_BELOW):
            tables.insert(0, indexes.pop().events)
            size += len(tables[0])
        merged = _merged(tables) if tables[1:] else _by_time(events)
        return replace(self, indexes=(*indexes, EventIndex(self.entities, merged)))

    def adding_files(self, files: EventFiles) -> Self:
        """Return the store with the events of some sorted files."""
        return replace(self, files=(*self.files, files)) if files.outline.size else self

    def around(self, asked: Events, lookback: int) -> list[Events]:
        """Return at least those events of each index that the asked ones can see."""
        return [one.around(asked, lookback) for one in self.indexes]

    def features(self, table: Any, asked: Events, lookback: int, held: Sequence[Events]) -> Floats:
        """Return each window's statistic, from the files and the events that are ``held``.

        The files are read a part at a time, as no key's rows need another's.
        """
        if not self.files:
            return window_features(table, asked, held)
        values, others = np.empty((len(table), len(asked))), np.concatenate(held)
        for column in np.unique(table["entity"]).tolist():
            own = np.flatnonzero(table["entity"] == column)
            files = [one.by_column[column] for one in self.files]
            beside = files[0].by_part(others[:, column])
            for part, places in files[0].by_part(asked[:, column]).items():
                keys, times = asked[places, column], asked[places, TIME]
                first = max(int(times.min()) - lookback, -FOREVER)
                seen = [one.rows_of(keys, first, int(times.max())) for one in files]
                seen += [others[beside[part]]] if part in beside else []
                values[np.ix_(own, places)] = window_features(table[own], asked[places], seen)
        return values


def window_features(table: Any, asked: Events, seen: Sequence[Events]) -> Floats:
    """Return each window's statistic for each asked event, from the events that those can see."""
    may_repeat = seen[1:] or 1 < len(asked) <= MAX_ROWS_LOOKED_UP
    events = _merged(seen) if may_repeat else _by_time(seen[0])
    values = np.empty((len(table), len(asked)))  # NumPy gets large pages.
    order, count = asked[:, TIME].argsort(kind="stable"), len(events) // EVENTS_AT_ONCE
    if count < 2 or table["entity"][0] != table["entity"][-1]:
        windows.features(values, events, asked, order, table)
        return values
    # One entity's events say nothing of another's, so a part is summed while it is in the cache.
    (rows, ends), (own, own_ends) = (
        windows.in_parts(keys, count) for keys in (events[:, ENTITY], asked[order, ENTITY])
    )
    for part, places in zip(np.split(rows, ends), np.split(order[own], own_ends), strict=True):
        if len(places):
            windows.features(values, events.take(part, axis=0), asked, places, table)
    return values


@dataclass(frozen=True)
class History:
    """The events of a policy's own past rows, which may get their outcomes later."""

    features: HistoryFeatures
    store: EventStore

    def adding(self, events: Events) -> Self:
        """Return the history with more events."""
        return replace(self, store=self.store.adding(events)) if len(events) else self

    def adding_chunks(self, chunks: Iterable[Events]) -> Self:
        """Return the history with the events of one more table, however many those are."""
        spec = self.features
        files = EventFiles(len(spec.entities), ENTITY + len(spec.entities) + len(spec.amounts))
        for events in chunks:
            files.add(events)
        files.sort(lambda events: without_copies(told_apart(events)))
        return replace(self, store=self.store.adding_files(files))

    def with_outcomes(self, ids: Sequence[str], times: Floats, outcomes: Codes) -> Self:
        """Give each outcome to the row with its id: the one nearest its time, or else the latest.

        The history has no use for the outcome of a row that it lacks.
        """
        spec = self.features
        scaled = np.rint(_as_numbers(spec, outcomes, len(ids)) * spec.scales[1])
        keys = np.array([key_of(one, spec.ids) for one in ids], np.int64)
        if not self.store.indexes:
            return self
        events = _merged([one.with_ids(np.unique(keys)) for one in self.store.indexes])
        events = events[events[:, ID].argsort(kind="stable")]
        firsts, ends = (events[:, ID].searchsorted(keys, side) for side in ("left", "right"))
        places = ends - 1
        for at in np.flatnonzero((firsts < places) & ~np.isnan(times)):
            distances = events[firsts[at] : ends[at], TIME] - times[at] * spec.scales[0]
            places[at] = firsts[at] + np.abs(distances).argmin()
        found = events[places[is_found := (firsts < ends) & ~np.isnan(scaled)]]
        found[:, OUTCOME] = scaled[is_found].clip(-windows.LARGEST_AMOUNT, windows.LARGEST_AMOUNT)
        return self.adding(_merged([found]))

    def features_of(
        self,
        asked: Events,
        counted: Sequence[Events],
        max_pause: float,
        rows: Callable[[], pd.Index] | None,
    ) -> tuple[Floats, Any]:
        """Return some events' features by feature and row, and mark any that lack due outcomes.

        Those events also see the ``counted`` ones. An error names them by ``rows``. Without that,
        they are no batch, and are checked only as each would be alone.
        """
        spec, overdue = self.features, False
        if not len(asked):
            return np.zeros((len(spec.by_name), 0)), overdue
        stored = self.store.around(asked, lookback := spec.ticks(spec.lookback) + 1)
        if max_pause < np.inf and self.store.files:
            self._check.check_pauses(asked, max_pause, rows)
        elif max_pause < np.inf:
            overdue = self._check.overdue(asked, stored, max_pause, rows)
        return self.store.features(spec.window_table, asked, lookback, [*stored, *counted]), overdue

    @cached_property
    def _check(self) -> HistoryCheck:
        return HistoryCheck(self.features, self.store.parts)


def _by_time(events: Events) -> Events:
    times = events[:, TIME]
    return events if (times[1:] >= times[:-1]).all() else events[times.argsort(kind="stable")]


def _merged(tables: Sequence[Events]) -> Events:
    """Return each row's last event, in the order of time, which no correction changes."""
    events = np.concatenate(tables)
    return windows.last_of_each(events, events[:, TIME].argsort(kind="stable"))


def _repeated(events: Events, key: int) -> Any:
    """Mark the events whose key recurs, or return None if none does."""
    if len(events) < 2:
        return None
    keys = np.sort(events[:, key])
    recurring = keys[1:][keys[1:] == keys[:-1]]
    return pd.Series(events[:, key]).isin(recurring).to_numpy() if len(recurring) else None


def _as_numbers(spec: HistoryFeatures, outcomes: Codes | None, size: int) -> Any:
    if outcomes is None:
        return np.full(size, np.nan)
    return np.where(outcomes < 0, np.nan, outcomes) if spec.outcome_decimals is None else outcomes
