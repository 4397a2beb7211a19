"""Counts and sums over windows of time, as differences between running totals.

Polars sorts the events by entity and time. Each end of a window is then one binary search, so the
work does not depend on how long the window is.
"""

from functools import cache

import numpy as np
import polars as pl

from bottomline.data.frames import Floats

# The columns of events. Entities and amounts are numbered, and the entity 0 is a missing one.
TIME, OUTCOME, ENTITY, AMOUNT = "time", "outcome", "entity {}", "amount {}"


class Timeline:
    """The ``events`` that count, and the ``asked`` ones, which are to get features."""

    def __init__(self, events: pl.DataFrame, asked: pl.DataFrame) -> None:
        self.events, self.asked = events.sort(TIME), asked.with_row_index("place").sort(TIME)
        self.moments = moments = self.events[TIME].unique(maintain_order=True)
        times = self.asked[TIME]
        self.ranks = moments.search_sorted(self.events[TIME], "left").cast(pl.Int64)
        # For each asked row, the number of moments that are more than ``age`` before it.
        self.older_than = cache(lambda age: moments.search_sorted(times - age, "left"))


class EntityPast:
    """One entity column's events. Each method gives a value for each asked row, in their order."""

    def __init__(self, timeline: Timeline, entity: int) -> None:
        events, asked, name = timeline.events, timeline.asked, ENTITY.format(entity)
        # An event's key orders it by entity and then by time, as each entity has a range of keys.
        both = pl.concat([events[name], asked[name]]).rank("dense").cast(pl.Int64)
        bases = both * (len(timeline.moments) + 1)
        own = bases[: len(events)]
        self._events = events.with_columns(base=own, key=own + timeline.ranks).sort("key")
        asked = asked.with_row_index("by time").with_columns(base=bases[len(events) :])
        self._asked = asked.sort("base", "by time")
        self._timeline, self._is_named = timeline, self._asked[name] != 0
        self._positions: dict[int, pl.Series] = {}
        self._totals: dict[tuple[int, int], tuple[Floats, Floats]] = {}

    def count(self, window: int) -> Floats:
        """Return the number of rows in the window."""
        return self._result(self._position(0) - self._position(window))

    def total(self, window: int, amount: int, decimals: int) -> Floats:
        """Return the sum of an amount over the window."""
        sums = self._sum(pl.col(AMOUNT.format(amount)), window)
        return np.asarray(self._result(sums) / 10.0**decimals)

    def against_mean(self, window: int, amount: int) -> Floats:
        """Return the row's own amount, divided by its mean over the window if that is positive."""
        sums, counts = self._amounts(window, amount)
        return _ratio(self._result(self._asked[AMOUNT.format(amount)]) * counts, sums)

    def change_in_mean(self, window: int, longer: int, amount: int) -> Floats:
        """Return an amount's mean over a window, divided by its mean over a longer one."""
        recent, usual = (_ratio(*self._amounts(one, amount)) for one in (window, longer))
        return _ratio(recent, usual)

    def share(self, window: int, gap: int, outcome: int) -> Floats:
        """Return an outcome's share of the known ones, in the window that ends ``gap`` ago."""
        age = max(gap - 1, 0)  # An outcome is known as soon as it is that old.
        marks = pl.col(OUTCOME) == outcome, pl.col(OUTCOME).is_not_null()
        return _ratio(*(self._result(self._sum(one, window, age)) for one in marks))

    def mean_outcome(self, window: int, decimals: int, *ages: int) -> Floats:
        """Return a numeric outcome's mean over the windows that end each of the ``ages`` ago."""
        sums, counts = (
            np.sum([self._result(self._sum(one, window, age)) for age in ages], axis=0)
            for one in (pl.col(OUTCOME), pl.col(OUTCOME).is_not_null())
        )
        return np.asarray(_ratio(sums, counts) / 10.0**decimals)

    def last_outcome(self, window: int, decimals: int, gap: int) -> Floats:
        """Return the mean outcome at the latest moment whose outcomes are known, in the window."""
        age, at_once = max(gap - 1, 0), pl.col(OUTCOME).sum() / pl.col(OUTCOME).count()
        latest = self._events.select(at_once.over("key").fill_nan(None).forward_fill()).to_series()
        values = pl.concat([pl.Series([0.0]), latest]).gather(self._position(age))
        known = self._result(self._sum(pl.col(OUTCOME).is_not_null(), window, age))
        return np.where(known > 0, self._result(values) / 10.0**decimals, np.nan)

    def since_last(self, window: int, unit: float) -> Floats:
        """Return the time since the entity's last row, if that is within the window."""
        times = pl.concat([pl.Series([0]), self._events[TIME]]).gather(self._position(0))
        elapsed = self._result(self._asked[TIME] - times) / unit
        return np.where(self.count(window) > 0, elapsed, np.nan)

    def distinct(self, window: int, other: int) -> Floats:
        """Return the number of another entity column's values in the window.

        That is the number of its events, less the pairs of successive events of one value that it
        holds. Only a pair that is no longer than a window can be among those.
        """
        name = ENTITY.format(other)
        earlier = pl.col("position").shift(1).over("base", name)
        events = self._events.with_row_index("position").filter(pl.col(name) != 0)
        pairs = events.select("position", TIME, earlier=earlier).drop_nulls()
        pairs = pairs.filter(pairs[TIME] - self._events[TIME].gather(pairs["earlier"]) <= window)
        # A pair that begins before the window also ends before the window does.
        ended = pairs["position"].cast(pl.Int64).search_sorted(self._position(0), "left")
        begun = pairs["earlier"].cast(pl.Int64).sort().search_sorted(self._position(window), "left")
        repeats = ended.cast(pl.Int64) - begun.cast(pl.Int64)
        return self._result(self._sum(pl.col(name) != 0, window) - repeats)

    def _amounts(self, window: int, amount: int) -> tuple[Floats, Floats]:
        """Return the sum of an amount over the window, and the number of rows that have one."""
        if (window, amount) not in self._totals:
            values = pl.col(AMOUNT.format(amount))
            sums, counts = (self._sum(one, window) for one in (values, values.is_not_null()))
            self._totals[window, amount] = self._result(sums), self._result(counts)
        return self._totals[window, amount]

    def _position(self, age: int) -> pl.Series:
        """Return the place of the entity's first event that is not more than so old."""
        if age not in self._positions:
            ranks = self._timeline.older_than(age).gather(self._asked["by time"])
            found = self._events["key"].search_sorted(self._asked["base"] + ranks, "left")
            self._positions[age] = found.cast(pl.Int64)
        return self._positions[age]

    def _sum(self, values: pl.Expr, window: int, age: int = 0) -> pl.Series:
        running = self._events.select(values.cast(pl.Int64).fill_null(0).cum_sum()).to_series()
        running = pl.concat([pl.Series([0]), running])
        return running.gather(self._position(age)) - running.gather(self._position(age + window))

    def _result(self, values: pl.Series) -> Floats:
        result = np.empty(len(values))
        numbers = values.cast(pl.Float64).to_numpy()
        result[self._asked["place"].to_numpy()] = np.where(self._is_named, numbers, np.nan)
        return result


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0)
