"""Bringing a policy's predictions to the level of its latest training rows.

With folds in time order, the calibration makes up for what earlier models had not yet seen. The
final models may have learned all of that change, part of it, or none. So their calibrated
predictions are compared with the latest outcomes, and moved if they keep missing those.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions, totals_by
from bottomline.data.split_keys import periods_of
from bottomline.data.splitting import subsample
from bottomline.models.corrections import DistributionModel
from bottomline.policy.policy import Policy
from bottomline.tasks.calibration import Calibration

# The later half of the rows is cut into so many periods, and a level must have lasted for so many.
PERIODS, LASTING = 20, 4
MAX_ROWS = 30_000
# A miss counts if it is so many standard errors, and this share of the outcomes' mean size.
STANDARD_ERRORS, SHARE_OFF = 3, 0.04
# A change of level needs fewer, as overlooking one does more harm than using fewer rows.
CHANGE = 1.5
# After a step of so many standard errors the calibration is in doubt, so a smaller miss counts.
STEP, ERRORS_AFTER_A_STEP = 8, 1.5


def levelled(policy: Policy, training: Dataset) -> Policy:
    """Return the policy, calibrated to the lasting level of the outcome if it was off that."""
    predictor, times, used = policy.predictor, training.split_keys.times, training.weights > 0
    if times is None or training.treatment or policy.rule.tie_breaks:
        return policy
    later = np.flatnonzero(used & (times >= np.median(times[used])))
    rows = training.take(places := subsample(MAX_ROWS, later, 0))
    periods = periods_of(times[places], rows.weights, PERIODS)
    prepared, model = predictor.features.transform(rows.frame), predictor.calibration
    raw = predictor.ensemble.outputs(prepared)
    predicted = predictor.calibrated(raw, prepared)
    if isinstance(model, Calibration):
        outcomes, means = np.eye(raw.shape[1])[rows.outcomes], predicted
    else:
        outcomes, means = rows.outcomes[:, None], predicted.mean[:, None]
    weights = _where_off(outcomes, means, rows.weights, periods)
    if not (off := np.flatnonzero(weights)).size:
        return policy
    # Shadow prices suit the held-out rows' level, and would not keep a limit further from that.
    usual = np.average(outcomes, 0, rows.weights)
    after, before = (np.abs(np.average(one, 0, weights) - usual).sum() for one in (outcomes, means))
    if any(policy.rule.shadow_prices) and after > before:
        return policy
    if isinstance(model, Calibration):
        model = model.levelled(raw[off], rows.outcomes[off], weights[off])
    elif isinstance(model, DistributionModel):
        moved = model.calibration.levelled(predicted[off], rows.outcomes[off], weights[off])
        model = replace(model, calibration=moved)
    return replace(policy, predictor=replace(predictor, calibration=model))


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
