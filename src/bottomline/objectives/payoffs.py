"""The payoff matrix: a number or a formula for each action and each outcome."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, named_in
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula

Payoff = float | str
# The two resources that a constraint can cap.
QUANTITY, SPEND = "quantity", "spend"
# Scores a fixed dataset, given each row's action and its probabilities.
Scorer = Callable[[Codes, Floats], float]

_parsed = lru_cache(4096)(Formula)


class PayoffExpr(Protocol):
    """The money that one action earns under one outcome."""

    text: str  # The number or the formula, to show to a reader.
    columns: list[str]  # The names, as text, of the columns that it reads.
    required_columns: list[str]  # Those whose missing values it does not fill.

    def evaluate(self, frame: pd.DataFrame) -> Floats:
        """Return the money for each row."""


class Payoffs(ABC):
    """The money that decisions earn on each row and, if the user has said, what they ``spend``."""

    spend: Any

    @property
    @abstractmethod
    def formulas(self) -> list[PayoffExpr]:
        """All the formulas that read the row's columns."""

    @abstractmethod
    def earned(self, dataset: Dataset, actions: Codes) -> Floats:
        """Return what these decisions earned on each row, weights included."""

    @property
    def columns(self) -> list[str]:
        """The names, as text, of the columns that the payoffs read."""
        return [*dict.fromkeys(name for formula in self.formulas for name in formula.columns)]

    @property
    def required_columns(self) -> set[str]:
        """Those of the columns whose missing values some payoff does not fill."""
        return {name for formula in self.formulas for name in formula.required_columns}

    def select_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return those of a frame's columns that the payoffs read."""
        return frame[named_in(frame, self.columns)]


@dataclass(frozen=True)
class PayoffMatrix(Payoffs):
    """What each action earns under each outcome. ``exprs`` is indexed in that order.

    ``spend`` has what each action uses of a budget under each outcome, which is no further cost.
    """

    exprs: Sequence[Sequence[PayoffExpr]]
    spend: "PayoffMatrix | None" = None

    @property
    def formulas(self) -> list[PayoffExpr]:
        """All the cells of the matrix, and the spends."""
        spends = self.spend.formulas if self.spend else []
        return [expr for row in self.exprs for expr in row] + spends

    @property
    def reads_outcome(self) -> bool:
        """Whether some action's amount depends on the outcome."""
        return any(expr.text != row[0].text for row in self.exprs for expr in row)

    def earned(self, dataset: Dataset, actions: Codes) -> Floats:
        """Return what these decisions earned on each row, weights included."""
        return select_action(self.realized(dataset), actions)

    def evaluate(
        self, frame: pd.DataFrame, estimates: Mapping[tuple[int, int], Floats] | None = None
    ) -> Floats:
        """Return the payoffs by row, action and outcome, with ``estimates`` in place of some."""
        payoffs = np.empty((len(self.exprs), len(self.exprs[0]), len(frame)))
        for action, exprs in enumerate(self.exprs):
            for outcome, expr in enumerate(exprs):
                estimate = estimates.get((action, outcome)) if estimates else None
                payoffs[action, outcome] = expr.evaluate(frame) if estimate is None else estimate
        return payoffs.transpose(2, 0, 1)

    def realized(self, dataset: Dataset) -> Floats:
        """Return what each action would have earned on each row, weights included.

        A row is read only by the payoffs of its outcome, so a recovery may be missing where there
        was no loss.
        """
        if dataset.possible is not None:
            return dataset.summed(self.realized)
        frame = self.select_columns(dataset.frame)
        if frame.shape[1] < len(self.columns):
            frame = dataset.frame  # One is missing, and the message suggests another.
        realized = np.empty((len(self.exprs), len(dataset)))
        for outcome, by_action in enumerate(zip(*self.exprs, strict=True)):
            rows = np.flatnonzero(dataset.outcomes == outcome)
            theirs = frame.iloc[rows]
            realized[:, rows] = [expr.evaluate(theirs) for expr in by_action]
        return (realized * dataset.weights).T

    def scorer(self, dataset: Dataset, divisor: float) -> Scorer:
        """Prepare to score decisions by their total payoff, over the divisor."""
        realized = self.realized(dataset)
        # Adding 0.0 turns a negative zero into a plain one.
        return lambda actions, _: (
            float(select_action(realized, actions).sum() / divisor + 0.0) if divisor else 0.0
        )


def select_action(by_action: NDArray[Any], actions: Codes) -> NDArray[Any]:
    """Pick each row's value for the action taken."""
    return by_action[np.arange(len(by_action)), actions.astype(np.intp)]


def as_payoff(name: str, payoff: object, *variables: str) -> Formula:
    """Read a number, or a formula of columns and ``variables``. ``name`` is for messages."""
    if isinstance(payoff, str):
        return _parsed(payoff, variables)
    if isinstance(payoff, bool) or not isinstance(payoff, Real) or not math.isfinite(payoff):
        raise InputError(f"{name} is {payoff!r}. Give a number, or a formula over columns as text.")
    return _parsed(repr(float(payoff)).removesuffix(".0"))
