"""Budgets for each group, against every combination of actions or a linear programme."""

import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

from bottomline import InputError, PayoffTable, Rule

ACTIONS = ["skip", "mail", "call"]
TABLE = {"skip": {0: 0, 1: 0}, "mail": {0: -1, 1: "m"}, "call": {0: -3, 1: "c"}}
SPENDS = PayoffTable(TABLE, spend={"mail": "stamp", "call": {1: "voucher"}})
RULES = [
    Rule("owed a call", when="kind == 0", action="call"),
    Rule("no phone", when="kind == 1", forbid="call"),
    Rule("must hear", when="kind == 2", forbid="skip"),
]


def customers(seed, teams, size):
    rng, rows = np.random.default_rng(seed), teams * size
    X = pd.DataFrame({"p": rng.uniform(0.05, 0.95, rows), "kind": rng.integers(12, size=rows)})
    X[["m", "c", "stamp", "voucher"]] = rng.uniform(1, [9, 15, 3, 9], (rows, 4))
    X["team"] = rng.permutation(np.arange(rows) % teams)
    return X.assign(staff=X["team"] % 4)


def by_hand(X, with_rules):
    """Return the expected payoffs and spends, by row and action."""
    p, none = X["p"].to_numpy(), np.zeros(len(X))
    values = np.column_stack([none, p * X["m"] - (1 - p), p * X["c"] - 3 * (1 - p)])
    for kind, actions in enumerate([[0, 1], [2], [0]] if with_rules else []):
        values[np.ix_(X["kind"] == kind, actions)] = -np.inf
    return values, np.column_stack([none, X["stamp"], p * X["voucher"]])


@pytest.fixture(scope="module")
def policies(policy_for):
    X = customers(0, 1, 200)
    y = 1 * (np.random.default_rng(0).random(200) < X["p"])
    return {with_rules: policy_for(SPENDS, X, y, rules=RULES * with_rules) for with_rules in (0, 1)}


@pytest.mark.parametrize("with_rules", [0, 1])
@pytest.mark.parametrize(
    "budget", [{"call": 2}, {"mail": 2, "call": 1}, {"mail": 1, "call": "staff"}, {"spend": 6}]
)
def test_each_group_gets_the_best_of_all_combinations(policies, budget, with_rules):
    X, every = customers(1, 150, 7), np.array([*itertools.product(range(3), repeat=7)])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        decided = policies[with_rules].decide(X, budget=budget, per="team")["decision"]
    ours, impossible = decided.map(ACTIONS.index).to_numpy(), 0
    for rows in X.groupby("team").indices.values():
        values, spends = by_hand(X.iloc[rows], with_rules)
        choices = np.vstack([ours[rows], every])
        earned, fits = values[range(7), choices].sum(axis=1), np.ones(len(choices), dtype=bool)
        for name, most in budget.items():
            used = spends[range(7), choices] if name == "spend" else choices == ACTIONS.index(name)
            fits &= used.sum(axis=1) <= (X["staff"][rows[0]] if most == "staff" else most)
        assert np.isfinite(earned[0])  # The rules hold, even where the budget cannot.
        if np.isfinite(best := earned[fits].max()):
            assert fits[0]
            assert earned[0] == pytest.approx(best)
        impossible += not np.isfinite(best)
    assert [f"in {impossible} of" in str(one.message) for one in caught] == [True] * bool(
        impossible
    )


@pytest.mark.parametrize("are_tied", [False, True])
def test_actions_that_compete_in_large_groups_earn_the_programme_s_optimum(policies, are_tied):
    X = customers(2, 6, 300)
    X = X.assign(p=X["p"].round(1), m=5, c=X["c"].round(-1) + 1) if are_tied else X
    lines = policies[0].decide(X, budget={"mail": 70, "call": 40}, per="team")
    for rows in X.groupby("team").indices.values():
        values = by_hand(X.iloc[rows], False)[0][:, 1:]
        uses = np.vstack([np.kron(np.eye(300), [1, 1]), np.tile(np.eye(2), 300)])
        best = -linprog(-values.ravel(), uses, [1] * 300 + [70, 40]).fun
        assert lines["expected_payoff"][rows].sum() == pytest.approx(best)
        assert lines["decision"][rows].value_counts()[["mail", "call"]].tolist() == [70, 40]


def test_a_large_group_s_spend_earns_the_integer_programme_s_optimum(policies):
    X = customers(3, 4, 400)
    lines = policies[0].decide(X, budget={"spend": "100 * (1 + team)"}, per="team")
    for team, rows in X.groupby("team").indices.items():
        values, spends = by_hand(X.iloc[rows], False)
        uses = np.vstack([np.kron(np.eye(400), [1, 1, 1]), spends.ravel()])
        most, exact = [1] * 400 + [100 * (1 + team)], {"mip_rel_gap": 0}
        best = -linprog(-values.ravel(), uses, most, integrality=1, options=exact).fun
        assert lines["expected_payoff"][rows].sum() == pytest.approx(best)
        spent = spends[range(400), lines["decision"][rows].map(ACTIONS.index)].sum()
        assert spent <= 100 * (1 + team) + 1e-9


@pytest.mark.parametrize("budget", [{"call": 3}, {"mail": 4, "call": 2}, {"spend": 9}])
def test_a_group_is_decided_as_if_it_were_alone(policies, budget):
    X = customers(4, 5, 30).assign(site=lambda X: np.where(X.index % 2, "north", "south"))
    alone = [policies[0].decide(own, budget=budget) for _, own in X.groupby(["team", "site"])]
    together = policies[0].decide(X, budget=budget, per=["team", "site"])
    assert together.equals(pd.concat(alone).sort_index())


@pytest.mark.parametrize("spell", [lambda times: times, lambda times: times.astype(str)])
def test_times_count_by_the_day_on_their_own_clock(policies, spell):
    X = customers(5, 1, 48).assign(p=0.9, c=50, m=1)
    times = pd.Series(pd.date_range("2026-03-01 00:30", periods=48, freq="h", tz="Asia/Tokyo"))
    lines = policies[0].decide(X.assign(at=spell(times)), budget={"call": 2}, per="at")
    assert np.flatnonzero(lines["decision"] == "call").tolist() == [0, 1, 24, 25]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"per": "teem"}, "`per` needs the column 'teem'.*'team'"),
        ({"team": [1, None] * 5}, {"per": "team"}, "'team' of `per` is empty"),
        ({}, {"budget": {"call": "stuff"}}, "The budget needs the column 'stuff'"),
        ({}, {"budget": {"call": "staff"}}, "in another of the same group.*`per`"),
        ({"staff": -1}, {"budget": {"call": "staff"}}, "empty or negative"),
        ({"team": 46_091.5}, {"per": "team"}, "holds fractions"),
        ({}, {"budget": None, "per": "team"}, "Give a `budget`"),
    ],
)
def test_a_budget_that_is_unclear_is_refused(policies, change, options, message):
    with pytest.raises(InputError, match=message):
        policies[0].decide(customers(6, 2, 5).assign(**change), **{"budget": {"call": 1}} | options)


def test_rows_that_a_budget_turns_away_do_not_lower_another_action_s_precision(policy_for):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"p": rng.random(4_000)})
    y = 1 * (rng.random(4_000) < X["p"])
    table = {"pass": {1: -100}, "review": {0: -3, 1: -13}, "block": {0: -30, 1: 0}}
    policy = policy_for(PayoffTable(table), X, y, limits={"min_precision": {"block": 0.8}})
    blocked = policy.decide(X, budget={"review": 10})["decision"] == "block"
    assert y[blocked].mean() >= 0.8
