"""`decide_one` gives what `decide` gives, to the last bit, or raises what it raises."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression

from bottomline import (
    BayesSearchCV,
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    PayoffTable,
    Policy,
    fit_policy,
    load_policy,
)
from bottomline.models.learners import BUILT_IN

pytestmark = pytest.mark.slow

FORMAT_1 = Path(__file__).parents[1] / "stored/policy_1"
MONEY = CostBenefitMatrix(false_positive="-5 - 3 * (shop == 'games')", false_negative="-amount")
FEW = {"n_estimators": 12, "max_depth": 4}


class ReviewCost(BinaryClassificationObjective):
    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X):
        return X["amount"][y_true & ~y_predicted].sum() + 5 * y_predicted.sum()

    def decision_function(self, ypred_proba, threshold, X):
        return ypred_proba * X["amount"] > threshold


def payments(rows=500):
    """Return synthetic rows in which every column but the id bears on the outcome."""
    rng = np.random.default_rng(0)
    paid = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(7e7, size=rows), "s")
    X = pd.DataFrame(
        {
            "id": [f"p{row}" for row in range(rows)],
            "shop": rng.choice(["fuel", "games", "Café", "drive-in"], rows),
            "plan": rng.choice(["None", "basic", "gold"], rows),
            "postcode": rng.choice(["01234", "07", "20500"], rows),
            "terminal": [f"t{one}" for one in rng.integers(40, size=rows)],
            "member": rng.choice(["yes", "no"], rows),
            "abroad": rng.random(rows) < 0.4,
            "risk score": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
            "account": 10**10 + rng.integers(300, size=rows),
            "rate": [f"{one}%" for one in rng.integers(1, 20, rows)],
            "amount": rng.lognormal(3.5, 1, rows).round(2),
            "paid_at": paid,
            "opened": (paid - pd.to_timedelta(rng.integers(900, size=rows), "D")).strftime(
                "%d/%m/%Y"
            ),
        }
    )
    codes = X.drop(columns="id").apply(lambda values: values.factorize(sort=True)[0])
    signal = ((codes - codes.mean()) / codes.std()).sum(axis=1) + rng.normal(size=rows)
    return X, signal


def searched(X, y, scoring, estimator=None, **options):
    spaces = {} if estimator else dict.fromkeys(BUILT_IN, FEW)
    if "models" in options:
        spaces = dict.fromkeys(options["models"], FEW)
    quick = {"n_iter": 1 if "models" in options else 4, "cv": 2, "random_state": 0}
    search = BayesSearchCV(estimator, spaces, scoring, verbose=False, **quick, **options)
    return search.fit(X, y).policy_


def filtered(policy):
    conditions = ("amount < 150", "plan != 'gold'", "id != 'test'")
    return replace(policy, schema=replace(policy.schema, filter=conditions))


X, SIGNAL = payments()
Y, GRADE = SIGNAL > 1, pd.cut(SIGNAL, [-99, -2, 2, 99], labels=["low", "mid", "high"]).astype(str)
NUMBERS = X[["risk score", "account", "amount", "abroad"]]
ACTIONS = {"pass": {"high": "-amount", "mid": -4}, "check": {"low": -3}, 7: {"high": 2, "low": -9}}
QUICK = {
    **{name: lambda name=name: searched(X, Y, MONEY, models=[name]) for name in BUILT_IN},
    "ensemble": lambda: searched(X, Y, FraudCost(0, 0.3), id="id"),
    "objective's rule": lambda: searched(X, Y, FraudCost(0, 0.3), decision="objective"),
    "metric": lambda: searched(X, Y.map({True: "bad", False: "ok"}), "f1", positive="bad"),
    "constraints": lambda: searched(X, Y, MONEY, limits={"max_share": 0.2}),
    "time": lambda: searched(X, Y, MONEY, time="paid_at"),
    "classes": lambda: searched(X, GRADE, PayoffTable(ACTIONS)),
    "most probable class": lambda: searched(X, GRADE, "accuracy", models=["catboost"]),
    "filter": lambda: filtered(searched(X, Y, MONEY)),
    "score column": lambda: fit_policy("risk score", X, Y, scoring=MONEY),
    "fitted booster": lambda: fit_policy(
        LGBMClassifier(n_estimators=5, verbosity=-1).fit(NUMBERS, Y), X, Y, scoring=MONEY
    ),
    "array": lambda: searched(NUMBERS.to_numpy(float), Y, "neg_log_loss"),
    "format 1": lambda: load_policy(FORMAT_1 / "catboost"),
}
OTHERS = {
    "own estimator": lambda: searched(X, Y, MONEY, LogisticRegression(max_iter=5)),
    "own objective": lambda: searched(X, Y, ReviewCost(), models=["lightgbm"]),
    "estimates": lambda: searched(X, Y, MONEY, known_after=["amount"], models=["lightgbm"]),
    "format 1 with estimates": lambda: load_policy(FORMAT_1 / "classes"),
}


@cache
def policy_and_rows(name):
    """Return a policy, and rows for it that hold only plain values."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        policy = (QUICK | OTHERS)[name]()
    rows = X.assign(
        rate=X["rate"].str.rstrip("%").astype(float) / 100,
        opened=pd.to_datetime(X["opened"], dayfirst=True).dt.strftime("%Y-%m-%d"),
    )
    if name.startswith("format 1"):
        rows = pd.read_csv(FORMAT_1 / "synthetic_rows.csv").dropna(subset="amount")
    return policy, pd.DataFrame(NUMBERS.to_numpy(float)) if name == "array" else rows[:60]


def exactly(line):
    """Tell 1 from True, -0.0 from 0.0 and NumPy's types from Python's, and let NaN equal NaN."""
    return [(key, type(value), repr(value)) for key, value in line.items()]


def result(decide, row):
    try:
        return exactly(decide(row))
    except Exception as error:
        return type(error), str(error)


def in_a_frame(policy, row):
    return policy.decide(pd.DataFrame([row])).to_dict("records")[0]


def assert_agrees(policy, row):
    """A row that is handed on to `decide` agrees with it, as the test of such rows shows."""
    with patch.object(Policy, "decide", side_effect=LookupError) as decide:
        alone = result(policy.decide_one, row)
    assert decide.called or alone == result(partial(in_a_frame, policy), row)


ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=-5, minutes=-30))])
MOMENTS = st.datetimes(datetime(2021, 1, 1), datetime(2026, 1, 1), timezones=ZONES)
ODD_VALUES = [
    *(None, np.nan, pd.NA, pd.NaT, True, False, 0, 1, -0.0, 7, 7.0, 1234, 0.06, 6, 2**53 + 1),
    *(2**63, -(2**70), 1e15, 1e16, 1e39, -np.inf, Decimal("12.5"), [1], {"a": 1}, b"fuel"),
    *(np.float32(0.1), np.float64(3), np.int8(7), np.uint64(2**64 - 1), np.True_, np.str_("gold")),
    *("", " ", "NA", "none", "null", "-", "new", "test", "GAMES", " games\t", "Cafe\u0301", "7.0"),
    *("drive in", "\uff47old", "Y", "FALSE", "1234", "a\0", "12.5", "1.200", "$1,200.50", "6%"),
    *("03/04/2024", "2024-02-30", "2024-03", "2024-03-04T24:00", "2024-03-04 10:20", "20240304"),
    *("2024-03-04T10:20:30.999999999Z", "2024-03-04T23:20+14:00", "9999-12-31", "1700-01-01"),
    *(45_000, date(2024, 2, 29), date(1, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 5)),
    *(pd.Timestamp("2024-03-04 10:20:30.000000001"), pd.Timestamp("2024-07-01", tz="Europe/Paris")),
    *(np.datetime64("2024-03-04"), timedelta(days=1)),
]
VALUES = st.one_of(
    st.sampled_from(ODD_VALUES),
    st.floats(),
    st.integers(),
    st.text(max_size=4),
    MOMENTS,
    MOMENTS.map(str),
    MOMENTS.map(datetime.isoformat),
)


@pytest.mark.parametrize("name", ["ensemble", "filter", *OTHERS])
def test_a_row_that_is_handed_on_to_decide_gets_its_result_or_its_error(name):
    policy, rows = policy_and_rows(name)
    for change in [{}, {"amount": "$1,200.50"}, {"amount": "a lot"}, {"amount": None}]:
        row = rows.iloc[0].to_dict() | change
        assert result(policy.decide_one, row) == result(partial(in_a_frame, policy), row)


@pytest.mark.parametrize("name", QUICK | OTHERS)
@settings(max_examples=40)
@given(data=st.data())
def test_any_row_gets_the_result_or_the_error_of_decide(name, data):
    policy, rows = policy_and_rows(name)
    row = data.draw(st.sampled_from(rows.to_dict("records")))
    keys = st.sampled_from([*row])
    row |= data.draw(st.dictionaries(keys, VALUES, max_size=2))
    for key in data.draw(st.sets(keys, max_size=1)):
        value, other = row.pop(key), str(key).upper().replace(" ", "_")
        for new in data.draw(st.sampled_from([[key], [other], [], [key, other], [other, 0.5]])):
            row[new] = value
    assert_agrees(policy, row)


@pytest.mark.parametrize("column", X.columns)
def test_so_does_each_odd_value_in_each_column(column):
    policy, rows = policy_and_rows("lightgbm")
    for value in ODD_VALUES:
        assert_agrees(policy, rows.iloc[0].to_dict() | {column: value})


@pytest.mark.parametrize("name", QUICK)
def test_plain_rows_get_their_lines_of_a_batch_without_a_call_of_decide(name, monkeypatch):
    policy, rows = policy_and_rows(name)
    lines = policy.decide(rows).dropna(subset="decision")
    monkeypatch.delattr(Policy, "decide")
    alone = map(policy.decide_one, rows.loc[lines.index].to_dict("records"))
    assert [*map(exactly, alone)] == [*map(exactly, lines.to_dict("records"))]


@pytest.mark.parametrize(
    "change",
    [
        {"paid_at": "2024-03-04T10:20:30.5+01:00", "opened": date(2023, 1, 1)},
        {"paid_at": datetime(2024, 3, 4, tzinfo=UTC), "opened": None},
        {"terminal": "never seen", "postcode": 1234, "id": 17, "plan": None, "member": True},
        {"risk score": None, "abroad": None, "note": ["not", "read"]},
    ],
)
def test_dates_ids_missing_values_and_other_headers_are_plain(change, monkeypatch):
    policy, rows = policy_and_rows("ensemble")
    row = {key.upper(): value for key, value in (rows.iloc[0].to_dict() | change).items()}
    (line,) = policy.decide(pd.DataFrame([row])).to_dict("records")
    monkeypatch.delattr(Policy, "decide")
    assert policy.decide_one(row) == line


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_policy_that_has_decided_still_pickles_and_serves_several_threads(name):
    policy, rows = policy_and_rows(name)
    records, lines = rows.to_dict("records"), policy.decide(rows).to_dict("records")
    policy.decide_one(records[0])
    twin = pickle.loads(pickle.dumps(policy))
    with ThreadPoolExecutor(4) as threads:
        for decided in threads.map(twin.decide, [pd.concat([rows] * 50)] * 8):
            assert decided.to_dict("records") == lines * 50
        assert [*threads.map(twin.decide_one, records)] == lines


def test_a_row_must_be_a_dict():
    with pytest.raises(InputError, match="`row` is a DataFrame"):
        policy_and_rows("lightgbm")[0].decide_one(X[:1])


@pytest.mark.parametrize("name", [*QUICK, "estimates"])
def test_one_row_gets_its_reasons_of_a_batch(name):
    policy, rows = policy_and_rows(name)
    first = str(policy.predictor.features.input_names[0])
    words = {first: {"low": "low {value}", "high": {"text": "high", "code": "H"}}}
    given = {"reasons": 3, "reason_codes": dict.fromkeys(policy.problem.actions, words)}
    lines = policy.decide(rows[:20], **given).dropna(subset="decision")
    alone = [policy.decide_one(row, **given) for row in rows.loc[lines.index].to_dict("records")]
    assert [*map(exactly, alone)] == [*map(exactly, lines.to_dict("records"))]
