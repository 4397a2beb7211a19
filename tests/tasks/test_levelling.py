"""After a lasting change in the outcome, the next day is predicted at the new level."""

import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, Newsvendor

COSTS = CostBenefitMatrix(false_positive=-1, false_negative=-3)
HISTORY = {"entities": ["shop"], "gap": 1}

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")


def days(rows_a_day, factor, since):
    """Return 81 days of rows, and what each row's usual level is multiplied by."""
    day = np.arange(81).repeat(rows_a_day)
    X = pd.DataFrame({"day": day})
    X = X.assign(shop=X.index % 20, size=np.random.default_rng(0).uniform(0.5, 1.5, len(X)))
    return X, np.where(day >= since, factor, 1), day < 80


def next_day(search, X, y, known):
    policy = search.set_params(models=["lightgbm"], n_iter=1, time="day").fit(X[known], y[known])
    history = {"history": (X[known], y[known])} if search.entities else {}
    return policy.policy_.decide(X[~known], **history)


@pytest.mark.parametrize(("factor", "since"), [(2, 54), (0.5, 45), (0.5, 68)])
@pytest.mark.parametrize("options", [HISTORY, {}], ids=["with a history", "without"])
def test_demand(tune, factor, since, options):
    X, level, known = days(40, factor, since)
    mean = (10 + X["shop"]) * X["size"] * level
    y = pd.Series(np.random.default_rng(1).poisson(mean))
    forecast = next_day(tune(scoring=Newsvendor(2, 1), cv=5, **options), X, y, known)["forecast"]
    assert forecast.sum() == pytest.approx(mean[~known].sum(), rel=0.08)


@pytest.mark.parametrize(("factor", "since"), [(2, 54), (2, 68), (0.5, 68)])
@pytest.mark.parametrize("options", [HISTORY, {}], ids=["with a history", "without"])
def test_a_rate(tune, factor, since, options):
    X, level, known = days(200, factor, since)
    chance = 0.3 * X["size"] * level
    y = 1 * (chance > np.random.default_rng(1).random(len(X)))
    decided = next_day(tune(scoring=COSTS, cv=5, **options), X, y, known)
    assert decided["probability"].mean() == pytest.approx(chance[~known].mean(), abs=0.035)


def test_a_policy_is_not_moved_away_from_the_level_that_its_limit_was_met_at(tune):
    X, level, known = days(200, 2, 68)
    y = 1 * (0.3 * X["size"] * level > np.random.default_rng(1).random(len(X)))
    decided = next_day(tune(scoring=COSTS, limits={"max_share": 0.2}), X, y, known)
    assert decided["probability"].mean() < 0.52
    assert decided["decision"].mean() < 0.4
