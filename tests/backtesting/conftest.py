import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import BayesSearchCV, CostBenefitMatrix

COSTS = CostBenefitMatrix(true_positive=-5, false_positive=-5, false_negative="-amount")
QUICK = {"models": ["lightgbm"], "param_distributions": {"n_estimators": 25, "num_leaves": 4}}


@pytest.fixture(scope="session")
def half_year():
    """Payments of January to June, in no order. With `turn`, the risk reverses on that day."""

    def make(rows=3_000, seed=0, turn=None):
        rng = np.random.default_rng(seed)
        at = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 181 * 1440, rows), "min")
        X = pd.DataFrame(
            {
                "at": at,
                "card": rng.integers(0, 80, rows),
                "shop": rng.choice(["fuel", "games", "food"], rows),
                "risk": rng.normal(size=rows),
                "amount": rng.uniform(10, 60, rows).round(2),
            },
            index=rng.permutation(rows) + 1000,
        )
        sign = 1 if turn is None else np.where(X["at"] < turn, 1, -1)
        chance = expit(-2 + 2.5 * sign * X["risk"] + (X["card"] % 8 == 0))
        return X, (chance > rng.random(rows)).astype(int).rename("fraud")

    return make


@pytest.fixture(scope="session")
def quick():
    def make(scoring=COSTS, **options):
        usual = {"time": "at", "n_iter": 1, "cv": 2, "random_state": 0, "verbose": False}
        return BayesSearchCV(scoring=scoring, **usual | QUICK | options)

    return make
