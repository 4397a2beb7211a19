"""Checking the outcomes that are posted to a service, and putting them as its store keeps them."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from bottomline.data.frames import (
    Flags,
    Name,
    check_no_missing,
    is_missing,
    name_rows,
    numbers,
)
from bottomline.data.labels import are_known, index_of
from bottomline.deploy.decision_log import NOT_KNOWN_YET, as_text, as_times, as_typed
from bottomline.deploy.scoring import ScoringRun
from bottomline.errors import InputError, listing
from bottomline.service.tables import Row, ids_of, table_of


def outcome_columns(run: ScoringRun, action: Name) -> list[Name]:
    """Return the columns of an outcome that monitoring reads, such as the ``action`` taken."""
    policy, columns = run.chosen.policy, run.rows.columns
    later = (policy.metadata.roles.time, *policy.problem.later_columns, action)
    return [one for one in dict.fromkeys([columns.id, columns.target, *later]) if one is not None]


def outcome_lines(
    run: ScoringRun, action: Name, rows: Sequence[Row]
) -> Iterator[tuple[str, float | str, str | None, dict[Any, Any]]]:
    """Yield each row's id, time, label and cells, or say what is wrong with one of them."""
    policy, columns, labels = run.chosen.policy, run.rows.columns, run.chosen.policy.problem.labels
    if columns.id is None:
        raise InputError("Outcomes are joined to decisions by id. Name its column in `data.id`.")
    table = table_of(rows, outcome_columns(run, action), [columns.id, columns.target])
    check_no_missing(ids := ids_of(table[columns.id]), "Give each outcome an id.")
    given, time = table[columns.target], policy.metadata.roles.time
    is_open = is_missing(given) | as_typed(given).str.lower().isin(NOT_KNOWN_YET).to_numpy()
    is_known = are_known(codes := labels.recognize(given))
    _refuse(given, ~is_known & ~is_open, f"{labels.not_one}. Send null if it is not known yet")
    if action in table and (actions := policy.problem.actions):
        are_odd = [index_of(one, actions) is None for one in as_typed(table[action]).fillna("")]
        _refuse(
            table[action],
            are_odd & ~is_missing(table[action]),
            f"no action. Choose from {listing(actions)}",
        )
    for name in {columns.duration, None if policy.problem.actions else action}.intersection(table):
        _refuse(table[name], (numbers(table[name]) < 0) & (name != action), "negative. Give an age")
    read = [name for name in table if name in (time, *policy.problem.known_after)]
    parsed = policy.schema.parser(read).parse(table[read])
    times, texts = as_times(parsed.get(time), len(table)).tolist(), as_text(codes, labels.decode)
    table = table.assign(**parsed, **{str(columns.id): ids})
    if time in table and table[time].dtype.kind == "M":
        table[time] = table[time].dt.strftime("%Y-%m-%dT%H:%M:%S")
    for place, cells in enumerate(json.loads(table.to_json(orient="records", double_precision=15))):
        text, at = texts[place] if is_known[place] else None, times[place]
        own = {name: one for name, one in cells.items() if one is not None} | {
            str(columns.target): text
        }
        yield ids[place], "" if math.isnan(at) else at, text, own


def _refuse(cells: pd.Series, odd: Flags, problem: str) -> None:
    if odd.any():
        value, rows = cells[odd].tolist()[0], name_rows(cells.index, odd)
        raise InputError(f"Column {cells.name!r} holds {value!r} in {rows}, which is {problem}.")
