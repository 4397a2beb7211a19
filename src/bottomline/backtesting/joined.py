"""The ledgers of a backtest's periods as one, so that a total has one interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.decisions.action_spaces import ActionSpace
from bottomline.ledger.estimators import Estimator
from bottomline.policy.ledger import PredictionLedger


@dataclass(frozen=True)
class JoinedPayoffs(Estimator):
    """Each row's payoffs, and what was expected of them, by the policy that decided the row.

    ``owners`` has the place of each row's ledger among the ``parts``. Actions are in the codes of
    ``space``, as two policies may order them differently.
    """

    parts: Sequence[PredictionLedger]
    owners: Positions
    space: ActionSpace

    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""
        return self._joined(lambda part, own: part.payoffs(own), actions)

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn."""
        return self._joined(lambda part, own: part.prediction.expected(own), actions)

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return self._joined(lambda part, own: part.prediction.variance(own), actions)

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Return the standard deviation that was predicted for each row's gain."""
        return self._joined(
            lambda part, *both: part.estimator.spread(part.prediction, *both), ours, theirs
        )

    def own_spread(self, prediction: Any, actions: Codes) -> Floats:
        """Return the standard deviation that was predicted for each row's payoff."""
        return self._joined(
            lambda part, own: part.estimator.own_spread(part.prediction, own), actions
        )

    def spent(self, prediction: Any, payoffs: Any, actions: Codes) -> Floats:
        """Return what each row's decision was expected to spend."""
        return self._joined(
            lambda part, own: part.prediction.spent(part.problem.payoffs, own), actions
        )

    def counted(self, actions: Codes) -> Codes:
        """Return the decisions whose payoffs are counted for these ones."""

        def counted(part: PredictionLedger, own: Codes) -> Codes:
            return self.space.recode(part.estimator.counted(own), part.problem.space)

        return self._joined(counted, actions).astype(actions.dtype)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts, owners = [], self.owners[rows]
        for place in (kept := np.unique(owners)):
            within = (self.owners == place).cumsum() - 1
            parts.append(self.parts[place].take(within[rows[owners == place]]))
        return replace(self, parts=parts, owners=kept.searchsorted(owners))

    @property
    def bounds(self) -> Sequence[Estimator]:
        """Other estimates, between which the money that nobody observed is taken to lie."""
        bounds = [part.estimator.bounds or [part.estimator] for part in self.parts]
        return [
            replace(
                self,
                parts=[
                    replace(part, estimator=own[place % len(own)])
                    for part, own in zip(self.parts, bounds, strict=True)
                ],
            )
            for place in range(max(len(part.estimator.bounds) for part in self.parts))
        ]

    def _joined(self, figure: Callable[..., Any], *decisions: Codes) -> Floats:
        values = np.empty(len(self.owners))
        for place, part in enumerate(self.parts):
            rows, space = self.owners == place, part.problem.space
            values[rows] = figure(part, *(space.recode(one[rows], self.space) for one in decisions))
        return values
