"""An experiment's ledger and report, against sums by hand and against the truth."""

import numpy as np
import pandas as pd
import pytest

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
TABLE = PayoffTable({"none": {0: 0, 1: 10}, "coupon": {0: -1.5, 1: 8.5}})


def by_hand(row, action, weight):
    """Return the augmented inverse-probability estimate of what an action earns on one row."""
    gets = action == "coupon"
    predicted = (row.probability_if_none + gets * row.effect_coupon) * row.value - 1.5 * gets
    if row.arm != action:
        return weight * predicted
    return weight * (predicted + (row.bought * row.value - 1.5 * gets - predicted) / row.chance)


def test_the_ledger_holds_doubly_robust_payoffs_and_the_report_sums_it(coupons, experiment_maker):
    X, y, _ = experiment_maker(800, 1, confounding=1)
    weights = np.random.default_rng(0).uniform(1, 3, 800)
    report = evaluate(coupons, X, y, weights, propensity="chance", baseline="value > 10")
    rows = [*X.assign(bought=y).join(coupons.policy_.decide(X)).itertuples()]
    own = {
        action: np.array([by_hand(row, action, w) for row, w in zip(rows, weights, strict=True)])
        for action in ("none", "coupon")
    }
    for action, payoffs in own.items():
        assert report.ledger[f"payoff_if_{action}"].tolist() == pytest.approx(payoffs)
    earned = np.where(coupons.predict(X) == "coupon", own["coupon"], own["none"]).sum()
    today = np.where(X["value"] > 10, own["coupon"], own["none"]).sum()
    figures = report.figures
    assert figures["payoff"] == pytest.approx(earned)
    assert figures["score"] == pytest.approx(earned / weights.sum())
    assert figures["gain"] == pytest.approx(earned - max(map(sum, own.values())))
    assert figures["today"]["gain"] == pytest.approx(earned - today)
    really = weights @ (y * X["value"] - 1.5 * (X["arm"] == "coupon"))
    assert figures["experiment"]["as_assigned"]["payoff"] == pytest.approx(really)
    worth, cost = sorted(figures["sensitivity"]["costs"], key=lambda one: one["term"], reverse=True)
    extra = 1.5 * weights @ ((coupons.predict(X) == "coupon") * 1 - (X["value"] > 10))
    assert cost["gain"][-1] == pytest.approx(earned - today - 0.5 * extra)
    assert worth["gain"][-1] == pytest.approx(1.5 * (earned - today + extra) - extra)


@pytest.mark.parametrize("confounding", [0, 1])
def test_the_interval_holds_the_true_gain(confounding, tune, experiment_maker, only_sections):
    only_sections("experiment")
    X, y, _ = experiment_maker(3000, 0, confounding)
    search = tune(scoring=TABLE, treatment="arm", ignore=["chance"]).fit(X, y)
    X, _, means = experiment_maker(30_000, 1, confounding)
    payoffs = 10 * means - [0, 1.5]
    truth = (
        payoffs[np.arange(30_000), (search.predict(X) == "coupon") * 1].mean()
        - payoffs[:, 0].mean()
    )
    found = [
        evaluate(
            search.policy_, *experiment_maker(1500, seed, confounding)[:2], baseline="0"
        ).figures
        for seed in range(2, 22)
    ]
    bounds = np.array([one["today"]["gain_interval"] for one in found]) / 1500
    assert ((bounds[:, 0] < truth) & (truth < bounds[:, 1])).sum() >= 17
    assert np.mean([one["today"]["gain_per_row"] for one in found]) == pytest.approx(
        truth, rel=0.12
    )
    designs = [one["experiment"]["design"] for one in found]
    assert designs.count("estimated" if confounding else "constant") >= 19


def test_rows_that_were_assigned_otherwise_get_their_own_propensities(coupons, experiment_maker):
    X, y, means = experiment_maker(12_000, 1, confounding=1.5)
    report = evaluate(coupons.policy_, X, y)
    figures = report.figures["experiment"]
    assert figures["arms"][1]["effect"]["measured"] == pytest.approx(
        np.diff(means).mean(), abs=0.04
    )
    interest = figures["balance"][0]
    assert interest["column"] == "interest"
    assert interest["before"] > 0.8 > 0.15 > interest["after"]
    assert "were not assigned at random" in str(report)
    assert "differ most in 'interest'" in str(report)


def test_an_action_that_some_rows_never_got_is_not_chosen_or_claimed(tune, experiment_maker):
    def draw(seed):
        X, y, _ = experiment_maker(6000, seed)
        kept = (X["channel"] != "shop") | (X["arm"] == "none")
        return X[kept].drop(columns="chance"), y[kept]

    search = tune(scoring=TABLE, treatment="arm").fit(*draw(0))
    X, y = draw(1)
    in_shop, policy = X["channel"] == "shop", search.policy_
    free = policy.reprice(PayoffTable({"none": {0: 0, 1: 10}, "coupon": {0: 50, 1: 60}}))
    lines = free.decide(X)
    assert set(lines["decision"][in_shop]) == {"none"}
    assert (lines["decision"][~in_shop] == "coupon").mean() > 0.98
    assert lines["effect_coupon"][in_shop].isna().all()
    for options in ({"budget": {"coupon": len(X)}}, {"explore": 0.5}):
        assert set(free.decide(X, **options)["decision"][in_shop]) == {"none"}
    limits = {"max_share": {"coupon": 0.2}}
    capped = free.reprice(limits=limits, out_of_fold=search.out_of_fold_).predict(X)
    assert set(capped[in_shop]) == {"none"}
    assert (capped == "coupon").mean() == pytest.approx(0.2, abs=0.05)
    report = evaluate(policy, X, y, baseline="1")
    assert (report.ledger["payoff"] == report.ledger["payoff_today"])[in_shop].all()
    assert "could not have got 'coupon'" in str(report)


def test_groups_that_were_assigned_whole_widen_the_interval(tune):
    def draw(seed):
        rng, shop = np.random.default_rng(seed), np.arange(3000) // 50
        arm = np.where(rng.permutation(60) % 2, "coupon", "none")[shop]
        X = pd.DataFrame(
            {"shop": shop + 100 * seed, "size": rng.random(60)[shop], "x": rng.normal(size=3000)}
        )
        y = (arm == "coupon") * X["x"] + 2 * rng.normal(size=60)[shop] + rng.normal(size=3000)
        return X.assign(arm=arm), y

    search = tune(scoring=PayoffTable({"none": "outcome", "coupon": "outcome"}), treatment="arm")
    X, y = draw(0)
    with pytest.raises(InputError, match="name it in `groups`"):
        search.fit(X.drop(columns="size").assign(shop=X["shop"].map("s{}".format)), y)
    figures = evaluate(search.fit(X, y, groups=X["shop"]), *draw(1)).figures
    assert (figures["groups"], figures["experiment"]["design"]) == (60, "constant")
    assert np.ptp(figures["experiment"]["arms"][1]["effect"]["interval"]) > 1.5  # By rows, 0.35.


def test_an_unproven_gain_says_how_many_rows_would_prove_it(
    coupons, experiment_maker, only_sections
):
    small = evaluate(coupons.policy_, *experiment_maker(120, 3)[:2])
    needed = small.figures["experiment"]["rows_needed"]
    assert f"It would take about {needed:,} test rows" in str(small)
    only_sections()
    larger = (experiment_maker(needed, seed)[:2] for seed in range(4, 14))
    assert sum(evaluate(coupons.policy_, *rows).figures["gain_is_clear"] for rows in larger) >= 5
    assert needed < 3000


def test_a_response_model_can_be_the_baseline_but_the_treatment_cannot(
    coupons, tune, experiment_maker
):
    X, y, _ = experiment_maker(2000, 1)
    response = tune(scoring=CostBenefitMatrix(1, 0, -1, 0), ignore=["arm", "chance"]).fit(X, y)
    X, y, _ = experiment_maker(4000, 2)
    report = evaluate(coupons, X, y, baseline=response)
    assert (report.ledger["decision_today"] == "coupon").tolist() == (
        response.predict(X) == 1
    ).tolist()
    assert report.figures["today"]["gain_is_clear"]
    with pytest.raises(InputError, match="about the action that a row got"):
        evaluate(coupons, X, y, baseline="arm")
    with pytest.raises(InputError, match="`treatment` needs the column 'arm'"):
        evaluate(coupons, X.drop(columns="arm"), y)


def test_the_page_has_the_band_the_deciles_the_spend_and_the_balance(
    coupons, experiment_maker, show
):
    X, y, _ = experiment_maker(6000, 1)
    report = evaluate(coupons, X, y, currency="$")
    figures = report.figures
    deciles = pd.DataFrame(figures["experiment"]["arms"][1]["deciles"])
    assert len(deciles) == 10
    assert deciles["predicted"].corr(deciles["measured"]) > 0.85
    curve = figures["gain_curve"]
    assert all(
        low - 1e-6 <= gain <= high + 1e-6
        for gain, (low, high) in zip(curve["gain"], curve["intervals"], strict=True)
    )
    assert figures["spend_curve"]["points"][-1] == figures["spend_curve"]["policy"]
    page = show(report.html)
    assert page.locator("g.band polyline").count() == 3
    text = page.inner_text("body")
    assert all(words in text for words in ("Are the arms alike?", "The effect of 'coupon'"))
    assert not any(words in text for words in ("ROC", "flagged", "None", "nan"))


def test_a_policy_that_equals_the_best_constant_action_is_said_to_earn_the_same(
    coupons, experiment_maker
):
    X, y, _ = experiment_maker(150, 3)
    never = X[coupons.predict(X) == "none"][:40]
    report = evaluate(coupons.policy_, never, y[never.index])
    assert report.figures["gain_interval"][0] < report.figures["gain"] == 0
    assert "always choosing 'none', which earns the same on every row" in str(report)
