"""Limits, budgets, repricing and history where a quantity is decided."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.linear_model import LogisticRegression

from bottomline import (
    FraudCost,
    InputError,
    Newsvendor,
    PayoffTable,
    QuantityPayoff,
    evaluate,
    load_policy,
)
from bottomline.data.examples import synthetic_stock
from bottomline.policy.policy import reader_of

SALES = "price * min(quantity, outcome) - cost * quantity"


def expected(policy, X, quantities):
    frame = reader_of(policy).parse(X, reader_of(policy).columns())
    return policy.problem.predict(policy.predictor, frame).expected(np.asarray(quantities))


def optimum(policy, X, totals):
    """Solve the same problem as a linear programme, over steps between 400 quantiles."""
    levels = (np.arange(400) + 0.5) / 400
    steps = np.diff(policy.predict_quantiles(X, levels), prepend=0)
    worth = X[["price"]].to_numpy() * (1 - np.arange(400) / 400) - X[["cost"]].to_numpy()
    uses = {"quantity": np.ones(steps.size), "spend": np.repeat(X["cost"], 400)}
    bounds = np.column_stack([np.zeros(steps.size), steps.ravel()])
    solved = linprog(
        -worth.ravel(), [uses[name] for name in totals], [*totals.values()], bounds=bounds
    )
    return solved.x.reshape(steps.shape).sum(axis=1)


@pytest.mark.parametrize(
    "totals",
    [{"quantity": 900}, {"quantity": 150}, {"spend": 1500}, {"quantity": 850, "spend": 1550}],
)
def test_a_budget_is_used_up_and_earns_what_a_linear_programme_does(totals, orders, new_demand):
    policy, X = orders.policy_, new_demand[0][:50]
    lines = policy.decide(X, budget=totals)
    used = {"quantity": lines["decision"].sum(), "spend": lines["decision"] @ X["cost"]}
    assert all(used[name] <= total for name, total in totals.items())
    assert max(used[name] / total for name, total in totals.items()) > 0.998
    best = expected(policy, X, optimum(policy, X, totals)).sum()
    assert lines["expected_payoff"].sum() == pytest.approx(best, rel=0.003)


def test_a_budget_that_is_ample_changes_nothing_and_one_of_zero_orders_nothing(orders, new_demand):
    policy, X = orders.policy_, new_demand[0][:50]
    assert policy.decide(X, budget=1e6).equals(policy.decide(X))
    assert not policy.decide(X, budget=0)["decision"].any()


def test_equal_rows_share_whole_units_down_to_the_last(orders, new_demand):
    policy = orders.policy_.reprice(QuantityPayoff(SALES, step=1))
    X = new_demand[0].iloc[[0] * 10]
    assert policy.decide(X, budget=123)["decision"].tolist() == [13] * 3 + [12] * 7


@pytest.mark.parametrize(("kind", "bound"), [("quantity", 18), ("spend", 30)])
def test_a_limit_holds_on_average_and_its_price_is_what_more_would_earn(
    kind, bound, orders, new_demand, tmp_path
):
    X = new_demand[0]

    def limited(most):
        return orders.policy_.reprice(
            limits={f"max_mean_{kind}": most}, out_of_fold=orders.out_of_fold_
        )

    def use(lines):
        return (lines["decision"] * (X["cost"] if kind == "spend" else 1)).mean()

    limited(bound).save(tmp_path)
    policy = load_policy(tmp_path)
    lines, looser = policy.decide(X), limited(1.02 * bound).decide(X)
    assert use(lines) == pytest.approx(bound, rel=0.04)
    worth = (looser["expected_payoff"].mean() - lines["expected_payoff"].mean()) / (
        use(looser) - use(lines)
    )
    assert policy.rule.shadow_prices == [pytest.approx(worth, rel=0.08)]
    assert policy.predict(X[:1]) == lines["decision"].iloc[0]
    assert use(policy.decide(X, budget={kind: 1200 * bound})) == pytest.approx(
        1.2 * bound, rel=0.002
    )


def test_repricing_gives_what_a_search_with_those_costs_would(tune, demand, new_demand):
    X, quick = new_demand[0], {"n_iter": 1, "models": ["lightgbm"]}
    table = PayoffTable({"stock": "outcome - 25", "drop": 0})
    fixed_cost = QuantityPayoff(f"{SALES} - 60 * (quantity > 0)", step=1)
    policy = tune(scoring=Newsvendor("price", "cost"), **quick).fit(*demand).policy_
    for objective in (table, fixed_cost, "r2"):
        direct = tune(scoring=objective, **quick).fit(*demand).policy_
        assert policy.reprice(objective).decide(X).equals(direct.decide(X))
    quantities = policy.reprice(fixed_cost).predict(X)
    assert 0.1 < (quantities == 0).mean() < 0.9
    assert quantities[quantities > 0].min() > 5


def test_a_table_s_action_can_be_capped(orders, new_demand):
    table, X = PayoffTable({"drop": 0, "stock": "outcome - 15"}), new_demand[0]
    capped = orders.policy_.reprice(
        table, limits={"max_share": {"stock": 0.2}}, out_of_fold=orders.out_of_fold_
    )
    assert (capped.predict(X) == "stock").mean() == pytest.approx(0.2, abs=0.03)
    lines = capped.decide(X, budget={"stock": 30})
    assert {*lines.index[lines["decision"] == "stock"]} == {*lines["forecast"].nlargest(30).index}


def test_a_reason_names_what_moves_the_forecast(orders, demand, new_demand):
    usual = new_demand[0]["shop"] == demand[0]["shop"].mode()[0]
    X = new_demand[0][usual].query("abs(heat) > 0.8")
    assert orders.policy_.decide(X, reasons=1)["reason_1"].str.startswith("heat is").mean() > 0.9
    assert orders.feature_names_in_[orders.feature_importances_.argmax()] == "heat"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda policy, X: policy.decide(X, interval=95), "95% is 0.95"),
        (lambda policy, X: policy.predict_quantiles(X, [0.5, 1]), "`levels` has 1"),
        (lambda policy, X: policy.predict_proba(X), "Use `predict_quantiles`"),
        (lambda policy, X: policy.decide(X, budget={"money": 5}), "no budget for 'money'"),
        (lambda policy, X: policy.decide(X, budget=-1), "0 or more"),
        (
            lambda policy, X: policy.reprice(Newsvendor(1, 1)).decide(X, budget={"spend": 5}),
            "`spend`",
        ),
        (
            lambda policy, X: policy.reprice(Newsvendor(1, 1, low=2)).decide(X, budget=5),
            "lower `low`",
        ),
        (lambda policy, X: policy.reprice(FraudCost()), "models predict a numeric outcome"),
        (lambda policy, X: policy.reprice(limits={"max_mean_quantity": 5}), "`out_of_fold`"),
        (lambda policy, X: policy.decide(X.assign(cost=-1)), "grows without limit"),
    ],
)
def test_a_wrong_request_says_what_to_do(call, message, orders, new_demand):
    with pytest.raises(InputError, match=message):
        call(orders.policy_, new_demand[0][:10])


@pytest.mark.parametrize("gap", [0, 2, 8])
def test_an_item_s_known_sales_are_features_as_counted_by_hand(gap, tune, tmp_path):
    X = synthetic_stock(days=70, shops=2)[["day", "item", "demand"]].sample(
        frac=0.9, random_state=0
    )
    y = X.pop("demand") - 3.25
    search = tune(scoring=Newsvendor(3, 1), n_iter=1, time="day", entities=["item"], gap=gap)
    search.fit(X, y).policy_.save(tmp_path)
    known = y.mask(np.arange(len(y)) % 9 == 0)
    prepared = load_policy(tmp_path).prepare(X[:40], history=(X, known))
    weeks = [one for one in range(7, 30 + gap + 1, 7) if one >= gap][:4]
    for place, (day, item) in enumerate(X[:40].itertuples(index=False)):
        past = (
            known[X["item"] == item].set_axis((day - X["day"][X["item"] == item]).dt.days).dropna()
        )
        recent = {
            days: past[(past.index >= max(gap, 1)) & (past.index < gap + days + (gap == 0))]
            for days in (7, 30)
        }
        by_hand = {
            "mean_demand_for_this_item_in_the_last_7_days_of_known_outcomes": recent[7].mean(),
            "last_known_demand_for_this_item": recent[30].sort_index()[:1].mean(),
            "mean_demand_for_this_item_at_the_same_time_in_the_last_4_known_weeks": past[
                past.index.isin(weeks)
            ].mean(),
        }
        assert prepared.iloc[place][[*by_hand]].tolist() == pytest.approx(
            [*by_hand.values()], nan_ok=True
        )


def test_recent_sales_improve_the_orders_and_a_day_s_own_sales_do_not_reach_it(tune):
    X = synthetic_stock(days=160, shops=4).drop(columns=["order", "last_week"])
    y, later = X.pop("demand"), X["day"] >= X["day"].quantile(0.7)
    options = {"scoring": Newsvendor(3, 1), "n_iter": 1, "time": "day"}
    plain, informed = (
        tune(**options, **more).fit(X[~later], y[~later])
        for more in ({}, {"entities": ["item"], "gap": 1})
    )
    assert informed.score(X[later], y[later]) > 0.9 * plain.score(X[later], y[later])
    last = X["day"] == X["day"].max()
    one, other = (informed.predict(X[last], history=(X, sales)) for sales in (y, y.mask(last, 999)))
    assert one.tolist() == other.tolist()
    with pytest.raises(InputError, match="'closed' in row 0, which is not a number"):
        informed.predict(X[last], history=(X, pd.Series(["closed", *y[1:]])))


@pytest.mark.parametrize("budget", [35, 60, 80, 150])
def test_with_a_fixed_cost_a_small_budget_still_earns_nearly_the_most(budget, orders, new_demand):
    cost = "cost * quantity + 10 * (quantity > 0)"
    payoff = QuantityPayoff(f"price * min(quantity, outcome) - ({cost})", step=4, spend=cost)
    policy, X = orders.policy_.reprice(payoff), new_demand[0][:4]
    options = np.arange(0, 44, 4.0)
    values = np.array([expected(policy, X, np.full(4, one)) for one in options])
    choices = np.indices([len(options)] * 4).reshape(4, -1).T
    spends = options[choices] @ X["cost"].to_numpy() + 10 * (choices > 0).sum(axis=1)
    best = values[choices, range(4)].sum(axis=1)[spends <= budget].max()
    decided = policy.decide(X, budget={"spend": budget})
    assert decided["decision"] @ X["cost"] + 10 * (decided["decision"] > 0).sum() <= budget
    assert decided["expected_payoff"].sum() >= 0.9 * best > 0


@pytest.mark.parametrize(("decimal", "thousands"), [(",", "."), (".", ",")])
def test_a_target_that_is_text_is_read_by_the_decimal_mark(decimal, thousands, tune, demand):
    X, y = demand[0], (40 * demand[1]).round()
    typed = y.map(lambda one: f"{one:,.0f}".replace(",", thousands))
    ours, plain = (tune(scoring="r2", n_iter=1, decimal=decimal).fit(X, one) for one in (typed, y))
    assert ours.predict(X).tolist() == plain.predict(X).tolist()
    assert ours.score(X, typed) == plain.score(X, y)


def test_a_placeholder_a_wrong_sign_and_an_impossible_baseline_are_refused(tune, orders, demand):
    X, y = demand
    with pytest.raises(InputError, match=r"999999999 in row .* unknown outcome"):
        tune(scoring="r2").fit(X, y.mask(np.arange(len(y)) == 7, 999_999_999))
    with pytest.raises(InputError, match="put a minus before each cost"):
        tune(scoring=QuantityPayoff("abs(quantity - outcome)", high=1000)).fit(X, y)
    with pytest.raises(InputError, match="Remove its minus"):
        tune(scoring=Newsvendor(1, 1, spend="-cost * quantity")).fit(X, y)
    with pytest.raises(InputError, match="quantity below zero"):
        evaluate(orders, X, y, baseline="-price")
    with pytest.raises(InputError, match="is no regressor"):
        evaluate(orders, X, y, baseline=LogisticRegression().fit(X[["heat"]], y > 20))
