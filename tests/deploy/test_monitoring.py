"""What logged decisions earned against what was expected, and whether to retrain."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bottomline import CostBenefitMatrix, InputError, Newsvendor, PayoffTable, fit_policy


def kinds(summary):
    return {one["kind"] for one in summary["retraining"]["findings"]}


def half_width(total):
    """Return the interval's shorter side, which skewed amounts do not lengthen."""
    return min(abs(bound - total["difference"]) for bound in total["difference_interval"])


def test_rates_and_shares_are_those_of_the_rows(production, policy, month):
    decided = production.score(policy, rows := month(2))
    (figures,) = production.monitor(rows[:1000])["policies"]
    (rate,), flagged = figures["outcomes"], decided["decision"] == "fraud"
    assert rate["observed"] == pytest.approx((rows["status"][:1000] == "fraud").mean())
    assert rate["expected"] == pytest.approx(decided["probability"][:1000].mean())
    assert figures["actions"][1]["share"] == pytest.approx(flagged.mean())
    assert figures["actions"][1]["unknown"] == flagged[1000:].sum()


def test_rows_that_happen_to_hold_no_loss_get_the_interval_of_their_probabilities(
    production, policy, month
):
    rows = month(2, 400).query("risk < -0.5")[:40].assign(status="ok")
    decided = production.score(policy, rows, confirmed=["risk"])
    chances, amounts = decided["probability"].to_numpy(), rows["amount"].to_numpy()
    assert {*decided["decision"]} == {"ok"}
    total = production.monitor(rows)["total"]
    assert (total["payoff"], total["difference"]) == (0, pytest.approx(amounts @ chances))
    expected = stats.t.ppf(0.975, 39) * np.sqrt(amounts**2 @ (chances * (1 - chances)))
    assert half_width(total) == pytest.approx(expected)


def test_the_rows_of_a_group_are_one_observation(production, policy, month, paid):
    rows = month(2, 200, weight=0.0)
    copies = pd.concat([rows] * 9).assign(customer=lambda table: table["key"], key=range(1800))
    decided = production.score(policy, copies, group="customer")[:200]
    differences = paid(decided, rows) - decided["expected_payoff"]
    expected = stats.t.ppf(0.975, 199) * 9 * differences.std() * np.sqrt(200)
    assert half_width(production.monitor(copies)["total"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "state", "found"),
    [
        (lambda month: month(2), "not_yet", set()),
        (lambda month: month(2, weight=-2.0), "retrain", {"payoff", "log_loss"}),
        (lambda month: month(2).eval("other = other + 2"), "retrain", {"drift"}),
        (lambda month: month(2, 60), "too_few_outcomes", set()),
    ],
)
def test_it_says_whether_to_retrain(change, state, found, production, policy, month):
    production.score(policy, rows := change(month))
    summary = production.monitor(rows)
    assert (summary["retraining"]["state"], kinds(summary)) == (state, found)


@pytest.mark.parametrize("time", ["at", None])
def test_drift_without_times_says_how_to_allow_for_seasons(time, production, train, month):
    policy = train(time=time, ignore=[] if time else ["at"])
    production.score(policy, rows := month(2).eval("other = other + 2"))
    said = production.sentences(production.monitor(rows))
    assert ("follow the season" in said) == (time is None)


def test_a_file_of_frauds_alone_is_no_reason_to_retrain(production, policy, month):
    production.score(policy, rows := month(2))
    frauds = rows.query("status == 'fraud'")
    assert production.monitor(frauds)["retraining"]["state"] == "one_label"
    production.score(policy, whole := month(3))
    advice = production.monitor(pd.concat([frauds, whole]))["retraining"]
    assert (advice["state"], len(advice["runs_with_one_label"])) == ("not_yet", 1)


def test_the_use_of_a_cap_and_of_a_budget_is_shown(production, train, month):
    capped, rows = train(limits={"max_share": 0.2}), month(2).eval("risk = risk + 0.6")
    flagged = production.score(capped, rows)["decision"] == "fraud"
    summary = production.monitor(rows)
    (cap,) = summary["policies"][0]["limits"]
    assert cap["interval"][0] < cap["share"] == pytest.approx(flagged.mean())
    assert "max_share" in kinds(summary)
    production.score(capped, month(3), budget=40)
    summary = production.monitor(rows)
    assert summary["runs"][1]["budgets"] == [{"action": "fraud", "budget": 40, "used": 40}]
    assert "40 of 40" in production.page(summary)


@pytest.mark.parametrize("kind", ["min_precision", "min_recall"])
def test_a_floor_is_measured_on_the_rows_with_outcomes(kind, production, train, month):
    decided = production.score(train(limits={kind: 0.6}), rows := month(2))[:1000]
    flagged, is_fraud = decided["decision"] == "fraud", rows["status"][:1000] == "fraud"
    (floor,) = production.monitor(rows[:1000])["policies"][0]["limits"]
    among = flagged if kind == "min_precision" else is_fraud
    assert floor["share"] == pytest.approx((flagged & is_fraud).sum() / among.sum())


def test_weights_and_amounts_that_come_with_the_outcomes_count(production, train, month):
    def with_loss(rows):
        loss = (rows["amount"] * (1 + rows.index % 3) / 2).where(rows["status"] == "fraud")
        return rows.assign(loss=loss, n=1 + rows.index % 2)

    costs = CostBenefitMatrix(false_positive="-amount / 10", false_negative="-loss")
    policy = train(with_loss(month(1, 3000)), scoring=costs, known_after=["loss"])
    rows = with_loss(month(2))
    flagged = production.score(policy, rows.drop(columns="loss"), weight="n")["decision"] == "fraud"
    is_fraud = rows["status"] == "fraud"
    rows.loc[is_late := (rows.index < 700) & is_fraud, "loss"] = None
    cost = np.where(flagged, rows["amount"] / 10 * ~is_fraud, rows["loss"].fillna(0))
    summary = production.monitor(rows, "loss")
    total, (rate,) = summary["total"], summary["policies"][0]["outcomes"]
    assert total["payoff"] == pytest.approx(-(cost * rows["n"]).sum())
    assert total["estimated"] == (is_late & ~flagged).sum() > 0 > total["estimated_payoff"]
    both = total["payoff"] + total["estimated_payoff"]
    assert both - total["expected_payoff"] == pytest.approx(total["difference"])
    for name in ("payoff", "estimated_payoff", "expected_payoff"):
        assert production.table[name].sum() == pytest.approx(total[name])
    assert rate["observed"] == pytest.approx(np.average(is_fraud, weights=rows["n"]))
    with pytest.raises(InputError, match="payoff needs the column 'loss'"):
        production.monitor(rows)


def test_three_labels_without_payoffs_or_times_are_monitored_by_run(production, train, month):
    def graded(rows):
        is_odd = rows["other"] + rows["risk"] / 3 < -1 + rows.index % 2
        return rows.assign(status=rows["status"].mask(is_odd, "odd")).drop(columns="at")

    policy = train(graded(month(1)), scoring="neg_log_loss", positive=None, time=None)
    both = [graded(month(number)) for number in (2, 3)]
    decided = [production.score(policy, rows) for rows in both]
    summary = production.monitor(pd.concat(both))
    own = [decided[1].loc[row, f"probability_{label}"] for row, label in both[1]["status"].items()]
    assert summary["periods"][1]["log_loss"]["observed"] == pytest.approx(-np.log(own).mean())
    assert (summary["total"]["payoff"], len(summary["periods"])) == (None, 2)


@pytest.fixture
def sales(production, demand_maker):
    """Past and new rows with a forecast of their demand."""
    production.target = "demand"
    return [
        X.assign(demand=y, forecast=truth.mean(), key=[f"{seed}-{n}" for n in range(1500)])
        for seed in (0, 1)
        for X, y, truth in [demand_maker(1500, seed)]
    ]


def by_forecast(rows, scoring, **options):
    X, y = rows.drop(columns="demand"), rows["demand"]
    return fit_policy("forecast", X, y, scoring=scoring, id="key", **options)


@pytest.mark.parametrize(
    "scoring",
    [
        Newsvendor("price - cost", "cost"),
        PayoffTable({"stock": "outcome - 5 * price", "drop": 0}),
        "r2",
    ],
)
def test_it_notices_when_numeric_outcomes_have_moved(scoring, production, sales):
    old, new = sales
    production.score(by_forecast(old, scoring), new)
    summary = production.monitor(new.assign(demand=["pending", *map(str, new["demand"][1:])]))
    mean = summary["policies"][0]["numeric"]["mean"]["observed"]
    assert mean == pytest.approx(new["demand"][1:].mean())
    assert (summary["total"]["unknown"], summary["retraining"]["state"]) == (1, "not_yet")
    summary = production.monitor(new.assign(demand=1.5 * new["demand"]))
    assert {"mean", "coverage"} <= kinds(summary)
    assert "Mean forecast" in (page := production.page(summary))
    assert "Log loss" not in page


def test_the_mean_quantity_and_the_spend_are_shown(production, sales):
    old, new = sales
    costs = Newsvendor("price - cost", "cost", spend="cost * quantity")
    policy = by_forecast(old, costs, limits={"max_mean_quantity": 20})
    parts, budgets = (new[:100], new[100:200]), (1500, {"spend": 3000})
    first, second = (
        production.score(policy, rows, budget=budget)["decision"].to_numpy()
        for rows, budget in zip(parts, budgets, strict=True)
    )
    summary = production.monitor(new[:150])
    assert [one["budgets"] for one in summary["runs"]] == [
        [{"action": "quantity", "budget": 1500, "used": pytest.approx(first.sum())}],
        [{"action": "spend", "budget": 3000, "used": pytest.approx(second @ parts[1]["cost"])}],
    ]
    (figures,) = summary["policies"]
    mean = pytest.approx(np.mean([first, second]))
    assert figures["mean_decision"] == mean == figures["limits"][0]["share"]
