"""Using the room that a constraint has for only some of the rows that tie.

One shadow price or threshold gives tied rows one action. So those rows are also decided by a rule
that is just too lax, and a lottery of their own values says which of the two a row follows.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.frames import Codes, Name, Positions, named_in
from bottomline.data.roles import Roles
from bottomline.decisions.rules import DecisionRule, TieBreak, tickets_of
from bottomline.features.pipeline import FeaturePipeline
from bottomline.objectives.constraints import Constraint, InfeasibleError
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.problem import DecisionProblem

# A tie matters if it has MIN_TIED rows, and leaves more than UNUSED of a constraint's bound.
MIN_TIED, UNUSED = 20, 0.02
# Columns tell rows apart if no more than this share of the rows have the same values.
MAX_ALIKE = 0.05
HALVINGS = 10

Fit = Callable[[Sequence[Constraint]], DecisionRule]


class TieColumns(NamedTuple):
    """The columns that a policy reads anyway, and the ``id`` and others that may break a tie."""

    read: Sequence[Name] = ()
    id: Sequence[Name] = ()
    unread: Sequence[Name] = ()
    frame: Any = None

    @classmethod
    def of(
        cls, problem: DecisionProblem, features: FeaturePipeline, roles: Roles, rows: pd.DataFrame
    ) -> Self:
        """Choose them by their values alone. A time would treat a whole batch alike."""
        frame = problem.task.known(rows)

        def usable(names: Sequence[Name | None]) -> list[Name]:
            found = [name for name in frame if name in names and name != roles.time]
            return [name for name in found if kind_of(frame[name]) in ("number", "boolean", "text")]

        paid_by = named_in(frame, problem.known_payoff_columns)
        unread = [name for name, why in features.left_out if why in ("identifier", "unread")]
        return cls(usable([*features.needed, *paid_by]), usable([roles.id]), usable(unread), frame)

    def for_rows(self, tied: pd.DataFrame) -> list[Name]:
        """Return columns that tell these rows apart, with a spare one only if that is needed.

        A spare column was never checked for leaks, which a common value in it could be.
        """

        def are_fine(names: Sequence[Name]) -> bool:
            return _most_alike(tickets_of(tied, names)) <= MAX_ALIKE * len(tied)

        def by_values(names: Sequence[Name]) -> list[Name]:
            return sorted(names, key=lambda name: np.sort(tickets_of(self.frame, [name])).sum())

        if are_fine(read := by_values(self.read)):
            return read
        spare = [name for name in (*self.id, *by_values(self.unread)) if are_fine([name])]
        return [*dict.fromkeys([*read, *spare[:1]])]


def with_ties_broken(
    rule: DecisionRule, ledger: PredictionLedger, columns: TieColumns, fit: Fit
) -> DecisionRule:
    """Return the rule with a tie-break for each constraint that ties keep it clearly within."""
    for place, constraint in enumerate(ledger.problem.constraints):
        if rule.shadow_prices[place] == 0:
            continue
        actions = ledger.decide(rule)
        used, out_of = ledger.counts(constraint, actions).sum(axis=1)
        if -constraint.excess(used, out_of) <= UNUSED * constraint.bound * out_of:
            continue
        if (laxer := _just_too_lax(place, ledger, fit)) is None:
            continue
        others = ledger.decide(laxer)
        tied = np.flatnonzero((others != actions) & (actions == ledger.decide(rule.untied())))
        if len(tied) < MIN_TIED or ledger.prediction.take(tied).most_tied < len(tied) / 2:
            continue
        sides, prices = (ledger.take(tied), actions[tied], others[tied]), [*rule.shadow_prices]
        names = columns.for_rows(ledger.prediction.frame.iloc[tied])
        share = _share_that_fits(ledger, actions, others, tied, names)
        if prices[place] is not None:
            prices[place] = _worth_of_room(constraint, *sides)
        tie_break = TieBreak(place, laxer, names if share else [], share)
        rule = replace(rule, shadow_prices=prices, tie_breaks=[*rule.tie_breaks, tie_break])
    return rule


def _just_too_lax(place: int, ledger: PredictionLedger, fit: Fit) -> DecisionRule | None:
    """Return the first rule that violates a constraint as that is relaxed, if any does."""
    given, found = ledger.problem.constraints, None
    constraint, holds = given[place], given[place].bound
    relaxed: list[Constraint] = []
    with suppress(InfeasibleError):
        for _ in range(HALVINGS):
            rule = fit([*given[:place], *relaxed, *given[place + 1 :]])
            if not ledger.satisfies(actions := ledger.decide(rule), [constraint]):
                found, fails = rule, np.divide(*ledger.counts(constraint, actions).sum(axis=1))
            elif found is None:
                break
            else:
                holds = relaxed[0].bound
            relaxed = [replace(constraint, bound=float(holds + fails) / 2)]
    return found


def _share_that_fits(
    ledger: PredictionLedger, actions: Codes, others: Codes, tied: Positions, names: list[Name]
) -> float:
    """Return the highest ticket below which the tied rows can switch within every constraint."""
    tickets, rank = np.unique(
        tickets_of(ledger.prediction.frame.iloc[tied], names), return_inverse=True
    )
    fits = np.ones(len(tickets), dtype=bool)
    for one in ledger.problem.constraints:
        before = ledger.counts(one, actions)
        changes = (ledger.counts(one, others) - before)[:, tied]
        after = before.sum(axis=1)[:, None] + [np.bincount(rank, own).cumsum() for own in changes]
        fits &= one.is_satisfied(after[0], after[1], ledger.dataset.weights.sum())
    return float(((tickets + np.append(tickets[1:], 1)) / 2)[fits].max(initial=0))


def _worth_of_room(
    constraint: Constraint, tied: PredictionLedger, actions: Codes, others: Codes
) -> float:
    """Return what the tied rows are expected to gain for each unit of a constraint."""
    gains = tied.prediction.expected(others) - tied.prediction.expected(actions)
    used = (tied.counts(constraint, others) - tied.counts(constraint, actions)).sum(axis=1)
    return max(float(gains @ tied.dataset.weights / (constraint.excess(*used) or np.inf)), 0.0)


def _most_alike(values: np.ndarray) -> int:
    return int(np.unique(values, return_counts=True)[1].max())
