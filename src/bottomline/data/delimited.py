"""Splitting lines of delimited text into cells.

The csv module defines the result. Arrow is many times faster and releases the GIL, so it gets each
block of lines that it is known to split in the same way.
"""

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bottomline.data.layout import Block, Row, width_of

# With fewer lines, Arrow's cost for each column outweighs its speed.
MIN_LINES_PER_BLOCK = 200
# An irregular block is tried again in parts, so that one odd line slows only its neighbours.
PARTS = 16
# Arrow counts a block's bytes in 31 bits, and a character takes up to four.
MAX_CHARACTERS_PER_BLOCK = 2**28
# A block's last lines go to the csv module, as they may be the two that mark the file's end.
LAST_LINES = 2
# Only a quote that is never closed makes a longer cell.
MAX_CHARACTERS_PER_CELL = 10**8


def split(lines: Iterable[str], delimiter: str) -> Any:
    """Return a reader of rows, which takes no more of the lines than each row needs."""
    # The module has one limit for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS_PER_CELL))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def split_in_blocks(
    lines: Iterator[str], delimiter: str, header: Row, size: int
) -> Iterator[Row | Block]:
    """Yield the rows that ``split`` would, in blocks of up to ``size`` wherever they are regular.

    Lines must end in a line feed alone. A block gives an empty line as a row of empty cells.
    The last row always comes on its own.
    """
    while True:
        taken: list[str] = []
        try:
            taken.extend(islice(lines, size))
        except Exception as error:
            # A fault in an earlier line must be reported first.
            lines = _raising(error)
            taken = taken or [next(lines)]
        if not taken:
            return
        yield from _split_taken(taken, lines, delimiter, header)


def _split_taken(
    taken: list[str], rest: Iterator[str], delimiter: str, header: Row
) -> Iterator[Row | Block]:
    """Yield the rows that start in the ``taken`` lines. A quoted cell may end in the ``rest``."""
    count, smaller = len(taken), len(taken) // PARTS + 1
    while taken:
        by_csv = count = min(count, len(taken))
        if count >= MIN_LINES_PER_BLOCK:
            block = _as_block("".join(taken[: count - LAST_LINES]), delimiter, header)
            if block is not None:
                yield block
                del taken[: count - LAST_LINES]
                by_csv = LAST_LINES
            elif count > smaller:
                count = smaller
                continue
        source, spent = tee(chain(taken, rest))
        rows, done = split(source, delimiter), 0
        while done < by_csv:
            row, own = next(rows), [*islice(spent, rows.line_num - done)]
            if len(own) > 1:
                _check_quotes(own, delimiter, len(header))
            done = rows.line_num
            yield row
        del taken[:done]


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """Stop if a stray quote has made one row of lines that are each a row of their own."""
    are_rows = width > 1 and all(line.count(delimiter) >= width - 1 for line in lines)
    if are_rows and not _has_plain_quotes("".join(lines).encode(), delimiter):
        raise csv.Error(f"a stray quote joins {len(lines):,} lines, from {lines[0][:40]!r} on")


def _raising(error: Exception) -> Iterator[str]:
    yield from ()
    raise error


def _as_block(text: str, delimiter: str, header: Row) -> Block | None:
    """Return the cells of whole lines, or None unless each line fits the header or is empty."""
    # Unlike the csv module, Arrow splits at each of several spaces and drops a byte order mark.
    # A NUL is left to the csv module too, as text rarely has one and C code may stop at it.
    if delimiter == " " or "\0" in text or text.startswith("\ufeff"):
        return None
    if len(text) > MAX_CHARACTERS_PER_BLOCK:
        return None
    data, has_quotes = text.encode(), '"' in text
    if has_quotes and not _has_plain_quotes(data, delimiter):
        return None
    names = [*map(str, range(len(header)))]
    try:
        block = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    longest = [pc.max(pc.binary_length(cells)).as_py() for cells in block.columns]
    if max(longest) > csv.field_size_limit() or any(longest[width_of(header) :]):
        return None
    if " " in text and not has_quotes:
        return pa.table([pc.ascii_ltrim(cells, " ") for cells in block.columns], names)
    return block


def _has_plain_quotes(data: bytes, delimiter: str) -> bool:
    """Say whether each quoted cell ends at its closing quote, and no other starts with a space."""
    cell = f'(?:"(?:[^"]|"")*"|[^ "{delimiter}\n][^{delimiter}\n]*)?'
    pattern = f"^{cell}(?:[{delimiter}\n]{cell})*$"
    return bool(pc.match_substring_regex(pa.scalar(data, pa.large_binary()), pattern).as_py())
