"""The prepared rows, as a learner is handed them."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions
from bottomline.data.splitting import Fold
from bottomline.models.learners.layout import Layout

Binned = TypeVar("Binned")

ROWS_AT_ONCE = 16_384
# All learners' bins for five folds come to about three times a table of float64. Beyond this many
# cells, that matters more than the time to bin again, and a fold keeps one learner's only.
MAX_CELLS_FOR_ALL_BINS = 10_000_000


class FeatureMatrix(NamedTuple):
    """Prepared columns without a frame, with the places of those that hold categories' codes."""

    values: Floats
    categories: list[int]

    @classmethod
    def of(cls, features: Any) -> "FeatureMatrix":
        """Convert prepared columns."""
        return cls(as_matrix(features), category_places(features))


class TrainingSet(NamedTuple):
    """Prepared rows, with their labels as the learner takes them."""

    features: Any
    target: Any
    weights: Floats | None
    layout: Layout = Layout()

    @property
    def classes(self) -> int:
        """The number of classes, if the labels are their codes. Any other target has none."""
        return 0 if self.target.dtype.kind in "fV" else int(self.target.max()) + 1

    def take(self, rows: Positions) -> "TrainingSet":
        """Return the rows at these positions."""
        return self._with(self.features.take(rows, axis=0), rows)

    def take_matrix(self, rows: Positions) -> "TrainingSet":
        """Return the rows at these positions as float32, with no larger copy along the way."""
        matrix = np.empty((len(rows), self.features.shape[1]), dtype=np.float32)
        for start in range(0, len(rows), ROWS_AT_ONCE):
            part = slice(start, start + ROWS_AT_ONCE)
            matrix[part] = as_matrix(self.features.take(rows[part], axis=0))
        return self._with(matrix, rows)

    def _with(self, features: Any, rows: Positions) -> "TrainingSet":
        weights = None if self.weights is None else self.weights[rows]
        return TrainingSet(features, self.target[rows], weights, self.layout)


class FoldRows:
    """One fold of a sample, which holds on to what each learner has made of it."""

    def __init__(self, sample: TrainingSet, fold: Fold) -> None:
        self.sample, self.fold = sample, fold
        self._binned: dict[str, tuple[Hashable, Any]] = {}

    def held_out(self) -> Iterator[Any]:
        """Yield the validation rows' features a part at a time, as each is copied to predict it."""
        rows = self.fold.validation
        for start in range(0, len(rows), ROWS_AT_ONCE):
            yield self.sample.features.take(rows[start : start + ROWS_AT_ONCE], axis=0)

    def binned(self, learner: str, settings: Hashable, make: Callable[[], Binned]) -> Binned:
        """Return a learner's bins, which are made again only if the settings for them change."""
        if learner not in self._binned or self._binned[learner][0] != settings:
            self._binned.pop(learner, None)  # Freed before the next is made.
            if self.sample.features.size > MAX_CELLS_FOR_ALL_BINS:
                self._binned.clear()
            self._binned[learner] = settings, make()
        return self._binned[learner][1]


def normalized_weights(dataset: Dataset) -> Floats | None:
    """Scale the weights so that a row of the lightest outcome is about 1, whatever their unit.

    The default spaces count a leaf's size and its penalty in rows.
    """
    if dataset.sample_weight is None:
        return None
    if observed := dataset.observed:  # A row that says less counts as less than a row.
        own = normalized_weights(replace(dataset.population, observed=None))
        return observed.evidence * (1.0 if own is None else own)
    outcomes, weights = dataset.classes, dataset.sample_weight
    counted = np.unique(outcomes[weights > 0])
    scaled = weights / min(weights[(outcomes == k) & (weights > 0)].mean() for k in counted)
    return scaled.astype(np.float32).astype(np.float64)  # The last bits depend on the unit.


def as_matrix(features: Any) -> NDArray[np.float64]:
    """Return prepared columns as numbers. A category's levels are its codes."""
    if isinstance(features, FeatureMatrix):
        return features.values
    return np.ascontiguousarray(pd.DataFrame(features, copy=False).to_numpy(dtype=np.float64))


def category_places(features: Any) -> list[int]:
    """Return the places of the prepared columns that hold categories."""
    if isinstance(features, FeatureMatrix):
        return features.categories
    dtypes = getattr(features, "dtypes", [])
    return [place for place, dtype in enumerate(dtypes) if isinstance(dtype, pd.CategoricalDtype)]


def beside(features: Any, column: Floats) -> FeatureMatrix:
    """Return prepared columns with one more, as the trees take them."""
    columns = np.concatenate([as_matrix(features).T, column.reshape(1, -1)])
    return FeatureMatrix(columns.T, category_places(features))
