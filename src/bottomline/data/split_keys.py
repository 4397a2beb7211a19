"""What a split must respect besides the outcomes: the order of time, and groups of rows."""

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import (
    SECONDS_PER_DAY,
    as_moments,
    seconds_of,
    without_placeholders,
    without_strays,
)
from bottomline.data.frames import (
    TEXT,
    Flags,
    Floats,
    Positions,
    amounts,
    check_no_missing,
    check_not_rounded,
    numbers,
)
from bottomline.data.spelling import text_key
from bottomline.errors import InputError

# Of the groups with rows on both sides of a moment, this share keeps its later rows.
LATER_SHARE = 1 / 3
# The units of a duration. pandas would also take "3m" for minutes, and "3MS" for milliseconds.
UNIT = "w|d|days?|h|hr|hours?|min|minutes?|s|sec|seconds?"
DURATION = re.compile(rf"(?i)(?:\d[\d.]* *(?:{UNIT}),? *)*(?:\d+:\d\d:\d\d)?|P\d+[DW]")
YEAR, MONTH, DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
# Numbers that spell a time: a year with its quarter, month, week or day, or a date in any order.
SPELLED_TIMES = [
    rf"{YEAR}[1-4]",
    rf"{YEAR}(?:0[1-9]|[1-4]\d|5[0-3])",
    rf"{YEAR}(?:[0-2]\d\d|3[0-5]\d|36[0-6])",
    rf"{YEAR}{MONTH}{DAY}(?:[0-2]\d(?:[0-5]\d){{0,2}})?",
    rf"\d\d{MONTH}{DAY}",
]
YEAR_LAST = rf"[0-3]?\d[0-3]\d{YEAR}"
UNIX_TIME = r"[12]\d{9}(?:\d{3})*"
NEARLY_ALL = 0.95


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
    # How much each row counts when time is cut into shares. Rows that are still open count less.
    sizes: Floats | None = None

    @classmethod
    def of(
        cls, time: pd.Series | None, groups: Any, gap: Any, *, may_be_missing: bool = False
    ) -> Self:
        """Read a column of times and one of groups. For dates, a plain ``gap`` is in days."""
        codes, named = (None, None) if groups is None else _read_groups(groups)
        if time is None:
            if gap:
                raise InputError("A `gap` needs the order of the rows. Name a column in `time`.")
            return cls(None, codes, named_groups=named)
        if not may_be_missing:
            check_no_missing(time, "Give every row a time.")
        in_days = not pd.api.types.is_numeric_dtype(time)
        return cls(times_of(time), codes, length_of(gap, "gap", in_days=in_days), named)

    @property
    def each_stands_alone(self) -> bool:
        """Whether the user gave each row a group of its own, and so says that none is a copy."""
        return self.named_groups is not None and pd.Index(self.named_groups).is_unique

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        names = "times", "groups", "named_groups", "links", "sizes"
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{name: one[rows] for name, one in parts.items() if one is not None})

    def moment_after(self, share: float) -> float:
        """Return the time from which rows are later than about that share of them."""
        assert self.times is not None
        times, moment = np.unique(self.times, return_inverse=True)
        rows = np.bincount(moment, self.sizes)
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


def times_of(time: pd.Series) -> Floats:
    """Return a column of times as ``SplitKeys`` holds them.

    A row whose date is unknown or mistyped counts as the earliest, and is never tested on.
    """
    if pd.api.types.is_numeric_dtype(time):
        if _nearly_all_spell(time, [YEAR_LAST]):
            raise _spelled_time_error(time)
        return amounts(time)
    seconds = pd.Series(without_strays(known_times(time)))
    return seconds.fillna(seconds.min()).fillna(0).to_numpy()


def known_times(time: pd.Series) -> Floats:
    """Return each row's own time, whatever the other rows are, or NaN if it is unknown."""
    if pd.api.types.is_numeric_dtype(time):
        return numbers(time)
    return seconds_of(without_placeholders(as_moments(time)))


def periods_of(times: Floats, weights: Floats, count: int) -> Positions:
    """Cut time into ``count`` periods of about equal weight. Rows of one moment stay together."""
    moment = np.unique(times, return_inverse=True)[1]
    sizes = np.bincount(moment, weights)
    middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    return (middles * count).astype(np.intp).clip(max=count - 1)[moment]


def length_of(gap: Any, setting: str, *, in_days: bool) -> float:
    """Return a setting's duration, in seconds if the times are dates."""
    if gap is None:
        return 0.0
    if isinstance(gap, np.timedelta64) and np.datetime_data(gap.dtype)[0] not in ("M", "Y"):
        gap = pd.Timedelta(gap)
    length = np.nan
    if isinstance(gap, Real) and not isinstance(gap, bool | np.timedelta64):
        length = float(gap) * (SECONDS_PER_DAY if in_days else 1)
    elif in_days and (isinstance(gap, timedelta | pd.offsets.Tick) or DURATION.fullmatch(str(gap))):
        length = pd.to_timedelta(gap, errors="coerce").total_seconds()
    if length >= 0:
        return length
    if not in_days:
        raise InputError(
            f"`{setting}` is {gap!r}, but the times are numbers. Give a number in their unit, or "
            "make them dates."
        )
    raise InputError(
        f"`{setting}` is {gap!r}. Give a number of days, or text such as 7D, 2W, 12h or 30min. "
        "Months and years differ in length, so give those in days: 92D covers any three months."
    )


def check_counts_time(time: pd.Series, gap: float) -> None:
    """Stop if times are numbers whose differences are no lengths of time, or not the gap's."""
    if not pd.api.types.is_numeric_dtype(time):
        return
    if _nearly_all_spell(time, SPELLED_TIMES):
        raise _spelled_time_error(time)
    if 0 < gap <= 366 and _nearly_all_spell(time, [UNIX_TIME]):
        raise InputError(
            f"The time column {time.name!r} seems to hold Unix times, in which a `gap` of {gap:g} "
            "is no number of days. Convert the times to dates, or give the gap in their unit."
        )


def _read_groups(given: Any) -> tuple[Positions, Any]:
    """Return each row's group as a code, and in the one spelling that all its rows share."""
    groups = given if isinstance(given, pd.Series) else pd.Series(given, name="groups")
    check_no_missing(groups, "Give every row a group.")
    if groups.dtype.kind == "O" and groups.dtype != TEXT:
        groups = groups.astype(object).infer_objects()
    check_not_rounded(groups)
    if not pd.api.types.is_numeric_dtype(groups):
        text = groups.astype(TEXT)
        groups = text.map({one: text_key(one) for one in text.unique()})
    return groups.factorize(sort=True)[0], groups.to_numpy()


def _nearly_all_spell(time: pd.Series, patterns: list[str]) -> bool:
    values = amounts(time)
    text = pd.Series([f"{one:.0f}" for one in values[:: len(values) // 1_000 + 1]], dtype=TEXT)
    return any(text.str.fullmatch(one).mean() >= NEARLY_ALL for one in patterns)


def _spelled_time_error(time: pd.Series) -> InputError:
    return InputError(
        f"The time column {time.name!r} holds numbers such as {amounts(time)[0]:.0f}, which spell "
        "a date and do not count time. Write them as dates, such as 2025-04-13, or number the "
        "periods from 1."
    )
