"""The action that each row of an experiment got, and how probable each action was."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from bottomline.data.frames import (
    Codes,
    Flags,
    Floats,
    Name,
    Positions,
    amounts,
    check_no_missing,
    column,
    name_rows,
    totals_by,
)
from bottomline.data.labels import Label, encode, index_of
from bottomline.errors import InputError, hint, listing

Named = TypeVar("Named", bound=Label)

# The whole names that declare a control. A word inside a name says nothing: "No fee" is an offer.
CONTROL = re.compile(
    r"(control|hold ?out)( group)?|ctrl|placebo|baseline|untreated|none|no|false|0|(do )?nothing"
    r"|not \w+ed|no ((e ?)?mail(ing)?|offer|action|treatment|contact|call|coupon|discount|voucher"
    r"|promo(tion)?|campaign|message|sms|letter|ad|incentive)s?"
)
# Scoring writes each action's propensity in a column whose name starts with this.
PROPENSITY = "propensity_"
# Shares that add up to within this of 1 were rounded, as thirds are.
ROUNDING = 0.011
# Stated propensities are wrong if an action's count is STANDARD_ERRORS away from them.
STANDARD_ERRORS = 4.5
MIN_ROWS = 10

# The propensities are the user's, or the actions' shares, or they depend on the features.
Design = Literal["stated", "constant", "estimated"]


@dataclass(frozen=True, eq=False)
class Treatment:
    """Each row's action, with what is known or estimated of how it was assigned.

    Attributes
    ----------
    propensities : ndarray, optional
        The probability of each action, by row and action. It is 0 where an action was impossible.
    received : ndarray, optional
        The probability of the row's own action.
    predicted : ndarray, optional
        The outcome by row, action and class, from models that never saw the row.
    offsets : ndarray, optional
        What the columns that are no features add to the outcome, by row and class.
    balance : ndarray, optional
        Weights under which the action depends on the features alone, if it otherwise does not.
    covariates : tuple
        For a report, the columns other than features that the estimates adjust for.
    """

    actions: Codes
    propensities: Any = None
    received: Any = None
    predicted: Any = None
    design: Design = "stated"
    offsets: Any = None
    balance: Any = None
    covariates: tuple[Name, ...] = ()

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        parts = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        taken: dict[str, Any] = {name: one[rows] for name, one in parts.items()}
        return replace(self, **taken)

    @property
    def possible(self) -> Flags:
        """Marks, by row and action, what the rows could have got."""
        return np.asarray(self.propensities > 0)

    @property
    def inverse_weights(self) -> Floats:
        """By row and action, one over the propensity of the row's own action, and otherwise 0."""
        got = self.actions[:, None] == np.arange(self.propensities.shape[1])
        inverse = np.divide(1, self.received, out=np.zeros(len(got)), where=self.received > 0)
        return np.asarray(got * inverse[:, None])

    def shifted(self, outcomes: Floats) -> Floats:
        """Return outcomes by row, action and class, with any ``offsets`` added."""
        return outcomes if self.offsets is None else outcomes + self.offsets[:, None]

    def errors(self, outcomes: Codes) -> Floats:
        """Return what was observed less what was ``predicted`` and offset, by row and class."""
        own = self.shifted(self.predicted)[np.arange(len(outcomes)), self.actions]
        is_numeric = outcomes.dtype.kind == "f"
        return (outcomes[:, None] if is_numeric else np.eye(own.shape[1])[outcomes]) - own

    def doubly_robust(self, predicted: Floats, observed: Floats) -> Floats:
        """Correct predictions by row and action with what was observed under each row's own.

        The result is unbiased if either the predictions or the propensities are right.
        """
        weights = self.inverse_weights.reshape(predicted.shape[:2] + (1,) * (predicted.ndim - 2))
        return predicted + weights * (observed[:, None] - predicted)


@dataclass(frozen=True)
class Assignment:
    """The ``column`` that holds each row's action, and the propensities as the user gave them.

    They are None, the column of each row's own action's, or each action's share or column. One
    action may have None, and then has what the others leave. ``covariates`` are further columns
    that are known to precede the action.
    """

    column: Name
    propensity: Name | tuple[float | Name | None, ...] | None = None
    covariates: tuple[Name, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, name: Name, given: Any, actions: Sequence[Label], frame: pd.DataFrame) -> Self:
        """Read the arguments ``treatment`` and ``propensity``."""
        column(frame, name, "`treatment`")
        logged = tuple(f"{PROPENSITY}{action}" for action in actions)
        if given is None:
            return cls(name, logged if all(one in frame for one in logged) else None)
        if isinstance(given, Mapping) and not given:
            return cls(name)
        if isinstance(given, str | int):
            return cls(name, given)
        if not isinstance(given, Mapping):
            raise InputError(
                f"`propensity` is a {type(given).__name__}. Give a column's name, or the shares: "
                f"{{{actions[0]}: 0.5, {actions[1]}: 0.5}}."
            )
        by_action: list[Any] = [None] * len(actions)
        for action, one in given.items():
            if (place := index_of(action, actions)) is None:
                advice = hint(action, actions)
                raise InputError(f"`propensity` names {action!r}, which is no action. {advice}")
            if not isinstance(one, str) and not (isinstance(one, Real) and 0 < float(one) < 1):
                raise InputError(
                    f"The propensity of {action!r} is {one!r}. Give a share above 0 and below 1, "
                    "or a column's name."
                )
            by_action[place] = one if isinstance(one, str) else float(one)
        if by_action.count(None) > 1:
            lacking = [name for name, one in zip(actions, by_action, strict=True) if one is None]
            raise InputError(f"`propensity` says nothing of {listing(lacking)}. Add them.")
        return cls(name, tuple(by_action))

    @property
    def columns(self) -> tuple[Name, ...]:
        """The columns that say how a row was assigned, which no model sees."""
        if isinstance(self.propensity, tuple):
            return self.column, *(one for one in self.propensity if isinstance(one, str))
        return (self.column,) if self.propensity is None else (self.column, self.propensity)

    def adjusting_for(self, names: Iterable[Name]) -> Self:
        """Return the assignment with these columns among its ``covariates``."""
        return replace(self, covariates=(*self.covariates, *names))

    def read(
        self, frame: pd.DataFrame, actions: Sequence[Label], weights: Floats, groups: Any
    ) -> Treatment:
        """Return the rows' actions, and whatever the user has said of their propensities."""
        cells = column(frame, self.column, "`treatment`")
        check_no_missing(cells, "Fill in the action that the row got, or leave it out.")
        try:
            codes = encode(cells, actions, f"The treatment column {self.column!r}").astype(np.intp)
        except InputError as error:
            raise InputError(
                f"{str(error).partition('. Use only')[0]}, but the payoff table has the actions "
                f"{listing(actions)}. Name the actions as the column does, and give each one a "
                "payoff or leave its rows out."
            ) from error
        if self.propensity is None:
            return Treatment(codes)
        got = codes[:, None] == np.arange(len(actions))
        if isinstance(self.propensity, tuple):
            propensities = self._by_action(frame, self.propensity)
            received = propensities[got]
        else:
            received, propensities = _probabilities(frame, self.propensity), None
            if len(actions) == 2:
                propensities = np.where(got, received[:, None], 1 - received[:, None])
        if (impossible := received <= 0).any():
            raise InputError(
                f"The propensity of {actions[codes[impossible][0]]!r} is 0 in "
                f"{name_rows(frame.index, impossible)}, which got that action all the same. "
                "Correct the propensity, or leave those rows out."
            )
        treatment = Treatment(codes, propensities, received)
        self._check_counts(treatment, actions, weights, groups)
        return treatment

    @staticmethod
    def _by_action(frame: pd.DataFrame, given: tuple[Any, ...]) -> Floats:
        table = np.zeros((len(frame), len(given)))
        for place, one in enumerate(given):
            table[:, place] = _probabilities(frame, one) if isinstance(one, str) else one or 0
        if None in given:
            table[:, given.index(None)] = (1 - table.sum(axis=1)).round(12).clip(0)
        totals = table.sum(axis=1)
        if (off := np.abs(totals - 1) > ROUNDING).any():
            rows = "" if off.all() else f" in {name_rows(frame.index, off)}"
            raise InputError(
                f"The actions' propensities add up to {totals[off][0]:g}{rows}. Correct "
                "`propensity`, so that they add up to 1."
            )
        return table / totals[:, None]

    def _check_counts(
        self, treatment: Treatment, actions: Sequence[Label], weights: Floats, groups: Any
    ) -> None:
        """Stop if an action has clearly more or fewer rows than its propensities imply."""
        units = np.arange(len(weights)) if groups is None else groups

        def errors_off(excess: Floats, deviations: Floats) -> float:
            error = np.linalg.norm(totals_by(units, weights * deviations))
            return float(weights @ excess / (error + 1e-9 * weights.sum()))

        for code, action in enumerate(actions):
            got = treatment.actions == code
            said = f"{np.average(got, weights=weights):.1%} of the rows got {action!r}, but"
            # Weighted by one over their propensities, an action's rows stand for all rows at most.
            excess = got / treatment.received - 1
            is_always_possible = treatment.propensities is not None and treatment.possible.all()
            off = errors_off(excess, np.hypot(excess, 1))
            off = abs(off) if is_always_possible else off
            if off > STANDARD_ERRORS and not isinstance(self.propensity, tuple):
                raise InputError(
                    f"{said} their propensities do not fit that. {self.propensity!r} must "
                    "hold the probability of each row's own action. If it is that of one action, "
                    f"write {{{actions[-1]}: {self.propensity}}}."
                )
            if treatment.propensities is None:
                continue
            chance = treatment.propensities[:, code]
            if abs(errors_off(got - chance, np.sqrt(chance * (1 - chance)))) > STANDARD_ERRORS:
                raise InputError(
                    f"{said} the propensities imply {np.average(chance, weights=weights):.1%}. "
                    "Correct `propensity`, or set it to {} to have it estimated. If whole groups "
                    "were assigned, name them in `groups`."
                )


def check_every_action_has_rows(
    treatment: Treatment, actions: Sequence[Label], weights: Floats, name: Name
) -> None:
    """Stop on an action whose effect there are too few rows to learn."""
    counts = np.bincount(treatment.actions[weights > 0], minlength=len(actions))
    if (fewest := counts.min()) < MIN_ROWS:
        rows = f"only {fewest} rows" if fewest else "no rows"
        raise InputError(
            f"The action {actions[int(counts.argmin())]!r} has {rows} in {name!r}, so its effect "
            "cannot be learned. Add rows that got it, or take it out of the payoff table."
        )


def _probabilities(frame: pd.DataFrame, name: Name) -> Floats:
    values = amounts(column(frame, name, "`propensity`"))
    if (outside := (values < 0) | (values > 1)).any():
        raise InputError(
            f"The propensity {name!r} is {values[outside][0]:g} in "
            f"{name_rows(frame.index, outside)}. Give a probability from 0 to 1: 50% is 0.5."
        )
    return values


def names_a_control(action: Label) -> bool:
    """Say whether an action is called `control`, `none` or the like, and nothing more."""
    return bool(CONTROL.fullmatch(re.sub(r"[\W_]+", " ", str(action).lower()).strip()))


def control_first(actions: Sequence[Named]) -> list[Named]:
    """Move the only action that is named as a control to the front, as some tools sort keys."""
    named = [one for one in actions if names_a_control(one)]
    return [*actions] if named[1:] else sorted(actions, key=lambda one: one not in named)
