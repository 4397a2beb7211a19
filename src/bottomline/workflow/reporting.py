"""From a policy to its figures, its report, and a candidate in the registry."""

import math
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags
from bottomline.deploy.history import history_rows
from bottomline.deploy.registry import Check, Registry, Version
from bottomline.errors import InputError
from bottomline.evaluation.comparison import (
    Rows,
    compare_with_live,
    knowing_its_rows,
    score_over_no_model,
)
from bottomline.evaluation.deployment import Deployment
from bottomline.evaluation.totals import Figures
from bottomline.objectives.formulas import Formula
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.policy.policy import Policy, reader_of
from bottomline.report import promotion
from bottomline.report.charts import as_plotly, charts_of
from bottomline.report.model_card import render_card
from bottomline.report.page import render_page
from bottomline.report.reports import evaluate
from bottomline.report.summary import headline_gain, may_claim_gain, new_rows
from bottomline.workflow import provenance
from bottomline.workflow.promotion import tracker_for
from bottomline.workflow.provenance import rerun_from
from bottomline.workflow.training import Refit, with_metadata

ROW_FACTS = ["source", "rows_read", "rows_kept", "train_rows", "set_aside", "test_file_rows"]
ROW_FACTS += ["filtered_out", "sha256", "file_sha256", "test_file_sha256", "linked"]
MAIN_CHARTS = ("gain", "costs", "calibration", "search")


@naming_parameters()
def evaluate_policy(
    parameters: Parameters,
    policy: Policy,
    table: pd.DataFrame,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
    out_of_fold: pd.DataFrame,
    registry: Registry,
) -> tuple[pd.DataFrame, Any]:
    """Decide the test rows, also by the live policy. Return the ledger and the run's summary."""
    data, record, options = parameters.data, provenance.run_of(policy), parameters.report
    provenance.require_same_problem(record, parameters)
    provenance.require_same_models(policy, parameters, split_record, test_rows)
    configuration = record.configuration | {
        "data": record.configuration["data"] | data.model_dump(include={"baseline", "protected"}),
        "report": options.model_dump(),
        "split_seed": split_record["split_seed"],
    }
    refit = Refit(parameters, policy, table, train_rows, test_rows, out_of_fold)
    tested, scoring = _for_test_rows(policy, refit), parameters.scoring
    test_rows, knocked_out = _within_scoring_filter(parameters, policy, test_rows)
    deployment = Deployment(scoring.budget, options.batch_size, scoring.explore)
    report = evaluate(
        with_metadata(tested, run=replace(record, configuration=configuration)),
        *data.separate(test_rows),
        baseline=data.baseline,
        budget=scoring.budget,
        explore=scoring.explore,
        training=data.separate(train_rows),
        protected=data.protected or [],
        favorable=parameters.fairness.favorable,
        **options.model_dump(),
    )
    # Only a run knows which file the rows came from, and how they were split.
    facts = {key: split_record.get(key) for key in ROW_FACTS}
    facts["scoring_filter"] = knocked_out
    facts["test_source"] = (
        PurePath(data.test_path).name if data.test_path else split_record["source"]
    )
    for role, name in {"group": data.group, "id": data.id}.items():
        if name:
            report.ledger.insert(0, role, test_rows[name])
    rows = data.separate(test_rows)
    is_new = ~report.ledger["repeats_training"].to_numpy()
    figures, lines = _against_live(refit, registry, rows, is_new, deployment)
    figures |= {"over_no_model": None, "min_impact_ratio": parameters.fairness.min_impact_ratio}
    if not policy.problem.payoffs and may_claim_gain(report.figures):
        figures["over_no_model"] = score_over_no_model(tested, rows, is_new, deployment)
    summary = {**report.summary, "data": report.summary["data"] | facts, "promotion": figures}
    summary["refit"] = {"rows": len(table)} if refit.is_wanted else None
    return report.ledger.reset_index(names="row").join(lines), summary


def write_report(summary: Any, policy: Policy) -> str:
    """Return the report's page, provided that the summary is of the latest search."""
    if summary["policy"]["name"] != policy.metadata.name:
        raise InputError(f"The summary is of an earlier search. {rerun_from('evaluation')}")
    if "card" not in summary:
        raise InputError(f"An earlier release made the summary. {rerun_from('evaluation')}")
    return render_page(summary)


def draw_charts(summary: Any) -> list[dict[str, Any]]:
    """Return the report's main charts in Plotly's format."""
    charts = charts_of(summary)
    return [as_plotly(charts.get(name)) for name in MAIN_CHARTS]


@naming_parameters()
def store_candidate(
    parameters: Parameters,
    policy: Policy,
    summary: Any,
    report: str,
    table: pd.DataFrame,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
    out_of_fold: pd.DataFrame,
    registry: Registry,
) -> tuple[str, str]:
    """Add the policy to the registry, refitted if the summary says so. Return its name and card.

    It waits for the ``report``, so that a run that fails leaves no candidate.
    """
    digest = None
    if summary["refit"]:
        provenance.require_same_problem(provenance.run_of(policy), parameters)
        provenance.require_same_models(policy, parameters, split_record, table)
        refit = Refit(parameters, policy, table, train_rows, test_rows, out_of_fold)
        digest = refit.digest
        same = [one for one in registry.versions() if one.checks[0].refit == digest]
        policy = refit.on_all_rows(registry.open_policy(same[-1].policy_folder) if same else None)
    gain = headline_gain(summary["test"]) if may_claim_gain(summary["test"]) else {}
    check = Check(
        live=summary["promotion"]["live"],
        refusals=promotion.refusals(summary),
        comparison=promotion.comparison_sentences(summary),
        gain=gain.get("gain"),
        gain_interval=gain.get("gain_interval"),
        score=new_rows(summary["test"])["score"],
        currency=summary["currency"],
        refit=digest,
        impact_ratio=promotion.impact_ratio(summary),
        settings=provenance.check_settings(parameters),
    )
    history = None
    if policy.predictor.features.history:
        X, y, _ = parameters.data.separate(table)
        history = history_rows(policy, X, policy.problem.labels.recognize(y))
    version = registry.add(policy, check, partial(render_card, summary), history)
    return version.name, version.model_card.read_bytes().decode()


def track_run(
    parameters: Parameters,
    registry: Registry,
    candidate: str,
    summary: Any,
    report: str,
    trials: pd.DataFrame,
) -> str:
    """Log the run to MLflow if the parameters ask for that, and return the policy's address."""
    tracker = tracker_for(parameters, registry)
    return tracker.log_run(registry.version(candidate), summary, report, trials) if tracker else ""


def _within_scoring_filter(
    parameters: Parameters, policy: Policy, test_rows: pd.DataFrame
) -> tuple[pd.DataFrame, Figures | None]:
    """Return the test rows that scoring would decide, and what became of its conditions.

    A condition cannot be applied if it reads a column that only new rows have, or if it picks out
    new rows, and so no test row meets it.
    """
    if not (conditions := parameters.scoring.filter):
        return test_rows, None
    X, columns = parameters.data.separate(test_rows)[0], policy.schema.columns
    frame = reader_of(policy).parse(X, (), columns)
    kept, not_applied = np.ones(len(frame), dtype=bool), []
    for formula in map(Formula, conditions):
        is_readable = {*formula.columns} <= {*map(str, frame.columns)}
        if is_readable and (meets := kept & formula.is_true(frame)).any():
            kept = meets
        else:
            not_applied.append(formula.text)
    return test_rows[kept], {"rows": int((~kept).sum()), "not_applied": not_applied}


def _against_live(
    refit: Refit, registry: Registry, rows: Rows, is_new: Flags, deployment: Deployment
) -> tuple[Figures, pd.DataFrame]:
    """Return the summary's ``promotion``, and the comparison's columns of the ledger."""
    version, run = registry.live(), provenance.run_of(refit.tested)
    figures: Figures = {"live": version and version.name, "comparison": None, "not_compared": None}
    figures["changes"] = provenance.changed_terms(version.run, run) if version else []
    if version is None or version.name == refit.tested.metadata.name:
        return figures, pd.DataFrame()
    try:
        live = _open_live(refit, registry, version)
        # A live policy that has seen later rows would win for that reason alone.
        candidate, size = refit.until(live.metadata.training.last_time) or (refit.tested, None)
        candidate = _for_test_rows(candidate, refit)
        found, lines = compare_with_live(candidate, live, rows, is_new, deployment)
    except InputError as error:
        return figures | {"not_compared": str(error)}, pd.DataFrame()
    return figures | {"comparison": found | {"refitted_rows": size}}, lines


def _open_live(refit: Refit, registry: Registry, version: Version) -> Policy:
    """Return the live policy, if it can still decide as it did."""
    live, data = registry.open_policy(version.policy_folder), refit.parameters.data
    provenance.require_same_class(live, refit.parameters)
    features = provenance.run_of(refit.tested).rows.get("features")
    provenance.computed_columns(live, features and features["digest"])
    run = provenance.run_of(refit.tested)
    if run.search and refit.is_wanted and version.checks[0].refit == refit.digest:
        # It has the candidate's own models, refitted on the test rows. Only its terms can differ.
        problem = live.problem
        live = refit.tested.reprice(
            problem.objective,
            limits=problem.given_constraints,
            known_after=problem.known_after,
            decision=problem.decision,
            out_of_fold=refit.out_of_fold,
        )
        return _for_test_rows(with_metadata(live, run=run), refit)
    if not live.metadata.training.digests and version.train_rows.exists():
        rows = pd.read_parquet(version.train_rows.fetch(version))
        live = knowing_its_rows(live, data.separate(rows))
    return _with_table(live, refit)


def _with_table(policy: Policy, refit: Refit) -> Policy:
    """Give a policy the table as its history, with whatever pauses that has."""
    X, y, _ = refit.parameters.data.separate(refit.table)
    return policy.with_history(X, y, max_pause=math.inf)


def _for_test_rows(policy: Policy, refit: Refit) -> Policy:
    """Turn the checks for changed columns off, if the test rows are of the training file."""
    policy = _with_table(policy, refit)
    if provenance.run_of(policy).rows["test_file_rows"]:
        return policy
    return replace(policy, schema=policy.schema.allowing_new(policy.schema.columns))
