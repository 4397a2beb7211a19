"""Where jobs run: what every kind of worker offers, and the one that is this process."""

import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Any, Protocol

import cloudpickle

from bottomline.errors import InputError
from bottomline.search.training import TrialError

LONGEST_WAIT = 1.0


class Job(Protocol):
    """A fold of a trial, or a date of a backtest."""

    @property
    def title(self) -> str:
        """What a message calls it."""

    def run(self, shared: Any) -> Any:
        """Do the work, given what each worker was sent once."""


# A job with its result, which is a ``TrialError`` if the job could not be done.
Done = tuple[Any, Any]


class WorkerLostError(Exception):
    """A worker died while it had a job."""


class Workers(ABC):
    """Runs jobs. What a job gives does not depend on where or when it runs."""

    @abstractmethod
    def room(self) -> int:
        """Return how many more jobs could start now."""

    @abstractmethod
    def start(self, job: Job) -> None:
        """Take on a job."""

    @abstractmethod
    def collect(self, seconds: float) -> Done | None:
        """Wait about so long for a job to end, and return it if one does."""

    def require_any(self, *, at_once: bool) -> None:  # noqa: B027
        """Raise ``InputError`` if there is no worker: at once, or after waiting for one."""

    @abstractmethod
    def close(self) -> None:
        """Give up the jobs that are still running."""

    def results(self, jobs: Sequence[Job]) -> Iterator[Any]:
        """Yield each job's result in the jobs' order, while the workers go on with later ones."""
        waiting, done = deque(jobs), {}
        for job in jobs:
            while True:
                while waiting and self.room() > 0:
                    self.start(waiting.popleft())
                if id(job) in done:
                    break
                self.require_any(at_once=False)
                if ended := self.collect(LONGEST_WAIT):
                    done[id(ended[0])] = ended[1]
            yield done.pop(id(job))


class ThisProcess(Workers):
    """Runs one job at a time, here."""

    def __init__(self, shared: Any) -> None:
        self._shared = shared
        self._jobs: list[Job] = []

    def room(self) -> int:
        """Return how many more jobs could start now."""
        return 1 - len(self._jobs)

    def start(self, job: Job) -> None:
        """Take on a job."""
        self._jobs.append(job)

    def collect(self, seconds: float) -> Done | None:
        """Do the job, however long it takes."""
        job = self._jobs.pop()
        return job, job.run(self._shared)

    def close(self) -> None:
        """Give up any job that has not run."""
        self._jobs.clear()


class RemoteWorkers(Workers):
    """Workers in other processes, any of which may die.

    A job whose worker died is tried once more, with no other job running. If that worker dies
    too, the job is to blame.
    """

    def __init__(self) -> None:
        self._running: dict[Any, Job] = {}
        self._suspects: list[Job] = []
        self._on_last_try = False
        self._ended: SimpleQueue[Any] = SimpleQueue()

    @abstractmethod
    def _capacity(self) -> int:
        """Return how many jobs can run at once."""

    @abstractmethod
    def _submit(self, message: bytes) -> Any:
        """Have ``run_job`` run on a worker, and return a future."""

    @abstractmethod
    def _result(self, future: Any) -> Any:
        """Return what a future gave, or raise ``WorkerLostError``."""

    def room(self) -> int:
        """Return how many more jobs could start now."""
        capacity = self._capacity()
        return 0 if self._suspects or self._on_last_try else capacity - len(self._running)

    def start(self, job: Job) -> None:
        """Send a job to a worker."""
        try:
            message = cloudpickle.dumps(job)
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"{job.title} cannot be sent to a worker: {error}. "
                "Leave out `n_jobs` and `scheduler`."
            ) from error
        future = self._submit(message)
        self._running[future] = job
        future.add_done_callback(self._ended.put)

    def collect(self, seconds: float) -> Done | None:
        """Wait about so long for a job to end, and return it if one does."""
        if self._suspects and not self._running and self._capacity():
            self._on_last_try = True
            self.start(self._suspects.pop(0))
        try:
            future = self._ended.get(timeout=min(seconds, LONGEST_WAIT))
        except Empty:
            return None
        job, last_try, self._on_last_try = self._running.pop(future), self._on_last_try, False
        try:
            return job, self._result(future)
        except WorkerLostError:
            if last_try:
                return job, TrialError("It crashed its worker, or ran it out of memory.")
        self._suspects.append(job)
        return None


def run_job(shared: Any, message: bytes) -> Any:
    """Do a job that was sent. One whose classes the worker lacks fails, and says so."""
    try:
        job = pickle.loads(message)
    except Exception as error:
        return TrialError.of(error)
    return job.run(shared)
