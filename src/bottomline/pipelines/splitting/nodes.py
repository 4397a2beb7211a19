"""The nodes of the splitting pipeline."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.labels import Labels
from bottomline.data.splitting import hold_out
from bottomline.errors import InputError
from bottomline.pipelines.checking import naming_parameters
from bottomline.pipelines.parameters import DataParameters, SplitParameters
from bottomline.pipelines.provenance import require_same_rows

logger = logging.getLogger(__name__)


@naming_parameters()
def split_rows(
    table: pd.DataFrame,
    record: dict[str, Any],
    data: DataParameters,
    split: SplitParameters,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Hold out the test rows. A row that is too late, or in one of their groups, trains nothing."""
    require_same_rows(record, data)
    target = table[data.target]
    labels = Labels.find(target, data.positive, either_will_do=True)
    dataset, roles = data.dataset(table, labels, split.gap)
    keys = dataset.split_keys
    if record["test_file_rows"]:
        tested = np.arange(len(table)) >= len(table) - record["test_file_rows"]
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
    if not len(test):
        raise InputError("No row is left to test on. Raise `split.test_size`.")
    logger.info("Training on %s rows and holding out %s.", f"{len(train):,}", f"{len(test):,}")
    made_with = {"split": split.model_dump(), "split_seed": seed, "train_rows": len(train)}
    made_with["set_aside"] = len(table) - len(train) - len(test)
    made_with["inferred_time"] = roles.time if roles.time_inferred else None
    made_with["linked"] = keys.groups is not None and (data.group is None or keys.links is not None)
    return table.iloc[train], table.iloc[test].sort_index(), record | made_with
