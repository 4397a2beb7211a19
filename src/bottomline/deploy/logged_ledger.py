"""The ledger of logged decisions, which needs no policy: the log holds what was expected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions
from bottomline.data.treatment import Treatment
from bottomline.deploy.decision_log import EXPLORED, by_code
from bottomline.ledger.estimators import DoublyRobustPayoffs, TabulatedPayoffs
from bottomline.ledger.intervals import Clusters
from bottomline.ledger.ledger import Ledger
from bottomline.objectives.payoffs import select_action


class LoggedExpectation(NamedTuple):
    """The mean and the variance that a policy gave each payoff, by row and action."""

    means: Floats
    variances: Floats

    def expected(self, actions: Codes) -> Floats:
        """Return what each row's decision should earn."""
        return select_action(self.means, actions)

    def variance(self, actions: Codes) -> Floats:
        """Return the predicted variance of what each row's decision earns."""
        return select_action(self.variances, actions)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return type(self)(self.means[rows], self.variances[rows])


@dataclass(frozen=True)
class LoggedLedger(Ledger):
    """The ledger of ``lines`` that were joined to their outcomes.

    They may come from policies with different actions, so it knows one action: the one ``taken``.
    """

    lines: pd.DataFrame

    @classmethod
    def of(cls, lines: pd.DataFrame) -> Self:
        """Build the ledger, in which a payoff that waits for an amount is the policy's estimate.

        Only losses wait for an amount, so leaving them out would flatter the policy.
        """
        earned = lines["payoff"].fillna(lines["estimated_payoff"]) * lines["weight"]
        columns = earned, lines["expected_payoff"], lines["variance"]
        realized, *moments = (one.to_numpy()[:, None] for one in columns)
        parts = TabulatedPayoffs(realized), LoggedExpectation(*moments), _clusters(lines)
        return cls(*parts, np.arange(len(lines)), lines)

    @property
    def taken(self) -> Codes:
        """The decisions that were taken."""
        return np.zeros(len(self.lines), np.intp)

    @cached_property
    def known(self) -> Self:
        """The rows whose outcomes are known."""
        return self.where(self.lines["outcome"] >= 0)

    def take(self, places: Positions) -> Self:
        """Return the rows at these positions, in the clusters that they show by themselves."""
        return self.of(self.lines.iloc[places])

    def where(self, marked: Any) -> Self:
        """Return the marked rows."""
        return self if np.all(marked) else self.take(np.flatnonzero(marked))

    def of_every_action(self, count: int, preferred: Codes) -> Ledger:
        """Return the ledger of all ``count`` actions, for rows that might have got a random one."""
        chances, means, variances = (
            by_code(self.lines, EXPLORED + name)[:, :count]
            for name in ("propensity.", "expected.", "variance.")
        )
        got, expected = self.lines["action"].to_numpy(), means * self.clusters.weights[:, None]
        treatment = Treatment(got, chances, select_action(chances, got))
        estimator = DoublyRobustPayoffs.of(treatment, self.payoffs(self.taken), expected, preferred)
        return Ledger(estimator, LoggedExpectation(means, variances), self.clusters, self.rows)


def _clusters(lines: pd.DataFrame) -> Clusters:
    """Take the rows of a group, or else of one id, for one observation.

    The intervals are for these very rows and not for later ones, so they need no blocks of time.
    """
    weights = lines["weight"].to_numpy()
    for name in ("group", "id"):
        codes, distinct = lines[name].factorize()
        if 1 < len(distinct) < len(lines) and codes.min() >= 0:
            return Clusters(weights, codes)
    return Clusters(weights)
