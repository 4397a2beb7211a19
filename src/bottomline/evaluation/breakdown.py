"""Where the gain comes from: by how many rows are flagged, by segment, and over time."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Name, column, finite, totals_by
from bottomline.evaluation.bins import Bins
from bottomline.evaluation.decisions import Evaluation
from bottomline.objectives.numeric_payoffs import SPEND
from bottomline.policy.rules import ExpectedValueRule, QuantityRule

# The curve is finer up to so many times the share that the policy flags.
CLOSE_UP = 4
POINTS = 60
# The curve of spend starts from these prices, and so many more halve its widest step each.
FIRST_PRICES, SPEND_POINTS, SAME_PRICE = (0.0, 1.0, 16.0, 1e6), 12, 0.01


def gain_curve(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the gain if more or fewer rows were flagged, in the order that the rule would.

    Tied rows go the same way, and the curve passes through the policy's own point. An
    experiment's curve is an estimate, so each point has its 95% interval.
    """
    problem = evaluation.problem
    if not (problem.payoffs and (evaluation.binary or problem.assignment)):
        return None
    ledger, flagged = evaluation.ledger, evaluation.actions != 0
    priority, flag = evaluation.policy.rule.ranking(ledger.problem.objective, ledger.prediction)
    weights = ledger.dataset.weights / ledger.dataset.weights.sum()
    order = np.lexsort((-priority, ~flagged))
    steps = (np.diff(priority[order]) != 0) | np.diff(flagged[order])
    ends = np.concatenate([[0], np.flatnonzero(steps) + 1, [len(order)]])

    def running(values: Floats) -> Floats:
        return np.append(0, values[order].cumsum())[ends]

    passing = ledger.realized[:, 0]
    extra = ledger.payoffs(np.where(flagged, evaluation.actions, flag)) - passing
    start = passing - ledger.payoffs(evaluation.baseline)
    gains = running(extra) + start.sum()
    shares, own = running(weights), int(np.searchsorted(ends, flagged.sum()))
    wanted = np.linspace(0, [1, min(1, CLOSE_UP * shares[own])], POINTS + 1).ravel()
    kept = np.unique([0, own, *np.searchsorted(shares, wanted).clip(max=len(ends) - 1)])
    place = np.argsort(order)
    intervals = [
        ledger.clusters.interval(start + extra * (place < end))[1:]
        for end in (ends[kept] if problem.assignment else ())
    ]
    return {
        "share": shares[kept].tolist(),
        "gain": gains[kept].tolist(),
        "intervals": [*map(list, intervals)]
        if intervals and np.isfinite(intervals).all()
        else None,
        "policy": {"share": float(shares[own]), "gain": float(evaluation.gains.sum())},
    }


def spend_curve(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return the gain at each level of spend, which a shadow price on spend moves.

    Other constraints keep their own prices, and a budget of anything but spend still applies.
    """
    ledger, rule, payoffs = evaluation.ledger, evaluation.policy.rule, evaluation.problem.payoffs
    if not (payoffs and payoffs.spend and isinstance(rule, ExpectedValueRule | QuantityRule)):
        return None

    is_on_spend = any(one.resource == SPEND for one, _ in evaluation.deployment.totals)
    decide = ledger.decide if is_on_spend else evaluation.under

    def point(actions: Codes) -> dict[str, Any]:
        gain = ledger.compare(actions, evaluation.baseline)
        interval = [gain.low + 0.0, gain.high + 0.0] if np.isfinite(gain.high - gain.low) else None
        return {
            "spend": float(ledger.spent(actions).sum()),
            "gain": gain.total,
            "interval": interval,
        }

    points = {price: point(decide(rule.at_spend_price(price))) for price in FIRST_PRICES}
    for _ in range(SPEND_POINTS):
        spans = [pair for pair in pairwise(sorted(points)) if pair[1] > (1 + SAME_PRICE) * pair[0]]
        low, high = max(spans, key=lambda two: points[two[0]]["spend"] - points[two[1]]["spend"])
        if points[low]["spend"] <= points[high]["spend"] or high < SAME_PRICE**2:
            break
        price = math.sqrt(low * high) if low else high / 8
        points[price] = point(decide(rule.at_spend_price(price)))
    distinct = {one["spend"]: one for one in points.values()}
    return {
        "points": [distinct[one] for one in sorted(distinct)],
        "policy": point(evaluation.actions),
    }


def by_bin(evaluation: Evaluation, bins: Bins) -> list[dict[str, Any]]:
    """Return the rows, the money and each action's share, for each bin that has any rows."""
    weights, count = evaluation.dataset.weights, len(bins.names)

    def total(values: Any) -> Floats:
        return totals_by(bins.codes, values, count)

    rows, payoff, gain = total(weights), total(evaluation.payoffs), total(evaluation.gains)
    codes = range(len(evaluation.problem.actions))
    actions = [total(weights * (evaluation.actions == code)) for code in codes]
    positives = total(weights * evaluation.dataset.positive)
    means: dict[str, Any] = {}
    if evaluation.dataset.is_numeric:
        means["mean_outcome"] = evaluation.dataset.outcomes
    if not evaluation.problem.actions:
        means["mean_decision"] = evaluation.actions
    if supply := evaluation.supply:
        means["service_level"] = supply.of(evaluation.actions) >= evaluation.dataset.outcomes
    sums = {key: total(weights * values) for key, values in means.items()}
    return [
        {
            "name": name,
            **{key: float(one[place] / rows[place]) for key, one in sums.items()},
            "rows": float(rows[place]),
            "positive_share": float(positives[place] / rows[place]) if evaluation.binary else None,
            "action_shares": [float(taken[place] / rows[place]) for taken in actions],
            "payoff": finite(payoff[place]),
            "gain": finite(gain[place]),
        }
        for place, name in enumerate(bins.names)
        if rows[place]
    ]


def segments(
    evaluation: Evaluation, frame: pd.DataFrame, names: Iterable[Name]
) -> list[dict[str, Any]]:
    """Break the figures down by each of these columns."""
    bins = {str(name): Bins.of_values(column(frame, name, "`segments`")) for name in names}
    return [{"column": name, "bands": by_bin(evaluation, one)} for name, one in bins.items()]
