"""The partitions of a folder, of a file, and of a Dask DataFrame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple, cast
from urllib.parse import unquote

import pandas as pd

from bottomline.data.columns import STANDS_FOR, sampling_weights
from bottomline.data.dataset import checked_weights
from bottomline.data.frames import TEXT, Name, as_frame, as_names, is_dask
from bottomline.data.locations import Location
from bottomline.data.reading import FEWER, NoRowsError, TableFile
from bottomline.errors import InputError, hint
from bottomline.partitions.sampling import Importance, draw
from bottomline.partitions.table import CELLS_PER_CHUNK, Partition, Partitions, Running, Whole

# A job keeps its file's results until it ends, so a larger file is handed out in chunks.
MAX_BYTES_PER_JOB = 2**28
# What Spark and Hive call the folder of the rows whose key is missing.
NO_KEY = "__HIVE_DEFAULT_PARTITION__"
# How the names of the empty objects end that stand for folders in a store such as S3.
MARKERS = ("/", "_$folder$")


@dataclass(frozen=True)
class Files:
    """A file, or a folder's files. The other fields are those of ``TableFile``."""

    location: Location
    target: Name | None
    encoding: str | None = None
    sheet: str | None = None
    key: str = "data.path"

    def partitions(self, running: Running) -> Partitions:
        """Return a partition for each file, in the order of their names."""
        most = MAX_BYTES_PER_JOB if self.location.is_folder() else -1
        parts = (
            Partition(name, partial(self._chunks, name), size > most)
            for name, size in self._sizes().items()
        )
        return Partitions(self.location.name, tuple(parts), self.target or "", running)

    def whole(self, max_rows: float = math.inf, advice: str = FEWER) -> pd.DataFrame | None:
        """Return all the rows, unless a quick count finds more than ``max_rows``.

        For a folder, ``attrs["sizes"]`` has the number of rows in each file.
        """
        files = {}
        for name in self._sizes():
            files[name] = self._file(name, self)
            max_rows -= files[name].count_rows(max_rows) if max_rows < math.inf else 0
            if max_rows < 0:
                return None
        if not self.location.is_folder():
            return files[self.location.name].whole(advice)
        return cast(Whole, self.partitions(Running()).up_to(math.inf, advice)).with_sizes()

    def _sizes(self) -> dict[str, int]:
        """Return the files' sizes by their paths in the folder, without hidden and marker files."""
        place = self.location
        if not place.exists():
            raise InputError(f"There is no file or folder {place}. Correct `{self.key}`.")
        if not place.is_folder():
            return {place.name: place.fs.size(str(place.path))}
        sizes = {}
        for path, facts in sorted(place.fs.find(str(place.path), detail=True).items()):
            name = PurePosixPath(path).relative_to(place.path)
            is_hidden = any(one.startswith((".", "_", "~$")) for one in name.parts)
            if is_hidden or path.endswith(MARKERS):
                continue
            if not facts["size"]:
                raise InputError(f"{place / str(name)} is empty. Export it again, or delete it.")
            sizes[str(name)] = facts["size"]
        if not sizes:
            raise InputError(f"The folder {place} holds no files. Correct `{self.key}`.")
        return sizes

    def _file(self, name: str, owner: object) -> TableFile:
        """Return one of the files. The copy of a remote one lasts as long as its ``owner``."""
        place = self.location / name if self.location.is_folder() else self.location
        target = [*map(str, as_names(self.target))]
        return TableFile(place.fetch(owner), target, self.encoding, self.sheet, self.key)

    def _chunks(self, name: str) -> Iterator[pd.DataFrame]:
        """Yield a file's rows. A folder such as ``month=5`` gives them one more column."""
        if not self.location.exists():
            raise InputError(
                f"{self.location} cannot be reached. A cluster's workers read a folder themselves, "
                "so put it on a shared disk or in a store such as S3."
            )
        folders = (one.partition("=") for one in PurePosixPath(name).parent.parts)
        keys = {key: None if one == NO_KEY else unquote(one) for key, mark, one in folders if mark}
        owner = replace(self)
        try:
            for chunk in self._file(name, owner).sound_chunks(CELLS_PER_CHUNK):
                for key in (added := tuple(one for one in keys if one not in chunk)):
                    chunk[key] = pd.Series(keys[key], chunk.index, TEXT)
                chunk.attrs["folders"] = added
                yield chunk
        except NoRowsError:  # Dask and Spark write a part even if it has no rows.
            return
        except InputError as error:
            if self.location.is_folder():
                error.args = (f"{error} If it is not a data file, move it out of the folder.",)
            raise


def of_dask(frame: Any, target: Name, running: Running) -> Partitions:
    """Return a Dask DataFrame's partitions. If a client is active, that computes each of them."""
    from dask.base import get_scheduler

    has_client = get_scheduler() is not None  # type: ignore[no-untyped-call]
    parts = (
        Partition(name, partial(_computed, name, one, has_client), has_client)
        for name, one in ((f"partition {at}", one) for at, one in enumerate(frame.partitions))
    )
    return Partitions("The Dask DataFrame", tuple(parts), target, running)


class Labelled(NamedTuple):
    """Partitions that have their target, with the names of any columns of weights and of groups.

    X had all the columns but those that were ``added``.
    """

    table: Partitions
    weight: Name | None = None
    group: Name | None = None
    added: tuple[Name, ...] = ()

    def held(
        self, by: Importance, size: float, seed: int
    ) -> tuple[pd.DataFrame, Partitions | None]:
        """Return all the rows or, if they are too many, a sample and the table that it is of."""
        table = self.table.surveyed(seed)
        if table.rows > size:
            return draw(table, by, size, seed)[0], table
        return table.pilot if len(table.pilot) == table.rows else table.whole(FEWER), None

    def separate(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, Any, Any]:
        """Return X, y, the weights and the groups of some of the rows."""
        weights, groups = (None if one is None else rows[one] for one in (self.weight, self.group))
        if weights is not None:
            weights = checked_weights(weights, rows.index)
        X = rows.drop(columns=[*self.added, STANDS_FOR], errors="ignore")
        return X, rows[self.table.target], sampling_weights(rows, weights), groups


def labelled(X: Any, y: Any, weights: Any, groups: Any, running: Running) -> Labelled | None:
    """Put the arguments of ``fit`` into one table, if each is Dask's or names a column of X."""
    given = {"y": y, "sample_weight": weights, "groups": groups}
    given = {role: one for role, one in given.items() if one is not None}
    are_columns = all(is_dask(one) or isinstance(one, str) for one in given.values())
    if not (is_dask(X) and "y" in given and are_columns):
        return None
    names, added = {}, []
    for role, one in given.items():
        if isinstance(one, str) and one not in X.columns:
            raise InputError(f"`{role}` is {one!r}, which X lacks. {hint(one, X.columns)}")
        if getattr(one, "ndim", 1) != 1:
            raise InputError(f"`{role}` is a table. Give one column, or its name.")
        names[role] = one if isinstance(one, str) else role if one.name is None else one.name
        if not isinstance(one, str):
            if one.npartitions != X.npartitions:
                raise InputError(f"X and `{role}` differ in partitions. Take both from one frame.")
            if names[role] in X.columns and X[names[role]]._name != one._name:
                names[role] = f"{names[role]} ({role})"
            added += [names[role]] * (names[role] not in X.columns)
            beside = partial(_beside, role, names[role])
            X = X.map_partitions(
                beside, one, meta=beside(X._meta, one._meta), enforce_metadata=False
            )
    table = of_dask(X, names["y"], running)
    own = dict.fromkeys([names["y"], *added])
    return Labelled(table, names.get("sample_weight"), names.get("groups"), (*own,))


def _beside(role: str, name: Name, rows: pd.DataFrame, values: pd.Series) -> pd.DataFrame:
    if not rows.index.equals(values.index):
        raise InputError(f"X and `{role}` have different rows. Take both from one frame.")
    rows = rows.copy(deep=False)
    rows[name] = values
    return rows


def partitions_of(X: Any, y: Any) -> Partitions | None:
    """Return rows with their outcomes as partitions, unless they are in memory."""
    if isinstance(X, Partitions):
        return X
    return found.table if is_dask(X) and (found := labelled(X, y, None, None, Running())) else None


def _computed(name: str, partition: Any, has_client: bool) -> Iterator[pd.DataFrame]:
    try:
        rows = as_frame(partition.compute(scheduler=None if has_client else "sync"))
    except InputError:
        raise
    except Exception as error:  # It runs the user's own steps, which may raise anything.
        raise InputError(f"Dask cannot compute {name}: {type(error).__name__}: {error}") from error
    rows, size = rows.reset_index(drop=True), CELLS_PER_CHUNK // max(rows.shape[1], 1) + 1
    return (rows.iloc[start : start + size] for start in range(0, len(rows), size))
