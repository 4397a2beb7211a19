"""What the gain would be if more or fewer rows were flagged, or if more or less were spent."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
from markupsafe import Markup

from bottomline.data.frames import Codes, Floats
from bottomline.decisions.rules import ExpectedValueRule, QuantityRule
from bottomline.objectives.constraints import limits_spend
from bottomline.report.blocks import Block, Charts, code, note
from bottomline.report.charts import DEEPEST, Axis, Chart, Series, band
from bottomline.report.deployment import BY_RULE
from bottomline.report.evaluation import Evaluation
from bottomline.report.section import Section
from bottomline.report.summary import Figures, interval_of
from bottomline.report.view import SummaryView

# The curve is finer up to CLOSE_UP times the share that the policy flags.
CLOSE_UP, POINTS = 4, 60
# The curve of spend starts from FIRST_PRICES, and SPEND_POINTS more halve its widest step each.
FIRST_PRICES, SPEND_POINTS, SAME_PRICE = (0.0, 1.0, 16.0, 1e6), 12, 0.01


def _gain_curve(evaluation: Evaluation) -> Figures | None:
    """Return the gain if more or fewer rows were flagged, in the order that the rule would.

    Tied rows go the same way, and the curve passes through the policy's own point. Where
    the curve is an estimate, as in an experiment, each point has its 95% interval.
    """
    problem = evaluation.problem
    if not (problem.payoffs and (len(problem.labels.classes) == 2 or problem.assignment)):
        return None
    ledger, flagged = evaluation.ledger, evaluation.actions != 0
    priority, flag = evaluation.policy.rule.ranking(ledger.problem.objective, ledger.prediction)
    weights = ledger.dataset.weights / ledger.dataset.weights.sum()
    order = np.lexsort((-priority, ~flagged))
    steps = (np.diff(priority[order]) != 0) | np.diff(flagged[order])
    ends = np.concatenate([[0], np.flatnonzero(steps) + 1, [len(order)]])

    def running(values: Floats) -> Floats:
        return np.append(0, values[order].cumsum())[ends]

    passing, flag = ledger.payoffs(ledger.always(0)), ledger.prediction.within_rules(flag)
    extra = ledger.payoffs(np.where(flagged, evaluation.actions, flag)) - passing
    start = passing - ledger.payoffs(evaluation.baseline)
    gains = running(extra) + start.sum()
    shares, own = running(weights), int(np.searchsorted(ends, flagged.sum()))
    wanted = np.linspace(0, [1, min(1, CLOSE_UP * shares[own])], POINTS + 1).ravel()
    kept = np.unique([0, own, *np.searchsorted(shares, wanted).clip(max=len(ends) - 1)])
    place = np.argsort(order)
    intervals = [
        interval_of(*ledger.clusters.interval(start + extra * (place < end))[1:])
        for end in (ends[kept] if problem.assignment or ledger.evidence else ())
    ]
    return {
        "share": shares[kept].tolist(),
        "gain": gains[kept].tolist(),
        "intervals": intervals if intervals and all(intervals) else None,
        "policy": {"share": float(shares[own]), "gain": float(evaluation.gains.sum())},
    }


def _spend_curve(evaluation: Evaluation) -> Figures | None:
    """Return the gain at each level of spend, which a shadow price on spend moves.

    Other constraints keep their own prices, and a budget of anything but spend still applies.
    """
    ledger, rule, payoffs = evaluation.ledger, evaluation.policy.rule, evaluation.problem.payoffs
    if not (payoffs and payoffs.spend and isinstance(rule, ExpectedValueRule | QuantityRule)):
        return None

    is_on_spend = (budget := evaluation.deployment.read) and limits_spend(budget.totals)
    decide = partial(evaluation.under, deployment=BY_RULE if is_on_spend else None)

    def point(actions: Codes) -> Figures:
        gain = ledger.compare(actions, evaluation.baseline)
        spend, interval = float(ledger.spent(actions).sum()), interval_of(gain.low, gain.high)
        return {"spend": spend, "gain": gain.total, "interval": interval}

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


def _render_gain(summary: SummaryView) -> Iterator[Block]:
    """Show the range around the policy's point, as a huge loss elsewhere would flatten it."""
    curve = summary.test["gain_curve"]
    own, shares, gains = curve["policy"], curve["share"], curve["gain"]
    place, reach = shares.index(own["share"]), CLOSE_UP * own["share"] or 1
    floor = min(own["gain"], 0) - DEEPEST * max(abs(own["gain"]), *gains)
    beyond = [at for at, gain in enumerate(gains) if gain < floor or shares[at] > reach]
    start = max((at + 1 for at in beyond if at < place - 1), default=0)
    end = min((at for at in beyond if at > place + 1), default=None)
    drawn = [
        Series("Gain at each share of rows", shares[start:end], gains[start:end]),
        Series("This policy", [own["share"]], [own["gain"]], "mark"),
        *band(shares[start:end], (curve.get("intervals") or [])[start:end]),
    ]
    title = f"Gain as more rows {summary.terms.acted_on}, most valuable first"
    x = Axis(summary.terms.share_acted_on, "share", [0])
    yield Charts({"gain": Chart(title, x, summary.gain_axis, drawn)})
    other = ", or violates the constraints" if summary.test["limits"] else ""
    yield note(
        "The chart shows the range around the policy's own point, which was fixed before the test "
        f"rows were seen. A higher point elsewhere is partly luck{other}."
    )


def _render_spend(summary: SummaryView) -> Iterator[Block]:
    points, own = (summary.test["spend_curve"][key] for key in ("points", "policy"))
    if len(points) < 2:
        return
    spends, gains, intervals = (
        [one[key] for one in points] for key in ("spend", "gain", "interval")
    )
    drawn = [
        Series("Gain at each level of spend", spends, gains),
        Series("This policy", [own["spend"]], [own["gain"]], "mark"),
        *band(spends, intervals),
    ]
    title = "Gain as more is spent, best return first"
    x = Axis("Total spend on the test rows", "money", [0])
    yield Charts({"spend": Chart(title, x, summary.gain_axis, drawn)})
    by_action = zip(summary.objective["spend"] or (), summary.policy["actions"], strict=False)
    formulas = Markup(", ").join(code(one) + f" for '{action}'" for one, action in by_action)
    yield note(
        f"The policy expects to spend {summary.money(own['spend'])} on these rows. The other "
        "points are what it would do under a tighter or looser limit on spend, up to where it "
        "expects no return from more.",
        formulas and Markup("The spend is {}.").format(formulas),
    )


SECTIONS = (
    Section("gain_curve", _gain_curve, _render_gain),
    Section("spend_curve", _spend_curve, _render_spend),
)
