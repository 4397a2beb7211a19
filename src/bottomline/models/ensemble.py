"""Several models that predict as one."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Name, name_rows
from bottomline.data.labels import Labels, decode
from bottomline.errors import RowError
from bottomline.models.learners import Model
from bottomline.models.learners.rows import as_matrix
from bottomline.models.trees.arrays import Trees


@dataclass(frozen=True, repr=False)
class Ensemble:
    """The weighted mean of its models' outputs, before calibration.

    Like an estimator that was tuned, it takes prepared columns: see ``Policy.prepare``. In an
    experiment the outputs are effects, and a model has a weight for each action.
    """

    models: list[Model]
    weights: list[Any]
    labels: Labels
    # The prepared columns in the order that the models take them, if they have names.
    names: Sequence[Name] = ()

    def __repr__(self) -> str:
        return (
            f"Ensemble({', '.join(f'{name} {share:.0%}' for name, share in self.shares.items())})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @property
    def shares(self) -> dict[str, float]:
        """Each learner's share of the weight, largest first."""
        shares: dict[str, float] = {}
        for model, weight in zip(self.models, self.weights, strict=True):
            name = model.learner.name_of(model.fitted)
            shares[name] = shares.get(name, 0.0) + float(np.mean(weight / sum(self.weights)))
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in sorted order."""
        return decode(np.arange(len(self.labels.classes)), self.labels.classes)

    def outputs(self, features: Any) -> Floats:
        """Return each row's probabilities, or a column of numbers on the models' own scale."""
        features, (trees, others) = self._in_order(features), self._parts
        total: Any = trees.predict(as_matrix(features)) if trees else 0.0
        for model, share in others:
            total = total + share * model.outputs(features)
        return total

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in the order of ``classes_``."""
        return self.labels.by_class(self.outputs(X).clip(0, 1))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label or a typical value. Neither takes account of money."""
        return self.labels.predicted_by(self.outputs(X))

    @cached_property
    def _parts(self) -> tuple[Trees | None, list[tuple[Model, Any]]]:
        """The trees of all models as one, and each model that has none, with its share."""
        shares = [weight / sum(self.weights) for weight in self.weights]
        pairs = [*zip(self.models, shares, strict=True)]
        own = [(model.trees, share) for model, share in pairs if model.trees]

        def mean(outputs: list[Floats]) -> Any:
            return sum(one * share for one, (_, share) in zip(outputs, own, strict=True))

        trees = Trees.joined([one for one, _ in own], mean) if own else None
        return trees, [(model, share) for model, share in pairs if not model.trees]

    def _in_order(self, features: Any) -> Any:
        is_named = self.names and isinstance(features, pd.DataFrame)
        return features[[*self.names]] if is_named and [*features] != [*self.names] else features


def check_forecasts(raw: Floats, rows: pd.DataFrame) -> None:
    """Stop if a user's model or column gives some rows no forecast."""
    if (missing := ~np.isfinite(raw[:, 0])).any():
        message = f"There is no forecast for {name_rows(rows.index, missing)}. Fill in its columns."
        raise RowError(message, rows.index[missing], "there is no forecast")


def as_weight(saved: float | list[float]) -> Any:
    """Return a model's weight, given its one number or its list by action."""
    return np.array(saved)[:, None] if isinstance(saved, list) else saved
