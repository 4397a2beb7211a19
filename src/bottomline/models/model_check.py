"""Made-up rows and each model's outputs on them, which show if a library reads a model wrongly."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import Floats
from bottomline.data.labels import compact
from bottomline.data.schema import Schema
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import Learner, Model

ROWS, TOLERANCE = 16, 1e-4


class ModelCheck(NamedTuple):
    """Each feature's made-up values, and each model's outputs. A pickled model has none."""

    values: list[list[Any]]
    outputs: list[Any]

    @classmethod
    def of(cls, models: list[Model], features: FeaturePipeline, schema: Schema) -> Self | None:
        """Record what the models give today, if any of them is in a library's own format."""
        if all(model.learner is Learner for model in models):
            return None
        rng = np.random.RandomState(0)
        scales = {name: column.scale for name, column in schema.columns.items()}
        values = [_made_up(one, scales.get(one.name), rng) for one in features.encoders]
        outputs = _outputs(models, features, values)
        return cls(values, [None if one is None else one.tolist() for one in outputs])

    def first_changed(
        self, models: list[Model], features: FeaturePipeline
    ) -> tuple[Model, float] | None:
        """Return a model that no longer gives its outputs, and how far off it is."""
        today = _outputs(models, features, self.values)
        for model, now, then in zip(models, today, self.outputs, strict=True):
            if now is not None:
                off = float(np.abs(now - then).max()) if now.shape == np.shape(then) else 1.0
                if not off <= TOLERANCE * max(np.abs(then).max(), 1):
                    return model, off
        return None


def _outputs(
    models: list[Model], features: FeaturePipeline, values: list[list[Any]]
) -> list[Floats | None]:
    inputs = features.transform(pd.DataFrame(dict(zip(features.input_names, values, strict=True))))
    return [
        None if one.learner is Learner else np.nan_to_num(compact(one.outputs(inputs)))
        for one in models
    ]


def _made_up(encoder: ColumnEncoder, scale: float | None, rng: np.random.RandomState) -> list[Any]:
    """Draw values around the typical one, of which the last is missing."""
    steps: Any = rng.normal(size=ROWS - 1) * 10 ** rng.uniform(-2, 0, ROWS - 1)
    reference_value: Any = encoder.reference_value
    if encoder.kind == "number" or isinstance(reference_value, int | float):
        return [*((reference_value or 0) + steps * (scale or 1)).tolist(), None]
    if encoder.kind == "date" and reference_value:
        days = (steps * 365 * SECONDS_PER_DAY).astype("timedelta64[s]")
        return [*(np.datetime64(reference_value) + days).astype(str).tolist(), None]
    levels = ["no", "yes"] if encoder.kind == "flag" else encoder.levels or [reference_value]
    return [*(levels[place] for place in rng.randint(len(levels), size=ROWS - 1)), None]
