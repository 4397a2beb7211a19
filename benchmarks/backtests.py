"""Measure a backtest of twelve periods against one full search, and against twelve of them.

BACKTEST_TASKS names some of the tasks, with commas between them. By default all are run.
"""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from benchmarks.measures import run_measures
from benchmarks.partly_seen import FEATURES, HORIZON, MONTHS_TO_CHARGE_OFF
from benchmarks.tasks import COSTS, TASKS, Task, credit, handbook
from bottomline import BayesSearchCV, CostBenefitMatrix, Newsvendor, backtest

PERIODS = 12
# On the two larger tasks, twelve searches of the default size would take hours.
FEWER_TRIALS = 12
COST = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN")


class Case(NamedTuple):
    """A search, its rows, and the first of twelve periods with their length."""

    search: BayesSearchCV
    X: pd.DataFrame
    y: pd.Series
    start: Any
    every: Any


def _of_task(task: Task, start: Any, every: Any, **roles: Any) -> Case:
    search = BayesSearchCV(scoring=COST, ignore=COSTS, random_state=0, verbose=False, **roles)
    return Case(search, task.features.join(task.costs), task.outcomes, start, every)


def _bank(folder: Path) -> Case:
    task = TASKS["bank"](folder)
    task.features["row"] = task.features.index
    return _of_task(task, len(task.features) - PERIODS * 1_500, 1_500, time="row")


def _handbook(folder: Path) -> Case:
    task = handbook(folder, until="2018-06-09")
    case = _of_task(task, pd.Timestamp("2018-05-16"), pd.Timedelta(days=2), **task.history or {})
    kept = case.X["TERMINAL_ID"] % 4 == 0
    return Case(case.search.set_params(n_iter=FEWER_TRIALS), case.X[kept], case.y[kept], *case[3:])


def _bakery(folder: Path) -> Case:
    rows = pd.read_csv(folder / "bakery.csv.gz", parse_dates=["date"])
    search = BayesSearchCV(scoring=Newsvendor(3, 1), time="date", text=["store", "product"])
    search.set_params(n_iter=FEWER_TRIALS, random_state=0, verbose=False)
    y, start = rows.pop("demand"), pd.Timestamp("2018-05-06")
    return Case(search, rows, y, start, pd.Timedelta(days=30))


def _lending(folder: Path) -> Case:
    rows = pd.read_csv(folder / "lending_club_2007_2011.csv.gz", low_memory=False)
    rows = rows[rows["term"] == 36]
    dates = (pd.to_datetime(rows[name]).dt for name in ("issue_d", "last_pymnt_d"))
    issued, paid = (12 * (one.year - 2007) + one.month for one in dates)
    months = paid.fillna(issued) + MONTHS_TO_CHARGE_OFF * rows["charged_off"] - issued
    features = rows[FEATURES.split()].assign(issued=issued, months=months)
    task = credit(features, rows["charged_off"], rows["loan_amnt"])
    return _of_task(task, 49, 1, time="issued", duration="months", horizon=HORIZON)


CASES: dict[str, Callable[[Path], Case]] = {"bank": _bank, "handbook": _handbook}
CASES |= {"bakery": _bakery, "lending": _lending}


def _cases(folder: Path) -> Iterator[tuple[str, Case]]:
    warnings.filterwarnings("ignore", "No proven gain|The policy loses money")
    for name in os.environ.get("BACKTEST_TASKS", ",".join(CASES)).split(","):
        yield name, CASES[name](folder)


def _savings(case: Case, decisions: Any) -> float:
    """Work the savings out from the decisions alone, against the best constant on those rows."""
    later = case.X[case.search.time] >= case.start
    X, y = case.X[later], case.y[later].to_numpy()
    if case.search.duration:
        y = y * (X["months"] <= HORIZON).to_numpy()
    is_quantity = isinstance(case.search.scoring, Newsvendor)
    constants = [np.quantile(y, 0.75)] if is_quantity else [0, 1]
    best = max(case.search.scoring.score(y, np.full(len(y), one), X) for one in constants)
    return float(1 - case.search.scoring.score(y, np.asarray(decisions, float), X) / best)


def _timed(case: Case, **options: Any) -> tuple[Any, float]:
    started, search = time.perf_counter(), clone(case.search).set_params(**options)
    periods = {"start": case.start, "every": case.every, "duration_unit": search.duration and 1}
    return backtest(search, case.X, case.y, **periods), time.perf_counter() - started


def backtests(folder: Path) -> None:
    """Time the backtest as a multiple of one search on all rows, both on one core."""
    for name, case in _cases(folder):
        started = time.perf_counter()
        clone(case.search).fit(case.X, case.y)
        once, (report, seconds) = time.perf_counter() - started, _timed(case)
        found, ledger = report.summary["backtest"], report.ledger
        assert len(found["periods"]) == PERIODS
        savings, cost = _savings(case, ledger["decision"]), report.figures["gain"]
        cost -= report.figures["payoff"]
        others = (f"{k['schedule']} {savings + k['gain'] / cost:.4f}" for k in found["schedules"])
        refused = sum(bool(one["refusals"]) for one in found["periods"])
        print(
            f"{name}: {seconds:.0f} s, or {seconds / once:.2f} searches, with {refused} refusals. "
            f"Savings {savings:.4f}. By schedule: {', '.join(others)}"
        )


def full_searches(folder: Path) -> None:
    """Run a whole search on the rows known at each date, and use each policy without a check."""
    for name, case in _cases(folder):
        search, X, y, start, every = case
        started, times, parts = time.perf_counter(), X[search.time], []
        gap = pd.Timedelta(days=search.gap) if search.gap else 0 * every
        for date in (start + period * every for period in range(PERIODS)):
            known, new = times < date - gap, (times >= date) & (times < date + every)
            rows, outcomes = X[known], y[known]
            if search.duration:
                ages = date - 1 - times[known]
                outcomes = outcomes.where(rows["months"] <= ages)
                rows = rows.assign(months=rows["months"].clip(upper=ages))
            policy = clone(search).fit(rows, outcomes).policy_.with_history(X, y)
            parts.append(policy.decide(X[new])["decision"])
        savings = _savings(case, pd.concat(parts).sort_index())
        print(f"{name}: twelve searches took {time.perf_counter() - started:.0f} s: {savings:.4f}")


def cores(folder: Path) -> None:
    """Time the backtest on one core and on two, which must decide alike."""
    for name, case in _cases(folder):
        (alone, before), (shared, after) = (_timed(case, n_jobs=count) for count in (1, 2))
        assert alone.ledger.equals(shared.ledger)
        print(f"{name}: {before / after:.2f} times as fast on two cores")


if __name__ == "__main__":
    run_measures(__doc__, backtests, full_searches, cores)
