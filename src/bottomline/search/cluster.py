"""Workers on a Dask cluster. Only a search that names a scheduler imports this module."""

from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker

from bottomline.errors import InputError
from bottomline.search.training import FoldFit, Trainer, TrialError
from bottomline.search.workers import RemoteWorkers, WorkerLostError, carry_out


class Cluster(RemoteWorkers):
    """The workers of a scheduler, as they come and go. Each gets the rows once."""

    def __init__(self, trainer: Trainer, address: str) -> None:
        super().__init__()
        self._trainer, self._address = trainer, address
        self._sent: Any = None
        try:
            self._client = Client(address, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address!r}: {error}. Start one, or leave out "
                "`scheduler`."
            ) from error

    def room(self) -> int:
        """Return how many more jobs could start now.

        No job waits on a worker, as Dask would blame it for the crash of the one before it.
        """
        try:
            threads = sum(self._client.nthreads().values())
        except Exception as error:
            raise InputError(
                f"The Dask scheduler at {self._address!r} has gone. Start it, and run again: a "
                "search with a journal goes on where it stopped."
            ) from error
        return threads - len(self._running)

    def close(self) -> None:
        """Leave the cluster, which drops the search's jobs and rows."""
        self._client.close()

    def _submit(self, order: bytes) -> Any:
        # The rows are lost only if every worker that held them has died.
        if self._sent is None or self._sent.status != "finished":
            (self._sent,) = self._client.scatter([self._trainer], hash=False)
        return self._client.submit(carry_out, self._sent, order, pure=False)

    def _result(self, future: Any) -> FoldFit | TrialError:
        try:
            return future.result()
        except (KilledWorker, CancelledError) as error:
            raise WorkerLostError from error
