"""Business rules, worked out for some rows: which actions or quantities each row has left."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions, name_rows
from bottomline.data.labels import Label
from bottomline.errors import RowError, listing
from bottomline.objectives.business_rules import Rule
from bottomline.objectives.numeric_payoffs import Range, in_steps
from bottomline.objectives.payoffs import select_action

# In place of a rule's place, this says that none decided the row.
NO_RULE = -1


@dataclass(frozen=True)
class AppliedRules(ABC):
    """Each rule narrows what the earlier ones have left, and gives way where nothing would be.

    ``holds`` marks, by rule and row, where each one's condition is true.
    """

    rules: Sequence[Rule]
    holds: Flags

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return replace(self, holds=self.holds[:, rows])

    def without(self, place: int) -> Self:
        """Return the rules as if one of them held nowhere."""
        return replace(self, holds=self.holds & (np.arange(len(self.rules)) != place)[:, None])

    def decided_by(self, actions: Codes, unruled: Codes) -> Positions:
        """Return the place of the rule that forced each action, or excluded the ``unruled`` one."""
        forcing, excluding = np.full((2, len(actions)), NO_RULE)
        for place in reversed(range(len(self.rules))):
            rows = np.flatnonzero(self.holds[place])
            rows = rows[self._keeps(place, rows, actions[rows])]
            if self.rules[place].forces:
                forcing[rows] = place
            else:
                excluding[rows[~self._keeps(place, rows, unruled[rows])]] = place
        return np.asarray(np.where(forcing == NO_RULE, excluding, forcing))

    def gave_way(self, place: int, actions: Codes) -> Flags:
        """Mark the rows whose actions break a rule that holds there, as an earlier one has won."""
        marks, rows = self.holds[place].copy(), np.flatnonzero(self.holds[place])
        marks[rows] = ~self._keeps(place, rows, actions[rows])
        return np.asarray(marks)

    @abstractmethod
    def nearest(self, actions: Codes) -> Codes:
        """Return these decisions, with one that is permitted in place of any that is not."""

    @abstractmethod
    def _keeps(self, place: int, rows: Positions, actions: Codes) -> Flags:
        """Mark the actions of these rows that keep a rule, given that it holds there."""


@dataclass(frozen=True)
class ActionRules(AppliedRules):
    """Rules on named actions. ``leaves`` marks, by rule and action, what each one permits."""

    leaves: Flags

    @classmethod
    def of(cls, rules: Sequence[Rule], actions: Sequence[Label], frame: pd.DataFrame) -> Self:
        """Work the rules out for some rows. Stop if they forbid every action of a row."""
        leaves = [
            [name == one.action if one.forces else name not in one.forbid for name in actions]
            for one in rules
        ]
        applied = cls(rules, np.array([one.holds(frame) for one in rules]), np.array(leaves))
        if (is_stuck := np.asarray(~applied.permitted.any(axis=1))).any():
            first = applied.holds[:, is_stuck.argmax()]
            names = [one.name for one, holds in zip(rules, first, strict=True) if holds]
            raise RowError(
                f"The rules {listing(names)} forbid every action in "
                f"{name_rows(frame.index, is_stuck)}. Put a rule before them that gives such rows "
                "an `action`.",
                frame.index[is_stuck],
                "the rules forbid every action",
            )
        return applied

    @cached_property
    def permitted(self) -> Flags:
        """Marks what the rules leave, by row and action."""
        left = np.ones((self.leaves.shape[1], self.holds.shape[1]), dtype=bool)
        is_forced = np.zeros(left.shape[1], dtype=bool)
        for rule, holds, leaves in zip(self.rules, self.holds, self.leaves, strict=True):
            binds = holds & ~is_forced
            if rule.forces:
                binds &= left[leaves.argmax()]
                is_forced |= binds
            left[~leaves] &= ~binds
        return left.T

    def nearest(self, actions: Codes) -> Codes:
        """Return these actions, and the first that is permitted in place of any that is not."""
        permitted = self.permitted
        return np.where(select_action(permitted, actions), actions, permitted.argmax(axis=1))

    def _keeps(self, place: int, rows: Positions, actions: Codes) -> Flags:
        return np.asarray(self.leaves[place][actions.astype(np.intp)])


@dataclass(frozen=True)
class QuantityRules(AppliedRules):
    """Rules on a quantity. ``bounds`` has each rule's lowest and highest one, by row."""

    bounds: Floats

    @classmethod
    def of(cls, rules: Sequence[Rule], own: Range, frame: pd.DataFrame) -> Self:
        """Work the rules out for some rows, in the steps of the objective's ``own`` range.

        A rule may go below the objective's lowest quantity, but below zero only if that does.
        """
        holds, bounds = np.array([one.holds(frame) for one in rules]), []
        for one, rows in zip(rules, holds, strict=True):
            low, high = one.bounds(frame, rows)
            low, high = (
                np.where(np.isinf(side), side, side.clip(own.low.clip(max=0)))
                for side in (low, high)
            )
            bounds.append(in_steps(low, high, own.step, frame, f"In the rule {one.name!r}, "))
        return cls(rules, holds, np.array(bounds))

    def decided_by(self, actions: Codes, unruled: Codes) -> Positions:
        """Also name a rule that kept a budget from cutting a quantity further."""
        lower = np.where(actions < unruled, np.nextafter(actions, -np.inf), actions)
        found = super().decided_by(actions, unruled)
        return np.where(found == NO_RULE, super().decided_by(actions, lower), found)

    @cached_property
    def permitted(self) -> Floats:
        """The lowest and the highest quantity that the rules leave, by row."""
        left: Any = np.array([[-np.inf], [np.inf]])
        for holds, own in zip(self.holds, self.bounds, strict=True):
            left = np.where(holds, own.clip(*left), left)
        return np.asarray(left)

    def nearest(self, actions: Codes) -> Codes:
        """Return these quantities, each moved within its bounds."""
        return np.asarray(actions.clip(*self.permitted))

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        return replace(super().take(rows), bounds=self.bounds[:, :, rows])

    def _keeps(self, place: int, rows: Positions, actions: Codes) -> Flags:
        low, high = self.bounds[place][:, rows]
        return np.asarray((low <= actions) & (actions <= high))
