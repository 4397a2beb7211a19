"""When outcomes show: the Aalen-Johansen curves of an event, and of closing without it.

The event is the second of two outcomes, such as a default. A row that closes early with the first,
as by repayment, can no longer have the event, and a row that reaches the horizon has the first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.isotonic import IsotonicRegression

from bottomline.data.frames import Codes, Flags, Floats, Positions, totals_by
from bottomline.data.split_keys import periods_of
from bottomline.errors import InputError

MAX_KNOTS = 120
# The hazards are measured at the ages that this number of rows reached, and extrapolated beyond.
MIN_AT_RISK = 30
# The measured ages must reach this share of the horizon.
MIN_REACH = 1 / 3
# The hazard of each of the COHORTS is drawn towards the average, as if by PRIOR_EVENTS more events.
COHORTS, PRIOR_EVENTS, ROUNDS = 12, 10, 20
# A later cohort's events may come sooner or later: the odds that one has shown by an age may differ
# by this factor, as they did between the half-years of Lending Club's loans.
COHORT_ODDS = 4 / 3
STANDARD_ERRORS, SAME_CLOCK = 2.0, 0.9
NEAREST_TO_CERTAIN = 1e-9


@dataclass(frozen=True, eq=False)
class Timing:
    """The share of all rows that have closed with each outcome, by age and outcome.

    The last of the ``ages`` is the horizon. ``errors`` is how far the event's curve may be off.
    """

    ages: Floats
    incidence: Floats
    errors: Floats

    @classmethod
    def fit(
        cls, ages: Floats, outcomes: Codes, weights: Floats, horizon: float, times: Any = None
    ) -> Self:
        """Learn from each row's age at its outcome or, if that is -1, from its age so far.

        Only the earliest rows have reached the later ages. Given the ``times`` at which the rows
        began, the curves allow for those having been riskier or safer than the rest.
        """
        counted = weights > 0
        ages, outcomes = ages[counted].clip(max=horizon), outcomes[counted]
        weights = weights[counted] / weights[counted].mean()
        steps, step = np.unique(ages, return_inverse=True)
        closed = np.transpose([totals_by(step, weights * (outcomes == code)) for code in (0, 1)])
        risks = np.ones(len(ages))
        if times is not None:
            risks = _risks(periods_of(times[counted], weights, COHORTS), step, outcomes, weights)
        at_risk, rows = _reaching(step, weights), _reaching(step, None)
        hazards = closed / np.transpose([at_risk, _reaching(step, weights * risks)])
        is_measured = rows >= min(MIN_AT_RISK, len(ages) / 10)
        is_measured |= steps < ages[outcomes < 0].min(initial=np.inf)
        steps, hazards = steps[is_measured], hazards[is_measured]
        curves = _incidence(hazards)
        if steps[-1] < MIN_REACH * horizon and curves[-1].sum() < 1 - MIN_REACH:
            raise InputError(
                f"Hardly any row was observed beyond an age of {steps[-1]:g}, which says too "
                f"little of a `horizon` of {horizon:g}. Shorten that, and give it in the unit of "
                "`duration`."
            )
        # Each age's share of the final error is its share of the variance.
        variances = np.diff(curves[:, 1], prepend=0) ** 2 / closed[is_measured, 1].clip(1e-12)
        errors = STANDARD_ERRORS * variances.cumsum() / (np.sqrt(variances.sum()) or 1)
        later, added = _extrapolated(steps, hazards, at_risk[is_measured], horizon)
        steps, curves = np.append(steps, later), _incidence(np.vstack([hazards, added]))
        unmeasured = curves[len(errors) :, 1] - curves[len(errors) - 1, 1]
        errors = np.append(errors, np.hypot(errors[-1], unmeasured))
        kept = np.unique(np.linspace(0, len(steps) - 1, MAX_KNOTS).round().astype(int))
        return cls(steps[kept], curves[kept], errors[kept])

    @property
    def rate(self) -> float:
        """The share of the rows that have the event by the horizon."""
        return float(self.incidence[-1, 1].clip(NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))

    def shown(self, ages: Floats) -> Floats:
        """Return the share of each outcome that has shown by each age, by row and outcome."""
        by_age = [np.interp(ages, self.ages, curve, left=0) for curve in self.incidence.T]
        shares = np.transpose(by_age) / [1 - self.rate, self.rate]
        return np.where(ages[:, None] >= self.ages[-1], 1.0, shares.clip(0, 1))

    def posterior(self, probability: Floats, ages: Floats) -> Floats:
        """Return the probabilities of rows that are still open at these ages."""
        joint = (probability * (1 - self.shown(ages))).clip(NEAREST_TO_CERTAIN)
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def exposures(self, ages: Floats, is_open: Flags, times: Floats | None) -> Floats:
        """Return the share of the events that rows as old as each one have shown by now.

        As in Fine and Gray's model, a closed row counts by the age that it would have reached.
        Otherwise a wave of early repayments would read as a fall in the risk.
        """
        shown = self.shown(ages)[:, 1]
        if not is_open.any():
            return np.ones(len(ages))
        if times is not None and _fall_together(times[is_open], ages[is_open]):
            curve = IsotonicRegression(increasing=False, out_of_bounds="clip")
            reached = curve.fit(times[is_open], shown[is_open]).predict(times)
            reached[times < times[is_open].min()] = 1
        else:
            # The Kaplan-Meier curve of the ages at which rows are open, read from the oldest down.
            steps, step = np.unique(ages, return_inverse=True)
            opens = totals_by(step, is_open) / _reaching(step, None)
            by_age = np.append(self.shown(steps)[:, 1], 1.0)
            for at in reversed(range(len(steps))):
                by_age[at] = opens[at] * by_age[at] + (1 - opens[at]) * by_age[at + 1]
            reached = by_age[step]
        return np.where(is_open, shown, np.maximum(reached, shown))

    def bounds(self) -> list[Self]:
        """Return the curves with the fewest and earliest events, and with the most and latest."""
        (first, event), found = self.incidence.T, []
        for side in (-1, 1):
            moved = np.maximum.accumulate(event + side * self.errors).clip(0, 1)
            shares = moved / (moved[-1] or 1)
            shares /= shares + (1 - shares) * COHORT_ODDS**side
            found.append(replace(self, incidence=np.column_stack([first, moved[-1] * shares])))
        return found

    def to_dict(self) -> dict[str, Any]:
        """Return the curves as a policy and the decision log store them."""
        curves = {"ages": self.ages, "incidence": self.incidence, "errors": self.errors}
        return {key: one.tolist() for key, one in curves.items()}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """Undo ``to_dict``."""
        return cls(*(np.array(saved[key]) for key in ("ages", "incidence", "errors")))


def _fall_together(times: Floats, ages: Floats) -> bool:
    """Say whether the times are those at which the open rows began, going by their ages."""
    return bool(np.ptp(times) and np.ptp(ages) and np.corrcoef(times, ages)[0, 1] < -SAME_CLOCK)


def _reaching(step: Positions, weights: Floats | None) -> Floats:
    """Add up the rows that reached each age."""
    return totals_by(step, weights)[::-1].cumsum()[::-1]


def _risks(cohorts: Positions, step: Positions, outcomes: Codes, weights: Floats) -> Floats:
    """Return the hazard of each row's cohort, as a multiple of the average at the same age."""
    events, risks = weights * (outcomes == 1), np.ones(len(step))
    for _ in range(ROUNDS):
        exposures = (totals_by(step, events) / _reaching(step, weights * risks)).cumsum()[step]
        found, expected = (totals_by(cohorts, one) for one in (events, weights * exposures))
        risks = ((found + PRIOR_EVENTS) / (expected + PRIOR_EVENTS))[cohorts]
        risks /= np.average(risks, weights=weights)
    return risks


def _incidence(hazards: Floats) -> Floats:
    still_open = np.append(1, (1 - hazards.sum(axis=1)).clip(0).cumprod()[:-1])
    return (still_open[:, None] * hazards).cumsum(axis=0)


def _extrapolated(
    ages: Floats, hazards: Floats, at_risk: Floats, horizon: float
) -> tuple[Floats, Floats]:
    """Return ages up to the horizon, and hazards that fall from the later half's to zero there.

    That lies midway between no further event and an unchanged hazard.
    """
    if ages[-1] >= horizon:
        return np.zeros(0), np.zeros((0, 2))
    is_late, lengths = ages >= ages[-1] / 2, np.diff(ages, prepend=0)
    rates = at_risk[is_late] @ hazards[is_late] / (at_risk[is_late] @ lengths[is_late] or np.inf)
    count = MAX_KNOTS // 10
    exposures = (horizon - ages[-1]) / count * (1 - (np.arange(count) + 0.5) / count)
    closing = -np.expm1(-exposures * rates.sum())
    later = np.linspace(ages[-1], horizon, count + 1)[1:]
    return later, np.outer(closing, rates / (rates.sum() or 1))
