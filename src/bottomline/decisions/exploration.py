"""Giving some rows a random action, so that the decisions are the next experiment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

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
    """The ``share`` of rows that get a random action, and the ``key`` that seeds the draws."""

    share: float
    key: str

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
        return cls(float(share), short_digest(f"{seed} {batch()}".encode()))

    def apply(self, prediction: Prediction, preferred: Codes, units: Any, count: int) -> Explored:
        """Draw among each row's allowed actions. Rows whose ``units`` are equal share a draw."""
        allowed = np.broadcast_to(prediction.allowed, (len(preferred), count))
        seeds = np.asarray(units).astype(np.uint64) ^ np.uint64(int(self.key, 16))
        first = pd.util.hash_array(seeds)
        whether, which = (np.array([first, pd.util.hash_array(first)]) >> np.uint64(11)) / 2**53
        places, preferred = allowed.cumsum(axis=1), preferred.astype(np.intp)
        drawn = (places <= which[:, None] * places[:, -1:]).sum(axis=1)
        own = preferred[:, None] == np.arange(count)
        propensities = (1 - self.share) * own + self.share * allowed / places[:, -1:]
        is_random = whether < self.share
        return Explored(np.where(is_random, drawn, preferred), preferred, is_random, propensities)


def units_of(frame: pd.DataFrame, group: Name | None, places: Any) -> Any:
    """Return a number for what is drawn as one: each row's group, or else its place."""
    return group_digests(frame[group]) if group in frame else places
