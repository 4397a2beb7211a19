"""What the report claims is true in the awkward cases too."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from bottomline import CostBenefitMatrix, FraudCost, InputError, evaluate, fit_policy
from bottomline.objectives import Metric, MetricTargets
from bottomline.objectives.constraints import KINDS, Measure
from bottomline.report.model_card import render_card
from bottomline.report.page import charts_of, render_page
from bottomline.report.printed import candidate_sentences, run_sentences

COSTS = CostBenefitMatrix(false_positive=-1, false_negative=-5)


def drawn(seed, rows=2_000, shift=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"p": rng.beta(1 + shift, 3, rows), "amount": rng.lognormal(3, 1, rows)})
    return X, (rng.random(rows) < X["p"]) * 1


def test_capacity_that_is_left_unused_is_worth_nothing(policy_for):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.05})
    assert "Capacity for one more row is worth" in repr(evaluate(policy, *drawn(1)))
    X, y = drawn(1, 1_500)
    X["p"] = np.where(X.index < 23, 0.95, X["p"] / 2)
    report = evaluate(policy, X, y)
    (constraint,) = report.figures["limits"]
    assert (constraint["unused"], constraint["price"]) == (pytest.approx(52), 0)
    assert constraint["shadow_price"] == policy.rule.shadow_prices[0] > 1
    assert "Capacity for 52 rows was left unused, as the policy expected more" in repr(report)


def test_if_no_simple_rule_meets_the_constraints_the_baseline_keeps_the_cap(policy_for):
    limits = {"max_share": 0.5, "min_recall": 0.2}
    report = evaluate(policy_for(FraudCost(), *drawn(0), limits=limits), *drawn(1))
    assert (report.figures["best_constant"], report.figures["yardstick"]) == (1, "always_0")
    assert "the constraints, which flagging no rows violates" in repr(report)


def test_a_clear_loss_is_called_one_and_so_is_a_current_rule_that_violates_the_constraints(
    policy_for,
):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.05})
    report = evaluate(policy, *drawn(1), baseline="p > 0.2")
    loss = -report.figures["today"]["gain"]
    assert f"The policy loses money: it earns {loss:,.2f} less than" in report.html
    assert "proven gain" not in report.html
    assert "the constraints, which the current rule violates" in repr(report)
    assert "stays above zero" not in report.html


def test_a_violated_constraint_is_not_said_to_have_spare_capacity(policy_for):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.7}, decision="expected_value")
    assert "does not restrict" in repr(evaluate(policy, *drawn(1)))
    said = repr(evaluate(policy, *drawn(1, shift=3)))
    assert "was violated" in said
    assert "does not restrict" not in said


@pytest.mark.parametrize("objective", [Metric("roc_auc"), MetricTargets({"roc_auc": 1, "f1": 1})])
def test_the_current_rule_is_not_scored_on_the_policy_s_probabilities(objective, policy_for):
    report = evaluate(policy_for(objective, *drawn(0)), *drawn(1), baseline="p < 0.2")
    assert report.figures["baselines"]["today"]["score"] is None
    assert "current rule scores" not in repr(report)


def test_the_headline_is_of_the_rows_that_are_new(policy_for):
    (X, y), (new, outcomes) = drawn(0), drawn(1, 600)
    rows, labels = pd.concat([new, X[y == 0]]), pd.concat([outcomes, y[y == 0]])
    report = evaluate(policy_for(COSTS, X, y), rows, labels, training=(X, y))
    rest = report.ledger[:600]
    assert report.figures["yardstick"] == "always_0"
    assert rest["payoff_if_1"].sum() > rest["payoff_if_0"].sum()
    gain = (rest["payoff"] - rest["payoff_if_1"]).sum()
    assert "On the 600 new test rows" in repr(report)
    assert f"The gain over flagging every row is {gain:,.2f} " in repr(report)


def test_probabilities_that_run_high_get_a_caution(policy_for):
    X, y = drawn(0)
    said = repr(evaluate(policy_for(COSTS, X, y), X.assign(p=X["p"] ** 0.5), y))
    assert f"and the policy predicted {np.mean(X['p'] ** 0.5):.1%}" in said


def test_one_huge_loss_does_not_flatten_the_gain_curve(policy_for):
    X, y = drawn(0)
    X.loc[y.idxmax(), "amount"] = 1e8
    policy = policy_for(CostBenefitMatrix(-5, 0, -5, "-amount"), X, y)
    summary = evaluate(policy, X, y).summary
    line, point = charts_of(summary)["gain"].series
    assert min(summary["test"]["gain_curve"]["gain"]) < -1e7
    assert min(line.y) > -3 * point.y[0]


def test_log_loss_is_defined_although_a_class_is_absent(policy_for):
    probabilities = np.random.default_rng(0).dirichlet([1, 1, 1], 90)
    X, y = pd.DataFrame(probabilities).add_prefix("p"), np.arange(90) % 3
    report = evaluate(policy_for(Metric("neg_log_loss"), X, y), X[y != 1], y[y != 1])
    assert report.figures["score"] == pytest.approx(
        -log_loss(y[y != 1], probabilities[y != 1], labels=[0, 1, 2])
    )
    assert "No test row has outcome 1" in repr(report)


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_columns_of_lists_arrow_dates_and_numpy_names(tune):
    X, y = drawn(0, 600)
    X = X.set_axis([0, 1], axis="columns")
    X[2] = pd.Series(pd.date_range("2026", periods=600), dtype="timestamp[ns][pyarrow]")
    X[3], X[4] = np.arange(600) // 5, [[row] for row in range(600)]
    search = tune(scoring=COSTS, n_iter=1, time=X.columns[2], ignore=[3, 4])
    report = evaluate(search.fit(X, y, groups=X[3]), X, y, segments=X.columns[1])
    assert json.loads(json.dumps(report.summary))["data"]["group"] == 3
    assert (report.figures["groups"], len(report.figures["periods"])) == (120, 7)


@pytest.mark.parametrize("label", [1, "1", 1.0, True])
def test_a_named_outcome_replaces_its_label_on_the_page_only(label, policy_for):
    policy, (X, y) = policy_for(COSTS, *drawn(0)), drawn(1)
    plain = evaluate(policy, X, y.rename("Dlq2yrs"), segments="amount")
    named = evaluate(
        policy, X, y.rename("Dlq2yrs"), segments="amount", outcome_names={label: "default"}
    )
    assert "Dlq2yrs = 1" in plain.html
    assert not re.search("Dlq2yrs|&#39;[01]&#39;", named.html)
    for words in ("the probability of default", "Rows with no default", "Flagging every row"):
        assert words in named.html
    assert named.summary == plain.summary | {"outcome_names": {"1": "default"}}
    pd.testing.assert_frame_equal(named.ledger, plain.ledger)


def test_some_of_many_outcomes_can_be_named(policy_for):
    X = pd.DataFrame(np.random.default_rng(0).dirichlet([1, 1, 1], 90)).add_prefix("p")
    y = pd.Series(np.arange(90) % 3, name="state")
    page = evaluate(policy_for(Metric("f1_macro"), X, y), X, y, outcome_names={"2": "churn"}).html
    assert "<th>predict churn</th>" in page
    assert "<th>predict state = 0</th>" in page
    assert "state = 2" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome_names": {2: "fraud"}}, "unknown label 2. Choose from 0, 1"),
        ({"outcome_names": {1: " "}}, "Give text"),
        ({"outcome_names": {1: None}}, "Give text"),
        ({"outcome_names": {0: "fraud", 1: "fraud"}}, "only once"),
        ({"outcome_names": {1: "fraud", "1": "theft"}}, "only once"),
        ({"outcome_names": "fraud"}, "Give a dict"),
        *[
            ({"yearly_volume": one}, "positive number")
            for one in (0, -5, np.nan, np.inf, "9", True)
        ],
    ],
)
def test_bad_names_and_volumes_are_refused(options, message, policy_for):
    with pytest.raises(InputError, match=message):
        evaluate(policy_for(COSTS, *drawn(0, 200)), *drawn(1, 200), **options)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("repeats", [0, 300])
@pytest.mark.parametrize("baseline", [None, "p > 0.6"])
def test_the_yearly_gain_scales_the_new_rows_gain(weighted, repeats, baseline, policy_for):
    (X, y), (new, outcomes) = drawn(0), drawn(1, 3_000)
    rows, labels = pd.concat([new, X[:repeats]]), pd.concat([outcomes, y[:repeats]])
    weights = 1 + np.arange(len(rows)) % 4 * weighted
    policy = policy_for(COSTS, X, y, decision="expected_value")
    options = {"baseline": baseline, "training": (X, y), "yearly_volume": np.int64(50_000)}
    report = evaluate(policy, rows, labels, weights if weighted else None, **options)

    def cost(flagged):
        return np.where(flagged, 1 - outcomes, 5 * outcomes) @ weights[:3_000]

    theirs = cost(new["p"] > 0.6) if baseline else min(cost(True), cost(False))
    gain, population = theirs - cost(new["p"] > 1 / 6), 7_500 if weighted else 3_000
    yearly, figures = report.summary["yearly"], report.figures["without_repeats"] or report.figures
    low, high = np.array((figures["today"] or figures)["gain_interval"]) * 50_000 / population
    assert report.figures["repeats"] == repeats
    assert json.loads(json.dumps(yearly)) == {
        "volume": 50_000,
        "population": population,
        "gain": pytest.approx(gain * 50_000 / population),
        "gain_interval": pytest.approx([low, high]),
        "gain_is_clear": True,
    }
    assert (
        f"At 50,000 rows a year, the gain is {gain * 50_000 / population:,.2f} a year, with a 95% "
        f"interval from {low:,.2f} to {high:,.2f}. This is {gain:,.2f} divided by "
    ) in repr(report)


def test_a_yearly_figure_claims_no_more_than_the_headline(policy_for):
    (X, y), volume = drawn(0), {"yearly_volume": 1e6}
    policy = policy_for(COSTS, X, y)
    unproven = evaluate(policy, *drawn(1, 200), baseline="p > 0.18", **volume)
    assert "a year, there is no proven gain: the difference is" in repr(unproven)
    assert "Gain a year" not in unproven.html
    capped = policy_for(COSTS, X, y, limits={"max_share": 0.05})
    losing = evaluate(capped, *drawn(1), baseline="p > 0.2", **volume)
    assert "a year, the policy loses money: the difference is -" in repr(losing)
    leaks = replace(policy.metadata.training, leaks={"p": 1.0})
    leaking = replace(policy, metadata=replace(policy.metadata, training=leaks))
    for report in (
        evaluate(policy, X, y, training=(X, y), **volume),
        evaluate(policy_for(Metric("roc_auc"), X, y), *drawn(1), **volume),
        evaluate(leaking, *drawn(1), **volume),
    ):
        assert report.summary["yearly"] is None
        assert "a year" not in report.html


@pytest.mark.parametrize("origin", ["model", "score"])
def test_a_policy_without_a_search_is_not_said_to_have_had_one(origin):
    model = LogisticRegression().fit(*drawn(2)) if origin == "model" else "p"
    policy = fit_policy(model, *drawn(0), scoring=COSTS, limits={"max_share": 0.5})
    for report in (evaluate(policy, *drawn(1)), evaluate(policy, *drawn(0))):
        said = " ".join(run_sentences(report.summary)[:2])
        assert f"from an existing {origin}" in report.html
        assert "calibration rows" in said
        assert not re.findall(r"(?i)trial|fold|\btrain|cross-valid|search|seed", report.html + said)


def test_savings_are_left_out_if_the_policy_turns_a_cost_into_a_profit(policy_for):
    profit = CostBenefitMatrix(true_negative=1, false_negative=-3.2, false_positive=-0.5)
    report = evaluate(policy_for(profit, *drawn(0)), *drawn(1))
    assert report.figures["savings"] > 1
    assert report.figures["gain_is_clear"]
    assert "savings" not in repr(report)
    assert "Savings" not in render_page(report.summary)


def test_the_best_rows_are_named_only_if_they_carry_the_gain(policy_for):
    policy = policy_for(CostBenefitMatrix(-5, 0, -5, "-amount"), *drawn(0))
    X, y = drawn(1)
    assert "comes from the best" not in evaluate(policy, X, y, baseline="0").html
    X.loc[y.idxmax(), "amount"] = 1e6
    assert "comes from the best 10 rows" in evaluate(policy, X, y, baseline="0").html


def test_a_new_kind_of_constraint_is_worded_by_its_measure(policy_for, monkeypatch):
    wrong = Measure(
        "false positive rate", True, lambda acted, right: (acted * (1 - right), 1 - right)
    )
    monkeypatch.setitem(KINDS, "max_false_alarms", wrong)
    policy = policy_for(
        COSTS, *drawn(0), limits={"max_false_alarms": 0.1}, decision="expected_value"
    )
    said = repr(evaluate(policy, *drawn(0)))
    assert "that the false positive rate is at most 10% was met" in said
    assert f"by one row is worth about {policy.rule.shadow_prices[0]:,.2f}." in said


def test_a_policy_is_called_by_its_number_and_recorded_by_its_name_too(policy_for):
    summary = evaluate(policy_for(COSTS, *drawn(0)), *drawn(1)).summary
    summary["policy"]["name"], summary["policy_numbers"] = "2026-12-31T06", {"2026-12-31T06": 7}
    summary["promotion"] = dict.fromkeys(["live", "comparison", "not_compared", "over_no_model"])
    summary["promotion"]["changes"] = []
    assert candidate_sentences(summary) == ["Policy 7 passes the promotion check."]
    assert "<title>Model card: policy 7</title>" in render_card(summary, b"")
    assert re.search(
        "Number of the policy.*>7<.*\n.*>2026-12-31T06<",
        re.sub("</?span.*?>", "", render_page(summary)),
    )
