"""A table that comes as a frame or as a file, and its cells as pandas would read that file."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeAlias

import pandas as pd

from bottomline.data.frames import TEXT, Name
from bottomline.data.locations import Location
from bottomline.data.spelling import with_names

# A table, or the file that holds it.
Source: TypeAlias = pd.DataFrame | Path | None
# What pandas.read_csv takes for a missing value, according to its documentation.
PANDAS_MISSING = ["#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND"]
PANDAS_MISSING += ["1.#QNAN", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]


def source_name(source: Source) -> str:
    """Return what messages and the report call a table."""
    return source.name if isinstance(source, PurePath | Location) else "the catalog's table"


def with_pandas_missing(cells: pd.DataFrame, names: Collection[Name]) -> pd.DataFrame:
    """Return a file's cells with missing values in these columns where pandas would read them."""
    cells = with_names(cells, names).copy(deep=False)
    for name in (name for name in names if name in cells and cells.attrs.get("delimiter")):
        cells[name] = cells[name].mask(cells[name].isin(PANDAS_MISSING))
    return cells


def with_spaces(cells: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Put back the spaces around a text file's cells, which pandas keeps."""
    if isinstance(source, Path) and (delimiter := cells.attrs.get("delimiter")):
        with suppress(ValueError):  # A model cannot have been fitted on what pandas cannot read.
            typed = pd.read_csv(source, sep=delimiter, dtype=TEXT, encoding=cells.attrs["encoding"])
            typed = with_names(typed, cells.columns).reindex_like(cells).astype(TEXT)
            return cells.mask(typed.apply(lambda one: one.str.strip()) == cells, typed)
    return cells
