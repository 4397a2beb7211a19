"""The table that a project trains on today, as far as adding logged rows to it needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, is_constant, is_identifier, kind_of
from bottomline.data.columns import Columns
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import TEXT, Floats, Name, Positions
from bottomline.data.free_text import is_personal
from bottomline.data.parsing import Parser
from bottomline.data.treatment import PROPENSITY
from bottomline.deploy.decision_log import as_ids, as_times
from bottomline.policy.inputs import on_usable_rows
from bottomline.training.tables import Tables


@dataclass(frozen=True)
class PresentTable:
    """The parsed table, before any filter or feature node.

    ``time`` is the column that orders its rows. ``reported`` are the columns besides those of
    ``columns`` that no row has when it is decided, and ``named`` are any others that settings name.
    """

    tables: Tables
    time: Name | None
    reported: Collection[Name] = ()
    named: Collection[Name] = ()

    @property
    def columns(self) -> Columns:
        """What the project declares of the columns."""
        return self.tables.columns

    @property
    def rows(self) -> pd.DataFrame:
        """The rows, numbered from 0."""
        return self.tables.parsed[0]

    @cached_property
    def late(self) -> set[Name | None]:
        """The columns that come with a decision or with its outcome."""
        logged = (name for name in self.rows if str(name).startswith(PROPENSITY))
        return {self.columns.target, *self.columns.later(self.rows), *self.reported, *logged}

    @cached_property
    def unusable(self) -> list[Name]:
        """The columns that no model can use, but that one might if new rows left them empty."""
        columns = self.columns
        kept = {self.time, *self.late, *self.named, *self.tables.computed_with, *columns.unseen()}
        kept |= {
            *columns.text,
            *columns.dates,
            *columns.entities,
            *columns.links,
            *columns.trusted(),
        }
        return [name for name, one in self.rows.items() if name not in kept and _is_unusable(one)]

    @cached_property
    def inputs(self) -> list[Name]:
        """The columns without which a row cannot be trained on."""
        unseen = {*self.columns.unseen()} - (self.tables.computed_with - {self.columns.weight})
        return [name for name in self.rows if name not in {*unseen, *self.late, *self.unusable}]

    def times(self, rows: pd.DataFrame) -> Floats:
        """Return the times of parsed rows as the log holds them."""
        return as_times(rows.get(self.time), len(rows))

    def places_by_time(self, ids: pd.Series, times: pd.Series) -> Positions:
        """Find rows by id and time, or give -1. An id that occurs once may lack its time of day."""
        own, moments = self.times(self.rows), times.to_numpy()
        exact = _places(*map(pd.MultiIndex.from_arrays, ([self._ids, own], [ids, times])))
        single = _places(pd.Index(self._ids.mask(self._ids.duplicated(keep=False))), ids)
        is_same = np.isnan(moments)
        if self.time in self.rows and self._schemas[self.time].kind == "date":
            for one, other in ((moments, own[single]), (own[single], moments)):
                is_same |= one // SECONDS_PER_DAY * SECONDS_PER_DAY == other
        by_id = np.where(is_same & ~ids.duplicated(keep=False).to_numpy(), single, -1)
        return np.where((exact >= 0) & ~np.isnan(moments), exact, by_id)

    def places_by_cells(self, ids: pd.Series, cells: pd.DataFrame) -> Positions:
        """Find rows by id and by their values in some columns, or give -1."""
        own, theirs = (row_digests(one, [*cells]) for one in (self.rows, cells))
        return _places(*map(pd.MultiIndex.from_arrays, ([self._ids, own], [ids, theirs])))

    def from_file(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Parse another file's cells as this table's were. Any that cannot be read are empty."""
        return _parsed(cells, self._schemas, self.columns.formats)

    def from_log(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Give values this table's types. The log holds numbers, or else text in one format."""
        text = {name: TEXT for name, values in cells.items() if values.dtype.kind == "O"}
        schemas = {name: ColumnSchema(name, one.kind) for name, one in self._schemas.items()}
        return _parsed(cells.astype(text), schemas, {"number": ".", "date": "day"})

    def as_stored(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give times their zones back, and keep whole numbers and categories as they were."""
        for name in (name for name in self.rows if name in table):
            if (zone := self._schemas[name].zone) and self._schemas[name].kind == "date":
                is_summer = np.zeros(len(table), dtype=bool)
                table[name] = table[name].dt.tz_localize(zone, is_summer, "shift_forward")
            elif self.rows[name].dtype == "category":
                table[name] = table[name].astype("category")
            elif self.rows[name].dtype.kind == "i" and table[name].dtype.kind == "f":
                table[name] = table[name].convert_dtypes()
        return table

    @cached_property
    def _schemas(self) -> dict[Any, ColumnSchema]:
        described = self.tables.record["columns"]
        return {name: ColumnSchema(name, **described[name]) for name in self.rows}

    @cached_property
    def _ids(self) -> pd.Series:
        if self.columns.id not in self.rows:
            return pd.Series(None, self.rows.index, dtype=TEXT)
        return as_ids(self.rows[self.columns.id])


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put tables below each other, and number their rows from 0."""
    starts = np.cumsum([0, *map(len, tables)])
    parts = zip(tables, starts, strict=False)
    return combined([one.set_axis(start + np.arange(len(one))) for one, start in parts])


def combined(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join tables that have different rows. A column that one leaves empty has the others' type."""
    index = pd.Index(np.concatenate([one.index for one in tables]))
    names = dict.fromkeys(name for one in tables for name in one)
    columns = {name: _filled([one[name] for one in tables if name in one]) for name in names}
    return pd.DataFrame({name: one.reindex(index) for name, one in columns.items()}, index)


def _filled(parts: list[pd.Series]) -> pd.Series:
    """Join a column's filled cells, in a type that can also hold empty ones."""
    filled = [one.dropna() for one in parts if one.notna().any()] or [parts[0][:0]]
    kinds = {*map(kind_of, filled)}
    if "text" in kinds:
        return pd.concat([one.astype(TEXT) for one in filled])
    if kinds == {"boolean"}:
        return pd.concat(filled).astype("boolean")
    if kinds == {"boolean", "number"}:
        return pd.concat([one.astype(np.float64) for one in filled])
    values = pd.concat(filled)
    return values.astype("Int64") if values.dtype.kind == "i" else values


def _parsed(
    cells: pd.DataFrame, schemas: Mapping[Any, ColumnSchema], formats: Mapping[str, str | None]
) -> pd.DataFrame:
    parsed = {}
    for name, values in cells.items():
        schema = schemas.get(name) or ColumnSchema.infer(name, values, plain=True)
        if schema.kind != "other" and values.notna().any():
            parsed[name] = on_usable_rows(Parser([schema], formats).parse, cells[[name]], [])[name]
    return pd.DataFrame(parsed, cells.index).reindex(columns=cells.columns)


def _is_unusable(values: pd.Series) -> bool:
    if is_constant(values) or is_identifier(values):
        return True
    return kind_of(values) == "text" and is_personal(values)


def _places(known: pd.Index, wanted: Any) -> Positions:
    """Return where each wanted key is among the known ones, or -1. Of equal ones, the last."""
    last = np.flatnonzero(~known.duplicated(keep="last"))
    return np.asarray(np.append(last, -1)[known[last].get_indexer(wanted)])
