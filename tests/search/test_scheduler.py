"""Seeds, warm starts and failures."""

import copy
from functools import partial

import numpy as np
import pytest
from hyperopt import Trials, fmin, hp, rand, tpe
from hyperopt.fmin import generate_trials_to_calculate
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from bottomline import BinaryClassificationObjective, FraudCost, InputError

pytestmark = pytest.mark.slow

C = {"C": hp.loguniform("C", -6, 2)}


def test_a_choice_is_reported_and_refitted_as_its_value(tune, numeric):
    space = {"max_iter": hp.choice("max_iter", [200, 512, 1000])}
    search = tune(LogisticRegression(), space, n_iter=8).fit(*numeric)
    assert {*search.cv_results_["param_max_iter"]} == {200, 512, 1000}
    assert search.best_estimator_.max_iter == search.best_params_["max_iter"] >= 200


@pytest.mark.parametrize("seed", [int, np.random.RandomState, np.random.default_rng])
@pytest.mark.parametrize("algo", [tpe.suggest, rand.suggest, "random"])
def test_the_same_seed_gives_the_same_result(seed, algo, tune, numeric, outcome):
    first, same, other = (
        tune(LogisticRegression(), C, random_state=seed(n), algo=algo, cv=2).fit(*numeric)
        for n in (1, 1, 2)
    )
    assert outcome(first).equals(outcome(same))
    assert first.best_params_ != other.best_params_


def test_tpe_learns_from_the_losses(tune, numeric):
    space = {"C": hp.loguniform("C", -20, 0)}
    late = {
        algo: tune(LogisticRegression(), space, n_iter=45, cv=2, algo=algo)
        .fit(*numeric)
        .cv_results_.query("trial >= 20")["param_C"]
        .median()
        for algo in ("tpe", "random")
    }
    assert late["tpe"] > 10 * late["random"]


@pytest.mark.parametrize(("first", "total"), [(5, 10), (22, 26), (5, 5)])
def test_a_resumed_search_equals_an_unbroken_one(first, total, tune, numeric, outcome):
    tune = partial(tune, cv=2)
    whole = tune(LogisticRegression(), C, n_iter=total).fit(*numeric)
    start = tune(LogisticRegression(), C, n_iter=first).fit(*numeric).trials_
    before = repr(start.trials)
    resumed = tune(LogisticRegression(), C, n_iter=total, trials=start).fit(*numeric)
    assert outcome(resumed).equals(outcome(whole))
    assert resumed.trials_.vals == whole.trials_.vals
    np.testing.assert_array_equal(
        resumed.predict_proba(numeric[0]), whole.predict_proba(numeric[0])
    )
    assert repr(start.trials) == before


def test_so_does_a_resumed_search_of_built_in_learners(tune, payments, outcome):
    whole, resumed = tune(n_iter=12, cv=2).fit(*payments), tune(cv=2)
    for trials in (2, 9, 12):
        resumed.set_params(n_iter=trials, trials=getattr(resumed, "trials_", None)).fit(*payments)
    assert outcome(resumed).equals(outcome(whole))
    assert resumed.policy_.decide(payments[0]).equals(whole.policy_.decide(payments[0]))


def test_a_search_without_a_seed_goes_on_from_its_own_trials(tune, numeric):
    search = tune(LogisticRegression(), C, random_state=None).fit(*numeric)
    search.set_params(trials=search.trials_, n_iter=3).fit(*numeric)
    assert search.cv_results_["state"].tolist() == ["complete"] * 3


def test_a_search_s_own_trials_are_imported_on_other_rows(tune, numeric):
    X, y = numeric
    start = tune(LogisticRegression(), C, n_iter=3).fit(X, y).trials_
    search = tune(LogisticRegression(), C, n_iter=5, trials=start).fit(X[:400], y[:400])
    assert search.cv_results_["state"].tolist() == ["complete"] * 2 + ["foreign"] * 3


def test_searches_and_refits_share_no_trials(tune, numeric, outcome):
    search = tune(LogisticRegression(), C, n_iter=3, trials=Trials())
    first = copy.copy(search.fit(*numeric))
    assert outcome(search.fit(*numeric)).equals(outcome(first))
    assert (len(search.trials), len(search.trials_)) == (0, 3)


def test_losses_from_elsewhere_guide_the_search_but_are_never_reported(tune, numeric, outcome):
    start = Trials()
    best = fmin(lambda p: p["C"] - 99, C, tpe.suggest, 4, trials=start, verbose=False)
    search = tune(LogisticRegression(), C, n_iter=7, trials=start).fit(*numeric)
    results = search.cv_results_.sort_values("trial")
    assert results["state"].tolist() == ["foreign"] * 4 + ["complete"] * 3
    assert results["param_C"].iloc[4] == best["C"]
    assert search.min_loss > 0
    again = tune(LogisticRegression(), C, n_iter=7, trials=search.trials_).fit(*numeric)
    assert outcome(again).equals(outcome(search))


def test_a_warm_start_from_another_space_is_refused(tune, numeric):
    start = tune(LogisticRegression(), C).fit(*numeric).trials_
    with pytest.raises(InputError, match="differ in 'C', 'tol'"):
        tune(LogisticRegression(), {"tol": hp.uniform("tol", 0, 1)}, trials=start).fit(*numeric)


@pytest.mark.parametrize(
    ("before", "after"),
    [(C["C"], hp.uniform("C", 50, 60)), (hp.randint("C", 1, 5), hp.randint("C", 5, 9))],
)
def test_a_warm_start_never_leads_outside_the_space(before, after, tune, numeric):
    start = tune(LogisticRegression(), {"C": before}).fit(*numeric).trials_
    with pytest.raises(InputError, match="outside the space"):
        tune(LogisticRegression(), {"C": after}, trials=start).fit(*numeric)


def test_a_changed_option_does_not_take_over_the_old_one_s_loss(tune, numeric):
    def search(options, **rest):
        return tune(LogisticRegression(), {"C": hp.choice("C", options)}, n_iter=6, **rest)

    start = search([1e-6, 1]).fit(*numeric).trials_
    results = search([5, 1], trials=start).fit(*numeric).cv_results_
    assert results["state"].tolist() == ["complete"] + ["foreign"] * 6
    assert results["loss"].notna().tolist() == [True] + [False] * 6


def test_points_that_wait_in_a_warm_start_are_tried_first(tune, numeric):
    start = generate_trials_to_calculate([{"C": 0.5}, {"C": 1.5}])
    search = tune(LogisticRegression(), C, n_iter=3, trials=start).fit(*numeric)
    results = search.cv_results_.sort_values("trial")
    assert results["param_C"].tolist()[:2] == [0.5, 1.5]
    assert results["state"].tolist() == ["complete"] * 3


def test_a_list_of_candidates_is_pointed_to_a_choice(tune, numeric):
    with pytest.raises(InputError, match="list for 'C' is one value"):
        tune(LogisticRegression(), {"C": [1, 2]}).fit(*numeric)


def test_a_first_loss_of_nan_is_a_failed_trial(tune, numeric, fits):
    class NanAtFirst(BinaryClassificationObjective):
        greater_is_better, score_needs_proba = False, True

        def objective_function(self, y_true, y_predicted, X):
            return np.nan if len(fits) <= 3 else (y_true - y_predicted).abs().mean()

    search = tune(LogisticRegression(), C, NanAtFirst(), n_iter=3).fit(*numeric)
    assert search.cv_results_[["trial", "state"]].iloc[-1].tolist() == [0, "failed"]
    assert np.isfinite(search.best_score_)


def test_a_hopeless_search_stops_early_with_the_learner_s_message(tune, numeric):
    space = {"max_depth": hp.randint("d", 1, 99), "tree_method": "quick"}
    with pytest.raises(InputError, match=r"\(8 tried\).*Invalid Input: 'quick'") as raised:
        tune(XGBClassifier(), space, n_iter=1000).fit(*numeric)
    assert len(str(raised.value).splitlines()) <= 3


def test_a_learner_that_never_worked_is_not_passed_over_in_silence(tune, numeric):
    with pytest.warns(UserWarning, match="Every trial of XGBClassifier failed"):
        tune(None, {"xgboost": {"tree_method": "quick"}}).fit(*numeric)


def test_a_repeated_point_is_not_fitted_again(tune, numeric, fits):
    tune(LogisticRegression(), {"C": hp.choice("C", [1, 2])}, n_iter=10).fit(*numeric)
    assert len(fits) == 2 * 3 + 1


def test_there_is_a_progress_bar(tune, numeric, capsys):
    tune(LogisticRegression(), C, verbose=True).fit(*numeric)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": FraudCost(amount_col="value")}, "column 'value'"),
        ({"scoring": FraudCost(amount_col="noise")}, "'noise' is empty in row"),
        ({"scoring": "f1_samples"}, "cannot score this target"),
        ({"ignore": ["amont"]}, "Did you mean 'amount'"),
        ({"positive": "yes"}, "the labels are 0, 1"),
        ({"param_distributions": {"c": 1}}, "Did you mean 'C'"),
        ({"decision": "treshold"}, "Did you mean 'threshold'"),
        ({"algo": "grid"}, "'tpe', 'random'"),
        ({"n_iter": 0}, "n_iter"),
        ({"timeout": -1}, "timeout"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"max_models": 0}, "max_models"),
        ({"lag": 1.5}, "lag"),
        ({"models": ["xgboost"]}, "not both"),
    ],
)
def test_bad_input_stops_before_any_training(options, message, tune, payments, fits):
    with pytest.raises(InputError, match=message):
        tune(LogisticRegression(), **options).fit(*payments)
    assert fits == []


def test_text_labels_need_the_positive_one_only_where_it_matters(tune, numeric):
    X, y = numeric[0], numeric[1].map({0: "ok", 1: "fraud"})
    assert {*tune(LogisticRegression(), scoring="accuracy").fit(X, y).predict(X)} == {"ok", "fraud"}
    for scoring in (FraudCost(), "f1"):
        with pytest.raises(InputError, match="Name it with `positive`"):
            tune(LogisticRegression(), scoring=scoring).fit(X, y)
