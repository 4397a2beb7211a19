"""The nodes of the evaluation pipeline."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.pipelines.checking import naming_parameters
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)
from bottomline.pipelines.provenance import (
    require_same_features,
    require_same_rows,
    require_same_split,
    require_same_terms,
    run_of,
)
from bottomline.policy.policy import Policy
from bottomline.report.reports import evaluate

ROW_FACTS = ["source", "rows_read", "rows_kept", "train_rows", "set_aside", "test_file_rows"]
ROW_FACTS += ["filtered_out", "sha256", "file_sha256", "test_file_sha256"]


@naming_parameters()
def evaluate_policy(
    policy: Policy,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    rows: dict[str, Any],
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    report: ReportParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Decide the test rows. Return the ledger, and the summary of the whole run."""
    record = run_of(policy)
    require_same_terms(policy, data, objective, search)
    require_same_split(record, rows)
    require_same_rows(rows, data)
    require_same_features(policy, data, test_rows)
    if data.test_path is None:  # The rows are of the training file, so no column has changed.
        policy = replace(policy, schema=policy.schema.allowing_new(policy.schema.columns))
    evaluated = evaluate(
        policy,
        *data.separate(test_rows),
        baseline=data.baseline,
        currency=report.currency,
        segments=report.segments,
        training=data.separate(train_rows),
    )
    summary, ledger, configuration = evaluated.summary, evaluated.ledger, record.configuration
    summary["data"] |= {key: rows[key] for key in ROW_FACTS} | {
        "linked": rows.get("linked"),
        "test_source": PurePath(data.test_path).name if data.test_path else rows["source"],
    }
    summary["configuration"] = configuration | {
        "data": configuration["data"] | {"baseline": data.baseline},
        "report": report.model_dump(),
        "split_seed": rows["split_seed"],
    }
    for role, name in {"group": data.group, "id": data.id}.items():
        if name:
            ledger.insert(0, role, test_rows[name])
    return ledger.reset_index(names="row"), summary
