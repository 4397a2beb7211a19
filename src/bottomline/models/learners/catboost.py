"""The adapter for CatBoost."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import catboost
import numpy as np
import pandas as pd
from hyperopt import hp

from bottomline.features.encoders import FOR_TREES, InputSpec
from bottomline.models.learners.base import log_uniform, portfolio
from bottomline.models.learners.booster import Booster
from bottomline.models.learners.layout import PER_COLUMN
from bottomline.models.learners.rows import (
    FeatureMatrix,
    FoldRows,
    TrainingSet,
    as_matrix,
    category_places,
)
from bottomline.models.trees.arrays import Trees
from bottomline.models.trees.loops import EXPONENTIAL, IDENTITY, LOGISTIC
from bottomline.models.trees.reading import catboost_nodes

SEARCHED = "learning_rate max_depth reg_lambda colsample_bylevel subsample"
# The regression losses under which a prediction is the plain sum of the trees.
PLAIN_LOSSES = ("RMSE", "MAE", "Quantile", "Huber", "Expectile", "MAPE")
VERBOSITY = {"verbose", "silent", "logging_level"}
STOPPING = ("use_best_model", "od_type", "od_pval")
# Metadata that differ between two fits of the same model.
OF_ONE_FIT = {"model_guid", "train_finish_time", "training"}


class CatBoost(Booster):
    """CatBoost, stored in its binary format."""

    name = library = "catboost"
    suffix = ".cbm"
    classifier_class, regressor_class = catboost.CatBoostClassifier, catboost.CatBoostRegressor
    # Each of these saves a good part of the training time, and loses nothing in the benchmark.
    built_in_settings: ClassVar[Mapping[str, Any]] = {
        "one_hot_max_size": 32,
        "max_ctr_complexity": 1,
        "leaf_estimation_iterations": 1,
    }
    # CatBoost's statistics of a category cut a numeric target in two, which loses most of it.
    numeric_settings: ClassVar[Mapping[str, Any]] = {"one_hot_max_size": 255}
    prediction_cost = 0.03
    thread_setting = "thread_count"
    category_setting = "cat_features"
    binned_settings = (
        *("colsample_bylevel", "bagging_temperature", "random_strength"),
        *("min_child_samples", "num_leaves"),
    )
    numeric_portfolio = portfolio(SEARCHED, (0.12, 7, 3, 0.5, 0.8), (0.06, 5, 3, 0.5, 0.8))
    portfolio = portfolio(SEARCHED, (0.15, 6, 3, 0.5, 0.7))
    synonyms: ClassVar[Mapping[str, str]] = {
        "eta": "learning_rate",
        "border_count": "max_bin",
        "depth": "max_depth",
        "rsm": "colsample_bylevel",
        "random_seed": "random_state",
        "l2_leaf_reg": "reg_lambda",
        "iterations": "n_estimators",
        "num_boost_round": "n_estimators",
        "num_trees": "n_estimators",
        "od_wait": "early_stopping_rounds",
        "max_leaves": "num_leaves",
        "min_data_in_leaf": "min_child_samples",
    }
    unlisted = tuple(inspect.signature(catboost.CatBoostClassifier).parameters)

    @property
    def input_spec(self) -> InputSpec:
        """CatBoost takes any name for a column, so a user's own estimator gets the user's."""
        return replace(super().input_spec, plain_names=self.built_in)

    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""
        own = self._own_settings()
        bayesian = own.get("bootstrap_type") in ("Bayesian", "No") or "bagging_temperature" in own
        return {
            "learning_rate": log_uniform("learning_rate", 0.05, 0.2),
            "max_depth": hp.quniform("max_depth", 3, 8, 1),
            "reg_lambda": log_uniform("reg_lambda", 1, 30),
            "colsample_bylevel": hp.uniform("colsample_bylevel", 0.25, 1),
        } | ({} if bayesian else {"subsample": hp.uniform("subsample", 0.6, 1)})

    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Name the categories, leave no files, and pick the modes that the settings need."""
        implied: dict[str, Any] = {"allow_writing_files": False}
        if VERBOSITY.isdisjoint(settings):
            implied["verbose"] = False
        if "subsample" in settings:
            implied["bootstrap_type"] = "Bernoulli"
        if "bagging_temperature" in settings:
            implied["bootstrap_type"] = "Bayesian"
        # Ordered boosting grows symmetric trees only, which have no minimum leaf size.
        if "min_child_samples" in settings and settings.get("boosting_type") != "Ordered":
            implied["grow_policy"] = "Depthwise"
        if "num_leaves" in settings:
            implied["grow_policy"] = "Lossguide"
        settings |= {
            name: [*settings[name]] for name in PER_COLUMN if type(settings.get(name)) is tuple
        }
        return implied | settings | ({"cat_features": tuple(categories)} if categories else {})

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return super().stops_early(estimator) or any(map(estimator.get_params().get, STOPPING))

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly this number of ``rounds``."""
        return super().without_early_stopping(estimator, rounds) | dict.fromkeys(STOPPING)

    def fit_stopping_early(
        self, estimator: Any, train: TrainingSet, validation: TrainingSet
    ) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""
        held_out = _pool(validation, estimator.get_params().get("cat_features"))
        estimator.fit(train.features, train.target, sample_weight=train.weights, eval_set=held_out)
        return int(estimator.tree_count_)

    def bin(self, rows: FoldRows, max_bin: int | None) -> Any:
        """Return a fold's training rows as a pool, and a way to get its validation rows as one.

        CatBoost takes validation rows unbinned, at four times the size, so they are not kept.
        """
        categories = category_places(rows.sample.features)
        fold, take = rows.fold, rows.sample.take if categories else rows.sample.take_matrix
        train = _pool(take(fold.train), categories)
        train.quantize(border_count=max_bin, random_seed=0)
        return train, lambda: _pool(take(fold.validation), categories)

    def train_binned(self, settings: dict[str, Any], binned: Any, classes: int) -> tuple[Any, int]:
        """Return the trees up to the best round, and their number."""
        train, validation = binned
        watched = validation() if "early_stopping_rounds" in settings else None
        settings.pop("max_bin", None)
        trees = self.estimator_class(**settings).fit(train, eval_set=watched)
        return trees, trees.tree_count_

    def cost_per_round(self, settings: Mapping[str, Any]) -> float:
        """Return the cost of one round."""
        return 1.5 * (settings.get("max_depth") or 6)

    def native(self, estimator: Any) -> Any:
        """Return the estimator, which is CatBoost's own model, if its file predicts alike."""
        loss = str(estimator.get_params().get("loss_function", "RMSE")).partition(":")[0]
        return estimator if not self.is_numeric or loss in PLAIN_LOSSES else None

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return the trees, if they are symmetric and combine no categories."""

        def leaves_by_code() -> Any:
            codes = np.arange(FOR_TREES.most_levels + 3.0)  # No row has had the last.
            rows = codes[:, None].repeat(len(fitted.feature_names_), axis=1)
            pool = CatBoost.inputs(FeatureMatrix(rows, fitted.get_cat_feature_indices()))
            return fitted.calc_leaf_indexes(pool, thread_count=1)

        saved = json.loads(_saved(fitted, "json"))
        loss = saved["model_info"].get("params", {}).get("loss_function", {}).get("type")
        link = EXPONENTIAL if loss == "MultiClass" else LOGISTIC
        is_classifier = isinstance(fitted, catboost.CatBoostClassifier)
        nodes = catboost_nodes(saved, link if is_classifier else IDENTITY, leaves_by_code)
        return Trees.of(nodes) if nodes else None

    @staticmethod
    def inputs(features: Any) -> Any:
        """Return prepared columns as a pool."""
        if not (categories := category_places(features)):
            return catboost.Pool(as_matrix(features), thread_count=1)
        if not isinstance(features, FeatureMatrix):
            return catboost.Pool(features, cat_features=categories, thread_count=1)
        # CatBoost refuses a category that is a float, and names that the model lacks.
        columns = enumerate(features.values.T)
        table = pd.DataFrame(
            {at: one.astype(int) if at in categories else one for at, one in columns}
        )
        pool = catboost.Pool(table, cat_features=categories, thread_count=1)
        return pool.set_feature_names([""] * table.shape[1])

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability. For two classes, only the second's will do."""
        return fitted.predict_proba(inputs, thread_count=1)

    @classmethod
    def predict_numbers(cls, fitted: Any, inputs: Any) -> Any:
        """Return a regressor's predictions."""
        return fitted.predict(inputs, prediction_type="RawFormulaVal", thread_count=1)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file, which are the same for the same model."""
        model = fitted.copy()
        for key in OF_ONE_FIT.intersection(model.get_metadata()):
            del model.get_metadata()[key]
        return _saved(model, "cbm")

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        model = catboost.CatBoostClassifier().load_model(blob=contents)
        return (
            model if len(model.classes_) else catboost.CatBoostRegressor().load_model(blob=contents)
        )


def _saved(model: Any, format: str) -> bytes:
    with TemporaryDirectory() as folder:
        model.save_model(str(file := Path(folder, "model")), format)
        return file.read_bytes()


def _pool(sample: TrainingSet, categories: Any) -> Any:
    features, target, weights, _ = sample
    return catboost.Pool(features, target, categories or None, weight=weights, thread_count=1)
