"""What ``bottomline init`` proposes for related tables: what each joins, by which key and time."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import NEARLY_ALL, ColumnSchema, kind_of
from bottomline.data.frames import identities
from bottomline.data.roles import FEW_ENTITIES
from bottomline.data.schema import Schema
from bottomline.data.spelling import name_key
from bottomline.errors import InputError
from bottomline.starter.proposals import NAMED_AS_ENTITY, NAMED_AS_KEY

# Two columns may be one key if this share of the values of one of them is in the other.
MIN_SHARED = 0.3
# A table in which this share of the keys is repeated holds events. A few repeats are a mistake.
REPEATED = 0.05
ROWS_FOR_TYPES = 20_000
NAMED_AS_BIRTH = re.compile(r"(?i)birth|born|dob|sign.?up|since")


class Sample(NamedTuple):
    """A ``share`` of a table's rows. The smaller that is, the fewer of its keys meet or repeat."""

    rows: pd.DataFrame
    share: float = 1.0


class _Join(NamedTuple):
    """A way to join a table. The better of two is the greater."""

    rank: tuple[Any, ...]
    table: str
    parent: str | None
    theirs: str
    own: str


def table_name(path: Path) -> str:
    """Return a name for the table in a file or a folder."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", path.resolve().name.partition(".")[0]))
    return name if name[:1].isalpha() else f"table_{name}"


def propose_related(main: Sample, tables: Mapping[str, Sample]) -> dict[str, dict[str, Any]]:
    """Return each table's settings. Those that can join the ``main`` one do so."""
    every: dict[str | None, Sample] = {None: main} | dict(tables)
    names = Counter(_letters(name) for one in every.values() for name in one.rows)
    shared = {name for name, count in names.items() if count > 1}
    keys = {name: _keys_in(one.rows, shared) for name, one in every.items()}
    found: dict[str, dict[str, Any]] = {}
    while waiting := [name for name in tables if name not in found]:
        joins = [
            one
            for name in waiting
            for parent in (None, *found)
            for one in _joins(keys, name, parent, min(every[name].share, every[parent].share))
        ]
        if not joins:
            raise InputError(
                f"The key of {waiting[0]!r} was not found. Give it the name that it has in the "
                "other table, or leave the table out and declare it in `data.related` yourself."
            )
        best = max(joins, key=lambda one: one.rank)
        found[best.table] = _settings(best, tables[best.table], found.get(best.parent or "", {}))
    return found


def _keys_in(table: pd.DataFrame, shared: set[str]) -> dict[str, pd.Index]:
    """Return the distinct values of each column that may be a key, named by their kind."""
    kinds = {name: _kind(values) for name, values in table.items()}
    return {
        name: pd.Index(np.setdiff1d(identities(table[name]), np.uint64(0)), name=kind)
        for name, kind in kinds.items()
        if kind == "text"
        or (kind == "number" and _letters(name) in shared)
        or (kind != "date" and _is_named_as_id(name))
    }


def _is_named_as_id(name: str) -> bool:
    return bool(NAMED_AS_KEY.search(name) or NAMED_AS_ENTITY.search(name))


def _kind(values: pd.Series) -> str:
    """Return the kind of a column's values, or "few" if it has no more than a category has."""
    some = values.iloc[:: len(values) // ROWS_FOR_TYPES + 1]
    return ColumnSchema.infer("", some).kind if some.nunique() > FEW_ENTITIES else "few"


def _joins(
    keys: Mapping[str | None, dict[str, pd.Index]], name: str, parent: str | None, share: float
) -> Iterator[_Join]:
    for theirs, asked in keys[parent].items():
        for own, known in keys[name].items():
            is_same = _letters(own) == _letters(theirs)
            is_named = _letters(own) == "id" and _letters(theirs).startswith(_letters(name)[:-1])
            is_named |= _letters(theirs) == "id" != _letters(own) and parent is None
            shared = asked.isin(known).sum() / max(min(len(asked), len(known)), 1)
            # Serial numbers overlap by chance, but codes do not.
            is_likely = is_same or is_named or asked.name == known.name == "text"
            if is_likely and shared >= MIN_SHARED * share:
                is_id = _is_named_as_id(own) or known.name == "text"
                rank = (
                    parent is None and (is_id or shared > NEARLY_ALL),
                    is_id,
                    is_same and _letters(own) != "id",
                    len(asked),
                    shared,
                )
                yield _Join(rank, name, parent, theirs, own)


def _settings(join: _Join, table: Sample, of_parent: Mapping[str, Any]) -> dict[str, Any]:
    cells, share = table
    some = cells.iloc[:: len(cells) // ROWS_FOR_TYPES + 1]
    rows, time = Schema.infer(some, unused=some.columns)[1], None
    if cells[join.own].dropna().duplicated().mean() >= REPEATED * share:
        dates = [one for one in rows if kind_of(rows[one]) == "date" and rows[one].notna().any()]
        # Of an event's dates, the later ones are filled in afterwards.
        time = min(
            dates,
            key=lambda one: (bool(NAMED_AS_BIRTH.search(one)), rows[one].median()),
            default=of_parent.get("time"),
        )
    ids = [one for one in rows if NAMED_AS_KEY.search(one) and kind_of(rows[one]) == "number"]
    settings = {
        "on": join.own if name_key(join.own) == name_key(join.theirs) else {join.theirs: join.own},
        "parent": join.parent,
        "time": time,
        "text": [one for one in ids if one != join.own],
    }
    return {key: one for key, one in settings.items() if one}


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
