"""Measure learning from related tables: savings and speed beside Featuretools, and growth.

FEATURETOOLS_PYTHON names the interpreter of an environment with featuretools and lightgbm.
"""

import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measures import run_measures
from benchmarks.related_tasks import TASKS, RelatedTask, coupons
from bottomline import BayesSearchCV, CostBenefitMatrix, Policy
from bottomline.data.columns import Columns
from bottomline.features.related.planning import plan
from bottomline.policy.policy import reader_of, with_arguments
from bottomline.policy.preparation import Setup

SCORED, SEEDS, SECONDS = ("coupons", "repurchase", "podium"), (0, 1, 2), 60


def costs_of(task: RelatedTask) -> CostBenefitMatrix:
    """Return a task's payoffs."""
    return CostBenefitMatrix(true_positive=-1, false_positive=-1, false_negative=-task.miss)


def searched(task: RelatedTask, **settings: Any) -> BayesSearchCV:
    """Search on a task's training rows."""
    search = BayesSearchCV(scoring=costs_of(task), verbose=False, **settings)
    search.set_params(time=task.time, gap=task.gap_days, related=task.related)
    train = task.split()[0]
    return search.fit(task.X[train], task.y[train], tables=task.tables)


def featuretools(data: Path, name: str) -> list[dict[str, float]]:
    """Return Featuretools' results on a task, for each of its windows."""
    command = [os.environ["FEATURETOOLS_PYTHON"], "-m", "benchmarks.with_featuretools"]
    done = subprocess.run([*command, str(data), name], capture_output=True, check=True)
    return json.loads(done.stdout)


def every_feature(task: RelatedTask) -> int:
    """Read the tables, and compute every candidate for every row. Return their number."""
    columns = Columns.of(time=task.time, related=task.related)
    data = Setup(costs_of(task), columns, gap=0).prepare(task.X, task.y, None, None, verbatim=False)
    rows = plan(columns, data.schema, data.dataset, task.tables).rows
    return rows.joined(data.dataset.frame).shape[1] - task.X.shape[1]


def kept_features(task: RelatedTask, policy: Policy) -> None:
    """Read the tables, and compute what a policy reads for every row, as deciding does."""
    reader_of(with_arguments(replace(policy), None, task.tables)).with_related(task.X)


def cpu_seconds(call: Callable[[], Any]) -> float:
    """Return the CPU time of a call."""
    started = time.process_time()
    call()
    return time.process_time() - started


def savings(data: Path) -> None:
    """Score a minute's search on one core."""
    means = []
    for name in SCORED:
        task, scores = TASKS[name](data), []
        for seed in SEEDS:
            search = searched(task, timeout=SECONDS, random_state=seed)
            scores.append(task.savings(search.predict(task.X[task.split()[1]]) == 1))
        means.append(np.mean(scores))
        print(f"{name}: {means[-1]:.3f}, from {np.round(scores, 3)}", flush=True)
    print(f"Mean savings: {np.mean(means):.3f}")


def speed(data: Path) -> None:
    """Time all the candidates, and then the kept features, beside Featuretools' quickest window."""
    for name, make in TASKS.items():
        task, theirs = make(data), featuretools(data, name)
        count, policy = every_feature(task), searched(task, n_iter=1, random_state=0).policy_
        saved = max(one["savings"] for one in theirs)
        best = min(one["seconds"] for one in theirs)

        ours = [
            np.median([cpu_seconds(one) for _ in SEEDS])
            for one in (partial(every_feature, task), partial(kept_features, task, policy))
        ]
        print(
            f"{name}: Featuretools saves {saved:.3f} in {best:.1f} s. "
            f"All {count} candidates take {ours[0] / best:.3f} of that, and the kept ones "
            f"{ours[1] / best:.3f}",
            flush=True,
        )


def growth(data: Path) -> None:
    """Time the features of the coupons' 1.5 million events, and for ten times as many."""
    task = coupons(data)
    policy = searched(task, n_iter=1, random_state=0).policy_

    def tenfold(rows: pd.DataFrame) -> pd.DataFrame:
        if "household_id" not in rows:
            return rows
        copies = (
            rows.assign(household_id=rows["household_id"] + 10_000 * one) for one in range(10)
        )
        return pd.concat(copies, ignore_index=True)

    tables = {name: tenfold(one) for name, one in task.tables.items()}
    larger = task._replace(
        X=tenfold(task.X), y=pd.concat([task.y] * 10, ignore_index=True), tables=tables
    )
    calls: dict[str, Any] = {"All": every_feature, "Kept": partial(kept_features, policy=policy)}
    for name, call in calls.items():
        times: list[list[Any]] = [[], []]
        for _ in SEEDS:
            for own, one in zip(times, (task, larger), strict=True):
                before = os.times()
                call(one)
                own.append(np.subtract(os.times(), before)[[-1, 0]])
        small, large = np.median(times, axis=1)
        print(
            f"{name} features of {len(tables['transactions']):,} events: {large[0]:.1f} s, or "
            f"{large[0] / small[0]:.1f} times a tenth's, and {large[1] / small[1]:.1f} in user time"
        )


if __name__ == "__main__":
    run_measures(__doc__, savings, speed, growth)
