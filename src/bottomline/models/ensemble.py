"""Several models that predict as one, and the predictor that a policy makes of them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.frames import Floats, Name, name_rows
from bottomline.data.labels import Labels, decode
from bottomline.errors import InputError, RowError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import Model
from bottomline.models.learners.base import Learner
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
        try:
            return self.ensemble.probability(features)
        except Exception as error:
            if self.ensemble.models[0].learner is not Learner:
                raise
            raise self._refusal(frame, error) from error

    def predict(self, frame: pd.DataFrame) -> Floats:
        """Return each row's probabilities."""
        return self.calibration.apply(self.predict_raw(frame))

    def _refusal(self, frame: pd.DataFrame, error: Exception) -> InputError:
        """Find the value that a user's model fails on: first a row, by halving, then its column."""

        def fails(rows: pd.DataFrame) -> bool:
            with suppress(Exception):
                return self.ensemble.probability(self.features.transform(rows)) is None
            return True

        row, said = frame, str(error).partition("\n")[0].rstrip(".")
        while len(row) > 1:
            row = first if fails(first := row.iloc[: len(row) // 2]) else row.iloc[len(first) :]
        values = {one.name: one.reference_value for one in self.features.encoders}
        typical = pd.DataFrame([values], row.index)
        for name in () if fails(typical) else values:
            alone = typical.copy()
            alone[name] = row[name]
            if fails(alone):
                cells, value = frame[name], row[name].tolist()[0]
                same = (cells.isna() if pd.isna(value) else cells.isin([value])).to_numpy()
                what = "a missing value" if pd.isna(value) else repr(value)
                message = f"The model cannot take {what} in column {name!r}, as in "
                message += f"{name_rows(frame.index, same)}: {said}. Correct those rows."
                return RowError(message, frame.index[same], f"the model cannot take this {name}")
        return InputError(f"The model fails on these rows: {said}. Check their columns.")
