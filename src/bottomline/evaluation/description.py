"""What a reader of the figures needs to know of the policy and its objective."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.features.history import HistoryFeatures
from bottomline.models.fitted import ScoreColumn
from bottomline.objectives.metrics import own_metrics
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.policy.policy import Policy
from bottomline.policy.rules import ExpectedValueRule, Rule
from bottomline.policy.storage import VALIDATION


def describe_policy(policy: Policy) -> dict[str, Any]:
    """Return a summary's ``objective``, ``policy`` and ``validation``."""
    problem, objective, metadata = policy.problem, policy.objective, policy.metadata
    matrix, fixed = problem.matrix, None
    if matrix and not (matrix.columns or objective.is_numeric or problem.assignment):
        fixed = matrix.evaluate(pd.DataFrame(index=[0]))[0]
    features = policy.predictor.features
    read = {*features.needed, *problem.protected, *policy.rule.tie_columns}
    regressors = getattr(problem.payoff_model, "regressors", [])
    return {
        "objective": {
            "name": str(objective.name),
            "greater_is_better": bool(objective.greater_is_better),
            "metrics": own_metrics(objective),
            "has_rule": objective.decision_rule() is not None,
            "counts_errors": fixed is not None
            and np.array_equal(fixed, np.eye(problem.shape[1]) - 1),
            "columns": objective.payoff_columns(),
            "payoffs": matrix and [[expr.text for expr in row] for row in matrix.exprs],
            "spend": matrix and matrix.spend and [expr.text for expr in matrix.spend],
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
        },
        "validation": metadata.validation and VALIDATION.to_dict(metadata.validation),
    }


def _quantity(formulas: QuantityFormulas) -> dict[str, Any]:
    parts = {name: getattr(formulas, name) for name in ("payoff", "low", "high", "spend")}
    costs = [one.text for one in formulas.unit_costs or ()]
    texts = {name: formula and formula.text for name, formula in parts.items()}
    return texts | {"step": formulas.step, "unit_costs": costs or None}


def _history(history: HistoryFeatures) -> dict[str, Any]:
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


def _break_even(rule: Rule, fixed: Floats | None) -> float | None:
    """Return the probability above which expected value flags a row, if all rows share it."""
    if fixed is None or fixed.shape != (2, 2) or not isinstance(rule, ExpectedValueRule):
        return None
    if rule.spend_price:
        return None
    passed, flagged = fixed - np.sum(rule.penalties, axis=0)
    wasted, saved = passed[0] - flagged[0], flagged[1] - passed[1]
    return float(wasted / (wasted + saved)) if wasted > 0 and saved > 0 else None
