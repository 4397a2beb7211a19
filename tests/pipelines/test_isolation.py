"""Two runs at once, a kill and a full disk leave every result whole, and of one run."""

import errno
import itertools
import json
import os
import signal
import time

import pandas as pd
import pytest
from kedro.io import DatasetError

from bottomline import load_policy
from bottomline.deploy.runs import Run

pytestmark = pytest.mark.slow

# Runs Kedro, and just before a file takes its place, dies, finds the disk full, or waits.
DOOMED = """
import errno, os, pathlib, signal, sys, time
from kedro.framework.cli import main
how, file, replace = sys.argv.pop(), sys.argv.pop(), os.replace
def failing(*paths):
    if str(paths[1]).endswith(file):
        if how == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if how == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        pathlib.Path("waiting").touch()
        while not os.path.exists("go"):
            time.sleep(0.05)
    replace(*paths)
os.replace = failing
main()
"""


def assert_of_one_run(folder):
    """Check that a folder's policy, summary, ledger and report agree, and return their run."""
    files = {file.name: file for file in folder if not file.name.startswith(".")}
    summary = json.loads(files["summary.json"].read_text())
    name = summary["policy"]["name"]
    assert load_policy(files["policy"]).metadata.name == name
    assert name in files["report.html"].read_text()
    ledger = pd.read_csv(files["ledger.csv"])
    assert ledger["payoff"].sum() == pytest.approx(summary["test"]["payoff"])
    if "test_rows.parquet" in files:
        assert pd.read_parquet(files["test_rows.parquet"]).index.tolist() == ledger["row"].tolist()
    return name


def latest(project):
    return assert_of_one_run(project.folder.glob("data/0[3-8]*/mine/*"))


def hidden(project):
    return [*project.folder.rglob(".run-*"), *project.folder.glob("data/.runs/2*")]


def paused(project, file, *arguments):
    """Start a run, and return once it waits to write that file."""
    run = project.start("-c", DOOMED, "run", "--env=mine", *arguments, file, "wait")
    while not (project.folder / "waiting").exists():
        assert run.poll() is None
        time.sleep(0.05)
    return run


def resumed(project, run):
    (project.folder / "go").touch()
    printed = run.communicate()[0]
    assert run.returncode == 0
    return printed


def test_a_whole_run_in_the_middle_of_another_leaves_each_its_own_results(live, capsys):
    slow = paused(live, "-split_record.json", "--params=seed=1,objective.false_positive=-9")
    live.run("mine", seed=2)
    quick, printed = latest(live), capsys.readouterr().out
    assert live.command("prune", "--keep=1").exit_code == 0
    outputs = {quick: printed}
    printed = resumed(live, slow)
    outputs[latest(live)] = printed
    assert len(outputs) == 2
    for name, printed in outputs.items():
        history = live.folder / "data/09_history/mine" / name
        assert assert_of_one_run(history.iterdir()) == name
        payoff = json.loads((history / "summary.json").read_text())["test"]["payoff"]
        assert f"payoff is {payoff:,.2f}" in printed
        assert live.registry().version(name)
    assert hidden(live) == []


def test_a_repricing_whose_rows_are_replaced_meanwhile_ends_on_its_own(trained):
    arguments = ["--pipelines=repricing", "--params=objective.false_positive=-9"]
    slow = paused(trained, "/policy/policy.json", *arguments)
    trained.run("mine", seed=2)
    newer, printed = latest(trained), resumed(trained, slow)
    assert latest(trained) == newer
    repriced = trained.registry().versions()[1].name
    assert assert_of_one_run((trained.folder / "data/09_history/mine" / repriced).iterdir())
    assert f"09_history/mine/{repriced}/report.html" in printed


@pytest.mark.parametrize(
    ("file", "is_published"),
    [("-ledger.csv", False), ("/mine/ledger.csv", True), ("/mine/policy/policy.json", True)],
)
def test_the_next_run_finishes_or_discards_what_a_killed_one_left(
    file, is_published, live, new_payments
):
    before, name = live.decided(new_payments[0]), latest(live)
    done = live.python("-c", DOOMED, "run", "--env=mine", "--params=seed=1", file, "kill")
    assert done.returncode == -signal.SIGKILL, done.stdout
    assert is_published or latest(live) == name
    assert live.decided(new_payments[0]).equals(before)
    assert (latest(live) != name) == is_published == (len(live.registry().versions()) == 2)
    assert hidden(live) == []


@pytest.mark.parametrize("pipeline", ["repricing", "scoring"])
def test_a_disk_that_fills_at_any_write_costs_no_stored_result(
    pipeline, live, new_payments, monkeypatch
):
    before, name, replace = live.decided(new_payments[0]), latest(live), os.replace
    params = {"scoring": {"path": "payments.csv"}}
    for allowed in itertools.count():
        writes = itertools.count()

        def filling(draft, file, writes=writes, allowed=allowed):
            # Renaming a finished file takes no room.
            if os.path.basename(draft).startswith(".draft") and next(writes) >= allowed:  # noqa: PTH119
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(draft, file)

        with monkeypatch.context() as full:
            full.setattr(os, "replace", filling)
            try:
                live.run("mine", [pipeline], **params)
                break
            except (OSError, DatasetError):
                pass
        assert latest(live) == name
        assert live.table("decisions.csv").equals(before)
        assert live.registry().live().name == name
        for version in live.registry().versions():
            assert load_policy(version.policy_folder.path).metadata.name == version.name
        assert len([*live.folder.glob("data/*/mine/decision_log/*.json")]) == 1
        assert hidden(live) == []
    assert allowed > 5


def test_a_full_disk_ends_on_a_message(live):
    done = live.python("-c", DOOMED, "run", "--env=mine", "-report.html", "full")
    assert (done.returncode, done.stdout.endswith("earlier results are whole.\n")) == (1, True)


def test_prune_keeps_the_live_policy_the_one_before_it_and_the_latest(live, new_payments):
    def run(fee):
        live.run("mine", objective={"false_positive": fee})
        return live.registry().version().name

    before = run(-6)
    live.command("promote", before)
    name = run(-5.0001)
    live.command("promote", name)
    for _ in range(2):
        live.decided(new_payments[0], objective={"false_positive": -5.0001})
    rejected, last = run(-7), run(-8)
    history, journals = live.folder / "data/09_history/mine", live.file("journal", "mine")
    (history / "my notes").mkdir()
    every = [*live.folder.rglob("*")]
    assert (
        f"Would remove data/09_history/mine/{rejected}"
        in live.command("prune", "--keep=1", "--dry-run").output
    )
    assert [*live.folder.rglob("*")] == every

    live.command("prune", "--keep=1")
    assert [one.name for one in live.registry().versions()] == [before, name, last]
    assert len({one.name for one in history.iterdir()} - {before, name, last}) == 2
    assert len([*live.file("decision_log", "mine").glob("*.json")]) == 2
    (journal,) = journals.iterdir()
    times = live.table("trials.csv")["time"].tolist()
    run(-8)
    assert (live.table("trials.csv")["time"].tolist(), [*journals.iterdir()]) == (times, [journal])
    assert live.command("rollback").exit_code == 0
    assert "Policy 1, which was live before, has been pruned" in live.command("rollback").output


def test_a_run_is_under_way_only_while_its_process_holds_the_lock(tmp_path):
    run = Run("one", tmp_path)
    run.begin([], [])
    assert Run("one", tmp_path).is_running()
    run.discard()
    assert not Run("one", tmp_path).is_running()
