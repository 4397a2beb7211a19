"""The roles that columns turn out to have in some rows, and what those mean for a split."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.column_schema import kind_of
from bottomline.data.confirmed import Check, Confirmed, read_confirmed, trusted
from bottomline.data.dates import SECONDS_PER_DAY, are_months, as_moments, seconds_of
from bottomline.data.duplicates import codes_of, first_of_group, grouping_only, linked_rows, merged
from bottomline.data.frames import (
    Codes,
    Floats,
    Name,
    as_series,
    column,
    numbers,
)
from bottomline.data.labels import strata_of
from bottomline.data.split_keys import SplitKeys, check_counts_time
from bottomline.errors import InputError

# Dates that spread over more years than this are births or the like, and no times of events.
MAX_YEARS_OF_EVENTS = 20
# The outcome moves with a date if its rate differs between one of these numbers of PERIODS, at
# this LEVEL of significance.
PERIODS, LEVEL = (4, 16, 64), 0.001
MIN_EXPECTED = 5
FEW_ENTITIES = 50


@dataclass(frozen=True)
class Roles:
    """What follows from the declared ``Columns``, which a policy keeps.

    The ``hidden`` columns reach no model.
    """

    hidden: tuple[Name, ...] = ()
    confirmed: Confirmed = ()
    id: Name | None = None
    group: Name | None = None
    # Whether the rows were in groups, which need not be a column.
    grouped: bool = False
    time: Name | None = None
    # Whether the time column was found, as the user named none.
    time_inferred: bool = False
    # The columns, such as a card or a shop, whose past rows become features.
    entities: tuple[Name, ...] = ()
    # The columns that join related tables.
    keys: tuple[Name, ...] = ()
    # The columns that were computed from other rows, and so say nothing of which row this is.
    derived: tuple[Name, ...] = ()
    # How long an outcome takes to be known, as ``SplitKeys`` holds it.
    gap: float = 0.0

    def __post_init__(self) -> None:
        # JSON gives a stored policy's pairs back as lists.
        object.__setattr__(self, "confirmed", read_confirmed(self.confirmed))

    @property
    def recurring(self) -> tuple[Name, ...]:
        """The ids whose earlier rows are there to be learned from, and so do not link rows."""
        return (*self.entities, *(self.keys if self.time is not None else ()))

    def trusted(self, check: Check) -> list[Name]:
        """Return the columns for which the user has switched off a check."""
        return trusted(self.confirmed, check)

    def doubted(self, names: Iterable[Name], check: Check) -> list[Name]:
        """Return those of the columns to which a check applies."""
        exempt = {*self.trusted(check)}
        return [name for name in names if name not in exempt]

    def hiding_arguments(
        self, frame: pd.DataFrame, y: pd.Series, weights: Any, groups: Any
    ) -> Self:
        """Hide the columns that were also passed as the target, weights or groups."""
        named = [*_same_as(frame, groups)]
        passed = [*named, *_same_as(frame, weights)]
        passed += [name for name in _same_as(frame, y) if name == y.name]
        hidden = [*self.hidden, *self.doubted(passed, "identifier")]
        group, grouped = next(iter(named), None), groups is not None
        return replace(self, hidden=tuple(dict.fromkeys(hidden)), group=group, grouped=grouped)

    def hiding_entities(self, frame: pd.DataFrame) -> Self:
        """Hide the entities and keys that have too many values to be categories, as ids do."""
        named = self.doubted(dict.fromkeys([*self.entities, *self.keys]), "identifier")
        doubted = (name for name in named if name not in self.hidden)
        ids = (name for name in doubted if codes_of(frame[name]).max(initial=0) > FEW_ENTITIES)
        return replace(self, hidden=(*self.hidden, *ids))

    def features(self, frame: pd.DataFrame) -> list[Name]:
        """Return the columns that are not hidden."""
        hidden = {*self.hidden}
        return [name for name in frame.columns if name not in hidden]

    def with_inferred_time(self, frame: pd.DataFrame, outcomes: Codes) -> Self:
        """Take the latest date column as the time, if the outcome's rate moves with the dates.

        On a random split, a model would earn by knowing each period's rate, which new rows lack.
        """
        if self.time is not None:
            return self
        dates = event_dates(frame, self.doubted(self.features(frame), "time"))
        if any(_moves_with(frame[name], strata_of(outcomes)) for name in dates):
            return replace(self, time=dates[0], time_inferred=True)
        return self

    def split_keys(
        self, frame: pd.DataFrame, outcomes: Codes, groups: Any = None, gap: Any = None
    ) -> SplitKeys:
        """Return the rows' times, and groups that also hold together repeated ids and copies."""
        time = None if self.time is None else column(frame, self.time, "`time`")
        if groups is None and self.group is not None:
            groups = column(frame, self.group, "`groups`")
        if groups is not None and np.shape(groups := as_series(groups)) != (len(frame),):
            raise InputError(
                f"`groups` has shape {np.shape(groups)}, but there are {len(frame):,} rows. "
                "Pass one group a row, or a column's name."
            )
        keys = SplitKeys.of(time, groups, gap, may_be_missing=self.time_inferred)
        if keys.gap or self.recurring:
            check_counts_time(time, keys.gap)
        if keys.each_stands_alone:
            return keys
        ids = self._repeated_ids(frame)
        unique = [self.id] if ids is None and self.id not in self.recurring else []
        compared = frame.drop(columns=[*unique, *self.derived], errors="ignore")
        seen = [*dict.fromkeys([*self.features(frame), *self.entities, *self.keys])]
        links = linked_rows(
            compared, seen, outcomes, [*self.trusted("identifier"), *self.recurring]
        )
        return replace(keys, groups=merged([keys.groups, ids, links]), links=links)

    def _repeated_ids(self, frame: pd.DataFrame) -> Any:
        if self.id is None or self.id not in frame.columns or self.id in self.recurring:
            return None
        codes = codes_of(frame[self.id])
        codes = grouping_only(codes, codes > 0)
        # One value in every row names the table, and not its rows.
        return codes if 0 < codes.max() < len(codes) - 1 else None


def event_dates(frame: pd.DataFrame, names: Iterable[Name]) -> list[Name]:
    """Return those of the columns that may say when a row arose, from the latest on."""
    dated = [
        name
        for name in names
        if _holds_event_dates(frame[name])
        and frame[name].notna().mean() >= 0.9
        and frame[name].nunique() > 2
    ]
    return sorted(dated, key=lambda name: -np.nanmedian(_in_order(frame[name])))


def _holds_event_dates(values: pd.Series) -> bool:
    if (kind := kind_of(values)) == "number":
        return bool(values.notna().all()) and are_months(values)
    if kind != "date" or (moments := as_moments(values).dropna()).empty:
        return False
    years = np.ptp(np.quantile(seconds_of(moments), [0.05, 0.95])) / (365 * SECONDS_PER_DAY)
    is_in_order = moments.is_monotonic_increasing or moments.is_monotonic_decreasing
    return bool(years <= MAX_YEARS_OF_EVENTS or is_in_order)


def _in_order(dates: pd.Series) -> Floats:
    """Return numbers that rise with the dates."""
    return numbers(dates) if kind_of(dates) == "number" else seconds_of(as_moments(dates))


def _moves_with(dates: pd.Series, outcomes: Codes) -> bool:
    """Test whether the outcomes' shares differ between periods of about equal size."""
    seconds = _in_order(dates)
    known = ~np.isnan(seconds)
    ranks, outcomes = stats.rankdata(seconds[known], "min") - 1, outcomes[known]
    rarest = np.unique(outcomes, return_counts=True)[1].min()
    # Whole numbers that only look like dates may be codes, each with a rate of its own.
    counts = PERIODS[:-1] if kind_of(dates) == "number" else PERIODS
    for periods in {min(count, max(rarest // MIN_EXPECTED, 2)) for count in counts}:
        table = stats.contingency.crosstab(ranks * periods // len(ranks), outcomes).count
        if min(table.shape) > 1 and stats.chi2_contingency(table).pvalue < LEVEL:
            return True
    return False


def _same_as(frame: pd.DataFrame, given: Any) -> Iterator[Name]:
    """Yield the columns that hold the given values. A namesake may spell them otherwise."""
    if given is None or (array := np.asarray(given := as_series(given))).shape != (len(frame),):
        return
    values = pd.Series(array)
    first = first_of_group(codes_of(values))
    for name, other in frame.items():
        if name == getattr(given, "name", None):
            same = np.array_equal(first, first_of_group(codes_of(other)))
        else:
            same = bool(first.any()) and _cells(other.head()) == _cells(values.head())
            same = same and _cells(other) == _cells(values)
        if same:
            yield name


def _cells(values: pd.Series) -> list[Any]:
    """Return values that can be compared, as ``pd.NA`` cannot."""
    return values.to_numpy(object, na_value=None).tolist()
