"""Refusing sales that would pass for demand: those that a stock caps, or that lack their zeros."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.confirmed import confirming, is_confirmed
from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import Floats, Name, Positions, numbers
from bottomline.data.roles import event_dates
from bottomline.data.split_keys import times_of
from bottomline.errors import InputError, listing

MIN_ROWS = 20
# A stock is reached on SOLD_OUT of the rows, and for each that exceeds it, as by a late delivery,
# REACHED_PER_EXCESS reach it. A column that is reached on more than COPY of them is the outcome.
SOLD_OUT, REACHED_PER_EXCESS, COPY = 0.02, 20, 0.98
# A `censored` that marks under this share of the rows which reach their stock is mistaken.
FEW_MARKED = 0.1
FLAG_NAME = re.compile("(is|was)?(soldout|stockout|outofstock|oos)(flag)?", re.IGNORECASE)
# An export of sales may have this share of zeros, as when a sale was returned on the same day.
STRAY_ZEROS = 0.001
# Counts would have zeros too if MANY_ONES of them are 1, or SOME_ONES while periods are absent.
MANY_ONES, SOME_ONES = 0.1, 0.02
# Periods are absent if ABSENT of them are. A random sample of rows takes as many from each item,
# so the items' shares must also differ by UNEVEN, beyond chance.
ABSENT, UNEVEN = 0.1, 0.05
# An item that is absent for more than this number of periods in a row was not on sale.
LONGEST_PAUSE = 30
# Items are sought among this number of columns, and have at least ROWS_PER_ITEM on average.
MAX_COLUMNS, ROWS_PER_ITEM = 12, 5


def capped_share(outcomes: Floats, stock: Floats) -> float | None:
    """Return the share of the outcomes that stop at the stock, if that caps them."""
    if not (known := int(np.sum(~np.isnan(stock + outcomes)))):
        return None
    is_equal = np.isclose(outcomes, stock, rtol=1e-6, atol=0)
    # A slow item seldom sells more than one, whatever its stock.
    reached = int(np.sum(is_equal & (outcomes > 0) & (outcomes != 1)))
    exceeded = int(np.sum(~is_equal & (outcomes > stock)))
    least = max(MIN_ROWS, SOLD_OUT * known, REACHED_PER_EXCESS * exceeded)
    share = float(is_equal.sum() / known)
    return share if reached >= least and share <= COPY else None


def check_not_capped(dataset: Dataset) -> None:
    """Stop if any column caps the outcome as a stock caps sales, and those rows are not marked."""
    frame, roles = dataset.frame, dataset.roles
    is_marked = dataset.observed.censored if dataset.observed else np.zeros(len(frame), dtype=bool)
    for name in roles.doubted(frame.columns.drop([*roles.derived], errors="ignore"), "stock"):
        share = capped_share(dataset.recorded, cap := as_numbers(frame[name]))
        if share and np.mean(is_marked & np.isclose(dataset.recorded, cap)) < FEW_MARKED * share:
            stock = name if str(name).isidentifier() else f"`{name}`"
            raise InputError(
                f"The outcome equals {name!r} in {share:.0%} of the rows and is hardly ever more, "
                "as if those had sold out. Sales would then be taken for demand. Mark the sold-out "
                f"rows in `censored`, with a column or a formula such as 'outcome >= {stock}'. If "
                f"the outcome could not have been more, {confirming([name], 'stock')}."
            )


def check_no_flag(dataset: Dataset) -> None:
    """Stop if a column is named as if it said which rows sold out."""
    for name in dataset.roles.doubted(dataset.frame.columns, "stock"):
        if (
            FLAG_NAME.fullmatch(re.sub(r"[\W_]", "", str(name)))
            and dataset.frame[name].nunique() == 2
        ):
            raise InputError(
                f"The column {name!r} seems to say which rows sold out, so their sales understate "
                f"demand. Name it in `censored`. If it means something else, "
                f"{confirming([name], 'stock')}."
            )


def check_has_zeros(dataset: Dataset, target: Name | None, *, is_demand: bool) -> None:
    """Stop if the table seems to list only the rows that had a sale.

    Only a demand is expected in every period. Other outcomes may be those of single events.
    """
    known = dataset.recorded[~np.isnan(dataset.recorded)]
    if is_confirmed(dataset.roles.confirmed, "zeros") or np.mean(known == 0) > STRAY_ZEROS:
        return
    are_counts = not (known % 1).any() and np.sum(known == 1) >= MIN_ROWS
    ones = float(np.mean(known == 1)) if are_counts else 0.0
    confirm = confirming(["y" if target is None else target], "zeros")
    if (
        is_demand
        and (absent := _absent_periods(dataset))
        and (absent.is_uneven or ones > SOME_ONES)
    ):
        of_item = f" for each {listing(absent.item)}" if absent.item else ""
        raise InputError(
            f"The outcome is hardly ever zero, and {absent.share:.0%} of the periods of "
            f"{absent.time!r} have no row{of_item}, as if only those with a sale were listed. The "
            "policy would then order too much. Add a row with an outcome of 0 for each period in "
            f"which an item was on offer and did not sell. If there were none, {confirm}."
        )
    if ones >= MANY_ONES:
        raise InputError(
            f"The outcome is 1 in {ones:.0%} of the rows and hardly ever zero, as if only the days "
            "or the customers with a sale were listed. The policy would then expect too much. Add "
            f"the others, each with an outcome of 0. If it cannot be zero, {confirm}."
        )


class _Absence(NamedTuple):
    """The share of the periods of ``time`` that lack a row for the columns that name an item."""

    time: Name
    item: tuple[Name, ...]
    share: float
    is_uneven: bool


def _absent_periods(dataset: Dataset) -> _Absence | None:
    """Look for items that have at most one row in each period, and often have none."""
    frame, time = dataset.frame, dataset.roles.time
    if time is None and (time := next(iter(event_dates(frame, frame.columns)), None)) is None:
        return None
    times = times_of(frame[time])
    moments = pd.factorize(times)[0]
    for item, codes in _possible_items(dataset, time):
        if not pd.Index(codes * len(times) + moments).is_unique:
            continue
        absent = _absent_after(codes, times)
        share = absent.sum() / (absent + 1).sum()
        if kind_of(frame[time]) == "date":  # A shop may be closed at night, or on Sundays.
            phases = pd.factorize(times % (7 * SECONDS_PER_DAY))[0]
            weekly = _absent_after(codes * len(times) + phases, times)
            share = min(share, weekly.sum() / (weekly + 1).sum())
        if share < ABSENT or np.count_nonzero(absent) < MIN_ROWS:
            return None
        return _Absence(time, item, float(share), _is_uneven(codes, absent))
    return None


def _possible_items(dataset: Dataset, time: Name) -> Iterator[tuple[tuple[Name, ...], Positions]]:
    """Yield sets of columns that may name an item, with each row's code. The coarsest are first."""
    frame, entities, rows = dataset.frame, dataset.roles.entities, len(dataset)
    coded = {
        name: codes_of(values)
        for name, values in frame.drop(columns=time).items()
        if kind_of(values) == "text" or name in entities or values.dtype.kind in "iu"
    }
    names = [name for name, codes in coded.items() if 0 < np.ptp(codes) < rows / ROWS_PER_ITEM]
    names = sorted(names, key=lambda name: -coded[name].max())[:MAX_COLUMNS][::-1]
    for item in [(), *combinations(names, 1), entities, *combinations(names, 2)]:
        codes = np.zeros(rows, dtype=np.intp)
        for name in item:
            codes = pd.factorize(codes * (rows + 1) + coded[name])[0]
        if codes.max() < rows / ROWS_PER_ITEM:
            yield item, codes


def _absent_after(series: Positions, times: Floats) -> Floats:
    """Count the periods that are absent after each row. A series' shortest step is its period."""
    order = np.lexsort([times, series])
    is_same = np.diff(series[order]) == 0
    rows, steps = order[:-1][is_same], np.diff(times[order])[is_same]
    periods = steps / pd.Series(steps).groupby(series[rows]).transform("min").to_numpy()
    absent = np.zeros(len(times))
    # Times that are not on a grid are those of single events. Months are nearly on one.
    if rows.size and np.mean(np.abs(periods - periods.round()) < 0.15) > 0.9:
        absent[rows] = (periods.round() - 1) * (periods <= LONGEST_PAUSE)
    return absent


def _is_uneven(items: Positions, absent: Floats) -> bool:
    """Say whether the items are absent at different rates."""
    periods = np.bincount(items, absent + 1)
    shares, usual = np.bincount(items, absent) / periods, absent.sum() / periods.sum()
    by_chance = usual * (1 - usual) / periods.mean() * (1 + 4 * (2 / len(periods)) ** 0.5)
    return bool(np.average((shares - usual) ** 2, weights=periods) > by_chance + UNEVEN**2)


def as_numbers(values: pd.Series) -> Floats:
    """Return a column's numbers, or NaN. One that no model reads may still be text."""
    if kind_of(values) == "text" and pd.to_numeric(values.head(100), errors="coerce").notna().any():
        values = pd.to_numeric(values.astype(object), errors="coerce")
    return numbers(values) if kind_of(values) == "number" else np.full(len(values), np.nan)
