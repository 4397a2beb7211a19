import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from bottomline import BinaryClassificationObjective, CostBenefitMatrix, FraudCost


class Accuracy(BinaryClassificationObjective):
    def objective_function(self, y_true, y_predicted, X):
        return (y_true == y_predicted).mean()


class OwnCost(BinaryClassificationObjective):
    greater_is_better = False
    calls = 0

    def objective_function(self, y_true, y_predicted, X):
        self.calls += 1
        return X["amount"][y_true & ~y_predicted].sum() + 5 * (~y_true & y_predicted).sum()


def with_rule(rule):
    class Ruled(OwnCost):
        def decision_function(self, ypred_proba, threshold, X):
            return rule(ypred_proba, threshold, X["amount"])

    return Ruled()


def achieved(objective, p, y, X):
    threshold = objective.optimize_threshold(p, y, X)
    return objective.score(y, objective.decision_function(pd.Series(p), threshold, X), X)


def brute_force(objective, statistic, y, X):
    best = max if objective.greater_is_better else min
    return best(
        objective.score(y, statistic > threshold, X) for threshold in {-math.inf, *statistic}
    )


# Few distinct values, so that ties are common.
tables = st.lists(
    st.tuples(
        st.integers(0, 8).map(lambda n: n / 8), st.booleans(), st.sampled_from([0, 2, 8, 900])
    ),
    min_size=1,
    max_size=20,
).map(lambda rows: pd.DataFrame(rows, columns=["p", "y", "amount"]))


def test_a_narrow_gap_is_found():
    p, y = [0.1, 0.4999, 0.5001, 0.9], [0, 0, 1, 1]
    assert 0.4999 <= Accuracy().optimize_threshold(p, y) < 0.5001
    assert 0.4999 <= CostBenefitMatrix(1, 1).optimize_threshold(p, y) < 0.5001


def test_neighbouring_floats_are_told_apart():
    p = np.array([np.nextafter(1, 0), 1])
    assert (p > CostBenefitMatrix(1, 1).optimize_threshold(p, [0, 1])).tolist() == [False, True]


@pytest.mark.parametrize("objective", [FraudCost(), with_rule(lambda p, t, amount: p * amount > t)])
def test_thresholds_are_on_the_scale_of_the_rule(objective):
    p, y, X = [0.1, 0.1, 0.9, 0.9], [0, 0, 1, 1], pd.DataFrame({"amount": [100] * 4})
    assert 10 <= objective.optimize_threshold(p, y, X) < 90
    assert achieved(objective, p, y, X) == 0


@given(tables, st.integers(-5, 5), st.integers(-5, 5))
def test_payoff_tables_are_exact(table, tp, fp):
    p, y = table["p"], table["y"]
    matrix = CostBenefitMatrix(tp, 0, fp, "-amount / 10")
    assert achieved(matrix, p, y, table) == pytest.approx(brute_force(matrix, p, y, table))
    cost, statistic = FraudCost(), p * table["amount"]
    assert achieved(cost, p, y, table) == pytest.approx(brute_force(cost, statistic, y, table))


@settings(max_examples=15)
@given(tables)
@pytest.mark.parametrize(
    ("objective", "statistic"),
    [
        (OwnCost(), lambda p, amount: p),
        (with_rule(lambda p, t, amount: p * amount > t), lambda p, amount: p * amount),
        (with_rule(lambda p, t, amount: p * 1e9 - 1e12 >= t), lambda p, amount: p),
        (with_rule(lambda p, t, amount: (1 - p) * 1e-7 < t), lambda p, amount: p),
        (with_rule(lambda p, t, amount: p > math.log(t)), lambda p, amount: p),
    ],
    ids=["no rule", "money", "far below zero", "tiny and reversed", "refuses some thresholds"],
)
def test_own_functions_equal_brute_force(objective, statistic, table):
    p, y = table["p"], table["y"]
    best = brute_force(objective, statistic(p, table["amount"]), y, table)
    assert achieved(objective, p, y, table) == best


@pytest.mark.parametrize("objective", [OwnCost(), with_rule(lambda p, t, amount: p * amount > t)])
def test_large_inputs_take_few_calls_and_come_close(objective):
    rng = np.random.default_rng(0)
    p, amount = rng.beta(0.3, 8, 50_000), rng.lognormal(3, 1, 50_000)
    y, X = rng.random(len(p)) < p, pd.DataFrame({"amount": amount})
    order = np.argsort(-p * (amount if objective.decision_rule() else 1))
    exact = (amount @ y - np.cumsum(np.where(y, amount, -5)[order])).min()
    assert exact * (1 - 1e-9) <= achieved(objective, p, y, X) <= exact * 1.001
    assert objective.calls < 700


def test_a_score_that_is_undefined_at_some_thresholds():
    class Precision(BinaryClassificationObjective):
        greater_is_better = True

        def objective_function(self, y_true, y_predicted, X):
            return int((y_true & y_predicted).sum()) / int(y_predicted.sum())

    class F1(BinaryClassificationObjective):
        def objective_function(self, y_true, y_predicted, X):
            return f1_score(y_true, y_predicted, zero_division=np.nan)

    for objective in (Precision(), F1()):
        assert achieved(objective, [0.1, 0.2, 0.3], [0, 0, 1], None) == 1
