"""The mean of an amount, given the prepared columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bottomline.data.frames import Flags, Floats, Positions
from bottomline.models.learners.rows import as_matrix, category_places

# Amounts such as claims are few and skewed, so the trees are small and errors count in proportion.
SETTINGS = {"objective": "tweedie", "tweedie_variance_power": 1.5, "learning_rate": 0.08}
SETTINGS |= {"num_leaves": 4, "min_data_in_leaf": 15, "min_data_per_group": 15, "lambda_l2": 5}
SETTINGS |= {"seed": 0, "num_threads": 1, "force_col_wise": True, "verbosity": -1}
MAX_ROUNDS, PATIENCE = 500, 20
MIN_ROWS = 50
# The trees are used only if, on held-out rows, they beat the mean by so many standard errors.
STANDARD_ERRORS = 1.5


@dataclass(frozen=True)
class Regression:
    """Predicts ``origin + scale * min(trees, most)`` or, without trees, ``origin + scale``.

    The origin is the end of the amounts' range that is away from their long tail.
    """

    origin: float
    scale: float
    most: float = 1.0
    trees: Any = None

    @classmethod
    def fit(
        cls, features: Any, known: Flags, amounts: Floats, weights: Floats, parts: Positions
    ) -> tuple[Self, Floats]:
        """Learn from the ``known`` rows. ``amounts`` and ``weights`` cover only those rows.

        Also return a prediction for every row, by trees that saw no row of the same part.
        """
        weights, mean = weights / weights.mean(), float(np.average(amounts, weights=weights))
        origin = float(amounts.min() if weights @ (amounts - mean) ** 3 >= 0 else amounts.max())
        plain = cls(origin, mean - origin), np.full(len(known), mean)
        if len(amounts) < MIN_ROWS or np.ptp(parts[known]) == 0 or np.ptp(amounts) < 1e-9:
            return plain
        target = (amounts - origin) / (mean - origin)
        trees, held_out = _cross_fit(features, known, target, weights, parts)
        held_out, most = held_out.clip(max=target.max()), float(target.max())
        gains = weights * (_deviance(target, np.ones(1)) - _deviance(target, held_out[known]))
        if gains.sum() <= STANDARD_ERRORS * gains.std() * np.sqrt(len(gains)):
            return plain
        # This makes the held-out predictions add up to the amounts.
        scale = (mean - origin) / float(np.average(held_out[known], weights=weights))
        return cls(origin, scale, most, trees), origin + scale * held_out

    def predict(self, features: Any) -> Floats:
        """Return each row's mean."""
        if self.trees is None:
            return np.full(len(features), self.origin + self.scale)
        multiple = self.trees.predict(as_matrix(features), num_threads=1)
        return self.origin + self.scale * np.minimum(multiple, self.most)


def _cross_fit(
    features: Any, known: Flags, target: Floats, weights: Floats, parts: Positions
) -> tuple[Any, Floats]:
    """Return trees for all the known rows, and each row's prediction from the other parts."""
    import lightgbm  # Here, so that a policy without such trees never imports it.

    matrix, own = as_matrix(features), parts[known]
    rows = lightgbm.Dataset(
        matrix[known], target, weight=weights, categorical_feature=category_places(features)
    )
    tried: Any = lightgbm.cv(
        SETTINGS | {"early_stopping_rounds": PATIENCE},
        rows,
        MAX_ROUNDS,
        folds=[
            (np.flatnonzero(own != part), np.flatnonzero(own == part)) for part in np.unique(own)
        ],
        return_cvbooster=True,
    )["cvbooster"]
    rounds = tried.best_iteration if tried.best_iteration > 0 else MAX_ROUNDS
    whole = lightgbm.train(SETTINGS, rows, rounds)
    without, held_out = dict(zip(np.unique(own), tried.boosters, strict=True)), np.empty(len(parts))
    for part in np.unique(parts):
        trees, theirs = without.get(part, whole), parts == part
        held_out[theirs] = trees.predict(matrix[theirs], num_iteration=rounds, num_threads=1)
    return whole, held_out


def _deviance(target: Floats, mean: Floats) -> Floats:
    """Return the Tweedie loss that the trees minimise, up to a constant factor."""
    return np.sqrt(mean) + target / np.sqrt(mean)
