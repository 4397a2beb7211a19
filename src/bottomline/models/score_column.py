"""A column of scores or forecasts that a user already has, as a policy's one model."""

import json
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Name, Positions, amounts
from bottomline.data.labels import Labels
from bottomline.errors import InputError
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.doubly_robust import DoublyRobustEffects
from bottomline.models.learners.base import Learner, Model
from bottomline.models.learners.rows import as_matrix

# A score's curve is stored at KNOTS quantiles, and bends once per ROWS_PER_BEND of the rarer label.
KNOTS, ROWS_PER_BEND, MAX_BENDS = 257, 100, 5
MIN_ROWS_PER_CODE = 20


class ScoreColumn(Learner):
    """A monotone curve from a score to log-odds, or in an experiment any curve to the effects.

    Missing values and codes have their own.
    """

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
        """Return the effects or else, as the column then holds a forecast, its own values."""
        if "effects" not in fitted:
            return inputs[:, 0]
        effects = np.array(fitted["effects"])
        lower, upper, share = _places(inputs[:, 0], fitted)
        return effects[lower] + share[:, None, None] * (effects[upper] - effects[lower])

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


def score_features(name: Name, dataset: Dataset, labels: Labels) -> FeaturePipeline:
    """Check a score column, and return the features that consist of it."""
    if dataset.is_numeric and not dataset.treatment:
        scores = amounts(dataset.frame[name])
    elif labels.positive is None and not dataset.treatment:
        raise InputError(
            f"One score cannot tell {len(labels.classes)} labels apart. Pass a fitted classifier."
        )
    else:
        scores, _, known = _scores_in(name, dataset)
        if len(np.unique(scores := scores[known])) < 2 or not np.ptp(dataset.outcomes[known]):
            raise InputError(
                f"Column {name!r} cannot rank the rows: it needs two or more different scores, and "
                "scores for both labels. Name the column that holds the score."
            )
    encoder = ColumnEncoder(name, "number", reference_value=float(np.median(scores)))
    return FeaturePipeline(dataset.frame.columns.tolist(), [encoder])


def score_model(name: Name, dataset: Dataset) -> Model:
    """Learn what each value of a score column stands for, and in which direction."""
    if dataset.treatment:
        return Model(ScoreColumn, _effect_curves(name, dataset), ())
    if dataset.is_numeric:
        forecasts = amounts(dataset.frame[name])
        return Model(ScoreColumn, {"scores": [forecasts.min(), forecasts.max()], "codes": []}, ())
    scores, codes, known = _scores_in(name, dataset)
    weights = dataset.weights / dataset.weights.mean()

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
    return Model(ScoreColumn, curve, (0, 1))


def _scores_in(name: Name, dataset: Dataset) -> tuple[Floats, list[float], Flags]:
    """Return a column's scores and its special codes, and mark the rows with an ordinary one."""
    (scores,) = ColumnEncoder(name, "number").transform(dataset.frame)
    codes = _special_codes(scores)
    return scores, codes, ~np.isnan(scores) & ~np.isin(scores, codes) & (dataset.weights > 0)


def _effect_curves(name: Name, dataset: Dataset) -> dict[str, Any]:
    """Fit a few straight pieces to each action's doubly robust effects, by least squares.

    They may go both ways, as an offer often works best on those of a middling risk. The ``effects``
    are those at each knot, then of each code, and last of a missing score.
    """
    scores, codes, known = _scores_in(name, dataset)
    knots = np.unique(np.quantile(scores[known], np.linspace(0, 1, KNOTS)))
    curve: dict[str, Any] = {"scores": knots.tolist(), "codes": [[one, None] for one in codes]}
    lower, upper, share = _places(scores, curve)
    ranks = np.sort(scores[known]).searchsorted(knots) / known.sum()
    # The score itself, without its outliers, and then one to four pieces of its rank.
    bases = [knots.clip(*np.quantile(knots, [0.01, 0.99]))[:, None]]
    for edges in (np.linspace(0, 1, count + 1) for count in range(1, MAX_BENDS)):
        bases.append(ranks[:, None].clip(edges[:-1], edges[1:]))
    # A rare kind of score has too few rows for an effect of its own, and gets a typical score's.
    sizes = np.bincount(lower, minlength=len(knots) + len(codes) + 1)[len(knots) :]
    others = np.eye(len(sizes))[:, sizes >= ROWS_PER_BEND]
    target, effects = DoublyRobustEffects.of(dataset), []
    for action in range(target.values.shape[1]):
        weights, fits = target.weights[:, action] * dataset.weights, []
        roots, rows = np.sqrt(weights)[:, None], weights.sum() ** 2 / (weights @ weights or 1)
        for basis in bases:
            centred = (basis - basis.mean(axis=0)) / (np.ptp(basis) or 1)
            table = np.c_[np.ones(len(knots) + len(sizes)), block_diag(centred, others)]
            design = table[lower] + share[:, None] * (table[upper] - table[lower])
            line = np.linalg.lstsq(roots * design, roots * target.values[:, action], rcond=None)[0]
            error = np.sum((roots * (design @ line - target.values[:, action])) ** 2)
            # Akaike's criterion, doubled, as the best of several fits is partly luck.
            fits.append((rows * np.log(error or 1) + 4 * basis.shape[1], table @ line))
        effects.append(min(fits, key=lambda fit: fit[0])[1])
    return curve | {"effects": np.stack(effects, axis=1).tolist()}


def _places(scores: Floats, curve: Any) -> tuple[Positions, Positions, Floats]:
    """Return the two effects that each score lies between, and its share of the way."""
    count = len(curve["scores"])
    places = np.interp(scores, curve["scores"], np.arange(count))
    for place, (code, _) in enumerate(curve["codes"], count):
        places[scores == code] = place
    places[np.isnan(scores)] = count + len(curve["codes"])
    return np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp), places % 1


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
