"""Measure the search's own speed and memory, each as a ratio within this run."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from hyperopt import hp
from scipy.special import expit

from benchmarks.measures import run_measures
from benchmarks.tasks import COSTS, TASKS
from bottomline import BayesSearchCV, CostBenefitMatrix
from bottomline.data.reading import TableFile
from bottomline.decisions.rules import Decision

COLUMNS = 50
# Early stopping would let the larger table grow more trees, so these are the same at both sizes.
SAME_WORK = {
    "xgboost": {"n_estimators": 60, "max_depth": 6},
    "lightgbm": {"n_estimators": 60, "num_leaves": 31},
    "catboost": {"n_estimators": 60, "max_depth": 6},
}
FEW_TREES = {"n_estimators": 5, "learning_rate": hp.uniform("learning_rate", 0.3, 0.5)}


class Cost(NamedTuple):
    """What a search on a synthetic table took. Memory is in bytes."""

    seconds: float
    table: int
    peak: int


def timed(search: BayesSearchCV, X: Any, y: Any) -> float:
    """Return the seconds that a fit takes."""
    started = time.perf_counter()
    search.fit(X, y)
    return time.perf_counter() - started


def on_task(data: Path, task: str, **options: Any) -> tuple[float, pd.DataFrame]:
    """Run the default search on a task. Return its seconds and its trials."""
    train, _ = TASKS[task](data).split(0)
    payoffs = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN")
    search = BayesSearchCV(scoring=payoffs, ignore=COSTS, random_state=0, verbose=False, **options)
    return timed(search, train.features.join(train.costs), train.outcomes), search.cv_results_


def on_synthetic(rows: int, options: dict[str, Any]) -> Cost:
    """Run a search on a table of float64 columns, of which ten matter."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(COLUMNS, rows)).T, copy=False).add_prefix("x")
    y = rng.random(rows) < expit(X.iloc[:, :8].sum(axis="columns") / 2 + X["x8"] * X["x9"] - 3)
    payoffs = CostBenefitMatrix(false_positive=-1, false_negative="-10 * exp(x10)")
    search = BayesSearchCV(scoring=payoffs, random_state=0, verbose=False, **options)
    seconds = timed(search, X, y)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Cost(seconds, int(X.memory_usage().sum()), peak)


def in_new_process(rows: int, **options: Any) -> Cost:
    """Run ``on_synthetic`` where nothing else has raised the peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(on_synthetic, rows, options).result()


def learners(data: Path) -> None:
    """Print the share of a search's time that its folds take, and how many trials are dropped."""
    for task in TASKS:
        seconds, trials = on_task(data, task, timeout=30)
        dropped = (trials["state"] == "dropped").sum()
        share = trials["time"].sum() / seconds
        print(f"{task}: {share:.1%} in the learners; {dropped} of {len(trials)} trials dropped")


def cores(data: Path) -> None:
    """Print how much faster the same trials run on two cores."""
    for task in ("bank", "fraud"):
        (one, trials), (two, same) = (on_task(data, task, n_jobs=n) for n in (1, 2))
        assert trials["loss"].equals(same["loss"])
        print(f"{task}: {one:.1f} s on one core, {two:.1f} s on two: {one / two:.2f} times as fast")


def rows(_: Path) -> None:
    """Print how time and memory grow from 100,000 to 4,000,000 rows."""
    options = {"param_distributions": SAME_WORK, "models": [*SAME_WORK], "n_iter": 4}
    for size in (10**5, 10**6, 4 * 10**6):
        cost = in_new_process(size, **options)
        print(
            f"{size:,} rows: {cost.seconds:.1f} s, and the process peaked at "
            f"{cost.peak / cost.table:.2f} times the table."
        )


def trials(_: Path) -> None:
    """Print how memory grows with the number of trials, on 1,000,000 rows."""
    for count in (4, 24):
        spaces = dict.fromkeys(SAME_WORK, FEW_TREES)
        cost = in_new_process(10**6, param_distributions=spaces, n_iter=count)
        print(f"{count} trials: the process peaked at {cost.peak / cost.table:.2f} times the table")


def columns(_: Path) -> None:
    """Print how the time to read a CSV file, check it and fit one tree grows with its columns."""
    seconds = {}
    for count in (200, 2_000):
        table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, count)).round(4))
        with TemporaryDirectory() as folder:
            table.add_prefix("x").to_csv(file := Path(folder, "wide.csv"), index=False)
            started = time.perf_counter()
            X = TableFile(file, ["x0"]).whole()
            one_tree = {"model": "lightgbm", "n_estimators": 1}
            BayesSearchCV(None, one_tree, n_iter=1, cv=2, verbose=False).fit(X, X.index % 2)
            seconds[count] = time.perf_counter() - started
    print(
        f"{seconds[2_000] / seconds[200]:.1f} times as long for ten times the columns, "
        f"which is {seconds[2_000] / 2:.1f} ms a column"
    )


def thresholds(data: Path) -> None:
    """Print how much longer a search for F1 takes if it also tunes the threshold."""
    train, _ = TASKS["bank"](data).split(0)
    rules: list[Decision] = ["auto", "threshold"]
    plain, tuned = (
        timed(
            BayesSearchCV(scoring="f1", decision=rule, n_iter=4, random_state=0, verbose=False),
            train.features,
            train.outcomes,
        )
        for rule in rules
    )
    print(f"{plain:.1f} s, then {tuned:.1f} s: {tuned / plain:.2f} times")


if __name__ == "__main__":
    run_measures(__doc__, learners, cores, rows, trials, columns, thresholds)
