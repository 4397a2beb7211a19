"""The money is that of the actions that were taken, and the policy is judged by its own."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, PayoffTable, fit_policy
from bottomline.deploy.experiments import experiment_rows
from bottomline.deploy.outcome_files import JoinOptions
from bottomline.deploy.outcomes import join_outcomes


def flipped(decided, marks):
    """Return the decisions, with the other label on the marked rows."""
    other = decided["decision"].map({"ok": "fraud", "fraud": "ok"})
    return decided.assign(decision=decided["decision"].mask(marks, other))


def as_format_3(run):
    """Take out of a logged run what earlier releases did not write."""
    kept = [name for name in run.record["columns"] if not name.startswith("each.")]
    run.lines("")[kept].to_parquet(run.beside("parquet").path)
    run.file.write_json(run.record | {"format_version": 3, "columns": kept})


def test_the_money_is_real_and_the_policy_is_judged_as_without_overrides(
    production, policy, month, paid
):
    rows = month(2).assign(n=np.tile([0.5, 1, 2], 500))
    decided = production.score(policy, rows, weight="n")
    before = production.monitor(rows)
    marks = (rows["status"] == "fraud") & (decided["decision"] == "fraud") | (rows.index < 100)
    taken = flipped(decided, marks)
    summary = production.monitor(rows.assign(decision=taken["decision"].where(marks)), "decision")

    real, own = (paid(one, rows) * rows["n"] for one in (taken, decided))
    assert summary["total"]["payoff"] == pytest.approx(real.sum())
    found = summary["overrides"]
    assert (found["changed"], found["measured"], found["estimated"]) == (marks.sum(),) * 2 + (0,)
    assert found["gain"] == pytest.approx((real - own).sum())
    assert found["gain"] == pytest.approx(sum(one["gain"] for one in found["changes"]))
    assert found["gain_interval"][0] < found["gain"] < found["gain_interval"][1] < 0
    table = production.table
    assert table["payoff"].tolist() == pytest.approx(real.tolist())
    assert table["override_gain"].fillna(0).tolist() == pytest.approx((real - own).tolist())
    assert table["decision"].tolist() == decided["decision"].tolist()
    assert table["action_taken"].tolist() == taken["decision"].tolist()
    assert summary["retraining"] == before["retraining"]
    for key in ("expected_payoff", "actions", "outcomes", "log_loss", "calibration"):
        assert summary["policies"][0][key] == before["policies"][0][key]
    assert f"Of the 1,500 decisions, {marks.sum()} were overridden" in production.sentences(summary)
    assert "From 'fraud' to 'ok'" in production.page(summary)


def test_the_column_of_actions_is_checked(production, policy, month, paid):
    decided = production.score(policy, rows := month(2, 200))
    taken = flipped(decided, rows.index < 20)
    rows = rows.assign(done=taken["decision"].str.upper(), decision="nonsense")
    total = production.monitor(rows, "done", "decision", action="done")["total"]
    assert (total["payoff"], total["overridden"]) == (pytest.approx(paid(taken, rows).sum()), 20)
    with pytest.raises(InputError, match=r"'decision' holds 'nonsense' for '200000'.* 'ok', 'fr"):
        production.join(rows, "decision")
    with pytest.raises(InputError, match=r"`monitoring\.action` names 'don', .* 'done'"):
        production.join(rows, "done", action="don")
    with pytest.raises(InputError, match="more than one action in 'done'"):
        production.join(pd.concat([rows, rows.assign(done="ok")]), "done", action="done")


def test_the_actions_may_come_in_a_file_of_their_own(production, policy, month):
    taken = flipped(production.score(policy, rows := month(2, 200)), rows.index < 20)
    tables = {
        "a": rows[["key"]].assign(decision=taken["decision"]),
        "b": rows[["key", "status"]][10:],
    }
    ((_, lines),) = join_outcomes(production.log, tables, JoinOptions("key", "status", {})).runs
    assert lines["decision"].tolist() == taken["decision"].tolist()
    assert lines["payoff"].isna().tolist() == [True] * 10 + [False] * 190


def test_an_earlier_log_says_what_it_cannot_price(production, policy, month, paid):
    decided = production.score(policy, rows := month(2, 300))
    as_format_3(production.log.runs()[0])
    taken = flipped(decided, rows.index < 30)
    rows["decision"] = taken["decision"]
    summary = production.monitor(rows, "decision")
    assert summary["total"]["payoff"] == pytest.approx(paid(decided, rows)[30:].sum())
    assert summary["overrides"]["gain"] is None
    assert "leaves out 30 overridden rows" in production.sentences(summary)
    production.score(policy, rows.drop(columns="decision"))
    total = production.monitor(rows, "decision")["total"]
    assert (total["payoff"], "unpriced" in total) == (pytest.approx(paid(taken, rows).sum()), False)


def test_an_amount_that_comes_later_prices_either_action(production, month):
    def with_losses(rows):
        return rows.assign(
            loss=(rows["amount"] * (1 + rows["other"] ** 2)).where(rows["status"] == "fraud")
        )

    past, rows = with_losses(month(1)), with_losses(month(2, 600))
    table = PayoffTable({"pass": {"ok": 0, "fraud": "-loss"}, "-block": {"ok": -5, "fraud": 0}})
    X, y = past.drop(columns="status"), past["status"]
    policy = fit_policy(
        "risk", X, y, scoring=table, known_after=["loss"], positive="fraud", id="key"
    )
    blocked = production.score(policy, rows.drop(columns="loss"))["decision"] == "-block"
    waits = blocked & rows["loss"].notna() & (rows.index < 100)
    rows = rows.assign(decision=np.where(blocked, "pass", "'-block"), loss=rows["loss"].mask(waits))
    summary = production.monitor(rows, "decision", "loss")
    passing, blocking = -rows["loss"].fillna(0), -5.0 * (rows["status"] == "ok")
    assert summary["total"]["payoff"] == pytest.approx(np.where(blocked, passing, blocking).sum())
    found = summary["overrides"]
    assert found["gain"] == pytest.approx((np.where(blocked, 1, -1) * (passing - blocking)).sum())
    assert (found["estimated"], summary["total"]["estimated"]) == (waits.sum(),) * 2
    assert found["estimated_gain"] < 0


def test_named_actions_on_a_numeric_outcome(production, orders, demand_maker):
    production.target, (X, y, _) = "demand", demand_maker(300, 1)
    rows = X.assign(demand=y, key=range(300)).reset_index(drop=True)
    table = PayoffTable({"stock": "min(outcome, 40) - 4 * price", "drop": 0})
    was_stocked = production.score(orders.policy_.reprice(table), rows)["decision"] == "stock"
    worth = rows["demand"].clip(upper=40) - 4 * rows["price"]
    for _ in range(2):  # The formulas price another action in an earlier log too.
        summary = production.monitor(rows.assign(decision="stock"), "decision")
        assert summary["total"]["payoff"] == pytest.approx(worth.sum())
        assert summary["overrides"]["gain"] == pytest.approx(worth[~was_stocked].sum())
        as_format_3(production.log.runs()[0])


def test_an_experiment_goes_by_the_action_that_was_drawn(production, coupons, experiment_maker):
    """Staff give a coupon to customers who will buy anyway, and it has no effect on anybody."""
    production.target, rng = "bought", np.random.default_rng(0)
    X, _, means = experiment_maker(8000, 1)
    rows = X.drop(columns=["arm", "chance"]).reset_index(drop=True).assign(key=range(8000))
    rows["bought"] = 1 * (rng.random(8000) < means[:, 0])
    drawn = production.score(coupons.policy_, rows, explore=1, trained_on={"value"})["decision"]
    rows["arm"] = drawn.mask((rows["bought"] == 1) & (rng.random(8000) < 0.5), "coupon")
    summary = production.monitor(rows, "arm", treatment="arm")

    earned = rows["bought"] * rows["value"] - 1.5 * (rows["arm"] == "coupon")
    assert summary["total"]["payoff"] == pytest.approx(earned.sum())
    found = summary["overrides"]
    assert (found["gain"], found["estimated"]) == (None, (rows["arm"] != drawn).sum())
    assert not summary["policies"][0]["effect"]["over"][0]["gain_is_clear"]
    table = experiment_rows(production.join(rows, "arm", treatment="arm").runs, "bought", "arm", [])
    assert table["arm"].tolist() == drawn.tolist()
    assert abs(np.diff(table.groupby("arm")["bought"].mean())[0]) < 0.03


def test_without_payoffs_overrides_are_only_counted(production, month):
    past, rows = month(1), month(2, 200)
    X, y = past.drop(columns="status"), past["status"]
    policy = fit_policy("risk", X, y, scoring="f1", positive="fraud", id="key")
    taken = flipped(production.score(policy, rows), rows.index < 20)
    production.score(policy, rows, "second", live=False)
    summary = production.monitor(rows.assign(decision=taken["decision"]), "decision")
    assert (summary["total"]["payoff"], summary["overrides"]["gain"]) == (None, None)
    said = production.sentences(summary)
    assert "20 were overridden (10.0%). Policy second cannot be compared" in said
    assert "From 'ok' to 'fraud'" in production.page(summary)


def test_a_budget_is_used_by_the_orders_that_were_placed(production, orders, demand_maker):
    production.target, (X, y, _) = "demand", demand_maker(300, 1)
    rows = X.assign(demand=y, key=range(300)).reset_index(drop=True)
    decided = production.score(orders.policy_, rows, budget={"spend": 9000})["decision"]
    placed = decided.astype(float).mask(rows.index < 100, 30)
    cells = np.where(rows.index < 100, "30", "")
    summary = production.monitor(rows.assign(decision=cells), "decision")
    assert summary["runs"][0]["budgets"][0]["used"] == pytest.approx(placed @ rows["cost"])
    short, margin = rows["demand"] - placed, rows["price"] - rows["cost"]
    costs = np.maximum(margin * short, -rows["cost"] * short)
    assert summary["total"]["payoff"] == pytest.approx(-costs.sum())
    assert "A higher number than was decided" in production.page(summary)
    with pytest.raises(InputError, match=r"'decision'.*'plenty'"):
        production.join(rows.assign(decision=np.where(rows.index < 1, "plenty", "3")), "decision")
