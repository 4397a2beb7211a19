"""Run a lender and a shop through monthly cycles, in which a policy's decisions make its next data.

Each month is scored, monitored, trained on and promoted by the documented commands. A month's
money is what its decisions earn on average in the simulated world, so it holds little luck.
"""

import contextlib
import json
import os
import shutil
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import entry_points
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd
import yaml
from scipy import stats
from scipy.special import expit

from bottomline import load_policy

# How the next table is made: by monitoring, or from every outcome.
Way = Literal["monitoring", "every_outcome"]
START = pd.Timestamp("2024-01-01")
# The months of data before the first policy, and the first month after the world has changed.
HISTORY, DRIFT = 9, 3
OUTPUT, RELEASED = Path("data/07_model_output/base"), "data/06_models/base/released"
TABLE, FIRST = "data/01_raw/rows.csv", "first_policy"
PRELOADED = ["bottomline.pipelines", "bottomline.command", "lightgbm", "kedro_datasets.pandas"]


def start_of(month: int) -> pd.Timestamp:
    """Return a month's first day. The first policy decides month 0."""
    return START + pd.DateOffset(months=HISTORY + month)


@dataclass(frozen=True)
class Lender:
    """A declined applicant shows no outcome, and a loan stays open for up to ``TERM`` months.

    Defaults come sooner than repayments. From month ``DRIFT`` on, brokers' loans go bad.
    """

    TERM, EXPLORE, target = 6, 0.05, "bad"
    seed: int
    size: int = 1000

    def parameters(self, way: Way) -> dict[str, Any]:
        """Return the settings that differ between the ways."""
        table = {"approve": {0: "0.15 * amount", 1: "-0.6 * amount"}, "decline": {0: 0, 1: 0}}
        objective: dict[str, Any] = {"type": "payoff_table", "table": table}
        if way == "every_outcome":
            return {"data": {}, "objective": objective, "scoring": {}}
        data = {"duration": "months", "horizon": self.TERM}
        objective["hides_outcome"] = ["decline"]
        return {"data": data, "objective": objective, "scoring": {"explore": self.EXPLORE}}

    def rows(self, month: int, draw: int = 0) -> pd.DataFrame:
        """Return a month's applicants. Columns that start with an underscore are the truth."""
        rng, size = np.random.default_rng([self.seed, HISTORY + month, draw]), self.size
        rows = pd.DataFrame({"id": [f"L{HISTORY + month:02}-{row}" for row in range(size)]})
        rows["day"] = start_of(month) + pd.to_timedelta(np.sort(rng.integers(28, size=size)), "D")
        rows["score"], rows["debt"] = rng.normal(size=(2, size)).round(3)
        rows["arrears"], rows["broker"] = (rng.random((2, size)) < [[0.2], [0.3]]).astype(int)
        rows["amount"] = rng.uniform(1000, 9000, size).round(2)
        odds = -2.6 - 1.1 * rows["score"] + 0.6 * rows["debt"] + 2 * rows["arrears"]
        rows["_risk"] = expit(odds + 2 * rows["broker"] * (month >= DRIFT))
        rows["_bad"] = (rng.random(size) < rows["_risk"]).astype(int)
        default = rng.choice(self.TERM, size, p=[0.15, 0.3, 0.25, 0.15, 0.1, 0.05])
        repayment = rng.choice(self.TERM, size, p=[0.02, 0.04, 0.06, 0.08, 0.1, 0.7])
        rows["_ends"] = 1 + np.where(rows["_bad"], default, repayment)
        rows["_habit"] = expit(-1.5 * (odds + 0.8))
        return rows.assign(_month=month, _luck=rng.random(size))

    def before(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the decisions of the loan officers, who came before any policy."""
        is_approved = rows["_luck"] < rows["_habit"]
        return rows.assign(_decision=np.where(is_approved, "approve", "decline"))

    def outcomes(self, decided: pd.DataFrame, now: int) -> pd.DataFrame:
        """Return the loan book at the start of a month. An open loan has its age and no outcome."""
        loans = decided[decided["_decision"] == "approve"]
        age = now - loans["_month"]
        return loans[["id"]].assign(
            bad=loans["_bad"].where(loans["_ends"] <= age).astype("Int64"),
            months=np.minimum(loans["_ends"], age),
        )

    def table(self, decided: pd.DataFrame, now: int, way: Way) -> pd.DataFrame:
        """Return the table that a user assembles."""
        if way == "every_outcome":
            return visible(decided).assign(bad=decided["_bad"])
        return visible(decided).merge(self.outcomes(decided, now), "left")

    def earned(self, rows: pd.DataFrame, decisions: Any) -> float:
        """Return what some decisions earn on average."""
        worth = rows["amount"] * (0.15 - 0.75 * rows["_risk"])
        return float(worth @ np.broadcast_to(np.asarray(decisions) == "approve", len(rows)))

    @property
    def constants(self) -> list[Any]:
        """The decisions that need no model."""
        return ["approve", "decline"]


@dataclass(frozen=True)
class Shop:
    """A shop sells no more than it ordered. From month ``DRIFT`` on, some demand is 50% higher."""

    DAYS, SHAPE, target = 28, 12, "sales"
    seed: int
    size: int = 840

    def parameters(self, way: Way) -> dict[str, Any]:
        """Return the settings that differ between the ways."""
        objective = {"type": "newsvendor", "underage": "price - cost", "overage": "cost", "step": 1}
        data = {"censored": "sold_out"} if way == "monitoring" else {}
        return {"data": data, "objective": objective, "scoring": {}}

    def rows(self, month: int, draw: int = 0) -> pd.DataFrame:
        """Return a month's products by day. Columns that start with an underscore are the truth."""
        count, shop = self.size // self.DAYS, np.random.default_rng(self.seed)
        usual, price, share = shop.uniform([8, 3, 0.35], [30, 8, 0.6], (count, 3)).T
        rng = np.random.default_rng([self.seed, HISTORY + month, draw])
        day, item = np.divmod(np.arange(count * self.DAYS), count)
        rows = pd.DataFrame({"id": [f"S{HISTORY + month:02}-{row}" for row in range(len(day))]})
        rows["day"] = start_of(month) + pd.to_timedelta(day, "D")
        rows["product"] = [f"P{one}" for one in item]
        rows["price"], rows["cost"] = price.round(2)[item], (price * share).round(2)[item]
        rows["on_offer"] = (rng.random(len(rows)) < 0.2).astype(int)
        mean = usual[item] * np.where(rows["day"].dt.day_of_week >= 5, 1.4, 1)
        rows["_habit"] = np.ceil(1.1 * mean * rng.lognormal(0, 0.15, len(rows)))
        has_risen = (month >= DRIFT) & (item % 2 == 0)
        rows["_mean"] = mean * (1 + 0.5 * rows["on_offer"]) * (1 + 0.5 * has_risen)
        rows["_demand"] = rng.negative_binomial(*self._distribution(rows))
        return rows.assign(_month=month)

    def before(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the orders of the manager, who came before any policy and overlooked the offers."""
        return rows.assign(_decision=rows["_habit"])

    def outcomes(self, decided: pd.DataFrame, now: int) -> pd.DataFrame:
        """Return the sales, as a till reports them."""
        return decided[["id"]].assign(sales=decided[["_demand", "_decision"]].min(axis=1))

    def table(self, decided: pd.DataFrame, now: int, way: Way) -> pd.DataFrame:
        """Return the table that a user assembles."""
        if way == "every_outcome":
            return visible(decided).assign(sales=decided["_demand"])
        table = visible(decided).assign(sales=self.outcomes(decided, now)["sales"])
        return table.assign(sold_out=decided["_demand"] >= decided["_decision"])

    def earned(self, rows: pd.DataFrame, decisions: Any) -> float:
        """Return what some orders earn on average, which is the cost of shortage and excess."""
        orders, demand = np.asarray(decisions, dtype=float), np.arange(250)[:, None]
        costs = np.maximum(demand - orders, 0) * (rows["price"] - rows["cost"]).to_numpy()
        costs += np.maximum(orders - demand, 0) * rows["cost"].to_numpy()
        return -float((stats.nbinom.pmf(demand, *self._distribution(rows)) * costs).sum())

    @property
    def constants(self) -> list[Any]:
        """The orders that need no model."""
        return [*range(16, 32)]

    def _distribution(self, rows: pd.DataFrame) -> tuple[int, Any]:
        return self.SHAPE, self.SHAPE / (self.SHAPE + rows["_mean"].to_numpy())


World = Lender | Shop
WORLDS: dict[str, type[World]] = {"lender": Lender, "shop": Shop}


class Month(NamedTuple):
    """What a month's decisions earned, monitoring's advice, and what a promotion then changed.

    ``by_first`` is what the first policy would have earned. ``change`` is the new policy's money
    less the old one's, on other rows of the next month.
    """

    rows: pd.DataFrame
    earned: float
    by_first: float
    advice: str | None
    change: float | None


def visible(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that a user has."""
    return rows[[name for name in rows if not name.startswith("_")]]


def command(line: str, *, may_fail: bool = False) -> bool:
    """Run a command in a fork of this process, which has the imports. Say whether it succeeded."""
    with TemporaryFile("w+") as output:
        sys.stdout.flush()
        if not (child := os.fork()):
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            sys.stdout, sys.stderr, sys.argv = sys.__stdout__, sys.__stderr__, line.split()
            os._exit(_exit_status())
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        output.seek(0)
        said = output.read()
    with Path("commands.log").open("a", encoding="utf-8") as log:
        log.write(f"$ {line}\n{said}\n")
    if status and (not may_fail or "Traceback" in said):
        raise RuntimeError(f"`{line}` failed:\n{said[-3000:]}")
    return not status


def decisions_by(folder: str, rows: pd.DataFrame) -> pd.Series:
    """Decide rows in a fork too, as a learner's threads would not survive the later forks."""
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        return pool.submit(_decisions, folder, visible(rows)).result()


def _decisions(folder: str, rows: pd.DataFrame) -> pd.Series:
    return load_policy(folder).decide(rows)["decision"]


def _exit_status() -> int:
    status = 0
    try:
        entry_points(group="console_scripts")[sys.argv[0]].load()()
    except SystemExit as stop:
        status = int(bool(stop.code))
        print(stop.code or "")
    except BaseException:
        status = 1
        traceback.print_exc()
    sys.stdout.flush()
    sys.stderr.flush()
    return status


def cycles(world: World, way: Way, months: int) -> Iterator[Month]:
    """Make a project in the current folder, and yield its months."""
    for name in PRELOADED:
        import_module(name)
    decided = world.before(pd.concat(map(world.rows, range(-HISTORY, 0)), ignore_index=True))
    parameters = world.parameters(way)
    parameters["data"] |= {"path": TABLE, "target": world.target, "id": "id", "time": "day"}
    parameters["search"] = {"n_iter": 1, "cv": 3, "models": ["lightgbm"], "n_jobs": 1}
    parameters["scoring"]["n_jobs"] = 1
    settings = Path("conf/base/parameters.yml")

    world.table(decided, 0, "every_outcome").to_csv("rows.csv", index=False)
    command(f"bottomline init . --data rows.csv --target {world.target}")
    world.table(decided, 0, way).to_csv(TABLE, index=False)
    settings.write_text(yaml.safe_dump(parameters))
    command("kedro run")
    command("bottomline promote --force")  # There is no other policy, whatever the check says.
    shutil.copytree(RELEASED, FIRST)
    for month in range(months):
        rows, advice = _scored(world.rows(month)), None
        decided = pd.concat([decided, rows], ignore_index=True)
        if way == "monitoring":
            world.outcomes(decided, month + 1).to_csv("outcomes.csv", index=False)
            command("kedro run --pipelines monitoring --params monitoring.path=outcomes.csv")
            summary = json.loads((OUTPUT / "monitoring_summary.json").read_text())
            advice = summary["retraining"]["state"]
            parameters["data"]["path"] = str(OUTPUT / "next_table.parquet")
            settings.write_text(yaml.safe_dump(parameters))
        else:
            world.table(decided, month + 1, way).to_csv(TABLE, index=False)
        change = _retrained(world, month + 1) if month + 1 < months else None
        by_first = world.earned(rows, decisions_by(FIRST, rows))
        yield Month(rows, world.earned(rows, rows["_decision"]), by_first, advice, change)


def _scored(rows: pd.DataFrame) -> pd.DataFrame:
    visible(rows).to_csv("new.csv", index=False)
    command("kedro run --pipelines scoring --params scoring.path=new.csv")
    lines = pd.read_csv(OUTPUT / "decisions.csv")
    return rows.assign(_decision=lines["decision"])


def _retrained(world: World, month: int) -> float | None:
    """Train and promote. Return what that changes in a month, or None if the check refuses."""
    draws = range(1, 6)
    rows = pd.concat([world.rows(month, draw) for draw in draws], ignore_index=True)

    def live_policy_earns() -> float:
        return world.earned(rows, decisions_by(RELEASED, rows)) / len(draws)

    before = live_policy_earns()
    command("kedro run")
    return live_policy_earns() - before if command("bottomline promote", may_fail=True) else None


def gain_of(world: World, months: list[Month]) -> float:
    """Return the gain over the one decision that would have been best for all rows."""
    rows = pd.concat([one.rows for one in months], ignore_index=True)
    best = max(world.earned(rows, constant) for constant in world.constants)
    return sum(one.earned for one in months) - best


def main() -> None:
    """Print each month, and each way's gain."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=[*WORLDS])
    parser.add_argument("--ways", nargs="+", choices=get_args(Way), default=get_args(Way))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--months", type=int, default=12)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the projects")
    given = parser.parse_args()
    for name, seed, way in product(given.worlds, given.seeds, given.ways):
        world, months = WORLDS[name](seed), []
        with TemporaryDirectory() as scratch:
            folder = (given.keep or Path(scratch)) / f"{name}_{seed}_{way}"
            folder.mkdir(parents=True)
            with contextlib.chdir(folder):
                for month in cycles(world, way, given.months):
                    months.append(month)
                    change = "none" if month.change is None else f"{month.change:+,.0f}"
                    line = f"earned {month.earned:,.0f}, advice {month.advice}, promotion {change}"
                    print(f"  month {len(months)}: {line}", flush=True)
        gain, changes = gain_of(world, months), [m.change for m in months if m.change is not None]
        worst = min(changes, default=0) * len(months) / gain
        never = gain + sum(one.by_first - one.earned for one in months)
        print(
            f"{name}, seed {seed}, {way}: a gain of {gain:,.0f}, and {never:,.0f} by the first "
            f"policy. The worst of {len(changes)} promotions changed the gain by {worst:+.1%}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
