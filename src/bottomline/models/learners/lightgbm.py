"""The adapter for LightGBM."""

from collections.abc import Mapping
from typing import Any, ClassVar

import lightgbm
import numpy as np
from hyperopt import hp
from lightgbm.basic import _ConfigAliases

from bottomline.models.learners.base import Sample
from bottomline.models.learners.booster import Booster, log_uniform


def _synonyms() -> dict[str, str]:
    """Map each spelling of each setting to the one that the estimator's constructor uses.

    LightGBM passes over a misspelt setting in silence, and has no public list of the right ones.
    """
    preferred = {*lightgbm.LGBMClassifier().get_params(), "early_stopping_rounds"}
    return {"eval_metric": "metric"} | {
        spelling: next((other for other in spellings if other in preferred), main)
        for main, spellings in _ConfigAliases._get_all_param_aliases().items()
        for spelling in spellings
    }


class LightGBM(Booster):
    """LightGBM, stored in its text format."""

    name = "lightgbm"
    suffix = ".txt"
    estimator_class = lightgbm.LGBMClassifier
    built_in_settings: ClassVar[Mapping[str, Any]] = {"n_jobs": 1, "force_col_wise": True}
    synonyms: ClassVar[Mapping[str, str]] = _synonyms()

    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""
        return {
            "learning_rate": log_uniform("learning_rate", 0.02, 0.15),
            "num_leaves": hp.qloguniform("num_leaves", 1.4, 4.6, 1),
            "min_child_samples": hp.qloguniform("min_child_samples", 1.6, 4.6, 1),
            "subsample": hp.uniform("subsample", 0.6, 1),
            "colsample_bytree": hp.uniform("colsample_bytree", 0.4, 1),
            "reg_lambda": log_uniform("reg_lambda", 0.1, 50),
        }

    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Keep quiet, and turn on the bagging without which ``subsample`` does nothing."""
        samples_by_gradient = "goss" in map(settings.get, ("boosting_type", "data_sample_strategy"))
        bags = "subsample" in settings and not samples_by_gradient
        if settings.get("metric") in ("logloss", "error"):  # As LightGBM's ``fit`` spells them.
            settings["metric"] = f"binary_{settings['metric']}"
        return {"verbosity": -1} | ({"subsample_freq": 1} if bags else {}) | settings

    def fit_stopping_early(self, estimator: Any, train: Sample, validation: Sample) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""
        # LightGBM numbers the training labels 0 and 1, but reads ``eval_y`` as it comes.
        classes, target = np.unique(train.target, return_inverse=True)
        if isinstance(by_label := estimator.class_weight, Mapping):
            estimator.set_params(
                class_weight={i: by_label.get(c, 1) for i, c in enumerate(classes)}
            )
        estimator.fit(
            train.features,
            target,
            sample_weight=train.weights,
            eval_X=validation.features,
            eval_y=np.searchsorted(classes, validation.target),
            eval_sample_weight=None if validation.weights is None else [validation.weights],
        )
        return int(estimator.best_iteration_ or estimator.n_estimators_)

    def native(self, estimator: Any) -> Any:
        """Return the trees up to the best round."""
        if estimator.objective_ != "binary":
            return None
        return self.load(self.dump(estimator.booster_))

    @staticmethod
    def predict(fitted: Any, features: Any) -> Any:
        """Return the probability of the second class."""
        return fitted.predict(features, num_threads=1)

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return bytes(fitted.model_to_string(), "utf-8")

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return lightgbm.Booster(model_str=contents.decode())
