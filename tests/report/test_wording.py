"""What the report claims is true in the awkward cases too."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from bottomline import CostBenefitMatrix, FraudCost, evaluate
from bottomline.objectives import Metric, MetricTargets
from bottomline.report.charts import charts_of

COSTS = CostBenefitMatrix(false_positive=-1, false_negative=-5)


def drawn(seed, rows=2_000, shift=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"p": rng.beta(1 + shift, 3, rows), "amount": rng.lognormal(3, 1, rows)})
    return X, (rng.random(rows) < X["p"]) * 1


def test_capacity_that_is_left_unused_is_worth_nothing(policy_for):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.05})
    assert "Room for one more row is worth" in repr(evaluate(policy, *drawn(1)))
    X, y = drawn(1, 1_500)
    X["p"] = np.where(X.index < 23, 0.95, X["p"] / 2)
    report = evaluate(policy, X, y)
    (constraint,) = report.figures["limits"]
    assert (constraint["unused"], constraint["price"]) == (pytest.approx(52), 0)
    assert constraint["shadow_price"] == policy.rule.shadow_prices[0] > 1
    assert "Room for 52 rows was left unused, so more room is worth nothing." in repr(report)


def test_if_no_simple_rule_keeps_the_limits_the_baseline_keeps_the_cap(policy_for):
    limits = {"max_share": 0.5, "min_recall": 0.2}
    report = evaluate(policy_for(FraudCost(), *drawn(0), limits=limits), *drawn(1))
    assert (report.figures["best_constant"], report.figures["yardstick"]) == (1, "always_0")
    assert "the limits, which always deciding '0' breaks" in repr(report)


def test_a_clear_loss_is_called_one_and_so_is_a_incumbent_that_breaks_the_limits(policy_for):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.05})
    report = evaluate(policy, *drawn(1), baseline="p > 0.2")
    loss = -report.figures["today"]["gain"]
    assert f"The policy loses money: it earns {loss:,.2f} less than" in report.html
    assert "proven gain" not in report.html
    assert "the limits, which today's rule breaks" in repr(report)
    assert "stays above zero" not in report.html


def test_a_broken_limit_is_not_said_to_have_room(policy_for):
    policy = policy_for(COSTS, *drawn(0), limits={"max_share": 0.7}, decision="expected_value")
    assert "does not bind" in repr(evaluate(policy, *drawn(1)))
    said = repr(evaluate(policy, *drawn(1, shift=3)))
    assert "earned outside it" in said
    assert "does not bind" not in said


@pytest.mark.parametrize("objective", [Metric("roc_auc"), MetricTargets({"roc_auc": 1, "f1": 1})])
def test_today_s_rule_is_not_scored_on_the_policy_s_probabilities(objective, policy_for):
    report = evaluate(policy_for(objective, *drawn(0)), *drawn(1), baseline="p < 0.2")
    assert report.figures["baselines"]["today"]["score"] is None
    assert "Today's rule scores" not in repr(report)


def test_the_headline_is_of_the_rows_that_are_new(policy_for):
    (X, y), (new, outcomes) = drawn(0), drawn(1, 600)
    rows, labels = pd.concat([new, X[y == 0]]), pd.concat([outcomes, y[y == 0]])
    report = evaluate(policy_for(COSTS, X, y), rows, labels, training=(X, y))
    rest = report.ledger[:600]
    assert report.figures["yardstick"] == "always_0"
    assert rest["payoff_if_1"].sum() > rest["payoff_if_0"].sum()
    gain = (rest["payoff"] - rest["payoff_if_1"]).sum()
    assert "On the 600 new test rows" in repr(report)
    assert f"The gain over always deciding '1' is {gain:,.2f} " in repr(report)


def test_probabilities_that_run_high_get_a_caution(policy_for):
    X, y = drawn(0)
    said = repr(evaluate(policy_for(COSTS, X, y), X.assign(p=X["p"] ** 0.5), y))
    assert f"where the policy predicted {np.mean(X['p'] ** 0.5):.1%}" in said


def test_one_huge_loss_does_not_flatten_the_gain_curve(policy_for):
    X, y = drawn(0)
    X.loc[y.idxmax(), "amount"] = 1e8
    policy = policy_for(CostBenefitMatrix(-5, 0, -5, "-amount"), X, y)
    summary = evaluate(policy, X, y).summary
    line, point = charts_of(summary)["gain"].series
    assert min(summary["test"]["gain_curve"]["gain"]) < -1e7
    assert min(line.y) > -3 * point.y[0]


def test_log_loss_is_defined_although_a_class_is_absent(policy_for):
    chances = np.random.default_rng(0).dirichlet([1, 1, 1], 90)
    X, y = pd.DataFrame(chances).add_prefix("p"), np.arange(90) % 3
    report = evaluate(policy_for(Metric("neg_log_loss"), X, y), X[y != 1], y[y != 1])
    assert report.figures["score"] == pytest.approx(
        -log_loss(y[y != 1], chances[y != 1], labels=[0, 1, 2])
    )
    assert "No test row has the outcome '1'" in repr(report)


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
