"""Parsing a related table as training did."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bottomline.data.column_schema import ColumnSchema, kind_of
from bottomline.data.dates import without_placeholders, zone_of_text
from bottomline.data.frames import TEXT, Name, as_frame, column
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.data.zones import zone_of
from bottomline.errors import InputError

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
    kind = kind_of(some)
    if (
        zone_of_text(some.astype(TEXT).str.strip())
        if kind == "text"
        else kind == "date" and zone_of(some)
    ):
        raise InputError(
            f"Its time {times.name!r} has a zone, and the time of the decisions has none, so it is "
            "unclear which came first. Write both without a zone, or train with both in one."
        )
