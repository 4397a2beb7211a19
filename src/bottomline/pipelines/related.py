"""A project's related tables: their catalog entries, and the nodes that read them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

import pandas as pd
from kedro.pipeline import Node
from pyarrow.parquet import read_metadata

from bottomline.data.examples import EXAMPLES
from bottomline.data.sources import Source
from bottomline.deploy.batch import Table
from bottomline.deploy.related import TableSource
from bottomline.deploy.tables import TableReader
from bottomline.errors import InputError
from bottomline.features.related import large
from bottomline.partitions.table import Partitions, Running
from bottomline.pipelines.datasets import AtomicDataset, Options
from bottomline.pipelines.parameters import Parameters, naming_parameters
from bottomline.pipelines.wiring import PARAMETERS
from bottomline.training.related import as_stored, write_stored
from bottomline.training.tables import RowRecord

# What comes before a table's name in the argument of a node, and in the dataset of its stored rows.
PREFIX = "related_"

# The tables of the parameters that were loaded last. Kedro makes pipelines without any parameters.
_declared: list[str] = []


class StoredTable(AtomicDataset):
    """A related table as a run has read it. One that is too large to hold loads as partitions."""

    def __init__(self, filepath: str, metadata: Options | None = None) -> None:
        super().__init__(filepath, "pandas.ParquetDataset", metadata=metadata)

    def load(self) -> Any:
        """Read the file, or its pilot."""
        facts = read_metadata(file := self._existing().fetch(self))
        if facts.num_rows * facts.num_columns <= large.MAX_CELLS_HELD:
            return pd.read_parquet(file)
        table = TableReader([], "data.related").partitions(file).surveyed(0)
        return replace(table, running=Running(verbose=True))

    def write(self, data: Any, draft: Path) -> None:
        """Write the rows, or have a function write them."""
        data(draft) if callable(data) else super().write(data, draft)


def declare(names: Collection[str]) -> None:
    """Have the project's pipelines read these tables from now on."""
    if (names := sorted(names)) != _declared:
        _declared[:] = names
        from kedro.framework import project  # Here, as importing it sets up logging.

        if project.PACKAGE_NAME:
            project.pipelines.configure(f"{project.PACKAGE_NAME}.pipeline_registry")


def declared() -> list[str]:
    """Return the tables that the project's parameters declare."""
    return [*_declared]


def catalog_entries(
    tables: Mapping[str, Any], catalog: Collection[str], run: str
) -> dict[str, Any]:
    """Return an entry for each table that names its own file, and one for its stored rows."""
    entries = {}
    for name, table in tables.items():
        has_source = isinstance(table, dict) and (table.get("path") or table.get("example"))
        if bool(has_source) == (name in catalog):
            raise InputError(
                f"The catalog has an entry {name!r}, so remove `data.related.{name}.path`, or give "
                "the table another name."
                if has_source
                else f"The related table {name!r} is missing. Name its file in "
                f"`data.related.{name}.path`, or add an entry {name!r} to the catalog."
            )
        if has_source:
            entries[name] = {
                "type": "bottomline.pipelines.datasets.PathDataset",
                "path": table.get("path"),
                "metadata": {"kedro-viz": {"layer": "raw"}},
            }
        entries[PREFIX + name] = {
            "type": "bottomline.pipelines.related.StoredTable",
            "filepath": f"data/03_primary/{run}/{PREFIX}{name}.parquet",
            "metadata": {"kedro-viz": {"layer": "primary"}},
        }
    return entries


def storing(name: str) -> Node:
    """Return the node that keeps a table as training read it."""
    return Node(
        func=update_wrapper(partial(store_table, name=name), store_table),
        inputs=[PARAMETERS, "table_record", name],
        outputs=PREFIX + name,
        name=f"read_related_{name}",
    )


def with_related_inputs(
    inputs: Sequence[str] | Mapping[str, str], names: Sequence[str]
) -> dict[str, str]:
    """Return a node's inputs by argument, with the tables as ingestion has stored them."""
    if not isinstance(inputs, Mapping):
        inputs = {"parameters" if one == PARAMETERS else one: one for one in inputs}
    return {**inputs, **{PREFIX + name: PREFIX + name for name in names}}


def by_name(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the tables that a node has got, by their own names."""
    return {key.removeprefix(PREFIX): one for key, one in arguments.items()}


@naming_parameters()
def store_table(parameters: Parameters, record: RowRecord, source: Source, *, name: str) -> Any:
    """Return a related table's rows on the main table's clock or, if many, what writes them."""
    if (own := sources_of(parameters, lambda _: source).get(name)) is None:
        raise InputError(f"The pipelines read the table {name!r}. Declare it in `data.related`.")
    columns = parameters.data.columns
    time = record["columns"].get(columns.time)
    if isinstance(table := own.rows(name, own.load()), Partitions):
        return partial(naming_parameters()(write_stored), name, table, columns, time)
    return as_stored(name, table, columns, time)


def sources_of(parameters: Parameters, load: Callable[[str], Source]) -> dict[str, TableSource]:
    """Return each declared table, given what loads the catalog's entry of a name."""
    data, sources = parameters.data, {}

    def source(name: str) -> Table:
        own = (data.related or {})[name]
        if (found := EXAMPLES[own.example].make() if own.example else load(name)) is None:
            raise InputError(f"The related table {name!r} is missing. Add it to the catalog.")
        return found

    for name, one in (data.related or {}).items():
        header = [*map(str, one.declared.key)]
        reader = TableReader(
            header, f"data.related.{name}.path", one.encoding or data.encoding, one.sheet
        )
        sources[name] = TableSource(partial(source, name), reader, one.declared)
    return sources
