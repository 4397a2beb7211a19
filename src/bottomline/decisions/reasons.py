"""Why a row got its probability."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats
from bottomline.data.probabilities import by_outcome
from bottomline.models.blend import Blend
from bottomline.models.preparation import Preparation


def top_reasons(
    preparation: Preparation, blend: Blend, frame: pd.DataFrame, towards: Codes, count: int
) -> dict[str, Any]:
    """Name the columns, and their values, that do most to make the outcome ``towards`` likely.

    A column's part is how much less likely that outcome is with a typical value in its place.
    """
    rows, features = np.arange(len(frame)), preparation.features

    def chance(changed: pd.DataFrame) -> Floats:
        return by_outcome(blend.probability(preparation.apply(changed)))[rows, towards]

    plain, parts = chance(frame), np.zeros((len(frame), len(features)))
    for place, feature in enumerate(features):
        changed = frame.copy(deep=False)
        changed[feature.name] = feature.typical
        parts[:, place] = plain - chance(changed)
    order, reasons = np.argsort(-parts, axis=1, kind="stable"), {}
    for rank in range(count):
        words = pd.Series(None, frame.index, dtype="str")
        for place, feature in enumerate(features if rank < len(features) else []):
            chosen = (order[:, rank] == place) & (parts[:, place] > 0)
            values = (
                frame[feature.name][chosen].astype("str").str.removesuffix(".0").fillna("empty")
            )
            words[chosen] = (f"{feature.name} is " + values).to_numpy()
        reasons[f"reason_{rank + 1}"] = words.array
    return reasons
