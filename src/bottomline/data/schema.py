"""The input schema: learned from the training rows, stored in the policy, applied to all rows."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.columns import ColumnSchema, kind_of
from bottomline.data.frames import Flags, Floats, Name, are_positions, as_frame, is_missing, numbers
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.errors import InputError, listing

# With fewer rows, all of them may be new or empty by chance.
MIN_ROWS_ALL_NEW, MANY_ROWS, FEW_CATEGORIES = 20, 100, 10
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Schema:
    """How each column of the training table is read, and the filter that chose its rows."""

    columns: Mapping[Name, ColumnSchema] = field(default_factory=dict)
    filter: tuple[str, ...] = ()

    @classmethod
    def infer(
        cls,
        table: pd.DataFrame,
        set_formats: Mapping[str, str | None] | None = None,
        *,
        text: Collection[Name] = (),
        verbatim: Collection[Name] = (),
        plain: Collection[Name] = (),
        unused: Collection[Name] = (),
    ) -> tuple[Self, pd.DataFrame]:
        """Learn the schema of a table, and parse the table by it.

        ``text`` columns are categories whatever they look like. ``verbatim`` ones go to a user's
        own encoder. The numbers of ``plain`` ones are never taken for dates. Nothing is known to
        read the ``unused`` ones, so they may hold anything, and none of their values is stored.
        """
        inferred = (
            ColumnSchema(name, "text", case="verbatim" if name in verbatim else "unified")
            if name in text
            else ColumnSchema.infer(name, values, verbatim=name in verbatim, plain=name in plain)
            for name, values in table.items()
        )
        parser = Parser(inferred, set_formats)
        parsed, columns = parser.parse(table, optional=unused), {}
        for name, values in parsed.items():
            column = parser.column(name)
            if name in unused and kind_of(values) != column.kind:
                column = ColumnSchema(name, "text")
            columns[name] = column
            if name not in unused or column.kind != "text":
                columns[name] = column.describing(values)
        categorical = (one for one in columns.values() if one.categories)
        return cls(columns), Parser(categorical).parse(parsed)

    def with_formats(self, formats: Mapping[Name, Mapping[str, str | None]]) -> Self:
        """Return the schema with the formats and units of the file that its rows were read from."""
        columns = {
            name: replace(one, format=formats[name]["format"], unit=formats[name]["unit"])
            for name, one in self.columns.items()
            if name in formats
        }
        return replace(self, columns={**self.columns, **columns})

    def allowing_new(self, names: Collection[Name]) -> Self:
        """Expect new categories in these columns, and missing values in any number."""
        opened = {name: replace(self.columns[name], closed=False, complete=False) for name in names}
        return replace(self, columns={**self.columns, **opened})

    def with_own_categories(self, table: pd.DataFrame, rows: Flags) -> list[Name]:
        """Return the columns in which the marked rows often have categories that no other has."""
        closed = [name for name, one in self.columns.items() if one.closed and rows.any()]
        known = {name: table[name][rows].isin(table[name][~rows].unique()) for name in closed}
        return [name for name in closed if known[name].mean() < NEARLY_ALL]

    def name_columns(self, X: Any, optional: Collection[Name] = ()) -> pd.DataFrame:
        """Return ``X`` as a frame. Columns match by name or, where one side has none, by position.

        The ``optional`` columns may be left out, but by position only all together.
        """
        frame, names = as_frame(X), [*self.columns]
        needed = [name for name in names if name not in optional]
        named = with_names(frame, names)
        by_name = not are_positions(frame.columns.tolist()) and not are_positions(names)
        if by_name or (hasattr(X, "columns") and {*needed} <= {*named.columns}):
            return named
        if frame.shape[1] == len(needed):
            return frame.set_axis(needed, axis="columns")
        if frame.shape[1] != len(names):
            raise InputError(
                f"X has {frame.shape[1]} features, but BayesSearchCV is expecting "
                f"{len(names)} features as input. Pass the columns that it was fitted on."
            )
        return frame.set_axis(names, axis="columns")

    def parser(
        self, names: Collection[Name], set_formats: Mapping[str, str | None] | None = None
    ) -> Parser:
        """Return a parser of these columns, for one table."""
        wanted = {*names}
        return Parser((one for name, one in self.columns.items() if name in wanted), set_formats)


class ColumnCheck:
    """Finds a column that no longer means what it meant in training, which no one cell shows."""

    def __init__(
        self,
        schema: Schema,
        features: Collection[Name],
        read: Collection[Name],
        is_in_range: Callable[[Floats], Flags] | None = None,
    ) -> None:
        """Watch the models' ``features``, and any percentages among the columns ``read``.

        If the one feature is a score, ``is_in_range`` marks those on the scale that it had.
        """
        features, read, self._is_in_range = {*features}, {*read}, is_in_range
        self._columns = [
            one
            for name, one in schema.columns.items()
            if (name in features and (one.complete or one.closed or is_in_range))
            or (name in read and one.unit == "%")
        ]
        self._rows = 0
        self._filled: Counter[Name] = Counter()
        self._odd: Counter[Name] = Counter()
        self._usual: Counter[Name] = Counter()
        self._examples: dict[Name, Any] = {}

    @property
    def columns_one_row_can_fail(self) -> list[Name]:
        """The percentages, as it takes many rows to show any other change."""
        return [one.name for one in self._columns if one.unit == "%"]

    def add(self, table: pd.DataFrame) -> None:
        """Take in parsed rows."""
        self._rows += len(table)
        for column in (one for one in self._columns if one.name in table):
            values = table[column.name]
            filled = ~is_missing(values) if column.kind == "text" else values.notna().to_numpy()
            if column.closed:
                found = values[filled].unique()
                new = [one for one in found if column.known.find(str(one)) is None]
                odd = values.isin(new).to_numpy()
                self._usual[column.name] += int((values == column.categories[0]).sum())
            elif column.unit == "%":
                sizes = np.abs(numbers(values))
                filled, odd = sizes > 0, sizes > 2 * (column.scale or 0.5)
            elif self._is_in_range:
                odd = filled & ~self._is_in_range(numbers(values))
            else:
                odd = np.zeros(len(values), dtype=bool)
            self._filled[column.name] += int(filled.sum())
            self._odd[column.name] += int(odd.sum())
            if odd.any():
                self._examples.setdefault(column.name, values[odd].tolist()[0])

    def check(self) -> None:
        """Raise ``InputError`` if a column of the rows so far has changed its meaning."""
        for column in (one for one in self._columns if one.name in self._filled):
            name = column.name
            filled, odd, example = self._filled[name], self._odd[name], self._examples.get(name)
            # New values have taken the place of the most frequent of a few categories.
            is_renamed = filled >= MANY_ROWS and odd >= filled / 4 and not self._usual[name]
            is_renamed &= len(column.categories) <= FEW_CATEGORIES and column.case != "lower"
            is_all_new = filled >= MIN_ROWS_ALL_NEW and odd >= NEARLY_ALL * filled
            if column.unit == "%":
                if odd > filled / 2:
                    raise InputError(
                        f"Column {name!r} held percentages in training, and now holds numbers "
                        f"such as {example:g}, far above any of those. Write 6% or 0.06."
                    )
            elif self._is_in_range and filled >= MANY_ROWS and odd >= NEARLY_ALL * filled:
                raise InputError(
                    f"In column {name!r}, {odd:,} of {filled:,} scores, such as {example:g}, are "
                    "outside the range that the policy was fitted on. Convert them to that scale."
                )
            elif column.closed and (is_all_new or is_renamed):
                raise InputError(
                    f"In column {name!r}, {odd:,} of {filled:,} values are new, such as "
                    f"{example!r}. Training had {listing(column.categories, 4)}. Use those "
                    "categories or, if new ones are expected, list the column in `confirmed`."
                )
            elif column.complete and self._rows >= MANY_ROWS and not filled:
                raise InputError(
                    f"Column {name!r} is empty in all {self._rows:,} rows, and never was in "
                    "training. Fill it in or, if that is expected, list it in `confirmed`."
                )


def set_formats(decimal: str | None, day_first: bool | None) -> dict[str, str | None]:
    """Return the formats that the settings of these names ask for, by kind of column."""
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` is {decimal!r}. Give '.' or ','.")
    if day_first not in (None, True, False):
        raise InputError(f"`day_first` is {day_first!r}. Give True or False.")
    return {"number": decimal, "date": None if day_first is None else ("month", "day")[day_first]}
