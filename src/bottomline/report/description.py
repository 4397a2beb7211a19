"""What a reader needs to know of the policy and its objective, and how it decides."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.data.labels import Label
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule
from bottomline.errors import listing
from bottomline.features.history import HistoryFeatures
from bottomline.features.related.features import RelatedFeatures
from bottomline.models.score_column import ScoreColumn
from bottomline.objectives.metrics import own_metrics
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import PayoffMatrix
from bottomline.policy.policy import Policy
from bottomline.policy.storage import VALIDATION
from bottomline.report.numbers import number, percent, series
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

RULES = {
    "expected_value": "the expected-value rule",
    "threshold": "the probability threshold",
    "objective": "the objective's own decision function",
}


def describe_policy(policy: Policy) -> Figures:
    """Return a summary's ``objective``, ``policy`` and ``validation``."""
    problem, objective, metadata = policy.problem, policy.objective, policy.metadata
    matrix, fixed = problem.matrix, None
    if matrix and not (matrix.columns or objective.is_numeric or problem.assignment):
        fixed = matrix.evaluate(pd.DataFrame(index=[0]))[0]
    features = policy.predictor.features
    read = {*features.needed, *problem.protected, *policy.rule.tie_columns}
    read |= {*problem.rule_columns}
    regressors = getattr(problem.payoff_model, "regressors", [])
    return {
        "objective": {
            "name": str(objective.name),
            "greater_is_better": bool(objective.greater_is_better),
            "metrics": own_metrics(objective),
            "has_rule": objective.decision_rule() is not None,
            "hides_outcome": [*problem.objective.hidden_actions],
            "counts_errors": fixed is not None
            and np.array_equal(fixed, np.eye(problem.shape[1]) - 1),
            "columns": objective.payoff_columns(),
            "payoffs": matrix and [[expr.text for expr in row] for row in matrix.exprs],
            "spend": matrix and matrix.spend and _spends(matrix.spend, problem.labels.outcomes),
            "quantity": problem.quantities and _quantity(problem.quantities),
        },
        "policy": {
            "name": metadata.name,
            "origin": _origin(policy),
            "rule": policy.rule.name,
            "threshold": policy.rule.to_dict()["threshold"],
            "statistic": policy.rule.to_dict().get("statistic"),
            "break_even": _break_even(policy.rule, fixed),
            "actions": list(problem.actions),
            "outcomes": list(problem.labels.outcomes),
            "estimated": [*dict.fromkeys(n for one in regressors for n in one.scenarios.columns)],
            "base_rates": [*metadata.training.base_rates] or None,
            "models": [f"{name} {share:.0%}" for name, share in policy.blend.shares.items()],
            "inputs": [name for name in policy.schema.columns if name in features.needed],
            "tie_columns": [*policy.rule.tie_columns],
            "protected": [*problem.protected],
            "unused": [name for name in policy.schema.columns if name not in read],
            "left_out": dict(features.left_out),
            "text": [one.name for one in features.encoders if one.kind == "text"],
            "history": features.history and _history(features.history),
            "related": features.related and _related(features.related),
        },
        "validation": metadata.validation and VALIDATION.to_dict(metadata.validation),
    }


def _quantity(formulas: QuantityFormulas) -> Figures:
    parts = {
        name: getattr(formulas, name) for name in ("payoff", "low", "high", "spend", "on_hand")
    }
    costs = [one.text for one in formulas.unit_costs or ()]
    texts = {name: formula and formula.text for name, formula in parts.items()}
    step = formulas.step and (
        formulas.step.text
        if formulas.step.columns
        else formulas.step.evaluate(pd.DataFrame(index=[0])).item()
    )
    return texts | {"step": step, "unit_costs": costs or None}


def _spends(spend: PayoffMatrix, outcomes: Sequence[Label]) -> list[str]:
    """Return each action's spend, by outcome if that matters."""
    return [
        row[0].text
        if len({one.text for one in row}) == 1
        else ", ".join(f"{one.text} if {name}" for name, one in zip(outcomes, row, strict=True))
        for row in spend.exprs
    ]


def _related(related: RelatedFeatures) -> list[Figures]:
    """Name the tables that are read, each of events with how long those take to arrive."""
    clock = related.clock
    return [
        {"table": one.name, "delay": clock.duration(one.delay) if clock and one.time else None}
        for one in related.tables
    ]


def _history(history: HistoryFeatures) -> Figures:
    return {
        "entities": [*history.entities],
        "windows": [*map(history.duration, history.windows)],
        "gap": None if history.gap is None else history.duration(history.gap),
    }


def _origin(policy: Policy) -> str:
    """Say whether the probabilities come from a search, or from a user's model or score."""
    if policy.predictor.ensemble.models[0].learner.name == ScoreColumn.name:
        return "score"
    # A search always records its seed, unless its policy is too old to have recorded anything.
    return "model" if policy.metadata.seed is None and policy.metadata.validation else "search"


def _break_even(rule: DecisionRule, fixed: Floats | None) -> float | None:
    """Return the probability above which expected value flags a row, if all rows share it."""
    if fixed is None or fixed.shape != (2, 2) or not isinstance(rule, ExpectedValueRule):
        return None
    if rule.spend_price:
        return None
    passed, flagged = fixed - np.sum(rule.penalties, axis=0)
    wasted, saved = passed[0] - flagged[0], flagged[1] - passed[1]
    return float(wasted / (wasted + saved)) if wasted > 0 and saved > 0 else None


def rule_sentence(summary: SummaryView) -> str:
    """Say how the policy chooses a row's action."""
    if names := [one["name"] for one in summary.test.get("business_rules", ())]:
        first = "These business rules come first, and bind the simple baselines too"
        return f"{first}: {listing(names, 6)}. {_decision_rule(summary)}"
    return _decision_rule(summary)


def _decision_rule(summary: SummaryView) -> str:
    if summary.test.get("budget"):
        best = "highest expected gains" if summary.is_priced else "highest probabilities"
        where = "group" if summary.test["budget"].get("per") else "batch"
        return f"In each {where}, the budget goes to the rows with the {best}."
    if not (columns := summary.policy.get("tie_columns")):
        return _rule_without_ties(summary)
    return (
        f"{_rule_without_ties(summary)} Where a constraint has room for only some of the next "
        f"rows, which tie, a hash of their {listing(columns, 4)} picks those."
    )


def _rule_without_ties(summary: SummaryView) -> str:
    policy, target = summary.policy, summary.target
    if statistic := policy.get("statistic"):
        return _forecast_rule(target, statistic)
    if summary.test.get("experiment"):
        inputs = ", and ".join([f"each action's effect on {target}", *_rule_inputs(summary)])
        return f"{_by_expected_payoff(summary, inputs)} The control is '{policy['actions'][0]}'."
    if policy["outcomes"]:
        return _rule_for_classes(summary)
    inputs = ", and ".join([f"how probable each value of {target} is", *_rule_inputs(summary)])
    return _by_expected_payoff(summary, inputs)


def _forecast_rule(target: str, statistic: Any) -> str:
    if statistic == "model":
        return "The policy gives the model's own prediction for each row."
    if statistic == "log_mean":
        return f"For each row, the policy predicts the mean of {target} on a logarithmic scale."
    which = {"mean": "mean", 0.5: "median"}.get(statistic) or f"{percent(statistic, 0)} quantile"
    return f"For each row, the policy predicts the {which} of {target}."


def _rule_for_classes(summary: SummaryView) -> str:
    policy = summary.policy
    actions = [f"'{summary.action(action).name}'" for action in policy["actions"]]
    if isinstance(policy["threshold"], list):
        return "The policy predicts the most probable outcome for each row."
    acts, otherwise = f"The policy chooses {actions[1]}", f", and {actions[0]} otherwise."
    if summary.only_flags:
        acts, otherwise = "The policy flags a row", "."
    if policy["rule"] == "objective":
        at = f"at a threshold of {number(policy['threshold'])}"
        return f"{acts} when {RULES['objective']} says so {at}{otherwise}"
    probability = "the probability of each outcome"
    if len(policy["outcomes"]) == 2:
        probability = f"the probability of {summary.outcome(policy['outcomes'][1])}"
    threshold = policy["threshold"] if policy["rule"] == "threshold" else policy["break_even"]
    if threshold is not None:
        return f"{acts} when {probability} is above {percent(threshold, 2)}{otherwise}"
    inputs = series([probability, *_rule_inputs(summary)])
    if len(actions) > 2:
        return _by_expected_payoff(summary, inputs)
    when = "when doing so has the higher expected payoff"
    return f"{acts} {when}{otherwise} It takes into account {inputs}."


def _by_expected_payoff(summary: SummaryView, inputs: str) -> str:
    return (
        f"For each row, the policy chooses the {summary.decision} with the highest expected "
        f"payoff. It takes into account {inputs}."
    )


def _rule_inputs(summary: SummaryView) -> Iterator[str]:
    estimated, columns = summary.policy["estimated"], summary.objective["columns"]
    if known := [name for name in columns if name not in map(str, estimated)]:
        yield f"the row's {listing(known, 4)}"
    if estimated:
        yield f"an estimate of the row's {listing(estimated, 4)}"
    if summary.test["limits"]:
        yield "the shadow price of each constraint"
