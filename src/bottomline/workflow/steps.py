"""From split rows to a policy, its report and its decisions."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from bottomline.data.frames import as_frame
from bottomline.data.reading import TableFile
from bottomline.deploy import serving
from bottomline.deploy.batch import BatchOptions, BatchScorer
from bottomline.errors import InputError
from bottomline.policy.fitting import fit_policy
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy, reader_of
from bottomline.report.charts import as_plotly, charts_of
from bottomline.report.page import render_page
from bottomline.report.reports import evaluate
from bottomline.search.bayes_search import BayesSearchCV
from bottomline.search.summary import summarize_trials
from bottomline.workflow import provenance
from bottomline.workflow.parameters import Parameters, naming_parameters
from bottomline.workflow.provenance import code_digest, rerun_from
from bottomline.workflow.rows import (
    Features,
    Source,
    check_table,
    load_model,
    source_name,
    with_pandas_missing,
)

ROW_FACTS = ["source", "rows_read", "rows_kept", "train_rows", "set_aside", "test_file_rows"]
ROW_FACTS += ["filtered_out", "sha256", "file_sha256", "test_file_sha256", "linked"]
MAIN_CHARTS = ("gain", "costs", "calibration", "search")


def run_name() -> str:
    """Return the name for a policy that is made now, which is the time in UTC."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H.%M.%S.%fZ}"


@naming_parameters()
def search_for_policy(
    parameters: Parameters,
    train_rows: pd.DataFrame,
    split_record: dict[str, Any],
    journal: Path | None = None,
    model_file: Path | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, Policy]:
    """Return the trials, the out-of-fold table and the policy. A user's model needs no trials."""
    provenance.require_same_split(split_record, parameters)
    data, model = parameters.data, parameters.model
    X, y, weights = data.separate(train_rows)
    groups = X[data.group] if data.group else None
    shared: dict[str, Any] = data.model_dump(
        include={"positive", "id", "confirmed", "known_after"}
    ) | {
        "scoring": parameters.objective.build(),
        "ignore": data.unseen(train_rows),
        "text": [name for name in X if split_record["columns"][name]["kind"] == "text"],
    }
    if model.score is None and model.path is None:
        search = BayesSearchCV(
            time=data.time,
            gap=parameters.split.gap,
            random_state=parameters.seed,
            journal=journal,
            **shared,
            **parameters.search.arguments(),
        ).fit(X, y, weights, groups)
        policy, out_of_fold = search.policy_, search.out_of_fold_
        trials, summary = search.cv_results_, summarize_trials(search.cv_results_, None)
    else:
        shared |= parameters.search.rule_settings() | {
            "time": data.time or split_record["inferred_time"]
        }
        shared["text"] = [name for name in shared["text"] if X[name].dtype.kind == "O"]
        own = model.score or load_model(model_file)
        policy = fit_policy(own, X, y, weights, groups=groups, **shared)
        out_of_fold, summary = policy.out_of_fold_, None
        trials = pd.DataFrame(columns=["trial", "score", "params"])
    kinds = {name: one.kind for name, one in policy.schema.columns.items()}
    formats = {
        name: one for name, one in split_record["columns"].items() if one["kind"] == kinds.get(name)
    }
    conditions = data.filter_in_use(policy.metadata.roles.time)
    policy = replace(policy, schema=replace(policy.schema.with_formats(formats), filter=conditions))
    run = RunRecord(
        split_record, parameters.configuration(), code_digest(parameters.objective), summary
    )
    return trials.drop(columns="params"), out_of_fold, _with(policy, run=run, name=run_name())


@naming_parameters()
def reprice_policy(
    parameters: Parameters,
    saved_policy: Policy,
    out_of_fold: pd.DataFrame,
    table: pd.DataFrame,
    split_record: dict[str, Any],
) -> Policy:
    """Give the saved policy the current objective, constraints and rule. Its models stay."""
    data, objective, policy = parameters.data, parameters.objective, saved_policy
    record = provenance.run_of(policy)
    # What would stop the evaluation must stop this first, while the old policy is still there.
    provenance.require_same_models(policy, parameters, split_record, table)
    check_table(parameters, table, split_record)
    rule = parameters.search.rule_settings()
    policy = _with(policy, roles=replace(policy.metadata.roles, confirmed=tuple(data.confirmed)))
    repriced = policy.reprice(
        objective.build(), known_after=data.known_after, out_of_fold=out_of_fold, **rule
    )
    configuration = record.configuration | parameters.model_dump(include={"data", "objective"})
    configuration["search"] = configuration["search"] | rule
    trials = record.search and record.search | {"repriced": True}
    run = RunRecord(record.rows, configuration, code_digest(objective), trials)
    return _with(repriced, run=run, name=run_name())


@naming_parameters()
def evaluate_policy(
    parameters: Parameters,
    policy: Policy,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
) -> tuple[pd.DataFrame, Any]:
    """Decide the test rows. Return the ledger, and the summary of the whole run."""
    data, record, options = parameters.data, provenance.run_of(policy), parameters.report
    provenance.require_same_problem(policy, parameters)
    provenance.require_same_models(policy, parameters, split_record, test_rows)
    if not split_record[
        "test_file_rows"
    ]:  # The rows are of the training file, so no column has changed.
        policy = replace(policy, schema=policy.schema.allowing_new(policy.schema.columns))
    configuration = record.configuration | {
        "data": record.configuration["data"] | {"baseline": data.baseline},
        "report": options.model_dump(),
        "split_seed": split_record["split_seed"],
    }
    report = evaluate(
        _with(policy, run=replace(record, configuration=configuration)),
        *data.separate(test_rows),
        baseline=data.baseline,
        training=data.separate(train_rows),
        **options.model_dump(),
    )
    # Only a run knows which file the rows came from, and how they were split.
    facts = {key: split_record.get(key) for key in ROW_FACTS}
    facts["test_source"] = (
        PurePath(data.test_path).name if data.test_path else split_record["source"]
    )
    for role, name in {"group": data.group, "id": data.id}.items():
        if name:
            report.ledger.insert(0, role, test_rows[name])
    summary = {**report.summary, "data": report.summary["data"] | facts}
    return report.ledger.reset_index(names="row"), summary


def write_report(summary: Any, policy: Policy) -> str:
    """Return the report's page, provided that the summary is of the latest search."""
    if summary["policy"]["name"] != policy.metadata.name:
        raise InputError(f"The summary is of an earlier search. {rerun_from('evaluation')}")
    if "no_model" not in summary["test"]:
        raise InputError(f"An earlier release made the summary. {rerun_from('evaluation')}")
    return render_page(summary)


def draw_charts(summary: Any) -> list[dict[str, Any]]:
    """Return the report's main charts in Plotly's format."""
    charts = charts_of(summary)
    return [as_plotly(charts.get(name)) for name in MAIN_CHARTS]


def release_policy(policy: Policy, report: str) -> Policy:
    """Hand the policy to scoring. It waits for the report, so a run that fails releases nothing."""
    return policy


def track_run(
    parameters: Parameters, policy: Policy, summary: Any, report: str, trials: pd.DataFrame
) -> str:
    """Log the run to MLflow if the parameters ask for that, and return the policy's address."""
    uri, experiment = parameters.mlflow.uri, parameters.mlflow.experiment
    return serving.log_run(uri, experiment, policy, summary, report, trials) if uri else ""


def decide_rows(
    parameters: Parameters,
    released_policy: Policy,
    new_rows: Source,
    features: Features | None = None,
    *,
    namespaced: bool = False,
) -> Iterator[pd.DataFrame | dict[str, Any]]:
    """Yield the decisions chunk by chunk, and last their figures."""
    data, scoring, policy = parameters.data, parameters.scoring, released_policy
    if namespaced and (scoring.path or scoring.policy):
        raise InputError(
            "Under a namespace, the catalog names the new rows and the policy. Remove "
            "`scoring.path` and `scoring.policy`."
        )
    try:
        provenance.require_same_problem(policy, parameters)
    except InputError as error:
        if policy.metadata.borrows_objective:
            raise
        if scoring.policy is None:
            warnings.warn(
                f"The policy keeps its own payoffs and constraints. {error}", stacklevel=1
            )
    trained_on = policy.schema.filter or data.filter_in_use(policy.metadata.roles.time)
    conditions = trained_on if scoring.filter is None else scoring.filter
    computed = provenance.computed_columns(policy, features and features.digest)
    options = BatchOptions(
        id=data.id,
        target=data.target,
        weight=data.weight,
        formats=data.formats,
        filter=conditions,
        confirmed=data.confirmed,
        budget=scoring.budget,
        reasons=scoring.reasons,
        max_errors=scoring.max_errors,
        computed=computed,
        compute=partial(features.compute, data=data) if features and computed else None,
    )
    scorer = BatchScorer(policy, partial(_chunks, parameters, policy, new_rows, computed), options)
    with naming_parameters():
        yield from scorer.chunks()
    made_from = {"policy": policy.metadata.name or scoring.policy, "source": source_name(new_rows)}
    yield made_from | scorer.figures()


def _chunks(
    parameters: Parameters, policy: Policy, new_rows: Source, computed: list[str]
) -> Iterator[pd.DataFrame]:
    if new_rows is None:
        raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
    if not isinstance(new_rows, Path):
        yield as_frame(new_rows).reset_index(drop=True)
        return
    data, run = parameters.data, policy.metadata.run
    needed = {*reader_of(policy).columns()}.difference(computed) or {*policy.schema.columns}
    header = [str(name) for name in policy.schema.columns if name in needed]
    as_text = run.rows.get("model", {}).get("text", []) if run else []
    for chunk in TableFile(new_rows, header, data.encoding, data.sheet, "scoring.path").chunks():
        yield with_pandas_missing(chunk, as_text) if as_text else chunk


def _with(policy: Policy, **metadata: Any) -> Policy:
    return replace(policy, metadata=replace(policy.metadata, **metadata))
