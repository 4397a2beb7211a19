"""The pooled (row, fold) pairs, which are all that a rule is tuned on."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, Name, Positions
from bottomline.decisions.estimates import Estimates, late_cells
from bottomline.decisions.intervals import Clusters
from bottomline.decisions.prospects import Prospects
from bottomline.decisions.terms import Terms
from bottomline.objectives import Objective
from bottomline.objectives.payoffs import has_payoffs
from bottomline.objectives.registry import describe_objective

PARTS = 5


@dataclass(frozen=True)
class Pool:
    """A case for each pair, with the number of its row and its payoffs as a rule would see them."""

    terms: Terms
    estimates: Estimates
    cases: Cases
    rows: Positions
    payoffs: Floats | None

    @classmethod
    def gather(
        cls, terms: Terms, cases: Cases, rows: Positions, folds: Positions, seen: Collection[Name]
    ) -> Self:
        """Pool the cases at ``rows``, which were validated in ``folds``.

        Payoffs that are known only afterwards are estimated from the ``seen`` columns, and no
        row's estimate has seen that row.
        """
        pooled = replace(cases, frame=columns_read(terms.objective, cases.frame)).take(rows)
        if not late_cells(terms):
            payoffs = Estimates().payoffs(terms, terms.known(pooled.frame))
            return cls(terms, Estimates(), pooled, rows, payoffs)
        distinct, first, place = np.unique(rows, return_index=True, return_inverse=True)
        parts = folds[first] if np.ptp(folds[first]) else np.arange(len(distinct))
        estimates, payoffs = Estimates.learn(terms, cases.take(distinct), seen, parts % PARTS)
        return cls(terms, estimates, pooled, rows, payoffs[place])

    def take(self, pairs: Positions) -> Self:
        """Return the pairs at these positions."""
        payoffs = None if self.payoffs is None else self.payoffs[pairs]
        return replace(self, cases=self.cases.take(pairs), rows=self.rows[pairs], payoffs=payoffs)

    @property
    def clusters(self) -> Clusters:
        """The pairs that go up and down together. Those of one row always do."""
        order = self.cases.order
        if order.groups is None and len(np.unique(self.rows)) < len(self.rows):
            order = replace(order, groups=self.rows)
        return Clusters.of(order, self.cases.weights)

    def prospects(self, probability: Floats) -> Prospects:
        """Return the pairs as a rule sees them."""
        return Prospects(probability, self.terms.known(self.cases.frame), self.payoffs)


def columns_read(objective: Objective, frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns that the objective cannot read, as the pool is a copy of the rows."""
    if describe_objective(objective) is None:
        return frame
    return objective.priced_by(frame) if has_payoffs(objective) else frame[[]]
