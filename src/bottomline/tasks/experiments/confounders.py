"""Which of an experiment's columns precede the action, and so may adjust its estimates.

Adjusting for a column from before the action removes its bias, and adjusting for a later one hides
the effect. The values can look alike in both cases, so the user has to say which it is.
"""

from collections.abc import Collection

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, Positions
from bottomline.errors import InputError
from bottomline.features.leaks import (
    find_confounders,
    find_mediator,
    find_treatment_leak,
    follows_outcome,
)
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.covariates import GROUPS, declared_groups
from bottomline.tasks.base import Task


def check_measured_before_treatment(names: Collection[Name], dataset: Dataset) -> None:
    """Stop if one of these columns gives away the action that a row got, or follows from it."""
    names = dataset.roles.doubted(names, "treatment")
    if (name := find_treatment_leak(dataset, names)) is not None:
        raise InputError(
            f"{name!r} gives away which action a row got, so it seems to be measured after the "
            "action. List it in `known_after`. If whole groups were assigned by it, name it in "
            "`groups`. If it was known before and decided the action, "
            f"{confirming([name], 'treatment')}."
        )
    if (name := find_mediator(dataset, names)) is not None:
        raise InputError(
            f"{name!r} differs between the actions, and the outcome hardly ever occurs at some of "
            "its values. It seems to be measured after the action, like a visit before a purchase, "
            "and would hide the action's effect. List it in `known_after`. If it was known before "
            f"the action, {confirming([name], 'treatment')}."
        )


def known_before(
    task: Task, covariates: Collection[Name], dataset: Dataset, features: FeaturePipeline
) -> list[Name]:
    """Return the ``covariates``, and the other unread columns that are known before the action."""
    roles, paid_by = dataset.roles, task.objective.payoff_columns()
    declared = {*task.protected, *covariates, *roles.trusted("treatment"), *roles.recurring}
    declared |= {name for name, why in features.left_out if why in ("personal", "time", "unread")}
    unread = _unread(task, dataset, features)
    return [name for name in unread if name in declared or str(name) in paid_by]


def check_timing_is_declared(
    task: Task,
    before: Collection[Name],
    dataset: Dataset,
    features: FeaturePipeline,
    parts: Positions,
) -> None:
    """Stop on an ignored column that would change the estimates, had it preceded the action."""
    if dataset.treatment.design == "stated":
        return
    ignored = {*features.columns} - {*before, *dict(features.left_out)}
    doubted = [name for name in _unread(task, dataset, features) if name in ignored]
    for name in find_confounders(dataset, doubted, parts):
        if not follows_outcome(dataset, name):
            raise InputError(
                f"{name!r} is ignored, but it goes with both the action and the outcome, so the "
                "effect depends on which came first. If it was known before the action, also "
                f"{confirming([name], 'treatment')}: the estimates will adjust for it, and no "
                "decision will read it. If it was measured after the action, list it in "
                "`known_after`."
            )


def check_present(confounders: Collection[Name], dataset: Dataset) -> None:
    """Stop if these rows lack a column that the action depended on in training."""
    present = {*dataset.frame.columns, *[GROUPS] * (declared_groups(dataset) is not None)}
    if missing := [name for name in confounders if name not in present]:
        raise InputError(
            f"In training, the action depended on {missing[0]!r}, so the estimates must adjust "
            "for it. Pass it with these rows, or state their `propensity`."
        )


def _unread(task: Task, dataset: Dataset, features: FeaturePipeline) -> list[Name]:
    """Return the columns that no model reads, and that have no other role in the estimates."""
    roles = dataset.roles
    others = {*features.input_names, *task.known_after, *task.hidden_columns}
    others |= {name for name in (roles.id, roles.group, roles.time) if name is not None}
    return [name for name in dataset.frame.columns if name not in others]
