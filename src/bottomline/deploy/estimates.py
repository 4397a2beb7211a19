"""The payoffs of logged decisions whose outcomes are hidden, open or sold out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.timing import Timing
from bottomline.deploy.decision_log import PAYOFF, LoggedRun
from bottomline.deploy.open_rows import event_probabilities, expected_events
from bottomline.deploy.reported import MAX_UNREPORTED
from bottomline.deploy.sold_out import demand_behind, earned_at
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT

# A payoff whose standard deviation is below this share of its size does not depend on the outcome.
CERTAIN = 1e-9
# Nobody saw the demand beyond the sales, so its estimate may be off by this share on every row.
UNSEEN_TAIL = 0.1


def timings_of(runs: Mapping[str, LoggedRun]) -> dict[str, Timing]:
    """Return each run's timing. One whose policy had none takes the latest, if there is any."""
    found = [run.timing for run in runs.values() if run.timing]
    return {name: run.timing or found[-1] for name, run in runs.items()} if found else {}


def with_estimates(lines: pd.DataFrame, runs: Mapping[str, LoggedRun], own: Any) -> pd.DataFrame:
    """Estimate the payoffs that nobody observed. ``own`` is as for ``with_payoffs``.

    The lines get an ``estimate`` of their outcome: a number, or the probability of the event. The
    lines of one ``level`` share a fitted shift, whose uncertainty may move each ``estimate`` by its
    ``estimate_margin`` and each payoff by its ``margin``. What no row shows, such as how far demand
    reaches, may move all of them alike, by the ``shared_`` margins. ``evidence`` is how much of an
    outcome was seen. A line ``is_early`` if many of its block are open, as those that have closed
    are then no fair sample.
    """
    lines = lines.assign(estimate=lines["value"].astype(np.float64), level=0)
    lines[["margin", "estimate_margin", "shared_margin", "shared_estimate_margin"]] = 0.0
    lines["evidence"] = 1.0 * (lines["state"].isin([KNOWN, SOLD_OUT]) & lines["is_settled"])
    lines["expected_events"] = np.nan
    is_open = (1.0 * (lines["state"] == OPEN)).where(lines["state"] != HIDDEN)
    lines["is_early"] = is_open.groupby(lines["block"]).transform("mean") > MAX_UNREPORTED
    _of_hidden(lines)
    if (lines["state"] == OPEN).any() and (timings := timings_of(runs)):
        seen = lines[lines["state"].isin([KNOWN, OPEN]) & lines["is_settled"]]
        for level, (_, some) in enumerate(seen.groupby("policy")):
            lines.loc[some.index, "level"] = level
            _of_open(lines, some, timings[some["run"].iloc[0]])
    if (lines["state"] == SOLD_OUT).any():
        seen = lines[lines["state"].isin([KNOWN, SOLD_OUT])]
        for level, (_, some) in enumerate(seen.groupby(["policy", "block"])):
            lines.loc[some.index, "level"] = level
            _of_sold_out(lines, some, runs[some["run"].iloc[0]], own)
    return lines


def _of_hidden(lines: pd.DataFrame) -> None:
    """Count a hidden row as it was expected to earn. That is exact if no outcome would alter it."""
    is_hidden, expected = (lines["state"] == HIDDEN) & lines["is_settled"], lines["expected_payoff"]
    is_exact = lines["variance"] <= (CERTAIN * expected) ** 2
    lines["payoff"] = lines["payoff"].mask(is_hidden & is_exact, expected)
    lines["estimated_payoff"] = lines["estimated_payoff"].mask(is_hidden & ~is_exact, expected)
    lines["variance"] = lines["variance"].mask(is_hidden, 0.0)


def _of_open(lines: pd.DataFrame, seen: pd.DataFrame, timing: Timing) -> None:
    if not (is_open := (seen["state"] == OPEN).to_numpy()).any():
        return
    lines.loc[seen.index, "expected_events"] = expected_events(seen, timing)
    likeliest, high = event_probabilities(seen, timing)
    own = seen[is_open]
    without, stake = own[PAYOFF + "0"], own[PAYOFF + "1"] - own[PAYOFF + "0"]
    lines.loc[own.index, "evidence"] = timing.shown(own["age"].to_numpy())[:, 1]
    lines.loc[own.index, "estimate"] = likeliest
    lines.loc[own.index, "estimated_payoff"] = without + stake * likeliest
    lines.loc[own.index, "margin"] = (stake * (high - likeliest)).fillna(0)
    other = event_probabilities(seen, timing.bounds()[1])[0]
    lines.loc[own.index, "shared_margin"] = (stake * (other - likeliest)).fillna(0)


def _of_sold_out(lines: pd.DataFrame, seen: pd.DataFrame, run: LoggedRun, objective: Any) -> None:
    if not (is_sold_out := (seen["state"] == SOLD_OUT).to_numpy()).any():
        return
    likeliest, high = (one[is_sold_out] for one in demand_behind(seen, is_sold_out))
    own = seen[is_sold_out]
    further = likeliest + UNSEEN_TAIL * (likeliest - own["value"].to_numpy())
    earned, at_high, at_further = (
        earned_at(run, own, one, objective) for one in (likeliest, high, further)
    )
    # Where a lost sale costs nothing, the payoff is the same whatever the demand was.
    is_exact = np.isclose(earned_at(run, own, 2 * high + 1, objective), own["payoff"])
    lines.loc[own.index, "estimate"] = likeliest
    lines.loc[own.index, "estimate_margin"] = high - likeliest
    lines.loc[own.index, "payoff"] = own["payoff"].where(is_exact)
    lines.loc[own.index, "estimated_payoff"] = np.where(is_exact, np.nan, earned)
    lines.loc[own.index, "margin"] = np.nan_to_num(at_high - earned)
    lines.loc[own.index, "shared_estimate_margin"] = further - likeliest
    lines.loc[own.index, "shared_margin"] = np.nan_to_num(at_further - earned)
