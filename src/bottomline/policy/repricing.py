"""Giving a decision problem other payoffs, constraints or rules, as far as its models allow."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, as_names, named_in
from bottomline.decisions.rules import Decision, DecisionRule
from bottomline.errors import InputError, listing
from bottomline.features.pipeline import FeaturePipeline
from bottomline.objectives.registry import as_objective, describe_objective
from bottomline.objectives.table import PayoffTable
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rule_selection import untuned_rule
from bottomline.tasks.predictor import Predictor

PASS_THE_TABLE = "Pass the `out_of_fold_` table that it was made with as `out_of_fold`."


def revised_problem(
    old: DecisionProblem,
    features: FeaturePipeline,
    confirmed: Collection[Name],
    dataset: Dataset | None,
    scoring: Any,
    limits: Any,
    rules: Any,
    known_after: Collection[Name] | None,
    decision: Decision | None,
) -> DecisionProblem:
    """Return the decision problem, with what is given in place of what was."""
    inputs = features.input_names
    post_outcome = old.known_after if known_after is None else as_names(known_after)
    if learned := [name for name in post_outcome if name in features.needed]:
        raise InputError(
            f"The models learned from {learned[0]!r}, so repricing cannot hide it from them. "
            "Search again with it in `known_after`."
        )
    objective = old.task.repriced(old.objective if scoring is None else as_objective(scoring))
    if old.objective.hidden_actions and not objective.hidden_actions:
        raise InputError(
            f"The policy was made with {listing(old.objective.hidden_actions)} in `hides_outcome`. "
            "Give a PayoffTable that also says which actions hide the outcome."
        )
    # A column that the rule has never read may give the outcome away.
    checked = {*old.known_payoff_columns, *map(str, [*inputs, *post_outcome])}
    new = [name for name in objective.payoff_columns() if name not in checked]
    if new and dataset is None:
        raise InputError(
            f"The policy has never decided by {new[0]!r}, so that column must be checked on "
            f"rows. {PASS_THE_TABLE}"
        )
    if dataset is not None:
        old.task.check_precede_action(named_in(dataset.frame, new), dataset)
    problem = DecisionProblem.validate(
        objective,
        old.labels,
        dataset,
        limits=old.given_constraints if limits is None else limits,
        known_after=post_outcome,
        decision=decision or old.decision,
        first=old.actions[0] if isinstance(old.objective, PayoffTable) else None,
        assignment=old.assignment,
        protected=old.protected,
        censoring=old.censoring,
        rules=old.rules if rules is None else rules,
        confirmed=confirmed,
    )
    return replace(problem, support=old.support)


def is_unchanged(problem: DecisionProblem, old: DecisionProblem) -> bool:
    """Say whether a problem is as it was. A user's own objective may always have changed."""
    described = describe_objective(problem.objective)
    is_same = described is not None and described == describe_objective(old.objective)
    return is_same and replace(problem, objective=old.objective) == old


def rule_without_rows(problem: DecisionProblem, predictor: Predictor) -> DecisionRule:
    """Return the problem's rule, or stop if that has to be fitted to rows."""
    rule = untuned_rule(problem, predictor.calibrator)
    if rule is None or problem.estimates_payoffs:
        tuned = "quantile" if problem.objective.is_numeric else "threshold"
        what = "estimates" if rule else "shadow prices" if problem.constraints else tuned
        raise InputError(
            f"The {what} must be fitted again, and this policy has no rows for that. "
            + PASS_THE_TABLE
        )
    return rule
