"""The chance that a row's outcome is seen, and where outcomes have hardly ever been seen.

A model knows nothing of applicants like those who were always declined, however confident it is.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import is_identifier
from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import Flags, Floats, Name, Positions, totals_by
from bottomline.features.cross_fitting import parts_of
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.covariates import Covariates
from bottomline.models.learners.rows import FeatureMatrix, as_matrix
from bottomline.models.propensities import (
    MIN_PROPENSITY,
    SETTINGS,
    STANDARD_ERRORS,
    held_out_scores,
    rates_by_score,
    small_trees,
)
from bottomline.models.small_trees import predict_trees

# Rows are unproven if fewer than MIN_SEEN of them were seen, and less than the share MOSTLY_HIDDEN.
MIN_SEEN, MOSTLY_HIDDEN = 20, 0.25
# It takes this number of hidden rows to show that.
MIN_HIDDEN = 15
NEARLY_ALL = 0.95


@dataclass(frozen=True, eq=False)
class Support:
    """Trees that score how often rows like each one were seen, and the score that is too low."""

    features: FeaturePipeline
    trees: Any
    cutoff: float | None

    @classmethod
    def fit(
        cls, dataset: Dataset, inputs: Collection[Name], later: Collection[Name]
    ) -> tuple[Self | None, Dataset]:
        """Learn from the ``inputs``, if they tell. Also return the rows with their chances.

        Those may depend on any column but the ``later`` ones, which follow the decision.
        """
        if (observed := dataset.observed) is None or not observed.hidden.any():
            return None, dataset
        rows, seen = dataset.population, ~observed.hidden[:, None]
        features = _features_of(rows, inputs)
        matrix = FeatureMatrix.of(features.transform(rows.frame))
        grower = small_trees(matrix, rows, parts_of(rows), SETTINGS)
        (trees,), scores = held_out_scores(grower, seen, np.zeros(seen.shape), STANDARD_ERRORS)
        cutoff = _cutoff(scores, seen, rows.weights)
        dataset = _with_chances(dataset, matrix, scores, [*features.input_names, *later])
        return trees and cls(features, trees, cutoff), dataset

    def is_proven(self, frame: pd.DataFrame) -> Flags:
        """Mark the rows that are like some whose outcomes were seen."""
        if self.cutoff is None or not len(frame):
            return np.ones(len(frame), dtype=bool)
        return predict_trees(self.trees, as_matrix(self.features.transform(frame))) > self.cutoff


def with_chances(
    dataset: Dataset, inputs: Collection[Name], later: Collection[Name], support: Support | None
) -> Dataset:
    """Estimate the chances of rows that a policy was not made from, where none is stated.

    Another policy may have decided those rows, so the ``support`` only gives the first estimate.
    """
    if dataset.observed is None or not np.isnan(dataset.observed.chances).any():
        return dataset
    features = support.features if support else _features_of(dataset, inputs)
    matrix = FeatureMatrix.of(features.transform(dataset.frame))
    scores = np.zeros((len(dataset), 1))
    if support:
        scores[:, 0] = predict_trees(support.trees, matrix.values)
    return _with_chances(dataset, matrix, scores, [*features.input_names, *later])


def _marks_hidden_rows(values: pd.Series, hidden: Flags) -> bool:
    """Say whether a column has one value, or none, in the hidden rows and in hardly any other."""
    codes = codes_of(values)
    is_usual = codes == np.bincount(codes[hidden]).argmax()
    return bool(
        is_usual[hidden].mean() > NEARLY_ALL
        and (~is_usual[~hidden]).sum() > NEARLY_ALL * (~hidden).sum()
    )


def _features_of(dataset: Dataset, inputs: Collection[Name]) -> FeaturePipeline:
    """Leave out the time, as an outcome that was seen long ago was still seen."""
    others = [name for name in dataset.frame if name not in inputs or name == dataset.roles.time]
    return FeaturePipeline.for_trees(dataset.frame, others)


def _with_chances(
    dataset: Dataset, matrix: FeatureMatrix, scores: Floats, skipped: Collection[Name]
) -> Dataset:
    """Refine scores by trees that also see the time, and the columns that no model reads.

    The rule for declining may have changed, or may have gone by an earlier model's score.
    """
    observed, population = dataset.observed, dataset.population
    assert observed is not None
    at: Positions = np.flatnonzero(np.isnan(observed.chances))
    if not population.weights[at].any():
        return replace(dataset, observed=replace(observed, chances=np.nan_to_num(observed.chances)))
    rows, seen = population.take(at), ~observed.hidden[at, None]
    keys = {rows.roles.id, rows.roles.group, rows.roles.time, *rows.roles.recurring}
    others = [
        name
        for name, values in rows.frame.items()
        if name not in {*skipped, *keys}
        and not is_identifier(values)
        and not _marks_hidden_rows(values, ~seen[:, 0])
    ]
    inputs = Covariates.of(rows, others).after(matrix._replace(values=matrix.values[at]))
    grower = small_trees(inputs, rows, parts_of(rows), SETTINGS)
    refined = scores[at] + held_out_scores(grower, seen, scores[at], STANDARD_ERRORS)[1]
    rates, chances = rates_by_score(refined, seen, rows.weights)[:, 0], observed.chances.copy()
    chances[at] = np.where(rates < MIN_PROPENSITY, 0.0, rates)
    return replace(dataset, observed=replace(observed, chances=chances))


def _cutoff(scores: Floats, seen: Flags, weights: Floats) -> float | None:
    """Return the score below which too few outcomes were seen to learn from, if there is one."""
    rates, level = np.unique(rates_by_score(scores, seen, weights)[:, 0], return_inverse=True)
    are_few = (totals_by(level, seen[:, 0]).cumsum() < MIN_SEEN) & (rates < MOSTLY_HIDDEN)
    is_low = (are_few | (rates < MIN_PROPENSITY))[level]
    if is_low.all() or (is_low & ~seen[:, 0]).sum() < MIN_HIDDEN:
        return None
    return float(scores[is_low].max() + scores[~is_low].min()) / 2
