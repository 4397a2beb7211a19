import hashlib
import json

import pandas as pd
import pytest

from bottomline import InputError

pytestmark = pytest.mark.slow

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


def test_the_user_s_text_stays_text_in_a_spreadsheet_and_in_a_browser(marked_up, show):
    ledger = marked_up.table("ledger.csv")
    assert ledger["id"].tolist() == [f"'=1+{row}" for row in ledger["row"]]
    assert {*ledger["decision"]} == {"'@SUM(1)", MARKUP}
    assert ledger["payoff"].sum() == pytest.approx(marked_up.summary()["test"]["payoff"])

    page = show(marked_up.file("report.html", "mine").read_text(encoding="utf-8"))
    test, text = marked_up.summary()["test"], page.inner_text("body")
    assert page.locator("img").count() == 0
    assert MARKUP in text
    assert hashlib.sha256((marked_up.folder / "payments.csv").read_bytes()).hexdigest() in text
    for way in (test, *test["baselines"].values()):
        assert f"{way['payoff']:,.2f}" in text


def test_currency_and_segments_change_without_a_search_and_are_checked_before_one(project):
    for name, message in (("shops", "Did you mean 'shop'"), ("status", "Take 'status' out")):
        with pytest.raises(InputError, match=message):
            project.run("mine", report={"segments": name})
    with pytest.raises(InputError, match=r"`scoring.budget`.*'campaign'"):
        project.run("mine", scoring={"budget": 5, "per": ["day", "campaign"]})
    assert not [*project.folder.glob("data/06_models/*")]
    project.run_once("payments")
    before = project.summary()
    project.run("mine", ["evaluation", "reporting"], report={"currency": "CHF", "segments": "shop"})
    after, page = project.summary(), project.file("report.html", "mine").read_text("utf-8")
    assert after["test"] | {"segments": []} == before["test"]
    assert f"{after['test']['gain']:,.2f} CHF" in page
    assert "Results by shop" in page


def test_outcomes_can_be_named_and_the_gain_given_for_a_year(project, trained):
    with pytest.raises(InputError, match=r"`report\.outcome_names` has the unknown label 'frod'"):
        project.run("mine", ["ingestion"], report={"outcome_names": {"frod": "a chargeback"}})
    report = {"outcome_names": {"fraud": "chargeback"}, "yearly_volume": 3_000}
    project.run("mine", ["evaluation", "reporting"], report=report)
    summary = project.summary()
    assert summary["yearly"]["gain"] == pytest.approx(10 * summary["test"]["gain"])
    assert "chargeback" in project.file("report.html", "mine").read_text("utf-8").split("<pre>")[0]


def test_kedro_viz_has_a_layer_for_each_dataset_and_previews_tables_and_charts(project):
    quick = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
    project.run(data={"filter": ["balance > 0", "day < 8"]}, search=quick)
    # Not through `kedro viz run`, which asks the internet for its latest version.
    done = project.kedro("viz", "build", "--include-previews")
    api = project.folder / "build/api"
    assert api.is_dir(), done.stdout
    graph = json.loads((api / "main").read_text())
    layers = ["raw", "primary", "model_input", "models", "model_output", "reporting", "deployment"]
    assert graph["layers"] == layers
    assert {"repricing", "scoring", "search"} < {one["id"] for one in graph["pipelines"]}
    datasets = {node["name"]: node for node in graph["nodes"] if node["type"] == "data"}
    # An entry would give these a layer too, but ParallelRunner cannot share a listed MemoryDataset.
    in_memory = {"contenders", "is_refit_wanted", "policy_numbers", "final_policy"}
    without_layer = {name for name, node in datasets.items() if not node["layer"]}
    assert without_layer == {*in_memory, "mlflow_model"}
    kinds = dict.fromkeys(["table", "test_rows", "trials", "ledger"], "TablePreview")
    kinds |= {
        f"{name}_chart": "PlotlyPreview" for name in ("gain", "costs", "calibration", "search")
    }
    for name, kind in (kinds | {"summary": "JSONPreview"}).items():
        details = json.loads((api / "nodes" / datasets[name]["id"]).read_text())
        assert details["preview_type"] == kind
        assert details["preview"] if name == "summary" else details["preview"]["data"]
