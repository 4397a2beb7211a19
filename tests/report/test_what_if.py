"""The what-if figures against real repricing, and their controls in a real browser."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bottomline
from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    FraudCost,
    LeadScoring,
    Newsvendor,
    PayoffTable,
    QuantityPayoff,
    Rule,
    evaluate,
)
from bottomline.data.examples import synthetic_transactions
from bottomline.data.labels import Labels
from bottomline.objectives.costs import costs_of, with_itemized_spend, with_separate_costs
from bottomline.objectives.formula_parts import resized, sizes_of
from bottomline.objectives.formulas import Formula
from bottomline.report.summary import headline_gain

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("what_if"),
    pytest.mark.filterwarnings("ignore:No proven gain|The policy loses money"),
]

REVIEW = {"approve": {1: "-amount"}, "review": {0: -3, 1: -3}, "decline": {0: "-0.25 * amount"}}
QUICK = {"n_iter": 1, "cv": 2, "models": ["lightgbm"], "random_state": 0, "verbose": False}
MARKUP = "</script><img src=x onerror=\"console.log('ran')\">"


def table(seed):
    X = synthetic_transactions(2_000, seed).drop(columns="transaction")
    return X, X.pop("fraud")


def assert_is_repricing(search, X, y, **asked):
    """Run the Python that the page gives, at both ends of each control, and evaluate that."""
    report = evaluate(search, X, y, **asked)
    controls = json.loads(json.dumps(report.summary["what_if"], allow_nan=False))
    assert controls
    for control in controls:
        (assumed,) = (one for one in control["scenarios"] if not one["parameters"])
        assert assumed["gain"] == headline_gain(report.figures)["gain"]
        for scenario in {0: control["scenarios"][0], 1: control["scenarios"][-1]}.values():
            policy, own = search.policy_, asked
            if control["kind"] == "budget":
                code = scenario["parameters"]["python"].replace("policy.decide(X, ", "dict(")
                own = asked | eval(code)
            elif scenario["parameters"]:
                names = vars(bottomline) | {"policy": policy, "search": search}
                policy = eval(scenario["parameters"]["python"], names)
            real = evaluate(policy, X, y, **own)
            gain, new = headline_gain(real.figures), ~real.ledger["repeats_training"]
            assert scenario["gain"] == pytest.approx(gain["gain"], rel=1e-12)
            assert scenario["gain_interval"] == pytest.approx(gain["gain_interval"], rel=1e-9)
            assert scenario["payoff"] == pytest.approx(real.ledger["payoff"][new].sum())
            changed = (real.ledger["decision"] != report.ledger["decision"])[new]
            weights = real.ledger["weight"][new] if "weight" in real.ledger else None
            assert scenario["changed_share"] == pytest.approx(np.average(changed, weights=weights))
    return controls


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        ({"scoring": FraudCost(interchange_fee=0.2)}, {"baseline": "amount > 300"}),
        ({"scoring": LeadScoring(20, -1), "decision": "threshold"}, {"budget": 60}),
        (
            {"scoring": PayoffTable(REVIEW), "limits": {"max_share": {"review": 0.05}}},
            {"sample_weight": 1 + np.arange(2_000) % 2, "explore": 0.05},
        ),
        (
            {
                "scoring": PayoffTable(REVIEW),
                "rules": [Rule("big", when="amount > 900", action="review")],
            },
            {"budget": {"review": 20}, "per": "shop"},
        ),
        ({"scoring": CostBenefitMatrix(-5, 0, -5, "-amount"), "known_after": ["amount"]}, {}),
    ],
)
def test_each_figure_is_that_of_reprice_and_evaluate(options, asked):
    assert_is_repricing(BayesSearchCV(**QUICK, **options).fit(*table(0)), *table(1), **asked)


def test_the_same_with_repeated_rows_and_a_baseline_that_keeps_the_budget():
    search = BayesSearchCV(scoring=LeadScoring(20, -1), **QUICK).fit(*table(0))
    other = BayesSearchCV(scoring=LeadScoring(20, -1), **QUICK | {"random_state": 1})
    X, y = (
        pd.concat([a[:500], b], ignore_index=True) for a, b in zip(table(0), table(1), strict=True)
    )
    assert_is_repricing(search, X, y, budget=60, baseline=other.fit(*table(0)))


def test_the_same_for_hidden_outcomes():
    def declined(X, y):
        return X, y.where(np.random.default_rng(0).random(len(y)) < 0.8)

    loans = PayoffTable({"approve": {0: 2, 1: "-amount"}, "decline": {}}, hides_outcome=["decline"])
    search = BayesSearchCV(scoring=loans, **QUICK).fit(*declined(*table(0)))
    assert_is_repricing(search, *declined(*table(1)))
    ledger = evaluate(search, *declined(*table(1)), budget={"approve": 100}).ledger
    assert (ledger["decision"] == "approve").sum() == 100  # Hidden rows share the batch too.


def test_the_same_for_quantities(orders, new_demand):
    controls = assert_is_repricing(orders, *new_demand, budget={"spend": 30_000})
    assert [one["kind"] for one in controls] == ["cost", "cost", "budget"]


def test_the_same_for_an_experiment(coupons, experiment_maker):
    assert_is_repricing(coupons, *experiment_maker(1_500, 1)[:2])


@pytest.mark.parametrize(
    ("objective", "is_experiment", "moved"),
    [
        (
            CostBenefitMatrix("value - 1", 0, -1, -1),
            False,
            [
                CostBenefitMatrix("value - 1", 0, -1, -7),
                CostBenefitMatrix("value - 7", 0, -7, -1),
                CostBenefitMatrix("7 * value - 1", 0, -1, -1),
            ],
        ),
        (
            PayoffTable({"none": {1: 10}, "offer": {0: -0.15, 1: 9.85}}, {"offer": 0.15}),
            True,
            [
                PayoffTable(
                    {"none": {0: 0, 1: 7}, "offer": {0: -0.15, 1: "7 - 0.15"}}, {"offer": 0.15}
                ),
                PayoffTable({"none": {0: 0, 1: 10}, "offer": {0: -7, 1: "10 - 7"}}, {"offer": 7}),
            ],
        ),
        (
            Newsvendor("price - cost", "cost"),
            False,
            [Newsvendor("7 * price - cost", "cost"), Newsvendor("price - 7 * cost", "7 * cost")],
        ),
        (Newsvendor(1, 1), False, [Newsvendor(7, 1), Newsvendor(1, 7)]),
        (
            QuantityPayoff("5 * min(quantity, outcome) - 2 * quantity", spend="2 * quantity"),
            False,
            [
                QuantityPayoff("7 * min(quantity, outcome) - 2 * quantity", spend="2 * quantity"),
                QuantityPayoff("5 * min(quantity, outcome) - 7 * quantity", spend="7 * quantity"),
            ],
        ),
    ],
)
def test_one_cost_moves_wherever_it_is_paid(objective, is_experiment, moved):
    labels = Labels.find(pd.Series([0, 1]), None)
    if is_experiment:
        objective = with_separate_costs(objective.for_experiment(labels, ["none", "offer"]))
    costs = costs_of(objective, labels, is_experiment=is_experiment)
    assert [one.applied(objective, 7) for one in costs] == moved


TERMS = ["3", "a", "0.5 * a", "a * b / 4", "max(1, b)", "(a > b)", "(a // b)", "`c d`", "a ** 2"]


@given(
    st.lists(st.tuples(st.sampled_from("+-"), st.sampled_from(TERMS)), min_size=1, max_size=4),
    st.booleans(),
)
def test_resizing_a_term_scales_just_that_term(terms, is_negated):
    rows = pd.DataFrame({"a": [-7.0, 2, 5], "b": [2.0, 3, -4], "c d": [1.0, 0, 9]})
    text = " ".join(f"{sign} {term}" for sign, term in terms).removeprefix("+ ")
    formula = Formula(f"-({text})" if is_negated else text)
    ((term, size),) = sizes_of(Formula(terms[-1][1])).items()
    own = sum(int(sign + "1") for sign, one in terms if one == terms[-1][1]) * (-1) ** is_negated
    expected = formula.evaluate(rows) + own * Formula(terms[-1][1]).evaluate(rows)
    assert resized(formula, term, 2 * size).evaluate(rows) == pytest.approx(expected)


@pytest.fixture(scope="module")
def review():
    payoffs = PayoffTable({MARKUP if k == "review" else k: one for k, one in REVIEW.items()})
    search = BayesSearchCV(scoring=payoffs, limits={"max_share": {MARKUP: 0.3}}, **QUICK)
    return search.fit(*table(0))


def test_what_repricing_cannot_do_gets_no_control(review):
    X, y = table(1)
    page = evaluate(review.policy_, X, y).html
    assert 'type="range" min' not in page
    assert page.count("table that it was made with") == 1
    assert "<script" not in evaluate(review, X, y, what_if=False).html
    report = evaluate(review.policy_, X, y, out_of_fold=review.out_of_fold_)
    copy = pickle.loads(stored := pickle.dumps(report))
    assert copy.summary["what_if"] == evaluate(review, X, y).summary["what_if"] != []
    assert b"WhatIf" not in stored
    with pytest.raises(bottomline.InputError, match="not the one that the policy was made with"):
        evaluate(review.policy_, X, y, out_of_fold=review.out_of_fold_[:-5])


def test_the_controls_by_keyboard_and_mouse_on_a_phone_on_paper_and_without_scripts(
    review, show, browser
):
    report = evaluate(review, *table(1), currency="$")
    scenarios = {one["value"]: one for one in report.summary["what_if"][1]["scenarios"]}

    def shows(box, value):
        figures = [scenarios[value]["gain"], *scenarios[value]["gain_interval"]]
        return all(f"${abs(one):,.2f}" in box.inner_text() for one in figures)

    page = show(report.html, width=360)
    page.get_by_role("link", name="What if a cost or a capacity changes?").click()
    box, headline = page.locator(".what-if").nth(1), page.inner_text("header")
    slider = page.get_by_role("slider", name=f"Choosing '{MARKUP}' for any row")
    assert (shows(box, 3), shows(box, 5)) == (True, False)
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert (shows(box, 3), shows(box, 5)) == (False, True)
    assert slider.get_attribute("aria-valuetext") == "5"
    assert "What if it were 5?" in box.inner_text()
    assert "{0: -5, 1: -5}" in box.inner_text()
    slider.click(position={"x": 3, "y": 16})
    assert shows(box, 1)
    assert page.inner_text("header") == headline
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.emulate_media(media="print")
    assert not slider.is_visible()
    assert all(shows(box, value) for value in scenarios)
    with browser.new_context(java_script_enabled=False) as context:
        (plain := context.new_page()).goto(page.url)
        assert not plain.locator("input").first.is_visible()
        assert all(shows(plain.locator(".what-if").nth(1), value) for value in scenarios)

    frame = show(f"<!doctype html><h2>A notebook</h2>{report._repr_html_()}").frame_locator(
        "iframe"
    )
    frame.get_by_role("link", name="What if a cost or a capacity changes?").click()
    frame.get_by_role("slider").nth(1).press("End")
    assert shows(frame.locator(".what-if").nth(1), 7.5)


@pytest.mark.parametrize("spend", [{0: 0.8, 1: 5.8}, {0: "0.8", 1: "5 + 0.8"}])
def test_a_spend_that_adds_up_fees_follows_each_of_them(spend):
    table = {"skip": {0: 0, 1: 0}, "mail": {0: -0.8, 1: "margin - 5 - 0.8"}}
    objective = with_itemized_spend(PayoffTable(table, {"mail": spend}))
    costs = {one.term: one for one in costs_of(objective, Labels((0, 1), 1), is_experiment=False)}
    for term, size, sums in (("5", 15, [0.8, 15.8]), ("0.8", 2, [2, 7])):
        cells = costs[term].applied(objective, size).spend["mail"].values()
        assert [sum(sizes_of(Formula(str(one))).values()) for one in cells] == pytest.approx(sums)
