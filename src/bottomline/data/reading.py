"""Reading the table in a file, and handing out its cells as they were typed."""

import csv
import datetime
import hashlib
import io
import logging
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, chain, filterfalse, islice
from pathlib import Path, PurePath
from typing import Any

import fsspec
import pandas as pd
from charset_normalizer import from_bytes
from python_calamine import CalamineWorkbook

from bottomline.data import parquet
from bottomline.data.chunking import text_chunks
from bottomline.data.delimited import split, split_in_blocks
from bottomline.data.layout import (
    MAX_ROWS_ABOVE_HEADER,
    Block,
    Row,
    body,
    find_header,
    looks_like_data,
    width_of,
)
from bottomline.data.numerals import exact_spelling, from_exact_spelling
from bottomline.data.spelling import with_names
from bottomline.errors import InputError, hint, listing

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t| "
# What Excel and most other programs write. Among all code pages, cp1252 is rarely the one chosen.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
PARQUET = {".parquet", ".pq"}
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
OTHER_FORMATS = ".arff .json .jsonl .ndjson .xml .html .pdf .feather .arrow .orc .avro .dta .xpt "
OTHER_FORMATS += ".sav .rds .rdata .mat .npy .npz .h5 .pkl .pickle .db .sqlite .tar .tgz .7z .rar"
READABLE = "delimited text such as CSV, Parquet, an Excel or ODS workbook, or SAS's .sas7bdat"
FEW_ROWS = 10
CELLS_PER_CHUNK, BYTES_PER_BLOCK = 1_000_000, 2**16
# The limits of a table that is held in memory. Any workbook is.
MAX_COLUMNS, MAX_CELLS = 5_000, 200_000_000
MAX_BYTES, MAX_WORKBOOK_BYTES = 2 * 10**9, 10**8
FEWER = "Export fewer rows or columns."
# Follows the last line, to show whether a quote has swallowed it.
END = "\x1a\x1a"


class NoRowsError(InputError):
    """A file is empty, or has only a header."""


@dataclass(frozen=True)
class TableFile:
    """Parquet, a SAS file, a workbook, or delimited text that may be compressed.

    The header is the first row with the most ``wanted`` names as cells, which also settles
    the delimiter or the sheet. Text is in ``encoding``, or else in one of ``ENCODINGS``. ``key`` is
    the parameter that names the file. Rows are numbered from 0.
    """

    path: Path
    wanted: Collection[str]
    encoding: str | None = None
    sheet: str | None = None
    key: str = "data.path"

    def whole(self, advice: str = FEWER) -> pd.DataFrame:
        """Return all the rows, unless they are too many. ``attrs`` has the file's ``sha256``."""
        with self._reading():
            self._check_unpacked_size(advice)
        chunks, cells = [], 0
        for chunk in self.sound_chunks(CELLS_PER_CHUNK):
            check_size(self.path.name, chunk.shape[1], cells := cells + chunk.size, advice)
            chunks.append(chunk)
        table = pd.concat(chunks)
        with self.path.open("rb") as file:
            table.attrs |= {"sha256": hashlib.file_digest(file, "sha256").hexdigest()}
        return table

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the rows, a few at a time.

        ``attrs["malformed"]`` says, by row, what is wrong with any line of the wrong length.
        """
        return self._chunks(CELLS_PER_CHUNK)

    def sound_chunks(self, cells: int) -> Iterator[pd.DataFrame]:
        """Yield about so many cells at a time, and stop at a line of the wrong length."""
        for chunk in self._chunks(cells):
            for problem in chunk.attrs.get("malformed", {}).values():
                raise InputError(
                    f"In {self.path.name}, {problem}. Remove that line, or quote the cells that "
                    "hold the delimiter."
                )
            yield chunk

    def count_rows(self, enough: float) -> int:
        """Count the rows, or the lines of text until they are ``enough``. A workbook has few."""
        with self._reading():
            if self._suffix in PARQUET:
                with parquet.open_file(self.path) as file:
                    return int(file.metadata.num_rows)
            if self._suffix == ".sas7bdat":
                with self._sas_reader() as reader:
                    return int(reader.row_count)
            if self._suffix in WORKBOOKS:
                return 0
            lines = 0
            with self._unpacked() as file:
                blocks = iter(partial(file.read, BYTES_PER_BLOCK), b"")
                for block in islice(blocks, MAX_BYTES // BYTES_PER_BLOCK):
                    if (lines := lines + block.count(b"\n")) > enough:
                        break
            return lines

    def has_rows(self) -> bool:
        """Say whether there is a first row, without reading the others."""
        try:
            next(self._chunks(1))
        except NoRowsError:
            return False
        return True

    @property
    def _suffix(self) -> str:
        return self.path.suffix.lower()

    def _chunks(self, cells: int) -> Iterator[pd.DataFrame]:
        readers = dict.fromkeys(PARQUET, self._parquet) | dict.fromkeys(WORKBOOKS, self._workbook)
        read, rows = (readers | {".sas7bdat": self._sas}).get(self._suffix, self._text), 0
        with self._reading():
            for chunk in read(cells):
                if len(chunk):
                    chunk.index = pd.RangeIndex(rows, rows := rows + len(chunk))
                    yield with_names(chunk, self.wanted)
        if not rows:
            raise NoRowsError(f"{self.path.name} has a header but no rows. Export the table again.")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Check that this is a file to read, and name it in whatever a library then raises."""
        name = self.path.name
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name one file in `{self.key}`.")
        if not self.path.is_file():
            raise InputError(f"There is no file {self.path}. Correct `{self.key}`.")
        self._check_format(name)
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # No reader keeps to one class of error for a damaged file.
            cause = str(error).rstrip(".") or type(error).__name__
            raise InputError(f"{name} cannot be read: {cause}. Export it again.") from error

    def _check_format(self, name: str) -> None:
        packed = fsspec.utils.infer_compression(name.lower())
        suffix = PurePath(PurePath(name).stem if packed else name).suffix.lower()
        if suffix in OTHER_FORMATS.split():
            raise InputError(f"Bottomline does not read {suffix} files. Save {name} as {READABLE}.")
        if packed and suffix in {*WORKBOOKS, *PARQUET, ".sas7bdat"}:
            raise InputError(f"Only text is read compressed. Unpack {self.path.name}.")

    def _check_unpacked_size(self, advice: str) -> None:
        if any(size > MAX_BYTES for size in accumulate(self._unpacked_sizes(advice))):
            raise InputError(
                f"{self.path.name} holds more than {MAX_BYTES / 1e6:,.0f} MB of data, which is the "
                f"limit. {advice}"
            )

    def _unpacked_sizes(self, advice: str) -> Iterator[int]:
        """Yield the size of each part of the contents, keeping none of them in memory."""
        if self._suffix in PARQUET:
            with parquet.open_file(self.path) as file:
                columns = len(file.schema_arrow.names)
                check_size(self.path.name, columns, columns * file.metadata.num_rows, advice)
                yield from parquet.unpacked_sizes(file)
        elif self._suffix == ".sas7bdat":
            with self._sas_reader() as reader:
                yield reader.row_length * reader.row_count
        elif self._suffix in {".zip", *WORKBOOKS} and zipfile.is_zipfile(self.path):
            with zipfile.ZipFile(self.path) as archive:
                yield from (member.file_size for member in archive.infolist())
        elif fsspec.utils.infer_compression(self.path.name.lower()):
            with self._unpacked() as file:  # gzip's own count wraps at 4 GB, and is per member.
                yield from map(len, iter(partial(file.read, BYTES_PER_BLOCK), b""))
        else:
            yield self.path.stat().st_size

    def _parquet(self, cells: int) -> Iterator[pd.DataFrame]:
        with parquet.open_file(self.path) as file:
            names = file.schema_arrow.names
            check_unique_names(self.path.name, names)
            yield from parquet.frames(file, cells // max(len(names), 1) + 1)

    def _sas_reader(self) -> Any:
        return pd.read_sas(self.path, encoding=self.encoding or "infer", iterator=True)

    def _sas(self, cells: int) -> Iterator[pd.DataFrame]:
        with self._sas_reader() as reader:
            check_unique_names(self.path.name, reader.column_names)
            while len(chunk := reader.read(cells // len(reader.column_names) + 1)):
                yield chunk

    def _workbook(self, cells: int) -> Iterator[pd.DataFrame]:
        if (size := self.path.stat().st_size) > MAX_WORKBOOK_BYTES:
            raise InputError(
                f"{self.path.name} has {size / 1e6:,.0f} MB, and the limit is "
                f"{MAX_WORKBOOK_BYTES / 1e6:,.0f}. Save the sheet as CSV."
            )
        self._check_unpacked_size("Save the sheet as CSV.")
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
            name: [[*map(_as_typed, row)] for row in rows[:MAX_ROWS_ABOVE_HEADER]]
            for name, rows in sheets.items()
        }
        places = {name: find_header(top, self.wanted) for name, top in tops.items()}
        found = {name: at for name, at in places.items() if at is not None}
        if len(found) > 1:
            raise InputError(
                f"In {self.path.name}, the sheets {listing(found)} each have such a table. "
                "Name one in `data.sheet`."
            )
        if not found:
            raise self._no_header(tops.values())
        ((name, at),) = found.items()
        self._require_header(tops[name], at)
        rows = ([*map(_as_typed, row)] for row in sheets[name][at + 1 :])
        yield from self._frames(tops[name][at], rows, cells, delimiter=None, in_workbook=True)

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        if self._suffix != ".zip":
            packed = fsspec.utils.infer_compression(self.path.name.lower())
            local, path = fsspec.filesystem("file"), str(self.path.absolute())
            with fsspec.core.OpenFile(local, path, compression=packed) as file:
                yield file
            return
        with zipfile.ZipFile(self.path) as archive:
            # macOS adds hidden files of its own.
            paths = (one for one in archive.namelist() if not one.endswith("/"))
            names = [one for one in paths if not PurePath(one).name.startswith(".")]
            if len(names) != 1:
                raise InputError(
                    f"{self.path.name} holds {len(names)} files: {listing(names)}. "
                    "Unpack it, and name one file that has all the rows."
                )
            self._check_format(f"{names[0]}.zip")
            try:
                member = archive.open(names[0])
            except RuntimeError as error:  # A password, or a method such as Windows' Deflate64.
                raise InputError(f"{self.path.name} cannot be read: {error}. Unpack it.") from error
            with member:
                yield member

    def _chosen_encoding(self) -> str:
        """Have the library choose from the first line beyond ASCII, as a file has no size limit."""
        with self._unpacked() as file, io.BufferedReader(file) as lines:
            line = next(filterfalse(bytes.isascii, lines), b"")
        line += b"\0" * (-len(line) % 4)  # A line feed takes up to four bytes.
        # With no text to score it goes by what decodes. Its scores take UTF-8's ÉTÉ for cp1252.
        if match := from_bytes(line, chunk_size=0, cp_isolation=ENCODINGS).best():
            return match.encoding
        raise UnicodeError

    @contextmanager
    def _lines(self) -> Iterator[io.TextIOWrapper]:
        try:
            encoding = self.encoding or self._chosen_encoding()
            with self._unpacked() as file, io.TextIOWrapper(file, encoding) as lines:
                yield lines
        except (UnicodeError, LookupError) as error:
            raise InputError(
                f"{self.path.name} is not text in {self.encoding or 'UTF-8, UTF-16 or cp1252'} "
                "throughout. If it is text, name its encoding in `data.encoding`. Otherwise save "
                f"it as {READABLE}."
            ) from error

    def _text(self, cells: int) -> Iterator[pd.DataFrame]:
        with self._lines() as lines:
            top = [next(lines, "").removeprefix("\ufeff")]
            top += islice(lines, 2 * MAX_ROWS_ABOVE_HEADER)
            tried = {delimiter: _first_rows(top, delimiter) for delimiter in DELIMITERS}
            places = {one: find_header(rows, self.wanted) for one, rows in tried.items()}
            if not (found := {one: at for one, at in places.items() if at is not None}):
                raise self._no_header(tried[one] for one in DELIMITERS if one != " ")
            # A title has few cells, and a wrong delimiter leaves most of a header in one.
            delimiter = max(found, key=lambda one: (one != " ", len(tried[one][found[one]])))
            self._require_header(tried[delimiter], found[delimiter])
            rest = chain(top, lines, ["\n", END])
            header = next(islice(split(rest, delimiter), found[delimiter], None))
            rows = split_in_blocks(rest, delimiter, header, cells // len(header) + 1)
            facts = {"delimiter": delimiter, "encoding": lines.encoding}
            yield from self._frames(header, self._ended(rows), cells, **facts)

    def _require_header(self, rows: Sequence[Row], at: int) -> None:
        if looks_like_data(rows[at], rows):
            raise InputError(
                f"The header is missing from {self.path.name}: it has only values, such as "
                f"{listing(rows[at], 4)}. Add a first row that names the columns."
            )

    def _no_header(self, tables: Iterable[Sequence[Row]]) -> InputError:
        rows = max(tables, key=lambda table: max(map(len, table), default=0), default=[])
        widest = max(rows, key=len, default=[])
        if not "".join(widest).strip() and len(rows) < MAX_ROWS_ABOVE_HEADER:
            return NoRowsError(f"{self.path.name} is empty. Export the table again.")
        self._require_header(rows, rows.index(widest))
        name = next(iter(self.wanted))
        advice = (
            hint(name, map(str.strip, widest)) if widest else "Remove the empty lines above it."
        )
        return InputError(f"{self.path.name} has no column {name!r}. {advice}")

    def _ended(self, rows: Iterator[Row | Block]) -> Iterator[Row | Block]:
        row: Row = []
        for row in rows:
            yield row
        if row != [END]:
            raise InputError(
                f"In {self.path.name} a quote is never closed, from {row[-1][:40]!r} on. Close it."
            )

    def _frames(
        self, header: Row, rows: Iterator[Row | Block], size: int, **facts: Any
    ) -> Iterator[pd.DataFrame]:
        """Yield the rows under a header as text, ``size`` cells at a time, with their ``facts``."""
        footer: list[Row] = []
        rows, header = body(rows, header, footer), [title.strip() for title in header]
        check_unique_names(self.path.name, [*filter(None, header)])
        width, missing, count = width_of(header), 0, 0
        for typed, malformed in text_chunks(rows, header[:width], size // width + 1):
            cells = self._named(typed)
            missing, count = missing + cells.isna().sum(), count + len(cells)
            cells.attrs = facts | {"malformed": malformed}
            yield cells
        if count and not malformed and _is_unnamed_total(cells.iloc[-1], missing, count):
            raise InputError(
                f"The last row of {self.path.name} seems to be a total. Remove it, or write "
                "Total in its first cell."
            )
        if footer:
            lines = (" ".join(map(from_exact_spelling, filter(None, row)))[:60] for row in footer)
            logger.info("Left out the footer of %s: %s.", self.path.name, listing(lines, 3))

    def _named(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Drop the columns without a name, which must be empty or, if first, row numbers."""
        for place in (place for place, title in enumerate(cells.columns) if not title):
            filled = cells.iloc[:, place].dropna()
            if len(filled) and (place or not filled.str.isdecimal().all()):
                raise InputError(
                    f"Column {place + 1} of {self.path.name} holds {filled.iloc[0]!r} but has no "
                    "name. Name it, or remove it."
                )
        return cells.loc[:, cells.columns != ""]


def check_unique_names(source: str, names: Sequence[str]) -> None:
    """Stop if a table has two columns of one name."""
    if repeated := listing(pd.Index(names)[pd.Index(names).duplicated()].unique().tolist()):
        raise InputError(f"{source} has more than one column named {repeated}. Rename one.")


def check_size(source: str, columns: int, cells: int, advice: str = FEWER) -> None:
    """Stop if a table is too large to hold in memory."""
    if columns > MAX_COLUMNS:
        raise InputError(
            f"{source} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer."
        )
    if cells > MAX_CELLS:
        raise InputError(
            f"{source} has more than {MAX_CELLS:,} cells, which is the limit in memory. {advice}"
        )


def _is_unnamed_total(last: pd.Series, missing: pd.Series, rows: int) -> bool:
    """Say whether the last row is mostly empty where no other row is, from its first cell on."""
    alone = last.isna() & (missing == 1)
    return bool(rows > FEW_ROWS and alone.iloc[0] and alone.sum() >= max(2, len(last) / 2))


def _first_rows(lines: list[str], delimiter: str) -> list[Row]:
    try:
        return [*islice(split(lines, delimiter), MAX_ROWS_ABOVE_HEADER)]
    except csv.Error:
        return []


def _as_typed(cell: Any) -> str:
    """Spell a workbook's cell so that it can be read in only one way."""
    if isinstance(cell, float):
        return exact_spelling(cell)
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
