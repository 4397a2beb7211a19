"""How a policy's limits held on rows that did not set its prices."""

from typing import Any

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes
from bottomline.decisions.comparison import STANDARD_ERRORS
from bottomline.decisions.policy import Policy
from bottomline.objectives.limits import Limit


def limits_held(
    policy: Policy, cases: Cases, actions: Codes, today: Codes | None
) -> list[dict[str, Any]]:
    """Return the figures of each limit, with those of today's rule if there is one."""

    def value(limit: Limit, decisions: Codes | None) -> float | None:
        if decisions is None:
            return None
        above, below = limit.counted(policy.terms.shape, decisions, cases).sum(axis=1)
        return float(above / below) if below else None

    return [
        {"kind": limit.kind, "of": limit.of, "bound": limit.bound, "value": value(limit, actions)}
        | _verdict(limit, policy, cases, actions)
        | {"price": price, "today": value(limit, today)}
        for limit, price in zip(policy.terms.limits, policy.rule.prices, strict=True)
    ]


def _verdict(limit: Limit, policy: Policy, cases: Cases, actions: Codes) -> dict[str, Any]:
    """Say whether a limit held. Its price is as much a sample as these rows are, and both count."""
    above, below = limit.counted(policy.terms.shape, actions, cases)
    if not below.any():
        return {"standard_error": None, "state": "undefined"}
    excess = limit.excess(above, below)
    noise = np.linalg.norm(excess) * np.sqrt(
        1 + np.count_nonzero(cases.weights) / policy.stamp.rows
    )
    if limit.holds(above.sum(), below.sum(), cases.weights.sum()):
        state = "held"
    else:
        state = "within_error" if excess.sum() <= STANDARD_ERRORS * noise else "broken"
    return {"standard_error": float(noise / below.sum()), "state": state}
