"""Making runs of the decision log out of the requests that a service has answered.

A line of the log takes far longer to work out than a decision. So the service stores only the
parsed row and what it got, and the same policy later works out the rest.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, date, datetime
from itertools import groupby
from types import NoneType
from typing import Any, cast

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Name
from bottomline.decisions.budget import group_keys
from bottomline.decisions.exploration import Explored
from bottomline.deploy.batch import BatchOptions
from bottomline.deploy.chunks import ChunkScorer
from bottomline.deploy.decision_log import DecisionLog, LoggedRun
from bottomline.deploy.history import store_rows
from bottomline.deploy.registry import RUN_NAME
from bottomline.deploy.request_store import REPEATS_FOR, RequestStore, StoredBatch
from bottomline.deploy.scoring import ScoringRun
from bottomline.deploy.shadows import Beside, shadowing
from bottomline.deploy.totals import BatchTotals, for_the_log
from bottomline.errors import InputError
from bottomline.features.history import OVERDUE
from bottomline.policy.deciding import BY_RULE, Batch, DecideOptions, Decider, Decisions

# What these runs give as their source.
SOURCE = "requests"
# The keys of a stored batch: the rows by column, what they got, and any further columns of the log.
ROWS, DECIDED, LINES = "rows", "decided", "lines"
# Among what they got: what their group had left of each total of a budget, and what exploring used.
LEFT, EXPLORING = "left", "exploring"
MAX_ROWS_PER_RUN = 200_000

# Gives the scoring run, without any rows, that a stored setup describes.
RunOf = Callable[[dict[str, Any]], ScoringRun]


def decided_cells(decisions: Decisions) -> dict[str, list[Any]]:
    """Return what it takes to log some decisions as they were made."""
    _, actions, drawn, _, decided_by = decisions
    arrays = drawn._asdict() if drawn else {"actions": actions}
    arrays |= {} if decided_by is None else {"decided_by": decided_by}
    return {name: one.tolist() for name, one in arrays.items()}


def joined_cells(batches: Sequence[dict[str, Any]], key: str) -> dict[str, list[Any]]:
    """Return one part of some stored batches as one table. A column that one lacks is empty."""
    names = dict.fromkeys(name for one in batches for name in one[key])
    sizes = [len(one[DECIDED]["actions"]) for one in batches]
    pairs = [*zip(batches, sizes, strict=True)]
    return {
        name: [cell for one, size in pairs for cell in one[key].get(name, [None] * size)]
        for name in names
    }


def log_requests(log: DecisionLog, run_of: RunOf) -> int:
    """Add every stored decision to the log that it does not have yet, and return their number.

    If that is killed at any point, the next call still logs each decision once.
    """
    if not log.has_requests:
        return 0
    with log.folder.lock(), log.open_requests() as store:
        batches, runs = store.unlogged(), dict[str, ScoringRun]()
        for part in _parts(batches):
            first, numbers = part[0], [one.number for one in part]
            name = first.run or _free_name(log, first.at)
            store.assign(numbers, name, is_logged=False)
            if not (logged := LoggedRun(log.folder / f"{name}.json")).file.exists():
                logged.remove()
                runs[first.setup] = runs.get(first.setup) or run_of(json.loads(first.setup))
                _write(runs[first.setup], name, store, numbers)
            store.assign(numbers, name, is_logged=True)
        store.forget(time.time() - REPEATS_FOR)
    return sum(one.size for one in batches)


def posted_outcomes(log: DecisionLog, id: Name) -> dict[str, pd.DataFrame]:
    """Return any outcomes that were posted to a service, as monitoring takes its tables.

    If an id was decided only once, all that was posted for it is of one row, with a time or not.
    """
    if not log.has_requests:
        return {}
    with log.open_requests() as store:
        posted = [*map(json.loads, store.outcome_cells())]
    logged = [run.lines("id", "time") for run in log.runs() if posted and not run.is_shadow]
    ids = pd.concat(logged).drop_duplicates()["id"] if logged else pd.Series([])
    recurring, rows = {*ids[ids.duplicated()]}, dict[Any, Any]()
    for place, one in enumerate(posted):
        key = place if one.get(str(id)) in recurring else one.get(str(id))
        rows[key] = rows.get(key, {}) | one
    return {"the posted outcomes": pd.DataFrame([*rows.values()])} if rows else {}


def _parts(batches: list[StoredBatch]) -> Iterator[list[StoredBatch]]:
    """Yield the batches of each run, which have one setup and one day on this machine's clock."""

    def key(one: StoredBatch) -> tuple[str, str, date]:
        return one.run or "~", one.setup, date.fromtimestamp(one.at)

    for _, alike in groupby(sorted(batches, key=key), key):
        own = [*alike]
        ends = np.cumsum([one.size for one in own]) // MAX_ROWS_PER_RUN
        for _, pairs in groupby(zip(ends, own, strict=True), lambda pair: pair[0]):
            yield [one for _, one in pairs]


def _free_name(log: DecisionLog, at: float) -> str:
    while (
        log.folder / f"{(name := datetime.fromtimestamp(at, UTC).strftime(RUN_NAME))}.json"
    ).exists():
        at += 0.001
    return name


def _write(run: ScoringRun, name: str, store: RequestStore, numbers: list[int]) -> None:
    policy, wanted = run.chosen.policy, {*numbers}
    found = store.cells(numbers[0] - 1, numbers[-1])
    batches = [json.loads(cells) for number, cells in found if number in wanted]
    cells, decided, lines = (joined_cells(batches, key) for key in (ROWS, DECIDED, LINES))
    derived = [*policy.predictor.features.derived, OVERDUE]
    features = {one: _typed(cells.pop(str(one))) for one in derived if one in cells}
    table = pd.DataFrame(_by_name(cells, [*policy.schema.columns]))
    for one in (
        one for one in policy.schema.columns.values() if one.kind == "date" and one.name in table
    ):
        table[one.name] = pd.to_datetime(table[one.name], format="ISO8601", errors="coerce")
    table = table.fillna({run.rows.columns.weight: 1})
    options, record = replace(run.rows, filter=()), policy.metadata.run
    if options.trained_on and (computed := record and record.rows.get("features")):
        inputs = {*table}.difference(computed["columns"])  # Those of the feature nodes, too.
        options = replace(options, trained_on=inputs - {options.columns.id})
    scorer, totals = ChunkScorer(policy, options, BY_RULE), BatchTotals(policy)
    chunk = next(scorer.parse([table], 0))  # It is too late to refuse the rows as a whole.
    if chunk.errors:
        raise InputError(f"The requests of {name} cannot be logged, as {chunk.errors[0].status}.")
    keys = {key: np.array(one, np.uint64) for key, one in lines.items()}
    table, batch_options = _for_shadows(table, run.batch, [*keys.values()], decided)

    def as_answered(_: Decider, batch: Batch, __: DecideOptions) -> Decisions:
        arrays = {k: np.array(one) for k, one in decided.items() if k not in (LEFT, EXPLORING)}
        decided_by = arrays.pop("decided_by", None)
        drawn = Explored(**arrays) if "preferred" in arrays else None
        return Decisions(batch.prediction, arrays["actions"], drawn, {}, decided_by)

    scored = scorer.decide(
        chunk.with_features(pd.DataFrame(features, table.index), []), as_answered
    )
    totals.add(scored)
    table = table.assign(**{"(run)": f"{store.name} {name}"})  # No other table is the same one.
    digest = run.reader.digest(run.reader.tables(table)[0])
    facts = {"source": SOURCE, "run": name, "store": store.name, "is_live": True, "shadow_of": None}
    facts |= {"input": digest[:16], "scored_before": None, "tables": [(SOURCE, digest)]}
    facts |= run.settings | for_the_log(totals.figures())
    with ExitStack() as stack:
        entry = stack.enter_context(run.log.adding(name, policy))
        entry.add(scored.log.assign(**keys, table=np.int32(0)))
        has_history = policy.predictor.features.history is not None
        beside = Beside(name, run.chosen.name, has_history, table, batch_options)
        stack.enter_context(shadowing(run.shadows, beside, run.log))
        if has_history:
            are_overdue = OVERDUE in features
            facts |= store_rows(policy, run.log, name, [scorer.for_history(chunk)], are_overdue)
        entry.finish(facts)


def _for_shadows(
    table: pd.DataFrame, options: BatchOptions, keys: list[Any], decided: dict[str, Any]
) -> tuple[pd.DataFrame, BatchOptions]:
    """Give shadows the budget that the live policy's own decisions had, to use in order."""
    if not keys:
        return table, options
    groups = pd.factorize(group_keys(keys, len(table)))[0]
    left, exploring = (pd.DataFrame(decided[key]).groupby(groups) for key in (LEFT, EXPLORING))
    totals = (
        (left.transform("first") - exploring.transform("sum")).clip(lower=0).add_prefix("_left_")
    )
    given = options.budget
    budget = dict(zip(given, totals, strict=True)) if isinstance(given, dict) else totals.columns[0]
    own = options._replace(budget=budget, per=["_group"], in_order=True)
    return table.join(totals).assign(_group=groups), own


def _typed(values: list[Any]) -> Any:
    """Return a stored feature, which is a look-up's category or else a number."""
    return pd.array(values, TEXT) if str in map(type, values) else np.array(values, float)


def _by_name(cells: dict[str, list[Any]], names: list[Name]) -> dict[Name, Any]:
    """Give columns their own names again, and one type for all of their numbers."""
    own, table = {str(name): name for name in names}, {}
    for name, values in cells.items():
        types, typed = {*map(type, values)}, cast("Any", values)
        if types == {int, NoneType} and max(abs(one or 0) for one in values) < 2**63:
            typed = pd.array(values, "Int64")  # Long ids keep their digits.
        elif (
            types <= {int, float, bool, NoneType}
            and not types.isdisjoint([int, float])
            and types != {int}
        ):
            typed = np.array(values, np.float64)
        table[own.get(name, name)] = typed
    return table
