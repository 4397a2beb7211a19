"""Measure what a refit on all rows earns later, and how often monitoring advises retraining."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measures import run_measures
from bottomline import Policy, evaluate
from bottomline.data.examples import synthetic_transactions
from bottomline.data.locations import Location
from bottomline.deploy.decision_log import DecisionLog
from bottomline.deploy.registry import Registry
from bottomline.pipelines.ingestion.nodes import select_rows
from bottomline.pipelines.monitoring.nodes import monitor_outcomes
from bottomline.pipelines.parameters import Parameters, check_parameters
from bottomline.pipelines.scoring.nodes import decide_rows
from bottomline.pipelines.search.nodes import search_for_policy
from bottomline.pipelines.splitting.nodes import split_rows
from bottomline.training.refit import Refit

TRIALS, LATER, MONTHS = 4, 0.1, 20
ENDS = (0.5, 0.6, 0.7, 0.8, 0.9)


def costs(call: float, miss: str) -> dict[str, Any]:
    """Return the objective of an action with a fixed cost."""
    payoffs = {"true_positive": -call, "false_positive": -call, "false_negative": miss}
    return {"type": "cost_benefit", **payoffs}


def trained(parameters: Parameters, source: pd.DataFrame) -> Refit:
    """Run a project's steps up to the search."""
    table, record = select_rows(parameters, source)
    train, test, record = split_rows(parameters, table, record)
    _, out_of_fold, policy = search_for_policy(parameters, train, record)
    return Refit(
        parameters.setup(table), policy, table, train, test, out_of_fold, parameters.split.refit
    )


def in_time_order(folder: Path) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any], int]]:
    """Yield each table, its parameters, and how many rows arrive before an outcome is known."""
    bank = pd.read_csv(folder / "bank-full.csv.gz", sep=";").query("balance > 0")
    bank = bank.drop(columns=["duration", "contact", "day", "month", "campaign", "pdays"])
    data = {"target": "y", "positive": "yes", "time": "order"}
    objective = costs(1, "-max(1, 0.25 * 0.02463333 * balance)")
    yield "bank", bank.assign(order=range(len(bank))), {"data": data, "objective": objective}, 0
    cards = pd.read_csv(folder / "handbook_simulated.csv.gz", parse_dates=["TX_DATETIME"])
    cards = cards[["TX_DATETIME", "TX_AMOUNT", "CUSTOMER_ID", "TERMINAL_ID", "TX_FRAUD"]]
    data, objective = {"target": "TX_FRAUD", "time": "TX_DATETIME"}, costs(3, "-TX_AMOUNT")
    given = {"data": data, "objective": objective, "split": {"gap": 7}}
    yield "handbook", cards, given, len(cards) * 7 // 70


def refit(folder: Path) -> None:
    """Compare the refitted policy with the tested one, on rows that come after the whole table."""
    for name, table, given, delay in in_time_order(folder):
        for end in ENDS:
            known = int(end * (len(table) - delay))
            later = table[known + delay :][: int(LATER * (len(table) - delay))]
            search = {"search": {"n_iter": TRIALS, "n_jobs": 1}}
            made = trained(parameters := check_parameters(given | search), table[:known])
            X, y, _ = parameters.data.columns.separate(later)
            found = evaluate(made.on_all_rows(), X, y, baseline=made.tested).figures
            before, (low, high) = found["baselines"]["today"], found["today"]["gain_interval"]
            print(
                f"{name}, first {end:.0%}: savings {before['savings']:.3f} as tested and "
                f"{found['savings']:.3f} refitted, a gain of {found['today']['gain']:,.0f} "
                f"({low:,.0f} to {high:,.0f})",
                flush=True,
            )


def advice_on(parameters: Parameters, policy: Policy, month: pd.DataFrame) -> str:
    """Score a month's rows, monitor their outcomes, and return the advice."""
    with TemporaryDirectory() as folder:
        log = DecisionLog(Location.local(folder))
        registry = Registry(log.folder / "registry", lambda _: policy)
        for _ in decide_rows(parameters, registry, log, month.drop(columns="fraud"), policy):
            pass
        return str(monitor_outcomes(parameters, registry, log, month)[1]["retraining"]["state"])


def retraining(_: Path) -> None:
    """Count the months that end in advice to retrain, with and without a real change."""

    def month(seed: int, size: int, more: float = 0.0) -> pd.DataFrame:
        table, rng = synthetic_transactions(size, seed), np.random.default_rng(seed)
        table.loc[rng.random(size) < more * table["fraud"].mean(), "fraud"] = 1
        return table.assign(
            at=pd.date_range("2026-01-01", "2026-01-31", size) + pd.Timedelta(days=31 * seed)
        )

    data = {"target": "fraud", "id": "transaction", "time": "at"}
    given = {"data": data, "objective": costs(2, "-amount"), "search": {"n_iter": 3, "n_jobs": 1}}
    parameters, counts = check_parameters(given), Counter[float]()
    for seed in range(5):
        policy = trained(parameters, month(seed, 20_000)).on_all_rows()
        for more in (0.0, 0.25, 0.5):
            later = (month(10 + MONTHS * seed + one, 10_000, more) for one in range(MONTHS))
            counts[more] += sum(advice_on(parameters, policy, one) == "retrain" for one in later)
    for more, count in counts.items():
        print(f"With {more:.0%} more fraud: retrain in {count} of {5 * MONTHS} months")


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    run_measures(__doc__, refit, retraining)
