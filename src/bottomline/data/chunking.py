"""Gathering the rows of a text file or a sheet into frames of text, of a fixed number of rows."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bottomline.data.frames import TEXT
from bottomline.data.layout import Block, Row


def text_chunks(
    rows: Iterable[Row | Block], names: Row, size: int
) -> Iterator[tuple[pd.DataFrame, dict[int, str]]]:
    """Yield ``size`` rows at a time, and what is wrong with any line of the wrong length."""
    width, count = len(names), 0
    for batch in _batches(rows, size):
        parts: list[list[pa.Array]] = []
        malformed = {}
        for are_blocks, run in groupby(batch, lambda one: isinstance(one, pa.Table)):
            if are_blocks:
                block = pa.concat_tables(run)
                parts += [part.columns[:width] for part in block.to_batches()]
                count += len(block)
                continue
            fitted = [*run]
            for place, row in enumerate(fitted):
                if len(row) != width:
                    fitted[place] = [*row, *[""] * width][:width]
                    if len(row) < width or "".join(row[width:]).strip():
                        malformed[count + place] = (
                            f"the header has {width} cells, but this line has {len(row)}: "
                            f"{','.join(row)[:60]!r}"
                        )
            cells = pa.array([*chain(*zip(*fitted, strict=True))], pa.large_string())
            parts.append(_columns(cells, width))
            count += len(fitted)
        yield _as_frame(pa.concat_arrays(chain(*zip(*parts, strict=True))), names), malformed


def _batches(rows: Iterable[Row | Block], size: int) -> Iterator[list[Row | Block]]:
    """Yield lists that hold ``size`` rows in all, wherever the blocks happen to end."""
    batch: list[Row | Block] = []
    room = size
    for one in rows:
        if isinstance(one, pa.Table):
            while len(one) > room:
                yield [*batch, one.slice(0, room)]
                one, batch, room = one.slice(room), [], size
        batch.append(one)
        room -= len(one) if isinstance(one, pa.Table) else 1
        if not room:
            yield batch
            batch, room = [], size
    if batch:
        yield batch


def _as_frame(typed: pa.Array, names: Row) -> pd.DataFrame:
    """Return the cells trimmed. A lone dash keeps its spaces, as those make it mean zero."""
    if (text := _without_padding(typed)) is None:
        text = pc.utf8_trim_whitespace(typed)
        text = pc.if_else(pc.equal(text, "-"), typed, pc.if_else(pc.equal(text, ""), None, text))
    columns = (pd.array(one, dtype=TEXT) for one in _columns(text, len(names)))
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(names, axis="columns")


def _without_padding(typed: pa.Array) -> pa.Array | None:
    """Mark empty cells as missing, if all others start and end in visible ASCII, as is usual."""
    _, offsets, data = typed.buffers()
    edges = np.frombuffer(offsets, np.int64, len(typed) + 1)
    if not edges[-1]:
        return None
    # An empty cell's edges fall on its neighbours' ends.
    characters = np.frombuffer(data, np.uint8, edges[-1])
    for places in (edges, edges - 1):
        ends = characters.take(places, mode="clip")
        if ends.min() <= ord(" ") or ends.max() > ord("~"):
            return None
    is_filled = pa.py_buffer(np.packbits(edges[1:] > edges[:-1], bitorder="little"))
    return pa.Array.from_buffers(typed.type, len(typed), [is_filled, offsets, data])


def _columns(cells: pa.Array, width: int) -> list[pa.Array]:
    """Cut apart the cells of a table, which follow each other column by column."""
    rows = len(cells) // width
    return [cells.slice(start, rows) for start in range(0, len(cells), rows)]
