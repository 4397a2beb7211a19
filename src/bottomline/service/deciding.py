"""One policy, as a worker holds it to decide requests: with its history and its daily budgets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, Kind
from bottomline.data.dataset import checked_weights
from bottomline.data.frames import Name, check_no_missing
from bottomline.data.plain_rows import PlainRows, amounts_in
from bottomline.data.scalars import NeedsParserError
from bottomline.decisions.exploration import Exploration
from bottomline.deploy.chunks import ChunkScorer
from bottomline.deploy.decision_log import as_ids
from bottomline.deploy.history import ProjectHistory, with_posted
from bottomline.deploy.request_store import RequestStore
from bottomline.deploy.scoring import ScoringRun
from bottomline.deploy.served_runs import DECIDED, LINES, ROWS, decided_cells, joined_cells
from bottomline.policy import inputs
from bottomline.policy.deciding import DecideOptions
from bottomline.policy.dicts import DictReader
from bottomline.policy.history import PastRows
from bottomline.policy.policy import allocation_of, decider_of, reader_of
from bottomline.service.budgets import DailyBudget

Row = dict[str, Any]
AS_JSON = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


class Progress(NamedTuple):
    """A policy's history, with the last batch and the last outcome of the store that it has."""

    past: PastRows | None
    batch: int = 0
    outcome: int = 0


class LivePolicy:
    """Decides requests as a scoring ``run`` would. The store gets its ``setup`` with each batch.

    It also stores the columns ``for_shadows``, which other policies read.
    """

    def __init__(
        self, run: ScoringRun, setup: dict[str, Any], for_shadows: Sequence[Name] = ()
    ) -> None:
        self.run, self.policy, self.name = run, run.chosen.policy, run.chosen.name
        policy, rows, self._setup = (
            self.policy,
            run.rows,
            orjson.dumps(setup, str, AS_JSON).decode(),
        )
        self._reader, self._decider = reader_of(policy), decider_of(policy)
        allocation = allocation_of(policy, run.batch.budget, run.batch.per, is_strict=False)
        exploration = Exploration.of(run.explore, run.seed, policy.objective)
        self.options = DecideOptions(allocation, exploration, rows.reasons)
        self._budget = allocation and DailyBudget(allocation.budget, policy.problem, run)
        self.scorer = ChunkScorer(
            policy, replace(rows, trained_on={*rows.trained_on, *for_shadows}), self.options
        )
        # A request never brings its own outcome.
        self._later = {rows.columns.target, *policy.problem.later_columns}
        self.columns = [*map(self._schema_of, sorted(self.scorer.wanted - self._later, key=str))]
        self._dicts = DictReader(self._reader, rows.filter, self.columns)
        self.required = [
            one for one in self._reader.columns(rows.filter) if one not in rows.computed
        ]
        self.progress, self._outcomes_since = Progress(None), 0.0
        self._kept: set[Name] | None = None
        self.reads_log = bool(allocation or policy.predictor.features.history)
        self.has_undated_budget = allocation is not None and allocation.budget.time is None

    def load_history(self, store: RequestStore) -> None:
        """Read all that the project has stored of the entities' past."""
        run, batch = self.run, store.last_logged()
        if self.policy.predictor.features.history:
            parts = run.chosen.version, run.promoter.registry, run.log, run.max_pause
            past, self._outcomes_since = ProjectHistory(self.policy, *parts).stored()
            self.progress = Progress(past, batch)
            self.catch_up(store)

    def catch_up(self, store: RequestStore) -> None:
        """Add to the history what other workers have decided, and any new outcomes."""
        past, batch, outcome = self.progress
        if past is None:
            return
        last = store.last_outcome()  # An outcome comes after its row, so this is read first.
        posted = store.outcomes(outcome, self._outcomes_since) if last > outcome else []
        if found := store.cells(batch):
            batches, batch = [orjson.loads(cells) for _, cells in found], found[-1][0]
            past = self._with_batches(past, batches)
        self.progress = Progress(with_posted(past, posted), batch, last)

    def decide_plain(
        self, rows: Sequence[Row], keys: Sequence[bytes], store: RequestStore
    ) -> list[Row]:
        """Decide rows of any number of requests, or raise ``NeedsParserError``."""
        parsed, id = self._dicts.parse(rows), self.run.rows.columns.id
        if self.run.rows.compute or (id is not None and None in parsed.cells.get(id, [None])):
            raise NeedsParserError
        return self._decide(parsed, keys, store)

    def decide(self, rows: dict[int, Row], keys: Sequence[bytes], store: RequestStore) -> list[Row]:
        """Decide one request's rows, given by their places in it, or say what is wrong with one."""
        cells = pd.DataFrame([*rows.values()], [*rows], dtype=object)
        cells = cells.apply(
            lambda one: one if one.hasnans and _has_long(one) else one.infer_objects()
        )
        (chunk,) = self.scorer.parse([cells], 0)
        for error in chunk.errors:
            raise error
        parsed = chunk.rows[[name for name in chunk.rows if name in self._stored(chunk.rows)]]
        time = [one for one in parsed if one == self.policy.metadata.roles.time]
        self.policy.schema.parser(time).parse(parsed[time])  # The log needs it, if no model does.
        if chunk.ids is not None:
            check_no_missing(ids := as_ids(chunk.ids), "Give each row an id.")
            is_read = ids.name in self.required
            parsed = parsed if is_read else parsed.assign(**{ids.name: ids[parsed.index]})
        own = [key for place, key in zip(rows, keys, strict=False) if place in parsed.index]
        lines = dict(zip(parsed.index, self._decide(parsed, own, store), strict=True))
        blank = dict.fromkeys(self.answer_keys())
        return [
            lines.get(place) or blank | {"status": chunk.statuses[place], "policy": self.name}
            for place in rows
        ]

    def answer_keys(self) -> list[str]:
        """Return the keys of an answer, in their order."""
        no_rows = pd.DataFrame(
            columns=[*self._reader.columns(), *self.policy.predictor.features.derived]
        )
        options = replace(self.options, allocation=None)
        batch = self._decider.batch(self._decider.predict(no_rows), options, no_rows, None, None)
        names = self._decider.columns(self._decider.decide(batch, options), self.run.rows.interval)
        return [*names, *["status"] * bool(self.run.rows.filter), "policy"]

    def warm_up(self) -> None:
        """Decide a made-up row and store nothing, so that no request waits for compiling."""
        metadata, columns, past = (
            self.policy.metadata,
            self.policy.schema.columns,
            self.progress.past,
        )
        row = {name: {"text": "0", "number": 1}.get(one.kind) for name, one in columns.items()}
        row |= metadata.references[0].values if metadata.references else {}
        if past:
            spec, last = past.history.features, metadata.training.last_time or 0
            row[spec.time] = pd.Timestamp(round(last), unit="s") if spec.is_dated else last
        policy = replace(self.policy, _past=past and replace(past, max_pause=np.inf))
        policy = replace(policy, schema=replace(policy.schema, filter=()))
        with suppress(Exception):  # The row need not make sense.
            policy.decide_one(row, reasons=self.options.reasons.count)

    def _decide(self, parsed: Any, keys: Sequence[bytes], store: RequestStore) -> list[Row]:
        if not len(parsed):
            return []
        decider, options, columns = self._decider, self.options, self.run.rows.columns
        if columns.weight is not None and columns.weight in parsed:
            checked_weights(amounts_in(parsed, columns.weight, ""), parsed.index)
        rows, used = past.joined(parsed) if (past := self.progress.past) else parsed, None
        ids = as_ids(parsed[columns.id]) if options.exploration and columns.id is not None else None
        batch = decider.batch(decider.predict(rows), options, parsed, ids, columns.group)
        if self._budget:
            batch, used = self._budget.with_rest(batch, parsed, store)
        decisions = decider.decide(batch, decider.with_chosen(batch, options))
        last = {"status": inputs.DECIDED} if self.run.rows.filter else {}
        last["policy"] = self.name or ""
        lines = [line | last for line in decider.dicts(decisions, self.run.rows.interval)]
        past = past and past.adding_parsed(parsed)
        cells = rows.cells if isinstance(rows, PlainRows) else _as_lists(rows)
        stored = {ROWS: cells, DECIDED: decided_cells(decisions), LINES: used or {}}
        answers = zip(keys, map(orjson.dumps, lines), strict=False)
        number = store.add(self._setup, len(lines), orjson.dumps(stored, str, AS_JSON), answers)
        if self._budget and used:
            self._budget.record(decisions, used, store)
        self.progress = self.progress._replace(past=past, batch=number)
        return lines

    def _stored(self, rows: pd.DataFrame) -> set[Name]:
        """Return the columns that the log needs. Feature nodes get more, which are not kept."""
        if self._kept is None and len(rows):
            scorer = self.scorer
            if self.run.rows.compute and self.run.rows.trained_on:
                scorer = scorer.with_inputs_logged(rows)
            plain = replace(scorer, options=replace(scorer.options, compute=None, computed=()))
            self._kept = (plain.wanted | {*scorer.options.computed}) - self._later
        return self._kept or {*rows}

    def _with_batches(self, past: PastRows, batches: list[dict[str, Any]]) -> PastRows:
        """Add stored rows, unless another policy decided them without a column that this needs."""
        spec = past.history.features
        batches = [one for one in batches if one[ROWS].keys() >= {*map(str, spec.columns)}]
        read = {str(name): name for name in (*spec.columns, past.id) if name is not None}
        own = [one | {ROWS: {k: v for k, v in one[ROWS].items() if k in read}} for one in batches]
        cells: Any = {read[name]: one for name, one in joined_cells(own, ROWS).items()}
        if not cells:
            return past
        kinds: dict[Name, Kind] = {}
        for name, values in cells.items():
            if name == spec.time and spec.is_dated:
                cells[name], kinds[name] = [*map(datetime.fromisoformat, values)], "date"
            elif str in map(type, values):
                cells[name], kinds[name] = (
                    [one if one is None else str(one) for one in values],
                    "text",
                )
        return past.adding_parsed(PlainRows(cells, kinds, len(cells[spec.time])))

    def _schema_of(self, name: Name) -> ColumnSchema:
        """Say how a column is read. Only a parser can tell the kind of one that is new."""
        columns = self.run.rows.columns
        if name in (columns.id, columns.group) and name not in self._reader.columns(
            self.run.rows.filter
        ):
            return ColumnSchema(name, "text")
        return self.policy.schema.columns.get(name) or ColumnSchema(name, "other")


def _has_long(cells: pd.Series) -> bool:
    """Say whether floats would round some whole number, as they do a long id."""
    return any(type(one) is int and abs(one) > 2**53 for one in cells)


def _as_lists(rows: pd.DataFrame) -> dict[Name, list[Any]]:
    return {
        name: one.astype(object).where(one.notna(), None).tolist() for name, one in rows.items()
    }
