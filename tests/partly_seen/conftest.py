import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bottomline import PayoffTable

TERM = 24


def make_applicants(rows, seed):
    """Return applicants, whether each would default, and the probability of that."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.normal(size=rows), "arrears": 1 * (rng.random(rows) < 0.2)})
    X["amount"] = rng.uniform(1000, 9000, rows).round(2)
    truth = expit(-2.6 + 1.1 * X["risk"] + 3 * X["arrears"]).to_numpy()
    return X, pd.Series(1 * (rng.random(rows) < truth), name="bad"), truth


def make_decided(rows, seed, explore):
    """Return applicants of whom an earlier rule approved the safe ones, and others at random."""
    X, y, truth = make_applicants(rows, seed)
    X["chance"] = np.where((X["risk"] < 1) & (X["arrears"] == 0), 1.0, explore)
    return X, y.where(np.random.default_rng([seed, 1]).random(rows) < X["chance"]), y, truth


def make_book(rows, seed, oldest=36):
    """Return loans of all ages. Defaults come by month 18, and some others repay early."""
    X, y, truth = make_applicants(rows, seed)
    rng = np.random.default_rng([seed, 2])
    repaid = np.where(rng.random(rows) < 1 / 3, rng.integers(1, TERM, rows), TERM)
    ends, ages = np.where(y, rng.integers(3, 19, rows), repaid), rng.integers(0, oldest, rows)
    X["months"] = np.minimum(ends, ages)
    return X, y.where(ends <= ages), y, truth


@pytest.fixture(scope="session")
def applicants():
    return make_applicants


@pytest.fixture(scope="session")
def decided():
    return make_decided


@pytest.fixture(scope="session")
def book():
    return make_book


@pytest.fixture(scope="session")
def loan_payoffs():
    table = {"approve": {0: "0.12 * amount", 1: "-0.6 * amount"}, "decline": {0: 0, 1: 0}}
    return PayoffTable(table, hides_outcome=["decline"])


@pytest.fixture(scope="session")
def true_payoff():
    """What decisions earn on average, given each row's probability or outcome."""
    return lambda X, truth, decisions: float(
        (X["amount"] * (0.12 - 0.72 * truth)) @ (np.asarray(decisions) == "approve")
    )
