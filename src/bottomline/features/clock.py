"""The time at which rows are decided, as events hold it and as people say it."""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import SECONDS_PER_DAY, as_moments, seconds_of, without_placeholders
from bottomline.data.frames import Floats, Name, amounts, check_no_missing, column
from bottomline.data.plain_rows import cells_in, numbers_in, seconds_in

DAY = SECONDS_PER_DAY
UNITS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
WINDOWS = (60, 3600, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
# For rows that come once a month, as 30 days do not always reach the month before.
MONTHLY_WINDOWS = (31 * DAY, 92 * DAY, 184 * DAY, 366 * DAY)
MAX_WINDOWS, DIGITS = 4, 14


@dataclass(frozen=True)
class Clock:
    """The column ``time``, in seconds if it ``is_dated``, and the decimal places that count."""

    time: Name
    is_dated: bool
    time_decimals: int

    @staticmethod
    def of(values: pd.Series, times: Floats) -> "Clock":
        """Return the clock of a parsed column, which has these ``times``."""
        if kind_of(values) != "number":
            return Clock(values.name, True, 6)
        return Clock(values.name, False, DIGITS - math.ceil(math.log10(np.abs(times).max() or 1)))

    @property
    def unit(self) -> tuple[str, float]:
        """The name of the unit in which an age is given, and its ticks."""
        name, size = ("days", DAY) if self.is_dated else (f"units of {self.time}", 1)
        return name, size * 10.0**self.time_decimals

    def times_of(self, frame: pd.DataFrame) -> Floats:
        """Return the times of parsed rows, each of which must have one."""
        cells = cells_in(frame, self.time, ("date",))
        if self.is_dated and cells and None not in cells:
            return seconds_in(frame, self.time, "The policy")
        found = None if self.is_dated else numbers_in(frame, self.time, "The policy")
        if found is not None and np.isfinite(found).all():
            return found
        times = column(frame, self.time, "The policy")
        if not self.is_dated:
            return amounts(times, "Give every row a time.")
        moments = without_placeholders(as_moments(times)).rename(self.time).set_axis(frame.index)
        check_no_missing(moments, "Give every row a time.")
        return seconds_of(moments)

    def moment(self, ticks: int) -> str:
        """Put an event's time into words."""
        time = ticks / 10.0**self.time_decimals
        if not self.is_dated:
            return f"{self.time} {time:.12g}"
        return str(pd.Timestamp(round(time), unit="s")).removesuffix(" 00:00:00")

    def ticks(self, time: float) -> int:
        """Return a time or a duration as the whole number that events hold."""
        return round(time * 10.0**self.time_decimals)

    def duration(self, length: float) -> str:
        """Put a duration into words."""
        if not self.is_dated:
            return f"{length:g} unit{'s' * (length != 1)} of {self.time}"
        unit = next((unit for unit, size in UNITS.items() if length >= size), "day")
        count = f"{length / UNITS[unit]:.1f}".removesuffix(".0")
        return f"{count} {unit}" + "s" * (count != "1")

    def period(self, length: float) -> str:
        """Name the window of this length, as in "the last 7 days"."""
        return f"the last {self.duration(length).removeprefix('1 ')}"

    def usual_windows(self, pauses: Floats) -> tuple[float, ...]:
        """Return lengths that reach an earlier row, and that the rows span."""
        span, step = pauses.sum(), pauses.min()
        if self.is_dated:
            usual: Collection[float] = MONTHLY_WINDOWS if np.median(pauses) >= 28 * DAY else WINDOWS
        else:
            usual = sorted({float(f"{span / 2 / 5**power:.1g}") for power in range(MAX_WINDOWS)})
        fitting = [one for one in usual if step <= one <= span] or [step]
        if len(fitting) > MAX_WINDOWS and fitting[-1] == WINDOWS[-1]:
            fitting.remove(WINDOWS[-2])  # With years of rows, the last day still matters most.
        return tuple(map(float, fitting[-MAX_WINDOWS:]))
