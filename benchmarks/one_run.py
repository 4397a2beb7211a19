"""One way on one split of one task, in a process of its own."""

import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.tasks import TASKS, Task
from benchmarks.ways import WAYS, Decide

BATCH = 100_000
SINGLE_ROWS = 15


def cpu_seconds() -> float:
    """Return the CPU time of this process, and of the children that it has waited for."""
    return sum(os.times()[:4])


def seconds_to_decide(decide: Decide, rows: Task) -> float:
    """Time one call."""
    started = time.perf_counter()
    decide(rows)
    return time.perf_counter() - started


def main(way: str, task: str, seed: int, data: Path, result: Path) -> None:
    """Fit, decide, and save each test row's cost with the times."""
    train, test = TASKS[task](data).split(seed)
    fit = WAYS[way].make()
    cpu, wall = cpu_seconds(), time.perf_counter()
    decide = fit(train, seed)
    cpu, wall = cpu_seconds() - cpu, time.perf_counter() - wall
    # The outcomes are hidden from whatever decides.
    unknown = test._replace(outcomes=test.outcomes * 0)
    costs = test.cost_of(np.asarray(decide(unknown), dtype=bool))
    batch = unknown.take(np.arange(BATCH) % len(costs))
    batch = Task._make(part.reset_index(drop=True) for part in batch)
    singles = [seconds_to_decide(decide, unknown.take([row])) for row in range(SINGLE_ROWS)]
    np.savez_compressed(
        result,
        rows=test.outcomes.index,
        shares=costs / test.cost_without_a_model(),
        cpu=cpu,
        wall=wall,
        batch=seconds_to_decide(decide, batch),
        single=np.median(singles),
    )


if __name__ == "__main__":
    way, task, seed, data, result = sys.argv[1:]
    main(way, task, int(seed), Path(data), Path(result))
