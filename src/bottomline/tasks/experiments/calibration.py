"""Shrinking and blending predicted effects, by how well they match the doubly robust ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions
from bottomline.models.doubly_robust import DoublyRobustEffects
from bottomline.tasks.ensemble_weights import with_few_members

# Without evidence, predicted differences between rows are taken at this share of their size.
PRIOR_SLOPE, MAX_SLOPE = 0.8, 3.0
# How firmly that is held, as one over a variance: for one slope, and for each of a blend's weights.
SLOPE_PRECISION, WEIGHT_PRECISION = 2.0, 10.0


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
