"""The catalog's datasets for what a run reads."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import pandas as pd
from kedro.io import AbstractDataset, DatasetError

from bottomline.data.examples import EXAMPLES
from bottomline.data.reading import TableFile
from bottomline.errors import InputError
from bottomline.pipelines.parameters import DataParameters

# Opens a file, given names by which to know its header.
Opener = Callable[[Collection[str]], TableFile]
Place = dict[str, Any]


def path_of(place: Place | None) -> Path | None:
    """Return the path in a catalog entry's ``{path: ...}``, if it has one."""
    return Path(str(place["path"])) if place and place["path"] is not None else None


class _ReadOnly(AbstractDataset[None, Any]):
    """Something that the parameters name, and that no run writes to."""

    def __init__(
        self,
        data: dict[str, Any],
        file: Place | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        self._data = DataParameters.model_validate(data)
        self._path = path_of(file)
        self.metadata = metadata

    def save(self, data: None) -> None:
        """Refuse."""
        raise DatasetError("A run never writes to the user's table.")

    def _file(self, path: str | Path, wanted: Collection[str], key: str) -> TableFile:
        return TableFile(Path(path), wanted, self._data.encoding, self._data.sheet, key)

    def _describe(self) -> dict[str, Any]:
        return {"target": self._data.target}


class SourceDataset(_ReadOnly):
    """The file or the example that the ``data`` parameters name."""

    def load(self) -> pd.DataFrame:
        """Return the cells."""
        data = self._data
        if data.example is not None:
            return EXAMPLES[data.example].make()
        if data.path is None:
            raise InputError("Name a file in `data.path`.")
        return self._file(data.path, [data.target], "data.path").whole()


class TestFileDataset(_ReadOnly):
    """The file that ``data.test_path`` names."""

    def load(self) -> pd.DataFrame:
        """Return the cells, of which there are none if no file is named."""
        if (path := self._path) is None:
            return pd.DataFrame()
        return self._file(path, [self._data.target], "data.test_path").whole()


class NewRowsDataset(_ReadOnly):
    """The file that ``scoring.path`` names. Only the policy knows which columns to look for."""

    def load(self) -> Opener:
        """Return a function that opens the file."""
        if (path := self._path) is None:
            raise InputError("Name the rows to decide: add `--params scoring.path=new.csv`.")
        return lambda wanted: self._file(path, wanted, "scoring.path")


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
