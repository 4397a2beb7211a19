"""The backtest in a project, and the what-if figures of a project's report."""

import json

import pandas as pd
import pytest
import yaml

from bottomline import InputError
from bottomline.data.examples import synthetic_payments

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

ROWS = synthetic_payments(6_000)
START = ROWS["paid_at"].max().normalize() - pd.Timedelta(days=29)
NEXT = START + pd.Timedelta(days=15)


@pytest.fixture
def dated(project):
    ROWS.to_csv(project.folder / "rows.csv", index=False)
    data = {"path": "rows.csv", "target": "fraud", "id": "payment", "time": "paid_at"}
    project.configure(
        "mine",
        data=data | {"ignore": ["card", "terminal"]},
        objective={"type": "cost_benefit", "false_positive": -3, "false_negative": "-amount"},
        split={"gap": "7D"},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]},
        scoring={"budget": 40, "filter": "amount > 5"},
        backtest={"start": START.date(), "every": "15D"},
    )
    return project


def test_a_period_gets_the_decisions_of_a_real_run_on_that_day(dated, capsys):
    dated.run("mine", ["backtest"])
    ledger = dated.table("backtest_ledger.csv")
    summary = json.loads(dated.file("backtest_summary.json", "mine").read_text())
    later = ROWS[(ROWS["paid_at"] >= START) & (ROWS["amount"] > 5)]
    assert ledger["id"].tolist() == later["payment"].tolist()
    assert ledger["row"].tolist() == later.index.tolist()
    assert ledger["payoff"].sum() == pytest.approx(summary["test"]["payoff"])
    assert "backtest.html" in (printed := capsys.readouterr().out)
    assert "of the 2 periods of 15 days" in printed
    assert "rows.csv" in dated.file("backtest.html", "mine").read_text()
    assert not [*dated.folder.glob("data/03_primary/*/*")]

    ROWS[ROWS["paid_at"] < START].to_csv(dated.folder / "rows.csv", index=False)
    dated.run("mine", split={"as_of": str(START.date())})
    dated.command("promote", "--force")
    real = dated.decided(later[later["paid_at"] < NEXT].drop(columns="fraud"))
    replayed = ledger[ledger["policy"].eq(1) & ledger["period"].eq(str(START.date()))]
    assert replayed["probability"].tolist() == pytest.approx(real["probability"].tolist())
    assert replayed["decision"].tolist() == real["decision"].tolist()


def test_a_mistake_names_the_project_s_key(dated):
    with pytest.raises(InputError, match=r"`backtest\.every` is 'often'"):
        dated.run("mine", ["backtest"], backtest={"every": "often"})
    with pytest.raises(InputError, match="Remove `model`"):
        dated.run("mine", ["backtest"], model={"score": "amount"})


def test_the_parameters_of_a_what_if_give_its_figures(project, what_if):
    project.run("mine")
    scenario = project.summary()["what_if"][0]["scenarios"][-1]
    assert "kedro run --pipelines repricing" in project.file("report.html", "mine").read_text()
    project.run("mine", ["repricing"], **yaml.safe_load(scenario["parameters"]["yaml"]))
    found = project.summary()["test"]
    assert (found["gain"], found["gain_interval"]) == (scenario["gain"], scenario["gain_interval"])
