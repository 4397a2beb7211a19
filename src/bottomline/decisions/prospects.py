"""Rows as they look when they are decided, and the action that each can expect most of."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats
from bottomline.data.probabilities import by_outcome
from bottomline.objectives.thresholds import SAME_MONEY


class Prospects(NamedTuple):
    """All that a rule may read. Nothing in it is known only afterwards.

    ``payoffs`` are by row, action and outcome. An objective may have none.
    """

    probability: Floats
    frame: pd.DataFrame
    payoffs: Floats | None


def expected(payoffs: Floats, probability: Floats) -> Floats:
    """Return the payoff to expect, by row and action."""
    chances = by_outcome(probability).T
    total = np.zeros(payoffs.shape[1::-1])
    for outcome, chance in enumerate(chances):
        total += payoffs[:, :, outcome].T * chance
    return total.T


def rounding(payoffs: Floats, probability: Floats) -> Floats:
    """Return, for each row, how close two expected payoffs must be to count as a tie."""
    return SAME_MONEY * expected(np.abs(payoffs), probability).max(axis=1)


def first_best(values: Floats, tie: Floats) -> Codes:
    """Return the place of each row's greatest value. Of those that tie, it is the first."""
    return (values >= (values.max(axis=1) - tie)[:, None]).argmax(axis=1)


def best_actions(payoffs: Floats, probability: Floats) -> Codes:
    """Return each row's action of the highest expected payoff."""
    return first_best(expected(payoffs, probability), rounding(payoffs, probability))
