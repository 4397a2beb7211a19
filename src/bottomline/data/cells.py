"""Which columns of a text file hold numbers, and how those numbers are written."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd

from bottomline.data.frames import name_rows
from bottomline.errors import InputError, hint

Decimal = Literal[".", ","]

# Among numbers these mean a gap. Among words they stay, so that the country NA is not lost.
NO_VALUE = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."}
THOUSANDS: dict[Decimal, str] = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
BOOLEANS = {"true": True, "false": False}
CURRENCY = r"\s*[$€£¥₹]\s*"
# Leading zeros, or more digits than a float holds.
CODE = r"0\d+|\d{16,}"
# A column with so many different values, nearly all of them numbers, was meant to hold numbers.
MANY_VALUES, NEARLY_ALL = 10, 0.8
NUMBER_LIKE = r"[-+(\u2212]?\s*\d[\d.,' ]*\s*[-)%]?"


def type_columns(
    cells: pd.DataFrame, decimal: Decimal | None, text: Collection[str], *, point_is_usual: bool
) -> pd.DataFrame:
    """Give the columns of numbers or of true and false their type, and leave the rest as typed.

    ``1.200`` can be read two ways. Unless ``decimal`` says which, the other columns must.
    """
    if unknown := [name for name in text if name not in cells.columns]:
        raise InputError(f"There is no column {unknown[0]!r}. {hint(unknown[0], cells.columns)}")
    marks: list[Decimal] = [decimal] if decimal else [".", ","]
    readings = {name: _readings(cells[name], marks) for name in cells if name not in text}
    evident = {mark for found in readings.values() if len(found) == 1 for mark in found}
    table = cells.copy()
    for name, found in readings.items():
        if cells[name].notna().any() and _are_booleans(cells[name]):
            flags = cells[name].str.lower().map(BOOLEANS)
            table[name] = flags.astype(bool if flags.notna().all() else "boolean")
        elif found:
            numbers = _choose(name, found, evident, point_is_usual=point_is_usual)
            values = cells[name].map(numbers).astype(np.float64)
            whole = values.notna().all() and numbers.index.str.fullmatch(r"-?\d+").all()
            table[name] = values.astype(np.int64) if whole else values
    return table


def _readings(values: pd.Series, marks: list[Decimal]) -> dict[Decimal, pd.Series]:
    """For each decimal mark under which all cells are numbers, map each spelling to its number."""
    spellings = pd.Index(values.dropna().unique(), dtype="str")
    spellings = spellings[~spellings.str.lower().isin(NO_VALUE)]
    if spellings.str.fullmatch(CODE).any() or (spellings.empty and values.notna().any()):
        return {}
    bare = spellings.str.replace(CURRENCY, "", regex=True).str.replace("\u2212", "-")
    if spellings.str.extract(f"({CURRENCY})")[0].str.strip().nunique() > 1:
        raise InputError(f"Column {values.name!r} mixes currencies. Convert it to one.")
    fits = {mark: bare.str.fullmatch(_number(mark)) for mark in marks}
    found = {
        mark: pd.Series(
            bare.str.replace(THOUSANDS[mark], "", regex=True).str.replace(",", "."), spellings
        ).astype(np.float64)
        for mark in marks
        if fits[mark].all()
    }
    if not found and len(bare) >= MANY_VALUES:
        best = max(fits.values(), key=np.sum)
        if (best | bare.str.fullmatch(NUMBER_LIKE)).mean() >= NEARLY_ALL and not _are_dates(bare):
            odd = values.isin(spellings[~best]).to_numpy()
            raise InputError(
                f"Column {values.name!r} looks like numbers, but {name_rows(values.index, odd)} "
                f"holds {values[odd].iloc[0]!r}. Write plain numbers or, if it is text, list the "
                "column in `data.text`."
            )
    return found


def _number(mark: Decimal) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{THOUSANDS[mark]}\d{{3}})+)"
    return rf"[-+]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|[iI]nf)"


def _are_booleans(values: pd.Series) -> bool:
    return all(spelling.lower() in BOOLEANS for spelling in values.dropna().unique())


def _are_dates(spellings: pd.Index) -> bool:
    return bool(spellings.str.fullmatch(r"\d{1,4}\.\d{1,2}\.\d{1,4}").all())


def _choose(
    name: str, found: dict[Decimal, pd.Series], evident: set[Decimal], *, point_is_usual: bool
) -> pd.Series:
    first, *others = found.values()
    if not others or first.equals(others[0]):
        return first
    if len(evident) == 1:
        return found[next(iter(evident))]
    example = first.index[first != others[0]][0]
    if point_is_usual and not evident and "," not in example:
        return first
    raise InputError(
        f"Column {name!r} holds {example!r}, which may be {first[example]:g} or "
        f"{others[0][example]:g}. Set `data.decimal` to '.' or ','."
    )
