"""A project's settings and files reach monitoring, which `tests/deploy` tests in detail."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:The policy keeps its own|No proven gain"),
]

MARKUP = "<img src=x onerror=\"console.log('ran')\">"


@pytest.fixture
def monitor(project):
    def monitor(outcomes, columns=("key", "status"), **params):
        outcomes[[*columns]].to_csv(project.folder / "outcomes.csv", index=False)
        options = {"path": "outcomes.csv"} | params.pop("monitoring", {})
        project.run("mine", ["monitoring"], monitoring=options, **params)
        return json.loads(project.file("monitoring_summary.json", "mine").read_text())

    return monitor


@pytest.fixture
def score(project, months):
    project.run_once("months")
    return lambda rows, **params: project.decided(rows.drop(columns="status"), **params)


def paid(decided, rows, fee=5):
    flagged, fraud = (
        (decided["decision"] == "fraud").to_numpy(),
        (rows["status"] == "fraud").to_numpy(),
    )
    return np.where(flagged, -fee * ~fraud, -rows["amount"] * fraud)


def test_each_decision_earns_by_the_policy_that_took_it(
    project, months, score, monitor, capsys, show
):
    february, march = months(2), months(3)
    first = score(february)
    project.run("mine", ["repricing"], objective={"false_positive": -20})
    project.command("promote", "--force")
    second = score(march)
    project.decided(february)  # With its outcomes, and by another policy: nobody acted on these.
    project.command("prune", "--keep=1")
    shutil.rmtree(project.file("registry", "mine"))
    stranger = months(4, 7)
    outcomes = pd.concat([february, march[:1000], february[:5], stranger]).sample(
        frac=1, random_state=0
    )
    summary = monitor(outcomes, report={"outcome_names": {"fraud": MARKUP}})

    earned = [paid(first, february).sum(), paid(second, march, 20)[:1000].sum()]
    expected = first["expected_payoff"].sum() + second["expected_payoff"][:1000].sum()
    total, ledger = summary["total"], project.table("monitoring_ledger.csv")
    assert [one["payoff"] for one in summary["policies"]] == pytest.approx(earned)
    assert total["payoff"] == pytest.approx(sum(earned)) == ledger["payoff"].sum()
    assert total["payoff"] == pytest.approx(sum(one["payoff"] or 0 for one in summary["periods"]))
    assert total["expected_payoff"] == pytest.approx(expected)
    assert (total["known"], total["unknown"]) == (2500, 500)
    assert summary["left_out"] == {"repeated_decisions": 1500, "outcomes_without_decision": 7}
    assert f"total payoff of {sum(earned):,.2f}" in capsys.readouterr().out
    for width in (1280, 375):
        page = show(project.file("monitoring.html", "mine").read_text(), width)
        assert MARKUP in page.inner_text("#calibration")
        assert f"{earned[1]:,.2f}" in page.inner_text("#money")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_settings_choose_the_decisions_and_errors_name_them(project, months, score, monitor):
    first = score(rows := months(2, 300))
    score(rows, scoring={"budget": 1, "log": False})
    project.run("mine", ["repricing"], objective={"false_positive": -20})
    score(rows, scoring={"policy": "data/06_models/mine/policy"})
    assert monitor(rows)["total"]["payoff"] == pytest.approx(paid(first, rows).sum())
    second = score(rows, scoring={"budget": 5})
    last = max(project.file("decision_log", "mine").glob("*.json")).stem
    with pytest.raises(InputError, match=r"`monitoring\.ignore_runs`.* `monitoring\.runs`"):
        monitor(rows)
    for options, decided in [
        ({"repeats": "last"}, second),
        ({"runs": last}, second),
        ({"ignore_runs": last}, first),
    ]:
        total = monitor(rows, monitoring=options)["total"]
        assert total["payoff"] == pytest.approx(paid(decided, rows).sum())
    with pytest.raises(InputError, match=r"`data\.day_first`"):
        monitor(rows.assign(at="01/02/2025"), ["key", "at", "status"])
    with pytest.raises(InputError, match="needs the column 'status'"):
        monitor(rows, ["key", "risk"])
    with pytest.raises(InputError, match=r"Name the column of ids in `data\.id`"):
        monitor(rows, data={"id": None})


def test_outcomes_as_people_save_them_give_the_same_total(project, months, score, monitor):
    rows = months(2).assign(key=lambda table: "00" + table["key"])
    total = paid(score(rows), rows)[:1400].sum()
    rows.loc[1400:, "status"] = ["pending", None] * 50
    saved = pd.DataFrame({"Status": rows["status"].str.upper(), "KEY": rows["key"].astype(int)})
    (folder := project.folder / "late").mkdir()
    saved[:500].to_excel(folder / "a.xlsx", index=False)
    saved[500:900].astype({"KEY": float}).to_parquet(folder / "b.parquet")
    saved[900:].to_csv(folder / "c.csv", sep=";", index=False, encoding="utf-16")
    summary = monitor(rows, monitoring={"path": "late"})
    assert (summary["total"]["payoff"], summary["total"]["unknown"]) == (pytest.approx(total), 100)


def test_a_stored_registry_and_decision_log_of_format_1_open_whole(project, months, monitor):
    shutil.copytree(
        Path(__file__).parents[1] / "stored/deployment_1", project.folder, dirs_exist_ok=True
    )
    rows = pd.read_csv(project.folder / "decided.csv")
    assert monitor(rows)["total"]["payoff"] == pytest.approx(paid(rows, rows).sum())
    listed = project.command("policies").output.splitlines()
    assert [line.split("  ")[-1] for line in listed[1:3]] == ["live", "rolled back"]
    assert project.decided(rows)["decision"].equals(rows["decision"])
