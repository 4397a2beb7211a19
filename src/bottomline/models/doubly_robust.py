"""The effects that the models of an experiment learn from.

An effect is the change in the outcome from the first action to another. Arrays of effects are by
row, later action and class, without the first class. A numeric outcome counts as one class.
"""

from typing import NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats

NEAREST_TO_CERTAIN = 1e-6


def observed(dataset: Dataset, classes: int) -> Floats:
    """Return the outcomes by row and class: 1 for a row's own class, or else the number itself."""
    return dataset.outcomes[:, None] if dataset.is_numeric else np.eye(classes)[dataset.outcomes]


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
        predicted = treatment.shifted(treatment.predicted)
        scores = treatment.doubly_robust(predicted, observed(dataset, predicted.shape[2]))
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
