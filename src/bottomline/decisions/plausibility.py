"""Refusing payoffs that add up, but to a figure that nobody could earn."""

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.errors import InputError
from bottomline.objectives.payoffs import FLAG, PASS, PayoffObjective

# With fewer rows of either outcome, a pattern could be chance.
FEWEST_TO_TELL = 10
NEARLY_ALL = 0.9


def refuse_senseless_payoffs(objective: PayoffObjective, cases: Cases) -> None:
    """Stop if no decision matters, or if costs were typed as gains so that errors pay best."""
    payoffs = objective.payoffs(cases.frame)
    worth_of_being_right = (payoffs[:, FLAG] - payoffs[:, PASS]) * [-1, 1]
    if not worth_of_being_right.any():
        raise InputError(
            f"Under {objective.name}, flagging and passing earn the same on every row. "
            "Say what a wrong decision costs, or what a right one earns."
        )
    if (payoffs >= 0).all() and (worth_of_being_right <= 0).all():
        raise InputError(
            f"Under {objective.name}, wrong decisions earn more than right ones. "
            "Gains are positive and costs are negative: put a minus before each cost."
        )


def refuse_hindsight(objective: PayoffObjective, cases: Cases) -> None:
    """Stop if the payoffs read a column that gives the outcome away, as a claim's size does.

    A rule that decides by it would earn, on past rows, what it never can on new ones.
    """
    columns = cases.frame.rename(columns=str)
    for name in objective.columns:
        positive, negative = columns[name][cases.outcomes], columns[name][~cases.outcomes]
        for side, fixed, others in (
            ("negative", negative, positive),
            ("positive", positive, negative),
        ):
            if _gives_away(fixed, others):
                raise InputError(
                    f"Column {name!r} is {fixed.iloc[0]} in every {side} row and something else in "
                    "the others, so it seems to be known only after the outcome. Price with "
                    "columns that are known when you decide, or ignore it and set `decision` to "
                    "'threshold', which decides without reading payoffs."
                )


def _gives_away(fixed: pd.Series, others: pd.Series) -> bool:
    if min(len(fixed), len(others)) < FEWEST_TO_TELL or fixed.nunique() > 1:
        return False
    value = fixed.iloc[0]
    two_prices = others.nunique() == 1 and value != 0
    return not two_prices and bool(np.mean(others != value) >= NEARLY_ALL)
