"""The adapter for CatBoost."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import catboost
from hyperopt import hp

from bottomline.models.learners.base import Sample
from bottomline.models.learners.booster import Booster, log_uniform
from bottomline.models.preparation import Needs

VERBOSITY = {"verbose", "silent", "logging_level"}
STOPPING = ("use_best_model", "od_type", "od_pval")
# Metadata that differ between two fits of the same model.
OF_ONE_FIT = {"model_guid", "train_finish_time", "training"}


class CatBoost(Booster):
    """CatBoost, stored in its binary format."""

    name = "catboost"
    suffix = ".cbm"
    estimator_class = catboost.CatBoostClassifier
    # Target statistics for small categories cost several times the training time.
    built_in_settings: ClassVar[Mapping[str, Any]] = {"thread_count": 1, "one_hot_max_size": 32}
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
    def needs(self) -> Needs:
        """Categories as they are, with any that the user named in ``cat_features``."""
        return Needs(categories=self._own_settings().get("cat_features", ()))

    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""
        own = self._own_settings()
        bayesian = own.get("bootstrap_type") in ("Bayesian", "No") or "bagging_temperature" in own
        return {
            "learning_rate": log_uniform("learning_rate", 0.05, 0.25),
            "max_depth": hp.quniform("max_depth", 3, 7, 1),
            "reg_lambda": log_uniform("reg_lambda", 1, 30),
            "colsample_bylevel": hp.uniform("colsample_bylevel", 0.4, 1),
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
        # Ordered boosting grows symmetric trees only, which have no least size of a leaf.
        if "min_child_samples" in settings and settings.get("boosting_type") != "Ordered":
            implied["grow_policy"] = "Depthwise"
        if "num_leaves" in settings:
            implied["grow_policy"] = "Lossguide"
        return implied | settings | ({"cat_features": tuple(categories)} if categories else {})

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return super().stops_early(estimator) or any(map(estimator.get_params().get, STOPPING))

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly so many rounds."""
        return super().without_early_stopping(estimator, rounds) | dict.fromkeys(STOPPING)

    def fit_stopping_early(self, estimator: Any, train: Sample, validation: Sample) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""
        categories = estimator.get_params().get("cat_features")
        held_out = catboost.Pool(
            validation.features, validation.target, categories, weight=validation.weights
        )
        estimator.fit(train.features, train.target, sample_weight=train.weights, eval_set=held_out)
        return int(estimator.tree_count_)

    def native(self, estimator: Any) -> Any:
        """Return the estimator, which is CatBoost's own model."""
        return estimator

    @staticmethod
    def predict(fitted: Any, features: Any) -> Any:
        """Return the probability of the second class."""
        return fitted.predict_proba(features, thread_count=1)[:, 1]

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file, which are the same for the same model."""
        model = fitted.copy()
        for key in OF_ONE_FIT.intersection(model.get_metadata()):
            del model.get_metadata()[key]
        with TemporaryDirectory() as folder:
            file = Path(folder, "model.cbm")
            model.save_model(str(file))
            return file.read_bytes()

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return catboost.CatBoostClassifier().load_model(blob=contents)
