"""The figures are those of the policy as it will run, beside the best that needs no model."""

import numpy as np
import pandas as pd
import pytest

from bottomline import (
    BayesSearchCV,
    InputError,
    Newsvendor,
    PayoffTable,
    QuantityPayoff,
    evaluate,
    fit_policy,
)

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain|The policy loses money")

CHECKS = PayoffTable({"pass": {0: 0, 1: -100}, "check": {0: -5, 1: -5}}, spend={"check": 5})
QUICK = {"models": ["lightgbm"], "n_iter": 1, "random_state": 0, "verbose": False}


def claims(seed, size=1_000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.beta(1, 4, size), "noise": rng.random(size)})
    return X, pd.Series((rng.random(size) < X["risk"]) * 1)


def demand(seed, size=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"usual": rng.uniform(20, 60, size), "stock": rng.integers(0, 30, size)})
    return X, pd.Series(rng.poisson(X["usual"]))


@pytest.fixture(scope="module")
def policy():
    return fit_policy("risk", *claims(0), scoring=CHECKS)


@pytest.mark.parametrize("budget", [{"check": 50}, {"spend": 250}])
def test_the_ledger_and_the_yearly_gain_keep_to_the_budget(policy, budget):
    X, y = claims(1)
    report = evaluate(policy, X, y, budget=budget, yearly_volume=3_000)
    top = X["risk"].nlargest(50).index
    assert {*X.index[report.ledger["decision"] == "check"]} == {*top}
    gain = 100 * y[top].sum() - 250
    assert report.figures["best_allowed"]["gain"] == pytest.approx(gain)
    assert report.summary["yearly"]["gain"] == pytest.approx(3 * gain)
    at_random = 50 * (100 * y.mean() - 5)
    assert report.figures["no_model"]["gain"] == pytest.approx(gain - at_random)
    assert "decided as one batch, with a budget of" in report.html


def test_each_batch_gets_the_budget_in_the_order_of_time(policy):
    X, y = claims(1)
    X["day"] = np.random.default_rng(0).permutation(1_000) // 400
    report = evaluate(policy, X, y, budget={"check": 20}, batch_size=400, time="day")
    assert (report.ledger["decision"] == "check").groupby(X["day"]).sum().tolist() == [20, 20, 10]
    with pytest.raises(InputError, match="`batch_size` is 0"):
        evaluate(policy, X, y, budget={"check": 20}, batch_size=0)


def test_a_weighted_row_uses_as_much_of_the_budget_as_it_stands_for(policy):
    X, y = claims(1)
    ledger = evaluate(policy, X, y, np.where(y, 1, 5), budget={"check": 200}).ledger
    assert 195 < ledger["weight"][ledger["decision"] == "check"].sum() <= 200


def test_a_budget_replaces_a_cap_and_binds_another_policy_too(policy):
    X, y = claims(1)
    capped = policy.reprice(limits={"max_share": {"check": 0.01}})
    report = evaluate(capped, X, y, budget={"check": 50}, baseline=policy)
    assert (report.figures["limits"], report.figures["today"]["gain"]) == ([], 0)
    by_rule = evaluate(policy, X, y, budget={"check": 50}, baseline="risk > 0.1")
    assert f"the current rule uses {(X['risk'] > 0.1).sum()} rows" in repr(by_rule)


def test_a_budget_of_units_binds_the_policy_and_the_no_model_baseline():
    policy = fit_policy("usual", *demand(0), scoring=Newsvendor(3, 1, step=1))
    report = evaluate(policy, *demand(1), budget=8_200)
    assert report.ledger[["decision", "decision_no_model"]].sum().tolist() == pytest.approx(
        [8_200] * 2
    )
    assert report.figures["yardstick"] == "always_20.0"


def test_exploring_costs_what_its_random_actions_lose(policy):
    X, y = claims(1, 4_000)
    capped = policy.reprice(limits={"max_share": {"check": 0.1}})
    own, report = (evaluate(capped, X, y, explore=share) for share in (0, 0.4))
    changed = report.ledger["decision"] != own.ledger["decision"]
    # Half of the drawn rows that had a check give it up, and as many others get one.
    assert changed.mean() == pytest.approx(2 * 0.1 * 0.4 / 2, abs=0.01)
    earned = np.where(report.ledger["decision"] == "check", -5, -100 * y)
    assert report.figures["payoff"] == earned.sum()
    assert report.figures["limits"][0]["value"] == own.figures["limits"][0]["value"]
    assert report.figures["limits"][0]["explored"] == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("limits", [{"max_share": {"check": 0.3}}, {"max_mean_spend": 1.5}])
def test_under_a_cap_noise_adds_nothing_to_sharing_it_out(limits):
    X, y = claims(1)
    report = evaluate(fit_policy("noise", *claims(0), scoring=CHECKS, limits=limits), X, y)
    baseline = report.figures["baselines"]["no_model"]
    assert baseline["payoff"] == pytest.approx(-0.7 * 100 * y.sum() - 0.3 * 5 * len(y))
    assert report.ledger["payoff_no_model"].sum() == pytest.approx(baseline["payoff"])
    assert baseline["keeps_limits"]
    assert report.figures["best_allowed"]["gain_is_clear"]
    assert not report.figures["no_model"]["gain_is_clear"]


def test_the_no_model_baseline_earns_at_least_what_a_constant_action_does():
    """Dearer loans default so much more that going by the interest alone picks the worst."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"interest": rng.uniform(5, 25, 4_000), "noise": rng.random(4_000)})
    y = pd.Series((rng.random(4_000) < (X["interest"] - 5) / 75) * 1)
    loans = PayoffTable({"approve": {0: "interest", 1: -70}, "decline": {0: 0, 1: 0}})
    policy = fit_policy("noise", X[::2], y[::2], scoring=loans, decision="expected_value")
    figures = evaluate(policy, X[1::2], y[1::2]).figures
    assert figures["no_model"]["gain"] == figures["gain"] < 0


def test_an_experiment_s_budget_goes_by_the_known_amounts_without_a_model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"worth": rng.uniform(20, 200, 3_000), "arm": rng.choice(["no", "yes"], 3_000)}
    )
    y = pd.Series((rng.random(3_000) < np.where(X["arm"] == "yes", 0.5, 0.2)) * 1)
    offers = PayoffTable({"no": {0: 0, 1: "worth"}, "yes": {0: -2, 1: "worth - 2"}})
    search = BayesSearchCV(scoring=offers, treatment="arm", **QUICK).fit(X[::2], y[::2])
    report = evaluate(search, X[1::2], y[1::2], budget={"yes": 300})
    offered = report.ledger.index[report.ledger["decision_no_model"] == "yes"]
    assert len(offered) > 290
    assert {*offered} <= {*X["worth"][1::2].nlargest(300).index}
    assert not report.figures["no_model"]["gain_is_clear"]


@pytest.mark.parametrize("numeric", [True, False])
def test_what_an_entity_s_own_past_shows_is_not_credited_to_the_model(numeric):
    rng, (day, shop) = np.random.default_rng(0), np.divmod(np.arange(80 * 20), 20)
    X = pd.DataFrame({"day": day, "shop": [f"S{one}" for one in shop]})
    y = pd.Series(rng.poisson(5 + 10 * shop) if numeric else rng.random(len(X)) < 0.6 * (shop < 5))
    scoring = Newsvendor(3, 1) if numeric else PayoffTable({"a": {0: 0, 1: -3}, "b": {0: -1, 1: 0}})
    search = BayesSearchCV(scoring=scoring, time="day", entities=["shop"], gap=1, **QUICK)
    y = y * 1
    figures = evaluate(search.fit(X[day < 60], y[day < 60]), X[day >= 60], y[day >= 60]).figures
    assert figures["no_model"]["gain"] < 0.1 * figures["gain"] > 0


@pytest.mark.parametrize(
    ("payoff", "pack", "has_stock"),
    [
        ("5 * min(quantity, outcome) - 2 * quantity", 1, False),
        ("5 * min(quantity + stock, outcome) - 2 * quantity", 1, True),
        ("5 * min(quantity, outcome / 6) - 2 * quantity", 6, False),
        (
            "-3 * max(outcome - stock - 4 * quantity, 0) - max(4 * quantity + stock - outcome, 0)",
            4,
            True,
        ),
    ],
)
def test_shortage_and_the_forecast_s_order_count_stock_and_packs(payoff, pack, has_stock):
    X, y = demand(1)
    report = evaluate(fit_policy("usual", *demand(0), scoring=QuantityPayoff(payoff, step=1)), X, y)
    ledger, stock = report.ledger, X["stock"] * has_stock
    short = (y - stock - pack * ledger["decision"]).clip(0)
    assert report.figures["quantity"]["service_level"] == pytest.approx((short == 0).mean())
    assert report.figures["quantity"]["units_short"] == pytest.approx(short.sum())
    wanted = ((ledger["forecast"] - stock) / pack).round().clip(0)
    assert ledger["decision_forecast"].tolist() == wanted.tolist()


def test_the_best_constant_is_found_in_a_unit_far_smaller_than_the_outcome_s():
    (X, y), grams = demand(1), "2 * min(quantity / 1000, outcome) - quantity / 1000"
    report = evaluate(fit_policy("usual", *demand(0), scoring=QuantityPayoff(grams)), X, y)
    assert report.figures["best_constant"] == pytest.approx(1000 * y.median(), abs=500)


@pytest.mark.parametrize(
    "payoff",
    [
        "(80 - quantity) * (quantity >= outcome)",
        "quantity * (quantity <= outcome)",
        "quantity * max(outcome - 2 * quantity, 0)",
    ],
)
def test_a_bid_or_a_price_has_no_service_level_and_no_forecast_to_order(payoff):
    policy = fit_policy("usual", *demand(0), scoring=QuantityPayoff(payoff, high=100))
    report = evaluate(policy, *demand(1), segments="stock")
    assert (report.figures["quantity"], report.figures["forecast"]) == (None, None)
    assert "ervice level" not in report.html


@pytest.mark.parametrize(("groups", "as_text"), [(20, True), (20, False), (60, False)])
def test_one_badly_treated_group_among_many_counts(policy, groups, as_text):
    X, y = claims(1, 4_000)
    codes = np.arange(len(X)) % groups
    codes[(codes == 7) & (np.arange(len(X)) > 3_000)] = 8
    X["risk"] = np.where(codes == 7, 0.9, X["risk"])
    X["origin"] = [f"origin {one}" for one in codes] if as_text else codes
    capped = policy.reprice(limits={"max_share": {"check": 0.1}})
    lowest = evaluate(capped, X, y, protected="origin").figures["fairness"]["lowest"]
    assert (lowest["group"], lowest["value"]) == ("origin 7" if as_text else "7", 0)


def test_ages_that_fare_alike_stay_in_bands(policy):
    X, y = claims(1, 4_000)
    X["age"] = np.random.default_rng(2).integers(18, 80, len(X))
    (age,) = evaluate(policy, X, y, protected="age").figures["fairness"]["columns"]
    assert len(age["groups"]) == 5


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_a_baseline_that_expects_too_little_gets_no_more_of_a_spend():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=9_000), "wave": rng.integers(0, 3, 9_000)})
    y, rare = (1 * (rng.logistic(size=9_000) < X["x"].to_numpy() - one) for one in (1, 3))
    mail = PayoffTable({"skip": {0: 0, 1: 0}, "mail": {0: -1, 1: 40}}, {"mail": {0: 1, 1: 6}})
    ours, stale = (fit_policy("x", X[:6_000], one[:6_000], scoring=mail) for one in (y, rare))
    asked = {"budget": {"spend": 300}, "per": ["wave"], "baseline": stale}
    figures = evaluate(ours, X[6_000:], y[6_000:], **asked).figures
    assert 285 < figures["budget"]["totals"][0]["today"] <= 300
    assert figures["baselines"]["no_model"]["keeps_limits"]
