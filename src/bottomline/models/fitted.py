"""What a user already has, as a policy's one model: a fitted estimator, or a column of scores."""

import copy
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, logit, ndtri
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bottomline.data.columns import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Name, amounts, are_positions, column
from bottomline.data.labels import Label, Labels, index_of
from bottomline.data.spelling import name_key
from bottomline.errors import InputError, listing
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import adapted, check_suits_outcome, takes_new_categories
from bottomline.models.learners.base import Learner, Model
from bottomline.models.learners.layout import Layout
from bottomline.models.learners.rows import TrainingSet, as_matrix

# A score's curve is stored at so many quantiles. It bends once for so many rows of the rarer label.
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


def fitted_model(
    estimator: Any, names: Sequence[Name], dataset: Dataset, labels: Labels
) -> tuple[FeaturePipeline, Model]:
    """Return a copy of a fitted estimator, and the features that hand it the named columns.

    A booster on numbers alone is kept in its library's own format, and anything else is pickled.
    """
    frame, estimator = dataset.frame, copy.deepcopy(estimator)
    learner, features = adapted(estimator), features_as_fitted(estimator, names, frame)
    inputs = features.transform(frame)
    classes = [] if dataset.is_numeric else _classes_for(estimator, labels)
    layout = Layout(dict(zip(labels.outcomes, (0, 1) if classes is None else classes, strict=True)))
    trained_on = TrainingSet(None, None, None, layout)
    model = replace(Learner.to_model(learner, estimator, trained_on), fitted=for_frames(estimator))
    with explaining_failure(estimator, names):
        probability = model.outputs(inputs)
    if not dataset.is_numeric and not (np.abs(probability - 0.5) <= 0.5 + 1e-6).all():
        raise InputError(
            "The model's predict_proba gives values that are not probabilities. Put its scores in "
            "a column of X, and pass that column's name."
        )
    with suppress(Exception):  # A library refuses columns that are not numbers in its own way.
        native = learner.to_model(estimator, trained_on)
        is_numeric = all(one.kind in "biuf" for one in pd.DataFrame(inputs).dtypes)
        if is_numeric and native.learner is not Learner:
            natively = native.outputs(native.learner.inputs(inputs))
            model = native if np.allclose(natively, probability, atol=1e-6) else model
    if classes is None and np.corrcoef(probability[:, 1], dataset.positive)[0, 1] < 0:
        model = replace(model, columns=model.columns[::-1])
    return features, model


def features_as_fitted(
    estimator: Any, names: Sequence[Name], frame: pd.DataFrame
) -> FeaturePipeline:
    """Return the features that hand a model the named columns, in the form that it knows."""
    categories = adapted(estimator).pandas_categories(estimator)
    keeps_new = takes_new_categories(estimator)
    encoders = [
        _unchanged(name, column(frame, name, "The model"), categories.get(place), keeps_new)
        for place, name in enumerate(names)
    ]
    return FeaturePipeline(frame.columns.tolist(), encoders)


def feature_names(estimator: Any) -> list[str] | None:
    """Return the names of the columns that a model was fitted on, if it was given any."""
    found = getattr(estimator, "feature_names_in_", getattr(estimator, "feature_names_", None))
    names = [] if found is None else [*map(str, found)]
    # The boosters number the columns of an array.
    numbers = [name.removeprefix("Column_") for name in names]
    return None if numbers == [*map(str, range(len(names)))] else names


def named_like(estimator: Any, frame: pd.DataFrame, *, numeric: bool) -> pd.DataFrame:
    """Check that a model suits the outcome, and give an array's columns the model's names."""
    if numeric:
        check_suits_outcome(estimator, numeric=True)
    elif isinstance(estimator, type) or not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"`model` is a {type(estimator).__name__}, which has no predict_proba. Pass a fitted "
            "classifier, or put its scores in a column of X and pass that column's name. For a "
            "regressor, give a `scoring` for a numeric outcome."
        )
    names = feature_names(estimator)
    is_array = are_positions(frame.columns.tolist()) and len(names or ()) == frame.shape[1]
    return frame.set_axis(names, axis="columns") if is_array else frame


def input_columns(estimator: Any, frame: pd.DataFrame) -> list[Name]:
    """Return the columns that a model reads, in its order. Without names, it reads them all."""
    if (names := feature_names(estimator)) is None or are_positions(frame.columns.tolist()):
        return frame.columns.tolist()
    spelled = {name_key(name): name for name in frame.columns}  # LightGBM writes _ for a space.
    return [name if name in frame else spelled.get(name_key(name), name) for name in names]


def for_frames(estimator: Any) -> Any:
    """Return a model that takes a frame, even if it was fitted on an array."""
    is_unnamed = hasattr(estimator, "n_features_in_") and feature_names(estimator) is None
    if is_unnamed and isinstance(estimator, BaseEstimator):
        return make_pipeline(FunctionTransformer(np.asarray), estimator)
    return estimator


@contextmanager
def explaining_failure(estimator: Any, names: Sequence[Name]) -> Iterator[None]:
    """Turn whatever a user's model raises into an error that says which columns it was given."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = " ".join(str(error).partition("Stack trace:")[0].split())[:300].rstrip(".")
        raise InputError(
            f"{type(estimator).__name__} cannot predict from the columns {listing(names, 8)}: "
            f"{said}. Pass a fitted model, and its columns in the form that it was fitted on."
        ) from error


def _unchanged(
    name: Name, values: pd.Series, own: list[Any] | None, keeps_new: bool
) -> ColumnEncoder:
    """Return an encoder that hands a column on as it is, or as pandas categories again.

    ``own`` has the model's categories, if it is known to need the column in that form.
    """
    levels = own or (values.cat.categories.tolist() if values.dtype == "category" else [])
    known = values.dropna().sort_values() if values.dtype.kind in "biuf" else values.dropna()
    typical = None
    if len(known) and values.dtype.kind in "biuf":
        typical = known.tolist()[len(known) // 2]
    elif len(known) and (levels or kind_of(values) == "text"):
        typical = known.mode().tolist()[0]
    if (own is not None or levels) and all(isinstance(one, Label) for one in levels):
        return ColumnEncoder(
            name, "pandas_category", levels, reference_value=typical, keeps_new=keeps_new
        )
    return ColumnEncoder(
        name, "as_is", reference_value=typical if isinstance(typical, Label) else None
    )


def _classes_for(estimator: Any, labels: Labels) -> list[Any] | None:
    """Return the model's class for each outcome, or None if it has 0 and 1 for two other labels."""
    classes = np.asarray(getattr(estimator, "classes_", labels.classes)).tolist()
    places = [place for one in labels.outcomes if (place := index_of(one, classes)) is not None]
    if classes == [0, 1] and labels.positive is not None and [*labels.classes] != classes:
        return None
    if len(places) == len(classes) == len(labels.classes):
        return [classes[place] for place in places]
    raise InputError(
        f"The model's classes are {listing(classes)}, but the labels in y are "
        f"{listing(labels.classes)}. Pass y in the model's own labels, with rows of each."
    )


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
