"""Random actions are stable, keep to rules, budgets and limits, and have true propensities."""

import numpy as np
import pandas as pd
import pytest

from bottomline import PayoffTable, Rule, fit_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")

TABLE = {"skip": {0: 0, 1: 0}, "mail": {0: -1, 1: 6}, "call": {0: -4, 1: 11}}
OFFERS = PayoffTable(TABLE, spend={"mail": 1, "call": "fee"})
LOANS = PayoffTable(
    {"approve": {0: 10, 1: -30}, "decline": {0: 0, 1: 0}}, hides_outcome=["decline"]
)
OPTED_OUT = Rule("opted out", when="fee > 4.5", forbid=["mail", "call"])


def customers(seed, size):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {"key": [f"{seed}-{row}" for row in range(size)], "score": rng.beta(1, 3, size)}
    )
    X = X.assign(fee=rng.uniform(1, 5, size), team=rng.integers(3, size=size))
    return X, pd.Series(1 * (rng.random(size) < X["score"]))


def policy_with(scoring=OFFERS, **options):
    return fit_policy("score", *customers(0, 6_000), scoring=scoring, **{"id": "key"} | options)


def spent(lines, X):
    return (lines["decision"] == "mail") + (lines["decision"] == "call") * X["fee"]


def assert_true_propensities(runs, actions):
    """An action's rate is its propensity, among rows of any propensity."""
    lines = pd.concat(runs)
    assert np.allclose(lines.filter(like="propensity_").sum(axis=1), 1)
    for action in actions:
        chances, got = lines[f"propensity_{action}"].to_numpy(), lines["decision"] == action
        assert not got[chances == 0].any()
        for rows in np.array_split(np.argsort(chances, kind="stable"), 12):
            spread = np.sqrt(chances[rows] @ (1 - chances[rows]))
            assert abs(got.iloc[rows].sum() - chances[rows].sum()) <= 4 * spread + 1e-6


@pytest.mark.parametrize("limits", [None, {"max_mean_spend": 0.5}])
@pytest.mark.parametrize("id", ["key", None])
def test_a_row_s_draw_depends_on_neither_the_order_nor_the_batch(id, limits):
    policy, (X, _) = policy_with(id=id, limits=limits), customers(1, 600)
    whole = policy.decide(X, explore=0.3)
    parts = [policy.decide(X[start::4][::-1], explore=0.3) for start in range(4)]
    assert pd.concat(parts).sort_index().equals(whole)
    later = policy.decide(X.assign(score=X["score"] / 2), explore=0.3)
    assert later["explored"].equals(whole["explored"]) == bool(id)


def test_an_id_is_drawn_alike_as_a_number_and_as_text_and_copies_without_one_are_not():
    policy, (X, _) = policy_with(), customers(1, 400)
    drawn = [
        policy.decide(X.assign(key=X.index.astype(kind)), explore=0.5)["explored"]
        for kind in (int, float, str)
    ]
    assert drawn[0].equals(drawn[1])
    assert drawn[0].equals(drawn[2])
    copies = X.drop(columns="key").iloc[[0] * 400]
    assert policy.decide(copies, explore=0.5)["explored"].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("budget", [{"call": 4}, {"mail": 9, "call": 3}, {"spend": 25}])
def test_random_actions_never_exceed_a_group_s_budget(budget):
    policy, (X, _) = policy_with(rules=[OPTED_OUT]), customers(1, 240)
    options = {"budget": budget, "per": "team", "explore": 0.4}
    runs = [policy.decide(X, random_state=seed, **options) for seed in range(60)]
    for lines in runs:
        for name, most in budget.items():
            used = spent(lines, X) if name == "spend" else lines["decision"] == name
            assert used.groupby(X["team"]).sum().max() <= most + 1e-9
        assert {*lines["decision"][X["fee"] > 4.5]} == {"skip"}
    assert_true_propensities(runs, TABLE)
    assert (pd.concat(runs)["propensity_call"] > 0).mean() > 0.3
    pd.testing.assert_frame_equal(policy.decide(X[::-1], **options).sort_index(), runs[0])
    assert runs[0]["explored"].equals(policy.decide(X, explore=0.4)["explored"])


@pytest.mark.parametrize(
    ("limits", "measure"),
    [
        (
            {"max_share": {"call": 0.05}},
            lambda lines, X, y: (lines["decision"] == "call").mean() / 0.05,
        ),
        ({"max_mean_spend": 0.4}, lambda lines, X, y: spent(lines, X).mean() / 0.4),
        (
            {"min_recall": {"flagged": 0.95}},
            lambda lines, X, y: (lines["decision"][y == 1] == "skip").mean() / 0.05,
        ),
    ],
)
def test_random_actions_use_no_more_of_a_limit_than_the_policy_does(limits, measure):
    policy, (X, y) = (
        policy_with(limits=limits, rules=[OPTED_OUT] * ("min_recall" not in limits)),
        customers(1, 60_000),
    )
    plain, lines = policy.decide(X), policy.decide(X, explore=0.4)
    assert (lines["decision"] != plain["decision"]).mean() > 0.03
    assert measure(lines, X, y) < max(measure(plain, X, y), 1) + 0.08
    assert_true_propensities([lines], TABLE)


@pytest.mark.parametrize(
    ("limits", "budget"), [(None, {"approve": 8_000}), ({"max_share": {"approve": 0.4}}, None)]
)
def test_a_lender_at_its_cap_declines_a_few_to_see_others_outcomes(limits, budget):
    policy, (X, _) = policy_with(LOANS, limits=limits), customers(1, 20_000)
    plain, lines = policy.decide(X, budget=budget), policy.decide(X, budget=budget, explore=0.05)
    was, now = (one["decision"] == "approve" for one in (plain, lines))
    assert now[~was].sum() == pytest.approx(0.05 * was.sum(), rel=0.25)
    assert was.sum() - 150 < now.sum() <= (8_000 if budget else was.sum() + 100)
    assert_true_propensities([lines], LOANS.table)
    roomy = policy_with(LOANS).decide(X, budget={"approve": 19_000}, explore=0.05)
    assert roomy.equals(policy_with(LOANS).decide(X, explore=0.05))


def test_an_action_with_a_prohibitive_payoff_is_never_explored():
    barred = {"skip": {0: 0, 1: 0}, "mail": {0: "-1 - 1e6 * team", 1: "6 - 1e6 * team"}}
    X, _ = customers(1, 500)
    lines = policy_with(PayoffTable(barred)).decide(X, explore=1)
    assert (lines["propensity_mail"] == np.where(X["team"], 0, 0.5)).all()
