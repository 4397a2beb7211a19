"""A related table that is too large to hold, and is gone through a partition at a time."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.frames import is_dask
from bottomline.data.overlap import Overlap, united
from bottomline.data.related import Related, in_table
from bottomline.features.event_files import KeyedFile
from bottomline.features.related.features import Field
from bottomline.features.related.reading import cells_from, parsed
from bottomline.features.windows import Events
from bottomline.partitions.sources import of_dask
from bottomline.partitions.table import Partitions, Running, naming_rows, stacked

# A table in files or in Dask is read whole if it has no more cells than this.
MAX_CELLS_HELD = 20_000_000


def held(table: Any, *, verbose: bool = False) -> Any:
    """Return a table's rows or, if they are too many, its partitions with their pilot.

    For files that are read whole, ``attrs["sizes"]`` has the number of rows in each.
    """
    if is_dask(table):
        table = of_dask(table, "", Running())
    if not isinstance(table, Partitions) or table.sizes:
        return table
    if (whole := table.up_to(MAX_CELLS_HELD)) is None:
        # No cluster works on it, as each process hashes keys differently.
        return replace(table, running=Running(verbose=verbose)).surveyed(0)
    return whole.with_sizes()


def at_hand(table: Any) -> Any:
    """Return the rows that describe a table that is ``held``: its pilot, or else all of them."""
    return table.pilot if isinstance(table, Partitions) else table


def sizes_of(table: Any) -> Mapping[str, int]:
    """Return the number of rows in each file or partition of a table that is ``held``."""
    if isinstance(table, Partitions):
        return table.sizes_by_name
    return table.attrs.get("sizes", {}) if isinstance(table, pd.DataFrame) else {}


@contextmanager
def reading(name: str, table: Any, *, verbose: bool = False) -> Iterator[Any]:
    """Give a table as it is ``held``. An error then names it, and the file of any row."""
    with in_table(name):
        table = held(table, verbose=verbose)
        sizes = sizes_of(table)
        with naming_rows(sizes if len(sizes) > 1 else {}):
            yield table


def parsing(
    table: Partitions,
    columns: Collection[ColumnSchema],
    formats: Mapping[str, str | None],
    optional: Collection[Any] = (),
) -> Partitions:
    """Return the table with the ``columns`` that were found in its pilot, and parsed."""
    names = [one.name for one in columns]
    return table.then(lambda cells: parsed(cells_from(cells, names), columns, formats, optional)[1])


def without_overlap(table: Any, declared: Related | None) -> Any:
    """Return a folder's table, as it is ``held``, without the rows that an earlier file has too."""
    if len(sizes := sizes_of(table)) < 2 or not isinstance(table, Partitions):
        return united(table, sizes, declared)
    overlap, file = Overlap(table.pilot, sizes, declared), KeyedFile(2, 1)
    for rows in table.each(lambda cells: np.c_[cells.index, overlap.hashes(cells)], "Comparing"):
        file.add(rows)
    copies = np.zeros(table.rows, bool)  # It takes memory only where it is written to.
    for numbers, hashes in (one.T for one in file.parts()):
        copies[numbers[overlap.copies(hashes, numbers)]] = True
    return table.then(lambda rows: rows[~copies[rows.index]]) if copies.any() else table


def first_rows(table: Partitions, key: Field, keys: Events, time: Field | None) -> pd.DataFrame:
    """Return the earliest of a table's parsed rows for each of some keys."""
    asked, found = pd.Index(pd.unique(keys[keys != 0])), [table.pilot[:0]]

    def firsts(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.iloc[time.of(rows).argsort(kind="stable")] if time else rows
        return rows[~pd.Index(key.of(rows)).duplicated()]

    for chunk in table.chunks("Matching"):
        found.append(chunk[asked.get_indexer(key.of(chunk)) >= 0])
        if sum(map(len, found)) > 2 * len(asked):
            found = [firsts(stacked(found))]
    return firsts(stacked(found))
