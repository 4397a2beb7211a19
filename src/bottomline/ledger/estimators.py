"""The ways of working out realized payoffs from what was observed. All include the weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, Positions
from bottomline.data.treatment import Treatment
from bottomline.objectives.payoffs import Payoffs, select_action


class Estimator(ABC):
    """Says what decisions earned on each row: exactly, or else without bias."""

    @abstractmethod
    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""

    @abstractmethod
    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Return the standard deviation that a prediction implies for each row's gain."""
        return prediction.spread(ours, theirs)

    def own_spread(self, prediction: Any, actions: Codes) -> Floats:
        """Return the standard deviation that a prediction implies for each row's payoff."""
        return np.asarray(np.sqrt(prediction.variance(actions)))

    def spent(self, prediction: Any, payoffs: Payoffs, actions: Codes) -> Floats:
        """Return what a prediction expects each row's decision to spend, without its weight."""
        return np.asarray(prediction.spent(payoffs, actions))

    def counted(self, actions: Codes) -> Codes:
        """Return the decisions whose payoffs are counted for these ones."""
        return actions

    def compares(self, ours: Codes, theirs: Codes) -> Flags:
        """Mark the rows that show what one of two decisions gains over the other."""
        return np.ones(len(ours), dtype=bool)

    @property
    def bounds(self) -> Sequence["Estimator"]:
        """Other estimates, between which the money that nobody observed is taken to lie."""
        return ()


@dataclass(frozen=True)
class FormulaPayoffs(Estimator):
    """Payoffs that are worked out when asked for, as a quantity's are. Without any they are NaN."""

    payoffs: Payoffs | None
    dataset: Dataset

    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""
        if self.payoffs is None:
            return np.full(len(actions), np.nan)
        return self.payoffs.earned(self.dataset, actions)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return type(self)(self.payoffs, self.dataset.take(rows))


@dataclass(frozen=True)
class TabulatedPayoffs(Estimator):
    """Payoffs that are held by row and action."""

    table: Floats

    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""
        return select_action(self.table, actions)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return type(self)(self.table[rows])


@dataclass(frozen=True)
class DoublyRobustPayoffs(TabulatedPayoffs):
    """Estimates for rows whose payoff was ``observed`` only under the action that they got.

    Nothing is claimed of an action that a row could not have got. It counts as earning what the
    policy's action did. If that is the policy's own, every action earns what the row really did.
    """

    treatment: Treatment
    observed: Floats

    @classmethod
    def of(cls, treatment: Treatment, observed: Floats, expected: Floats, actions: Codes) -> Self:
        """Correct the ``expected`` payoffs, for comparisons with a policy's ``actions``."""
        scores = treatment.doubly_robust(expected, observed)
        is_possible = select_action(treatment.possible, actions)
        own = np.where(is_possible, select_action(scores, actions), observed)
        table = np.where(measured(treatment, actions), scores, own[:, None])
        return cls(table, treatment, observed)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return type(self)(self.table[rows], self.treatment.take(rows), self.observed[rows])

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Allow for the rare rows whose large corrections may happen not to be among these."""
        chances = self.treatment.propensities.clip(1e-12)
        variance = sum(
            prediction.variance(one) / select_action(chances, one) for one in (ours, theirs)
        )
        return np.sqrt(((ours != theirs) & self.compares(ours, theirs)) * variance)

    def compares(self, ours: Codes, theirs: Codes) -> Flags:
        """Mark the rows that could have got both actions."""
        return select_action(measured(self.treatment, ours), theirs)


@dataclass(frozen=True)
class PartlySeenPayoffs(Estimator):
    """Estimates for outcomes that were seen in part. The first is used, and the rest bound it.

    ``information`` is how much was to be seen of each row. Nothing is claimed where that is 0: any
    decision then counts as the row's action in ``hiding``, under which nobody sees the outcome.
    """

    estimates: Sequence[Estimator]
    information: Floats
    hiding: Codes

    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row."""
        return self.estimates[0].earned(self.counted(actions))

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        estimates = [one.take(rows) for one in self.estimates]
        return type(self)(estimates, self.information[rows], self.hiding[rows])

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Allow for the rare rows whose large corrections may happen not to be among these."""
        spreads = prediction.spread(self.counted(ours), self.counted(theirs))
        return np.asarray(spreads / np.sqrt(self.information.clip(1e-12)))

    def own_spread(self, prediction: Any, actions: Codes) -> Floats:
        """Return the predicted spread, which is larger the less was to be seen of a row."""
        information = np.where(self.information > 0, self.information, 1)
        return np.asarray(np.sqrt(prediction.variance(self.counted(actions)) / information))

    def counted(self, actions: Codes) -> Codes:
        """Return the decisions whose payoffs are counted for these ones."""
        return np.where(self.information > 0, actions, self.hiding)

    def compares(self, ours: Codes, theirs: Codes) -> Flags:
        """Mark the rows of whose outcomes something was to be seen."""
        return self.information > 0

    @property
    def bounds(self) -> Sequence[Estimator]:
        """Other estimates, between which the money that nobody observed is taken to lie."""
        return [replace(self, estimates=[one]) for one in self.estimates[1:]]


@dataclass(frozen=True)
class PairedPayoffs(Estimator):
    """What one set of decisions, action 1, gained on each row over another, action 0.

    A gain that was not seen counts as nothing, and lies between its ``lowest`` and its ``highest``.
    ``spreads`` are the gains' predicted standard deviations, without the weights.
    """

    gains: Floats
    lowest: Floats
    highest: Floats
    spreads: Floats

    def earned(self, actions: Codes) -> Floats:
        """Return what these decisions earned on each row, beyond the other set."""
        return np.asarray(self.gains * actions, np.float64)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return type(self)(*(one[rows] for one in vars(self).values()))

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Return the standard deviation that was predicted for each row's gain."""
        return np.asarray(self.spreads * (ours != theirs))

    @property
    def bounds(self) -> Sequence[Estimator]:
        """Other estimates, between which the money that nobody observed is taken to lie."""
        return [replace(self, gains=one) for one in (self.lowest, self.highest)]


def measured(treatment: Treatment, actions: Codes) -> Flags:
    """Mark, by row and action, what can be compared with these decisions."""
    possible = treatment.possible
    return possible & select_action(possible, actions)[:, None]
