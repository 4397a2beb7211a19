"""Deciding tables of any length: in order, in flat memory, on this machine's cores or a cluster."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from bottomline.data.frames import Name
from bottomline.deploy.chunks import ChunkScorer, ParsedChunk, RowOptions, ScoredChunk
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.history import ProjectHistory
from bottomline.deploy.spending import EarlierRuns, Spending
from bottomline.deploy.totals import BatchTotals
from bottomline.errors import InputError, RowError
from bottomline.objectives.constraints import Budget
from bottomline.partitions.table import Running, naming
from bottomline.partitions.workers import Job, Workers
from bottomline.policy.deciding import DecideOptions, Granted
from bottomline.policy.policy import Policy, allocation_of, has_own_code

MAX_ERRORS = 0.1
# A worker holds a file and its decisions in memory, so a larger file is sent in chunks.
MAX_BYTES_SENT_WHOLE = 32 * 2**20

Table: TypeAlias = Path | pd.DataFrame
Read = Callable[[Table], Iterable[pd.DataFrame]]
# What is done with each parsed chunk: a method of ``ChunkScorer``.
Step = Callable[[ChunkScorer, ParsedChunk], Any]


class BatchOptions(NamedTuple):
    """What applies to a batch as a whole, and where it is decided.

    ``max_errors`` is the share of the rows that may have an error before the batch fails. The
    rows may use the budget up ``in_order``, as requests do.
    """

    budget: Budget | None = None
    max_errors: float = MAX_ERRORS
    n_jobs: int = 1
    scheduler: str | None = None
    per: Sequence[Name] = ()
    in_order: bool = False


@dataclass(frozen=True)
class BatchStart:
    """What comes before a batch's decisions. Whoever fails to save them must call ``abort``.

    The batch ``is_shadow`` if another policy than the live one decides it. If no policy is
    live, it may be neither that nor ``is_live``. The run is in the ``log`` before its figures come.
    """

    is_shadow: bool
    abort: Callable[[], None]
    is_live: bool = True
    log: DecisionLog | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("to_"):  # A dataset for tables would save the chunks one at a time.
            raise InputError(
                "The catalog's `decisions` must be a bottomline.pipelines.datasets."
                "DecisionsDataset. Put your own entry under its key `dataset`."
            )
        raise AttributeError(name)


class BatchScorer:
    """The decisions of some tables, made as they are asked for.

    ``read`` yields a table's chunks, whose rows are numbered from 0. Each table is read once more
    for a budget, for its days, for exploring within it, and for a ``history``, whose features are
    then held for the whole batch.
    """

    def __init__(
        self,
        policy: Policy,
        tables: Sequence[Table],
        read: Read,
        rows: RowOptions,
        options: BatchOptions,
        history: ProjectHistory | None = None,
        earlier: EarlierRuns | None = None,
    ) -> None:
        allocation = allocation_of(policy, options.budget, options.per, in_order=options.in_order)
        deciding = DecideOptions(allocation, rows.exploration, rows.reasons)
        self._scorer, self._options = ChunkScorer(policy, rows, deciding), options
        self._earlier = earlier or EarlierRuns()
        self._tables, self._read, self._history = tables, read, history
        self._features: list[tuple[pd.DataFrame, list[RowError]]] = []
        self.totals = BatchTotals(policy)

    def chunks(self) -> Iterator[ScoredChunk]:
        """Yield the chunks in order. Raise ``InputError`` last if the batch as a whole is wrong."""
        scorer, warned = self._scorer, False
        if self._history:
            places = range(len(self._tables))
            rows = [pd.concat(map(scorer.for_history, self._parsed(place))) for place in places]
            self._features = self._history.features_of(rows)
        if scorer.options.trained_on and scorer.options.compute:
            parsed = (one for place in range(len(self._tables)) for one in self._parsed(place))
            if first := next((one for one in parsed if len(one.rows)), None):
                scorer = scorer.with_inputs_logged(first.rows)
        with closing(self._workers()) as workers:
            if scorer.deciding.allocation:
                scorer = self._within_budget(workers, self._after_earlier_runs(scorer))
            for chunk in self._each_chunk(workers, scorer, ChunkScorer.decide):
                if chunk.first_error and len(self._tables) > 1:
                    named = f"In {self._tables[chunk.table].name}: {chunk.first_error}"
                    chunk = chunk._replace(first_error=named)
                if chunk.warning and not warned:
                    warnings.warn(chunk.warning, stacklevel=1)
                    warned = True
                self.totals.add(chunk)
                yield chunk
        self.totals.check(self._options.max_errors)

    def _after_earlier_runs(self, scorer: ChunkScorer) -> ChunkScorer:
        """Find what is left of a daily budget on the batch's days."""
        allocation, options, days = scorer.deciding.allocation, self._options, []
        if not (allocation and options.per):
            return scorer
        scorer = replace(
            scorer, spending=(spending := Spending(allocation.budget, scorer.policy.problem))
        )
        for chunk in (one for place in range(len(self._tables)) for one in self._parsed(place)):
            if (own := scorer.days(chunk)) is None:
                return scorer
            days.append(own)
        spending = spending.after(self._earlier, chunk.rows[:0], np.concatenate(days))
        if spending.used is not None:
            allocation = allocation_of(scorer.policy, options.budget, options.per, is_strict=False)
            self.totals.spent_earlier = spending.figures()
        return replace(
            scorer, spending=spending, deciding=replace(scorer.deciding, allocation=allocation)
        )

    def _within_budget(self, workers: Workers, scorer: ChunkScorer) -> ChunkScorer:
        """Share the budget out, and then what it leaves for any random actions."""
        allocation = scorer.deciding.allocation
        assert allocation is not None
        candidates = self._each_chunk(workers, scorer, ChunkScorer.candidates)
        chosen = allocation.choose(reduce(allocation.merged, candidates))
        scorer = replace(scorer, deciding=replace(scorer.deciding, chosen=chosen))
        self.totals.exceeded = chosen.exceeded
        if not scorer.deciding.exploration:
            return scorer
        parts = [
            one for own in self._each_chunk(workers, scorer, ChunkScorer.requests) for one in own
        ]
        return replace(scorer, deciding=replace(scorer.deciding, granted=Granted.of(parts)))

    def _workers(self) -> Workers:
        options, policy = self._options, self._scorer.policy
        return Running(1 if has_own_code(policy) else options.n_jobs, options.scheduler).workers()

    def _each_chunk(self, workers: Workers, scorer: ChunkScorer, step: Step) -> Iterator[Any]:
        for results in workers.run(scorer, self._jobs(step, workers.reads_files)):
            yield from results

    def _jobs(self, step: Step, reads_files: bool) -> Iterator[Job]:
        sends_files = (
            reads_files
            and len(self._tables) > 1
            and not self._scorer.policy.predictor.features.derived
        )
        for number, table in enumerate(self._tables):
            if sends_files and table.stat().st_size <= MAX_BYTES_SENT_WHOLE:
                yield partial(_on_file, step, self._read, number, table.name, table.read_bytes())
                continue
            for chunk in self._parsed(number):
                if self._features:
                    chunk = chunk.with_features(*self._features[number])
                yield partial(_on_chunk, step, self._scorer.with_related(chunk))

    def _parsed(self, number: int) -> Iterator[ParsedChunk]:
        table = self._tables[number]
        with naming(table.name if len(self._tables) > 1 else None):
            yield from self._scorer.parse(self._read(table), number)


def _on_chunk(step: Step, chunk: ParsedChunk, scorer: ChunkScorer) -> list[Any]:
    return [step(scorer, chunk)]


def _on_file(
    step: Step, read: Read, number: int, name: str, contents: bytes, scorer: ChunkScorer
) -> list[Any]:
    """Read a file that was sent whole, as a worker need not see the project's folders."""
    with TemporaryDirectory() as folder, naming(name):
        (file := Path(folder, name)).write_bytes(contents)
        return [step(scorer, chunk) for chunk in scorer.parse(read(file), number)]
