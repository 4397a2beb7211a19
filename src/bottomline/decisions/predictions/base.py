"""The prediction for outcomes that are classes, which the other predictions extend."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.labels import by_outcome, compact
from bottomline.decisions.applied_rules import ActionRules, AppliedRules, QuantityRules
from bottomline.objectives.numeric_payoffs import QuantityFormulas, Range
from bottomline.objectives.payoffs import SPEND, PayoffMatrix, Payoffs, select_action
from bottomline.objectives.thresholds import SAME_MONEY

# A model is weak if its probabilities have less than this share of the variance of their errors.
WEAK = 0.05


@dataclass(frozen=True)
class Prediction:
    """All that a rule may read of some rows. Nothing in it is known only after the outcome.

    ``probability`` is by row and outcome. ``payoffs`` is by row, action and outcome, and is None if
    the objective has no payoffs. ``tried`` marks, by row and action, what has been tried on rows
    like each one, and ``rules`` are the business rules for these rows.
    """

    probability: Floats
    frame: pd.DataFrame
    payoffs: Floats | None
    tried: Any = field(default=True, kw_only=True)
    rules: AppliedRules | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.probability)

    @property
    def permitted(self) -> Any:
        """Marks, by row and action, what the business rules leave. Without any, it is True."""
        return self.rules.permitted if isinstance(self.rules, ActionRules) else True

    @cached_property
    def allowed(self) -> Any:
        """Marks what may be chosen: what is permitted and, if any of that was tried, only that."""
        if self.tried is True or self.permitted is True:
            return self.permitted if self.tried is True else self.tried
        both = self.permitted & self.tried
        return np.where(both.any(axis=1, keepdims=True), both, self.permitted)

    def within_rules(self, actions: Codes) -> Codes:
        """Return these decisions, with one that is permitted in place of any that is not."""
        return self.rules.nearest(actions) if self.rules else actions

    def range(self, formulas: QuantityFormulas) -> Range:
        """Return the quantities that the business rules and the objective allow."""
        bounds = self.rules.permitted if isinstance(self.rules, QuantityRules) else None
        return formulas.range(self.frame, bounds)

    @cached_property
    def expected_payoffs(self) -> Floats:
        """What each action should earn, by row and action. It is -inf if it is not allowed."""
        if self.allowed is True:
            return self.by_action
        return np.where(self.allowed, self.by_action, -np.inf)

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

    def mixed(self, others: Sequence[Any]) -> Self:
        """Return the same rows, if any one of their ``others`` predictions may be the right one."""
        payoffs = None if self.payoffs is None else np.mean([one.payoffs for one in others], axis=0)
        return replace(self.given(np.mean([one.probability for one in others], 0)), payoffs=payoffs)

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn, or NaN if there are no payoffs."""
        if self.payoffs is None:
            return np.full(len(self), np.nan)
        return select_action(self.by_action, actions)

    def expectation(self, table: Floats) -> Floats:
        """Average a table by action and outcome, or one for each row, over the outcomes."""
        weighted = (table if table.ndim == 3 else table[None]).T * self.probability.T[:, None]
        return np.transpose(sum(weighted))

    def spends(self, matrix: PayoffMatrix) -> Floats:
        """Return what each action is expected to spend, by row and action."""
        assert matrix.spend is not None
        if matrix.spend.reads_outcome:
            return self._expected_of(matrix.spend)
        return np.array([row[0].evaluate(self.frame) for row in matrix.spend.exprs]).T

    def spent(self, payoffs: Payoffs, actions: Codes) -> Floats:
        """Return what each row's decision is expected to spend."""
        if isinstance(payoffs, QuantityFormulas):
            return payoffs.use(SPEND, self.frame, actions)
        assert isinstance(payoffs, PayoffMatrix)
        return select_action(self.spends(payoffs), actions)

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
        parts: dict[str, Any] = {"tried": self.tried is True or self.tried[rows]}
        parts |= {"rules": self.rules and self.rules.take(rows), "frame": self.frame.iloc[rows]}
        return replace(self, probability=self.probability[rows], payoffs=payoffs, **parts)

    def _expected_of(self, spend: PayoffMatrix) -> Floats:
        return self.expectation(spend.evaluate(self.frame))

    @property
    def _tied_by(self) -> list[Floats]:
        return [self.probability[:, -1]]

    @property
    def _payoffs(self) -> Floats:
        assert self.payoffs is not None
        return self.payoffs
