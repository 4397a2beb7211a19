"""The catalog's datasets for files. Each takes any address that fsspec knows."""

import codecs
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NewType

import pandas as pd
from kedro.io import AbstractDataset, AbstractVersionedDataset, DatasetError, Version
from kedro.io.core import parse_dataset_definition
from kedro_datasets.json import JSONDataset
from kedro_datasets.pandas import CSVDataset
from kedro_datasets.text import TextDataset

from bottomline.data.locations import Location
from bottomline.data.writing import ParquetChunks, append_csv, spreadsheet_safe
from bottomline.deploy.batch import BatchStart
from bottomline.deploy.runs import own_input, own_output
from bottomline.errors import InputError

if TYPE_CHECKING:
    from bottomline.pipelines.decision_table import DecisionTable

Options = dict[str, Any]
# Kedro-Viz goes by the name of a preview's type.
PlotlyPreview = NewType("PlotlyPreview", dict[str, Any])

WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le"}


def locate(
    path: Any,
    credentials: Options | None = None,
    fs_args: Options | None = None,
    *,
    beside: Location | None = None,
) -> Location:
    """Return the location of an address. On the server of ``beside``, it needs no credentials."""
    given = (credentials or {}) | (fs_args or {})
    given = {key: one for key, one in given.items() if not key.startswith("open_args")}
    if str(path).startswith(("http://", "https://")):
        raise DatasetError("A web address cannot be used. Download the file first.")
    return (beside.beside if beside else Location.of)(str(path), **given)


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

    @property
    def location(self) -> Location | None:
        """Where the file or the folder is."""
        return None if self._address is None else locate(self._address, *self._options)

    def load(self) -> Path | None:
        """Return the path, which for another file system is that of a copy."""
        if location := self.location:
            self._local = location.fetch(self)
        return self._local

    def save(self, data: None) -> None:
        """Refuse."""
        raise DatasetError("A run never overwrites one of its inputs.")

    def confirm(self) -> None:
        """Send back a copied folder, such as a journal, with what the node has added to it."""
        if self._local and (location := self.location) and not location.is_local:
            for file in filter(Path.is_file, self._local.rglob("*")):
                Location.local(file).copy_to(location / file.relative_to(self._local).as_posix())

    def _exists(self) -> bool:
        return True

    def _describe(self) -> Options:
        return {"path": self._address}


class LocationDataset(PathDataset):
    """A table's file or folder. It loads as its location, so only what is read is copied."""

    # Kedro records a dataset's arguments wrongly if its constructor is inherited.
    def __init__(
        self,
        path: str | None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
    ) -> None:
        super().__init__(path, credentials, fs_args, metadata)

    def load(self) -> Any:
        """Return the location, or None."""
        return self.location


class Result(AbstractVersionedDataset[Any, Any]):
    """What a run writes. With ``history: {path: folder}``, a copy is first kept in that folder.

    Once it is given a ``run``, it reads and writes that run's own files, which the hooks publish.
    """

    def __init__(
        self,
        filepath: str,
        history: Options | None,
        version: Version | None,
        credentials: Options | None,
        fs_args: Options | None,
        metadata: Options | None,
    ) -> None:
        self._fs_args = fs_args or {}
        self.location = locate(filepath, credentials, fs_args)
        self.history = locate(**history, beside=self.location) if history else None
        self.metadata = metadata
        self.run: str | None = None
        super().__init__(self.location.path, version, self._is_complete, self.location.fs.glob)

    @property
    def is_versioned(self) -> bool:
        """Whether Kedro gives each run a file of its own."""
        return self._version is not None

    def _is_complete(self, path: str) -> bool:
        return self.location.at(path).exists()

    def _exists(self) -> bool:
        return self._is_complete(str(self._source().path))

    def _source(self) -> Location:
        own = (find(self.location, self.run) for find in (own_output, own_input) if self.run)
        stored = next((one for one in own if self._is_complete(str(one.path))), None)
        return stored or self.location.at(self._get_load_path())

    def _existing(self) -> Location:
        if not self.exists():
            raise InputError(
                f"{self._filepath} does not exist. Run the pipelines that come before this one, "
                "or all of them with `kedro run`."
            )
        return self._source()

    def _target(self) -> Location:
        if self.run:
            return own_output(self.location, self.run)
        return self.location.at(self._get_save_path())

    def _describe(self) -> Options:
        return {"filepath": self._filepath, "version": self._version}


class AtomicDataset(Result):
    """Any of Kedro's file datasets, saved so that a failure leaves the earlier file whole.

    ``dataset`` is that dataset's type. In a CSV file, no text can run as a spreadsheet's formula.
    With ``skip_empty``, an empty table leaves the file as it is.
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
        skip_empty: bool = False,
    ) -> None:
        super().__init__(filepath, history, version, credentials, fs_args, metadata)
        self._skip_empty = skip_empty
        self._type: Any = parse_dataset_definition({"type": dataset})[0]
        given = {"load_args": load_args, "save_args": save_args}
        self._arguments: Options = {key: one for key, one in given.items() if one}

    def load(self) -> Any:
        """Read the file."""
        return self._stored().load()

    def save(self, data: Any) -> None:
        """Write the file."""
        if self._skip_empty and not len(data):
            return
        with self.replacing() as draft:
            self.write(data, draft)

    @property
    def preview(self) -> Any:
        """The wrapped dataset's preview, for Kedro-Viz."""
        return (self._stored() if self.exists() else self._type).preview

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Give a draft, which becomes the file and its copy in the history if all goes well."""
        with self._target().replacing() as draft:
            yield draft
            self._keep(draft)

    def _keep(self, draft: Path) -> None:
        if self.history:
            Location.local(draft).copy_to(self.history / self.location.name)

    def write(self, data: Any, draft: Path) -> None:
        """Write to a draft. A table is added to the end of a CSV file that has been started."""
        arguments, opening = self._arguments, self._open_args()
        if issubclass(self._type, CSVDataset):
            data, opening = spreadsheet_safe(data), {"open_args_save": {"mode": "ab"}}
            if draft.exists():  # The header and any byte-order mark come only once.
                given = arguments.get("save_args", {})
                encoding = codecs.lookup(given.get("encoding") or "utf-8").name
                later = {"header": False, "encoding": WITHOUT_MARK.get(encoding, encoding)}
                arguments = {"save_args": given | later}
        self._type(filepath=str(draft), fs_args=opening, **arguments).save(data)

    def _stored(self) -> Any:
        """Return the wrapped dataset on a local file, as Kedro drops the host of most addresses."""
        file = self._existing().fetch(self)
        return self._type(filepath=str(file), fs_args=self._open_args(), **self._arguments)

    def _open_args(self) -> Options:
        """Return the options for opening the file. Text is in UTF-8, whatever the locale."""
        usual = {"encoding": "utf-8"} if issubclass(self._type, TextDataset) else {}
        keys = "open_args_load", "open_args_save"
        return {key: usual | self._fs_args.get(key, {}) for key in keys}


class ChartDataset(JSONDataset):
    """A figure in Plotly's JSON, which Kedro-Viz can show without Plotly's Python package."""

    def preview(self) -> PlotlyPreview:
        """Return the figure."""
        return PlotlyPreview(self.load())


class DecisionsDataset(AtomicDataset):
    """Scoring's figures in ``filepath``, and beside them the file named ``decisions``.

    That is a CSV file or, with ``format: parquet``, a Parquet file of the same stem. A ``dataset``
    is the entry of a SQL table or of any other Kedro dataset, which takes that file's place.
    The node yields chunks and then the figures. Only then is anything replaced. The ``shadow``
    files get the results while another policy is live or, in place of a SQL table, while none is.
    """

    def __init__(
        self,
        filepath: str,
        decisions: str = "decisions.csv",
        format: str | None = None,
        save_args: Options | None = None,
        history: Options | None = None,
        version: Version | None = None,
        credentials: Options | None = None,
        fs_args: Options | None = None,
        metadata: Options | None = None,
        dataset: Options | None = None,
    ) -> None:
        shared = history, version, credentials, fs_args
        super().__init__(filepath, "json.JSONDataset", None, None, *shared, metadata)
        folder, name = filepath.rpartition("/")[0] or ".", PurePosixPath(decisions)
        figures, lines = f"{folder}/shadow_{self.location.name}", f"shadow_{name.name}"
        self._shadow = partial(DecisionsDataset, figures, lines, format, save_args, *shared)
        self._is_parquet = format == "parquet" or name.suffix == ".parquet"
        if self._is_parquet and name.suffix != ".parquet":  # Any `save_args` are for CSV.
            name, save_args = name.with_suffix(".parquet"), None
        self.lines = AtomicDataset(
            f"{folder}/{name}", "pandas.CSVDataset", None, save_args, *shared
        )
        other = name.with_suffix(".csv" if self._is_parquet else ".parquet")
        self.in_other_format = self.location.parent / str(other)
        self._save_args, self._open = save_args or {}, ExitStack()
        self._add: Callable[[pd.DataFrame], None] | None = None
        self._batch: BatchStart | None = None
        self._table: DecisionTable | None = None
        self.dataset = dataset
        # Kedro's class for SQL cannot be imported without the `sql` extra.
        kind = dataset and parse_dataset_definition({"type": dataset.get("type")})[0]
        self._is_sql = hasattr(kind, "engine")

    @cached_property
    def shadow(self) -> "DecisionsDataset":
        """The files of a policy that is not the live one."""
        return self._shadow()

    def save(self, data: BatchStart | pd.DataFrame | Options) -> None:
        """Add a chunk to the draft or, given the figures, put both in place."""
        if isinstance(data, BatchStart):
            self._batch = data
            for one in (self, self.shadow):  # A batch that failed has left its chunks.
                one._add, one._table, one._open = None, None, ExitStack()
            return
        batch = self._batch
        is_shadow = batch and (batch.is_shadow or (self._is_sql and not batch.is_live))
        target = self.shadow if is_shadow else self
        target.run = self.run
        try:
            target._write(data)
        except BaseException:
            if batch:
                batch.abort()
            raise

    def resolve_load_version(self) -> str | None:
        """Name the draft's version while there is one, as Kedro asks for it after each chunk."""
        return self.resolve_save_version() if self._batch else super().resolve_load_version()

    def _write(self, data: pd.DataFrame | Options) -> None:
        if isinstance(data, pd.DataFrame):
            self._add = self._add or self._start()
            self._add(data)
            return
        table, log = self._table, self._batch.log if self._batch else None
        self._add = self._batch = self._table = None
        with self._target().replacing() as draft, ExitStack() as transaction:
            if table:
                writing = table.writing(data["run"], data["input"], log)
                data = data | {"table": transaction.enter_context(writing)}
            self.write(data, draft)
            self._keep(draft)
            self._open.close()  # This and the commit come last, as they cannot be undone.

    def _start(self) -> Callable[[pd.DataFrame], None]:
        if self.dataset and self._is_sql:
            from bottomline.pipelines.decision_table import DecisionTable

            AbstractDataset.from_config("decisions", self.dataset)  # Kedro checks the entry's keys.
            self._table = DecisionTable(self.dataset)
            return self._table.add
        if self.dataset:
            chunks: list[pd.DataFrame] = []
            self._open.callback(_save_at_once, self.dataset, chunks)
            return chunks.append
        self.lines.run = self.run
        draft = self._open.enter_context(self.lines.replacing())
        if self._is_parquet:
            return self._open.enter_context(ParquetChunks(draft, **self._save_args)).add
        if self._save_args or draft.suffix != ".csv":
            return partial(self.lines.write, draft=draft)
        return partial(append_csv, draft)


def _save_at_once(entry: Options, chunks: list[pd.DataFrame]) -> None:
    AbstractDataset.from_config("decisions", entry).save(pd.concat(chunks, ignore_index=True))
