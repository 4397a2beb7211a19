"""What the gain would have been, had a payoff been misjudged.

The decisions stay as they are, since they were made in the wrong belief. The gain over any fixed
way to decide is then a straight line in the payoff, and the gain over the best of several ways is
the lowest of their lines.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.evaluation.books import Books
from bottomline.objectives.payoffs import has_payoffs
from bottomline.objectives.thresholds import SAME_MONEY

CHANGES = np.linspace(-0.5, 0.5, 21).round(2)


def sensitivity(books: Books) -> dict[str, Any] | None:
    """Return the gain at each change of each payoff, starting with the one that matters most."""
    objective, terms = books.terms.objective, books.terms
    if not has_payoffs(objective):
        return None
    ours, rivals = books.money_by_cell(books.actions), _rivals(books)
    leads, tie = ours - rivals, SAME_MONEY * np.abs(books.money).sum()
    totals, costs, cells = leads.sum(axis=(1, 2)), [], objective.cells
    for action, outcome, moved in _payoffs(books):
        slopes = leads[:, moved].sum(axis=1)
        slopes[np.abs(slopes) <= tie] = 0
        costs.append(
            {
                "action": terms.actions[action],
                "outcome": None if outcome is None else terms.labels.outcomes[outcome],
                "formula": None if outcome is None else cells[action][outcome].text,
                "gain": (totals + np.outer(CHANGES, slopes)).min(axis=1).tolist(),
                "break_even": _break_even(np.where(np.abs(totals) <= tie, 0, totals), slopes),
            }
        )
    costs.sort(key=lambda cost: -np.ptp(cost["gain"]))
    return {"changes": CHANGES.tolist(), "costs": costs}


def _rivals(books: Books) -> Floats:
    """Return the money by action and outcome of today's rule, or else of each simple rule."""
    if books.today is not None:
        return books.money_by_cell(books.today)[None]
    return np.array([books.money_by_cell(books.always(action)) for action in books.simple_rules])


def _payoffs(books: Books) -> Iterator[tuple[int, int | None, Flags]]:
    """Yield each cell that holds money, then each action's cells together, as one fee moves."""
    actions, outcomes = np.indices(books.terms.shape)
    for action, money in enumerate(books.money.T):
        paid = np.unique(books.cases.outcomes[money != 0]).tolist()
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
