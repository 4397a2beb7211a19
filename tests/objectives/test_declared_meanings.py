"""A name, a typing slip or one odd outcome never changes what a payoff or a limit means."""

import math

import numpy as np
import pandas as pd
import pytest
import yaml

from bottomline import InputError, Newsvendor, PayoffTable, QuantityPayoff, fit_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
RNG = np.random.default_rng(0)
X = pd.DataFrame({"risk": RNG.random(1000), "amount": RNG.uniform(20, 40, 1000)})
BAD = 1 * (RNG.random(1000) < 0.6 * X["risk"])
SOLD = RNG.poisson(X["amount"] / 10) * 1.0


def table(first="pay", second="check", **options):
    return PayoffTable({first: {0: 0, 1: "-amount"}, second: {0: -5, 1: -5}}, **options)


@pytest.mark.parametrize("names", [("approve", "decline"), ("none", "review"), ("b", "skip")])
def test_a_cap_on_named_actions_must_name_one(names):
    with pytest.raises(InputError, match="`max_share` names no action"):
        fit_policy("risk", X, BAD, scoring=table(*names), limits={"max_share": 0.1})
    with pytest.raises(InputError, match="The budget names no action"):
        fit_policy("risk", X, BAD, scoring=table(*names)).decide(X, budget=30)
    flagged = fit_policy(
        "risk", X, BAD, scoring=table(*names), limits={"max_share": {"flagged": 0.1}}
    )
    assert (flagged.predict(X) == names[1]).mean() == pytest.approx(0.1, abs=0.01)
    spending = fit_policy("risk", X, BAD, scoring=table(*names, spend={names[1]: 5}))
    assert (spending.decide(X, budget=30)["decision"] == names[1]).sum() == 30


def test_a_key_that_lacks_its_space_is_refused():
    with pytest.raises(InputError, match="Put a space after the colon"):
        fit_policy("risk", X, BAD, scoring=table(), limits=yaml.safe_load("max_share: {check:0.1}"))
    with pytest.raises(InputError, match="Did you mean 'check'"):
        fit_policy("risk", X, BAD, scoring=table(), limits={"max_share": {"chek": None}})
    with pytest.raises(InputError, match="'sell:50' has no payoff"):
        PayoffTable(yaml.safe_load("{keep: 80 - outcome, sell:50}"))


def test_a_spend_that_is_added_to_the_payoff_is_refused(coupons):
    wrong = {"pay": {0: 0, 1: "-amount"}, "check": {0: 5, 1: 5}}
    with pytest.raises(InputError, match="'check' earns exactly its `spend` more than 'pay'"):
        fit_policy("risk", X, BAD, scoring=PayoffTable(wrong, {"check": 5}))
    half = {"none": {0: 0, 1: "value"}, "coupon": {0: -2, 1: "value + 2"}}
    with pytest.raises(InputError, match="wrong sign"):
        coupons.policy_.reprice(PayoffTable(half, {"coupon": 2}))
    orders = QuantityPayoff("5 * min(quantity, outcome) + quantity", high=9, spend="quantity")
    with pytest.raises(InputError, match="wrong sign"):
        fit_policy("amount", X, SOLD, scoring=orders)
    bet = PayoffTable({"wait": {}, "bet": {0: "amount", 1: "-amount"}}, {"bet": "amount"})
    assert "bet" in fit_policy("risk", X, BAD, scoring=bet).predict(X)


@pytest.mark.parametrize("odd", [-1, -12, 2.5])
def test_one_odd_sale_leaves_orders_whole_and_not_negative(odd):
    costs = Newsvendor("amount - 21", 5, spend="5 * quantity")
    policy = fit_policy("amount", X, np.append(odd, SOLD[1:]), scoring=costs)
    lines = policy.decide(X, interval=0.9999)
    assert lines["decision"].min() == lines["lower"].min() == 0
    assert not (lines["decision"] % 1).any()
    within = policy.decide(X, budget={"spend": 400})["decision"]
    assert within.min() == 0
    assert 5 * within.sum() <= 400 + 1e-6


def test_outcomes_of_both_signs_need_a_declared_low():
    with pytest.raises(InputError, match="Say in `low`"):
        fit_policy("amount", X, SOLD - 4, scoring=Newsvendor(1, 1))
    for low, least in ((0, 0), (-1, -1), (-math.inf, -2)):
        policy = fit_policy("amount", X, SOLD - 4, scoring=Newsvendor(1, 1, low=low))
        assert policy.predict(X).min() == least
