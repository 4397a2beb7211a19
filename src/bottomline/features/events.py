"""The past rows that history features are computed from, each of which counts once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from bottomline.data.frames import TEXT, Codes, Floats, Name, check_not_rounded, column, numbers
from bottomline.data.spelling import NA_WORDS
from bottomline.features.event_index import EventIndex
from bottomline.features.history import OVERDUE, HistoryFeatures
from bottomline.features.history_checks import check_complete
from bottomline.features.windows import AMOUNT, ENTITY, OUTCOME, TIME, EntityPast, Timeline

# What tells a row from another: its values in the history's columns, or else its id.
BY_VALUES, BY_ID = "by values", "by id"
# Running totals may wrap around, which their differences undo. No window's own total may.
LARGEST_AMOUNT, LARGEST_TIME = 2.0**44, 2.0**61


def events_of(
    features: HistoryFeatures, frame: pd.DataFrame, outcomes: Codes | None, id: Name | None
) -> pl.DataFrame:
    """Return what the history keeps of a table's parsed rows. Outcomes may be unknown."""
    times = features.times_of(frame) * 10.0**features.time_decimals
    columns = {TIME: _whole(times, LARGEST_TIME)}
    for place, name in enumerate(features.entities):
        columns[ENTITY.format(place)] = pl.Series(
            _keys(column(frame, name, "The policy"), features.ids)
        )
    identifying = [*columns.values()]
    for place, (name, decimals) in enumerate(features.amount_columns):
        values = numbers(column(frame, name, "The policy")) * 10.0**decimals
        columns[AMOUNT.format(place)] = _whole(values, LARGEST_AMOUNT)
    contents = _hashes([*columns.values()])
    columns[BY_VALUES] = _row_keys(contents)
    ids = _keys(frame[id], features.ids) if id in frame.columns else np.zeros(1, np.uint64)
    missing = pl.repeat(None, len(frame), dtype=pl.UInt64, eager=True)
    has_ids = ids.all() and id not in features.entities
    columns[BY_ID] = (
        _row_keys(_hashes([*identifying, pl.Series(ids)]), contents) if has_ids else missing
    )
    if features.outcome_decimals is not None:
        values = np.full(len(frame), np.nan) if outcomes is None else outcomes
        scaled = _whole(values * 10.0**features.outcome_decimals, LARGEST_AMOUNT)
        return pl.DataFrame(columns | {OUTCOME: scaled})
    codes = np.full(len(frame), -1) if outcomes is None else outcomes
    return pl.DataFrame(columns | {OUTCOME: pl.Series(codes.astype(np.int8)).replace(-1, None)})


def without_copies(events: pl.DataFrame) -> pl.DataFrame:
    """Keep one of the events that have the same id and values, as overlapping exports give."""
    if events[BY_ID].has_nulls() or events[BY_ID].n_unique() == len(events):
        return events
    known = pl.col(OUTCOME).drop_nulls().last().over(BY_ID)
    return events.with_columns(known).unique(BY_ID, keep="first")


@dataclass(frozen=True)
class History:
    """Past rows, each of which counts once however often it is added."""

    features: HistoryFeatures
    _indexes: tuple[EventIndex, ...] = ()

    def adding(self, events: pl.DataFrame) -> Self:
        """Return the history with more events, which correct any that it has of the same rows.

        Indexes of like size are merged, so that adding a few rows seldom sorts many.
        """
        indexes = [*self._indexes]
        while indexes and len(indexes[-1].events) <= 2 * len(events):
            events = _merged([indexes.pop().events, events])
        return type(self)(self.features, (*indexes, EventIndex(events)))

    def features_of(
        self,
        tables: Sequence[pl.DataFrame],
        counted: Sequence[pl.DataFrame],
        max_pause: float,
        rows: pd.Index,
    ) -> dict[Name, Any]:
        """Return the features of some tables' events, with ``OVERDUE`` if that marks any.

        Those events also see the ``counted`` ones. An error names them by ``rows``.
        """
        spec, asked = self.features, pl.concat(tables)
        if asked.is_empty():
            return {name: np.zeros(0) for name in spec.by_name}
        columns: dict[Name, Any] = {}
        if max_pause < np.inf:
            overdue = check_complete(spec, self._indexes, asked, max_pause, rows)
            columns = {OVERDUE: overdue} if overdue.any() else {}
        lookback = spec.ticks(spec.lookback) + 1
        events = _merged([*(one.around(asked, lookback) for one in self._indexes), *counted])
        timeline, features = Timeline(events, asked), spec.by_name.values()
        for place, entity in enumerate(spec.entities):
            past = EntityPast(timeline, place)
            columns |= {one.name: one.compute(past) for one in features if one.entity == entity}
        return columns


def _merged(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return each row's last event, with the last outcome that any of its events has."""
    if len(filled := [one for one in tables if len(one)]) < 2:
        return filled[0] if filled else tables[0]
    events = pl.concat(filled)
    key = BY_VALUES if events[BY_ID].has_nulls() else BY_ID
    outcomes = events.select(key, OUTCOME).drop_nulls().unique(key, keep="last")
    return events.drop(OUTCOME).unique(key, keep="last").join(outcomes, key, "left")


def _keys(values: pd.Series, matching: str) -> NDArray[np.uint64]:
    """Return a hash of each entity, which is 0 if it is missing. 7.0 is the same as 7."""
    check_not_rounded(values)
    codes, distinct = values.array.factorize()
    text = pl.Series(pd.array(distinct).astype(TEXT).to_numpy(object), dtype=pl.String)
    zeros = "" if matching == "exact" else "0*"
    text = text.str.strip_chars().str.replace(rf"^{zeros}(\d+?)(\.0)?$", "$1")
    lower = text.str.to_lowercase()
    keys = pd.util.hash_array(
        (lower if matching == "caseless" else text).to_numpy(), categorize=False
    )
    keys[lower.is_in(["", *NA_WORDS]).to_numpy()] = 0
    return np.append(keys, np.uint64(0))[codes]


def _whole(values: Floats, largest: float) -> pl.Series:
    finite = np.where(np.isfinite(values), values, np.nan).clip(-largest, largest)
    return pl.Series(np.round(finite), nan_to_null=True).cast(pl.Int64)


def _hashes(columns: Sequence[pl.Series]) -> pl.Series:
    return pl.DataFrame({str(place): one for place, one in enumerate(columns)}).hash_rows()


def _row_keys(hashes: pl.Series, contents: pl.Series | None = None) -> pl.Series:
    """Return a key for each row. Equal hashes are told apart by ``contents``, or by order."""
    if hashes.n_unique() == len(hashes):
        return hashes
    repeat = pl.int_range(pl.len()) if contents is None else pl.col("contents").rank("dense") - 1
    table = hashes.to_frame("hash").with_columns(contents=contents)
    return table.select(pl.col("hash") + repeat.over("hash").cast(pl.UInt64)).to_series()
