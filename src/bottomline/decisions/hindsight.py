"""Keeping a rule from deciding on money that is known only after the outcome."""

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats
from bottomline.errors import InputError
from bottomline.objectives.payoffs import PayoffObjective

# With fewer rows or sums than this, the pattern could be chance or a price list.
FEWEST_TO_TELL = 10
NEARLY_ALL = 0.9


def refuse_hindsight(objective: PayoffObjective, cases: Cases) -> None:
    """Stop if a payoff gives the outcome away, as a claim's size does: 0 wherever there is none.

    A rule that reads such a payoff would earn, on past rows, what it never can on new ones.
    """
    for cell in objective.payoffs(cases.frame).reshape(len(cases), -1).T:
        positive, negative = cell[cases.outcomes], cell[~cases.outcomes]
        for side, fixed, others in (
            ("negative", negative, positive),
            ("positive", positive, negative),
        ):
            if _gives_away(fixed, others):
                raise InputError(
                    f"A payoff of {objective.name} is {fixed[0] + 0.0:g} on every {side} row and "
                    "varies on the others, so it seems to be known only after the outcome. Write "
                    "it with columns that are known when you decide, or ignore its column and set "
                    "`decision` to 'threshold', which decides without reading payoffs."
                )


def _gives_away(fixed: Floats, others: Floats) -> bool:
    if min(len(fixed), len(np.unique(others))) < FEWEST_TO_TELL or np.ptp(fixed):
        return False
    return bool(np.mean(others != fixed[0]) >= NEARLY_ALL)
