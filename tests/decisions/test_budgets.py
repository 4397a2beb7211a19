import itertools
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import CostBenefitMatrix, InputError, PayoffTable, SensitivityLowAlert
from bottomline.decisions.allocation import taken
from bottomline.objectives.metrics import Metric
from bottomline.policy.policy import allocation_of

CALLS = CostBenefitMatrix(true_positive="value - 10", false_positive=-10)
X = pd.DataFrame(
    {"p": [0.9, 0.5, 0.1, 0.5, 0.5, 0.2], "value": [20, 100, 900, 100, 100, 10]}, index=[*"abcdef"]
)
Y = [1, 1, 0, 0, 1, 0]
THREE = PayoffTable({"skip": {}, "mail": {0: -1, 1: "m"}, "call": {0: -3, 1: "c"}})


@pytest.mark.parametrize("limits", [{"min_precision": 0.7}, {"min_recall": 0.99}])
@pytest.mark.parametrize(("objective", "decision"), [(CALLS, "threshold"), (Metric("f1"), "auto")])
def test_a_budget_keeps_the_threshold_that_meets_a_limit(objective, decision, limits, policy_for):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"p": rng.random(500), "value": 100})
    y = 1 * (rng.random(500) < rows["p"])
    policy = policy_for(objective, rows, y, limits=limits, decision=decision)
    by_rule = policy.decide(rows)["decision"]
    assert policy.decide(rows, budget={1: 499})["decision"].equals(by_rule)
    assert policy.decide(rows, budget={0: 499})["decision"].equals(by_rule)
    flagged = policy.decide(rows, budget={1: 20}).query("decision == 1")
    assert {*flagged.index} == {*rows["p"].nlargest(20).index}


@pytest.mark.parametrize("decision", ["expected_value", "threshold"])
@pytest.mark.parametrize(("budget", "called"), [(0, ""), (1, "c"), (3, "bcd"), (99, "abcde")])
def test_it_takes_the_rows_that_gain_most_and_none_that_loses(budget, called, decision, policy_for):
    decided = policy_for(CALLS, X, Y, decision=decision).decide(X, budget=budget)
    assert "".join(X.index[decided["decision"] == 1]) == called
    gains = X["p"] * X["value"] - 10
    assert decided["expected_payoff"].sum() == pytest.approx(gains[[*called]].sum())


def test_it_takes_the_place_of_a_cap_on_the_same_action(policy_for):
    policy = policy_for(CALLS, X, Y, limits={"max_share": {1: 0.2}})
    assert (policy.predict(X).sum(), policy.decide(X, budget={1: 4})["decision"].sum()) == (1, 4)


def test_a_cap_on_another_action_is_still_charged_for(policy_for):
    rows = X.assign(m=X["value"] / 2, c=X["value"])
    policy = policy_for(THREE, rows, Y, limits={"max_share": {"mail": 0.01, "call": 0.01}})
    assert (
        sorted(policy.decide(rows, budget={"call": 2})["decision"]) == ["call"] * 2 + ["skip"] * 4
    )


def test_without_payoffs_it_takes_the_most_probable(policy_for):
    decided = policy_for(SensitivityLowAlert(0.2), X, Y).decide(X, budget=3)
    assert "".join(X.index[decided["decision"] == 1]) == "abd"


@given(seed=st.integers(0, 999), mails=st.integers(0, 3), calls=st.integers(0, 3))
def test_budgets_for_two_actions_equal_brute_force(seed, mails, calls, policy_for):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"p": rng.random(6), "m": rng.integers(1, 9, 6), "c": rng.integers(1, 20, 6)}
    )
    p = rows["p"].to_numpy()
    values = np.column_stack([0 * p, p * rows["m"] - (1 - p), p * rows["c"] - 3 * (1 - p)])
    best = max(
        values[range(6), plan].sum()
        for plan in itertools.product(range(3), repeat=6)
        if plan.count(1) <= mails and plan.count(2) <= calls
    )
    decided = policy_for(THREE, rows, Y).decide(rows, budget={"mail": mails, "call": calls})
    assert decided["expected_payoff"].sum() == pytest.approx(best)
    assert (decided["decision"] == "mail").sum() <= mails
    assert (decided["decision"] == "call").sum() <= calls


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        (5, "Say which of 'skip', 'mail', 'call'"),
        ({"cal": 5}, "Did you mean 'call'"),
        ({"call": 0.02}, "whole number"),
        ({"call": -1}, "whole number"),
        ({"call": 1, "mail": 1, "skip": 1}, "leave one"),
    ],
)
def test_a_bad_budget_is_explained(budget, message, policy_for):
    rows = X.assign(m=5, c=9)
    with pytest.raises(InputError, match=message):
        policy_for(THREE, rows, Y).decide(rows, budget=budget)


@pytest.mark.parametrize("cap", [{"decline": 0.02}, {"flagged": 0.2}])
def test_rows_that_are_turned_away_push_no_other_action_over_its_cap(cap, policy_for):
    rows = pd.DataFrame({"p": np.random.default_rng(0).beta(1, 3, 1000)})
    table = PayoffTable({"approve": {1: -100}, "review": {0: -2, 1: -2}, "decline": {0: -20}})
    policy = policy_for(table, rows, rows["p"] > 0.4, limits={"max_share": cap})
    counts = policy.decide(rows, budget={"review": 30})["decision"].value_counts()
    assert counts["review"] == 30
    assert 0 < counts["decline"] <= (170 if "flagged" in cap else 20)


@given(
    seed=st.integers(0, 999),
    size=st.integers(1, 20),
    budget=st.dictionaries(st.sampled_from(["mail", "call"]), st.integers(0, 9), min_size=1),
    limits=st.sampled_from([None, {"max_share": {"mail": 0.2}}]),
)
def test_a_budget_over_chunks_equals_one_over_the_whole(seed, size, budget, limits, policy_for):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"p": rng.integers(1, 5, 60) / 5, "m": rng.integers(1, 9, 60), "c": 9})
    policy = policy_for(THREE, rows, Y * 10, limits=limits)
    prediction = policy.problem.predict(policy.predictor, rows)
    allocation = allocation_of(policy, budget)
    chunks = [(prediction.take(at), at) for at in np.array_split(np.arange(60), size)]
    capacity = allocation.budget.capacity(rows)
    parts = (allocation.candidates(own, at, taken(capacity, at)) for own, at in chunks)
    top_rows = reduce(allocation.merged, parts)
    chosen = allocation.choose(top_rows)
    actions = np.concatenate([allocation.actions(*chunk, chosen) for chunk in chunks])
    decided = policy.decide(rows, budget=budget)["decision"]
    assert [policy.problem.actions[one] for one in actions] == decided.tolist()
    assert limits or len(top_rows[0].rows) <= len(budget) * sum(budget.values())
