"""Constraints on decisions: limits, which hold on average, and budgets, which hold in each batch.

Each bounds a ratio of two sums over rows. For a share, a precision or a recall, a table by action
and outcome says which rows count. For spend and quantity, each row adds what its decision uses.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, is_real
from bottomline.data.labels import Label, Labels, index_of
from bottomline.errors import InputError, hint, listing
from bottomline.objectives.payoffs import QUANTITY, SPEND, as_payoff

Shape = tuple[int, int]
# A budget as the user gives it.
Budget = float | str | Mapping[Label, float | str]

# 2 rows of 100 are a share of 0.02, although floats say otherwise.
ROUNDING = 1e-10
# In place of an action's name, this stands for all actions but the first.
FLAGGED = "flagged"


class InfeasibleError(InputError):
    """No rule meets the constraints on these rows."""


@dataclass(frozen=True)
class Measure:
    """What a kind of constraint bounds. ``words`` name it in the report.

    ``counted`` is given two tables by action and outcome, which hold 1 for the constraint's action
    and for the outcome that this action is meant for. It returns which cells count in the numerator
    and in the denominator. A ``resource`` is used by each row in an amount of its own instead.
    """

    words: str
    is_cap: bool
    counted: Callable[[Floats, Floats], tuple[Any, Any]] = lambda acted, right: (0, 1)
    reads_outcome: bool = True
    resource: str = ""

    @property
    def is_share(self) -> bool:
        """Whether the measure lies between 0 and 1."""
        return not self.resource


KINDS = {
    "max_share": Measure("share", True, lambda acted, _: (acted, 1), reads_outcome=False),
    "min_precision": Measure("precision", False, lambda acted, right: (acted * right, acted)),
    "min_recall": Measure("recall", False, lambda acted, right: (acted * right, right)),
    "max_mean_quantity": Measure("mean quantity", True, reads_outcome=False, resource=QUANTITY),
    "max_mean_spend": Measure("mean spend", True, reads_outcome=False, resource=SPEND),
}


@dataclass(frozen=True)
class Constraint:
    """A bound on an action, which is named by ``of``. Without one it is on the flagged rows.

    A row is flagged if it gets any action but the first. With the ``scope`` of a batch, the
    constraint is a budget, and its bound is on the numerator alone. The formula ``column`` may then
    give each group of rows a bound of its own.
    """

    kind: str
    bound: float
    of: Label | None = None
    action: int | None = None
    outcome: int = 1
    scope: Literal["average", "batch"] = "average"
    column: str | None = None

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

    @classmethod
    def budget_of(cls, kind: str, total: Any, of: Any = None, action: int | None = None) -> Self:
        """Return the budget of a total, which is a number or a formula over columns."""
        if isinstance(total, str) and as_payoff("The budget", total).columns:
            return cls(kind, math.nan, of, action, scope="batch", column=total)
        is_count = not KINDS[kind].resource
        is_number = is_real(total) and 0 <= total < math.inf
        if not is_number or (is_count and not isinstance(total, Integral)):
            number = "a whole number of rows" if is_count else "a number"
            raise InputError(f"The budget is {total!r}. Give {number}, 0 or more, or a column.")
        return cls(kind, int(total) if is_count else float(total), of, action, scope="batch")

    @property
    def measure(self) -> Measure:
        """What the constraint bounds."""
        return KINDS[self.kind]

    @property
    def is_cap(self) -> bool:
        """Whether the bound is an upper one."""
        return self.measure.is_cap

    @property
    def caps_rows(self) -> bool:
        """Whether it caps the rows that get an action, whatever their outcomes."""
        return self.kind == "max_share"

    @property
    def resource(self) -> str:
        """What the rows use up, if the constraint is on "quantity" or on "spend"."""
        return self.measure.resource

    def covers(self, actions: int) -> Flags:
        """Mark the actions that the constraint is on, given the number of ``actions``."""
        places = np.arange(actions)
        return np.asarray(places > 0 if self.action is None else places == self.action)

    def tables(self, shape: Shape) -> Floats:
        """Return which rows count in the numerator and the denominator, by action and outcome."""
        every = np.ones(shape)
        acted, right = self.covers(shape[0])[:, None], np.arange(shape[1]) == self.outcome
        return np.array([every * one for one in self.measure.counted(every * acted, every * right)])

    def usage(
        self, shape: Shape, dataset: Dataset, actions: Codes, spent: Callable[[Codes], Floats]
    ) -> Floats:
        """Return what each row's decision adds to the numerator, and to the denominator."""
        if not self.resource:
            tables, codes = self.tables(shape), actions.astype(np.intp)
            return dataset.summed(lambda rows: tables[:, codes, rows.classes] * rows.weights)
        used = actions if self.resource == QUANTITY else spent(actions)
        return np.array([used * dataset.weights, dataset.weights])

    def gives_way_to(self, budget: Sequence["Constraint"], actions: int) -> bool:
        """Say whether a budget takes the place of this limit, given the number of ``actions``."""
        if not self.caps_rows:
            return self.kind in [one.kind for one in budget]
        budgeted = sum((one.covers(actions) for one in budget if one.caps_rows), np.zeros(actions))
        return bool(budgeted[self.covers(actions)].all())

    def excess(self, numerator: Any, denominator: Any) -> Any:
        """Return how far the two sums are beyond the bound, in the numerator's unit."""
        allowed = self.bound if self.scope == "batch" else self.bound * denominator
        return (numerator - allowed) * (1 if self.is_cap else -1)

    def is_satisfied(self, numerator: Any, denominator: Any, rows: float) -> Any:
        """Say whether two sums keep the bound. ``rows`` is the weight of all the rows."""
        return self.excess(numerator, denominator) <= ROUNDING * rows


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
        if kind not in KINDS:
            raise InputError(f"There is no constraint {kind!r}. {hint(kind, [*KINDS])}")
        named = bounds if isinstance(bounds, Mapping) else {None: bounds}
        for name, bound in named.items():
            of = None if name == FLAGGED and name not in actions else name
            if bound is not None:
                constraints.append(_constraint(kind, of, bound, actions, labels))
            elif of is not None:
                _action_named(of, kind, actions)
    caps = {one.action: one.bound for one in constraints if one.caps_rows and one.of is not None}
    if caps and len(caps) == len(actions) and (total := sum(caps.values())) < 1 - ROUNDING:
        raise InputError(
            f"Every row needs an action, but `max_share` adds up to {total:g}. "
            f"Raise one by {1 - total:g} at least, or leave it out."
        )
    return tuple(constraints)


def limits_spend(constraints: Sequence[Constraint]) -> bool:
    """Say whether one of the constraints is on the spend."""
    return any(one.resource == SPEND for one in constraints)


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
    # Business rules give the rows that they decide an infinite statistic.
    within[0] &= values[0] > -np.inf
    within[-1] &= values[-1] < np.inf
    if not (within & acts).any():
        raise infeasible(constraints)
    return within


def infeasible(constraints: Sequence[Constraint]) -> InfeasibleError:
    """Return the error for constraints that no rule was found to keep."""
    return InfeasibleError(f"No rule meets {' and '.join(map(str, constraints))}.")


def _constraint(
    kind: Any, name: Any, bound: Any, actions: Sequence[Label], labels: Labels
) -> Constraint:
    suitable = [one for one, measure in KINDS.items() if _applies(measure, actions, labels)]
    if kind not in suitable:
        raise InputError(f"`{kind}` does not apply to this objective. Use {listing(suitable)}.")
    if KINDS[kind].resource:
        if name is not None or not (is_real(bound) and 0 < bound < math.inf):
            raise InputError(f"`{kind}` is {bound!r}. Give one number above 0, for an average row.")
        return Constraint(kind, float(bound))
    if not (is_real(bound) and 0 < bound <= 1):
        is_count = kind == "max_share" and is_real(bound) and 1 < bound < math.inf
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
    outcome = _right_outcome(action, kind, actions, labels) if KINDS[kind].reads_outcome else 1
    return Constraint(kind, float(bound), actions[action], action, outcome)


def _applies(measure: Measure, actions: Sequence[Label], labels: Labels) -> bool:
    if not actions:
        return bool(measure.resource)
    return bool(labels.classes) if measure.reads_outcome else measure.resource != QUANTITY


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
