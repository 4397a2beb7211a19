"""Each kind of task with each feature, through a whole cycle, with its money worked out by hand."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import load_policy
from bottomline.report.summary import headline_gain

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:No proven gain|The policy loses money|The history has no out"
    ),
]
ROWS, NEW = 2400, 400
OBJECTIVES = {
    "classes": {"type": "payoff_table", "spend": {"offer": 3}}
    | {"table": {"none": {0: 0, 1: "-value"}, "offer": {0: -3, 1: -3}}},
    "numbers": {"type": "newsvendor", "underage": "value", "overage": 3, "spend": "3 * quantity"},
    "experiments": {"type": "payoff_table", "spend": {"offer": 3}}
    | {"table": {"none": {0: 0, 1: "value"}, "offer": {0: -3, 1: "value - 3"}}},
}
CHEAPER = {
    "classes": {"table": {"offer": {0: -1, 1: -1}}},
    "numbers": {"overage": 1},
    "experiments": {"table": {"offer": {0: -1, 1: "value - 1"}}},
}
FEATURES = {
    "time": {"time": "day"},
    "history": {"time": "day", "entities": ["customer"]},
    "text": {},
    "weights": {"weight": "weight"},
    "limits": {},
}
TASKS = pytest.mark.parametrize("task", OBJECTIVES)
SERVED = """
import json, sys, mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model("models:/bottomline-mine@live")
lines = model.predict(pandas.read_csv("new.csv"))
print(json.dumps([model.metadata.signature.outputs.input_names(), lines.to_dict("list")]))
"""


def table_for(task):
    """Return rows in the order of time, with their outcomes, which an action may change."""
    rng, size = np.random.default_rng(0), ROWS + NEW
    table = pd.DataFrame({"key": [f"k{row}" for row in range(size)], "x": rng.normal(size=size)})
    table["day"] = pd.date_range("2025", periods=size, freq="h")
    table["customer"], is_keen = (
        [f"c{one}" for one in rng.integers(0, 150, size)],
        rng.random(size) < 0.5,
    )
    table["note"] = [
        f"the client was {'keen' if one else 'bored'} on call {rng.integers(1e6)} today"
        for one in is_keen
    ]
    table["value"], table["weight"] = rng.uniform(5, 15, size).round(2), rng.integers(1, 4, size)
    table["sex"], signal = rng.choice(["f", "m"], size), table["x"] + is_keen
    if task == "numbers":
        return table.assign(y=rng.poisson(np.exp(2 + 0.5 * signal)))
    if task == "experiments":
        table["arm"] = rng.choice(["none", "offer"], size)
        signal = 4 * (table["arm"] == "offer") * (signal > 0.5) - 0.5
    return table.assign(y=1 * (rng.random(size) < expit(1.5 * signal - 1.5)))


def earned(task, rows, decisions, cost=3):
    """Return what decisions earn on rows whose outcome came about under them."""
    y, value, decisions = rows["y"].to_numpy(), rows["value"].to_numpy(), np.asarray(decisions)
    if task == "numbers":
        return -value * np.maximum(y - decisions, 0) - cost * np.maximum(decisions - y, 0)
    acts = decisions == "offer"
    return np.where(acts, -cost, -value * y) if task == "classes" else value * y - cost * acts


def spend(task, decisions):
    return 3 * (decisions if task == "numbers" else decisions == "offer")


def assert_ledger_is_right(project, task, table, weights, cost=3):
    ledger = project.table("ledger.csv")
    rows = table.set_index("key").loc[ledger["id"]]
    if task == "experiments":
        acts = ledger["decision"] == "offer"
        chance = (ledger["probability_if_none"] + acts * ledger["effect_offer"]).to_numpy()
        expected = chance * rows["value"].to_numpy() - cost * acts
        error = (earned(task, rows, rows["arm"], cost) - expected) / ledger["propensity"]
        by_hand = expected + error * (ledger["decision"] == rows["arm"].to_numpy())
        assert ledger["propensity"].to_numpy() == pytest.approx(0.5, abs=0.08)
    else:
        by_hand = earned(task, rows, ledger["decision"], cost)
    by_hand = np.asarray(by_hand * weights[rows.index].to_numpy())
    assert ledger["payoff"].to_numpy() == pytest.approx(by_hand)
    assert project.summary()["test"]["payoff"] == pytest.approx(by_hand.sum())
    return ledger


def configure(project, task, features=(), **search):
    table = table_for(task)
    table[:ROWS].to_csv(project.folder / "rows.csv", index=False)
    data = {"path": "rows.csv", "target": "y", "id": "key", "protected": ["sex"]}
    data |= {"treatment": "arm"} if task == "experiments" else {}
    for name in features:
        data |= FEATURES[name]
    used = [data.get("time"), data.get("weight"), *data.get("entities", ())]
    used += ["note"] * ("text" in features)
    data["ignore"] = [name for name in ("day", "customer", "note", "weight") if name not in used]
    if task == "experiments":  # A protected column would adjust the ledger by a model of its own.
        data["ignore"] += data.pop("protected")
    search = {"n_iter": 2, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]} | search
    if "limits" in features:
        search["limits"] = {"max_mean_spend": 24 if task == "numbers" else 0.6}
    split = {"gap": "1D"} if "time" in data else {}
    project.configure("mine", data=data, objective=OBJECTIVES[task], search=search, split=split)
    return table


@TASKS
@pytest.mark.parametrize("features", [*([name] for name in FEATURES), [*FEATURES]], ids="+".join)
def test_training_promotion_scoring_monitoring_and_repricing(task, features, project):
    table = configure(project, task, features)
    weights = table.set_index("key")["weight"] ** ("weights" in features)
    project.run("mine")
    ledger = assert_ledger_is_right(project, task, table, weights)
    is_broken = False
    if "limits" in features:
        spent = np.average(spend(task, ledger["decision"]), weights=weights[ledger["id"]])
        (limit,) = project.summary()["test"]["limits"]
        assert limit["value"] == pytest.approx(spent) == pytest.approx(limit["bound"], rel=0.4)
        is_broken = limit["state"] == "broken"
    assert headline_gain(project.summary()["test"])["gain_is_clear"]
    assert project.command("promote").exit_code == is_broken
    project.command("promote", "--force")

    new = table[ROWS:].reset_index(drop=True)
    rows, past = new.drop(columns=["y", "sex", "arm"], errors="ignore"), table[:ROWS]
    policy = project.live_policy().with_history(past, past["y"])
    total = 0.5 * spend(task, policy.decide(rows)["decision"]).sum()
    options = {"budget": {"spend": float(total)}, "reasons": 2}
    lines = project.decided(rows, scoring=options | {"log": False})
    pd.testing.assert_frame_equal(
        lines[[*(own := policy.decide(rows, **options))]], own, check_dtype=False
    )
    assert 0.9 * total <= spend(task, lines["decision"]).sum() <= total
    assert lines["reason_1"].str.match("the budget|x is").any()
    assert ("text" in features) == ("note says" in lines.to_csv())

    lines = project.decided(rows)
    new[["key", "y"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    monitored = json.loads(project.file("monitoring_summary.json", "mine").read_text())["total"]
    assert monitored["payoff"] == pytest.approx(
        earned(task, new, lines["decision"]) @ weights[new["key"]]
    )

    project.run("mine", ["repricing"], objective=CHEAPER[task])
    assert_ledger_is_right(project, task, table, weights, cost=1)
    assert project.summary()["promotion"]["not_compared"] is None
    pairs = zip(project.table("ledger.csv")["decision_live"], ledger["decision"], strict=True)
    # Repricing fits an experiment's text scores on fewer rows, which moves a shadow price a little.
    may_differ = 2 * (task == "experiments" and {"text", "limits"} <= {*features})
    assert sum(live != pytest.approx(before) for live, before in pairs) <= may_differ


@TASKS
def test_a_cluster_and_a_resumed_journal_change_nothing(task, project, cluster):
    table = configure(project, task, ["history", "text", "weights"], n_iter=3)
    address, rows = cluster.scheduler.address, table[ROWS:].drop(columns="y")
    project.run("mine", search={"n_iter": 2, "scheduler": address})
    first = project.table("trials.csv").sort_values("trial")
    project.run("mine")
    assert (
        project.table("trials.csv").sort_values("trial")["time"][:2].tolist()
        == first["time"].tolist()
    )
    assert project.command("promote", "--force").exit_code == 0
    resumed = project.decided(rows, scoring={"scheduler": address, "reasons": 1, "log": False})
    project.file("journal", "mine").rename(project.folder / "old journal")
    project.run("mine")
    assert project.command("promote", "--force").exit_code == 0
    fresh = project.decided(rows, scoring={"reasons": 1})
    pd.testing.assert_frame_equal(fresh.drop(columns="policy"), resumed.drop(columns="policy"))


@pytest.mark.parametrize("task", ["numbers", "experiments"])
def test_mlflow_serves_the_live_policy(task, project):
    configure(project, task, ["text", "limits"])[ROWS:][:20].to_csv(
        project.folder / "new.csv", index=False
    )
    project.run("mine")
    assert project.command("promote", "--force").exit_code == 0
    done = project.kedro(
        "run", "-e", "mine", "--pipelines=reporting", "--params=mlflow.uri=sqlite:///mlflow.db"
    )
    assert done.returncode == 0, done.stdout
    names, served = json.loads(project.python("-c", SERVED).stdout.splitlines()[-1])
    own = load_policy(project.file("released", "mine")).decide(
        pd.read_csv(project.folder / "new.csv")
    )
    assert (names, served) == ([*own], own.to_dict("list"))


@pytest.mark.parametrize("task", ["numbers", "experiments"])
def test_a_stored_registry_and_decision_log_open_whole(task, project):
    configure(project, task)
    stored = Path(__file__).parents[1] / "stored/deployment_1_of_other_tasks" / task
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    rows = pd.read_csv(project.folder / "decided.csv")
    project.run("mine", ["monitoring"], monitoring={"path": "decided.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    assert summary["total"]["payoff"] == pytest.approx(earned(task, rows, rows["decision"]).sum())
    explored = pd.read_parquet(project.file("experiment.parquet", "mine"))
    assert len(explored) == len(rows) * (task == "experiments")
    assert (project.registry().live().checks[0].impact_ratio is None) == (task == "numbers")
