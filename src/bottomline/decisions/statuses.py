"""Setting aside the rows that cannot be decided, each with a status that says why."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np
import pandas as pd

from bottomline.errors import RowError
from bottomline.objectives.formulas import Formula

Result = TypeVar("Result")

DECIDED, FILTERED, ERROR = "decided", "filtered out: does not meet ", "error: "


def filter_statuses(frame: pd.DataFrame, conditions: Iterable[str]) -> pd.Series:
    """Return each row's status under a filter. A condition on an absent column cannot apply."""
    statuses, present = np.full(len(frame), DECIDED, dtype=object), {*map(str, frame.columns)}
    for formula in map(Formula, conditions):
        if present.issuperset(formula.columns):
            statuses[(statuses == DECIDED) & ~formula.holds(frame)] = FILTERED + formula.text
    return pd.Series(statuses, frame.index, dtype=object)


def on_usable_rows(
    attempt: Callable[[pd.DataFrame], Result], rows: pd.DataFrame, errors: list[RowError]
) -> Result:
    """Call a function on the rows, less those that it refuses. Its refusals go to ``errors``."""
    while True:
        try:
            return attempt(rows)
        except RowError as error:
            if not (refused := rows.index.isin(error.rows)).any():
                raise
            errors.append(error)
            rows = rows[~refused]


def with_statuses(lines: pd.DataFrame, statuses: pd.Series) -> pd.DataFrame:
    """Return a line for every row, given the ``lines`` of those that were decided."""
    decided = np.flatnonzero(statuses == DECIDED)
    if len(decided) < len(statuses):
        lines = lines.astype({"decision": object}).set_axis(decided).reindex(range(len(statuses)))
    return lines.set_axis(statuses.index).assign(status=statuses.astype("str").array)
