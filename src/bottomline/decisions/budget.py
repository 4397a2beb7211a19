"""A budget: hard totals for a batch, or for each group of its rows, such as a team's or a day's."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.dates import SECONDS_PER_DAY, seconds_of
from bottomline.data.frames import (
    Floats,
    Name,
    Positions,
    as_names,
    column,
    identities,
    name_rows,
)
from bottomline.data.parsing import Parser
from bottomline.data.schema import Schema
from bottomline.data.spelling import with_names
from bottomline.errors import InputError, RowError
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import as_payoff

# In ``per``, this names a column if there is one, and otherwise the day of the rows' time.
DAY = "day"
# A total that no group can use up.
UNLIMITED = 1e18
Keys = NDArray[np.uint64]


class Capacity(NamedTuple):
    """Each row's group, and what that group may use of each of a budget's totals."""

    groups: Keys
    totals: Floats

    def by_group(self) -> tuple[Positions, Floats]:
        """Return the number of each row's group, counted from 0, and the totals by group."""
        codes, distinct = pd.factorize(self.groups)
        totals = np.zeros((len(distinct), self.totals.shape[1]))
        totals[codes] = self.totals
        if (differs := (totals[codes] != self.totals).any(axis=1)).any():
            one, other = self.totals[differs][0], totals[codes[differs][0]]
            raise InputError(
                f"The budget is {one[one != other][0]:g} in one row and {other[one != other][0]:g} "
                "in another of the same group. Give a group's rows the same total, or name the "
                "columns that tell the groups apart in `per`."
            )
        return codes, totals


@dataclass(frozen=True)
class BatchBudget:
    """The ``totals`` hold for each group of rows that agree in the columns ``per``.

    ``time`` is the policy's column of dates, if it has one. Letter case tells groups apart only in
    the columns that it knows for ``ids``. A budget ``is_strict`` if it is an error that the rows'
    least spends or quantities exceed it. That is not so if business rules, or earlier batches, may
    have used it up.
    """

    totals: tuple[Constraint, ...]
    per: tuple[Name, ...] = ()
    time: Name | None = None
    ids: tuple[Name | None, ...] = ()
    is_strict: bool = True

    @staticmethod
    def columns_of(given: Any, per: Any) -> list[Name]:
        """Return the columns that a user's budget may read."""
        amounts = given.values() if hasattr(given, "values") else [given]
        formulas = (as_payoff("The budget", one) for one in amounts if isinstance(one, str))
        return [*dict.fromkeys([*as_names(per), *(n for one in formulas for n in one.columns)])]

    @property
    def columns(self) -> list[Name]:
        """The columns that the budget reads, if the rows have them."""
        amounts = {one: one.column for one in self.totals}
        return self.columns_of(amounts, [*self.per, *as_names(self.time) * (DAY in self.per)])

    def parsed(self, cells: pd.DataFrame, schema: Schema, done: Collection[Name]) -> pd.DataFrame:
        """Parse its columns, but for those that are ``done``."""
        names = [name for name in self.columns if name not in done]
        cells = with_names(cells, names)
        found = (self.schema_of(cells[name], schema) for name in names if name in cells)
        return Parser(filter(None, found)).parse(cells)

    def schema_of(self, cells: pd.Series, schema: Schema) -> ColumnSchema | None:
        """Return how to parse one of its columns. A new one of ``per`` is parsed only if dates."""
        if (known := schema.columns.get(cells.name)) and known.kind != "other":
            return known
        own = ColumnSchema.infer(cells.name, cells, plain=True)
        return None if cells.name in self.per and own.kind != "date" else own

    def keys(self, frame: pd.DataFrame) -> dict[Name, Keys]:
        """Return a number for each row's value in each column of ``per``. Dates count by day.

        The first column that gives the rows' day comes under the name ``DAY``. If nothing gives it,
        the rows are all of one day.
        """
        keys: dict[Name, Keys] = {}
        for name in sorted(self.per, key=lambda one: (one != DAY, str(one))):
            source = self.time if name == DAY and name not in frame else name
            if source is None:
                continue
            values = column(frame, source, "`per`")
            is_date = kind_of(values) == "date"
            own = day_keys(seconds_of(values)) if is_date else self._keys_of(values)
            if not own.all():
                raise RowError(
                    f"Column {source!r} of `per` is empty in {name_rows(frame.index, own == 0)}, "
                    "so it is unclear whose budget that uses. Fill it in.",
                    frame.index[own == 0],
                    f"{source} is empty",
                )
            is_day = DAY not in keys and (is_date or name == self.time)
            keys[DAY if is_day else name] = own
        return keys

    def _keys_of(self, values: pd.Series) -> Keys:
        if values.dtype.kind == "f" and (values % 1).any():
            raise InputError(
                f"Column {values.name!r} of `per` holds fractions, such as "
                f"{values[values % 1 > 0].iloc[0]:.12g}, so it names no groups. If those are a "
                "spreadsheet's times, convert them to dates."
            )
        return identities(values, caseless=values.name not in self.ids)

    def capacity(self, frame: pd.DataFrame) -> Capacity:
        """Return the groups of some parsed rows, with their totals."""
        totals = np.column_stack([_amounts(one, frame) for one in self.totals])
        return Capacity(group_keys([*self.keys(frame).values()], len(frame)), totals)


def day_keys(seconds: Floats) -> Keys:
    """Return the ``identities`` of the days of some times."""
    return identities(pd.Series(seconds // SECONDS_PER_DAY))


def group_keys(keys: Sequence[Keys], rows: int) -> Keys:
    """Return one number for each combination of some keys."""
    groups = np.zeros(rows, np.uint64)
    for own in keys:
        groups = pd.util.hash_array(groups + own)
    return groups


def _amounts(total: Constraint, frame: pd.DataFrame) -> Floats:
    if total.column is None:
        return np.full(len(frame), float(total.bound))
    formula = as_payoff("The budget", total.column)
    for name in formula.columns:
        column(frame.rename(columns=str), name, "The budget")
    if (is_wrong := ~((amounts := formula.where_known(frame)) >= 0) | np.isinf(amounts)).any():
        raise RowError(
            f"The budget {total.column!r} is empty or negative in "
            f"{name_rows(frame.index, is_wrong)}. Give a number, 0 or more.",
            frame.index[is_wrong],
            "the budget is empty or negative",
        )
    return amounts
