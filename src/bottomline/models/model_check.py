"""Made-up rows and each model's outputs on them, which show if a library reads a model wrongly."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.data.ordering import SECONDS_A_DAY
from bottomline.data.schema import Schema
from bottomline.models.features import Feature
from bottomline.models.learners import Learner, Model
from bottomline.models.preparation import Preparation

ROWS, TOLERANCE = 16, 1e-4


class ModelCheck(NamedTuple):
    """Each feature's made-up values, and each model's probabilities. A pickled model has none."""

    values: list[list[Any]]
    outputs: list[Any]

    @classmethod
    def of(cls, models: list[Model], preparation: Preparation, schema: Schema) -> Self | None:
        """Record what the models give today, if any of them is in a library's own format."""
        if all(model.learner is Learner for model in models):
            return None
        rng = np.random.RandomState(0)
        scales = {name: column.scale for name, column in schema.columns.items()}
        values = [_made_up(one, scales.get(one.name), rng) for one in preparation.features]
        outputs = _outputs(models, preparation, values)
        return cls(values, [None if one is None else one.tolist() for one in outputs])

    def first_changed(
        self, models: list[Model], preparation: Preparation
    ) -> tuple[Model, float] | None:
        """Return a model that no longer gives its outputs, and how far off it is."""
        today = _outputs(models, preparation, self.values)
        for model, now, then in zip(models, today, self.outputs, strict=True):
            if now is not None:
                off = float(np.abs(now - then).max()) if now.shape == np.shape(then) else 1.0
                if not off <= TOLERANCE:
                    return model, off
        return None


def _outputs(
    models: list[Model], preparation: Preparation, values: list[list[Any]]
) -> list[Floats | None]:
    features = preparation.apply(pd.DataFrame(dict(zip(preparation.seen, values, strict=True))))
    return [
        None if model.learner is Learner else model.probability(model.learner.inputs(features))
        for model in models
    ]


def _made_up(feature: Feature, scale: float | None, rng: np.random.RandomState) -> list[Any]:
    """Draw values around the typical one, of which the last is missing."""
    steps: Any = rng.normal(size=ROWS - 1) * 10 ** rng.uniform(-2, 0, ROWS - 1)
    typical: Any = feature.typical
    if feature.kind == "number":
        return [*((typical or 0) + steps * (scale or 1)).tolist(), None]
    if feature.kind == "date" and typical:
        days = (steps * 365 * SECONDS_A_DAY).astype("timedelta64[s]")
        return [*(np.datetime64(typical) + days).astype(str).tolist(), None]
    levels = ["no", "yes"] if feature.kind == "flag" else feature.levels or [typical]
    return [*(levels[place] for place in rng.randint(len(levels), size=ROWS - 1)), None]
