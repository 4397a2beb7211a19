"""Reading rows that come as dicts of plain values, without pandas.

What follows the parsing is the code of ``Policy.decide``, which takes ``PlainRows`` for a frame.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.frames import Name
from bottomline.data.plain_rows import PlainRows
from bottomline.data.scalars import NeedsParserError, parse_scalar
from bottomline.objectives.formulas import Formula
from bottomline.policy.inputs import InputReader

MAX_CACHED_HEADERS = 256
PLAIN_NUMBERS = frozenset([float, int, type(None)])


class _Header(NamedTuple):
    """What takes the numbers out of a row with certain keys, and the key of each other column."""

    numbers: Callable[[Any], tuple[Any, ...]]
    others: list[tuple[ColumnSchema, Hashable]]


class DictReader:
    """Parses the rows that it can, and leaves every other, and every error, to a ``Parser``.

    Rows must meet the ``conditions``. They may leave out the columns that are ``also`` read.
    """

    def __init__(
        self, reader: InputReader, conditions: Sequence[str], also: Sequence[ColumnSchema] = ()
    ) -> None:
        self._reader = replace(reader, past=None, tables=None)
        self._conditions = [*map(Formula, conditions)]
        self._required, known = reader.columns(conditions), reader.schema.columns
        columns = {one.name: one for one in also}
        columns |= {name: known.get(name, ColumnSchema(name, "other")) for name in self._required}
        self._numbers = [one for one in columns.values() if one.kind == "number"]
        self._others = [one for one in columns.values() if one.kind != "number"]
        self._kinds = {one.name: one.kind for one in (*self._numbers, *self._others)}
        self._optional = columns.keys() - {*self._required}
        self._is_checked = any(one.unit == "%" for one in self._numbers)
        self._header = lru_cache(MAX_CACHED_HEADERS)(self._match)
        # A user's own code, and the estimates of payoffs, may read any column.
        reads_all = reader.optional_columns or reader.problem.payoff_model
        are_known = all(columns[name].kind != "other" for name in self._required)
        self._is_supported = reader.predictor.takes_matrix and are_known and not reads_all

    def parse(self, rows: Sequence[Mapping[Any, Any]]) -> PlainRows:
        """Return the rows as a parser would, or raise ``NeedsParserError``."""
        if not self._is_supported:
            raise NeedsParserError
        columns = zip(*map(self._values, rows), strict=True)
        cells: dict[Name, Any] = dict(zip(self._kinds, columns, strict=True))
        for name in (name for name in self._optional if cells[name].count(None) == len(rows)):
            del cells[name]
        parsed = PlainRows(cells, self._kinds, len(rows))
        if not all(condition.is_true(parsed).all() for condition in self._conditions):
            raise NeedsParserError
        if self._is_checked:
            self._reader.column_check().check_each(parsed)
        return parsed

    def _values(self, row: Mapping[Any, Any]) -> tuple[Any, ...]:
        take_numbers, others = self._header(*row)
        numbers = take_numbers(row)
        if not PLAIN_NUMBERS.issuperset(map(type, numbers)):
            numbers = tuple(map(parse_scalar, self._numbers, numbers))
        return *numbers, *[parse_scalar(column, row.get(key)) for column, key in others]

    def _match(self, *keys: Hashable) -> _Header:
        places = pd.DataFrame([dict(zip(keys, range(len(keys)), strict=True))])
        named = self._reader.named(places, self._kinds)
        found: dict[Name, Any] = {
            name: keys[named[name].item()] for name in self._kinds if name in named
        }
        if not found.keys() >= {*self._required}:
            raise NeedsParserError
        absent = object()
        own = [found.get(one.name, absent) for one in self._numbers]
        take: Any = itemgetter(*own) if own[1:] and absent not in own else None
        others = [(one, found.get(one.name, absent)) for one in self._others]
        return _Header(take or (lambda row: tuple(map(row.get, own))), others)
