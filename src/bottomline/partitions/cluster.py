"""Jobs on a Dask cluster. Only a run that names a scheduler imports this module.

The scheduler holds each job until its result is fetched, so it can give a lost job to another
worker. Jobs only return values, so one that runs twice does no harm.
"""

import pickle
import time
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
from distributed import Client, KilledWorker

from bottomline.errors import InputError
from bottomline.partitions.workers import Job, ahead

SECONDS_TO_WAIT_FOR_WORKERS = 60


def connect(address: str) -> Client:
    """Return a client of the scheduler at an address."""
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address!r}: {error}. Start one, or leave out "
            "`scheduler`."
        ) from error


def running_workers(client: Any) -> dict[str, int]:
    """Return the threads of each worker that takes jobs. ``nthreads`` counts paused ones too."""
    return client.sync(client.scheduler.ncores_running)


def has_started(client: Client, future: Any) -> bool:
    """Say whether a worker is in the middle of a job, which it finishes even if it is paused."""
    try:
        return bool(client.call_stack(keys=[future.key]))
    except (OSError, KeyError):  # The worker has died.
        return False


def no_workers(address: str) -> InputError:
    """Return the error for a cluster that has nothing to run a job on."""
    return InputError(
        f"The Dask scheduler at {address!r} has no workers that take jobs. Start some with "
        "`dask worker`, or give more memory to any that are paused."
    )


class _Sent(NamedTuple):
    future: Any
    call: tuple[Any, ...]


class ClusterWorkers:
    """The workers of a scheduler, as they come and go."""

    reads_files = True

    def __init__(self, address: str) -> None:
        self._address, self._client = address, connect(address)

    def run(self, shared: Any, jobs: Iterable[Job]) -> Iterator[list[Any]]:
        """Yield each job's results in order, with only a few jobs under way at a time."""
        if not (self._threads() or self._client.nthreads()):  # A paused worker may resume.
            raise no_workers(self._address)
        held = self._finished(self._submit(pickle.loads, cloudpickle.dumps(shared)))
        sent = (self._submit(_run, cloudpickle.dumps(job), held) for job in jobs)
        for one in ahead(sent, lambda: self._threads() + 1):
            yield self._result(self._finished(one))

    def close(self) -> None:
        """Leave the cluster, which drops any jobs that are left."""
        self._client.close()

    def _submit(self, *call: Any) -> _Sent:
        with warnings.catch_warnings():  # Scattered data would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return _Sent(self._client.submit(*call, pure=False), call)

    def _threads(self) -> int:
        try:
            return sum(running_workers(self._client).values())
        except Exception as error:
            raise self._stopped("has gone") from error

    def _finished(self, sent: _Sent) -> Any:
        """Wait for a job, and return its future. One that a paused worker holds is sent again."""
        last_staffed = time.monotonic()
        while True:
            with suppress(TimeoutError, CancelledError):
                sent.future.exception(timeout=1)
            if sent.future.done():
                return sent.future
            if (threads := self._threads()) and self._is_held_up(sent.future):
                sent.future.cancel()
                sent = self._submit(*sent.call)
            if threads or has_started(self._client, sent.future):
                last_staffed = time.monotonic()
            elif time.monotonic() - last_staffed > SECONDS_TO_WAIT_FOR_WORKERS:
                raise no_workers(self._address)

    def _is_held_up(self, future: Any) -> bool:
        running = running_workers(self._client)
        held = (keys for worker, keys in self._client.processing().items() if worker not in running)
        return any(future.key in keys for keys in held) and not has_started(self._client, future)

    def _result(self, future: Any) -> list[Any]:
        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            raise self._stopped("gave up on a job, whose workers kept dying") from error
        except ImportError as error:
            raise InputError(
                f"A Dask worker cannot open its job: {error}. Install Bottomline, and any "
                "module of your own that the project uses, on every worker."
            ) from error

    def _stopped(self, how: str) -> InputError:
        return InputError(
            f"The Dask scheduler at {self._address!r} {how}, so no results are written. Check "
            "the cluster, and run again."
        )


def _run(job: bytes, shared: Any) -> list[Any]:
    return pickle.loads(job)(shared)
