"""The report and monitoring count the same money for the same rows."""

import numpy as np
import pandas as pd
import pytest

from bottomline import Newsvendor, PayoffTable, evaluate

SEEDS = pytest.mark.parametrize("seed", range(3))


def score_in_parts(production, policy, rows, rng, **options):
    """Give rows ids and random weights, score them in a few runs, and return both tables."""
    rows = rows.assign(key=range(len(rows)), n=rng.choice([0, 0.5, 1, 3], len(rows)))
    parts = np.split(np.arange(len(rows)), np.sort(rng.choice(range(50, len(rows) - 50), 2, False)))
    lines = [production.score(policy, rows.iloc[at], weight="n", **options) for at in parts]
    return rows.reset_index(drop=True), pd.concat(lines, ignore_index=True)


def assert_same_money(production, policy, rows, rng):
    rows, _ = score_in_parts(production, policy, rows, rng)
    known = rows[rng.random(len(rows)) < 0.8]
    total = production.monitor(known.sample(frac=1, random_state=rng))["total"]
    X = known.drop(columns=[production.target, "n"])
    report = evaluate(policy, X, known[production.target], known["n"])
    assert production.table["decision"].tolist() == [*map(str, report.ledger["decision"])]
    for name in ("payoff", "expected_payoff"):
        assert production.table[name].to_numpy() == pytest.approx(report.ledger[name].to_numpy())
        assert total[name] == pytest.approx(report.figures[name])


@SEEDS
@pytest.mark.filterwarnings("ignore:No proven gain")
def test_for_classes(seed, production, train, month):
    rng = np.random.default_rng(seed)
    fee, review, share = rng.uniform([4, 1, 0.1], [10, 3, 0.3]).tolist()
    table = {
        "pass": {"ok": 0, "fraud": "-amount"},
        "review": {"ok": -review, "fraud": f"-{review} - {share} * amount"},
        "block": {"ok": -fee, "fraud": 0},
    }
    assert_same_money(production, train(scoring=PayoffTable(table)), month(2 + seed, 400), rng)


@SEEDS
@pytest.mark.parametrize("decides", ["quantity", "action"])
def test_for_numbers(decides, seed, production, orders, demand_maker):
    rng, production.target = np.random.default_rng(seed), "demand"
    factor = rng.uniform(0.7, 1.3)
    scoring = {
        "quantity": Newsvendor(f"{factor} * price", "cost"),
        "action": PayoffTable({"stock": f"min(outcome, 40) - {4 * factor} * price", "drop": 0}),
    }
    X, y, _ = demand_maker(300, 1 + seed)
    assert_same_money(production, orders.policy_.reprice(scoring[decides]), X.assign(demand=y), rng)


@SEEDS
def test_for_experiments(seed, production, coupons, experiment_maker):
    rng, production.target = np.random.default_rng(seed), "bought"
    X, y, means = experiment_maker(1000, 1 + seed)
    new, explore = X.drop(columns=["arm", "chance"]).assign(bought=y), rng.uniform(0.3, 0.9)
    rows, lines = score_in_parts(production, coupons.policy_, new, rng, explore=explore)
    chances = np.where(lines["decision"] == "coupon", means[:, 1], means[:, 0])
    rows["bought"] = 1 * (rng.random(len(rows)) < chances)
    summary = production.monitor(rows.sample(frac=1, random_state=rng))

    over = summary["policies"][0]["effect"]["over"][seed % 2]
    X = rows.drop(columns=["bought", "n"]).join(lines.filter(like="propensity_"))
    figures = evaluate(
        coupons.policy_,
        X.assign(arm=lines["decision"], constant=over["action"]),
        rows["bought"],
        rows["n"],
        baseline="constant",
        propensity={action: f"propensity_{action}" for action in ("none", "coupon")},
    ).figures
    as_assigned = figures["experiment"]["as_assigned"]
    assert summary["total"]["payoff"] == pytest.approx(as_assigned["payoff"])
    assert over["gain"] == pytest.approx(figures["today"]["gain"])
    assert over["gain_interval"] == pytest.approx(figures["today"]["gain_interval"])
