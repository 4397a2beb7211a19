"""What objectives with money have in common: a cell for each action and each outcome."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from numbers import Real
from typing import Protocol, TypeGuard

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.base import Objective, Scorer
from bottomline.objectives.formulas import Formula
from bottomline.objectives.limits import Limit, cuts_within

Payoff = float | str

_parsed = lru_cache(4096)(Formula)


class Cell(Protocol):
    """The money that one action earns under one outcome."""

    @property
    def text(self) -> str:
        """The number or the formula, to show to a reader."""

    @property
    def columns(self) -> list[str]:
        """The names, as text, of the columns that it reads."""

    @property
    def never_empty(self) -> list[str]:
        """Those of its columns whose gaps it does not fill."""

    def evaluate(self, frame: pd.DataFrame) -> Floats:
        """Return the money for each row."""


class PayoffObjective(Objective):
    """An objective whose score is a fixed multiple of the total payoff."""

    greater_is_better = True

    @property
    @abstractmethod
    def cells(self) -> Sequence[Sequence[Cell]]:
        """The payoff table, by action and outcome."""

    @property
    def columns(self) -> list[str]:
        """The names, as text, of the columns that the payoffs read."""
        return [*dict.fromkeys(name for row in self.cells for cell in row for name in cell.columns)]

    @property
    def never_empty(self) -> set[str]:
        """Those of the columns whose gaps some payoff does not fill."""
        return {name for row in self.cells for cell in row for name in cell.never_empty}

    @property
    def table_is_score(self) -> bool:
        """Whether the table is the score. It is not if a subclass scores in a way of its own."""
        return True

    def priced_by(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return those of a frame's columns that the payoffs read."""
        read = self.columns
        return frame[[name for name in frame.columns if str(name) in read]]

    def money(self, cases: Cases) -> Floats:
        """Return what each action would have earned on each case, weights included.

        A row is read only by the cells of its outcome, so a recovery may be empty without a loss.
        """
        cells, frame = self.cells, self.priced_by(cases.frame)
        if frame.shape[1] < len(self.columns):
            frame = cases.frame  # One is missing, and the message suggests another.
        money = np.empty((len(cells), len(cases)))
        for outcome, by_action in enumerate(zip(*cells, strict=True)):
            rows = np.flatnonzero(cases.outcomes == outcome)
            theirs = frame.iloc[rows]
            money[:, rows] = [cell.evaluate(theirs) for cell in by_action]
        return (money * cases.weights).T

    def divisor(self, cases: Cases) -> float:
        """Return what the total payoff is divided by to give the score."""
        return float(cases.weights.sum())

    def scorer(self, cases: Cases) -> Scorer:
        """Prepare to score many sets of decisions on the same cases."""
        money, divisor = self.money(cases), self.divisor(cases)
        # Adding 0.0 turns a negative zero into a plain one.
        return lambda actions, _: (
            float(earned(money, actions).sum() / divisor + 0.0) if divisor else 0.0
        )

    def tune_cut(
        self, statistic: Floats, probability: Floats, cases: Cases, limits: Sequence[Limit]
    ) -> float:
        """Find the best ``t`` for the rule ``statistic > t``, among those that keep the limits."""
        if not self.table_is_score:
            return super().tune_cut(statistic, probability, cases, limits)
        passed, flagged = self.money(cases).T
        allowed = cuts_within(limits, statistic, cases)
        return thresholds.best_cut_by_gain(statistic, flagged - passed, allowed)

    def check_rows(self, cases: Cases) -> None:
        """Raise ``InputError`` if these cases lack a column or an amount that the score needs."""
        if self.table_is_score:
            self.money(cases)
        else:
            super().check_rows(cases)


def has_payoffs(objective: Objective) -> TypeGuard[PayoffObjective]:
    """Say whether an objective's score is made of money earned on each row."""
    return isinstance(objective, PayoffObjective) and objective.table_is_score


def earned(by_action: Floats, actions: Codes) -> Floats:
    """Pick each row's money for the action taken."""
    return by_action[np.arange(len(by_action)), actions.astype(np.intp)]


def as_cell(name: str, payoff: object) -> Formula:
    """Read a number or a formula. ``name`` is what a message calls it."""
    if isinstance(payoff, str):
        return _parsed(payoff)
    if isinstance(payoff, bool) or not isinstance(payoff, Real) or not math.isfinite(payoff):
        raise InputError(f"{name} is {payoff!r}. Give a number, or a formula over columns as text.")
    return _parsed(repr(float(payoff)).removesuffix(".0"))
