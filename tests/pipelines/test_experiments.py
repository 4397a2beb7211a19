"""A project on an experiment: from its table to the next experiment, and to the next policy."""

import json

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError

pytestmark = pytest.mark.slow
QUICK = {"n_iter": 3, "cv": 2, "n_jobs": 1}
TABLE = {"none": {0: 0, 1: "value"}, "voucher": {0: -1.5, 1: "value - 1.5"}}
OBJECTIVE = {"type": "payoff_table", "table": TABLE, "spend": {"voucher": 1.5}}


@pytest.fixture
def table(experiment_maker):
    def make(rows, seed, **options):
        X, y, means = experiment_maker(rows, seed, arms=options.pop("arms", (*TABLE,)), **options)
        keys = [f"{seed}-{row}" for row in range(rows)]
        return X.assign(bought=y, key=keys).reset_index(drop=True), means

    return make


def test_the_example_beats_the_current_rule_and_every_constant(project):
    project.run("offers", search={"n_iter": 2, "n_jobs": 1})
    test = project.summary("offers")["test"]
    assert test["today"]["gain_is_clear"]
    assert test["gain_is_clear"]
    assert test["payoff"] == pytest.approx(project.table("ledger.csv", "offers")["payoff"].sum())


def test_scoring_explores_monitoring_measures_and_the_log_trains_the_next_policy(
    project, table, show
):
    table(6000, 0)[0].to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "id": "key", "treatment": "arm"}
    data |= {"ignore": "chance", "baseline": "value > 10"}
    project.configure("mine", data=data, objective=OBJECTIVE, search=QUICK)
    project.run("mine")
    rows, means = table(20_000, 1)
    new = rows.drop(columns=["bought", "arm"]).astype({"value": object})
    new.loc[0, "value"] = "n/a"
    lines = project.decided(new, scoring={"explore": 0.3})
    assert lines.equals(project.decided(new, scoring={"explore": 0.3, "n_jobs": 1}))
    assert lines["status"][0].startswith("error")
    assert lines["explored"][1:].mean() == pytest.approx(0.3, abs=0.02)

    got = (lines["decision"] == "voucher").to_numpy()
    bought = 1 * (np.random.default_rng(0).random(20_000) < np.where(got, means[:, 1], means[:, 0]))
    outcomes = rows[["key", "arm"]].assign(bought=bought)[1:]
    outcomes.to_csv(project.folder / "outcomes.csv", index=False)
    with pytest.raises(InputError, match="rows did not get the action that was decided"):
        project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    outcomes.assign(arm=lines["decision"]).to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    assert summary["total"]["payoff"] == pytest.approx(
        (bought * rows["value"] - 1.5 * got)[1:].sum()
    )
    assert summary["retraining"]["state"] == "not_yet"
    gains = np.diff(means)[:, 0] * rows["value"] - 1.5
    preferred = lines["propensity_voucher"] > 0.5
    over = summary["policies"][0]["effect"]["over"]
    for one, truth in zip(over, [gains[preferred].sum(), -gains[~preferred].sum()], strict=True):
        assert 0 < one["gain_interval"][0] < truth < one["gain_interval"][1]
    text = show(project.file("monitoring.html", "mine").read_text()).inner_text("body")
    assert "The gain over always choosing 'none'" in text
    assert "has 19,999 rows to train on" in text

    logged = project.file("experiment.parquet", "mine")
    assert pd.read_parquet(logged)["arm"].tolist() == lines["decision"][1:].tolist()
    project.configure("mine", data=data | {"path": str(logged)}, objective=OBJECTIVE, search=QUICK)
    project.run("mine")
    summary = project.summary()
    assert summary["test"]["experiment"]["design"] == "stated"
    assert summary["test"]["experiment"]["arms"][1]["propensities"] == pytest.approx([0.15, 0.85])
    assert summary["test"]["gain_is_clear"]
    assert summary["promotion"]["comparison"]["rows"] == summary["test"]["rows"]
    assert project.command("promote").exit_code == 0
    assert (project.decided(new[1:])["status"] == "decided").all()


def test_exploring_breaks_no_cap_and_its_log_trains_without_the_columns_that_come_later(
    project, table, capsys
):
    table(6000, 0)[0].to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "id": "key", "treatment": "arm"}
    search = QUICK | {"limits": {"max_share": 0.1}}
    project.configure("mine", data=data | {"ignore": "chance"}, objective=OBJECTIVE, search=search)
    project.run("mine")
    project.command("promote", "--force")
    rows, means = table(8000, 1)
    new = rows.drop(columns=["bought", "arm", "chance"])
    project.decided(new, scoring={"budget": 2000, "log": False})
    assert "lower that budget" in " ".join(capsys.readouterr().out.split())
    lines = project.decided(new, scoring={"explore": 0.3})
    assert "random actions come on top" in " ".join(capsys.readouterr().out.split())
    got = (lines["decision"] == "voucher").to_numpy()
    bought = 1 * (np.random.default_rng(0).random(8000) < np.where(got, means[:, 1], means[:, 0]))
    rows[["key"]].assign(bought=bought).to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    (cap,) = summary["policies"][0]["limits"]
    assert cap["share"] == pytest.approx(got[~lines["explored"]].mean())
    assert summary["retraining"]["state"] == "not_yet"
    project.run("mine", data={"path": str(project.file("experiment.parquet", "mine"))})
    assert project.summary()["test"]["experiment"]["design"] == "stated"


def test_a_proven_loss_against_the_control_is_a_reason_to_retrain(project, table):
    table(6000, 0)[0].to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "id": "key", "treatment": "arm"}
    project.configure("mine", data=data | {"ignore": "chance"}, objective=OBJECTIVE, search=QUICK)
    project.run("mine")
    project.command("promote", "--force")
    rows, means = table(20_000, 1)
    project.decided(rows.drop(columns=["bought", "arm"]), scoring={"explore": 0.5})
    whatever_the_action = 1 * (np.random.default_rng(0).random(20_000) < means[:, 0])
    outcomes = rows[["key"]].assign(bought=whatever_the_action)
    outcomes.to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    (loss,) = (one for one in summary["retraining"]["findings"] if one["kind"] == "loss")
    assert loss["gain"] == summary["policies"][0]["effect"]["over"][0]["gain"] < 0
    assert "less than always choosing" in project.file("monitoring.html", "mine").read_text()


def test_a_response_policy_can_run_the_first_experiment(project, table):
    rows, _ = table(3000, 0)
    rows.drop(columns=["arm", "chance"]).to_csv(project.folder / "past.csv", index=False)
    assumed = {"none": {0: 0, 1: 0}, "voucher": {0: -1.5, 1: "0.4 * value - 1.5"}}
    data = {"path": "past.csv", "target": "bought", "id": "key"}
    project.configure(
        "mine", data=data, objective={"type": "payoff_table", "table": assumed}, search=QUICK
    )
    project.run("mine")
    new, _ = table(3000, 1)
    project.decided(new.drop(columns="bought"), scoring={"explore": 1})
    new[["key", "bought"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    logged = pd.read_parquet(project.file("experiment.parquet", "mine"))
    assert {*logged} == {*new, "decision", "propensity_none", "propensity_voucher"} - {
        "arm",
        "chance",
    }
    assert logged["interest"].tolist() == pytest.approx(new["interest"].tolist())
    assert set(logged["propensity_none"]) == {0.5}


def test_a_numeric_outcome_by_time_is_refitted_repriced_and_kept_within_a_budget(project, table):
    rows, _ = table(6000, 0, confounding=0.7, numeric=True, arms=("No", "Yes", "gift"))
    rows.assign(day=np.arange(6000) // 50).to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "id": "key", "time": "day"}
    data |= {"treatment": "arm", "propensity": "chance"}
    payoffs = {False: "10 * outcome", True: "10 * outcome - 1.5", "gift": "10 * outcome - 1"}
    objective = {
        "type": "payoff_table",
        "table": [*map(list, payoffs.items())],
        "spend": {True: 1.5, "gift": 1},
    }
    project.configure("mine", data=data, objective=objective, search=QUICK)
    project.run("mine")
    assert project.summary()["refit"] == {"rows": 6000}
    assert project.summary()["policy"]["actions"] == ["No", "Yes", "gift"]
    new = table(1000, 1, numeric=True)[0].assign(day=130)
    lines = project.decided(new.drop(columns=["arm", "chance"]), scoring={"budget": {"spend": 300}})
    assert 299 <= lines["decision"].map({"No": 0, "Yes": 1.5, "gift": 1}).sum() <= 300
    project.decided(
        new.drop(columns=["arm", "chance", "bought"]), scoring={"budget": {"spend": 300}}
    )
    new[["key", "bought"]].to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    used = summary["runs"][0]["budgets"][0]["used"]
    assert summary["total"]["payoff"] == pytest.approx(10 * new["bought"].sum() - used)
    project.run("mine", ["repricing"], search={"limits": {"max_mean_spend": 0.4}})
    assert project.summary()["test"]["limits"][0]["value"] == pytest.approx(0.4, abs=0.1)


def test_a_wrong_treatment_stops_the_run_before_the_search(project, table):
    table(500, 0, arms=("none", "gift"))[0].to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "treatment": "arm"}
    project.configure("mine", data=data, objective=OBJECTIVE)
    with pytest.raises(InputError, match="'arm' holds 'gift' in row"):
        project.run("mine", ["ingestion"])
