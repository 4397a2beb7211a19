"""A user's feature nodes, which must give a row the same values alone as in the table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.columns import Columns
from bottomline.data.frames import numbers
from bottomline.errors import InputError

ROWS_TRIED_ALONE = 5


class Features(NamedTuple):
    """A user's function from rows to the same rows with more columns, and a digest of its code."""

    function: Callable[[pd.DataFrame], pd.DataFrame]
    digest: str

    def compute(self, rows: pd.DataFrame, columns: Columns) -> pd.DataFrame:
        """Return the new columns for parsed rows."""
        rows = columns.known(rows)
        try:
            return _new_columns(rows, self.function(rows.copy()))
        except KeyError as error:
            raise InputError(
                f"The feature nodes read {error}, which these rows lack. Add that column."
            ) from error

    def checked(self, rows: pd.DataFrame, result: Any, columns: Columns) -> pd.DataFrame:
        """Return the new columns of a ``result``, unless a row's values depend on other rows."""
        new = _new_columns(columns.known(rows), result)
        if taken := [name for name in new if name in rows]:
            raise InputError(f"The table already has a column {taken[0]!r}. Rename the feature.")
        for place in np.linspace(0, len(rows) - 1, ROWS_TRIED_ALONE, dtype=int):
            alone = self.compute(rows.iloc[[place]], columns)
            for name, values in new.iloc[[place]].items():
                if name not in alone or not _are_close(values, alone[name]):
                    raise InputError(
                        f"The feature {name!r} of row {place} changes when that row is alone, so "
                        "scoring would not give what training did. Compute it from one row only."
                    )
        return new


def _new_columns(rows: pd.DataFrame, result: Any) -> pd.DataFrame:
    """Return the columns that feature nodes added. They may change nothing else."""
    if not isinstance(result, pd.DataFrame) or not result.index.equals(rows.index):
        raise InputError(
            "The feature nodes must return a DataFrame of the same rows, with the same index. To "
            "leave rows out, use `data.filter`."
        )
    if changed := [name for name in rows if not rows[name].equals(result.get(name))]:
        raise InputError(
            f"The feature nodes change or drop the column {changed[0]!r}. Add a column under a "
            "new name instead, and list the old one in `data.ignore`."
        )
    return result.drop(columns=rows.columns).rename(columns=str)


def _are_close(one: pd.Series, other: pd.Series) -> bool:
    if kind_of(one) == kind_of(other) == "number":
        return bool(np.allclose(numbers(one), numbers(other), equal_nan=True))
    return bool(one.dropna().tolist() == other.dropna().tolist())
