"""A related table as a project stores it for one run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.columns import Columns
from bottomline.data.frames import TEXT, as_names
from bottomline.data.overlap import LONG
from bottomline.data.writing import ParquetChunks
from bottomline.errors import InputError
from bottomline.features.related.large import reading
from bottomline.features.related.reading import cells_from, parsed, schemas_of, times_in
from bottomline.partitions.table import Partitions

# A description of the main table's time.
Time = Mapping[str, Any] | None


def as_stored(name: str, table: Any, columns: Columns, time: Time) -> pd.DataFrame:
    """Parse a table once for all the nodes that read it."""
    with reading(name, table) as cells:
        if isinstance(cells, Partitions):
            cells = cells.whole("A backtest needs all its rows at once, so give it fewer.")
        rows = _parsed(name, cells, columns, time)[1]
    rows.attrs = {}
    mixed = [one for one in rows if pd.api.types.infer_dtype(rows[one]).startswith("mixed")]
    return rows.astype(dict.fromkeys(mixed, TEXT)).rename(columns=str).reset_index(drop=True)


def write_stored(name: str, table: Partitions, columns: Columns, time: Time, path: Path) -> None:
    """Do the same a partition at a time, into a Parquet file. The pilot settles the types."""

    def stored(cells: pd.DataFrame) -> pd.DataFrame:
        rows = cells_from(cells, pilot.columns)
        values = dict(rows.items()) | dict(parsed(rows, schemas, columns.formats)[1].items())
        return pd.DataFrame({str(one): _typed(values[one], types[one]) for one in pilot})

    with reading(name, table), ParquetChunks(path) as file:
        schemas, pilot = _parsed(name, table.pilot, columns, time)
        cells = cells_from(table.pilot, pilot.columns)
        types = {one: _type_for(values, cells[one]) for one, values in pilot.items()}
        for rows in table.each(stored, f"Storing {name}"):
            file.add(rows)


def _parsed(
    name: str, cells: Any, columns: Columns, time: Time
) -> tuple[list[ColumnSchema], pd.DataFrame]:
    """Return how the time and the numbers are read, and the table with those parsed.

    A column stays as it is if a policy must learn how it is written, to read later files.
    """
    related, schemas = columns.related[name], list[ColumnSchema]()
    cells = cells_from(cells, [*related.key, *as_names(related.time)])
    rows = cells.copy(deep=False)
    if time and related.time is not None and related.time in cells:
        is_dated = time["kind"] == "date"
        schemas, times = times_in(cells, related.time, time.get("zone"), columns, is_dated=is_dated)
        rows[related.time] = times[related.time]
    others = [one for one in cells if one not in (*related.key, related.time)]
    numbers = [one for one in schemas_of(name, cells[others], columns) if one.kind == "number"]
    found, values = parsed(cells, numbers, columns.formats)
    for one in (one for one in found if one.format != "," and not one.unit):
        rows[one.name] = values[one.name]
        schemas.append(one)
    return schemas, rows


def _type_for(values: pd.Series, cells: pd.Series) -> Any:
    """Return a type for a column of the pilot that also holds what other rows may have."""
    if (kind := values.dtype.kind) in "iu" and (cells.dtype.kind == kind or values.max() > LONG):
        return "Int64" if kind == "i" else "UInt64"
    if kind == "M":
        return values.dt.as_unit("us").dtype
    return "float64" if kind in "iuf" else "boolean" if kind == "b" else TEXT


def _typed(values: pd.Series, dtype: Any) -> pd.Series:
    try:
        return values.astype(dtype)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The column {values.name!r} has another type than in the other files. Save them all "
            "in one way."
        ) from error
