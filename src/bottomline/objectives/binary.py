"""The class that users derive their own objectives from."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases, frame_for
from bottomline.data.frames import Flags, Floats
from bottomline.data.labels import Label, Labels, as_flags, as_labels
from bottomline.errors import InputError
from bottomline.objectives import thresholds, user_code
from bottomline.objectives.base import Objective, Scorer
from bottomline.objectives.limits import Limit


class BinaryClassificationObjective(Objective):
    """The base class for an objective of your own.

    Write ``objective_function`` and, to decide by more than a cut on the probability,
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
        Numeric columns whose gaps your functions deal with. A gap in any other numeric column
        that they read is an error.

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
        probability = as_probabilities(ypred_proba)
        frame = frame_for(X, len(probability))
        index = ypred_proba.index if isinstance(ypred_proba, pd.Series) else frame.index
        return pd.Series(self.statistic(probability, frame) > threshold, index=index)

    def statistic(self, probability: Floats, frame: pd.DataFrame) -> Floats:
        """Return what the built-in ``decision_function`` holds against its threshold."""
        return probability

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
        cases = Cases.gather(X, outcomes, sample_weight)
        self.check_rows(cases)
        return self.scorer(cases)(flags, probability)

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
        cases = Cases.gather(X, as_flags(y_true, positive), sample_weight)
        self.check(cases)
        return self.tune_threshold(as_probabilities(ypred_proba), cases, self.own_limits)

    @staticmethod
    def _standardize_input_type(values: Any) -> pd.Series | pd.DataFrame:
        """Make a pandas object. Classes written for EvalML call this."""
        return pd.DataFrame(values) if np.ndim(values) == 2 else pd.Series(values)

    @property
    def has_own_rule(self) -> bool:
        """Whether the user wrote a ``decision_function``."""
        return self._user_wrote("decision_function")

    @property
    def has_rule(self) -> bool:
        """Whether ``decision_function`` is more than a cut on the probability."""
        return type(self).decision_function is not BinaryClassificationObjective.decision_function

    def labels_of(self, y: Any, positive: Label | None) -> Labels:
        """Read the two labels off a target."""
        labels = Labels.find(y, positive)
        labels.require_positive(self.name)
        return labels

    def arranged(self, labels: Labels, cases: Cases | None, first: Label | None = None) -> Self:
        """Return the objective, provided that it is known which label is the positive one."""
        labels.require_positive(self.name)
        return self

    def scorer(self, cases: Cases) -> Scorer:
        """Prepare to score many sets of decisions on the same cases."""
        weights = cases.sample_weight
        if weights is not None and not user_code.takes(self.objective_function, "sample_weight"):
            raise InputError(
                f"Rows have weights, which {self.name} would ignore. Give its objective_function "
                "a `sample_weight` argument and use it."
            )
        call = user_code.caller(self.objective_function, "y_true", "y_predicted", "X")
        return lambda flags, probability: float(
            call(
                y_true=pd.Series(cases.positive),
                y_predicted=pd.Series(probability if self.score_needs_proba else flags != 0),
                X=cases.frame.reset_index(drop=True),
                y_train=None,
                sample_weight=None if weights is None else pd.Series(weights),
            )
        )

    def decider(self, probability: Floats, frame: pd.DataFrame) -> Callable[[float], Flags]:
        """Prepare to apply ``decision_function`` to the same rows at many thresholds."""
        if not self.has_own_rule:
            statistic = self.statistic(probability, frame)
            return lambda threshold: statistic > threshold
        call = user_code.caller(self.decision_function, "ypred_proba", "threshold", "X")
        return lambda threshold: user_code.as_decisions(
            call(
                ypred_proba=pd.Series(probability),
                threshold=threshold,
                X=frame.reset_index(drop=True),
            ),
            len(frame),
        )

    def tune_threshold(
        self, probability: Floats, cases: Cases, limits: Sequence[Limit], late: Collection[Any] = ()
    ) -> float:
        """Find the best threshold for ``decision_function``. A user's own takes no limits.

        The ``late`` columns are for the score alone.
        """
        if self.score_needs_proba and not limits:
            return self._default_threshold()
        if not self.has_own_rule:
            statistic = self.statistic(probability, cases.frame)
            return self.tune_cut(statistic, probability, cases, limits)
        return thresholds.best_threshold(
            self.decider(probability, cases.frame.drop(columns=[*late])),
            self._loss_of_flags(probability, cases),
            len(cases),
        )

    def check(self, cases: Cases) -> None:
        """Raise ``InputError`` if these cases cannot be decided and scored."""
        self.check_rows(cases)
        self._check_direction(cases)
        self.check_rule(cases.frame, self._default_threshold())

    def check_rule(self, frame: pd.DataFrame, threshold: float) -> None:
        """Raise ``InputError`` if the user's ``decision_function`` cannot decide these rows."""
        if self.has_own_rule:
            user_code.try_out(
                [lambda rows: self.decider(np.linspace(0.01, 0.99, len(rows)), rows)(threshold)],
                frame,
                f"The decision_function of {self.name}",
                self.may_be_empty,
            )

    def decides_without(self, frame: pd.DataFrame, names: Collection[Any]) -> bool:
        """Say whether the user's rule can decide these rows without the named columns."""
        try:
            self.check_rule(frame.drop(columns=[*names]), self._default_threshold())
        except InputError:
            return False
        return True

    def check_rows(self, cases: Cases) -> None:
        """Raise ``InputError`` if these cases lack a column or an amount that the score needs."""
        rising = np.linspace(0.01, 0.99, len(cases))

        def score(probability: Floats, rows: pd.DataFrame) -> float:
            return self.scorer(replace(cases, frame=rows))(probability > 0.5, probability)

        user_code.try_out(
            [partial(score, rising), partial(score, 1 - rising)],  # Each row goes both ways.
            cases.frame,
            f"The objective_function of {self.name}",
            self.may_be_empty,
        )

    def _check_direction(self, cases: Cases) -> None:
        """Keep a cost from being maximised because its class did not say that it is one."""
        declaring = [owner for owner in (self, *type(self).__mro__) if owner is not Objective]
        if any("greater_is_better" in vars(owner) for owner in declaring):
            return
        score, truth = self.scorer(cases), np.where(cases.positive, 0.99, 0.01)
        if score(cases.positive, truth) < score(~cases.positive, 1 - truth):
            raise InputError(
                f"{self.name} scores right decisions lower than wrong ones. If it is a cost, "
                "set `greater_is_better = False` in the class."
            )

    def _default_threshold(self) -> float:
        declared = inspect.signature(self.decision_function).parameters.get("threshold")
        default = declared.default if declared else None
        return float(default) if isinstance(default, int | float) else 0.5

    def _user_wrote(self, method: str) -> bool:
        """Say whether the method in force comes from outside this package."""
        owner = next(cls for cls in type(self).__mro__ if method in vars(cls))
        return not owner.__module__.startswith("bottomline.objectives.")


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
