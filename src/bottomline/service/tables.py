"""A request's rows as a table, for those that need a parser."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from bottomline.data.frames import Name
from bottomline.data.spelling import name_key
from bottomline.deploy.decision_log import as_ids
from bottomline.errors import InputError

Row = dict[str, Any]


def table_of(
    rows: Sequence[Row], names: Collection[Name], required: Collection[Any]
) -> pd.DataFrame:
    """Return the rows' values under these names, however each row has spelled them."""
    spelled, named = {name_key(name): name for name in names}, []
    exact = {str(name): name for name in names}
    for place, row in enumerate(rows):
        found = {spelled.get(name_key(key)): one for key, one in row.items() if key not in exact}
        found |= {exact[key]: one for key, one in row.items() if key in exact}
        for name in (name for name in required if name not in found):
            spare = [key for key in row if name_key(key) not in spelled]
            close = get_close_matches(str(name), spare, 1, 0.7)
            advice = (
                f"Rename {close[0]!r}." if close else "Add it, as null if its value is missing."
            )
            raise InputError(f"The column {name!r} is not in row {place}. {advice}")
        named.append({name: one for name, one in found.items() if name is not None})
    table = pd.DataFrame(named, range(len(rows)), dtype=object)
    return pd.DataFrame({name: _typed(one) for name, one in table.items()}, table.index)


def ids_of(cells: pd.Series) -> pd.Series:
    """Return ids as text, of which some may have come as numbers."""
    kinds = cells.map(type)
    return pd.concat([as_ids(cells[kinds == one].infer_objects()) for one in {*kinds}]).sort_index()


def _typed(cells: pd.Series) -> pd.Series:
    """Give a column a type of its own, unless floats would round a long whole number."""
    has_long = any(type(one) is int and abs(one) > 2**53 for one in cells)
    return cells if has_long and {*map(type, cells)} != {int} else cells.infer_objects()
