"""The past rows that history features are computed from, indexed by time and by entity."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import polars as pl
from numpy.typing import NDArray

from bottomline.data.frames import TEXT, Codes, Floats, Name, Positions, column, numbers
from bottomline.data.spelling import NA_WORDS
from bottomline.errors import InputError
from bottomline.features.history import HistoryFeatures
from bottomline.features.windows import AMOUNT, ENTITY, OUTCOME, TIME, EntityPast, Timeline

# What tells a row from another: its values in the history's columns, or else its id.
BY_VALUES, BY_ID = "by values", "by id"
# Running totals may wrap around, which their differences undo. No window's own total may.
LARGEST_AMOUNT, LARGEST_TIME = 2.0**44, 2.0**61
# For more rows than this, it is quicker to take a whole period than to look each entity up.
MAX_ROWS_LOOKED_UP = 200


def events_of(
    features: HistoryFeatures, frame: pd.DataFrame, outcomes: Codes | None, id: Name | None
) -> pl.DataFrame:
    """Return what the history keeps of a table's parsed rows. The outcome -1 is unknown."""
    times = features.times_of(frame) * 10.0**features.time_decimals
    columns = {TIME: _whole(times, LARGEST_TIME)}
    for place, name in enumerate(features.entities):
        columns[ENTITY.format(place)] = pl.Series(_keys(column(frame, name, "The history")))
    identifying = [*columns.values()]
    for place, (name, decimals) in enumerate(features.amount_columns):
        values = numbers(column(frame, name, "The history")) * 10.0**decimals
        columns[AMOUNT.format(place)] = _whole(values, LARGEST_AMOUNT)
    columns[BY_VALUES] = _row_keys([*columns.values()])
    ids = _keys(frame[id]) if id in frame.columns else np.zeros(1, np.uint64)
    missing = pl.repeat(None, len(frame), dtype=pl.UInt64, eager=True)
    has_ids = ids.all() and id not in features.entities
    columns[BY_ID] = _row_keys([*identifying, pl.Series(ids)]) if has_ids else missing
    codes = np.full(len(frame), -1) if outcomes is None else outcomes
    return pl.DataFrame(columns | {OUTCOME: pl.Series(codes.astype(np.int8)).replace(-1, None)})


class _Index:
    """Events in the order of time, and for each entity column in the order of its keys."""

    def __init__(self, events: pl.DataFrame) -> None:
        self.events = events.sort(TIME).rechunk()
        self.times: NDArray[np.int64] = self.events[TIME].to_numpy()
        self.last_outcome = self.events[TIME].filter(self.events[OUTCOME].is_not_null()).max()

    def around(self, asked: pl.DataFrame, lookback: int) -> pl.DataFrame:
        """Return at least those events that the asked ones can see."""
        times = asked[TIME].to_numpy()
        start, end = np.searchsorted(self.times, [times.min() - lookback, times.max() + 1])
        if len(asked) > MAX_ROWS_LOOKED_UP:
            return self.events[start:end]
        found = [np.zeros(0, np.intp)]
        for name, (keys, order) in self._by_entity.items():
            for key in filter(None, np.unique(asked[name].to_numpy())):
                own = order[keys.searchsorted(key, "left") : keys.searchsorted(key, "right")]
                found.append(own[slice(*own.searchsorted([start, end]))])
        return self.events[np.unique(np.concatenate(found))]

    @cached_property
    def _by_entity(self) -> dict[str, tuple[NDArray[np.uint64], Positions]]:
        names = [name for name in self.events.columns if name.startswith(ENTITY.format(""))]
        keys = {name: self.events[name].to_numpy() for name in names}
        orders = {name: np.argsort(one, kind="stable") for name, one in keys.items()}
        return {name: (keys[name][order], order) for name, order in orders.items()}


@dataclass(frozen=True)
class History:
    """Past rows, each of which counts once however often it is added."""

    features: HistoryFeatures
    _indexes: tuple[_Index, ...] = ()

    def adding(self, events: pl.DataFrame) -> Self:
        """Return the history with more events, which correct any that it has of the same rows.

        Indexes of like size are merged, so that adding a few rows seldom sorts many.
        """
        indexes = [*self._indexes]
        while indexes and len(indexes[-1].events) <= 2 * len(events):
            events = _merged([indexes.pop().events, events])
        return type(self)(self.features, (*indexes, _Index(events)))

    def features_of(
        self, tables: Sequence[pl.DataFrame], counted: Sequence[pl.DataFrame], max_pause: float
    ) -> dict[Name, Floats]:
        """Return the features of some tables' events, which also see the ``counted`` ones."""
        spec, asked = self.features, pl.concat(tables)
        if asked.is_empty():
            return {name: np.zeros(0) for name in spec.by_name}
        if max_pause < np.inf:
            self._check_covers(asked, max_pause)
        lookback = spec.ticks(spec.lookback) + 1
        events = _merged([*(one.around(asked, lookback) for one in self._indexes), *counted])
        timeline, features = Timeline(events, asked), spec.by_name.values()
        columns: dict[Name, Floats] = {}
        for place, entity in enumerate(spec.entities):
            past = EntityPast(timeline, place)
            columns |= {one.name: one.compute(past) for one in features if one.entity == entity}
        return columns

    def _check_covers(self, asked: pl.DataFrame, max_pause: float) -> None:
        """Stop if rows seem to be missing before the asked ones, and warn if outcomes are."""
        spec, times = self.features, np.unique(asked[TIME].to_numpy())
        pause, stored = spec.ticks(max_pause), [one for one in self._indexes if len(one.times)]
        first = min([times[0], *(one.times[0] for one in stored)])
        if first - pause > (
            needed := max(times[0] - spec.ticks(spec.lookback), spec.ticks(spec.start))
        ):
            raise InputError(
                f"The history starts at {spec.moment(first)}, but these rows look back "
                f"{spec.duration(spec.lookback)}. Add the rows from {spec.moment(needed)} on."
            )
        before = np.append(min(first, times[0]), times[:-1])
        for index in stored:
            places = index.times.searchsorted(times)
            before = np.where(places > 0, np.maximum(before, index.times[places - 1]), before)
        if (late := np.flatnonzero(times - before > pause)).size:
            raise InputError(
                f"The history has no row between {spec.moment(before[late[0]])} and "
                f"{spec.moment(times[late[0]])}, where the rows to decide go on. Add the rows in "
                "between or, if there were none, set `max_pause` to a longer time."
            )
        own = asked[TIME].filter(asked[OUTCOME].is_not_null()).max()
        known = [
            one for one in (own, *(one.last_outcome for one in stored)) if isinstance(one, int)
        ]
        if spec.gap is not None and max([first, *known]) + pause < times[-1] - spec.ticks(spec.gap):
            since = f"after {spec.moment(max(known))}" if known else "at all"
            warnings.warn(
                f"The history has no outcome {since}, but the policy was trained to know each one "
                f"after {spec.duration(spec.gap)}. It may earn less than its report says. Add the "
                "outcomes or, if they do come later, train with a longer `gap`.",
                stacklevel=1,
            )


def _merged(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Return each row's last event, with the last outcome that any of its events has."""
    if len(filled := [one for one in tables if len(one)]) < 2:
        return filled[0] if filled else tables[0]
    events = pl.concat(filled)
    key = BY_VALUES if events[BY_ID].has_nulls() else BY_ID
    outcomes = events.select(key, OUTCOME).drop_nulls().unique(key, keep="last")
    return events.drop(OUTCOME).unique(key, keep="last").join(outcomes, key, "left")


def _keys(values: pd.Series) -> NDArray[np.uint64]:
    """Return a hash of each entity, which is 0 if it is missing.

    It is the same for 7, 7.0 and "007", and in any case, as tools save ids in all of those ways.
    """
    codes, distinct = values.array.factorize()
    text = pl.Series(pd.array(distinct).astype(TEXT).to_numpy(object), dtype=pl.String)
    text = text.str.strip_chars().str.to_lowercase().str.replace(r"^0*(\d+?)(\.0)?$", "$1")
    keys = pd.util.hash_array(text.to_numpy(), categorize=False)
    keys[text.is_in(["", *NA_WORDS]).to_numpy()] = 0
    return np.append(keys, np.uint64(0))[codes]


def _whole(values: Floats, largest: float) -> pl.Series:
    finite = np.where(np.isfinite(values), values, np.nan).clip(-largest, largest)
    return pl.Series(np.round(finite), nan_to_null=True).cast(pl.Int64)


def _row_keys(columns: Sequence[pl.Series]) -> pl.Series:
    """Return a hash of each row. Equal rows of one table are told apart by their order."""
    hashes = pl.DataFrame({str(place): one for place, one in enumerate(columns)}).hash_rows()
    repeat = pl.int_range(pl.len(), dtype=pl.UInt64).over("hash")
    if hashes.n_unique() == len(hashes):
        return hashes
    return hashes.to_frame("hash").select(pl.col("hash") + repeat).to_series()
