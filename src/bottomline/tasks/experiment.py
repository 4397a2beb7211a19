"""An experiment: each row got one action, and the models predict what the others would change.

The expected payoff of an action goes by the outcome that is predicted under it. Its realized
payoff is a doubly robust estimate, as only one action's was seen.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.labels import Label
from bottomline.objectives.numeric_payoffs import ActionFormulas
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs, select_action
from bottomline.tasks.classification import Classification, Prediction
from bottomline.tasks.distributions import ROWS_PER_BLOCK
from bottomline.tasks.effects import (
    DoublyRobustEffects,
    EffectCalibration,
    PotentialOutcomes,
    effect_weights,
)
from bottomline.tasks.numeric import NumericPrediction, Regression


@dataclass(frozen=True)
class EffectPrediction(Prediction):
    """Each row's outcome under each action, and the mean and the variance of each one's payoff.

    To a rule, an action's payoff is its expected one whatever the outcome. ``probability`` is that
    under the first action. Payoffs that are not linear in a numeric outcome come with ``lines``: by
    row and action, an intercept and a slope in the outcome's mean, and a variance.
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
            return cls(probability, frame, None, outcomes, matrix, np.zeros(0))
        if lines is None:
            means, variances = _moments(outcomes, frame, matrix)
        else:
            means, variances = lines[..., 0] + lines[..., 1] * outcomes.means[..., 0], lines[..., 2]
        payoffs = np.broadcast_to(means[:, :, None], outcomes.means.shape)
        return cls(probability, frame, payoffs, outcomes, matrix, variances, lines)

    @property
    def allowed(self) -> Flags:
        """Marks, by row and action, what rows like each one could have got in the experiment."""
        return self.outcomes.allowed

    @cached_property
    def expected_payoffs(self) -> Floats:
        """What each action should earn, by row and action. It is -inf if it is not allowed."""
        return np.where(self.allowed, self._payoffs[:, :, 0], -np.inf)

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn."""
        return select_action(self._payoffs[:, :, 0], actions) if len(self) else np.zeros(0)

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return select_action(self.variances, actions)

    def given(self, predicted: Any) -> Self:
        """Return the same rows with other effects."""
        return self.of(self.outcomes.with_effects(predicted), self.frame, self.matrix, self.lines)

    def payoffs_after(self, offsets: Floats | None) -> Floats:
        """Return what each action should earn, with any ``offsets`` added to the outcomes."""
        if offsets is None:
            return self._payoffs[:, :, 0]
        outcomes = replace(self.outcomes, means=self.outcomes.means + offsets[:, None])
        return self.of(outcomes, self.frame, self.matrix, self.lines)._payoffs[:, :, 0]

    def payoffs_without_effects(self) -> Floats:
        """Return what each action would earn, by row and action, if none changed the outcome."""
        if not isinstance(self.matrix, ActionFormulas):
            return self.given(0 * self.outcomes.raw)._payoffs[:, :, 0]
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
        parts = self.probability[rows], self.frame.iloc[rows], self._payoffs[rows]
        lines = None if self.lines is None else self.lines[rows]
        return type(self)(*parts, self.outcomes[rows], self.matrix, self.variances[rows], lines)


@dataclass(frozen=True)
class _AfterAction(NumericPrediction):
    """A numeric outcome under each row's action, with the payoffs of its ``EffectPrediction``."""

    variances: Any = None

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return select_action(self.variances, actions)


def _moments(
    outcomes: PotentialOutcomes, frame: pd.DataFrame, matrix: PayoffMatrix
) -> tuple[Floats, Floats]:
    """Return the mean and the variance of each action's payoff, by row and action."""
    if not outcomes.shape:
        table, chances = (
            np.moveaxis(one, 2, 0) for one in (matrix.evaluate(frame), outcomes.means)
        )
        mean: Any = sum(table * chances)
        return mean, np.asarray(sum((table - mean) ** 2 * chances))
    assert isinstance(matrix, ActionFormulas)
    means, variances = np.empty((2, *outcomes.allowed.shape))
    for start in range(0, len(frame), 4 * ROWS_PER_BLOCK):
        block = slice(start, start + 4 * ROWS_PER_BLOCK)
        for action, (formula,) in enumerate(matrix.exprs):
            scenarios = outcomes.shape.around(outcomes.means[block, action, 0]).scenarios()
            earned = formula.evaluate(frame.iloc[block], outcome=scenarios.values)
            means[block, action] = scenarios.mean(earned)
            variances[block, action] = scenarios.mean((earned - means[block, action]) ** 2)
    return means, variances


@dataclass(frozen=True)
class Experiment:
    """What the search and the ledger need to know about rows that each got one of the actions."""

    loss_name: ClassVar[str] = "effect_error"

    outcome: Classification | Regression
    actions: tuple[Label, ...]

    @property
    def labels(self) -> Any:
        """The outcome's labels."""
        return self.outcome.labels

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return the outcomes of all actions together."""
        return self.outcome.base_rates(dataset)

    def losses(self, effects: Floats, dataset: Dataset) -> Floats:
        """Return each row's training loss: the squared error on its doubly robust effects."""
        target = DoublyRobustEffects.of(dataset)
        return np.einsum("ra,rac->r", target.weights, (target.values - effects) ** 2)

    def calibrate(self, raw: Floats, dataset: Dataset) -> EffectCalibration:
        """Fit a calibration to predictions for rows that the model never saw."""
        return EffectCalibration.fit(raw, dataset)

    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[Any]:
        """Return weights by action. Nearly all of the loss is noise, so speed has no price."""
        return effect_weights(raws, dataset, most)

    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> EffectPrediction:
        """Return rows with their outcomes and their payoffs."""
        return EffectPrediction.of(predicted, frame, payoffs)

    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return the outcome under the first action, and each other action's effect on it."""
        outcomes, labels = outcomes_of(prediction), self.labels.outcomes
        known = replace(
            outcomes, means=np.where(outcomes.allowed[..., None], outcomes.means, np.nan)
        )
        endings = [f"_{label}" for label in labels] if len(labels) > 2 else [""]
        means, (first, *later) = known.means[:, :, -len(endings) :], self.actions
        word = "probability" if labels else "forecast"
        columns = {f"{word}{end}_if_{first}": means[:, 0, at] for at, end in enumerate(endings)}
        return columns | {
            f"effect_{action}{end}": means[:, code, at] - means[:, 0, at]
            for code, action in enumerate(later, 1)
            for at, end in enumerate(endings)
        }


def outcomes_of(prediction: Prediction) -> PotentialOutcomes:
    """Return the outcomes of a prediction for an experiment."""
    assert isinstance(prediction, EffectPrediction)
    return prediction.outcomes
