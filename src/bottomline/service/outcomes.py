"""Checking the outcomes that are posted to a service, and putting them as its store keeps them."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import orjson
import pandas as pd

from bottomline.data.frames import Name, check_no_missing, column, is_missing, name_rows
from bottomline.data.labels import are_known
from bottomline.data.spelling import with_names
from bottomline.deploy.decision_log import as_ids, as_text, as_times
from bottomline.deploy.scoring import ScoringRun
from bottomline.errors import InputError


def outcome_columns(run: ScoringRun, others: Collection[Name]) -> list[Name]:
    """Return the columns of an outcome that monitoring reads, with the id and the target first."""
    policy, columns = run.chosen.policy, run.rows.columns
    later = (policy.metadata.roles.time, *policy.problem.later_columns, *others)
    return [one for one in dict.fromkeys([columns.id, columns.target, *later]) if one is not None]


def outcome_lines(
    run: ScoringRun, names: Sequence[Name], rows: Sequence[dict[str, Any]]
) -> Iterator[tuple[str, float | str, str | None, bytes]]:
    """Yield each row's id, time, label and cells, or say what is wrong with one of them."""
    policy, columns = run.chosen.policy, run.rows.columns
    if columns.id is None:
        raise InputError("Outcomes are joined to decisions by id. Name its column in `data.id`.")
    table = with_names(pd.DataFrame(rows, dtype=object), names)
    check_no_missing(ids := column(table, columns.id, "An outcome"), "Give each outcome an id.")
    ids = pd.concat(
        [as_ids(ids[kind == ids.map(type)].infer_objects()) for kind in {*map(type, ids)}]
    )
    labels, given = policy.problem.labels, column(table, columns.target, "An outcome")
    codes = labels.recognize(given.infer_objects())
    if (odd := ~are_known(codes) & ~is_missing(given)).any():
        raise InputError(
            f"Column {columns.target!r} holds {given[odd].iloc[0]!r} in "
            f"{name_rows(table.index, odd)}, which is {labels.not_one}. Correct it, or send null "
            "if the outcome is not known yet."
        )
    table, time = table[[name for name in names if name in table]], policy.metadata.roles.time
    read = [name for name in table if name in (time, *policy.problem.known_after)]
    parsed = policy.schema.parser(read).parse(table[read].infer_objects())
    times = as_times(parsed.get(time), len(table))
    texts = [
        one if is_known else None
        for one, is_known in zip(as_text(codes, labels.decode), are_known(codes), strict=True)
    ]
    cells = table.where(table.notna(), None).assign(**{str(columns.id): ids}).to_dict("records")
    for at, text, own in zip(times.tolist(), texts, cells, strict=True):
        own[columns.target] = text
        yield own[columns.id], "" if math.isnan(at) else at, text, orjson.dumps(own)
