"""A constraint's room is used even if the rows at its edge tie."""

import numpy as np
import pandas as pd
import pytest

from bottomline import (
    BayesSearchCV,
    InputError,
    Newsvendor,
    PayoffTable,
    evaluate,
    fit_policy,
    load_policy,
)

REVIEWS = PayoffTable({"approve": {0: 0, 1: -1500}, "review": {0: -20, 1: -20}})
CAP = {"max_share": {"review": 0.1}}


def graded(seed, size=3_000):
    """A quarter of the rows have the worst grade, and 40% of those go bad."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"grade": rng.integers(4, size=size)})
    X["balance"] = rng.integers(1, 100_000, size) * 1.0
    return X, pd.Series((rng.random(size) < np.array([0.02, 0.05, 0.15, 0.4])[X["grade"]]) * 1)


@pytest.fixture(scope="module")
def policy():
    return fit_policy("grade", *graded(0), scoring=REVIEWS, limits=CAP)


@pytest.mark.parametrize("decision", ["expected_value", "threshold"])
def test_the_cap_is_filled_from_the_worst_grade(decision):
    (X, y), (X_new, y_new) = graded(0), graded(1)
    policy = fit_policy("grade", X, y, scoring=REVIEWS, limits=CAP, decision=decision)
    assert (policy.predict(X) == "review").sum() == 300
    report = evaluate(policy, X_new, y_new)
    assert {*X_new["grade"][report.ledger["decision"] == "review"]} == {3}
    (cap,) = report.figures["limits"]
    assert cap["value"] == pytest.approx(0.1, abs=0.015)
    assert cap["price"] == pytest.approx(0.4 * 1500 - 20, rel=0.1)
    assert "a hash of their" in report.html


def test_a_least_recall_flags_no_more_of_a_grade_than_it_needs():
    X, y = graded(0)
    dear = PayoffTable({"approve": {0: 0, 1: -10}, "review": {0: -20, 1: -20}})
    flagged = fit_policy("grade", X, y, scoring=dear, limits={"min_recall": 0.3}).predict(X)
    assert (flagged[y == 1] == "review").mean() == pytest.approx(0.3, abs=0.005)


def test_two_caps_share_one_grade():
    X, y = graded(0)
    table = {"approve": {0: 0, 1: -1500}, "review": {0: -20, 1: -20}, "call": {0: -5, 1: -900}}
    limits = {"max_share": {"review": 0.1, "call": 0.05}}
    policy = fit_policy("grade", X, y, scoring=PayoffTable(table), limits=limits)
    for budget, calls in ((None, 150), ({"call": 40}, 40)):
        counts = policy.decide(X, budget=budget)["decision"].value_counts()
        assert counts[["review", "call"]].tolist() == [300, calls]


def test_a_search_fills_the_cap_although_its_folds_tie_elsewhere():
    (X, y), (X_new, _) = graded(0), graded(1)
    search = BayesSearchCV(scoring=REVIEWS, limits=CAP, id="key", models=["lightgbm"], n_iter=1)
    X, X_new = (
        one[["grade"]].assign(key=one.index + 5_000 * n) for n, one in enumerate([X, X_new])
    )
    search.set_params(random_state=0, verbose=False).fit(X, y)
    assert (search.predict(X_new) == "review").mean() == pytest.approx(0.1, abs=0.015)


def test_a_limit_on_the_mean_quantity_is_used_up_between_two_packs():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"forecast": rng.choice([20.0, 40.0], 600), "shop": rng.random(600)})
    y, limits = pd.Series(rng.poisson(X["forecast"])), {"max_mean_quantity": 22}
    policy = fit_policy("forecast", X, y, scoring=Newsvendor(5, 1, step=10), limits=limits)
    assert 21.9 < policy.predict(X).mean() <= 22


def test_a_row_is_decided_alike_however_it_comes(policy, tmp_path):
    X, _ = graded(1, 200)
    decided = policy.predict(X).tolist()
    assert {*np.array(decided)[X["grade"] == 3]} == {"approve", "review"}
    policy.save(tmp_path / "policy")
    assert load_policy(tmp_path / "policy").predict(X).tolist() == decided
    assert [policy.decide_one(row)["decision"] for row in X.to_dict("records")] == decided
    assert policy.predict(X.iloc[::-1, ::-1]).tolist() == decided[::-1]
    for dtype in ("int64", "Int32", "float32", "int64[pyarrow]", "category", "string"):
        assert policy.predict(X.astype("int64").astype(dtype)).tolist() == decided


def test_neither_the_names_nor_the_order_of_the_columns_pick_the_rows():
    X, y = graded(0)
    X["code"] = [f"C{one}" for one in np.random.default_rng(2).integers(10**6, size=len(X))]
    renamed = X.set_axis(["z", "y", "x"], axis=1).iloc[:, ::-1]
    first, second = (
        fit_policy(score, rows, y, scoring=REVIEWS, limits=CAP).predict(rows).tolist()
        for score, rows in (("grade", X), ("z", renamed))
    )
    assert first == second


@pytest.mark.parametrize("kind", ["text", "digits", "fractions"])
def test_any_kind_of_column_with_gaps_breaks_ties_alike_in_one_row(kind):
    X, y = graded(0)
    numbers = X["balance"].mask(X.index % 50 == 0)
    digits = numbers.astype("Int64").astype("string")
    X["balance"] = {"text": "Key " + digits, "digits": digits, "fractions": numbers / 7}[kind]
    policy, worst = fit_policy("grade", X, y, scoring=REVIEWS, limits=CAP), X[X["grade"] == 3][:150]
    alone = [policy.decide_one(row)["decision"] for row in worst.to_dict("records")]
    assert alone == policy.predict(worst).tolist()
    assert {*alone} == {"approve", "review"}


def test_the_column_that_breaks_ties_is_needed(policy):
    with pytest.raises(InputError, match="'balance'"):
        policy.predict({"grade": [0]})
    with pytest.raises(InputError, match="'balance'"):
        policy.decide_one({"grade": 0})


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("role", ["protected", "known_after", "ignore"])
def test_a_hidden_column_breaks_no_tie_and_the_report_says_what_would(role):
    X, y = graded(0)
    policy = fit_policy("grade", X, y, scoring=REVIEWS, limits=CAP, **{role: ["balance"]})
    assert {*policy.predict(X[["grade"]])} == {"approve"}
    report = evaluate(policy, *graded(1))
    assert "the next rows, which tie" in repr(report)
    assert report.figures["limits"][0]["price"] == pytest.approx(0.4 * 1500 - 20, rel=0.1)


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_an_unread_column_that_gives_the_outcome_away_breaks_no_tie():
    X, y = graded(0)
    X["balance"] *= y
    assert {*fit_policy("grade", X, y, scoring=REVIEWS, limits=CAP).predict(X)} == {"approve"}
