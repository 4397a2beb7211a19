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
    project, table, show, capsys
):
    table(6000, 0)[0].to_csv(project.folder / "test.csv", index=False)
    data = {"path": "test.csv", "target": "bought", "id": "key", "treatment": "arm"}
    data |= {"ignore": "chance", "baseline": "value > 10"}
    project.configure("mine", data=data, objective=OBJECTIVE, search=QUICK)
    project.run("mine")
    rows, means = table(20_000, 1)
    new = rows.drop(columns=["bought", "arm", "chance"]).astype({"value": object})
    new.loc[0, "value"] = "n/a"
    lines = project.decided(new, scoring={"explore": 0.3})
    assert lines.equals(project.decided(new, scoring={"explore": 0.3, "n_jobs": 1}))
    assert lines["status"][0].startswith("error")
    assert lines["explored"][1:].mean() == pytest.approx(0.3, abs=0.02)

    got = (lines["decision"] == "voucher").to_numpy()
    bought = 1 * (np.random.default_rng(0).random(20_000) < np.where(got, means[:, 1], means[:, 0]))
    outcomes = rows[["key", "arm"]].assign(bought=bought)[1:]
    outcomes.assign(arm=lines["decision"]).to_csv(project.folder / "outcomes.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(project.file("monitoring_summary.json", "mine").read_text())
    assert summary["total"]["payoff"] == pytest.approx(
        (bought * rows["value"] - 1.5 * got)[1:].sum()
    )
    text = show(project.file("monitoring.html", "mine").read_text()).inner_text("body")
    assert "The gain over always choosing 'none'" in text
    assert "has 19,999 rows to train on" in text

    logged = project.file("experiment.parquet", "mine")
    experiment, drawn = pd.read_parquet(logged), {"propensity_none", "propensity_voucher"}
    assert {*experiment} == {*rows, *drawn}
    assert experiment["arm"].tolist() == lines["decision"][1:].tolist()
    assert experiment["interest"].tolist() == pytest.approx(rows["interest"][1:].tolist())
    project.configure("mine", data=data | {"path": str(logged)}, objective=OBJECTIVE, search=QUICK)
    project.run("mine")
    summary = project.summary()
    assert summary["test"]["experiment"]["design"] == "stated"
    assert summary["test"]["experiment"]["arms"][1]["propensities"] == pytest.approx([0.15, 0.85])
    assert summary["test"]["gain_is_clear"]
    assert summary["promotion"]["comparison"]["rows"] == summary["test"]["rows"]
    assert project.command("promote").exit_code == 0
    assert (project.decided(new[1:2000])["status"] == "decided").all()

    capped = {"limits": {"max_share": 0.1}}
    project.run("mine", ["repricing"], search=capped)
    project.command("promote", "--force")
    project.decided(new[1:2000], scoring={"budget": 500}, search=capped)
    assert "lower that budget" in " ".join(capsys.readouterr().out.split())
    lines = project.decided(new[1:2000], scoring={"explore": 0.3}, search=capped)
    assert lines["propensity_voucher"].mean() == pytest.approx(0.1, abs=0.02)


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
