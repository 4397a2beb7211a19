"""A project keeps its history from the training table, the scored files and the late outcomes."""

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
    project.run_once("cards and terminals")
    assert project.command("promote", "--force").exit_code == 0
    return project


def scored(project, rows, **scoring):
    return project.decided(rows.drop(columns="fraud"), scoring=scoring)["probability"]


def assert_as_with_the_whole_past(project, rows, probability):
    expected = project.live_policy().decide(rows, history=(TABLE, TABLE["fraud"]))
    np.testing.assert_allclose(probability, expected["probability"], rtol=1e-12)


def test_the_cycle_needs_no_extra_step(cards):
    first, second, later = days(70, 73), days(73, 76), days(85, 87)
    assert_as_with_the_whole_past(cards, first, scored(cards, first))
    first[["payment", "fraud"]].to_csv(cards.folder / "outcomes.csv", index=False)
    cards.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    assert_as_with_the_whole_past(cards, second, scored(cards, second, log=False))

    with pytest.raises(InputError, match=r"no row between 2026-03-14.*`scoring\.max_pause`"):
        scored(cards, later)
    assert len(scored(cards, later, max_pause=30, log=False)) == len(later)
    days(0, 85).to_csv(cards.folder / "payments.csv", index=False)
    cards.run("mine")
    assert cards.summary()["promotion"]["comparison"]["rows"] == len(days(70, 85))
    assert_as_with_the_whole_past(cards, later, scored(cards, later))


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
