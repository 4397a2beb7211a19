from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from bottomline import BinaryClassificationObjective, FraudCost, InputError

X = pd.DataFrame({"amount": [100, 50, 50], "unread": [np.nan, 1, 2]}, index=[7, 7, 3])
OUTCOMES, DECISIONS = np.array([0.0, 0.0, 1.0]), pd.Series([1, 0, 0], index=[2, 1, 0])


def lost(y_true, y_predicted, X, weight=1):
    amount = X["amount"] * weight
    missed, declined = y_true & ~y_predicted, ~y_true & y_predicted
    return ((missed * amount).sum() + (declined * amount * 0.01).sum()) / amount.sum()


def own(function, **attributes):
    body = {"objective_function": function, "greater_is_better": False} | attributes
    return type("Own", (BinaryClassificationObjective,), body)()


@pytest.mark.parametrize(
    "function",
    [
        lambda self, y_true, y_predicted, X: lost(y_true, y_predicted, X),
        lambda self, y_true, y_predicted, X, sample_weight=None: lost(y_true, y_predicted, X),
        lambda self, y_true, y_predicted, y_train=None, X=None: lost(y_true, y_predicted, X),
        lambda self, y_true, y_predicted, X, y_train, sample_weight: lost(y_true, y_predicted, X),
        lambda self, y_predicted, y_true, X=None: lost(y_true, y_predicted, X),
        lambda self, truth, decided, table: lost(truth, decided, table),
        lambda self, y_true, y_predicted, **rest: lost(y_true, y_predicted, rest["X"]),
        classmethod(lambda cls, y_true, y_predicted, X: lost(y_true, y_predicted, X)),
    ],
)
def test_each_usual_signature_gets_aligned_boolean_series(function):
    assert own(function).score(OUTCOMES, DECISIONS, X) == 0.255


def test_a_class_may_use_the_helpers_and_attributes_of_evalml():
    class Ported(BinaryClassificationObjective):
        name = "Ported"
        greater_is_better = False
        perfect_score = 0.0
        expected_range = (0, float("inf"))

        def __init__(self, column):
            self.column = column

        def objective_function(self, y_true, y_predicted, X, y_train=None, sample_weight=None):
            y_true, X = self._standardize_input_type(y_true), self._standardize_input_type(X)
            self.validate_inputs(y_true, y_predicted)
            return lost(y_true, y_predicted, {"amount": X[self.column]})

    assert Ported("amount").score(OUTCOMES, DECISIONS, X) == 0.255


def test_weights_are_passed_on_or_refused():
    weighted = own(lambda self, a, b, X, sample_weight=None: lost(a, b, X, sample_weight))
    assert weighted.score(OUTCOMES, DECISIONS, X, [1, 1, 10]) == pytest.approx(501 / 650)
    with pytest.raises(InputError, match="`sample_weight` argument"):
        own(lambda self, a, b, X: lost(a, b, X)).score(OUTCOMES, DECISIONS, X, [1, 1, 10])


def test_an_empty_amount_is_not_summed_over_in_silence():
    gappy = X.assign(amount=[100, 50, np.nan])
    with pytest.raises(InputError, match="'amount' is empty in row 3"):
        own(lambda self, a, b, X: lost(a, b, X)).score(OUTCOMES, DECISIONS, gappy)
    filling = own(lambda self, a, b, X: lost(a, b, X.fillna(50)), may_be_empty=["amount"])
    assert filling.score(OUTCOMES, DECISIONS, gappy) == 0.255


@pytest.mark.parametrize("kind", [float, Decimal, str])
@pytest.mark.parametrize(
    "read", [lambda X: X.amount, lambda X: X.iloc[:, 0], lambda X: X.get("amount")]
)
def test_an_empty_amount_is_found_however_it_is_stored_and_read(kind, read):
    gappy = X.assign(amount=[kind(100), kind(50), None])
    missed = own(lambda self, a, b, X: read(X).astype(float)[a & ~b].sum())
    assert missed.score(OUTCOMES, DECISIONS, gappy.fillna({"amount": kind(50)})) == 50
    with pytest.raises(InputError, match="'amount' is empty in row 3"):
        missed.score(OUTCOMES, DECISIONS, gappy)


def test_a_function_s_own_error_is_told_briefly_and_only_when_it_is_true():
    def strict(self, y_true, y_predicted, X):
        if "amount" not in X:
            raise ValueError("No amount.")
        return lost(y_true, y_predicted, X)

    with pytest.raises(InputError, match=r"of test_own_objectives.py with ValueError: No amount"):
        own(strict).score(OUTCOMES, DECISIONS, X[["unread"]])
    with pytest.raises(InputError, match="'amount' is empty"):
        own(strict).score(OUTCOMES, DECISIONS, X.assign(amount=[1, 2, np.nan]))


def test_a_missing_column_is_named():
    with pytest.raises(InputError, match=r"looks up 'amont'.*Did you mean 'amount'"):
        own(lambda self, a, b, X: X.amont.sum()).score(OUTCOMES, DECISIONS, X)
    with pytest.raises(InputError, match="looks up 'amount'"):
        own(lambda self, a, b, X: lost(a, b, X)).score(OUTCOMES, DECISIONS, X[["unread"]])


def test_a_function_cannot_change_the_rows():
    def spoiling(self, y_true, y_predicted, X):
        result = lost(y_true, y_predicted, X)
        X.loc[:, "amount"], y_true[:], y_predicted[:] = 0, False, False
        return result

    assert own(spoiling).score(OUTCOMES, DECISIONS, X) == 0.255
    assert X["amount"].tolist() == [100, 50, 50]


def test_score_needs_proba_gives_probabilities():
    brier = own(lambda self, y_true, p: ((y_true - p) ** 2).mean(), score_needs_proba=True)
    assert brier.score([0, 1], [0.5, 0.9]) == pytest.approx(0.13)
    with pytest.raises(InputError, match="no threshold"):
        brier.optimize_threshold([0.5, 0.9], [0, 1])


def test_a_cost_that_does_not_say_so_is_not_maximised():
    class Errors(BinaryClassificationObjective):
        def objective_function(self, y_true, y_predicted, X):
            return (y_true != y_predicted).sum()

    with pytest.raises(InputError, match="greater_is_better = False"):
        Errors().optimize_threshold([0.2, 0.8], [0, 1])


def test_a_subclass_that_scores_its_own_way_is_tuned_its_own_way():
    class WithFee(FraudCost):
        def objective_function(self, y_true, y_predicted, X):
            return super().objective_function(y_true, y_predicted, X) + y_predicted.sum()

    assert WithFee().score(OUTCOMES, DECISIONS, X) == 1.255
    assert WithFee().optimize_threshold([0.1, 0.1, 0.9], OUTCOMES, X) >= 45
