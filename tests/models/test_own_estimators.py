"""A user's estimator gets names that it takes, and a fitted one the categories that it would."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from hyperopt import hp
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from bottomline import BayesSearchCV, fit_policy, load_policy

XGBOOST = {"n_estimators": 5, "max_depth": 2, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 5, "num_leaves": 4, "n_jobs": 1, "verbose": -1}
CATBOOST = {"iterations": 10, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def rows(levels, name="shop"):
    """Return a table in which each level is more often positive than the one before."""
    rng = np.random.default_rng(0)
    places, x = rng.integers(len(levels), size=600), rng.normal(size=600)
    y = rng.random(600) < expit(x / 2 + 6 * places / (len(levels) - 1) - 3)
    return pd.DataFrame({"x": x, name: np.array(levels, object)[places]}), y.astype(int)


def search(estimator, space=None):
    return BayesSearchCV(estimator, space, n_iter=1, cv=2, random_state=0, verbose=False)


@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("savings", ["<100", "[100, 500)"]),
        ("job", ["self employed", "self_employed"]),
        ('age: {"years"}', ["young", "old"]),
    ],
)
def test_a_wrapped_booster_takes_any_names_and_levels(name, levels):
    X, y = rows(levels, name)
    members = [("a", XGBClassifier(**XGBOOST)), ("b", LGBMClassifier(**LIGHTGBM))]
    fitted = search(VotingClassifier(members, voting="soft")).fit(X, y)
    assert (fitted.predict(X) == y).mean() > 0.85


def test_so_does_a_booster_that_only_the_space_names():
    X, y = rows(["<100", "more"])
    space = {"model": hp.choice("model", [XGBClassifier(**XGBOOST)])}
    fitted = search(Pipeline([("model", LogisticRegression())]), space).fit(X, y)
    assert (fitted.predict(X) == y).mean() > 0.85


def test_other_names_reach_an_estimator_as_they_are():
    X, y = rows([0.0, 1.0], "order value")
    fitted = search(LogisticRegression()).fit(X, y)
    assert fitted.best_estimator_.feature_names_in_.tolist() == ["x", "order value"]


def encoded_by_sklearn():
    encoder = OneHotEncoder(handle_unknown="ignore")
    return make_pipeline(make_column_transformer((encoder, ["shop"])), LogisticRegression())


MODELS = {
    "catboost": lambda: CatBoostClassifier(cat_features=["shop"], **CATBOOST),
    "lightgbm": lambda: LGBMClassifier(**LIGHTGBM),
    "xgboost": lambda: XGBClassifier(enable_categorical=True, **XGBOOST),
    "sklearn": encoded_by_sklearn,
}


@pytest.mark.parametrize("levels", [["a", "b", "c", "new"], [1, 2, 3, 99]], ids=["text", "codes"])
@pytest.mark.parametrize("library", MODELS)
def test_a_category_that_the_policy_s_rows_lacked_is_left_to_the_model(library, levels, tmp_path):
    X, y = rows(levels[:3])
    model = MODELS[library]().fit(X.astype({"shop": "category"}), y)
    kept = (X["shop"] != levels[2]).to_numpy()
    fit_policy(model, X[kept].astype({"shop": "category"}), y[kept]).save(tmp_path / "policy")
    policy, new = load_policy(tmp_path / "policy", trust=True), pd.DataFrame({"shop": levels})
    new.insert(0, "x", 0.0)
    # XGBoost refuses a category that it has not seen, so it is given a missing one.
    shops = pd.Categorical(levels)
    shops = shops.remove_categories(levels[3]) if library == "xgboost" else shops
    own = model.predict_proba(new.assign(shop=shops))[:, 1]
    assert policy.predictor.predict_raw(new)[:, -1] == pytest.approx(own)
    found = policy.predict_proba(new)[:, 1]
    assert found[0] < found[1] < found[2]
    assert policy.decide_one(new.to_dict("records")[3])["probability"] == pytest.approx(found[3])


def test_a_wrapped_xgboost_model_gets_a_new_category_as_a_missing_one():
    X, y = rows(["a", "b"])
    X = X.astype({"shop": "category"})
    policy = fit_policy(CalibratedClassifierCV(MODELS["xgboost"](), cv=2).fit(X, y), X, y)
    new, missing = policy.predict_proba({"x": [0, 0], "shop": ["c", None]})[:, 1]
    assert new == missing
