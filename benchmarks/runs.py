"""Running each way on each split: one core and one process a run, each peer in its environment."""

import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.suites import WAYS

ROOT = Path(__file__).parents[1]
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class Run(NamedTuple):
    """A way on one split of a task, which trains on at ``most`` so many rows."""

    way: str
    task: str
    seed: int
    most: int

    def file(self, folder: Path) -> Path:
        """Return where its result is kept."""
        return folder / "runs" / f"{self.way}_{self.task}_{self.seed}_{self.most}.npz"


def python_for(way: str) -> Path:
    """Return the interpreter that runs a way, after installing the way if it is a peer's."""
    if not (installs := WAYS[way].installs):
        return Path(sys.executable)
    folder, uv = (
        Path(sys.prefix, "peers", way.partition("-")[0]),
        [sys.executable, "-m", "uv", "--quiet"],
    )
    subprocess.run([*uv, "venv", "--allow-existing", "--python", "3.11", folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *installs], check=True)
    return folder / "bin" / "python"


def run_missing(runs: Sequence[Run], data: Path, folder: Path) -> None:
    """Do the runs that have no result yet, as many at once as this process has cores."""
    missing = [run for run in runs if not run.file(folder).exists()]
    pythons = {way: python_for(way) for way in {run.way for run in missing}}
    idle: Queue[int] = Queue()
    for core in os.sched_getaffinity(0):
        idle.put(core)

    def do(run: Run) -> None:
        core, result = idle.get(), run.file(folder).resolve()
        result.parent.mkdir(parents=True, exist_ok=True)
        pinned = ["taskset", "--cpu-list", core, pythons[run.way], "-m", "benchmarks.one_run"]
        with TemporaryDirectory() as scratch:
            done = subprocess.run(
                [str(word) for word in (*pinned, *run, data.resolve(), result)],
                cwd=scratch,
                env=os.environ | ONE_THREAD | {"PYTHONPATH": str(ROOT), "DO_NOT_TRACK": "1"},
                capture_output=True,
                text=True,
            )
        idle.put(core)
        print(*run, f"failed:\n{done.stderr[-2000:]}" if done.returncode else "done", flush=True)

    with ThreadPoolExecutor(idle.qsize()) as pool:
        list(pool.map(do, missing))
