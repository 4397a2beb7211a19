"""Turning a user's columns into a learner's: decided at fit, recorded, and replayed after."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, Positions, as_frame, column, gaps, numbers
from bottomline.errors import InputError, hint

Name = str | int

# A level must recur to be kept, so that a policy never lists identifiers.
FEWEST_ROWS_A_LEVEL = 2
LARGEST = float(np.finfo(np.float32).max)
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
    """What was learned about one column."""

    name: Name
    kind: Literal["number", "date", "duration", "category", "one_hot", "as_is"]
    levels: list[str] = field(default_factory=list)
    fill: float | None = None

    @classmethod
    def learn(cls, name: Name, values: pd.Series, needs: Needs, *, is_category: bool) -> Self:
        """Decide what a column is."""
        if needs.text == "as_is":
            return cls(name, "as_is")
        kind = None if is_category else _measured_as(values)
        if kind is None:
            codes, spellings = _spelled(values)
            counts = pd.Series(np.bincount(codes, minlength=len(spellings)), spellings)
            counts = counts.groupby(level=0).sum().drop("", errors="ignore")
            common = counts[counts >= FEWEST_ROWS_A_LEVEL].nlargest(needs.most_levels)
            return cls(name, needs.text, levels=sorted(common.index))
        if not needs.fill_gaps:
            return cls(name, kind)
        median = pd.Series(cls(name, kind)._measure(values)).median()
        return cls(name, kind, fill=0.0 if np.isnan(median) else float(median))

    def prepare(self, values: pd.Series) -> list[tuple[Name, Any]]:
        """Return the prepared columns that this one becomes, each with its name."""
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
        return [(self.name, self._measure(values))]

    @cached_property
    def _dtype(self) -> pd.CategoricalDtype:
        return pd.CategoricalDtype(range(len(self.levels) + 2))

    @cached_property
    def _places(self) -> dict[str, int]:
        return {level: place for place, level in enumerate(self.levels)}

    def _codes(self, values: pd.Series) -> Positions:
        (codes, spellings), places = _spelled(values), self._places
        if pd.api.types.is_numeric_dtype(values):
            # pandas reads the code 01234 as the number 1234.
            places = {level.lstrip("0") or "0": place for level, place in places.items()} | places
        other, empty = len(self.levels), len(self.levels) + 1
        return np.array([places.get(text, other) if text else empty for text in spellings])[codes]

    def _measure(self, values: pd.Series) -> Floats:
        result = numbers(values if self.kind == "number" else self._seconds(values))
        # Learners work in float32, and some refuse what is infinite there.
        unusable = np.abs(result) > LARGEST
        if self.fill is not None:
            return np.where(unusable | np.isnan(result), self.fill, result)
        return np.where(unusable, np.nan, result) if unusable.any() else result

    def _seconds(self, values: pd.Series) -> pd.Series:
        try:
            if self.kind == "duration":
                return pd.to_timedelta(values).dt.total_seconds()
            moments = pd.to_datetime(values, utc=True, format="ISO8601")
        except (ValueError, TypeError) as error:
            raise InputError(
                f"Column {self.name!r} held a {self.kind} in training, and now does not. "
                "Convert it with pandas first."
            ) from error
        return (moments - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


@dataclass(frozen=True)
class Preparation:
    """The columns that a policy was trained on, and how those that its models see are prepared."""

    columns: list[Name]
    features: list[Feature]
    plain_names: bool = False

    @classmethod
    def learn(cls, frame: pd.DataFrame, ignore: Collection[Name], needs: Needs) -> Self:
        """Decide about each column that is not ignored."""
        columns = frame.columns.tolist()
        if odd := [name for name in columns if not isinstance(name, str | int)]:
            raise InputError(f"A column is named {odd[0]!r}. Name it with text or a whole number.")
        if unknown := [name for name in ignore if name not in columns]:
            raise InputError(
                f"`ignore` names {unknown[0]!r}, which is not a column. {hint(unknown[0], columns)}"
            )
        seen = [name for name in columns if name not in ignore]
        if not seen:
            raise InputError("No column is left to learn from. Add some, or ignore fewer.")
        features = [
            Feature.learn(
                name, frame[name], needs, is_category=bool({name, place} & {*needs.categories})
            )
            for place, name in enumerate(seen)
        ]
        return cls(columns, features, needs.plain_names)

    def name_columns(self, X: Any, optional: Collection[Name] = ()) -> pd.DataFrame:
        """Return ``X`` as a frame. Columns match by name or, where one side has none, by place.

        The ``optional`` columns may be left out, but by place only all together.
        """
        frame, needed = as_frame(X), [name for name in self.columns if name not in optional]
        unnamed = not isinstance(X, pd.DataFrame) or _are_places(frame.columns.tolist())
        if not unnamed and not _are_places(self.columns):
            return frame
        if isinstance(X, pd.DataFrame) and {*needed} <= {*frame.columns}:
            return frame
        if frame.shape[1] == len(needed):
            return frame.set_axis(needed, axis="columns")
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"X has {frame.shape[1]} features, but BayesSearchCV is expecting "
                f"{len(self.columns)} features as input. Pass the columns that it was fitted on."
            )
        return frame.set_axis(self.columns, axis="columns")

    def apply(self, frame: pd.DataFrame) -> Any:
        """Return what the models take: a frame, or an array if they were given one of numbers."""
        names, arrays = zip(
            *(
                prepared
                for feature in self.features
                for prepared in feature.prepare(column(frame, feature.name, "The model"))
            ),
            strict=True,
        )
        spelled = [re.sub(r"\W", "_", str(name)) if self.plain_names else name for name in names]
        # Boosters only read, so they share the user's columns and a large table is not held twice.
        prepared = dict(zip(_distinct(spelled), arrays, strict=True))
        table = pd.DataFrame(prepared, copy=not self.plain_names)
        if _are_places(self.columns) and table.select_dtypes("category").columns.empty:
            return table.to_numpy()
        return table


def as_names(given: Any) -> tuple[Name, ...]:
    """Return a list of columns, of which the user may have given one alone, or none."""
    if given is None:
        return ()
    return (given,) if isinstance(given, str | int) else tuple(pd.Index(list(given)).tolist())


def _measured_as(values: pd.Series) -> Literal["number", "date", "duration"] | None:
    """Say what kind of quantity a column holds, or None if it holds categories."""
    found = pd.api.types.infer_dtype(values, skipna=True)
    if found in NUMERIC:
        return "number"
    if found in {"datetime64", "datetime", "date"}:
        return "date"
    if found in {"timedelta64", "timedelta"}:
        return "duration"
    return "number" if found != "categorical" and _are_amounts_read_as_text(values) else None


def _are_amounts_read_as_text(values: pd.Series) -> bool:
    """Spot decimals that became text, as one cell of spaces makes them. Digits alone are codes."""
    text = pd.Series(values[~gaps(values)].astype("str").unique())
    all_numbers = pd.to_numeric(text, errors="coerce").notna().all()
    has_blanks = (gaps(values) & values.notna()).any()
    return bool(all_numbers and (has_blanks or text.str.contains(".", regex=False).any()))


def _spelled(values: pd.Series) -> tuple[Positions, list[str]]:
    """Return each row's place in a list of spellings, in which a gap is the empty text.

    7, 7.0 and "7" are spelt alike, as a gap turns whole numbers into floats.
    """
    codes, distinct = (values if values.dtype == "str" else values.astype("str")).array.factorize()
    return codes + 1, ["", *(WHOLE_FLOAT.sub(r"\1", text.strip()) for text in distinct.tolist())]


def _are_places(names: list[Any]) -> bool:
    return names == list(range(len(names)))


def _distinct(names: list[Name]) -> list[Name]:
    """Tell repeated names apart. scikit-learn also refuses a mix of text and numbers."""
    as_text = any(isinstance(name, str) for name in names)
    taken: dict[Name, None] = {}
    for name in names:
        unique = str(name) if as_text else name
        while unique in taken:
            unique = f"{unique}_"
        taken[unique] = None
    return list(taken)
