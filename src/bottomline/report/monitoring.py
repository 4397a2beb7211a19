"""The monitoring figures as sentences, charts and a page."""

from collections.abc import Iterator
from functools import partial
from operator import add
from typing import Any

from bottomline.errors import listing
from bottomline.objectives.constraints import KINDS
from bottomline.report import monitoring_partial
from bottomline.report.blocks import first_screen, tiles
from bottomline.report.charts import MAX_SERIES, Axis, Chart, Series
from bottomline.report.monitoring_comparisons import VERDICTS as COMPARED
from bottomline.report.monitoring_comparisons import (
    challenger_sentences,
    override_sentences,
    unpriced_sentences,
)
from bottomline.report.numbers import money, number, percent, span
from bottomline.report.page import render
from bottomline.report.sections.curves import calibration_chart
from bottomline.report.summary import Figures, is_loss, policy_name

VERDICTS = {
    "retrain": "It is time to retrain",
    "not_yet": "It is not yet time to retrain",
    "too_few_outcomes": "Too few outcomes are known to say whether to retrain",
    "too_early": "It is too early to say whether to retrain",
    "one_label": "These outcomes cannot show whether to retrain",
}
# Only this number of the latest policies have their gains put into words.
MAX_EFFECTS, MAX_CHALLENGERS = 2, 5
WINDOWS = {"all": "Over all of its decisions", "recent": "In its latest decisions"}


def render_monitoring(summary: Figures) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    state, challengers = summary["retraining"]["state"], summary.get("challengers", [])
    names = summary | {
        "title": f"Bottomline monitoring: {summary['source']}",
        "style": f"monitoring {'proven' if state == 'not_yet' else 'unproven'}",
        "header": first_screen(
            ["Bottomline monitoring", summary["source"]],
            VERDICTS[state],
            _totals(summary),
            [tiles(dict(_key_figures(summary)), "key")],
            [f"{_verdict(summary)}.", *_reasons(summary)],
            _cautions(summary),
        ),
        "details": [
            override_sentences(summary),
            *(challenger_sentences(summary, one) for one in challengers[-MAX_CHALLENGERS:]),
            _effects(summary),
            monitoring_partial.next_table_sentences(summary),
        ],
        "overrides": summary.get("overrides"),
        "challengers": challengers,
        "compared": COMPARED,
        "charts": _charts(summary),
        "cohorts": summary.get("cohorts", []),
        "cohort_charts": monitoring_partial.cohort_charts(summary, _event_name(summary)),
        "in_part": summary["total"].get("partial", {}),
        "outcome_name": partial(_outcome_name, summary),
        "policy_name": partial(policy_name, summary),
        "kinds": KINDS,
        "constraint_name": _constraint_name,
        "constraint_value": _constraint_value,
    }
    return render("monitoring.html", summary["currency"], names)


def monitoring_sentences(summary: Figures) -> list[str]:
    """Say what the decisions earned, what is still unknown, and whether to retrain."""
    verdict = f"{_verdict(summary)}."
    found = [*_totals(summary), *override_sentences(summary), *_effects(summary)]
    for challenger in summary.get("challengers", [])[-MAX_CHALLENGERS:]:
        found += challenger_sentences(summary, challenger)
    found += _cautions(summary)
    return [*found, verdict, *_reasons(summary), *monitoring_partial.next_table_sentences(summary)]


def _verdict(summary: Figures) -> str:
    retraining = summary["retraining"]
    return f"{VERDICTS[retraining['state']]} policy {policy_name(summary, retraining['policy'])}"


def _key_figures(summary: Figures) -> Iterator[tuple[str, str]]:
    total, write = summary["total"], partial(money, currency=summary["currency"])
    in_part = total.get("partial", {})
    if total["payoff"] is not None:
        yield "Realized payoff", write(total["payoff"])
        if total["estimated"]:
            yield "Estimated for the rest", write(total["estimated_payoff"])
            yield "Both together", write(total["payoff"] + total["estimated_payoff"])
        if not in_part.get("unsettled"):
            yield "Expected payoff", write(total["expected_payoff"])
    yield "Outcomes known", number(total["known"])
    for key, name in {"open": "Still open", "sold_out": "Sold out", "hidden": "Hidden"}.items():
        if in_part.get(key):
            yield name, number(in_part[key])
    yield "Still unknown", number(total["unknown"])


def _totals(summary: Figures) -> Iterator[str]:
    total, write = summary["total"], partial(money, currency=summary["currency"])
    known = f"{total['known']:,} decisions with known outcomes"
    if "partial" in total:
        yield from monitoring_partial.money_sentences(summary)
    elif total["payoff"] is None and total.get("unpriced"):
        yield f"There are {known}, and no payoff has been counted."
    elif total["payoff"] is None:
        yield f"There are {known}. The objective has no payoffs, so there is no money to add up."
    else:
        real, expected = write(total["payoff"]), write(total["expected_payoff"])
        if size := total["estimated"]:
            estimate = write(total["estimated_payoff"])
            both = write(total["payoff"] + total["estimated_payoff"])
            yield (
                f"The {known} have earned a total payoff of {real} so far. For {size:,} of them, "
                f"{listing(summary['known_after'])} is still empty, and the policy estimates their "
                f"payoff at {estimate}. Together that is {both}, where {expected} was expected."
            )
        else:
            yield f"The {known} earned a total payoff of {real}, where {expected} was expected."
    yield from unpriced_sentences(summary)
    if bounds := span(total["difference_interval"], write):
        words = "The difference"
        if total.get("partial", {}).get("unsettled"):
            words = "For the times that are fully reported, the difference from what was expected"
        yield f"{words} is {write(total['difference'])}, with a 95% interval from {bounds}."
    unknown, logged = total["unknown"], total["decisions"]
    if unknown:
        yield f"The outcome is still unknown for {unknown:,} of the {logged:,} logged decisions."
    elif "partial" not in total:
        yield "No outcome is still unknown."


def _effects(summary: Figures) -> Iterator[str]:
    """Say what each policy that explored gained over the first action, and over the best."""
    yield from monitoring_partial.unseen_sentences(summary)
    explored = [one for one in summary["policies"] if one.get("effect")]
    for policy in explored[-MAX_EFFECTS:]:
        found, write = policy["effect"], partial(money, currency=summary["currency"])
        yield (
            f"Of {found['rows']:,} decisions by policy {policy_name(summary, policy['policy'])}, "
            f"{found['explored']:,} were random. Those show what its other decisions gained."
        )
        best = min(found["over"], key=lambda one: one["gain"])
        for one in [found["over"][0], *[best] * (best is not found["over"][0])]:
            result = "The gain over" if one["gain_is_clear"] else "There is no proven gain over"
            result = "There is a clear loss against" if is_loss(one) else result
            words = f"{result} always choosing '{one['action']}'"
            words += " is " if one["gain_is_clear"] else ": the difference is "
            bounds = span(one["gain_interval"], write)
            interval = bounds and f", with a 95% interval from {bounds}"
            yield f"{words}{write(one['gain'])}{interval}."
        if size := found.get("unproven"):
            yield f"That claims nothing for {size:,} rows whose outcomes had no chance to show."
        if policy["limits"] and best is not found["over"][0]:
            yield f"The policy's limits may rule out always choosing '{best['action']}'."
    if (size := summary["experiment_rows"]) and "partial" not in summary["total"]:
        yield f"The experiment's table has {size:,} rows to train on, from these outcomes alone."


def _cautions(summary: Figures) -> Iterator[str]:
    left_out, total = summary["left_out"], summary["total"]
    yield from monitoring_partial.cautions(summary)
    if size := left_out["outcomes_without_decision"]:
        yield f"Outcomes that belong to no logged decision are left out: {size:,}."
    if size := left_out["repeated_decisions"]:
        yield f"Each row counts once, so decisions that repeat another are left out: {size:,}."
    if sources := _sources(summary, "runs_with_one_label"):
        yield (
            f"The outcomes for {listing(sources, 3)} all have one label, so the other rows' seem "
            "to be missing. That distorts the difference, and the advice leaves them out."
        )
    if sources := _sources(summary, "runs_with_overdue_outcomes"):
        yield (
            f"The history for {listing(sources, 3)} lacked outcomes that were due, which may have "
            "cost money. Run monitoring before each scoring run or, if outcomes do come later, "
            "retrain with a longer `split.gap`."
        )
    if size := total["training_rows"]:
        yield (
            f"Of the decisions with outcomes, {size:,} are on a policy's own training rows. What "
            "it earns on them proves no gain, and has no part in the advice on retraining."
        )
    if total["payoff"] is not None and any(
        one["known"] and one["payoff"] is None and "unpriced" not in one
        for one in summary["policies"]
    ):
        yield "The money leaves out the decisions of any policy whose objective has no payoffs."


def _sources(summary: Figures, key: str) -> list[str]:
    return [one["source"] for one in summary["runs"] if one["run"] in summary["retraining"][key]]


def _reasons(summary: Figures) -> Iterator[str]:
    retraining = summary["retraining"]
    if retraining["live"] not in (None, retraining["policy"]):
        live = policy_name(summary, retraining["live"])
        yield f"The live policy is now {live}, which has no decisions here yet."
    for one in retraining["findings"]:
        yield f"{WINDOWS[one['window']]}, {_finding(summary, one)}."
        if one["kind"] == "drift" and not retraining["has_times"]:
            yield (
                "If those columns only follow the season, as the weather does, name the rows' "
                "date in `data.time`. The next policy will then allow for that."
            )


def _finding(summary: Figures, one: Figures) -> str:
    def against(written: Any) -> str:
        return f"{written(one['observed'])}, where {written(one['expected'])} was expected"

    match one["kind"]:
        case "payoff":
            return f"it earned {against(lambda value: money(value, summary['currency']))}"
        case "loss":
            loss = money(-one["gain"], summary["currency"])
            return f"it earned {loss} less than always choosing '{one['action']}'"
        case "rate":
            rate = f"the rate of {_outcome_name(summary, one['outcome'])} was {against(percent)}"
            return rate + " at these rows' ages" * ("so_far" in one)
        case "sold_out":
            return f"the share of the rows that sold out was {against(percent)}"
        case "log_loss":
            return f"its predictions had a log loss of {against(number)}"
        case "mean":
            is_estimate = summary["total"].get("partial", {}).get("sold_out")
            what = "estimated mean demand" if is_estimate else f"mean of {summary['target']}"
            return f"the {what} was {against(number)}"
        case "coverage":
            return f"the share of the outcomes inside their intervals was {against(percent)}"
        case "drift":
            return f"these columns have drifted: {listing(one['columns'])}"
    value = _constraint_value(one, one["share"])
    return f"it missed the constraint of {_constraint_name(one)}, with {value}"


def _outcome_name(summary: Figures, outcome: Any) -> str:
    return str(summary["outcome_names"].get(str(outcome), f"{summary['target']} = {outcome}"))


def _event_name(summary: Figures) -> str:
    rates = (one for policy in summary["policies"] for one in policy["outcomes"] if "so_far" in one)
    return next((_outcome_name(summary, one["outcome"]) for one in rates), "")


def _constraint_value(constraint: Figures, value: float | None) -> str:
    if value is None and constraint.get("is_estimate"):
        return "not measurable"
    return percent(value, 2) if KINDS[constraint["kind"]].is_share else number(value)


def _constraint_name(constraint: Figures) -> str:
    measure = KINDS[constraint["kind"]]
    side = "at most" if measure.is_cap else "at least"
    if not measure.is_share:
        return f"a {measure.words} of {side} {number(constraint['bound'])}"
    bound = f"{side} {100 * constraint['bound']:g}%"
    rows = "flagged rows" if constraint["of"] is None else f"'{constraint['of']}'"
    if measure.words == "share":
        return f"{bound} {rows}"
    return f"a {measure.words} of {bound} for {rows}"


def _charts(summary: Figures) -> dict[str, Chart]:
    charts, x = {}, Axis("Period", names=summary["period_names"])
    priced = [one for one in summary["periods"] if one["difference"] is not None]
    priced = [one for one in priced if not one.get("partial", {}).get("unsettled")]
    if len(periods := sorted({one["period"] for one in priced})) > 1:
        real, estimated, expected = (
            [sum(one[key] for one in priced if one["period"] == period) for period in periods]
            for key in ("payoff", "estimated_payoff", "expected_payoff")
        )
        series = [Series("Realized", periods, real, "joined")]
        if any(estimated):
            both = [*map(add, real, estimated)]
            series.append(Series("Realized and estimated", periods, both, "joined"))
        series.append(Series("Expected", periods, expected, "guide"))
        y = Axis("Payoff of the decisions with outcomes", "money", [0])
        charts["money"] = Chart("Realized and expected payoff in each period", x, y, series)
    curves = [
        (f"{_outcome_name(summary, one['outcome'])}, by policy {name}", one)
        for policy in summary["policies"]
        for name in [policy_name(summary, policy["policy"])]
        for one in policy["calibration"]
    ]
    if curves:
        charts["calibration"] = calibration_chart(curves[-MAX_SERIES:])
    return charts
