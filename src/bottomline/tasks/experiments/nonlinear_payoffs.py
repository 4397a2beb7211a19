"""The expectation of an experiment's payoffs that are not linear in its numeric outcome.

The effect models give only the outcome's mean under each action. So each payoff is split into its
least-squares line in the outcome, whose expectation that mean gives, and a remainder. Trees learn
the remainder's mean from the features and the action. It has little of the outcome's noise.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, Name
from bottomline.decisions.predictions.distributions import ROWS_PER_BLOCK
from bottomline.decisions.predictions.effects import EffectPrediction, PotentialOutcomes
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners.effects import with_actions
from bottomline.models.learners.rows import FeatureMatrix, as_matrix
from bottomline.models.records import FileReader, FileWriter, Saved, read_trees, write_trees
from bottomline.models.small_trees import SmallTrees, predict_trees
from bottomline.objectives.formulas import Formula
from bottomline.objectives.numeric_payoffs import ActionFormulas
from bottomline.objectives.payoffs import PayoffMatrix, select_action
from bottomline.tasks.base import HeldOut, PayoffEstimator, Task

QUANTILES, ROWS_PER_KNOT, MAX_KNOTS = 128, 500, 6
# Trees are kept if they predict the remainder of held-out rows by this many standard errors.
STANDARD_ERRORS = 1.0


@dataclass(frozen=True, eq=False)
class NonlinearPayoffs(PayoffEstimator):
    """Lines are fitted to the outcome's ``quantiles`` at each of the ``knots``, which are means.

    A formula's remainder is its one of the ``levels``, plus what any ``trees`` of its add.
    """

    features: FeaturePipeline
    knots: Floats
    quantiles: Floats
    levels: list[float]
    trees: list[Any]

    @classmethod
    def fit(
        cls, task: Task, held_out: HeldOut, frame: pd.DataFrame, inputs: Collection[Name]
    ) -> tuple[Self, EffectPrediction]:
        """Learn what each payoff's line in the outcome leaves, and estimate it for these rows."""
        matrix = task.objective.payoff_matrix()
        assert isinstance(matrix, ActionFormulas)
        dataset, means = held_out.dataset.take(held_out.rows), held_out.predicted.means[..., 0]
        known, treatment, count = task.known(dataset.frame), dataset.treatment, means.shape[1]
        unseen = [name for name in known if name not in inputs and str(name) not in matrix.columns]
        own, rows = select_action(means, treatment.actions), np.flatnonzero(dataset.weights)
        features = FeaturePipeline.for_trees(known, unseen)
        model = cls(features, *_quantiles(own[rows], dataset.outcomes[rows]), [], [])
        # So weighted, the rows of each action stand for all rows.
        weights = treatment.inverse_weights * dataset.weights[:, None]
        prepared, lines = model._prepared(known), model._lines_by_action(matrix, known, means)
        seen = _inputs(prepared, own, treatment.actions, count)
        levels, trees, rows = [], [], np.flatnonzero(weights.any(axis=1))
        for place, formula in enumerate(matrix.of_outcome):
            action = place % count
            intercept, slope, _ = model._lines(formula, known, own).T
            remainder = formula.evaluate(known, outcome=dataset.outcomes)
            remainder -= intercept + slope * dataset.outcomes
            by_arm = remainder @ weights / np.maximum(weights.sum(axis=0), 1e-300)
            # The rows come again as if they had got this action, only to be predicted.
            as_if = _inputs(prepared, means[:, action], np.full(len(own), action), count)
            both = np.vstack([seen.values, as_if.values]), seen.categories
            twice = np.tile(weights.sum(axis=1), 2), np.tile(held_out.parts, 2)
            grower = SmallTrees(*both, *twice, dataset.split_keys.groups)
            start = np.tile(by_arm[treatment.actions], 2)
            fitted = grower.fit("l2", rows, np.tile(remainder, 2), start, STANDARD_ERRORS)
            levels.append(float(by_arm[action]))
            trees.append(fitted and fitted[0])
            lines[:, place, 0] += levels[-1] + (fitted[1][len(own) :] if fitted else 0)
        prediction = EffectPrediction.of(held_out.predicted, frame, matrix, lines)
        return replace(model, levels=levels, trees=trees), prediction

    def prediction(
        self, predicted: PotentialOutcomes, frame: pd.DataFrame, matrix: PayoffMatrix
    ) -> EffectPrediction:
        """Return rows with their outcomes, and each payoff's intercept, slope and variance."""
        assert isinstance(matrix, ActionFormulas)
        means = predicted.means[..., 0]
        prepared, lines = self._prepared(frame), self._lines_by_action(matrix, frame, means)
        for place, (level, trees) in enumerate(zip(self.levels, self.trees, strict=True)):
            action = place % (count := len(matrix.exprs))
            as_if = _inputs(prepared, means[:, action], np.full(len(frame), action), count)
            lines[:, place, 0] += level + (predict_trees(trees, as_if.values) if trees else 0)
        return EffectPrediction.of(predicted, frame, matrix, lines)

    def to_dict(self, files: FileWriter) -> Saved:
        """Hand the trees to ``files``, and return all else but the features."""
        return {
            "knots": self.knots.tolist(),
            "quantiles": self.quantiles.tolist(),
            "levels": self.levels,
            "trees": [write_trees(trees, files) for trees in self.trees],
        }

    @classmethod
    def from_dict(cls, saved: Saved, features: FeaturePipeline, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        knots, quantiles = np.array(saved["knots"]), np.array(saved["quantiles"])
        trees = [read_trees(name, files) for name in saved["trees"]]
        return cls(features, knots, quantiles, saved["levels"], trees)

    def _prepared(self, frame: pd.DataFrame) -> FeatureMatrix:
        features = self.features
        return FeatureMatrix(as_matrix(features.transform(frame)), features.category_places)

    def _lines_by_action(
        self, matrix: ActionFormulas, frame: pd.DataFrame, means: Floats
    ) -> Floats:
        pairs = zip(matrix.of_outcome, cycle(means.T))
        return np.stack([self._lines(formula, frame, own) for formula, own in pairs], axis=1)

    def _lines(self, formula: Formula, frame: pd.DataFrame, means: Floats) -> Floats:
        """Return each row's intercept, slope and variance, between those at its nearest knots."""
        lines = np.zeros((len(frame), 3))
        for outcomes, marks in zip(self.quantiles, np.eye(len(self.knots)), strict=True):
            nearness = np.interp(means, self.knots, marks)
            near, deviations = np.flatnonzero(nearness), outcomes - outcomes.mean()
            for start in range(0, len(near), ROWS_PER_BLOCK):
                rows = near[start : start + ROWS_PER_BLOCK]
                earned = formula.evaluate(frame.iloc[rows], outcome=outcomes[:, None])
                # Adding up row by row gives a row the same last digits in any batch.
                earned = np.ascontiguousarray(earned.T)
                slope = (earned * deviations).sum(axis=1) / (deviations @ deviations or 1)
                own = earned.mean(axis=1) - slope * outcomes.mean(), slope, earned.var(axis=1)
                lines[rows] += nearness[rows, None] * np.transpose(own)
        return lines


def _quantiles(means: Floats, outcomes: Floats) -> tuple[Floats, Floats]:
    """Return some means, and the quantiles of the outcomes of the rows that are nearest to each."""
    count = np.clip(len(means) // ROWS_PER_KNOT, 1, MAX_KNOTS)
    knots = np.unique(np.quantile(means, (np.arange(count) + 0.5) / count, method="nearest"))
    nearest = np.abs(means[:, None] - knots).argmin(axis=1)
    levels = (np.arange(QUANTILES) + 0.5) / QUANTILES
    by_knot = (outcomes[nearest == place] for place in range(len(knots)))
    return knots, np.array([np.quantile(one, levels, method="nearest") for one in by_knot])


def _inputs(prepared: FeatureMatrix, means: Floats, actions: Any, count: int) -> FeatureMatrix:
    with_means = prepared._replace(values=np.column_stack([prepared.values, means]))
    return with_actions(with_means, actions, count)
