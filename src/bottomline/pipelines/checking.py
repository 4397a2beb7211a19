"""Checking a table against the parameters, before anything is trained or saved."""

import pandas as pd

from bottomline.data.cases import Cases
from bottomline.decisions.terms import Terms
from bottomline.evaluation.today import todays_actions
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, SearchParameters


def check_table(
    table: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
) -> None:
    """Raise ``InputError`` unless every row can be decided and scored."""
    data.unseen(table)
    (X, y, weights), scoring = data.separate(table), objective.build()
    labels = scoring.labels_of(y, data.positive)
    terms = Terms.settle(
        scoring,
        labels,
        Cases.gather(X, labels.encode(y), weights),
        limits=search.limits,
        known_after=data.known_after,
        decision=search.decision or "auto",
    )
    if data.baseline is not None:
        todays_actions(data.baseline, terms, X)
