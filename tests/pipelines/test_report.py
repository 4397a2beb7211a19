import html
import os
import re
import shutil
import subprocess

import pandas as pd
import pytest

MARKUP = "<img src=x onerror=\"document.body.id='ran'\">"


@pytest.fixture
def marked_up(project):
    """A run whose labels, target and ids are all markup or spreadsheet formulas."""
    table = pd.read_csv(project.folder / "payments.csv")
    table[MARKUP] = table.pop("status").map({"ok": "@SUM(1)", "fraud": MARKUP})
    table.assign(key=[f"=1+{row}" for row in table.index]).to_csv(
        project.folder / "payments.csv", index=False
    )
    project.run("mine", data={"target": MARKUP, "positive": MARKUP, "id": "key"})
    return project


def test_text_in_the_ledger_does_not_run_in_a_spreadsheet(marked_up):
    ledger = marked_up.table("ledger.csv")
    assert ledger["id"].tolist() == [f"'=1+{row}" for row in ledger["row"]]
    assert {*ledger["decision"]} == {"'@SUM(1)", MARKUP}
    assert ledger["payoff"].sum() == pytest.approx(marked_up.summary()["test"]["payoff"])


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_a_browser_shows_the_summary_s_figures_and_the_user_s_text_as_text(marked_up, tmp_path):
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--disable-quic"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'browser'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    page = marked_up.file("report.html", "mine").as_uri()
    done = subprocess.run(
        ["chromium", *flags, "--enable-logging=stderr", "--dump-dom", page],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    )
    test = marked_up.summary()["test"]
    text = html.unescape(re.sub(r"<[^>]*>", " ", done.stdout))
    assert "<img" not in done.stdout
    assert "CONSOLE" not in done.stderr
    assert MARKUP in text
    assert "optimistic" in text
    for way in (test, *test["baselines"].values()):
        assert f"{way['payoff']:,.2f}" in text
        assert f"{way['savings']:.1%}" in text
