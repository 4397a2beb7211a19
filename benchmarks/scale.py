"""Measure how time and memory grow when each newer feature gets ten times the rows.

Each measure runs in a process of its own, which is stopped if it needs too much of either.
"""

import resource
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.measures import run_measures
from bottomline import BayesSearchCV, Newsvendor, PayoffTable, evaluate
from bottomline.data import examples

ROWS, MAX_BYTES, MAX_SECONDS = 30_000, 6 * 2**30, 600
# A fixed number of trees, as early stopping would find more of them in more rows.
SEARCH: dict[str, Any] = {"models": ["lightgbm"], "param_distributions": {"n_estimators": 60}}
SEARCH |= {"n_iter": 1, "cv": 3, "random_state": 0, "verbose": False}

# The rows, the target's name, the search's settings, and those of ``decide``.
Case = tuple[Any, str, dict[str, Any], dict[str, Any]]


def _quantities(rows: int) -> Case:
    table = examples.synthetic_stock(shops=rows // 1_800).drop(columns=["day", "order", "item"])
    costs = Newsvendor("price - cost", "cost", spend="cost * quantity")
    search = {"scoring": costs, "limits": {"max_mean_spend": 25}}
    return table, "demand", search, {"budget": {"spend": 20 * rows}}


def _experiments(rows: int) -> Case:
    costs = {"none": 0, "discount": 12, "call": 6}
    table: Any = {name: {0: f"value - {cost}", 1: -cost} for name, cost in costs.items()}
    search = {"scoring": PayoffTable(table, {"discount": 12, "call": 6}), "treatment": "offer"}
    search |= {"id": "customer", "limits": {"max_mean_spend": 3}}
    return examples.synthetic_offers(rows), "churned", search, {"budget": {"spend": rows}}


def _lending(rows: int) -> Case:
    approve = {0: "0.1 * amount - 120", 1: "-0.6 * amount - 120"}
    search: dict[str, Any] = {"scoring": PayoffTable({"approve": approve, "decline": {0: 0, 1: 0}})}
    search |= {"id": "application", "protected": ["sex", "age"], "monotone": {"income": -1}}
    return examples.synthetic_credit(rows), "defaulted", search, {"reasons": 4}


def _measure(case: Callable[[int], Case], rows: int) -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    warnings.simplefilter("ignore")
    table, target, settings, options = case(2 * rows)
    y, search, found = table.pop(target), BayesSearchCV(**SEARCH, **settings), {}
    steps: dict[str, Callable[[], Any]] = {
        "fit": lambda: search.fit(table[::2], y[::2]),
        "report": lambda: evaluate(search, table[1::2], y[1::2]).html,
        "decide": lambda: search.policy_.decide(table[1::2], **options),
    }
    for name, step in steps.items():
        started = time.process_time()
        step()
        found[f"{name} (s)"] = time.process_time() - started
    return found | {"peak (MB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def growth(folder: Path) -> None:
    """Fit, report on and decide synthetic tables of two sizes."""
    for case in (_quantities, _experiments, _lending):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            small, large = (pool.submit(_measure, case, n).result() for n in (ROWS, 10 * ROWS))
        grown = (f"{key} {one:.0f}, {one / small[key]:.1f} times" for key, one in large.items())
        print(f"{case.__name__[1:]}: {'; '.join(grown)}", flush=True)


if __name__ == "__main__":
    run_measures(__doc__, growth)
