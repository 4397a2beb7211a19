"""Refusing payoffs that add up, but to a figure that nobody could earn."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.labels import Labels
from bottomline.errors import InputError
from bottomline.objectives.payoffs import PayoffObjective, earned

# With fewer rows of either outcome, a pattern could be chance.
FEWEST_TO_TELL = 10
NEARLY_ALL = 0.9


def refuse_senseless_payoffs(objective: PayoffObjective, cases: Cases, *, predicts: bool) -> None:
    """Stop if no decision matters, or if costs were typed as gains so that errors pay best.

    Only where each action ``predicts`` a label is it known which decisions are errors.
    """
    money = objective.money(cases)
    if not np.ptp(money, axis=1).any():
        raise InputError(
            f"Under {objective.name}, all actions earn the same on every row. "
            "Say what a wrong decision costs, or what a right one earns."
        )
    if predicts and money.min() >= 0 and (earned(money, cases.outcomes) == money.min(axis=1)).all():
        raise InputError(
            f"Under {objective.name}, wrong decisions earn more than right ones. "
            "Gains are positive and costs are negative: put a minus before each cost."
        )


def refuse_hindsight(names: Sequence[str], cases: Cases, labels: Labels) -> None:
    """Stop if one of these columns gives the outcome away, as a claim's size does.

    A rule that decides by it would earn, on past rows, what it never can on new ones.
    """
    for name, values in cases.frame.items():
        for outcome, label in enumerate(labels.outcomes if str(name) in names else ()):
            fixed, others = values[cases.outcomes == outcome], values[cases.outcomes != outcome]
            if _gives_away(fixed, others):
                value = "empty" if fixed.isna().all() else fixed.iloc[0]
                raise InputError(
                    f"Column {name!r} is {value} in every row labelled {label!r} and something "
                    "else in the others, so it seems to be known only after the outcome. List it "
                    "in `known_after`, and the rule will use an estimate instead."
                )


def _gives_away(fixed: pd.Series, others: pd.Series) -> bool:
    if min(len(fixed), len(others)) < FEWEST_TO_TELL or fixed.nunique(dropna=False) > 1:
        return False
    if fixed.isna().all():
        return bool(others.notna().mean() >= NEARLY_ALL)
    value = fixed.iloc[0]
    two_prices = others.nunique() == 1 and value != 0
    return not two_prices and bool((others != value).mean() >= NEARLY_ALL)
