"""What the three boosters' adapters share."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from bottomline.features.encoders import FOR_TREES, InputSpec
from bottomline.models.learners.base import Fitted, Learner, Model, rounded
from bottomline.models.learners.layout import as_columns
from bottomline.models.learners.rows import FoldRows, TrainingSet, category_places

MAX_ROUNDS = 1_000
PATIENCE = 25
MONOTONE = "monotone_constraints"
# Dropout rewrites earlier trees, so there is no best round to go back to.
DROPOUT_ROUNDS = 100
WHOLE_NUMBERS = {"n_estimators", "early_stopping_rounds", "max_depth", "max_bin", "num_leaves"}
WHOLE_NUMBERS |= {"max_leaves", "min_child_samples", "subsample_freq", "one_hot_max_size"}
WHOLE_NUMBERS |= {"max_cat_to_onehot"}
# Settings that every library's own training function reads as its estimator does.
NATIVE_API_SETTINGS = {
    "n_estimators",
    "early_stopping_rounds",
    "learning_rate",
    "max_depth",
    "max_bin",
}
NATIVE_API_SETTINGS |= {"subsample", "reg_lambda", "random_state", "scale_pos_weight"}


class Booster(Learner, ABC):
    """A gradient-boosting library: built in, or as an estimator that the user set up.

    A built-in booster runs on one thread, so that its result does not depend on the machine.
    """

    classifier_class: ClassVar[type[Any]]
    regressor_class: ClassVar[type[Any]]
    built_in_settings: ClassVar[Mapping[str, Any]] = {}
    # What a built-in booster has on top of those when the outcome is a number.
    numeric_settings: ClassVar[Mapping[str, Any]] = {}
    thread_setting: ClassVar[str] = "n_jobs"
    # The setting that makes categories of columns, if there is one.
    category_setting: ClassVar[str] = ""
    # Further settings that ``train_binned`` takes. With any other, each fit bins the rows anew.
    binned_settings: ClassVar[Collection[str]]
    # Other spellings of a setting, each with the one used here.
    synonyms: ClassVar[Mapping[str, str]] = {}
    # Settings that the constructor takes, although ``get_params`` does not list them.
    unlisted: ClassVar[Collection[str]] = ()

    def __init__(self, estimator: Any = None, *, numeric: bool = False) -> None:
        self.built_in = estimator is None
        if estimator is None:
            estimator = (self.regressor_class if numeric else self.classifier_class)()
        super().__init__(estimator)
        self.estimator_class = self.regressor_class if self.is_numeric else self.classifier_class

    @abstractmethod
    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""

    @abstractmethod
    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Add the settings that the given ones need in order to take effect."""

    @abstractmethod
    def fit_stopping_early(
        self, estimator: Any, train: TrainingSet, validation: TrainingSet
    ) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""

    @abstractmethod
    def bin(self, rows: FoldRows, max_bin: int | None) -> Any:
        """Return a fold's training and validation rows in the library's own form."""

    @abstractmethod
    def train_binned(self, settings: dict[str, Any], binned: Any, classes: int) -> tuple[Any, int]:
        """Return the library's own model, up to its best round, and the number of its rounds.

        With no ``classes``, the target is a number.
        """

    @abstractmethod
    def cost_per_round(self, settings: Mapping[str, Any]) -> float:
        """Return the cost of one round: about the depth of its tree."""

    @abstractmethod
    def native(self, estimator: Any) -> Any:
        """Return the library's own model, or None if that predicts unlike the estimator."""

    @property
    def title(self) -> str:
        """What messages call the learner."""
        return type(self.estimator).__name__

    @property
    def input_spec(self) -> InputSpec:
        """Boosters take missing values and categories, with any that the user has named."""
        named = self._own_settings().get(self.category_setting)
        return replace(FOR_TREES, categories=as_columns(named))

    @property
    def takes_monotone(self) -> bool:
        """Every booster takes monotone constraints."""
        return True

    def default_space(self) -> dict[str, Any]:
        """Return the default space, without the settings that the user fixed on the estimator."""
        fixed = self._own_settings()
        return {name: value for name, value in self.space().items() if name not in fixed}

    def setting_names(self) -> Collection[str]:
        """Return the names of the valid hyperparameters."""
        return [*super().setting_names(), *self.synonyms, *self.synonyms.values(), *self.unlisted]

    def coerce_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Round the settings that must be whole numbers."""
        whole = [name for name in params if self.synonyms.get(name, name) in WHOLE_NUMBERS]
        return rounded(params, whole)

    def configure(self, params: Mapping[str, Any], sample: TrainingSet, seed: int) -> Any:
        """Return an unfitted estimator with these settings on top of its own."""
        return type(self.estimator)(**self._settings(params, sample, seed))

    def fit_fold(self, params: Mapping[str, Any], rows: FoldRows, seed: int) -> Fitted:
        """Fit these settings on a fold. A built-in booster bins the fold only the first time."""
        settings = self._settings(params, rows.sample, seed)
        understood = {*NATIVE_API_SETTINGS, *self.binned_settings}
        if self.built_in and self._without_aliases(params).keys() <= understood:
            max_bin = settings.get("max_bin")
            binned = rows.binned(self.name, max_bin, lambda: self.bin(rows, max_bin))
            native, trees = self.train_binned(dict(settings), binned, rows.sample.classes)
            model = Model(type(self), native, tuple(range(rows.sample.classes)))
            rounds = trees if "early_stopping_rounds" in settings else None
        else:
            model, rounds, _ = super().fit_fold(params, rows, seed)
        grown = rounds + PATIENCE if rounds else settings.get("n_estimators") or DROPOUT_ROUNDS
        return Fitted(model, rounds, grown * self.cost_per_round(settings))

    def on_one_thread(self, estimator: Any) -> Any:
        """Keep an estimator from taking every core, unless the user gave it a number of them."""
        chosen = estimator.get_params().get(self.thread_setting) not in (None, -1)
        return estimator if chosen else estimator.set_params(**{self.thread_setting: 1})

    def fit(self, estimator: Any, train: TrainingSet, validation: TrainingSet | None) -> int | None:
        """Fit an estimator. If it stopped early on the validation rows, return its rounds."""
        if validation is not None and self.stops_early(estimator):
            return self.fit_stopping_early(estimator, train, validation)
        return super().fit(estimator, train, None)

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return bool(estimator.get_params().get("early_stopping_rounds"))

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly this number of ``rounds``."""
        return {"n_estimators": rounds, "early_stopping_rounds": None}

    def to_model(self, estimator: Any, sample: TrainingSet) -> Model:
        """Keep the library's own model, unless the user's class or code has a part in it."""
        model = super().to_model(estimator, sample)
        native = self.native(estimator) if type(estimator) is self.estimator_class else None
        if native is None:
            return replace(model, learner=Learner)
        return replace(model, learner=type(self), fitted=native)

    def _settings(
        self, params: Mapping[str, Any], sample: TrainingSet, seed: int
    ) -> dict[str, Any]:
        """Return all the settings. A user's booster keeps its seed, so a fit by hand agrees."""
        settings = self._own_settings() | self._without_aliases(params)
        if sample.features is not None:
            if self.category_setting in self._without_aliases(params):
                raise ValueError(f"Name categories in `text`, and not in {self.category_setting}.")
            settings.pop(self.category_setting, None)  # They have been prepared as such.
        settings |= sample.layout.translate(settings)
        settings |= sample.layout.constraining(MONOTONE, settings.get(MONOTONE))
        if self.built_in:
            ours = {self.thread_setting: 1, "random_state": seed, **self._rounds(settings)}
            ours |= self.numeric_settings if self.is_numeric else {}
            settings = {**self.built_in_settings, **ours, **settings}
        if isinstance(rounds := settings.get("n_estimators"), int) and rounds < 1:
            raise ValueError(f"n_estimators must be at least 1, not {rounds}.")
        if not settings.get("early_stopping_rounds"):
            settings.pop("early_stopping_rounds", None)
        return self.complete(copy.deepcopy(settings), category_places(sample.features))

    def _own_settings(self) -> dict[str, Any]:
        """Return the settings in which the estimator differs from a new one of the library's."""
        defaults = self.estimator_class().get_params()
        return {
            self.synonyms.get(name, name): value
            for name, value in self.estimator.get_params().items()
            if name not in defaults or repr(value) != repr(defaults[name])
        }

    def _without_aliases(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {self.synonyms.get(name, name): value for name, value in settings.items()}

    @staticmethod
    def _rounds(settings: Mapping[str, Any]) -> dict[str, Any]:
        """Stop early, unless the user chose the number of rounds."""
        if "n_estimators" in settings:
            return {}
        if "dart" in (settings.get("booster"), settings.get("boosting_type")):
            return {"n_estimators": DROPOUT_ROUNDS}
        return {"n_estimators": MAX_ROUNDS, "early_stopping_rounds": PATIENCE}
