"""What a split must respect besides the outcomes: the order of time, and groups of rows."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data import dates
from bottomline.data.frames import (
    Flags,
    Floats,
    Positions,
    amounts,
    name_rows,
    numpy_backed,
    refuse_gaps,
)
from bottomline.errors import InputError

SECONDS_A_DAY = 86_400
# Of the groups with rows on both sides of a moment, this share keeps its later rows.
LATER_SHARE = 1 / 3


@dataclass(frozen=True)
class Order:
    """Each row's time and its group's code, if it has them, and how long labels take to mature."""

    times: Floats | None = None
    groups: Positions | None = None
    gap: float = 0.0

    @classmethod
    def of(cls, time: pd.Series | None, groups: Any, gap: Any) -> Self:
        """Read a column of times and one of groups. For dates, a plain ``gap`` is in days."""
        codes = None
        if groups is not None:
            groups = groups if isinstance(groups, pd.Series) else pd.Series(groups, name="groups")
            refuse_gaps(groups, "Give every row a group.")
            if not pd.api.types.is_numeric_dtype(groups):
                groups = groups.astype("str").str.strip().str.lower()
            codes = groups.factorize(sort=True)[0]
        if time is None:
            if gap:
                raise InputError("A `gap` needs the order of the rows. Name a column in `time`.")
            return cls(None, codes)
        refuse_gaps(time, "Give every row a time.")
        if pd.api.types.is_numeric_dtype(time):
            return cls(amounts(time), codes, _length(gap, in_days=False))
        moments = as_moments(time)
        seconds = (moments - moments.min()).dt.total_seconds().to_numpy(np.float64)
        return cls(seconds, codes, _length(gap, in_days=True))

    def moment_after(self, share: float) -> float:
        """Return the time from which rows are later than about that share of them."""
        assert self.times is not None
        times, rows = np.unique(self.times, return_counts=True)
        if len(times) < 2:
            raise InputError("Every row has the same time. Name another column, or none.")
        return float(times[1:][np.abs(rows.cumsum()[:-1] / rows.sum() - share).argmin()])

    def either_side(self, start: float, end: float, seed: int) -> tuple[Flags, Flags]:
        """Mark the rows whose labels were known at ``start``, and those from then until ``end``.

        A group with rows among both gives up those on one side.
        """
        assert self.times is not None
        earlier, later = self.times < start - self.gap, (self.times >= start) & (self.times < end)
        if self.groups is None:
            return earlier, later
        torn = np.isin(self.groups, np.intersect1d(self.groups[earlier], self.groups[later]))
        goes_on = (np.random.default_rng(seed).random(self.groups.max() + 1) < LATER_SHARE)[
            self.groups
        ]
        return earlier & ~(torn & goes_on), later & ~(torn & ~goes_on)

    def may_train(self, tested: Flags) -> Flags:
        """Mark the rows that are before all ``tested`` ones, and in none of their groups."""
        allowed = ~tested
        if self.times is not None:
            allowed &= self.times < self.times[tested].min() - self.gap
        if self.groups is not None:
            allowed &= ~np.isin(self.groups, self.groups[tested])
        return allowed


def as_moments(time: pd.Series) -> pd.Series:
    """Return a column of dates, or of text that can be read as dates in only one way."""
    if time.dtype.kind == "M":
        return numpy_backed(time)
    spellings = time.astype("str").str.strip().reset_index(drop=True)
    moments, *others = (dates.readings(spellings, first) for first in ("day", "month", "year"))
    if (unclear := ((moments != others[0]) | (moments != others[1])).to_numpy()).any():
        raise InputError(
            f"Column {time.name!r} holds {time[unclear].iloc[0]!r} in "
            f"{name_rows(time.index, unclear)}. Give times as numbers or as dates: 2025-04-03."
        )
    return moments


def _length(gap: Any, *, in_days: bool) -> float:
    if gap is None:
        return 0.0
    length = np.nan
    if isinstance(gap, Real):
        length = float(gap) * (SECONDS_A_DAY if in_days else 1)
    elif in_days and not str(gap).strip().isdecimal():
        length = pd.to_timedelta(gap, errors="coerce").total_seconds()
    if not length >= 0:
        form = "a number of days, or text such as 12h" if in_days else "a number in the time's unit"
        raise InputError(f"`gap` is {gap!r}. Give {form}.")
    return length
