"""The nodes from a project's table to its checked rows."""

import math
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import as_frame, as_names, column, is_dask
from bottomline.data.labels import Labels
from bottomline.data.locations import Location
from bottomline.data.sources import Source, source_name
from bottomline.data.spelling import with_names
from bottomline.decisions.budget import DAY, BatchBudget
from bottomline.errors import InputError
from bottomline.features.computed import Features
from bottomline.objectives.business_rules import read_rules, rule_columns
from bottomline.partitions.sampling import HELD, NARROWER
from bottomline.pipelines.large import files_of, partitions_in
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.policy.monotone import read_directions
from bottomline.report.alternatives import check_comparable
from bottomline.report.current_rule import baseline_actions, baseline_columns
from bottomline.report.groups import favorable_actions
from bottomline.report.summary import names_by_label
from bottomline.training.large import sampled
from bottomline.training.policies import load_model
from bottomline.training.tables import File, RowRecord, Tables, with_dates

# What to do about too many cells, if all the rows must be held, and if they need not.
ADVICE = (
    "A test file, a backtest, `model.path`, feature nodes and the next table need all their rows "
    "at once, so give those fewer.",
    NARROWER,
)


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
    source_files: Any = None,
) -> tuple[pd.DataFrame, RowRecord]:
    """Parse the columns, keep the rows that pass the filter, and check that each can be scored.

    ``with_features`` is what ``features`` made of ``read_rows``. If the ``source_files`` have too
    many rows to hold, a weighted sample of them is returned.
    """
    data, size = parameters.data, HELD * parameters.search.sample_size
    needs_all = parameters.model.path is not None or (data.entities and test_file is not None)
    if source_files is None or needs_all:
        tables = read_tables(parameters, source_table, test_file)
    else:
        tables = _held(parameters, source_files, test_file, size)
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
    if (budget := parameters.scoring.budget) is not None:
        problem.space.budget(budget)
        for name in BatchBudget.columns_of(budget, parameters.scoring.per):
            if name != DAY:
                column(with_names(table, [name]), name, "To measure `scoring.budget`, the report")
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
    if parameters.model.score is not None and not data.entities:  # It may be of their past.
        column(table, parameters.model.score, "`model.score`")
    return labels


def _held(parameters: Parameters, source: Any, test_file: Source, size: float) -> Tables:
    """Read and parse the table or, if it has more than ``size`` rows, a sample of that size."""
    if not is_dask(source) and (file := _read(parameters, source, "data.path", size)):
        return _parsed(parameters, file, test_file)
    table = partitions_in(parameters, source).surveyed(parameters.seed)
    if table.rows <= size:
        return read_tables(parameters, source, test_file)
    file = File(source_name(source), None, table.pilot, table.sizes_by_name)
    pilot = _parsed(parameters, file, test_file)
    by = parameters.setup(pilot.parsed[0]).importance(
        parameters.data.target, parameters.data.weight
    )
    return sampled(pilot, table, by, size, parameters.seed)


def read_tables(parameters: Parameters, source: Source, test_file: Source = None) -> Tables:
    """Read and parse the whole table, and any test file."""
    if source is None and parameters.data.example is not None:
        example = EXAMPLES[parameters.data.example]
        return _parsed(parameters, File(example.source, None, example.make()), test_file)
    return _parsed(parameters, cast(File, _read(parameters, source, "data.path")), test_file)


def _read(
    parameters: Parameters, source: Source, key: str, max_rows: float = math.inf
) -> File | None:
    """Return all the cells that the parameter ``key`` names, unless they have too many rows."""
    if source is None:
        raise InputError(f"There is no table to read. Name a file in `{key}`, or in the catalog.")
    if not isinstance(source, Location | Path):
        return File(source_name(source), source, as_frame(source))
    files = files_of(parameters, source, key)
    if (cells := files.whole(max_rows, ADVICE[max_rows < math.inf])) is None:
        return None
    is_reread = parameters.model.path is not None and not files.location.is_folder()
    copy = files.location.fetch(cells) if is_reread else None
    return File(source_name(source), copy, cells, cells.attrs.pop("sizes", {}))


def _parsed(parameters: Parameters, file: File, test_file: Source) -> Tables:
    data, files = parameters.data, [file]
    if test_file is not None or data.test_path is not None:
        files.append(cast(File, _read(parameters, test_file, "data.test_path")))
    named = [*parameters.report.segments, *baseline_columns(data.baseline)]
    named += as_names(parameters.model.score)
    named += BatchBudget.columns_of(parameters.scoring.budget, parameters.scoring.per)
    objective, ruled = (
        parameters.objective.build(),
        rule_columns(read_rules(parameters.search.rules)),
    )
    return Tables.parse(files, data.columns, objective, data.filter, named, ruled)
