"""The catalog's datasets. Each takes any address that fsspec knows."""

import codecs
import re
import shutil
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple, NewType, Self
from uuid import uuid4

import fsspec
import numpy as np
import pandas as pd
from kedro.io import AbstractDataset, AbstractVersionedDataset, DatasetError, Version
from kedro.io.core import get_protocol_and_path, parse_dataset_definition
from kedro_datasets.json import JSONDataset
from kedro_datasets.pandas import CSVDataset
from kedro_datasets.text import TextDataset

from bottomline.data.files import replacing
from bottomline.errors import InputError
from bottomline.policy.folder import DESCRIPTION, OUR_FILE
from bottomline.policy.policy import Policy, load_policy
from bottomline.workflow.parameters import ObjectiveParameters

Options = dict[str, Any]
# Kedro-Viz goes by the name of a preview's type.
PlotlyPreview = NewType("PlotlyPreview", dict[str, Any])

WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le"}
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# Such as a telephone number, which cannot run as a formula.
SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


class _Storage(NamedTuple):
    """A file system, in which a file takes the place of another only once it is complete."""

    fs: Any
    protocol: str

    @classmethod
    def of(cls, address: Any, *options: Options | None) -> tuple[Self, PurePosixPath]:
        protocol, path = get_protocol_and_path(str(address))
        given = {key: one for some in options for key, one in (some or {}).items()}
        given = {key: one for key, one in given.items() if not key.startswith("open_args")}
        if protocol in ("http", "https"):
            raise DatasetError("A web address cannot be used. Download the file first.")
        return cls(fsspec.filesystem(protocol, **given), protocol), PurePosixPath(path)

    @contextmanager
    def replacing(self, path: PurePosixPath) -> Iterator[Path]:
        """Give a local draft to write to."""
        if self.protocol == "file":
            with replacing(Path(path)) as draft:
                yield draft
            return
        with TemporaryDirectory() as folder:
            yield (draft := Path(folder, path.name))
            uploaded = str(path.with_name(f".draft-{uuid4().hex}"))
            self.fs.makedirs(str(path.parent), exist_ok=True)
            self.fs.put_file(str(draft), uploaded)
            self.fs.mv(uploaded, str(path))

    def put(self, file: Path, path: PurePosixPath) -> None:
        with self.replacing(path) as draft:
            shutil.copyfile(file, draft)

    def fetch(self, path: PurePosixPath, owner: object) -> Path:
        """Return a file or a folder as a local one. A copy lasts as long as its ``owner``."""
        if self.protocol == "file":
            return Path(path)
        local = Path(mkdtemp(), path.name)
        weakref.finalize(owner, shutil.rmtree, local.parent, ignore_errors=True)
        self.fs.invalidate_cache()
        if self.fs.exists(str(path)):
            self.fs.get(str(path), str(local), recursive=self.fs.isdir(str(path)))
        return local


class PathDataset(AbstractDataset[None, Path | None]):
    """A file or a folder that a node opens itself. It loads as a local path, or as None."""

    def __init__(
        self,
        path: str | None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        self._address, self._options, self.metadata = path, (credentials, fs_args), metadata
        self._local: Path | None = None

    def load(self) -> Path | None:
        """Return the path, which for another file system is that of a copy."""
        if self._address is not None:
            storage, path = _Storage.of(self._address, *self._options)
            self._local = storage.fetch(path, self)
        return self._local

    def save(self, data: None) -> None:
        """Refuse."""
        raise DatasetError("A run never overwrites one of its inputs.")

    def confirm(self) -> None:
        """Send back a copied folder, such as a journal, with what the node has added to it."""
        storage, path = _Storage.of(self._address, *self._options)
        if self._local and storage.protocol != "file":
            for file in filter(Path.is_file, self._local.rglob("*")):
                storage.put(file, path / file.relative_to(self._local).as_posix())

    def _exists(self) -> bool:
        return True

    def _describe(self) -> Options:
        return {"path": self._address}


class _Result(AbstractVersionedDataset[Any, Any]):
    """What a run writes. With ``history: {path: folder}``, a copy is first kept in that folder."""

    def __init__(
        self,
        filepath: str,
        history: Options | None,
        version: Version | None,
        credentials: Options | None,
        fs_args: Options | None,
        metadata: Options | None,
    ) -> None:
        self._options: Options = {"credentials": credentials, "fs_args": fs_args or {}}
        self._storage, path = _Storage.of(filepath, credentials, fs_args)
        self._history = self._beside(history["path"]) if history else None
        self.metadata = metadata
        super().__init__(path, version, self._is_complete, self._storage.fs.glob)

    def _beside(self, address: Any) -> tuple[_Storage, PurePosixPath]:
        """Open another address. One of the same protocol shares this dataset's credentials."""
        protocol, path = get_protocol_and_path(str(address))
        is_same = protocol == self._storage.protocol
        return (self._storage, PurePosixPath(path)) if is_same else _Storage.of(address)

    def _is_complete(self, path: str) -> bool:
        return bool(self._storage.fs.exists(path))

    def _exists(self) -> bool:
        return self._is_complete(str(self._get_load_path()))

    def _existing_path(self) -> PurePosixPath:
        if not self.exists():
            raise InputError(
                f"{self._filepath} does not exist. Run the pipelines that come before this one, "
                "or all of them with `kedro run`."
            )
        return self._get_load_path()

    def _describe(self) -> Options:
        return {"filepath": self._filepath, "version": self._version}


class AtomicDataset(_Result):
    """Any of Kedro's file datasets, saved so that a failure leaves the earlier file whole.

    ``dataset`` is that dataset's type. In a CSV file, no text can run as a spreadsheet's formula.
    """

    def __init__(
        self,
        filepath: str,
        dataset: str,
        load_args: Options | None = None,
        save_args: Options | None = None,
        history: Options | None = None,
        version: Version | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(filepath, history, version, credentials, fs_args, metadata)
        self._type: Any = parse_dataset_definition({"type": dataset})[0]
        given = {"load_args": load_args, "save_args": save_args}
        self._arguments: Options = {key: one for key, one in given.items() if one}

    def load(self) -> Any:
        """Read the file."""
        return self._stored().load()

    def save(self, data: Any) -> None:
        """Write the file."""
        with self.replacing() as draft:
            self.write(data, draft)

    @property
    def preview(self) -> Any:
        """The wrapped dataset's preview, for Kedro-Viz."""
        return (self._stored() if self.exists() else self._type).preview

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Give a draft, which becomes the file and its copy in the history if all goes well."""
        with self._storage.replacing(path := self._get_save_path()) as draft:
            yield draft
            if self._history:
                self._history[0].put(draft, self._history[1] / path.name)

    def write(self, data: Any, draft: Path) -> None:
        """Write to a draft. A table is added to the end of a CSV file that has been started."""
        arguments, opening = self._arguments, self._open_args()
        if issubclass(self._type, CSVDataset):
            data, opening = _spreadsheet_safe(data), {"open_args_save": {"mode": "ab"}}
            if draft.exists():  # The header and any byte-order mark come only once.
                given = arguments.get("save_args", {})
                encoding = codecs.lookup(given.get("encoding") or "utf-8").name
                later = {"header": False, "encoding": WITHOUT_MARK.get(encoding, encoding)}
                arguments = {"save_args": given | later}
        self._type(filepath=str(draft), fs_args=opening, **arguments).save(data)

    def _stored(self) -> Any:
        address = f"{self._storage.protocol}://{self._existing_path()}".removeprefix("file://")
        options = self._options | {"fs_args": self._options["fs_args"] | self._open_args()}
        return self._type(filepath=address, **options, **self._arguments)

    def _open_args(self) -> Options:
        """Return the options for opening the file. Text is in UTF-8, whatever the locale."""
        usual = {"encoding": "utf-8"} if issubclass(self._type, TextDataset) else {}
        given: Options = self._options["fs_args"]
        return {key: usual | given.get(key, {}) for key in ("open_args_load", "open_args_save")}


class ChartDataset(JSONDataset):
    """A figure in Plotly's JSON, which Kedro-Viz can show without Plotly's Python package."""

    def preview(self) -> PlotlyPreview:
        """Return the figure."""
        return PlotlyPreview(self.load())


class DecisionsDataset(AbstractDataset[pd.DataFrame | Options, Options]):
    """Scoring's figures in ``filepath``, and beside them the CSV file named ``decisions``.

    The node yields chunks and then the figures. Only then are the earlier files replaced.
    """

    def __init__(
        self,
        filepath: str,
        decisions: str = "decisions.csv",
        save_args: Options | None = None,
        history: Options | None = None,
        version: Version | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        beside = f"{filepath.rpartition('/')[0] or '.'}/{decisions}"
        shared = history, version, credentials, fs_args
        self._lines = AtomicDataset(beside, "pandas.CSVDataset", None, save_args, *shared)
        self._figures = AtomicDataset(filepath, "json.JSONDataset", None, None, *shared)
        self._open, self.metadata = ExitStack(), metadata
        self._draft: Path | None = None

    def load(self) -> Options:
        """Return the figures."""
        return self._figures.load()

    def save(self, data: pd.DataFrame | Options) -> None:
        """Add a chunk to the draft or, given the figures, put both files in place."""
        if isinstance(data, pd.DataFrame):
            self._draft = self._draft or self._open.enter_context(self._lines.replacing())
            self._lines.write(data, self._draft)
            return
        self._draft = None
        with self._figures.replacing() as draft:
            self._figures.write(data, draft)
            self._open.close()

    def _exists(self) -> bool:
        return self._figures.exists()

    def _describe(self) -> Options:
        return {"figures": self._figures}


class PolicyDataset(_Result):
    """A policy's folder or, for loading, the one in ``instead: {path: folder}``.

    A user's objective is made anew from the ``objective`` parameters. Anything else of theirs is
    unpickled only with ``trust``, which ``instead`` has to give for its own folder.
    """

    def __init__(
        self,
        filepath: str,
        objective: Options | None = None,
        instead: Options | None = None,
        trust: bool = False,
        history: Options | None = None,
        version: Version | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(filepath, history, version, credentials, fs_args, metadata)
        self._objective, self._trust = objective, trust
        self._instead = instead if instead and instead["path"] is not None else None

    def load(self) -> Policy:
        """Open the policy."""
        if other := self._instead:
            (storage, path), trust = self._beside(other["path"]), other.get("trust")
        else:
            storage, path, trust = self._storage, self._existing_path(), self._trust
        own = ObjectiveParameters(**self._objective).build() if self._objective else None
        try:
            return load_policy(storage.fetch(path, self), trust=trust is True, objective=own)
        except InputError as error:
            key = "scoring.trust" if other else "model.trust" if own else "trust"
            advice = str(error).replace("use load_policy(path, trust=True)", f"set `{key}` to true")
            raise InputError(advice) from error

    def save(self, data: Policy) -> None:
        """Write the policy. With a history, it takes the name of that folder."""
        places = [(self._storage, self._get_save_path())]
        if self._history:
            storage, folder = self._history
            data = replace(data, metadata=replace(data.metadata, name=folder.name))
            places.insert(0, (storage, folder / self._filepath.name))
        with TemporaryDirectory() as scratch:
            data.save(scratch)
            # The description comes last, so the earlier policy is whole until this one is.
            files = {one.name: one for one in sorted(Path(scratch).iterdir())}
            for storage, folder in places:
                for name in sorted(files, key=DESCRIPTION.__eq__):
                    storage.put(files[name], folder / name)
                for path in map(PurePosixPath, storage.fs.ls(str(folder), detail=False)):
                    if OUR_FILE.fullmatch(path.name) and path.name not in files:
                        storage.fs.rm_file(str(path))

    def _is_complete(self, path: str) -> bool:
        return super()._is_complete(f"{path}/{DESCRIPTION}")


def _spreadsheet_safe(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that starts like a formula."""

    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.startswith(FORMULA_STARTS)
        return f"'{cell}" if is_formula and not SIGNED_NUMBER.fullmatch(cell) else cell

    safe = table.rename(columns=as_text)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = np.array([*map(as_text, safe[name])], dtype=object)
    return safe
