"""The ledger: what the policy decided on each row, and what that earned."""

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.decisions.policy import Policy
from bottomline.objectives.payoffs import FLAG, PASS, earned, has_payoffs


def make_ledger(policy: Policy, cases: Cases) -> pd.DataFrame:
    """Return a line for each row. Its money is NaN if the objective has no payoffs.

    Beside the policy's ``payoff`` stands what flagging and passing would each have earned, so
    that every baseline can be added up from the ledger alone.
    """
    ledger = policy.decide(cases.frame)
    flags = policy.labels.encode(ledger["decision"])
    money = np.full((len(cases), 2), np.nan)
    if has_payoffs(policy.objective):
        money = policy.objective.money(cases)
    return ledger.assign(
        outcome=policy.labels.decode(cases.outcomes),
        payoff=earned(money, flags),
        payoff_if_flagged=money[:, FLAG],
        payoff_if_passed=money[:, PASS],
    )
