"""Ready-made objectives for flagging or passing a row."""

from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.base import Scorer
from bottomline.objectives.binary import BinaryClassificationObjective, outcomes_and_flags
from bottomline.objectives.limits import Limit, cuts_within
from bottomline.objectives.payoffs import Cell, Payoff, PayoffObjective, as_cell


class FlagOrPass(PayoffObjective, BinaryClassificationObjective):
    """A payoff table of two by two, whose functions a user's subclass may replace."""

    @property
    def table_is_score(self) -> bool:
        """Whether the table is the score. It is not if a subclass scores in a way of its own."""
        return not self._user_wrote("objective_function")

    def objective_function(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Score decisions by the payoff table."""
        self.validate_inputs(y_true, y_predicted)
        outcomes, flags = outcomes_and_flags(y_true, y_predicted, None)
        score = PayoffObjective.scorer(self, Cases.gather(X, outcomes, sample_weight))
        return score(flags, flags.astype(np.float64))

    def scorer(self, cases: Cases) -> Scorer:
        """Prepare to score many sets of decisions on the same cases."""
        owner = PayoffObjective if self.table_is_score else BinaryClassificationObjective
        return owner.scorer(self, cases)


class _NamedCells(FlagOrPass):
    """A dataclass whose fields are numbers, or formulas over columns."""

    # The field of each cell, by action (pass, flag) and outcome (negative, positive).
    layout: ClassVar[list[list[str]]]

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            as_cell(f"`{field.name}`", getattr(self, field.name))

    @property
    def cells(self) -> list[list[Cell]]:
        """The payoff table, by action and outcome. A cell without a field earns nothing."""
        return [[as_cell(f"`{one}`", getattr(self, one, 0)) for one in row] for row in self.layout]


@dataclass
class CostBenefitMatrix(_NamedCells):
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
class LeadScoring(_NamedCells):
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

    The share is a limit, so it becomes a cut on the probability when the policy is fitted.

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
    def own_limits(self) -> tuple[Limit, ...]:
        """The alert rate."""
        return (Limit("max_share", float(self.alert_rate)),)

    def objective_function(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Return the share of the positive rows that are alerted on, or NaN if there are none."""
        outcomes, flags = outcomes_and_flags(y_true, y_predicted, None)
        weights = Cases.gather(None, outcomes, sample_weight).weights * outcomes
        return float(weights @ flags / weights.sum()) if weights.any() else np.nan

    def tune_cut(self, statistic: Floats, probability: Floats, cases: Cases, limits: Any) -> float:
        """Take the lowest cut that keeps the limits, as a further alert never lowers the recall."""
        if self._user_wrote("objective_function"):
            return super().tune_cut(statistic, probability, cases, limits)
        return float(thresholds.cuts_of(statistic)[cuts_within(limits, statistic, cases)][0])
