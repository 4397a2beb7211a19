"""Which columns move a predictor's probabilities: for one row, and for a whole table."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import TEXT, Codes, Floats, Name
from bottomline.data.labels import by_outcome, compact
from bottomline.data.splitting import subsample
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.text import TextEncoder, texts_of
from bottomline.models.ensemble import Predictor
from bottomline.tasks.classification import Prediction
from bottomline.tasks.experiment import EffectPrediction
from bottomline.tasks.numeric import NumericPrediction

ROWS_FOR_IMPORTANCES = 500


def top_reasons(
    predictor: Predictor, prediction: Prediction, actions: Codes, count: int
) -> dict[str, Any]:
    """Name the columns, and their values, that speak most for each row's decision.

    A column's part is how much less probable the outcome is with a typical value in its place. For
    a numeric outcome, it is how much nearer the prediction then is to a typical row's. In an
    experiment, it is how much less the action then earns than the others.
    """
    frame, encoders = prediction.frame, predictor.features.encoders
    if not count or not len(frame):
        return {}
    is_binary = prediction.probability.shape[1] == 2
    outcomes = (actions != 0) * 1 if is_binary else prediction.probability.argmax(axis=1)
    if is_numeric := isinstance(prediction, NumericPrediction):
        typical = frame[:1].copy()
        for encoder in encoders:
            typical[encoder.name] = encoder.reference_value
        outcomes = (predictor.predict_raw(frame) > predictor.predict_raw(typical))[:, 0] * 1

    def probability(rows: pd.DataFrame) -> Floats:
        if isinstance(prediction, EffectPrediction):
            other = prediction.of(predictor.predict(rows), frame, prediction.matrix)
            return other.expected(actions) - np.mean(other.payoffs, axis=(1, 2))
        if is_numeric:
            return predictor.predict_raw(rows)[:, 0] * (2 * outcomes - 1)
        return by_outcome(compact(predictor.predict_raw(rows)))[np.arange(len(rows)), outcomes]

    plain, parts = probability(frame), np.zeros((len(frame), len(encoders)))
    for place, encoder in enumerate(encoders):
        changed = frame.copy(deep=False)
        changed[encoder.name] = encoder.reference_value
        parts[:, place] = plain - probability(changed)
    order, reasons = np.argsort(-parts, axis=1, kind="stable"), {}
    for rank in range(count):
        words = pd.Series(None, frame.index, dtype=TEXT)
        for place, encoder in enumerate(encoders if rank < len(encoders) else []):
            chosen = (order[:, rank] == place) & (parts[:, place] > 0)
            values = frame[encoder.name][chosen]
            if encoder.name in predictor.features.derived:
                values = values.map(_rounded).astype(TEXT).fillna("not known")
            elif values.dtype == np.float64:
                values = values.map(lambda one: float(f"{one:.15g}"))
            words[chosen] = _as_reasons(encoder, values, outcomes[chosen])
        reasons[f"reason_{rank + 1}"] = words.array
    return reasons


def _rounded(value: float) -> float:
    return float(f"{value:.4g}" if abs(value) < 1e3 else f"{value:.0f}")


def _as_reasons(encoder: ColumnEncoder, values: pd.Series, outcomes: Codes) -> Any:
    """Give each row's value. Of free text, give only words that many training rows had too."""
    if not isinstance(encoder, TextEncoder):
        spelled = values.astype(TEXT).str.removesuffix(".0").fillna("empty")
        return (f"{encoder.name} is " + spelled).to_numpy()
    return [
        f"{encoder.name} says {words}"
        if (words := encoder.quote([text], outcome))
        else f"{encoder.name} has {len(text)} characters"
        for text, outcome in zip(texts_of(values), outcomes, strict=True)
    ]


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
