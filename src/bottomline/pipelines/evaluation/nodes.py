"""The nodes of the evaluation pipeline."""

from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.evaluation.evaluating import evaluate
from bottomline.evaluation.summary import describe_policy
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, SearchParameters
from bottomline.pipelines.provenance import (
    require_same_features,
    require_same_rows,
    require_same_split,
    require_same_terms,
    run_of,
)

ROW_FACTS = ("source", "rows_read", "rows_kept", "train_rows", "set_aside", "sha256")


def evaluate_policy(
    policy: Policy,
    train_rows: pd.DataFrame,
    test_rows: pd.DataFrame,
    rows: dict[str, Any],
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Decide the test rows. Return the ledger, and the summary of the whole run."""
    record = run_of(policy)
    require_same_terms(policy, data, objective, search)
    require_same_split(record, rows)
    require_same_rows(rows, data)
    require_same_features(policy, data, test_rows)
    ledger, figures = evaluate(
        policy,
        *data.separate(test_rows),
        baseline=data.baseline,
        training=data.separate(train_rows)[:2],
    )
    configuration = record["configuration"]
    made_with = {"data": configuration["data"] | {"baseline": data.baseline}}
    summary = {
        "data": {"target": data.target, "positive": policy.labels.positive}
        | {"test_source": PurePath(data.test_path).name if data.test_path else rows["source"]}
        | {key: rows[key] for key in ROW_FACTS},
        "test": figures,
        **describe_policy(policy),
        "search": record["search"],
        "configuration": configuration | made_with | {"split_seed": rows["split_seed"]},
    }
    if data.id:
        ledger.insert(0, "id", test_rows[data.id])
    return ledger.reset_index(names="row"), summary
