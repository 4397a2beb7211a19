"""Objectives made from a payoff table: the money that each action earns under each outcome."""

import math
from abc import abstractmethod
from dataclasses import dataclass, fields
from functools import lru_cache
from numbers import Real
from typing import Any, TypeGuard

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.base import (
    BinaryClassificationObjective,
    Objective,
    Scorer,
    outcomes_and_flags,
)
from bottomline.objectives.formulas import Formula

Cell = float | str

PASS, FLAG = 0, 1

_parsed = lru_cache(Formula)


def realised(payoffs: Floats, outcomes: Flags) -> Floats:
    """Return what each action would have earned on each row, given how the row turned out."""
    return payoffs[np.arange(len(payoffs)), :, outcomes.astype(int)]


def earned(by_action: Floats, flags: Flags) -> Floats:
    """Pick each row's money for the action taken."""
    return by_action[np.arange(len(by_action)), flags.astype(int)]


def best_constant(by_action: Floats) -> int:
    """Return the action that earns most if it is taken on every row. A tie goes to passing."""
    return FLAG if by_action[:, FLAG].sum() > by_action[:, PASS].sum() else PASS


class PayoffObjective(BinaryClassificationObjective):
    """An objective whose score is a fixed multiple of the total payoff."""

    greater_is_better = True

    @abstractmethod
    def payoffs(self, frame: pd.DataFrame) -> Floats:
        """Return the money earned, by row, action (pass, flag) and outcome (negative, positive)."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names, as text, of the columns that the payoffs read."""

    def divisor(self, cases: Cases) -> float:
        """Return what the total payoff is divided by to give the score."""
        return float(cases.weights.sum())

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
        score = self._table_scorer(Cases.gather(X, outcomes, sample_weight))
        return score(flags, flags.astype(np.float64))

    def scorer(self, cases: Cases) -> Scorer:
        """Prepare to score many sets of decisions on the same cases."""
        return self._table_scorer(cases) if self.table_is_score else super().scorer(cases)

    def money(self, cases: Cases) -> Floats:
        """Return what each action would have earned on each case, weights included."""
        return realised(self.payoffs(cases.frame), cases.outcomes) * cases.weights[:, None]

    def tune_cut(self, statistic: Floats, probability: Floats, cases: Cases) -> float:
        """Find the best ``t`` for the rule ``statistic > t``."""
        if not self.table_is_score:
            return super().tune_cut(statistic, probability, cases)
        money = self.money(cases)
        return thresholds.best_cut_by_gain(statistic, money[:, FLAG] - money[:, PASS])

    def check_rows(self, cases: Cases) -> None:
        """Raise ``InputError`` if these cases lack a column or an amount that the score needs."""
        if self.table_is_score:
            self.payoffs(cases.frame)
        else:
            super().check_rows(cases)

    def _table_scorer(self, cases: Cases) -> Scorer:
        money, divisor = self.money(cases), self.divisor(cases)
        # Adding 0.0 turns a negative zero into a plain one.
        return lambda flags, _: (
            float(earned(money, flags).sum() / divisor + 0.0) if divisor else 0.0
        )


def has_payoffs(objective: Objective) -> TypeGuard[PayoffObjective]:
    """Say whether an objective's score is made of money earned on each row."""
    return isinstance(objective, PayoffObjective) and objective.table_is_score


class _CellsObjective(PayoffObjective):
    """A dataclass whose fields are cells: numbers, or formulas over columns."""

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            _formula(field.name, getattr(self, field.name))

    @property
    def columns(self: Any) -> list[str]:
        """The names of the columns that the formulas read."""
        cells = [_formula(field.name, getattr(self, field.name)) for field in fields(self)]
        return [name for cell in cells for name in cell.columns]

    def _cell(self, name: str, frame: pd.DataFrame) -> Floats:
        return _formula(name, getattr(self, name)).evaluate(frame)


@dataclass
class CostBenefitMatrix(_CellsObjective):
    """The mean payoff per row, from what each of the four results earns.

    Parameters
    ----------
    true_positive, true_negative, false_positive, false_negative : float or str, default 0
        A number, or a formula over columns. Gains are positive and costs are negative.

    Examples
    --------
    >>> calls = CostBenefitMatrix(true_positive=-1, false_positive=-1, false_negative="-value / 10")
    >>> calls.score([1, 1, 0, 0], [1, 0, 1, 0], pd.DataFrame({"value": [50, 80, 20, 20]}))
    -2.5
    """

    true_positive: Cell = 0
    true_negative: Cell = 0
    false_positive: Cell = 0
    false_negative: Cell = 0

    name = "Cost-benefit matrix"

    def payoffs(self, frame: pd.DataFrame) -> Floats:
        """Return the money earned, by row, action (pass, flag) and outcome (negative, positive)."""
        table = [["true_negative", "false_negative"], ["false_positive", "true_positive"]]
        cells = np.array([[self._cell(name, frame) for name in row] for row in table])
        return np.moveaxis(cells, -1, 0)


@dataclass
class LeadScoring(_CellsObjective):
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

    true_positives: Cell = 1
    false_positives: Cell = -1

    name = "Lead scoring"

    def payoffs(self, frame: pd.DataFrame) -> Floats:
        """Return the money earned, by row, action (pass, flag) and outcome (negative, positive)."""
        table = np.zeros((len(frame), 2, 2))
        table[:, FLAG, 0] = self._cell("false_positives", frame)
        table[:, FLAG, 1] = self._cell("true_positives", frame)
        return table


def _formula(name: str, cell: object) -> Formula:
    if isinstance(cell, str):
        return _parsed(cell)
    if isinstance(cell, bool) or not isinstance(cell, Real) or not math.isfinite(cell):
        raise InputError(f"`{name}` is {cell!r}. Give a number, or a formula over columns as text.")
    return _parsed(repr(float(cell)))
