import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import CostBenefitMatrix, InputError, PayoffTable, SensitivityLowAlert, load_policy

X = pd.DataFrame({"p": [0.9, 0.5, 0.1, 0.02]})


@given(seed=st.integers(0, 999), actions=st.integers(2, 4), outcomes=st.integers(2, 4))
def test_the_score_equals_the_sum_by_hand(seed, actions, outcomes):
    rng = np.random.default_rng(seed)
    fixed, rate = rng.integers(-50, 50, (2, actions, outcomes))
    table = {
        f"do {a}": {
            f"was {k}": f"{fixed[a, k]} + {rate[a, k]} * amount" for k in rng.permutation(outcomes)
        }
        for a in range(actions)
    }
    did, was = rng.integers(actions, size=20), rng.integers(outcomes, size=20)
    rows, weights = pd.DataFrame({"amount": rng.random(20)}, index=[7] * 20), rng.random(20)
    by_hand = np.average(fixed[did, was] + rate[did, was] * rows["amount"], weights=weights)
    score = PayoffTable(table).score(
        [f"was {k}" for k in was], [f"do {a}" for a in did], rows, weights
    )
    assert score == pytest.approx(by_hand)


@pytest.mark.parametrize(
    ("no", "yes", "as_no", "as_yes"),
    [
        (0, 1, 0, 1),
        (0, 1, "0", "1"),
        (0.0, 1.0, "0", "1"),
        (1, 0, 1, 0),
        (False, True, "false", "true"),
        ("no", "yes", False, True),
        ("ok", "fraud", "ok", "fraud"),
    ],
)
def test_two_by_two_it_is_the_cost_benefit_matrix_however_the_labels_are_typed(
    no, yes, as_no, as_yes, policy_for, tmp_path
):
    table = PayoffTable({as_yes: {as_yes: 3, as_no: -1}, as_no: {as_yes: -4}})
    y = [yes, no, yes, no]
    matrix = policy_for(CostBenefitMatrix(3, 0, -1, -4), X, y, positive=yes).decide(X)
    policy_for(table, X, y, positive=yes).save(tmp_path)
    assert load_policy(tmp_path, trust=True).decide(X).equals(matrix)
    assert matrix["decision"].tolist() == [yes, yes, no, no]


def test_actions_keep_their_types_when_saved(policy_for, tmp_path):
    discounts = PayoffTable({0: {1: -100}, 10: {0: -10, 1: -40}, "call": {0: -30, 1: -30}})
    policy_for(discounts, X, [1, 0, 1, 0]).save(tmp_path)
    assert load_policy(tmp_path, trust=True).predict(X).tolist() == ["call", 10, 0, 0]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"approve": -5, "decline": 0}, "maps each action"),
        ("approve", "maps each action"),
        ({"approve": {"ok": 1}}, "1 action"),
        ({"a": {"ok": "amount *"}, "b": {}}, "cannot be read"),
        ({"a": {"ok": None}, "b": {}}, "payoff of 'a' for 'ok' is None"),
        ({"a": {1: -1}, "b": {"1": -2}}, "outcomes 1, '1' read alike"),
        ({"a": {"ok": -1}, "b": {"frod": -2}}, "'frod', which is not a label"),
        ({"a": {"ok": -1, "fraud": 0}, "b": {"Fraud": -2}}, "Did you mean 'fraud'"),
        ({"a": {"ok": -1}, "b": {}}, "says nothing of the outcome 'fraud'"),
        ({"a": {"ok": -1, "fraud": 2}, "b": {"ok": -1, "fraud": 2}}, "earn the same"),
        ({"ok": {"fraud": 9}, "fraud": {"ok": 1}}, "put a minus before each cost"),
    ],
)
def test_a_bad_table_is_explained(table, message, policy_for):
    with pytest.raises(InputError, match=message):
        policy_for(PayoffTable(table), X, ["fraud", "ok", "ok", "ok"])


def test_a_name_that_the_table_lacks_is_never_scored_as_nothing():
    table = PayoffTable({"approve": {"fraud": -9}, "decline": {"ok": -1}})
    with pytest.raises(InputError, match="`y_predicted` holds 'review' in row 1"):
        table.score(["ok", "ok"], ["approve", "review"])
    with pytest.raises(InputError, match="`y_true` holds 0 in row 0"):
        table.score([0, 1], ["approve", "approve"])


def test_sensitivity_is_the_weighted_recall_within_the_weighted_alert_rate():
    alerts, y, weights = SensitivityLowAlert(0.3), [1, 1, 1, 0], [1, 2, 3, 4]
    assert alerts.score(y, [1, 1, 0, 1], sample_weight=weights) == 0.5
    assert 0.1 <= alerts.optimize_threshold(X["p"], y, sample_weight=weights) < 0.5
    assert np.isnan(alerts.score([0, 0], [1, 0]))
    with pytest.raises(InputError, match=r"1% is 0\.01"):
        SensitivityLowAlert(5)
