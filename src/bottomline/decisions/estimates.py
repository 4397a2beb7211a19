"""Payoffs as they can be foreseen, where a cell reads a column that is known only afterwards.

A cell is paid under one outcome, so it is learned from the rows that had that outcome. The late
columns' values there are boiled down to a few stand-ins, and a row's first estimate is the cell's
mean over those. That keeps whatever the formula does with the columns that are known. A regression
on the features then corrects it, in units of how much the stand-ins disagree on that row.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, Name, Positions, refuse_gaps
from bottomline.decisions.stand_ins import StandIns
from bottomline.decisions.terms import Terms
from bottomline.errors import InputError
from bottomline.models.features import FOR_TREES
from bottomline.models.preparation import Preparation
from bottomline.models.regression import Regression
from bottomline.objectives.payoffs import Cell, has_payoffs

# A row on which the stand-ins agree can still be corrected by this share of the usual error.
LEAST_UNIT = 0.02


@dataclass(frozen=True)
class CellEstimate:
    """What was learned of one cell. ``error`` is the usual error of the first estimate.

    ``sign`` is -1 if the cell was never a gain, 1 if it was never a cost, and otherwise 0.
    """

    action: int
    outcome: int
    stand_ins: StandIns
    error: float
    sign: int
    correction: Regression

    @classmethod
    def learn(
        cls, place: tuple[int, int], terms: Terms, cases: Cases, features: Any, parts: Positions
    ) -> tuple[Self, Floats]:
        """Learn a cell. Also estimate it for each case, without the rows of that case's part."""
        assert has_payoffs(terms.objective)
        cell = terms.objective.cells[place[0]][place[1]]
        paid = (cases.outcomes == place[1]) & (cases.weights > 0)
        if not paid.any():
            raise InputError(
                f"No validated row is labelled {terms.labels.outcomes[place[1]]!r}, so its payoffs "
                "cannot be estimated. Use folds that validate some."
            )
        rows = cases.take(np.flatnonzero(paid))
        money, weights = cell.evaluate(rows.frame), rows.weights
        late, known = rows.frame[terms.late_columns(cell)], terms.known(rows.frame)
        for _, values in late.items():
            refuse_gaps(values, "Fill it in, as it is to be estimated, or leave those rows out.")
        sizes = known[[name for name in known if str(name) in terms.objective.never_empty]]
        stand_ins = StandIns.of(late, sizes, weights)
        sign = int(money.min() >= 0) - int(money.max() <= 0)
        mean, spread = stand_ins.mean_and_spread(cell, cases.frame)
        error = float(np.average(np.abs(money - mean[paid]), weights=weights)) or 1.0
        unit = spread + LEAST_UNIT * error
        # A row counts by its money, up to a point, so that the few largest do not decide alone.
        counts = unit[paid].clip(max=np.quantile(unit[paid], 0.9))
        correction, held_out = Regression.fit(
            _beside(features, mean / error),
            paid,
            (money - mean[paid]) / unit[paid],
            weights * counts,
            parts,
        )
        return cls(*place, stand_ins, error, sign, correction), _signed(
            mean + unit * held_out, sign
        )

    def predict(self, cell: Cell, frame: pd.DataFrame, features: Any) -> Floats:
        """Return the estimate for each row."""
        mean, spread = self.stand_ins.mean_and_spread(cell, frame)
        correction = self.correction.predict(_beside(features, mean / self.error))
        return _signed(mean + (spread + LEAST_UNIT * self.error) * correction, self.sign)


@dataclass(frozen=True)
class Estimates:
    """The cells that are estimated, and the columns that they are estimated from."""

    preparation: Preparation | None = None
    cells: list[CellEstimate] = field(default_factory=list)

    @classmethod
    def learn(
        cls, terms: Terms, cases: Cases, seen: Collection[Name], parts: Positions
    ) -> tuple[Self, Floats]:
        """Learn from the ``seen`` columns. Also return the cases' payoffs, held out by part."""
        unseen = [name for name in cases.frame if name not in seen]
        preparation = Preparation.learn(cases.frame, unseen, FOR_TREES)
        features = preparation.apply(cases.frame)
        learned = {
            place: CellEstimate.learn(place, terms, cases, features, parts)
            for place in late_cells(terms)
        }
        held_out = {place: money for place, (_, money) in learned.items()}
        estimates = cls(preparation, [estimate for estimate, _ in learned.values()])
        return estimates, _table(terms, terms.known(cases.frame), held_out)

    def payoffs(self, terms: Terms, frame: pd.DataFrame) -> Floats | None:
        """Return the payoffs by row, action and outcome, if the objective has any."""
        if not has_payoffs(terms.objective):
            return None
        cells = terms.objective.cells
        features = None if self.preparation is None else self.preparation.apply(frame)
        estimated = {
            (one.action, one.outcome): one.predict(cells[one.action][one.outcome], frame, features)
            for one in self.cells
        }
        return _table(terms, frame, estimated)


def late_cells(terms: Terms) -> list[tuple[int, int]]:
    """Return the action and the outcome of each cell that needs an estimate."""
    cells = terms.objective.cells if has_payoffs(terms.objective) else []
    return [
        (action, outcome)
        for action, row in enumerate(cells)
        for outcome, cell in enumerate(row)
        if terms.late_columns(cell)
    ]


def _table(terms: Terms, frame: pd.DataFrame, estimated: dict[tuple[int, int], Floats]) -> Floats:
    assert has_payoffs(terms.objective)
    table = np.empty((*terms.shape, len(frame)))
    for action, row in enumerate(terms.objective.cells):
        for outcome, cell in enumerate(row):
            money = estimated.get((action, outcome))
            table[action, outcome] = cell.evaluate(frame) if money is None else money
    return np.moveaxis(table, -1, 0)


def _signed(money: Floats, sign: int) -> Floats:
    return np.where(money * sign < 0, 0.0, money)


def _beside(features: Any, first_estimate: Floats) -> pd.DataFrame:
    return pd.DataFrame(features, copy=False).assign(**{"first estimate": first_estimate})
