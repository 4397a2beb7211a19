"""Limits as a user gives them, under each kind of rule."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_score, recall_score

from bottomline import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    PayoffTable,
    SensitivityLowAlert,
)
from bottomline.objectives import Metric

ERRORS = CostBenefitMatrix(false_positive=-10, false_negative=-1)
MISSES = CostBenefitMatrix(false_positive=-1, false_negative=-50)
REVIEW = PayoffTable({"approve": {1: -100}, "review": {0: -5, 1: -5}, "decline": {0: -20}})
FOUR, FOUR_Y = pd.DataFrame({"p": [0.9, 0.8, 0.7, 0.1]}), [1, 0, 1, 0]


class FalseAlarms(BinaryClassificationObjective):
    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X):
        return (y_predicted & ~y_true).sum()


class OwnRule(FalseAlarms):
    def decision_function(self, ypred_proba, threshold, X):
        return ypred_proba > threshold


def scores(seed, rows=2000, bend=lambda p: p):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.5, 3, rows)
    return pd.DataFrame({"p": bend(p), "amount": rng.lognormal(3, 1, rows)}), rng.random(rows) < p


@pytest.mark.parametrize(
    ("objective", "decision"),
    [
        (ERRORS, "auto"),
        (ERRORS, "threshold"),
        (FalseAlarms(), "auto"),
        (Metric("precision"), "auto"),
    ],
)
def test_a_recall_of_nine_tenths_flags_three(objective, decision, policy_for):
    policy = policy_for(objective, FOUR, FOUR_Y, limits={"min_recall": 0.9}, decision=decision)
    assert policy.predict(FOUR).tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("objective", [MISSES, Metric("recall")])
def test_a_precision_above_every_probability_is_met_if_the_outcomes_allow(objective, policy_for):
    policy = policy_for(objective, FOUR, FOUR_Y, limits={"min_precision": 0.95})
    assert policy.predict(FOUR).tolist() == [1, 0, 0, 0]


def test_a_score_that_reads_no_decisions_keeps_the_cut_nearest_a_half(policy_for):
    def flagged(limits):
        return policy_for(Metric("roc_auc"), FOUR, FOUR_Y, limits=limits).predict(FOUR).sum()

    assert [flagged({"max_share": share}) for share in (1, 0.5, 0.3)] == [3, 2, 1]


def test_a_row_s_decision_never_depends_on_its_batch(policy_for):
    X, y = scores(0)
    policy = policy_for(SensitivityLowAlert(0.01), X, y)
    assert policy.predict(X).tolist() == (X["p"].rank(ascending=False) <= 20).tolist()
    assert not policy.predict(X[:1].assign(p=0.0001)).any()
    assert policy.predict(X[:10].assign(p=0.99)).all()


@pytest.mark.parametrize("objective", [MISSES, Metric("recall"), SensitivityLowAlert(0.9)])
@pytest.mark.parametrize(("share", "flagged"), [(0.5, 5), (0.49, 2), (0.2, 2), (0.19, 0)])
def test_tied_scores_never_break_a_limit(objective, share, flagged, policy_for):
    X = pd.DataFrame({"p": [0.9] * 2 + [0.6] * 3 + [0.3] * 5})
    policy = policy_for(objective, X, [1, 1, 1, 0, 1, 0, 0, 1, 0, 0], limits={"max_share": share})
    assert policy.predict(X).sum() == flagged


rows = st.lists(
    st.tuples(st.integers(1, 7), st.booleans(), st.integers(1, 3)), min_size=4, max_size=14
)
bounds = st.dictionaries(
    st.sampled_from(["max_share", "min_precision", "min_recall"]),
    st.sampled_from([0.25, 0.5, 0.6, 1.0]),
    min_size=1,
)


@given(rows=rows, limits=bounds, decision=st.sampled_from(["auto", "threshold", "metric"]))
def test_whatever_a_cut_can_meet_is_met_and_a_threshold_is_the_best_that_does(
    rows, limits, decision, policy_for
):
    table = pd.DataFrame([*rows, (1, False, 1), (7, True, 1)], columns=["p", "y", "w"])
    X, y, w = table[["p"]] / 8, table["y"], table["w"]
    objective = Metric("f1") if decision == "metric" else CostBenefitMatrix(0, 0, -2, -3)

    def score(flags):
        by_metric = decision == "metric"
        return f1_score(y, flags, sample_weight=w) if by_metric else objective.score(y, flags, X, w)

    def keeps(flags):
        caught = w @ (flags & y)
        return (
            w @ flags <= limits.get("max_share", 1) * w.sum()
            and caught >= limits.get("min_recall", 0) * (w @ y) - 1e-9
            and (
                "min_precision" not in limits
                or caught >= limits["min_precision"] * (w @ flags) - 1e-9
            )
        )

    possible = [*filter(keeps, (table["p"] > threshold for threshold in range(8)))]
    problem = {"limits": limits, "decision": decision.replace("metric", "auto")}
    try:
        flags = policy_for(objective, X, y, w, **problem).predict(X)
    except InputError:
        assert not any(flags.any() or "min_precision" not in limits for flags in possible)
        return
    assert keeps(flags)
    assert decision == "auto" or score(flags) == pytest.approx(max(map(score, possible)))


@pytest.mark.parametrize("bend", [np.sqrt, np.square], ids=["too high", "too low"])
@pytest.mark.parametrize("decision", ["expected_value", "threshold", "objective"])
def test_precision_and_recall_hold_on_the_outcomes_whatever_the_probabilities_claim(
    bend, decision, policy_for
):
    X, y = scores(1, bend=bend)
    precise = policy_for(FraudCost(), X, y, limits={"min_precision": 0.3}, decision=decision)
    assert 0.3 <= precision_score(y, precise.predict(X)) < 0.36
    keen = policy_for(FraudCost(0, 1, 0.1), X, y, limits={"min_recall": 0.8}, decision=decision)
    assert 0.8 <= recall_score(y, keen.predict(X)) < 0.82


def test_a_cap_goes_to_the_rows_that_gain_most_and_says_what_the_next_would(policy_for):
    X, y = scores(2)
    objective = CostBenefitMatrix(-1, 0, -1, "-amount")
    policy = policy_for(objective, X, y, limits={"max_share": {1: 0.05}})
    gains = (X["p"] * X["amount"] - 1).sort_values(ascending=False)
    assert {*X.index[policy.predict(X)]} == {*gains.index[:100]}
    assert gains.iloc[100] < policy.rule.shadow_prices[0] < gains.iloc[99]
    assert policy.decide(X)["expected_payoff"][gains.index[0]] == -1  # The price is never paid.


def test_under_a_threshold_too_capacity_has_a_worth(policy_for):
    X, y = scores(2)

    def worth(share):
        limits = {"max_share": share}
        return policy_for(MISSES, X, y, limits=limits, decision="threshold").rule.shadow_prices[0]

    next_in_line = X["p"].nlargest(150)[100:].mean()
    assert worth(0.05) == pytest.approx(51 * next_in_line - 1)
    assert worth(0.99) == 0


def test_a_limit_that_does_not_bind_is_free_and_changes_nothing(policy_for):
    X, y = scores(3)
    loose = policy_for(REVIEW, X, y, limits={"max_share": {"review": 0.9}, "min_recall": 0.1})
    assert loose.rule.shadow_prices == [0, 0]
    assert loose.decide(X).equals(policy_for(REVIEW, X, y).decide(X))


def test_any_action_but_approving_flags_a_row_wherever_the_table_lists_it(policy_for):
    X, y = scores(4)
    for order in itertools.permutations(REVIEW.table):
        table = PayoffTable({action: REVIEW.table[action] for action in order})
        decided = policy_for(table, X, y, limits={"min_recall": 0.99}).predict(X)
        assert 0.99 <= recall_score(y, decided != "approve") < 0.995


@pytest.mark.parametrize("objective", [MISSES, REVIEW, Metric("f1")])
@pytest.mark.parametrize(
    ("limits", "loosened"),
    [
        ({"max_share": {"flagged": 0.15}, "min_recall": 0.9}, "min_recall"),
        ({"min_precision": 0.9}, "min_precision"),
        ({"min_precision": 0.4, "min_recall": 0.95}, "min_recall"),
    ],
)
def test_a_limit_that_cannot_be_met_gives_the_nearest_that_can(
    objective, limits, loosened, policy_for
):
    X, y = scores(5, rows=400, bend=lambda p: p.round(1).clip(0.01, 0.5))
    with pytest.raises(InputError, match="cannot be met") as raised:
        policy_for(objective, X, y, limits=limits)
    nearest = float(re.search(rf"nearest .*{loosened} (0\.\d+)", str(raised.value))[1])
    assert policy_for(objective, X, y, limits=limits | {loosened: nearest}).problem.constraints
    with pytest.raises(InputError, match="cannot be met"):
        policy_for(objective, X, y, limits=limits | {loosened: nearest + 0.0001})


def test_a_weight_counts_as_repeated_rows(policy_for):
    X, y = scores(6, rows=500)
    weights, limits = np.where(y, 1, 7), {"max_share": {"review": 0.1}, "min_precision": 0.05}
    repeated = X.loc[X.index.repeat(weights)], y.repeat(weights)
    weighted = policy_for(REVIEW, X, y, weights / 1000, limits=limits).predict(X)
    assert weighted.tolist() == policy_for(REVIEW, *repeated, limits=limits).predict(X).tolist()
    assert 0.09 < np.average(weighted == "review", weights=weights) <= 0.1


def test_of_several_classes_one_s_recall_can_be_held(policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.dirichlet([3, 2, 0.5], 2000)).add_prefix("p")
    y = np.array([*"abc"])[(rng.random((2000, 1)) > X.cumsum(axis=1).to_numpy()).sum(axis=1)]
    right = PayoffTable({label: {label: 1} for label in "abc"})
    plain, held = (
        policy_for(right, X, y, limits=x).predict(X) for x in ({}, {"min_recall": {"c": 0.8}})
    )
    assert (plain[y == "c"] == "c").mean() < 0.4
    assert 0.8 <= (held[y == "c"] == "c").mean() < 0.81
    with pytest.raises(InputError, match="must name one of 'a', 'b', 'c'"):
        policy_for(right, X, y, limits={"min_recall": 0.8})
    with pytest.raises(InputError, match="`limits` need a payoff"):
        policy_for(Metric("accuracy"), X, y, limits={"max_share": {"a": 0.5}})


@pytest.mark.parametrize(
    ("objective", "limits", "message"),
    [
        (REVIEW, {"max_shar": {"review": 0.1}}, "Did you mean 'max_share'"),
        (REVIEW, {"max_share": {"reveiw": 0.1}}, "Did you mean 'review'"),
        (REVIEW, {"max_share": {"review": 2}}, "2% is 0.02.*`budget`"),
        (REVIEW, {"max_share": {"review": "2%"}}, "2% is 0.02"),
        (REVIEW, {"min_recall": 0}, "above 0"),
        (REVIEW, {"min_recall": float("nan")}, "above 0"),
        (REVIEW, 0.02, "Give a mapping"),
        (MISSES, {"max_share": {0: 0.5, 1: 0.2}}, "adds up to 0.7. Raise one by 0.3"),
        (OwnRule(), {"min_recall": 0.5}, "decision_function of its own"),
    ],
)
def test_bad_limits_are_explained(objective, limits, message, policy_for):
    with pytest.raises(InputError, match=message):
        policy_for(objective, FOUR, FOUR_Y, limits=limits)


def test_a_recall_is_never_taken_of_a_label_that_was_only_assumed_to_be_positive(policy_for):
    table = PayoffTable({"call": {"won": 9, "lost": -1}, "skip": {}})
    with pytest.raises(InputError, match="Name it with `positive`"):
        policy_for(table, FOUR, ["won", "won", "won", "lost"], limits={"min_recall": 0.5})


def test_the_precision_of_approving_is_the_share_of_approvals_that_are_good(policy_for):
    X, y = scores(7)
    approved = policy_for(REVIEW, X, y, limits={"min_precision": {"approve": 0.995}}).predict(X)
    assert 0.995 <= (~y[approved == "approve"]).mean() < 0.998
    approved = policy_for(REVIEW, X, y, limits={"min_recall": {"approve": 0.9}}).predict(X)
    assert 0.9 <= (approved[~y] == "approve").mean() < 0.901


def test_a_precision_never_forces_an_action_that_is_not_worth_taking(policy_for):
    (X, y), table = scores(7), PayoffTable(REVIEW.table | {"decline": {0: -5000, 1: -500}})
    policy = policy_for(table, X, y, limits={"min_precision": {"decline": 0.5}})
    assert (policy.rule.shadow_prices, "decline" in policy.predict(X)) == ([0], False)


def test_actions_that_are_only_spelt_like_the_labels_go_by_their_money(policy_for):
    X, y = scores(8)
    lend, limits = {0: "0.1 * amount", 1: "-amount"}, {"max_share": {"flagged": 0.1}}
    named = policy_for(PayoffTable({"lend": lend, "refuse": {}}), X, y * 1, limits=limits)
    spelt = policy_for(PayoffTable({1: lend, 0: {}}), X, y * 1, limits=limits)
    assert (spelt.predict(X) == 1).tolist() == (named.predict(X) == "lend").tolist()
    assert spelt.predict(X).mean() == 0.9


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("seed", range(4))
def test_a_weak_model_keeps_to_its_cap_on_new_rows(seed, tune):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(14_000, 6)), columns=[*"abcdef"])
    y = rng.random(len(X)) < 0.085 + 0.02 * X["a"]
    loans = PayoffTable({"approve": {False: 200, True: -1000}, "decline": {False: 0, True: 0}})
    search = tune(scoring=loans, limits={"max_share": {"approve": 0.3}}, models=["lightgbm"])
    search.set_params(n_iter=1, cv=5).fit(X[:4_000], y[:4_000])
    assert (search.predict(X[4_000:]) == "approve").mean() == pytest.approx(0.3, abs=0.035)
