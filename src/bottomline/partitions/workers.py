"""Running jobs in order, with only a few of them under way at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import pyarrow as pa
from joblib import cpu_count

from bottomline.errors import InputError

# It is given what all the jobs share.
Job = Callable[[Any], list[Any]]


class Workers(Protocol):
    """What runs the jobs."""

    reads_files: bool

    def run(self, shared: Any, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""

    def close(self) -> None:
        """Drop any jobs that are left."""


class Threads:
    """Threads on this machine's cores, which the models can share as they release the GIL."""

    reads_files = False

    def __init__(self, count: int) -> None:
        self._count, self._threads = count, ThreadPoolExecutor(count)

    def run(self, shared: Any, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""
        if self._count == 1:
            return (job(shared) for job in jobs)
        futures = (self._threads.submit(job, shared) for job in jobs)
        return (future.result() for future in ahead(futures, lambda: self._count + 1))

    def close(self) -> None:
        """Drop any jobs that are left."""
        self._threads.shutdown(cancel_futures=True)


def ahead(futures: Iterable[Any], count: Callable[[], int]) -> Iterator[Any]:
    """Yield each future once ``count`` later ones have been started."""
    started: deque[Any] = deque()
    for future in futures:
        started.append(future)
        while len(started) > count():
            yield started.popleft()
    while started:
        yield started.popleft()


def cores_for(n_jobs: int | None) -> int:
    """Return the number of cores that an argument ``n_jobs`` asks for."""
    n_jobs, cores = n_jobs or 1, cpu_count()
    return min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1)


def release_memory() -> None:
    """Give freed memory back to the system, as the next step may ask another allocator for more."""
    pa.default_memory_pool().release_unused()
    pa.system_memory_pool().release_unused()


def require_dask() -> None:
    """Stop if a scheduler is named, but Dask is not installed."""
    try:
        import distributed  # noqa: F401
    except ImportError as error:
        raise InputError(
            "`scheduler` needs Dask. Install Bottomline again, with its `dask` extra."
        ) from error
