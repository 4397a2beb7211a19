"""Whether a related table fits the rows that it is joined to, and is up to date."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from bottomline.data.column_check import ColumnCheck
from bottomline.data.confirmed import trusted
from bottomline.data.frames import TEXT, name_rows
from bottomline.data.schema import Schema
from bottomline.errors import InputError, RowError, listing
from bottomline.features.clock import Clock
from bottomline.features.event_index import EventIndex, periods_of
from bottomline.features.events import EventStore
from bottomline.features.history_checks import FEW, LEVEL, MANY, SHARE_OF_USUAL
from bottomline.features.related.features import OTHER, EventFeatures, RelatedTable, Values
from bottomline.features.related.look_ups import LookUp
from bottomline.features.windows import ENTITY, Events, combined

# A look-up, or a table of events, is refused if it has less than this share of the usual keys.
SHARE_LOOKED_UP, SHARE_WITH_EVENTS = 0.5, 0.25
# A key or a time that was never empty may be so in this share of the events.
SHARE_EMPTY = 0.02
# Events are refused if there are this many times as many for each key and time as in training.
DOUBLED = 1.8
# A pause that has ended is allowed up to this share of the longest window, as for a holiday.
SHARE_OF_WINDOW = 0.05
ROWS_MATCHED, EVENTS_COMPARED = 50_000, 500


def check_unique(table: RelatedTable, rows: pd.DataFrame, keys: Events) -> None:
    """Stop if a look-up has several rows for a key."""
    if (repeated := pd.Index(keys).duplicated() & (keys != 0)).any():
        key = rows.loc[repeated, [*table.key.columns]].astype(object).iloc[0]
        raise InputError(
            f"The key {listing(table.key.columns)} is repeated: {listing(key)} comes again in "
            f"{name_rows(rows.index, repeated)}. A look-up has one row for each key, so keep one. "
            "If the rows are events, name their time."
        )


def check_unchanged(table: RelatedTable, values: Values) -> None:
    """Stop if one of a table's own columns no longer means what it meant in training."""
    exempt = trusted(table.confirmed, "change")
    rows = {
        one.columns[0]: one.decoded(cells[:: len(cells) // ROWS_MATCHED + 1])
        for one, cells in sorted(values.items(), key=lambda pair: pair[0].form)
        if one.table == table.name and not one.form.endswith("key")
    }
    own = {one.name: one for one in table.columns if one.name in rows and one.name not in exempt}
    for name in [name for name, one in own.items() if one.sizes and rows[name].dtype == object]:
        del own[name]  # Only the shares of some of its numbers are read.
    check = ColumnCheck(Schema(own), own, own, {}, ())
    check.add(
        pd.DataFrame({k: pd.array(v, TEXT) if v.dtype == object else v for k, v in rows.items()})
    )
    try:
        check.check()
    except InputError as error:  # The new categories themselves are no longer known.
        raise InputError(str(error).replace(f", such as {OTHER!r}", "")) from error


def check_matched(table: RelatedTable, keys: Events, known: Iterable[LookUp | EventIndex]) -> None:
    """Stop if far fewer of many keys are ``known`` than were in training."""
    if _may_change(table) or len(keys) < MANY:
        return
    if len(own := pd.unique(keys[:: len(keys) // ROWS_MATCHED + 1])) < MANY:
        return
    own, share = own[own != 0], SHARE_WITH_EVENTS if table.time else SHARE_LOOKED_UP
    found = int(np.any([one.has(own) for one in known], axis=0).sum())
    if found < share * table.matched * len(own) and bdtr(found, len(own), table.matched) < LEVEL:
        raise InputError(
            f"{f'Only {found:,}' if found else 'None'} of {len(own):,} values of "
            f"{listing(table.link.columns)} match when {table.name!r} is joined, where "
            f"{table.matched:.0%} did in training. Bring that table up to date, and write the keys "
            "the same way in both. If they are just new, decide them with other rows, or train "
            f"with {_confirmed(table)}."
        )


def check_filled(table: RelatedTable, values: Values) -> None:
    """Stop if events lack the key or the time that all of training's had, as they would be lost."""
    complete = {one.name for one in table.columns if one.complete}
    for one in (one for one in (table.key, table.time) if one and one in values):
        empty = np.count_nonzero(values[one] == one.missing)
        if {*one.columns} <= complete and empty >= max(MANY, SHARE_EMPTY * len(values[one])):
            raise InputError(
                f"{listing(one.columns)} is empty in {empty:,} rows, but was never empty in "
                "training. Fill it in, or leave those rows out."
            )


def regularities(index: EventIndex, end: int) -> tuple[int, int, float]:
    """Count the keys in the last of ``end`` events, and those of them that have much earlier ones.

    Also return the number of events for each key and time, halfway through the table.
    """
    keys, times = index.events[:end, ENTITY], index.times[:end]
    if not (size := min(EVENTS_COMPARED, end // 4)):
        return 0, 0, 0.0
    latest = pd.unique(keys[-size:])
    returning = index.has(latest, times[end * 3 // 4] - 1).sum()
    # With all the events of their times, these show the same in any order and in a sample.
    some = slice(*times.searchsorted([times[end // 2 - size], times[end // 2 + size] + 1]))
    pairs = len(pd.unique(combined(keys[some].copy(), times[some] | 1)))
    return len(latest), int(returning), len(times[some]) / max(pairs, 1)


def check_regular(table: RelatedTable, index: EventIndex, end: int) -> None:
    """Stop if the last of ``end`` events have keys of another kind, or if each is there twice."""
    if end < MANY**2 or _may_change(table):
        return
    keys, returning, repeats = regularities(index, end)
    is_few = returning < SHARE_OF_USUAL * table.returning * keys
    if is_few and bdtr(returning, keys, table.returning) < LEVEL:
        raise InputError(
            f"Of the {keys:,} keys in its latest events, {returning:,} occur in its earlier ones, "
            f"where {table.returning:.0%} did in training. Write {listing(table.key.columns)} the "
            f"same way throughout or, if the keys are just new, train with {_confirmed(table)}."
        )
    if repeats >= DOUBLED * table.repeats:
        raise InputError(
            f"It has {repeats:.1f} rows for each key and time, where training had "
            f"{table.repeats:.1f}. Remove the rows that are there twice."
        )


def _may_change(table: RelatedTable) -> bool:
    return table.key.columns[0] in trusted(table.confirmed, "change")


def _confirmed(table: RelatedTable) -> str:
    return f"{ {table.key.columns[0]: ['change']} } in `related.{table.name}.confirmed`"


def check_covered(
    table: RelatedTable,
    features: EventFeatures,
    clock: Clock,
    store: EventStore,
    times: Events,
    max_pause: float,
    rows: Any,
) -> None:
    """Refuse the rows that look back over a time for which a table has no events."""
    name, pause, due = table.name, clock.ticks(max_pause), times - table.age(clock)
    if not store.parts:
        raise InputError(f"The table {name!r} has no events. Pass all of its rows.")
    reach, earliest = clock.ticks(features.longest_window), clock.ticks(table.start)
    ended = max(pause, round(SHARE_OF_WINDOW * reach))
    parts = [one.periods(ended) for one in store.parts]
    starts, ends = periods_of(parts, ended) if parts[1:] else parts[0]
    own, since = starts.searchsorted(due, "right") - 1, np.maximum(due - reach, earliest)
    needed = since if features.lookback < np.inf else np.full(len(due), earliest)
    # A few events with mistyped years do not bring a table up to date.
    later = sum((len(k.times) - k.times.searchsorted(ends, "right")) / k.share for k in store.parts)
    begun, is_last = due > earliest, (own >= 0) & (np.asarray(later)[own] < FEW)
    if (refused := begun & (starts[0] - ended > needed)).any():
        message = (
            f"The table {name!r} starts at {clock.moment(starts[0])}, but the policy reads its "
            f"events from {clock.moment(needed[refused].min())} on. Add those."
        )
    elif (refused := begun & is_last & (due > ends[own] + pause)).any():
        last = ends[own[refused].min()]
        message = (
            f"The table {name!r} is stale: its last event is of {clock.moment(last)}, and rows of "
            f"{clock.moment(times.max())} are to be decided. Add the newer events or, if there "
            "were none, allow that long a pause with `max_pause`."
        )
    else:
        is_inside = (own >= 0) & (due > ends[own] + ended)
        if not (refused := begun & (is_inside | (own > 0) & (starts[own] - ended > since))).any():
            return
        after = (own + is_inside)[refused].min()
        message = (
            f"The table {name!r} has no event between {clock.moment(ends[after - 1])} and "
            f"{clock.moment(starts[after])}. Add those or, if there were none, set `max_pause` "
            "to a longer time."
        )
    if refused.all():
        raise InputError(message)
    message = f"{message} It affects {name_rows(rows.index, refused)}."
    raise RowError(message, rows.index[refused], f"{name} lacks the events before this time")
