"""Finding the table in a file, and handing out its cells as they were typed."""

import csv
import datetime
import decimal
import hashlib
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from python_calamine import CalamineError, CalamineWorkbook

from bottomline.errors import InputError, hint, listing

DELIMITERS = ",;\t| "
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
MOST_ROWS_ABOVE_HEADER = 50
FEW_ROWS = 10
CELLS_A_CHUNK = 500_000
# A table to train on is held in memory, and so is any workbook.
MOST_COLUMNS, MOST_CELLS = 5_000, 200_000_000
MOST_BYTES, MOST_WORKBOOK_BYTES = 2 * 10**9, 10**8
# Follows the last line, to show whether a quote has swallowed it.
END = "\x1a\x1a"
BLANK = " \t\u00a0\x1a"
TOTAL = re.compile(r"(grand )?(totals?|sum)\b", re.IGNORECASE)

Row = Sequence[str]


@dataclass(frozen=True)
class TableFile:
    """Parquet, a workbook, or delimited text that may be compressed.

    The header is the first row with the most ``wanted`` names as cells, which also settles
    the delimiter or the sheet. ``key`` is the parameter that names the file. Rows are numbered
    from 0.
    """

    path: Path
    wanted: Collection[str]
    encoding: str = "utf-8-sig"
    sheet: str | None = None
    key: str = "data.path"

    def whole(self) -> pd.DataFrame:
        """Return all the rows, unless they are too many. ``attrs`` has the file's ``sha256``."""
        self._refuse_larger(MOST_BYTES, "Train on a sample of its rows.")
        chunks, cells = [], 0
        for chunk in self.chunks():
            cells = chunk.attrs.get("cells") or cells + chunk.size
            refuse_too_large(self.path.name, chunk.shape[1], cells)
            chunks.append(chunk)
        table = pd.concat(chunks)
        with self.path.open("rb") as file:
            table.attrs |= {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        return table

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the rows, a few at a time."""
        name, suffix, rows = self.path.name, self.path.suffix.lower(), 0
        if suffix in WORKBOOKS:
            self._refuse_larger(MOST_WORKBOOK_BYTES, "Save the sheet as CSV.")
        read = self._workbook if suffix in WORKBOOKS else self._text
        self._require_file()
        try:
            for chunk in self._parquet() if suffix == ".parquet" else read():
                if len(chunk):
                    yield chunk.set_axis(pd.RangeIndex(rows, rows := rows + len(chunk)))
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{name} is not text in the encoding {self.encoding}. Save it as UTF-8, or set "
                "`data.encoding`, for example to cp1252 or utf-16."
            ) from error
        except (OSError, EOFError, csv.Error, pa.ArrowInvalid, CalamineError) as error:
            raise InputError(f"{name} cannot be read: {error}. Export it again.") from error
        if not rows:
            raise InputError(f"{name} has a header but no rows. Export the table again.")

    def _require_file(self) -> None:
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}. Correct `{self.key}`.")

    def _refuse_larger(self, most: int, advice: str) -> None:
        self._require_file()
        if (size := self.path.stat().st_size) > most:
            raise InputError(
                f"{self.path.name} has {size / 1e6:,.0f} MB, and the limit is {most / 1e6:,.0f}. "
                + advice
            )

    def _parquet(self) -> Iterator[pd.DataFrame]:
        with pyarrow.parquet.ParquetFile(self.path) as file:
            names = file.schema_arrow.names
            refuse_repeated(self.path.name, names)
            for batch in file.iter_batches(CELLS_A_CHUNK // max(len(names), 1) + 1):
                chunk = batch.to_pandas()
                chunk = chunk.reset_index(drop=not any(chunk.index.names))
                chunk.attrs["cells"] = file.metadata.num_rows * len(names)
                yield chunk

    def _workbook(self) -> Iterator[pd.DataFrame]:
        with CalamineWorkbook.from_path(self.path) as book:
            names = book.sheet_names
            if self.sheet is not None and self.sheet not in names:
                raise InputError(
                    f"{self.path.name} has no sheet {self.sheet!r}. {hint(self.sheet, names)}"
                )
            sheets = {
                name: book.get_sheet_by_name(name).to_python()
                for name in (names if self.sheet is None else [self.sheet])
            }
        tops = {
            name: [[*map(_as_typed, row)] for row in rows[:MOST_ROWS_ABOVE_HEADER]]
            for name, rows in sheets.items()
        }
        found = {name: at for name, top in tops.items() if (at := self._header_in(top)) is not None}
        if len(found) > 1:
            raise InputError(
                f"In {self.path.name}, the sheets {listing(found)} each have such a table. "
                "Name one in `data.sheet`."
            )
        if not found:
            raise self._no_header(chain(*tops.values()))
        ((name, at),) = found.items()
        rows = ([*map(_as_typed, row)] for row in sheets[name][at + 1 :])
        yield from self._frames(tops[name][at], rows, point_is_usual=False, in_workbook=True)

    def _text(self) -> Iterator[pd.DataFrame]:
        unpack = fsspec.compression.compr[fsspec.utils.infer_compression(self.path.name)]
        with (
            self.path.open("rb") as file,
            io.TextIOWrapper(unpack(file, mode="rb"), self.encoding) as lines,
        ):
            top = [*islice(lines, 2 * MOST_ROWS_ABOVE_HEADER)]
            tried = {delimiter: _first_rows(top, delimiter) for delimiter in DELIMITERS}
            found = {one: at for one in tried if (at := self._header_in(tried[one])) is not None}
            if not found:
                raise self._no_header(chain(*(tried[one] for one in DELIMITERS if one != " ")))
            # A title has few cells, and a wrong delimiter leaves most of a header in one.
            delimiter = max(found, key=lambda one: (one != " ", len(tried[one][found[one]])))
            rows = _split(chain(top, lines, ["\n", END]), delimiter)
            header = next(islice(rows, found[delimiter], None))
            yield from self._frames(header, self._ended(rows), point_is_usual=delimiter == ",")

    def _header_in(self, rows: Sequence[Row]) -> int | None:
        """Return the header's place. A name alone on its line is a title, if any line has more."""
        names = [{cell.strip() for cell in row} - {""} for row in rows]
        fewest = min(2, max(map(len, names), default=0))
        found = [len(row.intersection(self.wanted)) * (len(row) >= fewest) for row in names]
        return found.index(max(found)) if any(found) else None

    def _no_header(self, rows: Iterable[Row]) -> InputError:
        widest = [cell.strip() for cell in max(rows, key=len, default=[])]
        if not any(widest):
            return InputError(f"{self.path.name} is empty. Export the table again.")
        name = next(iter(self.wanted))
        return InputError(f"{self.path.name} has no column {name!r}. {hint(name, widest)}")

    def _ended(self, rows: Iterator[Row]) -> Iterator[Row]:
        row: Row = []
        for row in rows:
            yield row
        if row != [END]:
            raise InputError(
                f"In {self.path.name} a quote is never closed, from {row[-1][:40]!r} on. Close it."
            )

    def _frames(self, header: Row, rows: Iterator[Row], **facts: bool) -> Iterator[pd.DataFrame]:
        """Yield the rows under a header as trimmed text, leaving out those that are empty.

        The ``facts`` go with them, for whoever gives the cells their types.
        """
        header = [title.strip() for title in header]
        refuse_repeated(self.path.name, [*filter(None, header)])
        width = max(place for place, title in enumerate(header) if title) + 1
        rows = (row for row in rows if "".join(row).strip(BLANK))
        gaps, count = 0, 0
        while batch := [*islice(rows, CELLS_A_CHUNK // width + 1)]:
            even = [row if len(row) == width else self._fitted(row, width) for row in batch]
            columns = (
                pd.Series(cells, dtype="str").str.strip() for cells in zip(*even, strict=True)
            )
            cells = pd.concat(columns, axis="columns").set_axis(header[:width], axis="columns")
            cells = self._named(cells.mask(cells == ""))
            cells.attrs = facts
            gaps, count = gaps + cells.isna().sum(), count + len(cells)
            yield cells
        if count and _is_total(cells.iloc[-1], gaps, count):
            raise InputError(
                f"The last row of {self.path.name} seems to be a total or a note. Remove it."
            )

    def _fitted(self, row: Row, width: int) -> Row:
        """Return a row of another width, if it only has empty cells to spare."""
        if len(row) > width and not "".join(row[width:]).strip():
            return row[:width]
        raise InputError(
            f"The header of {self.path.name} has {width} cells, but this line has {len(row)}: "
            f"{','.join(row)[:60]!r}. Remove it, or quote the cells that hold the delimiter."
        )

    def _named(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Drop the columns without a name, which must be empty or, if first, row numbers."""
        for place, (title, values) in enumerate(cells.items()):
            filled = values.dropna()
            if not title and len(filled) and (place or not filled.str.isdecimal().all()):
                raise InputError(
                    f"Column {place + 1} of {self.path.name} holds {filled.iloc[0]!r} but has no "
                    "name. Name it, or remove it."
                )
        return cells.loc[:, cells.columns != ""]


def refuse_repeated(source: str, names: Sequence[str]) -> None:
    """Stop if a table has two columns of one name."""
    if repeated := pd.Index(names)[pd.Index(names).duplicated()].unique().tolist():
        raise InputError(
            f"{source} has more than one column named {listing(repeated)}. Rename one."
        )


def refuse_too_large(source: str, columns: int, cells: int) -> None:
    """Stop if a table is too large to train on."""
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Export fewer."
        )
    if cells > MOST_CELLS:
        raise InputError(
            f"{source} has more than {MOST_CELLS:,} cells, which is the limit. Sample the commoner "
            "outcome down, and name a column of weights in `data.weight`."
        )


def _is_total(last: pd.Series, gaps: pd.Series, rows: int) -> bool:
    """Say whether the last row is called a total, or is mostly empty where no other row is."""
    alone = int((last.isna() & (gaps == 1)).sum())
    if alone and TOTAL.match(next(iter(last.dropna()), "")):
        return True
    return rows > FEW_ROWS and alone >= max(2, len(last) / 2)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _first_rows(lines: list[str], delimiter: str) -> list[Row]:
    try:
        return [*islice(_split(lines, delimiter), MOST_ROWS_ABOVE_HEADER)]
    except csv.Error:
        return []


def _as_typed(cell: Any) -> str:
    """Spell a workbook's cell so that it can be read only one way: 1.234 as 1234e-3."""
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        sign, digits, exponent = decimal.Decimal(repr(cell)).as_tuple()
        return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
