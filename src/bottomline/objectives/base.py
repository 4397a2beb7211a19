"""What every objective offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, Self

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats
from bottomline.data.labels import Label, Labels
from bottomline.errors import InputError
from bottomline.objectives import thresholds
from bottomline.objectives.limits import Limit, cuts_within

# Scores fixed cases, given each one's action and its probabilities.
Scorer = Callable[[Codes, Floats], float]


class Objective(ABC):
    """Scores decisions, or probabilities, against what happened."""

    name: str
    greater_is_better: bool = True
    score_needs_proba: bool = False

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def scorer(self, cases: Cases) -> Scorer:
        """Prepare to score many sets of decisions on the same cases."""

    @abstractmethod
    def labels_of(self, y: Any, positive: Label | None) -> Labels:
        """Read the labels off a target."""

    def arranged(self, labels: Labels, cases: Cases | None, first: Label | None = None) -> Self:
        """Return the objective in the form that scores these labels' codes."""
        return self

    def action_names(self, labels: Labels) -> tuple[Label, ...]:
        """Return the actions' names, in the order of their codes. Most predict a label."""
        return labels.outcomes

    def check(self, cases: Cases) -> None:
        """Raise ``InputError`` if a search on these cases could not decide and score them."""
        self.check_rows(cases)

    def check_rows(self, cases: Cases) -> None:  # noqa: B027
        """Raise ``InputError`` if these cases lack a column or an amount that the score needs."""

    def validate_inputs(self, y_true: Any, y_predicted: Any) -> None:
        """Check that there is one prediction for each outcome."""
        if len(y_true) != len(y_predicted):
            raise InputError(
                f"There are {len(y_true):,} outcomes but {len(y_predicted):,} predictions. "
                "Pass one of each for every row."
            )

    @property
    def has_own_rule(self) -> bool:
        """Whether the user wrote a ``decision_function``."""
        return False

    @property
    def has_rule(self) -> bool:
        """Whether there is a ``decision_function`` that is more than a cut on the probability."""
        return False

    @property
    def reads_decisions(self) -> bool:
        """Whether the score depends on where a cut is."""
        return not self.score_needs_proba

    @property
    def own_limits(self) -> tuple[Limit, ...]:
        """The limits that are a part of the objective."""
        return ()

    def arguments(self: Any) -> dict[str, Any]:
        """Return what makes a built-in objective again, in a form that JSON keeps."""
        return asdict(self)

    def loss(self, score: float) -> float:
        """Turn a score into a number to minimise."""
        return -score if self.greater_is_better else score

    def tune_cut(
        self, statistic: Floats, probability: Floats, cases: Cases, limits: Sequence[Limit]
    ) -> float:
        """Find the best ``t`` for the rule ``statistic > t``, among those that keep the limits.

        If the score does not depend on it, that is the one nearest to a half.
        """
        if not self.reads_decisions and not limits:
            return 0.5
        allowed = cuts_within(limits, statistic, cases)
        if not self.reads_decisions:
            return thresholds.nearest_cut(statistic, 0.5, allowed)
        return thresholds.best_cut(statistic, self._loss_of_flags(probability, cases), allowed)

    def _loss_of_flags(self, probability: Floats, cases: Cases) -> thresholds.Loss:
        score = self.scorer(cases)
        return lambda flags: self.loss(score(flags, probability))
