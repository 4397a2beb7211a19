"""How much a predictor relies on each input column."""

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name
from bottomline.data.splitting import subsample
from bottomline.models.ensemble import Predictor

ROWS_FOR_IMPORTANCES = 500


def permutation_importances(predictor: Predictor, dataset: Dataset) -> Floats:
    """Return each input column's share of how far the probabilities move when one is shuffled."""
    sample = dataset.take(subsample(ROWS_FOR_IMPORTANCES, np.flatnonzero(dataset.weights), 0))
    is_raw = dataset.is_numeric or dataset.treatment
    predict = predictor.predict_raw if is_raw else predictor.predict
    plain = predict(sample.frame)
    shuffled = np.random.default_rng(0).permutation(len(sample))
    moves, derived = dict.fromkeys(predictor.features.columns, 0.0), predictor.features.derived
    together: dict[Name, list[Name]] = {}
    for name in predictor.features.input_names:  # An entity answers for the features of its past.
        together.setdefault(derived[name].entity if name in derived else name, []).append(name)
    for name, own in together.items():
        changed = sample.frame.copy(deep=False)
        for one in own:
            changed[one] = changed[one].array[shuffled]
        moves[name] = float(np.sum(np.abs(predict(changed) - plain).T @ sample.weights))
    return np.array([*moves.values()]) / (sum(moves.values()) or 1)
