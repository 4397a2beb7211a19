"""The log holds each decision, and what earlier releases logged gives the same figures."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.deploy.experiments import experiment_rows

STORED = Path(__file__).parents[1] / "stored"


def test_a_line_holds_the_decision_and_what_it_would_earn_under_each_outcome(
    production, policy, month
):
    decided = production.score(policy, rows := month(2, 50))
    (run,) = production.log.runs()
    lines, flagged = run.lines(""), decided["decision"] == "fraud"
    assert (run.policy, run.actions) == ("first", ["ok", "fraud"])
    assert lines["id"].tolist() == rows["key"].tolist()
    assert pd.to_datetime(lines["time"], unit="s").tolist() == rows["at"].tolist()
    assert lines["action"].tolist() == flagged.tolist()
    assert lines["probability.1"].tolist() == decided["probability"].tolist()
    assert lines["payoff.0"].tolist() == (-5 * flagged).tolist()
    assert lines["payoff.1"].tolist() == (-rows["amount"] * ~flagged).tolist()


def test_a_run_that_fails_leaves_nothing_even_if_it_had_finished(production, policy):
    def fail():
        with production.log.adding("run", policy) as writer:
            writer.add(pd.DataFrame({"row": [0]}))
            writer.finish({})
            assert len(production.log.runs()) == 1
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert production.log.folder.children() == []


def test_a_run_that_cannot_be_read_says_what_to_do(production, policy, month):
    production.score(policy, rows := month(2, 50))
    (run,) = production.log.runs()
    run.beside("parquet").remove()
    with pytest.raises(InputError, match=r"parquet is missing\. Restore it"):
        production.monitor(rows)
    run.file.write_json(run.record | {"format_version": 99})
    with pytest.raises(InputError, match="A later release wrote"):
        production.monitor(rows)


def of_payments(rows):
    flagged, is_fraud = rows["decision"] == "fraud", rows["status"] == "fraud"
    return np.where(flagged, -5 * ~is_fraud, -rows["amount"] * is_fraud)


def of_orders(rows):
    short = rows["y"] - rows["decision"]
    return np.where(short > 0, -rows["value"] * short, 3 * short)


def of_offers(rows):
    return rows["value"] * rows["y"] - 3 * (rows["decision"] == "offer")


def leaves(figures):
    """Return each figure of a summary by its path."""
    if not isinstance(figures, dict | list):
        return {"": figures}
    parts = figures.items() if isinstance(figures, dict) else enumerate(figures)
    return {f"/{key}{path}": leaf for key, part in parts for path, leaf in leaves(part).items()}


@pytest.mark.parametrize(
    ("folder", "target", "earned", "explored"),
    [
        ("deployment_1", "status", of_payments, False),
        ("deployment_1_of_other_tasks/numbers", "y", of_orders, False),
        ("deployment_1_of_other_tasks/experiments", "y", of_offers, True),
    ],
)
def test_a_log_of_format_1_gives_the_figures_that_it_always_gave(
    folder, target, earned, explored, production, tmp_path
):
    (log,) = (STORED / folder).glob("data/*/mine/decision_log")
    shutil.copytree(log, tmp_path / "decision_log")
    rows, production.target = pd.read_csv(STORED / folder / "decided.csv"), target
    summary = production.monitor(rows)
    assert summary["total"]["payoff"] == pytest.approx(earned(rows).sum())
    recorded = Path(__file__).with_name("recorded") / f"{Path(folder).name}.json"
    assert leaves(summary) == pytest.approx(leaves(json.loads(recorded.read_text())))
    table = experiment_rows(production.join(rows).runs, target, None, [])
    assert len(table) == len(rows) * explored
