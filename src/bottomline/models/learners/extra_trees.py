"""The adapter for extra trees, the built-in learner that is least like the boosters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from hyperopt import hp
from sklearn.base import BaseEstimator
from sklearn.tree import ExtraTreeRegressor

from bottomline.data.frames import Positions
from bottomline.data.probabilities import compact
from bottomline.models.features import FOR_TREES, Needs
from bottomline.models.forest import Forest, Ranks
from bottomline.models.learners.base import Fitted, Learner, Model, log_uniform, portfolio, rounded
from bottomline.models.learners.rows import FoldRows, Sample, as_matrix, at_most

# Trees that are grown to the end have nodes in proportion to their rows.
MOST_ROWS = 50_000
WORK_A_TREE = 25.0


@dataclass
class ExtraTreesSettings(BaseEstimator):
    """What a space may set. All but ``smoothing`` are as in scikit-learn's extra trees."""

    n_estimators: int = 20
    max_features: float | str = "sqrt"
    min_samples_leaf: float = 1
    min_samples_split: float = 2
    max_depth: int | None = None
    smoothing: float = 1.0
    random_state: int | None = None


class ExtraTrees(Learner):
    """Extremely randomised trees, stored as plain arrays."""

    name = "extra_trees"
    suffix = ".npz"
    built_in = True
    portfolio = portfolio("n_estimators max_features smoothing", (20, 0.03, 0.2), (40, 0.25, 0.2))
    inputs = staticmethod(as_matrix)

    def __init__(self) -> None:
        super().__init__(ExtraTreesSettings())

    @property
    def title(self) -> str:
        """What messages call the learner."""
        return self.name

    @property
    def needs(self) -> Needs:
        """The columns that the boosters take. A category is split by its codes."""
        return FOR_TREES

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none."""
        return {
            "n_estimators": hp.quniform("n_estimators", 20, 60, 10),
            "max_features": log_uniform("max_features", 0.02, 0.6),
            "smoothing": log_uniform("smoothing", 0.05, 10),
        }

    def tidy(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Round the settings that must be whole numbers."""
        return rounded(params, {"n_estimators", "max_depth"})

    def check_weights(self) -> None:
        """Extra trees take weights."""

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Grow a forest on a fold's training rows."""
        ranked = rows.binned(self.name, (), lambda: _ranked(rows.sample, rows.fold.train, seed))
        return self._grow(params, ranked, seed)

    def refit(
        self, params: Mapping[str, Any], sample: Sample, rounds: int | None, seed: int
    ) -> tuple[Any, Model]:
        """Grow a forest on all rows."""
        ranked = _ranked(sample, np.arange(len(sample.target)), seed)
        model = self._grow(params, ranked, seed).model
        return model.fitted, model

    def _grow(self, params: Mapping[str, Any], ranked: Sample, seed: int) -> Fitted:
        settings = self.configure(params, ranked, seed).get_params()
        count, smoothing = settings.pop("n_estimators"), settings.pop("smoothing")
        if count < 1 or smoothing < 0:
            raise ValueError("n_estimators must be at least 1, and smoothing at least 0.")
        settings["random_state"] = np.random.RandomState(settings["random_state"])
        ranks, target, weights, _ = ranked
        # On indicators of the classes, a regression tree splits as Gini does, and is quicker.
        grown = [
            ExtraTreeRegressor(**settings).fit(ranks.table, target, weights) for _ in range(count)
        ]
        forest = Forest.gather([tree.tree_ for tree in grown], ranks, smoothing)
        share_tried = grown[0].max_features_ / len(ranks.knots)
        outcomes = tuple(range(target.shape[1] if target.ndim == 2 else 2))
        return Fitted(
            Model(ExtraTrees, forest, outcomes), None, WORK_A_TREE * count * (1 + share_tried)
        )

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability or, of two, just the second's."""
        return fitted.probability(inputs)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return bytes(fitted.to_bytes())

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return Forest.from_bytes(contents)


def _ranked(sample: Sample, rows: Positions, seed: int) -> Sample:
    if sample.weights is not None:
        rows = rows[sample.weights[rows] > 0]
    matrix, target, weights, _ = sample.take_matrix(at_most(MOST_ROWS, rows, seed))
    return Sample(Ranks.of(matrix), compact(np.eye(sample.classes)[target]), weights)
