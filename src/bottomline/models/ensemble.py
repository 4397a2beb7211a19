"""Several models that predict as one, and the predictor that a policy makes of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Name
from bottomline.data.labels import Labels, decode
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import Model
from bottomline.tasks.calibration import Calibration


@dataclass(frozen=True, repr=False)
class Ensemble:
    """The weighted mean of its models' probabilities, before calibration.

    Like an estimator that was tuned, it takes prepared columns: see ``Policy.prepare``.
    """

    models: list[Model]
    weights: list[float]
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
            name = model.learner.name
            shares[name] = shares.get(name, 0.0) + weight / sum(self.weights)
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels, in sorted order."""
        return decode(np.arange(len(self.labels.classes)), self.labels.classes)

    def probability(self, features: Any) -> Floats:
        """Return each row's probabilities."""
        total: Any = 0.0
        features = self._in_order(features)
        inputs = {make: make(features) for make in {model.learner.inputs for model in self.models}}
        for model, weight in zip(self.models, self.weights, strict=True):
            total = total + weight * model.probability(inputs[model.learner.inputs])
        return total / sum(self.weights)

    def contributions(self, features: Any) -> tuple[Floats, float]:
        """Return the mean SHAP values of the models that have any, and those models' share."""
        total: Any = 0.0
        features, explained = self._in_order(features), 0.0
        for model, weight in zip(self.models, self.weights, strict=True):
            if (values := model.contributions(model.learner.inputs(features))) is not None:
                total, explained = total + weight * values, explained + weight
        return total / (explained or 1), explained / sum(self.weights)

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability, in the order of ``classes_``."""
        return self.labels.by_class(self.probability(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the most probable label, which takes no account of money."""
        return self.labels.decode(self.probability(X).argmax(axis=1))

    def _in_order(self, features: Any) -> Any:
        given = [*getattr(features, "columns", self.names)]
        return features[[*self.names]] if self.names and given != [*self.names] else features


@dataclass(frozen=True)
class Predictor:
    """From parsed rows to calibrated probabilities.

    The ensemble is a search's models, or else the one model or score column that a user brought.
    """

    features: FeaturePipeline
    ensemble: Ensemble
    calibration: Calibration

    def predict_raw(self, frame: pd.DataFrame) -> Floats:
        """Return each row's probabilities before calibration."""
        features = self.features.transform(frame)
        if not len(frame):
            return np.zeros((0, len(self.ensemble.classes_)))
        return self.ensemble.probability(features)

    def predict(self, frame: pd.DataFrame) -> Floats:
        """Return each row's probabilities."""
        return self.calibration.apply(self.predict_raw(frame))
