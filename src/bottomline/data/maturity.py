"""Which rows are old enough for their outcomes to be known, given the ``gap``."""

import math
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import Codes, Flags, Floats, is_real
from bottomline.errors import InputError

# Outcomes look unfinished if the rarest one's rate in the youngest part of the gap is below
# FAR_LOWER times its rate one gap earlier, at this LEVEL of significance.
YOUNGEST, FAR_LOWER, LEVEL = 1 / 3, 0.5, 1e-4
# Without a gap, its rate in the LATEST share of the rows must be NEARLY_GONE. Outcomes that take
# time, such as defaults, are RARE, and a common one that fades is taken for drift.
LATEST, NEARLY_GONE, RARE = 0.05, 0.15, 0.3


def export_time(as_of: Any, times: Floats, *, is_dated: bool) -> float:
    """Return when a table was exported. By default that is now, or its latest time if later.

    Times that are numbers have no now, so by default all of them are old enough.
    """
    if as_of == math.inf or (as_of is None and not is_dated):
        return math.inf
    if as_of is None:
        return max(_seconds(pd.Timestamp.now()), float(times.max(initial=-math.inf)))
    return moment_of(as_of, "as_of", is_dated=is_dated)


def moment_of(given: Any, setting: str, *, is_dated: bool) -> float:
    """Return a setting's date or number as ``SplitKeys`` holds times."""
    if is_dated == is_real(given) or math.isnan(moment := _seconds(given) if is_dated else given):
        wanted = "a date such as 2026-12-31" if is_dated else "a number, as the times are"
        raise InputError(f"`{setting}` is {given!r}. Give {wanted}.")
    return float(moment)


def are_mature(dataset: Dataset, as_of: Any) -> Flags:
    """Mark the rows that were at least ``gap`` old when they were exported."""
    times, gap = dataset.split_keys.times, dataset.roles.gap
    if times is None or not gap:
        if as_of not in (None, math.inf):
            raise InputError(
                "`as_of` needs `time` and a `gap`, which says how long an outcome takes. Add them."
            )
        return np.ones(len(dataset), dtype=bool)
    known = np.ones(len(times), bool) if dataset.observed is None else dataset.observed.complete
    mature = times + gap <= export_time(as_of, times[known], is_dated=_is_dated(dataset))
    if not mature.any():
        raise InputError(
            "Every row is younger than `gap`, so no outcome is known yet. Add older rows, or "
            "correct `as_of`. To learn from rows that are still open, set `duration` and `horizon`."
        )
    if not dataset.is_numeric:
        own = mature & known
        check_finished(times[own], dataset.outcomes[own], gap, as_of, dataset.weights[own])
    return np.asarray(mature)


def mature_until(dataset: Dataset, as_of: Any) -> float:
    """Return the latest time that any mature row of the same table can have."""
    if (times := dataset.split_keys.times) is None or not dataset.roles.gap:
        return math.inf
    return export_time(as_of, times, is_dated=_is_dated(dataset)) - dataset.roles.gap


def could_be_exported(dataset: Dataset, as_of: Any) -> bool:
    """Say whether rows have times and a gap, and none is after the day ``as_of``."""
    if (times := dataset.split_keys.times) is None or not dataset.roles.gap:
        return False
    is_dated = _is_dated(dataset)
    return bool(
        times.max() <= export_time(as_of, times, is_dated=is_dated) + is_dated * SECONDS_PER_DAY
    )


def _is_dated(dataset: Dataset) -> bool:
    return not pd.api.types.is_numeric_dtype(dataset.frame[dataset.roles.time])


def _seconds(moment: Any) -> float:
    """Return a moment on its own clock, as ``SplitKeys`` holds times."""
    parsed = pd.to_datetime(moment, errors="coerce", format="ISO8601")
    return math.nan if pd.isna(parsed) else float(parsed.tz_localize(None).timestamp())


def check_needs_no_gap(dataset: Dataset) -> None:
    """Stop if the rarest outcome all but vanishes from the latest rows, as a slow one does."""
    if dataset.split_keys.times is None or dataset.is_numeric:
        return
    dataset = dataset.complete_rows()
    times = cast(Floats, dataset.split_keys.times)
    is_rare = _is_rare(dataset.outcomes, dataset.weights)
    is_late = times >= np.quantile(times, 1 - LATEST)
    latest, earlier = is_rare[is_late], is_rare[~is_late]
    if np.average(is_rare, weights=dataset.weights) < RARE and _is_far_lower(
        latest, earlier, NEARLY_GONE
    ):
        raise InputError(
            f"The rarer outcome has {earlier.mean():.1%} of the earlier rows, but only "
            f"{latest.mean():.1%} of the latest by {dataset.roles.time!r}, which seem too "
            "young to have their outcomes. Set `gap` to how long one takes, and `as_of` to the day "
            "of the export, or use `duration` and `horizon`. If all are final, set `gap` to 0."
        )


def check_finished(
    times: Floats, outcomes: Codes, gap: float, as_of: Any, weights: Floats | None = None
) -> None:
    """Stop if the rarest outcome fades out towards the table's end, as in an earlier export.

    An ``as_of`` is believed unless it is in the future.
    """
    is_believed = is_real(as_of) or _seconds(as_of) <= _seconds(pd.Timestamp.now())
    if is_believed or not len(times):
        return
    ages, is_rare = times.max() - times, _is_rare(outcomes, weights)
    young, older = is_rare[ages < YOUNGEST * gap], is_rare[(ages >= gap) & (ages < 2 * gap)]
    if _is_far_lower(young, older, FAR_LOWER):
        raise InputError(
            f"The rarer outcome has {young.mean():.1%} of the latest rows, and {older.mean():.1%} "
            "of those one `gap` earlier, so the latest seem too young to have their outcomes. Set "
            "`as_of` to the day on which the outcomes were exported."
        )


def _is_rare(outcomes: Codes, weights: Floats | None) -> Flags:
    return np.asarray(outcomes != np.bincount(outcomes, weights).argmax())


def _is_far_lower(later: Flags, earlier: Flags, factor: float) -> bool:
    if not len(earlier) or later.mean() >= factor * earlier.mean():
        return False
    counts = [[one.sum(), (~one).sum()] for one in (later, earlier)]
    return bool(stats.fisher_exact(counts, alternative="less").pvalue < LEVEL)
