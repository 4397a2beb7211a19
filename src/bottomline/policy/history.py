"""Giving rows their history features, from the past rows that a user passes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import check_same_order
from bottomline.data.frames import (
    Codes,
    Name,
    as_names,
    as_series,
    is_missing,
    name_rows,
)
from bottomline.data.labels import Labels, are_known
from bottomline.data.plain_rows import PlainRows
from bottomline.data.scalars import NeedsParserError, parse_scalar
from bottomline.data.schema import Schema
from bottomline.data.spelling import with_names
from bottomline.data.split_keys import length_of
from bottomline.errors import InputError
from bottomline.features.events import EventStore, History, events_of, without_copies
from bottomline.features.history import OVERDUE, HistoryFeatures
from bottomline.features.windows import Events
from bottomline.objectives.formulas import Formula
from bottomline.objectives.payoffs import as_payoff
from bottomline.partitions.sources import partitions_of

MAX_PLAIN_ROWS = 100


@dataclass(frozen=True)
class PastRows:
    """A policy's history, and how tables are read into it."""

    history: History
    schema: Schema
    labels: Labels
    id: Name | None
    max_pause: float

    @classmethod
    def none(
        cls, features: HistoryFeatures, schema: Schema, labels: Labels, id: Name | None
    ) -> Self:
        """Return a history without any row."""
        history = History(features, EventStore(len(features.entities)))
        return cls(history, schema, labels, id, features.max_pause)

    def allowing(self, max_pause: Any) -> Self:
        """Allow another time without rows, given as ``gap`` is."""
        if max_pause is None:
            return self
        is_dated = self.history.features.is_dated
        return replace(self, max_pause=length_of(max_pause, "max_pause", in_days=is_dated))

    def adding(self, X: Any, y: Any) -> Self:
        """Return the history with more rows. ``y`` is missing where it is not known yet."""
        try:
            if (table := partitions_of(X, y)) is None:
                return replace(self, history=self.history.adding(self._read(X, y)))
            empty = self.none(self.history.features, self.schema, self.labels, self.id)
            here = table.in_this_process  # Each process hashes keys differently.
            chunks = here.each(lambda rows: empty._read(rows, rows[here.target]), "History")
            return replace(self, history=self.history.adding_chunks(chunks))
        except InputError as error:
            raise InputError(f"In `history`: {error}") from error

    def adding_parsed(self, rows: Any) -> Self:
        """Return the history with more parsed rows, whose outcomes are not known yet."""
        return replace(self, history=self.history.adding(self._events(rows, None)[1]))

    def joined(self, frame: pd.DataFrame, outcomes: Codes | None = None) -> pd.DataFrame:
        """Return parsed rows with their features. Each also sees the earlier ones among them."""
        if isinstance(frame, PlainRows):
            asked, counted = self._events(frame, outcomes)
            values, overdue = self.history.features_of(asked, [counted], self.max_pause, None)
            columns = dict(zip(self.history.features.by_name, values.tolist(), strict=True))
            return frame.joined(
                columns if overdue is False else columns | {OVERDUE: overdue.tolist()}
            )
        (features,) = self.features_of([(frame, outcomes)])
        own = frame.drop(columns=features.columns, errors="ignore")
        return pd.concat([own, features], axis="columns")

    def features_of(
        self, tables: Sequence[tuple[pd.DataFrame, Codes | None]]
    ) -> list[pd.DataFrame]:
        """Return the features of each table's parsed rows, which see the earlier rows of all.

        If there are several tables, a ``RowError`` names each row with its table's number.
        """
        asked, counted = zip(*(self._events(*table) for table in tables), strict=True)
        blank = [frame[[]] for frame, _ in tables]

        def rows() -> pd.Index:
            return pd.concat(blank, keys=range(len(blank))).index if blank[1:] else blank[0].index

        every = np.concatenate(asked) if asked[1:] else asked[0]
        values, overdue = self.history.features_of(every, counted, self.max_pause, rows)
        whole = pd.DataFrame(values.T, columns=[*self.history.features.by_name], copy=False)
        if overdue is not False:
            whole.insert(0, OVERDUE, overdue)
        ends = np.cumsum([0, *map(len, asked)])
        return [
            whole.iloc[start:end].set_axis(frame.index)
            for (frame, _), (start, end) in zip(tables, pairwise(ends), strict=True)
        ]

    def _read(self, X: Any, y: Any) -> Events:
        read = [*self.history.features.columns, *as_names(self.id)]
        read += [name for one in self.schema.filter for name in Formula(one).columns]
        if (frame := self._plain(X, read)) is None:
            frame = with_names(self.schema.name_columns(X), read)
            frame = self.schema.parser(read).parse(frame[[one for one in frame if one in read]])
        return self._events(frame, self._outcomes(frame, y))[1]

    def _plain(self, X: Any, read: list[Name]) -> Any:
        """Parse a few dicts of plain values without pandas. Return None for any other rows."""
        if type(X) is not list or not 0 < len(X) <= MAX_PLAIN_ROWS or {*map(type, X)} != {dict}:
            return None
        with suppress(KeyError, NeedsParserError):
            own = {name: self.schema.columns[name] for name in read}
            cells: Any = {
                name: [parse_scalar(one, row[name]) for row in X] for name, one in own.items()
            }
            return PlainRows(cells, {name: one.kind for name, one in own.items()}, len(X))
        return None

    def _events(self, frame: pd.DataFrame, outcomes: Codes | None) -> tuple[Events, Events]:
        """Return all the events, and those that count: training saw only the rows of its filter."""
        events = events_of(self.history.features, frame, outcomes, self.id)
        kept = [as_payoff("The filter", one).is_met(frame) for one in self.schema.filter]
        return events, without_copies(events[np.all(kept, axis=0)] if kept else events)

    def _outcomes(self, frame: pd.DataFrame, y: Any) -> Codes | None:
        if y is None:
            return None
        values = as_series(y)
        values = values.squeeze("columns") if isinstance(values, pd.DataFrame) else values
        if np.ndim(values) != 1 or len(values) != len(frame):
            raise InputError(
                f"X has {len(frame):,} rows, but y has the shape {np.shape(values)}. Give an "
                "outcome for each row, and a missing value where it is not known yet."
            )
        check_same_order(frame, values)
        codes = self.labels.recognize(values := pd.Series(values))
        if (odd := ~are_known(codes) & ~is_missing(values)).any():
            raise InputError(
                f"y is {values[odd].tolist()[0]!r} in {name_rows(frame.index, odd)}, which is "
                f"{self.labels.not_one}. Leave it missing if it is not known yet."
            )
        return codes


def as_pair(history: Any) -> tuple[Any, Any]:
    """Return the rows and the outcomes of a ``history`` argument."""
    is_pair = isinstance(history, tuple | list) and len(history) == 2
    if not is_pair or getattr(history[0], "ndim", None) == 1:
        raise InputError(
            "`history` must be a pair of the earlier rows and their outcomes: (X_past, y_past)."
        )
    return history[0], history[1]
