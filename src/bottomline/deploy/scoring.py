"""A scoring run: which policy decides, and the decisions with their entry in the log."""

import warnings
from collections.abc import Collection, Generator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.files import short_digest
from bottomline.data.reading import PARQUET
from bottomline.data.sources import source_name
from bottomline.decisions.exploration import Exploration
from bottomline.deploy.batch import BatchOptions, BatchScorer, Table
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog, LoggedRun
from bottomline.deploy.history import ProjectHistory
from bottomline.deploy.promotion import Promoter
from bottomline.deploy.provenance import as_stored
from bottomline.deploy.registry import Version, run_name
from bottomline.deploy.related import HeldTables, TableSource
from bottomline.deploy.shadows import Beside, Shadow, shadowing
from bottomline.deploy.spending import EarlierRuns
from bottomline.deploy.tables import TableReader
from bottomline.deploy.totals import for_the_log
from bottomline.errors import InputError, listing
from bottomline.policy.policy import Policy


class ChosenPolicy(NamedTuple):
    """The policy that decides. It has a ``version`` unless the user has named it."""

    policy: Policy
    name: str | None
    version: Version | None
    live: Version | None

    @property
    def is_adopted(self) -> bool:
        """Whether this run makes it the first live policy."""
        return self.version is not None and self.live is None

    @property
    def is_shadow(self) -> bool:
        """Whether another policy is live."""
        return self.live is not None and self.live.name != self.name

    @property
    def is_live(self) -> bool:
        """Whether it is the live policy, or becomes that."""
        return bool(self.version or self.live) and not self.is_shadow


def choose_policy(
    promoter: Promoter, named: str | None = None, policy: Policy | None = None
) -> ChosenPolicy:
    """Return the live policy or one to adopt, if the project still allows it.

    Another may be ``named``: by its number, or by the folder that ``policy`` was opened from.
    """
    registry, settings = promoter.registry, promoter.settings
    live, version = registry.live(), None
    if named and policy is None:
        policy = registry.open_policy(registry.version(named).policy_folder)
    if policy is None:
        version = live or promoter.adoptable()
        policy = registry.open_policy(version.policy_folder)
    settings.require_same_class(policy)
    if read := settings.protected_reads(policy):
        raise InputError(
            f"The policy decides by {listing(read)}, which `data.protected` now lists. Make a new "
            "policy with `kedro run`, and promote it."
        )
    if version and (changes := settings.changed_terms(version.run)):
        warnings.warn(
            f"The policy keeps its own payoffs, constraints and rules. {changes[0].sentence()} "
            "If the policy is right, correct the parameters. Otherwise run the repricing pipeline "
            "and `bottomline promote`.",
            stacklevel=1,
        )
    name = version.name if version else policy.metadata.name or named
    return ChosenPolicy(policy, name, version, live)


@dataclass(frozen=True)
class ScoringRun:
    """Decides a source's rows. Its entry in the ``log`` and any adoption stand or fall together.

    The share ``explore`` of the rows get a random action. ``max_pause`` is that of the history and
    of the ``related`` tables.
    The ``shadows`` decide the same rows for the log alone, and each is ``beside`` this run. Nobody
    acted on the runs or the files that are ``ignored``.
    """

    chosen: ChosenPolicy
    promoter: Promoter
    log: DecisionLog
    reader: TableReader
    rows: RowOptions = field(default_factory=RowOptions)
    batch: BatchOptions = field(default_factory=BatchOptions)
    explore: float = 0.0
    seed: int = 0
    max_pause: float | str | None = None
    is_logged: bool = True
    shadows: Mapping[str, Shadow] = field(default_factory=dict)
    beside: Beside | None = None
    ignored: Collection[str] = ()
    related: Mapping[str, TableSource] = field(default_factory=dict)

    def in_shadow(self, beside: Beside) -> Generator[Any, None, None]:
        """Yield the results of this run as a shadow of another. It takes no random actions."""
        if not self.is_logged:
            raise InputError("Its decisions would not be kept. Set `scoring.log` to true.")
        if self.chosen.name in (beside.policy, self.chosen.live and self.chosen.live.name):
            raise InputError("It is live, or decides this run. Take it out of `scoring.shadow`.")
        return replace(self, explore=0.0, beside=beside).results(beside.source)

    def results(self, source: Table) -> Generator[pd.DataFrame | dict[str, Any], None, None]:
        """Yield the decisions chunk by chunk, and last their figures.

        The run is logged, and its policy adopted, before the figures come. Closing undoes both.
        """
        chosen, registry = self.chosen, self.promoter.registry
        policy, version, tables = self._with_related(), chosen.version, self.reader.tables(source)
        is_folder = isinstance(source, Path) and source.is_dir()
        digests = [*map(self.reader.digest, tables)]
        with ExitStack() as stack:
            history = None
            reads_log = policy.predictor.features.history or self.batch.per or chosen.is_adopted
            if reads_log and not self.beside:
                stack.enter_context(self.log.folder.lock())  # It must see what another run adds.
            if policy.predictor.features.history:
                stored = registry.version(chosen.name) if self.beside else version
                history = ProjectHistory(policy, stored, registry, self.log, self.max_pause)
            rows = self._row_options(tables)
            batch = (self.beside and self.beside.batch) or self.batch
            earlier = EarlierRuns([] if batch.in_order else self.acted_on(), digests, self.settings)
            scorer = BatchScorer(policy, tables, self.reader.chunks, rows, batch, history, earlier)
            name = run_name()
            made_from = {"policy": chosen.name, "source": source_name(source), "run": name}
            made_from["input"] = short_digest(" ".join(digests).encode())
            made_from["scored_before"] = (
                self.log.latest_of(digests, is_live=chosen.is_live) if self.is_logged else None
            )
            entry = stack.enter_context(self.log.adding(name, policy)) if self.is_logged else None
            for chunk in scorer.chunks():
                if entry:
                    entry.add(chunk.log.assign(table=np.int32(chunk.table)))
                if is_folder:
                    chunk.lines.insert(0, "file", tables[chunk.table].name)
                yield chunk.lines.assign(policy=chosen.name)
            figures = made_from | self._of_registry() | scorer.totals.figures()
            if self.shadows:  # They come before this run counts, so they see the log as it did.
                beside = Beside(name, chosen.name, history is not None, source)
                figures["shadows"] = stack.enter_context(shadowing(self.shadows, beside, self.log))
            if self.beside and self.beside.keeps_history:
                history = None
            if entry:
                facts = {
                    "is_live": chosen.is_live,
                    "shadow_of": self.beside and self.beside.run,
                    "tables": [*zip(map(source_name, tables), digests, strict=True)],
                    **self.settings,
                    **for_the_log(figures),
                }
                entry.finish(made_from | facts | (history.store(name) if history else {}))
            if version and figures["adopted"]:
                stack.enter_context(registry.adopting(version.name))
            yield figures

    @property
    def settings(self) -> dict[str, Any]:
        """What the decisions depend on besides the rows, as the log records it."""
        budget = {"budget": self.batch.budget, "per": self.batch.per, "ignored": self.ignored}
        drawn = {"explore": self.explore, "random_state": self.seed if self.explore else None}
        return as_stored({"policy": self.chosen.name} | budget | drawn)

    def acted_on(self) -> list[LoggedRun]:
        """Return the runs that may have used a daily budget. A shadow gets what they have left."""
        runs = (run for run in self.log.runs() if run.record["is_live"]) if self.batch.per else ()
        return [run for run in runs if {run.name, run.source}.isdisjoint(self.ignored)]

    def _with_related(self) -> Policy:
        """Return the policy with its related tables, and any rows that a service was sent."""
        policy, posts = self.chosen.policy, None
        if policy.predictor.features.related and self.log.has_requests:
            with self.log.open_requests() as store:
                posts = store.related() or None
        held = HeldTables.read(policy, self.related, posts, self.max_pause)
        return replace(policy, _tables=held.rows) if held else policy

    def _row_options(self, tables: list[Table]) -> RowOptions:
        """Add to ``rows`` what depends on the tables."""
        exploration = Exploration.of(self.explore, self.seed, self.chosen.policy.objective)
        files = (one for one in tables if isinstance(one, Path))
        are_typed = self.rows.typed_ids and all(one.suffix.lower() in PARQUET for one in files)
        return replace(self.rows, exploration=exploration, typed_ids=are_typed)

    def _of_registry(self) -> dict[str, Any]:
        """Return the figures about the policy's place in the registry."""
        chosen, registry = self.chosen, self.promoter.registry
        waiting = self.promoter.waiting(chosen.version) if chosen.version else None
        named = [chosen.name, waiting["policy"] if waiting else None]
        return {
            "policy_numbers": registry.numbers_of(named),
            "adopted": chosen.is_adopted and registry.live() != chosen.version,
            "waiting": waiting,
            "has_budget": self.batch.budget is not None,
        }
