"""A table of any length, of which no process holds more than a few chunks at a time."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, repeat
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import pandas as pd
from tqdm import tqdm

from bottomline.data.column_schema import kind_of
from bottomline.data.frames import TEXT, Floats, Name
from bottomline.data.reading import FEWER, check_size
from bottomline.data.spelling import with_names
from bottomline.errors import ROW, InputError, listing
from bottomline.partitions.workers import (
    Job,
    Threads,
    Workers,
    cores_for,
    release_memory,
    require_dask,
)

Result = TypeVar("Result")
Step = Callable[[pd.DataFrame], pd.DataFrame]

CELLS_PER_CHUNK = 2_000_000
# The size of the uniform sample from which the columns' types and the outcomes' shares are read.
PILOT_ROWS = 100_000
FORMAT = "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}]"


class Partition(NamedTuple):
    """A file, or a partition of a Dask DataFrame. Its ``chunks`` number their rows from 0.

    One that ``is_read_here`` is too large to be one job, or is out of a worker's reach.
    """

    name: str
    chunks: Callable[[], Iterable[pd.DataFrame]]
    is_read_here: bool = False


class Whole(NamedTuple):
    """A table's rows, and the number that each partition has before any step, by its name."""

    rows: pd.DataFrame
    sizes: dict[str, int]

    def with_sizes(self) -> pd.DataFrame:
        """Return the rows numbered from 0, with the sizes in ``attrs["sizes"]``."""
        rows = self.rows.reset_index(drop=True)
        rows.attrs["sizes"] = self.sizes
        return rows


class Running(NamedTuple):
    """Where the partitions are worked on, as in the search's arguments of these names."""

    n_jobs: int | None = None
    scheduler: str | None = None
    verbose: bool = False

    def workers(self) -> Workers:
        """Return the scheduler's workers or, without one, threads on this machine."""
        if self.scheduler is None:
            return Threads(cores_for(self.n_jobs))
        require_dask()
        from bottomline.partitions.cluster import ClusterWorkers

        return ClusterWorkers(self.scheduler)


@dataclass(frozen=True)
class Partitions:
    """A table's partitions, whose chunks each go through some ``steps``, such as parsing.

    The table has any ``target`` among its columns. Once the partitions' ``sizes`` are known, rows
    are numbered from the start of the table. The ``pilot`` is a uniform sample of them.
    """

    name: str
    parts: tuple[Partition, ...]
    target: Name
    running: Running
    steps: tuple[Step, ...] = ()
    sizes: tuple[int, ...] | None = None
    pilot: Any = None

    @property
    def rows(self) -> int:
        """The number of rows before any step."""
        assert self.sizes is not None
        return sum(self.sizes)

    @property
    def sizes_by_name(self) -> dict[str, int]:
        """Each partition's number of rows before any step."""
        return {part.name: one for part, one in zip(self.parts, self.sizes or (), strict=True)}

    @property
    def pilot_rows(self) -> int:
        """The number of the pilot's rows before any step."""
        return min(self.rows, PILOT_ROWS)

    def then(self, step: Step) -> Self:
        """Return the table with one more step."""
        pilot = None if self.pilot is None else step(self.pilot)
        return replace(self, steps=(*self.steps, step), pilot=pilot)

    def each(self, work: Callable[[pd.DataFrame], Result], title: str) -> Iterator[Result]:
        """Yield what the workers make of each chunk that has any rows, in the table's order."""
        return (found for _, _, found in self._run(work, title) if found is not None)

    def chunks(self, title: str) -> Iterator[pd.DataFrame]:
        """Yield the chunks themselves, which this machine reads."""
        return self._here.each(_itself, title)

    @property
    def in_this_process(self) -> Self:
        """The table with threads in the place of any cluster's workers."""
        return replace(self, running=self.running._replace(scheduler=None))

    @property
    def _here(self) -> Self:
        parts = tuple(one._replace(is_read_here=True) for one in self.parts)
        return replace(self.in_this_process, parts=parts)

    def whole(self, advice: str) -> pd.DataFrame:
        """Return all the rows, unless they are too many to hold."""
        return cast(Whole, self.up_to(math.inf, advice)).rows

    def up_to(self, most: float, advice: str = FEWER) -> Whole | None:
        """Return all the rows, or None as soon as they have more than ``most`` cells."""
        chunks, cells, sizes = [], 0, Counter[str]()
        for place, size, chunk in self._here._run(_itself, "Reading"):
            sizes[self.parts[place].name] += size
            if chunk is not None:
                if (cells := cells + chunk.size) > most:
                    return None
                check_size(self.name, chunk.shape[1], cells, advice)
                chunks.append(chunk)
        if not chunks:
            raise InputError(f"No row of {self.name} is left. Correct the filter or the split.")
        return Whole(stacked(chunks), sizes)

    def surveyed(self, seed: int) -> Self:
        """Count the rows, draw the pilot, and check that all partitions have the same columns."""
        sizes, kept, tickets = [0] * len(self.parts), list[pd.DataFrame](), np.zeros(0)
        highest = 1.0

        def drawing(place: int) -> _Lowest:
            return _Lowest((seed, place), highest)

        for place, size, (rows, own) in self._run(None, "Counting", drawing):
            kept.append(rows.set_axis(rows.index + sum(sizes[:place])))
            sizes[place], tickets = sizes[place] + size, np.append(tickets, own)
            check_size(self.name, width := rows.shape[1], width * min(len(tickets), PILOT_ROWS))
            if len(tickets) > 2 * PILOT_ROWS:
                highest = float(np.partition(tickets, PILOT_ROWS)[PILOT_ROWS])
                kept, tickets = [stacked(kept)[tickets < highest]], tickets[tickets < highest]
        pilot = stacked(kept).iloc[np.sort(tickets.argsort()[:PILOT_ROWS])]
        return replace(self, sizes=tuple(sizes), pilot=pilot)

    def _run(
        self, work: Any, title: str, by_place: Callable[[int], Any] | None = None
    ) -> Iterator[tuple[int, int, Any]]:
        """Yield each chunk's partition, its number of rows, and the result of the work on it."""
        release_memory()
        counted, first = [0] * len(self.parts), None
        every = 0.1 if sys.stderr.isatty() else 5
        bar = tqdm(
            None,
            title,
            self.rows if self.sizes else len(counted),
            bar_format=FORMAT,
            disable=not self.running.verbose,
            mininterval=every,
        )
        with bar, closing(self.running.workers()) as workers:
            for results in workers.run((self.steps, work), self._jobs(by_place)):
                for place, blank, size, found in results:
                    first = first or (self.parts[place].name, [*blank])
                    if odd := {*with_names(blank, first[1])} ^ {*first[1]}:
                        raise InputError(
                            f"{first[0]} and {self.parts[place].name} differ in the "
                            f"columns {listing(sorted(odd))}. Give all of them the same columns."
                        )
                    counted[place] += size
                    bar.update(size if self.sizes else place - bar.n)
                    yield place, size, found
            bar.update(bar.total - bar.n)
        release_memory()
        if not any(counted):
            raise InputError(f"{self.name} has no rows. Export the table again.")
        if self.sizes not in (None, tuple(counted)):
            raise InputError(
                f"{self.name} has changed since its rows were first read. Run again from the start."
            )

    def _jobs(self, by_place: Callable[[int], Any] | None) -> Iterator[Job]:
        firsts = accumulate(self.sizes, initial=0) if self.sizes else repeat(0)
        for place, (part, first) in enumerate(zip(self.parts, firsts, strict=False)):
            reads: Iterable[Any] = [part.chunks]
            if part.is_read_here:
                reads = (partial(list, [chunk]) for chunk in part.chunks())
            for read in reads:
                yield partial(_job, part.name, read, place, first, by_place and by_place(place))


def stacked(chunks: list[pd.DataFrame]) -> pd.DataFrame:
    """Put chunks together a column at a time, as each may have found other categories."""
    names = chunks[0].columns
    chunks = [with_names(one, names) for one in chunks]
    table = pd.DataFrame(
        {name: _stacked([one[name] for one in chunks]) for name in names}, copy=False
    )
    table.index = chunks[0].index.append([k.index for k in chunks[1:]])
    table.attrs = chunks[0].attrs
    return table


def _itself(rows: pd.DataFrame) -> pd.DataFrame:
    return rows


def _stacked(parts: list[pd.Series]) -> Any:
    # A partition in which a column is empty need not know the column's type.
    if len({str(one.dtype) for one in parts}) > 1 and (filled := [k for k in parts if k.count()]):
        parts = [one if one.count() else filled[0][:0].reindex(one.index) for one in parts]
        if any(kind_of(one) == "text" for one in filled):
            parts = [one.astype(TEXT) if one.dtype.kind == "M" else one for one in parts]
    return pd.concat(parts, ignore_index=True)


@contextmanager
def naming(part: str | None) -> Iterator[None]:
    """Have an error say which of several files or partitions it is in."""
    try:
        yield
    except InputError as error:
        if part is None or part in str(error):
            raise
        raise InputError(f"In {part}: {error}") from error


@contextmanager
def naming_rows(sizes: Mapping[str, int], numbers: Any = None) -> Iterator[None]:
    """Have an error name a row by its partition. ``numbers`` are the rows' in the table."""
    try:
        yield
    except InputError as error:
        words = str(error)
        if not (found := ROW.search(words)) or any(f"In {one}" in words for one in sizes):
            raise
        row = int(found[1]) if numbers is None else numbers[int(found[1])]
        for name, size in sizes.items():
            if row < size:
                raise InputError(f"In {name}: {ROW.sub(f'row {row}', words, 1)}") from error
            row -= size
        raise


def _job(name: str, read: Any, place: int, first: int, own: Any, shared: Any) -> list[Any]:
    steps, work = shared[0], own or shared[1]

    def done(chunk: pd.DataFrame) -> Any:
        rows = reduce(lambda rows, step: step(rows) if len(rows) else rows, steps, chunk)
        return work(rows) if len(rows) else None

    results = []
    with naming(name):
        for chunk in filter(len, read()):
            try:
                found = done(chunk.set_axis(chunk.index + first))
            except InputError as error:
                error.args = (ROW.sub(lambda row: f"row {int(row[1]) - first}", str(error), 1),)
                raise
            results.append((place, pd.DataFrame(columns=chunk.columns), len(chunk), found))
    return results


class _Lowest:
    """Gives a job's rows random tickets, and keeps those that may be among the pilot's lowest."""

    def __init__(self, seed: tuple[int, int], highest: float) -> None:
        self._seed, self._highest, self._tickets = seed, highest, np.zeros(0)

    def __call__(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, Floats]:
        own = np.random.default_rng([*self._seed, rows.index[0]]).random(len(rows))
        self._tickets = np.sort(np.append(self._tickets, own[own < self._highest]))[:PILOT_ROWS]
        is_kept = own <= self._tickets.max(initial=-1)
        return rows[is_kept], own[is_kept]
