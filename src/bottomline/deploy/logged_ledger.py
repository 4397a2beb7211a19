"""The ledger of logged decisions, which needs no policy: the log holds what was expected."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Positions, finite, totals_by
from bottomline.data.treatment import Treatment
from bottomline.deploy.decision_log import EACH, EXPLORED, by_code
from bottomline.deploy.states import KNOWN, OPEN, SOLD_OUT
from bottomline.ledger.estimators import DoublyRobustPayoffs, TabulatedPayoffs
from bottomline.ledger.intervals import Clusters, Interval
from bottomline.ledger.ledger import Ledger, PairedDifference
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
        """Build the ledger, in which a payoff that nobody observed is an estimate.

        Leaving those rows out would mislead, as only losses wait for an amount, for example.
        """
        earned = lines["payoff"].fillna(lines["estimated_payoff"]) * lines["weight"]
        columns = earned, lines["expected_payoff"], lines["variance"]
        realized, *moments = (one.to_numpy()[:, None] for one in columns)
        parts = TabulatedPayoffs(realized), LoggedExpectation(*moments), clusters_of(lines)
        return cls(*parts, np.arange(len(lines)), lines)

    @property
    def taken(self) -> Codes:
        """The decisions that were taken."""
        return np.zeros(len(self.lines), np.intp)

    @cached_property
    def known(self) -> Self:
        """The rows whose outcomes are fully known."""
        return self.where(self.lines["state"] == KNOWN)

    @cached_property
    def settled(self) -> Self:
        """The rows of the times that have been reported on fully enough to judge by."""
        return self.where(self.lines["is_settled"])

    @cached_property
    def seen(self) -> Self:
        """Those of the settled rows of whose outcomes something is known."""
        return self.settled.where(self.settled.lines["state"].isin([KNOWN, OPEN, SOLD_OUT]))

    def has(self, *states: str) -> bool:
        """Say whether any row is in one of these states."""
        return bool(self.lines["state"].isin(states).any())

    def margin(self, name: str) -> float:
        """Return how far the estimates in a total may be off, given the rows' own margins."""
        weights = self.clusters.weights
        by_level = totals_by(self.lines["level"].to_numpy(), self.lines[name].to_numpy() * weights)
        return float(np.linalg.norm(by_level) + abs(weights @ self.lines[f"shared_{name}"]))

    def over_expected(self, actions: Codes) -> PairedDifference:
        """Return the difference, with an interval that holds what the estimates may be off by."""
        found, margin = super().over_expected(actions), self.margin("margin")
        return found._replace(low=found.low - margin, high=found.high + margin)

    def take(self, places: Positions) -> Self:
        """Return the rows at these positions, in the clusters that they show by themselves."""
        return self.of(self.lines.iloc[places])

    def where(self, marked: Any) -> Self:
        """Return the marked rows."""
        return self if np.all(marked) else self.take(np.flatnonzero(marked))

    def of_every_action(self, count: int, preferred: Codes) -> Ledger:
        """Return the ledger of all ``count`` actions, for rows that might have got a random one."""
        chances, means, variances = (
            by_code(self.lines, start)[:, :count]
            for start in (EXPLORED + "propensity.", EACH + "expected.", EACH + "variance.")
        )
        got, expected = self.lines["action"].to_numpy(), means * self.clusters.weights[:, None]
        treatment = Treatment(got, chances, select_action(chances, got))
        estimator = DoublyRobustPayoffs.of(treatment, self.payoffs(self.taken), expected, preferred)
        return Ledger(estimator, LoggedExpectation(means, variances), self.clusters, self.rows)


def bounds_of(interval: Interval | PairedDifference) -> list[float] | None:
    """Return an interval as the summary holds it."""
    low, high = finite(interval.low), finite(interval.high)
    return None if low is None or high is None else [low, high]


def clusters_of(lines: pd.DataFrame) -> Clusters:
    """Take the rows of a group, or else of one id, for one observation.

    The intervals are for these very rows and not for later ones, so they need no blocks of time.
    """
    weights = lines["weight"].to_numpy()
    for name in ("group", "id"):
        codes, distinct = lines[name].factorize()
        if 1 < len(distinct) < len(lines) and codes.min() >= 0:
            return Clusters(weights, codes)
    return Clusters(weights)
