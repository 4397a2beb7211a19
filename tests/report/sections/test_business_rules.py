"""What the report says of business rules and of budgets for groups, against sums by hand."""

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, PayoffTable, Rule, evaluate, fit_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain|The policy loses money")

TABLE = {"approve": {0: 10, 1: -40}, "decline": {0: 0, 1: 0}}
RULES = [
    Rule("under <b>age</b>", "age < 20", action="decline"),
    Rule("staff", "age == 40", forbid="decline"),
    Rule("never", "age > 99", action="decline"),
]
CHECKS = PayoffTable({"pass": {0: 0, 1: -100}, "check": {0: -5, 1: -5}})


def loans(seed, size=2_000):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.beta(1, 5, size), "noise": rng.random(size)})
    X = X.assign(age=rng.integers(16, 60, size), team=rng.choice([*"abcd"], size))
    X["day"] = pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(10, size=size), "D")
    return X, pd.Series(1 * (rng.random(size) < X["risk"]))


def earned(decisions, y):
    return np.where(decisions == "approve", np.where(y, -40, 10), 0).sum()


@pytest.fixture(scope="module")
def policy():
    return fit_policy("risk", *loans(0), scoring=PayoffTable(TABLE), rules=RULES)


@pytest.mark.parametrize("options", [{}, {"budget": {"approve": 200}, "per": "team"}])
def test_a_rule_s_gain_is_what_the_policy_earns_less_what_it_would_without_it(policy, options):
    X, y = loans(1)
    report, ours = evaluate(policy, X, y, **options), policy.decide(X, **options)
    assert report.ledger[["decision", "decided_by"]].equals(ours[["decision", "decided_by"]])
    for rule, found in zip(RULES, report.figures["business_rules"], strict=True):
        others = policy.reprice(rules=[one for one in RULES if one != rule]).decide(X, **options)
        assert found["applies"] == X.eval(rule.when).sum()
        assert found["changed"] == (others["decision"] != ours["decision"]).sum()
        assert found["gain"] == earned(ours["decision"], y) - earned(others["decision"], y)
        assert (found["gain_interval"] is None) == (rule.name == "never")
    for page in (report.html, report.model_card.html):
        assert "under &lt;b&gt;age" in page
        assert "<b>age" not in page


def test_a_rule_that_an_earlier_one_overrules_is_pointed_out(policy):
    X, y = loans(1)
    report = evaluate(
        policy.reprice(rules=[Rule("a", "team == 'a'", action="approve"), RULES[0]]), X, y
    )
    size = ((X["team"] == "a") & (X["age"] < 20)).sum()
    assert f"gives way to an earlier rule on {size} rows" in " ".join(str(report).split())


def test_the_baselines_that_need_no_model_keep_the_rules_too(policy):
    X, y = loans(1)
    baselines = evaluate(policy, X, y).figures["baselines"]
    assert baselines["always_approve"]["payoff"] == earned(
        np.where(X["age"] < 20, "", "approve"), y
    )
    assert baselines["always_decline"]["payoff"] == earned(
        np.where(X["age"] == 40, "approve", ""), y
    )
    assert baselines["no_model"]["payoff"] == baselines["always_approve"]["payoff"]


def test_a_rule_whose_rows_never_show_an_outcome_has_only_the_model_s_estimate():
    def declined_by_law(seed):
        X, y = loans(seed)
        is_seen = X["age"] >= 20
        return X.assign(chance=1.0 * is_seen), y.where(is_seen)

    hiding = PayoffTable(TABLE, hides_outcome=["decline"])
    rules = [Rule("young", "age < 20", action="decline")]
    policy = fit_policy(
        "risk", *declined_by_law(0), scoring=hiding, propensity="chance", rules=rules
    )
    report = evaluate(policy, *declined_by_law(1))
    (found,) = report.figures["business_rules"]
    assert found["gain"] is found["gain_interval"] is None
    assert found["unmeasured"] == found["changed"] > 100
    assert found["estimated_gain"] < 0
    assert "Not measurable" in report.html


def test_under_each_team_s_budget_noise_adds_nothing_to_sharing_it_out():
    X, y = loans(1)
    X["staff"] = X["team"].map({"a": 10, "b": 20, "c": 40, "d": 0})
    policy = fit_policy("noise", *loans(0), scoring=CHECKS)
    report = evaluate(policy, X, y, budget={"check": "staff"}, per=["team", "day"])
    sizes = X.groupby(["team", "day"])["risk"].transform("size")
    at_random = np.minimum(X["staff"] / sizes, 1) @ (100 * y - 5) - 100 * y.sum()
    assert report.figures["baselines"]["no_model"]["payoff"] == pytest.approx(at_random, rel=0.02)
    assert report.figures["baselines"]["no_model"]["keeps_limits"]
    assert not report.figures["no_model"]["gain_is_clear"]
    assert "for each team and day" in str(report)


def test_a_constant_that_fits_the_total_but_not_each_group_is_ruled_out():
    X, y = loans(1)
    X["staff"] = np.where(X["team"] == "a", 5_000, 1)
    report = evaluate(
        fit_policy("risk", *loans(0), scoring=CHECKS), X, y, budget={"check": "staff"}, per="team"
    )
    assert report.figures["best_allowed"]["action"] == "pass"


def test_test_rows_that_are_a_part_of_their_days_get_that_part_of_the_budget():
    X, y = loans(1)
    policy, daily = (
        fit_policy("risk", X[500:], y[500:], scoring=CHECKS),
        {"budget": {"check": 40}, "per": "day"},
    )

    def checks(**options):
        return (
            evaluate(policy, X[:500], y[:500], **daily, **options).ledger["decision"] == "check"
        ).sum()

    assert checks() > 350
    assert checks(part_of=(X, y)) == pytest.approx(100, abs=4)
    assert checks(batch_size=200) == pytest.approx(100, abs=4)


def test_a_weighted_row_uses_its_weight_s_worth_of_its_group_s_budget():
    X, y = loans(1)
    weights, policy = np.where(y, 1, 4), fit_policy("risk", *loans(0), scoring=CHECKS)
    lines = evaluate(policy, X, y, weights, budget={"check": 100}, per="team").ledger
    used = ((lines["decision"] == "check") * weights).groupby(X["team"]).sum()
    assert used.between(96, 100).all()


@pytest.mark.parametrize("is_numeric", [False, True])
def test_a_coupon_that_costs_only_if_redeemed_is_budgeted_at_its_expected_cost(is_numeric):
    def customers(seed, size=8_000):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame({"keen": rng.integers(2, size=size), "other": rng.random(size)})
        X["arm"] = rng.choice(["none", "coupon"], size)
        buys = rng.random(size) < 0.1 + 0.3 * X["keen"] + 0.25 * (X["arm"] == "coupon")
        return X, buys * (rng.uniform(60, 140, size) if is_numeric else 1)

    table = PayoffTable({"none": {0: 0, 1: 30}, "coupon": {0: 0, 1: 25}}, {"coupon": {1: 5}})
    if is_numeric:
        payoffs = {"none": "0.3 * outcome", "coupon": "0.3 * outcome - 5 * (outcome > 0)"}
        table = PayoffTable(payoffs, {"coupon": "5 * (outcome > 0)"})
    quick = {"models": ["lightgbm"], "n_iter": 1, "cv": 2, "random_state": 0, "verbose": False}
    search = BayesSearchCV(scoring=table, treatment="arm", **quick).fit(*customers(0))
    X, y = customers(1)
    sent = search.policy_.decide(X, budget={"spend": 10_000})["decision"] == "coupon"
    assert 5 * (0.35 + 0.3 * X["keen"])[sent].sum() == pytest.approx(10_000, rel=0.08)
    (total,) = evaluate(search, X, y, budget={"spend": 10_000}).figures["budget"]["totals"]
    assert 9_990 < total["used"] <= 10_000
