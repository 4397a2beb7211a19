"""The nodes of the ingestion pipeline."""

import logging
from hashlib import sha256
from pathlib import PurePath
from typing import Any

import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.examples import EXAMPLES
from bottomline.data.frames import column
from bottomline.errors import InputError
from bottomline.objectives.formulas import Formula
from bottomline.pipelines.parameters import DataParameters, ObjectiveParameters

logger = logging.getLogger(__name__)


def select_rows(
    source: pd.DataFrame, data: DataParameters, objective: ObjectiveParameters
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Keep the rows that pass the filter, and check that every one of them can be scored."""
    table = source
    for condition in data.filter:
        table = table[Formula(condition).holds(table)]
        if table.empty:
            raise InputError(f"No row passes the filter {condition!r}. Correct `data.filter`.")
    for name in data.unseen:
        column(table, name, "`data.id`" if name == data.id else "`data.ignore`")
    X, y = data.separate(table)
    scoring = objective.build()
    labels = scoring.labels_of(y, data.positive)
    scoring.check(Cases.gather(X, labels.encode(y)))

    name = PurePath(data.path).name if data.path else EXAMPLES[str(data.example)].source
    logger.info("Kept %s of %s rows of %s.", f"{len(table):,}", f"{len(source):,}", name)
    return table, {
        "data": data.model_dump(),
        "source": name,
        "positive": labels.positive,
        "negative": labels.negative,
        "rows_read": len(source),
        "rows_kept": len(table),
        "sha256": sha256(pd.util.hash_pandas_object(table).to_numpy().tobytes()).hexdigest(),
    }
