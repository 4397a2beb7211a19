"""The nodes of the splitting pipeline."""

import logging
from typing import Any

import pandas as pd

from bottomline.data.labels import Labels
from bottomline.data.splitting import hold_out
from bottomline.pipelines.parameters import DataParameters, SplitParameters
from bottomline.pipelines.provenance import require_same_rows

logger = logging.getLogger(__name__)


def split_rows(
    table: pd.DataFrame,
    record: dict[str, Any],
    data: DataParameters,
    split: SplitParameters,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Hold out the test rows, with the same share of each outcome as the training rows have."""
    require_same_rows(record, data)
    target = table[data.target]
    outcomes = Labels.find(target, data.positive, either_will_do=True).encode(target)
    train, test = hold_out(outcomes, split.test_size, seed)
    logger.info("Training on %s rows and holding out %s.", f"{len(train):,}", f"{len(test):,}")
    made_with = {"split": split.model_dump(), "split_seed": seed, "train_rows": len(train)}
    return table.iloc[train], table.iloc[test].sort_index(), record | made_with
