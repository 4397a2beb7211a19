"""The rows that are in more than one of a related table's files."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.confirmed import read_confirmed, trusted
from bottomline.data.frames import Flags, Positions, as_names, hashes_of, identities, numbers
from bottomline.data.parsing import Parser
from bottomline.data.related import Related
from bottomline.data.schema import Schema
from bottomline.data.spelling import with_names
from bottomline.errors import InputError, RowError

ROWS_FOR_FORMATS = 10_000
# Numbers of this size are ids, which a float may not tell apart.
LONG = 2**50


class Overlap:
    """Finds the rows that an earlier file has too, given a sample and each file's number of rows.

    Exports write one value in many ways, such as 17.0 for 17, so the values are compared. A column
    that comes from a subfolder's name, as ``attrs["folders"]`` says, may only name the export.
    """

    def __init__(
        self, sample: pd.DataFrame, sizes: Mapping[Any, int], declared: Related | None
    ) -> None:
        named, self._doubted = [*sample.attrs.get("folders", ())], []
        if declared:
            own = {*declared.key, declared.time, *trusted(read_confirmed(declared.confirmed))}
            named = [one for one in named if one not in own]
            self._doubted = [one for one in named if one not in as_names(declared.ignore)]
        sample = sample.iloc[:: len(sample) // ROWS_FOR_FORMATS + 1].drop(columns=named)
        self._schema = Schema.infer(sample, unused=sample.columns)[0]
        self._ends = np.cumsum([*sizes.values()])
        self._folders = pd.Index([PurePosixPath(str(one)).parent for one in sizes]).factorize()[0]

    def hashes(self, cells: pd.DataFrame) -> Positions:
        """Return a number for each row, which is never 0."""
        cells, hashes = with_names(cells, self._schema.columns), np.zeros(len(cells), np.uint64)
        for name, one in self._schema.columns.items():
            hashes = pd.util.hash_array(hashes + _hashed(one, cells[name]))
        return hashes.view(np.int64) | 1

    def copies(self, hashes: Positions, rows: Positions) -> Flags:
        """Mark the copies among some rows, which are in order and include all with their hashes."""
        files = self._ends.searchsorted(rows, "right")
        if self._doubted and _are_copies(hashes, self._folders[files]).any():
            raise InputError(
                f"Some rows differ only in {self._doubted[0]!r}, which comes from the subfolders' "
                "names. If that names the export, list it in `ignore`, and such rows count once. "
                "If they are different events, list it in `confirmed`."
            )
        return _are_copies(hashes, files)


def united(
    whole: pd.DataFrame, sizes: Mapping[Any, int], declared: Related | None = None
) -> pd.DataFrame:
    """Drop the rows that an earlier file has too."""
    if len(sizes) < 2:
        return whole
    overlap = Overlap(whole, sizes, declared)
    return whole[~overlap.copies(overlap.hashes(whole), np.arange(len(whole)))]


def _are_copies(hashes: Positions, parts: Positions) -> Flags:
    """Mark the rows that are in an earlier part too. Each of a part's own equal rows counts."""
    copies, recurs = np.zeros(len(hashes), bool), pd.Index(hashes).duplicated(keep=False)
    rows = pd.DataFrame({"hash": hashes[recurs], "part": parts[recurs]})
    rows["repeat"] = rows.groupby(["part", "hash"], sort=False).cumcount()
    copies[recurs] = rows.duplicated(["hash", "repeat"])
    return copies


def _hashed(schema: ColumnSchema, cells: pd.Series) -> Any:
    """Hash the values, and the text of any cell that cannot be read or would be rounded."""
    if schema.kind not in ("number", "boolean", "date") or (schema.scale or 0) > LONG:
        return identities(cells)
    try:
        values = Parser([schema]).parse(cells.to_frame())[schema.name]
    except InputError as error:
        odd = cells.index.isin(error.rows if isinstance(error, RowError) else ())
        if not odd.any():
            return identities(cells)
        return np.where(odd, identities(cells), _hashed(schema, cells.mask(odd)))
    known = values.dt.as_unit("us") if values.dtype.kind == "M" else pd.Series(numbers(values))
    return hashes_of(known) * values.notna().to_numpy()
