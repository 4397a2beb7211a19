"""Reading a Parquet file in batches, with the columns that pandas would give for all of it."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pyarrow.parquet import ParquetFile

from bottomline.data.frames import from_arrow

# What Dask calls an index that has no name.
UNNAMED_INDEX = "__null_dask_index__"
ROWS_PER_MEASUREMENT = 1_000


def open_file(path: Path) -> ParquetFile:
    """Open a file. In nanoseconds, Spark's timestamps such as 9999-12-31 would overflow."""
    return ParquetFile(path, coerce_int96_timestamp_unit="us", pre_buffer=False, buffer_size=2**18)


def frames(file: ParquetFile, size: int) -> Iterator[pd.DataFrame]:
    """Yield ``size`` rows at a time. Each level of the index that has a name becomes a column."""
    index, start = _range_index(file), 0
    for batch in file.iter_batches(size):
        frame = from_arrow(batch)
        frame.attrs = {}  # What pandas stored there would be taken for facts about this file.
        if index is not None:
            frame.index = index[start : (start := start + len(frame))]
        names = [name for name in frame.index.names if name not in (None, UNNAMED_INDEX, *frame)]
        yield frame.reset_index(names) if names else frame


def unpacked_sizes(file: ParquetFile) -> Iterator[int]:
    """Yield the size of a few rows at a time. The file's own sizes count a repeated value once."""
    return (batch.nbytes for batch in file.iter_batches(ROWS_PER_MEASUREMENT, use_threads=False))


def _range_index(file: ParquetFile) -> pd.RangeIndex | None:
    """Return an index that is only in the metadata, which Arrow drops from a part of the rows."""
    match (file.schema_arrow.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
            index = pd.RangeIndex(start, stop, step, name=name)
            return index if len(index) == file.metadata.num_rows else None
    return None
