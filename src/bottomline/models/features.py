"""One of a user's columns: what kind it is, and what a learner is given of it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import ISO
from bottomline.data.frames import Floats, Positions, column, gaps, numbers, numpy_backed
from bottomline.data.ordering import SECONDS_A_DAY
from bottomline.errors import InputError

Name = str | int

# A level must recur to be kept, so that a policy never lists identifiers.
FEWEST_ROWS_A_LEVEL = 2
LARGEST = float(np.finfo(np.float32).max)
# The parts of a date, with the days of each one's cycle.
CYCLES = {"hour": 1, "day_of_week": 7, "day": 31, "month": 366}
WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0$")
NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


@dataclass(frozen=True)
class Needs:
    """The form in which a learner wants its columns."""

    text: Literal["category", "one_hot", "as_is"] = "category"
    fill_gaps: bool = False
    plain_names: bool = False
    most_levels: int = 250
    categories: Collection[Name] = ()  # Columns, by name or position, to treat as text.


# Trees split on a category as it is, so they can afford more levels than one-hot columns can.
FOR_TREES = Needs(plain_names=True, most_levels=1000)


@dataclass(frozen=True)
class Feature:
    """What was learned about one column.

    A date gives its calendar ``parts`` too, and the days from it ``until`` another date column.
    ``typical`` is the median, or the commonest level.
    """

    name: Name
    kind: Literal["number", "date", "duration", "category", "one_hot", "as_is"]
    levels: list[str] = field(default_factory=list)
    fill: float | None = None
    typical: float | str | None = None
    parts: list[str] = field(default_factory=list)
    until: Name | None = None

    @classmethod
    def learn(cls, name: Name, values: pd.Series, needs: Needs, *, is_category: bool) -> Self:
        """Decide what a column is."""
        if needs.text == "as_is":
            return cls(name, "as_is")
        kind = None if is_category else measured_as(values)
        if kind is None:
            codes, spellings = _spelled(values)
            counts = pd.Series(np.bincount(codes, minlength=len(spellings)), spellings)
            counts = counts.groupby(level=0).sum().drop("", errors="ignore")
            common = counts[counts >= FEWEST_ROWS_A_LEVEL].nlargest(needs.most_levels)
            typical = common.index[0] if len(common) else None
            return cls(name, needs.text, levels=sorted(common.index), typical=typical)
        measures = pd.Series(cls(name, kind)._measure(values))
        if np.isnan(median := float(measures.median()) if measures.notna().any() else np.nan):
            return cls(name, kind, fill=0.0 if needs.fill_gaps else None)
        fill = median if needs.fill_gaps else None
        if kind == "number":
            return cls(name, kind, fill=fill, typical=median)
        if kind == "duration":
            return cls(name, kind, fill=fill, typical=str(pd.Timedelta(seconds=median)))
        typical = pd.Timestamp(round(median), unit="s").isoformat()
        return cls(name, kind, fill=fill, typical=typical, parts=_telling_parts(measures.dropna()))

    def prepare(self, frame: pd.DataFrame) -> list[tuple[Name, Any]]:
        """Return the prepared columns that this one becomes, each with its name."""
        values = column(frame, self.name, "The model")
        match self.kind:
            case "as_is":
                return [(self.name, values.array)]
            case "category":
                coded = pd.Categorical.from_codes(self._codes(values), dtype=self._dtype)
                return [(self.name, coded)]
            case "one_hot":
                codes, levels = self._codes(values), [*self.levels, "(other)", "(empty)"]
                return [
                    (f"{self.name}={level}", (codes == code).astype(np.float64))
                    for code, level in enumerate(levels)
                ]
        measures = self._measure(values)
        return [(self.name, measures), *self._of_a_date(measures, frame)]

    def _of_a_date(self, seconds: Floats, frame: pd.DataFrame) -> Iterator[tuple[Name, Floats]]:
        for part in self.parts:
            yield f"{self.name} {part}", _calendar(seconds, part)
        if self.until is not None:
            later = replace(self, name=self.until)._measure(column(frame, self.until, "The model"))
            yield f"{self.name} days before", (later - seconds) / SECONDS_A_DAY

    @cached_property
    def _dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(range(len(self.levels) + 2))

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {level: place for place, level in enumerate(self.levels)}
        # pandas and spreadsheets read the code 01234 as the number 1234.
        digits = {level.lstrip("0") or "0": at for level, at in places.items() if level.isdecimal()}
        return digits | places

    def _codes(self, values: pd.Series) -> Positions:
        (codes, spellings), places = _spelled(values), self._places
        other, empty = len(self.levels), len(self.levels) + 1
        return np.array([places.get(text, other) if text else empty for text in spellings])[codes]

    def _measure(self, values: pd.Series) -> Floats:
        result = numbers(values if self.kind == "number" else self._seconds(numpy_backed(values)))
        # Learners work in float32, and some refuse what is infinite there.
        unusable = np.abs(result) > LARGEST
        if self.fill is not None:
            return np.where(unusable | np.isnan(result), self.fill, result)
        return np.where(unusable, np.nan, result) if unusable.any() else result

    def _seconds(self, values: pd.Series) -> pd.Series:
        try:
            if self.kind == "duration":
                return pd.to_timedelta(values).dt.total_seconds()
            moments = pd.to_datetime(
                values.mask(gaps(values)) if values.dtype.kind != "M" else values,
                utc=True,
                format="ISO8601",
            )
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Column {self.name!r} held a {self.kind} in training, and now does not. "
                "Convert it with pandas first."
            ) from error
        return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def measured_as(values: pd.Series) -> Literal["number", "date", "duration"] | None:
    """Say what kind of quantity a column holds, or None if it holds categories."""
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found in NUMERIC:
        return "number"
    if found in {"datetime64", "datetime", "date"}:
        return "date"
    if found in {"timedelta64", "timedelta"}:
        return "duration"
    if found == "categorical":
        return None
    if _are_amounts_read_as_text(values):
        return "number"
    text = values[~gaps(values)].astype("str")
    return "date" if all(part.str.fullmatch(ISO).all() for part in (text.head(), text)) else None


def _calendar(seconds: Any, part: str) -> Floats:
    moments = pd.DatetimeIndex(pd.to_datetime(np.floor(np.asarray(seconds)), unit="s"))
    return np.asarray(getattr(moments, part), dtype=np.float64)


def _telling_parts(seconds: pd.Series) -> list[str]:
    """Return the parts that vary, and whose cycle has come round: otherwise they only tell time."""
    days = (seconds.max() - seconds.min()) / SECONDS_A_DAY
    return [
        part for part, cycle in CYCLES.items() if days > cycle and np.ptp(_calendar(seconds, part))
    ]


def _are_amounts_read_as_text(values: pd.Series) -> bool:
    """Spot decimals that became text, as one cell of spaces makes them. Digits alone are codes."""
    text = pd.Series(values[~gaps(values)].astype("str").unique())
    all_numbers = pd.to_numeric(text, errors="coerce").notna().all()
    has_blanks = (gaps(values) & values.notna()).any()
    return bool(all_numbers and (has_blanks or text.str.contains(".", regex=False).any()))


def _spelled(values: pd.Series) -> tuple[Positions, list[str]]:
    """Return each row's place in a list of spellings, in which a gap is the empty text.

    Yes and yes are spelt alike. So are 7, 7.0 and "7", as a gap turns whole numbers into floats.
    """
    codes, distinct = (values if values.dtype == "str" else values.astype("str")).array.factorize()
    return codes + 1, [
        "",
        *(WHOLE_FLOAT.sub(r"\1", text.strip().lower()) for text in distinct.tolist()),
    ]
