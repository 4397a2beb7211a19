"""The report of a numeric outcome, against figures that are worked out by hand."""

import json

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

from bottomline import InputError, Newsvendor, PayoffTable, QuantityPayoff, evaluate, fit_policy
from bottomline.report.sections.sensitivity import CHANGES

WEIGHTS = np.arange(1000) % 3 + 0.5


def costs(X, y, quantities):
    """Return each row's weighted cost of shortage, and of excess."""
    error = (y - quantities).to_numpy()
    return WEIGHTS * [(X["price"] - X["cost"]) * error.clip(0), X["cost"] * (-error).clip(0)]


@pytest.fixture(scope="module")
def report(orders, new_demand):
    return evaluate(
        orders, *new_demand, WEIGHTS, baseline="20 + 10 * heat", segments=["shop"], currency="$"
    )


def test_each_baseline_s_money_is_what_it_would_have_cost(report, orders, new_demand):
    (X, y), figures = new_demand, report.figures
    lines = orders.policy_.decide(X)
    ours = costs(X, y, lines["decision"]).sum()
    constant = min(y, key=lambda one: costs(X, y, one).sum())
    assert figures["payoff"] == pytest.approx(-ours) == pytest.approx(report.ledger["payoff"].sum())
    assert figures["best_constant"] == pytest.approx(constant)
    for gain, column, theirs in (
        (figures, "constant", constant),
        (figures["today"], "today", 20 + 10 * X["heat"]),
        (figures["forecast"], "forecast", lines["forecast"]),
    ):
        cost = costs(X, y, theirs).sum()
        assert (gain["gain"], gain["savings"]) == pytest.approx((cost - ours, 1 - ours / cost))
        assert gain["gain_interval"][0] < gain["gain"] < gain["gain_interval"][1]
        assert report.ledger[f"payoff_{column}"].sum() == pytest.approx(-cost)
    json.dumps(report.summary, allow_nan=False)


def test_shortage_excess_and_service_level_add_up(report, new_demand):
    (X, y), own, decided = new_demand, report.figures["quantity"], report.ledger["decision"]
    assert [own["shortage_cost"], own["excess_cost"]] == pytest.approx(
        costs(X, y, decided).sum(axis=1)
    )
    assert own["service_level"] == pytest.approx(np.average(decided >= y, weights=WEIGHTS))
    assert own["fill_rate"] == pytest.approx(WEIGHTS @ np.minimum(decided, y) / (WEIGHTS @ y))
    (shops,) = report.figures["segments"]
    assert sum(one["payoff"] for one in shops["bands"]) == pytest.approx(report.figures["payoff"])


def test_a_wrong_cost_is_measured_against_the_constant_that_would_then_be_best(orders, new_demand):
    (X, y), report = new_demand, evaluate(orders, *new_demand, WEIGHTS)
    by_name = {one["term"]: one["gain"] for one in report.figures["sensitivity"]["costs"]}
    ours = costs(X, y, report.ledger["decision"]).sum(axis=1)
    constants = np.array([costs(X, y, one).sum(axis=1) for one in np.linspace(5, 60, 200)])
    for place, name in enumerate(["The cost of a unit short", "The cost of a unit over"]):
        scales = 1 + np.outer(CHANGES, np.eye(2)[place])
        assert by_name[name] == pytest.approx(
            ((constants - ours) @ scales.T).min(axis=0), rel=0.005
        )


def test_the_calibration_of_counts_is_not_thrown_off_by_ties():
    rng = np.random.default_rng(0)
    X = {"planned": rng.uniform(0.3, 4, 40_000)}
    policy = fit_policy("planned", X, rng.poisson(X["planned"]), scoring=Newsvendor(3, 1))
    new = {"planned": rng.uniform(0.3, 4, 20_000)}
    right, wrong = (evaluate(policy, new, rng.poisson(one * new["planned"])) for one in (1, 1.5))
    quantiles = right.figures["distribution"]["quantiles"]
    assert quantiles["observed"] == pytest.approx(quantiles["level"], abs=0.015)
    assert wrong.figures["distribution"]["quantiles"]["observed"][6] < 0.4
    assert "the policy forecast" in repr(wrong)
    assert "the policy forecast" not in repr(right)


def test_a_table_s_actions_add_up_and_a_shared_term_moves_in_all(orders, new_demand):
    (X, y), table = (
        new_demand,
        PayoffTable({"keep": "9 * price - outcome", "pass on": "9 * price - 28"}),
    )
    report = evaluate(orders.policy_.reprice(table), X, y, baseline={"pass on": "heat > 0"})
    by_hand = 9 * X["price"] - np.where(report.ledger["decision"] == "keep", y, 28)
    assert report.ledger["payoff"].tolist() == pytest.approx(by_hand.tolist())
    assert sum(one["payoff"] for one in report.figures["actions"]) == pytest.approx(by_hand.sum())
    terms = {one["term"]: np.ptp(one["gain"]) for one in report.figures["sensitivity"]["costs"]}
    assert terms["The term 9 * price"] == 0
    assert terms["The term -outcome"] > 0


def test_the_constant_baseline_keeps_the_bounds_and_the_limit(orders, new_demand):
    costs, limits = Newsvendor(9, 1, high="4 * price", step=1), {"max_mean_quantity": 15.5}
    policy = orders.policy_.reprice(costs, limits=limits, out_of_fold=orders.out_of_fold_)
    report = evaluate(policy, *new_demand)
    assert report.figures["best_allowed"]["action"] == 15
    assert (report.ledger["decision_constant"] <= 4 * new_demand[0]["price"]).all()
    assert report.figures["limits"][0]["value"] == pytest.approx(report.ledger["decision"].mean())
    assert "the mean quantity is at most 15.5" in repr(report)
    assert "but that violates the constraints" in repr(report)


def test_a_baseline_may_be_a_column_a_number_a_model_or_a_policy(
    orders, demand, new_demand, only_sections
):
    only_sections()
    X, y = new_demand[0].assign(ordered=25), new_demand[1]
    model = DummyRegressor(strategy="constant", constant=25).fit(*demand)
    policy = orders.policy_.reprice(Newsvendor(1, 1, low=25, high=25))
    gains = [
        evaluate(orders, X, y, baseline=one).figures["today"]["gain"]
        for one in ("ordered", 25, 25.0, model, policy)
    ]
    assert gains == pytest.approx([gains[0]] * 5)
    with pytest.raises(InputError, match="Give a formula for the quantity"):
        evaluate(orders, X, y, baseline="heat > 0")


def test_only_the_page_says_that_the_outcome_is_taken_for_demand(report):
    assert "sold out" not in repr(report)
    assert "take the outcome to be the whole demand" in report.html


def test_no_gain_is_claimed_on_the_training_rows(orders, demand):
    figures = evaluate(orders.policy_, *demand).figures
    assert not figures["gain_is_clear"]
    assert not figures["forecast"]["gain_is_clear"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "objective",
    [
        Newsvendor("price - cost", "cost"),
        QuantityPayoff(
            "price * min(quantity, outcome) - 2 * quantity - 9 * (shop == '<b>') * quantity"
        ),
        PayoffTable({"<b>keep</b>": "30 - outcome", "pass on": 3}),
        "r2",
    ],
)
def test_the_page_fits_a_phone_and_has_only_what_applies(objective, orders, new_demand, show):
    policy = orders.policy_.reprice(objective, out_of_fold=orders.out_of_fold_)
    page = show(evaluate(policy, *new_demand, segments=["shop"], currency="$").html, 390)
    text = page.inner_text("body")
    assert "Calibration of the quantiles" in text
    assert ("Service level" in text) == isinstance(objective, Newsvendor | QuantityPayoff)
    assert not [
        word
        for word in ("ROC", "flag", "None", "nan", "probabilities")
        if word in text.replace("n/a", "")
    ]
    assert page.locator("td b, th b:not(.flag), code b").filter(has_text="keep").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
