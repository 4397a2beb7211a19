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
from bottomline.objectives.numeric_payoffs import SPEND
from bottomline.objectives.user_code import UserRule
from bottomline.policy.checks import check_control
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.quantity_limits import QuantityAllocation
from bottomline.policy.rules import ExpectedValueRule, QuantityRule, Rule, first_best
from bottomline.policy.spend_budget import SpendAllocation
from bottomline.tasks.classification import Prediction
from bottomline.tasks.experiment import EffectPrediction

Budget = float | Mapping[Label, float]

# An action that is not allowed counts as costing so many times the row's largest payoff.
FAR_WORSE = 1e4


class _Ceiling(NamedTuple):
    """The most rows that may get one of the actions that it covers."""

    covers: Flags
    rows: int


class TopRows(NamedTuple):
    """The rows that may deserve a scarce action, in order, with what each action gains there.

    ``size`` counts all the rows that were considered, and ``usual`` those that the rule alone would
    give each action.
    """

    rows: Positions
    gains: Floats
    size: int
    usual: Positions


class Chosen(NamedTuple):
    """The rows that get a scarce action, in order, and that action."""

    rows: Positions
    actions: Positions


class Allocation:
    """Shares out a budget so that it earns most, in a batch that may come a chunk at a time.

    The budget takes the place of a cap on the same action. Other constraints keep their penalties.
    Of tied rows, the earlier come first.
    """

    def __init__(self, budget: Budget, problem: DecisionProblem, rule: Rule) -> None:
        self._problem, self._rule = problem, rule
        self._names_actions = isinstance(budget, Mapping)
        codes, counts = np.arange(len(problem.actions)), _read(budget, problem)
        self._ceilings = [_Ceiling(codes == action, count) for action, count in counts.items()]
        budgeted = np.isin(codes, [*counts])
        self._scarce, self._penalties, self._caps = budgeted.copy(), [], []
        penalties = rule.penalties if isinstance(rule, ExpectedValueRule) else []
        tied = {one.constraint for one in rule.tie_breaks}
        for place, (constraint, penalty) in enumerate(
            zip(problem.constraints, penalties, strict=False)
        ):
            covered = constraint.covers(len(codes))
            if constraint.resource == SPEND:
                continue
            if constraint.is_cap and budgeted[covered].all():
                continue
            if constraint.is_cap and not (self._scarce | covered).all():
                # Its shadow price did not allow for the rows that the budget turns away.
                self._caps.append(constraint)
                self._scarce |= covered
                if place in tied:  # Its price would keep out all of the tied rows.
                    continue
            self._penalties.append(np.array(penalty))

    def top_rows(self, prediction: Prediction, rows: Positions) -> TopRows:
        """Return the top rows of some rows, whose places in the batch are ``rows``."""
        count = len(self._scarce)
        if not len(prediction):
            return TopRows(rows, np.zeros((0, count)), 0, np.zeros(count, dtype=np.intp))
        if isinstance(prediction, EffectPrediction) and not self._names_actions:
            check_control(self._problem.actions, prediction.payoffs_without_effects(), "The budget")
        usual = self._rule.apply(self._problem.objective, prediction) if self._caps else rows[:0]
        gains = self._gains(prediction)[1]
        return self._pruned(TopRows(rows, gains, len(rows), np.bincount(usual, minlength=count)))

    def merged(self, first: TopRows, later: TopRows) -> TopRows:
        """Return the top rows of two parts of a batch."""
        rows, gains = np.append(first.rows, later.rows), np.vstack([first.gains, later.gains])
        return self._pruned(
            TopRows(rows, gains, first.size + later.size, first.usual + later.usual)
        )

    def choose(self, top_rows: TopRows) -> Chosen:
        """Return the rows of the whole batch that get a scarce action."""
        ceilings = [*self._ceilings]
        for cap in self._caps:
            covered = cap.covers(len(self._scarce))
            most = max(int(top_rows.usual[covered].sum()), int(cap.bound * top_rows.size))
            ceilings.append(_Ceiling(covered, most))
        places, actions = _best_matching(top_rows.gains, ceilings)
        order = np.argsort(places)
        return Chosen(top_rows.rows[places[order]], actions[order])

    def actions(self, prediction: Prediction, rows: Positions, chosen: Chosen) -> Codes:
        """Return some rows' actions. A row that was not chosen gets its best other one."""
        if not len(prediction):
            return np.zeros(0, dtype=np.intp)
        actions = self._gains(prediction)[0]
        among = slice(*np.searchsorted(chosen.rows, [rows[0], rows[-1] + 1]))
        actions[np.searchsorted(rows, chosen.rows[among])] = chosen.actions[among]
        return actions

    def _gains(self, prediction: Prediction) -> tuple[Codes, Floats]:
        """Return each row's best action that is not scarce, and what each action gains over it."""
        free = np.flatnonzero(~self._scarce)
        if prediction.payoffs is None:
            return np.full(len(prediction), free[0]), prediction.probability * self._scarce
        for penalty in self._penalties:
            prediction = prediction.less(penalty)
        if (matrix := self._problem.matrix) and (price := getattr(self._rule, "spend_price", 0)):
            prediction = prediction.less(price * matrix.spends(prediction.frame)[..., None])
        expected, tolerance = prediction.expected_payoffs, prediction.tolerance
        assert prediction.payoffs is not None
        # A row that is allowed nothing but a scarce action comes first.
        scale = np.abs(prediction.payoffs).max(axis=(1, 2))[:, None]
        expected = np.where(prediction.allowed, expected, -FAR_WORSE * scale)
        gains = expected - expected[:, free].max(axis=1, keepdims=True)
        gains[gains <= tolerance[:, None]] = 0
        return free[first_best(expected[:, free], tolerance)], gains

    def _pruned(self, top_rows: TopRows) -> TopRows:
        """Drop the rows that are further down than all ceilings together, if those are known."""
        kept = np.asarray(top_rows.gains.any(axis=1))
        if not self._caps:
            most = sum(one.rows for one in self._ceilings)
            tops = [_top(gain, most) for gain in top_rows.gains.T[self._scarce]]
            kept &= np.isin(np.arange(len(kept)), tops)
        return top_rows._replace(rows=top_rows.rows[kept], gains=top_rows.gains[kept])


def allocation_for(budget: Budget, problem: DecisionProblem, rule: Rule) -> Any:
    """Return what shares out a budget: of rows for some actions, of spend, or of a quantity."""
    if problem.quantities and isinstance(rule, QuantityRule):
        return QuantityAllocation(budget, problem.quantities, rule)
    if not problem.actions:
        raise InputError("A budget needs payoffs. Use an objective such as Newsvendor.")
    if isinstance(budget, Mapping) and SPEND in budget and SPEND not in problem.actions:
        if len(budget) > 1:
            raise InputError("Give a budget either of spend or of rows. Put the other in `limits`.")
        return SpendAllocation(budget[SPEND], problem.matrix, rule)
    return Allocation(budget, problem, rule)


def allocate_budget(
    budget: Budget, problem: DecisionProblem, rule: Rule, prediction: Prediction
) -> Codes:
    """Return the actions that earn most within a budget, for a batch that is in memory."""
    allocation, rows = allocation_for(budget, problem, rule), np.arange(len(prediction))
    chosen = allocation.choose(allocation.top_rows(prediction, rows))
    return allocation.actions(prediction, rows, chosen)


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
        is_unclear = problem.labels.assumed or objective.is_numeric
        if len(actions) > 2 or (is_unclear and not problem.assignment):
            raise InputError(
                f"Say which of {listing(actions)} the budget is for: {{action: 500}}."
                + " For money, give {'spend': 500}." * bool(problem.matrix and problem.matrix.spend)
            )
        problem.check_flags_are_clear("The budget")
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
