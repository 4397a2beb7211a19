"""The ledger: what the policy decided on each row, and what that earned."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats
from bottomline.data.labels import decode, encode
from bottomline.decisions.policy import Policy
from bottomline.decisions.terms import Terms
from bottomline.evaluation.today import todays_actions
from bottomline.objectives.payoffs import earned, has_payoffs


def make_ledger(policy: Policy, cases: Cases, baseline: Any = None) -> pd.DataFrame:
    """Return a line for each row. Its money is weighted, and NaN if there are no payoffs.

    Beside the policy's ``payoff`` stands what each action would have earned, so that every baseline
    can be added up from the ledger alone.
    """
    terms, ledger = policy.terms, policy.decide(cases.frame)
    money = np.full((len(cases), len(terms.actions)), np.nan)
    if has_payoffs(policy.objective):
        money = policy.objective.money(cases)
    ledger["expected_payoff"] *= cases.weights
    ledger["outcome"] = terms.labels.decode(cases.outcomes)
    if cases.sample_weight is not None:
        ledger["weight"] = cases.sample_weight
    ledger["payoff"] = earned(money, actions_in(ledger, terms))
    if baseline is not None:
        today = todays_actions(baseline, terms, cases.frame)
        ledger["decision_today"] = decode(today, terms.actions)
        ledger["payoff_today"] = earned(money, today)
    ledger[_money_columns(terms)] = money
    return ledger


def actions_in(ledger: pd.DataFrame, terms: Terms, name: str = "decision") -> Codes:
    """Return the codes of a ledger's decisions."""
    return encode(ledger[name], terms.actions, "The ledger")


def money_in(ledger: pd.DataFrame, terms: Terms) -> Floats:
    """Return what each action would have earned on each line."""
    return ledger[_money_columns(terms)].to_numpy()


def _money_columns(terms: Terms) -> list[str]:
    return [f"payoff_if_{action}" for action in terms.actions]
