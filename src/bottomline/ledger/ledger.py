"""The ledger: the expected and the realized payoffs of some rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions, finite, totals_by
from bottomline.ledger.estimators import Estimator
from bottomline.ledger.intervals import Clusters
from bottomline.ledger.mixtures import Strategy, are_same, averaged


class PairedDifference(NamedTuple):
    """How much more some decisions earned than others, or than expected, with its 95% interval."""

    total: float
    standard_error: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        """Whether the gain is too large to put down to luck."""
        return self.low > 0


class Expectation(Protocol):
    """What was expected of each row's payoff when it was decided, without its weight."""

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn."""

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""


@dataclass(frozen=True)
class Ledger:
    """Every money figure, and every interval of one, is a sum over a ledger.

    ``rows`` numbers the rows. One that a search has validated twice is one observation.
    """

    estimator: Estimator
    prediction: Expectation
    clusters: Clusters
    rows: Positions

    def take(self, places: Positions) -> Self:
        """Return the rows at these positions."""
        return replace(
            self,
            estimator=self.estimator.take(places),
            prediction=self.prediction.take(places),
            clusters=self.clusters.take(places),
            rows=self.rows[places],
        )

    def by(self, keys: Any) -> dict[Any, Self]:
        """Return the ledger of each key's rows, in the order in which the keys first occur."""
        places = pd.Series(self.rows).groupby(np.asarray(keys), sort=False).indices
        return {key: self.take(own) if len(places) > 1 else self for key, own in places.items()}

    def payoffs(self, decisions: Strategy) -> Floats:
        """Return what these decisions earned on each row, weights included."""
        return np.asarray(averaged(self.estimator.earned, decisions))

    def expected(self, actions: Codes) -> Floats:
        """Return what these decisions were expected to earn on each row, weights included."""
        return self.prediction.expected(actions) * self.clusters.weights

    def gain(self, ours: Strategy, theirs: Strategy) -> dict[str, float | None]:
        """Return the gain over other decisions and, if those are a cost, the share of it saved."""
        other = float(self.payoffs(theirs).sum())
        gain = float(self.payoffs(ours).sum()) - other
        per_row, savings = gain / self.clusters.weights.sum(), gain / -other if other < 0 else None
        return {"gain": finite(gain), "gain_per_row": finite(per_row), "savings": savings}

    def compare(
        self, ours: Codes, theirs: Strategy, others: Iterable[Strategy] = ()
    ) -> PairedDifference:
        """Return the gain over ``theirs`` with its interval. This is the one test of a gain.

        If ``theirs`` were chosen on these rows as the best of some ``others``, each bound is the
        lowest against any of those candidates.
        """
        own = self._over(ours, theirs)
        rest = [self._over(ours, one) for one in others if not are_same(one, theirs)]
        _, _, low, high = np.min([own, *rest], axis=0).tolist()
        return own._replace(low=low, high=high)

    def over_expected(self, actions: Codes) -> PairedDifference:
        """Return how much more these decisions earned than expected, with its interval."""
        differences = self.payoffs(actions) - self.expected(actions)
        return self._summed(differences, np.sqrt(self.prediction.variance(actions)))

    def total(self, actions: Codes) -> PairedDifference:
        """Return what these decisions earned, with its interval."""
        spreads = self.estimator.own_spread(self.prediction, actions)
        return self._estimated(lambda one: one.earned(actions), spreads)

    def _over(self, ours: Codes, theirs: Strategy) -> PairedDifference:
        spreads = averaged(partial(self.estimator.spread, self.prediction, ours), theirs)
        return self._estimated(lambda one: one.earned(ours) - averaged(one.earned, theirs), spreads)

    def _estimated(self, money: Callable[[Estimator], Floats], spreads: Floats) -> PairedDifference:
        """Money that nobody observed is no proof, so the interval holds whatever it may be."""
        found = self._summed(money(self.estimator), spreads)
        moves = [0, *(float(money(one).sum()) - found.total for one in self.estimator.bounds)]
        return found._replace(low=found.low + min(moves), high=found.high + max(moves))

    def _summed(self, differences: Floats, spreads: Floats) -> PairedDifference:
        """Return the total, with a standard error of at least what the predicted spreads imply.

        Passing a few rows, none of which happens to be a costly miss, shows too little spread.
        """
        least = float(np.linalg.norm(totals_by(self.rows, spreads * self.clusters.weights)))
        interval = self.clusters.interval(differences, least)
        return PairedDifference(float(differences.sum()), *interval)
