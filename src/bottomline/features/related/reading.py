"""Parsing a related table as training did."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.dates import without_placeholders
from bottomline.data.frames import Name, as_frame, column
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.errors import InputError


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
    rows = parser.parse(cells[[one.name for one in present]], optional)
    for name in (name for name, dtype in rows.dtypes.items() if dtype.kind == "M"):
        ends = pd.Series([rows[name].min(), rows[name].max()], dtype=rows[name].dtype)
        if without_placeholders(ends).isna().any():
            rows[name] = without_placeholders(rows[name])
    return [parser.column(one.name) if one in read else one for one in present], rows
