"""A related table as a project stores it for one run."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.frames import TEXT, as_names
from bottomline.data.related import in_table
from bottomline.features.related.planning import schemas_of, times_in
from bottomline.features.related.reading import cells_from, parsed


def as_stored(
    name: str, cells: pd.DataFrame, columns: Columns, time: Mapping[str, Any] | None
) -> pd.DataFrame:
    """Parse a table once for all the nodes that read it. ``time`` describes the main table's.

    A column stays as it is if a policy must learn how it is written, to read later files.
    """
    related = columns.related[name]
    with in_table(name):
        cells = cells_from(cells, [*related.key, *as_names(related.time)])
        rows = cells.copy(deep=False)
        if time and related.time is not None and related.time in cells:
            is_dated = time["kind"] == "date"
            times = times_in(cells, related.time, time.get("zone"), columns, is_dated=is_dated)[1]
            rows[related.time] = times[related.time]
        others = [one for one in cells if one not in (*related.key, related.time)]
        numbers = [one for one in schemas_of(name, cells[others], columns) if one.kind == "number"]
        found, values = parsed(cells, numbers, columns.formats)
    for one in (one for one in found if one.format != "," and not one.unit):
        rows[one.name] = values[one.name]
    rows.attrs = {}
    mixed = [one for one in rows if pd.api.types.infer_dtype(rows[one]).startswith("mixed")]
    return rows.astype(dict.fromkeys(mixed, TEXT)).rename(columns=str).reset_index(drop=True)
