"""What a trial's loss is, and which rule the policy ends up with."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hyperopt import hp
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    StratifiedKFold,
    TimeSeriesSplit,
    cross_val_predict,
    cross_validate,
)
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from bottomline import (
    BinaryClassificationObjective,
    CostBenefitMatrix,
    FraudCost,
    InputError,
    evaluate,
    load_policy,
)
from bottomline.data.labels import by_outcome

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
COSTS = CostBenefitMatrix(true_positive=-5, false_positive=-5, false_negative="-amount")


class Reader(ClassifierMixin, BaseEstimator):
    """Gives the probability that stands in a column."""

    def __init__(self, column="p"):
        self.column = column

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        return np.column_stack([1 - X[self.column], X[self.column]])


class Accuracy(BinaryClassificationObjective):
    def objective_function(self, y_true, y_predicted, X):
        return (y_true == y_predicted).mean()


class OverFifty(Accuracy):
    def decision_function(self, ypred_proba, threshold, X):
        return ypred_proba * X["amount"] > 50


def test_metric_targets_are_what_cross_validate_gives(tune, numeric):
    ideals, W = (
        {"roc_auc": 1, "f1": 1, "neg_log_loss": 0},
        np.array([[2, 1, 0], [1, 2, 0], [0, 0, 1]]),
    )
    given = XGBClassifier(n_estimators=10, subsample=0.7, n_jobs=1)
    search = tune(given, {"max_depth": hp.randint("d", 1, 9)}, ideals, weights_matrix=W, n_iter=3)
    results = search.fit(*numeric).cv_results_
    for row in results.to_dict("records"):
        scores = cross_validate(
            given.set_params(**row["params"]), *numeric, cv=FOLDS, scoring=[*ideals]
        )
        gap = np.array([ideal - scores[f"test_{name}"].mean() for name, ideal in ideals.items()])
        assert row["loss"] == pytest.approx(np.sqrt(gap @ W @ gap))
        assert [row[f"{name}_loss"] for name in ideals] == pytest.approx(gap**2, rel=1e-5)
        assert [row[f"split{k}_test_f1"] for k in range(3)] == pytest.approx(scores["test_f1"])
    assert results["loss"].is_monotonic_increasing
    assert search.min_loss == results["loss"][0] == -search.best_score_


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "average_precision"])
@pytest.mark.parametrize("cv", [FOLDS, TimeSeriesSplit(3), [(range(400), range(400, 500))]])
def test_refitting_the_reported_settings_gives_the_reported_score(scoring, cv, tune, numeric):
    given = LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    search = tune(given, {"num_leaves": hp.choice("n", [2, 5, 9])}, scoring, cv=cv).fit(*numeric)
    splits = cv if hasattr(cv, "split") else [tuple(map(list, cv[0]))]
    scores = cross_validate(
        given.set_params(**search.best_params_), *numeric, cv=splits, scoring=scoring
    )
    assert search.best_score_ == pytest.approx(scores["test_score"].mean())


def test_built_in_learners_repeat_their_reported_score(tune, payments):
    first = tune(scoring=COSTS, n_iter=3).fit(*payments)
    assert (
        tune(None, first.best_params_, COSTS, n_iter=1).fit(*payments).best_score_
        == first.best_score_
    )


def test_money_is_scored_on_pooled_calibrated_out_of_fold_predictions(tune, numeric):
    X, y = numeric
    search = tune(LogisticRegression(), scoring=COSTS, n_iter=1).fit(X, y)
    raw = cross_val_predict(LogisticRegression(), X, y, cv=FOLDS, method="predict_proba")[:, 1]
    flagged = search.policy_.predictor.calibrator.apply(by_outcome(raw))[:, 1] * X["amount"] > 5
    assert search.best_score_ == pytest.approx(np.where(flagged, -5, -X["amount"] * y).mean())


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)]
)
def test_out_of_fold_means_each_row_as_often_as_it_is_validated(cv, tune, numeric):
    X, y = numeric
    splits = list(cv.split(X, y))[:3]
    search = tune(Reader(), scoring=COSTS, n_iter=1, cv=splits, decision="expected_value")
    X = X.assign(p=1 / (1 + np.exp(-X["risk"])))
    rows = np.concatenate([validation for _, validation in splits])
    assert search.fit(X, y).best_score_ == pytest.approx(search.score(X.iloc[rows], y.iloc[rows]))


def test_trials_are_not_scored_on_their_training_rows(tune, numeric):
    search = tune(DecisionTreeClassifier(), {"max_depth": hp.choice("d", [2, 50])}, n_iter=5)
    assert search.fit(*numeric).best_params_ == {"max_depth": 2}
    assert 50 in search.cv_results_["param_max_depth"].tolist()


def test_a_model_that_ranks_perfectly_below_a_half_wins(tune):
    y = np.arange(60) % 2
    X = pd.DataFrame(
        {"a": 0.1 + 0.1 * y, "b": np.where(np.arange(60) % 10 < 2, 0.9 - 0.8 * y, 0.1 + 0.8 * y)}
    )
    for scoring in (Accuracy(), CostBenefitMatrix(1, 1)):
        search = tune(Reader(), {"column": hp.choice("c", ["a", "b"])}, scoring, n_iter=6)
        search.set_params(confirmed=["a", "b"]).fit(X, y)
        assert (search.best_params_, search.best_score_) == ({"column": "a"}, 1)
        assert search.predict(X).tolist() == y.tolist()


def test_the_objective_steers_the_search(tune):
    """One column knows the few large payments, the other the many small ones."""
    y, is_large = np.arange(300) % 2, np.arange(300) % 10 < 2
    sure = 0.1 + 0.8 * y
    X = pd.DataFrame(
        {
            "large": np.where(is_large, sure, 0.5),
            "small": np.where(is_large, 0.5, sure),
            "amount": np.where(is_large, 1000, 2),
        }
    )
    money = CostBenefitMatrix(false_positive=-20, false_negative="-amount")
    for scoring, best in ((money, "large"), ("accuracy", "small")):
        space = {"column": hp.choice("c", ["large", "small"])}
        search = tune(Reader(), space, scoring, n_iter=6, ignore=["amount"])
        assert search.fit(X, y).best_params_ == {"column": best}


def test_a_user_s_rule_holds_in_the_search_the_policy_the_ledger_and_after_reloading(
    tune, tmp_path
):
    y = np.tile([1] + [0] * 9 + [1] * 9 + [0], 15)
    X = pd.DataFrame({"p": np.tile(np.repeat([0.1, 0.9], 10), 15)})
    X["amount"] = np.where(X["p"] < 0.5, 1000, 1)
    search = tune(Reader(), scoring=OverFifty(), n_iter=1).fit(X, y)
    search.policy_.save(tmp_path)
    two = pd.DataFrame({"p": [0.1, 0.9], "amount": [1000, 1]})
    assert search.best_score_ == pytest.approx(0.1)
    assert (
        search.predict(two).tolist()
        == load_policy(tmp_path, trust=True).predict(two).tolist()
        == [1, 0]
    )
    ledger = evaluate(search, two, [0, 1]).ledger
    assert ledger["decision"].tolist() == [1, 0]
    with pytest.raises(InputError, match="'amount' is empty in row 0"):
        search.predict(two.assign(amount=[np.nan, 1]))
    with pytest.raises(InputError, match="has a decision_function of its own"):
        search.set_params(decision="threshold").fit(X, y)


@pytest.mark.parametrize(
    ("decision", "rule"),
    [("auto", "expected_value"), ("threshold", "threshold"), ("objective", "objective")],
)
def test_each_rule_decides_as_it_says(decision, rule, tune, numeric):
    X, y = numeric
    search = tune(LogisticRegression(), scoring=FraudCost(0, 0.2), decision=decision).fit(X, y)
    p, threshold = search.predict_proba(X)[:, 1], search.policy_.rule.to_dict()["threshold"]
    by_hand = {
        "expected_value": lambda: p > 0.2 * (1 - p),
        "threshold": lambda: p > threshold,
        "objective": lambda: p * X["amount"] > threshold,
    }
    assert search.policy_.rule.name == rule
    assert search.predict(X).tolist() == by_hand[rule]().tolist()
    assert (search.rule_comparison_ is None) == (decision != "auto")


def test_a_clearly_better_rule_takes_over(tune):
    """No sigmoid fits these three groups, and the middle one ends up on the wrong side."""
    group = np.arange(3000) % 3
    y = np.random.default_rng(0).random(3000) < np.array([0.01, 0.7, 0.7])[group]
    X = pd.DataFrame({"p": np.array([0.1, 0.11, 0.9])[group]})
    search = tune(Reader(), scoring=CostBenefitMatrix(1, 1), n_iter=1).fit(X, y)
    assert search.predict(X[:3]).tolist() == [False, True, True]
    assert search.rule_comparison_.set_index("rule")["chosen"].idxmax() == "threshold"


def test_a_metric_keeps_the_model_s_cut_unless_a_threshold_is_asked_for(tune, numeric):
    X, y = numeric
    given = LogisticRegression(class_weight={0: 20, 1: 1})
    plain, tuned = (tune(given, scoring="f1", decision=d).fit(X, y) for d in ("auto", "threshold"))
    assert plain.predict(X).tolist() == plain.best_estimator_.predict(X).tolist()
    assert tuned.best_score_ > plain.best_score_ + 0.2
    with pytest.raises(InputError, match="no payoff for each row"):
        tune(given, scoring="f1", decision="expected_value").fit(X, y)


def test_an_objective_that_needs_probabilities_gets_them(tune, numeric):
    class Brier(BinaryClassificationObjective):
        greater_is_better, score_needs_proba = False, True

        def objective_function(self, y_true, y_predicted, X):
            return ((y_true - y_predicted) ** 2).mean()

    X, y = numeric
    search = tune(LogisticRegression(), scoring=Brier()).fit(X, y)
    assert search.score(X, y) == pytest.approx(-((y - search.predict_proba(X)[:, 1]) ** 2).mean())
    assert search.min_loss == pytest.approx(-search.score(X, y), abs=0.01)


@pytest.mark.parametrize("scoring", [FraudCost(), "roc_auc"])
def test_class_weights_do_not_reach_the_served_probabilities(scoring, tune):
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < 0.02
    X = pd.DataFrame({"risk": rng.normal(2.0 * y), "amount": 1})
    search = tune(LogisticRegression(class_weight="balanced"), scoring=scoring).fit(X, y)
    assert search.best_estimator_.predict_proba(X)[:, 1].mean() > 0.15
    assert search.predict_proba(X)[:, 1].mean() == pytest.approx(0.02, abs=0.003)


def test_where_flagging_all_is_best_it_does_so_and_says_so(tune, payments):
    X, y = payments[0][["noise"]], payments[1]
    with pytest.warns(UserWarning, match="No proven gain.* deciding 1 for every row"):
        search = tune(scoring=CostBenefitMatrix(-1, 0, -1, -50)).fit(X, y)
    assert search.predict(X).all()
    assert search.best_score_ == search.score(X, y) == -1


def test_a_later_change_to_the_objective_leaves_the_policy_alone(tune, numeric):
    cost = FraudCost(0, 0.2)
    search = tune(LogisticRegression(), scoring=cost).fit(*numeric)
    before, cost.interchange_fee = search.score(*numeric), 0.9
    assert search.score(*numeric) == before


@pytest.mark.parametrize(
    "scoring",
    [
        CostBenefitMatrix(false_positive=-5, false_negative="-claim"),
        CostBenefitMatrix(false_positive=-5, false_negative="-max(claim, 30) - amount"),
        CostBenefitMatrix(false_positive=-5, false_negative="-50 * claims"),
        FraudCost(amount_col="claim"),
    ],
)
def test_money_that_is_known_only_afterwards_never_steers_a_decision(scoring, tune, payments):
    X, y = payments
    X = X.assign(claim=X["amount"] * y, claims=y)
    search = tune(scoring=scoring, n_iter=1, ignore=["claim", "claims"])
    with pytest.raises(
        InputError, match=r"'claims?' is 0(.0)? in every row labelled 0.*`known_after`"
    ):
        search.fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        search.set_params(known_after=["claim", "claims"]).fit(X, y)
    assert search.predict(X).tolist() == search.predict(X.assign(claim=0, claims=0)).tolist()


def test_payoffs_that_make_no_sense_are_refused(tune, payments):
    with pytest.raises(InputError, match="put a minus before each cost"):
        tune(scoring=CostBenefitMatrix(1, 0, 2, "1 + amount")).fit(*payments)
    with pytest.raises(InputError, match="earn the same on every row"):
        tune(scoring=CostBenefitMatrix()).fit(*payments)
    gains_only = tune(scoring=CostBenefitMatrix(true_positive=5, true_negative=1), n_iter=1)
    assert gains_only.fit(*payments).best_score_ > 1


def test_a_payoff_that_is_often_zero_is_not_taken_for_hindsight(tune, payments):
    scoring = CostBenefitMatrix(false_positive=-2, false_negative="-max(0, amount - 20)")
    search = tune(scoring=scoring, n_iter=1).fit(*payments)
    assert search.policy_.rule.name == "expected_value"
