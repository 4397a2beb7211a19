"""An estimator that a user has already fitted, as a policy's one model."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, are_positions, column
from bottomline.data.labels import Label, Labels, index_of
from bottomline.data.spelling import name_key
from bottomline.errors import InputError, listing
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import adapted, check_suits_outcome, takes_new_categories
from bottomline.models.learners.base import Learner, Model
from bottomline.models.learners.layout import Layout
from bottomline.models.learners.rows import TrainingSet


def fitted_model(
    estimator: Any, names: Sequence[Name], dataset: Dataset, labels: Labels, *, plain_names: bool
) -> tuple[FeaturePipeline, Model]:
    """Return a copy of a fitted estimator, and the features that hand it the named columns.

    A booster on numbers alone is kept in its library's own format, and anything else is pickled.
    """
    frame, estimator = dataset.frame, copy.deepcopy(estimator)
    learner, features = adapted(estimator), features_as_fitted(estimator, names, frame)
    inputs = (features := replace(features, plain_names=plain_names)).transform(frame)
    classes = _classes_for(estimator, labels) if labels.classes else []
    layout = Layout(dict(zip(labels.outcomes, (0, 1) if classes is None else classes, strict=True)))
    trained_on = TrainingSet(None, None, None, layout)
    model = replace(Learner.to_model(learner, estimator, trained_on), fitted=for_frames(estimator))
    with explaining_failure(estimator, names):
        probability = model.outputs(inputs)
    if model.columns and not (np.abs(probability - 0.5) <= 0.5 + 1e-6).all():
        raise InputError(
            "The model's predict_proba gives values that are not probabilities. Put its scores in "
            "a column of X, and pass that column's name."
        )
    with suppress(Exception):  # A library refuses columns that are not numbers in its own way.
        native = learner.to_model(estimator, trained_on)
        are_numbers = all(one.kind in "biuf" for one in pd.DataFrame(inputs).dtypes)
        if are_numbers and native.learner is not Learner:
            natively = native.library_outputs(inputs)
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
