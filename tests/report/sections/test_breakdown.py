import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, FraudCost, InputError, PayoffTable, evaluate

CALLS = CostBenefitMatrix(-10, 0, -10, "-amount")
REVIEW = {"approve": {1: "-amount"}, "review": {0: -4, 1: -4}, "decline": {0: -30}}


def drawn(seed, rows=400):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "p": rng.beta(1, 3, rows).round(2).clip(0.01),
            "amount": rng.lognormal(3.5, 1, rows).round(2),
            "shop": rng.choice(["fuel", "Fuel ", "games", None], rows),
            "paid": pd.Timestamp("2026-01-01") + pd.to_timedelta(rng.integers(200, size=rows), "D"),
        },
        index=rng.integers(50, size=rows),
    )
    return X, (rng.random(rows) < X["p"]).astype(int), rng.integers(4, size=rows)


@pytest.mark.parametrize("baseline", [None, {"review": "amount > 50"}])
def test_segments_and_periods_equal_the_ledger_s_own_sums(baseline, policy_for):
    X, y, weights = drawn(0)
    policy = policy_for(PayoffTable(REVIEW), X, y)
    report = evaluate(
        policy, X, y, weights, baseline=baseline, segments=["shop", "amount"], time="paid"
    )
    test, ledger = report.figures, report.ledger
    other = "payoff_today" if baseline else f"payoff_if_{test['best_constant']}"
    ledger["gain"] = ledger["payoff"] - ledger[other]
    ledger["reviewed"] = ledger["weight"] * (ledger["decision"] == "review")
    shops, amounts = (segment["bands"] for segment in test["segments"])
    names = X["shop"].str.strip().str.lower().fillna("(empty)"), X["paid"].dt.strftime("%Y-%m")
    for bins, by in zip((shops, test["periods"]), names, strict=True):
        sums = ledger.groupby(by.to_numpy())[["weight", "payoff", "gain", "reviewed"]].sum()
        assert len(bins) == len(sums)
        for place in bins:
            ours = (
                place["rows"],
                place["payoff"],
                place["gain"],
                place["action_shares"][1] * place["rows"],
            )
            assert ours == pytest.approx(sums.loc[place["name"].lower()].tolist())
    assert len(amounts) == 5
    assert sum(place["payoff"] for place in amounts) == pytest.approx(test["payoff"])
    assert sum(one["payoff"] for one in test["actions"]) == pytest.approx(test["payoff"])
    largest = ledger["gain"].nlargest(10).sum()
    assert test["largest_rows"]["share"] == pytest.approx(largest / ledger["gain"].sum())


def test_a_segment_that_is_no_column_is_named(policy_for):
    X, y, _ = drawn(0)
    with pytest.raises(InputError, match=r"`segments` needs the column 'shops'.*'shop'"):
        evaluate(policy_for(CALLS, X, y), X, y, segments="shops")


@pytest.mark.parametrize(
    ("objective", "problem", "urgency"),
    [
        (CALLS, {"decision": "expected_value"}, lambda X: (X["p"] * X["amount"]).round(9)),
        (CALLS, {"decision": "threshold"}, lambda X: X["p"]),
        (FraudCost(), {"decision": "objective"}, lambda X: (X["p"] * X["amount"]).round(9)),
        (CALLS, {"limits": {"max_share": 0.05}}, lambda X: (X["p"] * X["amount"]).round(9)),
    ],
)
def test_each_point_of_the_gain_curve_is_a_way_to_decide(objective, problem, urgency, policy_for):
    X, y, _ = drawn(1)
    report = evaluate(policy_for(objective, *drawn(2)[:2], **problem), X, y)
    test, ledger, curve = report.figures, report.ledger, report.figures["gain_curve"]
    other = ledger[f"payoff_if_{test['yardstick'][-1]}"].sum()
    ranks = urgency(X).rank(ascending=False, method="max").to_numpy()
    for share, gain in zip(curve["share"], curve["gain"], strict=True):
        flagged = ranks <= round(share * len(X))
        assert flagged.mean() == pytest.approx(share)
        money = np.where(flagged, ledger["payoff_if_1"], ledger["payoff_if_0"]).sum()
        assert gain == pytest.approx(money - other, abs=1e-6)
    own = curve["share"].index(curve["policy"]["share"])
    assert curve["share"][own] == pytest.approx(test["flagged_share"])
    assert curve["gain"][own] == pytest.approx(curve["policy"]["gain"])
    assert curve["policy"]["gain"] == pytest.approx(test["gain_over_yardstick"])
    assert (curve["share"][0], curve["share"][-1]) == pytest.approx((0, 1))


def test_the_three_rules_earn_what_a_policy_of_each_would(policy_for):
    trained, (X, y, _) = drawn(3)[:2], drawn(4)
    fraud = FraudCost(interchange_fee=0.5)
    for decision in ("auto", "threshold"):
        rules = evaluate(policy_for(fraud, *trained, decision=decision), X, y).figures["rules"]
        assert [rule["rule"] for rule in rules] == ["expected_value", "threshold", "objective"]
        assert sum(rule["chosen"] for rule in rules) == 1
        for rule in rules:
            alone = policy_for(fraud, *trained, decision=rule["rule"])
            assert rule["payoff"] == evaluate(alone, X, y).figures["payoff"]


def test_under_a_threshold_too_no_figure_is_foreseen_by_hindsight(policy_for):
    X, y, _ = drawn(5)
    X["amount"] *= y
    with pytest.raises(InputError, match="List it in `known_after`"):
        policy_for(CALLS, X, y, decision="threshold")


@pytest.mark.parametrize("baseline", [None, {"review": "amount > 50"}])
@pytest.mark.parametrize("limits", [None, {"max_share": {"review": 0.3}}])
def test_a_changed_cost_gives_the_gain_that_the_ledger_then_would(baseline, limits, policy_for):
    X, y, weights = drawn(6)
    policy = policy_for(PayoffTable(REVIEW), X, y, limits=limits)
    report = evaluate(policy, X, y, weights, baseline=baseline)
    ledger, sensitivity = report.ledger, report.figures["sensitivity"]

    def gain(cost, change):
        money = {action: ledger[f"payoff_if_{action}"].to_numpy() for action in REVIEW}
        moved = True if cost["outcome"] is None else (y == cost["outcome"]).to_numpy()
        money[cost["action"]] = money[cost["action"]] * (1 + change * moved)

        def total(decisions):
            return sum(money[action][decisions == action].sum() for action in REVIEW)

        simple = [np.full(len(X), one) for one in REVIEW if not (limits and one == "review")]
        rivals = [ledger["decision_today"].to_numpy()] if baseline else simple
        return total(ledger["decision"].to_numpy()) - max(map(total, rivals))

    costs = sensitivity["costs"]
    assert {(cost["action"], cost["outcome"]) for cost in costs} == {
        *[("approve", 1), ("decline", 0), ("review", 0), ("review", 1), ("review", None)]
    }
    assert (sensitivity["changes"][0], sensitivity["changes"][-1]) == (-0.5, 0.5)
    for cost in costs:
        assert cost["gain"] == pytest.approx([gain(cost, one) for one in sensitivity["changes"]])
        assert [gain(cost, one) for one in cost["break_even"]] == pytest.approx(
            [0] * len(cost["break_even"]), abs=1e-6
        )
        signs = np.sign([gain(cost, one) for one in np.linspace(-0.999, 20, 400)])
        assert np.count_nonzero(np.diff(signs)) == sum(-1 < one < 20 for one in cost["break_even"])
    assert any(cost["break_even"] for cost in costs)
