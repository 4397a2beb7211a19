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


def ages_and_times(lines: pd.DataFrame) -> tuple[Floats, Floats | None]:
    """Return the rows' ages and any times. One that closed at an unknown age has run its term."""
    times = lines["time"].to_numpy() if lines["time"].notna().all() else None
    return lines["age"].fillna(np.inf).to_numpy(), times


def expected_events(lines: pd.DataFrame, timing: Timing) -> Floats:
    """Return the probability that the policy gave each row of having had the event by now."""
    return _predicted(lines) * _exposures(lines, timing)


def event_probabilities(lines: pd.DataFrame, timing: Timing) -> tuple[Floats, Floats]:
    """Return each open row's probability of the event by the horizon, given what was seen of all.

    Also return it with the level at its interval's upper end.
    """
    outcomes, ages, weights = (lines[name].to_numpy() for name in ("outcome", "age", "weight"))
    odds, exposures, is_open = logit(_predicted(lines)), _exposures(lines, timing), outcomes < 0
    weights = weights / (weights.mean() or 1)
    level = Level.fit(lambda shift: weights @ ((outcomes == 1) - expit(odds + shift) * exposures))
    likeliest, high = (by_outcome(expit(odds[is_open] + shift)) for shift in level)
    return timing.posterior(likeliest, ages[is_open])[:, 1], timing.posterior(high, ages[is_open])[
        :, 1
    ]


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


def _exposures(lines: pd.DataFrame, timing: Timing) -> Floats:
    ages, times = ages_and_times(lines)
    return timing.exposures(ages, lines["outcome"].to_numpy() < 0, times)
