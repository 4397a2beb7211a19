"""The nodes of the ingestion pipeline."""

import logging
from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import column, digest_of
from bottomline.data.reading import refuse_repeated, refuse_too_large
from bottomline.data.typist import Typist, spelt_alike
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.pipelines.checking import check_segments, check_table
from bottomline.pipelines.parameters import (
    DataParameters,
    ObjectiveParameters,
    ReportParameters,
    SearchParameters,
)

logger = logging.getLogger(__name__)


def select_rows(
    source: pd.DataFrame,
    test_file: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
    report: ReportParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Type the columns, keep the rows that pass the filter, and check that each can be scored.

    The rows of a separate test file come last, numbered as in that file.
    """
    name = _name_of(data)
    refuse_repeated(name, [*map(str, source.columns)])
    refuse_too_large(name, source.shape[1], source.size)
    for title in data.text:
        column(source, title, "`data.text`")
    typist = Typist(data.ways, data.as_text)
    whole = typist(source.rename(columns=str).reset_index(drop=True))
    table = _kept(whole, data, [data.positive])
    dropped = whole[data.target].drop(table.index)
    check_table(table, data, objective, search)
    check_segments(table, data, report)
    logger.info("Kept %s of %s rows of %s.", f"{len(table):,}", f"{len(source):,}", name)
    own_rows = len(table)
    if data.test_path is not None:
        cells = pd.DataFrame(
            {title: column(test_file, title, "`data.test_path`") for title in table}
        )
        cells.attrs = test_file.attrs
        try:
            typed = Typist(data.ways, earlier=typist.learned)(cells)
            table = pd.concat([table, _kept(typed, data, table[data.target].unique())])
            check_table(table, data, objective, search)
        except InputError as error:
            raise InputError(f"In {PurePath(data.test_path).name}: {error}") from error
    return table, {
        "data": data.model_dump(),
        "source": name,
        "reading": typist.learned,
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
    """Return the rows that pass the filter, with each label spelt one way."""
    table[data.target] = spelt_alike(column(table, data.target, "`data.target`"), labels)
    for condition in data.filter:
        table = table[Formula(condition).holds(table)]
        if table.empty:
            raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
    return table
