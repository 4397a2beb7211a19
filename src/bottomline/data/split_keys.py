"""What a split must respect besides the outcomes: the order of time, and groups of rows."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import SECONDS_PER_DAY, as_moments, seconds_of, without_placeholders
from bottomline.data.frames import TEXT, Flags, Floats, Positions, amounts, check_no_missing
from bottomline.data.spelling import text_key
from bottomline.errors import InputError

# Of the groups with rows on both sides of a moment, this share keeps its later rows.
LATER_SHARE = 1 / 3


@dataclass(frozen=True)
class SplitKeys:
    """Each row's time and its group's code, if it has them, and how long labels take to mature.

    ``groups`` joins the ``named_groups`` that the user gave, any repeated ids, and the ``links``
    between copies. Dates are in seconds since 1970.
    """

    times: Floats | None = None
    groups: Positions | None = None
    gap: float = 0.0
    named_groups: Any = None
    links: Positions | None = None

    @classmethod
    def of(
        cls, time: pd.Series | None, groups: Any, gap: Any, *, may_be_missing: bool = False
    ) -> Self:
        """Read a column of times and one of groups. For dates, a plain ``gap`` is in days.

        A row whose date is unknown counts as the earliest, so that it is never tested on.
        """
        codes = named = None
        if groups is not None:
            groups = groups if isinstance(groups, pd.Series) else pd.Series(groups, name="groups")
            check_no_missing(groups, "Give every row a group.")
            if not pd.api.types.is_numeric_dtype(groups):
                text = groups.astype(TEXT)
                groups = text.map({one: text_key(one) for one in text.unique()})
            codes, named = groups.factorize(sort=True)[0], groups.to_numpy()
        if time is None:
            if gap:
                raise InputError("A `gap` needs the order of the rows. Name a column in `time`.")
            return cls(None, codes, named_groups=named)
        if not may_be_missing:
            check_no_missing(time, "Give every row a time.")
        if pd.api.types.is_numeric_dtype(time):
            return cls(amounts(time), codes, length_of(gap, "gap", in_days=False), named)
        seconds = pd.Series(seconds_of(without_placeholders(as_moments(time))))
        times = seconds.fillna(seconds.min()).fillna(0).to_numpy()
        return cls(times, codes, length_of(gap, "gap", in_days=True), named)

    @property
    def each_stands_alone(self) -> bool:
        """Whether the user gave each row a group of its own, and so says that none is a copy."""
        return self.named_groups is not None and pd.Index(self.named_groups).is_unique

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = {name: getattr(self, name) for name in ("times", "groups", "named_groups", "links")}
        return replace(self, **{name: one[rows] for name, one in parts.items() if one is not None})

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
        on_both = np.isin(self.groups, np.intersect1d(self.groups[earlier], self.groups[later]))
        draws = np.random.default_rng(seed).random(self.groups.max() + 1)
        keeps_later = draws[self.groups] < LATER_SHARE
        return earlier & ~(on_both & keeps_later), later & ~(on_both & ~keeps_later)

    def may_train(self, tested: Flags) -> Flags:
        """Mark the rows that are before all ``tested`` ones, and in none of their groups."""
        allowed = ~tested
        if self.times is not None:
            allowed &= self.times < self.times[tested].min() - self.gap
        if self.groups is not None:
            allowed &= ~np.isin(self.groups, self.groups[tested])
        return allowed


def periods_of(times: Floats, weights: Floats, count: int) -> Positions:
    """Cut time into so many periods of about equal weight. Rows of one moment stay together."""
    moment = np.unique(times, return_inverse=True)[1]
    sizes = np.bincount(moment, weights)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return (middles * count).astype(np.intp).clip(max=count - 1)[moment]


def length_of(gap: Any, setting: str, *, in_days: bool) -> float:
    """Return a setting's duration, in seconds if the times are dates."""
    if gap is None:
        return 0.0
    length = np.nan
    if isinstance(gap, Real):
        length = float(gap) * (SECONDS_PER_DAY if in_days else 1)
    elif in_days and not str(gap).strip().isdecimal():
        length = pd.to_timedelta(gap, errors="coerce").total_seconds()
    if not length >= 0:
        form = "a number of days, or text such as 12h" if in_days else "a number in the time's unit"
        raise InputError(f"`{setting}` is {gap!r}. Give {form}.")
    return length
