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
from bottomline.objectives.payoffs import QUANTITY, PayoffExpr, PayoffMatrix, Payoffs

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
    spend: "ActionFormulas | None" = None

    @property
    def reads_outcome(self) -> bool:
        """Whether some action's amount depends on the outcome."""
        return any(formula.variables for (formula,) in self.exprs)

    @property
    def of_outcome(self) -> list[Formula]:
        """Each action's payoff and then, if any spend depends on the outcome, each one's spend."""
        spends = self.spend.exprs if self.spend and self.spend.reads_outcome else ()
        return [formula for (formula,) in (*self.exprs, *spends)]

    @property
    def are_linear(self) -> bool:
        """Whether the outcome's mean is all that the expected payoffs and spends depend on."""
        return all(map(is_linear, self.of_outcome))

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
    """The least and the greatest quantity of each row, and any step that its quantities come in."""

    low: Floats
    high: Floats
    step: Floats | None

    def nearest(self, quantities: Any) -> Floats:
        """Return the allowed quantities that are nearest to these."""
        if self.step is not None:
            quantities = _multiples(np.round(quantities / self.step), self.step)
        return np.clip(quantities, self.low, self.high) + 0.0

    def take(self, rows: Any) -> "Range":
        """Return the range of these rows."""
        return Range(
            self.low[rows], self.high[rows], None if self.step is None else self.step[rows]
        )


@dataclass(frozen=True)
class QuantityFormulas(NumericPayoffs):
    """What a quantity earns, which quantities are allowed, and what a quantity spends.

    If there are ``unit_costs``, the payoff is nothing but those of a unit short and of a unit over.
    It counts any stock ``on_hand`` already, so the quantity is always the order.
    """

    payoff: Formula
    low: Formula | None
    high: Formula | None
    step: Formula | None
    spend: Formula | None
    on_hand: Formula | None = None
    unit_costs: tuple[Formula, Formula] | None = None

    @property
    def formulas(self) -> list[PayoffExpr]:
        """The payoff, the bounds, the step, the spend and the stock."""
        parts = self.payoff, self.low, self.high, self.step, self.spend, self.on_hand
        return [one for one in parts if one]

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

    def use(self, resource: str, frame: pd.DataFrame, quantities: Floats) -> Floats:
        """Return what each row's quantity uses of the total quantity, or of the total spend."""
        if resource == QUANTITY:
            return quantities
        assert self.spend is not None
        return self.spend.evaluate(frame, quantity=quantities)

    def stock(self, frame: pd.DataFrame) -> Floats:
        """Return what each row has on hand."""
        return self.on_hand.evaluate(frame) if self.on_hand else np.zeros(len(frame))

    def range(self, frame: pd.DataFrame, ruled: Floats | None = None) -> Range:
        """Return the quantities that each row allows. The bounds of business rules come first."""
        low = self.low.evaluate(frame) if self.low else np.full(len(frame), -np.inf)
        high = self.high.evaluate(frame) if self.high else np.full(len(frame), np.inf)
        step = self.step.evaluate(frame) if self.step else None
        if step is not None and (step <= 0).any():
            raise RowError(
                f"`step` is {step.min():g} in {name_rows(frame.index, step <= 0)}. Give a number "
                "above 0, such as 1 for whole units.",
                frame.index[step <= 0],
                "the step is not above 0",
            )
        bounds = in_steps(low, high, step, frame)
        bounds = bounds if ruled is None else bounds.clip(*ruled)
        return Range(bounds[0], bounds[1], step)


def in_steps(
    low: Floats, high: Floats, step: Floats | None, frame: pd.DataFrame, whose: str = ""
) -> Floats:
    """Return the first and the last multiple of any step within some bounds."""
    first, last = low, high
    if step is not None:
        first = _multiples(np.ceil(low / step - 1e-9), step)
        last = _multiples(np.floor(high / step + 1e-9), step)
    if (crossed := first > last).any():
        least, most, cause = low[crossed][0], high[crossed][0], "the bounds cross"
        if step is not None and least <= most:
            cause = f"no multiple of {step[crossed][0]:g} is allowed"
        raise RowError(
            f"{whose}`low` is {least:g} and `high` is {most:g} in "
            f"{name_rows(frame.index, crossed)}, so {cause}. Correct the bounds, or those rows.",
            frame.index[crossed],
            "the bounds allow no quantity",
        )
    return np.array([first, last])


def _multiples(counts: Floats, step: Floats) -> Floats:
    """Return multiples of a step as they are written, so that three times 0.1 is 0.3."""
    if (step >= 1).all():
        return counts * step
    per_unit = np.round(1 / step, 9)
    return np.where((per_unit > 1) & (per_unit % 1 == 0), counts / per_unit.clip(1), counts * step)
