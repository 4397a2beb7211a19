"""The objectives whose decision is a quantity: how much to order, bid or set aside."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import is_real
from bottomline.data.labels import Label, Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.errors import InputError, RowError
from bottomline.objectives.formulas import Formula
from bottomline.objectives.numeric_payoffs import OUTCOME, QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY, Payoff, Scorer, as_payoff
from bottomline.objectives.regression import NumericObjective
from bottomline.objectives.supply import ORDER, with_stock

# More than this share of negative outcomes are not just a few returns.
SIGNED = 0.1


class QuantityObjective(NumericObjective):
    """The mean payoff per row of a quantity that is decided for each row."""

    low: Payoff | None
    high: Payoff | None
    step: Payoff | None
    spend: str | None
    on_hand: Payoff | None

    def __post_init__(self) -> None:
        step = self.step
        if not (isinstance(step, str | None) or (is_real(step) and 0 < step < math.inf)):
            raise InputError(f"`step` is {step!r}. Give a number above 0, such as 1, or a column.")
        if self.high == math.inf:
            self.high = None
        formulas = self.row_payoffs()
        if not any(one and one.columns for one in (formulas.low, formulas.high, formulas.step)):
            try:
                formulas.range(pd.DataFrame(index=[0]))
            except RowError as error:
                words = str(error).replace(" in row 0", "").replace(", or those rows", "")
                raise InputError(words) from None

    @abstractmethod
    def row_payoffs(self) -> QuantityFormulas:
        """Return the payoff, the bounds and the spend."""

    def arguments(self) -> dict[str, Any]:
        """Return what makes the objective again. Journals are named by these."""
        return {k: one for k, one in super().arguments().items() if k != "on_hand" or one}

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of quantities on the same rows."""
        formulas, total = self.row_payoffs(), dataset.weights.sum()
        return lambda quantities, _: float(formulas.earned(dataset, quantities).sum() / total + 0.0)

    def check_rows(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack a column or an amount that the formulas read."""
        for formula in self.row_payoffs().formulas:
            assert isinstance(formula, Formula)
            formula.bind(dataset.frame)(quantity=np.float64(1), outcome=np.float64(1))

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if a row lacks an amount, or if a cost has the wrong sign."""
        self.check_rows(dataset)
        formulas, outcomes = self.row_payoffs(), dataset.outcomes
        payoff, spread = formulas.payoff.bind(dataset.frame), outcomes.std()
        needed = outcomes - formulas.stock(dataset.frame)
        with np.errstate(all="ignore"):
            under, exact, over = (
                payoff(quantity=needed + error, outcome=outcomes) + 0 * outcomes
                for error in (-spread, 0.0, spread)
            )
            spend: Any = formulas.spend and formulas.spend.bind(dataset.frame)
        if (exact >= 0).all() and (under > exact).all() and (over > exact).all():
            raise InputError(
                f"Under {formulas.payoff.text!r}, a wrong quantity earns more than the right one. "
                "Gains are positive and costs are negative: put a minus before each cost."
            )
        if spend and np.max(spend(quantity=np.float64(1))) < 0:
            raise InputError(f"`spend` is {self.spend!r}, which is negative. Remove its minus.")
        extra = spend(quantity=needed + spread) - spend(quantity=needed) if spend else 0
        if np.any(extra) and np.allclose(over - exact, extra, atol=0):
            raise InputError(
                f"Under {formulas.payoff.text!r}, a unit over earns exactly its `spend`, so that "
                "cost has the wrong sign. Put a minus before it."
            )

    def _formulas(self, payoff: Formula) -> QuantityFormulas:
        low, high = (
            None if bound in (None, -math.inf) else _of_columns(name, bound)
            for name, bound in (("`low`", self.low), ("`high`", self.high))
        )
        step = None if self.step is None else _of_columns("`step`", self.step)
        spend = None if self.spend is None else as_payoff("`spend`", self.spend, QUANTITY, OUTCOME)
        if spend and spend.variables != {QUANTITY}:
            raise InputError(
                f"`spend` is {self.spend!r}. Give a formula of `quantity` and the row's columns, "
                "such as 'cost * quantity'."
            )
        if self.on_hand is None:
            return QuantityFormulas(payoff, low, high, step, spend)
        stock = _of_columns("`on_hand`", self.on_hand)
        return QuantityFormulas(with_stock(payoff, stock), low, high, step, spend, stock)


@dataclass
class Newsvendor(QuantityObjective):
    """Order against an uncertain demand, where too little and too much cost different amounts.

    A row's payoff is minus the cost of its shortage or of its excess.

    Parameters
    ----------
    underage, overage : float or str
        The cost of a unit short, and of a unit over. Each is a positive number, or a formula over
        columns.
    low, high : float or str, optional
        Bounds on the quantity. It is at least 0 unless ``low`` says otherwise, as ``-inf`` does.
    step : float or str, optional
        Quantities are multiples of this, such as a pack's size. It may be a column.
    spend : str, optional
        A formula of ``quantity``, such as ``"cost * quantity"``, for a limit or a budget on spend.
    on_hand : float or str, optional
        The stock that is there without any order, as a column or a formula. The quantity is then
        the order, and the stock adds to it.

    Examples
    --------
    >>> rows = pd.DataFrame({"price": [5, 5], "cost": [2, 2]})
    >>> Newsvendor(underage="price - cost", overage="cost").score([10, 10], [8, 11], rows)
    -4.0
    """

    underage: Payoff
    overage: Payoff
    low: Payoff | None = None
    high: Payoff | None = None
    step: Payoff | None = None
    spend: str | None = None
    on_hand: Payoff | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_costs(None)

    def row_payoffs(self) -> QuantityFormulas:
        """Return the payoff, the bounds and the spend."""
        under, over = (
            _of_columns("`underage`", self.underage),
            _of_columns("`overage`", self.overage),
        )
        text = f"-({under.text}) * max(outcome - quantity, 0) "
        text += f"- ({over.text}) * max(quantity - outcome, 0)"
        formulas = self._formulas(as_payoff("The payoff", text, QUANTITY, OUTCOME))
        return replace(formulas, unit_costs=(under, over))

    def align_labels(
        self, labels: Labels, dataset: Dataset | None, first: Label | None = None
    ) -> Self:
        """Return the objective with a finite lower bound."""
        assert isinstance(labels, NumericLabels)
        if self.low is not None:
            return replace(self, low=labels.lowest) if self.low == -math.inf else self
        if dataset and (share := np.average(dataset.outcomes < 0, None, dataset.weights)) > SIGNED:
            raise InputError(
                f"{share:.0%} of the outcomes are negative. Say in `low` whether a quantity may "
                "be: give 0, or a negative bound."
            )
        return replace(self, low=0.0)

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if a search on these rows could not decide and score them."""
        self._check_costs(dataset.frame)
        super().check(dataset)

    def _check_costs(self, frame: pd.DataFrame | None) -> None:
        """Stop on a cost that was given a minus. Without rows, only numbers can be checked."""
        for name, given in {"underage": self.underage, "overage": self.overage}.items():
            if (formula := _of_columns(name, given)).columns and frame is None:
                continue
            costs = formula.evaluate(pd.DataFrame(index=[0]) if frame is None else frame)
            is_capped = name == "overage" and self.high is not None and costs.min() == 0
            if costs.max() <= 0 and not is_capped:
                rows = ", which is 0 or less in every row" * bool(formula.columns)
                raise InputError(
                    f"`{name}` is {given!r}{rows}. Give the cost of one unit as a number above 0, "
                    "without a minus."
                )


@dataclass
class QuantityPayoff(QuantityObjective):
    """Any formula for what a quantity earns. It need not be concave or continuous.

    Parameters
    ----------
    payoff : str
        A formula of ``quantity``, ``outcome`` and the row's columns. Costs are negative.
    low, high : float or str, optional
        Bounds on the quantity, which may be formulas over columns. ``low`` is 0 by default.
    step : float or str, optional
        Quantities are multiples of this, such as a pack's size. It may be a column.
    spend : str, optional
        A formula of ``quantity``, such as ``"cost * quantity"``, for a limit or a budget on spend.
    on_hand : float or str, optional
        The stock that is there without any order, as a column or a formula. The decision is then
        the order. In ``payoff``, ``quantity`` becomes the stock plus the order, and ``order`` is
        the order alone, unless the formula itself adds the stock to ``quantity``.

    Examples
    --------
    >>> profit = QuantityPayoff("5 * min(quantity, outcome) - 2 * quantity - 10 * (quantity > 0)")
    >>> profit.score([10, 10], [0, 12])
    8.0
    """

    payoff: str
    low: Payoff | None = 0
    high: Payoff | None = None
    step: Payoff | None = None
    spend: str | None = None
    on_hand: Payoff | None = None

    name = "Quantity payoff"

    def __post_init__(self) -> None:
        if self.low == -math.inf:
            self.low = None
        super().__post_init__()

    def row_payoffs(self) -> QuantityFormulas:
        """Return the payoff, the bounds and the spend."""
        variables = QUANTITY, OUTCOME, *[ORDER] * (self.on_hand is not None)
        payoff = as_payoff("`payoff`", self.payoff, *variables)
        for name, meaning in {QUANTITY: "the decision", OUTCOME: "the target"}.items():
            if name not in payoff.variables:
                raise InputError(
                    f"The formula {payoff.text!r} does not use `{name}`, which is what a formula "
                    f"calls {meaning}. For example: '5 * min(quantity, outcome) - 2 * quantity'."
                )
        return self._formulas(payoff)


def _of_columns(name: str, given: Any) -> Formula:
    formula = as_payoff(name, given, QUANTITY, OUTCOME)
    if formula.variables:
        raise InputError(
            f"{name} is {given!r}, but it can use neither `quantity` nor `outcome`. Put a column "
            "of such a name between backticks, or write the whole payoff in a QuantityPayoff."
        )
    return formula
