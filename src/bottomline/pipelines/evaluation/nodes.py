"""From a policy to its ledger and its summary."""

import math
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from bottomline.deploy.candidates import Contenders, find_contenders, for_test_rows, within_filter
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.provenance import run_of
from bottomline.deploy.registry import Registry
from bottomline.objectives.formulas import Formula
from bottomline.partitions.sources import Labelled
from bottomline.pipelines.large import every_row
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.provenance import require_same_models, settings_of
from bottomline.pipelines.related import by_name
from bottomline.pipelines.wiring import Uncopied
from bottomline.policy.policy import Policy
from bottomline.report.comparison import score_over_no_model
from bottomline.report.every_row import WHOLE_FOR_A_BUDGET, Sample
from bottomline.report.reports import evaluate
from bottomline.report.summary import may_claim_gain
from bottomline.training.large import all_test_rows, meeting, tests_whole_days
from bottomline.training.policies import with_metadata
from bottomline.training.refit import Refit

ROW_FACTS = ["source", "rows_read", "rows_kept", "train_rows", "set_aside", "test_file_rows"]
ROW_FACTS += ["filtered_out", "sha256", "file_sha256", "test_file_sha256", "linked", "too_young"]


@naming_parameters()
def refit_for_comparison(
    parameters: Parameters,
    policy: Policy,
    table: pd.DataFrame,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
    out_of_fold: pd.DataFrame,
    registry: Registry,
    decision_log: DecisionLog | None = None,
    source_files: Any = None,
    **tables: pd.DataFrame,
) -> tuple[Uncopied[Contenders], bool]:
    """Return the policy and the live one as they are compared, and whether to refit on all rows."""
    settings = settings_of(parameters)
    settings.require_same_terms(policy)
    require_same_models(policy, parameters, split_record, test_rows)
    refit = Refit(
        parameters.setup(table),
        policy,
        table,
        train_rows,
        test_rows,
        out_of_fold,
        parameters.split.refit,
        by_name(tables),
        every_row=every_row(parameters, source_files, split_record),
    )
    contenders = find_contenders(refit, registry, settings, decision_log)
    return Uncopied(contenders), refit.is_wanted


def number_policy(contenders: Uncopied[Contenders], registry: Registry) -> dict[str, int]:
    """Reserve the policy's number in the registry, and return it with the live policy's."""
    tested, live = contenders.value.tested, contenders.value.live
    assert tested is not None
    registry.reserve(tested)
    return registry.numbers_of([tested, live])


@naming_parameters()
def evaluate_policy(
    parameters: Parameters,
    policy: Policy,
    table: pd.DataFrame,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    split_record: dict[str, Any],
    contenders: Uncopied[Contenders],
    is_refit_wanted: bool,
    policy_numbers: dict[str, int],
    out_of_fold: pd.DataFrame,
    source_files: Any = None,
    **tables: pd.DataFrame,
) -> tuple[pd.DataFrame, Any]:
    """Decide the test rows, also by the live policy. Return the ledger and the run's summary."""
    data, scoring, fairness = parameters.data, parameters.scoring, parameters.fairness
    large, related = every_row(parameters, source_files, split_record), by_name(tables)
    history: Any = (large, None, None) if large else data.columns.separate(table)
    tested, filtered = for_test_rows(policy, history, related), None
    large = large and all_test_rows(large, split_record)
    if large and scoring.budget is not None:
        test_rows, large = large.whole(WHOLE_FOR_A_BUDGET), None
    if scoring.filter:
        kept, filtered = within_filter(policy, data.columns.separate(test_rows)[0], scoring.filter)
        test_rows = test_rows[kept]
        table = table[within_filter(policy, data.columns.separate(table)[0], scoring.filter)[0]]
        applied = [
            one for one in scoring.filter if Formula(one).text not in filtered["not_applied"]
        ]
        large = large and meeting(large, applied)
    rows, whole = data.columns.separate(test_rows), data.columns.separate(table)
    part_of = None if tests_whole_days(split_record) else whole
    summed = large and Sample(rows[0], Labelled(large, data.weight, data.group, (data.target,)))
    report = evaluate(
        _with_report_settings(tested, parameters, split_record),
        summed or rows[0],
        *rows[1:],
        baseline=data.baseline,
        budget=scoring.budget,
        per=scoring.per,
        explore=scoring.explore,
        random_state=parameters.exploring_seed,
        part_of=part_of,
        training=data.columns.separate(train_rows),
        as_of=math.inf,  # The split has left out the rows that are too young.
        protected=data.protected or [],
        favorable=fairness.favorable,
        out_of_fold=out_of_fold,
        **parameters.report.model_dump(),
    )
    is_summed = "repeats_training" not in (ledger := report.ledger)
    is_new = np.ones(len(test_rows), bool) if is_summed else ~ledger["repeats_training"].to_numpy()
    deployment = replace(parameters.deployment, part_of=part_of)
    promotion, lines = contenders.value.compare(tested, history, related, rows, is_new, deployment)
    promotion |= {"over_no_model": None, "min_impact_ratio": fairness.min_impact_ratio}
    if not policy.problem.payoffs and may_claim_gain(report.figures):
        promotion["over_no_model"] = score_over_no_model(tested, rows, is_new, deployment)

    # Only a run knows which file the rows came from, and how they were split.
    facts = {key: split_record.get(key) for key in ROW_FACTS} | {"scoring_filter": filtered}
    facts["test_source"] = PurePath(data.test_path).name if data.test_path else facts["source"]
    refit = {"rows": len(table)} | ({"is_sample": True} if "sample" in split_record else {})
    summary = {
        **report.summary,
        "data": report.summary["data"] | facts,
        "promotion": promotion,
        "refit": refit if is_refit_wanted else None,
        "policy_numbers": policy_numbers,
    }
    if is_summed:
        return ledger, summary
    for role, name in {"group": data.group, "id": data.id}.items():
        if name:
            ledger.insert(0, role, test_rows[name])
    return ledger.reset_index(names="row").join(lines), summary


def _with_report_settings(
    policy: Policy, parameters: Parameters, split_record: dict[str, Any]
) -> Policy:
    """Add to a policy's record the parameters that may have changed since its search."""
    record = run_of(policy)
    reported = parameters.data.model_dump(include={"baseline", "protected"})
    configuration = record.configuration | {
        "data": record.configuration["data"] | reported,
        "report": parameters.report.model_dump(),
        "split_seed": split_record["split_seed"],
    }
    return with_metadata(policy, run=replace(record, configuration=configuration))
