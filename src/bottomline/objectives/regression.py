"""Objectives for a numeric outcome, and the class that users derive their own from."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.numeric_labels import NumericLabels
from bottomline.errors import InputError
from bottomline.objectives.base import Objective
from bottomline.objectives.payoffs import Scorer
from bottomline.objectives.user_code import UserScore, declares_direction


class NumericObjective(Objective):
    """Scores a number that is decided for each row against a numeric outcome."""

    @property
    def is_numeric(self) -> bool:
        """The outcome is a number."""
        return True

    def score(
        self, y_true: Any, y_predicted: Any, X: Any = None, sample_weight: Any = None
    ) -> float:
        """Score the decided numbers against the outcomes. Rows match by position."""
        self.validate_inputs(y_true, y_predicted)
        outcomes, decided = map(NumericLabels().encode, (y_true, y_predicted))
        dataset = Dataset.from_xy(X, outcomes, sample_weight)
        self.check_rows(dataset)
        return self.scorer(dataset)(decided, np.zeros(0))


class RegressionObjective(NumericObjective):
    """The base class for an objective of your own, when the outcome is a number.

    Write ``objective_function``. The policy predicts each row's mean or one of its quantiles,
    whichever scores best out of fold, so an objective that is asymmetric gets a suitable answer.

    Attributes
    ----------
    name : str
        Shown in reports. The class's name by default.
    greater_is_better : bool
        False if the score is a cost.
    may_be_empty : collection of str
        Numeric columns whose missing values your function deals with.

    Examples
    --------
    >>> class LateMinutes(RegressionObjective):
    ...     greater_is_better = False
    ...
    ...     def objective_function(self, y_true, y_predicted, X=None):
    ...         late = y_true - y_predicted
    ...         return (5 * late.clip(lower=0) - late.clip(upper=0)).mean()
    >>> LateMinutes().score([30, 30], [28, 34])
    7.0
    """

    may_be_empty: Collection[str] = ()

    @abstractmethod
    def objective_function(self, y_true: pd.Series, y_predicted: pd.Series, X: Any) -> float:
        """Score predictions against outcomes. Add a ``sample_weight`` argument to get weights."""

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of predictions on the same rows."""
        return self._user_score().scorer(dataset)

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if these rows cannot be scored, or if a cost would be maximised."""
        self.check_rows(dataset)
        score, truth, none = self.scorer(dataset), dataset.outcomes, np.zeros(0)
        if not declares_direction(self) and score(truth, none) < score(np.roll(truth, 1), none):
            raise InputError(
                f"{self.name} scores right predictions lower than wrong ones. If it is a cost, "
                "set `greater_is_better = False` in the class."
            )

    def check_rows(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack a column or an amount that the score needs."""
        self._user_score().check(dataset)

    def _user_score(self) -> UserScore:
        return UserScore(self.objective_function, self.name, False, self.may_be_empty)
