"""A project whose experiment was confounded by columns that its policy may not read."""

import numpy as np
import pandas as pd
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]


def objective(cost):
    table = {"leave": {0: 0, 1: "value"}, "visit": {0: -cost, 1: f"value - {cost}"}}
    return {"type": "payoff_table", "table": table}


@pytest.mark.parametrize("role", ["protected", "baseline"])
def test_the_refit_repricing_and_promotion_all_adjust(role, project):
    rng, rows = np.random.default_rng(0), 6000
    planned = rng.choice(["leave", "visit"], rows)
    table = pd.DataFrame({"day": np.arange(rows) // 60, "value": rng.uniform(10, 150, rows)})
    table["arm"] = np.where(rng.random(rows) < 0.6, planned, rng.choice(["leave", "visit"], rows))
    table["bought"] = 1 * (rng.random(rows) < np.where(planned == "visit", 0.6, 0.2))
    table.assign(planned=planned).to_csv(project.folder / "visits.csv", index=False)
    data = {"path": "visits.csv", "target": "bought", "treatment": "arm", "time": "day"}
    search = {"n_iter": 1, "cv": 2, "n_jobs": 1, "models": ["lightgbm"]}
    data[role] = ["planned"] if role == "protected" else "planned"
    project.configure("mine", data=data, objective=objective(12), search=search)
    project.run("mine")
    assert project.summary()["refit"]
    assert project.command("promote", "--force").exit_code == 0
    effects = project.decided(table[["day", "value"]])["effect_visit"]
    assert abs(effects.mean()) < 0.05  # The arms' rates differ by 0.24.
    project.run("mine", ["repricing"], objective=objective(-6))
    summary = project.summary()
    assert abs(summary["test"]["experiment"]["arms"][1]["effect"]["measured"]) < 0.07
    comparison = summary["promotion"]["comparison"]
    assert comparison["changed_share"] > 0.3
    assert (
        comparison["gain"] < 14 * comparison["changed_share"] * comparison["rows"]
    )  # It is 6, not 25.
