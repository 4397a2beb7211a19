"""Each entity's past, as it stood when a row was decided.

A row at time ``t`` sees its entity's rows from ``t - window`` until just before ``t``. It sees the
outcomes of those at least ``gap`` old. Times and amounts are whole numbers here, so a sum does not
depend on the order of the rows, or on where the history starts.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY, as_moments, seconds_of, without_placeholders
from bottomline.data.frames import TEXT, Floats, Name, amounts, check_no_missing, column, numbers
from bottomline.data.plain_rows import cells_in, numbers_in, seconds_in
from bottomline.errors import InputError
from bottomline.features import windows
from bottomline.features.windows import ENTITY, OUTCOME, WINDOW, Window

DAY = SECONDS_PER_DAY
WEEK, SAME_WEEKDAYS = int(7 * DAY), 4
UNITS = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
WINDOWS = (60, 3600, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY)
# For rows that come once a month, as 30 days do not always reach the month before.
MONTHLY_WINDOWS = (31 * DAY, 92 * DAY, 184 * DAY, 366 * DAY)
MAX_WINDOWS, MAX_AMOUNTS = 4, 2
# A column that no payoff reads is an amount if it has MIN_AMOUNTS values, hardly any below zero,
# few zeros, unlike rainfall, and a mean of SKEW times its median.
MIN_AMOUNTS, SKEW = 20, 1.1
# The column that marks rows whose earlier outcomes are overdue. It is no feature.
OVERDUE = "(outcomes overdue)"


class Feature(NamedTuple):
    """One feature of an entity's past. It may rise with a column of the row itself."""

    name: str
    entity: Name
    window: Window
    rises_with: Name | None = None


@dataclass(frozen=True)
class HistoryFeatures:
    """Which features are made of the entities' past. Durations are in seconds if ``is_dated``.

    Attributes
    ----------
    amounts : tuple
        The columns that are summed, each to its ``amount_decimals`` places.
    gap : float or None
        How long an outcome takes to be known. If the user has not said, no outcome is read.
    outcomes : tuple of str
        What to call each outcome but the first, whose shares are features, or a numeric one.
    start : float
        The time of the first row that training saw.
    max_pause : float
        The longest time without any row that does not show that rows are missing.
    outcome_decimals : int or None
        The decimal places to which a numeric outcome is summed.
    ids : {"exact", "unpadded", "caseless"}
        Tools save the id 007 as 7, so leading zeros count only if they told ids apart in training.
        Policies of format 4 ignore letter case too.
    nonzero_share : float
        The share of training's outcomes that were not zero, or not the first class.
    """

    time: Name
    is_dated: bool
    time_decimals: int
    entities: tuple[Name, ...]
    amounts: tuple[Name, ...]
    amount_decimals: tuple[int, ...]
    windows: tuple[float, ...]
    gap: float | None
    outcomes: tuple[str, ...]
    start: float
    max_pause: float
    outcome_decimals: int | None = None
    ids: Literal["exact", "unpadded", "caseless"] = "unpadded"
    nonzero_share: float = 0.0

    @classmethod
    def fit(
        cls, dataset: Dataset, priced: Collection[str], gap: float | None, outcomes: Collection[str]
    ) -> Self:
        """Choose the windows from the rows' times. The columns that are ``priced`` are amounts."""
        frame, roles = dataset.frame, dataset.roles
        assert roles.time is not None
        assert dataset.split_keys.times is not None
        times = np.unique(dataset.split_keys.times)
        is_dated, pauses = kind_of(frame[roles.time]) != "number", np.diff(times)
        if not len(pauses):
            raise InputError("Every row has the same time, so no row has a history. Name another.")
        windows = _windows(pauses, is_dated=is_dated)
        at_least = min(2 * DAY, windows[-1]) if is_dated else windows[0]
        summed = _amounts(dataset, priced)
        return cls(
            roles.time,
            is_dated,
            6 if is_dated else _decimals(np.abs(times).max(), 14),
            roles.entities,
            summed,
            tuple(_decimals(_usual_size(frame[name]), 8) for name in summed),
            windows,
            gap,
            tuple(outcomes),
            float(times[0]),
            float(max(2 * pauses.max(), windows[-1] / 10, at_least)),
            _decimals(_usual_size(pd.Series(dataset.outcomes)), 8) if dataset.is_numeric else None,
            "exact" if any(_differ_by_zeros(frame[one]) for one in roles.entities) else "unpadded",
            float(np.mean(dataset.outcomes != 0)),
        )

    @property
    def columns(self) -> list[Name]:
        """The input columns that the features are made from."""
        return [self.time, *self.entities, *self.amounts]

    @property
    def amount_columns(self) -> list[tuple[Name, int]]:
        """Each amount, with its decimal places."""
        return [*zip(self.amounts, self.amount_decimals, strict=True)]

    @property
    def lookback(self) -> float:
        """How far back the features of a row look."""
        return self.windows[-1] + (self.gap or 0)

    @cached_property
    def by_name(self) -> dict[Name, Feature]:
        """The features, entity by entity."""
        return {one.name: one for entity in self.entities for one in self._features_of(entity)}

    @cached_property
    def window_table(self) -> Any:
        """The features as the compiled loops take them."""
        own = self.by_name.values()
        return np.array(
            [(ENTITY + self.entities.index(one.entity), *one.window) for one in own], WINDOW
        )

    @cached_property
    def scales(self) -> Floats:
        """What makes whole numbers of the time, the outcome and each amount."""
        decimals = self.time_decimals, self.outcome_decimals or 0, *self.amount_decimals
        return np.array([10.0**one for one in decimals])

    @property
    def of_outcomes(self) -> list[Name]:
        """The names of the features that read outcomes."""
        others = replace(self, gap=None).by_name
        return [name for name in self.by_name if name not in others]

    def times_of(self, frame: pd.DataFrame) -> Floats:
        """Return the times of parsed rows, each of which must have one."""
        cells = cells_in(frame, self.time, ("date",))
        if self.is_dated and cells and None not in cells:
            return seconds_in(frame, self.time, "The policy")
        if (
            not self.is_dated
            and np.isfinite(found := numbers_in(frame, self.time, "The policy")).all()
        ):
            return found
        times = column(frame, self.time, "The policy")
        if not self.is_dated:
            return amounts(times, "Give every row a time.")
        moments = without_placeholders(as_moments(times)).rename(self.time).set_axis(frame.index)
        check_no_missing(moments, "Give every row a time.")
        return seconds_of(moments)

    def statuses(self, frame: pd.DataFrame) -> Any:
        """Say of each row with its features whether its history is as training's was."""
        names, counts = self._statuses
        codes = np.zeros(len(frame), np.intp)
        if OVERDUE in frame:
            codes += numbers_in(frame, OVERDUE, "The policy") > 0
        for code, name in counts:
            codes[~(numbers_in(frame, name, "The policy") > 0)] = code
        return names[codes]

    @cached_property
    def _statuses(self) -> tuple[Any, list[tuple[int, str]]]:
        """The statuses, and each entity's among them with its count, the first entity last."""
        longest = self.duration(self.windows[-1]).removeprefix("1 ")
        names = ["complete", "outcomes overdue", *(f"none for this {one}" for one in self.entities)]
        counts = (f"rows for this {one} in the last {longest}" for one in self.entities)
        return np.array(names, object), [*enumerate(counts, 2)][::-1]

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

    def _features_of(self, entity: Name) -> Iterator[Feature]:
        def feature(name: str, *arguments: Any, **options: Any) -> Feature:
            return Feature(name, entity, Window(*arguments, **options))

        this, longest = f"this {entity}", self.ticks(self.windows[-1])
        periods = {self.ticks(one): self.duration(one).removeprefix("1 ") for one in self.windows}
        summed = [*enumerate(self.amount_columns, ENTITY + len(self.entities))]
        age = max(self.ticks(self.gap or 0) - 1, 0)  # An outcome is known as soon as it is so old.
        for window, period in periods.items():
            recent = f"for {this} in the last {period}"
            yield feature(f"rows {recent}", windows.COUNT, window)
            for place, (amount, decimals) in summed:
                yield feature(
                    f"total {amount} {recent}", windows.TOTAL, window, place, 10.0**decimals
                )
            has_shares = self.gap is not None and self.outcome_decimals is None
            if has_shares and (len(self.outcomes) == 1 or window == longest):
                known = f"for {this} in the last {period} of known outcomes"
                for code, outcome in enumerate(self.outcomes, 1):
                    name = f"share of {outcome} {known}"
                    yield feature(name, windows.SHARE, window, OUTCOME, age=age, other=code)
        unit, size = ("days", DAY) if self.is_dated else (f"units of {self.time}", 1)
        name = f"{unit} since the last row for {this}"
        yield feature(name, windows.SINCE_LAST, longest, unit=size * 10.0**self.time_decimals)
        recent = f"for {this} in the last {periods[longest]}"
        for place, (amount, _) in summed:
            name = f"{amount} divided by its mean {recent}"
            yield feature(name, windows.AGAINST_MEAN, longest, place)._replace(rises_with=amount)
            for window in [*periods][-3:-1]:
                name = f"mean {amount} for {this} in the last {periods[window]}"
                name += f", divided by that in the last {periods[longest]}"
                yield feature(name, windows.CHANGE_IN_MEAN, window, place, other=longest)
        for place, other in enumerate(self.entities, ENTITY):
            if other != entity:
                yield feature(f"distinct {other} values {recent}", windows.DISTINCT, longest, place)
        if self.gap is None or self.outcome_decimals is None:
            return
        (target,), scale = self.outcomes, 10.0**self.outcome_decimals
        for window, period in periods.items():
            name = f"mean {target} for {this} in the last {period} of known outcomes"
            yield feature(name, windows.MEAN, window, OUTCOME, scale, age)
        yield feature(f"last known {target} for {this}", windows.LAST, longest, OUTCOME, scale, age)
        weeks = range(WEEK, int(self.lookback) + 1 if self.is_dated else 0, WEEK)
        ages = [self.ticks(one) - 1 for one in weeks if one >= self.gap][:SAME_WEEKDAYS]
        if ages:
            name = f"mean {target} for {this} at the same time in the last {len(ages)} known weeks"
            weekly = {"repeats": len(ages), "period": self.ticks(WEEK)}
            yield feature(name, windows.MEAN, 1, OUTCOME, scale, ages[0], **weekly)


def _windows(pauses: Floats, *, is_dated: bool) -> tuple[float, ...]:
    """Return lengths that reach an earlier row, and that the rows span."""
    span, step = pauses.sum(), pauses.min()
    if is_dated:
        usual: Collection[float] = MONTHLY_WINDOWS if np.median(pauses) >= 28 * DAY else WINDOWS
    else:
        usual = sorted({float(f"{span / 2 / 5**power:.1g}") for power in range(MAX_WINDOWS)})
    fitting = [one for one in usual if step <= one <= span] or [step]
    if len(fitting) > MAX_WINDOWS and fitting[-1] == WINDOWS[-1]:
        fitting.remove(WINDOWS[-2])  # With years of rows, the last day still matters most.
    return tuple(map(float, fitting[-MAX_WINDOWS:]))


def _amounts(dataset: Dataset, priced: Collection[str]) -> tuple[Name, ...]:
    """Return the features that the payoffs read, and then those that are spread as money is."""
    frame, roles, ranks = dataset.frame, dataset.roles, {}
    for name in roles.features(frame):
        if name in (roles.time, *roles.entities) or kind_of(frame[name]) != "number":
            continue
        values = numbers(frame[name])
        count = len(np.unique(values := values[np.isfinite(values)]))
        if str(name) in priced or (count >= MIN_AMOUNTS and _is_like_money(values)):
            ranks[name] = str(name) not in priced, -count, -values.sum()
    return tuple(sorted(ranks, key=ranks.__getitem__)[:MAX_AMOUNTS])


def _is_like_money(values: Floats) -> bool:
    low, quartile, median = np.quantile(values, [0.05, 0.25, 0.5])
    return bool(low >= 0 and quartile > 0 and values.mean() > SKEW * median)


def _differ_by_zeros(ids: pd.Series) -> bool:
    text = pd.Series(ids.dropna().unique()).astype(TEXT).str.strip().drop_duplicates()
    return not text[text.str.fullmatch("[0-9]+")].str.lstrip("0").is_unique


def _usual_size(values: pd.Series) -> float:
    sizes = np.abs(numbers(values))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if len(sizes) else 1.0


def _decimals(size: float, digits: int) -> int:
    """Return the decimal places that leave ``digits`` digits to a number of this ``size``."""
    return digits - math.ceil(math.log10(size))
