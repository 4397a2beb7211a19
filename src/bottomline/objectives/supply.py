"""How much of the outcome a quantity covers, as far as the payoff's formula shows that.

In ``min(6 * quantity + on_hand, outcome)``, a quantity is a pack of six and adds to the stock. A
bid or a price covers nothing, and so has no service level and no forecast to order.
"""

import ast
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.objectives.numeric_payoffs import OUTCOME, QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY

# The payoff's slopes are taken over this share of the outcomes' size.
NUDGE = 1e-4
# Where there is stock on hand, this is what a payoff calls the order alone.
ORDER = "order"


class Supply(NamedTuple):
    """What each row has without any quantity, and what a unit adds, in the outcome's unit."""

    stock: Floats
    per_unit: Floats

    def of(self, quantities: Floats) -> Floats:
        """Return the outcomes that these quantities just cover."""
        return self.stock + self.per_unit * quantities

    def quantities_for(self, outcomes: Floats) -> Floats:
        """Return the quantities that just cover these outcomes. Stock cannot be given back."""
        return np.maximum(outcomes - self.stock, np.minimum(outcomes, 0)) / self.per_unit


@lru_cache(256)
def with_stock(payoff: Formula, stock: Formula) -> Formula:
    """Return the payoff of an order, given one in which ``quantity`` includes the stock.

    A payoff that compares ``quantity`` and the stock's columns with the outcome is that already.
    """
    compared = [*_comparisons(payoff)]
    of_both = (one.columns for one in compared if {QUANTITY, OUTCOME} <= one.variables)
    if any({*stock.columns} & {*columns} for columns in of_both):
        return payoff.substituting({ORDER: QUANTITY})
    if any(one.text == f"{QUANTITY} - 0" for one in compared):
        raise InputError(
            f"With `on_hand`, `quantity` includes the stock, and {payoff.text!r} compares it with "
            "0. To ask whether anything is ordered, write `order > 0`."
        )
    own = stock.text if isinstance(stock.tree, ast.Name | ast.Constant) else f"({stock.text})"
    return payoff.substituting({QUANTITY: f"({QUANTITY} + {own})", ORDER: QUANTITY})


def supply_of(formulas: QuantityFormulas, dataset: Dataset) -> Supply | None:
    """Return the rows' supply, if the payoff compares one with the outcome and peaks there."""
    plain = Supply(formulas.stock(dataset.frame), np.ones(len(dataset)))
    if formulas.unit_costs:
        return plain
    compared = [
        one for one in _comparisons(formulas.payoff) if {QUANTITY, OUTCOME} <= one.variables
    ]
    with np.errstate(all="ignore"):
        found = [line for one in compared if (line := _line(one, dataset))] if compared else [plain]
        is_clear = found and all(np.allclose(one, found[0]) for one in found)
        return found[0] if is_clear and _peaks_at(found[0], formulas, dataset) else None


def _comparisons(payoff: Formula) -> Iterator[Formula]:
    """Yield the differences whose signs the formula goes by."""
    for node in ast.walk(payoff.tree):
        sides: list[ast.expr] = []
        match node:
            case ast.Call(ast.Name("abs"), [argument]):
                yield payoff.part(argument)
            case ast.Call(ast.Name("min" | "max" | "clip"), arguments):
                sides = arguments
            case ast.Compare(left, _, others):
                sides = [left, *others]
        for first, second in combinations(sides, 2):
            if not any(isinstance(getattr(one, "value", 0), str) for one in (first, second)):
                yield payoff.part(ast.BinOp(first, ast.Sub(), second))


def _line(difference: Formula, dataset: Dataset) -> Supply | None:
    """Return the outcome at which a difference is zero, if it rises evenly with the quantity."""
    at, outcomes = difference.bind(dataset.frame), dataset.outcomes
    zero = np.zeros(len(dataset))
    start = at(quantity=zero, outcome=zero)
    by_quantity = at(quantity=zero + 1, outcome=zero) - start
    by_outcome = at(quantity=zero, outcome=zero + 1) - start
    size = np.abs(start) + np.abs(outcomes).max() * (np.abs(by_quantity) + np.abs(by_outcome))
    for quantities in (outcomes / 3, 2 * outcomes + 1):
        line = start + by_quantity * quantities + by_outcome * outcomes
        if not (np.abs(at(quantity=quantities, outcome=outcomes) - line) <= 1e-6 * size).all():
            return None
    # Rounding must not turn a supply that equals the outcome into a shortage.
    stock, per_unit = (np.round(-one / by_outcome, 12) for one in (start, by_quantity))
    return Supply(stock, per_unit) if (np.isfinite(per_unit) & (per_unit > 0)).all() else None


def _peaks_at(supply: Supply, formulas: QuantityFormulas, dataset: Dataset) -> bool:
    """Say whether more pays on most rows until the outcome is covered, and no further."""
    outcomes, payoff = dataset.outcomes, formulas.payoff.bind(dataset.frame)
    exact = (outcomes - supply.stock) / supply.per_unit
    nudge = NUDGE * (np.abs(outcomes).mean() or 1.0) / supply.per_unit
    lower, below, at, above, higher = (
        payoff(quantity=exact + steps * nudge, outcome=outcomes) for steps in range(-2, 3)
    )
    is_level = np.abs(higher - at) <= 1e-6 * (below - lower)
    return bool(np.mean((below > lower) & ((higher < above) | is_level)) > 0.5)
