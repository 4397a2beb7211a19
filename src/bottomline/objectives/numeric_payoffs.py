"""Payoffs that are formulas of a numeric ``outcome``: of a few actions, or of any ``quantity``."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, name_rows
from bottomline.errors import RowError
from bottomline.objectives.formula_parts import is_linear, terms_of
from bottomline.objectives.formulas import Formula
from bottomline.objectives.payoffs import PayoffExpr, PayoffMatrix, Payoffs

OUTCOME = "outcome"
# From outcomes, by row or by scenario and row, to what some decisions earn under each.
Earnings = Callable[[Floats], Floats]


class NumericPayoffs(Payoffs):
    """Payoffs that can be worked out for any outcome, and so for any distribution."""

    @abstractmethod
    def earnings(self, frame: pd.DataFrame, actions: Codes) -> Earnings:
        """Prepare to work out what these decisions earn."""

    @abstractmethod
    def by_term(self) -> dict[str, tuple[str | None, Payoffs]]:
        """Split the payoffs into named parts that add up. Each may state what it assumes."""

    def earned(self, dataset: Dataset, actions: Codes) -> Floats:
        """Return what these decisions earned on each row, weights included."""
        earn = self.earnings(dataset.frame, actions)
        return dataset.summed(lambda rows: earn(rows.outcomes) * rows.weights)


@dataclass(frozen=True)
class ActionFormulas(NumericPayoffs, PayoffMatrix):
    """A matrix of one column, which holds each action's formula."""

    exprs: Sequence[Sequence[Formula]]

    @property
    def are_linear(self) -> bool:
        """Whether the outcome's mean is all that the expected payoffs depend on."""
        return all(is_linear(formula) for (formula,) in self.exprs)

    def earnings(self, frame: pd.DataFrame, actions: Codes) -> Earnings:
        """Prepare to work out what these decisions earn."""
        taken = {int(action): self.exprs[action][0] for action in np.unique(actions)}

        def earn(outcomes: Floats) -> Floats:
            earned = np.zeros(outcomes.shape)
            for action, formula in taken.items():
                rows = actions == action
                earned[..., rows] = formula.evaluate(frame[rows], outcome=outcomes[..., rows])
            return earned

        return earn

    def by_term(self) -> dict[str, tuple[str | None, Payoffs]]:
        """Split the payoffs into their terms. Identical terms are one part."""
        terms = [{one.text: one for one in terms_of(formula)} for (formula,) in self.exprs]
        zero, texts = Formula("0"), dict.fromkeys(text for own in terms for text in own)
        return {
            f"The term {text}": (None, ActionFormulas([[own.get(text, zero)] for own in terms]))
            for text in texts
            if text != zero.text
        }

    def realized(self, dataset: Dataset) -> Floats:
        """Return what each action would have earned on each row, weights included."""
        if dataset.possible is not None:
            return dataset.summed(self.realized)
        earned = [one.evaluate(dataset.frame, outcome=dataset.outcomes) for (one,) in self.exprs]
        return (np.array(earned) * dataset.weights).T


class Range(NamedTuple):
    """The least and the greatest quantity of each row, and the step that quantities come in."""

    low: Floats
    high: Floats
    step: float | None

    def nearest(self, quantities: Any) -> Floats:
        """Return the allowed quantities that are nearest to these."""
        if self.step:
            quantities = _multiples(np.round(quantities / self.step), self.step)
        return np.clip(quantities, self.low, self.high) + 0.0


@dataclass(frozen=True)
class QuantityFormulas(NumericPayoffs):
    """What a quantity earns, which quantities are allowed, and what a quantity spends.

    If there are ``unit_costs``, the payoff is nothing but those of a unit short and of a unit over.
    """

    payoff: Formula
    low: Formula | None
    high: Formula | None
    step: float | None
    spend: Formula | None
    unit_costs: tuple[Formula, Formula] | None = None

    @property
    def formulas(self) -> list[PayoffExpr]:
        """The payoff, the bounds and the spend."""
        return [one for one in (self.payoff, self.low, self.high, self.spend) if one]

    def earnings(self, frame: pd.DataFrame, actions: Codes) -> Earnings:
        """Prepare to work out what these quantities earn."""
        return lambda outcomes: self.payoff.evaluate(frame, quantity=actions, outcome=outcomes)

    def by_term(self) -> dict[str, tuple[str | None, Payoffs]]:
        """Split the payoff into its terms, which may be the costs of shortage and of excess."""
        terms = terms_of(self.payoff)
        named: list[tuple[str, str | None]] = [(f"The term {one.text}", None) for one in terms]
        if self.unit_costs:
            under, over = (one.text for one in self.unit_costs)
            named = [("The cost of a unit short", under), ("The cost of a unit over", over)]
        return {
            name: (assumed, replace(self, payoff=term))
            for (name, assumed), term in zip(named, terms, strict=True)
        }

    def spent(self, frame: pd.DataFrame, actions: Codes) -> Floats:
        """Return what these quantities spend on each row."""
        assert self.spend is not None
        return self.spend.evaluate(frame, quantity=actions)

    def range(self, frame: pd.DataFrame) -> Range:
        """Return the quantities that each row allows."""
        low = self.low.evaluate(frame) if self.low else np.full(len(frame), -np.inf)
        high = self.high.evaluate(frame) if self.high else np.full(len(frame), np.inf)
        first, last = low, high
        if step := self.step:
            first = _multiples(np.ceil(low / step - 1e-9), step)
            last = _multiples(np.floor(high / step + 1e-9), step)
        if (crossed := first > last).any():
            least, most = low[crossed][0], high[crossed][0]
            cause = "the bounds cross" if least > most else f"no multiple of {step:g} is allowed"
            raise RowError(
                f"`low` is {least:g} and `high` is {most:g} in {name_rows(frame.index, crossed)}, "
                f"so {cause}. Correct the bounds, or those rows.",
                frame.index[crossed],
                "the bounds allow no quantity",
            )
        return Range(first, last, step)


def _multiples(counts: Floats, step: float) -> Floats:
    """Return multiples of a step as they are written, so that three times 0.1 is 0.3."""
    per_unit = round(1 / step, 9)
    return counts / per_unit if per_unit > 1 and per_unit.is_integer() else counts * step
