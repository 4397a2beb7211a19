"""Deciding a batch in which only so many rows can have an action."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.labels import Label, index_of
from bottomline.errors import InputError, hint, listing
from bottomline.objectives.user_code import UserRule
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import ExpectedValueRule, Rule, first_best
from bottomline.tasks.classification import Prediction

Budget = int | Mapping[Label, int]


class _Ceiling(NamedTuple):
    """The most rows that may get one of the actions that it covers."""

    covers: Flags
    rows: int


def allocate_budget(
    budget: Budget, problem: DecisionProblem, rule: Rule, prediction: Prediction
) -> Codes:
    """Return the actions that earn most within a budget. Of tied rows, the earlier come first.

    The budget takes the place of a cap on the same action. Other constraints keep their penalties.
    """
    counts = _read(budget, problem)
    if prediction.payoffs is None:
        ((action, count),) = counts.items()
        actions = np.full(len(prediction), 1 - action)
        actions[_top(prediction.probability[:, action], count)] = action
        return actions
    codes = np.arange(len(problem.actions))
    ceilings = [_Ceiling(codes == action, count) for action, count in counts.items()]
    budgeted = np.isin(codes, [*counts])
    scarce, penalized = budgeted.copy(), prediction
    penalties = rule.penalties if isinstance(rule, ExpectedValueRule) else []
    for constraint, penalty in zip(problem.constraints, penalties, strict=False):
        covered = constraint.covers(len(codes))
        if constraint.is_cap and budgeted[covered].all():
            continue
        penalized = penalized.less(np.array(penalty))
        if constraint.is_cap and not (scarce | covered).all():
            # Its shadow price did not allow for the rows that the budget turns away.
            usual = int(covered[rule.apply(problem.objective, prediction)].sum())
            ceilings.append(_Ceiling(covered, max(usual, int(constraint.bound * len(prediction)))))
            scarce |= covered
    expected, tolerance = penalized.expected_payoffs, penalized.tolerance
    actions = codes[~scarce][first_best(expected[:, ~scarce], tolerance)]
    gains = expected - expected[:, ~scarce].max(axis=1, keepdims=True)
    gains[gains <= tolerance[:, None]] = 0
    rows, chosen = _best_matching(gains, ceilings)
    actions[rows] = chosen
    return actions


def _read(budget: Any, problem: DecisionProblem) -> dict[int, int]:
    """Return the number of rows for each action that has a budget, by the action's code."""
    objective, actions = problem.objective, problem.actions
    is_own = isinstance(objective.decision_rule(), UserRule)
    if is_own or (problem.shape != (2, 2) and "expected_value" not in problem.rules):
        raise InputError(
            f"{objective.name} cannot rank rows for a budget. That takes a payoff table, or two "
            "labels and no decision_function of your own."
        )
    if not isinstance(budget, Mapping):
        if len(actions) > 2 or problem.labels.assumed:
            raise InputError(f"Say which of {listing(actions)} the budget is for: {{action: 500}}.")
        budget = {actions[1]: budget}
    counts = {}
    for name, count in budget.items():
        if (action := index_of(name, actions)) is None:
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


def _best_matching(gains: Floats, ceilings: list[_Ceiling]) -> tuple[Positions, Positions]:
    """Return the rows, and an action for each, that gain most in all under the ceilings."""
    covers = np.array([one.covers for one in ceilings])
    most = np.array([one.rows for one in ceilings])

    def leading(counts: Positions) -> tuple[Positions, Positions]:
        tops = [_top(gain, count) for gain, count in zip(gains.T, counts, strict=True)]
        rows, actions = np.concatenate(tops), np.repeat(range(len(tops)), [*map(len, tops)])
        return rows[gains[rows, actions] > 0], actions[gains[rows, actions] > 0]

    rows, actions = leading(np.where(covers, most[:, None], len(gains)).min(axis=0))
    if len(np.unique(rows)) == len(rows) and (covers[:, actions].sum(axis=1) <= most).all():
        return rows, actions
    # The actions compete. A row that is further down than all ceilings together is never needed.
    rows, actions = leading(np.full(gains.shape[1], most.sum()))
    distinct, row = np.unique(rows, return_inverse=True)
    one_each = sparse.coo_array((np.ones(len(rows)), (row, np.arange(len(rows)))))
    uses = sparse.vstack([one_each, sparse.coo_array(covers[:, actions] * 1.0)])
    worth = gains[rows, actions] / np.median(gains[rows, actions])
    # The simplex method ends on a vertex, and a matching problem's vertices are integral.
    taken = linprog(-worth, uses, [*np.ones(len(distinct)), *most], method="highs-ds").x > 0.5
    return rows[taken], actions[taken]
