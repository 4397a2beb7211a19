"""Deciding a batch in which only so many rows can have an action."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.labels import place_of
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.prospects import Prospects, expected, first_best, rounding
from bottomline.decisions.rules import Rule
from bottomline.decisions.terms import Terms
from bottomline.errors import InputError, hint, listing


def spend(budget: Any, terms: Terms, rule: Rule, prospects: Prospects) -> Codes:
    """Return the actions that earn most within a budget. Of tied rows, the earlier come first.

    The budget takes the place of a cap on the same action. Other limits are charged for as ever.
    """
    counts, (probability, _, payoffs) = _read(budget, terms), prospects
    if payoffs is None:
        ((action, count),) = counts.items()
        actions = np.full(len(probability), 1 - action)
        actions[_top(by_outcome(probability)[:, action], count)] = action
        return actions
    budgeted = np.isin(np.arange(len(terms.actions)), [*counts])
    for limit, charge in zip(terms.limits, rule.charges, strict=False):
        if not (limit.is_cap and budgeted[limit.covers(len(budgeted))].all()):
            payoffs = payoffs - np.array(charge)
    values, tie = expected(payoffs, probability), rounding(payoffs, probability)
    actions = np.flatnonzero(~budgeted)[first_best(values[:, ~budgeted], tie)]
    gains = values[:, [*counts]] - values[:, ~budgeted].max(axis=1, keepdims=True)
    gains[gains <= tie[:, None]] = 0
    rows, columns = _best_matching(gains, [*counts.values()])
    actions[rows] = np.array([*counts])[columns]
    return actions


def _read(budget: Any, terms: Terms) -> dict[int, int]:
    """Return the number of rows for each action that has a budget, by the action's code."""
    objective, actions = terms.objective, terms.actions
    if objective.has_own_rule or (terms.shape != (2, 2) and "expected_value" not in terms.rules):
        raise InputError(
            f"{objective.name} cannot rank rows for a budget. That takes a payoff table, or two "
            "labels and no decision_function of your own."
        )
    if not isinstance(budget, Mapping):
        if len(actions) > 2 or terms.labels.assumed:
            raise InputError(f"Say which of {listing(actions)} the budget is for: {{action: 500}}.")
        budget = {actions[1]: budget}
    counts = {}
    for name, count in budget.items():
        if (action := place_of(name, actions)) is None:
            raise InputError(
                f"The budget names {name!r}, which is no action. {hint(name, actions)}"
            )
        if isinstance(count, bool) or not isinstance(count, Integral) or count < 0:
            raise InputError(f"The budget is {count!r}. Give a whole number of rows, 0 or more.")
        counts[action] = int(count)
    if not 0 < len(counts) < len(actions):
        raise InputError("Give a budget to one action or more, and leave one for the other rows.")
    return counts


def _top(values: Floats, count: int) -> Positions:
    """Return the positions of the greatest values. Those within rounding of each other tie."""
    scale = np.abs(values).max(initial=0) or 1
    return np.argsort(-np.round(values / scale, 13), kind="stable")[:count]


def _best_matching(gains: Floats, counts: list[int]) -> tuple[Positions, Positions]:
    """Choose cells of the greatest total: one a row at most, and ``counts`` a column at most."""

    def leading(most: list[int]) -> tuple[Positions, Positions]:
        tops = [_top(gain, count) for gain, count in zip(gains.T, most, strict=True)]
        rows, columns = np.concatenate(tops), np.repeat(range(len(tops)), [*map(len, tops)])
        return rows[gains[rows, columns] > 0], columns[gains[rows, columns] > 0]

    rows, columns = leading(counts)
    if len(np.unique(rows)) == len(rows):
        return rows, columns
    # Two actions want one row. A row that is lower than all budgets together is never needed.
    rows, columns = leading([sum(counts)] * len(counts))
    distinct, row = np.unique(rows, return_inverse=True)
    cells = np.arange(len(rows))
    uses = sparse.coo_array(
        (np.ones(2 * len(cells)), (np.append(row, len(distinct) + columns), np.tile(cells, 2))),
        shape=(len(distinct) + len(counts), len(cells)),
    )
    worth = gains[rows, columns] / np.median(gains[rows, columns])
    # The simplex method ends on a corner, and every corner of a matching is whole.
    taken = linprog(-worth, uses, [*np.ones(len(distinct)), *counts], method="highs-ds").x > 0.5
    return rows[taken], columns[taken]
