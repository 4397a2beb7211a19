"""Which of the columns that a policy may not read adjust an experiment's estimates.

Adjusting for a column from before the action removes its bias, and adjusting for a later one hides
the effect. The values can look alike in both cases, so the user has to say which it is.
"""

from collections.abc import Collection
from dataclasses import replace

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, Positions
from bottomline.errors import InputError
from bottomline.features.cross_fitting import parts_of
from bottomline.features.leaks import find_confounders, follows_outcome
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.covariates import GROUPS, Covariates, declared_groups
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.experiments.calibrator import ExperimentCalibrator


def known_before(
    problem: DecisionProblem, dataset: Dataset, features: FeaturePipeline
) -> list[Name]:
    """Return the columns, other than features, that are declared to precede the action."""
    assert problem.assignment is not None
    roles, paid_by = dataset.roles, problem.known_payoff_columns
    declared = {*problem.protected, *problem.assignment.covariates}
    declared |= {*roles.trusted("treatment"), *roles.entities}
    declared |= {name for name, reason in features.left_out if reason in ("personal", "time")}
    unread = _unread(problem, dataset, features)
    return [name for name in unread if name in declared or str(name) in paid_by]


def check_timing_is_declared(
    problem: DecisionProblem, dataset: Dataset, features: FeaturePipeline, parts: Positions
) -> None:
    """Stop on an ignored column that would change the estimates, had it preceded the action."""
    if dataset.treatment.design == "stated":
        return
    settled = {*known_before(problem, dataset, features), *dict(features.left_out)}
    ignored = {*features.columns} - settled
    doubted = [name for name in _unread(problem, dataset, features) if name in ignored]
    for name in find_confounders(dataset, doubted, parts):
        if not follows_outcome(dataset, name):
            raise InputError(
                f"{name!r} is ignored, but it goes with both the action and the outcome, so the "
                "effect depends on which came first. If it was known before the action, also "
                f"{confirming([name], 'treatment')}: the estimates will adjust for it, and no "
                "decision will read it. If it was measured after the action, list it in "
                "`known_after`."
            )


def with_test_treatment(
    problem: DecisionProblem,
    model: ExperimentCalibrator,
    features: FeaturePipeline,
    dataset: Dataset,
) -> Dataset:
    """Return rows that a policy was not made from, with their actions and their propensities."""
    assert problem.assignment is not None
    dataset, parts = problem.task.observed(dataset), parts_of(dataset)
    if dataset.treatment.propensities is not None:
        return dataset
    confounders = model.nuisances.assignment.confounders
    if dataset.treatment.received is None:
        _check_present(confounders, dataset)
    assignment = problem.assignment.adjusting_for(confounders)
    problem = replace(problem, assignment=assignment)
    prepared, names = features.transform(dataset.frame), known_before(problem, dataset, features)
    covariates = Covariates.of(dataset, names, features.input_names)
    treatment = model.nuisances.treatment_of(prepared, covariates, dataset, parts)
    if GROUPS in confounders and (group := dataset.roles.group) is not None:
        names.append(group)
    dataset = replace(dataset, treatment=replace(treatment, covariates=tuple(names)))
    check_timing_is_declared(problem, dataset, features, parts)
    return dataset


def _unread(problem: DecisionProblem, dataset: Dataset, features: FeaturePipeline) -> list[Name]:
    """Return the columns that no model reads, and that have no other role in the estimates."""
    roles = dataset.roles
    others = {*features.input_names, *problem.known_after, *problem.task.hidden_columns}
    others |= {name for name in (roles.id, roles.group, roles.time) if name is not None}
    return [name for name in dataset.frame.columns if name not in others]


def _check_present(confounders: Collection[Name], dataset: Dataset) -> None:
    present = {*dataset.frame.columns, *[GROUPS] * (declared_groups(dataset) is not None)}
    if missing := [name for name in confounders if name not in present]:
        raise InputError(
            f"In training, the action depended on {missing[0]!r}, so the estimates must adjust "
            "for it. Pass it with these rows, or state their `propensity`."
        )
