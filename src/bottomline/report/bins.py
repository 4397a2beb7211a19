"""Dividing a column into a few bins that a reader can name."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dates import as_moments, without_placeholders
from bottomline.data.frames import TEXT, Flags, Floats, Positions, is_missing, numbers
from bottomline.data.spelling import unify_spellings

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
    """Each row's place among the ``names``."""

    codes: Positions
    names: list[str]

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
        return cls(codes, [*bins.names, EMPTY])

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
            return cls(codes, [*known.names, "(unknown)"])
        first, last = moments.min(), moments.max()
        whole_days = (moments == moments.dt.normalize()).all()
        for unit in [*PERIODS][2 * whole_days :]:
            if (last.to_period(unit) - first.to_period(unit)).n < MAX_PERIODS:
                codes, periods = moments.dt.to_period(unit).factorize(sort=True)
                return cls(codes, periods.start_time.strftime(PERIODS[unit]).tolist())
        return cls._of_numbers(numbers(moments.dt.year), MAX_LEVELS)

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
        return cls(np.searchsorted(starts, values, side="right") - 1, names)

    @classmethod
    def _of_levels(cls, text: pd.Series, apart: Flags) -> Self:
        ranked = text.value_counts().index
        shown = len(ranked) if len(ranked) <= MAX_LEVELS else MAX_LEVELS - 1
        shown = max(shown, ranked.get_indexer(text[apart]).max(initial=-1) + 1)
        names = [*ranked[:shown], f"({len(ranked) - shown:,} others)"]
        return cls(ranked.get_indexer(text).clip(max=shown), names)


def _written(ends: set[float]) -> dict[float, str]:
    """Write numbers with four digits, or as many as tell them apart. Whole parts stay whole."""

    def plain(end: float, digits: int) -> str:
        return f"{end:.0f}" if 10 ** (digits - 1) <= abs(end) < 1e15 else f"{end + 0.0:.{digits}g}"

    digits = next(n for n in range(4, 18) if len({plain(end, n) for end in ends}) == len(ends))
    return {end: plain(end, digits) for end in ends}
