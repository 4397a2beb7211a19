"""What every objective offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats
from bottomline.data.labels import Label, Labels
from bottomline.data.numeric_labels import NumericLabels
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.constraints import Constraint, feasible_thresholds
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs, Scorer
from bottomline.objectives.user_code import UserRule


class BuiltInRule(NamedTuple):
    """A built-in decision function, which flags where a statistic of these columns is high."""

    statistic: Callable[[Floats, pd.DataFrame], Floats]
    columns: list[str]


class Objective(ABC):
    """Scores decisions, or probabilities, against what happened."""

    name: str
    greater_is_better: bool = True
    score_needs_proba: bool = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def scorer(self, dataset: Dataset) -> Scorer:
        """Prepare to score many sets of decisions on the same rows."""

    def labels_of(self, y: Any, positive: Label | None, decimal: str | None = None) -> Labels:
        """Read the labels off a target. ``decimal`` is the decimal mark of numbers in text."""
        if self.is_numeric:
            return NumericLabels.of(y, positive, decimal)
        return Labels.find(y, positive, either_will_do=self.is_symmetric)

    def payoff_matrix(self) -> PayoffMatrix | None:
        """Return the payoffs, if the score is made of money that is earned on each row."""
        return None

    def row_payoffs(self) -> Payoffs | None:
        """Return the payoffs in any form: a matrix, or the formulas for a quantity."""
        return self.payoff_matrix()

    def decision_rule(self) -> BuiltInRule | UserRule | None:
        """Return the decision function, if it is more than a threshold on the probability."""
        return None

    def payoff_columns(self) -> list[str]:
        """Return the names, as text, of the columns that the payoffs read."""
        return payoffs.columns if (payoffs := self.row_payoffs()) else []

    def align_labels(
        self, labels: Labels, dataset: Dataset | None, first: Label | None = None
    ) -> Self:
        """Return the objective in the form that scores these labels' codes."""
        return self

    def action_names(self, labels: Labels) -> tuple[Label, ...]:
        """Return the actions' names, in the order of their codes. Most predict a label."""
        return labels.outcomes

    def check(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if a search on these rows could not decide and score them."""
        self.check_rows(dataset)

    def check_rows(self, dataset: Dataset) -> None:
        """Raise ``InputError`` if the rows lack a column or an amount that the score needs."""
        if matrix := self.payoff_matrix():
            matrix.realized(dataset)

    def validate_inputs(self, y_true: Any, y_predicted: Any) -> None:
        """Check that there is one prediction for each outcome."""
        if len(y_true) != len(y_predicted):
            raise InputError(
                f"There are {len(y_true):,} outcomes but {len(y_predicted):,} predictions. "
                "Pass one of each for every row."
            )

    @property
    def is_numeric(self) -> bool:
        """Whether the outcome is a number. The objective says so, and never the target's values."""
        return False

    @property
    def is_symmetric(self) -> bool:
        """Whether either of two labels may be the positive one."""
        return True

    @property
    def reads_decisions(self) -> bool:
        """Whether the score depends on where a threshold is."""
        return not self.score_needs_proba

    @property
    def hidden_actions(self) -> tuple[Label, ...]:
        """The actions after which nobody sees the outcome."""
        return ()

    @property
    def own_constraints(self) -> tuple[Constraint, ...]:
        """The constraints that are a part of the objective."""
        return ()

    def arguments(self: Any) -> dict[str, Any]:
        """Return what makes a built-in objective again, in a form that JSON keeps."""
        return asdict(self)

    def loss(self, score: float) -> float:
        """Turn a score into a number to minimise."""
        return -score if self.greater_is_better else score

    def tune_threshold(
        self,
        statistic: Floats,
        probability: Floats,
        dataset: Dataset,
        constraints: Sequence[Constraint],
    ) -> float:
        """Find the best ``t`` for the rule ``statistic > t``, within the constraints.

        If the score does not depend on it, that is the one nearest to a half.
        """
        if not self.reads_decisions and not constraints:
            return 0.5
        allowed = feasible_thresholds(constraints, statistic, dataset)
        if matrix := self.payoff_matrix():
            passed, flagged = matrix.realized(dataset).T
            return thresholds.best_threshold_by_gain(statistic, flagged - passed, allowed)
        if not self.reads_decisions:
            return thresholds.nearest_threshold(statistic, 0.5, allowed)
        loss = self.loss_of_flags(probability, dataset)
        return thresholds.best_threshold(statistic, loss, allowed)

    def loss_of_flags(self, probability: Floats, dataset: Dataset) -> thresholds.Loss:
        """Prepare to find the loss of many ways to flag the same rows."""
        score = self.scorer(dataset)
        return lambda flags: self.loss(score(flags, probability))
