"""What can be decided for a row: one of a few named actions, or a quantity."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import TEXT, Codes, Floats, totals_by
from bottomline.data.labels import Label, Labels, decode, index_of
from bottomline.decisions.allocation import Allocation
from bottomline.decisions.applied_rules import ActionRules, AppliedRules, QuantityRules
from bottomline.decisions.best_quantity import best_quantities
from bottomline.decisions.budget import BatchBudget
from bottomline.decisions.lagrangian import constrained_rule
from bottomline.decisions.payoff_checks import (
    check_control,
    check_payoffs_matter,
    check_spend_is_reachable,
)
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import EqualScenarios
from bottomline.decisions.quantity_budget import QuantityAllocation
from bottomline.decisions.quantity_limits import (
    check_reachable,
    constrained_quantity_rule,
)
from bottomline.decisions.row_budget import RowAllocation
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule, QuantityRule
from bottomline.decisions.spend_budget import SpendAllocation
from bottomline.errors import InputError, hint, listing
from bottomline.objectives.base import Objective
from bottomline.objectives.business_rules import Rule
from bottomline.objectives.constraints import Constraint, limits_spend
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY, SPEND, PayoffExpr, PayoffMatrix, select_action
from bottomline.objectives.user_code import UserRule


class ActionSpace(ABC):
    """The decisions that an objective allows, and how they are kept within constraints.

    Inside the library, a decision is the code of a named action, or else the quantity itself.
    ``names`` are in the order of the codes, and quantities have none.
    """

    names: tuple[Label, ...]
    example_of_spend: ClassVar[str]

    @staticmethod
    def of(objective: Objective, labels: Labels, *, is_experiment: bool) -> "ActionSpace":
        """Return the space of an objective whose labels are aligned."""
        if names := objective.action_names(labels):
            return NamedActions(names, objective, labels, is_experiment)
        return Quantities(cast(QuantityFormulas | None, objective.row_payoffs()))

    @property
    def predicts_labels(self) -> bool:
        """Whether each action is to predict the label of the same name."""
        return False

    @property
    def dtype(self) -> Any:
        """The pandas type of a column of decisions, some of which may be missing."""
        dtype = pd.array(self.decode(np.arange(len(self.names)))).dtype
        return dtype if dtype.kind in "biuf" else TEXT

    @abstractmethod
    def decode(self, actions: Codes) -> NDArray[Any]:
        """Return decisions as the user knows them."""

    def name_of(self, action: Any) -> Label:
        """Return one decision as the user knows it."""
        return self.decode(np.array([action])).item()

    @abstractmethod
    def codes(self, actions: Codes) -> Codes:
        """Return each decision's place in a table by action. Quantities all share one place."""

    def totals(self, actions: Codes, weights: Floats) -> Floats:
        """Return the weight of the rows that get each named action."""
        return totals_by(self.codes(actions), weights, len(self.names))[: len(self.names)]

    def recode(self, actions: Codes, theirs: "ActionSpace") -> Codes:
        """Return the decisions of a space that has the same actions, in any order."""
        if theirs.names == self.names:
            return actions
        return np.array([*map(self.names.index, theirs.names)])[self.codes(actions)]

    @abstractmethod
    def margins(self, scores: Floats, chosen: Codes, other: Codes) -> Floats:
        """Return how far a rule's ``scores`` prefer each row's decision to an ``other``."""

    @abstractmethod
    def check_rows(
        self, limits: Sequence[Constraint], dataset: Dataset, base_rates: Sequence[float]
    ) -> None:
        """Stop if some rows cannot be decided, or if no decisions could keep the limits."""

    @abstractmethod
    def applied(self, rules: Sequence[Rule], frame: pd.DataFrame) -> AppliedRules:
        """Work business rules out for some rows."""

    @abstractmethod
    def free_rule(self, prices: Sequence[tuple[Constraint, float]] = ()) -> DecisionRule:
        """Return the rule that takes the highest expected payoff, after any shadow prices."""

    @abstractmethod
    def constrained_rule(
        self, limits: Sequence[Constraint], prediction: Prediction, dataset: Dataset
    ) -> DecisionRule:
        """Return the rule that earns most and keeps the limits on these rows."""

    @abstractmethod
    def budget(self, given: Any) -> tuple[Constraint, ...]:
        """Check a user's budget, and return it as constraints on a batch."""

    @abstractmethod
    def allocation(
        self, budget: BatchBudget, limits: Sequence[Constraint], rule: DecisionRule
    ) -> Allocation[Any]:
        """Return what shares out a budget, for a rule that was fitted within the ``limits``."""


@dataclass(frozen=True)
class NamedActions(ActionSpace):
    """A few actions. The first passes a row, or is an experiment's control."""

    names: tuple[Label, ...]
    objective: Objective
    labels: Labels
    is_experiment: bool
    example_of_spend = "{coupon: 0.15} in a PayoffTable"

    @property
    def predicts_labels(self) -> bool:
        return self.names == self.labels.outcomes and not self.is_experiment

    def decode(self, actions: Codes) -> NDArray[Any]:
        return decode(actions, self.names)

    def codes(self, actions: Codes) -> Codes:
        return actions.astype(np.intp)

    def margins(self, scores: Floats, chosen: Codes, other: Codes) -> Floats:
        return select_action(scores, chosen) - select_action(scores, other)

    def check_rows(
        self, limits: Sequence[Constraint], dataset: Dataset, base_rates: Sequence[float]
    ) -> None:
        if not (matrix := self.objective.payoff_matrix()):
            return
        realized, name = matrix.realized(dataset), self.objective.name
        if not self.is_experiment:  # There, the actions may differ by their effects alone.
            check_payoffs_matter(name, realized, dataset, predicts=self.predicts_labels)
        elif any(one.caps_rows and one.of is None for one in limits):
            check_control(self.names, realized, "`max_share`")
        for one in (one for one in limits if one.resource == SPEND):
            check_spend_is_reachable(cast(PayoffMatrix, matrix.spend), dataset, one.bound)

    def applied(self, rules: Sequence[Rule], frame: pd.DataFrame) -> AppliedRules:
        return ActionRules.of(rules, self.names, frame)

    def check_flags_are_clear(self, what: str) -> None:
        """Stop unless it is declared that a number without an action caps all but the first.

        That is so if the actions predict labels, if only the first spends nothing, or if it is an
        experiment's control and no other action spends less.
        """
        is_free = [all(one.text == "0" for one in row) for row in self._spend]
        is_clear = self.is_experiment or self.predicts_labels
        if any(is_free) and not self.predicts_labels:
            is_clear = is_free[0] and (is_clear or not any(is_free[1:]))
        if not is_clear:
            raise InputError(
                f"{what} names no action, and could be for any of {listing(self.names)}. Name "
                f"the action, as in {{{self.names[0]!r}: ...}} or {{{self.names[1]!r}: ...}}."
            )

    def free_rule(self, prices: Sequence[tuple[Constraint, float]] = ()) -> DecisionRule:
        shape = len(self.names), len(self.labels.classes) or 1
        on_rows = [(one, price) for one, price in prices if one.resource != SPEND]
        penalties = [price * one.excess(*one.tables(shape)) for one, price in on_rows]
        by_resource = {one.resource: price for one, price in prices}
        return ExpectedValueRule(penalties, by_resource.get(SPEND, 0.0))

    def constrained_rule(
        self, limits: Sequence[Constraint], prediction: Prediction, dataset: Dataset
    ) -> DecisionRule:
        matrix = self.objective.payoff_matrix() if limits_spend(limits) else None
        spends = prediction.spends(matrix) if matrix else None
        return constrained_rule(limits, prediction, dataset, spends)

    def budget(self, given: Any) -> tuple[Constraint, ...]:
        objective, names = self.objective, self.names
        if isinstance(given, Mapping) and SPEND in given and SPEND not in names:
            if len(given) > 1:
                raise InputError(
                    "Give a budget either of spend or of rows. Put the other in `limits`."
                )
            return (Constraint.budget_of("max_mean_spend", given[SPEND]),)
        is_own = isinstance(objective.decision_rule(), UserRule)
        if is_own or (len(names) > 2 and not objective.payoff_matrix()):
            raise InputError(
                f"{objective.name} cannot rank rows for a budget. That takes a payoff table, or "
                "two labels and no decision_function of your own."
            )
        if not isinstance(given, Mapping):
            is_unclear = self.labels.assumed or objective.is_numeric
            if len(names) > 2 or (is_unclear and not self.is_experiment):
                raise InputError(
                    f"Say which of {listing(names)} the budget is for: {{action: 500}}."
                    + " For money, give {'spend': 500}." * bool(self._spend)
                )
            self.check_flags_are_clear("The budget")
            return (replace(self._rows_for(names[1], given), of=None),)
        budget = {one.action: one for one in starmap(self._rows_for, given.items())}
        if not 0 < len(budget) < len(names):
            raise InputError(
                "Give a budget to one action or more, and leave one for the other rows."
            )
        return tuple(budget.values())

    def allocation(
        self, budget: BatchBudget, limits: Sequence[Constraint], rule: DecisionRule
    ) -> Allocation[Any]:
        if limits_spend(budget.totals):
            return SpendAllocation(budget, self.objective.payoff_matrix(), rule)
        return RowAllocation(budget, limits, rule, self.objective, self.names)

    @property
    def _spend(self) -> Sequence[Sequence[PayoffExpr]]:
        matrix = self.objective.payoff_matrix()
        return matrix.spend.exprs if matrix and matrix.spend else ()

    def _rows_for(self, name: Any, count: Any) -> Constraint:
        if (action := index_of(name, self.names)) is None:
            advice = hint(name, self.names)
            raise InputError(f"The budget names {name!r}, which is no action. {advice}")
        return Constraint.budget_of("max_share", count, self.names[action], action)


@dataclass(frozen=True)
class Quantities(ActionSpace):
    """Any number that the ``formulas`` allow. Without them, the number is only a forecast."""

    formulas: QuantityFormulas | None
    names = ()
    example_of_spend = "'cost * quantity'"

    def decode(self, actions: Codes) -> NDArray[Any]:
        return actions.astype(np.float64)

    def codes(self, actions: Codes) -> Codes:
        return np.zeros(len(actions), np.intp)

    def margins(self, scores: Floats, chosen: Codes, other: Codes) -> Floats:
        return scores[:, 0]

    def check_rows(
        self, limits: Sequence[Constraint], dataset: Dataset, base_rates: Sequence[float]
    ) -> None:
        if not (formulas := self.formulas):
            return
        # Deciding without a model shows if a row has no best quantity, or no allowed one.
        frame = formulas.select_columns(dataset.frame)
        distinct = frame.drop_duplicates() if formulas.columns else frame[:1]
        scenarios = EqualScenarios.for_all(base_rates[2::5], len(distinct))
        best_quantities(formulas, distinct, scenarios, {})
        for one in limits if formulas.low else ():
            least = dataset.weights @ formulas.use(one.resource, frame, formulas.range(frame).low)
            check_reachable(
                np.array([least]), one.resource, one.bound * dataset.weights.sum(keepdims=True)
            )

    def applied(self, rules: Sequence[Rule], frame: pd.DataFrame) -> AppliedRules:
        if not self.formulas:
            raise InputError(
                "`rules` need actions or a quantity. Use an objective such as Newsvendor."
            )
        return QuantityRules.of(rules, self.formulas.range(frame), frame)

    def free_rule(self, prices: Sequence[tuple[Constraint, float]] = ()) -> DecisionRule:
        return QuantityRule({one.resource: price for one, price in prices})

    def constrained_rule(
        self, limits: Sequence[Constraint], prediction: Prediction, dataset: Dataset
    ) -> DecisionRule:
        return constrained_quantity_rule(self._payoffs, limits, prediction, dataset.weights)

    def budget(self, given: Any) -> tuple[Constraint, ...]:
        formulas, resources = self._payoffs, (QUANTITY, SPEND)
        totals = dict(given) if isinstance(given, Mapping) else {QUANTITY: given}
        if not totals:
            raise InputError("The budget is empty. Give a total quantity, or {spend: 5000}.")
        for name in (name for name in totals if name not in resources):
            raise InputError(f"There is no budget for {name!r}. {hint(name, resources)}")
        budget = tuple(
            Constraint.budget_of(f"max_mean_{name}", one) for name, one in totals.items()
        )
        if SPEND in totals and formulas.spend is None:
            raise InputError(
                "A budget on spend needs the objective's `spend`, such as 'cost * quantity'. "
                "Reprice the policy with one."
            )
        return budget

    def allocation(
        self, budget: BatchBudget, limits: Sequence[Constraint], rule: DecisionRule
    ) -> Allocation[Any]:
        return QuantityAllocation(budget, self._payoffs, cast(QuantityRule, rule).prices)

    @property
    def _payoffs(self) -> QuantityFormulas:
        if not self.formulas:
            raise InputError("A budget needs payoffs. Use an objective such as Newsvendor.")
        return self.formulas
