"""One policy, as a worker holds it to decide requests: with its history and its daily budgets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, Kind
from bottomline.data.dataset import checked_weights
from bottomline.data.frames import Name, check_no_missing
from bottomline.data.plain_rows import PlainRows, amounts_in
from bottomline.data.scalars import NeedsParserError, takes_truths
from bottomline.decisions.exploration import Exploration
from bottomline.decisions.in_order import InOrder
from bottomline.deploy.chunks import ChunkScorer
from bottomline.deploy.decision_log import as_ids
from bottomline.deploy.history import ProjectHistory, with_posted
from bottomline.deploy.related import HeldTables, posted_table
from bottomline.deploy.request_store import RequestStore
from bottomline.deploy.scoring import ScoringRun
from bottomline.deploy.served_runs import DECIDED, LINES, ROWS, decided_cells, joined_cells
from bottomline.errors import InputError, hint
from bottomline.policy import inputs
from bottomline.policy.deciding import DecideOptions
from bottomline.policy.dicts import DictReader
from bottomline.policy.history import PastRows
from bottomline.policy.policy import allocation_of, decider_of, reader_of
from bottomline.service.budgets import DailyBudget
from bottomline.service.tables import Row, ids_of, related_cells, table_of

USED_UP = "the budget is used up"
AS_JSON = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY


class Progress(NamedTuple):
    """A policy's history and related tables, and the store's last batch and outcome in those."""

    past: PastRows | None
    batch: int = 0
    outcome: int = 0
    tables: HeldTables | None = None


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
        allocation = allocation_of(policy, run.batch.budget, run.batch.per, in_order=True)
        exploration = Exploration.of(run.explore, run.seed, policy.objective)
        self.options = DecideOptions(
            allocation, exploration, replace(rows.reasons, budget_words=USED_UP)
        )
        self._budget = (
            DailyBudget(allocation, policy.problem, run)
            if isinstance(allocation, InOrder)
            else None
        )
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
        self._compared = [*self.required, policy.metadata.roles.time, rows.columns.weight]
        self._compared += allocation.budget.columns if allocation else []
        self.reads_log = bool(allocation or policy.predictor.features.history)
        self._has_undated_budget = allocation is not None and allocation.budget.time is None

    def load_history(self, store: RequestStore) -> None:
        """Read all that the project has stored of the entities' past, and any related tables."""
        run, batch = self.run, store.last_logged()
        if self.policy.predictor.features.related:
            tables = HeldTables.read(self.policy, run.related, store.related(), run.max_pause)
            self.progress = Progress(None, tables=tables)
        if self.policy.predictor.features.history:
            parts = run.chosen.version, run.promoter.registry, run.log, run.max_pause
            past, self._outcomes_since = ProjectHistory(self.policy, *parts).stored()
            self.progress = self.progress._replace(past=past, batch=batch)
            self.catch_up(store)

    def catch_up(self, store: RequestStore) -> None:
        """Add what other workers have decided, and whatever has been posted since."""
        past, batch, outcome, tables = self.progress
        if tables:
            tables = tables.with_posts(store.related(tables.last_post))
            self.progress = self.progress._replace(tables=tables)
        if past is None:
            return
        last = store.last_outcome()  # An outcome comes after its row, so this is read first.
        posted = store.outcomes(outcome, self._outcomes_since) if last > outcome else []
        if found := store.cells(batch):
            batches, batch = [orjson.loads(cells) for _, cells in found], found[-1][0]
            past = self._with_batches(past, batches)
        self.progress = Progress(with_posted(past, posted), batch, last, tables)

    def add_related(self, name: str, rows: Sequence[Row], store: RequestStore) -> None:
        """Store rows of a related table, unless the policy reads that and cannot read them."""
        if name not in self.run.related:
            advice = hint(name, self.run.related) if self.run.related else "Declare it first."
            raise InputError(f"There is no table {name[:100]!r} in `data.related`. {advice}")
        if not rows:
            return
        held = self.progress.tables
        table = held.rows.features.table.get(name) if held else None
        cells = orjson.dumps(related_cells(rows, held.rows if held else None, table))
        number = store.add_related(name, held.versions.get(name, "") if held else "", cells)
        if held and table:
            added = held.rows.adding_to(table, posted_table(cells))
            self.progress = self.progress._replace(
                tables=replace(held, rows=added, last_post=number)
            )

    def answer_plain(self, rows: Sequence[Row], store: RequestStore, new: list[Row]) -> list[bytes]:
        """Answer rows of any number of requests, or raise ``NeedsParserError``.

        The lines of those that had no answer yet are added to ``new``.
        """
        parsed, id = self._dicts.parse(rows), self.run.rows.columns.id
        if self.run.rows.compute or (id is not None and None in parsed.cells.get(id, [None])):
            raise NeedsParserError
        return self._answers(parsed, store, new)

    def answer(self, rows: Sequence[Row], store: RequestStore, new: list[Row]) -> list[bytes]:
        """Answer one request's rows, or say what is wrong with one of them."""
        id, columns = self.run.rows.columns.id, self.policy.schema.columns
        cells = table_of(rows, self.scorer.wanted, [*[id] * (id is not None), *self.required])
        (chunk,) = self.scorer.parse([cells], 0)
        for error in chunk.errors:
            raise error
        parsed = chunk.rows[[name for name in chunk.rows if name in self._stored(chunk.rows)]]
        time = [one for one in parsed if one == self.policy.metadata.roles.time]
        self.policy.schema.parser(time).parse(parsed[time])  # The log needs it, if no model does.
        for name in (one for one in parsed if one in cells and one in columns):
            if bool in map(type, cells[name].tolist()) and not takes_truths(columns[name]):
                raise InputError(f"Column {name!r} holds true or false. Send a number.")
        if chunk.ids is not None:
            check_no_missing(ids := ids_of(chunk.ids), "Give each row an id.")
            parsed = (
                parsed if id in self.required else parsed.assign(**{str(id): ids[parsed.index]})
            )
        answers = dict(zip(parsed.index, self._answers(parsed, store, new), strict=True))
        blank = dict.fromkeys(self.answer_keys()) if len(answers) < len(rows) else {}
        return [
            answers.get(place) or orjson.dumps(blank | {"status": status, "policy": self.name})
            for place, status in chunk.statuses.items()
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
        if clock := self.policy.predictor.features.clock:
            last = metadata.training.last_time or 0
            row[clock.time] = pd.Timestamp(round(last), unit="s") if clock.is_dated else last
        tables = self.progress.tables.rows.allowing(np.inf) if self.progress.tables else None
        policy = replace(self.policy, _past=past and past.allowing(np.inf), _tables=tables)
        policy = replace(policy, schema=replace(policy.schema, filter=()))
        with suppress(Exception):  # The row need not make sense.
            policy.decide_one(row, reasons=self.options.reasons.count)

    def _answers(self, parsed: Any, store: RequestStore, new: list[Row]) -> list[bytes]:
        """Give a row that has come before the answer that it had, and decide the others."""
        if not len(parsed) or (id := self.run.rows.columns.id) is None:
            return self._decide(parsed, [], store, new) if len(parsed) else []
        cells = _as_lists(parsed)
        ids = [str(one).removesuffix(".0") for one in cells[id]]
        compared = {str(name): cells[name] for name in self._compared if name in cells}
        if self._has_undated_budget:
            compared["(day)"] = [date.today()] * len(ids)
        each = zip(*compared.values(), strict=True)
        rows = [orjson.dumps(dict(zip(compared, one, strict=True)), _as_text) for one in each]
        earlier: dict[str, list[tuple[bytes, bytes | int]]] = {}
        for one, row, answer in store.answers(ids):
            earlier.setdefault(one, []).append((row, answer))
        found: list[bytes | int] = []
        places: list[int] = []
        for place, (one, row) in enumerate(zip(ids, rows, strict=True)):
            alike = one in earlier and [then for old, then in earlier[one] if _are_alike(old, row)]
            found.append(alike[0] if alike else len(places))
            if not alike:
                earlier.setdefault(one, []).append((row, len(places)))
                places.append(place)
        own = parsed if len(places) == len(ids) else parsed.take(places)
        keys = [(ids[place], rows[place]) for place in places]
        answers = self._decide(own, keys, store, new) if places else []
        return [answers[one] if isinstance(one, int) else one for one in found]

    def _decide(
        self, parsed: Any, keys: Sequence[tuple[str, bytes]], store: RequestStore, new: list[Row]
    ) -> list[bytes]:
        decider, options, columns = self._decider, self.options, self.run.rows.columns
        if columns.weight is not None and columns.weight in parsed:
            checked_weights(amounts_in(parsed, columns.weight, ""), parsed.index)
        rows = tables.rows.joined(parsed) if (tables := self.progress.tables) else parsed
        rows = past.joined(rows) if (past := self.progress.past) else rows
        groups: dict[str, Any] = {}
        ids = as_ids(parsed[columns.id]) if options.exploration and columns.id is not None else None
        batch = decider.batch(decider.predict(rows), options, parsed, ids, columns.group)
        if self._budget:
            batch, groups = self._budget.with_rest(batch, parsed, store)
        decisions = decider.decide(batch, decider.with_chosen(batch, options))
        last = {"status": inputs.DECIDED} if self.run.rows.filter else {}
        last["policy"] = self.name or ""
        lines = [line | last for line in decider.dicts(decisions, self.run.rows.interval)]
        past, decided = past and past.adding_parsed(parsed), decided_cells(decisions)
        stored, answers = {ROWS: _as_lists(rows), LINES: groups}, [*map(orjson.dumps, lines)]
        if self._budget:
            decided |= self._budget.record(batch, decisions, groups, store)
        cells = orjson.dumps(stored | {DECIDED: decided}, _as_text, AS_JSON)
        by_id = ((*key, answer) for key, answer in zip(keys, answers, strict=False))
        number = store.add(self._setup, len(lines), cells, by_id)
        self.progress = self.progress._replace(past=past, batch=number)
        new += lines
        return answers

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


def _are_alike(first: bytes, second: bytes) -> bool:
    """Say whether two rows agree in the columns that both have, as policies may read others."""
    one, other = orjson.loads(first), orjson.loads(second)
    return all(one[name] == other[name] for name in one.keys() & other.keys())


def _as_text(value: Any) -> str:
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _as_lists(rows: Any) -> dict[Name, Any]:
    if isinstance(rows, PlainRows):
        return rows.cells
    return {
        name: one.astype(object).where(one.notna(), None).tolist() for name, one in rows.items()
    }
