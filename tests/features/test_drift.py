"""A batch has a month and weather of its own, and that is no drift."""

import numpy as np
import pandas as pd
import pytest

from bottomline import BayesSearchCV, evaluate


def sales(start, days):
    rng = np.random.default_rng(days)
    day = pd.date_range(start, periods=days).repeat(40)
    heat = 10 - 10 * np.cos(day.day_of_year / 58) + rng.normal(0, 2, days).repeat(40)
    X = pd.DataFrame({"day": day, "month": day.month_name(), "heat": heat})
    X = X.assign(year=day.year, holiday=day.day == 1, price=rng.normal(5, 1, len(day)))
    return X, X["heat"] - X["price"] + rng.normal(size=len(X))


@pytest.fixture(scope="module", params=["dates", "numbers"])
def drifted(request):
    def timed(X):
        return X if request.param == "dates" else X.assign(day=X["day"].map(pd.Timestamp.toordinal))

    X, y = sales("2023", 730)
    search = BayesSearchCV(scoring="r2", models=["lightgbm"], n_iter=1, cv=2, n_jobs=1, time="day")
    policy = search.fit(timed(X), y).policy_

    def drifted(rows, outcomes, **options):
        options = {name: (timed(X), y) for name in options}
        drift = evaluate(policy, timed(rows), outcomes, **options).figures["checks"]["drift"]
        return {one["column"] for one in drift if one["drifted"]}

    return drifted


@pytest.mark.parametrize(("start", "days"), [("2025-01", 1), ("2025-02", 28), ("2025-07", 7)])
def test_a_day_a_week_or_a_month_like_those_in_training_has_not_drifted(drifted, start, days):
    assert drifted(*sales(start, days)) == set()
    assert drifted(*sales(start, days), training=True) == set()


@pytest.mark.parametrize(
    "change",
    [
        {"heat": lambda X: X["heat"] * 1.8 + 32},
        {"heat": lambda X: X["heat"].where(X.index % 2 == 0)},
        {"month": lambda X: X["month"].mask(X.index % 3 == 0, "Juli")},
        {"year": lambda X: X["year"] - 20},
        {"price": lambda X: X["price"] + 1},
    ],
)
def test_another_unit_missing_values_new_categories_and_a_real_shift_have(drifted, change):
    X, y = sales("2025-07", 28)
    assert drifted(X.assign(**change), y) == {*change}


def test_a_column_drifts_by_its_values_whichever_is_the_usual_one_and_whatever_its_name(tune):
    def table(rare):
        is_rare = np.arange(2_000) < rare * 2_000
        columns = {"verified": np.where(is_rare, "no", "yes"), "month": is_rare * 1}
        columns |= {"stars": 5 - is_rare, "balance": np.where(is_rare, -3.5, 0)}
        return pd.DataFrame(columns), np.random.default_rng(0).random(2_000) < 0.3

    search = tune(models=["lightgbm"], n_iter=1).fit(*table(0.05))
    drift = evaluate(search, *table(0.6)).figures["checks"]["drift"]
    by_hand = 0.55 * np.log(0.6 / 0.05) + 0.55 * np.log(0.95 / 0.4)
    assert [one["stability_index"] for one in drift] == pytest.approx([by_hand] * 4, abs=0.02)
