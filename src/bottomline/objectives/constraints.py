"""Constraints on decisions: an action's largest share of rows, or a least precision or recall.

Each is a ratio of two counts of rows. Which rows count is a table by action and outcome, of the
same shape as a payoff table. The other constraints cap the mean spend of a row or, where a quantity
is decided, its mean quantity.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, Self, get_args

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats
from bottomline.data.labels import Label, Labels, index_of
from bottomline.errors import InputError, hint, listing

OfActions = Literal["max_share", "min_precision", "min_recall"]
OfQuantities = Literal["max_mean_quantity", "max_mean_spend"]
Kind = Literal[OfActions, OfQuantities]
Shape = tuple[int, int]

# 2 rows of 100 are a share of 0.02, although floats say otherwise.
ROUNDING = 1e-10
# In place of an action's name, this stands for all actions but the first.
FLAGGED = "flagged"


class InfeasibleError(InputError):
    """No rule meets the constraints on these rows."""


@dataclass(frozen=True)
class Constraint:
    """A bound on an action, which is named by ``of``. Without one it is on the flagged rows.

    A row is flagged if it gets any action but the first.
    """

    kind: Kind
    bound: float
    of: Label | None = None
    action: int | None = None
    outcome: int = 1

    def __str__(self) -> str:
        return f"{self.kind} {self.bound:g}" + ("" if self.of is None else f" of {self.of!r}")

    def to_dict(self) -> dict[str, Any]:
        """Return the constraint as a policy stores it, and as a journal's name digests it."""
        named = {"kind": self.kind, "bound": self.bound, "of": self.of}
        return named | {"action": self.action, "outcome": self.outcome}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Undo ``to_dict``."""
        return cls(saved["kind"], saved["bound"], saved["of"], saved["action"], saved["outcome"])

    @property
    def is_cap(self) -> bool:
        """Whether the bound is an upper one."""
        return self.kind.startswith("max_")

    @property
    def resource(self) -> str:
        """What a constraint on quantities caps: "quantity" or "spend"."""
        return self.kind.removeprefix("max_mean_")

    def covers(self, actions: int) -> Flags:
        """Mark, among so many actions, those that the constraint is on."""
        places = np.arange(actions)
        return np.asarray(places > 0 if self.action is None else places == self.action)

    def tables(self, shape: Shape) -> Floats:
        """Return which rows count in the numerator and the denominator, by action and outcome."""
        every = np.ones(shape)
        acted = every * self.covers(shape[0])[:, None]
        happened = every * (np.arange(shape[1]) == self.outcome)
        ratios = {
            "max_share": (acted, every),
            "min_precision": (acted * happened, acted),
            "min_recall": (acted * happened, happened),
            "max_mean_spend": (0 * every, every),  # The spends differ by row, and are added later.
        }
        return np.array(ratios[self.kind])

    def excess(self, numerator: Any, denominator: Any) -> Any:
        """Return by how many rows the two counts are beyond the bound."""
        return (numerator - self.bound * denominator) * (1 if self.is_cap else -1)

    def is_satisfied(self, numerator: Any, denominator: Any, rows: float) -> Any:
        """Say whether two counts among so many rows keep the bound."""
        return self.excess(numerator, denominator) <= ROUNDING * rows

    def counted(self, shape: Shape, actions: Codes, dataset: Dataset) -> Floats:
        """Return each row's weight in the numerator and in the denominator."""
        return self.tables(shape)[:, actions.astype(np.intp), dataset.classes] * dataset.weights


def read_constraints(
    given: Any, actions: Sequence[Label], labels: Labels
) -> tuple[Constraint, ...]:
    """Read ``{kind: share}``, ``{kind: {action: share}}``, or the constraints of other actions."""
    if given is None:
        return ()
    if isinstance(given, tuple) and all(isinstance(one, Constraint) for one in given):
        return tuple(_constraint(one.kind, one.of, one.bound, actions, labels) for one in given)
    if not isinstance(given, Mapping):
        raise InputError(f"`limits` is {given!r}. Give a mapping, such as {{min_recall: 0.9}}.")
    constraints: list[Constraint] = []
    for kind, bounds in given.items():
        if kind not in get_args(Kind):
            raise InputError(f"There is no constraint {kind!r}. {hint(kind, get_args(Kind))}")
        named = bounds if isinstance(bounds, Mapping) else {None: bounds}
        for name, bound in named.items():
            of = None if name == FLAGGED and name not in actions else name
            if bound is not None:
                constraints.append(_constraint(kind, of, bound, actions, labels))
            elif of is not None:
                _action_named(of, kind, actions)
    caps = {one.action: one.bound for one in constraints if one.is_cap and one.action is not None}
    if caps and len(caps) == len(actions) and (total := sum(caps.values())) < 1 - ROUNDING:
        raise InputError(
            f"Every row needs an action, but `max_share` adds up to {total:g}. "
            f"Raise one by {1 - total:g} at least, or leave it out."
        )
    return tuple(constraints)


def feasible_thresholds(
    constraints: Sequence[Constraint], statistic: Floats, dataset: Dataset
) -> Flags:
    """Mark the thresholds that meet the constraints, from flagging all rows to flagging none.

    Flagging no rows satisfies a minimum precision, but only counts if another threshold does too.
    """
    values, group = np.unique(statistic, return_inverse=True)
    within, acts = np.ones((2, len(values) + 1), dtype=bool)
    for constraint in constraints:
        passed, flagged = (
            constraint.tables((2, 2))[:, :, dataset.outcomes].swapaxes(0, 1) * dataset.weights
        )
        steps = np.array([np.bincount(group, change) for change in flagged - passed])
        gained = np.pad(steps, ((0, 0), (0, 1)))[:, ::-1].cumsum(axis=1)[:, ::-1]
        numerator, denominator = passed.sum(axis=1)[:, None] + gained
        within &= constraint.is_satisfied(numerator, denominator, dataset.weights.sum())
        if constraint.kind == "min_precision":
            acts &= denominator > ROUNDING * dataset.weights.sum()
    if not (within & acts).any():
        raise infeasible(constraints)
    return within


def infeasible(constraints: Sequence[Constraint]) -> InfeasibleError:
    """Return the error for constraints that no rule was found to keep."""
    return InfeasibleError(f"No rule meets {' and '.join(map(str, constraints))}.")


def _constraint(
    kind: Any, name: Any, bound: Any, actions: Sequence[Label], labels: Labels
) -> Constraint:
    suitable = (*(get_args(OfActions) if labels.classes else ["max_share"]), "max_mean_spend")
    if kind not in (suitable := suitable if actions else get_args(OfQuantities)):
        raise InputError(f"`{kind}` does not apply to this objective. Use {listing(suitable)}.")
    if kind in get_args(OfQuantities):
        is_number = isinstance(bound, Real) and not isinstance(bound, bool)
        if name is not None or not (is_number and 0 < bound < math.inf):
            raise InputError(f"`{kind}` is {bound!r}. Give one number above 0, for an average row.")
        return Constraint(kind, float(bound))
    if isinstance(bound, bool) or not isinstance(bound, Real) or not 0 < float(bound) <= 1:
        is_count = isinstance(bound, Real) and 1 < float(bound) < math.inf
        raise InputError(
            f"`{kind}` is {bound!r}. Give a share above 0 and up to 1: 2% is 0.02."
            + (" To cap the number of rows in a batch, use `budget`." if is_count else "")
        )
    if name is None:
        if labels.positive is None:
            raise InputError(
                f"With {'more than two labels' if labels.classes else 'a numeric outcome'}, "
                f"`{kind}` must name one of {listing(actions)}: "
                f"{{{kind}: {{{actions[-1]}: {bound}}}}}."
            )
        labels.require_positive(f"`{kind}`")
        return Constraint(kind, float(bound))
    action = _action_named(name, kind, actions)
    outcome = 1 if kind == "max_share" else _right_outcome(action, kind, actions, labels)
    return Constraint(kind, float(bound), actions[action], action, outcome)


def _action_named(name: Any, kind: str, actions: Sequence[Label]) -> int:
    if (action := index_of(name, actions)) is None:
        advice = "Put a space after the colon." if ":" in str(name) else hint(name, actions)
        raise InputError(f"`{kind}` names {name!r}, which is no action. {advice}")
    return action


def _right_outcome(action: int, kind: str, actions: Sequence[Label], labels: Labels) -> int:
    """Return the outcome that an action is meant for: of two, passing is for the negative one."""
    if labels.positive is not None:
        if len(actions) > 2:
            labels.require_positive(f"`{kind}`")
        return int(action > 0)
    if (outcome := index_of(actions[action], labels.outcomes)) is None:
        raise InputError(
            f"With more than two labels, `{kind}` is for an action that is named after one of "
            f"them: {listing(labels.classes)}."
        )
    return outcome
