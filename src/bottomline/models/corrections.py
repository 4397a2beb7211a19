"""Small boosted trees that correct a distribution's parts by the features.

A point prediction does not say how uncertain it is, and two rows with the same one may differ
widely in that. The trees learn this from held-out residuals.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import expit

from bottomline.data.frames import Flags, Floats, Positions
from bottomline.data.numeric_labels import PowerTransform
from bottomline.data.splitting import subsample
from bottomline.models.learners.rows import FeatureMatrix, as_matrix, category_places
from bottomline.tasks.distribution_calibration import MIN_SPREAD, DistributionCalibration, Part
from bottomline.tasks.distributions import CalibratedDistribution

SETTINGS = {"learning_rate": 0.1, "lambda_l2": 5, "feature_fraction_bynode": 0.5, "max_bin": 63}
SETTINGS |= {"seed": 0, "num_threads": 1, "force_col_wise": True, "verbosity": -1}
# With the gamma loss, the trees learn the logarithm of the mean absolute residual.
OBJECTIVES: dict[Part, str] = {"zero": "binary", "centre": "l2", "spread": "gamma"}
MAX_ROUNDS, PATIENCE = 300, 10
MIN_ROWS, MAX_ROWS = 50, 50_000
# The trees are used only if, on held-out rows, they do better by so many standard errors.
STANDARD_ERRORS = 1.5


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
    ) -> tuple[Self, CalibratedDistribution]:
        """Learn from the rows that have any weight.

        Also return every row's distribution, by trees that saw no row of the same part.
        """
        booster, trees = _Booster(*inputs, weights, parts), {}

        def correct(part: Part, rows: Flags, target: Floats, start: Floats) -> Floats:
            if fitted := booster.fit(part, np.flatnonzero(rows), target, start):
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

    def predict(self, inputs: FeatureMatrix, raw: Floats) -> CalibratedDistribution:
        """Return each row's distribution, given its point prediction."""
        trees = self.trees.items() if len(raw) else ()
        corrections = {part: _predict(one, inputs.values) for part, one in trees}
        return self.calibration.apply(raw[:, None], corrections)


def beside(features: Any, column: Floats) -> FeatureMatrix:
    """Return prepared columns with one more, as the trees take them."""
    return FeatureMatrix(np.column_stack([as_matrix(features), column]), category_places(features))


@dataclass(frozen=True, eq=False)
class _Booster:
    """Fits trees to any target of the same rows."""

    matrix: Floats
    categories: list[int]
    weights: Floats
    parts: Positions

    def fit(
        self, part: Part, rows: Positions, target: Floats, start: Floats
    ) -> tuple[Any, Floats] | None:
        """Return trees and each row's held-out correction, if they improve on ``start``."""
        rows = subsample(MAX_ROWS, rows, 0)
        own, weights = self.parts[rows], self.weights[rows] / self.weights[rows].mean()
        if len(rows) < MIN_ROWS or not np.ptp(own) or np.ptp(target[rows]) < 1e-9:
            return None
        if part == "spread":  # The gamma loss takes no zero, and is steadier around 1.
            target, start = np.maximum(target / np.exp(start), MIN_SPREAD), np.zeros(len(start))
        elif part == "centre":
            target, start = target - start, np.zeros(len(start))
        import lightgbm  # Here, so that a policy without such trees never imports it.

        size = len(rows) ** 0.5
        settings = SETTINGS | {
            "objective": OBJECTIVES[part],
            "num_leaves": int(np.clip(size / 8, 4, 24)),
        }
        settings |= dict.fromkeys(
            ["min_data_in_leaf", "min_data_per_group"], max(int(size / 2), 15)
        )
        sample = lightgbm.Dataset(
            self.matrix[rows],
            target[rows],
            weight=weights,
            init_score=start[rows],
            categorical_feature=self.categories,
        )
        folds = [(np.flatnonzero(own != one), np.flatnonzero(own == one)) for one in np.unique(own)]
        stopping = settings | {"early_stopping_rounds": PATIENCE}
        tried: Any = lightgbm.cv(stopping, sample, MAX_ROUNDS, folds, return_cvbooster=True)
        boosters, best = tried["cvbooster"].boosters, tried["cvbooster"].best_iteration
        rounds, held_out = best if best > 0 else MAX_ROUNDS, np.full(len(self.parts), np.nan)
        for one, trees in zip(np.unique(own), boosters, strict=True):
            held_out[self.parts == one] = _predict(trees, self.matrix[self.parts == one], rounds)
        before, after = (_loss(part, target, start + one)[rows] for one in (0.0, held_out))
        gains = weights * (before - after)
        if gains.sum() <= STANDARD_ERRORS * gains.std() * size:
            return None
        whole = lightgbm.train(settings, sample, rounds)
        if (unseen := np.isnan(held_out)).any():
            held_out[unseen] = _predict(whole, self.matrix[unseen])
        return whole, held_out


def _predict(trees: Any, matrix: Floats, rounds: int | None = None) -> Floats:
    return trees.predict(matrix, num_iteration=rounds, raw_score=True, num_threads=1)


def _loss(part: Part, target: Floats, value: Floats) -> Floats:
    """Return the loss that a part's trees minimise."""
    if part == "zero":
        return -np.log(expit(np.where(target, value, -value)))
    return (target - value) ** 2 if part == "centre" else value + target / np.exp(value)
