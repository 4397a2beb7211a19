"""Ridge regression on the columns' ranks, for effects that are too faint for trees to find."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge as LinearRidge

from bottomline.compiling import compiled
from bottomline.data.frames import Floats
from bottomline.models.learners.base import Fitted, Learner, Model, log_uniform, portfolio
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix, category_places

KNOTS, COST = 17, 100.0


@dataclass
class RidgeSettings(BaseEstimator):
    """What a space may set. The ``penalty`` is for each row."""

    penalty: float = 0.1


class Curves(dict[str, Any]):
    """A fitted model, as its file has it."""

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """Where each curve starts, the knots and the values of all, and those of missing values."""
        curves = self["curves"]
        starts = np.cumsum([0, *(len(one["knots"]) for one in curves)])
        keys = "knots", "values", "missing"
        return starts, *(np.hstack([one[key] for one in curves]) for key in keys)


class Ridge(Learner):
    """A sum of one curve for each column, stored as each curve's knots and values."""

    name, suffix = "ridge", ".json"
    built_in = True
    numeric_portfolio = portfolio("penalty", (0.1,))
    inputs = staticmethod(as_matrix)

    def __init__(self) -> None:
        super().__init__(RidgeSettings())

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none."""
        return {"penalty": log_uniform("penalty", 0.003, 3)}

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Fit these settings on a fold's training rows."""
        return Fitted(self.refit(params, rows.sample.take(rows.fold.train), None, 0)[1], None, COST)

    def refit(
        self, params: Mapping[str, Any], sample: TrainingSet, rounds: int | None, seed: int
    ) -> tuple[Any, Model]:
        """Fit on all rows."""
        columns, categories = as_matrix(sample.features).T, category_places(sample.features)
        weights = np.ones(len(sample.target)) if sample.weights is None else sample.weights
        bases = [_basis(one, is_category=at in categories) for at, one in enumerate(columns)]
        design = sparse.hstack([one[2] for one in bases], format="csr")
        penalty = RidgeSettings(**params).penalty * weights.sum()
        model: Any = LinearRidge(penalty, solver="sparse_cg").fit(design, sample.target, weights)
        ends, curves = np.cumsum([one[1].shape[1] for one in bases]), []
        for (knots, basis, _), own in zip(bases, np.split(model.coef_, ends), strict=False):
            *values, missing = (basis @ own).tolist()
            curves.append({"knots": knots.tolist(), "values": values, "missing": missing})
        fitted = Curves(intercept=float(model.intercept_), curves=curves)
        return fitted, Model(Ridge, fitted, ())

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each row's number."""
        columns = np.array(inputs.T, np.float64, order="C")
        return _sums(columns, *fitted.arrays) + fitted["intercept"]

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return json.dumps(fitted).encode()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return Curves(json.loads(contents))


@compiled
def _sums(columns: Floats, starts: Any, knots: Floats, values: Floats, missing: Floats) -> Floats:
    """Add up each row's places on the curves, which are straight between their knots."""
    total = np.zeros(columns.shape[1])
    for column in range(len(columns)):
        for row in range(len(total)):
            value = columns[column, row]
            at = starts[column]
            size = starts[column + 1] - starts[column]
            while size > 1:
                at, size = at + size // 2 * (knots[at + size // 2] <= value), size - size // 2
            total[row] += missing[column] if np.isnan(value) else values[at]
            if at + 1 < starts[column + 1] and value > knots[at]:
                slope = (values[at + 1] - values[at]) / (knots[at + 1] - knots[at])
                total[row] += slope * (value - knots[at])
    return total


def _basis(values: Floats, *, is_category: bool) -> tuple[Floats, Any, Any]:
    """Return a column's knots, its terms at each knot and for a missing value, and in each row."""
    missing = np.isnan(values)
    known = np.sort(values[~missing]) if not missing.all() else np.zeros(1)
    if is_category:
        knots = np.unique(known)
        basis = sparse.identity(len(knots) + 1, format="csr")
        return knots, basis, basis[np.searchsorted(knots, values)]
    knots = np.unique(known[np.linspace(0, len(known) - 1, KNOTS).astype(int)])
    below, up_to = known.searchsorted(knots), known.searchsorted(knots, "right")
    ranks = (below + up_to) / len(known) - 1
    terms = np.column_stack([np.nan_to_num(np.interp(values, knots, ranks)) * ~missing, missing])
    return knots, np.array([*([rank, 0] for rank in ranks), [0, 1]]), sparse.csr_matrix(terms)
