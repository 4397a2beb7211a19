"""From new rows to decisions, and from their late outcomes to what they earned."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from hashlib import file_digest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Name, as_frame, digest_of
from bottomline.data.protected import read_protected
from bottomline.data.reading import PARQUET, TableFile
from bottomline.data.sources import Source, source_name, with_pandas_missing
from bottomline.deploy.batch import BatchOptions, BatchScorer, BatchStart, Table
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.experiments import experiment_rows
from bottomline.deploy.history import ProjectHistory, store_outcomes
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcomes import JoinOptions, join_outcomes
from bottomline.deploy.registry import Registry, Version, run_name
from bottomline.errors import InputError, listing
from bottomline.evaluation.baselines import baseline_columns
from bottomline.features.computed import Features
from bottomline.pipelines.parameters import DataParameters, Parameters, naming_parameters
from bottomline.policy.exploration import Exploration
from bottomline.policy.policy import Policy, reader_of, reasons_for
from bottomline.report.monitoring import render_monitoring
from bottomline.workflow import promotion, provenance


def decide_rows(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    new_rows: Source,
    other_policy: Policy | None = None,
    features: Features | None = None,
    *,
    namespaced: bool = False,
) -> Iterator[BatchStart | pd.DataFrame | dict[str, Any]]:
    """Yield the batch's start, its decisions chunk by chunk, and last their figures.

    The run is logged, and its policy adopted, before the figures come. Aborting undoes both.
    """
    scoring = parameters.scoring
    if namespaced and (scoring.path or scoring.policy):
        raise InputError(
            "Under a namespace, the catalog names the new rows and the policy. Remove "
            "`scoring.path` and `scoring.policy`."
        )
    if new_rows is None:
        raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
    chosen = _choose_policy(parameters, registry, other_policy)
    parts = _decided(parameters, registry, decision_log, new_rows, features, chosen)
    yield BatchStart(chosen.is_shadow, parts.close)
    yield from parts
    if chosen.is_adopted:
        try:
            promotion.mirror(parameters, registry)
        except InputError as error:  # The decisions do not depend on it.
            warnings.warn(str(error), stacklevel=1)


class _Chosen(NamedTuple):
    """The policy that decides, with its ``version`` unless `scoring.policy` names it."""

    policy: Policy
    name: str | None
    version: Version | None
    live: Version | None

    @property
    def is_adopted(self) -> bool:
        return self.version is not None and self.live is None

    @property
    def is_shadow(self) -> bool:
        return self.live is not None and self.live.name != self.name


def _choose_policy(parameters: Parameters, registry: Registry, policy: Policy | None) -> _Chosen:
    """Return the given policy, the live one or one to adopt, if the project still allows it."""
    live, version = registry.live(), None
    if policy is None:
        version = live or promotion.adoptable(parameters, registry)
        policy = registry.open_policy(version.policy_folder)
    provenance.require_same_class(policy, parameters)
    if read := provenance.protected_reads(policy, parameters.data):
        raise InputError(
            f"The policy decides by {listing(read)}, which `data.protected` now lists. Make a new "
            "policy with `kedro run`, and promote it."
        )
    if version:
        promotion.warn_of_other_terms(parameters, version)
    name = version.name if version else policy.metadata.name or parameters.scoring.policy
    return _Chosen(policy, name, version, live)


def _decided(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    new_rows: Source,
    features: Features | None,
    chosen: _Chosen,
) -> Generator[pd.DataFrame | dict[str, Any], None, None]:
    scoring, policy, version = parameters.scoring, chosen.policy, chosen.version
    known = [*map(str, policy.schema.columns)]
    tables = _tables(new_rows, _Reader(known, parameters.data, "scoring.path"))
    is_folder = isinstance(new_rows, Path) and new_rows.is_dir()
    digests = [*map(_digest, tables)] if scoring.log or scoring.explore else []
    with ExitStack() as stack, naming_parameters():
        history = None
        if policy.predictor.features.history or chosen.is_adopted:
            stack.enter_context(decision_log.folder.lock())  # It must see what another run adds.
        if policy.predictor.features.history:
            history = ProjectHistory(policy, version, registry, decision_log, scoring.max_pause)
        exploration = Exploration.of(
            scoring.explore,
            parameters.seed,
            lambda: " ".join(digests),
            policy.problem,
            scoring.budget,
        )
        scorer = _scorer(parameters, policy, tables, features, history, exploration)
        name = run_name()
        made_from = {"policy": chosen.name, "source": source_name(new_rows), "run": name}
        made_from["scored_before"] = decision_log.latest_of(digests)
        log = stack.enter_context(decision_log.adding(name, policy)) if scoring.log else None
        for chunk in scorer.chunks():
            if log:
                log.add(chunk.log.assign(table=np.int32(chunk.table)))
            if is_folder:
                chunk.lines.insert(0, "file", tables[chunk.table].name)
            yield chunk.lines.assign(policy=chosen.name)
        figures = made_from | {
            "adopted": chosen.is_adopted and registry.live() != version,
            "waiting": version and promotion.waiting(parameters, registry, version),
            "has_budget": scoring.budget is not None,
        }
        figures |= scorer.totals.figures()
        if log:
            facts = {
                "is_live": bool(version or (chosen.live and not chosen.is_shadow)),
                "tables": [*zip(map(source_name, tables), digests, strict=True)],
                "budget": scoring.budget,
                "has_training_rows": bool(figures["training_rows"]),
            }
            log.finish(made_from | facts | (history.store(name) if history else {}))
        if version and figures["adopted"]:
            stack.enter_context(registry.adopting(version.name))
        yield figures


@naming_parameters()
def monitor_outcomes(
    parameters: Parameters, registry: Registry, decision_log: DecisionLog, outcomes: Source
) -> tuple[pd.DataFrame, dict[str, Any], pd.DataFrame]:
    """Join late outcomes to the logged decisions.

    Return their ledger, its figures, and the rows of any runs that explored.
    """
    data, monitoring = parameters.data, parameters.monitoring
    if outcomes is None:
        raise InputError("Name the outcomes: add `--params monitoring.path=outcomes.csv`.")
    if data.id is None:
        raise InputError(
            "Outcomes are joined to decisions by id. Name the column of ids in `data.id`, and "
            "score with it."
        )
    read = _Reader([data.id, data.target], data, "monitoring.path")
    own = [parameters.objective.model_dump(), provenance.code_digest(parameters.objective)]
    options = JoinOptions(
        data.id,
        data.target,
        data.formats,
        monitoring.runs,
        monitoring.ignore_runs,
        monitoring.repeats,
        own,
        data.treatment,
    )
    tables = {source_name(one): read.whole(one) for one in _tables(outcomes, read)}
    live = registry.live()
    joined = join_outcomes(decision_log, tables, options)
    ledger, figures = monitor(joined, live.name if live else None)
    store_outcomes(joined.runs)
    report = parameters.report
    names = {str(label): name for label, name in report.outcome_names.items()}
    words = {"source": source_name(outcomes), "target": data.target, "outcome_names": names}
    rows = experiment_rows(joined.runs, data.target, data.treatment, [*data.ignore, *data.text])
    return (
        ledger,
        figures | words | {"currency": report.currency, "experiment_rows": len(rows)},
        rows,
    )


def write_monitoring_page(monitoring_summary: dict[str, Any]) -> str:
    """Return the monitoring page."""
    return render_monitoring(monitoring_summary)


@dataclass(frozen=True)
class _Reader:
    """Reads a table that has the columns ``header``. A user's model takes some ``as_text``."""

    header: list[str]
    data: DataParameters
    key: str
    as_text: tuple[str, ...] = ()

    def __call__(self, table: Table) -> Iterator[pd.DataFrame]:
        if not isinstance(table, Path):
            yield table.reset_index(drop=True)
            return
        for chunk in self._file(table).chunks():
            yield with_pandas_missing(chunk, self.as_text) if self.as_text else chunk

    def whole(self, table: Table) -> pd.DataFrame:
        return self._file(table).whole() if isinstance(table, Path) else next(self(table))

    def has_rows(self, path: Path) -> bool:
        return self._file(path).has_rows()

    def _file(self, path: Path) -> TableFile:
        return TableFile(path, self.header, self.data.encoding, self.data.sheet, self.key)


def _scorer(
    parameters: Parameters,
    policy: Policy,
    tables: list[Table],
    features: Features | None,
    history: ProjectHistory | None,
    exploration: Exploration | None,
) -> BatchScorer:
    data, scoring, run = parameters.data, parameters.scoring, policy.metadata.run
    trained_on = policy.schema.filter or data.filter_in_use(policy.metadata.roles.time)
    computed = provenance.computed_columns(policy, features and features.digest)
    are_typed = all(not isinstance(one, Path) or one.suffix.lower() in PARQUET for one in tables)
    rows = RowOptions(
        id=data.id,
        target=data.target,
        weight=data.weight,
        group=data.group,
        typed_ids=are_typed and scoring.format == "parquet",
        formats=data.formats,
        filter=trained_on if scoring.filter is None else scoring.filter,
        confirmed=data.confirmed,
        reasons=reasons_for(policy, scoring.reasons, scoring.reason_codes),
        interval=scoring.interval,
        computed=computed,
        compute=partial(features.compute, columns=data.columns) if features and computed else None,
        exploration=exploration,
        trained_on=_training_columns(parameters, policy, computed) if exploration else (),
    )
    needed = {*reader_of(policy).columns()}.difference(computed) or {*policy.schema.columns}
    header = [str(name) for name in policy.schema.columns if name in needed]
    as_text = run.rows.get("model", {}).get("text", []) if run else []
    read = _Reader(header, data, "scoring.path", tuple(as_text))
    options = BatchOptions(scoring.budget, scoring.max_errors, scoring.n_jobs, scoring.scheduler)
    return BatchScorer(policy, tables, read, rows, options, history)


def _training_columns(parameters: Parameters, policy: Policy, computed: list[str]) -> set[Name]:
    """Return the columns of scored rows that training on them would read."""
    data, run = parameters.data, policy.metadata.run
    named = {data.weight, data.group, policy.metadata.roles.time, *parameters.report.segments}
    named |= {*reader_of(policy).columns(policy.schema.filter), *baseline_columns(data.baseline)}
    if run and run.search is None:  # A search may learn from more than a user's score or model.
        named |= {*policy.schema.columns}.difference(data.ignore, [data.id])
    hidden = {data.target, *data.later_columns(named), *read_protected(data.protected), *computed}
    return {name for name in named - hidden if name is not None}


def _tables(source: Source, read: _Reader) -> list[Table]:
    """Return the one table, or a folder's files by name, without hidden and marker files."""
    if not isinstance(source, Path):
        return [as_frame(source)]
    if not source.is_dir():
        return [source]
    files = sorted(one for one in source.iterdir() if not one.name.startswith((".", "_", "~$")))
    if folders := [one.name for one in files if one.is_dir()]:
        raise InputError(
            f"{source.name} holds the folder {folders[0]}. Name a folder of files alone in "
            f"`{read.key}`."
        )
    if not files:
        raise InputError(f"The folder {source} holds no files. Correct `{read.key}`.")
    # Dask and Spark write a part even for a partition without rows.
    return [*filter(read.has_rows, files)] or [*files]


def _digest(table: Table) -> str:
    if not isinstance(table, Path):
        return digest_of(table)
    if not table.is_file():
        raise InputError(f"There is no file {table}. Correct `scoring.path`.")
    with table.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
