"""Giving some rows a random action, so that the decisions are the next experiment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from bottomline.data.duplicates import group_digests
from bottomline.data.files import short_digest
from bottomline.data.frames import Codes, Flags, Floats, Name, is_real
from bottomline.data.labels import Label
from bottomline.data.treatment import PROPENSITY
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError
from bottomline.objectives.base import Objective
from bottomline.objectives.table import PayoffTable

# Where actions hide outcomes, this part of the exploring is spread evenly, so that every kind of
# row keeps a chance. The rest goes by nearness, which is a half at a loss of HALF_NEAR standard
# deviations. No row's part of that exceeds the mean by more than one over LOWEST_NEARNESS.
EVEN, HALF_NEAR, LOWEST_NEARNESS = 0.25, 0.25, 0.1


class Explored(NamedTuple):
    """The actions to take, the policy's own, which were drawn, and each one's probability."""

    actions: Codes
    preferred: Codes
    is_random: Flags
    propensities: Floats

    def columns(self, actions: Sequence[Label], reasons: dict[str, Any]) -> dict[str, Any]:
        """Return what the decisions say of the draw, and the reasons for those not drawn."""
        names = (f"{PROPENSITY}{action}" for action in actions)
        columns = {"explored": self.is_random} | dict(zip(names, self.propensities.T, strict=True))
        kept = {name: pd.Series(one).mask(self.is_random).array for name, one in reasons.items()}
        return columns | kept


@dataclass(frozen=True)
class Exploration:
    """The ``share`` of rows that get a random action, and the ``key`` that seeds the draws.

    If some actions are ``hiding`` the outcome, the share is of the rows that would get one of
    those, and each that is drawn gets its best other action instead.
    """

    share: float
    key: str
    hiding: tuple[bool, ...] = ()

    @classmethod
    def of(
        cls, share: Any, seed: Any, batch: Callable[[], str], objective: Objective, budget: Any
    ) -> "Exploration | None":
        """Check the arguments, and return None if no row is to be drawn.

        ``batch`` identifies the rows. It seeds the draws too, as the same customers would
        otherwise get the same random action month after month.
        """
        if not is_real(share) or not 0 <= float(share) <= 1:
            raise InputError(f"`explore` is {share!r}. Give a share from 0 to 1: 5% is 0.05.")
        if not share:
            return None
        if not isinstance(seed, Integral):
            raise InputError(f"`random_state` is {seed!r}. Give a whole number.")
        if not objective.payoff_matrix():
            raise InputError("`explore` needs a few actions with payoffs, as a PayoffTable has.")
        if budget is not None:
            raise InputError(
                "Random actions could exceed a budget, so `explore` cannot go with one. Remove "
                "either. To hold spend or an action's share down on average, use `limits`."
            )
        hiding = hiding_of(objective) if objective.hidden_actions else ()
        return cls(float(share), short_digest(f"{seed} {batch()}".encode()), hiding)

    def apply(
        self, prediction: Prediction, preferred: Codes, units: Any, usual: float, count: int
    ) -> Explored:
        """Draw some rows, and their actions. Rows whose ``units`` are equal share a draw.

        ``usual`` is the ``nearness`` of the rule that ``preferred`` these actions.
        """
        seeds = np.asarray(units).astype(np.uint64) ^ np.uint64(int(self.key, 16))
        first = pd.util.hash_array(seeds)
        whether, which = (np.array([first, pd.util.hash_array(first)]) >> np.uint64(11)) / 2**53
        preferred, shares = preferred.astype(np.intp), np.full((len(preferred), 1), self.share)
        options = np.broadcast_to(prediction.allowed, (len(preferred), count))
        if self.hiding and len(preferred):
            showing, nearness = nearness_to_showing(prediction, preferred, self.hiding)
            options = showing[:, None] == np.arange(count)
            focus = nearness / max(usual, LOWEST_NEARNESS)
            shares = (self.share * (EVEN + (1 - EVEN) * focus)).clip(max=1)[:, None]
            shares *= np.array(self.hiding)[preferred, None]
        places = options.cumsum(axis=1)
        drawn = (places <= which[:, None] * places[:, -1:]).sum(axis=1)
        own = preferred[:, None] == np.arange(count)
        propensities = (1 - shares) * own + shares * options / places[:, -1:]
        is_random = whether < shares[:, 0]
        return Explored(np.where(is_random, drawn, preferred), preferred, is_random, propensities)


def hiding_of(objective: Objective) -> tuple[bool, ...]:
    """Say of each action of a payoff table whether it hides the outcome."""
    return tuple(one in objective.hidden_actions for one in cast(PayoffTable, objective).table)


def nearness_to_showing(
    prediction: Prediction, actions: Codes, hiding: Sequence[bool]
) -> tuple[Codes, Floats]:
    """Return each row's best action that shows the outcome, and how near it came to being taken.

    That is 1 if it is expected to earn as much as the row's own, and falls with the expected loss.
    Near the boundary an outcome costs least, and is most likely to change later decisions.
    """
    showing = np.where(hiding, -np.inf, prediction.by_action).argmax(axis=1)
    losses = (prediction.expected(actions) - prediction.expected(showing)).clip(0)
    scaled = losses / (HALF_NEAR * prediction.spread(actions, showing)).clip(1e-100)
    return showing, 1 / (1 + scaled.clip(max=1e100) ** 2)


def mean_nearness(
    objective: Objective, prediction: Prediction, actions: Codes, weights: Floats
) -> float:
    """Return the mean nearness of the rows whose actions hide their outcomes, or else 1."""
    if not objective.hidden_actions:
        return 1.0
    hiding = hiding_of(objective)
    if not (weights := weights * np.array(hiding)[actions.astype(np.intp)]).any():
        return 1.0
    return float(np.average(nearness_to_showing(prediction, actions, hiding)[1], weights=weights))


def units_of(frame: pd.DataFrame, group: Name | None, places: Any) -> Any:
    """Return a number for what is drawn as one: each row's group, or else its place."""
    return group_digests(frame[group]) if group in frame else places
