import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import CostBenefitMatrix, FraudCost, PayoffTable
from bottomline.data.dataset import Dataset
from bottomline.data.labels import Labels, by_outcome
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import ExpectedValueRule
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rule_selection import best_rule, compare_rules

cell = st.integers(-9, 9)
FLAGS = Labels((0, 1), 1)


def by_expected_value(objective, probability, X):
    prediction = Prediction(by_outcome(probability), X, objective.payoff_matrix().evaluate(X))
    return ExpectedValueRule().apply(objective, prediction).tolist()


def ledger_of(objective, outcomes, probability, rows=None):
    rows = np.arange(len(outcomes)) if rows is None else rows
    held_out = OutOfFoldPredictions(
        Dataset.from_xy(None, outcomes), rows, rows, by_outcome(probability)
    )
    return held_out.ledger(DecisionProblem(objective, FLAGS), [])


@given(st.lists(st.tuples(st.integers(0, 16), cell, cell, cell, cell), min_size=1, max_size=20))
def test_expected_value_takes_the_better_action(rows):
    X = pd.DataFrame(rows, columns=["p", "tp", "tn", "fp", "fn"])
    flags = by_expected_value(CostBenefitMatrix("tp", "tn", "fp", "fn"), X["p"].to_numpy() / 16, X)
    by_hand = [p * tp + (16 - p) * fp > p * fn + (16 - p) * tn for p, tp, tn, fp, fn in rows]
    assert flags == by_hand


@given(
    seed=st.integers(0, 9999),
    actions=st.integers(2, 5),
    outcomes=st.integers(2, 4),
    unit=st.sampled_from([1, 100, 0.01, 1 / 3, 1.1e9, 7e-9]),
)
def test_expected_value_is_brute_force_over_actions_in_any_currency(seed, actions, outcomes, unit):
    """Small whole numbers make many exact ties, each of which must go to the first action."""
    rng = np.random.default_rng(seed)
    tenths = rng.multinomial(10, np.ones(outcomes) / outcomes, 100)
    cells = rng.integers(-3, 4, (100, actions, outcomes))
    X = pd.DataFrame({f"c{a}{k}": cells[:, a, k] for a, k in np.ndindex(actions, outcomes)})
    table = {f"a{a}": {k: f"{unit} * c{a}{k}" for k in range(outcomes)} for a in range(actions)}
    by_hand = [
        max(range(actions), key=lambda a: (row[a] @ odds, -a))
        for row, odds in zip(cells, tenths, strict=True)
    ]
    probability = tenths[:, 1] / 10 if outcomes == 2 else tenths / 10
    assert by_expected_value(PayoffTable(table), probability, X) == by_hand


def test_a_small_risk_is_approved_a_middling_one_reviewed_and_a_large_one_declined(policy_for):
    X = pd.DataFrame({"p": [0.01, 0.3, 0.9]})
    table = {"decline": {0: -20}, "review": {0: -5, 1: -5}, "approve": {1: -100}}
    decided = policy_for(PayoffTable(table), X, [0, 0, 1]).decide(X)
    assert decided["decision"].tolist() == ["approve", "review", "decline"]
    assert decided["expected_payoff"].tolist() == pytest.approx([-1, -5, -2])


def test_under_fraud_cost_expected_value_ignores_the_amount():
    X, p = pd.DataFrame({"amount": [1, 1e6, 1, 1e6]}), np.array([0.0098, 0.0098, 0.01, 0.01])
    assert by_expected_value(FraudCost(), p, X) == [0, 0, 1, 1]


def chosen(seed, distort):
    rng = np.random.default_rng(seed)
    p = rng.beta(1, 4, 3000)
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-4)
    return best_rule(compare_rules(ledger_of(costs, rng.random(len(p)) < p, distort(p)), seed))


def test_a_threshold_does_not_take_over_from_true_probabilities():
    assert sum(chosen(seed, lambda p: p) == "threshold" for seed in range(40)) <= 1


def test_a_threshold_takes_over_from_misleading_probabilities():
    assert chosen(0, lambda p: p / 5) == "threshold"


def test_a_row_that_is_validated_many_times_is_one_observation():
    outcomes = np.array([1, 0, 1, 1, 0, 1])
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-2)

    def gain(times):
        pairs = np.tile(np.arange(6), times)
        ledger = ledger_of(costs, outcomes, np.full(len(pairs), 0.9), pairs)
        return ledger.compare(pairs >= 0, pairs < 0)

    assert gain(50)[:2] == pytest.approx([50 * figure for figure in gain(1)[:2]])
    assert not gain(50).is_significant


def test_passing_a_few_rows_that_happen_to_be_harmless_is_no_clear_lead():
    costs, rows = CostBenefitMatrix(-1, 0, -1, -50), np.arange(100)
    ledger = ledger_of(costs, rows >= 80, np.full(100, 0.2))
    ahead = ledger.compare(rows >= 16, rows >= 0)
    assert ahead[:2] == pytest.approx((16, (16 * 0.2 * 0.8) ** 0.5 * 50))
    assert not ahead.is_significant
