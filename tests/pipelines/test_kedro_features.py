"""Kedro's features work as Kedro documents them."""

import json
import shutil
from pathlib import Path

import fsspec
import pandas as pd
import pytest
import yaml
from kedro.io import DataCatalog

from bottomline import InputError, load_policy

pytestmark = pytest.mark.slow


@pytest.fixture
def memory():
    files = fsspec.filesystem("memory")
    yield files
    files.rm(files.find("/"))


def test_every_input_and_result_may_have_an_fsspec_address(project, trained, memory, new_payments):
    X, wanted = new_payments[0], project.decided(new_payments[0]).drop(columns="policy")
    catalog = project.folder / "conf/base/catalog.yml"
    text = (
        catalog.read_text()
        .replace("path: data/", "path: memory:///out/")
        .replace('"data/', '"memory:///out/')
    )
    catalog.write_text(text.replace('"${globals:history}"', '"memory:///out/${globals:history}"'))
    shutil.rmtree(project.folder / "data")
    memory.pipe("/out/payments.csv", (project.folder / "payments.csv").read_bytes())
    memory.pipe("/out/new.csv", X.to_csv(index=False).encode())
    data = {"path": "memory:///out/payments.csv"}

    def times():
        return pd.read_csv("memory:///out/06_models/mine/trials.csv")["time"].tolist()

    project.run("mine", data=data)
    first = times()
    project.run("mine", data=data)
    assert times() == first  # The second run went on from the journal.
    earliest = "memory://" + min(memory.glob("/out/data/09_history/mine/*/policy"))
    for policy in (None, earliest):
        scoring = {"path": "memory:///out/new.csv", "policy": policy}
        project.run("mine", ["scoring"], data=data, scoring=scoring)
        assert pd.read_csv("memory:///out/07_model_output/mine/decisions.csv")[[*wanted]].equals(
            wanted
        )
    project.run("mine", ["repricing"], data=data, objective={"false_positive": -30})
    summary = json.loads(memory.cat("/out/07_model_output/mine/summary.json"))
    assert summary["configuration"]["objective"]["false_positive"] == -30
    assert not [*project.folder.glob("memory*"), *project.folder.glob("data")]
    assert not [name for name in memory.find("/out") if "/." in name]


def test_every_result_may_be_versioned_and_an_earlier_version_loaded(project, new_payments):
    base = yaml.safe_load((project.folder / "conf/base/catalog.yml").read_text())
    project.edit_catalog(**{key: {"versioned": True} for key in base if "filepath" in base[key]})
    project.run("mine")
    project.run("mine", ["repricing"], objective={"false_positive": -30})
    older, newer = sorted(project.file("policy", "mine").iterdir())
    assert len([*project.file("report.html", "mine").glob("*/report.html")]) == 2
    for version, fee in [(newer, -30), (older, -5)]:
        assert load_policy(version / "policy").objective.false_positive == fee
    project.run("mine", ["evaluation"], {"load_versions": {"policy": older.name}})
    summary = json.loads(max(project.file("summary.json", "mine").glob("*/*")).read_text())
    assert summary["policy"]["name"] == load_policy(older / "policy").metadata.name
    new_payments[0].to_csv(project.folder / "new.csv", index=False)
    for _ in range(2):
        project.run("mine", ["scoring"], scoring={"path": "new.csv"})
    files = sorted(project.file("decisions.csv", "mine").glob("*/decisions.csv"))
    figures = sorted(project.file("monitoring.json", "mine").iterdir())
    assert [one.parent.name for one in files] == [one.name for one in figures]
    _, decided = map(pd.read_csv, files)
    assert decided["decision"].tolist() == project.live_policy().predict(new_payments[0]).tolist()


def test_save_args_reach_the_files(project, trained, monkeypatch):
    german = {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}
    ledger = project.table("ledger.csv")
    project.edit_catalog(
        ledger={"save_args": german},
        decisions={"save_args": german},
        summary={"save_args": {"indent": None}},
    )
    monkeypatch.setattr("bottomline.data.reading.CELLS_PER_CHUNK", 1_000)
    project.run("mine", ["evaluation"])
    project.run("mine", ["scoring"], scoring={"path": "payments.csv"})
    assert pd.read_csv(project.file("ledger.csv", "mine"), **german).equals(ledger)
    assert pd.read_csv(project.file("decisions.csv", "mine"), **german)["row"].sum() == 599 * 300
    assert "\n" not in project.file("summary.json", "mine").read_text()


def test_a_result_may_be_one_of_kedro_s_own_datasets(project, trained):
    ledger = project.table("ledger.csv")
    entry = {"type": "pandas.ParquetDataset", "filepath": "ledger.parquet"}
    (project.folder / "conf/mine/catalog.yml").write_text(yaml.safe_dump({"ledger": entry}))
    project.run("mine", ["evaluation"])
    payoffs = pd.read_parquet(project.folder / "ledger.parquet")["payoff"]
    assert payoffs.tolist() == pytest.approx(ledger["payoff"].tolist())


def test_the_catalog_can_be_made_again_from_its_own_configuration(project, trained):
    with project.session("mine") as session:
        catalog = session.load_context().catalog
    datasets = {name: repr(one) for name, one in catalog.items() if "param" not in name}
    again = DataCatalog.from_config(*catalog.to_config())
    assert {name: repr(again[name]) for name in datasets} == datasets
    assert again.load("summary")["policy"]["name"] == again.load("policy").metadata.name


def test_runtime_parameters_globals_and_templates_reach_the_parameters(project):
    conf = project.folder / "conf"
    (conf / "base/globals.yml").write_text("{file: payments.csv, folds: 5, data: {out: here}}")
    (conf / "mine/globals.yml").write_text("folds: 2")
    (conf / "mine/catalog.yml").write_text(
        'report: {type: text.TextDataset, filepath: "${globals:data.out}/report.html"}'
    )
    (conf / "mine/parameters.yml").write_text("""
        _fee: -1
        own: {rate: 3, base: "${runtime_params:search.n_jobs}"}
        data: {path: "${globals:file}", target: status, positive: fraud}
        objective: {type: cost_benefit, false_positive: "${_fee}", false_negative: -amount}
        search: {n_iter: "${runtime_params:n_iter, 9}", cv: "${globals:folds}"}
    """)
    given = {"n_iter": 1, "_fee": -7, "search": {"n_jobs": 1}}
    project.run("mine", **given)
    made_with = project.summary()["configuration"]
    assert (made_with["search"]["n_iter"], made_with["search"]["cv"]) == (1, 2)
    assert (made_with["objective"]["false_positive"], made_with["seed"]) == (-7, 0)
    assert (project.folder / "here/report.html").exists()
    with project.session("mine", **given) as session:
        assert session.load_context().catalog.load("params:own") == {"rate": 3, "base": 1}


def test_a_project_may_leave_out_every_section_but_the_data_and_the_objective(project):
    mine = yaml.safe_load((project.folder / "conf/mine/parameters.yml").read_text())
    project.configure("base", data=mine["data"], objective=mine["objective"])
    project.run(options={"to_nodes": ["split_rows"]})
    assert len(pd.read_parquet(project.file("test_rows.parquet", "base"))) == 150
    project.configure("local", model={"score": "risk"})
    project.run()
    assert project.summary("base")["configuration"]["search"]["cv"] == 5


@pytest.mark.parametrize(
    "arguments",
    [
        ["--runner=ParallelRunner", "--params=search.n_jobs=2"],
        ["--runner=ThreadRunner"],
        ["--async"],
    ],
)
def test_each_runner_gives_the_same_results(arguments, project, trained, new_payments):
    test, decided = project.summary()["test"], project.decided(new_payments[0])
    shutil.rmtree(project.folder / "data")
    done = project.kedro("run", "--env=mine", *arguments)
    assert done.returncode == 0, done.stdout
    assert project.summary()["test"] == test
    scoring = ["--pipelines=scoring", "--params=scoring.path=new.csv"]
    done = project.kedro("run", "--env=mine", arguments[0], *scoring)
    assert "decided 200 rows" in done.stdout
    assert (
        project.table("decisions.csv").drop(columns="policy").equals(decided.drop(columns="policy"))
    )


def test_a_parallel_run_ends_on_a_message_too(project):
    done = project.kedro("run", "--env=mine", "--runner=ParallelRunner", "--pipelines=search")
    assert done.stdout.endswith("with `kedro run`.\n")
    assert "Traceback" not in done.stdout


@pytest.mark.parametrize(
    "options",
    [
        {"from_nodes": ["search_for_policy"]},
        {"from_inputs": ["policy"]},
        {"only_missing_outputs": True},
    ],
)
def test_a_run_may_start_in_the_middle(options, project, trained):
    test, table = project.summary()["test"], project.file("table.parquet", "mine")
    written = table.stat().st_mtime_ns
    for name in ("summary.json", "report.html"):
        project.file(name, "mine").unlink()
    project.run("mine", options=options)
    assert project.summary()["test"] == test
    assert project.file("report.html", "mine").exists()
    assert table.stat().st_mtime_ns == written


def test_the_catalog_of_release_0_2_needs_no_edit(project, months):
    shutil.copy(
        Path(__file__).with_name("catalog_0_2.yml"), project.folder / "conf/base/catalog.yml"
    )
    project.run("mine")
    project.run("mine", ["reporting"])
    assert project.command("promote").exit_code == 0
    assert project.live_policy().metadata.run.rows["refit_rows"] == 3000
    project.decided(later := months(2, 200))
    project.run("mine", ["monitoring"], monitoring={"path": "new.csv"})
    assert project.table("monitoring_ledger.csv")["outcome"].tolist() == [*later["status"]]
    assert len(pd.read_parquet(project.file("next_table.parquet", "mine"))) == 3000


def test_loading_a_dataset_writes_nothing(live):
    shutil.rmtree(live.file("released", "mine"))
    live.file("registry/numbers.json", "mine").unlink()
    before = [*live.folder.glob("data/**/*")]
    with live.session("mine") as session:
        catalog = session.load_context().catalog
    for name in filter(catalog.exists, catalog):
        catalog.load(name)
    assert [*live.folder.glob("data/**/*")] == before


def test_a_catalog_of_release_0_1_is_refused_with_the_fix(project):
    entry = "released_policy: {type: bottomline.pipelines.results.PolicyDataset, filepath: a}"
    (project.folder / "conf/mine/catalog.yml").write_text(entry)
    with pytest.raises(InputError, match=r"release 0\.1.* copy its conf/base/catalog\.yml"):
        project.run("mine")
