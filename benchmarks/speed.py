"""Measure how long the default policy takes to decide, as a multiple of default LightGBM's time.

Both decide the same test rows by turns, on one core. Each time is the median CPU time of its turns.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.one_run import BATCH
from benchmarks.suites import WAYS
from benchmarks.tasks import COSTS, TASKS, Task
from benchmarks.ways import TIME_LIMIT
from bottomline import BayesSearchCV, CostBenefitMatrix, Policy

BATCH_TURNS, ROW_TURNS, SINGLE_ROWS = 3, 7, 50


def median_seconds(turns: int, *calls: Callable[[], Any]) -> list[float]:
    """Return each call's CPU time. Taking turns exposes them to the same load on the machine."""
    seconds = np.zeros((turns, len(calls)))
    for turn, place in np.ndindex(seconds.shape):
        started = time.process_time()
        calls[place]()
        seconds[turn, place] = time.process_time() - started
    return np.median(seconds, axis=0).tolist()


def default_policy(train: Task, seed: int) -> Policy:
    """Return the policy of a search with no settings but its time limit."""
    payoffs = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN")
    options: dict[str, Any] = {"ignore": COSTS, "random_state": seed, "verbose": False}
    search = BayesSearchCV(scoring=payoffs, timeout=TIME_LIMIT, **options)
    return search.fit(train.features.join(train.costs), train.outcomes).policy_


def measure(policy: Policy, train: Task, test: Task) -> dict[str, float]:
    """Return a policy's savings, and its times beside those of LightGBM."""
    peer = WAYS["lightgbm"].make()(train, 0)
    flags = policy.decide(test.features.join(test.costs))["decision"].to_numpy(dtype=bool)
    batch = test.repeated(BATCH)
    table = batch.features.join(batch.costs)
    singles = [batch.take([row]) for row in range(SINGLE_ROWS)]
    records = table[:SINGLE_ROWS].to_dict("records")
    ours, theirs = median_seconds(BATCH_TURNS, lambda: policy.decide(table), lambda: peer(batch))
    our_rows, their_rows = median_seconds(
        ROW_TURNS, lambda: [*map(policy.decide_one, records)], lambda: [*map(peer, singles)]
    )
    return {
        "savings": 1 - test.cost_of(flags).sum() / test.cost_without_a_model(),
        "batch (s)": ours,
        "LightGBM's batch (s)": theirs,
        "batch ratio": ours / theirs,
        "row (ms)": 1000 * our_rows / SINGLE_ROWS,
        "LightGBM's row (ms)": 1000 * their_rows / SINGLE_ROWS,
        "row ratio": our_rows / their_rows,
    }


def summary(runs: pd.DataFrame) -> pd.DataFrame:
    """Return each task's means over the seeds, and the means of those."""
    by_task = runs.groupby("task", sort=False).mean()
    others = by_task.drop(index="hmeq", errors="ignore")
    means = pd.DataFrame({"mean": by_task.mean(), "mean without hmeq": others.mean()})
    return pd.concat([by_task, means.T])


def main() -> None:
    """Do what the command line asks."""
    parser = ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the tasks' files")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given, runs = parser.parse_args(), []
    for task, seed in product(given.tasks, given.seeds):
        train, test = TASKS[task](given.data).split(seed)
        policy = default_policy(train, seed)
        with threadpool_limits(1):
            figures = measure(policy, train, test)
        shown = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
        print(f"{task}, seed {seed}: {policy.blend}, {shown}", flush=True)
        runs.append({"task": task} | figures)
    print(summary(pd.DataFrame(runs)).round(4).to_string())


if __name__ == "__main__":
    main()
