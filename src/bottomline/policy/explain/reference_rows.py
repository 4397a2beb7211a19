"""The typical rows that an explanation compares a row with: one overall, and one for each action.

Each is made up of medians and most frequent values, so none is a training row.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import as_moments
from bottomline.data.frames import Floats, Name, Positions, is_missing, named_in
from bottomline.data.free_text import is_free_text
from bottomline.data.labels import Label
from bottomline.data.splitting import subsample
from bottomline.decisions.rules import DecisionRule
from bottomline.features.pipeline import FeaturePipeline
from bottomline.features.text import TextEncoder
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.problem import DecisionProblem

MIN_ROWS, MAX_ROWS, MAX_ACTIONS = 20, 5_000, 10
MIN_ROWS_PER_VALUE = 5


class ReferenceRow(NamedTuple):
    """The typical values of the rows that get an ``action``, or of all rows if that is None.

    None is a missing value. A column that has no typical value is not listed.
    """

    action: Label | None
    values: dict[Name, Any]


def columns_explained(
    features: FeaturePipeline, problem: DecisionProblem, frame: pd.DataFrame
) -> list[Name]:
    """Return the columns that the models or the payoffs read."""
    paid_by = sorted(named_in(frame, problem.known_payoff_columns), key=str)
    return [*dict.fromkeys([*features.input_names, *paid_by])]


def reference_rows(
    features: FeaturePipeline,
    ledger: PredictionLedger,
    rule: DecisionRule,
    frame: pd.DataFrame,
    rows: Positions,
) -> tuple[ReferenceRow, ...]:
    """Sum up a ledger's rows, which are those of ``frame`` at ``rows``."""
    problem, weights = ledger.problem, ledger.dataset.weights
    groups: dict[Label | None, Positions] = {None: (counted := np.flatnonzero(weights))}
    if 0 < len(problem.actions) <= MAX_ACTIONS:
        actions = ledger.decide(rule)[counted]
        scores = rule.scores(problem.objective, ledger.prediction)[counted]
        for code, action in enumerate(problem.actions):
            groups[action] = counted[actions == code]
            if len(groups[action]) < MIN_ROWS:  # Then it is the rows that come nearest to it.
                lead = scores[:, code] - np.delete(scores, code, axis=1).max(axis=1)
                groups[action] = counted[np.argsort(-lead, kind="stable")[:MIN_ROWS]]
    names, found = columns_explained(features, problem, frame), []
    texts = {one.name for one in features.encoders if isinstance(one, TextEncoder)}
    for name, places in groups.items():
        sample = subsample(MAX_ROWS, places, 0)
        cells = frame.iloc[rows[sample]][[one for one in names if one not in texts]]
        values = {
            column: value
            for column, own in cells.items()
            for value in _typical(own, weights[sample])
        }
        found.append(ReferenceRow(name, by_encoders(features).values | values))
    return tuple(found)


def by_encoders(features: FeaturePipeline) -> ReferenceRow:
    """Return the typical row as the encoders have it, which is all that an old policy has."""
    values = {one.name: one.reference_value for one in features.encoders}
    return ReferenceRow(None, {name: one for name, one in values.items() if one is not None})


def with_references(frame: pd.DataFrame, references: Sequence[ReferenceRow]) -> pd.DataFrame:
    """Return the rows followed by the references. A value that one lacks is the first row's."""
    columns = {name: extended(values, references) for name, values in frame.items()}
    return pd.DataFrame(columns, pd.RangeIndex(len(frame) + len(references)))


def _typical(values: pd.Series, weights: Floats) -> list[Any]:
    """Return the median or the most frequent value as JSON holds it, unless there is neither."""
    missing = np.asarray(is_missing(values))
    if weights @ missing > weights.sum() / 2:
        return [None]
    known, weights, kind = values[~missing], weights[~missing], kind_of(values)
    if values.dtype != "category" and kind in ("number", "boolean", "date", "duration"):
        known = as_moments(known) if kind == "date" else known
        order = known.argsort(kind="stable").to_numpy()
        middle = order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]
        (median,) = known.iloc[[middle]].tolist()
        if kind in ("date", "duration"):
            return [str(median)]
        return [median if isinstance(median, int) else float(median)] * (abs(median) < np.inf)
    labels = [one if isinstance(one, Label) else None for one in known.tolist()]
    totals = pd.Series(weights).groupby(pd.Series(labels, dtype=object), sort=False)
    # A value of only a few rows could tell who they are.
    if len(common := totals.sum()[totals.size() >= MIN_ROWS_PER_VALUE]):
        return [max(common.index.tolist(), key=lambda one: (common[one], str(one)))]
    return [""] * (kind == "text" and is_free_text(values))


def extended(values: pd.Series, references: Sequence[ReferenceRow]) -> pd.Series:
    """Return a column with the references' values, in its own type wherever that can hold them."""
    added = [one.values.get(values.name, values.iloc[0]) for one in references]
    extra = pd.Series(added, dtype=object)
    if values.dtype == "category":
        new = extra[extra.notna() & ~extra.isin(values.cat.categories)].unique().tolist()
        values = values.cat.add_categories(new)
    elif values.dtype.kind == "M":
        extra = pd.to_datetime(extra, utc=True, format="mixed").dt.tz_convert(values.dt.tz)
    elif values.dtype.kind == "m":
        extra = pd.to_timedelta(extra)
    elif values.dtype.kind in "biuf":
        numbers = extra.astype(np.float64)
        is_whole = numbers.between(-1, 1) if values.dtype.kind == "b" else numbers.abs() < 2**53
        if values.dtype.kind == "f" or not (is_whole & (numbers % 1 == 0)).all():
            return pd.concat([values.astype(np.float64), numbers], ignore_index=True)
        values = values if values.dtype.kind == "b" else values.astype(_widest(values))
    else:
        extra = extra.where(extra.notna(), np.nan)
        values = values if pd.api.types.is_string_dtype(values.dtype) else values.astype(object)
    return pd.concat([values, extra.astype(values.dtype)], ignore_index=True)


def _widest(values: pd.Series) -> str:
    return "Int64" if values.hasnans else "int64"
