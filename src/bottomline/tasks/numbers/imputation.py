"""Stand-ins for outcomes that are known only to be at least what was recorded, as demand is.

Trees give each row a centre and a spread, by the likelihood of censored rows. The shape around
them is the Kaplan-Meier curve of the held-out residuals, as in Buckley and James's method.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Positions
from bottomline.data.numeric_labels import STRAY, PowerTransform
from bottomline.data.observed import Observed
from bottomline.data.splitting import subsample
from bottomline.decisions.predictions.distributions import LEVELS, CalibratedDistribution, Shape
from bottomline.errors import InputError
from bottomline.features.cross_fitting import parts_of
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models import small_trees
from bottomline.models.learners.rows import FeatureMatrix, beside
from bottomline.tasks.numbers.calibration import (
    CURVES,
    GOLDEN_RATIO,
    POINT_MASS,
    bounds_of,
    knots_of,
)
from bottomline.tasks.numbers.kaplan_meier import KaplanMeier
from bottomline.tasks.numbers.stock import given_stock
from bottomline.tasks.numbers.tobit import Tobit

PARTS, MIN_COMPLETE = 3, 10
# A censored row's mean is that of these quantiles of what lies above its sales.
MEAN_LEVELS = (np.arange(12) + 0.5) / 12
# The trees learn from a sample of at most this number of cells.
MAX_CELLS = 1_000_000
ROWS_PER_SHAPE = 3_000
# Zeros are a count like any other, unless there are this many of them for each 1.
ZEROS_PER_ONE = 5


def evenly_spread(count: int) -> Floats:
    """Return levels that cover 0 to 1 evenly in any stretch of rows, unrelated to their jitter."""
    return (0.5 + np.arange(count) * 2**0.5) % 1


def unrounded(observed: Observed) -> Floats:
    """Return values that round to the recorded counts. A censored one is the lowest of those."""
    jitter = np.arange(len(observed.recorded)) * GOLDEN_RATIO % 1
    return np.nan_to_num(observed.recorded) - 0.5 + jitter * ~observed.censored


def imputed(
    dataset: Dataset,
    features: FeaturePipeline,
    transform: PowerTransform,
    raw: Floats | None = None,
    ends_at: float = math.inf,
) -> Dataset:
    """Give each censored row a draw above its sales, and its mean there on the models' scale.

    ``raw`` are any held-out predictions on that scale. No draw depends on a seed.
    """
    if not (observed := dataset.observed) or not (censored := observed.censored).any():
        return dataset
    if np.count_nonzero(dataset.weights[observed.complete]) < MIN_COMPLETE:
        return dataset
    inputs, parts = _inputs(dataset, features), parts_of(dataset) % PARTS
    inputs = inputs if raw is None else beside(inputs, raw)
    forecasts = None if raw is None else transform.inverse(raw)
    above = _uncensored(inputs, observed, dataset.weights, parts, forecasts, ends_at)[censored]
    values = above.at_least(observed.recorded[censored], [evenly_spread(len(above)), *MEAN_LEVELS])
    outcomes, means = dataset.outcomes.copy(), dataset.outcomes.copy()
    outcomes[censored] = values[0]
    means[censored] = transform.inverse(transform.forward(values[1:]).mean(axis=0))
    return replace(dataset, outcomes=outcomes, observed=replace(observed, means=means))


def check_some_are_complete(dataset: Dataset) -> None:
    """Stop if so many rows are censored that nothing shows how far the outcome goes."""
    if not (observed := dataset.observed) or not observed.censored.any():
        return
    if (count := np.count_nonzero(dataset.weights[observed.complete])) < MIN_COMPLETE:
        raise InputError(
            f"`censored` marks all but {count} of the rows, so nothing shows how high the outcome "
            "goes. It must be true only where a row sold out. If it is, stock more on some days."
        )


def _inputs(dataset: Dataset, features: FeaturePipeline) -> FeatureMatrix:
    """Return the features and the time. Only these rows are predicted, so a trend is of use."""
    frame, times = dataset.frame, dataset.split_keys.times
    if not features.are_numbers:
        features = FeaturePipeline.for_trees(frame, frame.columns.drop(features.input_names))
    prepared = features.transform_without_words(frame)
    return beside(prepared, np.zeros(len(frame)) if times is None else times - times.min())


def _uncensored(
    inputs: FeatureMatrix,
    observed: Observed,
    weights: Floats,
    parts: Positions,
    forecasts: Floats | None,
    ends_at: float,
) -> CalibratedDistribution:
    """Return each row's held-out distribution of the outcome as it would be without censoring."""
    recorded, censored, rows = np.nan_to_num(observed.recorded), observed.censored, weights > 0
    whole = bool(np.count_nonzero(recorded[rows] % 1) <= STRAY * rows.sum())
    # A row that had no stock says nothing, and only gets a distribution.
    rows &= ~(censored & (recorded == 0))
    zeros, ones = (weights @ (rows & (recorded == value)) for value in (0, 1))
    zero = np.zeros(len(recorded))
    if zeros >= max(POINT_MASS * (weights @ rows), whole * ZEROS_PER_ONE * ones):
        zero = _chance_of_zero(inputs, recorded, censored, weights * rows, parts, ends_at)
        rows = rows & (recorded != 0) if recorded[rows].any() else rows

    transform = PowerTransform.fit(recorded[rows])
    scaled = transform.forward(unrounded(observed) if whole else recorded)
    guess = np.zeros(len(recorded)) if forecasts is None else transform.forward(forecasts)
    start = CURVES["centre"](guess[rows], scaled[rows], weights[rows])(guess)
    most = min(small_trees.MAX_ROWS, MAX_CELLS // inputs.values.shape[1])
    sample = subsample(most, np.flatnonzero(rows), 0)
    centre, spread = Tobit(inputs, scaled, censored, weights, parts, sample, ends_at).fit(start)
    if observed.stock is not None:
        stock = transform.forward(observed.stock)
        centre, spread = given_stock(stock, scaled, censored, weights * rows, centre, spread)

    knots, places = knots_of(centre[rows], rows.sum() / ROWS_PER_SHAPE)
    residuals, table = ((scaled - centre) / spread)[rows], []
    for knot in range(len(knots)):
        nearness = weights[rows] * (1 - np.abs(places - knot)).clip(0)
        table.append(KaplanMeier.fit(residuals, censored[rows], nearness).quantiles(LEVELS))
    low, high = bounds_of(recorded[rows], weights[rows], whole=whole)
    is_stock = (censored & (recorded >= high)).any()
    shape = Shape(transform, knots, np.array(table), (low, np.inf if is_stock else high), whole)
    return CalibratedDistribution(shape, np.column_stack([guess, zero, centre, spread]))


def _chance_of_zero(
    inputs: FeatureMatrix,
    recorded: Floats,
    censored: Flags,
    weights: Floats,
    parts: Positions,
    ends_at: float,
) -> Floats:
    """Return each row's chance of a zero. Only rows without any sales need more than the mean."""
    is_zero = (recorded == 0) * 1.0
    odds = np.full(len(recorded), logit(np.average(is_zero, weights=weights)))
    if (censored & (recorded <= 0)).any():
        grower = small_trees.SmallTrees(*inputs, weights, parts, ends_at=ends_at)
        if fitted := grower.fit("binary", np.flatnonzero(weights), is_zero, odds, 0.0):
            odds += fitted[1]
    return expit(odds)
