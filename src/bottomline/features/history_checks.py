"""Whether a history is complete enough for the rows that are to be decided."""

import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import bdtr

from bottomline.data.frames import Flags, name_rows
from bottomline.errors import InputError, RowError
from bottomline.features.event_index import EventIndex, Ticks, filled_columns, joined_periods
from bottomline.features.history import DAY, HistoryFeatures
from bottomline.features.windows import AMOUNT, ENTITY, OUTCOME, TIME

# MANY values, all of them missing, unknown or alike, are no accident.
MANY, FEW = 20, 3
# A history is refused if it knows less than this share of the entities that it usually would,
# and that is less likely than LEVEL.
SHARE_OF_USUAL, LEVEL = 0.1, 1e-4
# Outcomes that are all zero are refused if training suggests OTHERS_EXPECTED others among them.
OTHERS_EXPECTED = 100


def check_complete(
    spec: HistoryFeatures,
    indexes: Sequence[EventIndex],
    asked: pl.DataFrame,
    max_pause: float,
    rows: pd.Index,
) -> Flags:
    """Stop if the history lacks rows or values that the asked events need.

    Mark those for which outcomes are overdue.
    """
    stored, pause = [one for one in indexes if len(one.times)], spec.ticks(max_pause)
    _check_pauses(spec, stored, asked[TIME].to_numpy(), pause, rows)
    if sum(len(one.times) for one in stored) >= MANY:
        _check_values(spec, stored, asked)
    if spec.gap is None:
        return np.zeros(len(asked), dtype=bool)
    return _check_outcomes(spec, stored, asked, pause)


def _check_pauses(
    spec: HistoryFeatures, stored: Sequence[EventIndex], times: Ticks, pause: int, rows: pd.Index
) -> None:
    """Refuse the rows that look back over a time of which the history has nothing."""
    periods = np.hstack([[times, times], *(one.periods(pause) for one in stored)])
    starts, ends = periods[:, np.argsort(periods[0])]
    starts, ends = joined_periods(starts, ends, pause)
    own = starts.searchsorted(times, "right") - 1
    needed = np.maximum(times - max(spec.ticks(spec.lookback), pause + 1), spec.ticks(spec.start))
    if not (lacking := starts[own] - pause > needed).any():
        return
    first = np.flatnonzero(lacking)[times[lacking].argmin()]
    start = spec.moment(starts[own[first]])
    message = (
        f"The history starts at {start}, but these rows look back {spec.duration(spec.lookback)}. "
        f"Add the rows from {spec.moment(needed[first])} on."
    )
    if own[first]:
        message = (
            f"The history has no row between {spec.moment(ends[own[first] - 1])} and {start}. Add "
            "the rows in between or, if there were none, set `max_pause` to a longer time."
        )
    if lacking.all():
        raise InputError(message)
    message = f"Check the time of {name_rows(rows, lacking)}. {message}"
    raise RowError(message, rows[lacking], "the history has no rows just before this time")


def _check_values(spec: HistoryFeatures, stored: Sequence[EventIndex], asked: pl.DataFrame) -> None:
    entities = {ENTITY.format(place): name for place, name in enumerate(spec.entities)}
    amounts = {AMOUNT.format(place): name for place, name in enumerate(spec.amounts)}
    empty = filled_columns(asked).difference(*(one.filled for one in stored))
    for key, name in (entities | amounts).items():
        if key in empty:
            raise InputError(f"The column {name!r} is empty in all of the history. Fill it in.")
    for key, name in entities.items():
        own = asked.select(key).unique().filter(pl.col(key) != 0)
        if len(own) < FEW:
            continue
        found = pl.concat([own.join(one.events, key, "semi") for one in stored]).n_unique()
        if found >= SHARE_OF_USUAL * len(own):
            continue
        known = pl.concat([one.events.select(TIME, key) for one in stored]).sort(TIME)[key]
        # Entities may be new as often as those of the history's latest tenth were.
        earlier, latest = known[: len(known) * 9 // 10], known[len(known) * 9 // 10 :].unique()
        usual = np.isin(latest.to_numpy(), earlier.to_numpy()).mean()
        is_few = found < SHARE_OF_USUAL * usual * len(own) and bdtr(found, len(own), usual) < LEVEL
        if is_few and len(own) >= min(MANY, len(latest)):
            raise InputError(
                f"The history has {f'only {found:,}' if found else 'none'} of these rows' "
                f"{len(own):,} values of {name!r}. Write them the same way in both tables or, if "
                "they are new, decide them with other rows."
            )


def _check_outcomes(
    spec: HistoryFeatures, stored: Sequence[EventIndex], asked: pl.DataFrame, pause: int
) -> Flags:
    assert spec.gap is not None
    counts = sum((one.outcomes for one in stored), Counter[int | None]())
    unknown = counts.pop(None, 0)
    if len(counts) == 1 and 0 not in counts and MANY <= counts.total() < unknown:
        only = spec.outcomes[max(filter(None, counts)) - 1]
        raise InputError(
            f"The only outcome in the history is {only}, which makes its rate 100% for every "
            "entity. Add the outcomes of the other rows too."
        )
    zeros = sum(one.events[OUTCOME].count() for one in stored)
    if zeros * spec.nonzero_share >= OTHERS_EXPECTED and not any(one.has_nonzero for one in stored):
        raise InputError(
            f"All {zeros:,} outcomes in the history are the same, unlike in training. Check that "
            "they were joined to the rows, and leave those that are not known yet missing."
        )
    own = asked[TIME].filter(asked[OUTCOME].is_not_null()).max()
    known = [one for one in (own, *(one.last_outcome for one in stored)) if isinstance(one, int)]
    times = asked[TIME].to_numpy()
    every, due = [np.sort(times), *(one.times for one in stored)], times - spec.ticks(spec.gap)
    last_due = np.full(
        len(times), first := max(min(one[0] for one in every), spec.ticks(spec.start))
    )
    for one in every:
        places = one.searchsorted(due, "right")
        last_due = np.where(places > 0, np.maximum(last_due, one[places - 1]), last_due)
    delay = spec.ticks(max(spec.gap, DAY if spec.is_dated else spec.windows[0]))
    latest = max([first, *known])
    if (overdue := latest + min(delay, pause // 2) < last_due).any():
        message = (
            f"The history has no outcome {f'after {spec.moment(latest)}' if known else 'at all'}, "
            f"but the policy was trained to know each one after {spec.duration(spec.gap)}."
        )
        advice = "Add the outcomes or, if they do come later, train with a longer `gap`."
        if overdue.all() and (not known or latest < due.min() - spec.ticks(spec.windows[-1])):
            raise InputError(f"{message} {advice}")
        marked = f"The column `history` marks the {overdue.sum():,} rows that lack some."
        warnings.warn(f"{message} {marked} {advice}", stacklevel=1)
    return overdue
