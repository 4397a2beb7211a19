"""Several models that predict as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Name
from bottomline.data.labels import Labels, decode
from bottomline.data.probabilities import by_outcome
from bottomline.models.learners import Model


@dataclass(frozen=True, repr=False)
class Blend:
    """The weighted mean of its models' probabilities, before calibration.

    Like an estimator that was tuned, it takes prepared columns: see ``Policy.prepare``.
    """

    models: list[Model]
    weights: list[float]
    labels: Labels
    # The prepared columns in the order that the models take them, if they have names.
    names: Sequence[Name] = ()

    def __repr__(self) -> str:
        return f"Blend({', '.join(f'{name} {share:.0%}' for name, share in self.shares.items())})"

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
        """Return the likeliest label, which takes no account of money."""
        return self.labels.decode(by_outcome(self.probability(X)).argmax(axis=1))

    def _in_order(self, features: Any) -> Any:
        given = [*getattr(features, "columns", self.names)]
        return features[[*self.names]] if self.names and given != [*self.names] else features
