"""What the random actions in the log show, and what they cost."""

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, finite
from bottomline.data.labels import by_outcome
from bottomline.data.observed import Observed
from bottomline.data.timing import Timing
from bottomline.decisions.predictions.base import Prediction
from bottomline.deploy.decision_log import (
    EACH,
    EXPLORED,
    PAYOFF,
    PREFERRED,
    PROBABILITY,
    LoggedRun,
    by_code,
)
from bottomline.deploy.logged_ledger import LoggedLedger, bounds_of
from bottomline.deploy.open_rows import ages_and_times
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT
from bottomline.ledger.estimators import PartlySeenPayoffs, TabulatedPayoffs
from bottomline.ledger.ledger import Ledger
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import select_action
from bottomline.report.summary import Figures
from bottomline.tasks.classes.partly_seen import possible_classes

# A measure cannot be estimated if a larger share of it rests on rows that could not have been seen.
MAX_UNSEEN = 0.05


def effect(ledger: LoggedLedger, run: LoggedRun, timing: Timing | None) -> Figures | None:
    """Return what a policy's own decisions gained over each constant action, if any were drawn."""
    if PREFERRED not in (lines := ledger.lines):
        return None
    counts = lines[PREFERRED].notna() & lines["is_settled"] & ~lines["is_training_row"]
    is_partial = lines["state"][counts].isin([HIDDEN, OPEN]).any()
    if is_tabulated := is_partial and _has_every_payoff(lines[counts], run):
        ledger = ledger.where(counts)
    elif (counts & lines["state"].isin([HIDDEN, OPEN]) & lines["payoff"].isna()).any():
        return None  # Only the policy's own expectations would speak for those rows.
    else:
        ledger = ledger.where(counts & (lines["payoff"].notna() | (lines["state"] == SOLD_OUT)))
    if not ledger.clusters.weights.any():
        return None
    preferred = ledger.lines[PREFERRED].to_numpy(np.intp)
    if is_tabulated:
        experiment = _of_outcomes_seen(ledger, run, timing)
    else:
        experiment = ledger.of_every_action(len(run.actions), preferred)

    def over(code: int) -> Figures:
        gain = experiment.compare(preferred, np.full(len(preferred), code))
        found = {"action": run.actions[code], "gain": finite(gain.total)}
        return found | {"gain_interval": bounds_of(gain), "gain_is_clear": gain.is_significant}

    figures = {
        "rows": len(preferred),
        "explored": int(ledger.lines[EXPLORED + "is_random"].sum()),
        "over": [*map(over, range(len(run.actions)))],
    }
    return figures | ({"unproven": int((ledger.lines["chance"] == 0).sum())} if is_partial else {})


def cost(ledger: LoggedLedger, run: LoggedRun) -> Figures | None:
    """Return what it cost to see outcomes that the policy's own actions would have hidden."""
    if PREFERRED not in (lines := ledger.lines) or not (lines["state"] == HIDDEN).any():
        return None
    changed = ledger.where(lines[PREFERRED].notna() & (lines[PREFERRED] != lines["action"]))
    lines, weights = changed.lines, changed.clusters.weights
    preferred, earned = lines[PREFERRED].to_numpy(np.intp), changed.payoffs(changed.taken)
    forgone = select_action(by_code(lines, EACH + "expected."), preferred)
    expected = weights * (forgone - lines["expected_payoff"].to_numpy())
    if len(lines) and _has_every_payoff(lines, run):
        outcomes = np.eye(len(run.labels.classes))[lines["outcome"]]
        if (is_open := (lines["state"] == OPEN).to_numpy()).any():
            outcomes[is_open] = by_outcome(lines["estimate"].to_numpy()[is_open])
        forgone = (select_action(_payoffs(lines, run), preferred) * outcomes).sum(axis=1)
    counts = (lines["state"].isin([KNOWN, OPEN]) & lines["is_settled"]).to_numpy()
    return {
        "rows": len(lines),
        "expected_cost": finite(expected.sum()),
        "reported": int(counts.sum()),
        "estimated": int(lines["payoff"].isna()[counts].sum()),
        "reported_expected_cost": finite(expected[counts].sum()),
        "reported_cost": finite((weights * forgone - earned)[counts].sum()),
    }


def own_actions(lines: pd.DataFrame) -> Codes:
    """Return the policy's own action for each line, whether or not it got a random one."""
    return np.asarray(lines.get(PREFERRED, lines["action"]).fillna(lines["action"]), np.intp)


def estimated_measure(
    ledger: LoggedLedger, run: LoggedRun, timing: Timing | None, constraint: Constraint
) -> Figures:
    """Estimate a measure of the policy's own decisions, some of whose outcomes were not seen."""
    lines, weights = ledger.lines, ledger.clusters.weights
    tables = constraint.tables((len(run.actions), len(run.labels.classes)))[:, own_actions(lines)]
    probability, (shares, information) = _probability(lines, run), _shares(ledger, run, timing)
    above, below = (tables * shares).sum(axis=2) * weights
    is_unseen = np.ptp(tables, axis=2).any(axis=0) & (information == 0)
    if below.sum() <= 0 or below[is_unseen].sum() > MAX_UNSEEN * below.sum():
        return {"share": None, "interval": None, "is_estimate": True}
    share = above.sum() / below.sum()
    excess = tables[0] - share * tables[1]
    variances = (probability * excess**2).sum(axis=1) - (probability * excess).sum(axis=1) ** 2
    variances = np.divide(variances, information, np.zeros(len(lines)), where=information > 0)
    least = np.sqrt(max(weights**2 @ variances, 0))
    bounds = bounds_of(ledger.clusters.interval(above - share * below, least))
    interval = bounds and np.clip(share + np.array(bounds) / below.sum(), 0, 1).tolist()
    return {"share": float(np.clip(share, 0, 1)), "interval": interval, "is_estimate": True}


def _of_outcomes_seen(ledger: LoggedLedger, run: LoggedRun, timing: Timing | None) -> Ledger:
    """Return the ledger of all actions, where an outcome that showed says what each would earn."""
    lines, (shares, information) = ledger.lines, _shares(ledger, run, timing)
    payoffs, taken = _payoffs(lines, run), lines["action"].to_numpy(np.intp)
    table = (payoffs * shares[:, None]).sum(axis=2)
    # The log has only an estimate of a late amount, which the action that was taken corrects.
    logged = select_action(select_action(payoffs, taken), lines["outcome"].to_numpy())
    errors = np.where(lines["state"] == KNOWN, np.nan_to_num(lines["payoff"] - logged), 0)
    propensities = select_action(by_code(lines, EXPLORED + "propensity."), taken)
    table[np.arange(len(lines)), taken] += errors / propensities
    estimate = TabulatedPayoffs(table * ledger.clusters.weights[:, None])
    prediction = Prediction(_probability(lines, run), lines[[]], payoffs)
    estimator = PartlySeenPayoffs([estimate], information, taken)
    return Ledger(estimator, prediction, ledger.clusters, ledger.rows)


def _shares(ledger: LoggedLedger, run: LoggedRun, timing: Timing | None) -> tuple[Floats, Floats]:
    """Return each outcome's doubly robust share of each row, and how much was to be seen of it."""
    lines, weights = ledger.lines, ledger.clusters.weights
    outcomes, chances = lines["outcome"].to_numpy(), lines["chance"].to_numpy()
    is_known, is_open = ((lines["state"] == state).to_numpy() for state in (KNOWN, OPEN))
    ages, times = ages_and_times(lines)
    observed = Observed(
        outcomes, is_known, ~(is_known | is_open), chances, 1.0 * is_known, ages=ages
    )
    possible = possible_classes(_probability(lines, run), observed, timing, weights, times)
    return possible.shares.T, chances * possible.information


def _probability(lines: pd.DataFrame, run: LoggedRun) -> Floats:
    return by_code(lines, PROBABILITY)[:, : len(run.labels.classes)]


def _has_every_payoff(lines: pd.DataFrame, run: LoggedRun) -> bool:
    """Say whether one action's outcome shows what every action would have earned."""
    if run.is_experiment:
        return False
    return (first := f"{EACH}{PAYOFF}0.0") in lines and bool(lines[first].notna().all())


def _payoffs(lines: pd.DataFrame, run: LoggedRun) -> Floats:
    """Return the payoffs by row, action and outcome."""
    shape = len(run.actions), len(run.labels.classes)
    names = [f"{EACH}{PAYOFF}{action}.{outcome}" for action, outcome in np.ndindex(shape)]
    return lines[names].to_numpy().reshape(-1, *shape)
