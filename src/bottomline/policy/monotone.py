"""Monotone constraints: reading them, and checking on a grid that a predictor keeps to them."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, Positions, column, numbers
from bottomline.data.splitting import subsample
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.score_column import ScoreColumn
from bottomline.policy.problem import DecisionProblem
from bottomline.tasks.predictor import Predictor

# 1 if the prediction may only rise with a column, and -1 if it may only fall. That is the positive
# label's probability, or a number's forecast and all its quantiles.
Directions = dict[Name, int]

WORDS = {"increasing": 1, "decreasing": -1}
GRID_ROWS, GRID_POINTS = 200, 33
# Models add up their trees in float32.
TOLERANCE = 1e-6
# A curve that moves less than FLAT is suspect if the rows go against it by CLEAR standard errors.
FLAT, CLEAR = 0.02, 4


class ResponseCurve(NamedTuple):
    """The mean prediction of some rows as one column takes each of its ``values``.

    ``violations`` counts those of the rows whose own prediction ever goes the wrong way.
    """

    values: pd.Series
    mean: Floats
    rows: int
    violations: int


def read_directions(given: Any, dataset: Dataset, problem: DecisionProblem) -> Directions:
    """Check the argument ``monotone``, and return it without the columns that it leaves free."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"`monotone` is {given!r}. Give each column's direction: {{'debt': 1}}.")
    directions: Directions = {}
    for name, value in (given or {}).items():
        column(dataset.frame, name, "`monotone`")
        direction = WORDS.get(value) if isinstance(value, str) else value
        if isinstance(direction, bool) or direction not in (1, -1, 0):
            raise InputError(
                f"`monotone` gives {name!r} the direction {value!r}. Give 1 if the "
                "prediction may only rise with it, or -1 if it may only fall."
            )
        if direction and name in dataset.roles.hidden:
            raise InputError(f"No model reads {name!r}, so take it out of `monotone`.")
        directions |= {name: int(direction)} if direction else {}
    if directions:
        problem.task.check_monotone("`monotone`")
        if problem.labels.assumed:
            problem.labels.require_positive("`monotone`")
    return directions


def check_ordered(directions: Directions, features: FeaturePipeline, frame: pd.DataFrame) -> None:
    """Stop on a constrained column that the models do not get as numbers that rise with it."""
    measured_to = {one.reference_date for one in features.encoders}
    for encoder in (one for one in features.encoders if one.name in directions):
        is_raw = encoder.kind in ("as_is", "pandas_category")
        is_number = not is_raw or kind_of(frame[encoder.name]) in ("number", "boolean")
        if not (encoder.is_one_number and is_number) or encoder.name in measured_to:
            raise InputError(
                f"A monotone constraint cannot hold on {encoder.name!r}, which is a category, a "
                "text or a date. Convert the column to a number, or leave it unconstrained."
            )


def response_curves(
    predictor: Predictor, dataset: Dataset, directions: Directions
) -> dict[Name, ResponseCurve]:
    """Move each constrained column over its range in a sample of rows, and keep the rest fixed."""
    frame, curves = dataset.frame, {}
    sample = subsample(GRID_ROWS, np.flatnonzero(dataset.weights), 0)
    for encoder in (one for one in predictor.features.encoders if one.name in directions):
        order = numbers(pd.Series(encoder.transform(frame)[0]))
        known = np.flatnonzero(np.isfinite(order) & frame[encoder.name].notna().to_numpy())
        if (model := predictor.ensemble.models[0]).learner is ScoreColumn:
            # A score's special codes have their own rates, as missing values do.
            known = known[~np.isin(order[known], [code for code, _ in model.fitted["codes"]])]
        if not len(known):
            continue
        values = frame[encoder.name].iloc[known[_grid(order[known])]]
        grid = _with_each(frame.iloc[sample], values, predictor.features)
        found = predictor.calibrator.monotone_values(predictor.predict(grid))
        found = found.reshape(len(values), len(sample))
        is_wrong = directions[encoder.name] * np.diff(found, axis=0) < -TOLERANCE * _unit(dataset)
        mean = np.average(found, axis=1, weights=dataset.weights[sample])
        curves[encoder.name] = ResponseCurve(
            values, mean, len(sample), int(is_wrong.any(axis=0).sum())
        )
    return curves


def verify(predictor: Predictor, dataset: Dataset, directions: Directions) -> None:
    """Stop if the calibrated prediction goes against a constraint anywhere on the grid."""
    word, asked = ("forecast", "") if dataset.is_numeric else ("probability", " and `positive`")
    for name, curve in response_curves(predictor, dataset, directions).items():
        if curve.violations:
            raise InputError(
                f"The model is not monotone in {name!r}: as it rises, the {word} "
                f"{'falls' if directions[name] > 0 else 'rises'} somewhere for {curve.violations} "
                f"of {curve.rows} rows. Check the direction{asked}, and that the model is "
                "trained under that constraint. Or take the column out of `monotone`."
            )
        is_flat = np.ptp(curve.mean) < FLAT * _unit(dataset)
        if is_flat and _trend(dataset, name) * directions[name] < -CLEAR:
            warnings.warn(
                f"The outcome goes against the monotone constraint on {name!r}, so the models "
                f"ignore that column. Check its direction{asked}.",
                stacklevel=2,
            )


def _unit(dataset: Dataset) -> float:
    """Return the size against which a change in the prediction is small or large."""
    return float(np.nanstd(dataset.outcomes)) if dataset.is_numeric else 1.0


def _trend(dataset: Dataset, name: Name) -> float:
    """Return a column's rank correlation with the outcome, in standard errors."""
    ranks = dataset.frame[name].rank().to_numpy(float, na_value=np.nan)
    outcomes = pd.Series(dataset.outcomes).rank().to_numpy()
    known = ~np.isnan(ranks + outcomes)
    with np.errstate(all="ignore"):
        return float(np.corrcoef(ranks[known], outcomes[known])[0, 1] * known.sum() ** 0.5)


def _grid(values: Floats) -> Positions:
    """Return the places of some rising values: quantiles of the rows, and of the distinct ones."""
    distinct, first = np.unique(values, return_index=True)
    levels = np.linspace(0, 1, GRID_POINTS)
    points = [np.quantile(one, levels, method="nearest") for one in (values, distinct)]
    return np.asarray(first[np.isin(distinct, points)])


def _with_each(rows: pd.DataFrame, values: pd.Series, features: FeaturePipeline) -> pd.DataFrame:
    """Repeat the rows for each value. A feature that is in proportion to the column follows it."""
    grid = rows[features.input_names].iloc[np.tile(np.arange(len(rows)), len(values))]
    grid = grid.reset_index(drop=True)
    before, grid[values.name] = grid[values.name], values.repeat(len(rows)).array
    for name, feature in features.derived.items():
        if feature.rises_with == values.name and name in grid:
            grid[name] *= numbers(grid[values.name]) / numbers(before.where(before != 0))
    return grid
