"""The prediction for outcomes that are classes, which the other predictions extend."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.labels import by_outcome, compact
from bottomline.objectives.payoffs import select_action
from bottomline.objectives.thresholds import SAME_MONEY

# A model is weak if its probabilities have less than this share of the variance of their errors.
WEAK = 0.05


@dataclass(frozen=True)
class Prediction:
    """All that a rule may read of some rows. Nothing in it is known only after the outcome.

    ``probability`` is by row and outcome. ``payoffs`` is by row, action and outcome, and is None if
    the objective has no payoffs. ``allowed`` marks, by row and action, what a rule may choose,
    which is only what has been tried on rows like each one.
    """

    probability: Floats
    frame: pd.DataFrame
    payoffs: Floats | None
    allowed: Any = field(default=True, kw_only=True)

    def __len__(self) -> int:
        return len(self.probability)

    @cached_property
    def expected_payoffs(self) -> Floats:
        """What each action should earn, by row and action. It is -inf if it is not allowed."""
        return (
            self.by_action
            if self.allowed is True
            else np.where(self.allowed, self.by_action, -np.inf)
        )

    @cached_property
    def by_action(self) -> Floats:
        """What each action should earn, by row and action, whether or not it is allowed."""
        return self.expectation(self._payoffs)

    @cached_property
    def tolerance(self) -> Floats:
        """For each row, how close two expected payoffs must be to count as a tie."""
        return SAME_MONEY * self.expectation(np.abs(self._payoffs)).max(axis=1)

    @property
    def is_weak(self) -> bool:
        """Whether the probabilities vary so little that two fits differ in level and spread."""
        probability = self.probability
        noise = (probability * (1 - probability)).sum(axis=1).mean()
        return bool(probability.var(axis=0).sum() < WEAK * noise)

    @property
    def most_tied(self) -> int:
        """The size of the largest group of rows that have the same prediction."""
        return max(int(np.unique(one, return_counts=True)[1].max()) for one in self._tied_by)

    def for_metrics(self, actions: Codes) -> Any:
        """Return what a metric compares with the outcomes. Of two, any later action is a flag."""
        return actions != 0 if self.probability.shape[1] == 2 else actions

    def given(self, predicted: Any) -> Self:
        """Return the same rows under another model's predictions."""
        return replace(self, probability=predicted)

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn, or NaN if there are no payoffs."""
        if self.payoffs is None:
            return np.full(len(self), np.nan)
        return select_action(self.by_action, actions)

    def expectation(self, table: Floats) -> Floats:
        """Average a table by action and outcome, or one for each row, over the outcomes."""
        table = np.broadcast_to(table, (len(self), *table.shape[-2:]))
        total = np.zeros(table.shape[1::-1])
        for outcome, probability in enumerate(self.probability.T):
            total += table[:, :, outcome].T * probability
        return total.T

    def under(self, actions: Codes) -> "Prediction":
        """Return the prediction of what happens once the rows have got these actions."""
        return self

    def less(self, penalty: Floats) -> Self:
        """Return the prediction with a table by action and outcome taken off the payoffs."""
        return replace(self, payoffs=self._payoffs - penalty)

    def spread(self, ours: Codes, theirs: Codes) -> Floats:
        """Return the predicted standard deviation of each row's gain of one action over another."""
        gains = select_action(self._payoffs, ours) - select_action(self._payoffs, theirs)
        deviations = gains - (gains * self.probability).sum(axis=1, keepdims=True)
        return np.sqrt((self.probability * deviations**2).sum(axis=1))

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        deviations = select_action(self._payoffs, actions) - self.expected(actions)[:, None]
        return np.asarray((self.probability * deviations**2).sum(axis=1))

    def without_model(self, base_rates: Sequence[float]) -> Self:
        """Return the prediction with the base rates as every row's probabilities."""
        return replace(self, probability=by_outcome(compact(np.tile(base_rates, (len(self), 1)))))

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        payoffs = None if self.payoffs is None else self.payoffs[rows]
        allowed = self.allowed is True or self.allowed[rows]
        probability, frame = self.probability[rows], self.frame.iloc[rows]
        return replace(self, probability=probability, frame=frame, payoffs=payoffs, allowed=allowed)

    @property
    def _tied_by(self) -> list[Floats]:
        return [self.probability[:, -1]]

    @property
    def _payoffs(self) -> Floats:
        assert self.payoffs is not None
        return self.payoffs
