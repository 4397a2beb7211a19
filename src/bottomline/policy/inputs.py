"""Reading new rows as a policy's training rows were read, and setting aside any that cannot be."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bottomline.data.column_check import ColumnCheck
from bottomline.data.dataset import Dataset, check_same_order
from bottomline.data.frames import TEXT, Codes, Name, named_in
from bottomline.data.related import check_given
from bottomline.data.schema import Schema
from bottomline.data.spelling import name_key, with_names
from bottomline.errors import InputError, RowError, listing
from bottomline.features.related.rows import RelatedRows
from bottomline.models.score_column import ScoreColumn
from bottomline.objectives.formulas import Formula
from bottomline.objectives.registry import describe_objective
from bottomline.policy.history import PastRows
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor

Result = TypeVar("Result")

DECIDED, FILTERED, ERROR = "decided", "filtered out: does not meet ", "error: "


@dataclass(frozen=True)
class InputReader:
    """Parses the columns that a policy reads."""

    schema: Schema
    problem: DecisionProblem
    predictor: Predictor
    past: PastRows | None = None
    tables: RelatedRows | None = None
    # The columns by which the rule breaks ties under a constraint.
    tie_columns: tuple[Name, ...] = ()

    @property
    def features(self) -> list[Name]:
        """The columns that the models' features are made from."""
        return self.predictor.features.needed

    def columns(self, conditions: Iterable[str] = ()) -> list[Name]:
        """Return the columns that the models, the payoffs, the rules or any ``conditions`` read."""
        filtered = (name for one in conditions for name in Formula(one).columns)
        by_text = {str(name): name for name in self.schema.columns}
        read = sorted({*self.problem.known_payoff_columns, *self.problem.rule_columns, *filtered})
        own = [*self.features, *self.tie_columns]
        return [*dict.fromkeys([*own, *(by_text.get(name, name) for name in read)])]

    @property
    def optional_columns(self) -> list[Name]:
        """The columns that a user's own objective may read."""
        return [] if describe_objective(self.problem.objective) else [*self.schema.columns]

    def parse(
        self, X: Any, required: Collection[Name], optional: Iterable[Name] = ()
    ) -> pd.DataFrame:
        """Return ``X`` with the schema's names, and these columns parsed by it."""
        rest = {*optional, *self.optional_columns}.difference(required)
        return self.schema.parser([*required, *rest]).parse(self.named(X, required), rest)

    def named(self, X: Any, required: Collection[Name]) -> pd.DataFrame:
        """Return ``X`` as a frame, with the schema's names and the ``required`` ones."""
        return with_names(self.schema.name_columns(X, self.problem.unknown_columns), required)

    def column_check(
        self,
        confirmed: Collection[Name] = (),
        conditions: Iterable[str] = (),
        also: Iterable[Name] = (),
    ) -> ColumnCheck:
        """Return the check that each column, unless ``confirmed``, has kept its meaning."""
        model = self.predictor.ensemble.models[0]
        scores = self.predictor.features.doubted() if model.learner is ScoreColumn else ()
        is_in_range = dict.fromkeys(scores, partial(ScoreColumn.is_in_range, model.fitted))
        clock = self.predictor.features.clock
        moving = [*confirmed, *([clock.time] if clock else ())]
        schema = self.schema.allowing_new([one for one in moving if one in self.schema.columns])
        ruled = named_in(self.schema.columns, self.problem.rule_columns)
        doubted = {*self.features, *ruled} - {*confirmed}
        read, priced = [*self.columns(conditions), *also], self.problem.objective.payoff_columns()
        return ColumnCheck(schema, doubted, read, is_in_range, priced)

    def checked(self, frame: pd.DataFrame, also: Iterable[Name] = ()) -> pd.DataFrame:
        """Return parsed rows, unless a column no longer means what it meant in training."""
        check = self.column_check(also=also)
        check.add(frame)
        check.check()
        return frame

    def with_related(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return parsed rows with any features of related tables."""
        if self.tables is not None:
            return self.tables.joined(frame)
        if related := self.predictor.features.related:
            check_given(None, related.table)
        return frame

    def with_derived(self, frame: pd.DataFrame, outcomes: Codes | None = None) -> pd.DataFrame:
        """Return parsed rows with any features of their history and of related tables."""
        frame = self.with_related(frame)
        if (history := self.predictor.features.history) is None:
            return frame
        if self.past is None:
            raise InputError(
                f"This policy needs the history of {listing(history.entities)}, and has been "
                "given none. Pass the earlier rows and their outcomes: history=(X_past, y_past)."
            )
        return self.past.joined(frame, outcomes)

    def dataset(
        self, X: Any, y: Any, sample_weight: Any = None, also: Collection[Name] = ()
    ) -> Dataset:
        """Parse rows, and line them up with their outcomes.

        Columns that the policy does not read are parsed if they can be, and so are those that
        it never saw but that are named in ``also``.
        """
        frame = self.parse(X, self.columns(self.schema.filter), self.schema.columns)
        frame = frame.copy(deep=False)
        check_same_order(frame, y)
        given = frame.columns
        for name in also:
            if name not in (named := with_names(frame[[*given]], [name])):
                continue
            if name_key(name) not in map(name_key, self.schema.columns):
                _, named = Schema.infer(named[[name]], unused=[name])
            frame[name] = named[name]
        priced = self.problem.objective.payoff_columns()
        frame = self.checked(frame, named_in(self.problem.known_after, priced))
        dataset = Dataset.from_xy(frame, self.problem.labels.encode_known(y), sample_weight)
        frame = self.with_derived(dataset.frame, dataset.outcomes)
        return replace(dataset, frame=frame).with_stand_ins()


def filter_statuses(frame: pd.DataFrame, conditions: Iterable[str]) -> pd.Series:
    """Return each row's status under a filter."""
    statuses = np.full(len(frame), DECIDED, dtype=object)
    for formula in map(Formula, conditions):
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
