"""A search for a numeric outcome: its learners, its metrics, its rows and its bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostRegressor
from hyperopt import hp
from lightgbm import LGBMRegressor
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, r2_score
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBRegressor

from bottomline import (
    BayesSearchCV,
    InputError,
    Newsvendor,
    PayoffTable,
    QuantityPayoff,
    RegressionObjective,
    evaluate,
    fit_policy,
    load_policy,
)
from bottomline.models.learners import BUILT_IN

COSTS = Newsvendor("price - cost", "cost")
QUICK = {"n_iter": 1, "models": ["lightgbm"]}


@pytest.mark.slow
def test_quantities_earn_nearly_the_optimum_and_intervals_hold(tune, demand_maker):
    (X, y, _), (new, outcomes, truth) = demand_maker(8000, 2), demand_maker(20_000, 3)
    policy = tune(scoring=COSTS, n_iter=4, cv=5).fit(X, y).policy_
    best = truth.ppf(1 - new["cost"] / new["price"])
    lines = policy.decide(new)
    assert COSTS.score(outcomes, lines["decision"], new) >= 1.02 * COSTS.score(outcomes, best, new)
    assert lines["expected_payoff"].mean() == pytest.approx(
        COSTS.score(outcomes, best, new), rel=0.05
    )
    assert lines["forecast"].mean() == pytest.approx(truth.mean().mean(), rel=0.02)
    for level in (0.8, 0.95):
        lines = policy.decide(new, interval=level)
        inside = outcomes.between(lines["lower"], lines["upper"])
        assert inside.mean() == pytest.approx(level, abs=0.02)
        assert inside.groupby(new["promotion"]).mean().tolist() == pytest.approx(
            [level] * 2, abs=0.04
        )


@pytest.mark.parametrize("model", BUILT_IN)
def test_each_learner_learns_and_decides_a_row_alike_however_it_is_asked(
    model, tune, demand, new_demand, tmp_path
):
    (X, y), search = new_demand, tune(scoring=COSTS, n_iter=1, models=[model]).fit(*demand)
    lines = search.policy_.decide(X)
    assert lines.columns.tolist() == ["forecast", "lower", "upper", "decision", "expected_payoff"]
    assert r2_score(y, lines["forecast"]) > 0.3
    search.policy_.save(tmp_path)
    for policy in (load_policy(tmp_path), pickle.loads(pickle.dumps(search.policy_))):
        assert policy.decide(X).equals(lines)
    assert search.predict(X).tolist() == lines["decision"].tolist()
    assert search.policy_.decide_one(X.iloc[7].to_dict()) == pytest.approx(
        lines.iloc[7].to_dict(), rel=1e-12
    )
    assert search.policy_.decide(X[:0]).empty


def test_the_objective_and_not_the_values_says_what_the_task_is(tune, demand):
    X, y = demand[0], (demand[1] // 15).clip(upper=3).astype(int)
    as_classes, as_number = (
        tune(scoring=one, **QUICK).fit(X, y) for one in ("neg_log_loss", COSTS)
    )
    assert is_classifier(as_classes)
    assert as_classes.classes_.tolist() == [0, 1, 2, 3]
    assert is_regressor(clone(as_number))
    assert not hasattr(as_number, "predict_proba")
    assert not hasattr(as_number, "classes_")
    assert {*as_number.predict(X)} <= {0, 1, 2, 3}


def test_an_order_is_negative_only_if_low_says_so(tune, demand):
    X, y = demand
    with pytest.raises(InputError, match="Say in `low` whether"):
        tune(scoring=Newsvendor(1, 9), **QUICK).fit(X, y - 30)
    assert tune(scoring=Newsvendor(1, 9, low=-99), **QUICK).fit(X, y - 30).predict(X).mean() < -10
    assert tune(scoring=Newsvendor(1, 9, low=0), **QUICK).fit(X, y - 30).predict(X).min() == 0


@pytest.mark.parametrize("metric", ["r2", "neg_mean_absolute_error"])
def test_a_user_s_regressor_is_scored_and_predicts_as_in_scikit_learn(metric, tune, demand):
    X, y, folds = demand[0][["heat", "price"]], demand[1], KFold(3)
    search = tune(Ridge(), {"alpha": hp.loguniform("alpha", -2, 6)}, metric, cv=folds).fit(X, y)
    best = Ridge(**search.best_params_)
    assert search.best_score_ == pytest.approx(
        cross_val_score(best, X, y, cv=folds, scoring=metric).mean()
    )
    assert search.predict(X) == pytest.approx(best.fit(X, y).predict(X))
    assert search.score(X, y) == pytest.approx(get_scorer(metric)(best, X, y))


@pytest.mark.parametrize(
    ("estimator", "is_pickled"),
    [
        (LGBMRegressor(objective="poisson", early_stopping_rounds=5), False),
        (XGBRegressor(objective="reg:gamma", n_estimators=30), False),
        (CatBoostRegressor(n_estimators=40), False),
        (CatBoostRegressor(n_estimators=40, learning_rate=0.02, loss_function="Poisson"), True),
        (
            make_pipeline(
                make_column_transformer((OneHotEncoder(), ["shop"]), remainder="passthrough"),
                Ridge(),
            ),
            True,
        ),
    ],
)
def test_a_user_s_regressor_gets_a_distribution_and_is_stored(
    estimator, is_pickled, tune, demand, tmp_path
):
    (X, y), search = demand, tune(estimator, {}, "r2", n_iter=1).fit(*demand)
    search.policy_.save(tmp_path)
    lines = load_policy(tmp_path, trust=is_pickled).decide(X)
    own = search.best_estimator_.predict(search.policy_.prepare(X))
    assert lines["decision"].to_numpy() == pytest.approx(own, rel=1e-5)
    assert y.between(lines["lower"], lines["upper"]).mean() == pytest.approx(0.83, abs=0.09)


class Shortfall(RegressionObjective):
    greater_is_better = False

    def objective_function(self, y_true, y_predicted, X=None):
        error = y_true - y_predicted
        return np.maximum(9 * error, -error).mean()


@pytest.mark.parametrize(
    ("scoring", "share_below"),
    [
        (Shortfall(), 0.9),
        ("neg_mean_absolute_error", 0.5),
        ("neg_mean_absolute_percentage_error", 0.35),
    ],
)
def test_the_prediction_is_the_quantile_that_the_objective_calls_for(
    scoring, share_below, tune, demand, new_demand
):
    search, (X, y) = tune(scoring=scoring, **QUICK).fit(*demand), new_demand
    assert (y < search.predict(X)).mean() == pytest.approx(share_below, abs=0.07)
    assert evaluate(search, X, y).figures["score"] == pytest.approx(
        abs(search.score(X, y)) * (1 if share_below == 0.9 else -1)
    )


def test_a_log_error_gets_the_mean_of_the_logarithm_which_no_quantile_is_near(tune, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risky": rng.random(6000) < 0.5, "age": rng.random(6000)})
    claims = (rng.random(6000) < np.where(X["risky"], 0.3, 0.1)) * rng.lognormal(6, 1, 6000)
    search = tune(scoring="neg_mean_squared_log_error", **QUICK).fit(X, claims)
    search.policy_.save(tmp_path / "policy")
    logs = np.log1p(pd.Series(load_policy(tmp_path / "policy").predict(X)))
    assert logs.groupby(X["risky"]).mean().tolist() == pytest.approx([0.6, 1.8], rel=0.15)
    assert "on a logarithmic scale" in evaluate(search, X, claims).html


def test_a_table_of_formulas_decides_by_the_mean_of_a_heavy_tail(tune):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risky": rng.random(20_000) < 0.5, "age": rng.random(20_000)})
    claims = (rng.random(20_000) < np.where(X["risky"], 0.2, 0.05)) * rng.lognormal(6, 1.3, 20_000)
    table = PayoffTable({"keep": "200 - outcome", "pass on": 80})
    lines = tune(scoring=table, **QUICK).fit(X, claims).policy_.decide(X)
    means = pd.Series(claims).groupby(X["risky"]).mean().tolist()
    assert lines["forecast"].groupby(X["risky"]).mean().tolist() == pytest.approx(means, rel=0.12)
    assert (lines["decision"] == np.where(X["risky"], "pass on", "keep")).mean() > 0.98
    assert lines["expected_payoff"].to_numpy() == pytest.approx(
        np.maximum(200 - lines["forecast"], 80)
    )


def test_weights_count_in_the_distribution(tune, demand):
    X, y = demand
    weights = np.where(y > y.median(), 4.0, 1.0)
    quantities = tune(scoring=Newsvendor(1, 1), **QUICK).fit(X, y, weights).predict(X)
    assert np.average(y < quantities, weights=weights) == pytest.approx(0.5, abs=0.05)
    assert (y < quantities).mean() > 0.58


def test_groups_stay_on_one_side_of_each_fold(tune, demand):
    groups = np.arange(1500) % 50
    table = tune(scoring=COSTS, **QUICK).fit(*demand, groups=groups).out_of_fold_
    assert table.groupby(groups[table["out_of_fold.row"]])["out_of_fold.fold"].nunique().max() == 1


def test_the_words_of_a_text_predict_a_number(tune):
    rng = np.random.default_rng(0)
    words = rng.choice(
        ["big", "small", "old", "red", "blue", "house", "flat", "quiet", "near"], (1200, 7)
    )
    X, y = (
        pd.DataFrame({"advert": [*map(" ".join, words)]}),
        5 * (words == "big").sum(axis=1) + rng.normal(20, 1, 1200),
    )
    assert tune(scoring="r2", **QUICK).fit(X[:900], y[:900]).score(X[900:], y[900:]) > 0.75


def test_a_search_goes_on_from_its_journal_and_workers_change_nothing(
    tune, demand, orders, tmp_path
):
    tune(scoring=orders.scoring, n_iter=1, journal=tmp_path).fit(*demand)
    resumed = tune(scoring=orders.scoring, journal=tmp_path, n_jobs=2).fit(*demand)
    assert resumed.policy_.decide(demand[0]).equals(orders.policy_.decide(demand[0]))
    assert len(next(tmp_path.glob("*/trials.jsonl")).read_text().splitlines()) == 2
    assert resumed.cv_results_["first_fold_crps"].notna().all()


def test_a_search_that_has_time_for_one_fold_still_gives_a_policy(tune, demand):
    with pytest.warns(UserWarning, match="time for only 1 of"):
        search = tune(scoring=COSTS, timeout=1e-3).fit(*demand)
    assert search.predict(demand[0]).std() > 5


@pytest.mark.parametrize("kind", ["model", "column"])
def test_an_existing_forecast_becomes_a_policy(kind, demand, new_demand, tmp_path):
    model = Ridge().fit(demand[0][["heat"]], demand[1])
    X, y = new_demand[0].assign(planned=0.5 * model.predict(new_demand[0][["heat"]])), new_demand[1]
    fit_policy(model if kind == "model" else "planned", X, y, scoring=Newsvendor(4, 1)).save(
        tmp_path
    )
    policy = load_policy(tmp_path, trust=kind == "model")
    assert (y <= policy.predict(X)).mean() == pytest.approx(0.8, abs=0.02)
    if kind == "column":
        with pytest.raises(InputError, match="no forecast for row"):
            policy.decide(X.assign(planned=X["planned"].mask(X["heat"] > 0.9)))


def with_cell(y, value):
    return y.astype(object).mask(np.arange(len(y)) == 3, value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"y": with_cell(y, "sold out")}, "target 'demand' holds 'sold out' in row"),
        (lambda X, y: {"y": with_cell(y, np.inf).astype(float)}, "'demand' is infinite in row"),
        (lambda X, y: {"y": with_cell(y, None)}, "'demand' is empty"),
        (lambda X, y: {"y": 0 * y}, "0 in every row"),
        (lambda X, y: {"scoring": "neg_log_loss"}, "For a numeric outcome, use"),
        (lambda X, y: {"scoring": Newsvendor(3, 1, low="price", high=8)}, "bounds cross"),
        (lambda X, y: {"scoring": Newsvendor("cost - price", "cost")}, "without a minus"),
        (lambda X, y: {"scoring": Newsvendor(3, "cost - 1.1")}, "grows without limit, in row"),
        (
            lambda X, y: {"scoring": QuantityPayoff("price * quantity - outcome")},
            "grows without limit",
        ),
        (
            lambda X, y: {"scoring": QuantityPayoff("log(1 + quantity) * outcome")},
            "grows without limit",
        ),
        (lambda X, y: {"scoring": Newsvendor("demand", 1)}, "calls the target `outcome`"),
        (lambda X, y: {"scoring": {"keep": "1 - outcome", "pass": "0"}}, "Wrap it"),
        (lambda X, y: {"scoring": {"r2": 1, "f1": 1}}, "mix regression and classification"),
        (lambda X, y: {"X": X.assign(revenue=3 * y)}, "'revenue' alone gives away 'demand'"),
        (lambda X, y: {"X": X.assign(any=y > 20), "y": y * (y > 20)}, "'any' alone gives away"),
        (lambda X, y: {"known_after": ["cost"]}, "only the outcome itself can be unknown"),
        (lambda X, y: {"limits": {"max_share": 0.1}}, "Use 'max_mean_quantity'"),
        (lambda X, y: {"limits": {"max_mean_spend": 10}}, "needs the objective's `spend`"),
        (
            lambda X, y: {"scoring": Newsvendor(3, 1, low=9), "limits": {"max_mean_quantity": 5}},
            "lower `low`",
        ),
        (lambda X, y: {"scoring": "r2", "limits": {"max_mean_quantity": 5}}, "need payoffs"),
        (lambda X, y: {"decision": "threshold"}, "is for classes"),
        (lambda X, y: {"positive": 1}, "`positive` is for labels"),
        (lambda X, y: {"estimator": LogisticRegression()}, "is no regressor"),
        (lambda X, y: {"estimator": Ridge(), "scoring": "neg_log_loss"}, "For a regressor, give"),
    ],
)
def test_bad_input_is_refused_before_any_training(change, message, demand, monkeypatch):
    monkeypatch.delattr("bottomline.search.training.Trainer.fit_fold")
    given = {"X": demand[0], "y": demand[1], "scoring": COSTS} | change(*demand)
    rows = given.pop("X"), given.pop("y")
    with pytest.raises(InputError, match=message):
        BayesSearchCV(**given, verbose=False).fit(*rows)


def test_a_target_as_a_spreadsheet_writes_it_gives_the_same_policy(tune, demand):
    X, y = demand[0], (demand[1] * 100).round(2)
    plain, written = (
        tune(scoring=COSTS, **QUICK).fit(X, one).predict(X) for one in (y, y.map("${:,.2f}".format))
    )
    assert plain.tolist() == written.tolist()
