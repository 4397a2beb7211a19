"""A run's report and its promotion check apply the settings that scoring will have."""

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
