"""Databases and remote file systems hold what a project reads and writes."""

import json
import sqlite3
from contextlib import closing
from itertools import count
from urllib.parse import urlsplit

import fsspec
import pandas as pd
import pytest
import yaml
from fsspec.implementations.memory import MemoryFileSystem
from kedro.io import DatasetError
from kedro_datasets.pandas import SQLQueryDataset, SQLTableDataset

from bottomline import InputError

pytestmark = pytest.mark.slow

FIRST_ID = 2**60 + 1


class Servers(MemoryFileSystem):
    """Like SFTP: the address names a host, which wants a password and notes each access."""

    protocol, accesses = "server", count()

    def __init__(self, host, password=None):
        if password != f"for {host}":
            raise PermissionError(f"That is not the password for {host}.")
        super().__init__()
        self.store, self.pseudo_dirs = FILES.setdefault(host, ({}, [""]))

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(urlsplit(path).path if "://" in path else path)

    @staticmethod
    def _get_kwargs_from_urls(path):
        return {"host": urlsplit(path).hostname}

    def info(self, path, **options):
        return super().info(path, **options) | {"time": next(self.accesses)}


FILES = {}


@pytest.fixture
def new(project, months):
    """New rows for a project that decides by a score, and that has credentials for its stores."""
    fsspec.register_implementation("server", Servers, clobber=True)
    keys = {host: {"password": f"for {host}"} for host in ("one", "two")}
    keys["db"] = {"con": f"sqlite:///{project.folder}/shop.db"}
    (project.folder / "conf/mine/credentials.yml").write_text(yaml.safe_dump(keys))
    project.configure(
        "mine",
        data={"path": "payments.csv", "target": "status", "positive": "fraud", "id": "key"},
        objective={"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"},
        model={"score": "risk"},
    )
    months(1).drop(columns="at").to_csv(project.folder / "payments.csv", index=False)
    yield months(2, 300).drop(columns="at")
    Servers.clear_instance_cache()
    FILES.clear()
    for kind in (SQLQueryDataset, SQLTableDataset):
        while kind.engines:
            kind.engines.popitem()[1].dispose()


def use(project, **entries):
    (project.folder / "conf/mine/catalog.yml").write_text(yaml.safe_dump(entries))


def sql(project, statement, rows=None):
    with closing(sqlite3.connect(project.folder / "shop.db")) as db, db:
        return (
            db.execute(statement) if rows is None else db.executemany(statement, rows)
        ).fetchall()


def test_results_on_two_servers_are_written_read_back_and_repriced(project, new):
    def on(host, name):
        return {"filepath": f"server://{host}/shop/{name}", "credentials": host}

    history = {"history": {"path": "server://two/history", "credentials": "two"}}
    project.edit_catalog(
        policy=on("one", "policy"),
        saved_policy=on("one", "policy"),
        train_rows=on("one", "rows.parquet"),
        test_rows=on("two", "rows.parquet"),
        summary=on("one", "summary.json") | history,
    )
    project.run("mine")
    project.run("mine", ["repricing"], objective={"false_positive": -30})
    for host, folder in [("one", "shop"), ("two", "history")]:
        summary = json.loads(Servers(host, f"for {host}").cat(f"/{folder}/summary.json"))
        assert summary["configuration"]["objective"]["false_positive"] == -30


def test_an_address_names_the_file_that_fsspec_opens(project, new):
    project.run_once("keys")
    memory = fsspec.filesystem("memory")
    for name, size in {
        "/march/in/new[1].csv": 30,
        "/in/new[1].csv": 20,
        "/march/in/new1.csv": 10,
    }.items():
        memory.pipe_file(name, new[:size].to_csv(index=False).encode())
    try:
        project.run("mine", ["scoring"], scoring={"path": "memory://march/in/new[1].csv"})
    finally:
        memory.rm(["/march", "/in"], recursive=True)
    assert len(project.table("decisions.csv")) == 30


def test_long_ids_beside_a_null_stay_exact_from_training_to_monitoring(project, new, months):
    table = pd.concat([months(1), new], ignore_index=True)
    keys = [None if row in (0, 1500) else FIRST_ID + row for row in table.index]
    sql(project, "CREATE TABLE t (key BIGINT, risk REAL, amount REAL, status TEXT)")
    rows = zip(keys, table["risk"], table["amount"], table["status"], strict=True)
    sql(project, "INSERT INTO t VALUES (?, ?, ?, ?)", rows)

    def query(text):
        return {"type": "pandas.SQLQueryDataset", "sql": text, "credentials": "db"}

    use(
        project,
        source_table=query("SELECT * FROM t LIMIT 1500"),
        new_rows=query("SELECT key, risk, amount FROM t LIMIT 300 OFFSET 1500"),
        outcomes=query("SELECT key, status FROM t WHERE key > 0 UNION ALL SELECT NULL, NULL"),
    )
    for pipelines in (None, ["scoring"], ["monitoring"]):
        project.run("mine", pipelines)

    def ids(name):
        return (
            pd.read_csv(project.file(name, "mine"), dtype={"id": "Int64"})["id"].dropna().tolist()
        )

    assert {*ids("ledger.csv")} < {*keys[:1500]}
    assert ids("decisions.csv") == ids("monitoring_ledger.csv") == keys[1501:]


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "pandas.SQLTableDataset", "table_name": "t", "credentials": "db"},
        {"type": "pandas.CSVDataset", "filepath": "new.csv"},
    ],
)
def test_a_table_of_the_catalog_keeps_its_long_ids(entry, project, new):
    project.run_once("keys")
    keys = [None, *range(FIRST_ID, FIRST_ID + 9)]
    rows = new[:10].assign(key=pd.array(keys, "Int64"))[["key", "risk", "amount"]]
    rows.to_csv(project.folder / "new.csv", index=False)
    sql(project, "CREATE TABLE t (key BIGINT, risk REAL, amount REAL)")
    sql(
        project,
        "INSERT INTO t VALUES (?, ?, ?)",
        zip(keys, rows["risk"], rows["amount"], strict=True),
    )
    use(project, new_rows=entry)
    project.run("mine", ["scoring"])
    lines = pd.read_csv(project.file("decisions.csv", "mine"), dtype={"id": "Int64"})
    assert lines["id"][1:].tolist() == keys[1:]


def test_a_query_may_have_a_binary_column(project, new):
    project.run_once("keys")
    text = "SELECT 7 AS key, 0.5 AS risk, 20 AS amount, x'ff00' AS photo"
    use(project, new_rows={"type": "pandas.SQLQueryDataset", "sql": text, "credentials": "db"})
    project.run("mine", ["scoring"])
    assert project.table("decisions.csv")["status"].tolist() == ["decided"]


def test_ids_that_are_already_rounded_are_refused(project, new):
    project.run_once("keys")
    new.assign(key=(FIRST_ID + new.index).astype(float)).to_parquet(project.folder / "new.parquet")
    with pytest.raises(InputError, match="'key' holds long ids as floats"):
        project.run("mine", ["scoring"], scoring={"path": "new.parquet"})


def test_an_outcome_is_not_given_to_an_id_in_other_letters(project, new):
    project.run_once("keys")
    rows = new.assign(key="a" + new["key"])
    project.decided(rows.drop(columns="status"))
    rows.loc[100:, "key"] = rows["key"].str.upper()
    rows.to_csv(project.folder / "late.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "late.csv"})
    assert len(project.table("monitoring_ledger.csv")) == 100


def test_a_table_gets_all_the_decisions_or_none_and_never_a_challenger_s(project, new, monkeypatch):
    project.run_once("keys")
    monkeypatch.setattr("bottomline.data.reading.CELLS_PER_CHUNK", 300)
    columns = "probability, decision, expected_payoff, status, policy"
    sql(project, f'CREATE TABLE decided ("row", id TEXT UNIQUE, {columns})')
    entry = {"type": "pandas.SQLTableDataset", "table_name": "decided", "credentials": "db"}
    use(project, decisions=entry | {"save_args": {"if_exists": "append"}})

    def score(rows, **scoring):
        rows.to_csv(project.folder / "new.csv", index=False)
        project.run("mine", ["scoring"], scoring={"path": "new.csv", **scoring})

    with pytest.raises(DatasetError, match="UNIQUE"):
        score(pd.concat([new, new[-1:]]))
    assert sql(project, "SELECT * FROM decided") == []
    assert not [*project.folder.glob("data/*/mine/decision_log/[!.]*")]
    assert project.registry().live() is None
    score(new)
    project.run("mine", ["repricing"], objective={"false_positive": -30})
    score(new, policy="data/06_models/mine/policy")
    name = project.registry().live().name
    assert sql(project, "SELECT id, policy FROM decided") == [(key, name) for key in new["key"]]


def test_any_other_dataset_gets_every_chunk(project, new, monkeypatch):
    project.run_once("keys")
    monkeypatch.setattr("bottomline.data.reading.CELLS_PER_CHUNK", 300)
    wanted = project.decided(new)
    use(project, decisions={"type": "pandas.CSVDataset", "filepath": "out.csv"})
    project.run("mine", ["scoring"], scoring={"path": "new.csv"})
    pd.testing.assert_frame_equal(pd.read_csv(project.folder / "out.csv"), wanted)


def test_outcomes_find_decisions_that_were_logged_on_another_clock(project, new, months):
    hours = pd.date_range("2025-03-28", periods=300, freq="h", tz="Europe/Berlin")
    rows = new.assign(key="shop", at=hours)
    for zone, part in {"UTC": rows[:150], "Europe/Berlin": rows[150:]}.items():
        table = months(1).assign(at=lambda one, zone=zone: one["at"].dt.tz_localize(zone))
        table.to_parquet(project.folder / "payments.parquet")
        part.drop(columns="status").to_parquet(project.folder / "new.parquet")
        project.run("mine", data={"path": "payments.parquet", "time": "at"})
        project.command("promote", "--force")
        project.run("mine", ["scoring"], scoring={"path": "new.parquet"})
    rows[::2].to_parquet(project.folder / "late.parquet")
    project.run("mine", ["monitoring"], monitoring={"path": "late.parquet"})
    assert project.table("monitoring_ledger.csv")["outcome"].tolist() == [*rows["status"][::2]]
