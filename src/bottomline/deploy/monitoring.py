"""What logged decisions earned against what was expected, by period and by policy.

An interval says how much of a difference could be luck, if the policy's probabilities were right.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats, finite
from bottomline.data.labels import decode, index_of
from bottomline.deploy.decision_log import (
    BIN,
    EXPLORED,
    NUMERIC,
    PAYOFF,
    PROBABILITY,
    LoggedRun,
    by_outcome_code,
)
from bottomline.deploy.experiments import live_effect
from bottomline.deploy.outcomes import Joined
from bottomline.deploy.registry import RUN_NAME
from bottomline.deploy.retraining import advice
from bottomline.evaluation.bins import MAX_PERIODS, Bins
from bottomline.evaluation.curves import MAX_OUTCOMES, calibration_curve
from bottomline.evaluation.totals import Figures
from bottomline.features.drift import Drift
from bottomline.objectives.numeric_payoffs import QUANTITY, SPEND
from bottomline.objectives.payoffs import select_action
from bottomline.policy.intervals import Clusters
from bottomline.tasks.calibration import NEAREST_TO_CERTAIN

FORMAT_VERSION = 1


def monitor(joined: Joined, live: str | None) -> tuple[pd.DataFrame, Figures]:
    """Return the ledger of the decisions that have outcomes, and the figures of all decisions.

    The advice is about the ``live`` policy or, if that has decided nothing yet, the latest one.
    """
    runs = {one.run.name: one.run for one in joined.runs}
    lines = pd.concat([_scored(*one) for one in joined.runs]).reset_index(names="position")
    periods = _periods(lines, runs)
    lines["period"] = periods.codes
    drifts = _drifts(lines, runs)
    by_policy = dict(iter(lines.groupby("policy", sort=False)))
    run_of = {run.record["policy"]: run for run in runs.values()}

    def figures(policy: str, some: pd.DataFrame) -> Figures:
        drift = sum((drifts[policy, one] for one in some["period"].unique()), Drift({}))
        return {"policy": policy, **_figures(some, run_of[policy]), "drift": drift.figures()}

    def with_effect(policy: str, some: pd.DataFrame) -> Figures:
        effect = live_effect(some[~some["is_training_row"]], run_of[policy], _clusters)
        return figures(policy, some) | {"effect": effect}

    policies = [
        with_effect(name, own) | {"calibration": _calibration(own, run_of[name])}
        for name, own in by_policy.items()
    ]
    in_use = [run for run in runs.values() if run.record["is_live"]] or [*runs.values()]
    name = live if live and live in by_policy else in_use[-1].record["policy"]
    judged = by_policy[name][~by_policy[name]["is_training_row"]]
    summary = {"format_version": FORMAT_VERSION, "total": _counts(lines) | _money(lines)}
    summary |= {
        "left_out": joined.counts,
        "known_after": sorted(
            {one["name"] for run in runs.values() for one in run.record["known_after"]}
        ),
        "period_names": periods.names,
        "policies": policies,
        "periods": [
            {"period": int(period)} | figures(policy, own)
            for (period, policy), own in lines.groupby(["period", "policy"])
        ],
        "runs": [_run_figures(runs[run], own) for run, own in lines.groupby("run")],
        "retraining": {"policy": name, "live": live}
        | advice(judged, lambda some: with_effect(name, some), runs),
    }
    shown = ["run", "policy", "period", "id", "decision", "weight", "outcome_label"]
    ledger = lines.loc[
        lines["outcome"] >= 0, [*shown, "expected_payoff", "payoff", "estimated_payoff"]
    ]
    ledger["period"] = np.array(periods.names)[ledger["period"]]
    return ledger.rename(columns={"outcome_label": "outcome"}).reset_index(drop=True), summary


def _scored(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    """Add each decision's weighted money, and the spread that its probabilities gave that money."""
    probability, payoffs = (by_outcome_code(lines, prefix) for prefix in (PROBABILITY, PAYOFF))
    deviations = payoffs - lines["expected_payoff"].to_numpy()[:, None]
    variance = (probability * deviations**2).sum(axis=1)
    if run.labels.classes:
        labels = decode(lines["outcome"].to_numpy(), run.labels.outcomes).astype(object)
    else:
        labels, variance = lines["value"], lines.get(NUMERIC + "payoff_variance", variance)
    return lines.assign(
        run=run.name,
        policy=run.record["policy"],
        outcome_label=labels,
        expected_payoff=lines["expected_payoff"] * lines["weight"],
        payoff=lines["payoff"] * lines["weight"],
        estimated_payoff=lines["estimated_payoff"] * lines["weight"],
        variance=variance * lines["weight"] ** 2,
        is_training_row=lines["matches_training"] & run.record["has_training_rows"],
    )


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
    names = [f"{run.record['source']} ({name[:10]})" for name, run in runs.items()]
    return Bins(pd.Index(runs).get_indexer(lines["run"]), names)


def _drifts(lines: pd.DataFrame, runs: dict[str, LoggedRun]) -> dict[tuple[str, int], Drift]:
    """Tally the features by policy and period, with one run's in memory at a time."""
    drifts: dict[tuple[str, int], Drift] = {}
    for name, own in lines.groupby("run"):
        run = runs[name]
        bins = run.lines(BIN)
        for period, some in own.groupby("period"):
            drift = drifts.setdefault((run.record["policy"], period), Drift(run.profile))
            at = some["position"].to_numpy()
            places = {one: bins[BIN + one].to_numpy()[at] for one in drift.columns}
            drift.add(places, some["weight"].to_numpy())
    return drifts


def _figures(lines: pd.DataFrame, run: LoggedRun) -> Figures:
    """Return the figures of some of one policy's decisions."""
    known, labels, actions = lines[lines["outcome"] >= 0], run.labels, run.record["actions"]
    probability = by_outcome_code(known, PROBABILITY)[:, : len(labels.classes) or 1]
    outcomes = known["outcome"].to_numpy()
    only_flags = len(actions) == 2 and (*actions,) == labels.outcomes
    only_flags &= not run.record.get("is_experiment")
    shares = run.record["shares"] or [None] * len(actions)
    losses = -np.log(probability.clip(NEAREST_TO_CERTAIN))
    expected = (probability * losses).sum(axis=1)
    spread = (probability * losses**2).sum(axis=1) - expected**2
    return {
        **_counts(lines),
        **_money(lines),
        "calibration_rows": run.record["calibration_rows"],
        "log_loss": _mean(known, select_action(losses, outcomes), expected, spread, (0, np.inf))
        if labels.classes
        else None,
        "numeric": None if labels.classes else _of_numbers(known),
        "outcomes": [
            {"outcome": labels.outcomes[code]}
            | _mean(known, outcomes == code, chance, chance * (1 - chance))
            for code in _shown_outcomes(run)
            for chance in [probability[:, code]]
        ],
        "actions": [
            {"action": name, "unknown": int((taken & (lines["outcome"] < 0)).sum())}
            | {"flags": bool(code) if only_flags else None, "training_share": shares[code]}
            | _share(lines, taken)
            for code, name in enumerate(actions)
            for taken in [lines["action"].to_numpy() == code]
        ],
        "mean_decision": None
        if actions
        else _share(lines, lines[NUMERIC + QUANTITY].to_numpy())["share"],
        "limits": [*_constraints(lines, run)],
    }


def _of_numbers(known: pd.DataFrame) -> Figures:
    """Return how numeric outcomes lay against their forecasts and their intervals."""
    values = known["value"].to_numpy()
    forecast, variance, lower, upper, coverage = (
        known[NUMERIC + name].to_numpy()
        for name in ("forecast", "variance", "lower", "upper", "coverage")
    )
    inside = (lower <= values) & (values <= upper)
    return {
        "mean": _mean(known, values, forecast, variance, (-np.inf, np.inf)),
        "coverage": _mean(known, inside, coverage, coverage * (1 - coverage)),
    }


def _counts(lines: pd.DataFrame) -> Figures:
    known = lines["outcome"] >= 0
    counts = {"decisions": len(lines), "known": int(known.sum()), "unknown": int((~known).sum())}
    return counts | {"training_rows": int((known & lines["is_training_row"]).sum())}


def _money(lines: pd.DataFrame) -> Figures:
    """Return what the decisions with outcomes earned, and what those same ones were to earn.

    Only losses wait for an amount, so leaving them out would flatter the difference. It counts them
    at the policy's estimate.
    """
    earned = lines["payoff"].fillna(lines["estimated_payoff"])
    priced = lines[earned.notna()]
    differences = (earned - lines["expected_payoff"]).dropna().to_numpy()
    sums = {name: priced[name].sum() for name in ("payoff", "estimated_payoff", "expected_payoff")}
    sums["difference"] = differences.sum()
    return {key: float(one) + 0.0 if len(priced) else None for key, one in sums.items()} | {
        "difference_interval": _interval(priced, differences, priced["variance"].sum()),
        "estimated": int(priced["estimated_payoff"].count()),
    }


def _mean(
    lines: pd.DataFrame, observed: Any, expected: Floats, variances: Floats, within: Any = (0, 1)
) -> Figures:
    """Return a mean, what was expected of it, and its interval."""
    weights = lines["weight"].to_numpy()
    if not (total := weights.sum()):
        return dict.fromkeys(["observed", "expected", "interval"])
    bounds = _interval(lines, weights * (observed - expected), weights**2 @ variances)
    centre = float(weights @ expected / total)
    return {
        "observed": float(weights @ observed / total),
        "expected": centre,
        "interval": bounds and np.clip(centre + np.array(bounds) / total, *within).tolist(),
    }


def _share(lines: pd.DataFrame, marked: Any, most: float = 1.0) -> Figures:
    share = _mean(lines, marked, np.zeros(len(lines)), np.zeros(len(lines)), (0, most))
    return {"share": share["observed"], "interval": share["interval"]}


def _constraints(lines: pd.DataFrame, run: LoggedRun) -> Iterator[Figures]:
    """Measure each cap on all decisions, and any other constraint on those with outcomes.

    Random actions come on top of the constraints, so those rows do not count.
    """
    if EXPLORED + "is_random" in lines:
        lines = lines[lines[EXPLORED + "is_random"] != 1]
    shape = len(run.record["actions"]), len(run.labels.classes) or 1
    for constraint in run.constraints:
        some = lines if constraint.is_cap else lines[lines["outcome"] >= 0]
        named = {"kind": constraint.kind, "of": constraint.of, "bound": constraint.bound}
        if constraint.kind.startswith("max_mean_"):
            yield named | _share(some, some[NUMERIC + constraint.resource].to_numpy(), np.inf)
            continue
        above, below = constraint.tables(shape)[:, some["action"], some["outcome"]] > 0
        yield named | _share(some[below], above[below])


def _interval(lines: pd.DataFrame, values: Floats, variance: float) -> list[float] | None:
    """Return a total's 95% interval. The rows of a group, or of one id, are one observation."""
    if not lines["weight"].any():
        return None
    _, low, high = _clusters(lines).interval(values, np.sqrt(max(variance, 0)))
    return [low + 0.0, high + 0.0] if finite(high - low) is not None else None


def _clusters(lines: pd.DataFrame) -> Clusters:
    groups = None
    for name in ("group", "id"):
        if groups is None and lines[name].notna().all() and 1 < lines[name].nunique() < len(lines):
            groups = lines[name].factorize()[0]
    return Clusters(lines["weight"].to_numpy(), groups)


def _calibration(lines: pd.DataFrame, run: LoggedRun) -> list[Figures]:
    known = lines[(lines["outcome"] >= 0) & (lines["weight"] > 0)]
    outcomes, weights = known["outcome"].to_numpy(), known["weight"].to_numpy()
    return [
        {"outcome": run.labels.outcomes[code]}
        | calibration_curve(known[f"{PROBABILITY}{code}"].to_numpy(), outcomes == code, weights)
        for code in (_shown_outcomes(run) if len(known) else [])
    ]


def _run_figures(run: LoggedRun, lines: pd.DataFrame) -> Figures:
    """Return a scoring run's own figures, with the use of its budget."""
    actions, budget = run.record["actions"], run.record["budget"]
    used = []
    if budget is not None:
        for name, most in (budget if isinstance(budget, dict) else {None: budget}).items():
            if actions and (name != SPEND or name in actions):
                code = 1 if name is None else index_of(name, actions)
                of, total = actions[code], int((lines["action"] == code).sum())
            else:
                of, total = name or QUANTITY, lines[NUMERIC + (name or QUANTITY)].sum().item()
            used.append({"action": of, "budget": most, "used": total})
    named = {"run": run.name, "source": run.record["source"], "policy": run.record["policy"]}
    return named | _counts(lines) | _money(lines) | {"budgets": used}


def _shown_outcomes(run: LoggedRun) -> list[int]:
    count = len(run.labels.classes)
    return [1] if count == 2 else [*range(min(count, MAX_OUTCOMES))]
