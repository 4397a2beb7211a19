import io

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError
from bottomline.data.schema import Schema
from bottomline.features.encoders import InputSpec
from bottomline.features.pipeline import FeaturePipeline


def prepared(train, new=None, **input_spec):
    schema, table = Schema.infer(pd.DataFrame(train))
    preparation = FeaturePipeline.fit(table, (), InputSpec(**input_spec))
    return preparation.transform(
        table if new is None else schema.parser(train).parse(pd.DataFrame(new))
    )


def test_rare_and_unseen_levels_share_a_code_and_missing_values_have_their_own():
    train = {"shop": ["b", "a", "a", "b", "once"]}
    codes = prepared(train, {"shop": ["a", "B ", "once", "new", None, " "]})["shop"]
    assert codes.tolist() == [0, 1, 2, 2, 3, 3]


def test_identifiers_are_not_recorded():
    frame = pd.DataFrame({"email": [f"user{number}@example.com" for number in range(50)]})
    assert FeaturePipeline.fit(frame, (), InputSpec()).encoders[0].levels == []


def test_a_level_is_the_same_however_pandas_typed_it():
    train = {"code": pd.Categorical([7, 7, 8, 8]), "zip": ["01234", "01234", "5", "5"]}
    new = pd.read_csv(io.StringIO("code,zip\n8,01234\n,5\n"))
    assert prepared(train, new).to_numpy().tolist() == [[1, 0], [3, 1]]


def test_amounts_that_a_blank_turned_into_text_are_numbers():
    np.testing.assert_array_equal(
        prepared({"total": ["29.85", " ", "7"]}), [[29.85], [np.nan], [7]]
    )


def test_a_plain_estimator_gets_finite_numbers():
    train = {"x": [1, 3, np.inf, np.nan], "shop": ["a", "a", None, "b"]}
    table = prepared(train, text="one_hot", impute=True)
    assert table.columns.tolist() == ["x", "shop=a", "shop=(other)", "shop=(empty)"]
    assert table.to_numpy().tolist() == [[1, 1, 0, 0], [3, 1, 0, 0], [2, 0, 0, 1], [2, 0, 1, 0]]


def test_dates_and_durations_are_seconds_in_any_unit():
    train = {"day": pd.to_datetime(["1970-01-02"]).as_unit("ms"), "wait": pd.to_timedelta(["1h"])}
    assert prepared(train).to_numpy().tolist() == [[86_400, 3_600]]
    assert prepared(train, train | {"day": ["1970-01-02"]})["day"][0] == 86_400


def test_names_that_a_booster_refuses_are_replaced_and_stay_distinct():
    table = prepared({"a b": [1], "a_b": [2], "x[<1]": [3]}, plain_names=True)
    assert table.columns.tolist() == ["a_b", "a_b_", "x__1_"]


def test_text_in_a_column_of_numbers_is_named():
    with pytest.raises(InputError, match="'x' must hold numbers, but row 1 holds 'lots'"):
        prepared({"x": [1.0, 2.0]}, {"x": ["1", "lots"]})


def test_a_date_gives_its_calendar_and_its_distance_from_the_latest_date():
    at = pd.date_range("2023-01-01 08:00", periods=40, freq="263h")
    train = {"opened": (at - pd.Timedelta(days=900)).strftime("%Y-%m-%d"), "at": at}
    row = prepared(train, {"opened": ["2025-04-01"], "at": ["2025-04-03 12:00"]}).iloc[0]
    assert row.drop(["opened", "at"]).to_dict() == {
        **{"opened day_of_week": 1, "opened day": 1, "opened month": 4, "opened days before": 2.5},
        **{"at hour": 12, "at day_of_week": 3, "at day": 3, "at month": 4},
    }
    assert prepared(train, {"opened": [" "], "at": [None]}).isna().all(axis=None)
    assert "at month" not in prepared({"at": at[:20]})


def test_identifiers_and_constants_are_left_out_unless_they_are_confirmed(tune, payments):
    X, y = payments
    rng = np.random.default_rng(0)
    X = X.assign(serial=X.index, email=X.index.map("{}@example.com".format), same="x", empty=np.nan)
    X = X.assign(order=rng.permutation(900)[:600] * 1.0, cents=rng.permutation(10**6)[:600])
    X["flag"] = np.where(X["risk"] > 0, 1, np.nan)
    policy = tune(n_iter=1, confirmed=["serial"]).fit(X, y).policy_
    left_out = {
        "email": "identifier",
        "order": "identifier",
        "same": "constant",
        "empty": "constant",
    }
    assert dict(policy.predictor.features.left_out) == left_out
    assert policy.decide(X.drop(columns=[*left_out])).equals(policy.decide(X))
    assert "serial" not in tune(n_iter=1).fit(X, y).policy_.prepare(X)
