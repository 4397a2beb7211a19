"""A backtest's periods, and the rows as they were known when each one began."""

import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import Flags, Floats, Positions, as_names, numbers
from bottomline.data.labels import are_known
from bottomline.data.maturity import moment_of
from bottomline.data.split_keys import length_of
from bottomline.data.timing import SAME_CLOCK
from bottomline.errors import InputError

MAX_PERIODS, DEFAULT_PERIODS = 400, 12
DAYS = {"hour": 1 / 24, "day": 1, "week": 7, "month": 30.4375, "quarter": 91.3125, "year": 365.25}
# A small "m" is left out, as pandas takes it for minutes.
IN_WORDS = re.compile(rf"([1-9]\d*)? *(?:({'|'.join(DAYS)})(?:s|ly)?|([MQY])S?)")
MONTHS = {"M": 1, "Q": 3, "Y": 12, "month": 1, "quarter": 3, "year": 12}
# The open rows' ages show a unit of time if they are within this share of it.
NEAR_UNIT = 0.15


class Step(NamedTuple):
    """A ``length`` of time, as ``SplitKeys`` holds times. That of ``months`` is their average."""

    length: float
    months: int = 0

    @classmethod
    def of(cls, given: Any, setting: str, *, is_dated: bool) -> Self:
        """Read what ``gap`` may be, or words such as "month" and "2 weeks"."""
        if is_dated and (found := IN_WORDS.fullmatch(str(given).strip().replace("daily", "day"))):
            count, unit = int(found[1] or 1), found[2] or found[3]
            months = count * MONTHS.get(unit, 0)
            return cls((months * DAYS["month"] or count * DAYS[unit]) * SECONDS_PER_DAY, months)
        try:
            length = length_of(given, setting, in_days=is_dated)
        except InputError:
            length = math.nan
        if not 0 < length < math.inf:
            wanted = "a number above 0 in the unit of the times, which are numbers"
            if is_dated:
                wanted = "a number of days, or text such as 7D, 12h, month or 3 months"
            raise InputError(f"`{setting}` is {given!r}. Give {wanted}.")
        return cls(length)

    def counted(self, *, is_dated: bool) -> tuple[float, str | None]:
        """Return the length as a number of the longest unit that fits, if the times are dates."""
        if not is_dated:
            return self.length, None
        if self.months:
            return self.months, "month"
        days = self.length / SECONDS_PER_DAY
        return (days * 24, "hour") if days % 1 else (days, "day")

    def after(self, start: float, counts: Floats | Positions) -> Floats:
        """Return the moments that are these numbers of steps after the start."""
        if not self.months:
            return np.asarray(start + counts * self.length).round(9)
        first = pd.Timestamp(start, unit="s")
        later = (first + pd.DateOffset(months=int(one) * self.months) for one in counts)
        return np.array([one.timestamp() for one in later])

    def counts(self, start: float, times: Floats) -> Positions:
        """Return how many whole steps after the start each time is. Earlier ones are negative."""
        near, place = np.unique((times - start) // self.length, return_inverse=True)
        begin, end = (self.after(start, near + more)[place] for more in (0, 1))
        return np.asarray(near[place] - (times < begin) + (times >= end), np.intp)


@dataclass(frozen=True)
class Timeline:
    """When each row of a table was decided, and when its outcome became known.

    ``steps`` counts each row's periods from the start. Only ``is_mature`` rows had their outcomes
    when the table was exported. With a duration, an outcome came ``ages`` of the ``unit`` after its
    row, and otherwise it came after the ``gap``.
    """

    times: Floats
    is_dated: bool
    start: float
    every: Step
    steps: Positions
    is_mature: Flags
    gap: float
    ages: Floats | None
    unit: Step

    @classmethod
    def of(
        cls, dataset: Dataset, is_mature: Flags, columns: Columns, start: Any, every: Any, unit: Any
    ) -> Self:
        """Read the arguments of ``backtest``. By default, the later half has twelve periods."""
        times, is_dated = dataset.split_keys.times, dataset.frame[columns.time].dtype.kind == "M"
        assert times is not None
        day = SECONDS_PER_DAY if is_dated else 1
        first = dataset.split_keys.moment_after(0.5) // day * day
        first = first if start is None else moment_of(start, "start", is_dated=is_dated)
        if not times.min() < first <= times.max():
            ends = (time_as_text(one, is_dated=is_dated) for one in (times.min(), times.max()))
            raise InputError(
                f"`start` is {time_as_text(first, is_dated=is_dated)}, but the rows are from "
                f"{' to '.join(ends)}. Choose a time with rows before it and after it."
            )
        step = Step(((times.max() - first) // (day * DEFAULT_PERIODS) + 1) * day)
        step = step if every is None else Step.of(every, "every", is_dated=is_dated)
        steps = step.counts(first, times)
        if (count := len(np.unique(steps[steps >= 0]))) > MAX_PERIODS:
            raise InputError(
                f"That makes {count:,} periods, and a backtest trains for at most {MAX_PERIODS}. "
                "Lengthen `every`, or choose a later `start`."
            )
        periods = times, is_dated, first, step, steps, is_mature
        if columns.duration is None:
            if unit is not None:
                raise InputError("`duration_unit` is for a search with a `duration`. Remove it.")
            return cls(*periods, dataset.split_keys.gap, None, Step(1.0))
        ages = numbers(dataset.frame[columns.duration])
        is_open = ~are_known(dataset.recorded) & (ages < (columns.horizon or 0))
        shown = _shown_unit(times[is_open], ages[is_open], is_dated=is_dated)
        return cls(*periods, 0.0, ages, _checked_unit(unit, shown, is_dated=is_dated))

    @property
    def dates(self) -> list[float]:
        """The start of each period that has rows."""
        return [*map(float, self.every.after(self.start, np.unique(self.steps[self.steps >= 0])))]

    def name(self, date: float) -> str:
        """Write a time as a user would."""
        return time_as_text(date, is_dated=self.is_dated)

    def known(self, date: float) -> Flags:
        """Mark the rows that could be learned from at a date."""
        return self.is_mature & (self.times < date) & (self.times + self.gap <= date)

    def rows_at(self, date: float, table: pd.DataFrame, columns: Columns) -> pd.DataFrame:
        """Return the ``known`` rows. Those whose outcomes came later are open, at their age."""
        rows = table[known := self.known(date)]
        if self.ages is None:
            return rows
        ages, reached = self.ages[known], (date - self.times[known]) / self.unit.length
        # A whole age may have been rounded down, so its outcome is known only when that unit ends.
        if not (ages[ages + 1 <= reached] % 1).any():
            reached = np.floor(reached.round(9)) - 1
        is_open, rows = ages > reached, rows.copy()
        rows[columns.duration] = np.where(is_open, reached.clip(0), ages)
        for name in (*as_names(columns.target), *columns.known_after):
            rows[name] = rows[name].mask(is_open)
        return rows


def time_as_text(time: float, *, is_dated: bool) -> str:
    """Write a date without its midnight, or a number without a needless fraction."""
    if not is_dated:
        return f"{time:.12g}"
    return str(pd.Timestamp(round(time), unit="s")).removesuffix(" 00:00:00")


def _shown_unit(times: Floats, ages: Floats, *, is_dated: bool) -> Any:
    """Return any unit of a duration that the open rows show, as all were measured on one day."""
    units: dict[Any, float] = {1: 1.0}
    if is_dated:
        units = {name: days * SECONDS_PER_DAY for name, days in DAYS.items()}
    if (
        len(ages)
        and np.ptp(ages)
        and np.ptp(times)
        and np.corrcoef(times, ages)[0, 1] < -SAME_CLOCK
    ):
        for name, length in units.items():
            if abs(np.polyfit(ages, times, 1)[0] / length + 1) < NEAR_UNIT:
                return name
    return None


def _checked_unit(given: Any, shown: Any, *, is_dated: bool) -> Step:
    """Return the unit of a duration. One that is too short would show outcomes too early."""
    if given is None and shown is None:
        example = "such as month or day" if is_dated else "which is 1 if `time` has the same unit"
        raise InputError(
            "To tell when each outcome became known, a backtest needs the length of one unit of "
            f"`duration`. Set `duration_unit`, {example}."
        )
    units = [
        Step.of(k, "duration_unit", is_dated=is_dated) for k in (given, shown) if k is not None
    ]
    if abs(units[0].length / units[-1].length - 1) > NEAR_UNIT:
        raise InputError(
            f"`duration_unit` is {given!r}, but the ages of the rows that are still open show that "
            f"it is {shown!r}. Correct it, or leave it out."
        )
    return units[0]
