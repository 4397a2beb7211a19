"""The prediction for an experiment: each row's outcome under each action, and its payoff there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.plain_rows import block_of
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import (
    ROWS_PER_BLOCK,
    EqualScenarios,
    slice_means,
)
from bottomline.decisions.predictions.numeric import NumericPrediction
from bottomline.objectives.numeric_payoffs import ActionFormulas
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs, select_action

SLICES, ROWS_PER_KNOT, MAX_KNOTS = 32, 1_000, 5
NEAREST_TO_CERTAIN = 1e-6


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

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.means[rows], self.allowed[rows], self.raw[rows], self.shape)

    def with_effects(self, effects: Floats) -> Self:
        """Return outcomes that differ by these effects, and have the same level as before."""
        changes = np.concatenate([np.zeros((len(effects), 1, effects.shape[2])), effects], axis=1)
        levels = (self.means[:, :, -effects.shape[2] :] - changes) * self.allowed[:, :, None]
        first = sum(levels.swapaxes(0, 1)) / self.allowed.sum(axis=1, keepdims=True)
        if self.shape:
            return replace(self, means=first[:, None] + changes)
        # The level gives way to keep probabilities in range, as the effects are what decides.
        first = np.minimum(np.maximum(first, -changes.min(axis=1)), 1 - changes.max(axis=1))
        later = (first[:, None] + changes).transpose(2, 0, 1)
        means = np.maximum([1 - sum(later), *later], NEAREST_TO_CERTAIN)
        return replace(self, means=(means / sum(means)).transpose(1, 2, 0))


@dataclass(frozen=True)
class EffectPrediction(Prediction):
    """Each row's outcome under each action, and the mean and the variance of each one's payoff.

    To a rule, an action's payoff is its expected one whatever the outcome. ``probability`` is that
    under the first action. Payoffs that are not linear in a numeric outcome come with ``lines``: by
    row and action, an intercept and a slope in the outcome's mean, and a variance. The lines of any
    spends that depend on the outcome come after those.
    """

    outcomes: PotentialOutcomes
    matrix: PayoffMatrix | None
    variances: Floats
    lines: Floats | None = None

    @classmethod
    def of(
        cls,
        outcomes: PotentialOutcomes,
        frame: pd.DataFrame,
        matrix: Payoffs | None,
        lines: Floats | None = None,
    ) -> Self:
        """Put rows together with their outcomes, and average each action's payoffs."""
        assert isinstance(matrix, PayoffMatrix | None)
        probability = np.ones((len(frame), 1)) if outcomes.shape else outcomes.means[:, 0]
        if matrix is None or not len(frame):
            return cls(
                probability, frame, None, outcomes, matrix, np.zeros(0), tried=outcomes.allowed
            )
        if lines is None:
            means, variances = _moments(outcomes, frame, matrix)
        else:
            means, variances = _on_lines(lines[:, : len(matrix.exprs)], outcomes)
        payoffs = np.broadcast_to(means[:, :, None], outcomes.means.shape)
        parts = probability, frame, payoffs, outcomes, matrix, variances, lines
        return cls(*parts, tried=outcomes.allowed)

    @property
    def is_weak(self) -> bool:
        """Never, as the effects decide, and not the probabilities."""
        return False

    @cached_property
    def by_action(self) -> Floats:
        """What each action should earn, by row and action, whether or not it is allowed."""
        return self._payoffs[:, :, 0]

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return select_action(self.variances, actions)

    def given(self, predicted: Any) -> Self:
        """Return the same rows with other effects."""
        other = self.of(self.outcomes.with_effects(predicted), self.frame, self.matrix, self.lines)
        return replace(other, rules=self.rules)

    def mixed(self, others: Sequence[Any]) -> Self:
        """Return the same rows, if any one of their ``others`` predictions may be the right one."""
        outcomes = replace(self.outcomes, means=np.mean([one.outcomes.means for one in others], 0))
        return replace(self.of(outcomes, self.frame, self.matrix, self.lines), rules=self.rules)

    def payoffs_after(self, offsets: Floats | None) -> Floats:
        """Return what each action should earn, with any ``offsets`` added to the outcomes."""
        if offsets is None:
            return self.by_action
        outcomes = replace(self.outcomes, means=self.outcomes.means + offsets[:, None])
        return self.of(outcomes, self.frame, self.matrix, self.lines).by_action

    def payoffs_without_effects(self) -> Floats:
        """Return what each action would earn, by row and action, if none changed the outcome."""
        if not isinstance(self.matrix, ActionFormulas):
            return self.given(0 * self.outcomes.raw).by_action
        level = self.outcomes.means[:, 0, 0]
        earned = [one.bind(self.frame)(outcome=level) + 0 * level for (one,) in self.matrix.exprs]
        return np.nan_to_num(np.transpose(earned))

    def under(self, actions: Codes) -> Prediction:
        """Return the prediction of what happens once the rows have got these actions."""
        means = select_action(self.outcomes.means, actions)
        if shape := self.outcomes.shape:
            assert isinstance(self.matrix, ActionFormulas | None)
            rows = self.probability, self.frame, self.payoffs
            return _AfterAction(*rows, shape.around(means[:, 0]), self.matrix, self.variances)
        payoffs = self.matrix.evaluate(self.frame) if self.matrix and len(self) else None
        return Prediction(means, self.frame, payoffs)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        lines = None if self.lines is None else self.lines[rows]
        outcomes, variances = self.outcomes[rows], self.variances[rows]
        return replace(super().take(rows), outcomes=outcomes, variances=variances, lines=lines)

    def _expected_of(self, spend: PayoffMatrix) -> Floats:
        if self.lines is None:
            return _moments(self.outcomes, self.frame, spend)[0]
        return _on_lines(self.lines[:, len(spend.exprs) :], self.outcomes)[0].clip(0)

    @property
    def _tied_by(self) -> list[Floats]:
        return [*np.diff(self.outcomes.means[:, :, -1], axis=1).round(12).T]


@dataclass(frozen=True)
class _AfterAction(NumericPrediction):
    """A numeric outcome under each row's action, with the payoffs of its ``EffectPrediction``."""

    variances: Any = None

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return select_action(self.variances, actions)


def _on_lines(lines: Floats, outcomes: PotentialOutcomes) -> tuple[Floats, Floats]:
    return lines[..., 0] + lines[..., 1] * outcomes.means[..., 0], lines[..., 2]


def _moments(
    outcomes: PotentialOutcomes, frame: pd.DataFrame, matrix: PayoffMatrix
) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each action's payoff, by row and action."""
    if not outcomes.shape:
        table = matrix.evaluate(frame).transpose(2, 0, 1)
        chances = outcomes.means.transpose(2, 0, 1)
        mean: Any = sum(table * chances)
        return mean, np.asarray(sum((table - mean) ** 2 * chances))
    assert isinstance(matrix, ActionFormulas)
    means, variances = np.empty((2, *outcomes.allowed.shape))
    for start in range(0, len(frame), 4 * ROWS_PER_BLOCK):
        block = slice(start, start + 4 * ROWS_PER_BLOCK)
        for action, (formula,) in enumerate(matrix.exprs):
            scenarios = outcomes.shape.around(outcomes.means[block, action, 0]).scenarios()
            earned = formula.evaluate(block_of(frame, block), outcome=scenarios.values)
            means[block, action] = scenarios.mean(earned)
            variances[block, action] = scenarios.mean((earned - means[block, action]) ** 2)
    return means, variances


def outcomes_of(prediction: Prediction) -> PotentialOutcomes:
    """Return the outcomes of a prediction for an experiment."""
    assert isinstance(prediction, EffectPrediction)
    return prediction.outcomes
