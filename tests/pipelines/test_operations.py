"""Rules and budgets for groups, from the parameters to scoring, promotion and monitoring."""

import json

import numpy as np
import pytest

from bottomline import InputError
from bottomline.data.examples import synthetic_stock

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

QUICK = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
SHELF = {"name": "shelf", "when": 'product == "bread"', "high": "40 - on_hand"}
SUSHI = {"name": "no sushi", "when": 'product == "sushi" and rain', "action": 0}


def test_orders_keep_rules_and_daily_budgets_through_refit_repricing_and_monitoring(project):
    table = synthetic_stock(days=100, shops=3).drop(columns="last_week")
    past, day = table[:-15], table[-15:].assign(rain=True).reset_index(drop=True)
    past.to_csv(project.folder / "sales.csv", index=False)
    data = {"path": "sales.csv", "target": "demand", "id": "order", "time": "day"}
    costs = {"type": "newsvendor", "underage": "price - cost", "overage": "cost"}
    costs |= {"on_hand": "on_hand", "step": "pack", "spend": "cost * quantity"}
    sections = {"data": data | {"entities": ["item"]}, "objective": costs, "split": {"gap": 1}}
    sections["scoring"] = {"budget": {"spend": 60}, "per": ["shop", "day"]}
    project.configure("mine", search=QUICK | {"rules": [SHELF]}, **sections)
    project.run("mine")
    project.command("promote", "--force")
    ledger = project.table("ledger.csv", "mine").merge(past, left_on="id", right_on="order")
    spent = (ledger["decision"] * ledger["cost"]).groupby([ledger["shop"], ledger["day"]]).sum()
    assert 55 < spent.max() <= 60

    project.configure("mine", search=QUICK | {"rules": [SUSHI, SHELF | {"high": 12}]}, **sections)
    project.run("mine", ["repricing"])
    said = project.command("promote", "--force").output
    assert "`search.rules.no sushi` changes from not set to when:" in said
    assert "high: 40 - on_hand to when" in said

    lines = project.decided(day.drop(columns="demand"))
    assert not lines["decision"][day["product"] == "sushi"].any()
    assert lines["decision"][day["product"] == "bread"].tolist() == [12] * 3
    assert (lines["decision"] * day["cost"]).groupby(day["shop"]).sum().max() <= 60
    with pytest.raises(InputError, match="needs the column 'rain'"):
        project.decided(day.drop(columns=["demand", "rain"]))

    placed = lines["decision"].mask(day["product"] == "bread", 30)
    day[["order", "demand"]].assign(decision=placed).to_csv(project.folder / "o.csv", index=False)
    project.run("mine", ["monitoring"], monitoring={"path": "o.csv"})
    summary, gap = (
        json.loads(project.file("monitoring_summary.json", "mine").read_text()),
        day["demand"] - day["on_hand"] - placed,
    )
    paid = np.where(gap > 0, day["price"] - day["cost"], -day["cost"]) * gap
    assert summary["total"]["payoff"] == pytest.approx(-paid.sum())
    assert summary["overrides"]["rules"] == {"shelf": 3}
