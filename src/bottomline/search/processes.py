"""Workers on this machine's cores.

Each has a pipe of its own, so a crash is pinned on one job, and a worker ends when the search's
process does, even under ``kill -9``. The standard pool fails every job when one worker dies, and
loky's restarts a worker whose memory grows, as it does when folds are binned.
"""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, cast

import cloudpickle

from bottomline.search.workers import RemoteWorkers, WorkerLostError, run_job

THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
# Collecting garbage would take a seventh of the time that the libraries take to import.
PROGRAM = f"""
import gc
gc.disable()
from {__name__} import serve
gc.freeze()
gc.enable()
serve()
"""


class Processes(RemoteWorkers):
    """Up to ``count`` worker processes. Each starts when it is needed, and gets the rows once."""

    def __init__(self, shared: Any, count: int) -> None:
        super().__init__()
        self._shared, self._count = shared, count
        self._threads = ThreadPoolExecutor(count)
        self._workers: dict[int, subprocess.Popen[bytes]] = {}  # By the thread that talks to it.
        self._starting, self._closed = threading.Lock(), False

    def close(self) -> None:
        """Kill the workers."""
        with self._starting:
            self._closed = True
            for worker in self._workers.values():
                worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers.values():
            _reap(worker)

    def _capacity(self) -> int:
        return self._count

    def _submit(self, message: bytes) -> Any:
        return self._threads.submit(self._ask, message)

    def _result(self, future: Any) -> Any:
        return future.result()

    def _ask(self, message: bytes) -> Any:
        thread = threading.get_ident()
        messages: list[Any] = [message]
        with self._starting:
            if self._closed:
                raise WorkerLostError
            if thread in self._workers and self._workers[thread].poll() is not None:
                _reap(self._workers.pop(thread))  # It was killed while idle: no job is to blame.
            if thread not in self._workers:
                self._workers[thread], messages = _launch(), [self._shared, message]
        worker = self._workers[thread]
        try:
            for message in messages:
                _send(message, cast(IO[bytes], worker.stdin))
            return pickle.load(cast(IO[bytes], worker.stdout))
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            with self._starting:
                _reap(self._workers.pop(thread))
            raise WorkerLostError from error


def serve() -> None:
    """Be a worker: read what the jobs share, then answer each job until the pipe closes."""
    messages, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a learner prints must not get into the answers.
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), messages, answers:
        shared = pickle.load(messages)
        while True:
            _send(run_job(shared, pickle.load(messages)), answers)


def _launch() -> "subprocess.Popen[bytes]":
    same_imports = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", PROGRAM],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(THREAD_COUNTS, "1") | same_imports,
        start_new_session=True,  # Ctrl-C is for the search, which then ends its workers.
    )


def _send(message: Any, pipe: IO[bytes]) -> None:
    cloudpickle.dump(message, pipe)
    pipe.flush()


def _reap(worker: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), worker:
        worker.kill()
