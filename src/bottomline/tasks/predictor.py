"""A policy's features, models and calibrator, which together predict parsed rows."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, name_rows
from bottomline.data.splitting import subsample
from bottomline.errors import InputError, RowError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble
from bottomline.models.learners import Learner
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.tasks.base import Calibrator

ROWS_FOR_IMPORTANCES = 500


@dataclass(frozen=True)
class Predictor:
    """From parsed rows to probabilities, to distributions, or to the outcome under each action.

    The ensemble is a search's models, or else the one model or score column that a user brought.
    """

    features: FeaturePipeline
    ensemble: Ensemble
    calibrator: Calibrator

    @cached_property
    def takes_matrix(self) -> bool:
        """Whether no model is a user's own, which would take a frame."""
        return all(model.learner is not Learner for model in self.ensemble.models)

    def prepared(self, frame: pd.DataFrame) -> Any:
        """Return the features of parsed rows, in the form that is quickest for the models."""
        if self.takes_matrix:
            return FeatureMatrix(self.features.matrix(frame), self.features.category_places)
        return self.features.transform(frame)

    def predict_raw(self, frame: pd.DataFrame) -> Floats:
        """Return the ensemble's outputs, before calibration."""
        return self._outputs(frame, self.prepared(frame))

    def predict(self, frame: pd.DataFrame) -> Any:
        """Return each row's probabilities, or its distribution."""
        features = self.prepared(frame)
        return self.calibrated(self._outputs(frame, features), features)

    def calibrated(self, raw: Floats, features: Any) -> Any:
        """Calibrate the ensemble's outputs for these prepared rows."""
        return self.calibrator.apply(raw, features)

    def importances(self, dataset: Dataset) -> Floats:
        """Return each input column's share of how far the predictions move when it is shuffled."""

        def predict(frame: pd.DataFrame) -> Floats:
            return self.calibrator.point_predictions(self.predict_raw(frame))

        sample = dataset.take(subsample(ROWS_FOR_IMPORTANCES, np.flatnonzero(dataset.weights), 0))
        plain, shuffled = predict(sample.frame), np.random.default_rng(0).permutation(len(sample))
        moves, derived = dict.fromkeys(self.features.columns, 0.0), self.features.derived
        together: dict[Name, list[Name]] = {}
        for name in self.features.input_names:  # An entity answers for the features of its past.
            together.setdefault(derived[name].entity if name in derived else name, []).append(name)
        for name, own in together.items():
            changed = sample.frame.copy(deep=False)
            for one in own:
                changed[one] = changed[one].array[shuffled]
            moves[name] = float(np.sum(np.abs(predict(changed) - plain).T @ sample.weights))
        return np.array([*moves.values()]) / (sum(moves.values()) or 1)

    def _outputs(self, frame: pd.DataFrame, features: Any) -> Floats:
        if not len(frame):
            return np.zeros((0, len(self.ensemble.classes_) or 1))
        try:
            raw = self.ensemble.outputs(features)
        except Exception as error:
            if self.ensemble.models[0].learner is not Learner:
                raise
            raise self._refusal(frame, error) from error
        self.calibrator.check(raw, frame)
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
