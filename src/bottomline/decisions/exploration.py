"""Giving some rows a random action, so that the decisions are the next experiment."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from bottomline.data.duplicates import row_digests
from bottomline.data.files import short_digest
from bottomline.data.frames import Codes, Flags, Floats, Name, identities, is_real
from bottomline.data.labels import Label
from bottomline.data.treatment import PROPENSITY
from bottomline.decisions.budget import Keys
from bottomline.decisions.exploration_limits import Draw, room_of, within_limits
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import DecisionRule, Room
from bottomline.errors import InputError
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import select_action
from bottomline.objectives.table import PayoffTable

# Where actions hide outcomes, this part of the exploring is spread evenly, so that every kind of
# row keeps a chance. The rest goes by nearness, which is a half at a loss of HALF_NEAR standard
# deviations. No row's part of that exceeds the mean by more than one over LOWEST_NEARNESS.
EVEN, HALF_NEAR, LOWEST_NEARNESS = 0.25, 0.25, 0.1
# An action is not explored if it loses this many times what any outcome could change. Such a payoff
# is a way of forbidding it.
PROHIBITIVE = 1e3


class Explored(NamedTuple):
    """The actions to take, the policy's own, which were drawn, and each one's probability."""

    actions: Codes
    preferred: Codes
    is_random: Flags
    propensities: Floats

    @classmethod
    def of(cls, draw: Draw) -> Self:
        """Give each row the action that it has drawn, if that is granted."""
        own = draw.preferred[:, None] == np.arange(draw.chances.shape[1])
        moves = draw.chances * draw.granted * ~own
        actions = np.where(draw.is_granted, draw.wanted, draw.preferred)
        is_random = np.where(draw.is_stable, draw.is_drawn, actions != draw.preferred)
        return cls(actions, draw.preferred, is_random, moves + own * (1 - moves.sum(1))[:, None])

    def columns(self, actions: Sequence[Label], reasons: dict[str, Any]) -> dict[str, Any]:
        """Return what the decisions say of the draw, and the reasons for those not drawn."""
        names = (f"{PROPENSITY}{action}" for action in actions)
        columns = {"explored": self.is_random} | dict(zip(names, self.propensities.T, strict=True))
        kept = {
            name: np.where(self.is_random, np.nan, one.astype(object))
            for name, one in reasons.items()
        }
        return columns | kept


class Units(NamedTuple):
    """Two numbers for each row: for the group that it is ``drawn`` with, and its ``own``."""

    drawn: Keys
    own: Keys

    @classmethod
    def of(
        cls, frame: pd.DataFrame, ids: pd.Series | None, group: Name | None, read: Sequence[Name]
    ) -> Self:
        """Go by the ids. A row without one goes by the columns ``read``, and its copies so far."""
        own = np.zeros(len(frame), np.uint64) if ids is None else identities(ids)
        if (is_blank := own == 0).any():
            rows = frame[is_blank]
            cells = sum(
                (row_digests(rows, [name]).astype(np.uint64) for name in read), own[is_blank]
            )
            copies = pd.Series(cells).groupby(cells).cumcount().to_numpy(np.uint64)
            own[is_blank] = pd.util.hash_array(cells) + copies
        drawn = identities(frame[group]) if group in frame else own
        return cls(np.where(drawn == 0, own, drawn), own)


@dataclass(frozen=True)
class Exploration:
    """The ``share`` of rows that get a random action, and the ``key`` that seeds the draws.

    If some actions hide the outcome, the share is of the rows that would get one of those, and each
    that is drawn gets its best other action instead.
    """

    share: float
    key: int

    @classmethod
    def of(cls, share: Any, seed: Any, objective: Objective) -> Self | None:
        """Check the arguments, and return None if no row is to be drawn."""
        if not is_real(share) or not 0 <= float(share) <= 1:
            raise InputError(f"`explore` is {share!r}. Give a share from 0 to 1: 5% is 0.05.")
        if not share:
            return None
        if not isinstance(seed, Integral):
            raise InputError(f"`random_state` is {seed!r}. Give a whole number.")
        if not objective.payoff_matrix():
            raise InputError("`explore` needs a few actions with payoffs, as a PayoffTable has.")
        return cls(float(share), int(short_digest(str(seed).encode()), 16))

    def draw(
        self,
        objective: Objective,
        rule: DecisionRule,
        limits: Sequence[Constraint | None],
        prediction: Prediction,
        preferred: Codes,
        units: Units,
    ) -> Draw:
        """Draw some rows and their actions, of which the rule's ``limits`` may grant only a part.

        A limit is None if a budget has taken its place.
        """
        first, second = (pd.util.hash_array(one ^ np.uint64(self.key)) for one in units)
        hashes = np.array([first, pd.util.hash_array(first), pd.util.hash_array(~second)])
        whether, which, priority = (hashes >> np.uint64(11)) / 2**53
        preferred = preferred.astype(np.intp)
        rates, options, makes_room = _offers(objective, prediction, preferred, rule.nearness)
        shares, places = (self.share * rates).clip(max=1), options.cumsum(axis=1)
        wanted = (places <= which[:, None] * places[:, -1:]).sum(axis=1)
        draw = Draw(
            preferred,
            np.where(is_drawn := whether < shares, wanted, preferred),
            is_drawn,
            priority,
            shares[:, None] * options / places[:, -1:],
            np.ones(options.shape) * ~makes_room[:, None],
            makes_room,
            np.full(len(preferred), not objective.hidden_actions),
        )
        if not any(limits):
            return draw
        room = rule.room or _room(objective, limits, prediction, preferred, rule.nearness)
        return within_limits(draw, self.share, room, limits, prediction, objective)


def fitted_to(
    objective: Objective,
    limits: Sequence[Constraint],
    prediction: Prediction,
    actions: Codes,
    weights: Floats,
    slack: list[float],
) -> dict[str, Any]:
    """Return the ``nearness`` and the ``room`` of a rule that takes these actions."""
    if not objective.payoff_matrix():
        return {}
    nearness, actions = 1.0, actions.astype(np.intp)
    if objective.hidden_actions and (hidden := weights * hiding_of(objective)[actions]).any():
        each = nearness_to_showing(prediction, actions, hiding_of(objective))
        nearness = float(np.average(each, weights=hidden))
    if not limits:
        return {"nearness": nearness}
    room = _room(objective, limits, prediction, actions, nearness, weights)
    return {"nearness": nearness, "room": room._replace(slack=slack)}


def _room(
    objective: Objective,
    limits: Sequence[Constraint | None],
    prediction: Prediction,
    preferred: Codes,
    nearness: float,
    weights: Floats | None = None,
) -> Room:
    rates, options, _ = _offers(objective, prediction, preferred, nearness)
    weights = np.ones(len(rates)) if weights is None else weights
    chances = options * (rates * weights / weights.sum() / options.sum(axis=1))[:, None]
    return room_of(chances, preferred, limits, prediction, objective)


def _offers(
    objective: Objective, prediction: Prediction, preferred: Codes, usual: float
) -> tuple[Floats, Flags, Flags]:
    """Return how often each row is drawn for each unit of the share, and the actions that it has.

    Also mark the rows that are drawn only to make room under a limit or a budget. Those give up an
    action that shows the outcome. ``usual`` is the rule's ``nearness``.
    """
    gains = prediction.by_action - prediction.expected(preferred)[:, None]
    own = preferred[:, None] == np.arange(gains.shape[1])
    options = prediction.permitted & ~_are_prohibitive(prediction, preferred, gains)
    if not objective.hidden_actions:
        options = (options & prediction.allowed) | own
        return 1.0 * (options.sum(axis=1) > 1), options, np.zeros(len(own), dtype=bool)
    hides = (hiding := hiding_of(objective))[preferred]
    options &= hiding != hides[:, None]
    best = np.where(options, gains, -np.inf).argmax(axis=1)[:, None] == np.arange(len(hiding))
    focus = nearness_to_showing(prediction, preferred, hiding) / max(usual, LOWEST_NEARNESS)
    rates = np.where(hides, EVEN + (1 - EVEN) * focus, 1.0) * options.any(axis=1)
    return rates, best, ~hides


def _are_prohibitive(prediction: Prediction, preferred: Codes, gains: Floats) -> Flags:
    assert prediction.payoffs is not None
    ranges = np.ptp(prediction.payoffs, axis=2)
    at_stake = np.abs(prediction.expected(preferred))[:, None] + ranges
    at_stake += select_action(ranges, preferred)[:, None]
    marks = -gains > PROHIBITIVE * at_stake
    for action in np.flatnonzero(marks.any(axis=0)):
        spread = np.sqrt(
            prediction.variance(0 * preferred + action) + prediction.variance(preferred)
        )
        marks[:, action] &= -gains[:, action] > PROHIBITIVE * spread
    return marks


def hiding_of(objective: Objective) -> Flags:
    """Say of each action of a payoff table whether it hides the outcome."""
    return np.array([one in objective.hidden_actions for one in cast(PayoffTable, objective).table])


def nearness_to_showing(prediction: Prediction, actions: Codes, hiding: Flags) -> Floats:
    """Return how near each row's best action that shows the outcome came to being taken.

    That is 1 if it is expected to earn as much as the row's own, and falls with the expected loss.
    Near the boundary an outcome costs least, and is most likely to change later decisions.
    """
    showing = np.where(hiding, -np.inf, prediction.by_action).argmax(axis=1)
    losses = (prediction.expected(actions) - prediction.expected(showing)).clip(0)
    scaled = losses / (HALF_NEAR * prediction.spread(actions, showing)).clip(1e-100)
    return np.asarray(1 / (1 + scaled.clip(max=1e100) ** 2))
