"""Each entity's past, as it stood when a row was decided.

A row at time ``t`` sees its entity's rows from ``t - window`` until just before ``t``. It sees the
outcomes of those at least ``gap`` old. Times and amounts are whole numbers here, so a sum does not
depend on the order of the rows, or on where the history starts.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, numbers
from bottomline.data.plain_rows import numbers_in
from bottomline.data.spelling import plain_name
from bottomline.errors import InputError
from bottomline.features import windows
from bottomline.features.clock import DAY, MONTHLY_WINDOWS, WINDOWS, Clock
from bottomline.features.event_values import decimals_for, differ_by_zeros
from bottomline.features.windows import ENTITY, OUTCOME, WINDOW, Window

WEEK, SAME_WEEKDAYS = int(7 * DAY), 4
MAX_AMOUNTS = 2
# A column that no payoff reads is an amount if it has MIN_AMOUNTS values, hardly any below zero,
# few zeros, unlike rainfall, and a mean of SKEW times its median.
MIN_AMOUNTS, SKEW = 20, 1.1
# The column that marks rows whose earlier outcomes are overdue. It is no feature.
OVERDUE = "(outcomes overdue)"


class Feature(NamedTuple):
    """A feature that comes from other rows of an entity. It may rise with a row's own column."""

    name: str
    entity: Name
    window: Window = Window(windows.COUNT, 0)
    rises_with: Name | None = None


@dataclass(frozen=True)
class HistoryFeatures(Clock):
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
        clock, pauses = Clock.of(frame[roles.time], times), np.diff(times)
        if not len(pauses):
            raise InputError("Every row has the same time, so no row has a history. Name another.")
        windows = clock.usual_windows(pauses)
        at_least = min(2 * DAY, windows[-1]) if clock.is_dated else windows[0]
        summed = _amounts(dataset, priced)
        return cls(
            clock.time,
            clock.is_dated,
            clock.time_decimals,
            roles.entities,
            summed,
            tuple(decimals_for(frame[name]) for name in summed),
            windows,
            gap,
            tuple(outcomes),
            float(times[0]),
            float(max(2 * pauses.max(), windows[-1] / 10, at_least)),
            decimals_for(pd.Series(dataset.outcomes)) if dataset.is_numeric else None,
            "exact" if any(differ_by_zeros(frame[one]) for one in roles.entities) else "unpadded",
            float(np.mean(dataset.outcomes != 0)),
        )

    def like(self, names: Collection[Name], frame: pd.DataFrame) -> Self:
        """Return the features with the windows and the amounts that others' ``names`` speak of."""
        said = "\n".join(map(plain_name, names))
        usual = sorted({*WINDOWS, *MONTHLY_WINDOWS}) if self.is_dated else []
        lengths = tuple(float(one) for one in usual if plain_name(self.period(one)) in said)
        summed = tuple(
            one
            for one in frame.select_dtypes("number")
            if re.search(f"(?m)^(total_|mean_)?{plain_name(one)}_(for_this|divided_by)_", said)
        )
        decimals = tuple(decimals_for(frame[one]) for one in summed)
        return replace(
            self, windows=lengths or self.windows, amounts=summed, amount_decimals=decimals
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
        longest = self.period(self.windows[-1])
        names = ["complete", "outcomes overdue", *(f"none for this {one}" for one in self.entities)]
        counts = (f"rows for this {one} in {longest}" for one in self.entities)
        return np.array(names, object), [*enumerate(counts, 2)][::-1]

    def _features_of(self, entity: Name) -> Iterator[Feature]:
        def feature(name: str, *arguments: Any, **options: Any) -> Feature:
            return Feature(name, entity, Window(*arguments, **options))

        this, longest = f"this {entity}", self.ticks(self.windows[-1])
        periods = {self.ticks(one): self.period(one) for one in self.windows}
        summed = [*enumerate(self.amount_columns, ENTITY + len(self.entities))]
        age = max(self.ticks(self.gap or 0) - 1, 0)  # An outcome is known as soon as it is so old.
        for window, period in periods.items():
            recent = f"for {this} in {period}"
            yield feature(f"rows {recent}", windows.COUNT, window)
            for place, (amount, decimals) in summed:
                yield feature(
                    f"total {amount} {recent}", windows.TOTAL, window, place, 10.0**decimals
                )
            has_shares = self.gap is not None and self.outcome_decimals is None
            if has_shares and (len(self.outcomes) == 1 or window == longest):
                known = f"for {this} in {period} of known outcomes"
                for code, outcome in enumerate(self.outcomes, 1):
                    name = f"share of {outcome} {known}"
                    yield feature(name, windows.SHARE, window, OUTCOME, age=age, other=code)
        unit, size = self.unit
        name = f"{unit} since the last row for {this}"
        yield feature(name, windows.SINCE_LAST, longest, unit=size)
        recent = f"for {this} in {periods[longest]}"
        for place, (amount, _) in summed:
            name = f"{amount} divided by its mean {recent}"
            yield feature(name, windows.AGAINST_MEAN, longest, place)._replace(rises_with=amount)
            for window in [*periods][-3:-1]:
                name = f"mean {amount} for {this} in {periods[window]}"
                name += f", divided by that in {periods[longest]}"
                yield feature(name, windows.CHANGE_IN_MEAN, window, place, other=longest)
        for place, other in enumerate(self.entities, ENTITY):
            if other != entity:
                yield feature(f"distinct {other} values {recent}", windows.DISTINCT, longest, place)
        if self.gap is None or self.outcome_decimals is None:
            return
        (target,), scale = self.outcomes, 10.0**self.outcome_decimals
        for window, period in periods.items():
            name = f"mean {target} for {this} in {period} of known outcomes"
            yield feature(name, windows.MEAN, window, OUTCOME, scale, age)
        yield feature(f"last known {target} for {this}", windows.LAST, longest, OUTCOME, scale, age)
        weeks = range(WEEK, int(self.lookback) + 1 if self.is_dated else 0, WEEK)
        ages = [self.ticks(one) - 1 for one in weeks if one >= self.gap][:SAME_WEEKDAYS]
        if ages:
            name = f"mean {target} for {this} at the same time in the last {len(ages)} known weeks"
            weekly = {"repeats": len(ages), "period": self.ticks(WEEK)}
            yield feature(name, windows.MEAN, 1, OUTCOME, scale, ages[0], **weekly)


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
