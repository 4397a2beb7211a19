"""Actions, limits, weights, late money, repricing and budgets, from YAML to the files of a run."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, load_policy
from bottomline.data.examples import synthetic_transactions
from bottomline.search.training import Trainer

pytestmark = pytest.mark.slow

QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1}


def test_the_review_environment_keeps_its_cap_and_adds_up(project, capsys):
    project.run_once("review", "review", search=QUICK)
    capsys.readouterr()
    project.run("review", ["reporting"], search=QUICK)
    test, ledger = project.summary("review")["test"], project.table("ledger.csv", "review")
    rows = synthetic_transactions().loc[ledger["row"]]
    amount, fraud = rows["amount"].to_numpy(), rows["fraud"].to_numpy()

    def money(decisions):
        by_action = {"approve": -amount * fraud, "review": -3 - 0.1 * amount * fraud}
        by_action["decline"] = -0.25 * amount * (1 - fraud)
        return sum(paid @ (decisions == action) for action, paid in by_action.items())

    today = np.select([amount > 2000, amount > 500], ["decline", "review"], "approve")
    assert test["payoff"] == pytest.approx(money(ledger["decision"])) == ledger["payoff"].sum()
    assert test["today"]["gain"] == pytest.approx(test["payoff"] - money(today))
    (constraint,) = test["limits"]
    assert constraint["value"] == (ledger["decision"] == "review").mean()
    assert constraint["value"] == pytest.approx(0.02, abs=2 * constraint["standard_error"])
    for text in (capsys.readouterr().out, project.file("report.html", "review").read_text()):
        assert f"Capacity for one more row is worth ${constraint['price']:.2f}" in text
        assert f"current rule is ${test['today']['gain']:,.2f}" in text


def test_repricing_trains_nothing_and_gives_what_a_new_search_would(project, monkeypatch):
    project.run_once("review", "review", search=QUICK)
    before = project.summary("review")
    change = {"objective": {"table": {"review": {"0": -1}}}}  # As --params spells the outcome.
    limits = {"limits": {"max_share": {"review": 0.05}}}
    with pytest.raises(
        InputError, match=r"`search.limits.max_share.review` is .* repricing pipeline"
    ):
        project.run("review", ["evaluation"], search=limits)
    with monkeypatch.context() as patch:
        patch.delattr(Trainer, "prepare")
        project.run("review", ["repricing"], search=limits, **change)
    repriced = project.summary("review")
    assert repriced["test"]["limits"][0]["value"] > 1.5 * before["test"]["limits"][0]["value"]
    assert repriced["configuration"]["objective"]["table"]["review"]["0"] == -1
    assert "before the policy was repriced" in project.file("report.html", "review").read_text()
    project.run("review", ["repricing"], search={"limits": {}})
    assert project.summary("review")["test"]["limits"] == []
    project.run("review", ["repricing"])
    assert project.summary("review")["test"] == before["test"]
    project.run("review", search=QUICK | limits, **change)
    assert project.summary("review")["test"] == repriced["test"]


def test_a_repricing_that_fails_leaves_the_policy(project, trained):
    policy = project.file("policy/policy.json", "mine").read_text()
    for params, message in [
        ({"search": {"limits": {"max_share": 0.01, "min_recall": 0.9}}}, "nearest that can"),
        ({"data": {"ignore": ["risk"]}}, "learned from 'risk'"),
        ({"data": {"baseline": "amont > 5"}, "objective": {"false_positive": -1}}, "'amount'"),
    ]:
        with pytest.raises(InputError, match=message):
            project.run("mine", ["repricing"], **params)
    assert project.file("policy/policy.json", "mine").read_text() == policy


@pytest.fixture
def claims(project):
    """A file whose negatives were sampled down, with a late amount and today's decisions."""
    table = pd.read_csv(project.folder / "payments.csv")
    table["claimed"] = table.pop("status").map({"ok": "no", "fraud": "yes"})
    table["claim"] = table["amount"].where(table["claimed"] == "yes")
    table["stands for"] = np.where(table["claimed"] == "yes", 1, 3)
    table["now"] = np.where(table["amount"] > 80, "inspect", "pay")
    table["key"] = [f"{row:05}" for row in table.index]
    table.to_csv(project.folder / "claims.csv", index=False)
    (project.folder / "conf/mine/parameters.yml").write_text("""
        data:
          {path: claims.csv, target: claimed, positive: yes, id: key, weight: stands for,
           known_after: claim, baseline: now}
        objective:
          type: payoff_table
          table: {inspect: {yes: -3, no: -3}, pay: {yes: -claim}}
        search: {n_iter: 1, cv: 2, n_jobs: 1}
    """)
    project.run_once("claims")
    return table


def test_weights_late_money_and_today_s_column_reach_the_figures_and_no_model(project, claims):
    test, ledger = project.summary()["test"], project.table("ledger.csv")
    rows = claims.loc[ledger["row"]]

    def money(decisions):
        return np.where(decisions == "inspect", -3, -rows["claim"].fillna(0)) @ rows["stands for"]

    assert test["payoff"] == pytest.approx(money(ledger["decision"]))
    assert test["baselines"]["today"]["payoff"] == pytest.approx(money(rows["now"]))
    assert test["population"] == rows["stands for"].sum()
    policy = load_policy(project.file("policy", "mine"))
    assert [*policy.prepare(rows)] == ["shop", "risk", "noise", "amount"]
    chances = policy.predict_proba(claims)[:, 1]
    weights, claimed = claims["stands for"], claims["claimed"] == "yes"
    assert chances @ weights == pytest.approx(claimed @ weights, rel=0.2)


def test_scoring_decides_new_rows_and_keeps_to_a_budget(project, claims):
    new = claims[["amount", "key", "noise", "risk", "shop"]][:100]
    new.to_csv(project.folder / "new.csv", sep=";", decimal=",", index=False)
    project.command("promote", "--force")
    policy = project.live_policy()
    project.run("mine", ["scoring"], scoring={"path": "new.csv"})
    assert project.table("decisions.csv")["decision"].tolist() == policy.predict(new).tolist()

    done = project.kedro(
        "run",
        "--env=mine",
        "--pipelines=scoring",
        "--params=scoring.path=new.csv,scoring.budget.inspect=7",
    )
    assert "'inspect': 7 (7.0%, against" in done.stdout
    decided = pd.read_csv(project.file("decisions.csv", "mine"), dtype={"id": str})
    assert decided["id"].tolist() == new["key"].tolist()
    assert (
        decided["decision"].tolist()
        == policy.decide(new, budget={"inspect": 7})["decision"].tolist()
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ("seed=0", "scoring.path=new.csv"),
        ("scoring.path=none.csv", "Correct `scoring.path`"),
        ("scoring.path=conf/mine/parameters.yml", "has no column 'shop'"),
        ("scoring.path=payments.csv,scoring.policy=data", "There is no policy in"),
    ],
)
def test_scoring_says_what_is_wrong(project, trained, params, message):
    done = project.kedro("run", "--env=mine", "--pipelines=scoring", f"--params={params}")
    assert (done.returncode, message in done.stdout.splitlines()[-1]) == (1, True), done.stdout


@pytest.mark.parametrize(
    "objective",
    [
        {"type": "metrics", "targets": {"f1_macro": 1, "neg_log_loss": 0}},
        {
            "type": "payoff_table",
            "table": {1: {2: -1, 3: -5}, 2: {1: -1, 3: -1}, 3: {1: -1, 2: -1}},
        },
    ],
)
def test_three_classes_from_the_file_to_the_report(project, objective):
    table = pd.read_csv(project.folder / "payments.csv")
    table["grade"] = 1 + (table.pop("status") == "fraud") + (table["risk"] > 0.5).astype(int)
    table.to_csv(project.folder / "grades.csv", index=False)
    project.configure(
        "mine", data={"path": "grades.csv", "target": "grade"}, objective=objective, search=QUICK
    )
    project.run("mine")
    test, ledger = project.summary()["test"], project.table("ledger.csv")
    assert test["metrics"]["accuracy"] == (ledger["decision"] == ledger["outcome"]).mean() > 0.6
    assert sum(cell["rows"] for cell in test["results"]) == len(ledger) == 150
    assert "f1_macro" in project.file("report.html", "mine").read_text()


def test_an_alert_rate_from_yaml(project, capsys):
    alerts = {"type": "sensitivity_low_alert", "alert_rate": 0.1}
    project.run("mine", objective=alerts, search={"cv": 5})
    test = project.summary()["test"]
    assert test["score"] == test["metrics"]["recall"] > 2 * test["limits"][0]["value"]
    assert test["limits"][0]["value"] == pytest.approx(0.1, abs=0.05)
    assert "at most 10% of rows are flagged" in capsys.readouterr().out
