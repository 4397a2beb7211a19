"""Deciding test rows as new rows will be decided: in batches under a budget, or exploring."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions, is_real
from bottomline.decisions.exploration import Exploration, units_of
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError
from bottomline.objectives.constraints import ROUNDING, Budget, Constraint
from bottomline.policy.deciding import Decider
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, decider_of

# The halvings that find the budget of weighted rows.
HALVINGS = 14

# Decides the rows at some positions, within any budget.
DecideRows = Callable[[Positions, Budget | None], Codes]


def deciding(decider: Decider, prediction: Prediction) -> DecideRows:
    """Return what decides the predicted rows at some rising positions as one batch."""

    def decide(rows: Positions, budget: Budget | None) -> Codes:
        batch = prediction if len(rows) == len(prediction) else prediction.take(rows)
        return decider.actions(batch, budget)

    return decide


@dataclass(frozen=True)
class Deployment:
    """The ``budget`` of every ``batch_size`` rows, and the share of the rows that ``explore``.

    ``totals`` has the budget's amounts, each under the constraint that it is for an average row.
    ``nearness`` is that of the policy's rule.
    """

    budget: Budget | None = None
    batch_size: float | None = None
    explore: float = 0.0
    totals: tuple[tuple[Constraint, float], ...] = ()
    nearness: float = 1.0

    def checked(self, policy: Policy, dataset: Dataset) -> Self:
        """Read the budget for a policy. Unless a batch has a size, these rows are one batch."""
        problem, size = policy.problem, self.batch_size
        if size is not None and not (is_real(size) and 1 <= size < math.inf):
            raise InputError(f"`batch_size` is {size!r}. Give a number of rows, 1 or more.")
        if self.budget is None:
            return replace(self, nearness=policy.rule.nearness)
        budget, size = problem.space.budget(self.budget), size or float(dataset.weights.sum())
        decider_of(policy).allocation(self.budget)  # Stops if the rule cannot keep to it.
        totals = []
        for one in budget:
            of = None if one.action is None else problem.space.name_of(one.action)
            totals.append((Constraint(one.kind, one.bound / size, of, one.action), one.bound))
        return replace(self, batch_size=size, totals=tuple(totals))

    def constrained(self, ledger: PredictionLedger) -> PredictionLedger:
        """Return the ledger with the budget as constraints, in place of those that it replaces."""
        problem, own = ledger.problem, [one for one, _ in self.totals]
        count = len(problem.actions)
        budgeted = np.isin(range(count), [one.action for one in own if one.action is not None])

        def is_replaced(one: Constraint) -> bool:
            if one.caps_rows:
                return bool(budgeted[one.covers(count)].all())
            return one.kind in [other.kind for other in own]

        kept = [one for one in problem.given_constraints if not is_replaced(one)]
        return replace(ledger, problem=replace(problem, given_constraints=(*kept, *own)))

    def run(self, ledger: PredictionLedger, decider: DecideRows) -> Codes:
        """Return the actions that a ledger's rows would really get."""
        return self.explored(ledger, self.decide(ledger, decider))

    def decide(self, ledger: PredictionLedger, decider: DecideRows) -> Codes:
        """Return the decisions for a ledger's rows, before any is drawn at random."""
        if self.budget is None:
            return decider(np.arange(len(ledger.dataset)), None)
        batches = self.batches(ledger.dataset)
        decided = [self._within_budget(ledger, rows, decider) for rows in batches]
        return np.concatenate(decided)[np.argsort(np.concatenate(batches))]

    def explored(self, ledger: PredictionLedger, actions: Codes) -> Codes:
        """Return the decisions with the random ones among them. Every policy gets the same draw."""
        problem, dataset = ledger.problem, ledger.dataset
        exploration = Exploration.of(self.explore, 0, str, problem.objective, self.budget)
        if not exploration:
            return actions
        units = units_of(dataset.frame, dataset.roles.group, np.argsort(ledger.shuffled()))
        count = len(problem.actions)
        return exploration.apply(ledger.prediction, actions, units, self.nearness, count).actions

    def batches(self, dataset: Dataset) -> list[Positions]:
        """Cut the rows into batches, in the order of their times if they have any."""
        times = dataset.split_keys.times
        order = np.arange(len(dataset)) if times is None else np.argsort(times, kind="stable")
        weights = dataset.weights[order]
        places = (weights.cumsum() - weights / 2) * (1 - ROUNDING) // self.batch_size
        return [np.sort(rows) for rows in np.split(order, np.flatnonzero(np.diff(places)) + 1)]

    def used(self, ledger: PredictionLedger, actions: Codes) -> Floats:
        """Return how much of each of the budget's totals some decisions use, weights included."""
        return np.array([ledger.counts(one, actions)[0].sum() for one, _ in self.totals])

    def _within_budget(
        self, ledger: PredictionLedger, rows: Positions, decider: DecideRows
    ) -> Codes:
        """Decide a batch with its share of the budget, of which a row uses its weight's worth."""
        weights, batch = ledger.dataset.weights[rows], ledger.take(rows)
        totals = np.array([total for _, total in self.totals]) * (weights.sum() / self.batch_size)
        counted = weights[weights > 0] if weights.any() else np.ones(1)
        low, high, found = totals / counted.max(), totals / counted.min(), None
        for _ in range(HALVINGS if np.ptp(counted) else 0):
            try:
                actions = decider(rows, self._as_budget(middle := np.sqrt(low * high)))
            except InputError:  # The rows' least quantities or spends come to more.
                low = middle
                continue
            fits = self.used(batch, actions) <= totals
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
            found = actions if fits.all() else found
        if found is not None:
            return found
        try:
            return decider(rows, self._as_budget(totals / counted.max()))
        except InputError as error:
            raise InputError(
                f"{error} This budget is for {weights.sum():,.0f} test rows. If a batch has "
                "another number of rows, set `batch_size`."
            ) from error

    def _as_budget(self, totals: Floats) -> Budget:
        return dict(
            (one.resource, float(total)) if one.of is None else (one.of, int(total + ROUNDING))
            for (one, _), total in zip(self.totals, totals, strict=True)
        )


# No budget, and no random action.
BY_RULE = Deployment()
