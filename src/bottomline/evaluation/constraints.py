"""How a policy's constraints held on rows that did not set their shadow prices."""

from typing import Any

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.evaluation.evaluation import Evaluation
from bottomline.objectives.constraints import Constraint

STANDARD_ERRORS = 2


def constraint_figures(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return the figures of each constraint, with those of the current rule if there is one."""

    def value(constraint: Constraint, decisions: Codes | None) -> float | None:
        if decisions is None:
            return None
        numerator, denominator = evaluation.ledger.counts(constraint, decisions).sum(axis=1)
        return float(numerator / denominator) if denominator else None

    return [
        {"kind": constraint.kind, "of": constraint.of, "bound": constraint.bound}
        | {
            "value": value(constraint, evaluation.actions),
            "today": value(constraint, evaluation.current),
        }
        | {"shadow_price": price, **_state(constraint, price, evaluation)}
        for constraint, price in zip(
            evaluation.problem.constraints, evaluation.policy.rule.shadow_prices, strict=True
        )
    ]


def _state(constraint: Constraint, price: float | None, evaluation: Evaluation) -> dict[str, Any]:
    """Say whether a constraint held. The rows that set its shadow price are a sample too."""
    weights = evaluation.dataset.weights
    numerator, denominator = evaluation.ledger.counts(constraint, evaluation.actions)
    if not denominator.any():
        return {"standard_error": None, "state": "undefined", "price": price, "unused": None}
    excess = constraint.excess(numerator, denominator)
    noise = evaluation.ledger.clusters.interval(excess).standard_error
    noise *= np.sqrt(1 + np.count_nonzero(weights) / evaluation.policy.metadata.checksum.rows)
    if constraint.is_satisfied(numerator.sum(), denominator.sum(), weights.sum()):
        state = "held"
    else:
        state = "within_error" if excess.sum() <= STANDARD_ERRORS * noise else "broken"
    # Room that is clearly left over cannot be worth more of the same.
    room = -float(excess.sum())
    is_unused = room >= weights.mean() and room > STANDARD_ERRORS * np.nan_to_num(noise, posinf=0)
    return {
        "standard_error": finite(noise / denominator.sum()),
        "state": state,
        "price": 0.0 if is_unused and price is not None else price,
        "unused": room if is_unused else None,
    }
