"""What every learner promises, whether it is built in or a user's own estimator.

Settings refer to the user's labels and columns, outputs follow ``classes_``, and margins are not
taken for probabilities.
"""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from bottomline import InputError, load_policy
from bottomline.models.learners import BOOSTERS, BUILT_IN


class Backwards(ClassifierMixin, BaseEstimator):
    """A user's classifier whose classes are not sorted."""

    def fit(self, X, y, sample_weight=None):
        self.model_ = GaussianNB().fit(X, y, sample_weight)
        self.classes_ = self.model_.classes_[::-1]
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)[:, ::-1]


FEW = {"n_estimators": 30, "learning_rate": 0.2, "max_depth": 3}
OWN = {
    "XGBClassifier": XGBClassifier(**FEW),
    "LGBMClassifier": LGBMClassifier(**FEW),
    "CatBoostClassifier": CatBoostClassifier(**FEW),
    "pipeline": make_pipeline(StandardScaler(), CatBoostClassifier(**FEW)),
    "forest": RandomForestClassifier(20, min_samples_leaf=5),
    "voting": VotingClassifier(
        [("a", GaussianNB()), ("b", LGBMClassifier(**FEW, verbose=-1))], voting="soft"
    ),
    "backwards": Backwards(),
}


@pytest.fixture(params=[*BUILT_IN, *OWN])
def learner(request, tune):
    options = (
        {"models": [request.param]}
        if request.param in BUILT_IN
        else {"estimator": OWN[request.param]}
    )
    return tune(**options, param_distributions=None if "models" in options else {}, n_iter=1)


def graded(labels, seed=0, rows=600):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=rows), "noise": rng.normal(size=rows)})
    grades = pd.qcut(X["x"] + rng.normal(0, 0.5, rows), len(labels), labels=False)
    return X, np.array(labels)[grades]


def assert_follows_classes(search, labels, tmp_path):
    X, y = graded(labels, seed=1)
    search.policy_.save(tmp_path)
    probabilities = load_policy(tmp_path, trust=True).predict_proba(X)
    np.testing.assert_allclose(probabilities, search.predict_proba(X), atol=1e-6)
    assert search.classes_.tolist() == sorted(labels)
    assert (
        min(roc_auc_score(y == one, probabilities[:, k]) for k, one in enumerate(search.classes_))
        > 0.68
    )
    assert log_loss(y, probabilities) < 0.75 * np.log(len(labels))


@pytest.mark.parametrize(
    ("labels", "positive"),
    [((0, 1), 0), (("ok", "fraud"), "fraud"), (("6", "12"), "6"), (("6", "12", "24"), None)],
)
def test_outputs_follow_the_classes(learner, labels, positive, tmp_path):
    search = learner.set_params(positive=positive).fit(*graded(labels), np.arange(600) % 2 + 1)
    assert_follows_classes(search, labels, tmp_path)


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), ("6", "12", "24")])
def test_class_weights_in_any_order_leave_the_outputs_in_order(labels, tune, tmp_path):
    weights = {label: 1 + place for place, label in reversed([*enumerate(labels)])}
    search = tune(CatBoostClassifier(**FEW, class_weights=weights), {}, n_iter=1)
    assert_follows_classes(search.fit(*graded(labels)), labels, tmp_path)


@pytest.mark.parametrize(
    ("model", "setting"), [("lightgbm", "class_weight"), ("catboost", "class_weights")]
)
@pytest.mark.parametrize(("labels", "positive"), [((0, 1), 0), (("ok", "fraud"), "fraud")])
def test_a_built_in_learner_s_class_weights_name_the_user_s_labels(
    model, setting, labels, positive, tune
):
    X, y = graded(labels)
    for heavy in labels:
        space = FEW | {setting: {label: 9 if label == heavy else 1 for label in labels}}
        search = tune(None, space, models=[model], positive=positive, n_iter=1).fit(X, y)
        assert (search.best_estimator_.predict(search.policy_.prepare(X)) == heavy).mean() > 0.6


def test_class_weights_for_other_labels_are_told_the_right_ones(tune):
    with pytest.raises(InputError, match=r"names 0, which is no label\. Choose from 'No', 'Yes'"):
        tune(LGBMClassifier(class_weight={0: 1, 1: 9}), {}, n_iter=1).fit(*graded(("No", "Yes")))


def logistic(y, margin):
    return expit(margin) - y, expit(margin) * (1 - expit(margin))


@pytest.mark.parametrize(
    "options",
    [
        {"estimator": LGBMClassifier(**FEW, objective=logistic)},
        {"estimator": XGBClassifier(**FEW, objective=logistic)},
        {"estimator": XGBClassifier(**FEW, objective="binary:logitraw")},
        {
            "estimator": make_pipeline(
                StandardScaler(), XGBClassifier(**FEW, objective="binary:logitraw")
            )
        },
        {"models": ["xgboost"], "param_distributions": FEW | {"objective": "binary:logitraw"}},
    ],
)
@pytest.mark.parametrize("positive", [0, 1])
def test_margins_are_calibrated(options, positive, tune, tmp_path):
    search = tune(**{"param_distributions": {}} | options, positive=positive, n_iter=1)
    assert_follows_classes(search.fit(*graded((0, 1))), (0, 1), tmp_path)
    X, y = graded((0, 1), seed=1)
    assert roc_auc_score(y, search.predict_proba(X)[:, 1]) > roc_auc_score(y, X["x"]) - 0.02
    assert search.policy_.predictor.calibrator.slope == pytest.approx(1, abs=0.5)


def test_margins_from_any_other_estimator_are_refused(tune):
    class Scores(LogisticRegression):
        def predict_proba(self, X):
            return self.decision_function(X)

    margins = Scores()
    with pytest.raises(InputError, match="probabilities, and not margins"):
        tune(margins, {}, n_iter=1).fit(*graded((0, 1)))


def loans():
    """Risk rises and falls with debt, so only a constraint on that very column is monotone."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"key": range(900), "note": "x", "town": rng.choice([*"abc"], 900)})
    X["opened"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=900), "D")
    X["total debt"], X["age"] = rng.uniform(0, 9, 900), rng.normal(size=900)
    return X, rng.random(900) < expit(
        X["total debt"] / 3 - 1.5 + 2 * np.sin(2 * X["total debt"]) - X["age"]
    )


BY_POSITION, BY_NAME = [0, 0, 0, 1, 0], {"total debt": 1}


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"models": [name], "param_distributions": FEW | {"monotone_constraints": given}}
            for name in BOOSTERS
            for given in (BY_POSITION, BY_NAME, "(0,0,0,1,0)", [0, *BY_POSITION])
        ),
        *(
            {"estimator": cls.classifier_class(**FEW, monotone_constraints=given)}
            for cls in BOOSTERS.values()
            for given in (BY_POSITION, BY_NAME)
        ),
        {"estimator": CatBoostClassifier(**FEW, monotone_constraints="total debt:1")},
        {"estimator": HistGradientBoostingClassifier(max_iter=30, monotonic_cst=BY_POSITION)},
        {"estimator": RandomForestClassifier(20, monotonic_cst=BY_POSITION)},
        {
            "estimator": make_pipeline(
                StandardScaler(), XGBClassifier(**FEW, monotone_constraints=BY_NAME)
            )
        },
        {
            "estimator": CalibratedClassifierCV(
                XGBClassifier(**FEW, monotone_constraints=BY_NAME), cv=2
            )
        },
    ],
)
def test_a_monotone_constraint_holds_on_the_user_s_column(options, tune):
    X, y = loans()
    search = tune(**{"param_distributions": {}} | options, ignore="note", n_iter=1).fit(X, y)
    grid = [
        search.predict_proba(X[:15].assign(**{"total debt": debt}))[:, 1]
        for debt in np.arange(0, 9, 0.5)
    ]
    assert np.diff(grid, axis=0).min() >= -1e-9
    assert (grid[-1] - grid[0]).mean() > 0.1
    older, younger = (search.predict_proba(X[:15].assign(age=age))[:, 1].mean() for age in (1, -1))
    assert older < younger - 0.05


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"debt": 1}, "names the column 'debt'"),
        ([1, 0], "has 2 values"),
        ({"town": 1}, "cannot hold on 'town'"),
    ],
)
def test_a_constraint_that_cannot_be_placed_is_named(given, message, tune):
    with pytest.raises(InputError, match=message):
        tune(XGBClassifier(monotone_constraints=given), {}, n_iter=1).fit(*loans())


@pytest.mark.parametrize(
    "estimator",
    [
        CatBoostClassifier(**FEW, ignored_features=[4]),
        CatBoostClassifier(**FEW, first_feature_use_penalties={"total debt": 1e6}),
        LGBMClassifier(**FEW, interaction_constraints=[[2, 3], ["age"]]),
        LGBMClassifier(**FEW, feature_contri=[1, 1, 1, 1, 0, 1]),
    ],
)
def test_other_settings_find_the_user_s_column_too(estimator, tune):
    X, y = loans()
    search = tune(estimator, {}, n_iter=1).fit(X, y)
    plain = search.predict_proba(X)
    assert np.allclose(search.predict_proba(X.assign(**{"total debt": 1.0})), plain)
    assert not np.allclose(search.predict_proba(X.assign(age=1.0)), plain)


def test_such_a_mistake_stops_the_search_although_other_learners_work(tune):
    spaces = {"xgboost": {"monotone_constraints": {"debt": 1}}, "lightgbm": FEW}
    with pytest.raises(InputError, match="names the column 'debt'"):
        tune(None, spaces, models=[*spaces]).fit(*loans())


def test_xgboost_s_interaction_constraints_take_the_user_s_names(tune):
    X, y = loans()
    apart = XGBClassifier(
        **FEW, interaction_constraints=[["total debt"], ["age", "opened"], ["town", "key"]]
    )
    search = tune(apart, {}, n_iter=1).fit(X, y)
    odds = [search.predict_proba(X.assign(**{"total debt": debt}))[:, 1] for debt in (1.0, 5.5)]
    assert np.ptp(np.log(odds[0] / (1 - odds[0]) / odds[1] * (1 - odds[1]))) < 1e-3


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMClassifier(**FEW, categorical_feature=[1]),
        HistGradientBoostingClassifier(max_iter=5, categorical_features=["code"]),
        HistGradientBoostingClassifier(max_iter=5, categorical_features=[False, True, False]),
        CatBoostClassifier(**FEW, cat_features=[1]),
    ],
)
def test_a_column_that_is_named_as_a_category_is_one(estimator, tune):
    X, y = loans()
    X = X[["opened"]].assign(code=X["key"] % 5, age=X["age"])
    prepared = tune(estimator, {}, n_iter=1).fit(X, y).policy_.prepare(X)
    assert [*prepared.select_dtypes("category")] == ["code"]


@pytest.mark.parametrize("first", [20_240_130, 12_000_001, 1_700_000_000_000])
def test_large_whole_numbers_stay_distinct(learner, first):
    rng = np.random.default_rng(0)
    step = rng.integers(4, size=600)
    X = pd.DataFrame({"code": first + step})
    y = rng.random(600) < np.array([0.1, 0.35, 0.65, 0.9])[step]
    chances = learner.fit(X, y).predict_proba(pd.DataFrame({"code": first + np.arange(4)}))[:, 1]
    assert chances == pytest.approx([0.1, 0.35, 0.65, 0.9], abs=0.1)


def test_no_cv_is_five_stratified_folds(tune):
    X, y = graded((0, 1))
    X, y = X.iloc[order := np.argsort(y)], y[order]
    table = tune(LogisticRegression(), cv=None, n_iter=1).fit(X, y).out_of_fold_
    assert table.groupby("out_of_fold.fold")["out_of_fold.outcome"].mean().tolist() == [0.5] * 5


@pytest.mark.parametrize("setting", ["neg_bagging_fraction", "pos_bagging_fraction"])
def test_bagging_one_class_takes_effect(setting, tune):
    X, y = graded((0, 1))
    search = tune(None, FEW | {setting: 0.2}, models=["lightgbm"], n_iter=1).fit(X, y)
    raw = search.best_estimator_.predict_proba(search.policy_.prepare(X))[:, 1].mean()
    assert raw > 0.58 if setting.startswith("neg") else raw < 0.42


def test_an_ensemble_s_members_get_the_weights(tune):
    (X, y), weights = graded((0, 1)), np.arange(600) % 5
    given = VotingClassifier(
        [("linear", LogisticRegression()), ("bayes", GaussianNB())], voting="soft"
    )
    search = tune(given, {}, n_iter=1).fit(X, y, weights)
    by_hand = clone(given).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(search.best_estimator_.predict_proba(X), by_hand.predict_proba(X))


def test_a_frozen_estimator_is_not_fitted_again(tune, tmp_path):
    labels = ("ok", "fraud")
    model = LogisticRegression().fit(*graded(labels, seed=2))
    before, (X, y) = model.coef_.copy(), graded(labels)
    search = tune(FrozenEstimator(model), positive="fraud", n_iter=1).fit(X, y)
    assert_follows_classes(search, labels, tmp_path)
    np.testing.assert_array_equal(search.best_estimator_.coef_, before)


def test_a_fold_without_positives_is_left_out_of_the_mean_roc_auc(tune):
    X, y = graded((0, 1))
    y[:200] = 0
    (trial,) = (
        tune(GaussianNB(), scoring="roc_auc", cv=KFold(3), n_iter=1)
        .fit(X, y)
        .cv_results_.itertuples()
    )
    assert np.isnan(trial.split0_test_score)
    assert trial.score == pytest.approx((trial.split1_test_score + trial.split2_test_score) / 2)


def test_a_space_for_a_model_that_is_not_searched_is_an_error(tune):
    with pytest.raises(InputError, match="space for 'catboost', which is not in `models`"):
        tune(None, {"catboost": FEW}, models=["xgboost"]).fit(*graded((0, 1)))
