"""A request's rows as a table, for those that need a parser."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any

import pandas as pd

from bottomline.data.frames import Name, check_no_missing
from bottomline.data.spelling import name_key
from bottomline.deploy.decision_log import as_ids
from bottomline.errors import InputError
from bottomline.features.related.features import RelatedTable
from bottomline.features.related.rows import RelatedRows

Row = dict[str, Any]


def table_of(
    rows: Sequence[Row], names: Collection[Name], required: Collection[Any]
) -> pd.DataFrame:
    """Return the rows' values under these names, however each row has spelled them."""
    table = pd.DataFrame(_named(rows, names, required), range(len(rows)), dtype=object)
    return pd.DataFrame({name: _typed(one) for name, one in table.items()}, table.index)


def _named(
    rows: Sequence[Row], names: Collection[Name], required: Collection[Any]
) -> list[dict[Name, Any]]:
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
    return named


def related_cells(
    rows: Sequence[Row], held: RelatedRows | None, table: RelatedTable | None
) -> dict[str, list[Any]]:
    """Return posted rows by column. If the policy reads the ``table``, each row must be whole."""
    names: list[Name] = [*dict.fromkeys(key for row in rows for key in row)]
    required: list[Name] = []
    if held and table:
        required = held.required_in(table.name)
        known = {name_key(one.name): one.name for one in table.columns}
        names = [*known.values(), *(one for one in names if name_key(one) not in known)]
    named = _named(rows, names, required)
    cells = {
        name: [row.get(name) for row in named]
        for name in names
        if any(name in row for row in named)
    }
    for name in (*table.key.columns, *(table.time.columns if table.time else ())) if table else ():
        if name in required:
            check_no_missing(pd.Series(cells[name], dtype=object, name=name), "Fill it in.")
    return {str(name): values for name, values in cells.items()}


def ids_of(cells: pd.Series) -> pd.Series:
    """Return ids as text, of which some may have come as numbers."""
    kinds = cells.map(type)
    return pd.concat([as_ids(cells[kinds == one].infer_objects()) for one in {*kinds}]).sort_index()


def _typed(cells: pd.Series) -> pd.Series:
    """Give a column a type of its own, unless floats would round a long whole number."""
    has_long = any(type(one) is int and abs(one) > 2**53 for one in cells)
    return cells if has_long and {*map(type, cells)} != {int} else cells.infer_objects()
