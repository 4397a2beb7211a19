"""Ready-made objectives for flagging or passing a row."""

from abc import abstractmethod
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats
from bottomline.data.labels import by_outcome
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.binary import BinaryClassificationObjective, outcomes_and_flags
from bottomline.objectives.constraints import Constraint, feasible_thresholds
from bottomline.objectives.payoffs import Payoff, PayoffExpr, PayoffMatrix, Scorer, as_payoff
from bottomline.objectives.user_code import overrides


class BinaryPayoff(BinaryClassificationObjective):
    """A payoff matrix of two by two, whose functions a user's subclass may replace."""

    greater_is_better = True

    @abstractmethod
    def _payoffs(self) -> list[list[PayoffExpr]]:
        """Return the payoffs, by action (pass, flag) and outcome (negative, positive)."""

    def _divisor(self, dataset: Dataset) -> float:
        """Return what the total payoff is divided by to give the score."""
        return float(dataset.weights.sum())

    def payoff_matrix(self) -> PayoffMatrix | None:
        """Return the payoffs, unless a subclass scores in a way of its own."""
        is_replaced = overrides(self, BinaryPayoff.objective_function)
        return None if is_replaced else PayoffMatrix(self._payoffs())

    def objective_function(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Score decisions by their payoffs."""
        self.validate_inputs(y_true, y_predicted)
        outcomes, flags = outcomes_and_flags(y_true, y_predicted, None)
        dataset = Dataset.from_xy(X, outcomes, sample_weight)
        score = PayoffMatrix(self._payoffs()).scorer(dataset, self._divisor(dataset))
        return score(flags, by_outcome(flags.astype(np.float64)))

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""
        if matrix := self.payoff_matrix():
            return matrix.scorer(dataset, self._divisor(dataset))
        return super().scorer(dataset)


class _NamedPayoffs(BinaryPayoff):
    """A dataclass whose fields are numbers, or formulas over columns."""

    # Each payoff's field, by action and outcome. One without a field is 0.
    layout: ClassVar[list[list[str]]]

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            as_payoff(f"`{field.name}`", getattr(self, field.name))

    def _payoffs(self) -> list[list[PayoffExpr]]:
        return [
            [as_payoff(f"`{one}`", getattr(self, one, 0)) for one in row] for row in self.layout
        ]


@dataclass
class CostBenefitMatrix(_NamedPayoffs):
    """The mean payoff per row, from what each of the four results earns.

    Parameters
    ----------
    true_positive, true_negative, false_positive, false_negative : float or str, default 0
        A number, or a formula over columns. Gains are positive and costs are negative.

    Examples
    --------
    >>> import pandas as pd
    >>> calls = CostBenefitMatrix(true_positive=-1, false_positive=-1, false_negative="-value / 10")
    >>> calls.score([1, 1, 0, 0], [1, 0, 1, 0], pd.DataFrame({"value": [50, 80, 20, 20]}))
    -2.5
    """

    true_positive: Payoff = 0
    true_negative: Payoff = 0
    false_positive: Payoff = 0
    false_negative: Payoff = 0

    name = "Cost-benefit matrix"
    layout: ClassVar = [["true_negative", "false_negative"], ["false_positive", "true_positive"]]


@dataclass
class LeadScoring(_NamedPayoffs):
    """The mean payoff per lead, where only the leads that are called earn or cost anything.

    Parameters
    ----------
    true_positives : float or str, default 1
        What calling a lead who converts earns.
    false_positives : float or str, default -1
        What calling any other lead earns, so a cost is negative.

    Examples
    --------
    >>> LeadScoring(true_positives=1, false_positives=-1).score([1, 1, 1, 0], [1, 1, 1, 1])
    0.5
    """

    true_positives: Payoff = 1
    false_positives: Payoff = -1

    name = "Lead scoring"
    layout: ClassVar = [["", ""], ["false_positives", "true_positives"]]


@dataclass
class SensitivityLowAlert(BinaryClassificationObjective):
    """The recall of alerts on a small share of the rows.

    The share is a constraint, which sets the threshold when the policy is fitted.

    Parameters
    ----------
    alert_rate : float, default 0.01
        The largest share of rows to alert on.

    Examples
    --------
    >>> alerts = SensitivityLowAlert(alert_rate=0.25)
    >>> alerts.optimize_threshold([0.875, 0.625, 0.25, 0.125], [1, 1, 0, 0])
    0.75
    >>> alerts.score([1, 1, 0, 0], [1, 0, 0, 0])
    0.5
    """

    alert_rate: float = 0.01

    name = "Sensitivity at a low alert rate"
    greater_is_better = True

    def __post_init__(self) -> None:
        if not isinstance(self.alert_rate, Real) or not 0 < self.alert_rate <= 1:
            raise InputError(
                f"`alert_rate` is {self.alert_rate!r}. Give a share above 0 and up to 1: "
                "1% is 0.01."
            )

    @property
    def own_constraints(self) -> tuple[Constraint, ...]:
        """The alert rate."""
        return (Constraint("max_share", float(self.alert_rate)),)

    def objective_function(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Return the share of the positive rows that are alerted on, or NaN if there are none."""
        outcomes, flags = outcomes_and_flags(y_true, y_predicted, None)
        weights = Dataset.from_xy(None, outcomes, sample_weight).weights * outcomes
        return float(weights @ flags / weights.sum()) if weights.any() else np.nan

    def tune_threshold(
        self, statistic: Floats, probability: Floats, dataset: Dataset, constraints: Any
    ) -> float:
        """Take the lowest feasible threshold, as a further alert never lowers the recall."""
        if overrides(self, SensitivityLowAlert.objective_function):
            return super().tune_threshold(statistic, probability, dataset, constraints)
        allowed = feasible_thresholds(constraints, statistic, dataset)
        return float(thresholds.candidate_thresholds(statistic)[allowed][0])
