"""Measure how long default policies take to decide, as multiples of default LightGBM's time.

Both decide the same test rows by turns, on one core. LightGBM gets a ready array, and a policy gets
a DataFrame or a dict. Each time is the median CPU time of its turns.
"""

import pickle
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.one_run import BATCH
from benchmarks.policies import KINDS, Case, case_of
from benchmarks.tasks import COSTS, Task
from benchmarks.ways import TIME_LIMIT
from bottomline import BayesSearchCV, CostBenefitMatrix, Policy

TURNS, SINGLE_ROWS, SMALL_BATCH, ROWS_WITH_REASONS, REASONS = 7, 200, 100, 1_000, 4
FIRST_DECISION = """
import pickle, sys
from bottomline import load_policy
load_policy(sys.argv[1]).decide_one(pickle.load(sys.stdin.buffer))
"""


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


def measure(case: Case) -> dict[str, float]:
    """Return LightGBM's times, and each way of deciding as a multiple of them."""
    policy, count = case.policy, len(case.rows)
    has_history = policy.predictor.features.history is not None
    # Copies of a row would share one time, and so not add to each other's history.
    places = np.arange(count if has_history else BATCH) % count
    rows, matrix = case.rows.iloc[places].reset_index(drop=True), case.matrix[places]
    records, singles = rows[:SINGLE_ROWS].to_dict("records"), matrix[:SINGLE_ROWS, None]
    theirs = partial(case.lightgbm.predict, num_threads=1)
    known = policy.with_history(case.rows, case.outcomes)
    small, explained = rows[:SMALL_BATCH], rows[:ROWS_WITH_REASONS]

    def with_reasons(row: dict[str, Any]) -> Any:
        return known.decide_one(row, reasons=REASONS)

    batch, peer_batch, few, peer_few, one, peer_one, one_explained, reasons = median_seconds(
        TURNS,
        lambda: known.decide(rows),
        lambda: theirs(matrix),
        lambda: known.decide(small),
        lambda: theirs(matrix[:SMALL_BATCH]),
        lambda: [*map(known.decide_one, records)],
        lambda: [*map(theirs, singles)],
        lambda: [*map(with_reasons, records[::10])],
        lambda: known.decide(explained, reasons=REASONS),
    )
    return {
        "LightGBM, batch (us a row)": 1e6 * peer_batch / len(rows),
        "LightGBM, one row (us)": 1e6 * peer_one / SINGLE_ROWS,
        "batch": batch / peer_batch,
        f"{SMALL_BATCH} rows": few / peer_few,
        "one row": one / peer_one,
        "one row with reasons": 10 * one_explained / peer_one,
        "batch with reasons": reasons / len(explained) / (peer_batch / len(rows)),
    }


def seconds_to_first_decision(case: Case, folder: Path) -> float:
    """Return the time from starting a process to its first decision, by the clock."""
    if case.policy.predictor.features.history:
        return np.nan
    row, started = pickle.dumps(case.rows[:1].to_dict("records")[0]), time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_DECISION, folder], input=row, check=True)
    return time.perf_counter() - started


def main() -> None:
    """Do what the command line asks."""
    parser = ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the tasks' files")
    kinds = {task: kind for kind, tasks in KINDS.items() for task in tasks}
    parser.add_argument("--tasks", nargs="+", choices=kinds, default=[*kinds])
    parser.add_argument("--policies", type=Path, help="a folder that keeps them for another run")
    given, runs = parser.parse_args(), {}
    with TemporaryDirectory() as temporary:
        folder = given.policies or Path(temporary)
        for task in given.tasks:
            case = case_of(given.data, task, folder)
            with threadpool_limits(1):
                runs[kinds[task], task] = figures = measure(case)
            figures["start (s)"] = seconds_to_first_decision(case, folder / task)
    print(pd.DataFrame(runs).T.round(2).to_string())


if __name__ == "__main__":
    main()
