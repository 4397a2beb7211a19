"""Random actions show what a policy gains, and make a table to train the next one on."""

import numpy as np
import pytest

from bottomline import PayoffTable, fit_policy
from bottomline.deploy.experiments import experiment_rows


@pytest.fixture
def customers(production, experiment_maker):
    """Make new rows, and each one's probability of buying under each action."""
    production.target = "bought"

    def make(size, seed=1):
        X, y, means = experiment_maker(size, seed)
        rows = X.drop(columns=["arm", "chance"]).assign(bought=y, key=range(size))
        return rows.reset_index(drop=True), means

    return make


def bought(chances):
    return 1 * (np.random.default_rng(0).random(len(chances)) < chances)


def test_the_gain_over_each_action_is_doubly_robust_and_covers_the_truth(
    production, coupons, customers
):
    rows, means = customers(20_000)
    lines = production.score(coupons.policy_, rows, explore=0.3)
    got = (lines["decision"] == "coupon").to_numpy()
    rows["bought"] = bought(np.where(got, means[:, 1], means[:, 0]))
    summary = production.monitor(rows.assign(arm=lines["decision"]), "arm", treatment="arm")
    earned = rows["bought"] * rows["value"] - 1.5 * got
    assert summary["total"]["payoff"] == pytest.approx(earned.sum())
    assert summary["retraining"]["state"] == "not_yet"

    def estimate(action, expected):
        weight = (lines["decision"] == action) / lines[f"propensity_{action}"]
        return expected + weight * (earned - expected)

    without = lines["probability_if_none"] * rows["value"]
    with_coupon = without + lines["effect_coupon"] * rows["value"] - 1.5
    estimated = estimate("coupon", with_coupon) - estimate("none", without)
    true, preferred = np.diff(means)[:, 0] * rows["value"] - 1.5, lines["propensity_coupon"] > 0.5
    effect = summary["policies"][0]["effect"]
    assert (effect["rows"], effect["explored"]) == (20_000, lines["explored"].sum())
    for one, sign in zip(effect["over"], [1 * preferred, -1 * ~preferred], strict=True):
        assert one["gain"] == pytest.approx(sign @ estimated)
        assert 0 < one["gain_interval"][0] < sign @ true < one["gain_interval"][1]
    assert "The gain over always choosing 'none'" in production.sentences(summary)


def test_exploring_breaks_no_cap(production, coupons, customers):
    rows, means = customers(8000)
    capped = coupons.policy_.reprice(limits={"max_share": 0.1}, out_of_fold=coupons.out_of_fold_)
    lines = production.score(capped, rows, explore=0.3)
    got = (lines["decision"] == "coupon").to_numpy()
    summary = production.monitor(rows.assign(bought=bought(np.where(got, *means.T[::-1]))))
    (cap,) = summary["policies"][0]["limits"]
    assert cap["share"] == pytest.approx(got[~lines["explored"]].mean())
    assert summary["retraining"]["state"] == "not_yet"


def test_a_proven_loss_against_the_control_is_a_reason_to_retrain(production, coupons, customers):
    rows, means = customers(20_000)
    production.score(coupons.policy_, rows, explore=0.5)
    summary = production.monitor(rows.assign(bought=bought(means[:, 0])))
    (loss,) = (one for one in summary["retraining"]["findings"] if one["kind"] == "loss")
    assert loss["gain"] == summary["policies"][0]["effect"]["over"][0]["gain"] < 0
    assert "less than always choosing" in production.page(summary)


def test_a_response_policy_can_run_the_first_experiment(production, customers):
    (past, _), (new, _) = customers(3000, 0), customers(500)
    assumed = PayoffTable({"none": {0: 0, 1: 0}, "coupon": {0: -1.5, 1: "0.4 * value - 1.5"}})
    X, y = past.drop(columns="bought"), past["bought"]
    policy = fit_policy("interest", X, y, scoring=assumed, id="key")
    lines = production.score(policy, new, explore=1, trained_on={"interest", "channel"})
    table = experiment_rows(production.join(new[:400]).runs, "bought", None, ["note"])
    drawn = {"decision", "propensity_none", "propensity_coupon"}
    assert {*table} == {"key", "interest", "channel", "bought", "note", *drawn}
    for name in ("interest", "channel", "bought"):
        assert table[name].tolist() == new[name][:400].tolist()
    assert table["decision"].tolist() == lines["decision"][:400].tolist()
    assert {*table["propensity_none"]} == {0.5}
