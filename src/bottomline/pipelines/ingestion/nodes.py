"""The nodes of the ingestion pipeline."""

import logging
from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import column, digest_of
from bottomline.data.labels import Labels
from bottomline.data.reading import check_size, check_unique_names
from bottomline.data.schema import Schema
from bottomline.data.spelling import unify_spellings, with_names
from bottomline.errors import InputError
from bottomline.evaluation.baselines import baseline_columns
from bottomline.objectives.formulas import Formula
from bottomline.pipelines.checking import check_segments, check_table, naming_parameters
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)

logger = logging.getLogger(__name__)


@naming_parameters()
def select_rows(
    source: pd.DataFrame,
    test_file: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    report: ReportParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Parse the columns, keep the rows that pass the filter, and check that each can be scored.

    The rows of a separate test file come last, numbered as in that file.
    """
    name = _name_of(data)
    check_unique_names(name, [*map(str, source.columns)])
    check_size(name, source.shape[1], source.size)
    scoring = objective.build()
    read = {name for condition in data.filter for name in Formula(condition).columns}
    priced = scoring.payoff_columns()
    read |= {*priced, *filter(None, [data.time, data.weight])}
    hidden = {data.target, *data.ignore, *data.known_after, *filter(None, [data.id, data.group])}
    named = {
        *read,
        *hidden,
        *data.confirmed,
        *data.text,
        *report.segments,
        *baseline_columns(data.baseline),
    }
    cells = with_names(source.rename(columns=str).reset_index(drop=True), named)
    for title in data.text:
        column(cells, title, "`data.text`")
    schema, whole = Schema.infer(
        cells,
        data.formats,
        text=data.as_text,
        plain=[*priced, *data.confirmed],
        unused=hidden - read,
    )
    table = _kept(whole, data, [data.positive])
    dropped = whole[data.target].drop(table.index)
    check_table(table, data, objective, search)
    check_segments(table, data, report)
    logger.info("Kept %s of %s rows of %s.", f"{len(table):,}", f"{len(source):,}", name)
    own_rows = len(table)
    if data.test_path is not None:
        cells = with_names(test_file, table.columns)
        for title in table:
            column(cells, title, "`data.test_path`")
        try:
            parser = schema.parser(table.columns, data.formats)
            typed = parser.parse(cells[table.columns], optional=hidden - read)
            labels = Labels.find(table[data.target], data.positive, either_will_do=True)
            typed = _kept(typed, data, [])
            typed[data.target] = labels.decode(labels.encode(typed[data.target]))
            table = pd.concat([table, typed]).astype({data.target: table[data.target].dtype})
            check_table(table, data, objective, search)
        except InputError as error:
            raise InputError(f"In {PurePath(data.test_path).name}: {error}") from error
    return table, {
        "data": data.model_dump(),
        "source": name,
        "columns": {
            name: {"kind": one.kind, "format": one.format, "unit": one.unit}
            for name, one in schema.columns.items()
        },
        "rows_read": len(source) + len(test_file),
        "rows_kept": len(table),
        "filtered_out": _tally(dropped, table[data.target]),
        "test_file_rows": len(table) - own_rows,
        "sha256": digest_of(table, table.index.to_numpy()),
        "file_sha256": source.attrs.get("sha256"),
        "test_file_sha256": test_file.attrs.get("sha256"),
    }


def _name_of(data: DataParameters) -> str:
    if data.example is not None:
        return EXAMPLES[data.example].source
    return "the catalog's table" if data.path is None else PurePath(data.path).name


def _tally(dropped: pd.Series, kept: pd.Series) -> dict[str, Any] | None:
    """Count the rows that the filter left out, and those with each of the kept rows' labels."""
    outcomes = {str(label): int(dropped.isin([label]).sum()) for label in kept.unique()}
    return {"rows": len(dropped), "outcomes": outcomes} if len(dropped) else None


def _kept(table: pd.DataFrame, data: DataParameters, labels: Any) -> pd.DataFrame:
    """Return the rows that pass the filter, with each label in one spelling."""
    table[data.target] = unify_spellings(column(table, data.target, "`data.target`"), labels)
    for condition in data.filter:
        table = table[Formula(condition).is_true(table)]
        if table.empty:
            raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
    return table
