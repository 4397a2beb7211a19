"""Decisions go to a SQL table once, on SQLite and on a PostgreSQL server that the tests start."""

import os
import shutil
import socket
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Barrier
from uuid import uuid4

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
import yaml
from kedro.io import DatasetError

from bottomline import InputError
from bottomline.data.frames import TEXT
from bottomline.data.locations import Location
from bottomline.deploy.batch import BatchStart
from bottomline.deploy.decision_log import DecisionLog
from bottomline.pipelines.datasets import DecisionsDataset
from bottomline.pipelines.decision_table import DecisionTable

pytestmark = pytest.mark.slow

PASSWORD = "never-printed"
IDS = ["007", str(2**70), "private"]


@pytest.fixture(scope="session")
def postgresql():
    """The address of a server on loopback, without a database's name."""
    pytest.importorskip("psycopg")
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=0
    )
    if not found:
        pytest.skip("PostgreSQL is not installed.")
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # It refuses root.
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with TemporaryDirectory() as folder:  # Another user cannot enter pytest's folders.

        def run(program, *arguments):
            command = [Path(found).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True)

        (secret := Path(folder, "password")).write_text(PASSWORD)
        for path in (folder, secret) if user else ():
            shutil.chown(path, user)
        login = "--username=owner", "--auth=scram-sha-256", "--pwfile=password"
        run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -c unix_socket_directories= -c fsync=off"
        run("pg_ctl", "start", "--wait", "--log=log", "-o", options)
        try:
            yield f"postgresql+psycopg://owner:{PASSWORD}@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "--wait", "--mode=immediate")


class Database:
    def __init__(self, con):
        self.con, self.is_sqlite = con, con.startswith("sqlite")

    def __call__(self, statement):
        engine = sa.create_engine(self.con, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
        with engine.connect() as connection:
            result = connection.exec_driver_sql(
                statement, execution_options={"no_parameters": True}
            )
            return result.all() if result.returns_rows else None

    def columns(self, table="t"):
        engine = sa.create_engine(self.con, poolclass=sa.NullPool)
        inspector = sa.inspect(engine)
        found = inspector.get_columns(table) if inspector.has_table(table) else []
        return {one["name"]: one["type"].python_type for one in found}

    def entry(self, name="t", **save_args):
        entry = {"type": "pandas.SQLTableDataset", "table_name": name, "save_args": save_args}
        return entry | {"credentials": {"con": self.con}}

    def write(self, run, *chunks, input="monday", log=None, **options):
        table = DecisionTable(self.entry(**options))
        for chunk in chunks or [lines()]:
            table.add(chunk)
        with table.writing(run, input, log) as written:
            return written["run"]

    def runs(self):
        return dict(self("SELECT run, count(*) FROM t GROUP BY run"))


def database(kind, request, tmp_path):
    if kind == "sqlite":
        return Database(f"sqlite:///{tmp_path}/shop.db")
    server, name = request.getfixturevalue("postgresql"), f"shop_{uuid4().hex}"
    Database(f"{server}/postgres")(f"CREATE DATABASE {name}")
    return Database(f"{server}/{name}")


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    return database(request.param, request, tmp_path)


def lines(ids=IDS, **columns):
    usual = {"row": range(len(ids)), "id": pd.array(ids, TEXT), "probability": 0.25}
    return pd.DataFrame(usual | {"decision": "pass", "policy": "first"} | columns)


def refusal(write):
    """Return the message, once it is clear that no traceback would show a row or the password."""
    with pytest.raises(InputError) as caught:
        write()
    printed = "".join(traceback.format_exception(caught.value, limit=0))
    assert "private" not in printed
    assert PASSWORD not in printed
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_a_retry_adds_nothing_and_another_input_is_appended(db):
    assert db.write("1") == "1"
    assert db.write("2", input="tuesday") == "2"
    assert db.write("3", lines()[:1], lines(probability=0.25 + 1e-12)[1:]) == "1"
    assert db("SELECT run, id, policy FROM t") == [(n, id, "first") for n in "12" for id in IDS]


@pytest.mark.parametrize("change", [{"policy": "new"}, {"decision": "flag"}, {"reason_1": "high"}])
def test_other_decisions_for_an_input_are_added_and_so_is_a_return_to_the_first(db, change):
    for run, rows in zip("1234", [lines(), lines(**change), lines(**change), lines()], strict=True):
        db.write(run, rows)
    assert db.runs() == {"1": 3, "2": 3, "4": 3}


def test_another_quantity_is_another_decision(db):
    db.write("1", lines(decision=2.5))
    assert db.write("2", lines(decision=2.75)) == "2"


def test_a_retry_takes_over_the_rows_of_a_run_that_the_log_lacks(db, tmp_path):
    log = DecisionLog(Location.local(tmp_path))
    db.write("1", log=log)
    assert db.write("2", log=log) == "1"
    for run in "34":
        (tmp_path / f"{run}.json").touch()
        assert db.write(run, log=log) == "3"
    assert db.runs() == {"3": 3}


@pytest.mark.parametrize("if_exists", ["append", "replace", "delete_rows"])
def test_a_failure_before_the_commit_changes_neither_rows_nor_columns(db, if_exists):
    def fail():
        table = DecisionTable(db.entry(if_exists=if_exists))
        table.add(lines(reason_1="high"))
        with pytest.raises(OSError, match="full"), table.writing("2", "tuesday", None):
            raise OSError("full")

    fail()
    assert db.columns() == {}
    db.write("1")
    fail()
    assert db.runs() == {"1": 3}
    assert "reason_1" not in db.columns()


def test_a_row_that_is_refused_undoes_the_earlier_inserts_and_is_not_printed(db):
    db("CREATE TABLE t (id TEXT UNIQUE, decision TEXT)")
    assert "unique" in refusal(lambda: db.write("1", lines(), lines()[2:], chunksize=1)).lower()
    assert db("SELECT * FROM t") == []


def test_runs_at_once_write_each_input_once(db):
    together = Barrier(4)

    def write(run):
        table = DecisionTable(db.entry(chunksize=10))
        table.add(lines([*map(str, range(500))]))
        together.wait(30)
        with table.writing(str(run), f"day {run % 2}", None) as written:
            return written["run"]

    with ThreadPoolExecutor(4) as pool:
        runs = [*pool.map(write, range(4))]
    assert runs[:2] == runs[2:]
    assert db.runs() == dict.fromkeys(runs, 500)


def test_if_exists(db):
    db.write("1", if_exists="fail")
    assert db.write("2", if_exists="fail") == "1"
    assert "already exists" in refusal(lambda: db.write("3", input="other", if_exists="fail"))
    db("ALTER TABLE t ADD note TEXT")
    db.write("4", input="other", if_exists="delete_rows")
    assert (db.runs(), "note" in db.columns()) == ({"4": 3}, True)
    db.write("5", if_exists="replace")
    assert (db.runs(), "note" in db.columns()) == ({"5": 3}, False)


def test_a_table_of_an_earlier_release_keeps_its_rows_and_gets_the_columns(db):
    lines().to_sql("t", sa.create_engine(db.con, poolclass=sa.NullPool), index=False)
    for run in "12":
        db.write(run, lines(explored=True, propensity_pass=0.5))
    found = db("SELECT run, explored, propensity_pass FROM t")
    assert found == [(None, None, None)] * 3 + [("1", True, 0.5)] * 3


def test_a_table_can_be_renamed_to_start_a_new_one(db):
    db.write("1")
    db("ALTER TABLE t RENAME TO archive")
    assert db.write("2") == "2"


def test_a_table_of_other_data_is_left_alone(db):
    db("CREATE TABLE t (id TEXT)")
    assert "no column 'decision'" in refusal(lambda: db.write("1"))
    assert [*db.columns()] == ["id"]


def test_columns_that_cannot_be_added_are_named(db):
    db("CREATE VIEW t AS SELECT 1 AS row, '' AS id, 0.5 AS probability, '' AS decision")
    assert "lacks 'policy', 'run', 'input', 'digest'" in refusal(lambda: db.write("1"))


@pytest.mark.parametrize(
    ("column", "id"),
    [
        ("id BIGINT", "007"),
        ("id BIGINT", "private"),
        ("id FLOAT", str(2**60 + 1)),
        ("probability INTEGER", "7"),
    ],
)
def test_a_type_that_would_change_a_value_is_refused(db, column, id):
    db(f"CREATE TABLE t ({column}, decision TEXT)")
    assert "would change" in refusal(lambda: db.write("1", lines(["1"]), lines([id])))
    assert db("SELECT * FROM t") == []


def test_a_user_s_own_types_get_the_values_that_fit(db):
    db("CREATE TABLE t (id BIGINT, probability NUMERIC, decision VARCHAR(9), n TEXT DEFAULT 'a')")
    db.write("1", lines([str(2**60 + 1), None]))
    assert db("SELECT id, probability, n FROM t") == [(2**60 + 1, 0.25, "a"), (None, 0.25, "a")]


@pytest.mark.parametrize("size", [0, 1])
def test_types_do_not_depend_on_the_first_chunk_s_cells(db, size):
    def chunk(id, probability, decision, explored, reason):
        typed = {"decision": pd.array([decision], "Int64"), "probability": probability}
        typed |= {
            "explored": pd.array([explored], "boolean"),
            "reason_1": np.array([reason], object),
        }
        return lines([id], **typed).assign(id=pd.array([id], "UInt64"))

    db.write(
        "1", chunk(None, np.nan, None, None, None)[:size], chunk(2**63, 0.1, 2**60 + 1, True, "01")
    )
    types = {"id": str, "probability": float, "decision": int, "explored": bool, "reason_1": str}
    assert db.columns().items() >= types.items()
    wanted = [(None,) * 5] * size + [(str(2**63), 0.1, 2**60 + 1, True, "01")]
    assert db(f"SELECT {', '.join(types)} FROM t") == wanted


@pytest.mark.parametrize("name", ['a"; DROP TABLE t; --', "5% :x ? %s %(run)s", "é.'b'\\ [c]"])
def test_names_and_values_stay_text(db, name):
    db.write("1")
    db.write("1", name=name)
    columns = {f"propensity_{one}": 0.5 for one in (name, "a b", "a_b", "ü" * 40)}
    for run in "23":
        db.write(run, lines(decision=name, **columns), name=name)
    quoted = name.replace('"', '""')
    found = db(f'SELECT decision, "propensity_{quoted}" FROM "{quoted}" WHERE run > \'1\'')
    assert found == [(name, 0.5)] * 3
    assert db.runs() == {"1": 3}


def test_columns_that_the_database_takes_for_one_are_refused(db):
    first, second = ("p" * 70 + one for one in "aA")
    db.write("1", lines(**{first: 0.5}))
    assert "apart" in refusal(lambda: db.write("2", lines(**{first: 0.5, second: 0.25})))


def test_a_schema(db):
    assert "absent" in refusal(lambda: db.write("1", schema="absent"))
    schema = "main" if db.is_sqlite else "Risk team"
    if not db.is_sqlite:
        db(f'CREATE SCHEMA "{schema}"')
        db.write("0")
    for run, rows in zip("123", [lines(), lines(), lines(reason_1="high")], strict=True):
        db.write(run, rows, schema=schema)
    assert db(f'SELECT run FROM "{schema}".t') == [("1",)] * 3 + [("3",)] * 3


def test_postgresql_s_errors_show_neither_a_value_nor_the_password(request, tmp_path):
    db = database("postgresql", request, tmp_path)
    db("CREATE TABLE t (id UUID, decision TEXT)")
    assert "uuid" in refusal(lambda: db.write("1", lines(["private"])))
    wrong = Database(db.con.replace(PASSWORD, "private"))
    assert "authentication failed" in refusal(lambda: wrong.write("1"))


@pytest.mark.parametrize(
    ("con", "save_args", "message"),
    [
        ("sqlite://", {"if_exists": "apend"}, "Did you mean 'append'"),
        ("sqlite://", {"shema": "main"}, "Did you mean 'schema'"),
        (f"owner:{PASSWORD}", {}, "not a database's address"),
        (f"postgresql://owner:{PASSWORD}/shop", {}, "not a database's address"),
        (f"postgresql://owner:a@{PASSWORD}@127.0.0.1/shop", {}, "%40"),
        (f"absent://owner:{PASSWORD}@127.0.0.1/shop", {}, "no driver for absent"),
    ],
)
def test_a_mistake_in_the_entry_is_named(con, save_args, message):
    assert message in refusal(lambda: DecisionTable(Database(con).entry(**save_args)))


def test_a_dataset_forgets_the_chunks_of_a_batch_that_failed(db, tmp_path):
    dataset = DecisionsDataset(f"{tmp_path}/figures.json", dataset=db.entry())
    start = BatchStart(False, lambda: None)
    for one in (start, lines(), start, lines(), {"run": "2", "input": "monday"}):
        dataset.save(one)
    assert db.runs() == {"2": 3}
    assert dataset.load()["table"] == {"name": "t", "run": "2"}


WITHOUT_SQLALCHEMY = """
import sys

for name in [*sys.modules]:
    if name.startswith(("bottomline.pipelines", "kedro_datasets", "sqlalchemy")):
        del sys.modules[name]
sys.modules["sqlalchemy"] = None
import bottomline.pipelines.hooks

bottomline.pipelines.datasets.DecisionsDataset("figures.json")
"""


def test_the_pipelines_import_without_sqlalchemy(project):
    done = project.python("-c", WITHOUT_SQLALCHEMY)
    assert done.returncode == 0, done.stdout


def scoring_into(db, project, months):
    project.configure(
        "mine",
        data={"path": "payments.csv", "target": "status", "positive": "fraud", "id": "key"},
        objective={"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"},
        model={"score": "risk"},
        scoring={"path": "new.csv"},
    )
    months(1).drop(columns="at").to_csv(project.folder / "payments.csv", index=False)
    months(2, 300).drop(columns=["at", "status"]).to_csv(project.folder / "new.csv", index=False)
    project.run_once("decision table")
    entry = {"type": "pandas.SQLTableDataset", "table_name": "t", "credentials": "db"}
    files = {"catalog": {"decisions": entry}, "credentials": {"db": {"con": db.con}}}
    for name, contents in files.items():
        (project.folder / f"conf/mine/{name}.yml").write_text(yaml.safe_dump(contents))


def logged(project):
    return sorted(one.stem for one in project.folder.glob("data/*/mine/decision_log/[!.]*.json"))


KILLED_AFTER_THE_COMMIT = """
import os, sqlalchemy
from kedro.framework.cli import main

sqlalchemy.Engine.dispose = lambda self: os.kill(os.getpid(), 9)
os.sys.argv = ["kedro", "run", "--env=mine", "--pipelines=scoring"]
main()
"""


def test_a_retry_after_a_kill_finds_the_rows_under_a_logged_run(db, project, months, capsys):
    scoring_into(db, project, months)
    assert project.python("-c", KILLED_AFTER_THE_COMMIT).returncode != 0
    (killed,) = logged(project)
    assert db.runs() == {killed: 300}
    project.run("mine", ["scoring"])
    assert db.runs() == {killed: 300}
    assert db("SELECT DISTINCT policy FROM t") == [(project.registry().live().name,)]
    assert f"as the run {killed}. It already had them" in capsys.readouterr().out


def test_only_a_live_policy_writes_and_a_failure_after_the_commit_is_repaired(
    project, months, monkeypatch, request, tmp_path
):
    db = database("sqlite", request, tmp_path)
    scoring_into(db, project, months)
    project.run("mine", ["scoring"], scoring={"policy": "data/06_models/mine/policy"})
    assert db.columns() == {}
    assert len(project.table("shadow_decisions.csv")) == 300
    with monkeypatch.context() as patch:
        patch.setattr(sa.Engine, "dispose", lambda _: 1 / 0)
        patch.setattr(sa, "create_engine", partial(sa.create_engine, poolclass=sa.NullPool))
        with pytest.raises(DatasetError, match="division"):
            project.run("mine", ["scoring"])
    project.run("mine", ["scoring"])
    assert db.runs() == {logged(project)[-1]: 300}
