"""The prediction for an outcome that is a number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.plain_rows import block_of
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import Distribution, EqualScenarios, Scenarios
from bottomline.objectives.numeric_payoffs import ActionFormulas, NumericPayoffs
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs

# The coverage of the interval that comes with each decision, unless another is asked for.
INTERVAL = 0.8
MIXED_SCENARIOS = 96


@dataclass(frozen=True)
class NumericPrediction(Prediction):
    """Each row's distribution, and the formulas that are averaged over it.

    To a rule for a few actions, this is one certain outcome whose payoffs are those averages.
    """

    distribution: Distribution
    formulas: NumericPayoffs | None

    @classmethod
    def of(cls, distribution: Distribution, frame: pd.DataFrame, formulas: Payoffs | None) -> Self:
        """Put rows together with their distributions, and average any actions' formulas."""
        assert isinstance(formulas, NumericPayoffs | None)
        certain, payoffs = np.ones((len(frame), 1)), None
        if isinstance(formulas, ActionFormulas) and len(frame):
            payoffs = np.empty((len(frame), len(formulas.exprs), 1))
            for block, scenarios in distribution.by_block():
                rows = block_of(frame, block)
                for action, (formula,) in enumerate(formulas.exprs):
                    earned = formula.evaluate(rows, outcome=scenarios.values)
                    is_fixed = not formula.variables
                    payoffs[block, action, 0] = earned[0] if is_fixed else scenarios.mean(earned)
        return cls(certain, frame, payoffs, distribution, formulas)

    def for_metrics(self, actions: Codes) -> Any:
        """Return the decisions if they are forecasts, and the means if payoffs chose them."""
        return self.distribution.mean if self.formulas else actions

    def given(self, predicted: Any) -> Self:
        """Return the same rows with other distributions."""
        other = self.of(predicted, self.frame, self.formulas)
        return replace(other, tried=self.tried, rules=self.rules)

    def mixed(self, others: Sequence[Any]) -> Self:
        """Return the same rows, if any one of their ``others`` predictions may be the right one."""
        levels = (np.arange(MIXED_SCENARIOS) + 0.5) / MIXED_SCENARIOS
        values = [one.distribution.quantile(level) for one, level in zip(cycle(others), levels)]
        return self.given(EqualScenarios(np.sort(values, axis=0)))

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn, or NaN if there are no payoffs."""
        if self.payoffs is not None or self.formulas is None or not len(self):
            return super().expected(actions)
        return self._summed(Scenarios.mean, actions)

    def spread(self, ours: Codes, theirs: Codes | None = None) -> Floats:
        """Return the predicted standard deviation of a decision's payoff, or of its gain."""

        def deviation(scenarios: Scenarios, earned: Floats, other: Any = 0.0) -> Floats:
            gains = earned - other
            return np.sqrt(scenarios.mean((gains - scenarios.mean(gains)) ** 2))

        return self._summed(deviation, ours, *[] if theirs is None else [theirs])

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return self.spread(actions) ** 2

    def without_model(self, base_rates: Sequence[float]) -> Self:
        """Return the prediction with the training outcomes' distribution for every row."""
        return self.given(EqualScenarios.for_all(base_rates, len(self)))

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return replace(super().take(rows), distribution=self.distribution[rows])

    def _expected_of(self, spend: PayoffMatrix) -> Floats:
        return NumericPrediction.of(self.distribution, self.frame, spend).by_action

    @property
    def _tied_by(self) -> list[Floats]:
        return [self.distribution.mean]

    def _summed(self, summarize: Callable[..., Floats], *decisions: Codes) -> Floats:
        """Sum up, for each row, what some decisions earn in its scenarios."""
        assert self.formulas is not None
        sums = []
        for block, scenarios in self.distribution.by_block():
            rows = block_of(self.frame, block)
            earned = (self.formulas.earnings(rows, one[block]) for one in decisions)
            sums.append(summarize(scenarios, *(earn(scenarios.values) for earn in earned)))
        return np.concatenate(sums)


def distribution_of(prediction: Prediction) -> Distribution:
    """Return the distributions of a prediction for a numeric outcome."""
    assert isinstance(prediction, NumericPrediction)
    return prediction.distribution
