"""Deciding a table of any length, chunk by chunk. Every row gets a line with a status."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.columns import ColumnSchema
from bottomline.data.dataset import checked_weights
from bottomline.data.frames import Codes, Floats, Name, amounts, column
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.deploy.monitoring import Monitor
from bottomline.errors import InputError, RowError, listing
from bottomline.policy.budgets import Budget
from bottomline.policy.explanations import top_reasons
from bottomline.policy.inputs import DECIDED, ERROR, filter_statuses, on_usable_rows, with_statuses
from bottomline.policy.policy import Policy, choose_actions, reader_of
from bottomline.tasks.classification import Prediction

MAX_ERRORS = 0.1


@dataclass(frozen=True)
class BatchOptions:
    """The columns that a batch may have besides the policy's, and what is to be done with it.

    ``max_errors`` is the share of the rows that may have an error before the whole batch fails.
    ``compute`` makes the ``computed`` columns from the others, once those are parsed.
    """

    id: Name | None = None
    target: Name | None = None
    weight: Name | None = None
    formats: Mapping[str, str | None] = field(default_factory=dict)
    filter: Sequence[str] = ()
    confirmed: Collection[Name] = ()
    budget: Budget | None = None
    reasons: int = 0
    max_errors: float = MAX_ERRORS
    computed: Collection[Name] = ()
    compute: Callable[[pd.DataFrame], pd.DataFrame] | None = None


class _Screened(NamedTuple):
    """Each row's status and, for the rows that can be decided, what it takes to do so."""

    statuses: pd.Series
    rows: pd.DataFrame
    weights: Floats
    prediction: Prediction
    actions: Codes


class BatchScorer:
    """A table's decisions, made as they are asked for.

    ``read`` yields the table's chunks, whose rows are numbered from 0. Under a budget it is called
    twice.
    """

    def __init__(
        self, policy: Policy, read: Callable[[], Iterable[pd.DataFrame]], options: BatchOptions
    ) -> None:
        self._policy, self._read, self._options = policy, read, options
        self._reader = reader_of(policy)
        self._required = self._reader.columns(options.filter)
        self._parser: Parser | None = None
        self._monitor = Monitor(policy)
        self._statuses: Counter[str] = Counter()
        self._first_error: str | None = None

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield a line for each row. Raise ``InputError`` last if the table as a whole is wrong."""
        policy, options = self._policy, self._options
        check = self._reader.column_check(options.confirmed, options.filter)
        within_budget = None if options.budget is None else self._allocate(options.budget)
        for cells in self._named_chunks():
            statuses, rows, weights, prediction, actions = self._screen(cells)
            if within_budget is not None:
                actions, within_budget = np.split(within_budget, [len(rows)])
            lines = policy.problem.tabulate(prediction, actions)
            lines = lines.assign(
                **top_reasons(policy.predictor, prediction, actions, options.reasons)
            )
            check.add(rows)
            self._statuses.update(statuses.value_counts().to_dict())
            outcomes = rows.get(options.target)
            self._monitor.add(rows, actions, lines["expected_payoff"].to_numpy(), weights, outcomes)
            lines = with_statuses(lines, statuses)
            if options.id is not None:
                ids = Parser([ColumnSchema(options.id, "text")]).parse(cells[[options.id]])
                lines.insert(0, "id", ids[options.id])
            yield lines.reset_index(names="row")
        self._check_enough_decided()
        check.check()

    def figures(self) -> dict[str, Any]:
        """Return the totals of the rows so far."""
        counts = {
            "rows_read": self._statuses.total(),
            "statuses": dict(self._statuses.most_common()),
        }
        return counts | self._monitor.figures()

    def _named_chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the columns that matter, under their names. Nothing in another can go wrong."""
        policy, options = self._policy, self._options
        roles = [name for name in (options.id, options.target, options.weight) if name is not None]
        wanted = {
            *roles,
            *self._required,
            *self._reader.optional_columns,
            *policy.problem.known_after,
            *(policy.schema.columns if options.compute else ()),
        }.difference(options.computed)
        for chunk in self._read():
            cells = with_names(chunk, wanted)
            for name in self._reader.columns():  # Here, a misspelt name can still be suggested.
                if name in wanted:
                    column(cells, name, "The policy")
            if options.id is not None:
                column(cells, options.id, "`id`")
            yield cells[[name for name in cells if name in wanted]]

    def _screen(self, cells: pd.DataFrame) -> _Screened:
        """Decide those of a chunk's rows that can be decided."""
        policy, options = self._policy, self._options
        parser = self._parser = self._parser or self._parser_for(cells)
        optional = {*cells.columns}.difference(self._required, [options.weight])
        if options.compute:  # It may read any column that is known when deciding.
            optional &= {options.target, *policy.problem.known_after}
        malformed = cells.attrs.get("malformed", {})
        errors = [
            RowError(f"In row {row}, {problem}.", [row], "the line has the wrong number of cells")
            for row, problem in malformed.items()
        ]
        cells.attrs.pop("malformed", None)  # pandas would copy it at every step.
        rows = on_usable_rows(
            lambda some: parser.parse(some, optional), cells.drop([*malformed]), errors
        )
        if compute := options.compute:
            of_new = policy.schema.parser(options.computed)
            rows = on_usable_rows(lambda some: some.join(of_new.parse(compute(some))), rows, errors)
        statuses = filter_statuses(rows, options.filter).reindex(cells.index)

        def decide(some: pd.DataFrame) -> _Screened:
            weights = np.ones(len(some))
            if options.weight in some:
                weights = checked_weights(amounts(some[options.weight]), some.index)
            prediction = policy.problem.predict(policy.predictor, some)
            actions = choose_actions(policy.problem, policy.rule, prediction)
            return _Screened(statuses, some, weights, prediction, actions)

        screened = on_usable_rows(decide, rows[statuses[rows.index] == DECIDED], errors)
        for error in errors:
            statuses[[*error.rows]] = ERROR + error.status
            self._first_error = self._first_error or str(error)
        return screened

    def _parser_for(self, cells: pd.DataFrame) -> Parser:
        """Return a parser by the policy's schema. A column that it says nothing of is inferred."""
        known, columns = self._policy.schema.columns, []
        for name, values in cells.items():
            if name in known and known[name].kind != "other":
                columns.append(known[name])
            elif name != self._options.id:
                columns.append(ColumnSchema.infer(name, values))
        return Parser(columns, self._options.formats)

    def _allocate(self, budget: Budget) -> Codes:
        """Return the actions of all the rows that can be decided, from a few numbers of each."""
        probabilities, payoffs = [], []
        for cells in self._named_chunks():
            prediction = self._screen(cells).prediction
            probabilities.append(prediction.probability)
            payoffs += [] if prediction.payoffs is None else [prediction.payoffs]
        probability = np.concatenate(probabilities)
        rows = pd.DataFrame(index=range(len(probability)))
        batch = Prediction(probability, rows, np.concatenate(payoffs) if payoffs else None)
        return choose_actions(self._policy.problem, self._policy.rule, batch, budget)

    def _check_enough_decided(self) -> None:
        rows, decided = self._statuses.total(), self._statuses[DECIDED]
        errors = sum(count for status, count in self._statuses.items() if status.startswith(ERROR))
        share = self._options.max_errors  # However short the table, one bad row is not many.
        if errors > (max(share * rows, 1) if share and decided else 0):
            raise InputError(
                f"{self._first_error} In all, {errors:,} of {rows:,} rows have an error, so no "
                "decisions are written. To decide the other rows anyway, raise `max_errors`."
            )
        if not decided:
            raise InputError(
                f"No row can be decided: {listing(self._statuses, 3)}. If the filter is for "
                "training only, set `scoring.filter` to []."
            )
