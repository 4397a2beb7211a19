"""Measure the scoring pipeline: beside `decide`, with a second core, and its memory.

Each figure is of a whole `kedro run`, from the start of its process to the end.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from benchmarks.measures import run_measures
from benchmarks.speed import default_policy, median_seconds
from benchmarks.tasks import TASKS, Task
from bottomline import load_policy
from bottomline.data.writing import ParquetChunks

ROWS, ROWS_PER_PART = 5_000_000, 100_000
PARAMETERS = """
data: {path: none.csv, target: outcome, id: id}
objective: {type: cost_benefit, false_positive: -1}
scoring: {path: new.parquet, policy: policy, format: parquet}
"""
# Runs Kedro, and prints the process's peak memory.
MEASURED = """
import atexit
from kedro.framework.cli import main
peak = lambda: next(one for one in open("/proc/self/status") if "VmHWM" in one).split()[1]
atexit.register(lambda: print(peak()))
main()
"""


class Run(NamedTuple):
    """A run's seconds, and its peak memory in MB."""

    seconds: float
    peak: float


def score(project: Path, cores: int, *params: str) -> Run:
    """Run the scoring pipeline on so many cores."""
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    command = [
        "taskset",
        "-c",
        allowed,
        sys.executable,
        "-c",
        MEASURED,
        "run",
        "--pipelines=scoring",
    ]
    command += [f"--params={','.join([f'scoring.n_jobs={cores}', *params])}"]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=project, check=True, stdout=subprocess.PIPE, text=True)
    return Run(time.perf_counter() - started, float(done.stdout.split()[-1]) / 1000)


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


def write_rows(file: Path, test: Task, rows: int) -> pd.DataFrame:
    """Repeat the test rows, each time with new ids. Return one part of them."""
    part = test.repeated(ROWS_PER_PART)
    table = pd.concat([part.features, part.costs], axis="columns")
    with ParquetChunks(file) as chunks:
        for start in range(0, rows, ROWS_PER_PART):
            chunks.add(table.assign(id=start + table.index)[: rows - start])
    return table


def speed(folder: Path) -> None:
    """Score each task's rows on one core and on two. A file of few rows shows the start's time."""
    figures = {}
    for name in ("bank", "fraud"):
        with TemporaryDirectory() as scratch:
            test = prepare(project := Path(scratch, "project"), TASKS[name](folder))
            write_rows(project / "new.parquet", test, 1_000)
            start = min(score(project, 1).seconds for _ in range(2))
            table = write_rows(project / "new.parquet", test, ROWS)
            one, two = (score(project, cores).seconds for cores in (1, 2))
            (part,) = median_seconds(5, partial(load_policy(project / "policy").decide, table))
        deciding = part * ROWS / ROWS_PER_PART
        figures[name] = {
            "one core (s)": one,
            "of which the start (s)": start,
            "speed over decide's": deciding / one,
            "without the start": deciding / (one - start),
            "two cores over one": one / two,
            "without their start": (one - start) / (two - start),
        }
    print(pd.DataFrame(figures).round(2).to_string())


def memory(folder: Path) -> None:
    """Score a file and one ten times as long, with and without a budget."""
    with TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        test = prepare(project, TASKS["bank"](folder))
        for rows in (ROWS // 10, ROWS):
            write_rows(project / "new.parquet", test, rows)
            plain, budgeted = score(project, 2), score(project, 2, "scoring.budget=1000")
            print(f"{rows:,} rows: {plain.peak:.0f} MB, and {budgeted.peak:.0f} MB with a budget")


if __name__ == "__main__":
    run_measures(__doc__, speed, memory)
