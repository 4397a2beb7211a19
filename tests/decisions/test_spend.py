"""Limits and budgets on what a few actions spend, and random actions for the next experiment."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate, fit_policy, load_policy

TABLE = {
    "approve": {0: 0, 1: "-amount"},
    "review": {0: "-fee", 1: "-fee - 0.3 * amount"},
    "investigate": {0: -8, 1: -8},
}
SPEND = {"review": "fee", "investigate": 8}


def rows(count, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"p": rng.random(count), "amount": rng.uniform(5, 100, count)})
    return X.assign(fee=rng.uniform(1, 4, count)), (rng.random(count) < X["p"]) * 1


def values_and_spends(X):
    p, amount, fee = X["p"], X["amount"], X["fee"]
    values = np.column_stack([-p * amount, -fee - 0.3 * p * amount, 0 * p - 8])
    return values, np.column_stack([0 * p, fee, 0 * p + 8])


def optimum(X, total):
    values, spends = values_and_spends(X)
    one_each = np.kron(np.eye(len(X)), np.ones(3))
    return -linprog(-values.ravel(), [spends.ravel()], [total], one_each, np.ones(len(X))).fun


def totals(X, decisions):
    codes = pd.Index(TABLE).get_indexer(decisions)
    return [one[np.arange(len(X)), codes].sum() for one in values_and_spends(X)]


@pytest.fixture(scope="module")
def policy(policy_for):
    return policy_for(PayoffTable(TABLE, SPEND), *rows(300, 0))


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0, 200))
def test_a_budget_is_kept_and_earns_a_linear_programme_s_optimum_but_for_one_row(
    policy, seed, count, total
):
    X, _ = rows(count, seed)
    value, spend = totals(X, policy.decide(X, budget={"spend": total})["decision"])
    assert spend <= total + 1e-9
    best = optimum(X, total)
    assert best - np.ptp(values_and_spends(X)[0], axis=1).max() - 1e-6 <= value <= best + 1e-6


def test_a_limit_is_met_by_a_price_that_is_stored_and_reported(policy_for):
    X, y = rows(600, 1)
    limited = policy_for(PayoffTable(TABLE, SPEND), X, y, limits={"max_mean_spend": 2})
    value, spend = totals(X, limited.predict(X))
    assert 1190 < spend <= 1200
    assert value == pytest.approx(optimum(X, 1200), rel=0.005)
    figures = evaluate(limited, X, y).figures
    assert figures["limits"][0]["value"] == pytest.approx(spend / 600)
    slope = (optimum(X, 1230) - optimum(X, 1170)) / 60
    assert figures["limits"][0]["shadow_price"] == pytest.approx(slope, rel=0.05)
    points = figures["spend_curve"]["points"]
    assert points[0]["spend"] == 0
    assert np.diff([one["spend"] for one in points]).max() < 0.25 * points[-1]["spend"]


def test_a_limit_on_spend_holds_together_with_others(policy_for):
    X, y = rows(600, 1)
    limits = {"max_mean_spend": 2, "max_share": {"review": 0.2}, "min_recall": 0.3}
    decisions = policy_for(PayoffTable(TABLE, SPEND), X, y, limits=limits).predict(X)
    assert 1100 < totals(X, decisions)[1] <= 1200
    assert (decisions == "review").mean() <= 0.2


def test_an_experiment_and_a_quantity_show_the_gain_at_each_spend(
    coupons, experiment_maker, orders, new_demand, tmp_path
):
    X, y, _ = experiment_maker(3000, 1)
    limited = coupons.policy_.reprice(
        limits={"max_mean_spend": 0.3}, out_of_fold=coupons.out_of_fold_
    )
    limited.save(tmp_path)
    assert 1.5 * (load_policy(tmp_path).predict(X) == "coupon").mean() == pytest.approx(
        0.3, abs=0.04
    )
    assert (limited.decide(X, budget={"spend": 150})["decision"] == "coupon").sum() == 100
    for report in (evaluate(coupons, X, y), evaluate(orders, *new_demand)):
        points = pd.DataFrame(report.figures["spend_curve"]["points"])
        assert points["gain"].iloc[-1] == pytest.approx(report.figures["gain"])
        assert points["spend"].corr(points["gain"]) > 0.8
        assert "spend" in report.charts


@pytest.mark.parametrize(
    ("objective", "limits", "message"),
    [
        (lambda: PayoffTable(TABLE), 2, "needs the objective's `spend`"),
        (lambda: CostBenefitMatrix(false_positive=-1, false_negative=-2), 2, "in a PayoffTable"),
        (lambda: PayoffTable(TABLE, {"reveiw": 1}), 2, "Did you mean 'review'"),
        (lambda: PayoffTable(TABLE, 3), 2, "Give each action's"),
        (lambda: PayoffTable(TABLE, {"review": "-fee"}), 2, "'review' is negative"),
        (lambda: PayoffTable(TABLE, SPEND | {"approve": 1}), 0.5, "cheapest actions spend 1 on"),
    ],
)
def test_a_wrong_spend_is_named(objective, limits, message, policy_for):
    with pytest.raises(InputError, match=message):
        policy_for(objective(), *rows(100, 0), limits={"max_mean_spend": limits})


@pytest.mark.parametrize("spend", [-3, "-value"])
def test_a_negative_spend_cannot_lift_a_budget_after_repricing(spend, coupons, experiment_maker):
    policy = coupons.policy_.reprice(PayoffTable(coupons.scoring.table, {"coupon": spend}))
    with pytest.raises(InputError, match="would add to the budget"):
        policy.decide(experiment_maker(50, 1)[0], budget={"spend": 10})


def test_random_actions_have_the_propensities_that_are_written_beside_them(policy):
    X, _ = rows(30_000, 2)
    plain, lines = policy.decide(X), policy.decide(X, explore=0.3, random_state=1)
    assert lines.equals(policy.decide(X, explore=0.3, random_state=1))
    assert lines["explored"].mean() == pytest.approx(0.3, abs=0.01)
    assert lines[[*plain]][~lines["explored"]].equals(plain[~lines["explored"]])
    assert lines["expected_payoff"].sum() == pytest.approx(totals(X, lines["decision"])[0])
    for action in TABLE:
        rates = (lines["decision"] == action).groupby(lines[f"propensity_{action}"]).mean()
        assert rates.index.tolist() == pytest.approx([0.1, 0.8])
        assert rates.tolist() == pytest.approx([0.1, 0.8], abs=0.02)
    others = (
        policy.decide(X, explore=0.3),
        policy.decide(X.assign(fee=2), explore=0.3, random_state=1),
    )
    for other in others:
        assert abs(other["explored"].corr(lines["explored"])) < 0.03
    with pytest.raises(InputError, match="Give a share from 0 to 1"):
        policy.decide(X, explore=5)


@pytest.mark.parametrize(("idle", "spend"), [("skip", None), ("leave", {"call": 1})])
def test_a_plain_number_never_caps_the_action_that_does_nothing(idle, spend, numeric):
    X, y = numeric
    table = PayoffTable({idle: {0: -5, 1: 0}, "call": {0: -1, 1: -1}}, spend)
    with pytest.raises(InputError, match="The budget names no action"):
        fit_policy("risk", X, 1 - y, scoring=table).decide(X, budget=25)
    with pytest.raises(InputError, match="`max_share` names no action"):
        fit_policy("risk", X, 1 - y, scoring=table, limits={"max_share": 0.02})
    lines = fit_policy("risk", X, 1 - y, scoring=table, positive=0).decide(X, budget={"call": 25})
    assert (lines["decision"] == "call").sum() == 25
