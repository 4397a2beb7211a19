"""Orders on top of the stock on hand, in whole packs, within rules and each store's budget."""

import itertools

import numpy as np
import pandas as pd
import pytest

from bottomline import (
    InputError,
    Newsvendor,
    QuantityPayoff,
    Rule,
    evaluate,
    fit_policy,
    load_policy,
)
from bottomline.policy.policy import prediction_of

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

ORDERS = Newsvendor("margin", 1, step="pack", spend="cost * quantity", on_hand="stock")


def shelves(seed, size=900):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"usual": rng.uniform(5, 20, size), "stock": rng.integers(0, 15, size)})
    X = X.assign(pack=rng.choice([3, 4, 6], size), margin=rng.uniform(1, 5, size))
    X = X.assign(cost=rng.uniform(1, 2, size), store=np.arange(size) // 3)
    return X, pd.Series(rng.poisson(X["usual"]))


def cost_of(orders, X, demand):
    gap = demand - orders - X["stock"]
    return X["margin"] * gap.clip(0) + (-gap).clip(0)


def expected_by_packs(policy, X, most=10):
    """Work out the expected payoff of each number of packs, by row."""
    values, chances = prediction_of(policy, X).distribution.scenarios()
    own = {name: X[name].to_numpy() for name in X}
    costs = (cost_of(packs * own["pack"], own, values) for packs in range(most))
    return -np.array([(one * chances).sum(axis=0) for one in costs]).T


@pytest.fixture(scope="module")
def policy():
    return fit_policy("usual", *shelves(0), scoring=ORDERS)


def test_the_order_is_the_best_whole_number_of_packs(policy, tmp_path):
    X, _ = shelves(1)
    policy.save(tmp_path)
    lines, values = load_policy(tmp_path).decide(X), expected_by_packs(policy, X)
    packs = lines["decision"] / X["pack"]
    assert (packs % 1 == 0).all()
    assert lines["expected_payoff"].to_numpy() == pytest.approx(values[X.index, packs.astype(int)])
    assert lines["expected_payoff"].to_numpy() == pytest.approx(values.max(axis=1), abs=0.15)
    assert policy.decide_one(X.iloc[0].to_dict()) == lines.iloc[0].to_dict()


def test_without_packs_the_order_is_the_quantile_less_the_stock(policy):
    X, _ = shelves(1)
    orders = policy.reprice(Newsvendor(3, 1, on_hand="stock")).predict(X)
    assert orders == pytest.approx((policy.predict_quantiles(X, [0.75])[:, 0] - X["stock"]).clip(0))


@pytest.mark.parametrize(
    "payoff",
    [
        "5 * min(quantity, outcome) - 2 * order - 4 * (order > 0)",
        "5 * min(quantity + stock, outcome) - 2 * quantity - 4 * (quantity > 0)",
    ],
)
def test_a_formula_counts_the_stock_once(payoff, policy):
    X, y = shelves(1)
    plain = QuantityPayoff(
        "5 * min(quantity + stock, outcome) - 2 * quantity - 4 * (quantity > 0)", step="pack"
    )
    ours = QuantityPayoff(payoff, step="pack", on_hand="stock")
    assert policy.reprice(ours).decide(X).equals(policy.reprice(plain).decide(X))
    assert ours.score(y[:2], [0, 6], X[:2]) == plain.score(y[:2], [0, 6], X[:2])


def test_the_service_level_and_the_baselines_count_the_stock(policy):
    X, y = shelves(1)
    report = evaluate(policy, X, y)
    lines, figures = report.ledger, report.figures
    assert figures["payoff"] == pytest.approx(-cost_of(lines["decision"], X, y).sum())
    assert figures["quantity"]["service_level"] == (lines["decision"] + X["stock"] >= y).mean()

    costs = figures["quantity"]["shortage_cost"] + figures["quantity"]["excess_cost"]
    assert costs == pytest.approx(-figures["payoff"])

    def up_to(level):
        return (((level - X["stock"]) / X["pack"]).round() * X["pack"]).clip(0)

    assert lines["decision_forecast"].tolist() == up_to(lines["forecast"]).tolist()
    best = min(cost_of(up_to(level), X, y).sum() for level in np.arange(0.1, 30, 0.5))
    assert 0.98 * best < -lines["payoff_constant"].sum() <= best
    assert "ordering up to" in str(report)


@pytest.mark.parametrize("budget", [{"quantity": 14}, {"spend": 20}])
def test_each_store_s_packs_are_the_best_that_fit(budget, policy):
    X, _ = shelves(1, 450)
    lines, values = policy.decide(X, budget=budget, per="store"), expected_by_packs(policy, X, 6)
    every, ((name, most),) = np.array([*itertools.product(range(6), repeat=3)]), budget.items()
    unit = X["cost"] if name == "spend" else 1
    assert (lines["decision"] * unit).groupby(X["store"]).sum().max() <= most
    for rows in X.groupby("store").indices.values():
        fits = every @ (X["pack"] * unit)[rows].to_numpy() <= most
        best = values[rows, every[fits]].sum(axis=1).max()
        assert lines["expected_payoff"][rows].sum() == pytest.approx(best, abs=0.05)


def test_each_store_s_two_budgets_hold_and_earn_what_the_store_would_alone(policy):
    X, _ = shelves(1, 120)
    X["store"], budget = X.index % 3, {"quantity": 150, "spend": "150 + 40 * store"}
    loose = policy.reprice(Newsvendor("margin", 1, spend="cost * quantity", on_hand="stock"))
    lines = loose.decide(X, budget=budget, per="store")
    for store, own in X.groupby("store"):
        assert lines["decision"][own.index].sum() <= 150
        assert lines["decision"][own.index] @ own["cost"] <= 150 + 40 * store
        alone = loose.decide(own, budget=budget)["expected_payoff"].sum()
        assert lines["expected_payoff"][own.index].sum() == pytest.approx(alone, rel=1e-3)


def test_rules_bound_an_order_and_use_up_the_budget_first(policy):
    X, _ = shelves(1, 60)
    rules = [
        Rule("delisted", "store == 0", action=0),
        Rule("shelf", high="max(20 - stock, 0)"),
        Rule("display", "store < 3", low="pack", code="D"),
    ]
    ruled, free = policy.reprice(rules=rules), policy.predict(X)
    most = (20 - X["stock"]) // X["pack"] * X["pack"]
    wanted = np.where(
        X["store"] == 0, 0, np.maximum(free, X["pack"] * (X["store"] < 3)).clip(0, most)
    )
    lines = ruled.decide(X, reasons=1)
    assert lines["decision"].tolist() == wanted.tolist()
    assert (lines["decided_by"].notna() == ((wanted != free) | (X["store"] == 0))).all()
    assert lines["reason_1"][0] == "delisted"
    with pytest.warns(UserWarning, match="exceeded in 2 of its groups"):
        orders = ruled.decide(X, budget=8, per="store")["decision"]
    assert orders[3:9].tolist() == X["pack"][3:9].tolist()
    assert orders[9:].groupby(X["store"]).sum().max() <= 8


def test_a_full_shelf_orders_nothing_and_an_earlier_bound_wins_in_whole_packs(policy):
    X = shelves(1, 4)[0].assign(stock=[0, 17, 23, 40], pack=6, usual=5)
    rules = [Rule("shelf", high="20 - stock"), Rule("least", low=12)]
    assert policy.reprice(rules=rules).predict(X).tolist() == [12, 0, 0, 0]
    with pytest.raises(InputError, match=r"In the rule 'sample', `low` is 1.*no multiple of"):
        policy.reprice(rules=[Rule("sample", action=1)])


def test_a_rule_is_named_where_it_keeps_a_budget_from_cutting_an_order(policy):
    X, y = shelves(1, 30)
    ruled = policy.reprice(rules=[Rule("least", "store == 0", low="pack")])
    with pytest.warns(UserWarning, match="exceeded"):
        lines = ruled.decide(X.assign(stock=0, usual=20), budget=1)
    assert lines["decided_by"].dropna().to_dict() == dict.fromkeys(range(3), "least")
    assert evaluate(ruled, X, y, budget=1, per="store").figures["keeps_limits"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"pack": 0}, "`step` is 0 in row"), ({"stock": np.nan}, "'stock' is empty in row")],
)
def test_a_pack_or_a_stock_that_is_unknown_is_refused(change, message, policy):
    with pytest.raises(InputError, match=message):
        policy.decide(shelves(1, 3)[0].assign(**change))


def test_a_fixed_cost_must_be_for_the_order_and_not_for_the_stock():
    with pytest.raises(InputError, match="write `order > 0`"):
        QuantityPayoff("5 * min(quantity, outcome) - 4 * (quantity > 0)", on_hand="stock")
