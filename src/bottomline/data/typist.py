"""Giving each column of text its type, and keeping to that in later chunks and later files."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data import dates, numerals
from bottomline.data.frames import name_rows
from bottomline.errors import InputError, listing

Kind = Literal["text", "boolean", "number", "date"]

# Among numbers or dates these mean a gap. Among words they stay, as the country NA must.
NO_VALUE = ["na", "n/a", "#n/a", "nan", "nat", "null", "none", "?", "-", "."]
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


class _Spelt(NamedTuple):
    """A kind of value that can be spelt in two ways, and the parameter that says which."""

    readings: Callable[[pd.Series, Any], pd.Series]
    ways: tuple[str, str]
    setting: str


SPELT = {
    "number": _Spelt(numerals.readings, (".", ","), "`data.decimal` to '.' or ','"),
    "date": _Spelt(dates.readings, ("day", "month"), "`data.day_first` to true or false"),
}


class Typist:
    """Types the chunks of one table.

    ``1.200`` and ``03/04/2025`` can each be read two ways. The user's ``told`` way settles that, or
    else the column's other cells, the ``earlier`` table if this one is spelt like it, or the other
    columns, in that order.

    Parameters
    ----------
    told : dict
        The way that numbers and dates are spelt, by kind, as far as the user has said.
    text : collection of str
        Columns that stay as they were typed.
    earlier : dict, optional
        Another typist's ``learned``. Each of its columns keeps its kind.
    """

    def __init__(
        self,
        told: Mapping[str, str | None],
        text: Collection[str] = (),
        earlier: Mapping[str, Any] | None = None,
    ) -> None:
        earlier = earlier or {"kinds": {}, "ways": {}, "units": {}}
        self._told, self._earlier_ways = told, earlier["ways"]
        self._kinds: dict[str, Kind] = earlier["kinds"] | dict.fromkeys(text, "text")
        self._units: dict[str, str] = dict(earlier["units"])
        self._ways: dict[str, str] = {}

    @property
    def learned(self) -> dict[str, Any]:
        """Each column's kind, the way that it is spelt, and its currency or percent sign."""
        return {"kinds": self._kinds, "ways": self._ways, "units": self._units}

    def __call__(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return a chunk with its types. A column that has one already keeps it."""
        columns, torn = {}, {}
        for name, values in cells.items():
            if _holds_text(values) or self._kinds.get(name) == "text":
                text = _as_text(values)
                read = self._read(name, text.mask(text == ""))
                columns[name], torn[name] = read[0], read[1:]
                if self._kinds[name] == "text" and cells.attrs.get("in_workbook"):
                    columns[name] = read[0].str.replace(r"^-?\d+e-\d+$", _respelt, regex=True)
            else:
                columns[name] = _tidied(values)
                self._kinds.setdefault(name, _kind_of(columns[name]))
        # Only now is it known how the other columns are spelt.
        for name in (name for name, others in torn.items() if others):
            both = columns[name], torn[name][0]
            columns[name] = self._choose(name, cells[name], both, cells.attrs)
        return pd.DataFrame(columns, cells.index)

    def _read(self, name: str, values: pd.Series) -> list[pd.Series]:
        """Return a column's one reading, or two that differ."""
        if self._ways.get(name) == "." and name not in self._units:
            with suppress(ValueError):  # Plain numbers, as most are, take a fraction of the time.
                return [values.astype("float64[pyarrow]").astype(np.float64)]
        if self._kinds.get(name) == "text":
            return [values]
        codes, found = values.mask(values.str.lower().isin(NO_VALUE)).factorize()
        spellings, rows = pd.Series(found, dtype="str"), pd.Series(np.bincount(codes + 1)[1:])
        if name not in self._kinds:
            self._kinds[name] = (
                _guess(spellings, rows) if len(found) or values.isna().all() else "text"
            )
        if (kind := self._kinds[name]) == "text":
            return [values]
        options = self._options(name, spellings)
        if not (whole := self._fitting(name, options)):
            unread = max(options.values(), key=pd.Series.count).isna().to_numpy()
            raise _unreadable(name, kind, values, np.append(unread, False)[codes])
        if kind == "number":
            self._check_unit(name, spellings, next(iter(whole.values())))
        if len(whole) == 1 and kind in SPELT:
            (self._ways[name],) = whole
        first, *others = whole.values()
        distinct = [first, *(other for other in others if not other.equals(first))]
        return [_by_row(option, codes, values.index) for option in distinct]

    def _options(self, name: str, spellings: pd.Series) -> dict[str, pd.Series]:
        """Read a column's spellings in each way that is still open."""
        if (kind := self._kinds[name]) == "boolean":
            return {"": spellings.str.lower().map(BOOLEANS).astype("boolean")}
        fixed = self._told.get(kind) or self._ways.get(name)
        ways = [fixed] if fixed else [*SPELT[kind].ways, *["year"] * (kind == "date")]
        return {way: SPELT[kind].readings(spellings, way) for way in ways}

    def _fitting(self, name: str, options: dict[str, pd.Series]) -> dict[str, pd.Series]:
        """Keep the ways that read every spelling. The year comes first only on evidence."""
        whole = {way: option for way, option in options.items() if option.notna().all()}
        if len(whole) < 2 or "year" not in whole:
            return whole
        known = self._earlier_ways.get(name)
        if len(whole["year"]) and (known == "year" if known else dates.is_year_first(whole)):
            return {"year": whole["year"]}
        return {way: option for way, option in whole.items() if way != "year"}

    def _choose(
        self, name: str, cells: pd.Series, both: Sequence[pd.Series], file: Mapping[str, Any]
    ) -> pd.Series:
        kind = self._kinds[name]
        row = int(np.argmax(both[0].notna() & (both[0] != both[1])))
        spelling, ways = str(cells.iloc[row]), SPELT[kind].ways
        earlier = self._earlier_ways
        alike = all(earlier.get(one, way) == way for one, way in self._ways.items() if way in ways)
        way = earlier.get(name) if alike and earlier.get(name) in ways else None
        way = way or _only_way(self._ways, ways) or _only_way(earlier, ways)
        # Where commas part the cells, a decimal comma would need quotes, and so is rare.
        if way is None and kind == "number" and file.get("point_is_usual", True):
            way = "." if re.fullmatch(r"[-+]?\d+\.\d+%?", spelling.strip()) else None
        if way is None:
            one, other = (str(option.iloc[row]).removesuffix(" 00:00:00") for option in both)
            raise InputError(
                f"Column {name!r} holds {spelling!r}, which may be {one} or {other}. "
                f"Set {SPELT[kind].setting}."
            )
        self._ways[name] = way
        return both[ways.index(way)]

    def _check_unit(self, name: str, spellings: pd.Series, numbers: pd.Series) -> None:
        """Stop if a column's numbers cannot be compared with each other, or with earlier ones."""
        found, known = numerals.units(spellings), self._units.get(name)
        if len(units := found | {*filter(None, [known])}) > 1:
            raise InputError(
                f"Column {name!r} mixes currencies or units: {listing(sorted(units))}. "
                "Convert it to one."
            )
        if known == "%" and not found and (numbers.abs() > 1).any():
            raise InputError(
                f"Column {name!r} held percentages, and now holds {numbers.abs().max():g}. "
                "Write 6% or 0.06."
            )
        if found:
            (self._units[name],) = found


def _only_way(by_column: Mapping[str, str], ways: Collection[str]) -> str | None:
    found = {*by_column.values()}.intersection(ways)
    return found.pop() if len(found) == 1 else None


def _as_text(values: pd.Series) -> pd.Series:
    text = values.astype("str").str.strip()
    return text.str.removesuffix(".0") if values.dtype.kind == "f" else text


def _respelt(number: re.Match[str]) -> str:
    """Undo the spelling that keeps a workbook's fraction from being read two ways."""
    return repr(float(number[0]))


def spelt_alike(values: pd.Series, preferred: Collection[Any]) -> pd.Series:
    """Give labels that differ only in case one spelling: a ``preferred`` one, or the commonest."""
    if values.dtype != "str":
        return values
    found = values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    spelling = {text.lower(): text for text in found[::-1]}
    spelling |= {one.lower(): one for one in preferred if isinstance(one, str)}
    return values.str.lower().map(spelling).astype("str")


def _holds_text(values: pd.Series) -> bool:
    levels = values.cat.categories if values.dtype == "category" else values
    found = pd.api.types.infer_dtype(levels, skipna=True)
    return found in ("string", "mixed-integer", "mixed") or (
        found == "empty" and values.dtype == object
    )


def _tidied(values: pd.Series) -> pd.Series:
    """Return a typed column in the dtype that text of its kind gets."""
    match pd.api.types.infer_dtype(values, skipna=True):
        case "datetime64" | "datetime" | "date":
            return pd.to_datetime(values, utc=True).dt.tz_localize(None).dt.as_unit("us")
        case "decimal" | "mixed-integer-float":
            return values.astype(np.float64)
    return values


def _kind_of(values: pd.Series) -> Kind:
    kinds: dict[str, Kind] = {"b": "boolean", "i": "number", "u": "number", "f": "number"}
    return "date" if values.dtype.kind == "M" else kinds.get(values.dtype.kind, "text")


def _guess(spellings: pd.Series, rows: pd.Series) -> Kind:
    if len(spellings) and spellings.str.lower().isin(["true", "false"]).all():
        return "boolean"
    if dates.look_like_dates(spellings):
        return "date"
    if numerals.are_codes(spellings):
        return "text"
    fits = (numerals.readings(spellings, mark).notna().all() for mark in numerals.THOUSANDS)
    return "number" if any(fits) or numerals.look_like_numbers(spellings, rows) else "text"


def _by_row(option: pd.Series, codes: Any, index: pd.Index) -> pd.Series:
    """Spread each spelling's value over its rows, as plain integers or booleans if it can be."""
    values = pd.Series(option.array.take(codes, allow_fill=True), index)
    if values.isna().any():
        return values
    if values.dtype == "boolean":
        return values.astype(bool)
    is_whole = values.dtype.kind == "f" and (values % 1 == 0).all() and values.abs().max() < 2**53
    return values.astype(np.int64) if is_whole else values


def _unreadable(name: str, kind: str, values: pd.Series, odd: Any) -> InputError:
    return InputError(
        f"Column {name!r} looks like {kind}s, but {name_rows(values.index, odd)} holds "
        f"{values[odd].iloc[0]!r}. Write a plain {kind} or, if the column is text, list it in "
        "`data.text`."
    )
