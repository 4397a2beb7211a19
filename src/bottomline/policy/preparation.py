"""From what a user passes to ``fit`` or ``fit_policy``, to checked rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.confirmed import read_confirmed
from bottomline.data.dataset import Dataset, check_same_order
from bottomline.data.frames import Name, as_frame, as_names, as_series, column
from bottomline.data.labels import Label, Labels, as_labels, as_target, index_of
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.protected import read_protected
from bottomline.data.roles import Roles
from bottomline.data.schema import Schema, set_formats
from bottomline.data.treatment import Assignment, check_every_action_has_rows, control_first
from bottomline.errors import InputError
from bottomline.objectives.base import Objective
from bottomline.objectives.table import PayoffTable
from bottomline.policy.monotone import read_directions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import Decision
from bottomline.policy.training_data import TrainingData


@dataclass(frozen=True)
class DataOptions:
    """The arguments of ``BayesSearchCV`` and ``fit_policy`` about the table and the rule."""

    positive: Label | None = None
    ignore: Collection[Name] | None = None
    id: Name | None = None
    confirmed: Any = None
    text: Collection[Name] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    time: Name | None = None
    gap: float | str | None = None
    known_after: Collection[Name] | None = None
    decision: Decision = "auto"
    limits: Mapping[str, Any] | None = None
    entities: Collection[Name] | None = None
    treatment: Name | None = None
    propensity: Any = None
    protected: Any = None
    monotone: Mapping[Name, Any] | None = None

    def roles(self, frame: pd.DataFrame) -> Roles:
        """Return the roles that the options give to a table's columns, all of which must exist."""
        for role in ("known_after", "text"):
            for name in as_names(getattr(self, role)):
                column(frame, name, f"`{role}`")
        id, time = (next(iter(as_names(name)), None) for name in (self.id, self.time))
        protected = read_protected(self.protected, frame)
        hidden = (*as_names(self.ignore), *as_names(self.known_after), *protected)
        for role in ("time", "entities", "treatment"):
            if both := [name for name in as_names(getattr(self, role)) if name in protected]:
                raise InputError(f"{both[0]!r} is `protected`, so take it out of `{role}`.")
        entities = tuple(dict.fromkeys(as_names(self.entities)))
        roles = Roles(hidden, read_confirmed(self.confirmed), id=id, time=time, entities=entities)
        roles.check(frame)
        if late := [name for name in entities if name in as_names(self.known_after)]:
            raise InputError(f"{late[0]!r} is in `known_after`, so take it out of `entities`.")
        return roles


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    objective: Objective,
    options: DataOptions,
    *,
    verbatim: bool,
) -> TrainingData:
    """Parse the columns, find the rows' times and groups, and check the problem on them.

    A model with an encoder of its own gets its columns ``verbatim``.
    """
    frame = as_frame(X)
    formats = set_formats(options.decimal, options.day_first)
    y = as_target(y) if objective.is_numeric else as_labels(y, options.positive)
    check_same_order(frame, y)
    if objective.is_numeric:
        y = pd.Series(NumericLabels(decimal=options.decimal).encode(y), y.index, name=y.name)
    roles, labels = options.roles(frame), objective.labels_of(y, options.positive)
    if isinstance(labels, NumericLabels):
        labels = replace(labels, decimal=options.decimal)
    objective, assignment = as_experiment(
        objective, labels, frame, options.treatment, options.propensity
    )
    roles = replace(roles, hidden=roles.hidden + (assignment.columns if assignment else ()))
    dataset = Dataset.from_xy(frame, labels.encode(y), as_series(sample_weight))
    counted = [name for name in roles.features(frame) if name != roles.id]
    roles = roles.hiding_arguments(frame, y, sample_weight, groups).hiding_entities(frame)
    amounts = {*objective.payoff_columns()}
    schema, frame = Schema.infer(
        frame,
        formats,
        text={*as_names(options.text), *roles.entities},
        verbatim={n for n in counted if verbatim and str(n) not in amounts}
        | {*as_names(options.treatment)},
        plain={n for n in frame.columns if str(n) in amounts or n in roles.trusted("time")},
        unused={n for n in roles.hidden if str(n) not in amounts and n != roles.time}
        | {*roles.entities},  # Ids keep their spellings.
    )
    roles = roles.with_inferred_time(frame, dataset.outcomes)
    dataset = replace(dataset, frame=frame).with_roles(roles, groups, options.gap)
    keys, changing = dataset.split_keys, [*roles.trusted("change"), *roles.entities]
    if keys.times is not None:
        changing += schema.with_own_categories(frame, keys.times > np.quantile(keys.times, 0.75))
    if keys.groups is not None:
        changing += schema.with_own_categories(frame, keys.groups % 4 == 0)
    problem = DecisionProblem.validate(
        objective,
        labels,
        dataset,
        limits=options.limits,
        known_after=as_names(options.known_after),
        decision=options.decision,
        assignment=assignment,
        protected=read_protected(options.protected),
    )
    if assignment:
        dataset = problem.with_treatment(dataset)
        check_every_action_has_rows(
            dataset.treatment, problem.actions, dataset.weights, assignment.column
        )
    monotone = read_directions(options.monotone, dataset, problem)
    schema = schema.allowing_new(changing)
    return TrainingData(dataset, schema, problem, counted, y.name, monotone=monotone)


def as_experiment(
    objective: Objective, labels: Labels, frame: pd.DataFrame, treatment: Any, propensity: Any
) -> tuple[Objective, Assignment | None]:
    """Read the arguments ``treatment`` and ``propensity``, and align the objective with them."""
    if treatment is None:
        if propensity is not None:
            raise InputError("`propensity` is for an experiment. Name its column in `treatment`.")
        return objective, None
    if not isinstance(treatment, str | Integral):
        raise InputError(f"`treatment` is a {type(treatment).__name__}. Give a column's name.")
    if not isinstance(objective, PayoffTable):
        raise InputError(
            f"With `treatment`, the objective must name the actions, and {objective.name} does "
            "not. Give a PayoffTable whose first action is the control."
        )
    (name,) = as_names(treatment)
    # YAML reads an action called No as false.
    found = [one for one in column(frame, name, "`treatment`").unique() if isinstance(one, str)]
    actions = [
        found[place]
        if isinstance(one, bool) and (place := index_of(one, found)) is not None
        else one
        for one in objective.table
    ]
    actions = control_first(actions)
    return objective.for_experiment(labels, actions), Assignment.of(
        name, propensity, actions, frame
    )
