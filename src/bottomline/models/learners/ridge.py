"""Ridge regression on the columns' ranks, for effects that are too faint for trees to find."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge as LinearRidge

from bottomline.data.frames import Floats
from bottomline.models.learners.base import Fitted, Learner, Model, log_uniform, portfolio
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix, category_places

KNOTS, COST = 17, 100.0


@dataclass
class RidgeSettings(BaseEstimator):
    """What a space may set. The ``penalty`` is for each row."""

    penalty: float = 0.1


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
        fitted = {"intercept": float(model.intercept_), "curves": curves}
        return fitted, Model(Ridge, fitted, ())

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each row's number."""
        total = np.full(len(inputs), fitted["intercept"])
        for curve, values in zip(fitted["curves"], inputs.T, strict=True):
            known = np.interp(values, curve["knots"], curve["values"])
            total += np.where(np.isnan(values), curve["missing"], known)
        return total

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return json.dumps(fitted).encode()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return json.loads(contents)


def _basis(values: Floats, *, is_category: bool) -> tuple[Floats, Any, Any]:
    """Return a column's knots, its terms at each knot and for a missing value, and in each row."""
    missing = np.isnan(values)
    known = np.sort(values[~missing]) if not missing.all() else np.zeros(1)
    if is_category:
        knots = np.unique(known)
        basis = sparse.identity(len(knots) + 1, format="csr")
        return knots, basis, basis[np.searchsorted(knots, values)]
    knots = np.unique(known[np.linspace(0, len(known) - 1, KNOTS).astype(int)])
    ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / len(
        known
    ) - 1
    terms = np.column_stack([np.nan_to_num(np.interp(values, knots, ranks)) * ~missing, missing])
    return knots, np.array([*([rank, 0] for rank in ranks), [0, 1]]), sparse.csr_matrix(terms)
