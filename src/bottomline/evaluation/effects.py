"""Which columns move the probabilities, by the SHAP values of the learners that have their own."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.evaluation.bands import Bands
from bottomline.evaluation.books import Books

# A row's exact SHAP values take as long as some hundreds of predictions.
MOST_ROWS = 400
FEWEST_ROWS_A_BAND = 5


def feature_effects(books: Books) -> dict[str, Any] | None:
    """Return each column's mean effect on the log-odds, largest first, from a sample of rows."""
    preparation, weights = books.policy.preparation, books.cases.weights
    rows = np.flatnonzero(weights)
    if len(rows) > MOST_ROWS:
        rows = np.random.default_rng(0).choice(len(weights), MOST_ROWS, p=weights / weights.sum())
        weights = np.ones(len(weights))  # They were drawn by weight.
    frame, weights = books.prospects.frame.iloc[rows], weights[rows]
    values, share = books.policy.blend.contributions(preparation.apply(frame))
    if not share:
        return None
    places = {name: place for place, name in enumerate(preparation.seen)}
    by_feature = np.zeros((*values.shape[:2], len(places)))
    np.add.at(by_feature.T, [places[name] for name in preparation.sources], values.T)
    sizes = np.average(np.abs(by_feature).mean(axis=1), axis=0, weights=weights)
    features = [
        {"column": str(name), "effect": float(sizes[place])}
        | _extremes(frame[name], by_feature[:, :, place], weights)
        for place, name in sorted(enumerate(preparation.seen), key=lambda one: -sizes[one[0]])
    ]
    return {"rows": len(rows), "share_of_policy": share, "features": features}


def _extremes(values: pd.Series, effects: Floats, weights: Floats) -> dict[str, str | None]:
    """Name the bands of a column that most raise and lower the positive label's odds."""
    codes, names = Bands.of_values(values)
    means = {
        names[band]: np.average(effects[codes == band, 0], weights=weights[codes == band])
        for band in np.flatnonzero(np.bincount(codes) >= FEWEST_ROWS_A_BAND)
    }
    ranked = sorted(means, key=means.__getitem__)
    if effects.shape[1] > 1 or not ranked or means[ranked[0]] == means[ranked[-1]]:
        return {"raises": None, "lowers": None}
    return {"raises": ranked[-1], "lowers": ranked[0]}
