"""Giving the nodes all the rows of a table that is too large to hold, a partition at a time."""

from pathlib import Path
from typing import Any

from bottomline.data.frames import is_dask
from bottomline.data.locations import Location
from bottomline.errors import InputError
from bottomline.partitions.sources import Files, of_dask
from bottomline.partitions.table import Partitions, Running
from bottomline.pipelines.parameters import Parameters
from bottomline.training.large import all_rows
from bottomline.training.tables import RowRecord

# The dataset that says where the table is, without reading it. The configuration loader adds it.
SOURCE_FILES = "source_files"


def files_of(parameters: Parameters, source: Location | Path, key: str = "data.path") -> Files:
    """Return the file or the folder that the parameter ``key`` names."""
    data = parameters.data
    location = source if isinstance(source, Location) else Location.local(source)
    return Files(location, data.target, data.encoding, data.sheet, key)


def partitions_in(parameters: Parameters, source_files: Any) -> Partitions:
    """Return the table's cells, to be worked on where the search runs."""
    running = Running(parameters.search.n_jobs, parameters.search.scheduler, verbose=True)
    if is_dask(source_files):
        return of_dask(source_files, parameters.data.target, running)
    return files_of(parameters, source_files).partitions(running)


def every_row(parameters: Parameters, source_files: Any, record: RowRecord) -> Partitions | None:
    """Return all the parsed rows, if the stored ones are a sample of them."""
    if "sample" not in record:
        return None
    if source_files is None:
        raise InputError("The stored rows are a sample of a table that the catalog no longer has.")
    return all_rows(partitions_in(parameters, source_files), record)
