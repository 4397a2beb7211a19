"""Scoring and promotion stop, or do the right thing, where a warning would leave a wrong result."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import yaml
from kedro.framework.hooks import hook_impl
from kedro.io import DatasetError

from bottomline import InputError
from bottomline.data.examples import synthetic_payments

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:No proven gain|The policy keeps its own"),
]

COSTS = {"type": "cost_benefit", "false_positive": -5, "false_negative": "-amount"}
DATA = {"path": "payments.csv", "target": "status", "positive": "fraud", "id": "key"}


def with_people(rows):
    rng = np.random.default_rng(0)
    return rows.drop(columns="at").assign(
        email=rows["key"] + "@example.com", age=rng.integers(16, 70, len(rows))
    )


def write_parameters(project, **sections):
    usual = {"data": DATA | {"ignore": ["email", "age"]}, "objective": COSTS}
    project.configure("mine", **usual | {"model": {"score": "risk"}} | sections)


@pytest.fixture
def new(project, months):
    """New rows for a project that decides by a score, and has one candidate."""
    with_people(months(1)).to_csv(project.folder / "payments.csv", index=False)
    write_parameters(project)
    project.run_once("people")
    return with_people(months(2, 300)).drop(columns="status")


def newest(project):
    return project.registry().version().name


def logged(project):
    return sorted(project.folder.glob("data/*/mine/decision_log/[!.]*"))


def fail_on(monkeypatch, part):
    """Have the disk be full for each file with this in its path."""
    replace = os.replace

    def failing(draft, file):
        if part(str(file)):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, file)

    monkeypatch.setattr(os, "replace", failing)


@pytest.mark.parametrize(
    "file", ["Z.parquet", "Z.json", "log.json", "out-decisions.csv", "out-monitoring.json"]
)
def test_a_failed_run_adopts_and_logs_nothing(file, project, new, monkeypatch):
    with monkeypatch.context() as full:
        fail_on(full, lambda path: path.endswith(file))
        with pytest.raises((OSError, DatasetError, InputError)):
            project.decided(new)
    assert (project.registry().live(), logged(project)) == (None, [])
    assert not [*project.folder.glob("data/07*/mine/decisions.csv")]
    assert len(project.decided(new)) == len(new)


def test_logged_decisions_are_published_though_the_run_fails_later(project, new):
    class Failing:
        @hook_impl
        def before_node_run(self, node):
            if node.name == "write_monitoring_page":
                raise RuntimeError("No page")

    project.decided(new[:100])
    new[:100].assign(status=["ok", "fraud"] * 50).to_csv(project.folder / "late.csv", index=False)
    new[100:].to_csv(project.folder / "new.csv", index=False)
    paths = {"scoring": {"path": "new.csv"}, "monitoring": {"path": "late.csv"}}
    with project.session("mine", **paths) as session:
        session._hook_manager.register(Failing())
        with pytest.raises(RuntimeError, match="No page"):
            session.run(pipeline_names=["scoring", "monitoring"])
    assert (len(logged(project)), len(project.table("decisions.csv"))) == (4, 200)
    assert not [*project.folder.glob("data/07*/mine/monitoring_summary.json")]


@pytest.mark.parametrize(
    ("format", "policy"), [("csv", "data/06_models/mine/policy"), ("parquet", 2)]
)
def test_a_challenger_leaves_the_live_output_alone(format, policy, project, new, capsys):
    live = project.decided(new)
    figures = project.file("monitoring.json", "mine").read_text()
    project.run("mine", ["repricing"], objective={"false_positive": -30})
    scoring = {"policy": policy, "format": format}
    assert project.decided(new, scoring=scoring).equals(live)
    assert project.file("monitoring.json", "mine").read_text() == figures
    shadow = getattr(pd, f"read_{format}")(project.file(f"shadow_decisions.{format}", "mine"))
    assert {*shadow["policy"]} == {newest(project)} != {*live["policy"]}
    assert (shadow["decision"] == "fraud").sum() < (live["decision"] == "fraud").sum()
    assert "Policy 2 decided 300 rows" in capsys.readouterr().out


@pytest.mark.parametrize("section", ["data", "scoring"])
def test_a_filter_is_never_skipped_for_want_of_its_column(section, project, new):
    sections = {"data": DATA | {"ignore": ["email", "age"]}, "scoring": {}}
    sections[section]["filter"] = "age >= 18"
    write_parameters(project, **sections)
    project.run("mine")
    assert project.decided(new)["decision"].isna().tolist() == (new["age"] < 18).tolist()
    with pytest.raises(InputError, match=r"'age >= 18' .* needs the column 'age'"):
        project.decided(new.rename(columns={"age": "years"}))


def test_exploring_logs_what_training_needs_and_the_log_is_pruned_by_age(project, new):
    for _ in range(2):
        project.decided(new, scoring={"explore": 0.5})
    old, _, _, recent = logged(project)
    cells = {name for name in pd.read_parquet(recent) if name.startswith("cell.")}
    assert cells == {"cell.key", "cell.risk", "cell.other", "cell.amount"}
    for file in (old, old.with_suffix(".parquet")):
        file.rename(file.with_name("2020" + file.name[4:]))
    before = logged(project)
    assert project.command("prune").exit_code == 0
    assert "Would remove" in project.command("prune", "--log-days=30", "--dry-run").output
    assert logged(project) == before
    project.command("prune", "--log-days=30")
    assert logged(project) == before[2:]


@pytest.fixture
def later_payments(project):
    """The rows that follow those on which a policy with a history was trained."""
    table = synthetic_payments(3_000, days=60)
    table[:2_900].to_csv(project.folder / "payments.csv", index=False)
    data = {"path": "payments.csv", "target": "fraud", "id": "payment", "time": "paid_at"}
    search = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
    project.configure("mine", data=data | {"entities": ["card"]}, objective=COSTS, search=search)
    project.run_once("cards")
    project.command("promote", "--force")
    return table[2_900:]


def test_other_processes_compare_refit_and_monitor_a_policy_with_a_history(project, later_payments):
    parallel = ["run", "--env=mine", "--runner=ParallelRunner"]
    project.decided(later_payments.drop(columns="fraud"))
    later_payments.to_csv(project.folder / "late.csv", index=False)
    done = project.kedro(*parallel, "--pipelines=monitoring", "--params=monitoring.path=late.csv")
    assert [*project.folder.rglob("*.outcomes-*.parquet")], done.stdout
    synthetic_payments(3_000, days=60).to_csv(project.folder / "payments.csv", index=False)
    project.run("mine")
    wanted = project.summary()["promotion"]
    done = project.kedro(*parallel, "--pipelines=evaluation,reporting")
    assert done.returncode == 0, done.stdout
    assert project.summary()["promotion"] == wanted
    assert wanted["comparison"]["refitted_rows"] == 2_900


def test_runs_that_share_a_history_take_turns_and_pruning_keeps_it(project, later_payments):
    rows, midway, go_on = later_payments.drop(columns="fraud"), threading.Event(), threading.Event()
    rows[::2].to_csv(project.folder / "even.csv", index=False)

    class Pause:
        @hook_impl
        def before_dataset_saved(self, data):
            if isinstance(data, pd.DataFrame):
                midway.set()
                go_on.wait(3)  # Only a run that does not wait its turn can end this early.

    def first():
        with project.session("mine", scoring={"path": "even.csv"}) as session:
            session._hook_manager.register(Pause())
            session.run(pipeline_names=["scoring"])

    with ThreadPoolExecutor() as pool:
        running = pool.submit(first)
        assert midway.wait(120)
        project.decided(rows[1::2])
        go_on.set()
        running.result()
    past = pd.read_csv(project.folder / "payments.csv")
    wanted = project.live_policy().decide(rows, history=(past, past["fraud"]))["probability"]
    second = pd.read_parquet(logged(project)[-1])
    np.testing.assert_allclose(second["probability.1"], wanted[1::2])
    before = logged(project)
    project.command("prune", "--log-days=0")
    assert logged(project) == before


@pytest.mark.parametrize(
    ("text", "params", "message"),
    [
        ("search: {limits: {max_share: {fraud:0.3}}}", {}, "key 'fraud:0.3', and no value"),
        ("scoring: {budget: {fraud:30}}", {}, "key 'fraud:30', and no value"),
        ("scoring: {explore: yes}", {}, "`explore` is true. Give a number"),
        ("constraints: {max_share: 0.1}", {}, "Did you mean 'search.limits.max_share'"),
        ("", {"false_positive": -9}, "Did you mean 'objective.false_positive'"),
        ("", {"trials": 9}, "no parameter `trials`"),
    ],
)
def test_no_setting_is_dropped_or_misread_in_silence(text, params, message, project):
    usual = yaml.safe_dump({"data": DATA, "objective": COSTS})
    (project.folder / "conf/mine/parameters.yml").write_text(usual + text)
    with pytest.raises(InputError, match=message):
        project.run("mine", **params)
