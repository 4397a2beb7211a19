"""The nodes from a project's table to its checked rows."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import as_names, column
from bottomline.data.labels import Labels
from bottomline.data.sources import Source, cells_of, source_name
from bottomline.decisions.budget import BatchBudget
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.objectives.business_rules import read_rules, rule_columns
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.policy.monotone import read_directions
from bottomline.report.alternatives import check_comparable
from bottomline.report.current_rule import baseline_actions, baseline_columns
from bottomline.report.groups import favorable_actions
from bottomline.report.summary import names_by_label
from bottomline.training.policies import load_model
from bottomline.training.tables import File, RowRecord, Tables, with_dates


@naming_parameters()
def read_rows(
    parameters: Parameters, source_table: Source, test_file: Source = None
) -> pd.DataFrame:
    """Return all the parsed rows for a user's features, without the columns that come later."""
    return parameters.data.columns.known(read_tables(parameters, source_table, test_file).rows)


@naming_parameters()
def select_rows(
    parameters: Parameters,
    source_table: Source,
    test_file: Source = None,
    model_file: Path | None = None,
    features: Features | None = None,
    with_features: Any = None,
) -> tuple[pd.DataFrame, RowRecord]:
    """Parse the columns, keep the rows that pass the filter, and check that each can be scored.

    ``with_features`` is what ``features`` made of ``read_rows``.
    """
    tables = read_tables(parameters, source_table, test_file)
    if features:
        tables = tables.with_features(features, with_features)
    if parameters.model.path is not None:
        tables = tables.for_model(load_model(model_file), parameters.model.path)
    table, record = tables.select(partial(check_table, parameters))
    return table, {"data": parameters.data.model_dump()} | record


def check_table(parameters: Parameters, table: pd.DataFrame, record: RowRecord) -> Labels:
    """Stop now, and not after the search, if a parameter does not fit the rows."""
    data, fairness, report = parameters.data, parameters.fairness, parameters.report
    setup = parameters.setup(table)
    labels, dataset = setup.dataset_of(with_dates(table, record))
    problem, dataset = setup.problem_on(labels, dataset.take(np.flatnonzero(setup.mature(dataset))))
    read_directions(setup.monotone, dataset, problem)
    if parameters.scoring.budget is not None:
        problem.space.budget(parameters.scoring.budget)
    favorable_actions(fairness.favorable, problem)
    if fairness.min_impact_ratio and not (problem.protected and problem.actions):
        raise InputError(
            "An impact ratio takes `data.protected` and a few actions, which a quantity does not "
            "have. Add the columns, or remove `fairness.min_impact_ratio`."
        )
    if fairness.seeks_alternatives:
        check_comparable(problem)
    if data.baseline is not None:
        baseline_actions(data.baseline, problem, dataset.frame)
    names_by_label(report.outcome_names, labels.outcomes)
    for name in report.segments:
        if name == data.target:
            raise InputError(
                f"The report always shows the target. Take {name!r} out of `report.segments`."
            )
        column(table, name, "`report.segments`")
    if parameters.model.score is not None:
        column(table, parameters.model.score, "`model.score`")
    return labels


def read_tables(parameters: Parameters, source: Source, test_file: Source = None) -> Tables:
    """Read and parse the table, and any test file."""
    data = parameters.data

    def read(source: Source, key: str) -> File:
        cells = cells_of(source, key, data.target, data.encoding, data.sheet)
        return File(source_name(source), source, cells)

    if source is None and data.example is not None:
        example = EXAMPLES[data.example]
        files = [read(example.make(), "data.example")._replace(name=example.source)]
    else:
        files = [read(source, "data.path")]
    if test_file is not None or data.test_path is not None:
        files.append(read(test_file, "data.test_path"))
    named = [*parameters.report.segments, *baseline_columns(data.baseline)]
    named += as_names(parameters.model.score)
    named += BatchBudget.columns_of(parameters.scoring.budget, parameters.scoring.per)
    objective, ruled = (
        parameters.objective.build(),
        rule_columns(read_rules(parameters.search.rules)),
    )
    return Tables.parse(files, data.columns, objective, data.filter, named, ruled)
