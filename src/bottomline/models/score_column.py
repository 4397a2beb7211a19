"""A column of scores or forecasts that a user already has, as a policy's one model."""

import json
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Name, amounts
from bottomline.data.labels import Labels
from bottomline.errors import InputError
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners.base import Learner, Model
from bottomline.models.learners.rows import as_matrix

# A score's curve is stored at KNOTS quantiles, and bends once per ROWS_PER_BEND of the rarer label.
KNOTS, ROWS_PER_BEND, MAX_BENDS = 257, 100, 5
MIN_ROWS_PER_CODE = 20


class ScoreColumn(Learner):
    """A monotone curve from a score to log-odds. Missing values and codes have their own rates."""

    name, suffix, library = "score", ".json", "numpy"
    inputs = staticmethod(as_matrix)

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return the positive label's probability."""
        scores = inputs[:, 0]
        log_odds = np.interp(scores, fitted["scores"], fitted["log_odds"])
        for code, own in fitted["codes"]:
            log_odds[scores == code] = own
        return expit(np.where(np.isnan(scores), fitted["missing"], log_odds))

    @classmethod
    def predict_numbers(cls, fitted: Any, inputs: Any) -> Any:
        """Return the column as it is, as for a numeric outcome it holds a forecast."""
        return inputs[:, 0]

    @staticmethod
    def is_in_range(fitted: Any, scores: Floats) -> Flags:
        """Mark the scores that are on the curve, or are a known code."""
        is_code = np.isin(scores, [code for code, _ in fitted["codes"]])
        return is_code | ((scores >= fitted["scores"][0]) & (scores <= fitted["scores"][-1]))

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return json.dumps(fitted).encode()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return json.loads(contents)


def score_model(name: Name, dataset: Dataset, labels: Labels) -> tuple[FeaturePipeline, Model]:
    """Learn what probability each value of a score column stands for, and in which direction."""
    if dataset.is_numeric:
        forecasts = amounts(dataset.frame[name])
        known_range = {"scores": [forecasts.min(), forecasts.max()], "codes": []}
        encoder = ColumnEncoder(name, "number", reference_value=float(np.median(forecasts)))
        features = FeaturePipeline(dataset.frame.columns.tolist(), [encoder])
        return features, Model(ScoreColumn, known_range, ())
    if labels.positive is None:
        raise InputError(
            f"One score cannot tell {len(labels.classes)} labels apart. Pass a fitted classifier."
        )
    (scores,) = ColumnEncoder(name, "number").transform(dataset.frame)
    codes, weights = _special_codes(scores), dataset.weights / dataset.weights.mean()
    known = ~np.isnan(scores) & ~np.isin(scores, codes) & (weights > 0)
    if len(np.unique(scores[known])) < 2 or len(np.unique(dataset.outcomes[known])) < 2:
        raise InputError(
            f"Column {name!r} cannot rank the rows: it needs two or more different scores, and "
            "scores for both labels. Name the column that holds the score."
        )

    def log_odds_of(rows: Flags) -> float:
        # The base rate counts as two more rows, and so is used alone where there are none.
        prior = 2 * np.average(dataset.positive, weights=weights)
        return float(logit((weights @ (rows & dataset.positive) + prior) / (weights @ rows + 2)))

    knots, log_odds = _monotone_curve(scores[known], dataset.positive[known], weights[known])
    curve = {
        "scores": knots.tolist(),
        "log_odds": log_odds.tolist(),
        "codes": [[code, log_odds_of(scores == code)] for code in codes],
        "missing": log_odds_of(np.isnan(scores)),
    }
    model = Model(ScoreColumn, curve, (0, 1))
    encoder = ColumnEncoder(name, "number", reference_value=float(np.median(scores[known])))
    return FeaturePipeline(dataset.frame.columns.tolist(), [encoder]), model


def _special_codes(scores: Floats) -> list[float]:
    """Return the values that recur far from all others, as a bureau's -9 or 9999 for no record."""
    values, rows = np.unique(scores[~np.isnan(scores)], return_counts=True)
    low, high = np.quantile(values, [0.25, 0.75]) if len(values) else (0, 0)
    is_far = np.abs(values - (low + high) / 2) > 1.4 * (high - low)
    return values[is_far & (rows >= MIN_ROWS_PER_CODE)].tolist()


def _monotone_curve(scores: Floats, positive: Flags, weights: Floats) -> tuple[Floats, Floats]:
    """Return knots and their log-odds, which all rise or all fall.

    A score may be points, a probability or a skewed amount, so each of those scales is tried. On
    each, a few straight pieces are fitted by logistic regression.
    """
    knots = np.unique(np.quantile(scores, np.linspace(0, 1, KNOTS)))
    ordered = np.sort(scores)
    ranks = np.searchsorted(ordered, knots) + np.searchsorted(ordered, knots, side="right")
    scales = [knots, ndtri(ranks / (2 * len(scores)))]
    if knots[0] >= 0 and knots[-1] <= 1:
        scales.append(logit(knots.clip(1e-6, 1 - 1e-6)))
    bends = min(min(positive.sum(), (~positive).sum()) // ROWS_PER_BEND, MAX_BENDS)
    fits = []
    for scale in scales:
        values = np.interp(scores, knots, scale)
        edges = np.unique(np.quantile(values, np.linspace(0, 1, bends + 2)))
        at_rows, at_knots = (one[:, None].clip(edges[:-1], edges[1:]) for one in (values, scale))
        centre = at_rows.mean(axis=0)
        for unit in (values.std(), -values.std()) if len(edges) > 1 else ():
            loss, line = _rising_fit((at_rows - centre) / unit, positive, weights)
            fits.append((loss, line[0] + (at_knots - centre) / unit @ line[1:]))
    return knots, min(fits, key=lambda fit: fit[0])[1]


def _rising_fit(pieces: Floats, positive: Flags, weights: Floats) -> tuple[float, Floats]:
    """Return the log loss, and an intercept with a slope above zero for each piece."""
    design, shares = np.column_stack([np.ones(len(pieces)), pieces]), weights / weights.sum()

    def loss_and_gradient(line: Floats) -> tuple[float, Floats]:
        margin = design @ line
        loss = shares @ (np.logaddexp(0, margin) - positive * margin)
        return float(loss), (shares * (expit(margin) - positive)) @ design

    bounds = [(-20, 20), *[(0.01, 20)] * pieces.shape[1]]
    best = minimize(
        loss_and_gradient, [0, *np.ones(pieces.shape[1])], jac=True, bounds=bounds, tol=1e-12
    )
    return float(best.fun), best.x
