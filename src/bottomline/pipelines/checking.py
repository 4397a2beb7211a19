"""Checking a table against the parameters, before anything is trained or saved."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd

from bottomline.data.frames import column
from bottomline.errors import InputError
from bottomline.evaluation.baselines import baseline_actions
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)
from bottomline.policy.problem import DecisionProblem

# The section of the parameters that each of the library's settings is in.
SECTIONS = dict.fromkeys(
    ["ignore", "confirmed", "text", "decimal", "day_first", "time", "id"], "data"
)
SECTIONS["max_errors"] = "scoring"


@contextmanager
def naming_parameters() -> Iterator[None]:
    """Have the library's errors name a project's keys, such as `data.ignore` for `ignore`."""
    try:
        yield
    except InputError as error:
        settings = re.compile(f"`({'|'.join(SECTIONS)})`")
        error.args = (settings.sub(lambda key: f"`{SECTIONS[key[1]]}.{key[1]}`", str(error)),)
        raise


@naming_parameters()
def check_table(
    table: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
) -> None:
    """Raise ``InputError`` unless every row can be decided and scored."""
    scoring = objective.build()
    labels = scoring.labels_of(data.separate(table)[1], data.positive)
    dataset, _ = data.dataset(table, labels)
    problem = DecisionProblem.validate(
        scoring,
        labels,
        dataset,
        limits=search.limits,
        known_after=data.known_after,
        decision=search.decision,
    )
    if data.baseline is not None:
        baseline_actions(data.baseline, problem, dataset.frame)


def check_segments(table: pd.DataFrame, data: DataParameters, report: ReportParameters) -> None:
    """Raise ``InputError`` now, and not after the search, if a segment is no column."""
    for name in report.segments:
        if name == data.target:
            raise InputError(
                f"The report always shows the target. Take {name!r} out of `report.segments`."
            )
        column(table, name, "`report.segments`")
