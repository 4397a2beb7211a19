"""The nodes of the evaluation pipeline."""

from typing import Any

import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.errors import InputError
from bottomline.evaluation.ledger import make_ledger
from bottomline.evaluation.summary import describe_policy, summarise
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters
from bottomline.pipelines.provenance import require_same_objective

ROW_FACTS = ("source", "positive", "negative", "rows_read", "rows_kept", "train_rows", "sha256")


def evaluate_policy(
    policy: Policy,
    test_rows: pd.DataFrame,
    rows: dict[str, Any],
    record: dict[str, Any],
    objective: ObjectiveParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Decide the test rows. Return the ledger, and the summary of the whole run."""
    configuration = record["configuration"]
    require_same_objective(record, objective)
    if rows != record["rows"]:
        raise InputError(
            "The rows have changed since the policy was made, so it may have been trained on "
            "these test rows. Run again from the search pipeline on."
        )
    data = DataParameters.model_validate(configuration["data"])
    cases = policy.cases(*data.separate(test_rows))
    ledger = make_ledger(policy, cases)
    summary = {
        "data": {"target": data.target} | {key: rows[key] for key in ROW_FACTS},
        "test": summarise(policy, cases, ledger),
        **describe_policy(policy),
        "search": record["search"],
        "configuration": configuration | {"split_seed": rows["split_seed"]},
    }
    if data.id:
        ledger.insert(0, "id", test_rows[data.id])
    return ledger.reset_index(names="row"), summary
