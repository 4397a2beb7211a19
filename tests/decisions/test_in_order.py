"""A budget that is used in order gives what deciding one row after another would."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from bottomline import Newsvendor, PayoffTable, Rule, fit_policy
from bottomline.policy.deciding import DecideOptions
from bottomline.policy.policy import allocation_of, decider_of, prediction_of

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain", "ignore:The budget is exceeded")

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"score": RNG.random(600), "amount": RNG.integers(5, 90, 600), "team": [1, 2] * 300}
)
TABLE = {"pass": {0: 0, 1: "-amount"}, "call": {0: -3, 1: "-amount / 2"}, "stop": {0: -9, 1: -9}}


@cache
def policy_of(is_quantity):
    rng = np.random.default_rng(1)
    if is_quantity:
        return fit_policy("score", X, rng.poisson(9 * X["score"]), scoring=Newsvendor(3, 1, step=1))
    payoffs = PayoffTable(TABLE, spend={"call": 1, "stop": "amount / 10"})
    rules = [Rule("large", when="amount > 85", action="stop")]
    return fit_policy("score", X, 1 * (rng.random(600) < X["score"]), scoring=payoffs, rules=rules)


@pytest.mark.parametrize(
    "budget", [{"stop": 4}, {"stop": 3, "call": 5}, {"spend": 37}, {"quantity": 41}]
)
def test_each_row_gets_what_it_would_alone_out_of_what_is_left(budget):
    policy, rows = policy_of("quantity" in budget), X[:60]
    left, expected = {team: dict(budget) for team in (1, 2)}, []
    for place, row in rows.iterrows():
        own = left[row["team"]]
        expected.append(
            action := policy.decide(rows[place : place + 1], budget=own)["decision"].item()
        )
        spend = {"call": 1, "stop": row["amount"] / 10}.get(action, 0)
        for name in own:
            own[name] = max(
                own[name] - {"spend": spend, "quantity": action}.get(name, action == name), 0
            )
    decider, options = (
        decider_of(policy),
        DecideOptions(allocation_of(policy, budget, "team", in_order=True)),
    )
    batch = decider.batch(prediction_of(policy, rows), options, rows, None, None)
    actions = decider.decide(batch, decider.with_chosen(batch, options)).actions
    assert policy.problem.space.decode(actions).tolist() == expected
    assert expected != policy.decide(rows, budget=budget, per="team")["decision"].tolist()
