"""The adapter for any scikit-learn estimator, which each booster's adapter refines."""

import copy
import inspect
import math
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import cloudpickle
import numpy as np
from hyperopt import hp
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from bottomline.data.frames import Floats
from bottomline.data.labels import by_outcome, compact, index_of
from bottomline.errors import InputError, listing
from bottomline.features.encoders import FOR_TREES, InputSpec
from bottomline.models.learners.layout import as_columns
from bottomline.models.learners.rows import FoldRows, TrainingSet, as_matrix
from bottomline.models.trees.arrays import Trees

SKLEARN_MONOTONE = "monotonic_cst"


@dataclass(frozen=True)
class Model:
    """One fitted model, in the form that a policy keeps.

    ``columns`` has each outcome's index among the model's classes, and is empty for a regressor.
    ``margins`` says that its outputs are log-odds or other scores, and not probabilities.
    """

    learner: type["Learner"]
    fitted: Any
    columns: tuple[int, ...]
    margins: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether the outputs are probabilities in the outcomes' order."""
        return not self.margins and self.columns == tuple(range(len(self.columns)))

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def trees(self) -> Trees | None:
        """The model as the compiled loops take it, unless only its library can predict with it."""
        trees = self.learner.trees(self.fitted)
        if trees is None or not self.columns:
            return trees
        if self.margins and trees.links["function"].any():
            return None
        trees = trees.as_probabilities(of_margins=self.margins)
        return replace(trees, mix=trees.mix[:, self.columns])

    def outputs(self, features: Any) -> Floats:
        """Return each row's probabilities, number or effects, given its prepared columns."""
        if self.trees is None:
            return self.library_outputs(features)
        return self.trees.predict(as_matrix(features))

    def library_outputs(self, features: Any) -> Floats:
        """Return the same by the library itself, which is quicker for a model that is used once."""
        inputs = self.learner.inputs(features)
        if not self.columns:
            numbers = self.learner.predict_numbers(self.fitted, inputs)
            numbers = np.asarray(numbers, dtype=np.float64)
            return numbers if numbers.ndim == 3 else numbers.reshape(-1, 1)
        given = compact(np.asarray(self.learner.predict(self.fitted, inputs), dtype=np.float64))
        if self.margins:
            given = expit(given) if given.ndim == 1 else softmax(given, axis=1)
        if given.ndim == 1:
            return by_outcome(given if self.columns[1] else 1 - given)
        # In float32 they only nearly add up to 1.
        return (given / reduce(np.add, given.T)[:, None])[:, self.columns]


class Fitted(NamedTuple):
    """A fold's model, the round at which it stopped early, and the cost of fitting it.

    Cost is counted from the model and never timed, so it is the same on any machine. A unit is
    about one level of one boosted tree.
    """

    model: Model
    rounds: int | None
    cost: float


class Learner:
    """Sets up, fits, runs and stores copies of one classifier or regressor.

    As it stands, it adapts a user's own estimator. CONTRIBUTING.md lists what a built-in learner
    has to override.
    """

    name = "estimator"
    suffix: ClassVar[str] = ".pickle"
    takes_any_labels: ClassVar[bool] = True
    takes_new_categories: ClassVar[bool] = True
    # Points of the default space that are tried first, in this order: for classes, and for numbers.
    portfolio: ClassVar[Sequence[Mapping[str, float]]] = ()
    numeric_portfolio: ClassVar[Sequence[Mapping[str, float]]] = ()
    # The package whose version a built-in learner's results depend on.
    library = "sklearn"
    # The cost of predicting with a model for each unit of its ``Fitted.cost``. LightGBM's is 1.
    prediction_cost: ClassVar[float] = 1.0
    built_in = False

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        # A stack has no final estimator, and so no predict_proba, until it is fitted.
        is_stack = isinstance(estimator, StackingClassifier)
        self.is_numeric = not (is_stack or hasattr(estimator, "predict_proba"))

    @property
    def title(self) -> str:
        """What messages call the learner."""
        return self.name if self.built_in else type(self.estimator).__name__

    @property
    def input_spec(self) -> InputSpec:
        """The form of columns that suits the estimator, going by the parts it is made of."""
        if self.built_in:  # One ensemble's models share their features.
            return FOR_TREES
        steps = [part for part in parts(self.estimator) if _is_transformer(part)]
        is_frozen = any(isinstance(part, FrozenEstimator) for part in parts(self.estimator))
        if is_frozen or any(map(_reads_raw_columns, steps)):
            return InputSpec(text="as_is")
        imputes = any(type(step).__module__.startswith("sklearn.impute") for step in steps)
        tagged = isinstance(self.estimator, BaseEstimator)
        takes_missing = imputes or (tagged and get_tags(self.estimator).input_tags.allow_nan)
        settings = self.estimator.get_params()
        if "categorical_features" not in settings:
            return InputSpec("one_hot", impute=not takes_missing)
        categories = as_columns(settings["categorical_features"])
        return InputSpec(impute=not takes_missing, categories=categories)

    @property
    def takes_monotone(self) -> bool:
        """Whether the learner can be trained under monotone constraints on the user's columns."""
        return SKLEARN_MONOTONE in self.estimator.get_params()

    @property
    def portfolio_points(self) -> Sequence[Mapping[str, float]]:
        """The points of the default space that are tried first."""
        return self.numeric_portfolio if self.is_numeric else self.portfolio

    def default_space(self) -> dict[str, Any]:
        """Return the space to search if the user gives none."""
        return {}

    def setting_names(self) -> Collection[str]:
        """Return the names of the valid hyperparameters."""
        return list(self.estimator.get_params())

    def accepts(self, name: str) -> bool:
        """Say whether there is such a setting. Any ``step__name`` passes, as a step may vary."""
        names = self.setting_names()
        return name in names or ("__" in name and name.partition("__")[0] in names)

    def coerce_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return a point of the space with each value in the type that the learner takes."""
        return dict(params)

    def configure(self, params: Mapping[str, Any], sample: TrainingSet, seed: int) -> Any:
        """Return an unfitted copy of the estimator with these settings on top of its own."""
        estimator = unfitted_copy(self.estimator)
        estimator.set_params(**copy.deepcopy(dict(params)))
        layout = sample.layout if keeps_columns(estimator) else replace(sample.layout, sources=())
        estimator.set_params(**layout.translate(estimator.get_params()))
        if SKLEARN_MONOTONE in estimator.get_params():
            estimator.set_params(**layout.constraining(SKLEARN_MONOTONE, estimator.monotonic_cst))
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if name.rpartition("__")[2] == "random_state" and value is None
        ]
        estimator.set_params(**dict.fromkeys(unseeded, seed))
        return estimator

    def check_weights(self) -> None:
        """Raise ``InputError`` if a user's estimator cannot be trained on weighted rows."""
        own = inspect.signature(self.estimator.fit).parameters
        # An ensemble hands further arguments on to its members.
        hands_on = any(one.kind is one.VAR_KEYWORD for one in own.values())
        if "sample_weight" not in own and (not hands_on or isinstance(self.estimator, Pipeline)):
            advice = "Use another estimator, or fit without weights and open rows."
            raise InputError(f"{self.title} takes no sample_weight. {advice}")

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Fit these settings on a fold's training rows."""
        sample, fold = rows.sample, rows.fold
        estimator = self.on_one_thread(self.configure(params, sample, seed))
        rounds = self.fit(estimator, sample.take(fold.train), sample.take(fold.validation))
        return Fitted(self.to_model(estimator, sample), rounds, 1.0)

    def refit(
        self, params: Mapping[str, Any], sample: TrainingSet, rounds: int | None, seed: int
    ) -> tuple[Any, Model]:
        """Fit on all rows, for any given ``rounds``. Return the estimator, and a model."""
        estimator = self.configure(params, sample, seed)
        if rounds:
            params = {**params, **self.without_early_stopping(estimator, rounds)}
            estimator = self.configure(params, sample, seed)
        self.fit(estimator, sample, None)
        return estimator, self.to_model(estimator, sample)

    def on_one_thread(self, estimator: Any) -> Any:
        """Keep an estimator from taking every core, unless the user gave it a number of them."""
        return estimator

    def fit(self, estimator: Any, train: TrainingSet, validation: TrainingSet | None) -> int | None:
        """Fit an estimator. If it stopped early on the validation rows, return its rounds."""
        weights = {} if train.weights is None else {"sample_weight": train.weights}
        estimator.fit(train.features, train.target, **weights)
        return None

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return False

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly this number of ``rounds``."""
        return {}

    def to_model(self, estimator: Any, sample: TrainingSet) -> Model:
        """Return what a policy keeps of an estimator that was fitted on rows of this sample."""
        adapter = type(self) if self.built_in else Learner
        if self.is_numeric:
            return Model(adapter, estimator, ())
        labels = [*sample.layout.labels.values()]
        classes = self.classes_of(estimator) or sorted(labels)
        places = [place for label in labels if (place := index_of(label, classes)) is not None]
        if not len(places) == len(labels) == len(classes):
            raise ValueError(f"Its classes are {listing(classes)}, and not {listing(labels)}.")
        return Model(adapter, estimator, tuple(places), self.gives_margins(estimator))

    def classes_of(self, estimator: Any) -> list[Any]:
        """Return the labels in the order of an estimator's outputs, or none if that is sorted."""
        return np.asarray(getattr(estimator, "classes_", [])).tolist()

    def pandas_categories(self, estimator: Any) -> dict[int, list[Any]]:
        """Return the places of the columns that a fitted estimator needs as pandas categories.

        Each comes with the model's categories, if its library refuses any others.
        """
        return {}

    def gives_margins(self, estimator: Any) -> bool:
        """Say whether a fitted estimator's ``predict_proba`` gives scores, despite its name."""
        return False

    @classmethod
    def name_of(cls, fitted: Any) -> str:
        """Return the name of the learner that fitted a model."""
        return cls.name

    @staticmethod
    def trees(fitted: Any) -> Trees | None:
        """Return trees that give what ``predict`` does, if the model is made of plain ones."""
        return None

    @staticmethod
    def inputs(features: Any) -> Any:
        """Return prepared columns as ``predict`` takes them."""
        return features

    @staticmethod
    def predict(fitted: Any, inputs: Any) -> Any:
        """Return each class's probability. For two classes, only the second's will do."""
        return fitted.predict_proba(inputs)

    @classmethod
    def predict_numbers(cls, fitted: Any, inputs: Any) -> Any:
        """Return a regressor's predictions. Most libraries' own models have one method for both."""
        return fitted.predict(inputs) if cls is Learner else cls.predict(fitted, inputs)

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
    """Build a dict of hyperparameters from each row. ``names`` are separated by spaces."""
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


def keeps_columns(estimator: Any) -> bool:
    """Say whether each step inside an estimator gives one column for each that it gets."""
    return all(
        isinstance(step, OneToOneFeatureMixin) or type(step).__module__.startswith("sklearn.impute")
        for step in parts(estimator)
        if _is_transformer(step)
    )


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
