"""What the three boosters' adapters share."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, ClassVar

from hyperopt import hp

from bottomline.models.learners.base import Learner, Model, Sample
from bottomline.models.preparation import Needs

MOST_ROUNDS = 1_000
PATIENCE = 25
# Dropout rewrites earlier trees, so there is no best round to go back to.
DROPOUT_ROUNDS = 100
WHOLE_NUMBERS = {"n_estimators", "early_stopping_rounds", "max_depth", "max_bin", "num_leaves"}
WHOLE_NUMBERS |= {"max_leaves", "min_child_samples", "subsample_freq", "one_hot_max_size"}


def log_uniform(label: str, low: float, high: float) -> Any:
    """Return ``hp.loguniform`` between the values themselves."""
    return hp.loguniform(label, math.log(low), math.log(high))


class Booster(Learner, ABC):
    """A gradient-boosting library: built in, or as an estimator that the user set up.

    A built-in booster runs on one thread, so that its result does not depend on the machine.
    """

    estimator_class: ClassVar[type[Any]]
    built_in_settings: ClassVar[Mapping[str, Any]]
    # Other spellings of a setting, each with the one used here.
    synonyms: ClassVar[Mapping[str, str]] = {}
    # Settings that the constructor takes, although ``get_params`` does not list them.
    unlisted: ClassVar[Collection[str]] = ()

    def __init__(self, estimator: Any = None) -> None:
        self.built_in = estimator is None
        super().__init__(self.estimator_class() if estimator is None else estimator)

    @abstractmethod
    def space(self) -> dict[str, Any]:
        """Return the booster's default space."""

    @abstractmethod
    def complete(self, settings: dict[str, Any], categories: list[int]) -> dict[str, Any]:
        """Add the settings without which others would be refused or do nothing."""

    @abstractmethod
    def fit_stopping_early(self, estimator: Any, train: Sample, validation: Sample) -> int:
        """Fit, and return the number of rounds that was best on the validation rows."""

    @abstractmethod
    def native(self, estimator: Any) -> Any:
        """Return the library's own model, or None if it alone would predict differently."""

    @property
    def needs(self) -> Needs:
        """Boosters take categories and gaps as they are."""
        return Needs(plain_names=True)

    def default_space(self) -> dict[str, Any]:
        """Return the default space, without the settings that the user fixed on the estimator."""
        fixed = self._own_settings()
        return {name: value for name, value in self.space().items() if name not in fixed}

    def setting_names(self) -> Collection[str]:
        """Return the names of the settings that there are."""
        return [
            *self.estimator.get_params(),
            *self.synonyms,
            *self.synonyms.values(),
            *self.unlisted,
        ]

    def tidy(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Round the settings that must be whole numbers."""
        return {
            name: round(value)
            if self.synonyms.get(name, name) in WHOLE_NUMBERS and isinstance(value, Real)
            else value
            for name, value in params.items()
        }

    def configure(self, params: Mapping[str, Any], features: Any, seed: int) -> Any:
        """Return an unfitted estimator with these settings on top of its own.

        Boosters have a fixed seed of their own, which is left so that a fit by hand agrees.
        """
        settings = self._own_settings() | self._respelled(params)
        if self.built_in:
            settings = {**self.built_in_settings, **self._rounds(settings), **settings}
        if isinstance(rounds := settings.get("n_estimators"), int) and rounds < 1:
            raise ValueError(f"n_estimators must be at least 1, not {rounds}.")
        if not settings.get("early_stopping_rounds"):
            settings.pop("early_stopping_rounds", None)
        dtypes = getattr(features, "dtypes", [])
        categories = [place for place, dtype in enumerate(dtypes) if dtype == "category"]
        return type(self.estimator)(**self.complete(copy.deepcopy(settings), categories))

    def check_weights(self) -> None:
        """Every booster takes weights."""

    def fit(self, estimator: Any, train: Sample, validation: Sample | None) -> int | None:
        """Fit an estimator. If it stopped early on the validation rows, return its rounds."""
        if validation is not None and self.stops_early(estimator):
            return self.fit_stopping_early(estimator, train, validation)
        return super().fit(estimator, train, None)

    def stops_early(self, estimator: Any) -> bool:
        """Say whether an estimator's settings call for validation rows."""
        return bool(estimator.get_params().get("early_stopping_rounds"))

    def without_early_stopping(self, estimator: Any, rounds: int) -> dict[str, Any]:
        """Return the settings that train for exactly so many rounds."""
        return {"n_estimators": rounds, "early_stopping_rounds": None}

    def keep(self, estimator: Any, column: int) -> Model:
        """Keep the library's own model, unless the user's class or code has a part in it."""
        native = self.native(estimator) if type(estimator) is self.estimator_class else None
        return (
            super().keep(estimator, column) if native is None else Model(type(self), native, column)
        )

    def _own_settings(self) -> dict[str, Any]:
        """Return the settings in which the estimator differs from a new one of the library's."""
        defaults = self.estimator_class().get_params()
        return self._respelled(
            {
                name: value
                for name, value in self.estimator.get_params().items()
                if name not in defaults or repr(value) != repr(defaults[name])
            }
        )

    def _respelled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {self.synonyms.get(name, name): value for name, value in settings.items()}

    @staticmethod
    def _rounds(settings: Mapping[str, Any]) -> dict[str, Any]:
        """Stop early, unless the user chose the number of rounds."""
        if "n_estimators" in settings:
            return {}
        if "dart" in (settings.get("booster"), settings.get("boosting_type")):
            return {"n_estimators": DROPOUT_ROUNDS}
        return {"n_estimators": MOST_ROUNDS, "early_stopping_rounds": PATIENCE}
