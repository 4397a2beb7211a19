"""A project whose table is a folder that is too large to hold."""

import json

import fsspec
import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, load_policy
from bottomline.data import reading
from bottomline.data.examples import synthetic_payments

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

ROWS = synthetic_payments(24_000)
DATA = {"path": "parts", "target": "fraud", "id": "payment", "baseline": "amount > 150"}
PLAIN = DATA | {"ignore": ["paid_at", "card", "terminal"]}
SEARCH = {"n_iter": 1, "cv": 3, "n_jobs": 1, "models": ["lightgbm"], "sample_size": 1_500}
COSTS = {"type": "cost_benefit", "true_positive": -3, "false_positive": -3}
COSTS["false_negative"] = "-amount"


def write(project, rows=ROWS, suffix="parquet", data=PLAIN, **sections):
    (folder := project.folder / "parts").mkdir(exist_ok=True)
    for place, start in enumerate(range(0, len(rows), 5_000)):
        part, file = rows[start : start + 5_000], folder / f"part-{place}.{suffix}"
        if suffix == "parquet":
            part.to_parquet(file, index=False)
        else:
            part.to_csv(file, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S")
    project.configure("mine", data=data, objective=COSTS, search=SEARCH, **sections)


def later(project, rows=ROWS):
    sides = json.loads(project.file("split_record.json", "mine").read_text())["sides"]
    return rows[rows["paid_at"] >= pd.Timestamp(sides["start"], unit="s")]


def earned(flags, rows):
    return np.where(flags, -3, -rows["amount"] * rows["fraud"]).sum()


@pytest.mark.parametrize("suffix", ["parquet", "csv.gz"])
def test_from_a_folder_to_exact_figures_and_on_to_scoring(suffix, project, capsys):
    data = DATA | {"time": "paid_at", "entities": ["card", "terminal"], "filter": "amount > 10"}
    kept = ROWS[ROWS["amount"] > 10]
    write(project, suffix=suffix, data=data, split={"gap": "7D"}, report={"segments": "channel"})
    project.run("mine")
    summary, rows = project.summary(), later(project, kept)
    policy = load_policy(project.file("policy", "mine"))
    flags = policy.with_history(kept, kept["fraud"]).predict(rows)
    assert summary["test"]["rows"] == len(rows) == pytest.approx(len(kept) / 4, rel=0.15)
    assert summary["test"]["payoff"] == pytest.approx(earned(flags, rows))
    assert summary["test"]["today"]["gain"] == pytest.approx(
        earned(flags, rows) - earned(rows["amount"] > 150, rows)
    )
    assert (summary["data"]["rows_read"], summary["data"]["rows_kept"]) == (len(ROWS), len(kept))
    assert project.table("ledger.csv")["payoff"].sum() == pytest.approx(earned(flags, rows))
    assert len(pd.read_parquet(project.file("table.parquet", "mine"))) < 6_500
    assert "The rows that each step used" in project.file("report.html", "mine").read_text()
    assert "exact sums over all" in capsys.readouterr().out

    project.command("promote", "--force")
    new = ROWS[-300:].assign(paid_at=ROWS["paid_at"] + pd.Timedelta(days=2), payment=range(300))
    new = new[new["amount"] > 10].drop(columns="fraud")
    true = project.live_policy().with_history(kept, kept["fraud"]).decide(new)
    assert project.decided(new)["probability"].tolist() == pytest.approx(
        true["probability"].tolist()
    )


def test_a_random_split_keeps_groups_apart_and_later_runs_build_on_it(project):
    write(project, data=PLAIN | {"group": "card"}, scoring={"filter": "amount > 20"})
    project.run("mine")
    train, test = (
        pd.read_parquet(project.file(f"{k}_rows.parquet", "mine")) for k in ("train", "test")
    )
    assert {*train["card"]}.isdisjoint(test["card"])
    rows = ROWS[ROWS["card"].isin(test["card"]) & (ROWS["amount"] > 20)]
    assert project.summary()["test"]["rows"] == len(rows)
    project.command("promote", "--force")
    project.run("mine", ["repricing"], objective={"false_positive": -3, "true_positive": -30})
    summary = project.summary()
    flags = load_policy(project.file("policy", "mine")).predict(rows)
    assert summary["test"]["payoff"] == pytest.approx(
        earned(flags, rows) - 27 * flags @ rows["fraud"]
    )
    assert summary["promotion"]["comparison"]["changed_share"] > 0

    ROWS[:10].to_parquet(project.folder / "parts/part-0.parquet")
    with pytest.raises(InputError, match="parts has changed since"):
        project.run("mine", ["evaluation"], objective={"false_positive": -3, "true_positive": -30})


def test_a_daily_budget_holds_on_every_test_row(project, monkeypatch):
    data = DATA | {"time": "paid_at", "ignore": ["card", "terminal"]}
    write(project, data=data, scoring={"budget": 3, "per": "day"}, split={"test_size": 0.4})
    project.run("mine")
    rows = later(project)
    decided = load_policy(project.file("policy", "mine")).decide(rows, budget=3, per="day")
    assert project.summary()["test"]["payoff"] == pytest.approx(earned(decided["decision"], rows))
    monkeypatch.setattr(reading, "MAX_CELLS", 60_000)
    with pytest.raises(InputError, match="A budget is shared out among all the test rows"):
        project.run("mine", ["splitting"])


def test_a_remote_folder_a_cluster_and_a_dask_dataset_give_the_same(project, cluster):
    def figures(**params):
        project.run("mine", **params)
        return project.summary()["test"]

    write(project)
    alone = figures()
    assert alone["sample"]["rows"] < alone["rows"]
    assert figures(search={"scheduler": cluster.scheduler.address}) == alone
    fsspec.filesystem("memory").put(str(project.folder / "parts"), "/large/", recursive=True)
    assert figures(data={"path": "memory://large/parts"}) == alone
    fsspec.filesystem("memory").rm("/large", recursive=True)
    ROWS.to_csv(file := project.folder / "all.csv", index=False)
    entry = f"source_table: {{type: dask.CSVDataset, filepath: '{file}'}}"
    (project.folder / "conf/mine/catalog.yml").write_text(entry)
    assert figures()["payoff"] == alone["payoff"]


def test_a_small_folder_is_as_one_file_and_one_large_file_as_a_folder(project):
    write(project, ROWS[:5_900])
    ROWS[:5_900].to_csv(project.folder / "small.csv", index=False)
    ledgers = []
    for path in ("parts", "small.csv"):
        project.run("mine", data={"path": path})
        ledgers.append(project.table("ledger.csv"))
    pd.testing.assert_frame_equal(*ledgers)
    ROWS.to_csv(project.folder / "large.csv", index=False)
    project.run("mine", data={"path": "large.csv"})
    assert project.summary()["test"]["rows"] == pytest.approx(6_000, rel=0.05)
    project.run("mine", data={"path": "large.csv", "test_path": "small.csv"}, seed=1)
    assert project.summary()["test"]["rows"] == 5_900


@pytest.mark.parametrize("time", [None, "paid_at"])
def test_scoring_counts_no_money_on_rows_that_the_sample_may_have_left_out(time, project, capsys):
    ignored = [one for one in PLAIN["ignore"] if one != time]
    write(project, data=PLAIN | {"time": time, "ignore": ignored}, split={"refit": False})
    project.run("mine")
    project.command("promote", "--force")
    ROWS.to_parquet(file := project.folder / "all.parquet", index=False)
    capsys.readouterr()
    project.run("mine", ["scoring"], scoring={"path": str(file)})
    said, policy = " ".join(capsys.readouterr().out.split()), project.live_policy()
    new = ROWS[:0]
    if time:
        new = ROWS[ROWS[time] > pd.Timestamp(policy.metadata.training.last_time, unit="s")]
        assert f"would have earned {earned(policy.predict(new), new):,.2f}" in said
    assert f"{len(ROWS) - len(new):,} may be training rows" in said
    assert ("would have earned" in said) == bool(time)


@pytest.mark.parametrize(("pilot", "size"), [(500, 1_500), (23_900, 1_500), (500, 10_000)])
def test_a_bad_cell_or_a_damaged_file_is_named_before_the_search(pilot, size, project, monkeypatch):
    monkeypatch.setattr("bottomline.partitions.table.PILOT_ROWS", pilot)
    rows = ROWS.astype({"amount": object})
    rows.loc[15_007, "amount"] = "see note"
    write(project, rows.astype({"amount": str}), "csv")
    with pytest.raises(InputError, match=r"In part-3\.csv: .*'amount'.* row 7 holds 'see note'"):
        project.run("mine", search={"sample_size": size})
    (project.folder / "parts/part-1.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(InputError, match=r"part-1\.parquet cannot be read"):
        project.run("mine")
    assert not [*project.folder.glob("data/06_models/mine/journal/*")]


def test_copies_stay_on_one_side(project):
    rows = pd.concat([ROWS[:8_000]] * 3).sample(frac=1, random_state=0)
    rows = rows.assign(payment=range(len(rows)), noise=rows.index * 0.37 % 1)
    write(project, rows)
    project.run("mine", ["ingestion", "splitting"])
    train, test = (
        pd.read_parquet(project.file(f"{k}_rows.parquet", "mine")) for k in ("train", "test")
    )
    assert {*train["paid_at"] + pd.to_timedelta(train["amount"], "ms")}.isdisjoint(
        test["paid_at"] + pd.to_timedelta(test["amount"], "ms")
    )
