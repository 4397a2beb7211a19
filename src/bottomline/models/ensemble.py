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
from bottomline.data.numeric_labels import NumericLabels
from bottomline.errors import InputError, RowError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.corrections import DistributionModel, beside
from bottomline.models.experiment import ExperimentModel
from bottomline.models.learners import Model
from bottomline.models.learners.base import Learner
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.tasks.calibration import Calibration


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
        if isinstance(self.labels, NumericLabels):
            return self.labels.transform.inverse(self.outputs(X)[:, 0])
        return self.labels.decode(self.outputs(X).argmax(axis=1))

    def _in_order(self, features: Any) -> Any:
        given = [*getattr(features, "columns", self.names)]
        return features[[*self.names]] if self.names and given != [*self.names] else features


@dataclass(frozen=True)
class Predictor:
    """From parsed rows to probabilities, to distributions, or to the outcome under each action.

    The ensemble is a search's models, or else the one model or score column that a user brought.
    """

    features: FeaturePipeline
    ensemble: Ensemble
    calibration: Calibration | DistributionModel | ExperimentModel

    def predict_raw(self, frame: pd.DataFrame) -> Floats:
        """Return the ensemble's outputs, before calibration."""
        return self._outputs(frame, self.features.transform(frame))

    def predict(self, frame: pd.DataFrame) -> Any:
        """Return each row's probabilities, or its distribution."""
        features = self.features.transform(frame)
        return self.calibrated(self._outputs(frame, features), features)

    def calibrated(self, raw: Floats, features: Any) -> Any:
        """Calibrate the ensemble's outputs for these prepared rows."""
        if isinstance(self.calibration, Calibration):
            return self.calibration.apply(raw)
        if isinstance(self.calibration, ExperimentModel):
            return self.calibration.predict(features, raw)
        inputs = beside(features, raw) if self.calibration.trees else FeatureMatrix(raw, [])
        return self.calibration.predict(inputs, raw[:, 0])

    def _outputs(self, frame: pd.DataFrame, features: Any) -> Floats:
        if not len(frame):
            return np.zeros((0, len(self.ensemble.classes_) or 1))
        try:
            raw = self.ensemble.outputs(features)
        except Exception as error:
            if self.ensemble.models[0].learner is not Learner:
                raise
            raise self._refusal(frame, error) from error
        if isinstance(self.calibration, DistributionModel):
            check_forecasts(raw, frame.index)
        return raw

    def _refusal(self, frame: pd.DataFrame, error: Exception) -> InputError:
        """Find the value that a user's model fails on: first a row, by halving, then its column."""

        def fails(rows: pd.DataFrame) -> bool:
            with suppress(Exception):
                return self.ensemble.outputs(self.features.transform(rows)) is None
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


def check_forecasts(raw: Floats, index: pd.Index) -> None:
    """Stop if a user's model or column gives some rows no forecast."""
    if (missing := ~np.isfinite(raw[:, 0])).any():
        message = f"There is no forecast for {name_rows(index, missing)}. Fill in its columns."
        raise RowError(message, index[missing], "there is no forecast")


def as_weight(saved: float | list[float]) -> Any:
    """Return a model's weight, given its one number or its list by action."""
    return np.array(saved)[:, None] if isinstance(saved, list) else saved
