"""Bringing a policy's predictions to the level of its latest training rows.

With folds in time order, the calibration makes up for what earlier models had not yet seen. The
final models may have learned all of that change, part of it, or none. So their calibrated
predictions are compared with the latest outcomes, and moved if they keep missing those.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.split_keys import periods_of
from bottomline.data.splitting import subsample
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.ensemble import Ensemble

# The later half of the rows is cut into PERIODS, and a level must have held for LASTING of them.
PERIODS, LASTING = 20, 4
MAX_ROWS = 30_000
# A miss counts if it exceeds STANDARD_ERRORS, and SHARE_OFF of the outcomes' mean size.
STANDARD_ERRORS, SHARE_OFF = 3, 0.04
# A change of level needs fewer, as overlooking one does more harm than using fewer rows.
CHANGE = 1.5
# After a change of STEP standard errors the calibration is in doubt, so a smaller miss counts.
STEP, ERRORS_AFTER_A_STEP = 8, 1.5


@dataclass(frozen=True)
class LatestRows:
    """The later half of ``training`` rows that have times, and the final models' outputs for it.

    Shadow prices suit the held-out rows' level, and would not keep a limit further from that. So
    if the rule ``has_shadow_prices``, predictions may only move towards the usual outcome.
    """

    training: Dataset
    features: FeaturePipeline
    ensemble: Ensemble
    has_shadow_prices: bool

    @cached_property
    def rows(self) -> Dataset:
        """A sample of that half."""
        times, used = self.training.split_keys.times, self.training.weights > 0
        assert times is not None
        later = np.flatnonzero(used & (times >= np.median(times[used])))
        return self.training.take(subsample(MAX_ROWS, later, 0))

    @cached_property
    def prepared(self) -> Any:
        """The sample's features."""
        return self.features.transform(self.rows.frame)

    @cached_property
    def raw(self) -> Floats:
        """The ensemble's outputs for the sample."""
        return self.ensemble.outputs(self.prepared)

    def missed(self, outcomes: Floats, means: Floats) -> tuple[Positions, Floats]:
        """Return the places and the weights of the rows whose level the predictions should take.

        There are none unless the predicted ``means`` keep missing the ``outcomes``.
        """
        rows, times = self.rows, self.rows.split_keys.times
        assert times is not None
        weights = _where_off(
            outcomes, means, rows.weights, periods_of(times, rows.weights, PERIODS)
        )
        off = np.flatnonzero(weights)
        if off.size and self.has_shadow_prices:
            usual = np.average(outcomes, 0, rows.weights)
            after, before = (np.average(one, 0, weights) - usual for one in (outcomes, means))
            if np.abs(after).sum() > np.abs(before).sum():
                off = off[:0]
        return off, weights[off]


def _where_off(outcomes: Floats, predicted: Floats, weights: Floats, periods: Positions) -> Floats:
    """Weigh the rows since the last change of level, if a column's predictions clearly miss them.

    The latest count most, as predictions that read a history may still be moving.
    """
    periods = np.unique(-periods, return_inverse=True)[1]  # The latest comes first.
    sizes, clearest, count = totals_by(periods, weights), 1.0, 0
    shortest = max(round(len(sizes) * LASTING / PERIODS), 2)
    if len(sizes) <= shortest:
        return 0 * weights
    for actual, errors in zip(np.abs(outcomes.T), (outcomes - predicted).T, strict=True):
        misses = totals_by(periods, weights * errors) / sizes
        # A period's luck shows in how it differs from the next, and is at least that of its rows.
        by_rows = np.linalg.norm(weights * (errors - misses[periods])) / np.linalg.norm(sizes)
        luck = max(np.median(np.abs(np.diff(misses))), by_rows, 1e-12)
        changes = [*_changes(misses / luck, shortest)]
        since = misses[: changes[-1][0]] if changes else misses
        needed = ERRORS_AFTER_A_STEP if changes and changes[0][1] > STEP else STANDARD_ERRORS
        miss, score = since.mean(), abs(since.sum()) / len(since) ** 0.5 / luck / needed
        usual = np.average(actual, weights=weights * (periods < len(since)))
        # The median, so that a few odd days do not pass for a level.
        lasts = np.median(np.sign(miss) * since) > max(abs(miss) / 2, SHARE_OFF * usual)
        if score > clearest and lasts and miss * since[: shortest // 2].sum() > 0:
            clearest, count = score, len(since)
    return weights * (count - periods).clip(0) ** 2


def _changes(values: Floats, shortest: int) -> Iterator[tuple[int, float]]:
    """Yield where the mean changes and by how many standard errors, ever nearer to the start.

    This is binary segmentation, of the first part only.
    """
    while (lengths := np.arange(shortest, len(values))).size:
        sums = (values - values.mean()).cumsum()[lengths - 1]
        scores = np.abs(sums) / np.sqrt(lengths * (1 - lengths / len(values)))
        if scores.max() < CHANGE:
            return
        values = values[: lengths[scores.argmax()]]
        yield len(values), float(scores.max())
