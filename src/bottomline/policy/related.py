"""From a search's related tables to the features that it learns from."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.confirmed import trusted
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, hashes_of
from bottomline.data.splitting import Fold, subsample
from bottomline.errors import InputError
from bottomline.features.leaks import find_leaks, find_status
from bottomline.features.related.features import AGE, RelatedFeatures
from bottomline.features.related.planning import plan
from bottomline.features.related.rows import RelatedRows
from bottomline.models.selection import useful_features
from bottomline.policy.training_data import TrainingData

ROWS_FOR_SELECTION = 30_000
# A look-up's date is left out if it is later than the decision in this share of the rows.
SHARE_LATER = 0.01


def chosen_related(
    data: TrainingData, columns: Columns, tables: Any, folds: list[Fold], *, verbose: bool
) -> RelatedRows:
    """Compute every feature of the tables for some training rows, and keep the useful ones."""
    candidates, tables = plan(columns, data.schema, data.dataset, tables, verbose=verbose)
    spec, rows = candidates.features, subsample(ROWS_FOR_SELECTION, np.arange(len(data.dataset)), 0)
    sample = data.dataset.take(rows)
    others = sample.roles.features(sample.frame)
    others = [name for name in others if name != sample.roles.time]
    sample = replace(sample, frame=candidates.joined(sample.frame))
    _check_look_ups(spec, sample)
    later = [
        one
        for one in spec.features
        if one.statistic == AGE
        and one.field
        and one.field.columns[0] not in trusted(spec.table[one.table].confirmed, "leak")
        and (sample.frame[one.name] < 0).mean() > SHARE_LATER
    ]
    usable = _distinct(sample.frame[[one.name for one in spec.features if one not in later]])
    groups = [[one for one in spec.features_through(name) if one in usable] for name in spec.table]
    folds = [Fold(*(np.flatnonzero(np.isin(rows, side)) for side in fold)) for fold in folds]
    kept = spec.only(useful_features(sample, others, groups, folds) if usable else ())
    kept = replace(
        kept, left_out=tuple((one.table, one.field.columns[0]) for one in later if one.field)
    )
    return RelatedRows.none(kept, data.schema).allowing(math.inf).adding(tables, is_final=True)


def _distinct(features: pd.DataFrame) -> set[Name]:
    """Return the columns that vary, and only the first of any that are equal."""
    firsts: dict[bytes, Name] = {}
    for name, values in features.items():
        if np.ptp(hashes := hashes_of(values)):
            firsts.setdefault(hashes.tobytes(), name)
    return {*firsts.values()}


def _check_look_ups(spec: RelatedFeatures, sample: Dataset) -> None:
    """Stop if a look-up gives the outcome away. Its values may date from after a decision."""
    doubted = {
        one.name: (one.source, one.field.columns[0])
        for one in spec.features
        if one.field
        and not spec.table[one.source].time
        and one.field.columns[0] not in trusted(spec.table[one.source].confirmed, "leak")
    }
    rows = sample.complete_rows()
    direct = [one.name for one in spec.features if one.name in doubted and one.table == one.source]
    for name in filter(None, find_leaks(rows, doubted) or [find_status(rows, direct)]):
        table, column = doubted[str(name)]
        raise InputError(
            f"The column {column!r} of the table {table!r} gives the outcome away, so it was "
            f"probably filled in after the decision. List it in `related.{table}.ignore` or, if it "
            f"is known in time, in `related.{table}.confirmed`."
        )
