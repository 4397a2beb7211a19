"""A policy's calibration of a numeric outcome, which small trees correct by the features.

A point prediction does not say how uncertain it is, and two rows with the same one may differ
widely in that. The trees learn this from held-out residuals.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Positions, finite
from bottomline.data.labels import Labels
from bottomline.data.numeric_labels import PowerTransform
from bottomline.decisions.predictions.distributions import CalibratedDistribution, Shape
from bottomline.models.ensemble import check_forecasts
from bottomline.models.learners.rows import FeatureMatrix, beside
from bottomline.models.records import FileReader, FileWriter, Record, Saved, read_trees, write_trees
from bottomline.models.small_trees import Loss, SmallTrees, predict_trees
from bottomline.tasks.base import Calibrator, NumberColumns
from bottomline.tasks.levelling import LatestRows
from bottomline.tasks.numbers.calibration import MIN_SPREAD, Curve, DistributionCalibration, Part

# With the gamma loss, the trees learn the logarithm of the mean absolute residual.
LOSSES: dict[Part, Loss] = {"zero": "binary", "centre": "l2", "spread": "gamma"}
# The trees are used only if, on held-out rows, they do better by this number of standard errors.
STANDARD_ERRORS = 1.5
# A calibration overshoots if it multiplies the squared error of the LATEST rows by OVERSHOOTS.
LATEST, OVERSHOOTS = 0.1, 1.5
# No other trees follow those for the later models, so they may use most of the time that is left.
LAST_SHARE_OF_TIME = 0.7

TRANSFORM = Record(PowerTransform, "origin unit power mean deviation")


@dataclass(frozen=True, eq=False)
class DistributionCalibrator(Calibrator):
    """A calibration, with the trees that correct any of its parts."""

    calibration: DistributionCalibration
    trees: dict[Part, Any]

    @classmethod
    def fit(
        cls,
        inputs: FeatureMatrix,
        raw: Floats,
        outcomes: Floats,
        weights: Floats,
        parts: Positions,
        transform: PowerTransform,
        ends_at: float = math.inf,
        *,
        is_monotone: bool = False,
    ) -> tuple[Self, CalibratedDistribution]:
        """Learn from the rows that have any weight, until ``time.monotonic`` reads ``ends_at``.

        Also return every row's distribution, by trees that saw no row of the same part. One that
        ``is_monotone`` has no trees, as those would not keep the order.
        """
        grower, trees = SmallTrees(*inputs, weights, parts, ends_at=ends_at), {}

        def correct(part: Part, rows: Flags, target: Floats, start: Floats) -> Floats:
            if part == "spread":  # The gamma loss takes no zero, and is steadier around 1.
                target, start = np.maximum(target / np.exp(start), MIN_SPREAD), 0 * start
            elif part == "centre":
                target, start = target - start, 0 * start
            used = np.flatnonzero(rows)
            if fitted := grower.fit(LOSSES[part], used, target, start, STANDARD_ERRORS):
                trees[part], held_out = fitted
                return held_out
            return np.zeros(len(raw))

        calibration, held_out = DistributionCalibration.fit(
            raw, outcomes, weights, transform, correct, is_monotone=is_monotone
        )
        return cls(calibration, trees), held_out

    @classmethod
    def fit_for_mean(
        cls, inputs: FeatureMatrix, outcomes: Floats, weights: Floats, parts: Positions
    ) -> tuple[Self, Floats]:
        """Learn from the features alone, where only the mean is used. Also return held-out means.

        Trees for a spread, or for a centre that leaves the mean where it is, would only add noise.
        """
        transform, raw = PowerTransform.fit(outcomes[weights > 0]), np.zeros(len(outcomes))
        model, held_out = cls.fit(inputs, raw, outcomes, weights, parts, transform)
        calibration, plain = DistributionCalibration.fit(raw, outcomes, weights, transform)
        gain = weights @ ((outcomes - plain.mean) ** 2 - (outcomes - held_out.mean) ** 2)
        if gain > 0 and model.trees.keys() - {"spread"}:
            return model, held_out.mean
        return cls(calibration, {}), plain.mean

    def for_later_models(
        self,
        held_out: FeatureMatrix,
        final: Floats,
        rows: Dataset,
        parts: Positions,
        ends_at: float = math.inf,
    ) -> Self:
        """Fit the centre's trees again, given the ``final`` models' predictions for the same rows.

        Each fold's models saw only earlier rows, so their errors include changes, such as a shop
        that has opened, which the final models have learned. Those must not be added twice.
        """
        if np.array_equal(final, held_out.values[:, -1]):  # A user's own model was not refitted.
            return self
        curves, weights, times = self.calibration.curves, rows.weights, rows.split_keys.times
        used = (weights > 0) & ((rows.outcomes != 0) | ("zero" not in curves))
        scaled = self.calibration.shape.transform.forward(rows.outcomes)
        inputs = held_out._replace(values=np.column_stack([held_out.values[:, :-1], final]))
        assert times is not None
        latest = weights * (used & (times >= np.quantile(times[used], 1 - LATEST)))
        _, _, centre, _ = self.predict(inputs, final).parameters.T
        if latest @ (scaled - centre) ** 2 > OVERSHOOTS * (latest @ (scaled - final) ** 2):
            tables = [inputs.values]
        elif "centre" in self.trees:  # From both, the trees learn when a prediction has caught up.
            tables = [held_out.values, inputs.values]
        else:
            return self
        matrix = np.vstack(tables)
        places = np.tile(np.arange(len(rows)), len(tables))
        grower = SmallTrees(
            matrix,
            inputs.categories,
            weights[places],
            parts[places],
            ends_at=ends_at,
            share_of_time=LAST_SHARE_OF_TIME,
        )
        errors = scaled[places] - curves["centre"](matrix[:, -1])
        fitted = grower.fit("l2", np.flatnonzero(used[places]), errors, 0 * errors, STANDARD_ERRORS)
        trees = {part: one for part, one in self.trees.items() if part != "centre"}
        return replace(self, trees=trees | ({"centre": fitted[0]} if fitted else {}))

    def levelled(self, latest: LatestRows) -> Self:
        """Move the distributions to the latest rows' level, if their means keep missing that."""
        predicted, outcomes = self.apply(latest.raw, latest.prepared), latest.rows.outcomes
        off, weights = latest.missed(outcomes[:, None], predicted.mean[:, None])
        if not off.size:
            return self
        moved = self.calibration.at_level(predicted[off], outcomes[off], weights)
        return replace(self, calibration=moved)

    def monotone_values(self, predicted: CalibratedDistribution) -> Floats:
        """Return the means, which move as every quantile does."""
        return predicted.mean

    def check(self, raw: Floats, rows: pd.DataFrame) -> None:
        """Stop if some rows have no forecast."""
        check_forecasts(raw, rows)

    def apply(self, raw: Floats, features: Any) -> CalibratedDistribution:
        """Return each row's distribution."""
        if not self.trees:
            return self.calibration.apply(raw)
        return self.predict(beside(features, raw), raw[:, 0])

    def predict(self, inputs: FeatureMatrix, raw: Floats) -> CalibratedDistribution:
        """Return each row's distribution, given what the trees read and its point prediction."""
        trees = self.trees.items() if len(raw) else ()
        corrections = {part: predict_trees(one, inputs.values) for part, one in trees}
        return self.calibration.apply(raw[:, None], corrections)

    def undo(self, predicted: CalibratedDistribution) -> Floats:
        """Return the point predictions, which the distributions keep."""
        return predicted.parameters[:, :1]

    def to_dict(self, files: FileWriter) -> Saved:
        """Hand the trees to ``files``, and return the curves and the shape."""
        shape = self.calibration.shape
        curves = {
            part: {"knots": one.knots.tolist(), "values": one.values.tolist(), "slope": one.slope}
            for part, one in self.calibration.curves.items()
        }
        return {
            "transform": TRANSFORM.to_dict(shape.transform),
            "curves": curves,
            "trees": {part: write_trees(trees, files) for part, trees in self.trees.items()},
            "knots": shape.knots.tolist(),
            "residuals": shape.residuals.tolist(),
            "bounds": [*map(finite, shape.bounds)],
            "whole": shape.whole,
        }

    @classmethod
    def from_dict(cls, saved: Saved, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        low, high = saved["bounds"]
        shape = Shape(
            TRANSFORM.from_dict(saved["transform"]),
            np.array(saved["knots"]),
            np.array(saved["residuals"]),
            (-np.inf if low is None else low, np.inf if high is None else high),
            saved["whole"],
        )
        curves = {
            part: Curve(np.array(one["knots"]), np.array(one["values"]), one["slope"])
            for part, one in saved["curves"].items()
        }
        trees = {part: read_trees(name, files) for part, name in saved["trees"].items()}
        return cls(DistributionCalibration(curves, shape), trees)

    def as_array(self, predicted: CalibratedDistribution) -> Floats:
        """Return the distributions' parameters."""
        return predicted.parameters

    def to_columns(
        self, predicted: CalibratedDistribution, rows: Dataset, labels: Labels
    ) -> dict[str, Any]:
        """Return a column for each parameter."""
        return dict(zip(predicted.PARAMETERS, predicted.parameters.T, strict=True))

    def from_columns(
        self, table: NumberColumns, rows: Dataset, labels: Labels
    ) -> tuple[CalibratedDistribution, Dataset]:
        """Undo ``to_columns``."""
        parameters = np.array([table[name] for name in CalibratedDistribution.PARAMETERS]).T
        return CalibratedDistribution(self.calibration.shape, parameters), rows
