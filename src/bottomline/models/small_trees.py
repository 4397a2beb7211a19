"""Small boosted trees that are kept only if they clearly help on held-out rows."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import expit

from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.splitting import subsample
from bottomline.models.learners import BUILT_IN
from bottomline.models.trees.arrays import Trees

Loss = Literal["binary", "l2", "gamma"]

SETTINGS = {"learning_rate": 0.1, "lambda_l2": 5, "feature_fraction_bynode": 0.5, "max_bin": 63}
SETTINGS |= {"seed": 0, "num_threads": 1, "force_col_wise": True, "verbosity": -1}
MAX_ROUNDS, PATIENCE = 300, 10
MIN_ROWS, MAX_ROWS = 50, 50_000
# About what a fit of all rounds takes, for each cell of its table.
SECONDS_PER_CELL = 3e-6

_LAID_OUT: WeakKeyDictionary[Any, Trees] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class SmallTrees:
    """Fits trees to any target of the same rows. The rows of one of the ``groups`` count as one.

    Trying rounds takes at most a ``share_of_time`` until ``time.monotonic`` reads ``ends_at``,
    which leaves some for the fit on all rows, and for any trees that follow.
    """

    matrix: Floats
    categories: list[int]
    weights: Floats
    parts: Positions
    groups: Positions | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    ends_at: float = math.inf
    share_of_time: float = 1 / 3

    def fit(
        self, loss: Loss, rows: Positions, target: Floats, start: Floats, standard_errors: float
    ) -> tuple[Any, Floats] | None:
        """Return trees and what they add to each row, held out, if they improve on ``start``."""
        rows = subsample(MAX_ROWS, rows, 0)
        own, weights = self.parts[rows], self.weights[rows] / self.weights[rows].mean()
        if len(rows) < MIN_ROWS or not np.ptp(own) or np.ptp(target[rows]) < 1e-9:
            return None
        if (now := time.monotonic()) >= self.ends_at:
            return None
        import lightgbm  # Here, so that a policy without such trees never imports it.

        def stop_in_time(state: Any) -> None:
            if time.monotonic() - now > self.share_of_time * (self.ends_at - now):
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        size = len(rows) ** 0.5
        settings = SETTINGS | {"objective": loss, "num_leaves": int(np.clip(size / 8, 4, 24))}
        least = max(int(size / 2), 15)
        settings |= {"min_data_in_leaf": least, "min_data_per_group": least, **self.settings}
        sample = lightgbm.Dataset(
            self.matrix[rows],
            target[rows],
            weight=weights,
            init_score=start[rows],
            categorical_feature=self.categories,
        )
        folds = [(np.flatnonzero(own != one), np.flatnonzero(own == one)) for one in np.unique(own)]
        stopping = settings | {"early_stopping_rounds": PATIENCE}
        tried: Any = lightgbm.cv(
            stopping, sample, MAX_ROUNDS, folds, callbacks=[stop_in_time], return_cvbooster=True
        )
        boosters, best = tried["cvbooster"].boosters, tried["cvbooster"].best_iteration
        rounds, held_out = best if best > 0 else MAX_ROUNDS, np.full(len(self.parts), np.nan)
        for one, trees in zip(np.unique(own), boosters, strict=True):
            part = self.parts == one
            held_out[part] = predict_trees(trees, self.matrix[part], rounds)
        before, after = (losses(loss, target, start + one)[rows] for one in (0.0, held_out))
        gains = weights * (before - after)
        spread = gains - gains.mean()
        spread = spread if self.groups is None else totals_by(self.groups[rows], spread)
        if gains.sum() <= standard_errors * np.linalg.norm(spread):
            return None
        whole = lightgbm.train(settings, sample, rounds)
        if (unseen := np.isnan(held_out)).any():
            held_out[unseen] = predict_trees(whole, self.matrix[unseen])
        return whole, held_out


def predict_trees(trees: Any, matrix: Floats, rounds: int | None = None) -> Floats:
    """Return what trees add to each row's start. Those that are kept are laid out only once."""
    if rounds is not None:
        return trees.predict(matrix, num_iteration=rounds, raw_score=True, num_threads=1)
    if trees not in _LAID_OUT:
        _LAID_OUT[trees] = BUILT_IN["lightgbm"].trees(trees).without_links()
    return _LAID_OUT[trees].predict(matrix)[:, 0]


def losses(loss: Loss, target: Floats, value: Floats) -> Floats:
    """Return each row's loss, given the value that trees add up to."""
    if loss == "binary":
        return -np.log(expit(np.where(target, value, -value)))
    return (target - value) ** 2 if loss == "l2" else value + target / np.exp(value)
