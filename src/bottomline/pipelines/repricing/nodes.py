"""The nodes of the repricing pipeline."""

from dataclasses import replace
from typing import Any

import pandas as pd

from bottomline.pipelines.checking import check_segments, check_table
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)
from bottomline.pipelines.provenance import (
    code_digest,
    require_same_features,
    require_same_rows,
    require_same_split,
    run_of,
)
from bottomline.policy.metadata import RunRecord
from bottomline.policy.policy import Policy


def reprice_policy(
    policy: Policy,
    out_of_fold: pd.DataFrame,
    table: pd.DataFrame,
    rows: dict[str, Any],
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    report: ReportParameters,
) -> Policy:
    """Give the saved policy today's objective, limits and rule. Its models stay as they are."""
    record = run_of(policy)
    # What would stop the evaluation must stop this first, while the old policy is still there.
    require_same_split(record, rows)
    require_same_rows(rows, data)
    require_same_features(policy, data, table)
    check_table(table, data, objective, search)
    check_segments(table, data, report)
    roles = replace(policy.metadata.roles, confirmed=tuple(data.confirmed))
    policy = replace(policy, metadata=replace(policy.metadata, roles=roles))
    repriced = policy.reprice(
        objective.build(),
        limits=search.limits,
        known_after=data.known_after,
        decision=search.decision,
        out_of_fold=out_of_fold,
    )
    configuration = record.configuration | {
        "data": data.model_dump(),
        "objective": objective.model_dump(),
    }
    configuration["search"] = configuration["search"] | search.problem()
    trials = record.search and record.search | {"repriced": True}
    run = RunRecord(record.rows, configuration, code_digest(objective), trials)
    return replace(repriced, metadata=replace(repriced.metadata, run=run))
