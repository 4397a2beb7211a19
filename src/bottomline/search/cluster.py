"""Workers on a Dask cluster. Only a search that names a scheduler imports this module.

Each worker is sent a copy of the rows of its own, and each job is tied to a worker. Dask would drop
the copies of one shared table from idle workers, and their bins with them.
"""

import time
from collections import Counter
from concurrent.futures import CancelledError, Future
from typing import Any

from distributed import KilledWorker

from bottomline.errors import InputError
from bottomline.partitions.cluster import (
    SECONDS_TO_WAIT_FOR_WORKERS,
    connect,
    has_started,
    no_workers,
    running_workers,
)
from bottomline.search.workers import RemoteWorkers, WorkerLostError, run_job


class Cluster(RemoteWorkers):
    """The workers of a scheduler, as they come and go."""

    def __init__(self, shared: Any, address: str) -> None:
        super().__init__()
        self._shared, self._address = shared, address
        self._threads: dict[str, int] = {}
        self._rows_on: dict[str, Any] = {}
        self._worker_of: dict[Any, str] = {}
        self._client = connect(address)
        self._last_staffed = time.monotonic()

    def require_any(self, *, at_once: bool) -> None:
        """Raise ``InputError`` if there is no worker: at once, or after waiting for one."""
        if self._threads or self._worker_of:
            self._last_staffed = time.monotonic()
        elif at_once or time.monotonic() - self._last_staffed > SECONDS_TO_WAIT_FOR_WORKERS:
            raise no_workers(self._address)

    def close(self) -> None:
        """Leave the cluster, which drops the search's jobs and rows."""
        self._client.close()

    def _capacity(self) -> int:
        try:
            self._threads = running_workers(self._client)
            for future, worker in self._worker_of.items():
                if not (
                    worker in self._threads or future.done() or has_started(self._client, future)
                ):
                    future.cancel()
        except Exception as error:
            raise InputError(
                f"The Dask scheduler at {self._address!r} has gone. Start it, and run again: a "
                "search with a journal goes on where it stopped."
            ) from error
        return sum(self._threads.values())

    def _submit(self, message: bytes) -> Any:
        jobs = Counter(self._worker_of.values())
        worker = min(self._threads, key=lambda worker: jobs[worker] - self._threads[worker])
        try:
            if worker not in self._rows_on or self._rows_on[worker].status != "finished":
                (self._rows_on[worker],) = self._client.scatter(
                    [self._shared], workers=[worker], hash=False, timeout=2
                )
        except (OSError, KeyError):  # It has died or paused since it was counted.
            future: Any = Future()
            future.cancel()
        else:
            rows = self._rows_on[worker]
            future = self._client.submit(run_job, rows, message, workers=[worker], pure=False)
        self._worker_of[future] = worker
        return future

    def _result(self, future: Any) -> Any:
        del self._worker_of[future]
        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            raise WorkerLostError from error
