"""Experiments whose payoffs depend on more than the mean of a numeric outcome."""

import numpy as np
import pandas as pd
import pytest

from bottomline import InputError, PayoffTable, evaluate, load_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
ROWS = 5000


def customers(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"kind": rng.normal(size=ROWS), "fee": rng.uniform(3, 7, ROWS)})
    return X.assign(arm=rng.choice(["none", "offer"], ROWS))


def baskets(first, offered, rng):
    """Both kinds spend the same, but the first buys seldom and much."""
    return (rng.random(ROWS) < np.where(first, 0.1, 0.5) + 0.1 * offered) * np.where(first, 100, 20)


def topped_up(first, offered, rng):
    """Under the offer, the first kind fills a basket up to the amount that ships free."""
    amounts = rng.uniform(20, 60, ROWS)
    return np.where(offered & first & (amounts > 35), np.maximum(amounts, 50), amounts)


def wider(first, offered, rng):
    """The offer changes no mean, and only the first kind's spread."""
    return 10 + rng.normal(size=ROWS) * np.where(offered & first, 4, 1)


CASES = [
    (baskets, "0.3 * outcome", "0.3 * outcome - fee * (outcome > 0)"),
    (baskets, "sqrt(outcome)", "sqrt(outcome) - 0.7"),
    (topped_up, "0.3 * outcome", "0.3 * outcome + 1.7 - fee * (outcome >= 50)"),
    (wider, "max(outcome - 11, 0)", "max(outcome - 11, 0) - 0.5"),
]


@pytest.fixture
def fit(tune):
    def make(outcomes, table):
        X = customers(0)
        y = outcomes(X["kind"] > 0, X["arm"] == "offer", np.random.default_rng(1)) * 1.0
        search = tune(scoring=table, treatment="arm", ignore=["fee"], models=["lightgbm"])
        return search.set_params(n_iter=1).fit(X, y)

    return make


@pytest.mark.parametrize(("outcomes", "usual", "offered"), CASES)
def test_the_policy_earns_most_of_what_the_best_one_would(outcomes, usual, offered, fit):
    table = PayoffTable({"none": usual, "offer": offered})
    X, rng = customers(2), np.random.default_rng(3)
    lines, first = fit(outcomes, table).policy_.decide(X), X["kind"] > 0

    def earned(actions):
        draws = (outcomes(first, actions == "offer", rng) for _ in range(20))
        return np.mean([table.score(one, actions, X) for one in draws])

    rules = (first, ~first, first | True, first & False)
    by_rule = [earned(np.where(one, "offer", "none")) for one in rules]
    ours, constant = earned(lines["decision"].to_numpy()), max(by_rule[2:])
    assert ours - constant > 0.6 * (max(by_rule) - constant) > 0
    assert lines["expected_payoff"].mean() == pytest.approx(ours, rel=0.2)


def test_repricing_saving_and_one_row_give_what_the_search_does(fit, tmp_path):
    table, X = PayoffTable({"none": CASES[0][1], "offer": CASES[0][2]}), customers(2)
    linear = fit(baskets, PayoffTable({"none": "outcome", "offer": "outcome - fee"}))
    with pytest.raises(InputError, match="The estimates must be fitted again"):
        linear.policy_.reprice(table)
    linear.policy_.reprice(table, out_of_fold=linear.out_of_fold_).save(tmp_path)
    policy, lines = load_policy(tmp_path), fit(baskets, table).policy_.decide(X)
    pd.testing.assert_frame_equal(policy.decide(X), lines)
    assert policy.decide_one(X.iloc[5].to_dict()) == policy.decide(X).iloc[5].to_dict()
    assert policy.decide(X[:3], reasons=1)["reason_1"].str.match("kind|fee").all()
    y = baskets(X["kind"] > 0, X["arm"] == "offer", np.random.default_rng(4))
    assert evaluate(policy, X, y, baseline="none").figures["today"]["gain_is_clear"]
