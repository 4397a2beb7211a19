"""Small boosted trees that correct a distribution's parts by the features.

A point prediction does not say how uncertain it is, and two rows with the same one may differ
widely in that. The trees learn this from held-out residuals.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Positions
from bottomline.data.numeric_labels import PowerTransform
from bottomline.models.learners.rows import FeatureMatrix, as_matrix, category_places
from bottomline.models.small_trees import Loss, SmallTrees, predict_trees
from bottomline.tasks.distribution_calibration import MIN_SPREAD, DistributionCalibration, Part
from bottomline.tasks.distributions import CalibratedDistribution

# With the gamma loss, the trees learn the logarithm of the mean absolute residual.
LOSSES: dict[Part, Loss] = {"zero": "binary", "centre": "l2", "spread": "gamma"}
# The trees are used only if, on held-out rows, they do better by so many standard errors.
STANDARD_ERRORS = 1.5
# A calibration overshoots if, on this last share of the rows, it so multiplies the squared error.
LATEST, OVERSHOOTS = 0.1, 1.5
# No other trees follow those for the later models, so they may use most of the time that is left.
LAST_SHARE_OF_TIME = 0.7


@dataclass(frozen=True, eq=False)
class DistributionModel:
    """A calibration, with the trees that correct any of its parts."""

    calibration: DistributionCalibration
    trees: dict[Part, Any]

    @classmethod
    def fit(
        cls,
        inputs: FeatureMatrix,
        raw: Floats,
        outcomes: Floats,
        weights: Floats,
        parts: Positions,
        transform: PowerTransform,
        ends_at: float = math.inf,
    ) -> tuple[Self, CalibratedDistribution]:
        """Learn from the rows that have any weight, until ``time.monotonic`` reads ``ends_at``.

        Also return every row's distribution, by trees that saw no row of the same part.
        """
        grower, trees = SmallTrees(*inputs, weights, parts, ends_at=ends_at), {}

        def correct(part: Part, rows: Flags, target: Floats, start: Floats) -> Floats:
            if part == "spread":  # The gamma loss takes no zero, and is steadier around 1.
                target, start = np.maximum(target / np.exp(start), MIN_SPREAD), 0 * start
            elif part == "centre":
                target, start = target - start, 0 * start
            used = np.flatnonzero(rows)
            if fitted := grower.fit(LOSSES[part], used, target, start, STANDARD_ERRORS):
                trees[part], held_out = fitted
                return held_out
            return np.zeros(len(raw))

        calibration, held_out = DistributionCalibration.fit(
            raw, outcomes, weights, transform, correct
        )
        return cls(calibration, trees), held_out

    @classmethod
    def fit_for_mean(
        cls, inputs: FeatureMatrix, outcomes: Floats, weights: Floats, parts: Positions
    ) -> tuple[Self, Floats]:
        """Learn from the features alone, where only the mean is used. Also return held-out means.

        Trees for a spread, or for a centre that leaves the mean where it is, would only add noise.
        """
        transform, raw = PowerTransform.fit(outcomes[weights > 0]), np.zeros(len(outcomes))
        model, held_out = cls.fit(inputs, raw, outcomes, weights, parts, transform)
        calibration, plain = DistributionCalibration.fit(raw, outcomes, weights, transform)
        gain = weights @ ((outcomes - plain.mean) ** 2 - (outcomes - held_out.mean) ** 2)
        if gain > 0 and model.trees.keys() - {"spread"}:
            return model, held_out.mean
        return cls(calibration, {}), plain.mean

    def for_later_models(
        self,
        held_out: FeatureMatrix,
        final: Floats,
        rows: Dataset,
        parts: Positions,
        ends_at: float = math.inf,
    ) -> Self:
        """Fit the centre's trees again, given the ``final`` models' predictions for the same rows.

        Each fold's models saw only earlier rows, so their errors include changes, such as a shop
        that has opened, which the final models have learned. Those must not be added twice.
        """
        if np.array_equal(final, held_out.values[:, -1]):  # A user's own model was not refitted.
            return self
        curves, weights, times = self.calibration.curves, rows.weights, rows.split_keys.times
        used = (weights > 0) & ((rows.outcomes != 0) | ("zero" not in curves))
        scaled = self.calibration.shape.transform.forward(rows.outcomes)
        inputs = held_out._replace(values=np.column_stack([held_out.values[:, :-1], final]))
        assert times is not None
        latest = weights * (used & (times >= np.quantile(times[used], 1 - LATEST)))
        _, _, centre, _ = self.predict(inputs, final).parameters.T
        if latest @ (scaled - centre) ** 2 > OVERSHOOTS * (latest @ (scaled - final) ** 2):
            tables = [inputs.values]
        elif "centre" in self.trees:  # From both, the trees learn when a prediction has caught up.
            tables = [held_out.values, inputs.values]
        else:
            return self
        matrix = np.vstack(tables)
        places = np.tile(np.arange(len(rows)), len(tables))
        grower = SmallTrees(
            matrix,
            inputs.categories,
            weights[places],
            parts[places],
            ends_at=ends_at,
            share_of_time=LAST_SHARE_OF_TIME,
        )
        errors = scaled[places] - curves["centre"](matrix[:, -1])
        fitted = grower.fit("l2", np.flatnonzero(used[places]), errors, 0 * errors, STANDARD_ERRORS)
        trees = {part: one for part, one in self.trees.items() if part != "centre"}
        return replace(self, trees=trees | ({"centre": fitted[0]} if fitted else {}))

    def predict(self, inputs: FeatureMatrix, raw: Floats) -> CalibratedDistribution:
        """Return each row's distribution, given its point prediction."""
        trees = self.trees.items() if len(raw) else ()
        corrections = {part: predict_trees(one, inputs.values) for part, one in trees}
        return self.calibration.apply(raw[:, None], corrections)


def beside(features: Any, column: Floats) -> FeatureMatrix:
    """Return prepared columns with one more, as the trees take them."""
    return FeatureMatrix(np.column_stack([as_matrix(features), column]), category_places(features))
