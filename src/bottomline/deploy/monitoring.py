"""What logged decisions earned against what was expected, by period and by policy.

An interval says how much of a difference could be luck, if the policy's probabilities were right.
"""

from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, finite
from bottomline.data.labels import index_of
from bottomline.deploy.decision_log import BIN, EXPLORED, NUMERIC, PROBABILITY, LoggedRun, by_code
from bottomline.deploy.logged_ledger import LoggedLedger
from bottomline.deploy.outcomes import Joined
from bottomline.deploy.registry import RUN_NAME
from bottomline.deploy.retraining import advice
from bottomline.features.drift import Drift
from bottomline.ledger.intervals import Interval
from bottomline.ledger.ledger import PairedDifference
from bottomline.objectives.payoffs import QUANTITY, select_action
from bottomline.report.bins import MAX_PERIODS, Bins
from bottomline.report.sections.curves import MAX_OUTCOMES, calibration_curve
from bottomline.report.summary import Figures
from bottomline.tasks.classes.calibrator import NEAREST_TO_CERTAIN

FORMAT_VERSION = 1


def monitor(joined: Joined, live: str | None) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger of the decisions that have outcomes, and the figures of all decisions.

    The advice is about the ``live`` policy or, if that has decided nothing yet, the latest one.
    """
    runs = {one.run.name: one.run for one in joined.runs}
    lines = pd.concat([_with_run(*one) for one in joined.runs]).reset_index(names="position")
    periods = _periods(lines, runs)
    lines["period"] = periods.codes
    ledger, drifts = LoggedLedger.of(lines), _drifts(lines, runs)
    by_policy, run_of = ledger.by(lines["policy"]), {run.policy: run for run in runs.values()}

    def figures(policy: str, own: LoggedLedger) -> Figures:
        drift = sum((drifts[policy, one] for one in own.lines["period"].unique()), Drift({}))
        return {"policy": policy, **_figures(own, run_of[policy]), "drift": drift.figures()}

    def with_effect(policy: str, own: LoggedLedger) -> Figures:
        return figures(policy, own) | {"effect": _effect(own, run_of[policy])}

    by_period = [
        {"period": int(period)} | figures(policy, some)
        for policy, own in by_policy.items()
        for period, some in own.by(own.lines["period"]).items()
    ]
    in_use = [run for run in runs.values() if run.record["is_live"]] or [*runs.values()]
    judged = live if live and live in by_policy else in_use[-1].policy
    summary = {
        "format_version": FORMAT_VERSION,
        "total": _totals(ledger),
        "left_out": joined.counts,
        "known_after": sorted(
            {one["name"] for run in runs.values() for one in run.record["known_after"]}
        ),
        "period_names": periods.names,
        "policies": [
            with_effect(name, own) | {"calibration": _calibration(own.known.lines, run_of[name])}
            for name, own in by_policy.items()
        ],
        "periods": sorted(by_period, key=itemgetter("period", "policy")),
        "runs": [_run_figures(own, runs[name]) for name, own in ledger.by(lines["run"]).items()],
        "retraining": {"policy": judged, "live": live}
        | advice(by_policy[judged], partial(with_effect, judged), runs),
    }
    return _table(ledger.known.lines, periods), summary


def _with_run(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    return lines.assign(
        run=run.name,
        policy=run.policy,
        label=run.labels.decode(lines["value"].to_numpy()),
        is_training_row=lines["matches_training"] & run.record["has_training_rows"],
    )


def _table(known: pd.DataFrame, periods: Bins) -> pd.DataFrame:
    """Return a line for each decision with an outcome, from which the money can be added up."""
    table = known[["run", "policy", "period", "id", "decision", "weight"]]
    table = table.assign(period=np.array(periods.names)[known["period"]], outcome=known["label"])
    money = known[["expected_payoff", "payoff", "estimated_payoff"]].mul(known["weight"], axis=0)
    return table.join(money).reset_index(drop=True)


def _periods(lines: pd.DataFrame, runs: dict[str, LoggedRun]) -> Bins:
    """Go by the rows' own times if nearly all have one, and otherwise by when they were scored."""
    times, kinds = lines["time"], {(run.record["time"] or {}).get("kind") for run in runs.values()}
    if times.notna().mean() > 0.9 and kinds <= {"date", None}:
        return Bins.of_times(pd.to_datetime(times, unit="s"))
    if times.notna().all():
        return Bins.of_times(times)
    started = pd.to_datetime(lines["run"], format=RUN_NAME)
    if len(runs) > MAX_PERIODS:
        return Bins.of_times(started)
    names = [f"{run.source} ({name[:10]})" for name, run in runs.items()]
    return Bins(pd.Index(runs).get_indexer(lines["run"]), names)


def _drifts(lines: pd.DataFrame, runs: dict[str, LoggedRun]) -> dict[tuple[str, int], Drift]:
    """Tally the features by policy and period, with one run's in memory at a time."""
    drifts: dict[tuple[str, int], Drift] = {}
    for name, own in lines.groupby("run"):
        run = runs[name]
        bins = run.lines(BIN)
        for period, some in own.groupby("period"):
            drift = drifts.setdefault((run.policy, period), Drift(run.profile))
            at = some["position"].to_numpy()
            places = {one: bins[BIN + one].to_numpy()[at] for one in drift.columns}
            drift.add(places, some["weight"].to_numpy())
    return drifts


def _totals(ledger: LoggedLedger) -> Figures:
    """Count decisions, and add up what those with outcomes earned and were expected to earn."""
    lines, known = ledger.lines, ledger.known
    priced = known.where(~np.isnan(known.payoffs(known.taken)))
    earned, is_estimate = priced.payoffs(priced.taken), priced.lines["payoff"].isna().to_numpy()
    difference = priced.over_expected(priced.taken)
    money = {
        "payoff": earned[~is_estimate].sum(),
        "estimated_payoff": earned[is_estimate].sum(),
        "expected_payoff": priced.expected(priced.taken).sum(),
        "difference": difference.total,
    }
    return {
        "decisions": len(lines),
        "known": len(known.lines),
        "unknown": len(lines) - len(known.lines),
        "training_rows": int(known.lines["is_training_row"].sum()),
        **{key: finite(total) if len(earned) else None for key, total in money.items()},
        "difference_interval": _bounds(difference),
        "estimated": int(is_estimate.sum()),
    }


def _figures(ledger: LoggedLedger, run: LoggedRun) -> Figures:
    """Return the figures of some of one policy's decisions."""
    of_outcomes = _of_classes if run.labels.classes else _of_numbers
    quantity = {} if run.actions else _share(ledger, ledger.lines[NUMERIC + QUANTITY])
    return {
        **_totals(ledger),
        "calibration_rows": run.record["calibration_rows"],
        **of_outcomes(ledger.known, run),
        "actions": [*_actions(ledger, run)],
        "mean_decision": quantity.get("share"),
        "limits": [*_constraints(ledger, run)],
    }


def _of_classes(known: LoggedLedger, run: LoggedRun) -> Figures:
    """Return the log loss and the outcomes' rates, against what the probabilities implied."""
    probability = by_code(known.lines, PROBABILITY)[:, : len(run.labels.classes)]
    outcomes = known.lines["outcome"].to_numpy()
    losses = -np.log(probability.clip(NEAREST_TO_CERTAIN))
    expected = (probability * losses).sum(axis=1)
    variance = (probability * losses**2).sum(axis=1) - expected**2
    rates = [
        {"outcome": run.labels.outcomes[code]}
        | _rate(known, outcomes == code, probability[:, code])
        for code in _shown_outcomes(run)
    ]
    log_loss = _mean(known, select_action(losses, outcomes), expected, variance, (0, np.inf))
    return {"log_loss": log_loss, "numeric": None, "outcomes": rates}


def _of_numbers(known: LoggedLedger, run: LoggedRun) -> Figures:
    """Return how numeric outcomes lay against their forecasts and their intervals."""
    values = known.lines["value"].to_numpy()
    forecast, variance, lower, upper, coverage = (
        known.lines[NUMERIC + name].to_numpy()
        for name in ("forecast", "variance", "lower", "upper", "coverage")
    )
    numeric = {
        "mean": _mean(known, values, forecast, variance, (-np.inf, np.inf)),
        "coverage": _rate(known, (lower <= values) & (values <= upper), coverage),
    }
    return {"log_loss": None, "numeric": numeric, "outcomes": []}


def _actions(ledger: LoggedLedger, run: LoggedRun) -> Iterator[Figures]:
    lines, shares = ledger.lines, run.record["shares"]
    only_flags = len(run.actions) == 2 and (*run.actions,) == run.labels.outcomes
    only_flags &= not run.record.get("is_experiment")
    for code, name in enumerate(run.actions):
        taken = lines["action"] == code
        yield {
            "action": name,
            "unknown": int((taken & (lines["outcome"] < 0)).sum()),
            "flags": bool(code) if only_flags else None,
            "training_share": shares[code] if shares else None,
            **_share(ledger, taken),
        }


def _constraints(ledger: LoggedLedger, run: LoggedRun) -> Iterator[Figures]:
    """Measure each constraint on all decisions or, if it reads outcomes, on those that have one.

    Random actions come on top of the constraints, so those rows do not count.
    """
    if run.constraints and EXPLORED + "is_random" in ledger.lines:
        ledger = ledger.where(ledger.lines[EXPLORED + "is_random"] != 1)
    shape = len(run.actions), len(run.labels.classes) or 1
    for constraint in run.constraints:
        some = ledger.known if constraint.measure.reads_outcome else ledger
        named = {"kind": constraint.kind, "of": constraint.of, "bound": constraint.bound}
        if constraint.resource:
            yield named | _share(some, some.lines[NUMERIC + constraint.resource], np.inf)
            continue
        above, below = constraint.tables(shape)[:, some.lines["action"], some.lines["outcome"]] > 0
        yield named | _share(some.where(below), above[below])


def _effect(ledger: LoggedLedger, run: LoggedRun) -> Figures | None:
    """Return what a policy's own decisions gained over each constant action, if any were drawn."""
    lines = ledger.lines
    if EXPLORED + "preferred" not in lines:
        return None
    explored = lines[EXPLORED + "preferred"].notna()
    ledger = ledger.where(explored & lines["payoff"].notna() & ~lines["is_training_row"])
    if not ledger.clusters.weights.any():
        return None
    preferred = ledger.lines[EXPLORED + "preferred"].to_numpy(np.intp)
    experiment = ledger.of_every_action(len(run.actions), preferred)

    def over(code: int) -> Figures:
        gain = experiment.compare(preferred, np.full(len(preferred), code))
        found = {"action": run.actions[code], "gain": finite(gain.total)}
        return found | {"gain_interval": _bounds(gain), "gain_is_clear": gain.is_significant}

    drawn = int(ledger.lines[EXPLORED + "is_random"].sum())
    return {
        "rows": len(preferred),
        "explored": drawn,
        "over": [*map(over, range(len(run.actions)))],
    }


def _mean(
    ledger: LoggedLedger, observed: Any, expected: Floats, variances: Floats, within: Any
) -> Figures:
    """Return a mean, what was expected of it, and its interval, kept ``within`` a range."""
    weights = ledger.clusters.weights
    if not (total := weights.sum()):
        return dict.fromkeys(["observed", "expected", "interval"])
    least = np.sqrt(max(float(weights**2 @ variances), 0))
    bounds = _bounds(ledger.clusters.interval(weights * (observed - expected), least))
    centre = float(weights @ expected / total)
    return {
        "observed": float(weights @ observed / total),
        "expected": centre,
        "interval": bounds and np.clip(centre + np.array(bounds) / total, *within).tolist(),
    }


def _rate(ledger: LoggedLedger, happened: Any, chances: Floats) -> Figures:
    return _mean(ledger, happened, chances, chances * (1 - chances), (0, 1))


def _share(ledger: LoggedLedger, values: Any, most: float = 1.0) -> Figures:
    zeros = np.zeros(len(values))
    share = _mean(ledger, np.asarray(values), zeros, zeros, (0, most))
    return {"share": share["observed"], "interval": share["interval"]}


def _bounds(interval: Interval | PairedDifference) -> list[float] | None:
    low, high = finite(interval.low), finite(interval.high)
    return None if low is None or high is None else [low, high]


def _calibration(known: pd.DataFrame, run: LoggedRun) -> list[Figures]:
    known = known[known["weight"] > 0]
    outcomes, weights = known["outcome"].to_numpy(), known["weight"].to_numpy()
    return [
        {"outcome": run.labels.outcomes[code]}
        | calibration_curve(known[f"{PROBABILITY}{code}"].to_numpy(), outcomes == code, weights)
        for code in (_shown_outcomes(run) if len(known) else [])
    ]


def _run_figures(ledger: LoggedLedger, run: LoggedRun) -> Figures:
    named = {"run": run.name, "source": run.source, "policy": run.policy}
    return named | _totals(ledger) | {"budgets": [*_budgets(ledger.lines, run)]}


def _budgets(lines: pd.DataFrame, run: LoggedRun) -> Iterator[Figures]:
    """Yield the use of each of a run's budgets. One number is for the quantity or the flags."""
    if not isinstance(budgets := run.record["budget"], dict):
        budgets = {} if budgets is None else {(run.actions[1:] or [QUANTITY])[0]: budgets}
    for name, most in budgets.items():
        if (code := index_of(name, run.actions)) is None:
            of, used = name, lines[NUMERIC + name].sum().item()
        else:
            of, used = run.actions[code], int((lines["action"] == code).sum())
        yield {"action": of, "budget": most, "used": used}


def _shown_outcomes(run: LoggedRun) -> list[int]:
    count = len(run.labels.classes)
    return [1] if count == 2 else [*range(min(count, MAX_OUTCOMES))]
