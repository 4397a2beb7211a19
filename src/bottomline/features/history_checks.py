"""Whether a history is complete enough for the rows that are to be decided."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from bottomline.errors import InputError
from bottomline.features.event_index import EventIndex, Ticks, filled_columns
from bottomline.features.history import DAY, HistoryFeatures
from bottomline.features.windows import AMOUNT, ENTITY, OUTCOME, TIME

# So many values, all of them missing, unknown or alike, are no accident.
MANY = 20
# At so many times within the windows, the history is checked for a pause.
PROBES = 200


def check_complete(
    spec: HistoryFeatures, indexes: Sequence[EventIndex], asked: pl.DataFrame, max_pause: float
) -> bool:
    """Stop if the history lacks rows or values that the asked events need, and warn if it may.

    Return whether outcomes are overdue.
    """
    stored, pause = [one for one in indexes if len(one.times)], spec.ticks(max_pause)
    times = np.unique(asked[TIME].to_numpy())
    first = min([times[0], *(one.times[0] for one in stored)])
    needed = max(times[0] - spec.ticks(spec.lookback), spec.ticks(spec.start))
    if first - pause > needed:
        raise InputError(
            f"The history starts at {spec.moment(first)}, but these rows look back "
            f"{spec.duration(spec.lookback)}. Add the rows from {spec.moment(needed)} on."
        )
    probes = np.linspace(max(needed + pause, first), times[0], PROBES).astype(np.int64)
    _check_pauses(spec, stored, times, probes[probes < times[0]], pause)
    if sum(len(one.times) for one in stored) >= MANY:
        _check_values(spec, stored, asked)
    return spec.gap is not None and _check_outcomes(spec, stored, asked, first, pause)


def _check_pauses(
    spec: HistoryFeatures, stored: Sequence[EventIndex], times: Ticks, probes: Ticks, pause: int
) -> None:
    every, points = [times, *(one.times for one in stored)], np.append(probes, times)
    before = np.full(len(points), min(one[0] for one in every))
    for known in every:
        places = known.searchsorted(points)
        before = np.where(places > 0, np.maximum(before, known[places - 1]), before)
    if (late := np.flatnonzero(points - before > pause)).size:
        point = points[late[0]]
        after = min(one[one.searchsorted(point)] for one in every if one[-1] >= point)
        raise InputError(
            f"The history has no row between {spec.moment(before[late[0]])} and "
            f"{spec.moment(after)}. Add the rows in between or, if there were none, set "
            "`max_pause` to a longer time."
        )


def _check_values(spec: HistoryFeatures, stored: Sequence[EventIndex], asked: pl.DataFrame) -> None:
    entities = {ENTITY.format(place): name for place, name in enumerate(spec.entities)}
    amounts = {AMOUNT.format(place): name for place, name in enumerate(spec.amounts)}
    empty = filled_columns(asked).difference(*(one.filled for one in stored))
    for key, name in (entities | amounts).items():
        if key in empty:
            raise InputError(f"The column {name!r} is empty in all of the history. Fill it in.")
    for key, name in entities.items():
        own = asked.select(key).unique()
        if len(own) >= MANY and all(own.join(one.events, key, "semi").is_empty() for one in stored):
            warnings.warn(
                f"None of these rows' {len(own):,} values of {name!r} is in the history. Unless "
                "they are all new, write them the same way in both tables.",
                stacklevel=1,
            )


def _check_outcomes(
    spec: HistoryFeatures, stored: Sequence[EventIndex], asked: pl.DataFrame, first: int, pause: int
) -> bool:
    assert spec.gap is not None
    counts = sum((one.outcomes for one in stored), Counter[int | None]())
    unknown = counts.pop(None, 0)
    if len(counts) == 1 and 0 not in counts and MANY <= counts.total() < unknown:
        only = spec.outcomes[max(filter(None, counts)) - 1]
        raise InputError(
            f"The only outcome in the history is {only}, which makes its rate 100% for every "
            "entity. Add the outcomes of the other rows too."
        )
    own = asked[TIME].filter(asked[OUTCOME].is_not_null()).max()
    known = [one for one in (own, *(one.last_outcome for one in stored)) if isinstance(one, int)]
    every = [np.sort(asked[TIME].to_numpy()), *(one.times for one in stored)]
    due = every[0][-1] - spec.ticks(spec.gap)
    last_due = max(
        [first, *(one[one.searchsorted(due, "right") - 1] for one in every if one[0] <= due)]
    )
    delay = spec.ticks(max(spec.gap, DAY if spec.is_dated else spec.windows[0]))
    if are_overdue := bool(max([first, *known]) + min(delay, pause // 2) < last_due):
        since = f"after {spec.moment(max(known))}" if known else "at all"
        warnings.warn(
            f"The history has no outcome {since}, but the policy was trained to know each one "
            f"after {spec.duration(spec.gap)}. It may earn less than its report says. Add the "
            "outcomes or, if they do come later, train with a longer `gap`.",
            stacklevel=1,
        )
    return are_overdue
