"""Each kind of task with each feature, through a whole cycle, with its money worked out by hand."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import BayesSearchCV, evaluate, load_policy
from bottomline.objectives.registry import build_objective
from bottomline.report.summary import headline_gain

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:No proven gain|The policy loses money|The history has no out"
    ),
]
TRAINED, ROWS, NEW = 1440, 2400, 400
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
    "rules": {},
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


def assert_money_is_right(task, rows, weights, ledger, figures, cost=3):
    """Check a report's ledger and its total, given the test rows in the ledger's order."""
    rows, ledger = rows.reset_index(drop=True), ledger.reset_index(drop=True)
    if task == "experiments":
        acts = ledger["decision"] == "offer"
        chance = ledger["probability_if_none"] + acts * ledger["effect_offer"]
        expected = chance * rows["value"] - cost * acts
        error = (earned(task, rows, rows["arm"], cost) - expected) / ledger["propensity"]
        by_hand = expected + error * (ledger["decision"] == rows["arm"])
        assert ledger["propensity"].to_numpy() == pytest.approx(0.5, abs=0.08)
    else:
        by_hand = earned(task, rows, ledger["decision"], cost)
    by_hand = np.asarray(by_hand) * np.asarray(weights)
    assert ledger["payoff"].to_numpy() == pytest.approx(by_hand)
    assert figures["payoff"] == pytest.approx(by_hand.sum())


def assert_gains_within_any_limit(task, weights, ledger, figures):
    assert headline_gain(figures)["gain_is_clear"]
    for limit in figures["limits"]:
        spent = np.average(spend(task, ledger["decision"]), weights=weights)
        assert limit["value"] == pytest.approx(spent) == pytest.approx(limit["bound"], rel=0.4)


def decided_within_a_budget(task, policy, rows, features):
    """Return the options that halve the spend and ask for reasons, and the decisions."""
    total = 0.5 * spend(task, policy.decide(rows)["decision"]).sum()
    options = {"budget": {"spend": float(total)}, "reasons": 2}
    lines = policy.decide(rows, **options)
    assert 0.9 * total <= spend(task, lines["decision"]).sum() <= total
    assert lines["reason_1"].str.match("the budget|x is").any()
    assert ("text" in features) == ("note says" in lines.to_csv())
    assert ("rules" in features) == ("decided_by" in lines)
    assert "rules" not in features or not spend(task, lines["decision"])[rows["value"] < 6].any()
    return options, lines


def settings(task, features):
    """Return the columns' roles and the search's settings, under their names in both interfaces."""
    data = {"id": "key", "protected": ["sex"]}
    data |= {"treatment": "arm"} if task == "experiments" else {}
    for name in features:
        data |= FEATURES[name]
    used = [data.get("time"), data.get("weight"), *data.get("entities", ())]
    used += ["note"] * ("text" in features)
    data["ignore"] = [name for name in ("day", "customer", "note", "weight") if name not in used]
    if task == "experiments":  # A protected column would adjust the ledger by a model of its own.
        data["ignore"] += data.pop("protected")
    search = {"n_iter": 2, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
    if "limits" in features:
        search["limits"] = {"max_mean_spend": 24 if task == "numbers" else 0.6}
    if "rules" in features:
        effect = {"action": 0} if task == "numbers" else {"forbid": "offer"}
        search["rules"] = [{"name": "small", "when": "value < 6", **effect}]
    return data, search


def configure(project, task, features=(), **more):
    table, (data, search) = table_for(task), settings(task, features)
    table[:ROWS].to_csv(project.folder / "rows.csv", index=False)
    project.configure(
        "mine",
        data=data | {"path": "rows.csv", "target": "y"},
        objective=OBJECTIVES[task],
        search=search | more,
        split={"gap": "1D"} if "time" in data else {},
    )
    return table


def objective_of(task, cheaper=False):
    arguments, changes = dict(OBJECTIVES[task]), CHEAPER[task] if cheaper else {}
    for key, value in changes.items():
        arguments[key] = arguments[key] | value if key == "table" else value
    return build_objective(arguments.pop("type"), arguments)


@TASKS
@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_is_searched_evaluated_decided_and_repriced(task, feature):
    table, (data, search) = table_for(task), settings(task, [feature])
    X, y = table.drop(columns="y"), table["y"]
    weights = X.pop("weight") if data.pop("weight", None) else None
    train, test = slice(TRAINED), slice(TRAINED, ROWS)
    search = BayesSearchCV(scoring=objective_of(task), random_state=0, verbose=False, **search)
    search.set_params(**data, gap="1D" if "time" in data else None)
    search.fit(X[train], y[train], sample_weight=None if weights is None else weights[train])
    counted = np.ones(ROWS - TRAINED) if weights is None else weights[test]
    history = {"history": (X[train], y[train])} if feature == "history" else {}

    report = evaluate(search.policy_, X[test], y[test], counted, **history)
    assert_money_is_right(task, table[test], counted, report.ledger, report.figures)
    assert_gains_within_any_limit(task, counted, report.ledger, report.figures)
    assert len(report.figures["limits"]) == (feature == "limits")

    policy = search.policy_.with_history(X[:ROWS], y[:ROWS])
    new = X[ROWS:].drop(columns=["sex", "arm"], errors="ignore")
    decided_within_a_budget(task, policy, new, [feature])

    repriced = search.policy_.reprice(objective_of(task, True), out_of_fold=search.out_of_fold_)
    report = evaluate(repriced, X[test], y[test], counted, **history)
    assert_money_is_right(task, table[test], counted, report.ledger, report.figures, cost=1)


@TASKS
def test_a_project_with_all_features_is_promoted_scored_monitored_and_repriced(task, project):
    table = configure(project, task, FEATURES)
    project.run("mine")
    ledger, figures = project.table("ledger.csv"), project.summary()["test"]
    tested = table.set_index("key").loc[ledger["id"]]
    assert_money_is_right(task, tested, tested["weight"], ledger, figures)
    assert_gains_within_any_limit(task, tested["weight"], ledger, figures)
    (limit,) = figures["limits"]
    assert project.command("promote").exit_code == (limit["state"] == "broken")
    project.command("promote", "--force")

    new = table[ROWS:].reset_index(drop=True)
    rows, past = new.drop(columns=["y", "sex", "arm"], errors="ignore"), table[:ROWS]
    policy = project.live_policy().with_history(past, past["y"])
    options, own = decided_within_a_budget(task, policy, rows, FEATURES)
    lines = project.decided(rows, scoring=options | {"log": False})
    pd.testing.assert_frame_equal(lines[[*own]], own, check_dtype=False)

    lines = project.decided(rows)
    new[["key", "y"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    total = json.loads(project.file("monitoring_summary.json", "mine").read_text())["total"]
    assert total["payoff"] == pytest.approx(earned(task, new, lines["decision"]) @ new["weight"])

    project.run("mine", ["repricing"], objective=CHEAPER[task])
    repriced, summary = project.table("ledger.csv"), project.summary()
    assert_money_is_right(task, tested, tested["weight"], repriced, summary["test"], cost=1)
    assert summary["promotion"]["not_compared"] is None
    pairs = zip(repriced["decision_live"], ledger["decision"], strict=True)
    # Repricing fits an experiment's text scores on fewer rows, which moves a shadow price a little.
    may_differ = 2 * (task == "experiments")
    assert sum(live != pytest.approx(before) for live, before in pairs) <= may_differ


@TASKS
def test_a_cluster_and_a_resumed_journal_change_nothing(task, project, cluster):
    table = configure(project, task, ["history", "text", "weights"], n_iter=3)
    table[ROWS // 2 : ROWS].to_csv(project.folder / "rows.csv", index=False)
    address, rows = cluster.scheduler.address, table[ROWS:].drop(columns="y")
    searching = ["ingestion", "splitting", "search"]
    project.run("mine", searching, search={"n_iter": 2, "scheduler": address})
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
def test_mlflow_serves_the_live_policy(task, project, empty_store):
    shutil.copy(empty_store, project.folder)
    configure(project, task, ["text", "limits", "rules"])[ROWS:][:20].to_csv(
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
    assert (names, served) == ([*own], own.astype(object).where(own.notna(), None).to_dict("list"))


@pytest.mark.parametrize("task", ["numbers", "experiments"])
def test_a_stored_registry_keeps_its_checks(task, project):
    configure(project, task)
    stored = Path(__file__).parents[1] / "stored/deployment_1_of_other_tasks" / task
    shutil.copytree(stored, project.folder, dirs_exist_ok=True)
    assert (project.registry().live().checks[0].impact_ratio is None) == (task == "numbers")


@pytest.mark.parametrize("task", ["numbers", "experiments"])
def test_a_signal_in_related_tables_is_learned_scored_and_monitored(project, task):
    table, (data, search) = table_for(task), settings(task, ["time"])
    visits = pd.DataFrame({"key": table["key"], "at": table["day"] - pd.Timedelta("1h")})
    moods = np.where(table["note"].str.contains("keen"), "keen", "bored")
    tables = {"visits": visits.assign(x=table.pop("x")), "moods": table[["key"]].assign(mood=moods)}
    related = {"visits": {"on": "key", "time": "at"}, "moods": {"on": "key"}}
    for name, rows in (tables | {"rows": table[:ROWS]}).items():
        rows.to_csv(project.folder / f"{name}.csv", index=False)
    data["related"] = {name: one | {"path": f"{name}.csv"} for name, one in related.items()}
    data |= {"path": "rows.csv", "target": "y"}
    project.configure("mine", data=data, objective=OBJECTIVES[task], search=search)
    project.run("mine")
    figures, ledger, new = project.summary()["test"], project.table("ledger.csv"), table[ROWS:]
    tested = table.set_index("key").loc[ledger["id"]]
    assert_money_is_right(task, tested, np.ones(len(ledger)), ledger, figures)
    assert all(one["gain"] > 0 for one in figures["related"])
    decided = project.decided(new.drop(columns=["y", "arm"], errors="ignore"))["decision"]
    assert decided.tolist() == project.live_policy().predict(new, tables=tables).tolist()
    new[["key", "y"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    monitored = project.table("monitoring_ledger.csv")["payoff"].sum()
    assert monitored == pytest.approx(earned(task, new, decided).sum())


@TASKS
@pytest.mark.parametrize("score", ["x", "total value for this customer in the last 7 days"])
def test_a_score_with_entities_is_promoted_scored_and_monitored(project, task, score):
    table = configure(project, task, ["history", "weights", "rules"])
    project.run("mine", model={"score": score})
    figures, ledger, new = project.summary()["test"], project.table("ledger.csv"), table[ROWS:]
    if task != "experiments":  # There the columns that the score leaves adjust the ledger.
        tested = table.set_index("key").loc[ledger["id"]]
        assert_money_is_right(task, tested, tested["weight"], ledger, figures)
    assert score != "x" or headline_gain(figures)["gain_is_clear"]
    assert project.command("promote", "--force").exit_code == 0
    lines = project.decided(new.drop(columns=["y", "arm"], errors="ignore"), model={"score": score})
    expected = project.live_policy().predict(new, history=(table[:ROWS], table["y"][:ROWS]))
    assert lines["decision"].tolist() == expected.tolist()
    assert ("history" in lines) == (score != "x")
    new[["key", "y"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"}, model={"score": score})
    monitored = project.table("monitoring_ledger.csv")["payoff"].sum()
    assert monitored == pytest.approx(earned(task, new, lines["decision"]) @ new["weight"])
