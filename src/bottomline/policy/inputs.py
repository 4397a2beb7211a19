"""Reading new rows as a policy's training rows were read, and setting aside any that cannot be."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import TEXT, Name
from bottomline.data.schema import ColumnCheck, Schema
from bottomline.data.spelling import with_names
from bottomline.errors import RowError
from bottomline.objectives.formulas import Formula
from bottomline.objectives.registry import describe_objective
from bottomline.policy.problem import DecisionProblem

Result = TypeVar("Result")

DECIDED, FILTERED, ERROR = "decided", "filtered out: does not meet ", "error: "


@dataclass(frozen=True)
class InputReader:
    """Parses the columns that a policy reads. ``features`` are those that its models see."""

    schema: Schema
    problem: DecisionProblem
    features: list[Name]

    def columns(self, conditions: Iterable[str] = ()) -> list[Name]:
        """Return the columns that the models, the payoffs and any ``conditions`` read."""
        filtered = (name for one in conditions for name in Formula(one).columns)
        by_text = {str(name): name for name in self.schema.columns}
        read = sorted({*self.problem.known_payoff_columns, *filtered})
        return [*dict.fromkeys([*self.features, *(by_text.get(name, name) for name in read)])]

    @property
    def optional_columns(self) -> list[Name]:
        """The columns that a user's own objective may read."""
        return [] if describe_objective(self.problem.objective) else [*self.schema.columns]

    def parse(
        self, X: Any, required: Collection[Name], optional: Iterable[Name] = ()
    ) -> pd.DataFrame:
        """Return ``X`` with the schema's names, and these columns parsed by it."""
        frame = self.schema.name_columns(X, optional=self.problem.known_after)
        rest = {*optional, *self.optional_columns}.difference(required)
        return self.schema.parser([*required, *rest]).parse(with_names(frame, required), rest)

    def checked(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return parsed rows, unless a column no longer means what it meant in training."""
        check = ColumnCheck(self.schema, self.features, self.columns())
        check.add(frame)
        check.check()
        return frame

    def dataset(
        self, X: Any, y: Any, sample_weight: Any = None, also: Collection[Name] = ()
    ) -> Dataset:
        """Parse rows, and line them up with their outcomes.

        Columns that the policy does not read are parsed if they can be, and so are those that
        it never saw but that are named in ``also``.
        """
        frame = with_names(
            self.parse(X, self.columns(self.schema.filter), self.schema.columns), also
        )
        if new := [name for name in also if name in frame and name not in self.schema.columns]:
            frame = frame.copy(deep=False)
            frame[new] = Schema.infer(frame[new], unused=new)[1]
        return Dataset.from_xy(self.checked(frame), self.problem.labels.encode(y), sample_weight)


def filter_statuses(frame: pd.DataFrame, conditions: Iterable[str]) -> pd.Series:
    """Return each row's status under a filter. A condition on an absent column cannot apply."""
    statuses, present = np.full(len(frame), DECIDED, dtype=object), {*map(str, frame.columns)}
    for formula in map(Formula, conditions):
        if present.issuperset(formula.columns):
            statuses[(statuses == DECIDED) & ~formula.is_true(frame)] = FILTERED + formula.text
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
    return lines.set_axis(statuses.index).assign(status=statuses.astype(TEXT).array)
