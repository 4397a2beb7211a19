"""Deciding a batch in which only a given number of rows can have an action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.labels import Label
from bottomline.decisions.allocation import Allocation, Chosen
from bottomline.decisions.payoff_checks import check_control
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.effects import EffectPrediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule, ThresholdRule, first_best
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import SPEND

# An action that is not allowed counts as costing FAR_WORSE times the row's largest payoff.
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


class RowAllocation(Allocation[TopRows]):
    """Shares out a number of rows for each of some actions.

    The budget takes the place of a cap on the same action. Other ``limits`` keep their penalties,
    or the threshold that meets them. Of tied rows, the earlier come first.
    """

    def __init__(
        self,
        budget: Sequence[Constraint],
        limits: Sequence[Constraint],
        rule: DecisionRule,
        objective: Objective,
        names: Sequence[Label],
    ) -> None:
        self._rule, self._objective, self._names = rule, objective, names
        self._names_no_action = budget[0].of is None
        self._ceilings = [_Ceiling(one.covers(len(names)), int(one.bound)) for one in budget]
        budgeted = np.any([one.covers for one in self._ceilings], axis=0)
        self._scarce, self._penalties, self._caps = budgeted.copy(), [], []
        penalties = rule.penalties if isinstance(rule, ExpectedValueRule) else []
        others = [one for one in limits if not one.caps_rows]
        self._keeps_threshold = isinstance(rule, ThresholdRule) and bool(others)
        tied = {one.constraint for one in rule.tie_breaks}
        for place, (limit, penalty) in enumerate(zip(limits, penalties, strict=False)):
            covered = limit.covers(len(names))
            if limit.resource == SPEND or (limit.caps_rows and budgeted[covered].all()):
                continue
            if limit.caps_rows and not (self._scarce | covered).all():
                # Its shadow price did not allow for the rows that the budget turns away.
                self._caps.append(limit)
                self._scarce |= covered
                if place in tied:  # Its price would keep out all of the tied rows.
                    continue
            self._penalties.append(np.array(penalty))

    def merged(self, first: list[TopRows], later: list[TopRows]) -> list[TopRows]:
        """Return the top rows of two parts of a batch."""
        if not (first and later):
            return first + later
        rows, gains, sizes, usual = zip(*first, *later, strict=True)
        both = TopRows(np.concatenate(rows), np.vstack(gains), sum(sizes), np.sum(usual, axis=0))
        return [self._pruned(both)]

    def _candidates(self, prediction: Prediction, rows: Positions) -> list[TopRows]:
        if isinstance(prediction, EffectPrediction) and self._names_no_action:
            check_control(self._names, prediction.payoffs_without_effects(), "The budget")
        actions = self._rule.apply(self._objective, prediction) if self._caps else rows[:0]
        usual = np.bincount(actions, minlength=len(self._names))
        return [self._pruned(TopRows(rows, self._gains(prediction)[1], len(rows), usual))]

    def _choose(self, parts: list[TopRows]) -> Chosen:
        (top_rows,), ceilings = parts, [*self._ceilings]
        for cap in self._caps:
            covered = cap.covers(len(self._names))
            most = max(int(top_rows.usual[covered].sum()), int(cap.bound * top_rows.size))
            ceilings.append(_Ceiling(covered, most))
        places, actions = _best_matching(top_rows.gains, ceilings)
        order = np.argsort(places)
        return Chosen(top_rows.rows[places[order]], actions[order])

    def _unchosen(self, prediction: Prediction) -> Codes:
        return self._gains(prediction)[0]

    def _gains(self, prediction: Prediction) -> tuple[Codes, Floats]:
        """Return each row's best action that is not scarce, and what each action gains over it."""
        free = np.flatnonzero(~self._scarce)
        if self._keeps_threshold:  # Every row that the rule picks gains, by more if it is far in.
            scores = self._rule.scores(self._objective, prediction)
            is_picked = self._rule.apply(self._objective, prediction)[:, None] == np.arange(2)
            gains = (1 + (scores - scores[:, free]).clip(0)) * (is_picked & self._scarce)
            return np.full(len(prediction), free[0]), gains
        if prediction.payoffs is None:
            return np.full(len(prediction), free[0]), prediction.probability * self._scarce
        for penalty in self._penalties:
            prediction = prediction.less(penalty)
        matrix = self._objective.payoff_matrix()
        if matrix and (price := getattr(self._rule, "spend_price", 0)):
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
