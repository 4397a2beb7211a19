"""The same row means the same thing, in any table and any spelling."""

import io
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler

from bottomline import (
    BayesSearchCV,
    BinaryClassificationObjective,
    CostBenefitMatrix,
    InputError,
    evaluate,
    load_policy,
)
from bottomline.data.frames import TEXT
from bottomline.data.numerals import plain_readings, readings
from bottomline.data.schema import Schema
from bottomline.objectives.formulas import Formula

MONEY = CostBenefitMatrix(false_positive=-150, false_negative="-amount * rate / 20")
FEW_TREES, MODELS = {"n_estimators": 15}, ["xgboost", "extra_trees", "lightgbm", "catboost"]
ALL_LEARNERS = {"param_distributions": dict.fromkeys(MODELS, FEW_TREES), "models": MODELS}
ALL_LEARNERS |= {"n_iter": 4, "max_models": 8}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]


def customers(seed, rows=600):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "member": rng.choice(["yes", "no"], rows),
            "home town": rng.choice(["São Tomé", "Zürich", "None", "Oslo"], rows),
            "zip": rng.choice(["01234", "99999"], rows),
            "amount": rng.lognormal(6.5, 1, rows).round(2),
            "rate": rng.integers(2, 20, rows),
            "born": pd.Timestamp("1960") + pd.to_timedelta(rng.integers(14_000, size=rows), "D"),
        }
    )
    towns = X["home town"].map({"São Tomé": 1.5, "Zürich": -1, "None": 2, "Oslo": 0})
    risk = towns + 2 * (X["member"] == "yes") + (X["zip"] == "01234") + (X["born"].dt.year > 1980)
    return X, pd.Series(np.where(rng.random(rows) < expit(risk - 3.5), "yes", "no"), name="left")


NEW = customers(1, 100)[0]


def fitted(X, y, **options):
    quick = {"scoring": MONEY, "positive": "yes", "n_iter": 1, "cv": 2}
    if "estimator" not in options:
        quick["param_distributions"] = {"lightgbm": FEW_TREES}
        quick["models"] = ["lightgbm"]
    return BayesSearchCV(**quick | options, random_state=0, verbose=False).fit(X, y)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    fitted(*customers(0), **ALL_LEARNERS).policy_.save(folder)
    return load_policy(folder)


@pytest.fixture(scope="module")
def one_learner():
    return fitted(*customers(0)).policy_


@pytest.fixture(scope="module")
def decided(policy):
    return policy.decide(NEW)


def wide(text):
    return text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)})


def words(yes, no):
    return lambda values: values.map({"yes": yes, "no": no})


SPELLINGS = {
    "member": [
        words("yes", "no"),
        words("TRUE", "FALSE"),
        words("Y", "N"),
        words(True, False),
        words(1, 0),
    ],
    "home town": [
        lambda towns: towns.str.normalize("NFD"),
        lambda towns: towns.map(wide),
        lambda towns: " " + towns.str.upper(),
        lambda towns: towns.mask(towns == "None"),
        lambda towns: towns.astype("category"),
    ],
    "amount": [
        lambda amounts: amounts,
        lambda amounts: amounts.map("${:,.2f}".format),
        lambda amounts: amounts.map("{:,.2f}".format).str.translate(str.maketrans(",.", ".,")),
        lambda amounts: amounts.map(lambda one: Decimal(str(one))),
    ],
    "rate": [lambda rates: rates.astype(str), lambda rates: rates.astype("Float32")],
    "born": [
        lambda days: days.dt.strftime("%d/%m/%Y"),
        lambda days: days.dt.strftime("%b %d, %Y"),
        lambda days: days.dt.date,
        lambda days: days.dt.tz_localize("Asia/Tokyo"),
    ],
}
TABLES = [
    lambda X: X,
    lambda X: pa.Table.from_pandas(X),
    lambda X: pl.from_pandas(X),
    lambda X: pl.from_pandas(X).lazy(),
]
spellings = st.tuples(
    st.fixed_dictionaries({name: st.sampled_from(ways) for name, ways in SPELLINGS.items()}),
    st.permutations([*customers(0, 1)[0]]),
    st.sampled_from(TABLES),
)


def respelled(X, columns, order, table, names=str):
    return table(
        X.assign(**{name: way(X[name]) for name, way in columns.items()})[order].rename(
            columns=names
        )
    )


@given(spellings, st.sampled_from([str, str.upper, lambda name: name.replace(" ", "_")]))
def test_any_spelling_of_new_rows_gives_the_same_decisions(policy, decided, spelling, names):
    pd.testing.assert_frame_equal(policy.decide(respelled(NEW, *spelling, names)), decided)


@settings(max_examples=15)
@given(spellings)
def test_any_spelling_of_the_training_rows_gives_the_same_decisions(one_learner, spelling):
    X, y = customers(0)
    decided = fitted(respelled(X, *spelling), y).policy_.decide(NEW)
    pd.testing.assert_frame_equal(decided, one_learner.decide(NEW))


def test_each_of_those_columns_matters(policy, one_learner):
    X = customers(1, 300)[0]
    for name in X:
        shuffled = X.assign(**{name: np.roll(X[name], 1)})
        assert (policy.predict(shuffled) != policy.predict(X)).any(), name
        assert (one_learner.predict(shuffled) != one_learner.predict(X)).any(), name


def test_a_hyphen_a_lone_no_and_a_compact_date_are_spellings_too():
    X, y = customers(0)
    X["home town"] = X["home town"].replace({"Oslo": "No", "Zürich": "Month-to-month"})
    policy, respelt = fitted(X, y).policy_, {"No": "FALSE", "Month-to-month": "month to month"}
    other = X.assign(born=X["born"].dt.strftime("%Y%m%d").astype(int)).replace(
        {"home town": respelt}
    )
    assert policy.decide(other).equals(policy.decide(X))
    assert policy.decide(X.iloc[0].to_dict()).equals(policy.decide(X[:1]))


def test_what_pandas_makes_of_a_file_gives_the_same_decisions(policy):
    X = customers(1)[0]
    read = pd.read_csv(io.StringIO(X.to_csv(index=False)))
    assert (read["home town"].isna().any(), read["zip"].min()) == (True, 1234)
    assert policy.decide(read).equals(policy.decide(X))
    assert policy.decide(read[:3].to_dict("records")).equals(policy.decide(X[:3]))


@pytest.mark.parametrize("spelling", [words(True, False), words("Y", "N"), words(" YES", "No")])
def test_labels_may_be_spelled_otherwise_too(policy, spelling):
    X, y = customers(1)
    figures = evaluate(policy, pl.from_pandas(X), pl.from_pandas(spelling(y))).figures
    assert figures == evaluate(policy, X, y).figures


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"home town": lambda X: "town " + X["rate"].astype(str)},
            "'home town', 600 of 600 .* new",
        ),
        ({"member": lambda X: X["member"].map({"yes": "ja", "no": "nein"})}, "'member'.* are new"),
        ({"rate": lambda X: X["rate"].astype(str) + "%"}, "'rate' .* plain numbers in training"),
        ({"rate": lambda X: X["born"]}, "'rate' must hold numbers"),
        ({"born": lambda X: X["born"].dt.year}, "'born' must hold dates"),
        ({"zip": lambda X: X["zip"].replace(customers(0)[0]["zip"].mode()[0], "7")}, "'zip'.* new"),
        ({"amount": "9.000"}, "'amount' holds '9.000', which may be 9.0 or 9000.0"),
        ({"zip": None}, "'zip' is empty in all 600 rows"),
    ],
)
def test_a_column_that_means_something_else_is_named(policy, change, message):
    X, y = customers(1)
    for call in (
        policy.decide,
        policy.predict,
        policy.predict_proba,
        lambda X: evaluate(policy, X, y),
    ):
        with pytest.raises(InputError, match=message):
            call(X.assign(**change))


def test_new_categories_are_fine_in_a_few_rows_or_where_they_are_expected(policy):
    X, y = customers(0)
    moved = X.assign(**{"home town": "Bergen"})
    assert len(policy.decide(moved[:5])) == 5
    assert len(fitted(X, y, confirmed="home town").predict(moved)) == 600
    X["week"] = X.index // 20
    X["campaign"] = "campaign " + X["week"].astype(str)
    assert len(fitted(X, y, time="week").predict(X.assign(campaign="the next"))) == 600


def test_percentages_are_shares_and_never_whole_numbers():
    X, y = customers(0)
    search = fitted(percent := X.assign(rate=X["rate"].astype(str) + "%"), y)
    shares = X.assign(rate=X["rate"] / 100)
    assert search.policy_.decide(shares).equals(search.policy_.decide(percent))
    assert fitted(shares, y).policy_.decide(percent).equals(search.policy_.decide(percent))
    with pytest.raises(InputError, match="'rate' held percentages"):
        search.predict(X[:1])


def test_what_is_ambiguous_in_python_names_the_argument_that_settles_it():
    X, y = customers(0)
    X["born"] = X["born"].dt.strftime("01/%m/%Y")
    with pytest.raises(InputError, match=r"'born' holds .* Set `day_first`"):
        fitted(X, y)
    prepared = fitted(X, y, day_first=True, text=["rate"], scoring="f1").policy_.prepare(X)
    assert (prepared["born_month"].nunique(), prepared["rate"].dtype) == (12, "category")


def test_a_user_s_own_encoder_gets_text_as_it_was_in_training():
    X, y = customers(0)
    X["price"] = X["amount"].map("${:,.2f}".format)
    digits = FunctionTransformer(lambda text: text["price"].str.len().to_frame())
    steps = make_column_transformer((OneHotEncoder(), ["member", "home town"]), (digits, ["price"]))
    search = fitted(X, y, estimator=make_pipeline(steps, LogisticRegression()), n_iter=1)
    other = X.assign(member=X["member"] == "yes", **{"home town": X["home town"].str.upper()})
    assert search.policy_.decide(other).equals(search.policy_.decide(X))


@pytest.mark.parametrize("day", ["9999-12-31", "0001-01-01"])
@pytest.mark.parametrize("options", [ALL_LEARNERS, {"time": "born"}])
def test_a_placeholder_date_fits_and_decides(day, options):
    X, y = customers(0)
    X["born"] = X["born"].dt.strftime("%Y-%m-%d").mask(X.index == 7, day)
    search = fitted(X, y, **options)
    assert search.policy_.decide(X, reasons=2)["probability"].between(0, 1).all()
    assert "born" in evaluate(search, X, y, segments="born").html


@pytest.mark.parametrize(
    ("scaler", "payoffs", "message"),
    [
        (StandardScaler(), ("-0.1 * amount", "-0.75 * amount"), "every mistake pays better"),
        (StandardScaler(), (-50, "-amount"), "'amount' has been standardized"),
        (MinMaxScaler((-0.1, 1)), ("-0.1 * amount", "-0.75 * amount"), "every mistake pays better"),
    ],
)
def test_scaled_amounts_are_not_money(scaler, payoffs, message, tune):
    X, y = customers(0)
    search = tune(scoring=CostBenefitMatrix(0, 0, *payoffs), positive="yes", n_iter=1)
    steps = make_pipeline(scaler.set_output(transform="pandas"), search)
    with pytest.raises(InputError, match=message):
        steps.fit(X[["amount", "rate"]], y)
    steps[-1].set_params(confirmed=["amount"])
    steps.fit(X[["amount", "rate"]], y)


DAY = pd.Timestamp("2025-01-01")
DTYPES = {
    **{
        name: lambda codes, name=name: codes.astype(name)
        for name in (
            *("int8", "uint64", "float16", "float32", "Int64", "UInt8", "Float64", "object"),
            *("int64[pyarrow]", "double[pyarrow]", "category", "Sparse[int]", "Sparse[float]"),
            *("bool", "boolean", "bool[pyarrow]", "complex128"),
        )
    },
    **{
        name: lambda codes, name=name: codes.map("level {}".format).astype(name)
        for name in ("str", "string[python]", "string[pyarrow]", "large_string[pyarrow]", "S")
    },
    **{
        name: lambda codes, name=name: (DAY + pd.to_timedelta(codes, "D")).astype(name)
        for name in ("datetime64[s]", "datetime64[ns]", "timestamp[us][pyarrow]", "date32[pyarrow]")
    },
    "ordered": lambda codes: codes.map("level {}".format).astype("category").cat.as_ordered(),
    "dictionary": lambda codes: codes.map("level {}".format).astype(
        pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
    ),
    "zoned": lambda codes: DAY.tz_localize("Europe/Oslo") + pd.to_timedelta(codes, "D"),
    "timedelta": lambda codes: pd.to_timedelta(codes, "h"),
    "duration": lambda codes: pd.to_timedelta(codes, "h").astype("duration[s][pyarrow]"),
    "period": lambda codes: (DAY + pd.to_timedelta(codes, "D")).dt.to_period("D"),
    "time": lambda codes: (DAY + pd.to_timedelta(codes, "h")).dt.time,
    "interval": lambda codes: codes.map(lambda code: pd.Interval(code, code + 1)).astype(
        "interval"
    ),
    "cut": lambda codes: pd.cut(codes, [-1, 0, 1]),
    "decimal": lambda codes: codes.map(Decimal),
    "decimal128": lambda codes: codes.map(Decimal).astype(pd.ArrowDtype(pa.decimal128(9, 2))),
}


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_as_a_feature_and_as_a_label(dtype, tune, tmp_path):
    rng = np.random.default_rng(0)
    codes = pd.Series(rng.integers(2, size=400))
    outcomes = (codes + (rng.random(400) < 0.2)) % 2
    X = pd.DataFrame({"opened": DTYPES[dtype](codes), "noise": rng.normal(size=400)})
    y = DTYPES[dtype](outcomes)
    tune(n_iter=1, scoring="accuracy").fit(X[:300], y[:300]).policy_.save(tmp_path)
    policy = load_policy(tmp_path)
    decisions = policy.decide(X[300:], reasons=1)["decision"]
    assert pd.crosstab(decisions, codes[300:]).astype(bool).sum().tolist() == [1, 1]
    report = evaluate(policy, X[300:], y[300:], segments="opened")
    assert report.figures["score"] == (codes == outcomes)[300:].mean()
    assert "opened" in report.html


class Meddling(BinaryClassificationObjective):
    """Writes into everything that it is given."""

    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X, sample_weight):
        cost = (sample_weight * np.where(y_predicted, 150, y_true * X["amount"] / 2)).sum()
        X.loc[:, "amount"] = sample_weight.iloc[:] = 0.0
        return cost

    def decision_function(self, ypred_proba, threshold, X):
        flags = ypred_proba * X["amount"] > threshold
        X.loc[:, "amount"] = ypred_proba.iloc[:] = 0.0
        return flags


@pytest.mark.parametrize(
    "options", [{"scoring": Meddling()}, {"known_after": ["rate"]}, {"estimator": "in place"}]
)
def test_the_user_s_table_is_never_changed(options):
    X, y = customers(0, 300)
    X, weights = X.assign(member=X["member"].where(X["rate"] > 3)), np.linspace(1, 2, 300)
    if "estimator" in options:
        X = X[["amount", "rate"]].astype(float)
        options = {"estimator": make_pipeline(StandardScaler(copy=False), LogisticRegression())}
    given = X.copy(), y.copy(), weights.copy()
    few = {} if "estimator" in options else {"models": ["extra_trees"]}
    search = BayesSearchCV(**{"scoring": MONEY, "positive": "yes", "n_iter": 1} | few | options)
    search.set_params(cv=2, random_state=0, verbose=False).fit(X, y, weights)
    decided = search.policy_.decide(X, reasons=1)
    assert decided["probability"].min() > 0
    ledger = evaluate(search, X, y, weights, segments="rate").ledger
    for table in (decided, ledger, search.out_of_fold_, search.policy_.prepare(X)):
        table.loc[:, table.dtypes == "float64"] = 0.0
    assert X.equals(given[0])
    assert y.equals(given[1])
    assert (weights == given[2]).all()


def test_changing_the_table_after_a_search_does_not_change_what_the_search_kept(tune, numeric):
    X, y = numeric[0].copy(), numeric[1]
    money = CostBenefitMatrix(false_positive=-5, false_negative="-amount")
    search = tune(scoring=money, models=["extra_trees"], n_iter=1).fit(X, y)
    amounts = sorted(X["amount"])
    X.loc[:, "amount"] = 0.0
    assert sorted(search.out_of_fold_["amount"]) == amounts


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
def test_a_missing_value_never_becomes_text(missing):
    table = pd.DataFrame({"tier": [" gold", "gold", missing] * 2, "fee": ["1,5", missing, "2"] * 2})
    schema, parsed = Schema.infer(table.astype(object))
    assert schema.columns["tier"].categories == ("gold",)
    assert parsed.isna().to_numpy().tolist() == table.isna().to_numpy().tolist()
    assert Formula("tier != 'gold'").is_true(table).tolist() == [False] * 6


@pytest.mark.parametrize(
    "cells",
    [
        ["2025-04-13", "9999-12-31", "1600-02-29", None],
        ["13/04/2025", "31/12/9999", "29/02/1600", None],
        ["13Apr2025", "31Dec9999", "29Feb1600", None],
        [date(2025, 4, 13), date(9999, 12, 31), date(1600, 2, 29), None],
        pd.array(
            [date(2025, 4, 13), date(9999, 12, 31), date(1600, 2, 29), None], "date32[pyarrow]"
        ),
    ],
)
def test_dates_of_any_year_are_read(cells):
    parsed = Schema.infer(pd.DataFrame({"ends": cells}))[1]["ends"]
    assert parsed.to_numpy().astype("datetime64[D]").tolist() == [
        date(2025, 4, 13),
        date(9999, 12, 31),
        date(1600, 2, 29),
        None,
    ]


def test_text_that_only_starts_as_a_date_does_stays_text():
    table = pd.DataFrame({"batch": ["2025-04-13-a", "2025-04-13-b"]})
    assert Schema.infer(table)[0].columns["batch"].kind == "text"


def test_a_slice_of_text_is_read_as_the_same_numbers():
    cells = pd.DataFrame({"fee": ["1.5", "NA", "2.5", "3.25", "NA", "4"]}, dtype=TEXT)
    np.testing.assert_array_equal(plain_readings(cells["fee"][2:])[0], [2.5, 3.25, np.nan, 4])
    np.testing.assert_array_equal(readings(cells["fee"][2:4], "."), [2.5, 3.25])
