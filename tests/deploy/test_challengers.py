"""A policy that decided the same rows as the live one is compared with it, row by row."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import Newsvendor, PayoffTable, fit_policy


def test_both_are_valued_by_the_challengers_payoffs(production, policy, cautious, month, paid):
    rows = month(2).assign(n=np.tile([0.5, 1, 2], 500))
    live = production.score(policy, rows, weight="n", explore=0.2)
    for _ in range(2):
        other = production.score(cautious, rows, "second", live=False, weight="n")
    summary = production.monitor(rows.assign(decision="ok"), "decision")

    own = live.assign(decision=np.where(live["propensity_fraud"] > 0.5, "fraud", "ok"))
    gains = (paid(other, rows, 20) - paid(own, rows, 20)) * rows["n"]
    (found,) = summary["challengers"]
    assert (found["policy"], found["live"], found["rows"]) == ("second", "first", 1500)
    assert found["changed"] == found["measured"] == (own["decision"] != other["decision"]).sum()
    assert (found["gain"], found["verdict"]) == (pytest.approx(gains.sum()), "gain")
    half_width = 1.96 * gains.std() * np.sqrt(1500)
    assert np.diff(found["gain_interval"])[0] / 2 == pytest.approx(half_width, rel=0.2)
    assert "It is clearly better. Its gain" in production.sentences(summary)
    assert "Challengers" in production.page(summary)


def test_training_rows_and_another_budget_prove_nothing(production, policy, train, month):
    rows = month(2)
    production.score(policy, rows)
    production.score(train(pd.concat([month(1), rows[:600]])), rows, "second", live=False)
    production.score(policy, rows, "third", live=False, budget=5)
    summary = production.monitor(rows)
    assert [one["rows"] for one in summary["challengers"]] == [900, 0]
    assert "It had another budget" in production.sentences(summary)
    ignored = [run.name for run in production.log.runs()[1:]]
    assert "challengers" not in production.monitor(rows, ignore_runs=ignored)


def applicants(seed, size):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"key": range(size), "risk": rng.normal(size=size)})
    rows["rough"] = rows["risk"] + 1.5 * rng.normal(size=size)
    return rows.assign(status=1 * (rng.random(size) < expit(-2 + 2 * rows["risk"])))


@pytest.fixture(scope="module")
def lenders():
    """A policy with a rough score, and one with a good score and its actions in another order."""
    past, table = applicants(0, 3000), {"approve": {0: 1, 1: -5}, "decline": {0: 0, 1: 0}}
    X, y = past.drop(columns="status"), past["status"]
    tables = table, dict(reversed(table.items()))
    return [
        fit_policy(score, X, y, scoring=PayoffTable(one, hides_outcome=["decline"]), id="key")
        for score, one in zip(("rough", "risk"), tables, strict=True)
    ]


@pytest.mark.parametrize("explore", [0, 0.3])
def test_a_declined_row_counts_only_by_its_chance_of_being_seen(explore, production, lenders):
    rows = applicants(1, 6000)
    live = production.score(lenders[0], rows, explore=explore)
    other = production.score(lenders[1], rows, "second", live=False)
    is_booked, approves = (one["decision"] == "approve" for one in (live, other))
    (found,) = production.monitor(rows[is_booked])["challengers"]

    chance, worth = live.get("propensity_approve", 1.0 * is_booked), 1 - 6 * rows["status"]
    more = 1 * approves - (chance == 1)
    if explore:
        expected = 1 - 6 * other["probability"]
        estimate = more * (expected + is_booked / chance * (worth - expected))
        assert (found["gain"], found["estimated"]) == (pytest.approx(estimate.sum()), 0)
        assert found["gain_interval"][0] < more @ worth < found["gain_interval"][1]
    else:
        assert found["gain"] == pytest.approx((more * worth)[is_booked].sum())
        assert found["estimated"] == (more > 0).sum()
        assert found["estimated_gain"] == pytest.approx(other["expected_payoff"][more > 0].sum())


def test_a_gain_is_not_clear_if_the_rows_that_nobody_saw_may_undo_it(production, lenders):
    """The challenger declines the worst approved rows, and approves many that were declined."""
    past, rows = applicants(0, 3000), applicants(1, 6000)
    X, y = past.drop(columns="status"), past["status"]
    reckless = fit_policy("own", X.assign(own=X["risk"]), y, scoring=lenders[1].objective, id="key")
    rows["own"] = rows["risk"].mask(rows["rough"] > 0.5, -2.0)
    is_booked = production.score(lenders[0], rows)["decision"] == "approve"
    production.score(reckless, rows, "second", live=False)
    summary = production.monitor(rows[is_booked])
    (found,) = summary["challengers"]
    assert (found["gain_interval"][0] > 0, found["verdict"]) == (True, None)
    assert "may outweigh that" in production.sentences(summary)


@pytest.mark.parametrize("explore", [0, 0.5])
def test_an_experiment_needs_both_actions_to_have_had_a_chance(
    explore, production, coupons, experiment_maker
):
    production.target, (X, _, means) = "bought", experiment_maker(8000, 1)
    rows = (
        X.drop(columns=["arm", "chance"]).reset_index(drop=True).assign(key=range(8000), bought=0)
    )
    capped = coupons.policy_.reprice(limits={"max_share": 0.05}, out_of_fold=coupons.out_of_fold_)
    live = production.score(capped, rows, explore=explore)
    gives = production.score(coupons.policy_, rows, "second", live=False)["decision"] == "coupon"
    got = live["decision"] == "coupon"
    rows["bought"] = 1 * (np.random.default_rng(0).random(8000) < np.where(got, *means.T[::-1]))
    (found,) = production.monitor(rows)["challengers"]
    if explore:
        more = 1 * gives - (live["propensity_coupon"] > 0.5)
        truth = more @ (np.diff(means)[:, 0] * rows["value"] - 1.5)
        assert 0 < found["gain_interval"][0] < truth < found["gain_interval"][1]
    else:
        assert (found["gain"], found["verdict"], found["estimated"]) == (
            None,
            None,
            (gives != got).sum(),
        )


@pytest.mark.parametrize("underage", [0.5, 9])
def test_sales_prove_a_lower_order_and_only_bound_a_higher_one(
    underage, production, orders, demand_maker
):
    production.target, (X, y, _) = "demand", demand_maker(1500, 1)
    rows = X.assign(demand=y.round(1), key=range(1500)).reset_index(drop=True)
    live, other = (
        production.score(
            orders.policy_.reprice(Newsvendor(cost, 2, step=1)), rows, name, live=is_live
        )["decision"].astype(float)
        for cost, name, is_live in ((2, "first", True), (underage, "second", False))
    )
    summary = production.monitor(rows.assign(demand=np.minimum(rows["demand"], live)))

    def earned(order):
        return -np.maximum(underage * (rows["demand"] - order), 2 * (order - rows["demand"]))

    (found,), gains = summary["challengers"], earned(other) - earned(live)
    is_seen = (rows["demand"] < live) | (other <= live)
    assert found["gain"] == pytest.approx(gains[is_seen].sum())
    assert found["gain_interval"][0] < gains.sum() < found["gain_interval"][1]
    assert found["verdict"] == ("gain" if underage < 2 else None)
