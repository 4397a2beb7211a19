"""Reading a table from a file, and working out where in the file the table is."""

import csv
import io
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bottomline.data.cells import Decimal, type_columns
from bottomline.errors import InputError, hint, listing

DELIMITERS = ",;\t| "
MOST_ROWS_ABOVE_HEADER = 50


def read_table(
    path: str | Path,
    target: str,
    *,
    encoding: str = "utf-8-sig",
    decimal: Decimal | None = None,
    text: Collection[str] = (),
    section: str = "data",
) -> pd.DataFrame:
    """Read Parquet, or delimited text that may be compressed. Rows are numbered from 0.

    The header is the first row that has ``target`` as a cell, which also settles the delimiter.
    Columns named in ``text`` are never read as numbers. ``section`` is that of the parameters
    which names the file. For new rows, which have no target, any column will do as ``target``.
    """
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Correct `{section}.path`.")
    if path.suffix.lower() in {".xls", ".xlsx"}:
        raise InputError(f"{path.name} is an Excel workbook. Save its sheet as CSV.")
    try:
        if path.suffix.lower() == ".parquet":
            return pd.read_parquet(path).reset_index(drop=True)
        unpack = fsspec.compression.compr[fsspec.utils.infer_compression(path.name)]
        with path.open("rb") as file, io.TextIOWrapper(unpack(file, mode="rb"), encoding) as lines:
            contents = lines.read()
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path.name} is not text in the encoding {encoding}. Save it as UTF-8, or set "
            "`data.encoding`, for example to cp1252 or utf-16."
        ) from error
    except (OSError, EOFError, pa.ArrowInvalid) as error:
        raise InputError(f"{path.name} cannot be read: {error}. Export it again.") from error
    delimiter, header, skip = _find_header(contents, target, path.name, section)
    cells = _cells(contents, delimiter, header, skip, path.name)
    if section != "data":
        text = [name for name in text if name in cells]
    return type_columns(cells, decimal, text, point_is_usual=delimiter == ",")


def _find_header(contents: str, target: str, name: str, section: str) -> tuple[str, list[str], int]:
    """Return the delimiter, the column names, and how many lines the header ends after."""
    widest: list[str] = []
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(contents[:1_000_000]), delimiter=delimiter)
        try:
            for row in islice(reader, MOST_ROWS_ABOVE_HEADER):
                names = [cell.strip() for cell in row]
                if target in names and sum(map(bool, names)) > 1:
                    return delimiter, names, reader.line_num
                if len(names) > len(widest) and (delimiter != " " or len(widest) < 2):
                    widest = names
        except csv.Error:
            continue  # With the wrong delimiter, a quote can swallow the rest of the file.
    if not any(widest):
        raise InputError(f"{name} is empty. Export the table again.")
    wanted = f"`data.target` is {target!r}" if section == "data" else f"The policy needs {target!r}"
    raise InputError(f"{wanted}, but {name} has no such column. {hint(target, widest)}")


def _cells(contents: str, delimiter: str, header: list[str], skip: int, name: str) -> pd.DataFrame:
    """Return the rows under the header as trimmed text, without empty rows or unnamed columns."""
    named = [title for title in header if title]
    if repeated := sorted({title for title in named if named.count(title) > 1}):
        raise InputError(f"{name} has more than one column named {listing(repeated)}. Rename one.")
    places = [str(place) for place in range(len(header))]
    body = "".join(contents.split("\n", skip)[skip:]).encode()
    ragged: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(delimiter + " \t\x1a"):
            ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        io.BytesIO(body + b"\n"),
        pyarrow.csv.ReadOptions(column_names=places, use_threads=False, block_size=2**26),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=True, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, pa.string())),
    )
    if ragged:
        row = ragged[0]
        raise InputError(
            f"The header of {name} has {len(header)} cells, but this line has "
            f"{row.actual_columns}: {row.text[:60]!r}. Remove it, or quote the cells that hold "
            f"{delimiter!r}."
        )
    cells = table.to_pandas().set_axis(header, axis="columns")[named]
    cells = cells.apply(lambda values: values.str.strip()) if len(cells) else cells
    cells = cells.mask(cells == "").dropna(how="all").reset_index(drop=True)
    if cells.empty:
        raise InputError(f"{name} has a header but no rows. Export the table again.")
    return cells
