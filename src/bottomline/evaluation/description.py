"""What a reader of the figures needs to know of the policy and its objective."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.decisions.terms import Terms
from bottomline.objectives.metrics import own_metrics
from bottomline.objectives.payoffs import has_payoffs


def describe_policy(policy: Policy) -> dict[str, Any]:
    """Return a summary's ``objective``, ``policy`` and ``validation``."""
    terms, objective = policy.terms, policy.objective
    fixed, estimated = _fixed_payoffs(terms), policy.estimates.cells
    validation = policy.record.get("validation")
    return {
        "objective": {
            "name": str(objective.name),
            "greater_is_better": bool(objective.greater_is_better),
            "metrics": own_metrics(objective),
            "has_rule": objective.has_rule,
            "counts_errors": np.array_equal(fixed, np.eye(terms.shape[1]) - 1),
            "columns": objective.columns if has_payoffs(objective) else [],
            "payoffs": [[cell.text for cell in row] for row in objective.cells]
            if has_payoffs(objective)
            else None,
        },
        "policy": {
            "name": policy.record.get("name"),
            "rule": policy.rule.name,
            "threshold": policy.rule.threshold,
            "break_even": _break_even(policy, fixed),
            "actions": list(terms.actions),
            "outcomes": list(terms.labels.outcomes),
            "estimated": [*dict.fromkeys(n for one in estimated for n in one.stand_ins.columns)],
            "base_rates": [*policy.training.base_rates] or None,
            "left_out": dict(policy.preparation.left_out),
        },
        "validation": validation
        and {key: validation[key] for key in validation if key not in ("rules", "no_model")},
    }


def _fixed_payoffs(terms: Terms) -> Any:
    """Return the payoff table, if it is the same for every row."""
    if not has_payoffs(terms.objective) or terms.objective.columns:
        return None
    row = pd.DataFrame(index=[0])
    return np.array([[cell.evaluate(row)[0] for cell in cells] for cells in terms.objective.cells])


def _break_even(policy: Policy, fixed: Any) -> float | None:
    """Return the probability above which expected value flags a row, if all rows share it."""
    if fixed is None or fixed.shape != (2, 2) or policy.rule.name != "expected_value":
        return None
    passed, flagged = policy.rule.charged(fixed)
    wasted, saved = passed[0] - flagged[0], flagged[1] - passed[1]
    return float(wasted / (wasted + saved)) if wasted > 0 and saved > 0 else None
