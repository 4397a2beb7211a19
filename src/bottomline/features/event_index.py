"""Looking up past rows by time, by entity and by id."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags
from bottomline.features.history import HistoryFeatures
from bottomline.features.windows import ENTITY, ID, NULL, OUTCOME, TIME, Events, looked_up

# For more rows than this, it is quicker to take a whole period than to look each entity up.
MAX_ROWS_LOOKED_UP = 200
FOREVER = 2**62


class Contents(NamedTuple):
    """What the checks need to know of some events, in time that does not grow with them.

    ``outcomes`` counts each class, and the unknown ones under None. Numbers count as zero or not.
    """

    size: int
    last_outcome: int | None
    outcomes: Counter[int | None]
    filled: Flags

    @classmethod
    def of(cls, spec: HistoryFeatures, events: Events) -> Self:
        """Sum up events that are in the order of time."""
        outcomes = events[:, OUTCOME]
        known = np.flatnonzero(outcomes != NULL)
        codes = outcomes[known] if spec.outcome_decimals is None else outcomes[known] != 0
        counts = Counter[int | None](dict(enumerate(np.bincount(codes).tolist())))
        counts[None] = len(outcomes) - len(known)
        last = int(events[known[-1], TIME]) if len(known) else None
        return cls(len(outcomes), last, counts, filled_columns(spec, events))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Return the contents of several tables of events together."""
        sizes, lasts, outcomes, filled = zip(*parts, strict=True)
        last = max((one for one in lasts if one is not None), default=None)
        return cls(sum(sizes), last, sum(outcomes, Counter()), np.any(filled, axis=0))


class EventIndex:
    """Some events, given in the order of time, with their order by each column of keys."""

    # The share of a table's events that these are, and the longest pause that ``outline`` may miss.
    share, resolution = 1.0, 0

    def __init__(self, entities: int, events: Events) -> None:
        self._entities, self.events, self.times = entities, events, events[:, TIME].copy()
        # The starts and the ends of the periods that have events, as finely as they are known.
        self.outline: Any = self.times, self.times
        self._periods: dict[int, Events] = {}
        self._contents: Contents | None = None

    def contents(self, spec: HistoryFeatures) -> Contents:
        """Return what the events of a history hold."""
        self._contents = self._contents or Contents.of(spec, self.events)
        return self._contents

    def has(self, keys: Events, last: int = FOREVER) -> Flags:
        """Mark the first entity's keys that have an event up to a time."""
        known, firsts = self._firsts
        places = known.get_indexer(keys)
        return np.asarray((places >= 0) & (firsts[places] <= last))

    def periods(self, pause: int) -> Events:
        """Return the start and the end of each period in which no pause is longer than this."""
        if pause not in self._periods:
            self._periods[pause] = _joined_periods(self.outline[0], self.outline[1], pause)
        return self._periods[pause]

    def around(self, asked: Events, lookback: int) -> Events:
        """Return at least those events that the asked ones can see. A few may see one twice."""
        if len(asked) <= MAX_ROWS_LOOKED_UP:
            return looked_up(self.events, self._by_entity, asked, ENTITY, lookback)
        times = asked[:, TIME]
        start, end = self.times.searchsorted([times.min() - lookback, times.max() + 1])
        return self.events[start:end]

    def with_ids(self, keys: Events) -> Events:
        """Return the events that have any of these ids."""
        if len(keys) > MAX_ROWS_LOOKED_UP:
            return self.events[np.isin(self.events[:, ID], keys)]
        asked = np.zeros((len(keys), self.events.shape[1]), np.int64)
        asked[:, TIME], asked[:, ID] = FOREVER // 2, keys
        return looked_up(self.events, self._by_id, asked, ID, FOREVER)

    @cached_property
    def _firsts(self) -> tuple[pd.Index, Events]:
        is_first = ~pd.Index(keys := self.events[:, ENTITY]).duplicated()
        return pd.Index(keys[is_first]), self.times[is_first]

    @cached_property
    def _by_entity(self) -> Events:
        return self._sorted_by(range(ENTITY, ENTITY + self._entities))

    @cached_property
    def _by_id(self) -> Events:
        return self._sorted_by([ID])

    def _sorted_by(self, columns: Sequence[int]) -> Events:
        index = np.empty((len(columns), 3, len(self.times)), np.int64)
        for place, column in enumerate(columns):
            order = np.argsort(keys := self.events[:, column], kind="stable")
            index[place] = keys[order], self.times[order], order
        return index


def periods_of(parts: Sequence[Events], pause: int) -> Events:
    """Return the ``periods`` of several tables of events together, given those of each."""
    periods = np.hstack(parts)
    starts, ends = periods[:, periods[0].argsort(kind="stable")]
    return _joined_periods(starts, ends, pause)


def _joined_periods(starts: Events, ends: Events, pause: int) -> Events:
    """Join periods, in the order of their starts, across any pause that is no longer than this."""
    ends = np.maximum.accumulate(ends)
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > pause)
    return np.array([starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]])


def filled_columns(spec: HistoryFeatures, events: Events) -> Flags:
    """Mark the entities, and then the amounts, that have a value in some event."""
    missing = [0] * len(spec.entities) + [NULL] * len(spec.amounts)
    return np.asarray((events[:, ENTITY:] != missing).any(axis=0))
