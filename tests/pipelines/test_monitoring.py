"""Late outcomes are joined to the decisions that were taken."""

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
    project.run("mine")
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
    (rate,) = summary["policies"][0]["outcomes"]
    assert rate["observed"] == pytest.approx((february["status"] == "fraud").mean())
    assert rate["expected"] == pytest.approx(first["probability"].mean())
    assert summary["period_names"][0] == "Week of 2025-01-27"
    for width in (1280, 375):
        page = show(project.file("monitoring.html", "mine").read_text(), width)
        assert MARKUP in page.inner_text("#calibration")
        assert f"{earned[1]:,.2f}" in page.inner_text("#money")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("change", "state", "kinds"),
    [
        (lambda month: month(2), "not_yet", set()),
        (lambda month: month(2, weight=-2.0), "retrain", {"payoff", "log_loss"}),
        (lambda month: month(2).eval("other = other + 2"), "retrain", {"drift"}),
        (lambda month: month(2, 60), "too_few_outcomes", set()),
    ],
)
def test_it_says_whether_to_retrain(change, state, kinds, months, score, monitor):
    score(rows := change(months))
    advice = monitor(rows)["retraining"]
    assert (advice["state"], {one["kind"] for one in advice["findings"]}) == (state, kinds)


@pytest.mark.parametrize("time", ["at", None])
def test_drift_without_times_says_how_to_allow_for_seasons(time, project, months, monitor, capsys):
    data = {"time": time, "ignore": [] if time else ["at"]}
    project.run("mine", data=data)
    rows = months(2).eval("other = other + 2")
    project.decided(rows.drop(columns="status"), data=data)
    monitor(rows, data=data)
    assert ("follow the season" in capsys.readouterr().out) == (time is None)


def test_a_file_of_frauds_alone_is_no_reason_to_retrain(months, score, monitor):
    score(rows := months(2))
    frauds = rows.query("status == 'fraud'")
    assert monitor(frauds)["retraining"]["state"] == "one_label"
    score(whole := months(3))
    advice = monitor(pd.concat([frauds, whole]))["retraining"]
    assert (advice["state"], len(advice["runs_with_one_label"])) == ("not_yet", 1)


def test_a_later_policy_does_not_displace_the_decisions_on_its_own_training_rows(
    project, months, score, monitor
):
    first, old = score(rows := months(2)), project.registry().live().name
    with (project.folder / "payments.csv").open("a") as file:
        rows.to_csv(file, header=False, index=False)
    project.run("mine")
    project.command("promote", "--force")
    score(rows)
    summary = monitor(rows)
    assert summary["total"]["payoff"] == pytest.approx(paid(first, rows).sum())
    assert summary["retraining"]["policy"] == old != summary["retraining"]["live"]


def test_the_use_of_a_cap_and_of_a_budget_is_shown(project, months, monitor):
    capped = {"search": {"limits": {"max_share": 0.2}}}
    project.run("mine", **capped)
    rows = months(2).eval("risk = risk + 0.6")
    decided = project.decided(rows.drop(columns="status"), **capped)
    summary = monitor(rows)
    (cap,) = summary["policies"][0]["limits"]
    assert (
        cap["interval"][0] < cap["share"] == pytest.approx((decided["decision"] == "fraud").mean())
    )
    assert "max_share" in {one["kind"] for one in summary["retraining"]["findings"]}
    project.decided(months(3), scoring={"budget": 40}, **capped)
    assert monitor(rows)["runs"][1]["budgets"] == [{"action": "fraud", "budget": 40, "used": 40}]
    assert "40 of 40" in project.file("monitoring.html", "mine").read_text()


def test_a_file_that_is_scored_again_counts_once(project, months, score, monitor):
    first = score(rows := months(2))
    score(rows, scoring={"budget": 5, "log": False})
    score(rows[:100])
    project.run("mine", ["repricing"], objective={"false_positive": -20})
    score(rows, scoring={"policy": "data/06_models/mine/policy"})
    assert monitor(rows)["total"]["payoff"] == pytest.approx(paid(first, rows).sum())
    again = score(rows := months(3), scoring={"budget": 5}), score(rows, scoring={"budget": 50})
    last = max(project.file("decision_log", "mine").glob("*.json")).stem
    with pytest.raises(
        InputError, match=f"2 different decisions.* {last} .*`monitoring.ignore_runs`"
    ):
        monitor(rows)
    for options, which in [
        ({"repeats": "first"}, 0),
        ({"repeats": "last"}, 1),
        ({"ignore_runs": last}, 0),
    ]:
        total, decided = monitor(rows, monitoring=options)["total"], again[which]
        assert (total["known"], total["payoff"]) == (1500, pytest.approx(paid(decided, rows).sum()))


def test_an_id_that_comes_back_needs_its_time_or_its_run(project, months, score, monitor):
    february = months(2)
    first, march = score(february), months(3).assign(key=february["key"])
    second, runs = score(march), sorted(project.file("decision_log", "mine").glob("*.json"))
    with pytest.raises(InputError, match=r"2 different decisions.* 'at' .* `monitoring.runs`"):
        monitor(february)
    both = monitor(pd.concat([february, march]), ["key", "at", "status"])["total"]["payoff"]
    assert both == pytest.approx(paid(first, february).sum() + paid(second, march).sum())
    named = monitor(february, monitoring={"runs": runs[0].stem})["total"]["payoff"]
    assert named == pytest.approx(paid(first, february).sum())
    never = months(4).assign(key=february["key"])
    timed = pd.concat([february, never, months(5).assign(key=february["key"])])
    some = monitor(timed, ["key", "at", "status"], monitoring={"runs": runs[0].stem})
    assert (some["total"]["payoff"], some["left_out"]["outcomes_without_decision"]) == (named, 3000)
    days = february.assign(at=february["at"].dt.date)
    by_day = monitor(days, ["key", "at", "status"], monitoring={"runs": runs[0].stem})
    assert by_day["total"]["payoff"] == named
    with pytest.raises(InputError, match=r"No outcome belongs.* 'at' is as it was scored"):
        monitor(never, ["key", "at", "status"], monitoring={"runs": runs[0].stem})
    with pytest.raises(InputError, match=r"`data\.day_first`"):
        monitor(february.assign(at="01/02/2025"), ["key", "at", "status"])
    every = monitor(february, monitoring={"repeats": "all"})["total"]
    assert every["known"] == 3000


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


def test_outcomes_that_cannot_be_joined_say_why(project, months, score, monitor):
    rows = months(2)
    with pytest.raises(InputError, match="No decision has been logged"):
        monitor(rows)
    score(rows)
    for outcomes, message in [
        (rows.assign(key="x" + rows["key"]), "No outcome belongs .* 'x200000'"),
        (rows.replace({"fraud": "chargeback"}), "holds 'chargeback', which is none of"),
        (pd.concat([rows, rows.assign(status="ok")]), "more than one outcome"),
        (rows.assign(key=rows["key"][1:]), "row 0 has an outcome but no 'key'"),
        (rows.assign(status=None), "holds no outcome yet"),
    ]:
        with pytest.raises(InputError, match=message):
            monitor(outcomes)
    with pytest.raises(InputError, match="needs the column 'status'"):
        monitor(rows, ["key", "risk"])
    with pytest.raises(InputError, match=r"Name the column of ids in `data\.id`"):
        monitor(rows, data={"id": None})


def test_weights_and_amounts_that_come_with_the_outcomes_count(project, months, monitor):
    def with_loss(rows):
        loss = (rows["amount"] * (1 + rows.index % 3) / 2).where(rows["status"] == "fraud")
        return rows.assign(loss=loss, n=1 + rows.index % 2)

    with_loss(months(1, 3000)).to_csv(project.folder / "payments.csv", index=False)
    params = {"data": {"known_after": "loss", "weight": "n"}}
    params["objective"] = {"false_positive": "-amount / 10", "false_negative": "-loss"}
    project.run("mine", **params)
    project.command("promote", "--force")
    rows = with_loss(months(2))
    flagged = (
        project.decided(rows.drop(columns=["status", "loss"]), **params)["decision"] == "fraud"
    )
    is_late = (rows.index < 700) & (rows["status"] == "fraud")
    rows.loc[is_late, "loss"] = None
    cost = np.where(flagged, rows["amount"] / 10 * (rows["status"] == "ok"), rows["loss"].fillna(0))
    summary = monitor(rows, ["key", "status", "loss"])
    total, (rate,) = summary["total"], summary["policies"][0]["outcomes"]
    assert total["payoff"] == pytest.approx(-(cost * rows["n"]).sum())
    assert total["estimated"] == (is_late & ~flagged).sum() > 0 > total["estimated_payoff"]
    assert total["payoff"] + total["estimated_payoff"] - total["expected_payoff"] == pytest.approx(
        total["difference"]
    )
    assert rate["observed"] == pytest.approx(
        np.average(rows["status"] == "fraud", weights=rows["n"])
    )
    with pytest.raises(InputError, match="payoff needs the column 'loss'"):
        monitor(rows)


def test_three_labels_without_payoffs_or_times_are_monitored_by_run(project, months, monitor):
    def graded(rows):
        return rows.assign(
            status=rows["status"].mask(
                rows["other"] + rows["risk"] / 3 < -1 + rows.index % 2, "odd"
            )
        ).drop(columns="at")

    graded(months(1)).to_csv(project.folder / "payments.csv", index=False)
    params = {"data": {"time": None, "positive": None}}
    params["objective"] = {"type": "metric", "metric": "neg_log_loss"}
    project.run("mine", **params)
    both = [graded(months(number)) for number in (2, 3)]
    decided = [project.decided(rows.drop(columns="status"), **params) for rows in both]
    summary = monitor(pd.concat(both), **params)
    own = [decided[1].loc[row, f"probability_{label}"] for row, label in both[1]["status"].items()]
    assert summary["periods"][1]["log_loss"]["observed"] == pytest.approx(-np.log(own).mean())
    assert (summary["total"]["payoff"], len(summary["periods"])) == (None, 2)


def test_a_stored_registry_and_decision_log_of_format_1_open_whole(project, months, monitor):
    shutil.copytree(
        Path(__file__).parents[1] / "stored/deployment_1", project.folder, dirs_exist_ok=True
    )
    rows = pd.read_csv(project.folder / "decided.csv")
    assert monitor(rows)["total"]["payoff"] == pytest.approx(paid(rows, rows).sum())
    listed = project.command("policies").output.splitlines()
    assert [line.split("  ")[-1] for line in listed[1:3]] == ["live", "rolled back"]
    assert project.decided(rows)["decision"].equals(rows["decision"])
