"""The adapter for any scikit-learn classifier, which each booster's adapter refines."""

import copy
import math
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import cloudpickle
import numpy as np
from hyperopt import hp
from sklearn.base import BaseEstimator, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from bottomline.data.frames import Floats
from bottomline.data.probabilities import compact
from bottomline.errors import InputError
from bottomline.models.features import Needs
from bottomline.models.learners.rows import FoldRows, Sample


@dataclass(frozen=True)
class Model:
    """One fitted model, in the form that a policy keeps.

    ``column`` is the positive class's place among the model's classes, if they are two.
    """

    learner: type["Learner"]
    fitted: Any
    column: int

    def probability(self, inputs: Any) -> Floats:
        """Return each row's probabilities, given the learner's ``inputs``."""
        given = compact(np.asarray(self.learner.predict(self.fitted, inputs), dtype=np.float64))
        if given.ndim == 2:
            return (
                given / reduce(np.add, given.T)[:, None]
            )  # In float32 they only nearly add up to 1.
        return given if self.column else 1 - given

    def contributions(self, inputs: Any) -> Floats | None:
        """Return SHAP values by row, class and column. Of two, just the positive class's."""
        if (given := self.learner.shap_values(self.fitted, inputs)) is None:
            return None
        values = np.asarray(given, dtype=np.float64)
        values = (values if values.ndim == 3 else values[:, None])[..., :-1]
        return values if self.column or values.shape[1] > 1 else -values


class Fitted(NamedTuple):
    """A fold's model, the round at which it stopped early, and the work that it took.

    Work is counted from the model and never timed, so it is the same on any machine. A unit is
    about one level of one boosted tree.
    """

    model: Model
    rounds: int | None
    work: float


class Learner:
    """Sets up, fits, runs and stores copies of one classifier."""

    name: ClassVar[str] = "estimator"
    suffix: ClassVar[str] = ".pickle"
    takes_any_labels: ClassVar[bool] = True
    # Points of the default space that are tried first, in this order.
    portfolio: ClassVar[Sequence[Mapping[str, float]]] = ()
    built_in = False

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    @property
    def title(self) -> str:
        """What messages call the learner."""
        return type(self.estimator).__name__

    @property
    def needs(self) -> Needs:
        """The form of columns that suits the estimator, going by the parts it is made of."""
        steps = [part for part in parts(self.estimator) if _is_transformer(part)]
        if any(map(_reads_raw_columns, steps)):
            return Needs(text="as_is")
        imputes = any(type(step).__module__.startswith("sklearn.impute") for step in steps)
        tagged = isinstance(self.estimator, BaseEstimator)
        takes_gaps = imputes or (tagged and get_tags(self.estimator).input_tags.allow_nan)
        takes_categories = "categorical_features" in self.estimator.get_params()
        return Needs("category" if takes_categories else "one_hot", fill_gaps=not takes_gaps)

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none."""
        return {}

    def setting_names(self) -> Collection[str]:
        """Return the names of the settings that there are."""
        return list(self.estimator.get_params())

    def accepts(self, name: str) -> bool:
        """Say whether there is such a setting. A part's own may depend on the part chosen."""
        names = self.setting_names()
        return name in names or ("__" in name and name.partition("__")[0] in names)

    def tidy(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point of the space with each value in the type that the learner takes."""
        return dict(params)

    def configure(self, params: Mapping[str, Any], features: Any, seed: int) -> Any:
        """Return an unfitted copy of the estimator with these settings on top of its own."""
        estimator = unfitted_copy(self.estimator).set_params(**copy.deepcopy(dict(params)))
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed))

    def check_weights(self) -> None:
        """Raise ``InputError`` if the estimator cannot be trained on weighted rows."""
        if not has_fit_parameter(self.estimator, "sample_weight"):
            raise InputError(
                f"{self.title} takes no sample_weight. Use another estimator, "
                "or fit without weights."
            )

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int, column: int) -> Fitted:
        """Fit these settings on a fold's training rows."""
        sample, fold = rows.sample, rows.fold
        estimator = self.on_one_thread(self.configure(params, sample.features, seed))
        rounds = self.fit(estimator, sample.take(fold.train), sample.take(fold.validation))
        return Fitted(self.keep(estimator, column), rounds, 1.0)

    def refit(
        self, params: Mapping[str, Any], sample: Sample, rounds: int | None, seed: int, column: int
    ) -> tuple[Any, Model]:
        """Fit on all rows, for so many rounds. Return the estimator, and a model."""
        estimator = self.configure(params, sample.features, seed)
        if rounds:
            params = {**params, **self.without_early_stopping(estimator, rounds)}
            estimator = self.configure(params, sample.features, seed)
        self.fit(estimator, sample, None)
        return estimator, self.keep(estimator, column)

    def on_one_thread(self, estimator: Any) -> Any:
        """Keep an estimator from taking every core, unless the user gave it a number of them."""
        return estimator

    def fit(self, estimator: Any, train: Sample, validation: Sample | None) -> int | None:
        """Fit an estimator. If it stopped early on the validation rows, return its rounds."""
        weights = {} if train.weights is None else {"sample_weight": train.weights}
        estimator.fit(train.features, train.target, **weights)
        return None

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return False

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly so many rounds."""
        return {}

    def keep(self, estimator: Any, column: int) -> Model:
        """Return what a policy keeps of a fitted estimator."""
        return Model(Learner, estimator, column)

    @staticmethod
    def inputs(features: Any) -> Any:
        """Return prepared columns as ``predict`` takes them. The learner's models share these."""
        return features

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability or, of two, just the second's."""
        return fitted.predict_proba(inputs)

    @staticmethod
    def shap_values(fitted: Any, inputs: Any) -> Any:
        """Return the library's own SHAP values, with the base value last, if it has any."""
        return None

    @staticmethod
    def dump(fitted: Any) -> bytes:
        """Return the contents of the model's file."""
        return bytes(cloudpickle.dumps(fitted))

    @staticmethod
    def load(contents: bytes) -> Any:
        """Make a model from the contents of its file."""
        return pickle.loads(contents)


def log_uniform(label: str, low: float, high: float) -> Any:
    """Return ``hp.loguniform`` between the values themselves."""
    return hp.loguniform(label, math.log(low), math.log(high))


def portfolio(names: str, *rows: Sequence[float]) -> list[dict[str, float]]:
    """Make points of a table, whose heading is the settings' names with spaces between."""
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def rounded(params: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Make whole numbers of the named settings."""
    return {
        name: round(value) if name in names and isinstance(value, Real) else value
        for name, value in params.items()
    }


def parts(estimator: Any) -> list[Any]:
    """Return an estimator and every estimator inside it."""
    inside = [value for value in estimator.get_params().values() if hasattr(value, "fit")]
    return [estimator, *inside]


def unfitted_copy(estimator: Any) -> Any:
    """Clone an estimator, even one whose constructor copies its lists, which ``clone`` refuses."""
    if isinstance(estimator, Pipeline):
        twin = copy.copy(estimator)
        twin.steps = [(name, unfitted_copy(step)) for name, step in estimator.steps]
        return twin
    if isinstance(estimator, BaseEstimator) or not hasattr(estimator, "get_params"):
        return clone(estimator, safe=False)
    return type(estimator)(**copy.deepcopy(estimator.get_params(deep=False)))


def _is_transformer(part: Any) -> bool:
    return hasattr(part, "transform") and not hasattr(part, "predict")


def _reads_raw_columns(step: Any) -> bool:
    """Say whether a step shows that the user prepares the columns in a way of their own."""
    if isinstance(step, ColumnTransformer | FunctionTransformer):
        return True
    if not type(step).__module__.startswith("sklearn."):
        return True
    tags = get_tags(step).input_tags
    return bool(tags.categorical or tags.string)
