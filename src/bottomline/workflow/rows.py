"""From a user's table to checked training rows and test rows."""

import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any, NamedTuple, TypeAlias

import joblib
import numpy as np
import pandas as pd

from bottomline.data.columns import ColumnSchema, kind_of
from bottomline.data.confirmed import read_confirmed, trusted
from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import TEXT, Name, as_frame, column, digest_of
from bottomline.data.parsing import Parser
from bottomline.data.protected import read_protected
from bottomline.data.reading import TableFile, check_size, check_unique_names
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings, with_names
from bottomline.data.splitting import hold_out
from bottomline.data.zones import zone_of
from bottomline.errors import InputError
from bottomline.evaluation.alternatives import check_comparable
from bottomline.evaluation.baselines import baseline_actions, baseline_columns
from bottomline.evaluation.fairness import favorable_actions
from bottomline.models.fitted import input_columns
from bottomline.objectives.formulas import Formula
from bottomline.policy.monotone import read_directions
from bottomline.policy.preparation import as_experiment
from bottomline.policy.problem import DecisionProblem
from bottomline.report.summary import names_by_label
from bottomline.workflow.feature_nodes import Features, known_when_deciding
from bottomline.workflow.parameters import DataParameters, Parameters, naming_parameters
from bottomline.workflow.provenance import require_same_rows

logger = logging.getLogger(__name__)

# A table, or the file that holds it.
Source: TypeAlias = pd.DataFrame | Path | None
# What pandas.read_csv takes for a missing value, according to its documentation.
PANDAS_MISSING = ["#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND"]
PANDAS_MISSING += ["1.#QNAN", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]


@naming_parameters()
def read_rows(
    parameters: Parameters, source_table: Source, test_file: Source = None
) -> pd.DataFrame:
    """Return all the parsed rows for a user's features, without the columns that come later."""
    tables = _parse(parameters, source_table, test_file).tables
    return known_when_deciding(pd.concat(tables, ignore_index=True), parameters.data)


@naming_parameters()
def select_rows(
    parameters: Parameters,
    source_table: Source,
    test_file: Source = None,
    model_file: Path | None = None,
    features: Features | None = None,
    with_features: Any = None,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Parse the columns, keep the rows that pass the filter, and check that each can be scored.

    ``with_features`` is what ``features`` made of ``read_rows``. The rows of a separate test file
    come last, numbered as in that file.
    """
    data, parsed = parameters.data, _parse(parameters, source_table, test_file)
    tables, record = parsed.tables, parsed.record
    if features:
        new = features.checked(pd.concat(tables, ignore_index=True), with_features, data)
        parts = new[: len(tables[0])], new[len(tables[0]) :].reset_index(drop=True)
        tables = [table.join(part) for table, part in zip(tables, parts, strict=False)]
        record["features"] = {"columns": [*new], "digest": features.digest}
        record["columns"] |= {
            name: {
                "kind": kind_of(new[name]),
                "format": None,
                "unit": None,
                "zone": zone_of(new[name]) if kind_of(new[name]) == "date" else None,
            }
            for name in new
        }
    if parameters.model.path is not None:
        read = input_columns(load_model(model_file), parsed.cells[0])
        cells = [*map(_with_spaces, parsed.cells, [source_table, test_file])]
        tables, as_text = _as_pandas_reads(parameters, cells, tables, read)
        record["model"] = {"path": parameters.model.path, "text": as_text}
    table = _kept(tables[0], data, [data.positive])
    dropped, own_rows = tables[0][data.target].drop(table.index), len(table)
    check_table(parameters, table, record)
    logger.info(
        "Kept %s of %s rows of %s.", f"{own_rows:,}", f"{len(tables[0]):,}", record["source"]
    )
    for tested in tables[1:]:
        try:
            labels = parameters.labels_of(table)
            tested = _kept(tested, data, [])
            tested[data.target] = labels.decode(labels.encode(tested[data.target]))
            dtype = table[data.target].dtype if labels.classes else np.float64
            table = pd.concat([table, tested]).astype({data.target: dtype})
            check_table(parameters, table, record)
        except InputError as error:
            raise InputError(f"In {source_name(test_file)}: {error}") from error
    classes = () if parameters.objective.build().is_numeric else table[data.target].unique()
    counts = {str(one): int(dropped.isin([one]).sum()) for one in classes}
    return table, record | {
        "rows_kept": len(table),
        "filtered_out": {"rows": len(dropped), "outcomes": counts} if len(dropped) else None,
        "test_file_rows": len(table) - own_rows,
        "sha256": digest_of(table, table.index.to_numpy()),
    }


@naming_parameters()
def split_rows(
    parameters: Parameters, table: pd.DataFrame, table_record: dict[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Hold out the test rows. A row that is too late, or in one of their groups, trains nothing."""
    data, split, seed = parameters.data, parameters.split, parameters.seed
    require_same_rows(table_record, data)
    target = table[data.target]
    labels = parameters.labels_of(table)
    dataset, roles = data.dataset(_with_dates(table, table_record), labels, split.gap)
    keys = dataset.split_keys
    if table_record["test_file_rows"]:
        tested = np.arange(len(table)) >= len(table) - table_record["test_file_rows"]
        train, test = np.flatnonzero(keys.may_train(tested)), np.flatnonzero(tested)
    else:
        train, test = hold_out(dataset.outcomes, split.test_size, seed, keys)
    if lacking := [label for label in labels.classes if not (target.iloc[train] == label).any()]:
        advice = "Hold out fewer rows, or shorten `split.gap`."
        if roles.time_inferred:
            advice = (
                f"The outcome moves with the date, so {roles.time!r} was taken as the time. If it "
                "is filled in afterwards, list it in `ignore`, and otherwise in `confirmed`."
            )
        raise InputError(
            f"No row labelled {lacking[0]!r} is left to train on, once the test rows' time and "
            f"groups are kept apart. {advice}"
        )
    if not len(train):
        raise InputError("No row is left to train on. Hold out fewer, or shorten `split.gap`.")
    if not len(test):
        raise InputError("No row is left to test on. Raise `split.test_size`.")
    logger.info("Fitting on %s rows and holding out %s.", f"{len(train):,}", f"{len(test):,}")
    made_with = {"split": split.model_dump(), "split_seed": seed, "train_rows": len(train)}
    made_with["set_aside"] = len(table) - len(train) - len(test)
    made_with["inferred_time"] = roles.time if roles.time_inferred else None
    made_with["linked"] = keys.groups is not None and (data.group is None or keys.links is not None)
    return table.iloc[train], table.iloc[test].sort_index(), table_record | made_with


def check_table(parameters: Parameters, table: pd.DataFrame, record: dict[str, Any]) -> None:
    """Raise ``InputError`` now, and not after the search, if the parameters do not fit the rows."""
    data, scoring = parameters.data, parameters.objective.build()
    for name in data.text:
        column(table, name, "`data.text`")
    labels = scoring.labels_of(data.separate(table)[1], data.positive)
    dataset, _ = data.dataset(_with_dates(table, record), labels)
    scoring, assignment = as_experiment(scoring, labels, table, data.treatment, data.propensity)
    rule, protected = parameters.search.rule_settings(), read_protected(data.protected)
    problem = DecisionProblem.validate(
        scoring,
        labels,
        dataset,
        known_after=data.known_after,
        assignment=assignment,
        protected=protected,
        **rule,
    )
    read_directions(parameters.search.monotone, dataset, problem)
    favorable_actions(parameters.fairness.favorable, problem)
    if parameters.fairness.min_impact_ratio and not (protected and problem.actions):
        raise InputError(
            "An impact ratio takes `data.protected` and a few actions, which a quantity does not "
            "have. Add the columns, or remove `fairness.min_impact_ratio`."
        )
    if parameters.fairness.seeks_alternatives:
        check_comparable(problem)
    problem.with_treatment(dataset)
    if data.baseline is not None:
        baseline_actions(data.baseline, problem, dataset.frame)
    names_by_label(parameters.report.outcome_names, labels.outcomes)
    for name in parameters.report.segments:
        if name == data.target:
            raise InputError(
                f"The report always shows the target. Take {name!r} out of `report.segments`."
            )
        column(table, name, "`report.segments`")
    if parameters.model.score is not None:
        column(table, parameters.model.score, "`model.score`")


def load_model(file: Path | None) -> Any:
    """Open the fitted model that ``model.path`` names."""
    if file is None or not file.is_file():
        raise InputError(f"There is no file {file or 'in the catalog'}. Correct `model.path`.")
    try:
        return joblib.load(file)
    except Exception as error:  # A pickle can raise anything.
        raise InputError(
            f"{file.name} cannot be opened: {error!r}. Name a file from joblib.dump or pickle in "
            "`model.path`, and install the packages that the model was made with."
        ) from error


def source_name(source: Source) -> str:
    """Return what messages and the report call a table."""
    return source.name if isinstance(source, PurePath) else "the catalog's table"


def with_pandas_missing(cells: pd.DataFrame, names: Collection[Name]) -> pd.DataFrame:
    """Return a file's cells with missing values in these columns where pandas would read them."""
    cells = with_names(cells, names).copy(deep=False)
    for name in (name for name in names if name in cells and cells.attrs.get("delimiter")):
        cells[name] = cells[name].mask(cells[name].isin(PANDAS_MISSING))
    return cells


class _Parsed(NamedTuple):
    """The table and any test file, before and after parsing, and how they were read."""

    cells: list[pd.DataFrame]
    tables: list[pd.DataFrame]
    record: dict[str, Any]


def _parse(parameters: Parameters, source: Source, test_file: Source) -> _Parsed:
    data, name = parameters.data, source_name(source)
    if source is None and data.example is not None:
        source, name = EXAMPLES[data.example].make(), EXAMPLES[data.example].source
    files = [_cells(source, data, "data.path")]
    if test_file is not None or data.test_path is not None:
        files.append(_cells(test_file, data, "data.test_path"))
    check_unique_names(name, [*map(str, files[0].columns)])
    check_size(name, files[0].shape[1], files[0].size)
    read, dates = _read_as_values(parameters) | {*filter(None, [data.time])}, data.dates or []
    hidden = {data.target, *data.ignore, *filter(None, [data.id, data.group])}
    hidden |= {*data.later_columns(), *(data.entities or ())}  # Ids keep their spellings.
    confirmed = read_confirmed(data.confirmed)
    named = {
        *read,
        *hidden,
        *trusted(confirmed),
        *data.as_text,
        *dates,
        *parameters.report.segments,
    }
    named |= {*baseline_columns(data.baseline), *filter(None, [parameters.model.score])}
    cells = [with_names(files[0].rename(columns=str).reset_index(drop=True), named)]
    for title in dates:
        column(cells[0], title, "`data.dates`")
    objective = parameters.objective.build()
    plain = [*objective.payoff_columns(), *trusted(confirmed, "time")]
    plain += [*[data.target] * objective.is_numeric]
    schema, table = Schema.infer(
        cells[0], data.formats, text=data.as_text, plain=plain, dates=dates, unused=hidden - read
    )
    tables = [table]
    for file in files[1:]:
        file = with_names(file.rename(columns=str).reset_index(drop=True), table.columns)
        for title in table:
            column(file, title, "`data.test_path`")
        cells.append(file[table.columns])
        try:
            tables.append(schema.parser(table, data.formats).parse(cells[1], hidden - read))
        except InputError as error:
            raise InputError(f"In {source_name(test_file)}: {error}") from error
    columns = {
        title: {"kind": one.kind, "format": one.format, "unit": one.unit, "zone": one.zone}
        for title, one in schema.columns.items()
    }
    record: dict[str, Any] = {"data": data.model_dump(), "source": name, "columns": columns}
    record |= {"rows_read": sum(map(len, files)), "file_sha256": files[0].attrs.get("sha256")}
    record["test_file_sha256"] = files[1].attrs.get("sha256") if files[1:] else None
    return _Parsed(cells, tables, record)


def _cells(source: Source, data: DataParameters, key: str) -> pd.DataFrame:
    if source is None:
        raise InputError(f"There is no table to read. Name a file in `{key}`, or in the catalog.")
    if isinstance(source, Path):
        return TableFile(source, [data.target], data.encoding, data.sheet, key).whole()
    return as_frame(source)


def _read_as_values(parameters: Parameters) -> set[str]:
    """Return the columns that the payoffs, the filter and the weights compute with."""
    data, objective = parameters.data, parameters.objective.build()
    filtered = (name for condition in data.filter for name in Formula(condition).columns)
    amounts = filter(None, [data.weight, data.target if objective.is_numeric else None])
    return {*filtered, *objective.payoff_columns(), *amounts}


def _with_spaces(cells: pd.DataFrame, source: Source) -> pd.DataFrame:
    """Put back the spaces around a text file's cells, which pandas keeps."""
    if isinstance(source, Path) and (delimiter := cells.attrs.get("delimiter")):
        with suppress(ValueError):  # A model cannot have been fitted on what pandas cannot read.
            typed = pd.read_csv(source, sep=delimiter, dtype=TEXT, encoding=cells.attrs["encoding"])
            typed = with_names(typed, cells.columns).reindex_like(cells).astype(TEXT)
            return cells.mask(typed.apply(lambda one: one.str.strip()) == cells, typed)
    return cells


def _as_pandas_reads(
    parameters: Parameters, cells: list[pd.DataFrame], tables: list[pd.DataFrame], read: list[Name]
) -> tuple[list[pd.DataFrame], list[Name]]:
    """Give a model's columns the form that pandas reads them in. Also name those that stay text."""
    computed_with = _read_as_values(parameters) | {parameters.data.target}
    names = [name for name in read if name in cells[0] and name not in computed_with]
    file, as_text = cells[0].attrs, []
    typed = pd.concat([with_pandas_missing(one, names) for one in cells], keys=range(len(cells)))
    for name in (name for name in names if kind_of(typed[name]) == "text"):
        values, kind = typed[name], ColumnSchema.infer(name, typed[name]).kind
        if file.get("delimiter") and name not in parameters.data.text:
            with suppress(ValueError):  # With decimal commas, pandas was told of them.
                has_commas = file["delimiter"] != "," and values.str.contains(",").any()
                values = pd.to_numeric(values.str.replace(",", ".") if has_commas else values)
        if (file.get("in_workbook") and kind != "text") or (file and kind == "boolean"):
            continue
        as_text += [name] * (kind_of(values) == "text")
        tables = [table.assign(**{str(name): values[at]}) for at, table in enumerate(tables)]
    return tables, as_text


def _with_dates(table: pd.DataFrame, record: dict[str, Any]) -> pd.DataFrame:
    """Parse the dates that a user's model takes as text, since a split must still go by them."""
    as_text = {name: record["columns"][name] for name in record.get("model", {}).get("text", [])}
    dates = [ColumnSchema(name, **one) for name, one in as_text.items() if one["kind"] == "date"]
    return Parser(dates).parse(table) if dates else table


def _kept(table: pd.DataFrame, data: DataParameters, labels: Any) -> pd.DataFrame:
    """Return the rows that pass the filter, with each label in one spelling."""
    table[data.target] = unify_spellings(column(table, data.target, "`data.target`"), labels)
    for condition in data.filter:
        table = table[Formula(condition).is_true(table)]
        if table.empty:
            raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
    return table
