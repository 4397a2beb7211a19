"""Running the jobs of a batch in order, with only a few of them under way at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from bottomline.deploy.chunks import ChunkScorer

Job = Callable[[ChunkScorer], list[Any]]


class Workers(Protocol):
    """What runs the jobs."""

    reads_files: bool

    def run(self, scorer: ChunkScorer, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""

    def close(self) -> None:
        """Drop any jobs that are left."""


class Threads:
    """Threads on this machine's cores, which the models can share as they release the GIL."""

    reads_files = False

    def __init__(self, count: int) -> None:
        self._count, self._threads = count, ThreadPoolExecutor(count)

    def run(self, scorer: ChunkScorer, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""
        if self._count == 1:
            return (job(scorer) for job in jobs)
        futures = (self._threads.submit(job, scorer) for job in jobs)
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
