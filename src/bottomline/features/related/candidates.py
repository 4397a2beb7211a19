"""All the features that a related table could give, with their names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import (
    MIN_ROWS_PER_CATEGORY,
    NEARLY_ALL,
    ColumnSchema,
    is_identifier,
)
from bottomline.data.frames import TEXT, is_missing, numbers
from bottomline.data.free_text import is_free_text, is_personal
from bottomline.data.spelling import NA_WORDS, WHOLE_FLOAT, count_spellings, text_key
from bottomline.features.clock import DAY, Clock
from bottomline.features.event_values import decimals_for
from bottomline.features.related.features import AGE, VALUE, Field, RelatedFeature, RelatedTable

# Events are counted over each of these lengths of time, and described over the MAIN ones.
COUNTED = (3600, *(days * DAY for days in (1, 3, 7, 14, 30, 60, 180, 365)))
MAIN = tuple(days * DAY for days in (14, 60, 180, 365))
# A look-up keeps MAX_LEVELS categories. Of events, MAX_SHARES with MIN_SHARE each have a feature.
MAX_LEVELS, MAX_SHARES, MIN_SHARE = 250, 8, 0.02
# Whole numbers are also categories if there are at most FEW, and also ids if more are LARGE.
FEW, LARGE = 12, 100
MOSTLY_EMPTY = 0.8


class Sampled(NamedTuple):
    """What a sample of one column shows. ``shares`` are those of its categories, if it has any."""

    table: str
    schema: ColumnSchema
    number: Field | None = None
    key: Field | None = None
    shares: pd.Series | None = None

    @classmethod
    def of(
        cls, table: str, schema: ColumnSchema, values: pd.Series, time: pd.Series | None
    ) -> Self:
        """Look at a column's parsed values. Those of events come with their ``time``."""
        field, known = Field(table, (schema.name,), "key"), values.dropna()
        if schema.kind == "date":
            return cls(table, schema, field._replace(form="time", decimals=0))
        count = known.nunique()
        key = field if FEW < count < NEARLY_ALL * len(known) else None
        if schema.kind == "text":
            is_category = not (is_free_text(known) or is_personal(known))
            return cls(table, schema, None, key, _shares(known) if is_category else None)
        is_whole = not (numbers(known[np.isfinite(numbers(known))]) % 1).any()
        # Serial numbers say only when a row was written.
        is_serial = is_identifier(values) or (
            is_whole and count > FEW and time is not None and _rise_together(values, time)
        )
        number = field._replace(form="number", decimals=decimals_for(values))
        shares = _shares(known) if is_whole and 2 < count <= FEW else None
        is_id = is_whole and known.min() >= 0 and known.median() > LARGE
        return cls(table, schema, None if is_serial else number, key if is_id else None, shares)

    def describing(self, values: pd.Series) -> ColumnSchema:
        """Return the schema by which later values are checked. It lists no rare category."""
        # Any column that was often filled may not be empty throughout.
        is_filled = bool(is_missing(values).mean() < MOSTLY_EMPTY)
        if self.schema.kind != "text":
            return replace(self.schema.describing(values), complete=is_filled)
        levels = self.category(MAX_SHARES, MIN_SHARE).levels
        is_closed = levels and _shares(values.dropna()).reindex(levels).sum() >= NEARLY_ALL
        return replace(self.schema, categories=levels, closed=bool(is_closed), complete=is_filled)

    def category(self, most: int, least: float = 0.0) -> Field:
        """Return the column as its ``most`` frequent categories, of at ``least`` a share."""
        levels = () if self.shares is None else self.shares[self.shares >= least].index[:most]
        return Field(self.table, (self.schema.name,), "category", levels=(*levels,))


def of_look_up(clock: Clock | None, columns: Sequence[Sampled]) -> Iterator[RelatedFeature]:
    """Yield the columns of a look-up for the rows that are decided."""
    for one in columns:
        name, field = f"{one.schema.name} in {one.table}", one.number or one.category(MAX_LEVELS)
        if field.form == "time" and clock and clock.is_dated:
            yield RelatedFeature(f"days since {name}", one.table, AGE, field)
        elif field.form == "time":
            yield RelatedFeature(f"days from 1970 to {name}", one.table, VALUE, field)
        elif one.number or field.levels:
            yield RelatedFeature(name, one.table, VALUE, field)


def of_events(
    table: RelatedTable, clock: Clock, columns: Sequence[Sampled], given: list[float], span: float
) -> Iterator[RelatedFeature]:
    """Yield the features of events that ``span`` a time, over the ``given`` windows or others."""
    counted, main = _windows(table, clock, span) if not given else (sorted(given),) * 2
    events, longest, bounded = table.name, main[-1], max(filter(None, main))
    sources = Counter(str(one.schema.name) for one in columns)

    def over(
        windows: Sequence[float | None],
        words: str,
        statistic: str,
        field: Field | None,
        at: int = 0,
    ) -> Iterator[RelatedFeature]:
        for one in windows:
            period = f"in {clock.period(one)}" if one else "so far"
            yield RelatedFeature(f"{words} {period}", events, statistic, field, one, at)

    yield from over(counted, events, "count", None)
    if clock.is_dated and table.time and table.time.table == events:
        days = [one for one in main if not one or one > DAY]
        yield from over(
            days, f"days with {events}", "distinct", Field(events, table.time.columns, "key")
        )
    for end in ("last", "first"):
        name = f"{clock.unit[0]} since the {end} of the {events}"
        yield RelatedFeature(name, events, f"since_{end}", None, longest)
    for one in (one for one in columns if one.schema.kind != "date"):
        name = str(one.schema.name)
        name += f" in {one.table}" * (one.table != events and sources[name] > 1)
        if field := one.number:
            for window in main:
                yield from over([window], f"total {name} of {events}", "total", field)
                yield from over([window], f"mean {name} of {events}", "mean", field)
            for extreme in ("lowest", "highest"):
                yield from over([bounded], f"{extreme} {name} of {events}", extreme, field)
            yield RelatedFeature(f"latest {name} of {events}", events, "latest", field, longest)
        if one.key:
            yield from over([bounded], f"distinct {name} values of {events}", "distinct", one.key)
        field = one.category(MAX_SHARES, MIN_SHARE)
        is_either = one.shares is not None and len(one.shares) == 2
        for at, level in enumerate(field.levels[: 1 if is_either else None]):
            words = f"share of {events} with {name} = {level}"
            yield from over(main, words, "share", field, at)


def _windows(table: RelatedTable, clock: Clock, span: float) -> tuple[list[float | None], ...]:
    """Return the windows to count over and the main ones. None stands for all earlier events."""
    if not clock.is_dated:
        lengths = [*clock.usual_windows(np.array([span / 1_000, span]))]
        return [*lengths, None], [*lengths[-3:], None]
    fitting = [float(one) for one in COUNTED if table.is_daily * DAY <= one <= max(span, DAY)]
    main = [one for one in fitting if one in MAIN]
    main = sorted(
        {*main, *[one for one in fitting if one < MAIN[0]][::-2][: len(MAIN) - len(main)]}
    )
    return [*fitting, None], [*main, None]


def _shares(values: pd.Series) -> pd.Series:
    """Return the share of each category that recurs, the most frequent first."""
    counts = values.value_counts()
    if len(counts) > 2 * MAX_LEVELS:
        values = values[values.isin(counts.index[counts > counts.iloc[2 * MAX_LEVELS]])]
    text = values.astype(TEXT).str.strip().str.replace(WHOLE_FLOAT.pattern, r"\1", regex=True)
    found = count_spellings(text) if len(text) else counts[:0]
    is_empty = np.array([text_key(one) in ("", *NA_WORDS) for one in found.index], dtype=bool)
    total = max(counts.sum() - found[is_empty].sum(), 1)
    return found[~is_empty & (found >= MIN_ROWS_PER_CATEGORY)] / total


def _rise_together(values: pd.Series, time: pd.Series) -> bool:
    return bool(time.nunique() > 1 and abs(values.rank().corr(time.rank())) >= NEARLY_ALL)
