"""Logged rows that are still open, against what the policy expected at their age."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bottomline.data.frames import Floats, totals_by
from bottomline.data.labels import by_outcome
from bottomline.data.timing import NEAREST_TO_CERTAIN, Timing
from bottomline.deploy.decision_log import PROBABILITY
from bottomline.deploy.level import Level
from bottomline.report.summary import Figures

# A curve has this many points at most, and ends where fewer than MIN_AT_RISK rows are left.
MAX_POINTS, MIN_AT_RISK = 48, 10


def event_probabilities(lines: pd.DataFrame, timing: Timing) -> tuple[Floats, Floats]:
    """Return each row's probability of the event by the horizon, given what was seen of all.

    Also return it with the level at its interval's upper end. A closed row has 0 or 1.
    """
    outcomes, ages, weights = (lines[name].to_numpy() for name in ("outcome", "age", "weight"))
    odds, is_open = logit(_predicted(lines)), outcomes < 0

    def given_seen(shift: float) -> Floats:
        found, prior = outcomes.astype(np.float64), by_outcome(expit(odds[is_open] + shift))
        found[is_open] = timing.posterior(prior, ages[is_open])[:, 1]
        return found

    weights = weights / (weights.mean() or 1)
    level = Level.fit(lambda shift: weights @ (given_seen(shift) - expit(odds + shift)))
    return given_seen(level.shift), given_seen(level.high)


def expected_events(lines: pd.DataFrame, timing: Timing) -> Floats:
    """Return each row's predicted hazard of the event, added up over the time that it was open.

    If the policy is right, these add up to the number of events so far, however young the rows are.
    """
    probability, ages = by_outcome(_predicted(lines)), lines["age"].to_numpy()
    expected, before, start = np.zeros(len(lines)), np.zeros(2), None
    for end, shown in zip(timing.ages, timing.shown(timing.ages), strict=True):
        still_open = (probability @ (1 - before)).clip(NEAREST_TO_CERTAIN)
        part = ages >= end if start is None else ((ages - start) / (end - start)).clip(0, 1)
        expected += part * probability[:, 1] * (shown[1] - before[1]) / still_open
        before, start = shown, end
    return np.where(np.isnan(ages), probability[:, 1], expected)


def curves(lines: pd.DataFrame, timings: dict[str, Timing]) -> Figures:
    """Return the share of some rows that had the event by each age, and what was expected.

    The first is the Aalen-Johansen estimate. ``timings`` has each run's.
    """
    lines = lines[lines["age"].notna() & (lines["weight"] > 0)]
    horizon = max(one.ages[-1] for one in timings.values())
    ages, step = np.unique(lines["age"].clip(upper=horizon), return_inverse=True)
    outcomes, weights = lines["outcome"].to_numpy(), lines["weight"].to_numpy()
    at_risk, rows = (totals_by(step, one)[::-1].cumsum()[::-1] for one in (weights, None))
    closing, events = (totals_by(step, weights * one) for one in (outcomes >= 0, outcomes == 1))
    still_open = np.append(1, (1 - closing / at_risk).cumprod()[:-1])
    observed = (still_open * events / at_risk).cumsum()
    count = int((rows >= MIN_AT_RISK).sum())
    kept = np.unique(np.linspace(0, count - 1, min(count, MAX_POINTS)).round().astype(int))
    expected = np.zeros(len(kept))
    for run, own in lines.groupby("run"):
        share = own["weight"] @ _predicted(own) / weights.sum()
        expected += share * timings[run].shown(ages[kept])[:, 1]
    found = {"ages": ages[kept], "observed": observed[kept], "expected": expected}
    return {key: one.tolist() for key, one in found.items()}


def _predicted(lines: pd.DataFrame) -> Floats:
    return lines[PROBABILITY + "1"].to_numpy().clip(NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
