"""Reading how much was seen of each outcome, from the columns that the user has declared."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.dataset import Dataset
from bottomline.data.frames import (
    Codes,
    Flags,
    Floats,
    Name,
    check_no_missing,
    column,
    is_missing,
    name_rows,
    numbers,
)
from bottomline.data.labels import Label, Labels, no_outcome_error
from bottomline.data.observed import Observed
from bottomline.data.spelling import TRUTH
from bottomline.data.timing import Timing
from bottomline.data.treatment import MIN_ROWS, PROPENSITY, STANDARD_ERRORS
from bottomline.errors import InputError
from bottomline.objectives.base import Objective
from bottomline.objectives.formulas import Formula
from bottomline.objectives.numeric_payoffs import OUTCOME

# Stated chances may miss by this share of the rows, as a few decisions are overruled or unreported.
SLACK = 0.02
# The LATEST share of the rows cannot all have closed if even the oldest of them is FAR_YOUNGER.
LATEST, FAR_YOUNGER = 0.05, 0.75


@dataclass(frozen=True)
class Censoring:
    """The columns that say how much was seen of each outcome, as ``BayesSearchCV`` describes them.

    ``columns`` are all that this reads, which no decision may. ``target`` is the outcome's name,
    and ``timing`` is learned from the training rows if there is a ``duration``.
    """

    propensity: Name | None = None
    duration: Name | None = None
    horizon: float | None = None
    censored: Name | None = None
    target: Name | None = None
    columns: tuple[Name, ...] = ()
    timing: Timing | None = field(default=None, compare=False)

    @classmethod
    def of(cls, given: Columns, objective: Objective, frame: pd.DataFrame, target: Any) -> Self:
        """Check the declaration on a table without its target."""
        if given.treatment is not None:
            if given.duration is not None or given.censored is not None:
                raise InputError(
                    "An experiment needs complete outcomes. Remove `duration` and `censored`."
                )
            return cls()
        _check_suits(given, objective)
        read = [one for one in (given.propensity, given.duration) if one is not None]
        if objective.hidden_actions:
            read += [name for name in frame if str(name).startswith(PROPENSITY)]
        if given.censored in frame:
            read.append(given.censored)
        elif given.censored is not None:
            names = {*Formula(str(given.censored)).columns} - {target, OUTCOME}
            names -= {*objective.payoff_columns()}  # Such as a capacity, which is known in time.
            read += [column(frame, one, "`censored`").name for one in sorted(names)]
        declared = given.propensity, given.duration, given.horizon, given.censored
        return cls(*declared, target if isinstance(target, str) else None, (*dict.fromkeys(read),))

    @property
    def is_declared(self) -> bool:
        """Whether outcomes may be open or censored."""
        return self.duration is not None or self.censored is not None

    def read(self, dataset: Dataset, showing: Sequence[Label]) -> Dataset:
        """Return the rows with what was seen of each. See ``showing_actions``."""
        frame, observed = (
            dataset.frame,
            Observed.of(dataset.recorded, dataset.population.sample_weight),
        )
        if self.duration is not None and (self.duration in frame or observed.hidden.any()):
            observed = self._with_ages(observed, frame)
            if showing and not observed.hidden.any():
                _check_none_was_declined(dataset.recorded, observed.ages, self.horizon)
        if self.censored is not None:
            is_censored = self._flags(frame, observed)
            observed = replace(observed, complete=observed.complete & ~is_censored)
        if observed.hidden.any() and not showing:
            raise no_outcome_error(self.target, frame.index, observed.hidden)
        observed = replace(observed, chances=self._chances(frame, observed, showing))
        outcomes = np.where(observed.complete, observed.recorded, dataset.outcomes)
        return dataset.observing(observed, outcomes.astype(dataset.outcomes.dtype))

    def with_timing(self, dataset: Dataset, labels: Labels) -> Self:
        """Learn when outcomes show, from training rows that have been read."""
        if self.horizon is None or (observed := dataset.observed) is None:
            return self
        if not (observed.recorded == 1).any():
            raise InputError(
                f"No row is labelled {labels.positive!r} within the `horizon` of {self.horizon:g}. "
                "Give it in the unit of `duration`."
            )
        _check_some_are_open(observed, dataset.split_keys.times)
        rows = observed.ages, observed.recorded, dataset.population.weights * ~observed.hidden
        return replace(self, timing=Timing.fit(*rows, self.horizon, dataset.split_keys.times))

    def _with_ages(self, observed: Observed, frame: pd.DataFrame) -> Observed:
        """Tell open rows from hidden ones, and take each outcome as it stood at the horizon."""
        assert self.horizon is not None
        cells = column(frame, self.duration, "`duration`")
        check_no_missing(cells[observed.complete], "Give each row's age at its outcome.")
        if cells.dtype.kind in "mM" or ((ages := numbers(cells)) < 0).any():
            raise InputError(
                f"The `duration` {self.duration!r} holds times or negative numbers. Give each "
                "row's age as a number, in the unit of `horizon`."
            )
        survived = (ages > self.horizon) | ((ages == self.horizon) & observed.hidden)
        observed = Observed.of(np.where(survived, 0, observed.recorded), observed.weights)
        return replace(observed, hidden=np.isnan(ages), ages=ages)

    def _flags(self, frame: pd.DataFrame, observed: Observed) -> Flags:
        if self.censored in self.columns:
            cells = column(frame, self.censored, "`censored`")
            check_no_missing(cells[observed.complete], "Say whether the row sold out.")
            return _as_flags(cells)
        named = dict.fromkeys([OUTCOME, self.target or OUTCOME], observed.recorded)
        for name in (name for name in self.columns if name in frame):
            check_no_missing(frame[name][observed.complete], "`censored` reads it, so fill it in.")
        return Formula(str(self.censored)).is_true(
            frame.assign(**{str(k): v for k, v in named.items()})
        )

    def _chances(self, frame: pd.DataFrame, observed: Observed, showing: Sequence[Label]) -> Floats:
        """Return the stated chances. The others are NaN, unless all of those rows were seen."""
        names: list[Name] = [f"{PROPENSITY}{action}" for action in showing]
        names = [name for name in names if name in frame]
        # Complete outcomes, such as those of a later audit, need no column of chances.
        if self.propensity is not None and (self.propensity in frame or observed.hidden.any()):
            names = [self.propensity]
        chances = np.full(len(frame), np.nan)
        if names and observed.hidden.any():
            chances = np.sum([numbers(column(frame, one, "`propensity`")) for one in names], axis=0)
            _check_chances(chances := chances.round(12), ~observed.hidden, names[0], frame.index)
        is_stated = ~np.isnan(chances)
        return chances if observed.hidden[~is_stated].any() else np.where(is_stated, chances, 1.0)


def showing_actions(objective: Objective, labels: Labels) -> list[Label]:
    """Return the actions that show the outcome, if there are others that hide it."""
    hiding = objective.hidden_actions
    return [one for one in objective.action_names(labels) if hiding and one not in hiding]


def _check_suits(given: Columns, objective: Objective) -> None:
    if given.propensity is not None and not objective.hidden_actions:
        raise InputError(
            "`propensity` is for an experiment, or for outcomes that an action hides. Name the "
            "experiment's column in `treatment`, or the action in a payoff table's `hides_outcome`."
        )
    if not isinstance(given.propensity, str | int | None):
        raise InputError(
            "With `hides_outcome`, `propensity` is the column that holds the chance of seeing each "
            "row's outcome. Give its name."
        )
    if given.censored is not None and not objective.is_numeric:
        raise InputError(
            "`censored` is for a numeric outcome, such as sales. For labels that are still to "
            "come, use `duration` and `horizon`."
        )
    if given.duration is not None and objective.is_numeric:
        raise InputError(
            "`duration` is for two labels. For a number that may still grow, use `censored`."
        )


def _as_flags(cells: pd.Series) -> Flags:
    words = cells.astype(object).map(lambda one: str(one).strip().lower().removesuffix(".0"))
    flags = words.map(TRUTH)
    if (odd := flags.isna().to_numpy() & ~is_missing(cells)).any():
        raise InputError(
            f"`censored` names {cells.name!r}, which holds {cells[odd].tolist()[0]!r}. Give a "
            f"column of true and false, or a formula such as '{cells.name} > 0'."
        )
    return np.asarray(flags.isin([True]))


def _check_chances(chances: Floats, seen: Flags, name: Name, index: pd.Index) -> None:
    if (outside := (chances < 0) | (chances > 1)).any():
        raise InputError(
            f"The propensity {name!r} is {chances[outside][0]:g} in {name_rows(index, outside)}. "
            "Give a probability from 0 to 1: 50% is 0.5."
        )
    for part in (chances < 0.5, chances >= 0.5):
        own, error = chances[part], np.sqrt(chances[part] @ (1 - chances[part]))
        if abs(seen[part].sum() - own.sum()) > STANDARD_ERRORS * error + SLACK * len(seen):
            raise InputError(
                f"Where {name!r} averages {own.mean():.0%}, {seen[part].mean():.0%} of the rows "
                "have an outcome. It must hold the chance that a row's outcome would be seen, also "
                "where it was not. If some are still to come, set `duration` or `gap`."
            )


def _check_none_was_declined(recorded: Codes, ages: Floats, horizon: Any) -> None:
    """Stop if many rows stay open past the horizon and long after any other has closed."""
    if (recorded == 0).sum() < MIN_ROWS:
        return
    oldest = ages[recorded >= 0].max()
    overdue = (recorded < 0) & (ages > max(horizon, oldest / FAR_YOUNGER))
    if overdue.sum() >= max(MIN_ROWS, SLACK * len(ages)):
        raise InputError(
            f"No row closed after a `duration` of {oldest:g}, but {overdue.sum():,} have no "
            "outcome at a far greater one. If an action hid their outcomes, leave their `duration` "
            "empty. If they ended without the event, fill that in."
        )


def _check_some_are_open(observed: Observed, times: Floats | None) -> None:
    """Stop if open rows seem to have been left out, or to be labelled as if they had closed."""
    if times is None or observed.open.any() or LATEST * observed.complete.sum() < MIN_ROWS:
        return
    ages, times = observed.ages[observed.complete], times[observed.complete]
    early, late = np.quantile(times, [LATEST, 1 - LATEST])
    if (oldest := ages[times >= late].max()) < FAR_YOUNGER * np.median(ages[times <= early]):
        raise InputError(
            f"No row is open, although none of the latest has a `duration` above {oldest:g}. Keep "
            "the rows that are still open in the table, and leave their target empty."
        )
