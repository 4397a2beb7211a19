"""Classification: the models predict each outcome's probability.

A task fills two arrays of shape (rows, actions). The expected payoffs are what each action should
earn, and rules read only those. The realized payoffs are what each action did earn, and every money
figure is a sum of those.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.data.labels import Labels, by_outcome, compact
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs, select_action
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.tasks.calibration import NEAREST_TO_CERTAIN, Calibration
from bottomline.tasks.ensemble_weights import ensemble_weights


@dataclass(frozen=True)
class Prediction:
    """All that a rule may read of some rows. Nothing in it is known only after the outcome.

    ``probability`` is by row and outcome. ``payoffs`` is by row, action and outcome, and is None if
    the objective has no payoffs.
    """

    probability: Floats
    frame: pd.DataFrame
    payoffs: Floats | None

    def __len__(self) -> int:
        return len(self.probability)

    @property
    def allowed(self) -> Any:
        """Marks, by row and action, what a rule may choose. Only an experiment rules any out."""
        return True

    @cached_property
    def expected_payoffs(self) -> Floats:
        """What each action should earn, by row and action."""
        return self.expectation(self._payoffs)

    @cached_property
    def tolerance(self) -> Floats:
        """For each row, how close two expected payoffs must be to count as a tie."""
        return SAME_MONEY * self.expectation(np.abs(self._payoffs)).max(axis=1)

    def given(self, predicted: Any) -> Self:
        """Return the same rows under another model's predictions."""
        return replace(self, probability=predicted)

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn, or NaN if there are no payoffs."""
        if self.payoffs is None:
            return np.full(len(self), np.nan)
        return select_action(self.expected_payoffs, actions)

    def expectation(self, table: Floats) -> Floats:
        """Average a table by action and outcome, or one for each row, over the outcomes."""
        table = np.broadcast_to(table, (len(self), *table.shape[-2:]))
        total = np.zeros(table.shape[1::-1])
        for outcome, probability in enumerate(self.probability.T):
            total += table[:, :, outcome].T * probability
        return total.T

    def under(self, actions: Codes) -> "Prediction":
        """Return the prediction of what happens once the rows have got these actions."""
        return self

    def less(self, penalty: Floats) -> Self:
        """Return the prediction with a table by action and outcome taken off the payoffs."""
        return replace(self, payoffs=self._payoffs - penalty)

    def spread(self, ours: Codes, theirs: Codes) -> Floats:
        """Return the predicted standard deviation of each row's gain of one action over another."""
        gains = select_action(self._payoffs, ours) - select_action(self._payoffs, theirs)
        deviations = gains - (gains * self.probability).sum(axis=1, keepdims=True)
        return np.sqrt((self.probability * deviations**2).sum(axis=1))

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        deviations = select_action(self._payoffs, actions) - self.expected(actions)[:, None]
        return np.asarray((self.probability * deviations**2).sum(axis=1))

    def without_model(self, base_rates: Sequence[float]) -> Self:
        """Return the prediction with the base rates as every row's probabilities."""
        return replace(self, probability=by_outcome(compact(np.tile(base_rates, (len(self), 1)))))

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        payoffs = None if self.payoffs is None else self.payoffs[rows]
        return type(self)(self.probability[rows], self.frame.iloc[rows], payoffs)

    @property
    def _payoffs(self) -> Floats:
        assert self.payoffs is not None
        return self.payoffs


@dataclass(frozen=True)
class Classification:
    """What the search and the ledger need to know about outcomes that are classes."""

    loss_name: ClassVar[str] = "log_loss"

    labels: Labels

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return each outcome's share of the rows, which is all that is known without a model."""
        totals = totals_by(dataset.outcomes, dataset.weights, len(self.labels.classes))
        return tuple((totals / dataset.weights.sum()).tolist())

    def losses(self, probability: Floats, dataset: Dataset) -> Floats:
        """Return each row's training loss, which is its log loss."""
        of_outcome = probability[np.arange(len(dataset)), dataset.outcomes]
        return -np.log(of_outcome.clip(NEAREST_TO_CERTAIN))

    def calibrate(self, raw: Floats, dataset: Dataset) -> Calibration:
        """Fit a calibration to predictions for rows that the model never saw."""
        return Calibration.fit(raw, dataset.outcomes, dataset.weights)

    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[float]:
        """Return the weights with which at most ``most`` of these predictions have least loss."""
        return ensemble_weights(raws, dataset, most, penalties)

    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> Prediction:
        """Return rows with their probabilities and their payoffs."""
        if isinstance(payoffs, PayoffMatrix) and len(frame):
            return Prediction(predicted, frame, payoffs.evaluate(frame))
        return Prediction(predicted, frame, None)

    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return the predictions as ``Policy.decide`` shows them. Classes have no interval."""
        probability = prediction.probability
        if self.labels.positive is not None:
            return {"probability": probability[:, 1]}
        names = [f"probability_{label}" for label in self.labels.outcomes]
        return dict(zip(names, probability.T, strict=True))
