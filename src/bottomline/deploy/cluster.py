"""Scoring on a Dask cluster. Only a run that names a scheduler imports this module.

The scheduler holds each job until its result is fetched, so it can give a lost job to another
worker. Jobs only return values, so one that runs twice does no harm.
"""

import pickle
import time
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import cloudpickle
from distributed import KilledWorker

from bottomline.deploy.batch import Job, ahead
from bottomline.deploy.chunks import ChunkScorer
from bottomline.errors import InputError
from bottomline.search.cluster import SECONDS_TO_WAIT_FOR_WORKERS, connect, no_workers


class ClusterWorkers:
    """The workers of a scheduler, as they come and go."""

    reads_files = True

    def __init__(self, address: str) -> None:
        self._address, self._client = address, connect(address)

    def run(self, scorer: ChunkScorer, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""
        if not self._threads():
            raise no_workers(self._address)
        shared = self._submit(pickle.loads, cloudpickle.dumps(scorer))
        futures = (self._submit(_run, cloudpickle.dumps(job), shared) for job in jobs)
        for future in ahead(futures, lambda: self._threads() + 1):
            yield self._result(future)

    def close(self) -> None:
        """Leave the cluster, which drops any jobs that are left."""
        self._client.close()

    def _submit(self, *call: Any) -> Any:
        with warnings.catch_warnings():  # Scattered data would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(*call, pure=False)

    def _threads(self) -> int:
        try:
            return sum(self._client.nthreads().values())
        except Exception as error:
            raise self._stopped("has gone") from error

    def _result(self, future: Any) -> list[Any]:
        last_staffed = time.monotonic()
        while not future.done():
            with suppress(TimeoutError, CancelledError):
                future.exception(timeout=1)
            if self._threads():
                last_staffed = time.monotonic()
            elif time.monotonic() - last_staffed > SECONDS_TO_WAIT_FOR_WORKERS:
                raise no_workers(self._address)
        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            raise self._stopped("gave up on a job, whose workers kept dying") from error
        except ImportError as error:
            raise InputError(
                f"A Dask worker cannot open the policy: {error}. Install Bottomline, and any "
                "module of your own that the project uses, on every worker."
            ) from error

    def _stopped(self, how: str) -> InputError:
        return InputError(
            f"The Dask scheduler at {self._address!r} {how}, so no decisions are written. Check "
            "the cluster, and run again."
        )


def _run(job: bytes, scorer: ChunkScorer) -> list[Any]:
    return pickle.loads(job)(scorer)
