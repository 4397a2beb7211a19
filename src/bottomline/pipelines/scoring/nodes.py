"""The nodes of the scoring pipeline."""

from typing import Any

import pandas as pd

from bottomline.decisions.policy import Policy
from bottomline.pipelines.datasets import Reader
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ScoringParameters,
    SearchParameters,
)
from bottomline.pipelines.provenance import require_same_terms


def decide_rows(
    policy: Policy,
    record: dict[str, Any],
    read: Reader,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    scoring: ScoringParameters,
) -> pd.DataFrame:
    """Decide the new rows, within the budget if there is one."""
    require_same_terms(record, data, objective, search)
    features = policy.preparation.features
    words = [str(feature.name) for feature in features if feature.kind == "category"]
    rows = read(str(features[0].name), words)
    decisions = policy.decide(rows, budget=scoring.budget)
    if data.id in rows:
        decisions.insert(0, "id", rows[data.id])
    return decisions.reset_index(names="row")
