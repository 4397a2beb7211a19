"""What logged decisions earned against what was expected, by period and by policy.

An interval says how much of a difference could be luck, if the policy's probabilities were right.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import TEXT, Floats, finite
from bottomline.data.labels import index_of
from bottomline.data.timing import Timing
from bottomline.deploy.challengers import challengers
from bottomline.deploy.decision_log import (
    BIN,
    EXPLORED,
    NUMERIC,
    PROBABILITY,
    SPENT,
    LoggedRun,
    by_code,
)
from bottomline.deploy.estimates import timings_of, with_estimates
from bottomline.deploy.exploring import cost, effect, estimated_measure, own_actions
from bottomline.deploy.logged_ledger import LoggedLedger, bounds_of
from bottomline.deploy.open_rows import curves
from bottomline.deploy.outcomes import Joined, JoinedRun
from bottomline.deploy.overrides import (
    are_unpriced,
    as_decided,
    override_figures,
    override_gains,
)
from bottomline.deploy.registry import RUN_NAME
from bottomline.deploy.reported import MAX_UNREPORTED
from bottomline.deploy.retraining import advice
from bottomline.deploy.sold_out import chance_of_selling_out, reach_supply
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT, UNKNOWN
from bottomline.features.drift import Drift
from bottomline.objectives.payoffs import QUANTITY, SPEND, select_action
from bottomline.policy.deciding import DECIDED_BY
from bottomline.report.bins import MAX_PERIODS, Bins
from bottomline.report.sections.curves import MAX_OUTCOMES, calibration_curve
from bottomline.report.summary import Figures
from bottomline.tasks.classes.calibrator import NEAREST_TO_CERTAIN

FORMAT_VERSION = 1


def monitor(joined: Joined, live: str | None) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger of the decisions that have outcomes, and the figures of all decisions.

    The advice is about the ``live`` policy or, if that has decided nothing yet, the latest one.
    """
    runs, own_objective = {one.run.name: one.run for one in joined.runs}, joined.own_objective
    lines = _stacked(joined.runs)
    periods = _periods(lines, runs)
    lines = decided = with_estimates(lines.assign(period=periods.codes), runs, own_objective)
    if has_overrides := lines["is_overridden"].any():
        decided = _stacked((run, as_decided(run, own, own_objective)) for run, own in joined.runs)
        decided = with_estimates(decided.assign(period=periods.codes), runs, own_objective)
        lines["variance"] = lines["variance"].fillna(decided["variance"])
        lines["expected_payoff"] = decided["expected_payoff"]
    timings = timings_of(runs)
    ledger, drifts = LoggedLedger.of(lines), _drifts(lines, runs)
    by_policy, run_of = ledger.by(lines["policy"]), {run.policy: run for run in runs.values()}

    def of_policy(own: LoggedLedger) -> LoggedLedger:
        """Return the same rows as they would be without overrides, to judge the policy by."""
        return LoggedLedger.of(decided.loc[own.lines.index]) if has_overrides else own

    def figures(policy: str, own: LoggedLedger) -> Figures:
        drift = sum((drifts[policy, one] for one in own.lines["period"].unique()), Drift({}))
        found = _figures(own, of_policy(own), run := run_of[policy], timings.get(run.name))
        return {"policy": policy, **found, "drift": drift.figures()}

    def with_effect(policy: str, own: LoggedLedger) -> Figures:
        run, drawn = run_of[policy], of_policy(own)
        if run.is_experiment and has_overrides:  # By intention to treat.
            drawn = LoggedLedger.of(lines.loc[own.lines.index].assign(action=drawn.lines["action"]))
        found = figures(policy, own) | {"effect": effect(drawn, run, timings.get(run.name))}
        return found | _where_present(exploring=cost(drawn, run))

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
            with_effect(name, own)
            | {"calibration": _calibration(of_policy(own).seen, run_of[name])}
            for name, own in by_policy.items()
        ],
        "periods": sorted(by_period, key=itemgetter("period", "policy")),
        "runs": [_run_figures(own, runs[name]) for name, own in ledger.by(lines["run"]).items()],
        "retraining": {"policy": judged, "live": live}
        | advice(of_policy(by_policy[judged]), partial(with_effect, judged), runs),
    }
    cohorts = _cohorts(of_policy(ledger), runs, periods)
    summary |= _where_present(found=joined.found, cohorts=cohorts)
    if has_overrides or joined.challengers:
        lines, compared = _comparisons(joined, lines)
        summary |= compared
    return _table(lines, periods), summary


def _comparisons(joined: Joined, lines: pd.DataFrame) -> tuple[pd.DataFrame, Figures]:
    """Return the lines with any overrides' gains, and the figures of those and of challengers."""
    estimates = lines.set_index("position").groupby("run")[["estimate", "is_early"]]
    runs = [JoinedRun(run, own.join(estimates.get_group(run.name))) for run, own in joined.runs]
    objective = joined.own_objective
    figures = _where_present(challengers=[*challengers(joined.challengers, runs, objective)])
    parts = [override_gains(run, own, objective) for run, own in runs if own["is_overridden"].any()]
    if parts:
        gains = pd.concat(parts).set_axis(lines.index[lines["is_overridden"]])
        figures["overrides"] = override_figures(gains) | {"lost": int(lines["is_lost"].sum())}
        ruled = lines.reindex(columns=[DECIDED_BY])[DECIDED_BY][lines["is_overridden"]]
        figures["overrides"]["rules"] = ruled.value_counts().to_dict()
        measured = gains["gain"].where(gains["is_measured"])
        lines = lines.assign(override_gain=measured, estimated_override_gain=gains["estimate"])
    return lines, figures


def _where_present(**figures: Any) -> Figures:
    """Return the figures that apply. Where all outcomes are complete, none does."""
    return {key: one for key, one in figures.items() if one}


def _stacked(runs: Iterable[tuple[LoggedRun, pd.DataFrame]]) -> pd.DataFrame:
    return pd.concat([_with_run(*one) for one in runs]).reset_index(names="position")


def _with_run(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    return lines.assign(
        run=run.name,
        policy=run.policy,
        label=run.labels.decode(lines["value"].to_numpy()),
        is_training_row=lines["matches_training"] & run.record["has_training_rows"],
    )


def _table(lines: pd.DataFrame, periods: Bins) -> pd.DataFrame:
    """Return a line for each decision that is counted, from which the money can be added up."""
    has_outcome, gains = lines["outcome"] >= 0, [*lines.filter(regex="^(estimated_)?override_gain")]
    lines = lines[has_outcome | (lines["is_settled"] & (lines["state"] != UNKNOWN))]
    table = lines[["run", "policy", "period", "id", "decision", "weight"]]
    table = table.assign(period=np.array(periods.names)[lines["period"]], outcome=lines["label"])
    if gains:
        table.insert(5, "action_taken", lines["decision"])
        table["decision"] = lines["decided"]
    if (lines["state"] != KNOWN).any():
        table["outcome"] = lines["label"].astype(object).where(has_outcome)
        table["state"] = lines["state"].astype(TEXT)
    money = lines[["expected_payoff", "payoff", "estimated_payoff", *gains]]
    money = money.mul(lines["weight"], axis=0)
    return table.join(money).reset_index(drop=True)


def _periods(lines: pd.DataFrame, runs: dict[str, LoggedRun]) -> Bins:
    """Go by the rows' own times if nearly all have one, and otherwise by when they were scored."""
    times = lines["time"]
    if times.notna().mean() > 0.9 and _are_dated(runs):
        return Bins.of_times(pd.to_datetime(times, unit="s"))
    if times.notna().all():
        return Bins.of_times(times)
    started = pd.to_datetime(lines["run"], format=RUN_NAME)
    if len(runs) > MAX_PERIODS:
        return Bins.of_times(started)
    names = [f"{run.source} ({name[:10]})" for name, run in runs.items()]
    return Bins(pd.Index(runs).get_indexer(lines["run"]), names)


def _are_dated(runs: dict[str, LoggedRun]) -> bool:
    return {(run.record["time"] or {}).get("kind") for run in runs.values()} <= {"date", None}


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
    priced = ledger.where(~np.isnan(ledger.payoffs(ledger.taken)))
    earned, is_estimate = priced.payoffs(priced.taken), priced.lines["payoff"].isna().to_numpy()
    difference = priced.settled.over_expected(priced.settled.taken)
    money = {
        "payoff": earned[~is_estimate].sum(),
        "estimated_payoff": earned[is_estimate].sum(),
        "expected_payoff": priced.expected(priced.taken).sum(),
        "difference": difference.total if len(priced.settled.lines) else np.nan,
    }
    counts = lines["state"].value_counts()
    in_part = {state: int(counts[state]) for state in (HIDDEN, OPEN, SOLD_OUT)}
    in_part["too_young"] = int((lines["is_young"] & (lines["state"] == UNKNOWN)).sum())
    in_part["unsettled"] = int(
        (lines["state"].isin([KNOWN, OPEN, SOLD_OUT]) & ~lines["is_settled"]).sum()
    )
    return {
        "decisions": len(lines),
        "known": len(known.lines),
        "unknown": int(counts[UNKNOWN]),
        "training_rows": int(known.lines["is_training_row"].sum()),
        **{key: finite(total) if len(earned) else None for key, total in money.items()},
        "difference_interval": bounds_of(difference),
        "estimated": int(is_estimate.sum()),
        **({"partial": in_part} if any(in_part.values()) else {}),
        **_where_present(
            overridden=int(lines["is_overridden"].sum()), unpriced=int(are_unpriced(lines).sum())
        ),
    }


def _figures(
    real: LoggedLedger, ledger: LoggedLedger, run: LoggedRun, timing: Timing | None
) -> Figures:
    """Return the ``real`` money of some of one policy's rows, and the figures of its decisions."""
    of_outcomes = _of_classes if run.labels.classes else _of_numbers
    quantity = {} if run.actions else _share(ledger, ledger.lines[NUMERIC + QUANTITY])
    return {
        **_totals(real),
        "calibration_rows": run.record["calibration_rows"],
        **of_outcomes(ledger.seen, run),
        "actions": [*_actions(ledger, run)],
        "mean_decision": quantity.get("share"),
        "limits": [*_constraints(ledger, run, timing)],
    }


def _of_classes(known: LoggedLedger, run: LoggedRun) -> Figures:
    """Return the log loss and the outcomes' rates, against what the probabilities implied."""
    if known.has(OPEN):
        rate = {"outcome": run.labels.outcomes[1], "so_far": True} | _events_so_far(known)
        return {"log_loss": None, "numeric": None, "outcomes": [rate]}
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


def _events_so_far(seen: LoggedLedger) -> Figures:
    """Return the share of the rows that have had the event, against that expected at their ages."""
    lines = seen.lines
    expected = lines["expected_events"].fillna(lines[PROBABILITY + "1"]).to_numpy()
    return _rate(seen, lines["outcome"].to_numpy() == 1, expected)


def _cohorts(ledger: LoggedLedger, runs: dict[str, LoggedRun], periods: Bins) -> list[Figures]:
    """Compare each month's rows with what was expected at their age, if any row is still open."""
    if not (seen := ledger.seen).has(OPEN):
        return []
    names = pd.Series(periods.names)[seen.lines["period"]]
    if seen.lines["time"].notna().all() and _are_dated(runs):
        names = pd.to_datetime(seen.lines["time"], unit="s").dt.strftime("%Y-%m")
    by_name = sorted(seen.by(names).items(), key=lambda one: one[1].lines["period"].mean())
    return [
        {"name": name, "rows": len(own.lines), "open": int((own.lines["state"] == OPEN).sum())}
        | _events_so_far(own)
        | {"curve": curves(own.lines, timings_of(runs))}
        for name, own in by_name
    ]


def _of_numbers(known: LoggedLedger, run: LoggedRun) -> Figures:
    """Return how numeric outcomes lay against their forecasts and their intervals."""
    values = known.lines["estimate"].to_numpy()
    forecast, variance, lower, upper, coverage = (
        known.lines[NUMERIC + name].to_numpy()
        for name in ("forecast", "variance", "lower", "upper", "coverage")
    )
    margin = known.margin("estimate_margin")
    numeric = {
        "mean": _mean(known, values, forecast, variance, (-np.inf, np.inf), margin),
        "coverage": _rate(known, (lower <= values) & (values <= upper), coverage),
    }
    if known.has(SOLD_OUT):  # Nobody saw whether their demand was inside the interval.
        numeric |= {"coverage": dict.fromkeys(numeric["coverage"]), "sold_out": _sold_out(known)}
    return {"log_loss": None, "numeric": numeric, "outcomes": []}


def _sold_out(seen: LoggedLedger) -> Figures:
    """Return the share of the rows that sold out, and the share that the orders implied."""
    lines = seen.lines
    is_sold_out, chances = (lines["state"] == SOLD_OUT).to_numpy(), chance_of_selling_out(lines)
    by_orders = reach_supply(lines, lines["value"].to_numpy())[is_sold_out].mean()
    if by_orders < 1 - MAX_UNREPORTED or np.isnan(chances).any():  # Something else capped them.
        return {"observed": _share(seen, is_sold_out)["share"], "expected": None, "interval": None}
    return _rate(seen, is_sold_out, chances.clip(0, 1))


def _actions(ledger: LoggedLedger, run: LoggedRun) -> Iterator[Figures]:
    lines, shares = ledger.lines, run.record["shares"]
    only_flags = len(run.actions) == 2 and (*run.actions,) == run.labels.outcomes
    only_flags &= not run.is_experiment
    for code, name in enumerate(run.actions):
        taken = lines["action"] == code
        yield {
            "action": name,
            "unknown": int((taken & (lines["state"] == UNKNOWN) & ~lines["is_lost"]).sum()),
            "flags": bool(code) if only_flags else None,
            "training_share": shares[code] if shares else None,
            **_share(ledger, taken),
        }


def _constraints(ledger: LoggedLedger, run: LoggedRun, timing: Timing | None) -> Iterator[Figures]:
    """Measure each constraint on all decisions or, if it reads outcomes, on those that have one.

    Random actions come on top of the constraints, so those rows do not count.
    """
    settled = ledger.settled
    if run.constraints and ledger.has(HIDDEN):  # Only some actions' rows are drawn then.
        ledger = ledger.of(ledger.lines.assign(action=own_actions(ledger.lines)))
    elif run.constraints and EXPLORED + "is_random" in ledger.lines:
        ledger = ledger.where(ledger.lines[EXPLORED + "is_random"] != 1)
    shape = len(run.actions), len(run.labels.classes) or 1
    for constraint in run.constraints:
        some = ledger.seen if constraint.measure.reads_outcome else ledger
        named = {"kind": constraint.kind, "of": constraint.of, "bound": constraint.bound}
        if constraint.measure.reads_outcome and settled.has(HIDDEN, OPEN):
            yield named | estimated_measure(settled, run, timing, constraint)
            continue
        if constraint.resource:
            yield named | _share(some, some.lines[NUMERIC + constraint.resource], np.inf)
            continue
        above, below = constraint.tables(shape)[:, some.lines["action"], some.lines["outcome"]] > 0
        yield named | _share(some.where(below), above[below])


def _mean(
    ledger: LoggedLedger,
    observed: Any,
    expected: Floats,
    variances: Floats,
    within: Any,
    margin: float = 0.0,
) -> Figures:
    """Return a mean, what was expected of it, and its interval, kept ``within`` a range.

    The ``margin`` is how far the estimates among the observations may be off in all.
    """
    weights = ledger.clusters.weights
    if not (total := weights.sum()):
        return dict.fromkeys(["observed", "expected", "interval"])
    least = np.sqrt(max(float(weights**2 @ variances), 0))
    bounds = bounds_of(ledger.clusters.interval(weights * (observed - expected), least))
    bounds = bounds and [bounds[0] - margin, bounds[1] + margin]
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


def _calibration(seen: LoggedLedger, run: LoggedRun) -> list[Figures]:
    if seen.has(OPEN):  # The rows that have closed are no fair sample.
        return []
    known = seen.lines[seen.lines["weight"] > 0]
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
            of, used = name, finite(lines[NUMERIC + name].sum(skipna=False))
        else:
            of, used = run.actions[code], int((lines["action"] == code).sum())
        more = {"per": run.record["per"]} if run.record.get("per") else {}
        if name == SPEND and NUMERIC + SPENT in lines and lines[NUMERIC + SPENT].notna().all():
            more["expected"], used = used, float(lines[NUMERIC + SPENT].sum())
        yield {"action": of, "budget": most, "used": used} | more


def _shown_outcomes(run: LoggedRun) -> list[int]:
    count = len(run.labels.classes)
    return [1] if count == 2 else [*range(min(count, MAX_OUTCOMES))]
