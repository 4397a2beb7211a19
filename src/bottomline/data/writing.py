"""Writing a table chunk after chunk, as CSV that is safe in a spreadsheet or as Parquet."""

from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from bottomline.data.frames import TEXT
from bottomline.errors import InputError

ROWS_SAMPLED = 1_000
FORMULA = r"^[-=+@\t\r]"
# Such as a telephone number, which cannot run as a formula.
SIGNED_NUMBER = r"^[-+]\d+(\.\d+)?$"


class ParquetChunks:
    """A Parquet file that takes its columns' types from the first chunk."""

    def __init__(self, path: Path, **options: Any) -> None:
        self._path, self._options = path, options
        self._writer: Any = None

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._writer.schema.names

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()

    def add(self, chunk: pd.DataFrame) -> None:
        """Add rows to the end."""
        table = pa.Table.from_pandas(chunk, preserve_index=False, nthreads=1)
        table = table.replace_schema_metadata()
        if self._writer is None:
            # A dictionary of distinct values takes long to build, and saves nothing.
            sample = chunk.iloc[:ROWS_SAMPLED]
            repeating = [name for name in sample if sample[name].nunique() < len(sample) / 2]
            options = {"use_dictionary": repeating} | self._options
            self._writer = pyarrow.parquet.ParquetWriter(self._path, table.schema, **options)
        try:
            is_same = table.schema == self._writer.schema
            self._writer.write_table(table if is_same else table.cast(self._writer.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise InputError(
                f"The files' ids are of different types: {error}. Save them all in one way."
            ) from error


def spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that starts like a formula."""
    safe = table.set_axis(_as_plain_text(table.columns.to_series()), axis="columns")
    for name in safe.select_dtypes(exclude=["number", "bool", "boolean"]):
        safe[name] = _as_plain_text(safe[name]).array
    return safe


def append_csv(path: Path, chunk: pd.DataFrame) -> None:
    """Add rows to the end of a CSV file, or start one with them."""
    with path.open("ab") as file:
        file.write(csv_lines(spreadsheet_safe(chunk), header=not file.tell()))


def csv_lines(table: pd.DataFrame, *, header: bool) -> bytes:
    """Return a table as pandas writes it by default, in a fraction of the time."""
    columns = [_cells(values) for _, values in table.items()]
    if header:
        titles = _cells(table.columns.to_series())
        columns = [pa.concat_arrays([titles[at : at + 1], one]) for at, one in enumerate(columns)]
    lines = _joined(_joined(*columns, between=","), "\n")
    whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(whole, pa.scalar("", pa.large_string()))[0].as_buffer())


def _as_plain_text(values: pd.Series) -> pd.Series:
    text = values.astype(TEXT)
    starts = text.str.contains(FORMULA, na=False).to_numpy(dtype=bool)
    if not starts.any():
        return values
    return text.mask(starts & ~text.str.match(SIGNED_NUMBER, na=False), "'" + text)


def _cells(values: pd.Series) -> Any:
    is_number = values.dtype.kind in "iuf"
    text = pa.table({"": values if is_number else values.astype(TEXT)})[""]
    text = pc.fill_null(text.cast(pa.large_string()), "").combine_chunks()
    if values.dtype.kind == "f":
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, _joined(text, ".0"), text)
    if is_number or not pc.any(is_quoted := pc.match_substring_regex(text, '[",\r\n]')).as_py():
        return text
    return pc.if_else(is_quoted, _joined('"', pc.replace_substring(text, '"', '""'), '"'), text)


def _joined(*parts: Any, between: str = "") -> Any:
    typed = (
        pa.scalar(x, pa.large_string()) if isinstance(x, str) else x for x in (*parts, between)
    )
    return pc.binary_join_element_wise(*typed)
