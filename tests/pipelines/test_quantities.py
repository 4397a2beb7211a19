"""A project that orders stock: from its table to its report, its orders and what they earned."""

import json

import numpy as np
import pandas as pd
import pytest

from bottomline.data.examples import synthetic_stock

pytestmark = pytest.mark.slow
COSTS = {"type": "newsvendor", "underage": "price - cost", "overage": "cost"}
QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}


def payoffs(rows, quantities):
    error = rows["demand"].to_numpy() - quantities.to_numpy()
    return -np.where(error > 0, (rows["price"] - rows["cost"]) * error, -rows["cost"] * error)


def monitor(project, outcomes, **options):
    outcomes.to_csv(project.folder / "outcomes.csv", index=False, **options)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    return json.loads(project.file("monitoring_summary.json", "mine").read_text())


def test_the_example_beats_the_current_rule_and_the_forecast(project):
    project.run("stock", search={"n_iter": 2, "n_jobs": 1})
    test = project.summary("stock")["test"]
    assert test["today"]["gain_is_clear"]
    assert test["forecast"]["gain"] > 0
    assert test["payoff"] == pytest.approx(project.table("ledger.csv", "stock")["payoff"].sum())


def test_orders_with_a_history_are_logged_monitored_repriced_and_compared(project):
    table = synthetic_stock(days=130, shops=4).drop(columns="last_week")
    past, first, second = table[:-40], table[-40:-20], table[-20:]
    past.to_csv(project.folder / "sales.csv", index=False)
    data = {
        "path": "sales.csv",
        "target": "demand",
        "id": "order",
        "time": "day",
        "entities": ["item"],
    }
    sections = {"data": data, "split": {"gap": 1}, "search": QUICK}
    project.configure("mine", objective=COSTS | {"spend": "cost * quantity"}, **sections)
    project.run("mine")

    lines = project.decided(first.drop(columns="demand"), scoring={"budget": {"spend": 300}})
    assert 290 < lines["decision"] @ first["cost"].to_numpy() <= 300
    summary = monitor(project, first[["order", "demand"]])
    assert summary["total"]["payoff"] == pytest.approx(payoffs(first, lines["decision"]).sum())
    assert summary["total"]["expected_payoff"] == pytest.approx(lines["expected_payoff"].sum())
    assert summary["runs"][0]["budgets"][0]["used"] == pytest.approx(
        lines["decision"] @ first["cost"].to_numpy()
    )

    lines = project.decided(second.drop(columns="demand"), scoring={"interval": 0.95})
    in_python = project.live_policy().decide(
        second, history=(table, table["demand"]), interval=0.95
    )
    assert lines[[*in_python]].to_numpy() == pytest.approx(in_python.to_numpy())

    limited = sections | {"search": QUICK | {"limits": {"max_mean_quantity": 12}}}
    project.configure("mine", objective=COSTS, **limited)
    project.run("mine", ["repricing"])
    assert project.summary()["test"]["limits"][0]["value"] == pytest.approx(12, rel=0.2)


@pytest.mark.parametrize(
    "objective",
    [
        COSTS,
        {"type": "payoff_table", "table": {"stock": "outcome - 5 * price", "drop": 0}},
        {"type": "metric", "metric": "r2"},
    ],
)
def test_outcomes_are_read_as_in_training_and_a_later_policy_is_compared(
    objective, project, demand_maker
):
    old, new = (
        X.assign(demand=y, key=[f"{seed}-{n}" for n in range(1500)])
        for seed in (0, 1)
        for X, y, _ in [demand_maker(1500, seed)]
    )
    old.to_csv(project.folder / "sales.csv", index=False, sep=";", decimal=",")
    data = {"path": "sales.csv", "target": "demand", "id": "key", "filter": "price < 8.9"}
    project.configure("mine", data=data, objective=objective, search=QUICK)
    project.run("mine")
    lines = project.decided(new.drop(columns="demand"))
    assert lines["decision"].notna().tolist() == (new["price"] < 8.9).tolist()

    outcomes = new[["key", "demand"]].assign(demand=new["demand"].map(str).str.replace(".", ","))
    summary = monitor(
        project, outcomes.assign(demand=["pending", *outcomes["demand"][1:]]), sep=";"
    )
    decided = new[lines["decision"].notna().to_numpy()][1:]
    assert summary["policies"][0]["numeric"]["mean"]["observed"] == pytest.approx(
        decided["demand"].mean()
    )

    pd.concat([old, new]).to_csv(project.folder / "sales.csv", index=False)
    project.run("mine", seed=1)
    assert project.summary()["promotion"]["comparison"]["rows"] > 300


def test_a_budget_is_shared_by_the_files_of_a_folder_and_a_bad_row_gets_a_status(
    project, demand, new_demand
):
    demand[0].assign(demand=demand[1]).to_csv(project.folder / "sales.csv", index=False)
    project.configure(
        "mine", data={"path": "sales.csv", "target": "demand"}, objective=COSTS, search=QUICK
    )
    project.run("mine")
    (project.folder / "new").mkdir()
    X = new_demand[0][:200].assign(cost=[-1, *new_demand[0]["cost"][1:200]])
    for name, part in {"a": X[:120], "b": X[120:]}.items():
        part.to_csv(project.folder / f"new/{name}.csv", index=False)
    project.run("mine", ["scoring"], scoring={"path": "new", "budget": 3000})
    lines = project.table("decisions.csv")
    assert lines["status"][0] == "error: the payoff grows without limit"
    whole = project.live_policy().decide(X[1:], budget=3000)["decision"]
    assert lines["decision"][1:].tolist() == pytest.approx(whole.tolist())


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("shops_that_grow", [1, 8])
def test_a_refit_does_not_count_a_rise_in_demand_twice(project, shops_that_grow):
    days = pd.date_range("2025-01-01", periods=305)
    table = pd.MultiIndex.from_product([days, range(8)], names=["day", "shop"]).to_frame(False)
    has_grown = (table["day"] >= "2025-08-10") & (table["shop"] < shops_that_grow)
    means = 10 + 5 * table["shop"] + 90 * has_grown
    table["demand"] = np.random.default_rng(0).poisson(means)
    table[:-8].to_csv(project.folder / "sales.csv", index=False)
    project.configure(
        "mine",
        data={"path": "sales.csv", "target": "demand", "time": "day", "entities": ["shop"]},
        split={"gap": 1},
        objective={"type": "newsvendor", "underage": 2, "overage": 1},
        search=QUICK | {"cv": 5},
    )
    project.run("mine")
    project.command("promote", "--force")
    forecast = project.decided(table[-8:].drop(columns="demand"))["forecast"]
    assert forecast[:shops_that_grow].mean() == pytest.approx(
        means[-8:][:shops_that_grow].mean(), rel=0.2
    )
