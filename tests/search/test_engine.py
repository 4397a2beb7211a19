"""The portfolio, the sharing out of work, racing, the lag, and the blend."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp, rand
from hyperopt.fmin import generate_trials_to_calculate
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TimeSeriesSplit

from bottomline import CostBenefitMatrix
from bottomline.data.splitting import Fold
from bottomline.models.learners import BUILT_IN
from bottomline.models.learners.lightgbm import LightGBM
from bottomline.models.learners.rows import FoldRows, TrainingSet

pytestmark = pytest.mark.slow

MONEY = CostBenefitMatrix(false_positive=-5, false_negative="-amount")


def in_order(search):
    return search.cv_results_.sort_values("trial", ignore_index=True)


def test_a_search_opens_with_each_learner_s_portfolio_by_turns(tune, payments):
    opening = [
        {"model": name} | learner.portfolio[turn]
        for turn in (0, 1)
        for name, learner in BUILT_IN.items()
        if turn < len(learner.portfolio)
    ]
    results = in_order(tune(n_iter=len(opening)).fit(*payments))
    assert results["params"].tolist() == opening
    assert (results["state"] == "complete").all()


def test_the_algorithm_sees_its_learner_s_trials_up_to_the_lag(tune, payments):
    asked = {}

    def algo(numbers, domain, trials, seed):
        asked[numbers[0]] = [document["tid"] for document in trials.trials]
        return rand.suggest(numbers, domain, trials, seed)

    results = in_order(
        tune(n_iter=9, lag=3, algo=algo, models=["xgboost", "lightgbm"]).fit(*payments)
    )
    assert list(asked) == [4, 5, 6, 7, 8]
    models = results["param_model"]
    for number, seen in asked.items():
        assert seen == [i for i in range(number - 3 + 1) if models[i] == models[number]]


@pytest.mark.parametrize("weak", ["lightgbm", "xgboost"])
def test_work_goes_to_the_learner_that_earns_it(weak, tune, payments):
    def space(name):
        rate = (1e-4, 2e-4) if name == weak else (0.2, 0.3)
        return {"n_estimators": 15, "max_depth": 2, "learning_rate": hp.uniform("r", *rate)} | (
            {"reg_alpha": 1e6} if name == weak else {}
        )

    models = ["lightgbm", "xgboost"]
    search = tune(None, {name: space(name) for name in models}, n_iter=24, models=models)
    assert (search.fit(*payments).cv_results_["param_model"] == weak).sum() <= 24 / 4


@pytest.fixture
def compared(tune):
    """Race a second setting of a logistic regression against a first."""

    def race(first, second, X, y, scoring):
        options = {key: hp.choice(key, [first[key], second[key]]) for key in first}
        order = iter([0, 1])

        def algo(numbers, domain, trials, seed):
            pick = next(order)
            return [{"misc": {"vals": {key: [pick] for key in first}}}]

        return tune(LogisticRegression(), options, scoring, algo=algo, lag=1, cv=5).fit(X, y)

    return race


@pytest.mark.parametrize("scoring", [MONEY, "roc_auc"])
def test_a_trial_that_is_clearly_behind_is_pruned_and_never_wins(scoring, compared, numeric, fits):
    # So strong a penalty leaves only the amount, which says nothing.
    X = numeric[0].assign(risk=numeric[0]["risk"] / 100)
    search = compared({"C": 1e6}, {"C": 1e-6}, X, numeric[1], scoring)
    results = in_order(search)
    assert results["state"].tolist() == ["complete", "dropped"]
    assert (results["weight"].tolist(), results["loss"].isna().tolist()) == ([1, 0], [False, True])
    assert len(fits) == 5 + 1 + 1


def test_class_weights_alone_do_not_lose_a_race(compared, numeric):
    search = compared({"class_weight": None}, {"class_weight": {0: 1, 1: 30}}, *numeric, MONEY)
    assert in_order(search)["state"].tolist() == ["complete", "complete"]


def test_a_trial_that_leads_on_the_user_s_metric_is_not_pruned(compared, numeric):
    X = numeric[0].assign(risk=numeric[0]["risk"] / 100)
    good, eager = {"C": 1e6, "class_weight": None}, {"C": 1e-6, "class_weight": {0: 1, 1: 30}}
    assert compared(good, eager, X, numeric[1], "recall").best_score_ == 1


def test_a_point_that_the_user_queued_is_not_pruned(tune, numeric):
    X = numeric[0].assign(risk=numeric[0]["risk"] / 100)
    queued = generate_trials_to_calculate([{"C": 1e6}, {"C": 1e-6}])
    search = tune(LogisticRegression(), {"C": hp.uniform("C", 0, 1e6)}, trials=queued, lag=1)
    assert (search.fit(X, numeric[1]).cv_results_["state"] == "complete").all()


def test_a_fold_s_bins_are_kept_until_a_trial_needs_other_ones():
    rows = FoldRows(TrainingSet(np.zeros((4, 1)), np.arange(4) % 2, None), Fold([0, 1], [2, 3]))
    first, other = (rows.binned(learner, 255, object) for learner in ("lightgbm", "xgboost"))
    assert rows.binned("lightgbm", 255, object) is first is not other
    assert rows.binned("lightgbm", 63, object) is not first


def test_more_trials_bin_no_more_folds(tune, payments, monkeypatch):
    binned, make = [], LightGBM.bin
    monkeypatch.setattr(
        LightGBM, "bin", lambda *given: binned.append(given[1].fold) or make(*given)
    )
    search = tune(n_iter=4, cv=3, models=["lightgbm"]).fit(*payments)
    validated = np.concatenate([fold.validation for fold in binned])
    assert (len(search.cv_results_), sorted(validated)) == (4, [*range(len(payments[1]))])


def test_memory_does_not_grow_with_the_number_of_trials(tune):
    rng, used = np.random.default_rng(0), {}
    X = rng.normal(size=(20_000, 1))

    def algo(numbers, *rest):
        if numbers[0] in (15, 45):
            gc.collect()
        used[numbers[0]] = tracemalloc.get_traced_memory()[0]
        return rand.suggest(numbers, *rest)

    space = {"C": hp.uniform("C", 1, 1.01)}
    tracemalloc.start()
    try:
        search = tune(LogisticRegression(), space, n_iter=46, cv=2, algo=algo)
        search.fit(X, X[:, 0] + rng.normal(size=len(X)) > 0)
    finally:
        tracemalloc.stop()
    assert (search.cv_results_["state"] == "complete").sum() > 25
    assert used[45] - used[15] < 8 * X.nbytes  # One trial's predictions take as much as X.


@pytest.fixture
def two_signals():
    """Rows on which a smooth trend suits a booster, and recurring customers suit a forest."""
    rng = np.random.default_rng(0)
    customers = rng.normal(size=(500, 4))
    who, trend = rng.integers(500, size=3000), rng.normal(size=3000)
    X = pd.DataFrame(customers[who], columns=list("abcd")).assign(trend=trend, amount=20)
    y = rng.random(3000) < 1 / (1 + np.exp(-1.5 * trend - rng.normal(-1, 2, 500)[who]))
    return X[:2000], y[:2000], X[2000:], y[2000:]


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    """Searches that differ only in `max_models` share their trials through this."""
    return tmp_path_factory.mktemp("journal")


def test_the_blend_beats_the_best_trial_on_new_rows(tune, two_signals, journal):
    X, y, X_new, y_new = two_signals
    ensemble, single = (
        tune(n_iter=4, max_models=most, journal=journal).fit(X, y) for most in (20, 1)
    )
    assert {"extra_trees"} < ensemble.policy_.blend.shares.keys()
    assert ensemble.score(X_new, y_new) > single.score(X_new, y_new)
    by_learner = ensemble.cv_results_.groupby("param_model")["weight"].sum()
    assert by_learner[by_learner > 0].to_dict() == pytest.approx(ensemble.policy_.blend.shares)


@pytest.mark.parametrize("most", [1, 2, 5, 6, 9])
def test_a_policy_holds_at_most_max_models(most, tune, two_signals, journal):
    search = tune(scoring=MONEY, n_iter=4, max_models=most, journal=journal).fit(*two_signals[:2])
    weights = search.cv_results_["weight"]
    assert len(search.policy_.blend.models) == (weights > 0).sum() * (3 if most >= 6 else 1) <= most
    assert weights.sum() == pytest.approx(1)
    assert most > 1 or weights[0] == 1


def test_under_a_metric_a_blend_that_scores_worse_is_not_taken(tune, payments):
    space = {"n_estimators": 20, "scale_pos_weight": hp.choice("w", [1, 200]), "max_depth": 1}
    search = tune(None, space, "recall", n_iter=6, models=["xgboost"]).fit(*payments)
    assert search.best_params_["scale_pos_weight"] == 200
    assert search.cv_results_["weight"][0] == 1


def test_fold_models_are_averaged_only_if_they_saw_every_row(tune, numeric):
    search = tune(n_iter=1, max_models=20)
    assert len(search.fit(*numeric).best_estimator_.models) == 3
    assert len(search.set_params(cv=TimeSeriesSplit(3)).fit(*numeric).best_estimator_.models) == 1


def test_by_default_each_trial_in_the_policy_is_one_model(tune, two_signals):
    search = tune(n_iter=7).fit(*two_signals[:2])
    assert 1 < len(search.policy_.blend.models) == (search.cv_results_["weight"] > 0).sum() <= 4


def test_of_trials_that_predict_alike_the_policy_takes_the_quicker(tune, two_signals):
    # No split gains as much as gamma in the later rounds, so those trees add only time.
    space = {"n_estimators": hp.choice("n", [60, 600]), "gamma": 8, "max_depth": 6}
    search = tune(None, space | {"learning_rate": 0.5}, n_iter=8, models=["xgboost"], algo="random")
    trials = search.fit(*two_signals[:2]).cv_results_
    assert {*trials.query("state == 'complete'")["param_n_estimators"]} == {60, 600}
    assert [one.fitted.num_boosted_rounds() for one in search.policy_.blend.models] == [60]


@pytest.mark.filterwarnings("ignore:No proven gain")
@pytest.mark.parametrize("model", BUILT_IN)
def test_the_reported_settings_give_the_reported_score(model, tune, payments):
    tune = partial(tune, cv=2, decision="expected_value")
    search = tune(scoring=MONEY, n_iter=3, models=[model]).fit(*payments)
    for _, trial in search.cv_results_.query("state == 'complete'").iterrows():
        assert tune(None, trial["params"], MONEY, n_iter=1).fit(*payments).min_loss == trial["loss"]
