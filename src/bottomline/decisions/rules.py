"""The decision rules, which turn predictions into actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.duplicates import row_digests
from bottomline.data.frames import Codes, Floats, Name, column, is_missing
from bottomline.decisions.best_quantity import best_quantities
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import CalibratedDistribution
from bottomline.decisions.predictions.numeric import distribution_of
from bottomline.objectives.base import BuiltInRule, Objective
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import SPEND, select_action
from bottomline.objectives.user_code import UserRule

RuleName = Literal["expected_value", "threshold", "objective", "forecast"]
Decision = Literal["auto", "expected_value", "threshold", "objective"]


# In a ranking, an action that is not allowed costs this much.
NEVER = 1e300


class TieBreak(NamedTuple):
    """Rows whose ticket is below ``share`` follow a ``rule`` that is laxer on one ``constraint``.

    The tickets are made from the ``columns``. There are none if nothing tells the tied rows apart.
    """

    constraint: int
    rule: "DecisionRule"
    columns: list[Name]
    share: float


class Room(NamedTuple):
    """What exploring may use of each constraint, for an average row.

    ``slack`` is what the rule leaves. The random actions are sorted by which constraints they need
    more of, and ``moves`` has what each sort would add to each constraint if all rows explored.
    """

    slack: list[float]
    moves: list[list[float]]


@dataclass(frozen=True)
class DecisionRule(ABC):
    """A way to decide, with whatever was tuned for it.

    ``shadow_prices`` has the payoff of relaxing each constraint by one row, and ``shares`` has
    each action's share of the rows, out of fold. Exploring goes by the ``nearness`` to the boundary
    that the rows had there, on average, if their actions hid their outcomes, and by the ``room``
    that the constraints left it there.
    """

    name: ClassVar[RuleName]
    shadow_prices: list[float | None] = field(default_factory=list, kw_only=True)
    shares: list[float] = field(default_factory=list, kw_only=True)
    tie_breaks: list[TieBreak] = field(default_factory=list, kw_only=True)
    nearness: float = field(default=1.0, kw_only=True)
    room: Room | None = field(default=None, kw_only=True)

    def __str__(self) -> str:
        threshold = self.to_dict()["threshold"]
        return self.name + (f" {threshold:.4g}" if isinstance(threshold, float) else "")

    @property
    def tie_columns(self) -> tuple[Name, ...]:
        """The columns by which ties are broken."""
        return tuple(dict.fromkeys(name for one in self.tie_breaks for name in one.columns))

    def untied(self) -> Self:
        """Return the rule without its tie-breaks."""
        return replace(self, tie_breaks=[])

    def apply(self, objective: Objective, prediction: Prediction) -> Codes:
        """Return each row's action."""
        actions = own = prediction.within_rules(self._apply(objective, prediction))
        for _, rule, columns, share in (one for one in self.tie_breaks if one.share):
            others = rule.apply(objective, prediction)
            tied = (others != own) & (actions == own)
            tied[tied] = tickets_of(prediction.frame[tied], columns) < share
            actions = np.where(tied, others, actions)
        return actions

    @abstractmethod
    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        """Return each row's action, which is the same for rows that tie."""

    def scores(self, objective: Objective, prediction: Prediction) -> Floats:
        """Return what the rule compares, by row and action, or else the number that it decides."""
        return self._apply(objective, prediction)[:, None]

    def ranking(self, objective: Objective, prediction: Prediction) -> tuple[Floats, Codes]:
        """Return a number that is highest for the rows to flag first, and each row's flag."""
        return prediction.probability[:, 1], np.ones(len(prediction), dtype=np.intp)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        tuned = {"threshold": None, "prices": self.shadow_prices, "charges": []}
        ties = [
            {"constraint": place, "rule": rule.to_dict(), "columns": columns, "share": share}
            for place, rule, columns, share in self.tie_breaks
        ]
        found = {"shares": self.shares, "tie_breaks": ties, "nearness": self.nearness}
        return {"name": self.name, **tuned, **found, "room": self.room and self.room._asdict()}

    @staticmethod
    def from_dict(saved: dict[str, Any]) -> "DecisionRule":
        """Undo ``to_dict``."""
        threshold = saved["threshold"]
        common = {"shadow_prices": saved["prices"], "shares": saved["shares"]}
        common["nearness"] = saved.get("nearness", 1.0)
        common["room"] = saved.get("room") and Room(**saved["room"])
        common["tie_breaks"] = [
            TieBreak(
                one["constraint"], DecisionRule.from_dict(one["rule"]), one["columns"], one["share"]
            )
            for one in saved.get("tie_breaks", ())
        ]
        if saved["name"] == "forecast":
            return ForecastRule(saved["statistic"], **common)
        if isinstance(saved["charges"], dict):
            return QuantityRule(saved["charges"], **common)
        if saved["name"] == "expected_value":
            return ExpectedValueRule(saved["charges"], saved["spend_price"], **common)
        if isinstance(threshold, list):
            return MostProbableRule(threshold, **common)
        kind = ObjectiveRule if saved["name"] == "objective" else ThresholdRule
        return kind(threshold, **common)


@dataclass(frozen=True)
class ExpectedValueRule(DecisionRule):
    """Takes the action with the highest expected payoff, and the first of those that tie.

    Each constraint has a table by action and outcome in ``penalties``, which charges its shadow
    price. A limit on spend charges ``spend_price`` for each unit instead. These only steer
    decisions, and are in no reported payoff.
    """

    name = "expected_value"
    penalties: list[Any] = field(default_factory=list)
    spend_price: float = 0.0

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        prediction = self._charged(objective, prediction)
        return first_best(prediction.expected_payoffs, prediction.tolerance)

    def scores(self, objective: Objective, prediction: Prediction) -> Floats:
        """Return each action's expected payoff, whether or not a constraint allows it."""
        return prediction.by_action

    def penalized(self, prediction: Prediction, spends: Floats | None = None) -> Prediction:
        """Return the prediction less the penalties, and less the price of any ``spends``."""
        if self.penalties:
            prediction = prediction.less(np.sum(self.penalties, axis=0))
        if spends is not None:
            prediction = prediction.less(self.spend_price * spends[..., None])
        return prediction

    def ranking(self, objective: Objective, prediction: Prediction) -> tuple[Floats, Codes]:
        """Return what each row's best flag is expected to gain over passing it, and that flag."""
        prediction = self._charged(objective, prediction)
        expected = prediction.expected_payoffs.clip(-NEVER)
        flag = 1 + first_best(expected[:, 1:], prediction.tolerance)
        return select_action(expected, flag) - expected[:, 0], flag

    def at_spend_price(self, price: float) -> "ExpectedValueRule":
        """Return the rule with another shadow price for each unit of spend."""
        return replace(self.untied(), spend_price=price)

    def _charged(self, objective: Objective, prediction: Prediction) -> Prediction:
        matrix = objective.payoff_matrix() if self.spend_price else None
        return self.penalized(prediction, prediction.spends(matrix) if matrix else None)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        return super().to_dict() | {"charges": self.penalties, "spend_price": self.spend_price}


@dataclass(frozen=True)
class ThresholdRule(DecisionRule):
    """Flags the rows whose probability of the positive label is above the threshold."""

    name: ClassVar[RuleName] = "threshold"
    threshold: float

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        return self.ranking(objective, prediction)[0] > self.threshold

    def scores(self, objective: Objective, prediction: Prediction) -> Floats:
        """Return the threshold, and what is compared with it."""
        statistic = self.ranking(objective, prediction)[0]
        return np.column_stack([np.full(len(statistic), self.threshold), statistic])

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        return super().to_dict() | {"threshold": self.threshold}


@dataclass(frozen=True)
class ObjectiveRule(ThresholdRule):
    """Asks the objective's ``decision_function``, at a tuned threshold."""

    name = "objective"

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        if not isinstance(function := objective.decision_rule(), UserRule):
            return super()._apply(objective, prediction)
        function.check(prediction.frame, self.threshold)
        return function.decider(prediction.probability[:, 1], prediction.frame)(self.threshold)

    def ranking(self, objective: Objective, prediction: Prediction) -> tuple[Floats, Codes]:
        """Return what a built-in function compares with the threshold, or else the probability."""
        positive, flag = super().ranking(objective, prediction)
        if isinstance(function := objective.decision_rule(), BuiltInRule):
            return function.statistic(positive, prediction.frame), flag
        return positive, flag


@dataclass(frozen=True)
class MostProbableRule(DecisionRule):
    """Of more than two outcomes, takes the highest ratio of probability to threshold."""

    name = "threshold"
    thresholds: list[float]

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        return np.where(prediction.allowed, self.scores(objective, prediction), -1).argmax(axis=1)

    def scores(self, objective: Objective, prediction: Prediction) -> Floats:
        """Return each outcome's ratio of probability to threshold."""
        return np.asarray(prediction.probability / self.thresholds)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        return super().to_dict() | {"threshold": self.thresholds}


@dataclass(frozen=True)
class QuantityRule(DecisionRule):
    """Takes the quantity with the highest expected payoff.

    ``prices`` are charged for each unit of quantity or of spend that a constraint caps. They only
    steer decisions, and are in no reported payoff.
    """

    name = "expected_value"
    prices: dict[str, float] = field(default_factory=dict)

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        formulas = objective.row_payoffs()
        assert isinstance(formulas, QuantityFormulas)
        rows = prediction.frame, distribution_of(prediction)
        return best_quantities(formulas, *rows, self.prices, prediction.range(formulas))

    def at_spend_price(self, price: float) -> "QuantityRule":
        """Return the rule with another shadow price for each unit of spend."""
        return replace(self.untied(), prices=self.prices | {SPEND: price})

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        return super().to_dict() | {"charges": self.prices}


@dataclass(frozen=True)
class ForecastRule(DecisionRule):
    """Predicts a number: each row's mean, its quantile at a level, or a user's model's own.

    The ``log_mean`` is the mean of ``log(1 + outcome)``, transformed back. It suits log errors.
    """

    name = "forecast"
    statistic: Literal["mean", "log_mean", "model"] | float

    def _apply(self, objective: Objective, prediction: Prediction) -> Codes:
        distribution = distribution_of(prediction)
        if self.statistic == "model" and isinstance(distribution, CalibratedDistribution):
            return distribution.parameters[:, 0]
        if self.statistic == "log_mean":
            parts = (distribution[block].scenarios() for block in distribution.blocks())
            return np.expm1(np.concatenate([one.mean(np.log1p(one.values)) for one in parts]))
        if isinstance(self.statistic, str):
            return distribution.mean
        return distribution.quantile(self.statistic)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule as a policy stores it."""
        return super().to_dict() | {"statistic": self.statistic}


def tickets_of(frame: pd.DataFrame, names: Sequence[Name]) -> Floats:
    """Return a number from 0 to 1 for each parsed row, which only its values in these columns fix.

    Stored policies decide by these, so a change here is a change of their format.
    """
    mixed = np.zeros(len(frame), dtype=np.uint64)
    for name in names:
        is_known = ~is_missing(column(frame, name, "The policy"))
        mixed = pd.util.hash_array(mixed + row_digests(frame, [name]) * is_known)
    return np.asarray((mixed >> np.uint64(11)) / 2**53)


def first_best(values: Floats, tolerance: Floats) -> Codes:
    """Return the place of each row's greatest value. Of those that tie, it is the first."""
    return (values >= (values.max(axis=1) - tolerance)[:, None]).argmax(axis=1)
