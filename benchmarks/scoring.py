"""Measure the scoring pipeline: its time outside the models, a second core, and its memory.

Each figure is of a whole `kedro run` on a CSV file, from the start of its process to the end.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.measures import run_measures
from benchmarks.speed import default_policy
from benchmarks.tasks import TASKS, Task

ROWS, ROWS_PER_PART = 3_000_000, 50_000
PARAMETERS = """
data: {path: none.csv, target: outcome, id: id}
objective: {type: cost_benefit, false_positive: -1}
scoring: {path: new.csv, policy: policy}
"""
# Runs Kedro. It prints the seconds spent in the models, and the process's peak memory.
TIMED = """
import atexit, time
from kedro.framework.cli import main
from bottomline.models.ensemble import Ensemble
seconds, probability = [], Ensemble.probability
def timed(*arguments):
    started = time.perf_counter()
    result = probability(*arguments)
    seconds.append(time.perf_counter() - started)
    return result
Ensemble.probability = timed
peak = lambda: next(one for one in open("/proc/self/status") if "VmHWM" in one).split()[1]
atexit.register(lambda: print(sum(seconds), peak()))
main()
"""


class Run(NamedTuple):
    """A run's seconds, those of them in the models, and its peak memory in MB."""

    seconds: float
    in_models: float
    peak: float


def score(project: Path, cores: int, *params: str) -> Run:
    """Run the scoring pipeline on so many cores."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = ["taskset", "-c", allowed, sys.executable, "-c", TIMED, "run", "--pipelines=scoring"]
    command += [f"--params={','.join([f'scoring.n_jobs={cores}', *params])}"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=project, check=True, stdout=subprocess.PIPE, text=True)
    in_models, kilobytes = map(float, done.stdout.split()[-2:])
    return Run(time.perf_counter() - started, in_models, kilobytes / 1000)


def prepare(project: Path, task: Task) -> Task:
    """Make a project that scores with a task's default policy, and return the test rows."""
    subprocess.run(
        [Path(sys.executable).with_name("bottomline"), "init", project],
        check=True,
        capture_output=True,
    )
    (project / "conf/base/parameters.yml").write_text(PARAMETERS, encoding="utf-8")
    train, test = task.split(0)
    default_policy(train, 0).save(project / "policy")
    return test


def write_rows(file: Path, test: Task, rows: int) -> None:
    """Repeat the test rows, each time with new ids."""
    part = test.repeated(ROWS_PER_PART)
    table = pd.concat([part.features, part.costs], axis="columns")
    header, *lines = table.to_csv(index=False).splitlines(keepends=True)
    with file.open("w", encoding="utf-8") as text:
        text.write(f"id,{header}")
        text.writelines(f"{row},{lines[row % ROWS_PER_PART]}" for row in range(rows))


def speed(folder: Path) -> None:
    """Score each task's rows on one core and on two."""
    figures = []
    for name, task in TASKS.items():
        with TemporaryDirectory() as scratch:
            project = Path(scratch, "project")
            write_rows(project / "new.csv", prepare(project, task(folder)), ROWS)
            one, two = score(project, 1), score(project, 2)
        figures.append((1 - one.in_models / one.seconds, one.seconds / two.seconds))
        print(
            f"{name}: {one.seconds:.0f} s on one core, {figures[-1][0]:.0%} of it outside the "
            f"models, and {figures[-1][1]:.2f} times as fast on two",
            flush=True,
        )
    outside, faster = np.mean(figures, axis=0)
    print(f"Mean: {outside:.0%} outside the models, and {faster:.2f} times as fast on two cores")


def memory(folder: Path) -> None:
    """Score a file and one ten times as long, with and without a budget."""
    with TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        test = prepare(project, TASKS["bank"](folder))
        for rows in (ROWS // 6, 10 * ROWS // 6):
            write_rows(project / "new.csv", test, rows)
            plain, budgeted = score(project, 2), score(project, 2, "scoring.budget=1000")
            print(f"{rows:,} rows: {plain.peak:.0f} MB, and {budgeted.peak:.0f} MB with a budget")


if __name__ == "__main__":
    run_measures(__doc__, speed, memory)
