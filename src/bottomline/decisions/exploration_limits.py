"""Keeping random actions within limits and budgets, with propensities that stay true.

A drawn row asks for its random action, and has a random priority from 0 to 1. It gets the action if
that priority is below a cut-off which the row's own draw cannot move. So the cut-off is exactly the
probability that the request is granted. Under a limit it is fixed by the training rows. Under a
budget it is planned for the batch. It is lower only if the other rows' requests, in the order of
their priorities, happen to leave no more room.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.decisions.allocation import sums
from bottomline.decisions.budget import Capacity
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import Room
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import select_action

# Requests are planned to stay this many standard deviations within a budget, or to use half of it.
MARGIN = 2.5


class Draw(NamedTuple):
    """The policy's own actions, and the ones that are ``wanted`` after the draw.

    ``chances`` has the probability that a row asks for each action, and ``granted`` has each one's
    cut-off. A row that ``makes_room`` is granted its action only as far as others need that room.
    One that ``is_stable`` counts as explored once it is drawn, whatever it is granted.
    """

    preferred: Codes
    wanted: Codes
    is_drawn: Flags
    priority: Floats
    chances: Floats
    granted: Floats
    makes_room: Flags
    is_stable: Flags

    @classmethod
    def of_no_rows(cls, actions: int) -> Self:
        """Return the draw of an empty table."""
        codes, flags, by_action = np.zeros(0, np.intp), np.zeros(0, bool), np.zeros((0, actions))
        return cls(codes, codes, flags, np.zeros(0), by_action, by_action, flags, flags)

    def without(self, rows: Flags) -> Self:
        """Return the draw as if the marked rows could not be drawn."""
        wanted, chances = np.where(rows, self.preferred, self.wanted), self.chances * ~rows[:, None]
        return self._replace(wanted=wanted, is_drawn=self.is_drawn & ~rows, chances=chances)

    @property
    def is_granted(self) -> Flags:
        """Marks the rows that get the action that they want."""
        return np.asarray(self.priority < select_action(self.granted, self.wanted))


class Requests(NamedTuple):
    """Some rows' draws, with what each action ``uses`` of a budget, by row, action and total."""

    rows: Positions
    capacity: Capacity
    draw: Draw
    uses: Floats


def uses_of(
    constraints: Sequence[Constraint | None], prediction: Prediction, objective: Objective
) -> Floats:
    """Return what each action is expected to use, by row, action and constraint."""
    matrix, shape = objective.payoff_matrix(), prediction.by_action.shape
    assert matrix is not None

    def of(one: Constraint | None) -> Floats:
        if one is None or one.caps_rows:
            return np.zeros(shape) + (one.covers(shape[1]) if one else 0)
        if one.resource:
            return prediction.spends(matrix)
        tables = one.tables((shape[1], prediction.probability.shape[1]))
        return prediction.expectation(one.excess(*tables))

    return np.stack([*map(of, constraints)], axis=2)


def room_of(
    chances: Floats,
    preferred: Codes,
    limits: Sequence[Constraint | None],
    prediction: Prediction,
    objective: Objective,
) -> Room:
    """Return a room without slack, given the ``chances`` of the actions by row, summing to 1."""
    extra = _extra(uses_of(limits, prediction, objective), preferred)
    sorts = pd.factorize(((extra > 0) @ 2 ** np.arange(len(limits))).ravel())[0]
    moves = sums(sorts, (chances[..., None] * extra).reshape(-1, len(limits)), 0)
    return Room([0.0] * len(limits), moves.tolist())


def within_limits(
    draw: Draw,
    share: float,
    room: Room,
    limits: Sequence[Constraint | None],
    prediction: Prediction,
    objective: Objective,
) -> Draw:
    """Grant as much of what needs a limit as its slack and the other random actions leave."""
    moves, slack = np.array(room.moves) * [*map(bool, limits)], np.array(room.slack) / share
    asked, cutoffs = moves.clip(0).sum(axis=0), np.zeros(len(limits))
    for _ in range(len(limits) + 1):  # What one limit grants may free more of another.
        freed = np.where(moves > 0, cutoffs, 1).min(axis=1) @ (-moves).clip(0)
        cutoffs = _share(slack + freed, asked, if_none=1)
    needs = _extra(uses_of(limits, prediction, objective), draw.preferred) > 0
    granted = np.where(needs, cutoffs, 1).min(axis=2)
    granted[draw.makes_room] *= _share(cutoffs * asked - slack, freed, if_none=0).max()
    return draw._replace(granted=granted)


def within_budget(requests: Requests) -> Floats:
    """Return the cut-offs of a whole batch, under which no group exceeds its totals."""
    _, capacity, draw, uses = requests
    (groups, totals), extra = capacity.by_group(), _extra(uses, draw.preferred)
    left = totals - sums(groups, select_action(uses, draw.preferred), len(totals))
    draw = draw._replace(granted=_planned(draw, groups, extra, left))
    changes = select_action(extra, draw.wanted) * draw.is_granted[:, None]
    freed = -changes * (changes <= 0).all(axis=1, keepdims=True)
    spare = (left + sums(groups, freed, len(totals)))[groups] - freed
    granted = draw.granted.copy()
    for total, asked in enumerate(changes.clip(0).T):
        rows, actions = np.nonzero(extra[..., total] > 0)
        room = spare[rows, total] - extra[rows, actions, total]
        cutoffs = _cutoffs(groups, draw.priority, asked, rows, room)
        granted[rows, actions] = np.minimum(granted[rows, actions], cutoffs)
    return granted


def _planned(draw: Draw, groups: Positions, extra: Floats, left: Floats) -> Floats:
    """Return cut-offs that no draw can move, and under which a group seldom runs out of room."""

    def expected(amounts: Floats, granted: Any) -> Floats:
        by_row = np.einsum("ra,rat->rt", draw.chances * granted, amounts)
        return sums(groups, by_row, len(left))

    more, granted = extra.clip(0), draw.granted
    less = -extra * (extra <= 0).all(axis=2, keepdims=True)
    asked, squares = expected(more, granted), expected(more**2, granted)
    if draw.makes_room.any():
        wanted = asked + np.minimum(MARGIN * np.sqrt(2 * squares), asked)
        needed = _share(wanted - left, expected(less, 1), if_none=0).max(axis=1)
        granted = np.maximum(granted, (needed[groups] * draw.makes_room)[:, None])
    room = left + expected(less, granted)
    variance = expected(less**2, granted) + squares * _share(room, asked, if_none=1)
    shares = _share(room - np.minimum(MARGIN * np.sqrt(variance), room / 2), asked, if_none=1)
    return np.asarray(granted * np.where(more > 0, shares[groups, None], 1).min(axis=2))


def _cutoffs(
    groups: Positions, priority: Floats, asked: Floats, rows: Positions, room: Floats
) -> Floats:
    """Return, for some rows, the priority at which the others of their group exceed some room."""
    queue = np.flatnonzero(asked)
    queue = queue[np.lexsort((priority[queue], groups[queue]))]
    running, own = np.append(0, asked[queue].cumsum()), groups[rows]
    limit = running[np.searchsorted(groups[queue], own)] + room
    places = np.full(len(groups), len(queue))
    places[queue] = np.arange(len(queue))
    first = np.searchsorted(running[1:], limit, side="right")
    # From its own place on, a row's request is in the running total, where it does not belong.
    first = np.searchsorted(
        running[1:], limit + asked[rows] * (first >= places[rows]), side="right"
    )
    is_same_group = np.append(groups[queue], -1)[first] == own
    return np.asarray(
        np.where(is_same_group, np.append(priority[queue], 1)[first], 1) * (room >= 0)
    )


def _extra(uses: Floats, preferred: Codes) -> Floats:
    return uses - select_action(uses, preferred)[:, None]


def _share(part: Floats, whole: Floats, if_none: float) -> Floats:
    shares = np.divide(part, whole, out=np.full(whole.shape, float(if_none)), where=whole > 0)
    return shares.clip(0, 1)
