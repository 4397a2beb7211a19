"""Whether it is time to retrain a policy, going by its monitoring figures."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import pandas as pd

from bottomline.deploy.decision_log import EXPLORED, PAYOFF, PROBABILITY, LoggedRun, by_code
from bottomline.deploy.logged_ledger import LoggedLedger
from bottomline.deploy.states import HIDDEN, OPEN
from bottomline.objectives.constraints import KINDS
from bottomline.objectives.payoffs import select_action
from bottomline.report.summary import Figures

# Several figures are checked at once, so each must be STRICTNESS times as far out as its interval.
STRICTNESS = 1.4
# It must also be off by this share of what was expected.
TOLERANCES = {"payoff": 0.1, "log_loss": 0.1, "rate": 0.2, "constraint": 0.1}
TOLERANCES |= {"mean": 0.1, "coverage": 0.1, "sold_out": 0.2}
# The latest periods that hold this share of a policy's rows are also judged alone.
RECENT = 0.25
MIN_OUTCOMES, MIN_OF_OTHER_LABELS = 100, 10


def advice(
    ledger: LoggedLedger, figures: Callable[[LoggedLedger], Figures], runs: Mapping[str, LoggedRun]
) -> Figures:
    """Assess all of one policy's decisions, and the latest. ``figures`` sums some of them up.

    What a policy earns on its own training rows proves nothing, so they are left out.
    """
    ledger = ledger.where(~ledger.lines["is_training_row"])
    lines, state = ledger.lines, "not_yet"
    closed = ledger.known.lines[lambda own: ~own["run"].isin(lines["run"][lines["state"] == OPEN])]
    one_sided = [name for name, own in closed.groupby("run") if _lacks_labels(own)]
    judged = ledger.where(lines["is_settled"] & ~lines["run"].isin(one_sided))
    findings: dict[tuple[object, ...], Figures] = {}

    def add(window: str, found: Iterator[Figures]) -> None:
        for one in found:
            key = one["kind"], one.get("outcome"), one.get("of")
            findings.setdefault(key, {"window": window} | one)

    if _evidence(judged) < MIN_OUTCOMES:
        is_early = len(ledger.known.lines) >= MIN_OUTCOMES or ledger.has(OPEN)
        state = "one_label" if one_sided else "too_early" if is_early else "too_few_outcomes"
    else:
        add("all", _of_outcomes(figures(judged), judged))
        if _evidence(recent := _recent(judged, judged.seen)) >= MIN_OUTCOMES:
            add("recent", _of_outcomes(figures(recent), recent))
    recent = _recent(ledger, ledger)
    overdue = [name for name in ledger.lines["run"].unique() if runs[name].incomplete]
    if len(recent.lines) >= MIN_OUTCOMES:
        incomplete = {one for name in recent.lines["run"].unique() for one in runs[name].incomplete}
        add("recent", _of_decisions(figures(recent), incomplete))
    return {
        "state": "retrain" if findings else state,
        "findings": [*findings.values()],
        "has_times": bool(ledger.lines["time"].notna().any()),
        "runs_with_one_label": one_sided,
        "runs_with_overdue_outcomes": overdue,
    }


def _evidence(ledger: LoggedLedger) -> float:
    """Return the number of outcomes, of which an open row is only a part."""
    return float(ledger.lines["evidence"].sum())


def _of_outcomes(figures: Figures, ledger: LoggedLedger) -> Iterator[Figures]:
    """Yield each way in which a ledger's outcomes were not as expected.

    People may overrule just the rows that would turn out one way. So a finding must hold whatever
    the outcomes were that their overrides hid.
    """
    seen, lost = ledger.seen.lines, ledger.lines[ledger.lines["is_lost"]]
    widening, lost_share = (
        _widening(len(seen), figures),
        lost["weight"].sum() / (seen["weight"].sum() or 1),
    )
    if figures["numeric"]:  # Selecting n rows moves a total by sqrt(n) standard errors at most.
        widening += math.sqrt(len(lost)) / 2
    side = partial(_side, widening)
    expected = figures["expected_payoff"]
    real = None if expected is None else expected + figures["difference"]
    bounds = [expected + one for one in figures["difference_interval"] or []]
    if bounds and len(lost):
        best = lost.filter(regex=f"^{PAYOFF}").max(axis=1)
        bounds[1] += (lost["weight"] * (best - lost["expected_payoff"])).sum()
    if side("payoff", real, bounds, expected) < 0:
        yield {"kind": "payoff", "observed": real, "expected": expected}
    # Where people stop the random rows that would go badly, the others flatter that action.
    is_filtered = (
        ledger.has(HIDDEN) and EXPLORED + "is_random" in lost and lost[EXPLORED + "is_random"].any()
    )
    effect = None if is_filtered else figures["effect"]
    if effect and not _rules_out(control := effect["over"][0], figures):
        gain, (_, high) = control["gain"], control["gain_interval"] or (0, math.inf)
        if gain + STRICTNESS * (high - gain) < 0:
            yield {"kind": "loss"} | control
    if numeric := figures["numeric"]:
        if side("mean", **numeric["mean"]):
            yield {"kind": "mean"} | numeric["mean"]
        if side("coverage", **numeric["coverage"]) < 0:
            yield {"kind": "coverage"} | numeric["coverage"]
        if "sold_out" in numeric and side("sold_out", **numeric["sold_out"]):
            yield {"kind": "sold_out"} | numeric["sold_out"]
    elif figures["log_loss"] and side("log_loss", **figures["log_loss"]) > 0:
        yield {"kind": "log_loss"} | figures["log_loss"]
    for one in figures["outcomes"]:
        if not (interval := one["interval"]):
            continue
        low = interval[0] - lost_share * one["observed"]
        high = interval[1] + lost_share * (1 - one["observed"])
        if side("rate", one["observed"], [low, high], one["expected"]):
            yield {"kind": "rate"} | one
    yield from _missed(figures, side, reads_outcome=True)


def _of_decisions(figures: Figures, incomplete: Collection[str]) -> Iterator[Figures]:
    """Yield the findings that need no outcomes. Retraining cannot fill an incomplete feature."""
    side = partial(_side, _widening(figures["decisions"], figures))
    yield from _missed(figures, side, reads_outcome=False)
    moved = [one["column"] for one in figures["drift"] if one["drifted"]]
    if drifted := [name for name in moved if name not in incomplete]:
        yield {"kind": "drift", "columns": drifted}


def _missed(
    figures: Figures, side: Callable[..., int], *, reads_outcome: bool
) -> Iterator[Figures]:
    """Yield the constraints that are clearly missed, of those that read outcomes or the others."""
    for one in figures["limits"]:
        measure = KINDS[one["kind"]]
        found = side("constraint", one["share"], one["interval"], one["bound"])
        if measure.reads_outcome == reads_outcome and found == (1 if measure.is_cap else -1):
            yield one


def _rules_out(constant: Figures, figures: Figures) -> bool:
    """Say whether a constraint may forbid giving the first action to every row."""
    return any(
        not KINDS[one["kind"]].is_cap or one["of"] == constant["action"]
        for one in figures["limits"]
    )


def _widening(rows: int, figures: Figures) -> float:
    """Return the factor for an interval. What was expected was estimated from a sample too."""
    return STRICTNESS * math.sqrt(1 + rows / (figures["calibration_rows"] or math.inf))


def _side(
    widening: float, kind: str, observed: Any, interval: list[float] | None, expected: float
) -> int:
    """Return 1 or -1 if a figure is clearly, and by enough, above or below what was expected."""
    if not interval or abs(observed - expected) <= TOLERANCES[kind] * abs(expected):
        return 0
    low, high = (observed + widening * (bound - observed) for bound in interval)
    return int(expected < low) - int(expected > high)


def _lacks_labels(known: pd.DataFrame) -> bool:
    """Say whether only one label was reported, as in a file that lists only chargebacks."""
    own = select_action(by_code(known, PROBABILITY), known["outcome"].to_numpy())
    return known["outcome"].nunique() == 1 and bool((1 - own).sum() >= MIN_OF_OTHER_LABELS)


def _recent(ledger: LoggedLedger, counted: LoggedLedger) -> LoggedLedger:
    start = counted.lines["period"].quantile(1 - RECENT, interpolation="lower")
    return ledger.where(ledger.lines["period"] >= start)
