"""One way on one split of one task, in a process of its own."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.metrics import log_loss

from benchmarks.suites import ALL_TASKS, WAYS
from benchmarks.tasks import COSTS, FLAT_TASKS, MAX_TRAINING_ROWS, Task
from benchmarks.ways import Decide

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


def excess_near_the_boundary(test: Task, probability: Any) -> float:
    """Return the predicted less the real rate, in the fifth of the rows that are closest calls."""
    chance = np.asarray(probability, dtype=float).clip(1e-9, 1 - 1e-9)
    tp, fp, fn, tn = test.costs[COSTS].to_numpy().T
    break_even = ((fp - tn) / np.maximum(fp - tn + fn - tp, 1e-9)).clip(1e-9, 1 - 1e-9)
    closest = np.argsort(np.abs(logit(chance) - logit(break_even)))[: len(chance) // 5]
    return float(np.mean(chance[closest] - test.outcomes.to_numpy()[closest]))


def main(way: str, task: str, seed: int, most: int, data: Path, result: Path) -> None:
    """Fit on at most so many rows, decide, and save each test row's cost with the times."""
    train, test = ALL_TASKS[task](data).split(seed, most)
    fit = WAYS[way].make()
    cpu, wall = cpu_seconds(), time.perf_counter()
    decide = fit(train, seed)
    cpu, wall = cpu_seconds() - cpu, time.perf_counter() - wall
    # The outcomes are hidden from whatever decides, unless later rows may learn of them in time.
    given = test if test.history else test._replace(outcomes=test.outcomes * 0)
    decisions, probability, expected_loss = decide(given)
    batch = single = np.nan
    if task in FLAT_TASKS and most == MAX_TRAINING_ROWS:
        batch = seconds_to_decide(decide, given.repeated(BATCH))
        single = np.median([seconds_to_decide(decide, given.take([n])) for n in range(SINGLE_ROWS)])
    np.savez_compressed(
        result,
        rows=test.outcomes.index,
        shares=test.cost_of(decisions) / test.cost_without_a_model(),
        log_loss=np.nan if probability is None else log_loss(test.outcomes, probability),
        expected_loss=expected_loss,
        excess=np.nan if probability is None else excess_near_the_boundary(test, probability),
        cpu=cpu,
        wall=wall,
        batch=batch,
        single=single,
    )


if __name__ == "__main__":
    way, task, seed, most, data, result = sys.argv[1:]
    main(way, task, int(seed), int(most), Path(data), Path(result))
