"""Turning a table's cells into the values that its schema says they are."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data import dates, numerals
from bottomline.data.column_schema import ColumnSchema, distinct_text, kind_of
from bottomline.data.frames import PANDAS, TEXT, Flags, Name, Positions, name_rows
from bottomline.data.spelling import TRUTH, text_key
from bottomline.data.zones import on_clock
from bottomline.errors import InputError, RowError, listing

FORMATS = {"number": (".", ","), "date": ("day", "month", "year")}
SETTINGS = {"number": "`decimal` to '.' or ','", "date": "`day_first` to true or false"}
# A few cells in another format than training's may be typing errors, and prove nothing.
MIN_EVIDENCE = 0.05


class _Readings(NamedTuple):
    """A column's distinct spellings, each row's place among them, and their values by format."""

    cells: pd.Series
    codes: Positions
    spellings: pd.Series
    by_format: dict[str, pd.Series]

    def rows(self, marked: Any) -> Flags:
        """Mark the rows that hold the marked spellings."""
        return np.append(np.asarray(marked, dtype=bool), False)[self.codes]

    def differing(self, one: str, other: str) -> Flags:
        """Mark the rows that both formats read, but as different values."""
        first, second = self.by_format[one], self.by_format[other]
        return self.rows(first.notna() & second.notna() & (first != second))


class Parser:
    """Parses one table, whole or chunk after chunk.

    ``1.200`` and ``03/04/2025`` can each be read in two ways. That is settled by the formats that
    the user has ``set``, by the column's other cells, by the rest of the table, or by training, in
    that order. Cells that cannot be read raise a ``RowError``.
    """

    def __init__(
        self, columns: Iterable[ColumnSchema], set_formats: Mapping[str, str | None] | None = None
    ) -> None:
        self._columns = {column.name: column for column in columns}
        self._set = set_formats or {}
        # The formats that this table's own cells have shown, and those that were chosen for it.
        self._shown: dict[Name, str] = {}
        self._chosen: dict[Name, str] = {}

    def column(self, name: Name) -> ColumnSchema:
        """Return a column's schema, with the format and the unit that were found."""
        column = self._columns[name]
        found = self._set.get(column.kind) or self._format_of(name)
        return replace(column, format=found or column.format)

    def parse(self, cells: pd.DataFrame, optional: Collection[Name] = ()) -> pd.DataFrame:
        """Return the table with each known column parsed. An ``optional`` one may stay as it is."""
        # Without pandas 3's copy-on-write, the user's later edits would reach the rows we keep.
        file, table = cells.attrs, cells.copy(deep=PANDAS < (3, 0))
        table.attrs = {}
        present = [self._columns[name] for name in table.columns if name in self._columns]
        plain = {one.name: self._read_plain(one, table[one.name]) for one in present}
        parsed = {name: values for name, values in plain.items() if values is not None}
        present = [one for one in present if one.name not in parsed]
        # Every column shows its format before any ambiguous one needs to know of the others'.
        readings = {one.name: self._read(one, table[one.name]) for one in present}
        for column in present:
            with suppress(*[InputError] * (column.name in optional)):
                values = table[column.name]
                if read := readings[column.name]:
                    parsed[column.name] = self._values(column, read, file)
                elif (converted := _converted(column, values, file)) is not values:
                    parsed[column.name] = converted
        if not parsed:
            return table
        arrays = {name: parsed.get(name, values) for name, values in table.items()}
        return pd.DataFrame(arrays, table.index, copy=False)

    def _format_of(self, name: Name) -> str | None:
        return self._shown.get(name) or self._chosen.get(name)

    def _read_plain(self, column: ColumnSchema, cells: pd.Series) -> pd.Series | None:
        """Return a column of plain numbers in the expected format, or None for any other."""
        if column.kind != "number" or not (plain := numerals.plain_readings(cells)):
            return None
        values, mark = plain
        expected = self._set.get("number") or self._format_of(column.name) or column.format
        if mark and expected not in (None, mark):
            return None
        if mark and not self._set.get("number"):
            self._shown.setdefault(column.name, mark)
        return _whole_if_possible(pd.Series(values, cells.index))

    def _read(self, column: ColumnSchema, cells: pd.Series) -> _Readings | None:
        """Read text in each format that may apply, and keep those that read the most rows."""
        if column.kind in ("text", "other") or (kind := kind_of(cells)) == column.kind:
            return None
        if kind == "boolean" and cells.notna().any():
            return None
        if column.kind == "number" and cells.dtype == "category":
            cells = cells.astype(object)
        codes, spellings = distinct_text(cells)
        if column.kind == "date":  # A missing value turns 20240130 into a float.
            spellings = spellings.str.replace(r"^(\d{8})\.0$", r"\1", regex=True)
        is_zero = column.kind == "number" and (column.unit or numerals.units(spellings).any())
        blank = spellings.str.fullmatch(dates.NO_DAY) if column.kind == "date" else spellings == "-"
        if not is_zero and blank.any():
            codes = np.where(np.append(blank, False)[codes], -1, codes)
        asked = self._set.get(column.kind)
        formats = (asked,) if asked else FORMATS.get(column.kind, ("",))
        by_format = {one: _read_as(column, spellings, one) for one in formats}
        readings = _Readings(cells, codes, spellings, by_format)
        read = {one: readings.rows(values.notna()).sum() for one, values in by_format.items()}
        best = [one for one in read if read[one] == max(read.values())]
        if len(best) > 1 and "year" in best:
            known = self._format_of(column.name) or column.format
            best = dates.plausible_orders(spellings, {one: by_format[one] for one in best}, known)
        if (usual := column.format or "") in read and usual not in best:
            evidence = read[best[0]] - read[usual]
            if evidence < MIN_EVIDENCE * readings.differing(best[0], usual).sum():
                return readings._replace(by_format={usual: by_format[usual]})
        if len(best) == 1 < len(by_format):
            self._shown.setdefault(column.name, best[0])
        settled = self._format_of(column.name)
        kept = [settled] if settled in by_format else best
        return readings._replace(by_format={one: by_format[one] for one in kept})

    def _values(
        self, column: ColumnSchema, readings: _Readings, file: Mapping[str, Any]
    ) -> pd.Series:
        first, *others = readings.by_format
        if differing := [one for one in others if readings.differing(first, one).any()]:
            first = self._chosen[column.name] = self._choose(column, readings, differing[0], file)
        values, cells = readings.by_format[first], readings.cells
        if (unread := readings.rows(values.isna())).any():
            raise _unreadable(column, cells, unread)
        if column.kind == "number":
            self._check_units(column, readings, values)
        return _by_row(values, readings.codes, cells.index)

    def _choose(
        self, column: ColumnSchema, readings: _Readings, other: str, file: Mapping[str, Any]
    ) -> str:
        """Return the format of a column whose own cells leave it open."""
        first, possible = next(iter(readings.by_format)), readings.by_format.keys()
        place = readings.codes[readings.differing(first, other)][0]
        spelling = readings.spellings[place]
        shown = {name: one for name, one in self._shown.items() if one in possible}
        trained = {
            name: one.format for name, one in self._columns.items() if one.format in possible
        }
        plain = re.fullmatch(r"[-+]?\d+\.\d+%?", spelling) is not None
        as_trained = all(trained.get(name, one) == one for name, one in shown.items())
        candidates = [
            # Between commas, a decimal comma needs quotes, and so is rare.
            ["."] if plain and file.get("delimiter") == "," and "," not in shown.values() else [],
            [trained[column.name]] if as_trained and column.name in trained else [],
            {*shown.values()},
            {*trained.values()},
            # Outside a file, a point is a decimal mark if training's values were below 1,000.
            ["."] if plain and "delimiter" not in file and (column.scale or 1_000) < 1_000 else [],
        ]
        if found := [next(iter(formats)) for formats in candidates if len(formats) == 1]:
            return str(found[0])
        one, another = (
            str(readings.by_format[name][place]).removesuffix(" 00:00:00")
            for name in (first, other)
        )
        advice = f"Set {SETTINGS[column.kind]}{', or write years in full' * ('year' in possible)}."
        if (column.scale or column.complete) and "delimiter" not in file:
            advice += " For a policy that is already fitted in Python, convert the column instead."
        raise InputError(
            f"Column {column.name!r} holds {spelling!r}, which may be {one} or {another}. {advice}"
        )

    def _check_units(self, column: ColumnSchema, readings: _Readings, values: pd.Series) -> None:
        """Stop on numbers that cannot be compared with the column's others, or with training's."""
        units, name = numerals.units(readings.spellings), column.name
        if not units.any():
            return
        # Among percentages, 5 may be 5% or 500%.
        counted = (units != "") | ((values != 0) & (units == "%").any())
        found = units[counted].reindex(readings.codes).dropna()
        if found.empty:
            return
        unit = found.mode().iloc[0]
        if column.unit not in (None, "%") or (column.unit and unit):
            unit = column.unit
        elif column.unit is None and (column.scale or 0) > 1 and unit == "%":
            unit = ""
        if (odd := readings.rows(counted & (units != unit))).any():
            cells = readings.cells
            usual = f"is in {unit!r}" if unit else "holds plain numbers"
            trained = " in training" * (column.scale is not None and unit == (column.unit or ""))
            raise RowError(
                f"Column {name!r} mixes currencies or units: it {usual}{trained}, but "
                f"{name_rows(cells.index, odd)} holds {cells[odd].iloc[0]!r}. Convert it to one.",
                cells.index[odd],
                f"{name} is in another unit",
            )
        if unit and column.unit is None and (unit != "%" or column.scale is None):
            self._columns[name] = replace(column, unit=unit)


def _read_as(column: ColumnSchema, spellings: pd.Series, format: Any) -> pd.Series:
    """Return each spelling's value in one format, or a missing value where it has none."""
    if column.kind == "date":
        return dates.readings(spellings, format, column.zone)
    if column.kind == "duration":
        return pd.to_timedelta(spellings.mask(numerals.each_is_plain(spellings)), errors="coerce")
    if column.kind == "boolean":
        return _truths(spellings).astype("boolean")
    values = numerals.readings(spellings, format)
    if column.scale == 1 and column.unit is None and values.isna().any():
        return values.fillna(_truths(spellings).astype(np.float64))  # Yes, where training had 1.
    return values


def _truths(spellings: pd.Series) -> pd.Series:
    return spellings.map(lambda text: TRUTH.get(text_key(text))).astype(object)


def _converted(column: ColumnSchema, values: pd.Series, file: Mapping[str, Any]) -> pd.Series:
    """Return values that need no parsing in the form that parsed ones have."""
    if column.kind == "text":
        return _as_categories(column, values, in_workbook=file.get("in_workbook", False))
    if column.kind == "other" or column.case == "verbatim":
        return values
    if column.kind != kind_of(values) and column.kind != "number":
        raise _unreadable(column, values, values.notna().to_numpy())
    if column.kind == "date" and values.dtype != "datetime64[us]":
        return on_clock(values, column.zone)
    if column.kind == "number" and values.dtype.kind == "O":
        return pd.to_numeric(values.astype(object))
    return values.sparse.to_dense() if isinstance(values.dtype, pd.SparseDtype) else values


def _as_categories(column: ColumnSchema, values: pd.Series, *, in_workbook: bool) -> pd.Series:
    """Return a column as text, with each category spelled as in training."""
    codes, found = values.astype(TEXT).array.factorize()
    typed = spelled = found.tolist()
    if values.dtype.kind == "f":  # A missing value turns whole numbers into floats.
        spelled = [text.removesuffix(".0") for text in typed]
    if in_workbook:
        spelled = [*map(numerals.from_exact_spelling, typed)]
    spelled = [*map(column.respell, spelled)]
    fills = column.missing_as is not None and (codes < 0).any()
    if spelled == typed and not fills and kind_of(values) == "text":
        return values
    text = pd.array([*spelled, column.missing_as], dtype=TEXT)[codes]
    return pd.Series(text, values.index, "category" if values.dtype == "category" else TEXT)


def _by_row(values: pd.Series, codes: Positions, index: pd.Index) -> pd.Series:
    """Spread each spelling's value over its rows, as plain integers or booleans if it can be."""
    rows = pd.Series(values.array.take(codes, allow_fill=True), index)
    if rows.dtype == "boolean" and not rows.hasnans:
        return rows.astype(bool)
    return _whole_if_possible(rows)


def _whole_if_possible(values: pd.Series) -> pd.Series:
    plain = values.to_numpy()
    is_whole = plain.dtype.kind == "f" and (np.trunc(plain) == plain).all()
    return values.astype(np.int64) if is_whole and (np.abs(plain) < 2**53).all() else values


def _unreadable(column: ColumnSchema, cells: pd.Series, odd: Flags) -> RowError:
    kind, held = column.kind, f"{name_rows(cells.index, odd)} holds {cells[odd].tolist()[0]!r}"
    advice = f"Write a plain {kind} or, if the column is text, list it in `text` when you train."
    if kind == "date":
        advice = advice.replace("a plain date", "a date such as 2025-04-13")
    if kind == "boolean":
        advice = f"Write one of {listing(TRUTH)}."
    message = f"Column {column.name!r} must hold {kind}s, but {held}. {advice}"
    return RowError(message, cells.index[odd], f"{column.name} is not a {kind}")
