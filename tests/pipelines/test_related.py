"""Related tables in a project: training, scoring, monitoring and the service."""

import json
import sqlite3
from contextlib import chdir, closing

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner
from kedro.framework.hooks.manager import _NullPluginManager
from kedro.framework.project import pipelines

from bottomline import InputError
from bottomline.command import main
from bottomline.data.examples import synthetic_shop
from bottomline.features.related import large
from bottomline.pipelines import create_pipelines
from bottomline.pipelines.project import open_project
from bottomline.pipelines.scoring.runs import log_served
from bottomline.pipelines.serving import worker_for
from bottomline.service.openapi import description
from bottomline.starter.related import Sample, propose_related

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

TABLES = synthetic_shop(900)
ROWS = TABLES.pop("months").rename_axis("key").reset_index()
NEW = ROWS[ROWS["month"] == "2026-05-01"].reset_index(drop=True)
TIMES = {"orders": "placed_at", "tickets": "opened_at", "newsletters": "sent_at"}
RELATED = {
    "members": {"path": "members.parquet", "on": "member"},
    "orders": {"path": "orders", "on": "member", "time": "placed_at", "delay": "1D"},
    "products": {"path": "products.csv", "on": "product", "parent": "orders"},
    "tickets": {"on": "member", "time": "opened_at"},
    "newsletters": {"path": "newsletters.csv", "on": "member", "time": "sent_at"},
}
also_in_partitions = pytest.mark.parametrize("shop", [large.MAX_CELLS_HELD, 1_000], indirect=True)


def export(folder, until):
    """Write the tables as they stood on a day. The orders are two files, which overlap."""
    known = {name: TABLES[name][TABLES[name][time] < until] for name, time in TIMES.items()}
    (folder / "orders").mkdir(exist_ok=True)
    for name, rows in {"first": known["orders"][:9_000], "then": known["orders"][8_000:]}.items():
        options = {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"}
        rows.to_csv(folder / f"orders/{name}.csv", index=False, **options)
    TABLES["members"].to_parquet(folder / "members.parquet")
    TABLES["products"].to_csv(folder / "products.csv", index=False)
    known["newsletters"].to_csv(folder / "newsletters.csv", index=False)
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        known["tickets"].to_sql("tickets", database, index=False, if_exists="replace")


@pytest.fixture
def shop(project, request, monkeypatch):
    cells = getattr(request, "param", large.MAX_CELLS_HELD)
    monkeypatch.setattr(large, "MAX_CELLS_HELD", cells)
    export(project.folder, "2026-04-01")
    ROWS[ROWS["month"] < "2026-04-01"].to_csv(project.folder / "months.csv", index=False)
    data = {"path": "months.csv", "target": "cancelled", "id": "key", "time": "month"}
    project.configure(
        "mine",
        data=data | {"related": RELATED},
        objective={
            "type": "cost_benefit",
            "true_positive": "0.4 * value - 6",
            "false_positive": -6,
        },
        split={"gap": "28D"},
        search={"n_iter": 1, "cv": 3, "n_jobs": 1, "models": ["lightgbm"]},
    )
    address = {"con": f"sqlite:///{project.folder}/shop.db"}
    (project.folder / "conf/mine/credentials.yml").write_text(yaml.safe_dump({"db": address}))
    query = {"type": "pandas.SQLQueryDataset", "sql": "SELECT * FROM tickets", "credentials": "db"}
    project.edit_catalog(tickets=query)
    project.run_once(f"related tables of {cells} cells")
    assert project.command("promote", "--force").exit_code == 0
    return project


def earned(decisions):
    return (decisions * (0.4 * NEW["value"] * NEW["cancelled"] - 6)).sum()


@also_in_partitions
def test_files_a_folder_and_a_query_are_learned_from_scored_and_monitored(shop):
    adds = {one["table"]: one for one in shop.summary()["test"]["related"]}
    assert adds.keys() == RELATED.keys()
    assert adds["tickets"]["gain"] > 0 == adds["newsletters"]["gain"]
    assert "What each related table adds" in shop.file("report.html", "mine").read_text()
    with pytest.raises(InputError, match=r"'orders' is stale.*`scoring.max_pause`"):
        shop.decided(NEW.drop(columns="cancelled"))
    export(shop.folder, "2026-05-01")
    (shop.folder / "newsletters.csv").unlink()
    decided = shop.decided(NEW.drop(columns="cancelled"), scoring={"budget": 40, "reasons": 1})
    expected = shop.live_policy().decide(NEW, tables=TABLES, budget=40, reasons=1)
    assert decided["probability"].tolist() == pytest.approx(expected["probability"].tolist())
    for name in ("decision", "reason_1"):
        assert decided[name].fillna("").tolist() == expected[name].fillna("").tolist()
    NEW[["key", "cancelled"]].to_csv(shop.folder / "outcomes.csv", index=False)
    shop.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    assert shop.table("monitoring_ledger.csv")["payoff"].sum() == pytest.approx(
        earned(decided["decision"])
    )


def test_the_live_policy_is_compared_on_the_stored_tables_after_repricing(shop):
    (shop.folder / "products.csv").unlink()
    shop.run("mine", ["repricing"], objective={"false_positive": -3})
    assert shop.summary()["promotion"]["comparison"]
    shop.run("mine", options={"from_nodes": ["search_for_policy"]})
    with pytest.raises(InputError, match=r"`data.related` is .* Run again from the ingestion"):
        shop.run("mine", ["search"], data={"related": {"orders": {"delay": "3D"}}})


def test_a_table_that_the_live_policy_reads_cannot_be_dropped(shop):
    file = shop.folder / "conf/mine/parameters.yml"
    parameters = yaml.safe_load(file.read_text())
    del parameters["data"]["related"]["tickets"]
    file.write_text(yaml.safe_dump(parameters))
    with pytest.raises(InputError, match="reads the related table 'tickets', which is missing"):
        shop.decided(NEW)


def test_each_table_is_an_input_of_the_pipelines_even_without_hooks(project):
    with project.session("shop") as session:
        session._hook_manager = _NullPluginManager()  # As in Kedro-Viz.
        catalog = session.load_context().catalog
        assert {*TABLES} <= pipelines["__default__"].inputs() & pipelines["scoring"].inputs()
        assert all(name in catalog for name in TABLES)
    with project.session("mine") as session:
        session.load_context()
        assert pipelines["__default__"].inputs().isdisjoint(TABLES)
    own = create_pipelines(namespace="churn", related=["orders"])
    assert "orders" in own["churn"].inputs() & own["churn.scoring"].inputs()


@pytest.mark.parametrize(
    ("related", "message"),
    [
        (
            {"orders": {"on": "shop"}},
            "'orders' is missing. Name its file in `data.related.orders.path`",
        ),
        ({"table": {"on": "shop", "path": "a.csv"}}, "cannot be called 'table'"),
        ({"a/b": {"on": "shop", "path": "a.csv"}}, "cannot be called 'a/b'"),
        ({"shops": {"on": "shop", "path": "a.csv"}}, "In the table 'shops': There is no file"),
        ({"shops": {"on": "shop", "path": "a.csv", "tim": "at"}}, "Did you mean 'time'"),
    ],
)
def test_a_wrong_declaration_names_its_key(project, related, message):
    with pytest.raises(InputError, match=message):
        project.run("mine", data={"related": related})


def as_json(table):
    return json.loads(table.to_json(orient="records", date_format="iso"))


def probabilities(worker, rows):
    answers = worker.decide([[row] for row in as_json(rows.drop(columns="cancelled"))])
    return [json.loads(answer)["probability"] for (answer,) in answers]


@also_in_partitions
def test_posted_rows_reach_every_worker_and_scoring_and_count_once(shop):
    expected = shop.live_policy().predict_proba(NEW, tables=TABLES)[:, 1].tolist()
    with chdir(shop.folder), open_project("mine", "", None, None) as opened:
        with closing(worker_for(opened)) as first, closing(worker_for(opened)) as second:
            (error,) = first.decide([as_json(NEW[:1])])
            assert "is stale" in str(error)
            for name, time in TIMES.items():  # Some are in the export already.
                rows = as_json(TABLES[name][TABLES[name][time].between("2026-03-25", "2026-05-01")])
                for worker, part in [(first, rows[:900]), (second, rows[800:]), (first, rows[:9])]:
                    worker.add_related(name, part)
            assert probabilities(first, NEW[:30]) == expected[:30]
            assert probabilities(second, NEW[30:60]) == expected[30:60]
            row = as_json(TABLES["orders"][-1:])[0]
            for wrong, message in [
                ({"member": row["member"]}, "is not in row 0"),
                (row | {"placed_at": None}, "'placed_at' is empty"),
                (row | {"placed_at": "soon"}, "must hold dates"),
            ]:
                with pytest.raises(InputError, match=message):
                    first.add_related("orders", [wrong])
            with pytest.raises(InputError, match="Did you mean 'orders'"):
                first.add_related("order", [row])
            assert "/tables/orders" in description(first, has_token=False)["paths"]
            export(shop.folder, "2026-04-15")
            before, _ = first.live, first.follow()
            assert first.live is not before
            assert probabilities(first, NEW[60:90]) == expected[60:90]
        log_served(
            opened.parameters, opened.promoter.registry, opened.decision_log, opened.catalog.load
        )
    scored = shop.decided(NEW[90:].drop(columns="cancelled"))
    assert scored["probability"].tolist() == pytest.approx(expected[90:])
    NEW[["key", "cancelled"]].to_csv(shop.folder / "outcomes.csv", index=False)
    shop.run("mine", ["monitoring"], monitoring={"path": "outcomes.csv"})
    truth = earned(shop.live_policy().predict(NEW, tables=TABLES))
    assert shop.table("monitoring_ledger.csv")["payoff"].sum() == pytest.approx(truth)


@also_in_partitions
def test_a_posted_look_up_row_holds_until_a_new_export_has_its_key(shop):
    export(shop.folder, "2026-05-01")
    member, policy = NEW["member"][0], shop.live_policy()

    def plan_of(worker):
        rows = worker.live.progress.tables.rows.joined(NEW[:1])
        return rows["plan in members"].item()

    exported = TABLES["members"].set_index("member")["plan"][member]
    other = ({"monthly", "yearly"} - {exported}).pop()
    assert "members" in policy.predictor.features.related.table
    with chdir(shop.folder), open_project("mine", "", None, None) as opened:
        with closing(worker_for(opened)) as worker:
            worker.add_related("members", [{"member": member, "plan": other}])
            assert plan_of(worker) == other
        with closing(worker_for(opened)) as worker:
            assert plan_of(worker) == other
            TABLES["members"][::-1].to_parquet("members.parquet")
            worker.follow()
            assert plan_of(worker) == exported


def test_a_key_of_numbers_is_found_by_its_name_in_both_tables():
    rng = np.random.default_rng(0)
    rows, events = (
        pd.DataFrame({"cust": rng.integers(0, 200, size), "amount": rng.gamma(2, 9, size).round(2)})
        for size in (900, 5_000)
    )
    events["at"] = pd.date_range("2026", periods=5_000, freq="h")
    assert propose_related(Sample(rows), {"events": Sample(events)}) == {
        "events": {"on": "cust", "time": "at"}
    }


def test_init_proposes_each_table_s_key_parent_and_time(tmp_path):
    ends = ROWS["month"] + pd.Timedelta(days=28)
    ROWS.assign(until=ends).to_csv(tmp_path / "months.csv", index=False)
    orders = TABLES["orders"].rename(columns={"member": "buyer"})
    orders = orders.assign(
        shipped=orders["placed_at"] + pd.Timedelta(days=2), store_id=np.arange(len(orders)) % 7
    )
    orders[["shipped", *orders.columns.drop("shipped")]].to_csv(
        tmp_path / "Orders 2026.csv", index=False
    )
    TABLES["products"].rename(columns={"product": "id"}).to_parquet(tmp_path / "products.parquet")
    (tmp_path / "members").mkdir()
    TABLES["members"].to_csv(tmp_path / "members/all.csv", index=False)
    names = ["products.parquet", "Orders 2026.csv", "members"]
    with chdir(tmp_path):
        options = [
            "--data=months.csv",
            "--target=cancelled",
            *(f"--related={one}" for one in names),
        ]
        assert CliRunner().invoke(main, ["init", "new", *options]).exit_code == 0
    data = yaml.safe_load((tmp_path / "new/conf/base/parameters.yml").read_text())["data"]
    paths = [one.pop("path") for one in data["related"].values()]
    assert all((tmp_path / "new" / one).exists() for one in paths)
    assert data["time"] == "month"
    assert data["related"] == {  # YAML reads `on` as true.
        "members": {True: "member"},
        "Orders_2026": {True: {"member": "buyer"}, "time": "placed_at", "text": ["store_id"]},
        "products": {True: {"product": "id"}, "parent": "Orders_2026"},
    }
