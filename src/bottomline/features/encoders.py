"""Encoding one input column as the features that a learner is given."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self
from unicodedata import normalize

import numpy as np
import pandas as pd

from bottomline.data.column_schema import MIN_ROWS_PER_CATEGORY, kind_of
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import (
    PANDAS,
    TEXT,
    Floats,
    Name,
    Positions,
    column,
    numbers,
)
from bottomline.data.plain_rows import cells_in, numbers_in, seconds_in
from bottomline.data.spelling import NA_WORDS, TRUTH, WHOLE_FLOAT, are_yes_and_no

LARGEST = float(np.finfo(np.float32).max)
# From this size on, float32 may not tell a column's values apart.
LARGE = 2.0**20
# The parts of a date, with the days of each one's cycle.
CYCLES = {"hour": 1, "day_of_week": 7, "day": 31, "month": 366}
# XGBoost or LightGBM refuses a feature whose name has one of these.
REFUSED_IN_NAMES = re.compile(r'[\[\]<{}",:\r\n]')


@dataclass(frozen=True)
class InputSpec:
    """The form in which a learner wants its columns."""

    text: Literal["category", "one_hot", "as_is"] = "category"
    impute: bool = False
    plain_names: bool = False
    most_levels: int = 250
    categories: Collection[Name] = ()  # Columns to treat as text.
    reads_words: bool = True  # Whether free text, yes and no, and "None" are more than categories.

    def needs_plain_names(self, encoders: Collection["ColumnEncoder"]) -> bool:
        """Say whether to simplify the features' names, as any estimator may wrap a booster."""
        if self.text != "one_hot":
            return self.plain_names
        names = [str(name) for one in encoders for name in one.names]
        distinct = {name.replace(" ", "_") for name in names}  # As LightGBM spells them.
        return len(distinct) < len({*names}) or any(map(REFUSED_IN_NAMES.search, names))


# Trees split on a category as it is, so they can afford more levels than one-hot columns can.
FOR_TREES = InputSpec(plain_names=True, most_levels=1000)


@dataclass(frozen=True)
class ColumnEncoder:
    """What was learned about one column.

    A date gives its calendar ``parts`` too, and the days until the column ``reference_date``.
    ``reference_value`` is the median or the mode. A ``flag`` is yes or no, given as 1 or 0.
    ``origin`` is subtracted from numbers. A date without ``raw`` gives only its derived features.
    A ``pandas_category`` beyond the ``levels`` is missing, unless the encoder ``keeps_new`` ones.
    """

    name: Name
    kind: Literal[
        "number",
        "flag",
        "date",
        "duration",
        "category",
        "one_hot",
        "as_is",
        "pandas_category",
        "text",
    ]
    levels: list[Any] = field(default_factory=list)
    fill: float | None = None
    reference_value: float | str | None = None
    parts: list[str] = field(default_factory=list)
    reference_date: Name | None = None
    origin: float = 0.0
    raw: bool = True
    keeps_new: bool = False

    @classmethod
    def fit(
        cls, name: Name, values: pd.Series, input_spec: InputSpec, *, is_category: bool
    ) -> Self:
        """Decide what a column is."""
        if input_spec.text == "as_is":
            return cls(name, "as_is")
        found = None if is_category else kind_of(values)
        kind: Any = "number" if found == "boolean" else found
        if kind not in ("number", "date", "duration"):
            codes, spellings = _spelled(values)
            counts = pd.Series(np.bincount(codes, minlength=len(spellings)), spellings)
            missing = ["", *(NA_WORDS if input_spec.reads_words else ())]
            counts = counts.groupby(level=0).sum().drop(missing, errors="ignore")
            common = counts[counts >= MIN_ROWS_PER_CATEGORY].nlargest(input_spec.most_levels)
            if input_spec.reads_words and found == "text" and are_yes_and_no(counts.index):
                fill = float(TRUTH[counts.idxmax()]) if input_spec.impute else None
                return cls(name, "flag", fill=fill, reference_value=counts.idxmax())
            mode = common.index[0] if len(common) else None
            return cls(name, input_spec.text, levels=sorted(common.index), reference_value=mode)
        measures = cls(name, kind)._measure(values.to_frame(name), name)
        if not (known := measures[~np.isnan(measures)]).size:
            return cls(name, kind, fill=0.0 if input_spec.impute else None)
        median = float(np.median(known))
        fill = median if input_spec.impute else None
        if kind == "number":
            return cls(name, kind, fill=fill, reference_value=median, origin=_origin(known, median))
        if kind == "duration":
            return cls(name, kind, fill=fill, reference_value=str(pd.Timedelta(seconds=median)))
        moment = pd.Timestamp(round(median), unit="s").isoformat()
        parts, origin = _cyclic_parts(known, cycles=1), _origin(known, median)
        return cls(name, kind, fill=fill, reference_value=moment, parts=parts, origin=origin)

    @property
    def is_one_number(self) -> bool:
        """Whether the column is prepared as numbers that all rise with it."""
        is_derived = self.parts or self.reference_date is not None
        return self.kind not in ("category", "one_hot") and not is_derived

    def without_trend(self, values: pd.Series) -> Self:
        """Return a date as a feature that cannot tell one period of time from another."""
        seconds = self._measure(values.to_frame(self.name), self.name)
        return replace(self, raw=False, parts=_cyclic_parts(seconds[~np.isnan(seconds)], cycles=3))

    @property
    def names(self) -> list[Name]:
        """The names of the prepared columns that this one becomes."""
        if self.kind == "one_hot":
            return [f"{self.name}={level}" for level in (*self.levels, "(other)", "(empty)")]
        derived = [*self.parts, *["days before"] * (self.reference_date is not None)]
        return [*[self.name] * self.raw, *(f"{self.name} {part}" for part in derived)]

    def watched(self, frame: pd.DataFrame) -> Iterator[tuple[str, Any]]:
        """Yield what to watch for drift, by name. Dates move on by nature."""
        if self.kind in ("number", "flag", "duration", "category"):
            yield str(self.name), self.transform(frame)[0]

    def transform(self, frame: pd.DataFrame) -> list[Any]:
        """Return the values of the prepared columns."""
        match self.kind:
            case "as_is":
                values = column(frame, self.name, "The model")
                # Under pandas 2, a user's own steps expect text as objects, and NaN if missing.
                is_text = PANDAS < (3, 0) and isinstance(values.dtype, pd.StringDtype)
                return [values.to_numpy(object, na_value=np.nan) if is_text else values.array]
            case "pandas_category":
                values, levels = column(frame, self.name, "The model"), self.levels
                if self.keeps_new or not levels:
                    new = values[~values.isin(levels)].dropna().astype(object).convert_dtypes()
                    levels = [*levels, *new.unique().tolist()]
                return [pd.Categorical(values.astype(object).where(values.isin(levels)), levels)]
            case "category":
                return [pd.Categorical.from_codes(self._codes(frame), dtype=self._dtype)]
            case "one_hot":
                codes = np.asarray(self._codes(frame))
                return [(codes == code).astype(np.float64) for code in range(len(self.names))]
        measures = self._measure(frame, self.name)
        prepared = [measures - self.origin if self.origin else measures] * self.raw
        prepared += _calendar(measures, self.parts)
        if self.reference_date is not None:
            prepared.append(
                (self._measure(frame, self.reference_date) - measures) / SECONDS_PER_DAY
            )
        return prepared

    def numbers(self, rows: Any) -> list[Any]:
        """Return the prepared columns as numbers, with a category as its code."""
        return [self._codes(rows)] if self.kind == "category" else self.transform(rows)

    @cached_property
    def _dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(range(len(self.levels) + 2))

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {normalize("NFKC", level): place for place, level in enumerate(self.levels)}
        return dict.fromkeys(["", *NA_WORDS], len(self.levels) + 1) | places

    def _codes(self, rows: Any) -> Any:
        return _by_spelling(rows, self.name, self._places, len(self.levels))

    def _measure(self, rows: Any, name: Name) -> Floats:
        match self.kind:
            case "flag":
                result = np.array(_by_spelling(rows, name, TRUTH, np.nan), float)
            case "date":
                result = seconds_in(rows, name, "The model")
            case "duration":
                values = column(rows, name, "The model")
                is_arrow = isinstance(values.dtype, pd.ArrowDtype)
                durations = pd.to_timedelta(values.astype(object) if is_arrow else values)
                result = numbers(durations.dt.total_seconds())
            case _:
                result = numbers_in(rows, name, "The model")
        return self._usable(result)

    def _usable(self, result: Floats) -> Floats:
        # Learners work in float32, and some refuse what is infinite there.
        unusable = np.abs(result) > LARGEST
        if self.fill is not None:
            return np.where(unusable | np.isnan(result), self.fill, result)
        return np.where(unusable, np.nan, result) if np.count_nonzero(unusable) else result


def _origin(values: Floats, median: float) -> float:
    """Return what to take off numbers such as 20240130, so that float32 keeps them distinct."""
    if abs(median) < LARGE:
        return 0.0
    distinct, origin = np.unique(values), float(round(median))
    # The cuts between values must fit in float32 as well, so two of its 24 bits are kept spare.
    fractions, exponents = np.frexp([distinct, distinct - origin])
    plain, shifted = (
        len(np.unique(one)) for one in np.ldexp(np.round(fractions * 2**22), exponents)
    )
    return origin if shifted > 1.01 * plain else 0.0


def _calendar(seconds: Any, parts: Collection[str]) -> list[Floats]:
    if not parts:
        return []
    days = seconds // SECONDS_PER_DAY
    found = {"hour": seconds // 3600 % 24, "day_of_week": (days + 3) % 7}  # From a Thursday.
    if "day" in parts or "month" in parts:
        months = (dates := days.astype("datetime64[D]")).astype("datetime64[M]")
        found["day"] = (dates - months) / np.timedelta64(1, "D") + 1
        found["month"] = months.astype(np.int64) % 12 + 1 + 0 * days
    return [found[part] for part in parts]


def _cyclic_parts(seconds: Floats, cycles: int) -> list[str]:
    """Return the parts of a date that vary, and whose cycle the dates span ``cycles`` times."""
    days = np.ptp(seconds) / SECONDS_PER_DAY / cycles
    parts = [part for part, cycle in CYCLES.items() if days > cycle]
    return [part for part, one in zip(parts, _calendar(seconds, parts), strict=True) if np.ptp(one)]


def _by_spelling(rows: Any, name: Name, known: Mapping[str, Any], other: Any) -> Any:
    """Look up each row's spelling of a column."""
    if cells := cells_in(rows, name, ("text",)):
        return [known.get(_recent_spelling(one), other) for one in cells]
    codes, spellings = _spelled(column(rows, name, "The model"))
    return np.array([known.get(one, other) for one in spellings])[codes]


def _spelled(values: pd.Series) -> tuple[Positions, list[str]]:
    """Return each row's place in a list of spellings."""
    codes, distinct = values.astype(TEXT).array.factorize()
    return codes + 1, [*map(_spelling, [None, *distinct.tolist()])]


def _spelling(text: Any) -> str:
    """Return the one spelling of a text, which is empty for a missing value.

    Yes and yes are spelled alike. So are 7, 7.0 and "7", as a NaN turns whole numbers into floats.
    """
    return WHOLE_FLOAT.sub(r"\1", normalize("NFKC", text or "").strip().lower())


_recent_spelling = lru_cache(16_384)(_spelling)
