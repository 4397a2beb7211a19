"""A folder of files, Parquet, threads and a cluster all give one process's decisions."""

import json
import os
import signal

import pandas as pd
import pytest

from bottomline import InputError
from bottomline.data import reading
from bottomline.deploy import batch
from bottomline.deploy.totals import BatchTotals

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


@pytest.fixture
def rows(project, months, monkeypatch):
    """The rows of a folder of CSV and Parquet files, of which one row cannot be decided."""
    project.run_once("months")
    project.command("promote")
    monkeypatch.setattr(reading, "CELLS_PER_CHUNK", 500)
    rows = months(2, 2400).drop(columns="status").round({"risk": 1, "other": 0, "amount": -1})
    rows.loc[1000, "amount"] = None
    (folder := project.folder / "new").mkdir()
    (folder / "_SUCCESS").touch()
    for number, start in enumerate(range(0, 2400, 200)):
        part, file = rows[start : start + 200], folder / f"part-{number:02}"
        if number % 2:
            part.to_parquet(file.with_suffix(".parquet"), index=False)
        else:
            part[part.columns[::-1]].to_csv(file.with_suffix(".csv"), index=False)
    return rows


def scored(project, **scoring):
    project.run("mine", ["scoring"], scoring={"path": "new", **scoring})
    figures = json.loads(project.file("monitoring.json", "mine").read_text()) | {"run": None}
    del figures["scored_before"]
    figures["expected_payoff"] = round(figures["expected_payoff"], 6)
    log = pd.read_parquet(max(project.file("decision_log", "mine").glob("*.parquet")))
    return project.file("decisions.csv", "mine").read_text(), figures, log.to_csv()


@pytest.mark.parametrize("options", [{}, {"budget": 77, "reasons": 1}])
def test_a_folder_is_one_batch_whatever_the_threads_and_the_format(options, project, rows):
    assert scored(project, n_jobs=2, **options) == scored(project, n_jobs=1, **options)
    decided = project.table("decisions.csv")
    wanted = project.live_policy().decide(rows.drop(1000), **options)
    pd.testing.assert_frame_equal(decided.drop(1000)[[*wanted]], wanted, check_dtype=False)
    assert decided.loc[1000, ["file", "row", "status"]].tolist() == [
        "part-05.parquet",
        0,
        "error: amount is empty",
    ]
    project.run("mine", ["scoring"], scoring={"path": "new", "format": "parquet", **options})
    stored = pd.read_parquet(project.file("decisions.parquet", "mine"))
    stored = stored.astype({"id": int}).mask(stored.isna())  # pandas 2 reads missing text as None.
    pd.testing.assert_frame_equal(stored, decided, check_dtype=False)
    assert not [*project.folder.glob("data/07*/mine/decisions.csv")]


def test_parquet_ids_keep_their_type_in_parquet(project, rows):
    ids = pd.array([2**60 + 1, None, 3], dtype="Int64")
    rows[:3].assign(key=ids).to_parquet(project.folder / "one.parquet")
    project.run("mine", ["scoring"], scoring={"path": "one.parquet", "format": "parquet"})
    stored = pd.read_parquet(
        project.file("decisions.parquet", "mine"), dtype_backend="numpy_nullable"
    )
    assert stored["id"].array.equals(ids)


@pytest.mark.parametrize("options", [{}, {"budget": 77}])
def test_a_cluster_gives_the_same_though_a_worker_is_killed(
    options, project, rows, cluster, monkeypatch
):
    here, add = scored(project, n_jobs=1, **options), BatchTotals.add
    victims = [min(cluster.run(os.getpid).values())]

    def killing(totals, chunk):
        if chunk.table == 3 and victims:
            os.kill(victims.pop(), signal.SIGKILL)
        add(totals, chunk)

    monkeypatch.setattr(BatchTotals, "add", killing)
    # The Parquet files are sent whole, and the larger CSV files in chunks.
    sizes = sorted(file.stat().st_size for file in (project.folder / "new").iterdir())
    monkeypatch.setattr(batch, "MAX_BYTES_SENT_WHOLE", sizes[6])
    assert scored(project, scheduler=cluster.scheduler.address, **options) == here
    assert victims == []
    assert any(event["action"] == "remove-worker" for _, event in cluster.get_events("all"))


def test_a_bad_file_is_named_and_the_last_decisions_stay(project, rows, cluster):
    before = scored(project)
    rows[:200].drop(columns="risk").to_csv(project.folder / "new/part-04.csv", index=False)
    for scheduler in (None, cluster.scheduler.address):
        with pytest.raises(InputError, match=r"In part-04\.csv: .* 'risk'"):
            scored(project, scheduler=scheduler)
    (project.folder / "new/month=2").mkdir()
    with pytest.raises(InputError, match="holds the folder month=2"):
        scored(project)
    assert project.file("decisions.csv", "mine").read_text() == before[0]
    assert len([*project.file("decision_log", "mine").glob("[!.]*")]) == 2
