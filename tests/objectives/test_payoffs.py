import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import CostBenefitMatrix, FraudCost, InputError, LeadScoring

AMOUNTS = pd.DataFrame({"amount": [100, 50, 50]})
OUTCOMES, DECISIONS = np.array([0, 0, 1]), np.array([1, 0, 0])

money = st.integers(-100_000, 100_000).map(lambda cents: cents / 100)
rows = st.lists(
    st.tuples(st.booleans(), st.booleans(), st.integers(1, 10**6), st.integers(1, 4)),
    min_size=1,
    max_size=30,
)


@pytest.mark.parametrize("index", [[0, 1, 2], [10, 11, 12], [7, 7, 7], [2, 0, 1]])
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series])
def test_rows_match_by_position_whatever_the_index(index, wrap):
    assert FraudCost().score(wrap(OUTCOMES), wrap(DECISIONS), AMOUNTS.set_axis(index)) == 0.255


@pytest.mark.parametrize("dtype", [float, bool, "Int64", "boolean", "category", object])
def test_zero_and_one_may_have_any_type(dtype):
    outcomes, decisions = (pd.Series(values).astype(dtype) for values in (OUTCOMES, DECISIONS))
    assert FraudCost().score(outcomes, decisions, AMOUNTS) == 0.255
    assert FraudCost().objective_function(outcomes, decisions, AMOUNTS) == 0.255


@pytest.mark.parametrize(("no", "yes"), [(1, 2), (2, 1), ("ok", "fraud"), (1, -1)])
def test_other_labels_need_the_positive_one_named(no, yes):
    outcomes, decisions = [no, no, yes], [yes, no, no]
    assert FraudCost().score(outcomes, decisions, AMOUNTS, positive=yes) == 0.255
    assert FraudCost().score(outcomes, DECISIONS == 1, AMOUNTS, positive=yes) == 0.255
    with pytest.raises(InputError, match="Name it with `positive`"):
        FraudCost().score(outcomes, decisions, AMOUNTS)


def test_zero_can_be_the_positive_label():
    assert FraudCost().score(1 - OUTCOMES, 1 - DECISIONS, AMOUNTS, positive=0) == 0.255


@pytest.mark.parametrize("objective", [FraudCost(), CostBenefitMatrix(false_negative="-amount")])
@pytest.mark.parametrize("gap", [np.nan, None, " "])
def test_an_empty_amount_is_named(objective, gap):
    X = pd.DataFrame({"amount": [100, 50, gap]}, index=[10, 11, 12])
    with pytest.raises(InputError, match="'amount' is empty in row 12"):
        objective.score(OUTCOMES, DECISIONS, X)


@pytest.mark.parametrize(
    ("amount", "message"),
    [(np.inf, "infinite in row 2"), ("1,200", "row 2 holds '1,200'"), (-5, "negative in row 2")],
)
def test_an_unusable_amount_is_named(amount, message):
    with pytest.raises(InputError, match=message):
        FraudCost().score(OUTCOMES, DECISIONS, pd.DataFrame({"amount": [100, 50, amount]}))


def test_weights_count():
    score = FraudCost().score(OUTCOMES, DECISIONS, AMOUNTS, sample_weight=[1, 1, 10])
    assert score == pytest.approx(501 / 650)


def test_constant_decisions_carry_no_penalty():
    assert FraudCost().score([0, 0, 0], [0, 0, 0], AMOUNTS) == 0
    assert FraudCost().score(["ok"] * 3, ["ok"] * 3, AMOUNTS, positive="fraud") == 0
    assert LeadScoring(1, -1).score([1, 1, 1, 0], [1, 1, 1, 1]) == 0.5
    assert CostBenefitMatrix(10, -1, -7, -2).score([0, 0], [0, 0]) == -1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FraudCost(interchange_fee=2), "2% is 0.02"),
        (lambda: FraudCost(retry_percentage="half"), "retry_percentage"),
        (lambda: CostBenefitMatrix(true_positive=None), "true_positive"),
        (lambda: CostBenefitMatrix(false_negative=np.nan), "false_negative"),
        (lambda: LeadScoring(true_positives="value *"), "cannot be read"),
        (lambda: FraudCost(amount_col="amont").score(OUTCOMES, DECISIONS, AMOUNTS), "'amount'"),
        (lambda: FraudCost().score(OUTCOMES, DECISIONS), "Pass it in X"),
        (lambda: FraudCost().score(OUTCOMES, DECISIONS, AMOUNTS[:2]), "X has 2 rows"),
        (lambda: FraudCost().score(OUTCOMES, [1, 0], AMOUNTS), "3 outcomes but 2"),
        (lambda: FraudCost().score(OUTCOMES, [0.9, 0.1, 0.2], AMOUNTS), "continuous"),
        (lambda: FraudCost().score(OUTCOMES, DECISIONS, AMOUNTS, [1, -1, 1]), "-1.0 in row 1"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_fraud_cost_decides_on_money():
    X = pd.DataFrame({"amount": [1000, 1]})
    assert FraudCost().decision_function([0.1, 0.9], 50, X).tolist() == [True, False]
    assert FraudCost().decision_function([0.0, 0.9], X=X).tolist() == [False, True]


@given(rows, money, money, money, money)
def test_cost_benefit_equals_the_sum_by_hand(rows, tp, tn, fp, rate):
    outcomes, flags, amounts, weights = zip(*rows, strict=True)
    total = sum(
        weight * ((tp if flag else rate * amount) if outcome else (fp if flag else tn))
        for outcome, flag, amount, weight in rows
    )
    matrix = CostBenefitMatrix(tp, tn, fp, f"{rate} * amount")
    score = matrix.score(outcomes, flags, pd.DataFrame({"amount": amounts}), weights)
    assert score == pytest.approx(total / sum(weights), abs=1e-6)


@given(rows, st.floats(0, 1), st.floats(0, 1), st.floats(0, 2))
def test_fraud_cost_equals_the_sum_by_hand_and_a_weight_repeats_a_row(rows, retry, fee, payout):
    table = pd.DataFrame(rows, columns=["fraud", "flag", "amount", "weight"])
    repeated = table.loc[table.index.repeat(table["weight"])]
    missed = repeated["amount"][repeated["fraud"] & ~repeated["flag"]].sum()
    declined = repeated["amount"][~repeated["fraud"] & repeated["flag"]].sum()
    by_hand = (missed * payout + declined * (1 - retry) * fee) / repeated["amount"].sum()
    cost = FraudCost(retry, fee, payout)
    assert cost.score(repeated["fraud"], repeated["flag"], repeated) == pytest.approx(by_hand)
    assert cost.score(table["fraud"], table["flag"], table, table["weight"]) == pytest.approx(
        by_hand
    )


def test_narrow_columns_do_not_overflow_or_round():
    X = pd.DataFrame({"a": np.int8([100]), "b": np.float32([2**24])})
    assert CostBenefitMatrix(true_positive="a * a + b + 1").score([1], [1], X) == 2**24 + 10_001
