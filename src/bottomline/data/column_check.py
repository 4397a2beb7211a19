"""Finding a column of new rows that no longer means what it meant in training."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.confirmed import confirming
from bottomline.data.frames import Flags, Floats, Name, is_missing, numbers
from bottomline.data.plain_rows import numbers_in
from bottomline.data.schema import Schema
from bottomline.errors import InputError, listing

# With fewer rows, all of them may be new, large or empty by chance.
MIN_ROWS_ALL_NEW, MANY_ROWS, FEW_CATEGORIES = 20, 100, 10
NEARLY_ALL = 0.9
# Numbers are in another unit if BEYOND_SHARE of them are both UNIT_FACTOR times training's median
# and beyond its ends, which a batch of only the largest amounts is not. Tiny amounts can come in
# bursts, so on that side the median must have moved too. Ids rise with time, so the ends are
# MARGIN times further out for a column that no payoff reads.
UNIT_FACTOR, BEYOND_SHARE, MARGIN = 8, 0.2, 2


class ColumnCheck:
    """Counts, chunk after chunk, the signs of a change that no one cell shows."""

    def __init__(
        self,
        schema: Schema,
        features: Collection[Name],
        read: Collection[Name],
        is_in_range: Mapping[Name, Callable[[Floats], Flags]],
        priced: Collection[str],
    ) -> None:
        """Watch the models' and the rules' ``features``, and the units of all columns ``read``.

        For a feature that is a score, ``is_in_range`` marks those on the scale that it had.
        """
        features, read, self._is_in_range = {*features}, {*read}, is_in_range
        self._columns = [
            one
            for name, one in schema.columns.items()
            if (name in features and (one.complete or one.closed or name in is_in_range))
            or (name in read and one.unit == "%")
        ]
        self._sized = [one for name, one in schema.columns.items() if name in read and one.sizes]
        self._size_counts: dict[Name, Any] = defaultdict(int)
        self._rows, self._priced = 0, priced
        self._filled: Counter[Name] = Counter()
        self._odd: Counter[Name] = Counter()
        self._usual: Counter[Name] = Counter()
        self._examples: dict[Name, Any] = {}

    def check_each(self, rows: Any) -> None:
        """Raise ``InputError`` if any of these rows would fail the check alone."""
        for column in (one for one in self._columns if one.unit == "%"):
            if (is_odd := _are_far_above(column, numbers_in(rows, column.name, ""))).any():
                self.add(rows[is_odd])
                self.check()

    def add(self, table: pd.DataFrame) -> None:
        """Take in parsed rows."""
        self._rows += len(table)
        columns = dict(table.items())
        for column in (one for one in self._sized if one.name in columns):
            self._size_counts[column.name] += _count_sizes(
                column, numbers(columns[column.name]), is_priced=str(column.name) in self._priced
            )
        for column in (one for one in self._columns if one.name in columns):
            values = columns[column.name]
            if column.closed:
                codes, found = values.array.factorize()
                texts = [*map(str, found), ""]
                filled = np.array([bool(one.strip()) for one in texts])[codes]
                odd = filled & np.array([column.known.find(one) is None for one in texts])[codes]
                is_usual = np.array([one == column.categories[0] for one in texts])
                self._usual[column.name] += int(is_usual[codes].sum())
            elif column.unit == "%":
                found = numbers(values)
                filled, odd = np.abs(found) > 0, _are_far_above(column, found)
            elif is_in_range := self._is_in_range.get(column.name):
                filled = ~is_missing(values)
                odd = filled & ~is_in_range(numbers(values))
            else:
                filled, odd = ~is_missing(values), np.zeros(len(values), dtype=bool)
            self._filled[column.name] += int(filled.sum())
            self._odd[column.name] += int(odd.sum())
            if odd.any():
                self._examples.setdefault(column.name, values[odd].tolist()[0])

    def check(self) -> None:
        """Raise ``InputError`` if a column of the rows so far has changed its meaning."""
        for column in (one for one in self._columns if one.name in self._filled):
            name = column.name
            filled, odd, example = self._filled[name], self._odd[name], self._examples.get(name)
            # New values have taken the place of the most frequent of a few categories.
            is_renamed = filled >= MANY_ROWS and odd >= filled / 4 and not self._usual[name]
            is_renamed &= len(column.categories) <= FEW_CATEGORIES and column.case != "lower"
            is_all_new = filled >= MIN_ROWS_ALL_NEW and odd >= NEARLY_ALL * filled
            if column.unit == "%":
                if odd > filled / 2:
                    raise InputError(
                        f"Column {name!r} held percentages in training, and now holds numbers "
                        f"such as {example:g}, far above any of those. Write 6% or 0.06."
                    )
            elif name in self._is_in_range and filled >= MANY_ROWS and odd >= NEARLY_ALL * filled:
                raise InputError(
                    f"In column {name!r}, {odd:,} of {filled:,} scores, such as {example:g}, are "
                    "outside the range that the policy was fitted on. Convert them to that scale."
                )
            elif column.closed and (is_all_new or is_renamed):
                raise InputError(
                    f"In column {name!r}, {odd:,} of {filled:,} values are new, such as "
                    f"{example!r}. Training had {listing(column.categories, 4)}. Use those "
                    f"categories or, if new ones are expected, {confirming([name], 'change')}."
                )
            elif column.complete and self._rows >= MANY_ROWS and not filled:
                raise InputError(
                    f"Column {name!r} is empty in all {self._rows:,} rows, and never was in "
                    f"training. Fill it in or, if that is expected, {confirming([name], 'change')}."
                )
        for column in (one for one in self._sized if one.name in self._size_counts):
            _check_unit(column, self._size_counts[column.name])


def _are_far_above(column: ColumnSchema, percentages: Floats) -> Flags:
    return np.abs(percentages) > 2 * (column.scale or 0.5)


def _count_sizes(column: ColumnSchema, values: Floats, *, is_priced: bool) -> Any:
    """Count the numbers but zero: all, the large, the small, the tiny and the sign-flipped."""
    (low, median, high), sizes = column.sizes, np.abs(values)
    sizes, margin = sizes[sizes > 0], 1 if is_priced else MARGIN
    marks = [sizes > max(UNIT_FACTOR * median, margin * high)]
    marks += [sizes < median / UNIT_FACTOR, sizes < low / margin]
    # A temperature may change its sign with the season.
    marks += [(np.sign(values) * column.sign < 0) & is_priced]
    return np.array([len(sizes), *map(np.count_nonzero, marks)])


def _check_unit(column: ColumnSchema, counts: Any) -> None:
    total, large, small, tiny, flipped = counts
    if total < MIN_ROWS_ALL_NEW:
        return
    advice = f"Convert them or, if they are right, {confirming([column.name], 'change')}."
    is_large = large >= BEYOND_SHARE * total
    if is_large or (small > total / 2 and tiny >= BEYOND_SHARE * total):
        far, side = (large, "above") if is_large else (small, "below")
        raise InputError(
            f"Column {column.name!r} seems to be in another unit: {far:,} of {total:,} numbers "
            f"are far {side} the {column.sizes[1]:,g} that was usual in training. {advice}"
        )
    if flipped >= NEARLY_ALL * total:
        raise InputError(
            f"Column {column.name!r} seems to have changed its sign: {flipped:,} of {total:,} "
            f"numbers are {'negative' if column.sign > 0 else 'positive'}. {advice}"
        )
