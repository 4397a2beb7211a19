"""The cost of card fraud and of wrongly declined payments."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, name_rows
from bottomline.data.plain_rows import amounts_in
from bottomline.errors import InputError, RowError
from bottomline.objectives.base import BuiltInRule
from bottomline.objectives.payoffs import PayoffExpr, as_payoff
from bottomline.objectives.presets import BinaryPayoff
from bottomline.objectives.user_code import UserRule, overrides

# Chargeback fees can lift the payout above the amount, but 75 is a percentage typed as such.
LARGEST_SHARES = {"retry_percentage": 1, "interchange_fee": 1, "fraud_payout_percentage": 10}


@dataclass
class FraudCost(BinaryPayoff):
    """The share of the total amount that is lost to fraud and to false declines.

    Parameters
    ----------
    retry_percentage : float, default 0.5
        The share of wrongly declined customers who pay again.
    interchange_fee : float, default 0.02
        The share of a payment that you earn.
    fraud_payout_percentage : float, default 1.0
        The share of a missed fraud that you lose.
    amount_col : str, default "amount"
        The column that holds each payment's amount.

    Examples
    --------
    >>> FraudCost().score([0, 0, 1], [1, 0, 0], pd.DataFrame({"amount": [100, 50, 50]}))
    0.255
    """

    retry_percentage: float = 0.5
    interchange_fee: float = 0.02
    fraud_payout_percentage: float = 1.0
    amount_col: str | int = "amount"

    name = "Fraud cost"
    greater_is_better = False

    def __post_init__(self) -> None:
        for name, largest in LARGEST_SHARES.items():
            share = getattr(self, name)
            if not isinstance(share, Real) or not 0 <= float(share) <= largest:
                raise InputError(
                    f"`{name}` is {share!r}. Give a share from 0 to {largest}: 2% is 0.02."
                )

    def _payoffs(self) -> list[list[PayoffExpr]]:
        missed = _ShareLost(self.amount_col, float(self.fraud_payout_percentage))
        fee_lost = (1 - float(self.retry_percentage)) * float(self.interchange_fee)
        declined = _ShareLost(self.amount_col, fee_lost)
        return [[as_payoff("", 0), missed], [declined, as_payoff("", 0)]]

    def _divisor(self, dataset: Dataset) -> float:
        """Return minus the total amount, as the score is a share lost."""
        return -float(_amounts(dataset.frame, self.amount_col) @ dataset.weights)

    def decision_function(self, ypred_proba: Any, threshold: float = 0.0, X: Any = None) -> Any:
        """Flag the rows where probability times amount exceeds ``threshold``, a sum of money."""
        return super().decision_function(ypred_proba, threshold, X)

    def decision_rule(self) -> BuiltInRule | UserRule | None:
        """Return the rule on probability times amount, unless a subclass has its own."""
        if overrides(self, FraudCost.decision_function):
            return super().decision_rule()
        return BuiltInRule(self._statistic, [str(self.amount_col)])

    def _statistic(self, positive: Floats, frame: pd.DataFrame) -> Floats:
        """Return the amount that each row is expected to lose to fraud."""
        return positive * _amounts(frame, self.amount_col)


class _ShareLost:
    def __init__(self, amount_col: str | int, share: float) -> None:
        self.amount_col, self.share = amount_col, share
        self.text = f"-{share:.12g} * {amount_col}"
        self.columns = self.required_columns = [str(amount_col)]

    def evaluate(self, frame: pd.DataFrame) -> Floats:
        return 0.0 - _amounts(frame, self.amount_col) * self.share


def _amounts(frame: pd.DataFrame, name: str | int) -> Floats:
    amount = amounts_in(frame, name, "FraudCost (`amount_col`)")
    if np.count_nonzero(negative := amount < 0):
        raise RowError(
            f"Column {name!r} is negative in {name_rows(frame.index, negative)}, "
            "which would make a missed fraud a gain. Leave refunds out, or drop the sign.",
            frame.index[negative],
            f"{name} is negative",
        )
    return amount
