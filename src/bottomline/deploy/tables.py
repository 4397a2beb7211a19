"""The tables that production reads: a DataFrame, a file, or a folder of files."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path

import pandas as pd

from bottomline.data.frames import as_frame, digest_of
from bottomline.data.locations import Location
from bottomline.data.reading import TableFile
from bottomline.data.sources import source_name, with_pandas_missing
from bottomline.deploy.batch import Table
from bottomline.errors import InputError
from bottomline.partitions.sources import Files
from bottomline.partitions.table import Partitions, Running


@dataclass(frozen=True)
class TableReader:
    """Reads tables that have the columns ``header``, and that the setting ``key`` names.

    A user's model takes the columns ``as_text`` as pandas reads them.
    """

    header: list[str]
    key: str
    encoding: str | None = None
    sheet: str | None = None
    as_text: tuple[str, ...] = ()

    def tables(self, source: Table) -> list[Table]:
        """Return the one table, or a folder's files by name, without hidden and marker files."""
        if not isinstance(source, Path):
            return [as_frame(source)]
        if not source.is_dir():
            return [source]
        files = sorted(one for one in source.iterdir() if not one.name.startswith((".", "_", "~$")))
        if folders := [one.name for one in files if one.is_dir()]:
            raise InputError(
                f"{source.name} holds the folder {folders[0]}. Name a folder of files alone in "
                f"`{self.key}`."
            )
        if not files:
            raise InputError(f"The folder {source} holds no files. Correct `{self.key}`.")
        # Dask and Spark write a part even for a partition without rows.
        return [one for one in files if self._file(one).has_rows()] or [*files]

    def chunks(self, table: Table) -> Iterator[pd.DataFrame]:
        """Yield a table's rows, which are numbered from 0."""
        if not isinstance(table, Path):
            yield table.reset_index(drop=True)
            return
        for chunk in self._file(table).chunks():
            yield with_pandas_missing(chunk, self.as_text) if self.as_text else chunk

    def whole(self, source: Table) -> dict[str, pd.DataFrame]:
        """Return all the rows of each of a source's tables, by its name."""
        return {
            source_name(one): self._file(one).whole()
            if isinstance(one, Path)
            else next(self.chunks(one))
            for one in self.tables(source)
        }

    def partitions(self, source: Path) -> Partitions:
        """Return a file, or the files of a folder and of its subfolders, to be read one by one."""
        column = self.header[0] if self.header else None
        files = Files(Location.local(source), column, self.encoding, self.sheet, self.key)
        return files.partitions(Running())

    def digest(self, table: Table) -> str:
        """Return what identifies a table's contents."""
        if not isinstance(table, Path):
            return digest_of(table)
        if not table.is_file():
            raise InputError(f"There is no file {table}. Correct `{self.key}`.")
        with table.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()

    def _file(self, path: Path) -> TableFile:
        return TableFile(path, self.header, self.encoding, self.sheet, self.key)
