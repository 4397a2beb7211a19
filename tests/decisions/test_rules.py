import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import CostBenefitMatrix, FraudCost
from bottomline.data.cases import Cases
from bottomline.decisions.comparison import advantage, compare_rules, lead, winner
from bottomline.decisions.rules import Rule

cell = st.integers(-9, 9)


@given(st.lists(st.tuples(st.integers(0, 16), cell, cell, cell, cell), min_size=1, max_size=20))
def test_expected_value_takes_the_better_action(rows):
    X = pd.DataFrame(rows, columns=["p", "tp", "tn", "fp", "fn"])
    flags = Rule("expected_value").apply(CostBenefitMatrix("tp", "tn", "fp", "fn"), X["p"] / 16, X)
    by_hand = [p * tp + (16 - p) * fp > p * fn + (16 - p) * tn for p, tp, tn, fp, fn in rows]
    assert flags.tolist() == by_hand


def test_under_fraud_cost_expected_value_ignores_the_amount():
    X, p = pd.DataFrame({"amount": [1, 1e6, 1, 1e6]}), np.array([0.0098, 0.0098, 0.01, 0.01])
    assert Rule("expected_value").apply(FraudCost(), p, X).tolist() == [False, False, True, True]


def chosen(seed, distort):
    rng = np.random.default_rng(seed)
    p = rng.beta(1, 4, 3000)
    cases = Cases.gather(None, rng.random(len(p)) < p)
    costs = CostBenefitMatrix(false_positive=-1, false_negative=-4)
    return winner(compare_rules(costs, distort(p), cases, np.arange(len(p)), seed))


def test_a_threshold_does_not_take_over_from_true_probabilities():
    assert sum(chosen(seed, lambda p: p) == "threshold" for seed in range(40)) <= 1


def test_a_threshold_takes_over_from_misleading_probabilities():
    assert chosen(0, lambda p: p / 5) == "threshold"


def test_a_row_that_is_validated_many_times_is_one_observation():
    differences = np.array([3.0, -2, 1, -1, 2])
    repeated = advantage(np.tile(differences, 50), np.tile(np.arange(5), 50))
    assert repeated == pytest.approx([50 * figure for figure in advantage(differences)])
    assert not repeated.is_clear


def test_passing_a_few_rows_that_happen_to_be_harmless_is_no_clear_lead():
    costs, rows = CostBenefitMatrix(-1, 0, -1, -50), np.arange(100)
    cases, probability = Cases.gather(None, rows >= 80), np.full(100, 0.2)
    ahead = lead(costs, probability, cases, rows, (rows >= 16, rows >= 0))
    assert ahead == pytest.approx((16, (16 * 0.2 * 0.8) ** 0.5 * 50))
    assert not ahead.is_clear
