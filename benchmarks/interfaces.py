"""Time each feature through Python, `kedro run` and the command line, on tables of two sizes.

A search is one small trial, so that the times are those of everything around the learners. Each
time is in CPU seconds, and that of a command includes starting its process.
"""

import os
import subprocess
import sys
import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import yaml

from bottomline import BayesSearchCV, Related, Rule, evaluate, load_policy
from bottomline.data import examples
from bottomline.objectives.registry import build_objective

ROOT, PROGRAMS = Path(__file__).parents[1], Path(sys.executable).parent
# A fixed number of trees, as early stopping would find more of them in more rows.
SEARCH = {"models": ["lightgbm"], "n_iter": 1, "cv": 3, "n_jobs": 1}
SPACE = {"n_estimators": 60}
TRAINING_SHARE = 0.8
STARTS = {
    "import pandas and scikit-learn": "python -c 'import pandas, sklearn.ensemble'",
    "import bottomline": "python -c 'import bottomline'",
    "from bottomline import load_policy": "python -c 'from bottomline import load_policy'",
    "bottomline --help": "bottomline --help",
}


class Case(NamedTuple):
    """A project's parameters, its table and any related tables."""

    parameters: dict[str, Any]
    rows: pd.DataFrame
    tables: dict[str, pd.DataFrame] = {}  # noqa: RUF012


def _example(env: str) -> dict[str, Any]:
    parameters: dict[str, Any] = yaml.safe_load((ROOT / f"conf/{env}/parameters.yml").read_text())
    del parameters["data"]["example"]
    parameters.pop("fairness", None)  # Its alternatives are further searches.
    return parameters


def _open_loans(rows: int) -> Case:
    table, rng = examples.synthetic_credit(rows), np.random.default_rng(0)
    ages = np.linspace(35.9, 0, rows)
    ends = np.where(table["defaulted"], rng.integers(3, 25, rows), rng.choice([6, 18, 36], rows))
    is_approved = (table["delinquencies"] == 0) | (rng.random(rows) < 0.3)
    table = table.drop(columns=["sex", "age"]).assign(
        issued=(pd.Timestamp("2026-12-31") - pd.to_timedelta(30.4 * ages, "D")).floor("D"),
        months=np.where(is_approved, np.minimum(ends, ages // 1), np.nan),
        defaulted=table["defaulted"].where(is_approved & (ends <= ages)),
    )
    data = {"target": "defaulted", "id": "application", "time": "issued"}
    objective = _example("credit")["objective"] | {"hides_outcome": ["decline"]}
    parameters = {"data": data | {"duration": "months", "horizon": 36}, "objective": objective}
    return Case(parameters | {"scoring": {"explore": 0.05}}, table)


def _orders(rows: int) -> Case:
    return Case(_example("stock"), examples.synthetic_stock(shops=max(rows // 1_800, 1)))


def _sold_out(rows: int) -> Case:
    parameters, table, _ = _orders(rows)
    table["stocked"] = (1.2 * table["last_week"].fillna(20)).round()
    parameters["data"]["censored"] = "demand >= stocked"
    return Case(parameters, table.assign(demand=table["demand"].clip(upper=table["stocked"])))


def _related(rows: int) -> Case:
    parameters, tables = _example("shop"), examples.synthetic_shop(rows // 9)
    parameters["data"]["id"] = "row"
    for name, table in parameters["data"]["related"].items():
        table["on"], table["path"] = table.pop(True), f"{name}.csv"  # YAML 1.1 reads `on` as true.
        del table["example"]
    return Case(parameters, tables.pop("months").reset_index(names="row"), tables)


CASES: dict[str, Callable[[int], Case]] = {
    "review": lambda rows: Case(_example("review"), examples.synthetic_transactions(rows)),
    "history": lambda rows: Case(_example("fraud"), examples.synthetic_payments(rows)),
    "related": _related,
    "reasons": lambda rows: Case(_example("credit"), examples.synthetic_credit(rows)),
    "open-loans": _open_loans,
    "experiment": lambda rows: Case(_example("offers"), examples.synthetic_offers(rows)),
    "orders": _orders,
    "sold-out": _sold_out,
}


def _seconds(command: str, folder: Path) -> float:
    path, before = f"{PROGRAMS}:{os.environ['PATH']}", os.times()
    done = subprocess.run(
        command, shell=True, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True
    )
    if done.returncode:
        sys.exit(f"`{command}` failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
    return sum(os.times()[2:4]) - sum(before[2:4])


def in_python(case: Case, folder: Path) -> Iterator[tuple[str, float]]:
    """Fit to the earlier rows, and report on and decide the later ones."""
    data, objective = (dict(case.parameters[key]) for key in ("data", "objective"))
    settings, scoring = (case.parameters.get(key, {}) for key in ("search", "scoring"))
    X, baseline = case.rows.copy(), data.pop("baseline", None)
    y, cut = X.pop(data.pop("target")), int(TRAINING_SHARE * len(X))
    related = {
        name: Related(**{key: one for key, one in table.items() if key != "path"})
        for name, table in data.pop("related", {}).items()
    }
    search = BayesSearchCV(
        param_distributions=SPACE,
        scoring=build_objective(objective.pop("type"), objective),
        random_state=0,
        gap=case.parameters.get("split", {}).get("gap"),
        related=related or None,
        verbose=False,
        **data,
        **settings | SEARCH | {"rules": [Rule(**one) for one in settings.get("rules", [])]},
    )
    tables = case.tables or None
    options = {key: scoring[key] for key in ("budget", "per", "explore") if key in scoring}
    history = (X[:cut], y[:cut]) if "entities" in data else None

    def report() -> None:
        given = {"baseline": baseline, "history": history, "tables": tables}
        evaluate(search, X[cut:], y[cut:], **given, **options).save(folder / "report.html")

    def decide() -> None:
        search.policy_.save(folder / "policy")
        policy = load_policy(folder / "policy")
        policy = policy.with_history(X, y) if history else policy
        policy.decide(X[cut:], tables=tables, reasons=scoring.get("reasons", 0), **options)

    def fit() -> None:
        search.fit(X[:cut], y[:cut], tables=tables)

    for step in (fit, report, decide):
        started = time.process_time()
        step()
        yield step.__name__, time.process_time() - started


def in_a_project(case: Case, folder: Path) -> Iterator[tuple[str, float]]:
    """Run a month's commands on the same rows, saved as CSV files."""
    parameters, rows, tables = case
    data, cut, project = parameters["data"], int(TRAINING_SHARE * len(rows)), folder / "project"
    outcomes = rows[cut:].filter([data["id"], data["target"], "months" * ("duration" in data)])
    new = rows[cut:].drop(columns=[*outcomes][1:])
    if "censored" in data:
        outcomes["stocked"] = new.pop("stocked")
    rows[:cut].to_csv(folder / "old.csv", index=False)
    yield (
        "init",
        _seconds(f"bottomline init project --data old.csv --target {data['target']}", folder),
    )
    for name, table in (tables | {"ten": new[:10], "new": new, "outcomes": outcomes}).items():
        table.to_csv(project / f"{name}.csv", index=False)
    parameters = parameters | {
        "data": data | {"path": "../old.csv"},
        "search": parameters.get("search", {}) | SEARCH | {"spaces": {"lightgbm": SPACE}},
        "scoring": parameters.get("scoring", {}) | {"n_jobs": 1, "max_pause": "3650D"},
    }
    if "time" not in data:
        del parameters["scoring"]["max_pause"]
    (project / "conf/base/parameters.yml").write_text(yaml.safe_dump(parameters, sort_keys=False))
    scoring = "kedro run --pipelines scoring --params scoring.path="
    commands = {
        "train": "kedro run",
        "promote": "bottomline promote --force",
        "score ten": f"{scoring}ten.csv,scoring.log=false",
        "score": f"{scoring}new.csv",
        "monitor": "kedro run --pipelines monitoring --params monitoring.path=outcomes.csv",
        "reprice": "kedro run --pipelines repricing",
    }
    if "time" in data:
        commands["backtest"] = "kedro run --pipelines backtest"
    for name, command in commands.items():
        yield name, _seconds(command, project)


def main() -> None:
    """Print the times of starting, and a line of times for each case and size."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=[*CASES])
    parser.add_argument("--rows", nargs="+", type=int, default=[20_000, 200_000])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the projects")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, command in STARTS.items():
        print(f"{name}: {min(_seconds(command, ROOT) for _ in range(3)):.2f}", flush=True)
    with TemporaryDirectory() as scratch:
        dict(in_python(CASES["review"](2_000), Path(scratch)))  # This loads the libraries.
        for rows in given.rows:
            for name in given.cases:
                case, folder = CASES[name](rows), Path(given.keep or scratch, f"{name}-{rows}")
                folder.mkdir(parents=True)
                times = [*in_python(case, folder), *in_a_project(case, folder)]
                line = ", ".join(f"{step} {seconds:.1f}" for step, seconds in times)
                print(f"{name}, {rows:,} rows: {line}", flush=True)


if __name__ == "__main__":
    main()
