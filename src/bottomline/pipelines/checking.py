"""Checking a table against the parameters, before anything is trained or saved."""

import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import column
from bottomline.data.labels import Labels
from bottomline.decisions.terms import Terms
from bottomline.errors import InputError, listing
from bottomline.evaluation.today import todays_actions
from bottomline.models.leaks import find_leaks
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)


def check_table(
    table: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
) -> None:
    """Raise ``InputError`` unless every row can be decided and scored."""
    data.unseen(table)
    data.order(table, None)
    for name in data.confirmed:
        column(table, name, "`data.confirmed`")
    (X, y, weights), scoring = data.separate(table), objective.build()
    labels = scoring.labels_of(y, data.positive)
    terms = Terms.settle(
        scoring,
        labels,
        Cases.gather(X, labels.encode(y), weights),
        limits=search.limits,
        known_after=data.known_after,
        decision=search.decision,
    )
    if data.baseline is not None:
        todays_actions(data.baseline, terms, X)


def check_segments(table: pd.DataFrame, data: DataParameters, report: ReportParameters) -> None:
    """Raise ``InputError`` now, and not after the search, if a segment is no column."""
    for name in report.segments:
        if name == data.target:
            raise InputError(
                f"The report always shows the target. Take {name!r} out of `report.segments`."
            )
        column(table, name, "`report.segments`")


def refuse_leaks(rows: pd.DataFrame, data: DataParameters) -> None:
    """Stop if a feature alone gives the target away, unless the user has confirmed it."""
    X, y, _ = data.separate(rows)
    outcomes = Labels.find(y, data.positive, either_will_do=True).encode(y)
    cases = Cases.gather(X.drop(columns=data.unseen(rows)), outcomes)
    if leaks := find_leaks(cases, data.confirmed):
        best = max(leaks.values())
        raise InputError(
            f"{listing(leaks)} alone gives away {data.target!r} (ROC AUC {best:.3f}). If it is "
            "filled in after the outcome, list it in `data.ignore`. If you really know it when you "
            "decide, list it in `data.confirmed`."
        )
