"""Extra trees, the built-in learner that is least like the boosters, stored as plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from io import BytesIO
from typing import Any, Self

import numpy as np
from hyperopt import hp
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.tree import ExtraTreeRegressor

from bottomline.data.frames import Floats, Positions
from bottomline.data.labels import compact
from bottomline.data.splitting import subsample
from bottomline.models.learners.base import Fitted, Learner, Model, log_uniform, portfolio, rounded
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix
from bottomline.models.trees.arrays import Nodes, Trees

# Trees that are grown to the end have nodes in proportion to their rows.
MAX_ROWS_PER_FOREST = 50_000
COST_PER_TREE = 25.0
MAX_KNOTS = 4096
# Missing values stand this far below a column's least value, as a share of its range.
MISSING_DISTANCE = 0.25
# Multiples of this add up without rounding, so a row's mean is the same in any batch.
VALUE_STEP = 2.0**-24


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
    numeric_portfolio = portfolio("n_estimators max_features smoothing", (30, 0.5, 3))
    portfolio = portfolio("n_estimators max_features smoothing", (20, 0.03, 0.2), (40, 0.25, 0.2))
    prediction_cost = 0.5
    inputs = staticmethod(as_matrix)

    def __init__(self, *, numeric: bool = False) -> None:
        super().__init__(ExtraTreesSettings())
        self.is_numeric = numeric

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none."""
        fewest, most = (0.2, 1) if self.is_numeric else (0.02, 0.6)
        return {
            "n_estimators": hp.quniform("n_estimators", 20, 60, 10),
            "max_features": log_uniform("max_features", fewest, most),
            "smoothing": log_uniform("smoothing", 0.05, 10),
        }

    def coerce_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Round the settings that must be whole numbers."""
        return rounded(params, {"n_estimators", "max_depth"})

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Grow a forest on a fold's training rows."""
        ranked = rows.binned(self.name, (), lambda: _ranked(rows.sample, rows.fold.train, seed))
        return self._grow(params, ranked, seed)

    def refit(
        self, params: Mapping[str, Any], sample: TrainingSet, rounds: int | None, seed: int
    ) -> tuple[Any, Model]:
        """Grow a forest on all rows."""
        ranked = _ranked(sample, np.arange(len(sample.target)), seed)
        model = self._grow(params, ranked, seed).model
        return model.fitted, model

    def _grow(self, params: Mapping[str, Any], ranked: TrainingSet, seed: int) -> Fitted:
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
        forest = Forest.from_trees([tree.tree_ for tree in grown], ranks, smoothing)
        share_tried = grown[0].max_features_ / len(ranks.knots)
        outcomes = range(target.shape[1] if target.ndim == 2 else 0 if self.is_numeric else 2)
        cost = COST_PER_TREE * count * (1 + share_tried)
        return Fitted(Model(ExtraTrees, forest, tuple(outcomes)), None, cost)

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return the trees, which have no other predictor."""
        return fitted.trees

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability. For two classes, only the second's will do."""
        return fitted.probability(inputs)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        file = BytesIO()
        np.savez(file, **asdict(fitted))
        return file.getvalue()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return Forest(**np.load(BytesIO(contents), allow_pickle=False))


def _ranked(sample: TrainingSet, rows: Positions, seed: int) -> TrainingSet:
    if sample.weights is not None:
        rows = rows[sample.weights[rows] > 0]
    matrix, target, weights, _ = sample.take_matrix(subsample(MAX_ROWS_PER_FOREST, rows, seed))
    target = compact(np.eye(sample.classes)[target]) if sample.classes else target
    return TrainingSet(Ranks.of(matrix), target, weights)


@dataclass(frozen=True)
class Ranks:
    """Columns as places among their own quantiles.

    A cut is drawn evenly between a node's least and greatest value. On a skewed column, such as
    an amount, nearly every cut would otherwise fall among a few outliers.
    """

    knots: list[Floats]
    table: NDArray[np.float32]

    @classmethod
    def of(cls, matrix: Any) -> Self:
        """Rank each column of a matrix."""
        knots, table = [], np.empty(matrix.shape, dtype=np.float32, order="F")
        for place, values in enumerate(matrix.T):
            missing = np.isnan(values)
            known = np.sort(values[~missing]) if not missing.all() else np.zeros(1)
            spread = np.linspace(0, len(known) - 1, MAX_KNOTS).astype(int)
            knots.append(np.unique(known[spread]).astype(np.float64))
            ranks = np.interp(values, knots[-1], np.arange(len(knots[-1])))
            table[:, place] = np.where(missing, -MISSING_DISTANCE * len(knots[-1]), ranks)
        return cls(knots, table)

    def values_at(self, column: Any, rank: Floats) -> Floats:
        """Turn cuts on the ranks into cuts on the columns themselves."""
        starts = np.cumsum([0, *map(len, self.knots)])
        knots = np.concatenate(self.knots)
        return np.where(
            rank < 0, -np.inf, np.interp(starts[column] + rank, np.arange(len(knots)), knots)
        )


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees, each tree in depth-first order.

    A row goes to the next node if its value in ``column`` is missing or at most ``cut``, and
    otherwise to ``right``. A leaf's cut is NaN, and its right is itself. ``value`` is the rate of
    the positive class or, of more than two, has a column for each. For a numeric outcome it is the
    mean.
    """

    roots: NDArray[np.int32]
    column: NDArray[np.unsignedinteger]
    cut: NDArray[np.float32]
    right: NDArray[np.int32]
    value: NDArray[np.float32]

    @classmethod
    def from_trees(cls, trees: Sequence[Any], ranks: Ranks, smoothing: float) -> Self:
        """Copy scikit-learn's regression trees, which were grown on ``ranks``.

        Each node's rate is drawn towards its parent's, which counts as ``smoothing`` rows. A leaf
        of one row would otherwise claim certainty.
        """

        def joined(name: str) -> Any:
            return np.concatenate([getattr(tree, name).ravel() for tree in trees])

        sizes = [tree.node_count for tree in trees]
        roots, right = np.cumsum([0, *sizes[:-1]]), joined("children_right")
        splits = right >= 0
        right = np.where(splits, right + np.repeat(roots, sizes), np.arange(len(right)))
        column = np.where(splits, joined("feature"), 0)
        cut = np.where(splits, ranks.values_at(column, joined("threshold")), np.nan)
        value, level = joined("value").reshape(len(right), -1), roots
        rows = joined("n_node_samples")[:, None]
        while len(parents := level[splits[level]]):
            level = np.concatenate([parents + 1, right[parents]])
            trust = rows[level] / (rows[level] + smoothing)
            value[level] = trust * value[level] + (1 - trust) * np.tile(value[parents], (2, 1))
        value = value[:, 0] if value.shape[1] == 1 else value
        return cls(
            roots.astype(np.int32),
            column.astype(np.min_scalar_type(len(ranks.knots))),
            _rounded_down(cut),
            right.astype(np.int32),
            (np.round(value / VALUE_STEP) * VALUE_STEP).astype(np.float32),
        )

    def probability(self, matrix: Any) -> Floats:
        """Return the mean of the leaves that each row reaches."""
        means = self.trees.predict(matrix)
        return means if self.value.ndim == 2 else means[:, 0]

    @cached_property
    def trees(self) -> Trees:
        """The trees as the compiled loops take them."""
        nodes, value = np.arange(len(self.right)), self.value.reshape(len(self.right), -1)
        left, right = (np.where(self.right == nodes, -1, one) for one in (nodes + 1, self.right))
        splits: tuple[Any, Any, Any] = self.column, self.cut, np.zeros(len(nodes), dtype=bool)
        shares = np.divide(value, len(self.roots), dtype=np.float64)
        return Trees.of(Nodes(self.roots, left, right, *splits, shares, np.zeros(value.shape[1])))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "trees"}


def _rounded_down(cuts: Floats) -> NDArray[np.float32]:
    """Return cuts as float32. One that was rounded up could reach the value above it."""
    nearest = cuts.astype(np.float32)
    return np.where(nearest > cuts, np.nextafter(nearest, np.float32(-np.inf)), nearest)
