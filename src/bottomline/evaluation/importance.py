"""Which columns move the probabilities, by the SHAP values of the learners that have their own."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.evaluation.bins import Bins
from bottomline.evaluation.decisions import Evaluation
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.text import TextEncoder, texts_of

# A row's exact SHAP values take as long as some hundreds of predictions.
MAX_ROWS = 400
MIN_ROWS_PER_BIN = 5


def feature_effects(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return each column's mean effect on the log-odds, largest first, from a sample of rows."""
    features, weights = evaluation.policy.predictor.features, evaluation.dataset.weights
    rows = np.flatnonzero(weights)
    if len(rows) > MAX_ROWS:
        rows = np.random.default_rng(0).choice(len(weights), MAX_ROWS, p=weights / weights.sum())
        weights = np.ones(len(weights))  # They were drawn by weight.
    frame, weights = evaluation.ledger.prediction.frame.iloc[rows], weights[rows]
    values, share = evaluation.policy.predictor.ensemble.contributions(features.transform(frame))
    if not share:
        return None
    places = {name: place for place, name in enumerate(features.input_names)}
    by_feature = np.zeros((*values.shape[:2], len(places)))
    np.add.at(by_feature.T, [places[name] for name in features.sources], values.T)
    sizes = np.average(np.abs(by_feature).mean(axis=1), axis=0, weights=weights)
    effects = [
        {"column": str(encoder.name), "effect": float(sizes[place])}
        | _extremes(encoder, frame[encoder.name], by_feature[:, :, place], weights)
        for place, encoder in sorted(enumerate(features.encoders), key=lambda one: -sizes[one[0]])
    ]
    return {"rows": len(rows), "share_of_policy": share, "features": effects}


def _extremes(
    encoder: ColumnEncoder, values: pd.Series, effects: Floats, weights: Floats
) -> dict[str, str | None]:
    """Name the bins, or the words, that most raise and lower the positive label's odds."""
    if isinstance(encoder, TextEncoder):
        texts, is_binary = texts_of(values), effects.shape[1] == 1
        raises, lowers = (encoder.quote(texts, code) if is_binary else None for code in (1, 0))
        return {"raises": raises, "lowers": lowers}
    codes, names = Bins.of_values(values)
    means = {
        names[place]: np.average(effects[codes == place, 0], weights=weights[codes == place])
        for place in np.flatnonzero(np.bincount(codes) >= MIN_ROWS_PER_BIN)
    }
    ranked = sorted(means, key=means.__getitem__)
    if effects.shape[1] > 1 or not ranked or means[ranked[0]] == means[ranked[-1]]:
        return {"raises": None, "lowers": None}
    return {"raises": ranked[-1], "lowers": ranked[0]}
