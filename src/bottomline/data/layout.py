"""Where the table is among the rows of a text file or a sheet: its header, and any footer."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bottomline.data.frames import Flags
from bottomline.data.numerals import CURRENCY
from bottomline.data.spelling import name_key

Row = Sequence[str]
# Many rows at once, with a column of text for each cell of the header.
Block: TypeAlias = pa.Table

MAX_ROWS_ABOVE_HEADER, MAX_FOOTER_ROWS = 50, 30
BLANK = " \t\u00a0\x1a"
TOTAL = re.compile(r"(?i:(grand |sub-?)?(totals?|sum|summe|gesamt|totaal|totale|average))\b")
NUMBER = re.compile(r"[-+]?\d+([.,]\d+|e-\d+)?")
WORD = re.compile(r"[^\W\d_]{2}")


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> int | None:
    """Return the place of the first row with the most ``wanted`` names as cells, if any has one.

    A name alone on its line is a title, if any line has more cells. If no name is wanted, it is
    the first row that is more than half as full as any.
    """
    names, keys = [{*map(name_key, row)} - {""} for row in rows], {*map(name_key, wanted)}
    most = max(map(len, names), default=0)
    if not keys:
        return next((place for place, row in enumerate(names) if len(row) > most / 2), None)
    fewest = min(2, most)
    found = [len(row & keys) * (len(row) >= fewest) for row in names]
    return found.index(max(found)) if any(found) else None


def looks_like_data(row: Row, rows: Sequence[Row]) -> bool:
    """Say whether a row cannot be a header, as its cells are numbers or recur in their columns."""
    cells = {place: cell.strip() for place, cell in enumerate(row) if cell.strip()}
    numeric = [place for place, cell in cells.items() if NUMBER.fullmatch(cell)]
    whole = [int(cells[place]) for place in numeric if cells[place].isdecimal()]
    if len(whole) == len(numeric) > 1 and all(b == a + 1 for a, b in pairwise(whole)):
        return False  # Years, or the numbers that pandas gives to columns without names.
    others = [one for one in rows if len(one) == len(row) and one != row]
    recurring = [at for at, cell in cells.items() if any(one[at].strip() == cell for one in others)]
    return bool(cells) and 2 * len({*numeric, *recurring}) > len(cells)


def width_of(header: Row) -> int:
    """Return the number of columns, up to the last one that has a name."""
    return max(place for place, title in enumerate(header) if title.strip()) + 1


def body(rows: Iterable[Row | Block], header: Row, footer: list[Row]) -> Iterator[Row | Block]:
    """Yield the rows of data. Totals and notes at the end go to ``footer`` instead.

    Empty rows are left out, and so is the header where joined files repeat it.
    """
    last: deque[Row] = deque()
    set_apart: deque[bool] = deque(maxlen=2 * MAX_FOOTER_ROWS)
    after_empty = False
    for row in _with_ends_as_rows(rows, header):
        if isinstance(row, pa.Table):
            yield from last
            last.clear()
            yield row
            continue
        if not "".join(row).strip(BLANK) or (row == header and len(row) > 1):
            after_empty = True
            continue
        last.append(row)
        set_apart.append(after_empty)
        after_empty = False
        if len(last) > 2 * MAX_FOOTER_ROWS:
            yield last.popleft()
    while len(last) > 1 and len(footer) < MAX_FOOTER_ROWS:
        row, is_apart = last.pop(), set_apart.pop()
        if not (_is_total(row, last) or _is_note(row, last, len(header), is_apart=is_apart)):
            last.append(row)
            break
        footer.insert(0, row)
    yield from last


def _with_ends_as_rows(rows: Iterable[Row | Block], header: Row) -> Iterator[Row | Block]:
    """Leave only data in each block, and follow it with all the rows that a footer depends on."""
    for one in rows:
        if not isinstance(one, pa.Table):
            yield one
            continue
        skipped = _in_every_column(one, lambda cells, _: pc.equal(pc.utf8_trim(cells, BLANK), ""))
        if len(header) > 1:
            skipped |= _in_every_column(one, lambda cells, place: pc.equal(cells, header[place]))
        kept, held = np.flatnonzero(~skipped), 2 * MAX_FOOTER_ROWS + 1
        end = int(kept[-held]) if len(kept) > held else 0
        if end:
            start = one.slice(0, end)
            yield start.filter(~skipped[:end]) if skipped.any() else start
        columns = (cells.to_numpy() for cells in one.slice(end).columns)
        yield from map(list, zip(*columns, strict=True))


def _in_every_column(block: Block, test: Callable[[pa.ChunkedArray, int], Any]) -> Flags:
    """Mark the rows whose cells all pass a test. The first column usually rules out every row."""
    marked = np.ones(len(block), dtype=bool)
    for place, cells in enumerate(block.columns):
        marked &= test(cells, place).to_numpy()
        if not marked.any():
            break
    return marked


def _is_total(row: Row, above: Collection[Row]) -> bool:
    """Say whether a row has no word but one such as Total, which is no value of its column."""
    cells = [cell.strip() for cell in row]
    words = [at for at, cell in enumerate(cells) if WORD.search(re.sub(CURRENCY, "", cell))]
    if len(words) != 1 or not TOTAL.match(label := cells[at := words[0]]):
        return False
    if any(len(one) > at and one[at].strip() == label for one in above):
        return False
    return not all(cells) or (at == 0 and TOTAL.fullmatch(label.rstrip(": ")) is not None)


def _is_note(row: Row, above: Collection[Row], width: int, *, is_apart: bool) -> bool:
    """Say whether a row is a remark, and not a row of data that lacks most of its values."""
    at, text = next((at, cell.strip()) for at, cell in enumerate(row) if cell.strip(BLANK))
    others = [cell.strip() for cell in row[at + 1 :] if cell.strip()]
    is_short = len(row) < width
    if others and not is_short and 2 * (len(others) + 1) > width:
        return False
    if width == 1 or (any(map(NUMBER.fullmatch, others)) and not (is_apart or text.endswith(":"))):
        return False
    if not any(map(str.isdigit, text)) and (is_apart or (is_short and not others)):
        return True
    full = [one for one in above if len(one) == width and sum(map(bool, one)) > 1 and at < width]
    usual = max((len(one[at].split()) for one in full), default=1)
    is_prose = len(text.split()) > usual + (usual > 1 or bool(others)) or ": " in f"{text} "
    return is_prose and WORD.search(text) is not None
