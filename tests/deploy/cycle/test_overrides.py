"""Overrides where the action decides how much is seen of the outcome."""

import numpy as np
import pandas as pd
import pytest


def underwritten(desk, rows):
    """Approve some good declined loans, and decline most of the bad approved ones."""
    lines, draws = desk.score(rows), np.random.default_rng(0).random(len(rows))
    was_approved = (lines["decision"] == "approve").to_numpy()
    rows = rows.assign(_added=~was_approved & (rows["_bad"] == 0) & (draws < 0.3))
    rows["_stopped"] = was_approved & (rows["_bad"] == 1) & (draws < 0.7)
    rows["_booked"] = (was_approved | rows["_added"]) & ~rows["_stopped"]
    rows["decision"] = np.where(rows["_booked"], "approve", "decline")
    return rows.assign(bad=rows["_bad"].where(rows["_booked"])), lines.reset_index(drop=True)


def test_what_is_hidden_goes_by_the_action_taken(desk_of, applicants):
    desk = desk_of("hidden", scoring={"explore": 0.1})
    rows, lines = underwritten(desk, applicants(12, 6000))
    summary = desk.monitor(rows[["key", "bad", "decision"]])
    added, stopped, total = rows["_added"], rows["_stopped"], summary["total"]
    assert total["payoff"] == pytest.approx(rows["_worth"][rows["_booked"]].sum())
    assert (total["partial"]["hidden"], total["estimated"]) == ((~rows["_booked"]).sum(), 0)
    found = summary["overrides"]
    assert (found["measured"], found["estimated"]) == (added.sum(), stopped.sum())
    assert found["gain"] == pytest.approx(rows["_worth"][added].sum())
    assert found["estimated_gain"] == pytest.approx(-lines["expected_payoff"][stopped].sum())
    assert "but that is not measured" in desk.said

    (rate,) = summary["policies"][0]["outcomes"]
    assert rate["observed"] == pytest.approx(rows["bad"][~added].mean())
    assert rate["interval"][1] < 0.6 * rate["expected"]
    assert summary["retraining"]["state"] == "not_yet"
    explored = lines["explored"] & (lines["decision"] == "approve") & ~stopped
    cost = summary["policies"][0]["exploring"]["reported_cost"]
    assert cost == pytest.approx(-rows["_worth"][explored].sum())

    new = desk.next.set_index("key").loc[rows["key"]].reset_index()
    assert new["bad"].notna().equals(rows["_booked"] & ~added)
    assert (
        new["propensity_approve"].tolist() == lines["propensity_approve"].mask(stopped, 0).tolist()
    )
    desk.split(desk.adopt_next())


def test_overrides_do_not_hide_a_policy_that_has_gone_bad(desk_of, applicants):
    desk = desk_of("hidden")
    rows = applicants(12, 3000, shift=1.0)
    taken = desk.score(rows)["decision"].mask(rows.index % 10 == 0, "decline").to_numpy()
    outcomes = rows[["key"]].assign(decision=taken, bad=rows["_bad"].where(taken == "approve"))
    findings = desk.monitor(outcomes)["retraining"]["findings"]
    assert {"payoff", "rate"} <= {one["kind"] for one in findings}


def test_an_open_loan_that_was_approved_by_hand_is_an_estimate(desk_of, applicants, book):
    desk = desk_of("open")
    rows, _ = underwritten(desk, applicants(12))
    actions = rows[["key", "decision"]]
    found = desk.monitor(actions.merge(book(rows[rows["_booked"]], 14), "left"))["overrides"]
    assert (found["gain"], found["estimated"]) == (None, found["changed"])
    found = desk.monitor(actions.merge(book(rows[rows["_booked"]], 19), "left"))["overrides"]
    assert found["gain"] == pytest.approx(rows["_worth"][rows["_added"]].sum())


def cost(orders, demand):
    return -3 * (demand - orders).clip(lower=0) - 2 * (orders - demand).clip(lower=0)


@pytest.mark.parametrize("change", [4, -4])
def test_a_day_sells_out_at_the_order_that_was_placed(change, desk_of, days, sold):
    desk = desk_of("shop")
    rows = sold(desk, days(1, 2000))
    before = desk.monitor(rows[["key", "sales"]])
    is_changed, demand = rows.index % 3 == 0, rows["_demand"]
    placed = rows["_order"] + change * is_changed
    outcomes = rows[["key"]].assign(sales=np.minimum(placed, demand), decision=placed)
    summary, is_out = desk.monitor(outcomes), demand >= placed

    assert (desk.ledger["state"] == "sold_out").tolist() == is_out.tolist()
    assert summary["total"]["payoff"] == pytest.approx(cost(placed, demand)[~is_out].sum())
    new = desk.next.set_index("key").loc[rows["key"]]
    assert new["sold_out"].tolist() == is_out.tolist()
    found, gains = summary["overrides"], cost(placed, demand) - cost(rows["_order"], demand)
    assert found["gain_interval"][0] < gains.sum() < found["gain_interval"][1]
    assert summary["retraining"]["state"] == "not_yet"
    if change > 0:  # The sales then show all that the lower order would have earned.
        assert (found["gain"], found["estimated"]) == (pytest.approx(gains.sum()), 0)
        assert summary["policies"][0]["numeric"] == before["policies"][0]["numeric"]
    else:
        assert found["gain"] == pytest.approx(gains[~is_out].sum())
        assert found["estimated_gain"] == pytest.approx(gains[is_out].sum(), rel=0.25)
    assert pd.to_numeric(desk.ledger["action_taken"]).tolist() == placed.tolist()


def test_the_column_of_past_orders_also_says_which_were_placed(desk_of, days, sold):
    desk = desk_of("shop", data={"baseline": "ordered", "censored": "sales >= ordered"})
    rows = sold(desk, days(1, 2000))
    placed, demand = rows["_order"] + 4 * (rows.index % 3 == 0), rows["_demand"]
    total = desk.monitor(rows[["key"]].assign(sales=demand.clip(upper=placed), ordered=placed))
    assert total["total"]["payoff"] == pytest.approx(cost(placed, demand)[demand < placed].sum())


def test_a_spend_that_depends_on_the_outcome_counts_as_it_turned_out(desk_of, applicants):
    spend = {"approve": {0: 1, 1: "0.01 * amount"}}
    desk = desk_of("hidden", objective={"spend": spend}, scoring={"budget": {"spend": 9_000}})
    desk.policy = desk.policy.reprice(desk.parameters.objective.build())
    rows, _ = underwritten(desk, applicants(12, 6000, shift=1))
    (budget,) = desk.monitor(rows[["key", "bad", "decision"]])["runs"][0]["budgets"]
    real = np.where(rows["_bad"], 0.01 * rows["amount"], 1)[rows["_booked"]].sum()
    assert budget["used"] == pytest.approx(real)
    assert budget["expected"] != pytest.approx(real, rel=0.05)
    assert "was expected" in desk.page
    assert desk.scored["totals"][0]["is_expected"]
