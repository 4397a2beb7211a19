"""The ledger: the expected and the realized payoffs of rows whose outcomes are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.columns import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import Codes, Flags, Floats, Name, Positions, finite, totals_by
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.metrics import defined
from bottomline.objectives.numeric_payoffs import SPEND, Range
from bottomline.objectives.payoffs import Scorer, select_action
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.policy.best_quantity import maximize
from bottomline.policy.intervals import Clusters
from bottomline.policy.mixtures import Decisions, Mixture, averaged
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rules import Rule
from bottomline.tasks.classification import Prediction
from bottomline.tasks.experiment import EffectPrediction
from bottomline.tasks.numeric import INTERVAL

# The best constant quantity is sought from so many quantiles, by halving so many times.
QUANTILES, HALVINGS = 33, 20
# The quantity's unit need not be the outcome's, so these multiples of the outcome are tried too.
OTHER_UNITS = 4.0 ** np.arange(-8, 9)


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

    @staticmethod
    def build(
        problem: DecisionProblem,
        dataset: Dataset,
        prediction: Prediction,
        rows: Positions | None = None,
    ) -> "Ledger":
        """Work out what each action earned on each row."""
        if (matrix := problem.matrix) and not problem.assignment:
            realized = matrix.realized(dataset)
        else:
            realized = np.broadcast_to(np.nan, (len(dataset), len(problem.actions)))
        keys, rows = dataset.split_keys, np.arange(len(dataset)) if rows is None else rows
        if keys.groups is None and np.bincount(rows).max() > 1:
            keys = replace(keys, groups=rows)
        parts = problem, dataset, prediction, realized, Clusters.of(keys, dataset.weights), rows
        if problem.assignment:
            return ExperimentLedger(*parts).beside(prediction.expected_payoffs.argmax(axis=1))
        return Ledger(*parts) if problem.actions else QuantityLedger(*parts)

    def beside(self, actions: Codes) -> Self:
        """Return the ledger in which other decisions are compared with a policy's ``actions``."""
        return self

    def scorer(self) -> Scorer:
        """Prepare to score many sets of decisions on these rows by the objective."""
        return self.problem.objective.scorer(self.dataset)

    def given(self, predicted: Any) -> Self:
        """Return the same rows under another model's probabilities or distributions."""
        return replace(self, prediction=self.prediction.given(predicted))

    def reading(self, frame: pd.DataFrame, names: Iterable[Name]) -> Self:
        """Return the ledger with more columns for a rule to read, from all of a search's rows."""
        known = self.prediction.frame.copy(deep=False)
        for name in names:
            known[name] = frame[name].array.take(self.rows)
        return replace(self, prediction=replace(self.prediction, frame=known))

    def take(self, places: Positions) -> Self:
        """Return the rows at these positions."""
        dataset, prediction = self.dataset.take(places), self.prediction.take(places)
        realized, clusters = self.realized[places], self.clusters.take(places)
        return type(self)(self.problem, dataset, prediction, realized, clusters, self.rows[places])

    def shuffled(self, names: Iterable[Name] = ()) -> Positions:
        """Return the rows in a random order that their values fix, whatever order they came in.

        Rows with the same prediction and the same outcome go by the named columns.
        """
        frame, dataset = self.prediction.frame, self.dataset
        plain = (name for name in names if kind_of(frame[name]) != "date")
        cells = sum((row_digests(frame, [name]) for name in plain), np.zeros(len(frame)))
        predicted = self.problem.task.columns(self.prediction, INTERVAL).values()
        keys = [cells, dataset.weights, dataset.outcomes, *self.realized.T, *predicted]
        return np.lexsort(keys)[np.random.default_rng(0).permutation(len(frame))]

    def decide(self, rule: Rule) -> Codes:
        """Return each row's action under a rule."""
        return rule.apply(self.problem.objective, self.prediction)

    def always(self, action: Any) -> Codes:
        """Return one action for every row."""
        return np.full(len(self.dataset), action)

    def payoffs(self, decisions: Decisions) -> Floats:
        """Return what these decisions earned on each row."""
        return np.asarray(averaged(self._earned, decisions))

    def gain(self, ours: Decisions, theirs: Decisions) -> dict[str, float | None]:
        """Return the gain over other decisions and, if those are a cost, the share of it saved."""
        other = float(self.payoffs(theirs).sum())
        gain = float(self.payoffs(ours).sum()) - other
        per_row, savings = gain / self.dataset.weights.sum(), gain / -other if other < 0 else None
        return {"gain": finite(gain), "gain_per_row": finite(per_row), "savings": savings}

    def compare(
        self, ours: Codes, theirs: Decisions, others: Iterable[Decisions] = ()
    ) -> PairedDifference:
        """Return the gain over ``theirs`` with its interval. This is the one test of a gain.

        If ``theirs`` were chosen on these rows as the best of some ``others``, each bound is the
        lowest against any of those candidates.
        """
        own = self._paired(ours, theirs)
        rest = [self._paired(ours, one) for one in others if not _are_same(one, theirs)]
        _, _, low, high = np.min([own, *rest], axis=0).tolist()
        return own._replace(low=low, high=high)

    def counts(self, constraint: Constraint, actions: Codes) -> Floats:
        """Return each row's weight in a constraint's numerator, and in its denominator."""
        if constraint.resource == SPEND:
            return np.array([self.spent(actions), self.dataset.weights])
        return constraint.counted(self.problem.shape, actions, self.dataset)

    def spent(self, actions: Codes) -> Floats:
        """Return what these decisions spend on each row, weights included."""
        assert self.problem.payoffs is not None
        return self.problem.payoffs.spent(self.dataset.frame, actions) * self.dataset.weights

    def satisfies(self, actions: Decisions, constraints: Iterable[Constraint]) -> bool:
        """Say whether decisions meet these constraints."""
        counted = (
            (one, averaged(partial(self.counts, one), actions).sum(axis=1)) for one in constraints
        )
        return all(one.is_satisfied(a, b, self.dataset.weights.sum()) for one, (a, b) in counted)

    @property
    def constants(self) -> list[Any]:
        """The decisions that are compared with the policy's, if each is taken on every row."""
        return [*range(len(self.problem.actions))]

    @cached_property
    def allowed_constants(self) -> list[Any]:
        """The actions that meet the constraints if taken on every row, or else just the caps."""
        every, given = self.constants, self.problem.constraints
        for constraints in (given, [one for one in given if one.is_cap]):
            if allowed := [one for one in every if self.satisfies(self.always(one), constraints)]:
                return allowed
        return every

    @cached_property
    def best_constant(self) -> Any:
        """The action that earns most if it is taken on every row."""
        return self._best_of(range(len(self.problem.actions)))

    @cached_property
    def best_allowed(self) -> Any:
        """The one of the ``allowed_constants`` that earns most."""
        return self._best_of(self.allowed_constants)

    def _best_of(self, actions: Sequence[int]) -> int:
        totals, tolerance = self.realized.sum(axis=0), SAME_MONEY * np.abs(self.realized).sum()
        return next((one for one in actions if totals[one] >= totals[actions].max() - tolerance), 0)

    def _earned(self, actions: Codes) -> Floats:
        return select_action(self.realized, actions)

    def _paired(self, ours: Codes, theirs: Decisions) -> PairedDifference:
        """Return the gain, with a standard error of at least what the predictions imply.

        Passing a few rows, none of which happens to be a costly miss, shows too little spread.
        """
        spreads = averaged(partial(self._spread, ours), theirs) * self.clusters.weights
        least = float(np.linalg.norm(totals_by(self.rows, spreads)))
        gains = self.payoffs(ours) - self.payoffs(theirs)
        return PairedDifference(float(gains.sum()), *self.clusters.interval(gains, least))

    def _spread(self, ours: Codes, theirs: Codes) -> Floats:
        return self.prediction.spread(ours, theirs)


class ExperimentLedger(Ledger):
    """The ledger of an experiment, in which what an action earned is a doubly robust estimate.

    Nothing is claimed of an action that a row could not have got. It counts as earning what the
    policy's action did. If that is the policy's own, every action earns what the row really did.
    """

    @property
    def observed(self) -> Floats:
        """What each row earned under the action that it got."""
        assert self.problem.matrix is not None
        return self.problem.matrix.earned(self.dataset, self.dataset.treatment.actions)

    def beside(self, actions: Codes) -> Self:
        """Return the ledger in which other decisions are compared with a policy's ``actions``."""
        treatment, observed, prediction = self.dataset.treatment, self.observed, self.prediction
        assert isinstance(prediction, EffectPrediction)
        expected = prediction.payoffs_after(treatment.offsets) * self.dataset.weights[:, None]
        scores = treatment.doubly_robust(expected, observed)
        own = np.where(
            select_action(treatment.possible, actions), select_action(scores, actions), observed
        )
        return replace(self, realized=np.where(self.measured(actions), scores, own[:, None]))

    def measured(self, actions: Codes) -> Flags:
        """Mark, by row and action, what can be compared with these decisions."""
        possible = self.dataset.treatment.possible
        return np.asarray(possible & select_action(possible, actions)[:, None])

    def scorer(self) -> Scorer:
        """Prepare to score many sets of decisions by their mean payoff."""
        total = self.dataset.weights.sum()
        return lambda actions, _: float(self.payoffs(actions).sum() / total) if total else 0.0

    def _spread(self, ours: Codes, theirs: Codes) -> Floats:
        """Allow for the rare rows whose large corrections may happen not to be among these."""
        chances = self.dataset.treatment.propensities.clip(1e-12)
        variances = [
            self.prediction.variance(one) / select_action(chances, one) for one in (ours, theirs)
        ]
        counts = (ours != theirs) & select_action(self.measured(ours), theirs)
        return np.asarray(np.sqrt(counts * sum(variances)))


class QuantityLedger(Ledger):
    """The ledger of decisions that are numbers. What they earned is worked out when asked for."""

    def always(self, action: Any) -> Codes:
        """Return one quantity for every row, or the nearest that a row allows."""
        return self._range.nearest(np.full(len(self.dataset), float(action)))

    def _earned(self, actions: Codes) -> Floats:
        formulas = self.problem.payoffs
        return formulas.earned(self.dataset, actions) if formulas else np.full(len(actions), np.nan)

    def counts(self, constraint: Constraint, actions: Codes) -> Floats:
        """Return what each row uses of a constraint's total, and its weight."""
        assert self.problem.quantities is not None
        used = self.problem.quantities.use(constraint.resource, self.dataset.frame, actions)
        return np.array([used * self.dataset.weights, self.dataset.weights])

    @property
    def constants(self) -> list[Any]:
        """The best constant, and the best that meets the constraints."""
        return [*dict.fromkeys([self.best_constant, self.best_allowed])]

    @cached_property
    def best_constant(self) -> Any:
        """The number that earns or scores most if it is decided for every row."""
        return self._best_within(())

    @cached_property
    def best_allowed(self) -> Any:
        """The best of the constants that meet the constraints."""
        constraints = self.problem.constraints
        is_allowed = self.satisfies(self.always(self.best_constant), constraints)
        return self.best_constant if is_allowed else self._best_within(constraints)

    @cached_property
    def _range(self) -> Range:
        if formulas := self.problem.quantities:
            return formulas.range(self.dataset.frame)
        return Range(np.array([-np.inf]), np.array([np.inf]), None)

    def _best_within(self, constraints: Sequence[Constraint]) -> float:
        dataset, objective = self.dataset, self.problem.objective
        score, (low, high, step) = objective.scorer(dataset), self._range

        def value(quantity: Floats) -> Floats:
            actions = self.always(quantity[0])
            found = defined(score, actions, np.zeros(0))
            is_valid = found is not None and self.satisfies(actions, constraints)
            return np.array([-objective.loss(found or 0.0) if is_valid else -np.inf])

        allowed = Range(low.min(keepdims=True), high.max(keepdims=True), step)
        outcomes = np.quantile(dataset.outcomes, np.linspace(0, 1, QUANTILES), method="nearest")
        ends = np.nan_to_num(np.append(*allowed[:2]), neginf=outcomes[0], posinf=outcomes[-1])
        tried = [
            *outcomes,
            *np.linspace(ends[0], ends[1], QUANTILES),
            *(one.bound for one in constraints),
            *np.abs(outcomes).max() * OTHER_UNITS,
        ]
        best = maximize(value, np.array(tried)[:, None], allowed, HALVINGS)
        # Halving only comes near an outcome or a round number, which is the best if it is as good.
        nearest = dataset.outcomes[np.abs(dataset.outcomes - best.quantity).argmin()]
        for rounded in (nearest, float(f"{best.quantity[0]:.5g}")):
            if value(quantity := allowed.nearest(np.array([rounded]))) >= best.value:
                return float(quantity[0])
        return float(best.quantity[0])


def _are_same(first: Decisions, second: Decisions) -> bool:
    if isinstance(first, Mixture) or isinstance(second, Mixture):
        return first is second
    return np.array_equal(first, second)
