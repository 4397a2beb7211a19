"""The nodes of the ingestion pipeline."""

import logging
from hashlib import sha256
from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.data.examples import EXAMPLES
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.pipelines.checking import check_table
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters, SearchParameters

logger = logging.getLogger(__name__)


def select_rows(
    source: pd.DataFrame,
    data: DataParameters,
    objective: ObjectiveParameters,
    search: SearchParameters,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Keep the rows that pass the filter, and check that each can be decided and scored."""
    table = source
    for condition in data.filter:
        table = table[Formula(condition).holds(table)]
        if table.empty:
            raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
    check_table(table, data, objective, search)

    name = PurePath(data.path).name if data.path else EXAMPLES[str(data.example)].source
    logger.info("Kept %s of %s rows of %s.", f"{len(table):,}", f"{len(source):,}", name)
    return table, {
        "data": data.model_dump(),
        "source": name,
        "rows_read": len(source),
        "rows_kept": len(table),
        "sha256": sha256(pd.util.hash_pandas_object(table).to_numpy().tobytes()).hexdigest(),
    }
