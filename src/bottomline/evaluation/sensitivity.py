"""What the gain would have been, had a payoff been misjudged.

The decisions stay as they are, since they were made in the wrong belief. The gain over any fixed
baseline is then a straight line in the payoff, and the gain over the best of several is the lowest
of their lines.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.evaluation.decisions import Evaluation
from bottomline.objectives.thresholds import SAME_MONEY

CHANGES = np.linspace(-0.5, 0.5, 21).round(2)


def sensitivity(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the gain at each change of each payoff, starting with the one that matters most."""
    problem = evaluation.problem
    if not (matrix := problem.payoffs):
        return None
    ours, others = evaluation.payoffs_by_result(evaluation.actions), _baselines(evaluation)
    gains, tolerance = ours - others, SAME_MONEY * np.abs(evaluation.ledger.realized).sum()
    totals, costs, exprs = gains.sum(axis=(1, 2)), [], matrix.exprs
    for action, outcome, moved in _payoffs(evaluation):
        slopes = gains[:, moved].sum(axis=1)
        slopes[np.abs(slopes) <= tolerance] = 0
        costs.append(
            {
                "action": problem.actions[action],
                "outcome": None if outcome is None else problem.labels.outcomes[outcome],
                "formula": None if outcome is None else exprs[action][outcome].text,
                "gain": (totals + np.outer(CHANGES, slopes)).min(axis=1).tolist(),
                "break_even": _break_even(np.where(np.abs(totals) <= tolerance, 0, totals), slopes),
            }
        )
    costs.sort(key=lambda cost: -np.ptp(cost["gain"]))
    return {"changes": CHANGES.tolist(), "costs": costs}


def _baselines(evaluation: Evaluation) -> Floats:
    """Return the money by action and outcome of the current rule, or else of each constant."""
    if evaluation.current is not None:
        return evaluation.payoffs_by_result(evaluation.current)[None]
    return np.array(
        [
            evaluation.payoffs_by_result(evaluation.ledger.always(action))
            for action in evaluation.ledger.allowed_constants
        ]
    )


def _payoffs(evaluation: Evaluation) -> Iterator[tuple[int, int | None, Flags]]:
    """Yield each payoff that holds money, then each action's payoffs together, as one fee moves."""
    actions, outcomes = np.indices(evaluation.problem.shape)
    for action, realized in enumerate(evaluation.ledger.realized.T):
        paid = np.unique(evaluation.dataset.outcomes[realized != 0]).tolist()
        for outcome in paid:
            yield action, outcome, (actions == action) & (outcomes == outcome)
        if len(paid) > 1:
            yield action, None, actions == action


def _break_even(totals: Floats, slopes: Floats) -> list[float]:
    """Return the changes at which the lowest line crosses zero, while the payoff keeps its sign."""
    with np.errstate(all="ignore"):
        roots = -totals / slopes
    low, high = roots[slopes > 0].max(initial=-np.inf), roots[slopes < 0].min(initial=np.inf)
    if low >= high or (totals[slopes == 0] <= 0).any():
        return []
    return [float(root) + 0.0 for root in (low, high) if -1 <= root < np.inf]
