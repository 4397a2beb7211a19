"""Several models that predict as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Name, name_rows
from bottomline.data.labels import Labels, decode
from bottomline.errors import RowError
from bottomline.models.learners import Model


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
        total: Any = 0.0
        features = self._in_order(features)
        inputs = {make: make(features) for make in {model.learner.inputs for model in self.models}}
        for model, weight in zip(self.models, self.weights, strict=True):
            total = total + weight * model.outputs(inputs[model.learner.inputs])
        return total / sum(self.weights)

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in the order of ``classes_``."""
        return self.labels.by_class(self.outputs(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label or a typical value. Neither takes account of money."""
        return self.labels.predicted_by(self.outputs(X))

    def _in_order(self, features: Any) -> Any:
        given = [*getattr(features, "columns", self.names)]
        return features[[*self.names]] if self.names and given != [*self.names] else features


def check_forecasts(raw: Floats, index: pd.Index) -> None:
    """Stop if a user's model or column gives some rows no forecast."""
    if (missing := ~np.isfinite(raw[:, 0])).any():
        message = f"There is no forecast for {name_rows(index, missing)}. Fill in its columns."
        raise RowError(message, index[missing], "there is no forecast")


def as_weight(saved: float | list[float]) -> Any:
    """Return a model's weight, given its one number or its list by action."""
    return np.array(saved)[:, None] if isinstance(saved, list) else saved
