"""BayesSearchCV among scikit-learn's tools, and around its classifiers."""

import pickle

import numpy as np
import pytest
from catboost import CatBoostClassifier
from hyperopt import hp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_validate
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator
from xgboost import XGBClassifier

from bottomline import BayesSearchCV, FraudCost, InputError

pytestmark = pytest.mark.slow

C = {"C": hp.loguniform("C", -1, 1)}
ROUNDS = {"model": "xgboost", "n_estimators": hp.randint("n_estimators", 5, 10)}
WEIGHTS_ARE_NOT_ROWS = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Boosters bin and sample rows, so a weight of 2 is not quite a repeated row.",
)


@pytest.mark.parametrize(
    ("search", "exceptions"),
    [
        (BayesSearchCV(LogisticRegression(), C, n_iter=1, cv=2, verbose=False), {}),
        (BayesSearchCV(None, ROUNDS, n_iter=1, cv=2, verbose=False), WEIGHTS_ARE_NOT_ROWS),
    ],
    ids=["estimator", "built in"],
)
def test_estimator_checks(search, exceptions):
    results = check_estimator(search, expected_failed_checks=exceptions, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_it_pickles_with_all_built_in_learners(tune, payments):
    search = tune(scoring=FraudCost(0, 0.2), n_iter=4).fit(*payments)
    twin = pickle.loads(pickle.dumps(search))
    assert twin.policy_.decide(payments[0]).equals(search.policy_.decide(payments[0]))
    assert {*search.cv_results_["param_model"]} == {
        "lightgbm",
        "xgboost",
        "catboost",
        "extra_trees",
    }


@pytest.mark.filterwarnings("ignore:No proven gain")
def test_money_inside_cross_validate_equals_the_sum_by_hand(tune, payments):
    X, y = payments
    search = tune(LogisticRegression(), C, FraudCost(0, 0.2), ignore=["amount"])
    done = cross_validate(search, X, y, cv=3, return_estimator=True, return_indices=True)
    for score, fitted, rows in zip(
        done["test_score"], done["estimator"], done["indices"]["test"], strict=True
    ):
        amount, fraud = X["amount"].to_numpy()[rows], y.to_numpy()[rows] == 1
        flagged = fitted.predict(X.iloc[rows]) == 1
        lost = amount[fraud & ~flagged].sum() + 0.2 * amount[~fraud & flagged].sum()
        assert score == pytest.approx(-lost / amount.sum())


def test_it_ends_a_pipeline(tune, numeric):
    steps = make_pipeline(StandardScaler(), tune(LogisticRegression(), C, "roc_auc"))
    assert steps.fit(*numeric).score(*numeric) > 0.8
    assert steps[-1].best_estimator_.predict(steps[0].transform(numeric[0])).shape == (600,)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(max_iter=1000),
        GaussianNB(),
        RandomForestClassifier(10),
        HistGradientBoostingClassifier(max_iter=10),
        make_pipeline(SimpleImputer(), StandardScaler(), KNeighborsClassifier(15)),
        make_pipeline(StandardScaler(), XGBClassifier(n_estimators=5, n_jobs=1)),
        make_pipeline(
            make_column_transformer((OneHotEncoder(), ["shop"]), ("passthrough", ["risk"])),
            LogisticRegression(),
        ),
        StackingClassifier([("bayes", GaussianNB())]),
        XGBClassifier(n_estimators=5, tree_method="exact"),
        make_pipeline(CatBoostClassifier(cat_features=["shop"], iterations=10, depth=2)),
        CatBoostClassifier(cat_features=[0], iterations=10, depth=2),
        CatBoostClassifier(cat_features=["shop", "code"], iterations=10, class_weights=[1, 2]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_classifier_takes_text_missing_values_and_text_labels(estimator, tune, payments):
    X, y = payments
    X = X.assign(code=X.index % 3)
    search = clone(tune(estimator, {}, n_iter=1, positive="fraud"))
    search.fit(X, y.map({0: "ok", 1: "fraud"}))
    assert search.classes_.tolist() == ["fraud", "ok"]
    assert roc_auc_score(y, search.predict_proba(X)[:, 0]) > 0.8
    assert search.best_estimator_.predict_proba(search.policy_.prepare(X)).shape == (600, 2)


def test_the_estimator_s_settings_and_the_space_s_constants_are_kept(tune, numeric):
    given = RandomForestClassifier(7, criterion="entropy", class_weight={0: 1, 1: 3})
    space = {"max_depth": hp.quniform("max_depth", 2, 4, 1), "min_samples_leaf": 9}
    before = given.get_params()
    search = tune(given, space).fit(*numeric)
    assert search.best_estimator_.get_params() == before | search.best_params_ | {"random_state": 0}
    assert search.best_hyperparameters_["min_samples_leaf"] == 9
    assert given.get_params() == before
    assert not hasattr(given, "estimators_")


def test_a_synonym_in_the_space_replaces_the_estimator_s_setting(tune, numeric):
    search = tune(CatBoostClassifier(depth=6, iterations=5), {"max_depth": 2}).fit(*numeric)
    assert search.best_estimator_.get_all_params()["depth"] == 2


def test_the_best_estimator_is_refitted_on_all_rows_in_the_user_s_labels(tune, numeric):
    X, y = numeric[0], numeric[1].map({0: "ok", 1: "fraud"})
    given = LogisticRegression(class_weight={"fraud": 5, "ok": 1})
    search = tune(given, C).fit(X, y)
    by_hand = clone(given).set_params(**search.best_params_).fit(X, y)
    np.testing.assert_allclose(search.best_estimator_.coef_, by_hand.coef_)


def test_settings_that_share_an_expression_survive_a_clone(tune, numeric):
    share = hp.uniform("share", 0.5, 1)
    search = clone(tune(None, {"subsample": share, "colsample_bytree": share}, models=["xgboost"]))
    params = search.fit(*numeric).best_params_
    assert params["subsample"] == params["colsample_bytree"]


def test_a_classifier_without_probabilities_or_weights_is_explained(tune, numeric):
    with pytest.raises(InputError, match="LinearSVC has no predict_proba"):
        tune(LinearSVC()).fit(*numeric)
    with pytest.raises(InputError, match="takes no sample_weight"):
        tune(KNeighborsClassifier()).fit(*numeric, sample_weight=np.ones(600))


@pytest.mark.parametrize("estimator", [None, LogisticRegression()])
def test_feature_importances_follow_the_input_columns(estimator, payments, tune):
    search = tune(estimator, n_iter=1, ignore=["amount"]).fit(*payments)
    shares = dict(zip(search.feature_names_in_, search.feature_importances_, strict=True))
    assert shares["risk"] > shares["shop"] > shares["noise"] > shares["amount"] == 0
    assert sum(shares.values()) == pytest.approx(1)
