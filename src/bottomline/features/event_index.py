"""Looking up past rows by time and by entity."""

from collections import Counter
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bottomline.data.frames import Positions
from bottomline.features.windows import ENTITY, OUTCOME, TIME

Ticks = NDArray[np.int64]
# For more rows than this, it is quicker to take a whole period than to look each entity up.
MAX_ROWS_LOOKED_UP = 200


class EventIndex:
    """Events in the order of time, and for each entity column in the order of its keys."""

    def __init__(self, events: pl.DataFrame) -> None:
        self.events = events.sort(TIME).rechunk()
        self.times: Ticks = self.events[TIME].to_numpy()
        self.last_outcome = self.events[TIME].filter(self.events[OUTCOME].is_not_null()).max()
        classes = self.events[OUTCOME][: None if self.events[OUTCOME].dtype == pl.Int8 else 0]
        self.outcomes = Counter[int | None](dict(classes.value_counts().rows()))
        self.has_nonzero = bool((self.events[OUTCOME] != 0).any())
        self.filled = filled_columns(self.events)
        self._periods: dict[int, Ticks] = {}

    def periods(self, pause: int) -> Ticks:
        """Return the start and the end of each period in which no pause is longer than this."""
        if pause not in self._periods:
            self._periods[pause] = joined_periods(self.times, self.times, pause)
        return self._periods[pause]

    def around(self, asked: pl.DataFrame, lookback: int) -> pl.DataFrame:
        """Return at least those events that the asked ones can see."""
        times = asked[TIME].to_numpy()
        start, end = np.searchsorted(self.times, [times.min() - lookback, times.max() + 1])
        if len(asked) > MAX_ROWS_LOOKED_UP:
            return self.events[start:end]
        found = [np.zeros(0, np.intp)]
        for name, (keys, order) in self._by_entity.items():
            for key in filter(None, np.unique(asked[name].to_numpy())):
                own = order[keys.searchsorted(key, "left") : keys.searchsorted(key, "right")]
                found.append(own[slice(*own.searchsorted([start, end]))])
        return self.events[np.unique(np.concatenate(found))]

    @cached_property
    def _by_entity(self) -> dict[str, tuple[NDArray[np.uint64], Positions]]:
        names = [name for name in self.events.columns if name.startswith(ENTITY.format(""))]
        keys = {name: self.events[name].to_numpy() for name in names}
        orders = {name: np.argsort(one, kind="stable") for name, one in keys.items()}
        return {name: (keys[name][order], order) for name, order in orders.items()}


def joined_periods(starts: Ticks, ends: Ticks, pause: int) -> Ticks:
    """Join periods, in the order of their starts, across any pause that is no longer than this."""
    ends = np.maximum.accumulate(ends)
    breaks = np.flatnonzero(starts[1:] - ends[:-1] > pause)
    return np.array([starts[[0, *breaks + 1]], ends[[*breaks, -1]]])


def filled_columns(events: pl.DataFrame) -> set[str]:
    """Return the columns that have a value. The entity 0 is a missing one."""
    return {
        one.name
        for one in events
        if ((one != 0) if one.name.startswith(ENTITY.format("")) else one.is_not_null()).any()
    }
