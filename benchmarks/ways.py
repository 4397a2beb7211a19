"""The ways of getting from a table to decisions that are compared.

A way imports its library when it is made, so that importing is not timed, and so that this module
loads in every environment. It is then fitted on the training rows, and decides the test rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.tasks import COSTS, Task

TIME_LIMIT, WITH_FEATURES = 30, 60
FMIN_TRIALS = 100
AUTOGLUON = ("autogluon.tabular[lightgbm,catboost,xgboost]==1.6.3",)


class Decided(NamedTuple):
    """Each row's decision, its probability if the way uses one, and the log loss it expects."""

    decisions: Any
    probability: Any = None
    expected_loss: float = np.nan


Decide = Callable[[Task], Decided]
Fit = Callable[[Task, int], Decide]


class Way(NamedTuple):
    """A way's name in tables, how to make it, and what its own environment holds, if it has one."""

    title: str
    make: Callable[[], Any]
    installs: tuple[str, ...] = ()


def categories_of(train: pd.DataFrame) -> Callable[[pd.DataFrame], pd.DataFrame]:
    """Return a function that gives any rows the training rows' categories."""
    text = train.select_dtypes(exclude=["number", "datetime"])
    levels = {name: text[name].astype("category").cat.categories for name in text}

    def prepare(rows: pd.DataFrame) -> pd.DataFrame:
        coded = {
            name: pd.Categorical.from_codes(known.get_indexer(rows[name]), known)
            for name, known in levels.items()
        }
        return rows.assign(**coded).select_dtypes(exclude="datetime")

    return prepare


def _categories_of(train: Task) -> Callable[[Task], pd.DataFrame]:
    prepare = categories_of(train.features)
    return lambda task: prepare(task.features)


def _by_expected_value(probability: Callable[[Task], Any]) -> Decide:
    return lambda test: Decided(test.worth_flagging(chance := probability(test)), chance)


def _bottomline(timeout: float) -> Fit:
    from bottomline import BayesSearchCV, CostBenefitMatrix

    payoffs = CostBenefitMatrix("-C_TP", "-C_TN", "-C_FP", "-C_FN")

    def fit(train: Task, seed: int) -> Decide:
        search = BayesSearchCV(
            scoring=payoffs, timeout=timeout, ignore=COSTS, random_state=seed, verbose=False
        )
        past = train.features.join(train.costs), train.outcomes
        policy = search.set_params(**train.history or {}).fit(*past).policy_.with_history(*past)
        validation = policy.metadata.validation
        score = (validation.metrics["neg_log_loss"] if validation else None) or np.nan

        def decide(test: Task) -> Decided:
            rows = pd.concat([test.features, test.costs], axis=1)
            lines = policy.decide(rows, history=(rows, test.outcomes))
            return Decided(lines["decision"], lines["probability"], -score)

        return decide

    return fit


def _autogluon(time_limit: int) -> Fit:
    from autogluon.tabular import TabularPredictor

    def fit(train: Task, seed: int) -> Decide:
        predictor = TabularPredictor("outcome", eval_metric="log_loss", path="model", verbosity=0)
        predictor.fit(
            train.features.assign(outcome=train.outcomes),
            time_limit=time_limit,
            included_model_types=["GBM", "CAT", "XGB", "RF", "XT"],
            num_bag_folds=5,
            num_cpus=1,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
        )
        predictor.persist()  # Otherwise it reads its models from disk at each call.
        return _by_expected_value(lambda test: predictor.predict_proba(test.features)[1])

    return fit


def _flaml() -> Fit:
    from flaml import AutoML

    def fit(train: Task, seed: int) -> Decide:
        automl = AutoML(metric="log_loss", time_budget=TIME_LIMIT, n_jobs=1, seed=seed, verbose=0)
        automl.fit(train.features, train.outcomes, task="classification")
        return _by_expected_value(lambda test: automl.predict_proba(test.features)[:, 1])

    return fit


def _evalml() -> Fit:
    from evalml import AutoMLSearch

    def fit(train: Task, seed: int) -> Decide:
        categories = _categories_of(train)

        def prepare(task: Task) -> pd.DataFrame:
            # Left to guess the types, EvalML finds others in a few rows, and refuses them.
            frame = categories(task)
            text = frame.select_dtypes("category")
            frame.ww.init(
                logical_types={n: "Categorical" if n in text else "Double" for n in frame}
            )
            return frame

        search = AutoMLSearch(
            prepare(train),
            train.outcomes,
            problem_type="binary",
            objective="log loss binary",
            max_time=TIME_LIMIT,
            sampler_method=None,  # Resampling would bend the probabilities that the rule reads.
            optimize_thresholds=False,
            n_jobs=1,
            random_seed=seed,
        )
        search.search()
        best = search.best_pipeline
        return _by_expected_value(lambda test: best.predict_proba(prepare(test))[1])

    return fit


def _fmin() -> Fit:
    from hyperopt import fmin, hp, space_eval, tpe
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from xgboost.sklearn import XGBClassifier

    space = {
        "n_estimators": hp.uniformint("n_estimators", 50, 500),
        "max_depth": hp.uniformint("max_depth", 2, 8),
        "learning_rate": hp.loguniform("learning_rate", np.log(0.01), np.log(0.3)),
        "min_child_weight": hp.loguniform("min_child_weight", 0, np.log(30)),
        "subsample": hp.uniform("subsample", 0.5, 1),
        "colsample_bytree": hp.uniform("colsample_bytree", 0.4, 1),
        "reg_lambda": hp.loguniform("reg_lambda", np.log(0.1), np.log(30)),
    }
    model = partial(XGBClassifier, enable_categorical=True, n_jobs=1)

    def fit(train: Task, seed: int) -> Decide:
        prepare, folds = _categories_of(train), StratifiedKFold(5, shuffle=True, random_state=seed)
        X, y = prepare(train), train.outcomes

        def loss(settings: dict[str, Any]) -> float:
            scores = cross_val_score(model(**settings), X, y, cv=folds, scoring="neg_log_loss")
            return float(-scores.mean())

        rng = np.random.default_rng(seed)
        point = fmin(loss, space, tpe.suggest, FMIN_TRIALS, rstate=rng, verbose=False)
        best = model(**space_eval(space, point)).fit(X, y)
        return _by_expected_value(lambda test: best.predict_proba(prepare(test))[:, 1])

    return fit


def _threshold_tuner() -> Fit:
    from lightgbm import LGBMClassifier
    from sklearn.metrics import make_scorer
    from sklearn.model_selection import TunedThresholdClassifierCV

    def fit(train: Task, seed: int) -> Decide:
        def payoff(outcomes: pd.Series, flags: Any) -> float:
            rows = train.take(train.outcomes.index.get_indexer(outcomes.index))
            return float(-rows.cost_of(flags).sum())

        prepare = _categories_of(train)
        tuner = TunedThresholdClassifierCV(
            LGBMClassifier(n_jobs=1, verbosity=-1), scoring=make_scorer(payoff), random_state=seed
        ).fit(prepare(train), train.outcomes)
        return lambda test: Decided(tuner.predict(prepare(test)))

    return fit


def _lightgbm() -> Fit:
    from lightgbm import LGBMClassifier

    def fit(train: Task, seed: int) -> Decide:
        prepare = _categories_of(train)
        model: Any = LGBMClassifier(n_jobs=1, verbosity=-1).fit(prepare(train), train.outcomes)
        return _by_expected_value(lambda test: model.predict_proba(prepare(test))[:, 1])

    return fit


def _purpose_built() -> Fit:
    from lightgbm import LGBMClassifier, early_stopping

    from benchmarks.purpose_built import text_features, window_features

    def fit(train: Task, seed: int) -> Decide:
        built, for_test = window_features(train) if train.history else text_features(train)
        prepare = _categories_of(train._replace(features=built))
        X, y = prepare(train._replace(features=built)), train.outcomes
        cut, stopping = int(0.8 * len(y)), early_stopping(50, verbose=False)
        model: Any = LGBMClassifier(
            n_estimators=2000, learning_rate=0.03, min_child_samples=50, reg_lambda=5, n_jobs=1
        ).set_params(subsample=0.8, subsample_freq=1, colsample_bytree=0.8, random_state=seed)
        model.set_params(verbosity=-1)
        model.fit(X[:cut], y[:cut], eval_X=X[cut:], eval_y=y[cut:], callbacks=[stopping])
        model.set_params(n_estimators=model.best_iteration_).fit(X, y)
        return _by_expected_value(
            lambda test: model.predict_proba(prepare(test._replace(features=for_test(test))))[:, 1]
        )

    return fit


OURS = {
    f"bottomline-{timeout}": Way(f"Bottomline, {timeout} s", partial(_bottomline, timeout))
    for timeout in (TIME_LIMIT, 10, 5, 2)
}
PEERS = {
    "autogluon": Way("AutoGluon", partial(_autogluon, TIME_LIMIT), AUTOGLUON),
    "flaml": Way("FLAML", _flaml, ("flaml[automl]==2.8.*", "catboost")),
    "evalml": Way(
        "EvalML", _evalml, ("--exclude-newer=2024-06-20", "evalml==0.84.0", "setuptools<70")
    ),
    "fmin": Way("fmin loop", _fmin),
    "lightgbm": Way("Default LightGBM", _lightgbm),
    "threshold-tuner": Way("Threshold tuner", _threshold_tuner),
}
FLAT_WAYS = OURS | PEERS
FEATURE_WAYS = {
    "bottomline-60": Way("Bottomline, 60 s", partial(_bottomline, WITH_FEATURES)),
    "purpose-built": Way("Purpose-built features and LightGBM", _purpose_built),
    "autogluon-60": Way("AutoGluon, 60 s", partial(_autogluon, WITH_FEATURES), AUTOGLUON),
}
