"""How a policy's limits held on rows that did not set its prices."""

from typing import Any

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.evaluation.books import Books
from bottomline.objectives.limits import Limit

STANDARD_ERRORS = 2


def limits_held(books: Books) -> list[dict[str, Any]]:
    """Return the figures of each limit, with those of today's rule if there is one."""

    def value(limit: Limit, decisions: Codes | None) -> float | None:
        if decisions is None:
            return None
        above, below = limit.counted(books.terms.shape, decisions, books.cases).sum(axis=1)
        return float(above / below) if below else None

    return [
        {"kind": limit.kind, "of": limit.of, "bound": limit.bound}
        | {"value": value(limit, books.actions), "today": value(limit, books.today)}
        | {"shadow_price": price, **_verdict(limit, price, books)}
        for limit, price in zip(books.terms.limits, books.policy.rule.prices, strict=True)
    ]


def _verdict(limit: Limit, price: float | None, books: Books) -> dict[str, Any]:
    """Say whether a limit held. Its price is as much a sample as these rows are, and both count."""
    weights = books.cases.weights
    above, below = limit.counted(books.terms.shape, books.actions, books.cases)
    if not below.any():
        return {"standard_error": None, "state": "undefined", "price": price, "unused": None}
    excess = limit.excess(above, below)
    noise = books.clusters.interval(excess).standard_error
    noise *= np.sqrt(1 + np.count_nonzero(weights) / books.policy.stamp.rows)
    if limit.holds(above.sum(), below.sum(), weights.sum()):
        state = "held"
    else:
        state = "within_error" if excess.sum() <= STANDARD_ERRORS * noise else "broken"
    # Room that is clearly left over cannot be worth more of the same.
    room = -float(excess.sum())
    is_unused = room >= weights.mean() and room > STANDARD_ERRORS * np.nan_to_num(noise, posinf=0)
    return {
        "standard_error": finite(noise / below.sum()),
        "state": state,
        "price": 0.0 if is_unused and price is not None else price,
        "unused": room if is_unused else None,
    }
