"""One suite that every built-in learner passes, one for the boosters, and each one's settings."""

import re
from contextlib import suppress
from functools import partial

import lightgbm
import numpy as np
import pytest
from catboost import CatBoostClassifier
from hyperopt import hp
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBClassifier
from xgboost.callback import EarlyStopping

from bottomline import InputError, load_policy
from bottomline.data.splitting import Fold
from bottomline.features.encoders import FOR_TREES
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import BOOSTERS, BUILT_IN, Layout, TrainingSet, rows, xgboost
from bottomline.search.spaces import space_for
from bottomline.search.training import Trainer

FEW = {"n_estimators": 10}


@pytest.fixture
def tune(tune):
    """Two folds show all that is tested here."""
    return partial(tune, cv=2)


@pytest.fixture(params=BUILT_IN)
def model(request):
    return request.param


@pytest.fixture(params=BOOSTERS)
def booster(request):
    return request.param


@pytest.fixture(params=[*BOOSTERS, "extra_trees"])
def trees(request):
    return request.param


@pytest.fixture
def fitted(tune, payments):
    return lambda model, space: tune(None, space, models=[model], n_iter=1).fit(*payments)


def test_the_default_space_learns_and_leaves_no_trace(
    model, tune, payments, new_payments, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    search = tune(None, None, models=[model], n_iter=2).fit(*payments)
    X, y = new_payments
    assert roc_auc_score(y, search.predict_proba(X)[:, 1]) > 0.77
    assert (list(tmp_path.iterdir()), *capfd.readouterr()) == ([], "", "")


def test_awkward_columns_train_and_reload_as_native_files(model, tune, payments, tmp_path):
    X, y = payments
    X = X.rename(columns={"risk": 'r[<"é]', "noise": "a b", "amount": "a_b"})
    X = X.assign(huge=np.where(y.index % 7, 1.0, np.inf), empty=np.nan, flag=y.index % 2 == 0)
    policy = tune(models=[model], n_iter=1).fit(X, y).policy_
    policy.save(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} == {".json", BUILT_IN[model].suffix}
    assert load_policy(tmp_path).decide(X).equals(policy.decide(X))


def test_a_fixed_number_of_rounds_is_not_cut_short_unless_asked(booster, fitted):
    assert 1 <= fitted(booster, None).cv_results_["rounds"][0] < 900
    rounds = {"n_estimators": 200, "learning_rate": 0.5}
    assert fitted(booster, rounds).cv_results_["rounds"].isna().all()
    assert fitted(booster, rounds | {"early_stopping_rounds": 3}).cv_results_["rounds"][0] < 50


def test_whole_numbers_are_made_whole(trees, fitted):
    space = {"max_depth": hp.quniform("d", 2, 4, 1), "n_estimators": hp.uniform("n", 5, 9)}
    params = fitted(trees, space).best_params_
    assert (type(params["max_depth"]), type(params["n_estimators"])) == (int, int)


def test_no_rounds_is_a_failed_trial(trees, tune, payments):
    search = tune(None, {"n_estimators": hp.randint("n", 2)}, models=[trees], n_iter=6)
    results = search.fit(*payments).cv_results_
    assert {*zip(results["param_n_estimators"], results["state"], strict=True)} == {
        (0, "failed"),
        (1, "complete"),
    }


def test_a_misspelt_setting_is_named(trees, fitted):
    with pytest.raises(InputError, match=r"no setting 'max_dept'. Did you mean 'max_depth'"):
        fitted(trees, {"max_dept": 3})


# Each entry is one setting, after any others that it needs.
SHARED = [{"learning_rate": 0.02}, {"max_depth": 1}, {"n_estimators": 3}, {"subsample": 0.5}]
OWN = {
    "xgboost": [
        {"min_child_weight": 20},
        {"colsample_bytree": 0.5},
        {"colsample_bylevel": 0.5},
        {"colsample_bynode": 0.5},
        {"tree_method": "approx"},
        {"tree_method": "exact"},
        {"booster": "dart", "rate_drop": 0.5},
    ],
    "lightgbm": [
        {"min_child_weight": 20},
        {"min_child_samples": 80},
        {"colsample_bytree": 0.5},
        {"colsample_bynode": 0.5},
        {"n_estimators": 40, "boosting_type": "dart"},
        {"boosting_type": "dart", "drop_rate": 0.9},
        {"learning_rate": 0.5, "boosting_type": "goss"},
    ],
    "catboost": [
        {"min_child_samples": 80},
        {"grow_policy": "Depthwise", "min_child_samples": 80},
        {"colsample_bylevel": 0.5},
        {"boosting_type": "Ordered"},
        {"bootstrap_type": "Bayesian"},
        {"bootstrap_type": "Bayesian", "bagging_temperature": 2},
    ],
}


@pytest.fixture
def shared_loss(payments):
    """Return the log loss of a booster's settings on one fold."""
    (X, y), places = payments, np.arange(600)
    features = FeaturePipeline.fit(X, (), FOR_TREES).transform(X)
    sample = TrainingSet(features, y.to_numpy(), None, Layout({0: 0, 1: 1}))
    trainer = Trainer(sample, [Fold(places[:400], places[400:])], seed=0)

    def loss(booster, settings):
        candidate = space_for(None, FEW | settings, [booster]).decode({})
        return log_loss(y[400:], trainer.fit_fold(candidate, 0).raw)

    return loss


@pytest.fixture
def loss(shared_loss, monkeypatch):
    """Score settings, always on bins of their own, so that only the settings make a difference."""
    monkeypatch.setattr("bottomline.models.learners.booster.NATIVE_API_SETTINGS", set())
    return shared_loss


@pytest.mark.parametrize(
    ("name", "settings"), [(name, one) for name in OWN for one in SHARED + OWN[name]], ids=str
)
def test_each_usual_setting_takes_effect(name, settings, loss):
    assert loss(name, settings) != loss(name, dict([*settings.items()][:-1]))


def test_on_shared_bins_each_of_them_does_too(booster, shared_loss):
    plain = shared_loss(booster, {})
    for settings in SHARED + [one for one in OWN[booster] if len(one) == 1]:
        assert shared_loss(booster, settings) != plain, settings


@pytest.mark.parametrize(
    ("name", "needed", "ignored"),
    [
        ("lightgbm", {"learning_rate": 0.5, "boosting_type": "goss"}, {"subsample": 0.5}),
        ("catboost", {"boosting_type": "Ordered"}, {"min_child_samples": 80}),
    ],
)
def test_a_setting_that_does_not_apply_is_accepted_and_changes_nothing(name, needed, ignored, loss):
    assert loss(name, needed | ignored) == loss(name, needed)


@pytest.mark.parametrize(
    ("name", "alias", "usual", "value"),
    [
        ("xgboost", "eta", "learning_rate", 0.02),
        ("lightgbm", "min_data_in_leaf", "min_child_samples", 80),
        ("lightgbm", "bagging_fraction", "subsample", 0.5),
        ("lightgbm", "num_round", "n_estimators", 3),
        ("catboost", "depth", "max_depth", 2),
    ],
)
def test_an_alias_means_the_same(name, alias, usual, value, loss):
    assert loss(name, {alias: value}) == loss(name, {usual: value}) != loss(name, {})


def test_lightgbm_agrees_with_the_table_of_its_aliases(capfd):
    """Given two spellings of one setting, LightGBM says which of them it ignores."""
    rows = lightgbm.Dataset(np.zeros((2, 1)), [0, 1], params={"verbosity": -1}).construct()
    for alias, usual in BOOSTERS["lightgbm"].synonyms.items():
        if alias not in (usual, "eval_metric", "verbose"):
            with suppress(lightgbm.basic.LightGBMError):
                lightgbm.Booster({"verbosity": 1, alias: 1, usual: 2}, rows)
            assert re.search("will be (ignored|overridden)", capfd.readouterr().out), alias


def test_lightgbm_s_rarer_settings_are_known_too(fitted):
    assert fitted("lightgbm", FEW | {"min_data_in_bin": 5}).best_params_["min_data_in_bin"] == 5
    with pytest.raises(InputError, match="Did you mean 'min_data_in_bin'"):
        fitted("lightgbm", {"min_data_in_bim": 5})


def test_eval_metric_decides_where_to_stop(booster, fitted):
    metric = {"xgboost": "error", "lightgbm": "error", "catboost": "Accuracy"}[booster]
    slow = {"learning_rate": 0.02}
    rounds = [
        fitted(booster, s).cv_results_["rounds"][0] for s in (slow, slow | {"eval_metric": metric})
    ]
    assert rounds[0] != rounds[1]


@pytest.mark.parametrize("labels", [(0, 1), ("ok", "fraud"), (1, 0)])
def test_as_a_user_s_estimator_it_stops_early_and_is_refitted(
    booster, labels, tune, payments, tmp_path
):
    X, y = payments
    given = BUILT_IN[booster].classifier_class(
        n_estimators=300, early_stopping_rounds=5, max_depth=2
    )
    search = tune(given, {"learning_rate": 0.3}, n_iter=1, positive=labels[1])
    search.fit(X, y.map(dict(enumerate(labels))))
    settings = search.best_estimator_.get_params()
    assert (settings["n_estimators"], settings["max_depth"]) == (search.cv_results_["rounds"][0], 2)
    assert roc_auc_score(y, search.policy_.decide(X)["probability"]) > 0.8
    search.policy_.save(tmp_path)
    assert not list(tmp_path.glob("*.pickle"))
    assert load_policy(tmp_path).decide(X).equals(search.policy_.decide(X))


@pytest.mark.parametrize("labels", [(1, 2), (-1, 1), ("no", "yes")])
def test_the_spelling_of_the_labels_changes_nothing(booster, labels, tune, payments):
    def loss(negative, positive):
        weighted = {
            "lightgbm": {"class_weight": {negative: 1, positive: 3}},
            "xgboost": {"scale_pos_weight": 3},
            "catboost": {"class_weights": {negative: 1, positive: 3}},
        }
        given = BUILT_IN[booster].classifier_class(early_stopping_rounds=3, **weighted[booster])
        search = tune(given, {"learning_rate": 0.3}, n_iter=1, positive=positive)
        return search.fit(payments[0], payments[1].map({0: negative, 1: positive})).min_loss

    assert loss(*labels) == pytest.approx(loss(0, 1))


def test_the_default_space_leaves_an_estimator_s_own_settings(booster, tune, payments):
    given = BUILT_IN[booster].classifier_class(n_estimators=5, learning_rate=0.77)
    search = tune(given, n_iter=1).fit(*payments)
    assert search.best_estimator_.get_params()["learning_rate"] == 0.77
    assert "subsample" in search.best_params_


def test_the_ways_of_saving_memory_on_a_large_table_keep_the_score(tune, payments, monkeypatch):
    plain = tune(n_iter=7).fit(*payments).cv_results_.sort_values("trial")["loss"].tolist()
    monkeypatch.setattr(rows, "MAX_CELLS_FOR_ALL_BINS", 0)
    monkeypatch.setattr(rows, "ROWS_AT_ONCE", 97)
    assert tune(n_iter=7).fit(*payments).cv_results_.sort_values("trial")["loss"].tolist() == plain
    monkeypatch.setattr(xgboost, "ROWS_FOR_CUTS", 200)
    sampled = tune(n_iter=1).fit(*payments).min_loss
    assert plain[0] != sampled == pytest.approx(plain[0], rel=0.05)


def test_on_shared_bins_a_booster_is_what_its_own_estimator_is(
    booster, tune, payments, monkeypatch
):
    weights = 1 + np.arange(600) % 3
    shared = tune(n_iter=2, models=[booster]).fit(*payments, weights)
    monkeypatch.setattr(BOOSTERS[booster], "binned_settings", ())
    own = tune(n_iter=2, models=[booster]).fit(*payments, weights)
    assert shared.cv_results_["loss"].tolist() == pytest.approx(own.cv_results_["loss"], rel=0.02)


def test_the_same_seed_saves_the_same_files(model, fitted, tmp_path):
    for name in ("first", "second"):
        fitted(model, None).policy_.save(tmp_path / name)
    first, second = (tmp_path / name / "policy.json" for name in ("first", "second"))
    assert first.read_text() == second.read_text()


@pytest.mark.parametrize(
    "given",
    [
        CatBoostClassifier(iterations=200, use_best_model=True, bagging_temperature=1),
        CatBoostClassifier(iterations=200, od_type="Iter", od_wait=3),
        XGBClassifier(n_estimators=200, callbacks=[EarlyStopping(rounds=3)]),
    ],
)
def test_a_booster_s_other_ways_to_stop_early(given, tune, numeric):
    search = tune(given, n_iter=1).fit(*numeric)
    assert (
        search.best_estimator_.get_params()["n_estimators"] == search.cv_results_["rounds"][0] < 200
    )


def test_at_the_end_of_a_pipeline_it_does_as_it_does_alone(booster, tune, numeric):
    given = BUILT_IN[booster].classifier_class(early_stopping_rounds=3, random_state=1)
    space = {"subsample": 0.5, "max_depth": 2.0, "learning_rate": 0.3}
    steps = Pipeline([("same", FunctionTransformer()), ("last", given)])
    weights = 1 + np.arange(600) % 3
    alone = tune(given, space, n_iter=1).fit(*numeric, weights)
    piped = tune(steps, {f"last__{name}": space[name] for name in space}, n_iter=1)
    piped.fit(*numeric, weights)
    assert piped.min_loss == pytest.approx(alone.min_loss)
    np.testing.assert_allclose(
        piped.predict_proba(numeric[0]), alone.predict_proba(numeric[0]), 1e-5
    )
