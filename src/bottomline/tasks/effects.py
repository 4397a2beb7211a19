"""The outcome under each action, and the effects that models of an experiment predict.

An effect is the change in the outcome from the first action to another. Arrays of effects are by
row, later action and class, without the first class. A numeric outcome counts as one class.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Positions
from bottomline.tasks.distributions import EqualScenarios, slice_means
from bottomline.tasks.ensemble_weights import with_few_members

# Without evidence, predicted differences between rows are taken at this share of their size.
PRIOR_SLOPE, MAX_SLOPE = 0.8, 3.0
# How firmly that is held, as one over a variance: for one slope, and for each of a blend's weights.
SLOPE_PRECISION, WEIGHT_PRECISION = 2.0, 10.0
SLICES, ROWS_PER_KNOT, MAX_KNOTS = 32, 1_000, 5
NEAREST_TO_CERTAIN = 1e-6


def observed(dataset: Dataset, classes: int) -> Floats:
    """Return the outcomes by row and class: 1 for a row's own class, or else the number itself."""
    return np.eye(classes)[dataset.outcomes] if classes else dataset.outcomes[:, None]


def effects_of(outcomes: Floats) -> Floats:
    """Return the effects, given the outcomes by row, action and class."""
    return (outcomes[:, 1:] - outcomes[:, :1])[:, :, outcomes.shape[2] > 1 :]


class DoublyRobustEffects(NamedTuple):
    """An unbiased but noisy estimate of each row's effects, and the weight that each deserves.

    The weights are by row and later action. They are 0 where either action was impossible.
    """

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Work them out for rows whose propensities and predicted outcomes are known."""
        treatment = dataset.treatment
        classes = 0 if dataset.is_numeric else treatment.predicted.shape[2]
        scores = treatment.doubly_robust(
            treatment.shifted(treatment.predicted), observed(dataset, classes)
        )
        first, later = treatment.propensities[:, :1], treatment.propensities[:, 1:]
        precisions = first * later / np.maximum(first + later, NEAREST_TO_CERTAIN)
        return cls(effects_of(scores), precisions)

    def mean(self, effects: Floats, row_weights: Floats) -> Floats:
        """Average any effects over the rows."""
        weights = self.weights * row_weights[:, None]
        totals = np.einsum("ra,rac->ac", weights, effects)
        return np.asarray(totals / np.maximum(weights.sum(axis=0), 1e-300)[:, None])

    def slopes(self, raws: list[Floats], row_weights: Floats, action: int) -> tuple[Floats, Floats]:
        """Return the normal equations of one action's effects on some predictions of them.

        They are in units of the noise, so that they can be added to a prior's.
        """
        weights = self.weights[:, action] * row_weights
        shares = weights / (weights.sum() or 1)
        table = np.array([one[:, action] for one in (self.values, *raws)])
        table -= np.einsum("r,mrc->mc", shares, table)[:, None]
        table = (table * np.sqrt(shares)[:, None]).reshape(len(table), -1)
        products = table @ table.T
        products /= products[0, 0] * (shares @ shares) or np.inf
        return products[1:, 1:], products[1:, 0]


@dataclass(frozen=True, eq=False)
class EffectCalibration:
    """A line for each action, which shrinks a row's predicted effect towards the average effect."""

    slopes: Floats
    intercepts: Floats

    @classmethod
    def fit(cls, raw: Floats, dataset: Dataset) -> Self:
        """Fit the lines to predictions for rows that the models never saw."""
        target, weights, slopes = DoublyRobustEffects.of(dataset), dataset.weights, []
        for action in range(raw.shape[1]):
            evidence, product = (one.item() for one in target.slopes([raw], weights, action))
            slopes.append((product + SLOPE_PRECISION * PRIOR_SLOPE) / (evidence + SLOPE_PRECISION))
        line = np.clip(slopes, 0, MAX_SLOPE)[:, None]
        return cls(line, target.mean(target.values - line * raw, weights))

    def apply(self, raw: Floats) -> Floats:
        """Return the calibrated effects."""
        return self.intercepts + self.slopes * raw


def effect_weights(raws: Iterable[Floats], dataset: Dataset, most: int) -> list[Floats]:
    """Return each model's weight for each action, by non-negative least squares.

    Effects are so noisy that the best fit would follow the noise, so the weights are drawn towards
    equal ones. Each action has its own, as each may work on other rows.
    """
    predicted, target = [*raws], DoublyRobustEffects.of(dataset)
    actions = range(target.weights.shape[1])
    equations = [target.slopes(predicted, dataset.weights, action) for action in actions]

    def by_action(kept: Positions) -> Floats:
        found = []
        for evidence, products in equations:
            precision = evidence[np.ix_(kept, kept)] + WEIGHT_PRECISION * np.eye(len(kept))
            root = np.linalg.cholesky(precision)
            pull = products[kept] + WEIGHT_PRECISION * PRIOR_SLOPE / len(kept)
            found.append(nnls(root.T, solve_triangular(root, pull, lower=True))[0] + 1e-9)
        return np.array(found) / np.sum(found, axis=1, keepdims=True)

    shares = with_few_members(lambda kept, _: by_action(kept).mean(axis=0), len(predicted), most)
    weights, kept = np.zeros((len(predicted), len(actions), 1)), np.flatnonzero(shares)
    weights[kept, :, 0] = by_action(kept).T
    return [*weights]


@dataclass(frozen=True, eq=False)
class OutcomeShape:
    """How a numeric outcome lies around its mean, which a payoff's variance depends on.

    ``residuals`` has equally probable ones for each of the ``knots``, which are means.
    """

    knots: Floats
    residuals: Floats

    @classmethod
    def fit(cls, means: Floats, outcomes: Floats, weights: Floats) -> Self:
        """Learn from held-out predictions of the outcomes."""
        order = np.argsort(means, kind="stable")
        order, knots, table = order[weights[order] > 0], [], []
        for rows in np.array_split(order, np.clip(len(order) // ROWS_PER_KNOT, 1, MAX_KNOTS)):
            rows = rows[np.argsort(outcomes[rows] - means[rows])]
            errors, edges = outcomes[rows] - means[rows], np.linspace(0, 1, SLICES + 1)
            slices = slice_means(errors, weights[rows], edges)
            knots.append(np.average(means[rows], weights=weights[rows]))
            table.append(slices - slices.mean())
        return cls(np.array(knots), np.array(table))

    def around(self, means: Floats) -> EqualScenarios:
        """Return distributions that have these means."""
        residuals = [np.interp(means, self.knots, one) for one in self.residuals.T]
        return EqualScenarios(means + np.array(residuals))


@dataclass(frozen=True, eq=False)
class PotentialOutcomes:
    """What each row's outcome would be under each action.

    ``means`` is by row, action and class. ``allowed`` marks, by row and action, what rows like it
    could have got in the experiment. ``raw`` has the effects before calibration.
    """

    means: Floats
    allowed: Flags
    raw: Floats
    shape: OutcomeShape | None

    @classmethod
    def of_training_rows(cls, dataset: Dataset) -> Self:
        """Return what the model behind the doubly robust effects predicts."""
        treatment, shape = dataset.treatment, None
        if dataset.is_numeric:
            own = treatment.predicted[np.arange(len(dataset)), treatment.actions, 0]
            shape = OutcomeShape.fit(own, dataset.outcomes, dataset.weights)
        return cls(treatment.predicted, treatment.possible, effects_of(treatment.predicted), shape)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.means[rows], self.allowed[rows], self.raw[rows], self.shape)

    def with_effects(self, effects: Floats) -> Self:
        """Return outcomes that differ by these effects, and have the same level as before."""
        changes = np.pad(effects, ((0, 0), (1, 0), (0, 0)))
        levels = (self.means[:, :, -effects.shape[2] :] - changes) * self.allowed[:, :, None]
        first = sum(levels.swapaxes(0, 1)) / self.allowed.sum(axis=1, keepdims=True)
        if self.shape:
            return replace(self, means=first[:, None] + changes)
        # The level gives way to keep probabilities in range, as the effects are what decides.
        first = np.clip(first, -changes.min(axis=1), 1 - changes.max(axis=1))
        later = np.moveaxis(first[:, None] + changes, 2, 0)
        means = np.array([1 - sum(later), *later]).clip(NEAREST_TO_CERTAIN)
        return replace(self, means=np.moveaxis(means / sum(means), 0, 2))
