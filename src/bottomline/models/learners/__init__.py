"""One adapter for each learner."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from bottomline.errors import InputError, hint
from bottomline.models.learners.base import Learner, Model, parts, unfitted_copy
from bottomline.models.learners.layout import Layout
from bottomline.models.learners.pipeline import PipelineLearner
from bottomline.models.learners.rows import FoldRows, TrainingSet

__all__ = [
    "BOOSTERS",
    "BUILT_IN",
    "FIRST_FOR_NUMBERS",
    "FoldRows",
    "Layout",
    "Learner",
    "Model",
    "TrainingSet",
    "built_in",
    "check_suits_outcome",
    "has_own_encoder",
    "learner_for",
    "takes_any_labels",
    "unfitted_copy",
]

# Each learner's name, which is also its module's, with its adapter and whether it is a booster.
# A booster is named after its library. A search starts with the learners in this order.
REGISTRY = {
    "xgboost": ("XGBoost", True),
    "extra_trees": ("ExtraTrees", False),
    "lightgbm": ("LightGBM", True),
    "catboost": ("CatBoost", True),
}
# For a numeric outcome these come first, as a short search has time for only a few trials.
FIRST_FOR_NUMBERS = ("lightgbm", "catboost")


class _Adapters(Mapping[str, type[Any]]):
    """Adapters by name. Each is imported, along with its library, when it is first looked up."""

    def __init__(self, classes: dict[str, str]) -> None:
        self._classes = classes

    def __getitem__(self, name: str) -> type[Any]:
        try:
            return resolve_name(f"{__name__}.{name}:{self._classes[name]}")
        except ImportError as error:
            if str(error.name).startswith(__name__):  # The adapter is missing, not its library.
                raise
            raise InputError(f"{name} cannot be imported: {error}. Install {name}.") from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)


BUILT_IN = _Adapters({name: cls for name, (cls, _) in REGISTRY.items()})
BOOSTERS = _Adapters({name: cls for name, (cls, is_booster) in REGISTRY.items() if is_booster})


def built_in(name: str, *, numeric: bool = False) -> Learner:
    """Return the built-in learner of this name."""
    if name not in BUILT_IN:
        raise InputError(f"There is no built-in model {name!r}. {hint(name, BUILT_IN)}")
    return BUILT_IN[name](numeric=numeric)


def learner_for(estimator: Any, *, numeric: bool = False) -> Learner:
    """Return the adapter for a user's estimator, which must suit the kind of outcome."""
    if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
        raise InputError(
            f"`estimator` is {estimator!r}. Give an instance of a "
            f"{'regressor' if numeric else 'classifier'}, or name built-in learners in `models`."
        )
    check_suits_outcome(estimator, numeric=numeric)
    return adapted(estimator)


def check_suits_outcome(estimator: Any, *, numeric: bool) -> None:
    """Stop if a classifier is given for a numeric outcome, or anything else for classes."""
    name, is_numeric = type(estimator).__name__, Learner(estimator).is_numeric
    is_tagged = isinstance(estimator, BaseEstimator)
    if numeric and (
        not is_numeric
        or not hasattr(estimator, "predict")
        or (is_tagged and is_classifier(estimator))
    ):
        raise InputError(f"The objective is for a numeric outcome, but {name} is no regressor.")
    if is_numeric and not numeric:
        raise InputError(
            f"{name} has no predict_proba. Use a classifier that has, or wrap it in "
            "CalibratedClassifierCV. For a regressor, give a `scoring` for a numeric outcome, such "
            "as 'r2' or Newsvendor."
        )


def takes_any_labels(estimator: Any) -> bool:
    """Say whether an estimator can be trained on labels other than 0, 1 and so on."""
    return all(_adapter(part).takes_any_labels for part in parts(estimator))


def takes_new_categories(estimator: Any) -> bool:
    """Say whether a fitted model is left to deal with a pandas category that it has not seen."""
    inside = parts(estimator) if hasattr(estimator, "get_params") else []
    return all(_adapter(part).takes_new_categories for part in inside)


def adapted(estimator: Any) -> Learner:
    """Return the adapter for any estimator, fitted or not."""
    # A subclass, such as one that resamples, may fit its steps in a way of its own.
    if type(estimator) is Pipeline:
        return PipelineLearner(estimator, adapted)
    return _adapter(estimator)(estimator)


def _adapter(estimator: Any) -> type[Learner]:
    libraries = {cls.__module__.partition(".")[0] for cls in type(estimator).__mro__}
    adapters = (BOOSTERS[name] for name in BOOSTERS if name in libraries)
    suitable = (
        one for one in adapters if isinstance(estimator, one.classifier_class | one.regressor_class)
    )
    return next(suitable, Learner)


def has_own_encoder(learner: Learner | None) -> bool:
    """Say whether a learner is a user's estimator that takes text as it was typed."""
    return learner is not None and learner.input_spec.text == "as_is"
