"""The class that users derive their own objectives from."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset, frame_for
from bottomline.data.frames import Flags, Floats, Name
from bottomline.data.labels import Label, Labels, as_flags, as_labels, by_outcome
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.base import BuiltInRule, Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import Scorer
from bottomline.objectives.user_code import (
    UserRule,
    UserScore,
    declares_direction,
    default_threshold,
    overrides,
)


class BinaryClassificationObjective(Objective):
    """The base class for an objective of your own.

    Write ``objective_function`` and, to decide by more than a threshold on the probability,
    ``decision_function``. Both get pandas objects that share the index 0, 1, 2...

    Attributes
    ----------
    name : str
        Shown in reports. The class's name by default.
    greater_is_better : bool
        False if the score is a cost.
    score_needs_proba : bool
        True if ``y_predicted`` should hold probabilities instead of decisions.
    may_be_empty : collection of str
        Numeric columns whose missing values your functions deal with. A missing value in any other
        numeric column that they read is an error.

    Examples
    --------
    >>> class LostSales(BinaryClassificationObjective):
    ...     greater_is_better = False
    ...
    ...     def objective_function(self, y_true, y_predicted, X):
    ...         return X["value"][y_true & ~y_predicted].sum() + 2 * y_predicted.sum()
    >>> LostSales().score([1, 1, 0], [1, 0, 0], pd.DataFrame({"value": [30, 50, 70]}))
    52.0
    """

    may_be_empty: Collection[str] = ()

    @abstractmethod
    def objective_function(self, y_true: pd.Series, y_predicted: pd.Series, X: Any) -> float:
        """Score boolean decisions against boolean outcomes, True being the positive label.

        Add a ``sample_weight`` argument to be given weights.
        """

    def decision_function(self, ypred_proba: Any, threshold: float = 0.5, X: Any = None) -> Any:
        """Say which rows to flag. A row's answer must not depend on the other rows."""
        positive = as_probabilities(ypred_proba)
        frame = frame_for(X, len(positive))
        index = ypred_proba.index if isinstance(ypred_proba, pd.Series) else frame.index
        return pd.Series(self._statistic(positive, frame) > threshold, index=index)

    def _statistic(self, positive: Floats, frame: pd.DataFrame) -> Floats:
        """Return what the built-in ``decision_function`` compares with its threshold."""
        return positive

    def score(
        self,
        y_true: Any,
        y_predicted: Any,
        X: Any = None,
        sample_weight: Any = None,
        *,
        positive: Label | None = None,
    ) -> float:
        """Score decisions, or probabilities if ``score_needs_proba``. Rows match by position.

        ``positive`` names the label to act on, unless the labels are 0 and 1 or booleans.
        """
        self.validate_inputs(y_true, y_predicted)
        if self.score_needs_proba:
            outcomes, probability = as_flags(y_true, positive), as_probabilities(y_predicted)
            flags = probability > 0.5
        else:
            outcomes, flags = outcomes_and_flags(y_true, y_predicted, positive)
            probability = flags.astype(np.float64)
        dataset = Dataset.from_xy(X, outcomes, sample_weight)
        self.check_rows(dataset)
        return self.scorer(dataset)(flags, by_outcome(probability))

    def optimize_threshold(
        self,
        ypred_proba: Any,
        y_true: Any,
        X: Any = None,
        sample_weight: Any = None,
        *,
        positive: Label | None = None,
    ) -> float:
        """Find the threshold at which ``decision_function`` scores best on these rows."""
        if self.score_needs_proba:
            raise InputError(f"{self.name} scores probabilities, so it has no threshold to tune.")
        self.validate_inputs(y_true, ypred_proba)
        dataset = Dataset.from_xy(X, as_flags(y_true, positive), sample_weight)
        self.check(dataset)
        probability = by_outcome(as_probabilities(ypred_proba))
        return self.tune_decision_function(probability, dataset, self.own_constraints)

    @staticmethod
    def _standardize_input_type(values: Any) -> pd.Series | pd.DataFrame:
        """Make a pandas object. Classes written for EvalML call this."""
        return pd.DataFrame(values) if np.ndim(values) == 2 else pd.Series(values)

    def labels_of(self, y: Any, positive: Label | None, decimal: str | None = None) -> Labels:
        """Read the two labels off a target."""
        labels = Labels.find(y, positive)
        labels.require_positive(self.name)
        return labels

    def align_labels(
        self, labels: Labels, dataset: Dataset | None, first: Label | None = None
    ) -> Self:
        """Return the objective, provided that it is known which label is the positive one."""
        labels.require_positive(self.name)
        return self

    def decision_rule(self) -> BuiltInRule | UserRule | None:
        """Return the user's ``decision_function``, if there is one."""
        if overrides(self, BinaryClassificationObjective.decision_function):
            return UserRule(self.decision_function, self.name, self.may_be_empty)
        return None

    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""
        return self._user_score().scorer(dataset)

    def tune_decision_function(
        self,
        probability: Floats,
        dataset: Dataset,
        constraints: Sequence[Constraint],
        known_after: Collection[Name] = (),
    ) -> float:
        """Find the best threshold for ``decision_function``. A user's own takes no constraints."""
        if self.score_needs_proba and not constraints:
            return default_threshold(self.decision_function)
        if not isinstance(rule := self.decision_rule(), UserRule):
            statistic = self._statistic(probability[:, 1], dataset.frame)
            return self.tune_threshold(statistic, probability, dataset, constraints)
        decide = rule.decider(probability[:, 1], dataset.frame.drop(columns=[*known_after]))
        loss = self.loss_of_flags(probability, dataset)
        return thresholds.best_function_threshold(decide, loss, len(dataset))

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if these rows cannot be decided and scored."""
        self.check_rows(dataset)
        self._check_direction(dataset)
        if isinstance(rule := self.decision_rule(), UserRule):
            rule.check(dataset.frame)

    def check_rows(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack a column or an amount that the score needs."""
        if self.payoff_matrix():
            super().check_rows(dataset)
        else:
            self._user_score().check(dataset)

    def _user_score(self) -> UserScore:
        return UserScore(
            self.objective_function, self.name, self.score_needs_proba, self.may_be_empty
        )

    def _check_direction(self, dataset: Dataset) -> None:
        """Keep a cost from being maximised because its class did not say that it is one."""
        if declares_direction(self):
            return
        score, truth = self.scorer(dataset), by_outcome(np.where(dataset.positive, 0.99, 0.01))
        if score(dataset.positive, truth) < score(~dataset.positive, 1 - truth):
            raise InputError(
                f"{self.name} scores right decisions lower than wrong ones. If it is a cost, "
                "set `greater_is_better = False` in the class."
            )


def as_probabilities(values: Any) -> Floats:
    """Return one probability of the positive label for each row."""
    probability = np.asarray(values, dtype=np.float64)
    if probability.ndim != 1 or not ((probability >= 0) & (probability <= 1)).all():
        raise InputError(
            "Probabilities must be one number from 0 to 1 for each row. From predict_proba, "
            "take the positive label's column."
        )
    return probability


def outcomes_and_flags(
    y_true: Any, y_predicted: Any, positive: Label | None
) -> tuple[Flags, Flags]:
    """Read outcomes and decisions, which are in the same labels unless the latter are flags."""
    truth, decisions = as_labels(y_true), as_labels(y_predicted)
    if pd.api.types.is_bool_dtype(decisions) and not pd.api.types.is_bool_dtype(truth):
        return as_flags(truth, positive), decisions.to_numpy(dtype=bool)
    both = as_flags(pd.concat([truth, decisions], ignore_index=True), positive)
    return both[: len(truth)], both[len(truth) :]
