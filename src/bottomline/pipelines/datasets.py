"""The catalog's own kinds of dataset."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pandas as pd
from kedro.io import AbstractDataset, DatasetError
from kedro_datasets.pandas import CSVDataset

from bottomline.data.examples import EXAMPLES
from bottomline.data.reading import read_table
from bottomline.decisions.folder import DESCRIPTION
from bottomline.decisions.policy import Policy, load_policy
from bottomline.errors import InputError
from bottomline.pipelines.parameters import DataParameters, ScoringParameters

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

# Reads a table, given a column that its header has and those that hold text.
Reader = Callable[[str, Collection[str]], pd.DataFrame]


class SourceDataset(AbstractDataset[None, pd.DataFrame]):
    """The file or the example that the ``data`` parameters name."""

    def __init__(self, data: dict[str, Any], metadata: dict[str, Any] | None = None) -> None:
        self._data = DataParameters.model_validate(data)
        self.metadata = metadata

    def load(self) -> pd.DataFrame:
        """Return the table."""
        data = self._data
        if data.path is None:
            return EXAMPLES[str(data.example)].make()
        return read_table(data.path, data.target, **data.reading())

    def save(self, data: None) -> None:
        """Refuse: a run never writes to the user's table."""
        raise DatasetError("The source table is read-only.")

    def _describe(self) -> dict[str, Any]:
        return {"path": self._data.path, "example": self._data.example}


class NewRowsDataset(AbstractDataset[None, Reader]):
    """The file that ``scoring.path`` names. It loads as a reader, which the policy must guide."""

    def __init__(
        self, data: dict[str, Any], scoring: dict[str, Any], metadata: dict[str, Any] | None = None
    ) -> None:
        self._data = DataParameters.model_validate(data)
        self._path = ScoringParameters.model_validate(scoring).path
        self.metadata = metadata

    def load(self) -> Reader:
        """Return a function that reads the file as the training table was read."""
        if (path := self._path) is None:
            raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
        return lambda column, text: read_table(
            path, column, section="scoring", **self._data.reading(text)
        )

    def save(self, data: None) -> None:
        """Refuse: a run never writes to the user's table."""
        raise DatasetError("The new rows are read-only.")

    def _describe(self) -> dict[str, Any]:
        return {"path": self._path}


class PolicyDataset(AbstractDataset[Policy, Policy]):
    """A policy's folder."""

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath = Path(filepath)
        self.metadata = metadata

    def load(self) -> Policy:
        """Open the policy."""
        return load_policy(self._filepath)

    def save(self, data: Policy) -> None:
        """Write the policy."""
        data.save(self._filepath)

    def _exists(self) -> bool:
        return (self._filepath / DESCRIPTION).is_file()

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}


class JournalDataset(AbstractDataset[None, Path]):
    """A journal's folder. It loads as its path, since the search writes to it while it runs."""

    def __init__(self, filepath: str, metadata: dict[str, Any] | None = None) -> None:
        self._filepath = Path(filepath)
        self.metadata = metadata

    def load(self) -> Path:
        """Return the folder's path."""
        return self._filepath

    def save(self, data: None) -> None:
        """Refuse, as only the search adds to its journal."""
        raise DatasetError("A journal is an input of the search, which writes to it itself.")

    def _exists(self) -> bool:
        return True

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath}


class SpreadsheetDataset(CSVDataset):
    """A CSV file in which no text can run as a formula when a spreadsheet opens it."""

    def save(self, data: pd.DataFrame) -> None:
        """Write the table, with an apostrophe before any text that starts like a formula."""
        safe = data.rename(columns=_as_text)
        for name in safe.select_dtypes(exclude=["number", "bool"]):
            safe[name] = safe[name].astype(object).map(_as_text)
        super().save(safe)


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell
