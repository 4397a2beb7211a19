"""One adapter for each learner. Nothing outside this package knows a learner's name."""

from typing import Any

from sklearn.ensemble import StackingClassifier
from sklearn.pipeline import Pipeline

from bottomline.errors import InputError, hint
from bottomline.models.learners.base import Learner, Model, parts, unfitted_copy
from bottomline.models.learners.booster import Booster
from bottomline.models.learners.catboost import CatBoost
from bottomline.models.learners.extra_trees import ExtraTrees
from bottomline.models.learners.layout import Layout
from bottomline.models.learners.lightgbm import LightGBM
from bottomline.models.learners.pipeline import PipelineLearner
from bottomline.models.learners.rows import FoldRows, Sample
from bottomline.models.learners.xgboost import XGBoost

__all__ = [
    "BOOSTERS",
    "BUILT_IN",
    "FoldRows",
    "Layout",
    "Learner",
    "Model",
    "Sample",
    "built_in",
    "learner_for",
    "takes_any_labels",
    "unfitted_copy",
]

# In the order in which they open a search.
BUILT_IN: dict[str, type[Any]] = {
    cls.name: cls for cls in (XGBoost, ExtraTrees, LightGBM, CatBoost)
}
BOOSTERS = {name: cls for name, cls in BUILT_IN.items() if issubclass(cls, Booster)}


def built_in(name: str) -> Learner:
    """Return the built-in learner of this name."""
    if name not in BUILT_IN:
        raise InputError(f"There is no built-in model {name!r}. {hint(name, BUILT_IN)}")
    return BUILT_IN[name]()


def learner_for(estimator: Any) -> Learner:
    """Return the adapter for a user's estimator."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise InputError(
            f"`estimator` is {estimator!r}. Give an instance of a classifier, or name built-in "
            "learners in `models`."
        )
    # A stack has no final estimator, and so no predict_proba, until it is fitted.
    if not hasattr(estimator, "predict_proba") and not isinstance(estimator, StackingClassifier):
        raise InputError(
            f"{type(estimator).__name__} has no predict_proba. Use a classifier that has, or "
            "wrap it in CalibratedClassifierCV."
        )
    return _adapted(estimator)


def takes_any_labels(estimator: Any) -> bool:
    """Say whether an estimator can be trained on labels other than 0, 1 and so on."""
    return all(_adapter(part).takes_any_labels for part in parts(estimator))


def _adapted(estimator: Any) -> Learner:
    # A subclass, such as one that resamples, may fit its steps in a way of its own.
    if type(estimator) is Pipeline:
        return PipelineLearner(estimator, _adapted)
    return _adapter(estimator)(estimator)


def _adapter(estimator: Any) -> type[Learner]:
    adapters = (cls for cls in BOOSTERS.values() if isinstance(estimator, cls.estimator_class))
    return next(adapters, Learner)
