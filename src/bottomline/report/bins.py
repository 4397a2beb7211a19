"""Dividing a column into a few bins that a reader can name."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import as_moments, without_placeholders
from bottomline.data.frames import TEXT, Flags, Floats, Positions, is_missing, numbers
from bottomline.data.spelling import text_key, unify_spellings
from bottomline.data.split_keys import known_times

EMPTY = "(empty)"
MAX_LEVELS, QUANTILES, MAX_PERIODS = 12, 5, 16
# Calendar periods from short to long, each with the way that its start is written.
PERIODS = {
    "min": "%Y-%m-%d %H:%M",
    "h": "%Y-%m-%d %H:%M",
    "D": "%Y-%m-%d",
    "W": "Week of %Y-%m-%d",
    "M": "%Y-%m",
    "Q": "Quarter from %Y-%m",
    "Y": "%Y",
}


class Bins(NamedTuple):
    """Each row's place among the ``names``. Bins of numbers or times have their ``starts``."""

    codes: Positions
    names: list[str]
    starts: Floats | None = None

    def place(self, values: pd.Series) -> Positions:
        """Put other rows of the same column into these bins. The last takes any without a value."""
        if self.starts is not None:
            found = known_times(values)
            codes = (self.starts.searchsorted(found, "right") - 1).clip(0)
            return np.where(np.isnan(found), len(self.names) - 1, codes)
        places = {text_key(name): place for place, name in enumerate(self.names)}
        codes, distinct = values.astype(TEXT).array.factorize()
        own = [places.get(text_key(one), len(self.names) - 2) for one in distinct.tolist()]
        return np.where(is_missing(values), len(self.names) - 1, np.array([*own, 0])[codes])

    @classmethod
    def of_values(cls, values: pd.Series, apart: Flags | None = None) -> Self:
        """Bin a column by its values if they are few, and else by fifths or the most frequent.

        The values of the rows that are marked ``apart`` always have bins of their own.
        """
        empty = is_missing(values)
        known, codes = values[~empty], np.zeros(len(values), dtype=np.intp)
        apart = (np.zeros_like(empty) if apart is None else apart)[~empty]
        match None if known.empty else kind_of(values):
            case "date":
                bins = cls.of_times(known)
            case "number":
                bins = cls._of_numbers(numbers(known), QUANTILES, numbers(known)[apart])
            case _:
                bins = cls._of_levels(unify_spellings(known.astype(TEXT)), apart)
        codes[~empty], codes[empty] = bins.codes, len(bins.names)
        return cls(codes, [*bins.names, EMPTY], bins.starts)

    @classmethod
    def of_bands(cls, values: pd.Series, starts: Sequence[float]) -> Self:
        """Bin numbers into bands, each of which begins at one of the rising ``starts``."""
        written, measures = [f"{one:g}" for one in starts], numbers(values)
        names = [f"{low} to under {high}" for low, high in pairwise(written)]
        names = [f"under {written[0]}", *names, f"{written[-1]} and over", EMPTY]
        codes = np.searchsorted(starts, measures, side="right")
        return cls(np.where(np.isnan(measures), len(starts) + 1, codes), names)

    @classmethod
    def of_times(cls, times: pd.Series) -> Self:
        """Bin dates by the shortest calendar period that gives few enough, and numbers evenly."""
        if pd.api.types.is_numeric_dtype(times):
            return cls._of_numbers(numbers(times), MAX_LEVELS)
        moments = without_placeholders(as_moments(times).dt.tz_localize(None))
        if (unknown := moments.isna().to_numpy()).any():
            known = (
                cls(np.zeros(0, np.intp), []) if unknown.all() else cls.of_times(moments.dropna())
            )
            codes = np.full(len(times), len(known.names))
            codes[~unknown] = known.codes
            return cls(codes, [*known.names, "(unknown)"], known.starts)
        first, last = moments.min(), moments.max()
        whole_days = (moments == moments.dt.normalize()).all()
        whole_months = whole_days and (moments.dt.day == 1).all() and first < last
        for unit in [*PERIODS][2 * whole_days + 2 * whole_months :]:
            if (last.to_period(unit) - first.to_period(unit)).n < MAX_PERIODS:
                codes, periods = moments.dt.to_period(unit).factorize(sort=True)
                names = periods.start_time.strftime(PERIODS[unit]).tolist()
                return cls(codes, names, known_times(periods.start_time.to_series()))
        codes, names, years = cls._of_numbers(numbers(moments.dt.year), MAX_LEVELS)
        assert years is not None
        starts = pd.to_datetime([str(int(year)) for year in years], format="%Y").to_series()
        return cls(codes, names, known_times(starts))

    @classmethod
    def _of_numbers(cls, values: Floats, count: int, apart: Any = ()) -> Self:
        ordered = np.sort(values)
        if len(starts := np.unique(ordered)) > MAX_LEVELS:
            marks = ordered[np.arange(count) * len(ordered) // count]
            # A value that fills a bin by itself, as zero often does, shares it with no other.
            alone = np.union1d(marks[1:][marks[1:] == marks[:-1]], apart)
            after = np.searchsorted(starts, alone, side="right").clip(max=len(starts) - 1)
            starts = np.unique([*marks, *alone, *starts[after]])
        edges = [*np.searchsorted(ordered, starts), len(ordered)]
        ends = [(ordered[start], ordered[end - 1]) for start, end in pairwise(edges)]
        written = _written({end for pair in ends for end in pair})
        names = [" to ".join(dict.fromkeys(map(written.__getitem__, pair))) for pair in ends]
        return cls(np.searchsorted(starts, values, side="right") - 1, names, starts)

    @classmethod
    def _of_levels(cls, text: pd.Series, apart: Flags) -> Self:
        ranked = text.value_counts().index
        shown = len(ranked) if len(ranked) <= MAX_LEVELS else MAX_LEVELS - 1
        shown = max(shown, ranked.get_indexer(text[apart]).max(initial=-1) + 1)
        names = [
            *ranked[:shown],
            f"({rest:,} others)" if (rest := len(ranked) - shown) else "(others)",
        ]
        return cls(ranked.get_indexer(text).clip(max=shown), names)


def _written(ends: set[float]) -> dict[float, str]:
    """Write numbers with four digits, or as many as tell them apart. Whole parts stay whole."""

    def plain(end: float, digits: int) -> str:
        return f"{end:.0f}" if 10 ** (digits - 1) <= abs(end) < 1e15 else f"{end + 0.0:.{digits}g}"

    digits = next(n for n in range(4, 18) if len({plain(end, n) for end in ends}) == len(ends))
    return {end: plain(end, digits) for end in ends}
