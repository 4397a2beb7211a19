"""From a user's rows and settings to checked rows. Python and projects share this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.dataset import Dataset, check_same_order
from bottomline.data.frames import Flags, Name, as_frame, as_names, as_series, column, named_in
from bottomline.data.labels import (
    Labels,
    as_column,
    index_of,
    known_part,
    no_outcome_error,
    with_open_label,
)
from bottomline.data.maturity import are_mature, check_needs_no_gap
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema
from bottomline.data.treatment import Assignment, check_every_action_has_rows, control_first
from bottomline.decisions.rules import Decision
from bottomline.errors import InputError, listing
from bottomline.objectives.base import Objective
from bottomline.objectives.business_rules import read_rules, rule_columns
from bottomline.objectives.table import PayoffTable
from bottomline.partitions.sampling import Importance
from bottomline.policy.monotone import read_directions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.training_data import TrainingData
from bottomline.tasks.censoring import Censoring, showing_actions


@dataclass(frozen=True)
class Setup:
    """All that the user says of the rows and the decisions, as ``BayesSearchCV`` describes it."""

    objective: Objective
    columns: Columns = field(default_factory=Columns)
    decision: Decision = "auto"
    limits: Mapping[str, Any] | None = None
    monotone: Mapping[Name, Any] | None = None
    gap: float | str | None = None
    as_of: Any = None
    rules: Any = None

    def arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that say the same to ``BayesSearchCV``."""
        names = "decision", "limits", "monotone", "gap", "as_of", "rules"
        own = {name: getattr(self, name) for name in names}
        return {"scoring": self.objective, **own, **self.columns.arguments()}

    def prepare(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, *, verbatim: bool
    ) -> TrainingData:
        """Parse the columns, find the rows' times and groups, and check the problem on them.

        A model with an encoder of its own gets its columns ``verbatim``.
        """
        check_same_order(cells := as_frame(X), y)
        labels = self._labels_of(y := as_column(y))
        _, assignment = self._as_experiment(labels, cells)
        censoring = Censoring.of(self.columns, self.objective, cells, y.name)
        columns = self.columns.ignoring((assignment or censoring).columns)
        roles = columns.roles(cells).hiding_arguments(cells, y, sample_weight, groups)
        dataset = Dataset.from_xy(cells, labels.encode_known(y), as_series(sample_weight))
        counted = cells.columns.drop(columns.unseen(), errors="ignore").tolist()
        schema, frame = self._parse(cells, roles, counted if verbatim else [])
        every = self._with_roles(replace(dataset, frame=frame), roles, groups)
        mature = self.mature(every)
        dataset = every if mature.all() else every.take(np.flatnonzero(mature))
        problem, dataset = self.problem_on(labels, dataset, y.name)
        monotone = read_directions(self.monotone, dataset, problem)
        schema = problem.schema_for_rules(schema, dataset)
        schema = schema.allowing_new(_changing_columns(schema, dataset))
        too_young = None if mature.all() else every.take(np.flatnonzero(~mature))
        parts = dataset, schema, problem, counted, y.name
        return TrainingData(*parts, monotone=monotone, too_young=too_young)

    def parsed(self, table: pd.DataFrame, *, verbatim: bool) -> tuple[Schema, pd.DataFrame]:
        """Parse a table as ``prepare`` would, and leave its target as it is."""
        columns = self.columns
        X = table.drop(columns=columns.target)
        own = X.columns.drop(columns.unseen(), errors="ignore").tolist() if verbatim else []
        schema, frame = self._parse(X, columns.roles(X), own)
        return schema, frame.assign(**{str(columns.target): table[columns.target]})

    def importance(self, target: Name, weight: Name | None) -> Importance:
        """Return what decides a row's chance to be in a sample."""
        columns = self.columns
        partly = columns.treatment, columns.duration, columns.censored
        is_plain = all(one is None for one in partly) and not self.objective.hidden_actions
        return Importance.of(self.objective, target, weight, is_plain=is_plain)

    def dataset_of(self, table: pd.DataFrame) -> tuple[Labels, Dataset]:
        """Return the labels and the rows of a table that is parsed already, and has its target."""
        X, y, weights = self.columns.separate(table)
        labels = self._labels_of(y)
        censoring = Censoring.of(self.columns, self.objective, X, y.name)
        columns = self.columns.ignoring(censoring.columns)
        dataset = Dataset.from_xy(X, labels.encode_known(y), weights)
        return labels, self._with_roles(dataset, columns.roles(X), None)

    def mature(self, dataset: Dataset) -> Flags:
        """Mark the rows that are not too young to learn from. With a duration, none is."""
        if self.columns.duration is not None:
            return np.ones(len(dataset), dtype=bool)
        if self.gap is None and self.as_of is None:
            check_needs_no_gap(dataset)
        return are_mature(dataset, self.as_of)

    def problem_on(
        self, labels: Labels, dataset: Dataset, target: Any = None
    ) -> tuple[DecisionProblem, Dataset]:
        """Check the problem on some rows. Also return those, with what was seen of each."""
        objective, assignment = self._as_experiment(labels, dataset.frame)
        target = self.columns.target if target is None else target
        censoring = Censoring.of(self.columns, objective, dataset.frame, target)
        if censoring.duration is not None:
            if len(labels.classes) > 2:
                raise InputError(
                    f"`duration` is for two labels, but there are {listing(labels.classes, 6)}. "
                    "Leave the target empty while a row is open, and map the others to two."
                )
            labels.require_positive("`duration`")
            dataset = censoring.read(dataset, showing_actions(objective, labels))
            censoring = censoring.with_timing(dataset, labels)
        problem = DecisionProblem.validate(
            objective,
            labels,
            dataset,
            limits=self.limits,
            known_after=self.columns.known_after,
            decision=self.decision,
            assignment=assignment,
            protected=self.columns.protected,
            censoring=censoring,
            rules=self.rules,
            confirmed=self.columns.trusted("rule"),
        )
        dataset = problem.task.observed(dataset)
        problem.task.check_recorded(dataset, target)
        if assignment:
            check_every_action_has_rows(
                dataset.treatment, problem.actions, dataset.weights, assignment.column
            )
        if (observed := dataset.observed) and observed.open.any():
            sizes = np.where(
                observed.hidden, observed.evidence[~observed.hidden].mean(), observed.evidence
            )
            dataset = replace(dataset, split_keys=replace(dataset.split_keys, sizes=sizes))
        return problem, dataset

    def _labels_of(self, y: pd.Series) -> Labels:
        columns, (values, is_known) = self.columns, known_part(y)
        may_be_empty = self.objective.hidden_actions or columns.duration is not None or self.gap
        if not is_known.any() or not (is_known.all() or may_be_empty):
            raise no_outcome_error(y.name, y.index, ~is_known)
        if columns.duration is not None:
            values = with_open_label(values)
        return self.objective.labels_of(values, columns.positive, columns.decimal)

    def _parse(
        self, cells: pd.DataFrame, roles: Roles, verbatim: list[Name]
    ) -> tuple[Schema, pd.DataFrame]:
        amounts = {*named_in(cells, self.objective.payoff_columns())}
        ruled = {*named_in(cells, rule_columns(read_rules(self.rules)))} - {roles.id, roles.group}
        # Ids keep their spellings, and so do the actions' names.
        unused = {*roles.hidden}.difference(amounts, ruled, [roles.time])
        unused |= {*roles.entities, *{*roles.keys} - amounts}
        as_given = {*verbatim}.difference(amounts).union(as_names(self.columns.treatment))
        return self.columns.parse(cells, amounts | ruled, unused, as_given)

    def _with_roles(self, dataset: Dataset, roles: Roles, groups: Any) -> Dataset:
        dataset = dataset.with_stand_ins()
        roles = roles.with_inferred_time(dataset.frame, dataset.outcomes)
        return dataset.with_roles(roles, groups, self.gap)

    def _as_experiment(
        self, labels: Labels, frame: pd.DataFrame
    ) -> tuple[Objective, Assignment | None]:
        """Read ``treatment`` and ``propensity``, and align the objective with them."""
        objective, columns = self.objective, self.columns
        if columns.treatment is None:
            return objective, None
        if not isinstance(objective, PayoffTable):
            raise InputError(
                f"With `treatment`, the objective must name the actions, and {objective.name} does "
                "not. Give a PayoffTable whose first action is the control."
            )
        (name,) = as_names(columns.treatment)
        # YAML reads an action called No as false.
        found = [one for one in column(frame, name, "`treatment`").unique() if isinstance(one, str)]
        actions = [
            found[place]
            if isinstance(one, bool) and (place := index_of(one, found)) is not None
            else one
            for one in objective.table
        ]
        actions = control_first(actions)
        assignment = Assignment.of(name, columns.propensity, actions, frame)
        return objective.for_experiment(labels, actions), assignment


def _changing_columns(schema: Schema, dataset: Dataset) -> list[Name]:
    """Return the columns in which later rows, or those of other groups, may bring new values."""
    roles, times, groups = dataset.roles, dataset.split_keys.times, dataset.split_keys.groups
    names = [*roles.trusted("change"), *roles.entities, *roles.keys]
    if times is not None:
        names += schema.with_own_categories(dataset.frame, times > np.quantile(times, 0.75))
    if groups is not None:
        names += schema.with_own_categories(dataset.frame, groups % 4 == 0)
    return names
