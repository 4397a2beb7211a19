"""The objectives for a numeric outcome, and the search for the best quantity."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bottomline import InputError, Newsvendor, PayoffTable, QuantityPayoff
from bottomline.decisions.best_quantity import best_quantities
from bottomline.decisions.predictions.distributions import EqualScenarios
from bottomline.objectives.formula_parts import terms_of
from bottomline.objectives.formulas import Formula
from bottomline.objectives.registry import build_objective, describe_objective

SALES = "price * min(quantity, outcome) - cost * quantity"
# Each formula, with the same payoff written in NumPy.
PAYOFFS = {
    SALES: lambda q, y, p, c: p * np.minimum(q, y) - c * q,
    f"{SALES} - 90 * (quantity > 0)": lambda q, y, p, c: (
        p * np.minimum(q, y) - c * q - 90 * (q > 0)
    ),
    f"{SALES} + 0.4 * cost * quantity * (quantity >= 77)": lambda q, y, p, c: (
        p * np.minimum(q, y) - c * q + 0.4 * c * q * (q >= 77)
    ),
    f"{SALES} - 25 * ceil(quantity / 12)": lambda q, y, p, c: (
        p * np.minimum(q, y) - c * q - 25 * np.ceil(q / 12)
    ),
    f"{SALES} - 3 * (quantity % 10)": lambda q, y, p, c: (
        p * np.minimum(q, y) - c * q - 3 * (q % 10)
    ),
    "-(quantity - outcome) ** 2 / price": lambda q, y, p, c: -((q - y) ** 2) / p,
}


def drawn(seed, rows=40):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"price": rng.uniform(4, 9, rows), "cost": rng.uniform(1, 4, rows)})
    values = np.sort(rng.gamma(4, rng.uniform(2, 25, rows), (48, rows)), axis=0)
    return frame.assign(shelf=rng.integers(30, 300, rows)), values


@pytest.mark.parametrize("formula", PAYOFFS)
@pytest.mark.parametrize(("step", "high"), [(1, "shelf"), (1, None), (5, "shelf"), (None, "shelf")])
def test_the_best_quantity_earns_what_trying_every_one_does(formula, step, high):
    frame, values = drawn(0)
    formulas = QuantityPayoff(formula, high=high, step=step).row_payoffs()
    ours = best_quantities(formulas, frame, EqualScenarios(values), {})

    def expected(quantities):
        columns = frame["price"].to_numpy(), frame["cost"].to_numpy()
        return PAYOFFS[formula](quantities, values, *columns).mean(axis=0)

    most = frame["shelf"].to_numpy() if high else np.inf
    every = np.array(
        [np.where(q <= most, expected(q), -np.inf) for q in np.arange(0, 400, step or 0.25)]
    )
    assert ((ours >= 0) & (ours <= most)).all()
    assert step is None or (ours % step == 0).all()
    assert expected(ours) == pytest.approx(np.maximum(every.max(axis=0), expected(ours)), abs=0.05)


def test_a_bid_just_beats_the_rival_that_it_pays_to_beat():
    bid = QuantityPayoff("(10 - quantity) * (quantity > outcome)", high=10, step=0.01).row_payoffs()
    rivals = EqualScenarios(np.array([[2.0], [2.5], [3.0], [9.5]]))
    assert best_quantities(bid, pd.DataFrame(index=[0]), rivals, {}).tolist() == [3.01]


@given(st.integers(0, 999), st.floats(0, 3))
def test_the_newsvendor_s_quantile_is_what_the_general_search_finds(seed, price):
    frame, values = drawn(seed, 8)
    objectives = [
        Newsvendor("price - cost", "cost", low=0, spend="cost * quantity"),
        QuantityPayoff(SALES, spend="quantity * cost + 0"),
    ]
    earned = []
    for objective in objectives:
        q = best_quantities(
            objective.row_payoffs(), frame, EqualScenarios(values), {"spend": price}
        )
        earned.append(
            PAYOFFS[SALES](
                q, values, frame["price"].to_numpy(), (1 + price) * frame["cost"].to_numpy()
            ).mean(axis=0)
        )
    assert earned[0] == pytest.approx(earned[1], abs=0.01)


@given(st.integers(0, 999), st.sampled_from([*PAYOFFS]))
def test_a_score_is_the_weighted_mean_of_the_formula_and_its_terms_add_up(seed, formula):
    frame, (y, q, weights, *_) = drawn(seed, 6)
    by_hand = PAYOFFS[formula](q, y, frame["price"], frame["cost"])
    score = QuantityPayoff(formula).score(y, q, frame, weights)
    assert score == pytest.approx(np.average(by_hand, weights=weights))
    terms = terms_of(Formula(formula, ["quantity", "outcome"]))
    assert sum(one.evaluate(frame, quantity=q, outcome=y) for one in terms) == pytest.approx(
        by_hand.to_numpy()
    )


def test_a_column_named_like_a_variable_goes_between_backticks():
    rows = pd.DataFrame({"quantity": [100], "unit cost": [2]})
    objective = QuantityPayoff("`quantity` - `unit cost` * abs(quantity - outcome)")
    assert objective.score([5], [8], rows) == 94


@pytest.mark.parametrize(
    "objective",
    [
        Newsvendor("price - cost", 2, high="shelf", step=0.5, spend="cost * quantity"),
        QuantityPayoff(SALES, low=None),
        PayoffTable({"keep": "price - outcome", "pass on": 3, "decline": {}}),
    ],
)
def test_an_objective_is_made_again_from_its_description(objective):
    described = describe_objective(objective)
    assert build_objective(described["type"], described["arguments"]) == objective


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Newsvendor(-3, 1), "`underage` is -3.*without a minus"),
        (lambda: Newsvendor(3, 0), "`overage` is 0"),
        (
            lambda: Newsvendor(3, 1, low=5, high=2),
            "`low` is 5 and `high` is 2, so the bounds cross",
        ),
        (lambda: Newsvendor(3, 1, low=1, high=5, step=6), "no multiple of 6"),
        (lambda: Newsvendor(3, 1, step=0), "`step` is 0"),
        (lambda: Newsvendor("2 * outcome", 1), "neither `quantity` nor `outcome`"),
        (lambda: Newsvendor(3, 1, spend="cost"), "`spend` is 'cost'.*cost \\* quantity"),
        (lambda: QuantityPayoff("5 * min(quantity, demand)"), "does not use `outcome`"),
        (lambda: QuantityPayoff("5 * min(order, outcome)"), "does not use `quantity`"),
        (lambda: PayoffTable({"keep": "premium - claim", "pass on": 1}), "uses `outcome`"),
        (lambda: PayoffTable({"keep": "1 - outcome", "pass on": {"a": 1}}), "one formula"),
    ],
)
def test_an_objective_that_cannot_be_meant_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()
