"""`confirmed` switches off the checks that it names, and no others."""

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, CostBenefitMatrix, InputError, PayoffTable, load_policy
from bottomline.data.confirmed import CHECKS, read_confirmed, trusted

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

RNG = np.random.default_rng(0)
X = pd.DataFrame({"risk": RNG.normal(size=400), "amount": RNG.uniform(10, 90, 400)})
y = pd.Series(X["risk"] + RNG.normal(size=400) > 1, dtype=int, name="fraud")
LEAKING = X.assign(refund=y + RNG.uniform(1, 1.5, 400))
COSTS = CostBenefitMatrix(false_positive=-10, false_negative="-amount")


def fitted(rows, confirmed, scoring=COSTS):
    search = BayesSearchCV(None, {"n_estimators": 3}, scoring, n_iter=1, cv=2, random_state=0)
    search.set_params(models=["lightgbm"], confirmed=confirmed, verbose=False)
    return search.fit(rows, y).policy_


def all_but(check):
    return [one for one in CHECKS if one != check]


@pytest.mark.parametrize(
    ("given", "leak", "time"),
    [
        (None, [], []),
        ("a", ["a"], ["a"]),
        (("a", "leak"), ["a", "leak"], ["a", "leak"]),
        (np.array([3, 4]), [3, 4], [3, 4]),
        ({"a": "leak", "b": ["time", "leak"], "c": []}, ["a", "b"], ["b"]),
        (["a", {7: ["time"]}], ["a"], ["a", 7]),
    ],
)
def test_a_name_stands_for_every_check_and_a_dict_names_some(given, leak, time):
    confirmed = read_confirmed(given)
    assert (trusted(confirmed, "leak"), trusted(confirmed, "time")) == (leak, time)


@pytest.mark.parametrize(
    ("confirmed", "message"),
    [
        ({"risk": ["leaks"]}, "gives 'risk' the check 'leaks'.* Did you mean 'leak'"),
        ({"risk": None}, "Choose from 'leak', 'treatment', 'identifier', 'time', 'money'"),
        ({"risks": ["leak"]}, "`confirmed` .*'risks'.* Did you mean 'risk'"),
    ],
)
def test_an_unknown_check_or_column_is_refused(confirmed, message):
    with pytest.raises(InputError, match=message):
        fitted(X, confirmed)


def test_only_its_own_name_switches_off_the_leak_check():
    with pytest.raises(InputError, match=r"add \{'refund': \['leak'\]\} to `confirmed`"):
        fitted(LEAKING, {"refund": all_but("leak")})


def test_a_stored_policy_remembers_which_checks_are_off(tmp_path):
    fitted(LEAKING, {"refund": ["leak"], "risk": ["change"]}).save(tmp_path / "policy")
    policy = load_policy(tmp_path / "policy")
    assert policy.metadata.roles.trusted("leak") == ["refund"]
    assert len(policy.decide(LEAKING.assign(risk=X["risk"] * 1_000))) == 400
    with pytest.raises(InputError, match=r"another unit.*\{'refund': \['change'\]\}"):
        policy.decide(LEAKING.assign(refund=LEAKING["refund"] * 1_000))


def test_a_date_is_the_time_unless_that_check_is_off():
    days = pd.to_timedelta((y + RNG.normal(size=400)).rank(), "D")
    rows = X.assign(day=pd.Timestamp("2025-01-01") + days)
    assert fitted(rows, {"day": all_but("time")}).metadata.roles.time == "day"
    assert fitted(rows, {"day": ["time"]}).metadata.roles.time is None


def test_a_serial_number_is_left_out_unless_that_check_is_off():
    rows = X.assign(serial=RNG.permutation(400))
    assert "serial" not in fitted(rows, {"serial": all_but("identifier")}).prepare(rows)
    assert "serial" in fitted(rows, {"serial": ["identifier"]}).prepare(rows)


def test_only_its_own_name_lets_standardized_amounts_pass_for_money():
    rows = X.assign(amount=(X["amount"] - X["amount"].mean()) / X["amount"].std(ddof=0))
    with pytest.raises(InputError, match=r"standardized.*\{'amount': \['money'\]\}"):
        fitted(rows, {"amount": all_but("money")})
    assert len(fitted(rows, {"amount": ["money"]}).decide(rows)) == 400


def test_only_its_own_name_lets_a_feature_hold_the_actions_names():
    table = PayoffTable({"approve": {1: "-amount"}, "decline": {0: -10}})
    rows = X.assign(earlier=RNG.choice(["approve", "decline"], 400))
    with pytest.raises(InputError, match=r"actions' names.*\{'earlier': \['treatment'\]\}"):
        fitted(rows, {"earlier": all_but("treatment")}, table)
    assert "earlier" in fitted(rows, {"earlier": ["treatment"]}, table).prepare(rows)
