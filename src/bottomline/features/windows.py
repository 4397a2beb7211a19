"""The compiled loops over events: counts and sums over each entity's windows of time.

*Events* are a table of whole numbers, with a line for each row. A window moves along them in the
order of time, and keeps a running total for each entity, so its length does not matter.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bottomline.compiling import compiled, inlined
from bottomline.data.frames import Floats

Events = NDArray[np.int64]

# The columns of events. ``BY_VALUES`` and ``BY_ID`` tell a row from any other. The keys of the
# entities start at ``ENTITY``, and the amounts follow. A key of 0 is missing, as is a NULL number.
TIME, OUTCOME, BY_VALUES, BY_ID, ID, ENTITY = range(6)
NULL = np.iinfo(np.int64).min
# Running totals may wrap around, which their differences undo. No window's own total may.
LARGEST_AMOUNT, LARGEST_TIME = 2.0**44, 2.0**61

# What a feature says of its window.
COUNT, TOTAL, MEAN, SHARE, AGAINST_MEAN, CHANGE_IN_MEAN, LAST, SINCE_LAST, DISTINCT = range(9)
LOWEST, HIGHEST, SINCE_FIRST = range(9, 12)


class Window(NamedTuple):
    """A ``statistic`` of an events' ``column``, over a ``length`` of time that ends ``age`` ago.

    ``other`` is the value that a share is of, or the longer length that a change is against. A
    mean may be of several windows, which start a ``period`` apart. Results are divided by ``unit``.
    """

    statistic: int
    length: int
    column: int = TIME
    unit: float = 1.0
    age: int = 0
    other: int = 0
    repeats: int = 1
    period: int = 0


WINDOW = np.dtype(
    [("entity", "i8"), *((name, "f8" if name == "unit" else "i8") for name in Window._fields)]
)


@inlined
def _mixed(first: Any, second: Any) -> Any:
    """Hash two numbers into one, by the steps of SplitMix64."""
    mixed = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64(mixed ^ mixed >> np.uint64(31))


@inlined
def _whole(value: float, most: float) -> Any:
    return np.int64(np.rint(min(max(value, -most), most))) if np.isfinite(value) else NULL


@compiled
def as_whole(numbers: Floats, scale: float, most: float) -> Events:
    """Return numbers times a scale as whole numbers, whose size is at ``most`` a limit."""
    whole = np.empty(len(numbers), np.int64)
    for row in range(len(numbers)):
        whole[row] = _whole(numbers[row] * scale, most)
    return whole


@compiled
def combined(first: Events, second: Events) -> Events:
    """Return one key for each two, which is missing if either is."""
    keys = np.empty(len(first), np.int64)
    for row in range(len(keys)):
        keys[row] = _mixed(_mixed(1, first[row]), second[row]) if first[row] and second[row] else 0
    return keys


@compiled
def as_events(numbers: Floats, scales: Floats, keys: Events, has_ids: bool) -> Events:
    """Return events, given the times, outcomes and amounts, and the keys of ids and entities."""
    events = np.zeros((keys.shape[1], ID + len(keys) + len(numbers) - 2), np.int64)
    amounts = ID + len(keys)
    for row in range(len(events)):
        for place in range(len(numbers)):
            most = LARGEST_AMOUNT if place else LARGEST_TIME
            whole = _whole(numbers[place, row] * scales[place], most)
            events[row, place if place < 2 else amounts + place - 2] = whole
        for place in range(len(keys)):
            events[row, ID + place] = keys[place, row]
        mixed = _mixed(1, events[row, TIME])
        for place in range(ENTITY, amounts):
            mixed = _mixed(mixed, events[row, place])
        events[row, BY_ID] = _mixed(mixed, keys[0, row]) if has_ids else 0
        for place in range(amounts, events.shape[1]):
            mixed = _mixed(mixed, events[row, place])
        events[row, BY_VALUES] = mixed
    return events


@compiled
def numbered(keys: Events) -> tuple[Events, int]:
    """Return each key's place among the distinct ones, as they first come, and their count."""
    size, count = 16, 0
    codes, firsts = np.empty(len(keys), np.int64), np.empty(len(keys) + 1, np.int64)
    slots = np.zeros(size, np.int32)
    for row in range(len(keys)):
        if row and keys[row] == keys[row - 1]:  # As the lines of one order do.
            codes[row] = codes[row - 1]
            continue
        if 4 * count >= size:  # A table that is no larger than it must be stays in the cache.
            size *= 8
            slots = np.zeros(size, np.int32)
            for code in range(1, count + 1):
                slots[_slot(slots, firsts, firsts[code])] = code
        slot = _slot(slots, firsts, keys[row])
        if not slots[slot]:
            count += 1
            slots[slot], firsts[count] = count, keys[row]
        codes[row] = slots[slot] - 1
    return codes, count


@inlined
def _slot(slots: Any, firsts: Events, key: int) -> int:
    slot = _mixed(0, key) & (len(slots) - 1)
    while slots[slot] and firsts[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@compiled
def in_parts(keys: Events, count: int) -> tuple[Events, Events]:
    """Return an order that puts keys in ``count`` parts by their hash, and where those meet."""
    parts, starts = np.empty(len(keys), np.int32), np.zeros(count + 1, np.int64)
    for row in range(len(keys)):
        parts[row] = (_mixed(2, keys[row]) >> 1) % count
        starts[parts[row] + 1] += 1
    starts, order = starts.cumsum(), np.empty(len(keys), np.int64)
    ends = starts[1:-1].copy()
    for row in range(len(keys)):
        order[starts[parts[row]]] = row
        starts[parts[row]] += 1
    return order, ends


@compiled
def last_of_each(events: Events, order: Events) -> Events:
    """Return each row's last event in this order, with the last outcome that any of them has."""
    key, keys = BY_ID, np.empty(len(order), np.int64)
    for row in range(len(events)):
        key = key if events[row, BY_ID] else BY_VALUES
    for row in range(len(order)):
        keys[row] = events[order[row], key]
    codes, count = numbered(keys)
    kept, seen = np.empty((count, events.shape[1]), np.int64), 0
    for row in range(len(order)):
        code, at = codes[row], order[row]
        earlier, seen = kept[code, OUTCOME] if code < seen else NULL, max(seen, code + 1)
        for column in range(events.shape[1]):
            kept[code, column] = events[at, column]
        kept[code, OUTCOME] = earlier if events[at, OUTCOME] == NULL else events[at, OUTCOME]
    return kept


@inlined
def _place(keys: Events, times: Events, key: int, time: int) -> int:
    """Return where a key and a time belong among events that are sorted by both."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        is_earlier = keys[middle] < key or (keys[middle] == key and times[middle] < time)
        low, high = (middle + 1, high) if is_earlier else (low, middle)
    return low


@compiled
def spans_of(events: Events, column: int, keys: Events, first: int, last: int) -> Events:
    """Return where each key's events of a period start and end. They are sorted by key and time."""
    spans = np.empty((2, len(keys)), np.int64)
    for row in range(len(keys)):
        for side, time in enumerate((first, last + 1)):
            spans[side, row] = _place(events[:, column], events[:, TIME], keys[row], time)
    return spans


@compiled
def looked_up(events: Events, index: Events, asked: Events, first: int, before: int) -> Events:
    """Return the events that share a key with an asked one, and are at most so long ``before`` it.

    For each column from the ``first`` on, ``index`` has the events' sorted keys, their times, and
    their places.
    """
    spans, size = np.zeros((len(index), len(asked), 2), np.int64), 0
    for column in range(len(index)):
        for row in range(len(asked)):
            key, time = asked[row, first + column], asked[row, TIME]
            for side in range(2 if key else 0):
                limit = time + 1 if side else time - before
                spans[column, row, side] = _place(index[column, 0], index[column, 1], key, limit)
            for other in range(row):  # Rows of one entity share most of their events.
                start, end = spans[column, other, 0], spans[column, other, 1]
                if start <= spans[column, row, 0] < end:
                    spans[column, row, 0] = min(end, spans[column, row, 1])
            size += spans[column, row, 1] - spans[column, row, 0]
    found, size = np.empty((size, events.shape[1]), np.int64), 0
    for column in range(len(index)):
        for row in range(len(asked)):
            for at in range(spans[column, row, 0], spans[column, row, 1]):
                for place in range(events.shape[1]):
                    found[size, place] = events[index[column, 2, at], place]
                size += 1
    return found


@compiled
def features(results: Floats, events: Events, asked: Events, order: Events, windows: Any) -> None:
    """Fill in each window's statistic for the asked rows in ``order``.

    That order and the events go by time. The windows of one entity must come together.
    """
    entity, paired, added = -1, -1, (-1, 0, 0, 0, 0)
    pairs, size = np.empty(0, np.int64), 0
    first, second = np.empty((2, len(order)), np.int64), np.empty((2, len(order)), np.int64)
    past, now, count = events, asked, 0
    for place in range(len(windows)):
        one = windows[place]
        if one.entity != entity:
            entity, paired, added = one.entity, -1, (-1, 0, 0, 0, 0)
            past, now, count = _of_entity(events, asked, order, entity)
        statistic, column = one.statistic, one.column
        before, added = added, (-1, 0, 0, 0, 0)
        if statistic in (LAST, SINCE_LAST):
            _latest(first, past, now, count, entity, one)
        elif statistic == DISTINCT:
            if column != paired:
                paired, (pairs, size) = column, _pairs(past[entity], past[column])
            _distinct(first, past, now, count, pairs, size, one)
        elif statistic in (LOWEST, HIGHEST, SINCE_FIRST):
            _extreme(first, past, now, count, one)
        else:
            added = column, one.length, one.age, one.repeats, (statistic == SHARE) * (one.other + 1)
            if added != before:  # A mean that follows its total has the same sums.
                first[:] = 0
                for repeat in range(one.repeats):
                    _add(first, past, now, count, one, one.length, one.age + repeat * one.period)
        if statistic == CHANGE_IN_MEAN:
            second[:] = 0
            _add(second, past, now, count, one, one.other, 0)
        for row in range(len(order)):
            total, known = float(first[0, row]), float(first[1, row])
            if statistic in (COUNT, DISTINCT):
                value = known
            elif statistic == TOTAL:
                value = total
            elif statistic in (SINCE_LAST, SINCE_FIRST):
                value = float(now[0, row] - first[0, row]) if known else np.nan
            elif statistic == AGAINST_MEAN:
                own = asked[order[row], column]
                value = np.nan if own == NULL else _ratio(np.float64(own) * known, total)
            elif statistic == CHANGE_IN_MEAN:
                value = _ratio(_ratio(total, known), _ratio(second[0, row], second[1, row]))
            else:
                value = _ratio(total, known)
            results[place, order[row]] = value / one.unit if now[2, row] else np.nan


@inlined
def _ratio(above: Any, below: Any) -> Any:
    return above / below if below > 0 else np.nan


@compiled
def _of_entity(events: Events, asked: Events, order: Events, entity: int) -> tuple[Any, Any, int]:
    """Return the asked entities' events by column, with each one's number in place of its key.

    Also return the asked rows' times, numbers and keys, and the count of those numbers.
    """
    keys, now = np.empty(len(order) + len(events), np.int64), np.empty((3, len(order)), np.int64)
    for row in range(len(order)):
        keys[row] = asked[order[row], entity]
    for row in range(len(events)):
        keys[len(order) + row] = events[row, entity]
    codes, count, size = numbered(keys)[0], 0, 0
    for row in range(len(order)):
        now[0, row], now[1, row], now[2, row] = asked[order[row], TIME], codes[row], keys[row]
        count = max(count, codes[row] + 1)
    for row in range(len(events)):
        size += codes[len(order) + row] < count
    past, size = np.empty((events.shape[1], size), np.int64), 0
    for row in range(len(events)):
        if codes[len(order) + row] < count:
            past[TIME, size], past[OUTCOME, size] = events[row, TIME], events[row, OUTCOME]
            for column in range(ENTITY, events.shape[1]):
                past[column, size] = events[row, column]
            past[entity, size], size = codes[len(order) + row], size + 1
    return past, now, count


@compiled
def _add(
    sums: Events, past: Events, now: Events, count: int, one: Any, length: int, age: int
) -> None:
    """Add each asked row's total of a column over a window, and its number of known values."""
    running, come, gone = np.zeros((count, 2), np.int64), np.uint64(0), np.uint64(0)
    times, codes, values, size = past[TIME], past[one.entity], past[one.column], past.shape[1]
    is_share, wanted, step = one.statistic == SHARE, one.other, np.uint64(1)
    for row in range(now.shape[1]):
        end = now[0, row] - age
        while come < size and times[come] < end:
            code, value, come = np.uint64(codes[come]), values[come], come + step
            running[code, 0] += (value == wanted) if is_share else value * (value != NULL)
            running[code, 1] += value != NULL
        while gone < come and times[gone] < end - length:
            code, value, gone = np.uint64(codes[gone]), values[gone], gone + step
            running[code, 0] -= (value == wanted) if is_share else value * (value != NULL)
            running[code, 1] -= value != NULL
        code = np.uint64(now[1, row])
        sums[0, row] += running[code, 0]
        sums[1, row] += running[code, 1]


@compiled
def _latest(sums: Events, past: Events, now: Events, count: int, entity: int, one: Any) -> None:
    """Find the total and the count of the latest known values in a window, or else their time."""
    latest, come = np.zeros((count, 3), np.int64), 0
    for row in range(now.shape[1]):
        end = now[0, row] - one.age
        while come < past.shape[1] and past[TIME, come] < end:
            code, value, time = past[entity, come], past[one.column, come], past[TIME, come]
            if value != NULL:
                is_same = latest[code, 2] == time
                latest[code, 0] = latest[code, 0] * is_same + value
                latest[code, 1], latest[code, 2] = latest[code, 1] * is_same + 1, time
            come += 1
        code = now[1, row]
        sums[0, row] = latest[code, 2 if one.statistic == SINCE_LAST else 0]
        sums[1, row] = latest[code, 1] if end - latest[code, 2] <= one.length else 0


@compiled
def _extreme(sums: Events, past: Events, now: Events, count: int, one: Any) -> None:
    """Find the lowest or the highest known value in a window, and whether there is one.

    Each entity has a queue of the events that no later one surpasses, linked in both directions.
    """
    times, codes, values, size = past[TIME], past[one.entity], past[one.column], past.shape[1]
    sign, come = 1 if one.statistic == HIGHEST else -1, 0
    ends, links = np.full((count, 2), -1, np.int32), np.empty((size, 2), np.int32)
    for row in range(now.shape[1]):
        end = now[0, row] - one.age
        while come < size and times[come] < end:
            if values[come] != NULL and times[come] >= end - one.length:
                code, value = codes[come], sign * values[come]
                last = ends[code, 1]
                while last >= 0 and sign * values[last] <= value:
                    last = links[last, 0]
                links[come, 0], links[come, 1], ends[code, 1] = last, -1, come
                if last >= 0:
                    links[last, 1] = come
                else:
                    ends[code, 0] = come
            come += 1
        code = now[1, row]
        head = ends[code, 0]
        while head >= 0 and times[head] < end - one.length:
            head = links[head, 1]
        ends[code, 0] = head
        if head >= 0:
            links[head, 0] = -1
        else:
            ends[code, 1] = -1
        sums[0, row], sums[1, row] = values[head] if head >= 0 else 0, head >= 0


@compiled
def _pairs(codes: Events, values: Events) -> tuple[Events, int]:
    """Return the ``numbered`` pairs of an entity and another column's value."""
    keys = np.empty(len(codes), np.int64)
    for row in range(len(keys)):
        keys[row] = _mixed(_mixed(1, codes[row]), values[row])
    return numbered(keys)


@compiled
def _distinct(
    sums: Events, past: Events, now: Events, count: int, pairs: Events, size: int, one: Any
) -> None:
    """Count the distinct keys of another column in a window."""
    times, codes, keys, come, gone = past[TIME], past[one.entity], past[one.column], 0, 0
    repeats, distinct = np.zeros(size, np.int32), np.zeros(count, np.int64)
    for row in range(now.shape[1]):
        end = now[0, row] - one.age
        while come < len(keys) and times[come] < end:
            repeats[pairs[come]] += keys[come] != 0
            distinct[codes[come]] += repeats[pairs[come]] == 1
            come += 1
        while gone < come and times[gone] < end - one.length:
            distinct[codes[gone]] -= repeats[pairs[gone]] == 1
            repeats[pairs[gone]] -= keys[gone] != 0
            gone += 1
        sums[1, row] = distinct[now[1, row]]
