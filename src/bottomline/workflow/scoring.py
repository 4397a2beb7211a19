"""From new rows to decisions, and from their late outcomes to what they earned."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from hashlib import file_digest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import as_frame, digest_of
from bottomline.data.protected import read_protected
from bottomline.data.reading import TableFile
from bottomline.deploy.batch import BatchOptions, BatchScorer, Table
from bottomline.deploy.chunks import RowOptions
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.experiments import experiment_rows
from bottomline.deploy.history import ProjectHistory, store_outcomes
from bottomline.deploy.monitoring import monitor
from bottomline.deploy.outcomes import JoinOptions, join_outcomes
from bottomline.deploy.registry import Registry, run_name
from bottomline.errors import InputError, listing
from bottomline.policy.exploration import Exploration
from bottomline.policy.policy import Policy, reader_of, reasons_for
from bottomline.report.monitoring import render_monitoring
from bottomline.workflow import promotion, provenance
from bottomline.workflow.feature_nodes import Features
from bottomline.workflow.parameters import DataParameters, Parameters, naming_parameters
from bottomline.workflow.rows import Source, source_name, with_pandas_missing

PARQUET = (".parquet", ".pq")


def decide_rows(
    parameters: Parameters,
    registry: Registry,
    decision_log: DecisionLog,
    new_rows: Source,
    other_policy: Policy | None = None,
    features: Features | None = None,
    *,
    namespaced: bool = False,
) -> Iterator[pd.DataFrame | dict[str, Any]]:
    """Yield the decisions chunk by chunk, and last their figures. Then add them to the log."""
    scoring = parameters.scoring
    if namespaced and (scoring.path or scoring.policy):
        raise InputError(
            "Under a namespace, the catalog names the new rows and the policy. Remove "
            "`scoring.path` and `scoring.policy`."
        )
    if new_rows is None:
        raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
    live, version = registry.live(), None
    if (policy := other_policy) is None:
        version = live or promotion.adoptable(parameters, registry)
        policy = registry.open_policy(version.policy_folder)
    provenance.require_same_class(policy, parameters)
    if version and (
        changed := provenance.changed_terms(version.run, provenance.planned_run(parameters))
    ):
        now, then = (changed[0][key] for key in ("candidate", "live"))
        warnings.warn(
            f"The policy keeps its own payoffs and constraints. `{changed[0]['key']}` is "
            f"{'not set' if now is None else repr(now)}, but the policy has {then!r}. If the "
            "policy is right, correct the parameters. Otherwise run the repricing pipeline and "
            "`bottomline promote`.",
            stacklevel=1,
        )
    protected = read_protected(parameters.data.protected)
    if read := [name for name in reader_of(policy).columns() if name in protected]:
        warnings.warn(
            f"The policy still decides by {listing(read)}, which `data.protected` now lists. To "
            "decide without that, make a new policy with `kedro run` and promote it.",
            stacklevel=1,
        )
    tables = _tables(new_rows, "scoring.path")
    history = None
    if policy.predictor.features.history:
        history = ProjectHistory(policy, version, registry, decision_log, scoring.max_pause)
    digests = [*map(_digest, tables)] if scoring.log or scoring.explore else []
    with naming_parameters():
        exploration = Exploration.of(
            scoring.explore,
            parameters.seed,
            lambda: " ".join(digests),
            policy.problem,
            scoring.budget,
        )
    scorer, name = _scorer(parameters, policy, tables, features, history, exploration), run_name()
    is_folder = isinstance(new_rows, Path) and new_rows.is_dir()
    made_from: dict[str, Any] = {
        "policy": version.name if version else policy.metadata.name or scoring.policy
    }
    made_from |= {"source": source_name(new_rows), "run": name}
    made_from["scored_before"] = decision_log.latest_of(digests)

    stored: dict[str, Any] = {}

    def facts() -> dict[str, Any]:
        is_live = bool(version or (live and live.name == made_from["policy"]))
        return (
            made_from
            | stored
            | {
                "is_live": is_live,
                "tables": [*zip(map(source_name, tables), digests, strict=True)],
                "budget": scoring.budget,
                "has_training_rows": bool(scorer.totals.figures()["training_rows"]),
            }
        )

    with ExitStack() as stack, naming_parameters():
        log = scoring.log and stack.enter_context(decision_log.adding(name, policy, facts))
        for chunk in scorer.chunks():
            if log:
                log.add(chunk.log.assign(table=np.int32(chunk.table)))
            if is_folder:
                chunk.lines.insert(0, "file", tables[chunk.table].name)
            yield chunk.lines
        if history and log:
            stored |= history.store(name)
        adopted = bool(version and not live and registry.adopt(version.name))
        newer = version and promotion.waiting(parameters, registry, version)
        state = {"adopted": adopted, "waiting": newer, "has_budget": scoring.budget is not None}
        yield made_from | state | scorer.totals.figures()
    if adopted:
        try:
            promotion.mirror(parameters, registry)
        except InputError as error:  # The decisions do not depend on it.
            warnings.warn(str(error), stacklevel=1)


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
    tables = {source_name(one): read.whole(one) for one in _tables(outcomes, "monitoring.path")}
    live = registry.live()
    joined = join_outcomes(decision_log, tables, options)
    ledger, figures = monitor(joined, live.name if live else None)
    store_outcomes(joined.runs)
    report = parameters.report
    names = {str(label): name for label, name in report.outcome_names.items()}
    words = {"source": source_name(outcomes), "target": data.target, "outcome_names": names}
    rows = experiment_rows(joined.runs, data.target, data.treatment, data.ignore)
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
        compute=partial(features.compute, data=data) if features and computed else None,
        exploration=exploration,
    )
    needed = {*reader_of(policy).columns()}.difference(computed) or {*policy.schema.columns}
    header = [str(name) for name in policy.schema.columns if name in needed]
    as_text = run.rows.get("model", {}).get("text", []) if run else []
    read = _Reader(header, data, "scoring.path", tuple(as_text))
    options = BatchOptions(scoring.budget, scoring.max_errors, scoring.n_jobs, scoring.scheduler)
    return BatchScorer(policy, tables, read, rows, options, history)


def _tables(source: Source, key: str) -> list[Table]:
    """Return the one table, or a folder's files by name, without hidden and marker files."""
    if not isinstance(source, Path):
        return [as_frame(source)]
    if not source.is_dir():
        return [source]
    files = sorted(one for one in source.iterdir() if not one.name.startswith((".", "_", "~$")))
    if folders := [one.name for one in files if one.is_dir()]:
        raise InputError(
            f"{source.name} holds the folder {folders[0]}. Name a folder of files alone in `{key}`."
        )
    if not files:
        raise InputError(f"The folder {source} holds no files. Correct `{key}`.")
    return [*files]


def _digest(table: Table) -> str:
    if not isinstance(table, Path):
        return digest_of(table)
    if not table.is_file():
        raise InputError(f"There is no file {table}. Correct `scoring.path`.")
    with table.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
