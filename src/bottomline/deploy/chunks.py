"""Parsing and deciding one chunk of a batch. Every row gets a line with a status."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.columns import Columns
from bottomline.data.dataset import Dataset, checked_weights
from bottomline.data.frames import (
    TEXT,
    Codes,
    Floats,
    Name,
    Positions,
    amounts,
    check_not_rounded,
    column,
    is_missing,
)
from bottomline.data.labels import are_known
from bottomline.data.maturity import export_time
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.decisions.budget import DAY, Keys
from bottomline.decisions.exploration import Exploration
from bottomline.decisions.exploration_limits import Requests
from bottomline.decisions.predictions.numeric import INTERVAL
from bottomline.deploy.decision_log import (
    NOT_KNOWN_YET,
    as_ids,
    as_times,
    as_typed,
)
from bottomline.deploy.history import history_rows
from bottomline.deploy.log_lines import cell_lines, explored_lines, log_lines
from bottomline.deploy.sold_out import Capping
from bottomline.deploy.spending import Spending
from bottomline.errors import InputError, RowError
from bottomline.policy.deciding import DECIDED_BY, Batch, DecideOptions, Decider
from bottomline.policy.explain.reasons import Reasons
from bottomline.policy.inputs import DECIDED, ERROR, filter_statuses, on_usable_rows, with_statuses
from bottomline.policy.policy import Policy, decider_of, reader_of

# A row's place in a batch is its number, plus its table's number times this.
ROWS_PER_TABLE = 2**40
ROWS_PROBED = 100

Step = Callable[[Decider, Batch, DecideOptions], Any]


@dataclass(frozen=True)
class RowOptions:
    """The columns that a batch may have besides the policy's, and how its rows are decided.

    ``compute`` makes the ``computed`` columns from the others, once those are parsed. Ids come out
    as text, unless ``typed_ids`` says that every table has a type for them. If there are
    ``trained_on`` columns, the run logs those and any other that ``compute`` reads.
    """

    columns: Columns = field(default_factory=Columns)
    typed_ids: bool = False
    filter: Sequence[str] = ()
    reasons: Reasons = field(default_factory=Reasons)
    interval: float = INTERVAL
    computed: Collection[Name] = ()
    compute: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    exploration: Exploration | None = None
    trained_on: Collection[Name] = ()


class ParsedChunk(NamedTuple):
    """The rows that can be decided so far, and the status and the id of every row."""

    table: int
    rows: pd.DataFrame
    statuses: pd.Series
    ids: pd.Series | None
    errors: list[RowError]

    def with_features(self, features: pd.DataFrame, errors: list[RowError]) -> "ParsedChunk":
        """Add the history's features of a whole table, and its errors for rows that have none."""
        own = [
            RowError(str(one), self.rows.index.intersection(one.rows), one.status) for one in errors
        ]
        refused = [one for one in own if [*one.rows]]
        return self._replace(
            rows=self.rows.join(features, how="inner"), errors=self.errors + refused
        )


class ScoredChunk(NamedTuple):
    """A line for every row and, for those that were decided, a line of the decision log.

    ``payoffs`` are NaN where a row came without its outcome, and ``digests`` sums the rows' own.
    ``repeats`` counts the rows that were decided earlier that day: those kept, and those changed.
    """

    table: int
    lines: pd.DataFrame
    log: pd.DataFrame
    payoffs: Floats
    capping: Capping
    digests: int
    first_error: str | None
    warning: str | None
    repeats: Counter[str]


@dataclass(frozen=True)
class ChunkScorer:
    """All that a thread or a cluster's worker needs to turn a chunk of cells into lines."""

    policy: Policy
    options: RowOptions
    deciding: DecideOptions
    spending: Spending | None = None

    def parse(self, chunks: Iterable[pd.DataFrame], table: int) -> Iterator[ParsedChunk]:
        """Parse one table's chunks, in order, as the earlier ones settle how the later are read.

        Raise ``InputError`` last if a column no longer means what it meant in training.
        """
        options, parser = self.options, None
        check = reader_of(self.policy).column_check(
            options.columns.trusted("change"), options.filter
        )
        for cells in map(self._named, chunks):
            parser = parser or self._parser_for(cells)
            parsed = self._parsed(cells, parser, table)
            check.add(parsed.rows)
            yield parsed
        check.check()

    def for_history(self, chunk: ParsedChunk) -> pd.DataFrame:
        """Return what a policy's history keeps of a chunk's rows."""
        return history_rows(self.policy, chunk.rows, self._outcomes(chunk.rows)[0])

    def with_related(self, chunk: ParsedChunk) -> ParsedChunk:
        """Add any features of related tables, and errors for the rows that cannot have them."""
        errors = [*chunk.errors]
        rows = on_usable_rows(reader_of(self.policy).with_related, chunk.rows, errors)
        return chunk._replace(rows=rows, errors=errors)

    def with_inputs_logged(self, rows: pd.DataFrame) -> "ChunkScorer":
        """Also log each column without which ``compute`` fails on these rows, or gives others."""
        compute, options = self.options.compute, self.options
        assert compute is not None
        rows = rows.drop(columns=[*options.computed])[:ROWS_PROBED]
        computed = compute(rows)

        def is_read(name: Name) -> bool:
            try:
                return not compute(rows.drop(columns=name)).equals(computed)
            except Exception:  # A user's code can raise anything for a missing column.
                return True

        read = filter(is_read, {*rows}.difference(options.trained_on))
        return replace(self, options=replace(options, trained_on={*options.trained_on, *read}))

    def days(self, chunk: ParsedChunk) -> Keys | None:
        """Return the days whose budgets a chunk's rows use, or None if the budget is not daily."""
        assert self.spending is not None
        keys = on_usable_rows(self.spending.keys, chunk.rows, [])
        return pd.unique(keys[DAY]) if keys else None

    def candidates(self, chunk: ParsedChunk) -> list[Any]:
        """Return what it takes to share out the budget among a chunk's rows and the others."""

        def step(decider: Decider, batch: Batch, options: DecideOptions) -> list[Any]:
            decider.actions(batch.prediction)  # A row that has no best quantity is refused here.
            return decider.candidates(batch, options)

        return self._through(step, chunk, [])[2]

    def requests(self, chunk: ParsedChunk) -> list[Requests]:
        """Return what it takes to keep a chunk's random actions within the budget."""
        return self._through(Decider.requests, chunk, [])[2]

    def decide(self, chunk: ParsedChunk, step: Step = Decider.decide) -> ScoredChunk:
        """Decide those of a chunk's rows that can be decided. Another ``step`` may know them."""
        policy, options = self.policy, self.options
        statuses, errors = chunk.statuses.copy(), [*chunk.errors]
        dataset, batch, decisions = self._through(step, chunk, errors)
        rows, (prediction, actions, drawn, *_) = dataset.frame, decisions
        for error in errors:
            statuses[[*error.rows]] = ERROR + error.status
        outcomes, warning = self._outcomes(rows)
        dataset = replace(dataset, outcomes=outcomes)
        digests = policy.metadata.training.digests_of(rows, policy.predictor.features.needed)
        ids = None if chunk.ids is None else as_ids(chunk.ids)[rows.index]
        log = log_lines(policy, dataset, prediction, actions, digests, ids, options.columns.group)
        if drawn:
            log = log.assign(**explored_lines(drawn))
        if self.spending:
            log = log.assign(**self.spending.lines(rows))
        if options.trained_on:
            own = rows[[name for name in rows if name in options.trained_on]]
            log = log.assign(**cell_lines(policy, own, ids))
        lines = decider_of(policy).table(decisions, options.interval)
        if DECIDED_BY in lines:
            log[DECIDED_BY] = lines[DECIDED_BY].array
        lines = self._typed(with_statuses(lines, statuses))
        if chunk.ids is not None:
            lines.insert(0, "id", chunk.ids if options.typed_ids else as_ids(chunk.ids))
        return ScoredChunk(
            chunk.table,
            lines.reset_index(names="row"),
            log,
            self._payoffs(dataset, actions, log["time"].to_numpy()),
            Capping.of(log, outcomes),
            int(digests.sum(dtype=np.uint64)),
            str(errors[0]) if errors else None,
            warning,
            Counter(kept=int(batch.kept.rows.sum()), changed=batch.kept.changed)
            if batch.kept
            else Counter(),
        )

    @property
    def _budget_columns(self) -> list[Name]:
        return allocation.budget.columns if (allocation := self.deciding.allocation) else []

    @property
    def wanted(self) -> set[Any]:
        """The columns that matter. Nothing in another can go wrong."""
        policy, options, reader = self.policy, self.options, reader_of(self.policy)
        return {
            *(getattr(options.columns, role) for role in ("id", "target", "weight", "group")),
            policy.metadata.roles.time,
            *reader.columns(options.filter),
            *reader.optional_columns,
            *policy.problem.known_after,
            *(policy.schema.columns if options.compute else ()),
            *options.trained_on,
            *self._budget_columns,
        }.difference([None, *options.computed])

    def _named(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are wanted, under their names."""
        policy, options, reader = self.policy, self.options, reader_of(self.policy)
        cells = with_names(chunk, wanted := self.wanted)
        for name in reader.columns():  # Here, a misspelt name can still be suggested.
            if name in wanted:
                column(cells, name, "The policy")
        for condition in options.filter:
            for name in (name for name in reader.columns([condition]) if name in wanted):
                column(
                    cells, name, f"The condition {condition!r} of `scoring.filter` or `data.filter`"
                )
        if options.columns.id is not None:
            column(cells, options.columns.id, "`id`")
        roles = policy.metadata.roles
        for key in {options.columns.group, *roles.entities, *roles.keys}.intersection(cells):
            check_not_rounded(cells[key])
        return cells[[name for name in cells if name in wanted]]

    def _parser_for(self, cells: pd.DataFrame) -> Parser:
        """Return a parser by the policy's schema. A column that it says nothing of is inferred."""
        known, columns = self.policy.schema.columns, list[ColumnSchema]()
        read = {*reader_of(self.policy).columns(self.options.filter)}
        is_plain = not self.options.compute and not reader_of(self.policy).optional_columns
        for name, values in cells.items():
            if name in self._budget_columns and (allocation := self.deciding.allocation):
                columns += filter(None, [allocation.budget.schema_of(values, self.policy.schema)])
                continue
            if (
                name in (self.options.columns.id, self.options.columns.group)
                and name not in read
                and is_plain
            ):
                continue
            if name in known and known[name].kind != "other":
                columns.append(known[name])
            elif name != self.options.columns.id:
                columns.append(ColumnSchema.infer(name, values))
        return Parser(columns, self.options.columns.formats)

    def _parsed(self, cells: pd.DataFrame, parser: Parser, table: int) -> ParsedChunk:
        policy, options = self.policy, self.options
        required = reader_of(policy).columns(options.filter)
        optional = {*cells.columns}.difference(
            required, [options.columns.weight], self._budget_columns
        )
        if options.compute:  # It may read any column that is known when deciding.
            optional &= {options.columns.target, *policy.problem.known_after}
        malformed = cells.attrs.pop("malformed", {})  # pandas would copy it at every step.
        errors = [
            RowError(f"In row {row}, {problem}.", [row], "the line has the wrong number of cells")
            for row, problem in malformed.items()
        ]
        whole = cells.drop([*malformed]) if malformed else cells
        rows = on_usable_rows(lambda some: parser.parse(some, optional), whole, errors)
        if compute := options.compute:
            of_new = policy.schema.parser(options.computed)
            rows = on_usable_rows(lambda some: some.join(of_new.parse(compute(some))), rows, errors)
        if clock := policy.predictor.features.clock:
            rows = on_usable_rows(
                lambda some: some[np.isfinite(clock.times_of(some))], rows, errors
            )
        statuses = filter_statuses(rows, options.filter)
        if options.filter:
            rows = rows[(statuses == DECIDED).to_numpy()]
        ids = None if options.columns.id is None else cells[options.columns.id]
        return ParsedChunk(table, rows, statuses.reindex(cells.index), ids, errors)

    def _through(
        self,
        step: Step,
        chunk: ParsedChunk,
        errors: list[RowError],
    ) -> tuple[Dataset, Batch, Any]:
        """Return the rows that can be decided, with their weights, and a step's result for them."""
        policy, decider, columns = self.policy, decider_of(self.policy), self.options.columns

        def attempt(rows: pd.DataFrame) -> tuple[Dataset, Batch, Any]:
            weights = np.ones(len(rows))
            if columns.weight in rows:
                weights = checked_weights(amounts(rows[columns.weight]), rows.index)
            dataset = Dataset(rows, decider.problem.labels.unknown(len(rows)), weights)
            has_spent = self.spending and self.spending.used is not None
            is_read = chunk.ids is not None and (self.deciding.exploration or has_spent)
            ids = as_ids(chunk.ids)[rows.index] if is_read else None
            batch = decider.batch(decider.predict(rows), self.deciding, rows, ids, columns.group)
            batch = batch._replace(places=_places(chunk.table, rows))
            if self.spending and has_spent:
                training, time = policy.metadata.training, rows.get(policy.metadata.roles.time)
                digests = training.digests_of(rows, policy.predictor.features.needed)
                own = {"id": ids, "time": as_times(time, len(rows)), "digest": digests}
                own |= {"table": chunk.table, "row": rows.index}
                batch = self.spending.applied(batch, rows, pd.DataFrame(own, rows.index))
            return dataset, batch, step(decider, batch, self.deciding)

        return on_usable_rows(attempt, chunk.rows, errors)

    def _typed(self, lines: pd.DataFrame) -> pd.DataFrame:
        """Give every chunk the same columns and types, even one in which no row is decided."""
        reasons = self.options.reasons.names
        lines = lines.reindex(
            columns=[*lines.columns.drop([*reasons, "status"], errors="ignore"), *reasons, "status"]
        )
        types = {"decision": self.policy.problem.space.dtype} | dict.fromkeys(reasons, TEXT)
        return lines.astype(types | ({"explored": "boolean"} if "explored" in lines else {}))

    def _outcomes(self, rows: pd.DataFrame) -> tuple[Codes, str | None]:
        """Return the outcomes that came with the rows, which may be unknown. Also any warning."""
        labels = self.policy.problem.labels
        if (y := rows.get(self.options.columns.target)) is None:
            return labels.unknown(len(rows)), None
        if (odd := ~are_known(outcomes := labels.recognize(y)) & ~is_missing(y)).any():
            odd[odd] = ~as_typed(y[odd]).str.lower().isin(NOT_KNOWN_YET).to_numpy()
        if not odd.any():
            return outcomes, None
        problem = f"Column {y.name!r} holds {y[odd].iloc[0]!r}, which is {labels.not_one}."
        if (history := self.policy.predictor.features.history) and history.of_outcomes:
            raise InputError(
                f"{problem} The history reads outcomes, so correct it, or leave the cell empty."
            )
        return outcomes, f"{problem} So the run does not say what the rows would have earned."

    def _payoffs(self, dataset: Dataset, actions: Codes, times: Floats) -> Floats:
        """Return what the rows earn.

        One that lacks a ``known_after`` amount has no outcome yet, nor has one within the gap.
        """
        problem, payoffs = self.policy.problem, np.full(len(dataset), np.nan)
        known, matrix = are_known(dataset.outcomes), problem.payoffs

        def fill(rows: pd.DataFrame) -> None:
            assert matrix is not None
            at = dataset.frame.index.get_indexer(rows.index)
            payoffs[at] = matrix.earned(dataset.take(at), actions[at])

        needed = () if dataset.is_numeric else problem.known_after
        # In an experiment, an outcome that came with a row is not that of this decision.
        known &= not problem.assignment
        if (roles := self.policy.metadata.roles).gap and roles.time is not None:
            is_dated = self.policy.schema.columns[roles.time].kind == "date"
            known &= ~(times + roles.gap > export_time(None, times[known], is_dated=is_dated))
        if matrix and known.any() and all(name in dataset.frame for name in needed):
            on_usable_rows(fill, dataset.frame[known], [])
        return payoffs


def _places(table: int, rows: pd.DataFrame) -> Positions:
    return table * ROWS_PER_TABLE + rows.index.to_numpy(dtype=np.int64)
