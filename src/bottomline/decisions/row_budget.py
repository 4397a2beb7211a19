"""Deciding a batch in which only a given number of rows can have an action."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.labels import Label
from bottomline.decisions.allocation import Allocation, Chosen, joined, taken
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.matching import NONE, best_matching, leading
from bottomline.decisions.payoff_checks import check_control
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.effects import EffectPrediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule, ThresholdRule, first_best
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import ROUNDING, Constraint
from bottomline.objectives.payoffs import SPEND, select_action

# An action that has not been tried counts as costing FAR_WORSE times the row's largest payoff.
FAR_WORSE = 1e4


class TopRows(NamedTuple):
    """The rows that may deserve a scarce action, in order, with what each such action gains there.

    Business rules leave some rows nothing else, so that they ``must`` get one. ``usual`` is the
    action that the rule alone would take.
    """

    rows: Positions
    capacity: Capacity
    gains: Floats
    must: Flags
    usual: Codes


class RowAllocation(Allocation[TopRows]):
    """Shares out a number of rows for each of some actions.

    The budget takes the place of a cap on the same action. Other ``limits`` keep their penalties,
    or the threshold that meets them. Of tied rows, the earlier come first.
    """

    def __init__(
        self,
        budget: BatchBudget,
        limits: Sequence[Constraint],
        rule: DecisionRule,
        objective: Objective,
        names: Sequence[Label],
    ) -> None:
        self.budget, self._rule, self._objective, self._names = budget, rule, objective, names
        self._scarce = np.any([one.covers(len(names)) for one in budget.totals], axis=0)
        self._penalties, self._caps = [], []
        self._precisions = [one for one in limits if one.kind == "min_precision"]
        penalties = rule.penalties if isinstance(rule, ExpectedValueRule) else []
        others = [one for one in limits if not one.caps_rows]
        self._keeps_threshold = isinstance(rule, ThresholdRule) and bool(others)
        tied = {one.constraint for one in rule.tie_breaks}
        for place, (limit, penalty) in enumerate(zip(limits, penalties, strict=False)):
            covered = limit.covers(len(names))
            if limit.resource == SPEND or limit.gives_way_to(budget.totals, len(names)):
                continue
            if limit.caps_rows and not (self._scarce | covered).all():
                # Its shadow price did not allow for the rows that the budget turns away.
                self._caps.append(limit)
                self._scarce |= covered
                if place in tied:  # Its price would keep out all of the tied rows.
                    continue
            self._penalties.append(np.array(penalty))

    def merged(self, first: list[TopRows], later: list[TopRows]) -> list[TopRows]:
        """Drop the rows that are further down than all ceilings together, if those are known."""
        if self._caps or not later:
            return first + later
        both = joined(first + later)
        groups, totals = both.capacity.by_group()
        counts = totals.sum(axis=1)[:, None] * np.ones(len(self._names))
        return [taken(both, both.must | leading(both.gains, both.must, groups, counts).any(axis=1))]

    def _candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> TopRows:
        if isinstance(prediction, EffectPrediction) and self.budget.totals[0].of is None:
            check_control(self._names, prediction.payoffs_without_effects(), "The budget")
        own, values = self._values(prediction)
        must, gains = self._scarce[own], values - select_action(values, own)[:, None]
        least = 0 if prediction.payoffs is None else prediction.tolerance[:, None]
        gains[~(self._scarce & (must[:, None] | (gains > least)))] = -np.inf
        usual = self._rule.apply(self._objective, prediction) if self._caps else own
        return TopRows(rows, capacity, gains, must, usual)

    def _choose(self, parts: list[TopRows]) -> Chosen:
        rows, capacity, gains, must, usual = joined(parts)
        groups, totals = capacity.by_group()
        covers = np.array(
            [one.covers(len(self._names)) for one in (*self.budget.totals, *self._caps)]
        )
        most = [*np.floor(totals.T + ROUNDING)]
        for cap in self._caps:
            by_rule = np.bincount(groups, cap.covers(len(self._names))[usual])
            most.append(np.maximum(by_rule, np.floor(cap.bound * np.bincount(groups))))
        actions = best_matching(gains, must, groups, covers, np.transpose(most))
        exceeded = len(np.unique(groups[must & (actions == NONE)]))
        return Chosen(rows[actions != NONE], actions[actions != NONE], exceeded)

    def _unchosen(self, prediction: Prediction) -> Codes:
        return self._values(prediction)[0]

    def _values(self, prediction: Prediction) -> tuple[Codes, Floats]:
        """Return each row's best action, which is scarce only if it must be, and all the values."""
        tolerance = np.zeros(len(prediction))
        if self._keeps_threshold:  # Every row that the rule picks gains, by more if it is far in.
            scores = self._rule.scores(self._objective, prediction)
            is_picked = self._rule.apply(self._objective, prediction)[:, None] == np.arange(2)
            values = (1 + (scores - scores[:, ~self._scarce]).clip(0)) * (is_picked & self._scarce)
        elif prediction.payoffs is None:
            values = prediction.probability * self._scarce
        else:
            values, tolerance = self._charged(prediction)
        values = np.where(prediction.permitted, values, -np.inf)
        free = np.where(self._scarce, -np.inf, values)
        must = np.isinf(free).all(axis=1, keepdims=True)
        return first_best(np.where(must, values, free), tolerance), values

    def _charged(self, prediction: Prediction) -> tuple[Floats, Floats]:
        """Return the expected payoffs less the other limits' prices, and when two of them tie."""
        allowed = prediction.allowed
        for limit in self._precisions:  # Rows that the budget turns away must not dilute these.
            usual = self._rule.apply(self._objective, prediction)
            covered = limit.covers(len(self._names))
            is_unlikely = (prediction.probability[:, limit.outcome] < limit.bound) & ~covered[usual]
            allowed = allowed & ~(is_unlikely[:, None] & covered)
        for penalty in self._penalties:
            prediction = prediction.less(penalty)
        matrix = self._objective.payoff_matrix()
        if matrix and (price := getattr(self._rule, "spend_price", 0)):
            prediction = prediction.less(price * prediction.spends(matrix)[..., None])
        if allowed is True or (allowed | ~np.asarray(prediction.permitted)).all():
            return prediction.by_action, prediction.tolerance
        assert prediction.payoffs is not None
        scale = np.abs(prediction.payoffs).max(axis=(1, 2))[:, None]
        return np.where(allowed, prediction.by_action, -FAR_WORSE * scale), prediction.tolerance
