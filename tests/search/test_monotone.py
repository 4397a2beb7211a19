"""Monotone constraints bind the whole policy, whatever it is made of."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from hyperopt import hp
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from bottomline import CostBenefitMatrix, InputError, Newsvendor, evaluate, fit_policy, load_policy


@pytest.fixture
def wavy():
    """The rate rises with `debt` overall, but with dips that a free model learns."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"my debt": rng.uniform(0, 10, 1200), "other": rng.normal(size=1200)})
    X = X.assign(shop=rng.choice(["a", "b", "c"], 1200), opened=pd.Timestamp("2020"))
    X["opened"] += pd.to_timedelta(rng.integers(0, 900, 1200), "D")
    chance = 0.15 + 0.05 * X["my debt"] + 0.15 * np.sin(3 * X["my debt"]) + 0.1 * (X["other"] > 0)
    return X, 1 * (rng.random(1200) < chance)


def steps(policy, X, name="my debt", label=1):
    """Return how each of some rows' probability changes along a fine grid."""
    grid = [X[:40].assign(**{name: value}) for value in np.linspace(-1, 11, 120)]
    probability = policy.predict_proba(pd.concat(grid))[:, label]
    return np.diff(probability.reshape(120, 40), axis=0)


def test_a_free_ensemble_goes_both_ways(wavy, tune):
    assert steps(tune().fit(*wavy).policy_, wavy[0]).min() < -0.01


@pytest.mark.parametrize("max_models", [4, 20])
def test_every_member_keeps_to_it_and_extra_trees_are_left_out(max_models, wavy, tune, tmp_path):
    search = tune(n_iter=4, monotone={"my debt": 1, "other": 0}, max_models=max_models).fit(*wavy)
    assert {*search.cv_results_["param_model"]} == {"xgboost", "lightgbm", "catboost"}
    assert search.cv_results_["error"].isna().all()
    search.policy_.save(tmp_path)
    moved = steps(policy := load_policy(tmp_path), wavy[0])
    assert moved.min() >= 0 < 0.2 < moved.sum(axis=0).min()
    (curve,) = evaluate(policy, *wavy).figures["monotone"]
    assert (curve["column"], curve["violations"]) == ("my debt", 0)
    assert np.diff(curve["probability"]).min() >= 0


@pytest.mark.parametrize(
    "estimator",
    [
        None,
        XGBClassifier(n_estimators=30),
        LGBMClassifier(n_estimators=30),
        CatBoostClassifier(n_estimators=30),
        HistGradientBoostingClassifier(max_iter=30),
        make_pipeline(StandardScaler(), LGBMClassifier(n_estimators=30)),
    ],
)
@pytest.mark.parametrize("labels", [("good", "bad"), (1, 0), ("no", "yes")])
def test_the_direction_is_that_of_the_positive_label(estimator, labels, wavy, tune):
    X, y = wavy[0].drop(columns="opened"), np.array(labels)[wavy[1]]
    search = tune(estimator, n_iter=1, cv=2, positive=labels[1], monotone={"my debt": "increasing"})
    moved = steps(search.fit(X, y).policy_, X, label=sorted(labels).index(labels[1]))
    assert moved.min() >= -1e-12
    assert moved.sum(axis=0).mean() > 0.2


@pytest.mark.parametrize("own", [{"my debt": 1}, [1, 0, 0, 0], "(1,0,0,0)"])
def test_a_constraint_in_one_booster_s_space_binds_the_others(own, wavy, tune):
    space = {"xgboost": {"monotone_constraints": own, "max_depth": 1, "n_estimators": 3}}
    search = tune(param_distributions=space, n_iter=3).fit(*wavy)
    assert {*search.policy_.blend.shares} - {"xgboost"}
    assert "extra_trees" not in {*search.cv_results_["param_model"]}
    assert steps(search.policy_, wavy[0]).min() >= 0


def test_a_constraint_that_is_searched_is_a_hyperparameter(wavy, tune):
    space = {"monotone_constraints": hp.choice("mc", [(1, 0, 0, 0), (-1, 0, 0, 0)])}
    search = tune(LGBMClassifier(n_estimators=10), space, n_iter=2).fit(*wavy)
    assert evaluate(search, *wavy).figures["monotone"] == []


def test_a_journal_without_the_constraint_is_not_resumed(wavy, tune, tmp_path):
    options = {"models": ["lightgbm"], "journal": tmp_path, "max_models": 20}
    tune(**options).fit(*wavy)
    assert steps(tune(**options, monotone={"my debt": 1}).fit(*wavy).policy_, wavy[0]).min() >= 0
    assert len([*tmp_path.iterdir()]) == 2


def test_it_holds_through_the_features_of_a_history(wavy, tune):
    X, y = wavy[0].assign(card=np.arange(1200) % 60), wavy[1]
    options = {"time": "opened", "entities": ["card"], "monotone": {"my debt": 1}}
    search = tune(scoring=CostBenefitMatrix(0, 0, -4, "-`my debt`"), **options).fit(X, y)
    assert any("divided by its mean" in name for name in search.policy_.predictor.features.derived)
    policy = search.policy_.with_history(X, y, max_pause=np.inf)
    row = X[:1].assign(opened=X["opened"].max() + pd.Timedelta("1D"))
    rates = [policy.predict_proba(row.assign(**{"my debt": one}))[0, 1] for one in range(11)]
    assert np.diff(rates).min() >= 0 < np.ptp(rates)


def test_it_holds_through_the_history_of_an_amount_that_is_column_0(wavy, tune):
    X = pd.DataFrame({0: wavy[0]["my debt"], 1: wavy[0]["opened"], 2: np.arange(1200) % 60})
    options = {"time": 1, "entities": [2], "monotone": {0: 1}}
    search = tune(scoring=CostBenefitMatrix(0, 0, -4, "-`0`"), **options).fit(X, wavy[1])
    assert any("divided by its mean" in name for name in search.policy_.predictor.features.derived)
    assert search.policy_.metadata.monotone == {0: 1}


def test_a_fitted_model_is_checked(wavy):
    X, y = wavy[0][["my debt", "other"]], wavy[1]
    free = LGBMClassifier(n_estimators=30, verbosity=-1).fit(X[:600], y[:600])
    with pytest.raises(InputError, match=r"not monotone in 'my debt'.*falls somewhere"):
        fit_policy(free, X[600:], y[600:], monotone={"my debt": 1})
    linear = LogisticRegression().fit(X[:600], y[:600])
    assert fit_policy(linear, X[600:], y[600:], monotone={"my debt": 1}).metadata.monotone
    with pytest.raises(InputError, match="rises somewhere"):
        fit_policy(linear, X[600:], y[600:], monotone={"my debt": -1})


def test_a_direction_that_the_rows_contradict_is_pointed_out(wavy, tune):
    with pytest.warns(UserWarning, match="goes against the monotone constraint on 'my debt'"):
        tune(monotone={"my debt": -1}).fit(*wavy)


def test_a_score_s_special_code_has_no_place_in_the_order(wavy):
    X, y = wavy
    X = X.assign(score=X["my debt"].mask((y == 1) & (X.index % 8 == 0), -99))
    policy = fit_policy("score", X, y, monotone={"score": 1})
    assert np.diff(policy.predict_proba({"score": [-99, 1]})[:, 1]) < 0


def demand(X, kind, seed=0):
    """The outcome rises with debt overall, while its spread and its zeros go both ways."""
    rng, debt = np.random.default_rng(seed), X["my debt"]
    y = 5 + debt + 2 * np.sin(3 * debt) + rng.normal(size=len(X)) * (0.3 + 5 * (debt % 4 < 1.5))
    is_zero = rng.random(len(X)) < 0.25 + 0.2 * np.sin(debt)
    return {
        "amounts": np.exp(y / 4),
        "counts": y.clip(0).round().mask(is_zero, 0),
        "losses": (y - 25).clip(upper=-1).mask(is_zero, 0),
        "either sign": (y - 10).mask(is_zero, 0),
    }[kind].rename("demand")


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("kind", ["amounts", "counts", "losses", "either sign"])
@pytest.mark.parametrize("time", [None, "opened"])
def test_every_quantile_and_order_of_a_number_keeps_to_it(kind, time, wavy, tune, tmp_path):
    X, options = wavy[0], {"scoring": Newsvendor(1, 1, low=-99), "time": time, "n_iter": 3}
    y = demand(X, kind) * (1 + (X["opened"] > "2022"))
    tune(**options, monotone={"my debt": 1}).fit(X, y).policy_.save(tmp_path)
    grid = pd.concat([X[:20].assign(**{"my debt": one}) for one in np.linspace(-1, 11, 120)])
    lines = (policy := load_policy(tmp_path)).decide(grid)[["forecast", "decision"]]
    found = np.c_[policy.predict_quantiles(grid, np.linspace(0.01, 0.99, 25)), lines]
    moved = np.diff(found.reshape(120, 20, -1), axis=0)
    assert moved.min() >= -1e-9
    assert moved.sum(axis=0)[:, -2].min() > 2
    report = evaluate(policy, X, demand(X, kind, 1))
    assert report.figures["monotone"][0]["violations"] == 0
    assert "The forecast never falls with a rise in my debt" in report.html


def test_a_number_s_intervals_still_widen_and_hold(tune):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"price": rng.uniform(1, 9, 12_000)})
    y = ((10 - X["price"]) * rng.normal(10, 1, 12_000)).rename("demand")
    search = tune(scoring=Newsvendor(4, 1), monotone={"price": -1}, models=["lightgbm"])
    lines = search.fit(X[:6_000], y[:6_000]).policy_.decide(X[6_000:], interval=0.8)
    is_held = y[6_000:].between(lines["lower"], lines["upper"])
    assert is_held.groupby(X["price"] // 3).mean().tolist() == pytest.approx([0.8] * 3, abs=0.05)


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_a_regressor_is_constrained_or_checked(wavy, tune):
    X, y = wavy[0][["my debt", "other"]], demand(wavy[0], "amounts")
    own = LGBMRegressor(n_estimators=30, verbosity=-1)
    options = {"scoring": Newsvendor(4, 1), "monotone": {"my debt": 1}}
    with pytest.raises(InputError, match=r"not monotone in 'my debt'.*the forecast falls"):
        fit_policy(own.fit(X[:600], y[:600]), X[600:], y[600:], **options)
    assert tune(own, n_iter=1, **options).fit(X, y).policy_.metadata.monotone == {"my debt": 1}
    with pytest.warns(UserWarning, match="goes against the monotone constraint on 'my debt'"):
        tune(**options | {"monotone": {"my debt": -1}}).fit(X, y)


OWN_STEPS = make_pipeline(make_column_transformer(("passthrough", ["my debt"])), LGBMClassifier())
OPPOSED = {"lightgbm": {"monotone_constraints": {"my debt": -1}}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monotone": {"debt": 1}}, "Did you mean 'my debt'"),
        ({"monotone": ["my debt"]}, "Give each column's direction"),
        ({"monotone": {"my debt": "up"}}, "the direction 'up'"),
        ({"monotone": {"my debt": True}}, "the direction True"),
        ({"monotone": {"shop": 1}}, "cannot hold on 'shop'"),
        ({"monotone": {"opened": 1}}, "cannot hold on 'opened'"),
        ({"ignore": ["my debt"]}, "No model reads 'my debt'"),
        ({"models": ["extra_trees"]}, "Add a booster"),
        ({"estimator": LogisticRegression()}, "give it to fit_policy"),
        ({"estimator": OWN_STEPS}, "give it to fit_policy"),
        ({"param_distributions": OPPOSED}, "both directions"),
    ],
)
def test_what_could_not_hold_is_refused(options, message, wavy, tune):
    with pytest.raises(InputError, match=message):
        tune(**{"monotone": {"my debt": 1}} | options).fit(*wavy)


def test_three_labels_and_experiments_are_refused(wavy, tune, experiment_maker, coupons):
    with pytest.raises(InputError, match="more than two labels"):
        tune(monotone={"my debt": 1}).fit(wavy[0], wavy[1] + (wavy[0]["other"] > 1))
    with pytest.raises(InputError, match="experiment"):
        tune(scoring=coupons.scoring, treatment="arm", monotone={"value": 1}).fit(
            *experiment_maker(500, 0)[:2]
        )


def test_a_direction_needs_to_know_the_positive_label(wavy, tune):
    X, y = wavy[0], wavy[1].map({0: "Good", 1: "Bad"})
    search = tune(scoring="neg_log_loss", monotone={"my debt": 1}, n_iter=1)
    with pytest.raises(InputError, match="Name it with `positive`"):
        search.fit(X, y)
    assert steps(search.set_params(positive="Bad").fit(X, y).policy_, X, label=0).min() >= 0
