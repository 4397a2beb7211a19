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
        {"year": lambda X: X["year"] - 2000},
        {"price": lambda X: X["price"] + 1},
    ],
)
def test_another_unit_missing_values_new_categories_and_a_real_shift_have(drifted, change):
    X, y = sales("2025-07", 28)
    assert drifted(X.assign(**change), y) == {*change}


def test_without_a_time_column_the_parts_of_a_date_are_known_by_their_names():
    def undated(start, days):
        X, y = sales(start, days)
        day = X.pop("day").dt
        X = X.drop(columns=["heat", "holiday"])
        return X.assign(DayOfWeek=day.day_of_week, hours_per_week=day.quarter * 10), y

    search = BayesSearchCV(scoring="r2", models=["lightgbm"], n_iter=1, cv=2, n_jobs=1)
    policy = search.fit(*undated("2023", 730)).policy_

    def drifted(X, y):
        drift = evaluate(policy, X, y).figures["checks"]["drift"]
        return {one["column"] for one in drift if one["drifted"]}

    X, y = undated("2025-07", 3)
    assert drifted(X, y) == {"hours_per_week"}
    X["month"] = X["month"].mask(X.index % 3 == 0, "Juli")
    assert drifted(X, y) == {"hours_per_week", "month"}
