"""A budget that rows use up in the order in which they come, as live requests must."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.decisions.allocation import Allocation, Chosen, sums
from bottomline.decisions.budget import BatchBudget, Capacity
from bottomline.decisions.predictions.base import Prediction
from bottomline.objectives.payoffs import QUANTITY, Payoffs


class Arrivals(NamedTuple):
    """Some rows, with their places in the batch and their budgets."""

    prediction: Prediction
    rows: Positions
    capacity: Capacity


@dataclass(frozen=True)
class InOrder(Allocation[Arrivals]):
    """Gives each row what an allocation would give it ``alone``, out of what the earlier ones left.

    The batch must come in one part.
    """

    budget: BatchBudget
    alone: Allocation[Any]
    payoffs: Payoffs | None

    def uses(self, prediction: Prediction, actions: Codes) -> Floats:
        """Return what some decisions use, by row and total."""
        used = []
        for total in self.budget.totals:
            if total.action is not None:
                used.append(actions == total.action)
            elif total.resource == QUANTITY:
                used.append(actions)
            else:
                assert self.payoffs is not None
                used.append(prediction.spent(self.payoffs, actions))
        return np.array(used, np.float64).T

    def _candidates(self, prediction: Prediction, rows: Positions, capacity: Capacity) -> Arrivals:
        return Arrivals(prediction, rows, capacity)

    def _choose(self, parts: list[Arrivals]) -> Chosen:
        """Decide all waiting rows as if each came next, and keep that for as many as then fit."""
        ((whole, rows, capacity),) = parts
        groups, left = capacity.by_group()
        waiting, prediction, places, decided = np.arange(len(rows)), whole, [], []
        while len(waiting):
            own, each = groups[waiting], np.arange(len(waiting))
            parted = self.alone.candidates(
                prediction, each, Capacity(each.astype(np.uint64), left[own])
            )
            actions = self.alone.actions(prediction, each, self.alone.choose(parted))
            uses = self.uses(prediction, actions)
            # What a rule forces is done even if it does not fit, and so is a group's next row.
            is_over = ((_running(uses, own) > left[own]) & (left[own] > 0)).any(axis=1)
            is_over &= pd.Index(own).duplicated()
            fits = _running(is_over[:, None] * 1.0, own)[:, 0] == 0 if is_over.any() else ~is_over
            places.append(waiting[fits])
            decided.append(actions[fits])
            left = (left - sums(own[fits], uses[fits], len(left))).clip(0)
            waiting = waiting[~fits]
            prediction = whole.take(waiting) if len(waiting) else prediction
        return Chosen(rows, np.concatenate(decided)[np.concatenate(places).argsort()])

    def _unchosen(self, prediction: Prediction) -> Codes:
        return self.alone._unchosen(prediction)


def _running(values: Floats, groups: Positions) -> Floats:
    if not groups.any():
        return values.cumsum(axis=0)
    return pd.DataFrame(values).groupby(groups).cumsum().to_numpy()
