"""Searches on experiments whose true effects are known."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from bottomline import CostBenefitMatrix, InputError, PayoffTable, evaluate, load_policy

pytestmark = pytest.mark.filterwarnings("ignore:No proven gain")
TABLE = {"none": {0: 0, 1: 10}, "coupon": {0: -1.5, 1: 8.5}}
THREE = ("none", "coupon", "call")


@pytest.fixture
def search(tune):
    def make(table=TABLE, **options):
        usual = {"scoring": PayoffTable(table), "treatment": "arm", "ignore": ["chance"]}
        return tune(**usual | options)

    return make


def share_of_best_gain(actions, payoffs):
    constant = payoffs.mean(axis=0).max()
    own = payoffs[np.arange(len(payoffs)), actions].mean()
    return (own - constant) / (payoffs.max(axis=1).mean() - constant)


def test_the_coupon_goes_to_those_it_works_on_and_not_to_the_likeliest(coupons, experiment_maker):
    X, _, means = experiment_maker(4000, 1)
    lines = coupons.policy_.decide(X.drop(columns=["arm", "chance"]))
    assert [*lines] == ["probability_if_none", "effect_coupon", "decision", "expected_payoff"]
    assert np.abs(lines["effect_coupon"] - (means[:, 1] - means[:, 0])).mean() < 0.06
    assert np.abs(lines["probability_if_none"] - means[:, 0]).mean() < 0.06
    gets = lines["decision"] == "coupon"
    assert share_of_best_gain(gets * 1, means * X[["value"]].to_numpy() - [0, 1.5]) > 0.85
    by_hand = (lines["probability_if_none"] + gets * lines["effect_coupon"]) * X[
        "value"
    ] - 1.5 * gets
    assert lines["expected_payoff"].tolist() == pytest.approx(by_hand.tolist())


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize(
    "model",
    [f"{kind}_{name}" for kind in ("s", "t", "dr") for name in ("lightgbm", "xgboost", "catboost")]
    + ["dr_extra_trees", "dr_ridge", "lift_lightgbm"],
)
def test_each_effect_model_learns_under_confounding_and_is_stored(
    model, numeric, search, experiment_maker, tmp_path
):
    X, y, means = experiment_maker(2500, 0, 0.5, THREE, numeric)
    table = {one: "outcome" if numeric else {0: 0, 1: 1} for one in THREE}
    settings = {} if model == "dr_ridge" else {"max_depth": 3, "n_estimators": 40}
    if model.startswith("dr_") and "boost" in model.replace("gbm", "boost"):
        settings["learning_rate"] = 0.05
    policy = (
        search(table, param_distributions={"model": model} | settings, n_iter=1, cv=2)
        .fit(X, y)
        .policy_
    )
    assert [*policy.blend.shares] == [model]
    lines, effects = policy.decide(X), means[:, 1:] - means[:, :1]
    predicted = lines[["effect_coupon", "effect_call"]]
    assert predicted.mean().tolist() == pytest.approx(effects.mean(axis=0), abs=0.08)
    if not model.startswith("lift"):
        assert min(predicted.corrwith(pd.DataFrame(effects, X.index, predicted.columns))) > 0.5
    policy.save(tmp_path)
    assert not [*tmp_path.glob("*.pickle")]
    assert load_policy(tmp_path).decide(X).equals(lines)
    assert policy.decide_one(X.iloc[7].to_dict()) == pytest.approx(
        lines.iloc[7].to_dict(), abs=0, nan_ok=True
    )


def test_one_relative_lift_is_found_where_it_is_true(search):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(8000), "arm": rng.choice([*TABLE], 8000)})
    y = rng.random(8000) < 0.4 * X["x"] * np.where(X["arm"] == "coupon", 2, 1)
    lift = search(ignore=None, param_distributions={"model": "lift_lightgbm"}, n_iter=1).fit(X, y)
    effects = lift.policy_.decide(pd.DataFrame({"x": [0.15, 0.5, 0.85]}))["effect_coupon"]
    assert effects.tolist() == pytest.approx([0.06, 0.2, 0.34], abs=0.06)


def test_effects_that_are_the_same_for_all_are_shrunk_to_their_average(search):
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(3000, 8)))
        .add_prefix("x")
        .assign(arm=rng.choice([*TABLE], 3000))
    )
    y = 0.5 * (X["arm"] == "coupon") + rng.normal(size=3000)
    table, deep = (
        {"none": "outcome", "coupon": "outcome - 0.1"},
        {"model": "dr_lightgbm", "n_estimators": 60},
    )
    found = search(table, ignore=None, param_distributions=deep, n_iter=1).fit(X, y)
    assert found.best_estimator_.outputs(found.policy_.prepare(X)).std() > 0.3
    effects = found.policy_.decide(X)["effect_coupon"]
    assert effects.mean() == pytest.approx(0.5, abs=0.08)
    assert effects.std() < 0.06


def test_three_classes_and_actions_that_are_spelled_like_labels(search, experiment_maker):
    X, y, means = experiment_maker(3000, 0)
    X, y = X.assign(arm=(X["arm"] == "coupon") * 1), y * np.where(X["value"] > 10, 2, 1)
    table = {0: {0: 0, 1: 10, 2: 10}, 1: {0: -1.5, 1: 8.5, 2: 8.5}}
    found = search(table, n_iter=5).fit(X, y)
    lines = found.policy_.decide(X)
    assert lines.filter(like="effect_").sum(axis=1).abs().max() < 1e-9
    assert share_of_best_gain(lines["decision"], 10 * means - [0, 1.5]) > 0.7
    flags = search({0: TABLE["none"], 1: TABLE["coupon"]}).fit(X, y > 0)
    assert [*flags.policy_.decide(X)][:2] == ["probability_if_0", "effect_1"]
    X, y, _ = experiment_maker(500, 1)
    assert "flag" not in str(evaluate(flags, X.assign(arm=(X["arm"] == "coupon") * 1), y > 0))


def test_a_payoff_that_is_not_linear_is_averaged_over_the_outcome(search, experiment_maker):
    X, y, means = experiment_maker(4000, 0, numeric=True)
    policy = search({"none": "outcome ** 2", "coupon": "outcome ** 2 - 9"}).fit(X, y).policy_
    expected = policy.decide(X)["expected_payoff"].mean()
    assert expected == pytest.approx((means[:, 0] ** 2).mean() + 0.3**2, rel=0.08)


def test_weights_give_the_effect_in_the_population(search, experiment_maker):
    X, y, means = experiment_maker(9000, 0)
    kept = ((y == 1) | (np.arange(9000) % 3 == 0)).to_numpy()
    policy = search().fit(X[kept], y[kept], np.where(y[kept] == 1, 1, 3)).policy_
    lines = policy.decide(X)
    assert lines["effect_coupon"].mean() == pytest.approx(np.diff(means).mean(), abs=0.03)
    assert lines["probability_if_none"].mean() == pytest.approx(means[:, 0].mean(), abs=0.03)


def test_a_share_that_grows_over_time_does_not_pass_a_trend_off_as_an_effect(search):
    def draw(start):
        rng, day = np.random.default_rng(start), np.arange(4000) // 40
        arm = np.where(rng.random(4000) < np.where(day < 50, 0.1, 0.6), "coupon", "none")
        X = pd.DataFrame({"day": start + day, "x": rng.normal(size=4000), "arm": arm})
        return X, 2.0 * (day >= 50) + rng.normal(size=4000)

    found = search({"none": "outcome", "coupon": "outcome - 0.3"}, ignore=None, time="day").fit(
        *draw(0)
    )
    figures = evaluate(found, *draw(100)).figures["experiment"]
    assert figures["design"] == "estimated"
    assert abs(figures["arms"][1]["effect"]["measured"]) < 0.2  # The arms' means differ by 1.1.


def test_workers_a_journal_and_repricing_change_nothing(search, experiment_maker, tmp_path):
    X, y, _ = experiment_maker(1500, 0, arms=THREE)
    table = TABLE | {"call": {0: -2, 1: 8}}
    limits, search = {"max_share": {"call": 0.1}}, partial(search, cv=2)
    plain = search(table, n_iter=5).fit(X, y)
    search(table, n_iter=3, journal=tmp_path).fit(X, y)
    resumed = search(table, n_iter=5, journal=tmp_path, n_jobs=2).fit(X, y)
    assert resumed.policy_.decide(X).equals(plain.policy_.decide(X))
    repriced = plain.policy_.reprice(limits=limits, out_of_fold=plain.out_of_fold_)
    assert repriced.decide(X).equals(
        search(table, n_iter=5, limits=limits).fit(X, y).policy_.decide(X)
    )
    backwards = PayoffTable(dict(reversed(table.items())))
    assert plain.policy_.reprice(backwards).decide(X).equals(plain.policy_.decide(X))
    with pytest.raises(InputError, match="the experiment had 'none', 'coupon', 'call'"):
        plain.policy_.reprice(PayoffTable(TABLE))


def changed(**columns):
    return lambda X: X.assign(**columns)


def rarely(X):
    return np.arange(len(X)) % 12 == 0


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (changed(arm="none"), {}, "'coupon' has no rows in 'arm'"),
        (changed(arm=lambda X: X["arm"].mask(rarely(X), "gift")), {}, "'arm' holds 'gift' in row"),
        (changed(arm=lambda X: X["arm"].mask(rarely(X))), {}, "'arm' is empty in row"),
        (changed(chance=lambda X: 0.5 * ~rarely(X)), {"propensity": "chance"}, "is 0 in row"),
        (changed(chance=50), {"propensity": "chance"}, "50% is 0.5"),
        (changed(chance=0.8), {"propensity": "chance"}, "each row's own action"),
        (changed(chance=0.2), {"propensity": "chance"}, "each row's own action"),
        (changed(), {"propensity": {"none": 1, "coupon": 0}}, "propensity of 'none' is 1"),
        (changed(), {"propensity": {"coupon": 0}}, "propensity of 'coupon' is 0"),
        (changed(), {"propensity": {"none": 0.5, "coupon": 0.4}}, "add up to 0.9"),
        (changed(), {"propensity": {"coupon": 0.1}}, "the propensities imply 90.0%"),
        (changed(), {"propensity": {"cupon": 0.5}}, "Did you mean 'coupon'"),
        (changed(), {"propensity": 0.5}, "Give a column's name, or the shares"),
        (changed(variant=lambda X: X["arm"].str.upper()), {}, "'variant' gives away which action"),
        (changed(opened=lambda X: (X["arm"] != "none") & rarely(X)), {}, "'opened' gives away"),
        (changed(paid=lambda X: X["value"] + 20 * (X["arm"] == "none")), {}, "'paid' gives away"),
        (
            changed(visits=lambda X: X["value"] + 5 * (X["arm"] == "none")),
            {"propensity": {"coupon": 0.5}},
            "the action depends on 'visits'",
        ),
        (changed(), {"treatment": "arn"}, "`treatment` needs the column 'arn'"),
        (changed(), {"treatment": None, "propensity": "chance"}, "column in `treatment`"),
        (changed(), {"scoring": CostBenefitMatrix(1, 0, -1, 0)}, "Give a PayoffTable"),
        (changed(), {"estimator": LogisticRegression()}, "Only built-in `models`"),
        (changed(), {"limits": {"min_recall": 0.5}}, "has no `min_recall`"),
        (changed(), {"decision": "threshold"}, "expected payoffs decide"),
        (
            changed(),
            {
                "scoring": PayoffTable({"none": {0: 0, 1: "value"}, "coupon": {}}),
                "known_after": ["value"],
            },
            "Make the amount the target",
        ),
    ],
)
def test_bad_input_is_named(change, options, message, search, experiment_maker):
    X, y, _ = experiment_maker(1500, 0)
    with pytest.raises(InputError, match=message):
        search(**options).fit(change(X), y)


@pytest.fixture
def shoppers():
    """A coupon brings more visits, and a fifth of all visits end in a purchase."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"arm": rng.choice([*TABLE], 6000), "age": rng.integers(18, 80, 6000)})
    X = X.assign(chance=0.5, visit=rng.random(6000) < 0.2 + 0.1 * (X["arm"] == "coupon"))
    return X, 1 * (X["visit"] & (rng.random(6000) < 0.2))


def test_a_step_between_the_action_and_the_outcome_is_refused(search, shoppers):
    X, y = shoppers
    amounts = {"none": "outcome", "coupon": "outcome - 1"}
    for table, outcomes in ((TABLE, y), (amounts, y * (5 + X.index % 37))):
        with pytest.raises(InputError, match="'visit' differs between the actions"):
            search(table).fit(X, outcomes)
    search(n_iter=1, confirmed=["visit"]).fit(X, y)
    search(n_iter=1).fit(X.assign(arm=np.roll(X["arm"], 1)), y)  # As if known before the action.


def test_an_amount_that_follows_the_outcome_gets_advice_that_an_experiment_can_take(
    search, shoppers
):
    X, y = shoppers
    table = {"none": {0: 0, 1: "paid"}, "coupon": {0: -1, 1: "paid - 1"}}
    with pytest.raises(InputError, match=r"'paid' is 0 in every row.*Make the amount the target"):
        search(table).fit(X.assign(paid=y * (5 + X.index % 37)), y)


def test_a_policys_own_output_is_no_feature(search, coupons, experiment_maker):
    X, y, _ = experiment_maker(3000, 1)
    X = X.drop(columns="arm").join(coupons.policy_.decide(X, explore=0.5, random_state=0))
    written = ["effect_coupon", "expected_payoff", "explored", "probability_if_none"]
    with pytest.raises(InputError, match="the action depends on 'expected_payoff'"):
        search(treatment="decision").fit(X, y)
    search(treatment="decision", ignore=["chance", *written], n_iter=1).fit(X, y)


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("seed", range(4))
def test_a_cap_holds_on_new_rows_although_the_effects_are_mostly_noise(
    seed, experiment_maker, tune, coupons
):
    X, y, _ = experiment_maker(3000, seed)
    options = {"treatment": "arm", "limits": {"max_share": 0.2}, "ignore": ["chance"]}
    search = tune(scoring=coupons.scoring, **options).fit(X.drop(columns="thrift"), y)
    assert (search.predict(experiment_maker(20_000, 9)[0]) == "coupon").mean() < 0.22


def test_an_action_called_no_is_the_control_also_as_yaml_reads_and_sorts_it(experiment_maker, tune):
    X, y, _ = experiment_maker(2000, 0, arms=("No", "Yes"))
    table = PayoffTable({True: {0: -1, 1: 9}, False: {0: 0, 1: 10}})
    search = tune(scoring=table, treatment="arm", ignore=["chance"]).fit(X, y)
    assert [*search.policy_.reprice(table).decide(X)][:2] == ["probability_if_No", "effect_Yes"]
    for objective in (search.policy_.objective, search.policy_.reprice(table).objective):
        assert objective.table == {"No": {0: 0, 1: 10}, "Yes": {0: -1, 1: 9}}


def test_a_word_inside_an_action_s_name_changes_no_decision(experiment_maker, tune):
    def decided(first, second):
        X, y, _ = experiment_maker(1500, 0, arms=(first, second))
        table = PayoffTable({first: {0: 0, 1: 10}, second: {0: 0, 1: 10}})
        options = {"treatment": "arm", "ignore": ["chance"], "limits": {"max_share": 0.1}}
        lines = tune(scoring=table, n_iter=1, **options).fit(X, y).policy_.decide(X)
        return (lines["decision"] == second).tolist(), lines[f"effect_{second}"].tolist()

    plain = decided("standard", "trial")
    assert 0.05 < np.mean(plain[0]) <= 0.1
    for names in (("usual", "price control"), ("fee", "No fee"), ("old", "baseline plus")):
        assert decided(*names) == plain


def test_a_cap_never_falls_on_the_free_action(experiment_maker, tune):
    X, y, _ = experiment_maker(2000, 0, arms=("Standard", "No fee"))
    table = {"Standard": {0: 0, 1: "value"}, "No fee": {0: -1, 1: "value - 1"}}
    options = {"treatment": "arm", "ignore": ["chance"], "limits": {"max_share": 0.1}}
    search = tune(scoring=PayoffTable(table), **options).fit(X, y)
    assert 0 < (search.predict(X) == "No fee").mean() <= 0.1
    assert (search.policy_.decide(X, budget=50)["decision"] == "No fee").sum() == 50
    search.set_params(scoring=PayoffTable(dict(reversed(table.items()))))
    with pytest.raises(InputError, match=r"'Standard' costs less.*leave 'No fee' free"):
        search.fit(X, y)
    search.set_params(limits=None).fit(X, y)
    with pytest.raises(InputError, match=r"The budget names no action.*leave 'No fee' free"):
        search.policy_.decide(X, budget=50)
    assert (search.policy_.decide(X, budget={"No fee": 50})["decision"] == "No fee").sum() == 50


@pytest.mark.parametrize("numeric", [False, True])
def test_a_waived_fee_is_never_left_free(experiment_maker, tune, numeric):
    X, y, _ = experiment_maker(2000, 0, arms=("usual", "none"), numeric=numeric)
    payoffs = ["10 * outcome", "9 * outcome"] if numeric else [{0: 0, 1: 10}, {0: 0, 1: 9}]
    table = dict(zip(("usual", "none"), payoffs, strict=True))
    search = tune(scoring=PayoffTable(table), treatment="arm", ignore=["chance"]).fit(X, y.abs())
    assert (search.policy_.decide(X, budget={"none": 50})["decision"] == "none").sum() == 50
    with pytest.raises(InputError, match="The budget names no action"):
        search.policy_.decide(X, budget=50)
    with pytest.raises(InputError, match=r"`max_share` (names no action|must name one)"):
        search.set_params(limits={"max_share": 0.1}).fit(X, y.abs())


def test_what_would_give_a_false_gain_is_refused(experiment_maker, tune, coupons):
    X, y, _ = experiment_maker(2000, 0)
    X = X.assign(spent=y * (np.arange(2000) % 20 == 0) * X["value"]).drop(columns="chance")
    by_spend = PayoffTable({"none": {0: 0, 1: "spent"}, "coupon": {0: -1, 1: "spent - 1"}})
    for options, message in (
        ({"scoring": by_spend, "ignore": ["spent"]}, "'spent' differs.*Make the amount the target"),
        ({}, "'spent' differs.*`known_after`"),
        ({"treatment": None}, "'arm' holds the actions' names"),
    ):
        with pytest.raises(InputError, match=message):
            tune(**{"scoring": coupons.scoring, "treatment": "arm"} | options).fit(X, y)
    X, y, _ = experiment_maker(500, 1)
    with pytest.raises(InputError, match="No test row has 'coupon'"):
        evaluate(coupons, X[X["arm"] == "none"], y[X["arm"] == "none"])
    assert (evaluate(coupons, X, y, baseline="coupon").ledger["decision_today"] == "coupon").all()
