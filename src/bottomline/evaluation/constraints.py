"""How a policy's constraints held on rows that did not set their shadow prices."""

from typing import Any

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.evaluation.decisions import Evaluation
from bottomline.objectives.constraints import Constraint
from bottomline.policy.monotone import response_curves

STANDARD_ERRORS = 2


def constraint_figures(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return the figures of each constraint, with those of the current rule if there is one."""

    def value(constraint: Constraint, decisions: Codes | None) -> float | None:
        if decisions is None:
            return None
        numerator, denominator = evaluation.ledger.counts(constraint, decisions).sum(axis=1)
        return float(numerator / denominator) if denominator else None

    policy, in_force = evaluation.policy, evaluation.problem.constraints
    priced = zip(policy.problem.constraints, policy.rule.shadow_prices, strict=True)
    tied = {one.constraint for one in policy.rule.tie_breaks}
    return [
        {"kind": one.kind, "of": one.of, "bound": one.bound}
        | {"value": value(one, evaluation.preferred), "today": value(one, evaluation.current)}
        | {"explored": value(one, evaluation.actions) if evaluation.deployment.explore else None}
        | {"shadow_price": price, "has_ties": place in tied}
        | _state(one, price, evaluation, has_ties=place in tied)
        for place, (one, price) in enumerate(priced)
        if any(one is other for other in in_force) or one in policy.objective.own_constraints
    ]


def budget_figures(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the batches, and what the policy and the current rule use of each total in one."""
    deployment, ledger, current = evaluation.deployment, evaluation.ledger, evaluation.current
    if deployment.budget is None:
        return None
    batches = float(ledger.dataset.weights.sum() / deployment.batch_size)
    used, today = (
        [None] * len(deployment.totals)
        if one is None
        else (deployment.used(ledger, one) / batches).tolist()
        for one in (evaluation.actions, current)
    )
    totals = [
        {"kind": one.kind, "of": one.of, "total": float(total), "used": ours, "today": theirs}
        for (one, total), ours, theirs in zip(deployment.totals, used, today, strict=True)
    ]
    return {"batch_size": deployment.batch_size, "batches": batches, "totals": totals}


def _state(
    constraint: Constraint, price: float | None, evaluation: Evaluation, *, has_ties: bool
) -> dict[str, Any]:
    """Say whether a constraint held. The rows that set its shadow price are a sample too."""
    weights = evaluation.dataset.weights
    numerator, denominator = evaluation.ledger.counts(constraint, evaluation.preferred)
    if not denominator.any():
        return {"standard_error": None, "state": "undefined", "price": price, "unused": None}
    excess = constraint.excess(numerator, denominator)
    error = evaluation.ledger.clusters.interval(excess).standard_error
    error *= np.sqrt(1 + np.count_nonzero(weights) / evaluation.policy.metadata.checksum.rows)
    if constraint.is_satisfied(numerator.sum(), denominator.sum(), weights.sum()):
        state = "held"
    else:
        state = "within_error" if excess.sum() <= STANDARD_ERRORS * error else "broken"
    # Capacity that is clearly left over cannot be worth more of the same, unless ties left it.
    slack = -float(excess.sum())
    is_unused = slack >= weights.mean() and slack > STANDARD_ERRORS * np.nan_to_num(error, posinf=0)
    return {
        "standard_error": finite(error / denominator.sum()),
        "state": state,
        "price": 0.0 if is_unused and price is not None and not has_ties else price,
        "unused": slack if is_unused else None,
    }


def monotone_figures(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return each monotone constraint with its curve, and count the rows that violate it."""
    policy, figures = evaluation.policy, []
    curves = response_curves(policy.predictor, evaluation.dataset, policy.metadata.monotone)
    for name, direction in policy.metadata.monotone.items():
        if curve := curves.get(name):
            values = curve.values.astype(float if curve.values.dtype.kind in "iuf" else str)
            figures.append(
                {"column": str(name), "direction": direction, "values": values.tolist()}
                | {"probability": curve.probability.tolist()}
                | {"rows": curve.rows, "violations": curve.violations}
            )
    return figures
