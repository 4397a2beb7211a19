"""The ledger of rows that have predictions, which rules are fitted to and reports are made of."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import Codes, Flags, Floats, Name, Positions, totals_by
from bottomline.decisions.allocation import taken
from bottomline.decisions.best_quantity import maximize
from bottomline.decisions.budget import Capacity
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.effects import EffectPrediction
from bottomline.decisions.predictions.numeric import INTERVAL
from bottomline.decisions.rules import DecisionRule
from bottomline.ledger.estimators import (
    DoublyRobustPayoffs,
    Estimator,
    FormulaPayoffs,
    PartlySeenPayoffs,
    TabulatedPayoffs,
    measured,
)
from bottomline.ledger.intervals import Clusters
from bottomline.ledger.ledger import Ledger, PairedDifference
from bottomline.ledger.mixtures import Strategy, averaged
from bottomline.objectives.constraints import ROUNDING, Constraint
from bottomline.objectives.metrics import defined
from bottomline.objectives.numeric_payoffs import Range
from bottomline.objectives.payoffs import Scorer, select_action
from bottomline.objectives.table import PayoffTable
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.policy.problem import DecisionProblem

# The best constant quantity is sought among QUANTILES quantiles, and refined HALVINGS times.
QUANTILES, HALVINGS = 33, 20
# The quantity's unit need not be the outcome's, so these multiples of the outcome are tried too.
OTHER_UNITS = 4.0 ** np.arange(-8, 9)


@dataclass(frozen=True)
class PredictionLedger(Ledger):
    """A ledger with its problem, its rows and their predictions, so that it can decide them.

    If some outcomes were seen only in part, ``evidence`` has the rows as models learn from them.
    ``budgeted`` has the constraints that hold for each group of rows, with the groups' totals.
    """

    prediction: Prediction
    problem: DecisionProblem
    dataset: Dataset
    evidence: Dataset | None = None
    budgeted: tuple[Sequence[Constraint], Capacity] | None = None

    @staticmethod
    def build(
        problem: DecisionProblem,
        dataset: Dataset,
        prediction: Prediction,
        rows: Positions | None = None,
    ) -> "PredictionLedger":
        """Work out what each action earned on each row."""
        keys, rows = dataset.split_keys, np.arange(len(dataset)) if rows is None else rows
        if keys.groups is None and np.bincount(rows).max() > 1:
            keys = replace(keys, groups=rows)
        clusters = Clusters.of(keys, dataset.population.weights)
        ledger = PredictionLedger if problem.actions else QuantityLedger
        if dataset.observed:
            estimator, counted = _partly_seen(problem, dataset, prediction)
            return ledger(estimator, prediction, clusters, rows, problem, counted, dataset)
        parts = prediction, clusters, rows, problem, dataset
        if not (matrix := problem.matrix):
            return ledger(FormulaPayoffs(problem.payoffs, dataset), *parts)
        if not problem.assignment:
            return PredictionLedger(TabulatedPayoffs(matrix.realized(dataset)), *parts)
        observed = matrix.earned(dataset, dataset.treatment.actions)
        best = prediction.expected_payoffs.argmax(axis=1)
        return ExperimentLedger(_doubly_robust(dataset, prediction, observed, best), *parts)

    @property
    def seen(self) -> Dataset:
        """The rows, each weighted by how much was seen of its outcome. Metrics are for these."""
        return self.dataset if self.evidence is None else self.evidence

    @cached_property
    def realized(self) -> Floats:
        """What each named action earned, by row and action. It is NaN if there are no payoffs."""
        codes = range(len(self.problem.actions))
        earned = [self.payoffs(np.full(len(self.dataset), code)) for code in codes]
        return np.reshape(earned, (len(earned), len(self.dataset))).T

    def beside(self, actions: Codes) -> Self:
        """Return the ledger in which other decisions are compared with a policy's ``actions``."""
        return self

    def scorer(self) -> Scorer:
        """Prepare to score many sets of decisions on these rows by the objective."""
        problem = self.problem
        if problem.assignment or (self.evidence and isinstance(problem.objective, PayoffTable)):
            total = self.dataset.weights.sum()
            return lambda actions, _: float(self.payoffs(actions).sum() / total) if total else 0.0
        return problem.objective.scorer(self.dataset if problem.payoffs else self.seen)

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
        evidence = None if self.evidence is None else self.evidence.take(places)
        budgeted = self.budgeted and (self.budgeted[0], taken(self.budgeted[1], places))
        dataset = self.dataset.take(places)
        return replace(super().take(places), dataset=dataset, evidence=evidence, budgeted=budgeted)

    def shuffled(self, names: Iterable[Name] = ()) -> Positions:
        """Return the rows in a random order that their values fix, whatever order they came in.

        Rows with the same prediction and the same outcome go by the named columns.
        """
        frame, dataset = self.prediction.frame, self.dataset
        plain = (name for name in names if kind_of(frame[name]) != "date")
        cells = sum((row_digests(frame, [name]) for name in plain), np.zeros(len(frame)))
        predicted = self.problem.task.columns(self.prediction, INTERVAL).values()
        keys = [cells, dataset.weights, dataset.recorded, *self.realized.T, *predicted]
        return np.lexsort(keys)[np.random.default_rng(0).permutation(len(frame))]

    def decide(self, rule: DecisionRule) -> Codes:
        """Return each row's action under a rule."""
        return rule.apply(self.problem.objective, self.prediction)

    def always(self, action: Any) -> Codes:
        """Return one action for every row that the business rules permit it."""
        return self.prediction.within_rules(np.full(len(self.dataset), action))

    def counts(self, constraint: Constraint, actions: Codes) -> Floats:
        """Return each row's weight in a constraint's numerator, and in its denominator."""
        return constraint.usage(self.problem.shape, self.dataset, actions, self._spent)

    def spent(self, actions: Codes) -> Floats:
        """Return what these decisions are expected to spend on each row, weights included."""
        return self._spent(actions) * self.dataset.weights

    def satisfies(self, actions: Strategy, constraints: Iterable[Constraint]) -> bool:
        """Say whether decisions meet these constraints, a budget in each of its groups."""
        return all(
            self._satisfies(averaged(partial(self.counts, one), actions), one)
            for one in constraints
        )

    def extremes(self, ours: Codes, theirs: Strategy | None = None) -> Floats | None:
        """Return the least and the most that any outcome gives each row, beyond other decisions.

        That is unknown for a number, in an experiment, and where an amount is known only later.
        """
        problem, payoffs = self.problem, self.prediction.payoffs
        is_exact = problem.labels.classes and not (problem.assignment or problem.estimates_payoffs)
        if not is_exact or payoffs is None:
            return None

        def by_outcome(actions: Codes) -> Floats:
            return select_action(payoffs, self.estimator.counted(actions))

        money = by_outcome(ours) - (0 if theirs is None else averaged(by_outcome, theirs))
        return np.array([money.min(axis=1), money.max(axis=1)]) * self.clusters.weights

    def total(self, actions: Codes) -> PairedDifference:
        """Keep the interval within what the best and the worst outcome of every row would give."""
        found = super().total(actions)
        if (extremes := self.extremes(actions)) is None:
            return found
        low, high = np.clip(found[2:], *extremes.sum(axis=1)).tolist()
        return found._replace(low=low, high=high)

    def _over(self, ours: Codes, theirs: Strategy) -> PairedDifference:
        """Do the same for a gain, which is also claimed of later rows."""
        gain = super()._over(ours, theirs)
        if (extremes := self.extremes(ours, theirs)) is None or np.isinf(gain.standard_error):
            return gain
        (worst, best), (low, high) = extremes, gain[2:]
        # Other rows would have other amounts, so those sums have intervals too.
        if low < worst.sum():
            low = float(np.clip(self.clusters.interval(worst).low, low, gain.total))
        if high > best.sum():
            high = float(np.clip(self.clusters.interval(best).high, gain.total, high))
        return gain._replace(low=low, high=high)

    def _satisfies(self, counts: Floats, constraint: Constraint) -> bool:
        if not (self.budgeted and constraint in self.budgeted[0]):
            above, below = counts.sum(axis=1)
            return bool(constraint.is_satisfied(above, below, self.dataset.weights.sum()))
        groups, totals = self.budgeted[1].by_group()
        own = totals[:, self.budgeted[0].index(constraint)]
        return bool((totals_by(groups, counts[0]) <= own * (1 + ROUNDING)).all())

    def _spent(self, actions: Codes) -> Floats:
        assert self.problem.payoffs is not None
        return self.estimator.spent(self.prediction, self.problem.payoffs, actions)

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
        totals = np.array([self.payoffs(self.always(one)).sum() for one in self.constants])
        tolerance = SAME_MONEY * np.abs(self.realized).sum()
        return next((one for one in actions if totals[one] >= totals[actions].max() - tolerance), 0)


class ExperimentLedger(PredictionLedger):
    """The ledger of an experiment, in which what an action earned is a doubly robust estimate."""

    estimator: DoublyRobustPayoffs

    @property
    def observed(self) -> Floats:
        """What each row earned under the action that it got."""
        return self.estimator.observed

    def beside(self, actions: Codes) -> Self:
        """Return the ledger in which other decisions are compared with a policy's ``actions``."""
        estimator = _doubly_robust(self.dataset, self.prediction, self.observed, actions)
        return replace(self, estimator=estimator)

    def measured(self, actions: Codes) -> Flags:
        """Mark, by row and action, what can be compared with these decisions."""
        return measured(self.dataset.treatment, actions)


class QuantityLedger(PredictionLedger):
    """The ledger of decisions that are numbers."""

    def always(self, action: Any) -> Codes:
        """Return what brings every row's stock to one quantity, or the nearest that it allows."""
        return self._range.nearest(float(action) - self._stock)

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
    def _stock(self) -> Floats:
        formulas = self.problem.quantities
        return formulas.stock(self.dataset.frame) if formulas else np.zeros(len(self.dataset))

    @cached_property
    def _range(self) -> Range:
        if formulas := self.problem.quantities:
            return self.prediction.range(formulas)
        return Range(np.array([-np.inf]), np.array([np.inf]), None)

    def _best_within(self, constraints: Sequence[Constraint]) -> float:
        dataset, objective = self.dataset, self.problem.objective
        scored, rows = dataset.by_scenario() if self.problem.payoffs else (dataset, slice(None))
        score, (low, high, step) = objective.scorer(scored), self._range

        @cache
        def value_of(quantity: float) -> float:
            actions = self.always(quantity)
            found = defined(score, actions[rows], np.zeros(0))
            is_valid = found is not None and self.satisfies(actions, constraints)
            return -objective.loss(found or 0.0) if is_valid else -np.inf

        def value(quantity: Floats) -> Floats:
            return np.array([value_of(quantity[0])])

        step = None if step is None or np.ptp(step) or self._stock.any() else step[:1]
        low, high = low + self._stock, high + self._stock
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


def _partly_seen(
    problem: DecisionProblem, dataset: Dataset, prediction: Prediction
) -> tuple[PartlySeenPayoffs, Dataset]:
    """Return the estimator of outcomes that were seen in part, and the rows as it counts them."""
    task, observed = problem.task, dataset.observed
    assert observed is not None
    possible = task.possible_outcomes(prediction, dataset)
    rows = replace(dataset.population, outcomes=task.stand_ins(prediction, dataset))
    counted = [replace(rows, possible=one) for one in possible]
    hiding = np.zeros(len(rows), dtype=np.intp)
    if problem.hiding.any():
        hiding = np.where(problem.hiding, np.nan_to_num(prediction.by_action), -np.inf).argmax(
            axis=1
        )
    estimates = [_estimator(problem, one, prediction) for one in counted]
    information = np.nan_to_num(observed.chances) * possible[0].information
    return PartlySeenPayoffs(estimates, information, hiding), counted[0]


def _estimator(problem: DecisionProblem, rows: Dataset, prediction: Prediction) -> Estimator:
    if not (matrix := problem.matrix):
        return FormulaPayoffs(problem.payoffs, rows)
    if not problem.estimates_payoffs:
        return TabulatedPayoffs(matrix.realized(rows))
    # Only complete rows have the late amounts, so they correct the estimated payoffs of all.
    observed, possible, payoffs = rows.observed, rows.possible, prediction.payoffs
    assert observed is not None
    assert possible is not None
    assert payoffs is not None
    table = np.einsum("or,rao,r->ra", possible.shares, payoffs, rows.weights)
    at = np.flatnonzero(observed.complete)
    closed = replace(rows.take(at), possible=None)
    errors = matrix.realized(closed) - payoffs[at, :, closed.outcomes] * closed.weights[:, None]
    table[at] += errors * observed.inverse_chances[at, None]
    return TabulatedPayoffs(table)


def _doubly_robust(
    dataset: Dataset, prediction: Prediction, observed: Floats, actions: Codes
) -> DoublyRobustPayoffs:
    assert isinstance(prediction, EffectPrediction)
    expected = prediction.payoffs_after(dataset.treatment.offsets) * dataset.weights[:, None]
    return DoublyRobustPayoffs.of(dataset.treatment, observed, expected, actions)
