"""A few parsed rows as Python's own values. A frame takes longer to make than a decision does."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import Kind
from bottomline.data.dates import epoch_seconds, seconds_of
from bottomline.data.frames import FILL_IT_IN, TEXT, Floats, Name, amounts, column, numbers

NUMBERS = ("number", "boolean")


class PlainRows:
    """Stands in for a parsed frame, which it becomes wherever code asks more of it.

    ``cells`` has each column's values, with None for a missing one. Those of a column that is not
    in ``kinds`` are numbers.
    """

    def __init__(
        self, cells: dict[Name, Sequence[Any]], kinds: Mapping[Name, Kind], size: int
    ) -> None:
        self.cells, self.kinds, self._size = cells, kinds, size
        self.has_text_names = int not in map(type, kinds)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Name]:
        return iter(self.cells)

    def __contains__(self, name: Any) -> bool:
        return name in self.cells

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str | int):
            return self.frame[key]
        return series_of(self.cells[key], self.kinds.get(key, "number"), key)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.frame, name)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The same rows in pandas."""
        return pd.DataFrame({name: self[name] for name in self.cells}, range(self._size))

    @property
    def index(self) -> pd.Index:
        """The rows' numbers."""
        return pd.RangeIndex(self._size)

    def take(self, places: Sequence[int]) -> "PlainRows":
        """Return the rows at these positions."""
        cells: Any = {name: [one[at] for at in places] for name, one in self.cells.items()}
        return PlainRows(cells, self.kinds, len(places))

    def drop(self, *, columns: Collection[Name]) -> "PlainRows":
        """Return the rows without some columns."""
        cells = {name: one for name, one in self.cells.items() if name not in columns}
        return PlainRows(cells, self.kinds, self._size)

    def joined(self, cells: Mapping[Name, Sequence[Any]], kinds: Any = None) -> "PlainRows":
        """Return the rows with more columns, and the ``kinds`` of any that are no numbers."""
        kinds = {**self.kinds, **kinds} if kinds else self.kinds
        return PlainRows({**self.cells, **cells}, kinds, self._size)


def series_of(cells: Sequence[Any], kind: Kind, name: Name) -> pd.Series:
    """Return plain values as the column that a parser would have made of them."""
    types = {"text": TEXT, "date": "datetime64[us]"}
    if kind not in types:
        return pd.Series(np.array(cells, np.float64 if None in cells else None), name=name)
    return pd.Series(cells, dtype=types[kind], name=name)


def cells_in(rows: Any, name: Name, kinds: Collection[str]) -> Sequence[Any] | None:
    """Return a column's plain values, if the rows have those and they are of one of these kinds."""
    is_plain = type(rows) is PlainRows and rows.kinds.get(name, "number") in kinds
    return rows.cells.get(name) if is_plain else None


def numbers_in(rows: Any, name: Name, user: str) -> Floats:
    """Return the ``numbers`` of a column that the ``user`` needs."""
    cells = cells_in(rows, name, NUMBERS)
    return np.array(cells, np.float64) if cells else numbers(column(rows, name, user))


def amounts_in(rows: Any, name: Name, user: str, advice: str = FILL_IT_IN) -> Floats:
    """Return the ``amounts`` of a column that the ``user`` needs."""
    cells = cells_in(rows, name, NUMBERS)
    if cells and None not in cells and math.isfinite(sum(cells)):
        return np.array(cells, np.float64)
    return amounts(column(rows, name, user), advice)


def seconds_in(rows: Any, name: Name, user: str) -> Floats:
    """Return the ``seconds_of`` a column that the ``user`` needs."""
    if cells := cells_in(rows, name, ("date",)):
        return epoch_seconds(np.array(cells, "datetime64[us]"))
    return seconds_of(column(rows, name, user))


def block_of(rows: Any, block: slice) -> Any:
    """Return a run of rows, which is often all of them."""
    return rows if not block.start and block.stop >= len(rows) else rows.iloc[block]


def named_as_text(rows: Any) -> Any:
    """Return rows whose columns' names are all text, as formulas know no others."""
    if type(rows) is PlainRows:
        return rows if rows.has_text_names else rows.frame.rename(columns=str)
    return rows if rows.columns.inferred_type == "string" else rows.rename(columns=str)
