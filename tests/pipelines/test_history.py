"""A project keeps its history from the training table, the scored files and the late outcomes."""

import json

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.data.examples import synthetic_payments

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

TABLE = synthetic_payments(12_000, days=90)
DAYS = (TABLE["paid_at"] - pd.Timestamp("2026-01-01")).dt.days


def days(start, end):
    return TABLE[(start <= DAYS) & (end > DAYS)]


@pytest.fixture
def cards(project):
    days(0, 70).to_csv(project.folder / "payments.csv", index=False)
    data = {"path": "payments.csv", "target": "fraud", "id": "payment", "time": "paid_at"}
    project.configure(
        "mine",
        data=data | {"entities": ["card", "terminal"]},
        objective={"type": "cost_benefit", "false_positive": -10, "false_negative": "-amount"},
        split={"gap": "3D"},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]},
    )
    project.run("mine")
    assert project.command("promote", "--force").exit_code == 0
    return project


def scored(project, rows, **scoring):
    return project.decided(rows.drop(columns="fraud"), scoring=scoring)["probability"]


def assert_as_with_the_whole_past(project, rows, probability):
    expected = project.live_policy().decide(rows, history=(TABLE, TABLE["fraud"]))
    np.testing.assert_allclose(probability, expected["probability"], rtol=1e-12)


def test_the_cycle_needs_no_extra_step_and_no_row_counts_twice(cards):
    first, second = days(70, 73).sample(frac=1, random_state=0), days(73, 76)
    for rows in (first, first, days(68, 72)):
        assert_as_with_the_whole_past(cards, rows, scored(cards, rows))
    with pytest.raises(UserWarning, match="no outcome after 2026-03-11"):
        scored(cards, second, log=False)
    first[["payment", "fraud"]].to_csv(cards.folder / "outcomes.csv", index=False)
    for _ in range(2):
        cards.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv", "repeats": "first"})
    assert len([*cards.file("decision_log", "mine").glob("*.outcomes-*")]) == 1
    assert_as_with_the_whole_past(cards, second, scored(cards, second))


def test_a_corrected_file_replaces_the_wrong_one_and_keeps_its_outcomes(cards):
    first, second = days(70, 73), days(73, 76)
    scored(cards, first.assign(amount=first["amount"] * 2))
    first[["payment", "fraud"]].to_csv(cards.folder / "outcomes.csv", index=False)
    cards.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    scored(cards, first)
    assert_as_with_the_whole_past(cards, second, scored(cards, second, log=False))
    scored(cards, first.assign(amount=first["amount"] * 2))
    days(0, 73).assign(fraud=TABLE["fraud"].where(DAYS < 70, 0)).to_csv(
        cards.folder / "payments.csv", index=False
    )
    cards.run("mine")
    assert cards.command("promote", "--force").exit_code == 0
    assert_as_with_the_whole_past(cards, second, scored(cards, second))


def test_skipped_days_stop_scoring_until_a_training_table_has_them(cards):
    with pytest.raises(InputError, match=r"no row between 2026-03-11.*`scoring\.max_pause`"):
        scored(cards, days(85, 87))
    assert len(scored(cards, days(85, 87), max_pause=30, log=False)) == len(days(85, 87))
    days(0, 85).to_csv(cards.folder / "payments.csv", index=False)
    cards.run("mine")
    assert cards.summary()["promotion"]["comparison"]["rows"] == len(days(70, 85))
    assert_as_with_the_whole_past(cards, days(85, 87), scored(cards, days(85, 87)))


def test_files_of_a_folder_see_each_other_and_a_row_without_a_time_gets_a_status(cards, cluster):
    (folder := cards.folder / "new").mkdir()
    later, earlier = days(71, 73), days(70, 71)
    later.drop(columns="fraud").to_parquet(folder / "a.parquet")
    timeless = earlier[:1].assign(paid_at=pd.NaT, payment="odd")
    pd.concat([earlier, timeless]).drop(columns="fraud").to_csv(folder / "b.csv", index=False)
    scoring = {"path": "new", "budget": 5, "scheduler": cluster.scheduler.address}
    cards.run("mine", ["scoring"], scoring=scoring)
    decided = cards.table("decisions.csv")
    assert decided["status"].iloc[-1] == "error: paid_at is empty"
    assert_as_with_the_whole_past(cards, pd.concat([later, earlier]), decided["probability"][:-1])


def test_a_mistyped_year_fails_its_own_row_and_a_new_card_is_marked(cards):
    rows = days(70, 72).reset_index(drop=True)
    rows.loc[3, "paid_at"], rows.loc[5, "card"] = pd.Timestamp("2062-03-12"), "never seen"
    decided = cards.decided(rows.drop(columns="fraud"))
    assert decided.index[decided["status"] != "decided"].tolist() == [3]
    assert decided["history"][5] == "none for this card"
    (stored,) = cards.file("decision_log", "mine").glob("*.history.parquet")
    assert pd.read_parquet(stored)["payment"].tolist() == rows["payment"].drop(3).tolist()


def test_a_file_s_offsets_set_the_clock_for_the_policy_and_its_history(cards):
    def in_zone(rows, zone):
        times = rows["paid_at"].dt.tz_localize("Asia/Tokyo").dt.tz_convert(zone)
        return rows.assign(paid_at=times)

    rows = days(70, 72)
    plain = scored(cards, rows, log=False)
    in_zone(days(0, 70), "Asia/Tokyo").to_csv(cards.folder / "payments.csv", index=False)
    cards.run("mine")
    assert cards.command("promote", "--force").exit_code == 0
    for zone in ("Asia/Tokyo", "UTC"):
        assert scored(cards, in_zone(rows, zone)).equals(plain)


@pytest.mark.filterwarnings("ignore:The history has no outcome")
@pytest.mark.parametrize("factor", [1, 5])
def test_features_that_lacked_overdue_outcomes_are_no_reason_to_retrain(cards, capsys, factor):
    rows = days(70, 90).eval(f"amount = amount * {factor}")
    scored(cards, rows)
    rows[["payment", "fraud"]].to_csv(cards.folder / "outcomes.csv", index=False)
    cards.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    summary = json.loads(cards.file("monitoring_summary.json", "mine").read_text())
    moved = [one["column"] for one in summary["policies"][0]["drift"] if one["drifted"]]
    assert any("known outcomes" in name for name in moved)
    findings = summary["retraining"]["findings"]
    named = [name for one in findings for name in one.get("columns", ())]
    assert not any("known outcomes" in name for name in named)
    assert ("amount" in named) == (factor != 1)
    assert "lacked outcomes that were due" in capsys.readouterr().out
