"""Preparing the training rows so that no feature has read the outcome of a row that it is for."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions
from bottomline.data.splitting import Fold
from bottomline.features.encoders import ColumnEncoder
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextEncoder, TextTrainer

PARTS = 5


class CrossFitted(NamedTuple):
    """The fitted features, and the training rows as they prepare them.

    ``by_fold`` has each fold's own values for the prepared columns that read outcomes, by their
    places. None of those values depends on the outcome of any of the fold's validation rows.
    """

    features: FeaturePipeline
    prepared: Any
    by_fold: list[dict[int, Floats]]


def cross_fit(features: FeaturePipeline, dataset: Dataset, folds: Sequence[Fold]) -> CrossFitted:
    """Fit the models of the text columns, on all rows and inside each fold."""
    every, parts = np.arange(len(dataset)), parts_of(dataset, folds)
    encoders: list[ColumnEncoder] = []
    arrays: list[Any] = []
    by_fold: list[dict[int, Floats]] = [{} for _ in folds]
    for given in features.encoders:
        encoder = replace(given, model=None) if isinstance(given, TextEncoder) else given
        arrays += encoder.transform(dataset.frame)
        if (
            isinstance(encoder, TextEncoder)
            and (text := TextTrainer(dataset, encoder.name, encoder.seconds_per_model)).words
        ):
            encoder = replace(encoder, model=text.model(every))
            for fold, columns in zip(folds, by_fold, strict=True):
                columns.update(enumerate(encoder.filled(_in_fold(text, fold, parts)), len(arrays)))
            arrays += encoder.filled(text.cross_fitted(every, parts))
        encoders.append(encoder)
    fitted = replace(features, encoders=encoders)
    return CrossFitted(fitted, fitted.as_table(arrays), by_fold)


def within(
    seconds: float, features: FeaturePipeline, dataset: Dataset, folds: Sequence[Fold]
) -> FeaturePipeline:
    """Share out the seconds between all the models that the text columns need."""
    texts = sum(isinstance(one, TextEncoder) for one in features.encoders)
    # Folds that are also the parts share their models in pairs.
    in_folds = len(folds) * (PARTS + 1) if not _are_parts(dataset, folds) else math.comb(PARTS, 2)
    models = texts * (in_folds + (PARTS + 1) * (3 if dataset.treatment else 1))
    encoders = [
        replace(one, seconds_per_model=seconds / models) if isinstance(one, TextEncoder) else one
        for one in features.encoders
    ]
    return replace(features, encoders=encoders)


def with_columns(prepared: Any, columns: dict[int, Floats]) -> Any:
    """Return prepared rows with other values in the columns at some places."""
    if not columns:
        return prepared
    table = pd.DataFrame(prepared).copy(deep=False)
    for place, values in columns.items():
        table.isetitem(place, values)
    return table if isinstance(prepared, pd.DataFrame) else table.to_numpy()


def _in_fold(text: TextTrainer, fold: Fold, parts: Positions) -> Floats:
    trained = text.cross_fitted(fold.train, parts)
    scores = np.full((len(parts), trained.shape[1]), np.nan)
    scores[fold.train], scores[fold.validation] = trained, text.scores(fold.train, fold.validation)
    return scores


def parts_of(dataset: Dataset, folds: Sequence[Fold] = ()) -> Positions:
    """Divide the rows, with each group in one part.

    Where a few folds divide them already, those are the parts, so that the folds share most models.
    """
    if _are_parts(dataset, folds):
        validated = np.concatenate([fold.validation for fold in folds])
        sizes = [len(fold.validation) for fold in folds]
        return np.repeat(np.arange(PARTS), sizes)[np.argsort(validated)]
    groups = dataset.split_keys.groups
    units = np.arange(len(dataset)) if groups is None else groups
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % PARTS


def _are_parts(dataset: Dataset, folds: Sequence[Fold]) -> bool:
    return len(folds) == PARTS and np.array_equal(
        np.sort(np.concatenate([fold.validation for fold in folds])), np.arange(len(dataset))
    )
