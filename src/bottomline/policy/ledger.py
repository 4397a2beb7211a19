"""The ledger: the expected and the realized payoffs of rows whose outcomes are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions, finite, totals_by
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import select_action
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.policy.intervals import Clusters
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import Rule
from bottomline.tasks.classification import Prediction


class PairedDifference(NamedTuple):
    """How much more some decisions earned than others, with its 95% interval."""

    total: float
    standard_error: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the gain is too large to put down to luck."""
        return self.low > 0


@dataclass(frozen=True)
class Ledger:
    """Rules are fitted to a ledger, and every money figure and interval is a sum over one.

    ``realized`` is what each action earned on each row, weights included, and is NaN if there are
    no payoffs. ``rows`` numbers the rows of a search, which may be validated more than once.
    """

    problem: DecisionProblem
    dataset: Dataset
    prediction: Prediction
    realized: Floats
    clusters: Clusters
    rows: Positions

    @classmethod
    def build(
        cls,
        problem: DecisionProblem,
        dataset: Dataset,
        prediction: Prediction,
        rows: Positions | None = None,
    ) -> Self:
        """Work out what each action earned on each row."""
        if matrix := problem.payoffs:
            realized = problem.task.realized_payoffs(matrix, dataset)
        else:
            realized = np.broadcast_to(np.nan, (len(dataset), len(problem.actions)))
        keys, rows = dataset.split_keys, np.arange(len(dataset)) if rows is None else rows
        if keys.groups is None and np.bincount(rows).max() > 1:
            keys = replace(keys, groups=rows)
        return cls(problem, dataset, prediction, realized, Clusters.of(keys, dataset.weights), rows)

    def with_probability(self, probability: Floats) -> Self:
        """Return the same rows under another model's predictions."""
        return replace(self, prediction=replace(self.prediction, probability=probability))

    def take(self, places: Positions) -> Self:
        """Return the rows at these positions."""
        dataset, prediction = self.dataset.take(places), self.prediction.take(places)
        realized, clusters = self.realized[places], self.clusters.take(places)
        return type(self)(self.problem, dataset, prediction, realized, clusters, self.rows[places])

    def decide(self, rule: Rule) -> Codes:
        """Return each row's action under a rule."""
        return rule.apply(self.problem.objective, self.prediction)

    def always(self, action: int) -> Codes:
        """Return one action for every row."""
        return np.full(len(self.dataset), action)

    def payoffs(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""
        return select_action(self.realized, actions)

    def gain(self, ours: Codes, theirs: Codes) -> dict[str, float | None]:
        """Return the gain over other decisions and, if those are a cost, the share of it saved."""
        other = float(self.payoffs(theirs).sum())
        gain = float(self.payoffs(ours).sum()) - other
        per_row, savings = gain / self.dataset.weights.sum(), gain / -other if other < 0 else None
        return {"gain": finite(gain), "gain_per_row": finite(per_row), "savings": savings}

    def compare(self, ours: Codes, theirs: Codes, others: Iterable[Codes] = ()) -> PairedDifference:
        """Return the gain over ``theirs`` with its interval. This is the one test of a gain.

        If ``theirs`` were chosen on these rows as the best of some ``others``, each bound is the
        lowest against any of those candidates.
        """
        own = self._paired(ours, theirs)
        rest = [self._paired(ours, one) for one in others if not np.array_equal(one, theirs)]
        _, _, low, high = np.min([own, *rest], axis=0).tolist()
        return own._replace(low=low, high=high)

    def counts(self, constraint: Constraint, actions: Codes) -> Floats:
        """Return each row's weight in a constraint's numerator, and in its denominator."""
        return constraint.counted(self.problem.shape, actions, self.dataset)

    def satisfies(self, actions: Codes, constraints: Iterable[Constraint]) -> bool:
        """Say whether decisions meet these constraints."""
        counted = ((one, self.counts(one, actions).sum(axis=1)) for one in constraints)
        return all(one.is_satisfied(a, b, self.dataset.weights.sum()) for one, (a, b) in counted)

    @cached_property
    def allowed_constants(self) -> list[int]:
        """The actions that meet the constraints if taken on every row, or else just the caps."""
        every, given = [*range(len(self.problem.actions))], self.problem.constraints
        for constraints in (given, [one for one in given if one.is_cap]):
            if allowed := [one for one in every if self.satisfies(self.always(one), constraints)]:
                return allowed
        return every

    @cached_property
    def best_constant(self) -> int:
        """The action that earns most if it is taken on every row."""
        return self._best_of(range(len(self.problem.actions)))

    @cached_property
    def best_allowed(self) -> int:
        """The one of the ``allowed_constants`` that earns most."""
        return self._best_of(self.allowed_constants)

    def _best_of(self, actions: Sequence[int]) -> int:
        totals, tolerance = self.realized.sum(axis=0), SAME_MONEY * np.abs(self.realized).sum()
        return next((one for one in actions if totals[one] >= totals[actions].max() - tolerance), 0)

    def _paired(self, ours: Codes, theirs: Codes) -> PairedDifference:
        """Return the gain, with a standard error of at least what the predictions imply.

        Passing a few rows, none of which happens to be a costly miss, shows too little spread.
        """
        spreads = self.prediction.spread(ours, theirs) * self.clusters.weights
        least = float(np.linalg.norm(totals_by(self.rows, spreads)))
        gains = self.payoffs(ours) - self.payoffs(theirs)
        return PairedDifference(float(gains.sum()), *self.clusters.interval(gains, least))
