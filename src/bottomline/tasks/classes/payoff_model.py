"""Estimating the payoffs that read a column which is known only after the outcome.

A payoff applies under one outcome, so it is learned from the rows that had that outcome. The
column's values there are reduced to a few scenarios, and a row's first estimate is the payoff's
mean over those. That keeps whatever the formula does with the columns that are known. What that
misses, in units of how much the scenarios disagree on the row, is a numeric outcome like any other.
The mean of its distribution, given the features, corrects the estimate.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import (
    TEXT,
    Floats,
    Name,
    Positions,
    amounts,
    check_no_missing,
    column,
    named_in,
    numbers,
)
from bottomline.decisions.predictions.base import Prediction
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners.rows import beside
from bottomline.models.records import FileReader, FileWriter, Record, Saved
from bottomline.objectives.payoffs import PayoffExpr, PayoffMatrix
from bottomline.tasks.base import HeldOut, PayoffEstimator, Task
from bottomline.tasks.numbers.calibrator import DistributionCalibrator

# A row on which the scenarios agree can still be corrected by this share of the usual error.
MIN_UNIT = 0.02
MAX_SCENARIOS = 16
CLEARLY_LESS = 0.9


@dataclass(frozen=True)
class Scenarios:
    """Typical values of columns that are known only afterwards, with their shares of the rows.

    A column's values may be ``per`` unit of a known one, as a recovery is of its loan.
    """

    columns: list[Name]
    per: list[Name | None]
    values: list[list[Any]]
    shares: list[float]

    @classmethod
    def of(cls, post_outcome: pd.DataFrame, known: pd.DataFrame, weights: Floats) -> Self:
        """Take the rows' distinct values if they are few, and otherwise those of even slices."""
        post_outcome, known = (
            pd.DataFrame({name: _typed(values) for name, values in frame.items()})
            for frame in (post_outcome, known)
        )
        per = [_scales_with(post_outcome[name], known) for name in post_outcome]
        for name, size in zip(post_outcome.columns, per, strict=True):
            if size is not None:
                post_outcome[name] /= known[size]
        group = post_outcome.groupby([*post_outcome.columns]).ngroup().to_numpy()
        if group.max() >= MAX_SCENARIOS:
            sizes = np.bincount(group, weights)
            middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
            group = (middles * MAX_SCENARIOS).astype(int)[group]
        slices = [group == number for number in np.unique(group)]
        return cls(
            post_outcome.columns.tolist(),
            per,
            [
                [_typical(post_outcome[name][rows], weights[rows]) for rows in slices]
                for name in post_outcome
            ],
            [float(weights[rows].sum() / weights.sum()) for rows in slices],
        )

    def mean_and_spread(self, expr: PayoffExpr, frame: pd.DataFrame) -> tuple[Floats, Floats]:
        """Return the mean of a payoff over the scenarios, and its standard deviation."""
        frame, tried = frame.copy(deep=False), []
        sizes = [
            None if by is None else amounts(column(frame, by, "The policy")) for by in self.per
        ]
        for scenario in zip(*self.values, strict=True):
            for name, size, value in zip(self.columns, sizes, scenario, strict=True):
                frame[name] = value if size is None else value * size
            tried.append(expr.evaluate(frame))
        pairs = [*zip(self.shares, tried, strict=True)]
        mean: Any = sum(share * payoffs for share, payoffs in pairs)
        return mean, np.sqrt(sum(share * (payoffs - mean) ** 2 for share, payoffs in pairs))


SCENARIOS = Record(Scenarios, "columns per values shares")


@dataclass(frozen=True)
class PayoffRegressor:
    """What was learned of one payoff. ``error`` is the usual error of the first estimate.

    ``sign`` is -1 if the payoff was never a gain, 1 if it was never a cost, and otherwise 0.
    """

    action: int
    outcome: int
    scenarios: Scenarios
    error: float
    sign: int
    correction: DistributionCalibrator

    @classmethod
    def fit(
        cls,
        place: tuple[int, int],
        expr: PayoffExpr,
        dataset: Dataset,
        features: Any,
        parts: Positions,
        post_outcome: list[Name],
        sizes: list[Name],
    ) -> tuple[Self, Floats]:
        """Learn a payoff. Also estimate it for each row, without the rows of that row's part.

        It reads the ``post_outcome`` columns, which may be in proportion to one of the ``sizes``.
        """
        paid = (dataset.recorded == place[1]) & (dataset.weights > 0)
        rows = dataset.take(np.flatnonzero(paid))
        payoffs, weights = expr.evaluate(rows.frame), rows.weights
        for name in post_outcome:
            advice = "Fill it in, as it is to be estimated, or leave those rows out."
            check_no_missing(rows.frame[name], advice)
        scenarios = Scenarios.of(rows.frame[post_outcome], rows.frame[sizes], weights)
        sign = int(payoffs.min() >= 0) - int(payoffs.max() <= 0)
        mean, spread = scenarios.mean_and_spread(expr, dataset.frame)
        error = float(np.average(np.abs(payoffs - mean[paid]), weights=weights)) or 1.0
        unit = spread + MIN_UNIT * error
        # A row counts by its money, up to a point, so that the few largest do not decide alone.
        counts = unit[paid].clip(max=np.quantile(unit[paid], 0.9))
        residuals, counted = np.zeros((2, len(paid)))
        residuals[paid], counted[paid] = (payoffs - mean[paid]) / unit[paid], weights * counts
        correction, held_out = DistributionCalibrator.fit_for_mean(
            beside(features, mean / error), residuals, counted, parts
        )
        estimates = _signed(mean + unit * held_out, sign)
        return cls(*place, scenarios, error, sign, correction), estimates

    def predict(self, expr: PayoffExpr, frame: pd.DataFrame, features: Any) -> Floats:
        """Return the estimate for each row."""
        mean, spread = self.scenarios.mean_and_spread(expr, frame)
        correction = self.correction.predict(beside(features, mean / self.error), 0 * mean).mean
        return _signed(mean + (spread + MIN_UNIT * self.error) * correction, self.sign)

    def to_dict(self, files: FileWriter) -> Saved:
        """Hand the trees to ``files``, and return the rest."""
        return {
            "action": self.action,
            "outcome": self.outcome,
            "error": self.error,
            "sign": self.sign,
            "stand_ins": SCENARIOS.to_dict(self.scenarios),
            "correction": self.correction.to_dict(files),
        }

    @classmethod
    def from_dict(cls, saved: Saved, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        scenarios = SCENARIOS.from_dict(saved["stand_ins"])
        correction = DistributionCalibrator.from_dict(saved["correction"], files)
        place = saved["action"], saved["outcome"]
        return cls(*place, scenarios, saved["error"], saved["sign"], correction)


@dataclass(frozen=True)
class PayoffModel(PayoffEstimator):
    """A regressor for each payoff that reads a column which is known only afterwards."""

    features: FeaturePipeline
    regressors: list[PayoffRegressor]

    @classmethod
    def fit(
        cls, task: Task, held_out: HeldOut, frame: pd.DataFrame, inputs: Collection[Name]
    ) -> tuple[Self, Prediction]:
        """Learn each such payoff from each held-out row once, and estimate it for those rows."""
        matrix = cast(PayoffMatrix, task.objective.payoff_matrix())
        rows, first, place = np.unique(held_out.rows, return_index=True, return_inverse=True)
        dataset, parts, labels = held_out.dataset.take(rows), held_out.parts[first], task.labels
        unseen = [name for name in dataset.frame if name not in inputs]
        features = FeaturePipeline.for_trees(dataset.frame, unseen)
        encoded, known = features.transform(dataset.frame), task.known(dataset.frame)
        sizes = named_in(known, matrix.required_columns)
        regressors, estimates = [], {}
        for action, outcome in np.ndindex(len(matrix.exprs), len(labels.outcomes)):
            expr = matrix.exprs[action][outcome]
            if not (post_outcome := named_in(task.unknown_columns, expr.columns)):
                continue
            if not dataset.weights[dataset.recorded == outcome].any():
                raise InputError(
                    f"No validated row is labelled {labels.outcomes[outcome]!r}, so its payoffs "
                    "cannot be estimated. Use folds that validate some."
                )
            regressor, estimates[action, outcome] = PayoffRegressor.fit(
                (action, outcome), expr, dataset, encoded, parts, post_outcome, sizes
            )
            regressors.append(regressor)
        payoffs = matrix.evaluate(known, estimates)[place]
        return cls(features, regressors), Prediction(held_out.predicted, frame, payoffs)

    def prediction(self, predicted: Any, frame: pd.DataFrame, matrix: PayoffMatrix) -> Prediction:
        """Return rows with their probabilities and their estimated payoffs."""
        encoded = self.features.transform(frame)
        estimates = {
            (one.action, one.outcome): one.predict(
                matrix.exprs[one.action][one.outcome], frame, encoded
            )
            for one in self.regressors
        }
        return Prediction(predicted, frame, matrix.evaluate(frame, estimates))

    def to_dict(self, files: FileWriter) -> Saved:
        """Hand the trees to ``files``, and return the rest of each regressor."""
        return {"cells": [one.to_dict(files) for one in self.regressors]}

    @classmethod
    def from_dict(cls, saved: Saved, features: FeaturePipeline, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        return cls(features, [PayoffRegressor.from_dict(one, files) for one in saved["cells"]])


def _signed(payoffs: Floats, sign: int) -> Floats:
    return np.where(payoffs * sign < 0, 0.0, payoffs)


def _scales_with(values: pd.Series, known: pd.DataFrame) -> Name | None:
    """Return the known column per unit of which the values are clearly steadier, if any is."""

    def unsteadiness(amounts: pd.Series) -> float:
        return float((amounts - amounts.mean()).abs().mean() / amounts.abs().mean())

    if values.dtype == TEXT or not values.any():
        return None
    options: dict[Name | None, float] = {None: CLEARLY_LESS * unsteadiness(values)}
    for name, size in known.select_dtypes("number").items():
        if size.min() > 0:
            options[name] = unsteadiness(values / size)
    return min(options, key=options.__getitem__)


def _typed(cells: pd.Series) -> pd.Series:
    """Return a column as float64 if it holds numbers, and otherwise as text."""
    values = cells.reset_index(drop=True)
    try:
        return pd.Series(numbers(values))
    except InputError:
        return values.astype(TEXT)


def _typical(values: pd.Series, weights: Floats) -> float | str:
    if values.dtype == TEXT:
        return str(values.mode().iloc[0])
    # The mean of equal numbers must equal them, as a formula may test for it.
    return float(np.clip(np.average(values, weights=weights), values.min(), values.max()))
