"""Kedro's SQL datasets, with long whole numbers kept exact beside a NULL."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from kedro_datasets.pandas import sql_dataset

LONGEST_EXACT_FLOAT = 2**53


class SQLQueryDataset(sql_dataset.SQLQueryDataset):
    """A query. It runs a second time if pandas has rounded one of its columns."""

    def load(self) -> pd.DataFrame:
        """Return the rows."""
        return _exactly(super().load, self._load_args)


class SQLTableDataset(sql_dataset.SQLTableDataset):
    """A table. It is read a second time if pandas has rounded one of its columns."""

    def load(self) -> pd.DataFrame:
        """Return the rows."""
        return _exactly(super().load, self._load_args)


def _exactly(load: Callable[[], pd.DataFrame], load_args: dict[str, Any]) -> pd.DataFrame:
    """Ask for nullable types only if they are needed, as pandas then fails on a binary column."""
    table = load()
    is_long = table.select_dtypes("float").abs() >= LONGEST_EXACT_FLOAT
    if "dtype_backend" in load_args or not is_long.any(axis=None):
        return table
    load_args["dtype_backend"] = "numpy_nullable"
    return load()
