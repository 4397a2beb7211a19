"""A run's report and its promotion check apply the settings that scoring will have."""

import numpy as np
import pandas as pd
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain|Accessing the")]


def test_both_policies_keep_to_the_budget_on_the_rows_that_scoring_decides(live):
    everyone = live.table("ledger.csv")
    scoring = {"budget": 10, "filter": ["amount >= 20", "consent == 1"]}
    live.run("mine", ["repricing"], scoring=scoring, objective={"false_positive": -4})
    ledger, summary = live.table("ledger.csv"), live.summary()
    decided = ledger[["decision", "decision_candidate", "decision_live"]]
    assert (decided == "fraud").sum().tolist() == [10, 10, 10]
    assert 0 < len(ledger) < len(everyone)
    left_out = {"rows": len(everyone) - len(ledger), "not_applied": ["consent == 1"]}
    assert summary["data"]["scoring_filter"] == left_out
    assert "as one batch, with a budget of 10 rows" in live.file("report.html", "mine").read_text()


def test_a_refitted_policy_breaks_ties_in_a_file_as_it_does_in_python(project):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"key": range(10_000, 18_000), "grade": rng.choice([*"ABC"], 8_000)})
    rows["status"] = np.where(
        rng.random(8_000) < 0.05 + 0.5 * (rows["grade"] == "C"), "fraud", "ok"
    )
    rows[:3_000].to_csv(project.folder / "payments.csv", index=False)
    project.configure(
        "mine",
        data={"path": "payments.csv", "target": "status", "positive": "fraud", "id": "key"},
        objective={"type": "cost_benefit", "false_positive": -5, "false_negative": -50},
        split={"refit": True},
        search={"n_iter": 1, "cv": 2, "n_jobs": 1, "limits": {"max_share": 0.1}},
    )
    project.run("mine")
    decided = project.decided(new := rows[3_000:].drop(columns="status"))["decision"]
    assert (decided == "fraud").mean() == pytest.approx(0.1, abs=0.02)
    assert decided.tolist() == project.live_policy().predict(new).tolist()
