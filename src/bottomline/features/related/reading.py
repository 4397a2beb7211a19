"""Learning how to read a related table's columns, and parsing it as training did."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.columns import Columns
from bottomline.data.dates import without_placeholders, zone_of_text
from bottomline.data.frames import TEXT, Name, as_frame, as_names, column
from bottomline.data.parsing import Parser
from bottomline.data.spelling import name_key, with_names
from bottomline.data.zones import zone_of
from bottomline.errors import InputError, RowError

# Columns are described by about this many rows.
ROWS_SAMPLED = 10_000
# A column of numbers may have this many other values, which are then mistakes.
TYPOS = 4
TIMES_LOOKED_AT = 100


def cells_from(table: Any, names: Collection[Name]) -> pd.DataFrame:
    """Return any kind of table as a frame, with its columns spelled as these ``names`` are."""
    if isinstance(table, str) or hasattr(table, "__fspath__"):
        raise InputError(f"It is the text {str(table)!r}. Read the file, and pass its rows.")
    cells = as_frame(table)
    named = with_names(cells, names)
    named.attrs = cells.attrs
    return named


def parsed(
    cells: pd.DataFrame,
    columns: Collection[ColumnSchema],
    formats: Mapping[str, str | None],
    optional: Collection[Name] = (),
) -> tuple[list[ColumnSchema], pd.DataFrame]:
    """Return these columns with the formats that their cells showed, and parsed.

    Keys and categories stay as they are. A date that stands for "unknown" is missing.
    """
    for one in (one for one in columns if one.name not in optional):
        column(cells, one.name, "The policy")
    present = [one for one in columns if one.name in cells]
    read = [one for one in present if one.kind != "text" or cells.attrs.get("in_workbook")]
    parser = Parser((replace(one, categories=()) for one in read), formats)
    try:
        rows = parser.parse(cells[[one.name for one in present]], optional)
    except InputError as error:  # A time cannot be made text.
        error.args = (re.sub(r"(2025-04-13) or, if the column is text.*", r"\1.", str(error)),)
        raise
    for name in (name for name, dtype in rows.dtypes.items() if dtype.kind == "M"):
        ends = pd.Series([rows[name].min(), rows[name].max()], dtype=rows[name].dtype)
        if without_placeholders(ends).isna().any():
            rows[name] = without_placeholders(rows[name])
    return [parser.column(one.name) if one in read else one for one in present], rows


def check_has_no_zone(times: pd.Series) -> None:
    """Stop if events' times have a zone. It is for decisions whose times have none."""
    some = times.iloc[:: len(times) // TIMES_LOOKED_AT + 1].dropna()
    if (kind := kind_of(some)) == "text":
        zone = zone_of_text(some.astype(TEXT).str.strip())
    else:
        zone = zone_of(some) if kind == "date" else None
    if zone:
        raise InputError(
            f"Its time {times.name!r} has a zone, and the time of the decisions has none, so it is "
            "unclear which came first. Write both without a zone, or train with both in one."
        )


def schemas_of(name: str, cells: pd.DataFrame, columns: Columns) -> Iterator[ColumnSchema]:
    """Say how to read each of some columns of a table, unless it is of no use."""
    related, children = columns.related[name], columns.related.values()
    links = {one for child in children if child.parent == name for one in child.link}
    hidden = {*spellings_of(cells, [*as_names(related.ignore), *columns.protected])} - links
    text = spellings_of(cells, as_names(related.text))
    for own in (one for one in cells if one not in hidden):
        found = ColumnSchema(own, "text")
        if own not in text:
            found = _inferred(cells[own], columns, is_key=own in links)
        if own in links:
            yield found if found.kind == "date" else ColumnSchema(own, "text")
        # An event's other dates are mostly filled in afterwards.
        elif found.kind not in ("other", "duration", "date" if related.time else None):
            yield found


def times_in(
    cells: pd.DataFrame, name: Name, zone: str | None, columns: Columns, *, is_dated: bool
) -> tuple[list[ColumnSchema], pd.DataFrame]:
    """Parse the times of events, on the clock of the decisions' ``zone``."""
    some = column(cells, name, "Its time").iloc[:: len(cells) // ROWS_SAMPLED + 1]
    found = ColumnSchema.infer(name, some, plain=not is_dated)
    if found.kind == ("number" if is_dated else "date") and some.notna().any():
        raise InputError(
            f"Its time {name!r} holds {found.kind}s, unlike the time of the decisions. Convert one "
            "of them."
        )
    schema = ColumnSchema(name, "date" if is_dated else "number", zone=zone)
    if not zone:
        check_has_no_zone(cells[name])
    return parsed(cells, [schema], columns.formats)


def spellings_of(cells: pd.DataFrame, names: Collection[Name]) -> list[Name]:
    """Return the columns that are any spelling of these names."""
    keys = {*map(name_key, names)}
    return [one for one in cells if name_key(one) in keys]


def _inferred(values: pd.Series, columns: Columns, *, is_key: bool) -> ColumnSchema:
    """Decide a column's kind. Numbers among many other values, such as C5364 or 2 LB, are text."""
    some, text = values.iloc[:: len(values) // ROWS_SAMPLED + 1], ColumnSchema(values.name, "text")
    if values.dtype.kind != "O" or kind_of(some) != "text":
        return ColumnSchema.infer(values.name, some, plain=is_key)
    distinct = some.dropna().drop_duplicates()
    if len(distinct) and not distinct.astype(TEXT).str.contains(r"\d").any():
        return text
    found = ColumnSchema.infer(values.name, some if len(distinct) else values, plain=is_key)
    try:
        parsed(distinct.to_frame(), [found] * (found.kind == "number"), columns.formats)
    except InputError as error:  # Any other mistake shows when the whole column is parsed.
        return text if isinstance(error, RowError) and len([*error.rows]) > TYPOS else found
    return found
