"""How a table is named, ordered or stored changes no decision and no figure, in any task."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

from bottomline import (
    BayesSearchCV,
    CostBenefitMatrix,
    Newsvendor,
    PayoffTable,
    evaluate,
    load_policy,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:No proven gain")]

ROWS, TRAINED = 1_200, 900
TASKS = ["classes", "estimates", "quantities", "experiment"]
# Names by which a column could be taken for a date, a key, an amount, prose or our own output.
MISLEADING = ["revenue_per_day", "cost_to_date", "order_no", "ref_id", "total_price", "comment"]
MISLEADING += ["signup_date", "month", "expected_payoff", "explored", "paid_at", "control"]
MISLEADING += ["weekday", "value_key", "status", "history"]


@cache
def table():
    """Return rows of every kind of value. The first lacks each value that may be missing."""
    rng = np.random.default_rng(0)
    # The clocks change at night, in an hour that no row has.
    days, hours = np.sort(rng.integers(0, 150, ROWS)), rng.integers(6, 22, ROWS)
    at = pd.Timestamp("2026-01-01") + pd.to_timedelta(np.sort(days * 24 + hours), "h")
    words = np.array(
        ["late", "fine", "torn", "soft", "large", "plain", "red", "parcel", "came", "today"]
    )
    X = pd.DataFrame(
        {
            "at": at,
            "card": [f"c{one}" for one in rng.integers(0, 60, ROWS)],
            "amount": rng.lognormal(3, 0.8, ROWS).round() + 1,
            "risk": (rng.normal(size=ROWS) * 64).round() / 64,
            "income": rng.integers(35_000, 54_000, ROWS).astype(float),
            "children": rng.integers(0, 4, ROWS).astype(float),
            "member": pd.Series(rng.random(ROWS) < 0.4, dtype=object),
            "shop": rng.choice(["fuel", "games", "food"], ROWS),
            "seen": at - pd.to_timedelta(rng.integers(0, 400, ROWS), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 500, ROWS), "min"),
            "note": [" ".join(rng.choice(words, 6)) for _ in range(ROWS)],
            "serial": rng.permutation(ROWS).astype(float),
            "arm": rng.choice(["none", "offer"], ROWS),
        }
    )
    signal = X["risk"] + (X["income"] - 44_000) / 6_000 + (at.hour > 16) + X["member"].astype(int)
    signal += X["note"].str.contains("torn") + (X["arm"] == "offer") * 2 * X["risk"]
    y = pd.Series(rng.random(ROWS) < expit(signal - 2), dtype=int)
    X["claim"] = y * (X["amount"] * rng.integers(1, 4, ROWS))
    for name in X.columns.drop(["at", "card", "amount", "arm", "claim"]):
        X.loc[[0, TRAINED], name] = None
    return X, y, pd.Series(rng.poisson(np.exp(2 + signal / 4)))


def results(task, X, new_rows=None, **names):
    """Fit, and return the new rows' decisions with every number in their report."""
    at, card, amount, claim, arm = (
        names.get(one, one) for one in ["at", "card", "amount", "claim", "arm"]
    )
    y = table()[2 if task == "quantities" else 1]
    offers = {"none": {0: 0, 1: f"`{amount}`"}, "offer": {0: -2, 1: f"`{amount}` - 2"}}
    history = {"time": at, "entities": [card], "gap": "2D", "ignore": [claim, arm]}
    options = {
        "classes": history
        | {"scoring": CostBenefitMatrix(-5, 0, -5, f"-`{amount}`"), "limits": {"max_share": 0.3}},
        "estimates": {
            "scoring": CostBenefitMatrix(-9, 0, -9, f"-`{claim}`"),
            "known_after": [claim],
        },
        "quantities": history | {"scoring": Newsvendor(f"`{amount}`", 10)},
        "experiment": {"scoring": PayoffTable(offers), "treatment": arm, "known_after": [claim]},
    }[task]
    few = {"n_estimators": 15, "colsample_bytree": 0.5}
    search = BayesSearchCV(param_distributions=few, models=["lightgbm"], n_iter=1, cv=2, **options)
    policy = search.set_params(random_state=0, verbose=False).fit(X[:TRAINED], y[:TRAINED]).policy_
    policy, new_rows = policy.with_history(X, y), X[TRAINED:] if new_rows is None else new_rows
    decided = policy.decide(new_rows).drop(columns="history", errors="ignore")
    figures = evaluate(policy, new_rows, y[TRAINED:]).figures
    return policy, decided.reset_index(drop=True), dict(numbers_in(figures))


def numbers_in(value, path=()):
    """Yield each number with its path. Lists may be ordered by name, so theirs are sorted."""
    if isinstance(value, dict):
        for key, one in value.items():
            yield from numbers_in(one, (*path, key))
    elif isinstance(value, list | tuple):
        found = [number for one in value for _, number in numbers_in(one)]
        yield from (((*path, place), one) for place, one in enumerate(sorted(found)))
    elif isinstance(value, int | float):
        yield path, float(value)


@cache
def expected(task):
    return results(task, table()[0])


def assert_unchanged(task, found):
    (_, decided, figures), (_, usual, usual_figures) = found, expected(task)
    assert usual["decision"].nunique() > 1
    pd.testing.assert_frame_equal(decided, usual, rtol=1e-9)
    assert figures == pytest.approx(usual_figures, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("task", TASKS)
def test_the_columns_may_have_any_names_and_any_order(task, seed):
    X, rng = table()[0], np.random.default_rng([seed, TASKS.index(task)])
    names = dict(zip(X, rng.permutation(MISLEADING).tolist(), strict=False))
    assert_unchanged(
        task, results(task, X[rng.permutation(X.columns)].rename(columns=names), **names)
    )


@pytest.mark.parametrize("task", TASKS)
def test_the_rows_to_decide_may_come_in_any_order_or_alone(task, tmp_path):
    (policy, usual, figures), (X, *outcomes) = expected(task), table()
    y = outcomes[task == "quantities"]
    policy.save(tmp_path)
    policy, rows = (
        load_policy(tmp_path).with_history(X, y),
        X[TRAINED:].sample(frac=1, random_state=0),
    )
    decided = policy.decide(rows[rows.columns[::-1]])[usual.columns].sort_index()
    pd.testing.assert_frame_equal(decided.reset_index(drop=True), usual, rtol=1e-9)
    for place, row in enumerate(X[TRAINED:][:8].to_dict("records")):
        assert policy.decide_one(row)["decision"] == usual["decision"][place]
    shuffled = dict(numbers_in(evaluate(policy, rows, y[rows.index]).figures))
    assert shuffled == pytest.approx(figures, rel=1e-6, abs=1e-9)


def arrow(kind):
    def convert(values):
        return pd.arrays.ArrowExtensionArray(pa.array(values, from_pandas=True).cast(kind))

    return convert


def decimals(values):
    return values.map(Decimal, na_action="ignore").astype(object)


FRACTIONS = ["float32", "Float64", "object", "category", arrow(pa.float32()), decimals]
WHOLE = ["Int32", "UInt16", "object", arrow(pa.int32()), decimals, arrow(pa.decimal128(12, 2))]
TEXT = ["object", "string", "category", arrow(pa.large_string()), arrow(pa.binary())]
TEXT += [arrow(pa.dictionary(pa.int32(), pa.string()))]
MOMENTS = ["datetime64[s]", "datetime64[ns]", "object", "category", arrow(pa.timestamp("ms"))]
MOMENTS += [lambda values: values.dt.strftime("%Y-%m-%dT%H:%M:%S")]
TYPES = {
    **dict.fromkeys(["amount", "income", "children", "serial", "claim"], WHOLE),
    **dict.fromkeys(["card", "shop", "note", "arm"], TEXT),
    **dict.fromkeys(["at", "seen"], MOMENTS),
    "risk": FRACTIONS,
    "member": ["boolean", "category", arrow(pa.bool_())],
    "wait": ["timedelta64[s]", "object", arrow(pa.duration("ms"))],
}


def retyped(X, turn):
    """Give each column the next of its types. After six turns, it has had every one."""
    chosen = {name: kinds[(turn + len(name)) % len(kinds)] for name, kinds in TYPES.items()}
    return X.assign(
        **{
            name: one(X[name]) if callable(one) else X[name].astype(one)
            for name, one in chosen.items()
        }
    )


@pytest.mark.parametrize("turn", range(6))
def test_a_column_may_be_stored_in_any_type_that_holds_its_values(turn):
    X = retyped(table()[0], turn)
    for task in TASKS[turn % 2 :: 2]:
        assert_unchanged(task, results(task, X, retyped(table()[0], turn + 1)[TRAINED:]))


@pytest.mark.parametrize(("task", "convert"), [("classes", pa.table), ("estimates", pl.from_arrow)])
def test_a_table_may_be_arrow_s_or_polars(task, convert):
    X = pa.Table.from_pandas(table()[0].astype({"children": "Int64", "serial": "Int64"}))
    assert_unchanged(task, results(task, convert(X.replace_schema_metadata())))


@pytest.mark.parametrize(
    ("task", "zone", "as_text"),
    [
        ("classes", "America/New_York", False),
        ("classes", "Europe/London", True),
        ("estimates", "Asia/Kolkata", True),
        ("quantities", "Europe/Berlin", False),
        ("quantities", "Australia/Sydney", True),
        ("experiment", "America/Santiago", False),
    ],
)
def test_local_times_may_state_their_zone(task, zone, as_text):
    X = table()[0].copy()
    for name in ("at", "seen"):
        X[name] = X[name].dt.tz_localize(zone)
        if as_text:
            X[name] = X[name].map(pd.Timestamp.isoformat, na_action="ignore")
    assert_unchanged(task, results(task, X))
    policy, usual, _ = expected(task)
    assert policy.predict(X[TRAINED:]).tolist() == usual["decision"].tolist()


@pytest.mark.parametrize("dtype", ["object", "category", "Float64", "uint16[pyarrow]"])
def test_the_outcomes_the_weights_and_the_groups_may_have_any_type_too(dtype):
    X, y, _ = table()
    given = pd.DataFrame({"y": y, "weight": X["amount"] % 3 + 1, "group": X.index % 150})
    X = X[["risk", "income"]].assign(version=[bytes([128 + row % 3]) for row in X.index])
    search = BayesSearchCV(None, {"n_estimators": 5}, n_iter=1, cv=2, models=["lightgbm"])
    search.set_params(random_state=0, verbose=False)
    usual, other = (
        search.fit(X, *(one for _, one in given.astype(kind).items())).predict_proba(X)
        for kind in (int, dtype)
    )
    np.testing.assert_array_equal(other, usual)
