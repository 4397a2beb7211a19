"""A backtest's page: the money over time, each period, and how often to retrain."""

from collections.abc import Iterator
from itertools import accumulate, islice
from operator import itemgetter, sub
from typing import Any

from markupsafe import Markup

from bottomline.report import first_screen as shared
from bottomline.report.blocks import (
    Block,
    Charts,
    Column,
    facts,
    first_screen,
    heading,
    note,
    paragraph,
    stacked,
    table,
)
from bottomline.report.charts import Axis, Chart, Series, band
from bottomline.report.numbers import capitalized, count, rows, span
from bottomline.report.section import Section
from bottomline.report.sections import budget, checks, constraints, decisions, headline, unseen
from bottomline.report.summary import Figures, headline_gain, is_loss
from bottomline.report.view import SummaryView

# A schedule is often enough if it gives up less than this share of the gain.
NEGLIGIBLE = 0.05
SCHEDULES = {"every_1": "retraining in every period", "never": "never retraining"}
SCHEDULES["unchecked"] = "retraining in every period, without the promotion check"


def top(summary: SummaryView) -> list[Block]:
    """Return the first screen."""
    about = shared.about_the_rows(summary, "Bottomline backtest")
    lead = [*_results(summary), *islice(unseen.sentences(summary), 1)]
    verdict, advice, cautions = headline.verdict(summary), _advice(summary), _cautions(summary)
    return first_screen(about, verdict, lead, shared.figures(summary), advice, cautions)


def sentences(summary: SummaryView) -> list[str]:
    """Return the same in words."""
    estimated = islice(unseen.sentences(summary), 1)
    return [*_results(summary), *estimated, *_advice(summary), *_cautions(summary)]


def _counted(summary: SummaryView) -> list[Figures]:
    return [one for one in summary["backtest"]["periods"] if one["payoff"] is not None]


def _results(summary: SummaryView) -> Iterator[str]:
    test, periods = summary.test, _counted(summary)
    other = summary.money(test["payoff"] - test["gain_over_yardstick"])
    yield (
        f"On the {rows(test['rows'])} of {_periods(len(periods))} from {periods[0]['start']}, the "
        f"payoff would have been {summary.money(test['payoff'])}, compared with {other} for "
        f"{summary.baseline()}."
    )
    yield headline.gain_sentence(summary, headline_gain(test), summary.baseline())
    if len(periods) > 1:
        worst, ahead = min(periods, key=itemgetter("gain")), sum(p["gain"] > 0 for p in periods)
        result = "a loss" if worst["gain"] < 0 else "a gain"
        yield (
            f"It was ahead in {_periods(ahead)}. The worst period began at {worst['start']}, with "
            f"{result} of {summary.money(abs(worst['gain']))}."
        )


def _advice(summary: SummaryView) -> Iterator[str]:
    """Name the least frequent schedule that, like all the more frequent, gives up little."""
    lines = {one["schedule"]: one for one in summary["backtest"]["schedules"]}
    if not (gain := headline_gain(summary.test))["gain_is_clear"]:
        yield f"Do not rely on a gain over {summary.baseline_kind} yet."
    if not (never := lines.get("never")):
        yield "To learn how often to retrain, run the backtest with more than one period."
        return
    schedules = [one for name, one in lines.items() if name != "unchecked"]
    are_costly = [one["gain"] < -NEGLIGIBLE * abs(gain["gain"]) for one in schedules]
    enough = schedules[[*are_costly, True].index(True) - 1]
    if enough is never:
        yield "Retraining added little in these periods, so retrain when monitoring says so."
    elif enough is schedules[0]:
        yield "Retrain in every period."
    else:
        yield f"Retrain at least once in {enough['schedule'].removeprefix('every_')} periods."
    if (more := -never["gain"]) and (bounds := never["gain_interval"]):
        yield (
            f"The gain of retraining in every period over never retraining is {summary.money(more)}"
            f", with a 95% interval from {span([-bounds[1], -bounds[0]], summary.money)}."
        )
        if more > 0 and not is_loss(never):
            yield "That gain is not proven."


def _cautions(summary: SummaryView) -> Iterator[str]:
    first, *later = summary["backtest"]["periods"]
    if first["refusals"]:
        yield (
            "The first candidate failed the promotion check, and was used all the same, as there "
            f"was no other. The check said: {' '.join(first['refusals'])}"
        )
    if (refused := sum(bool(one["refusals"]) for one in later)) > len(later) / 2:
        yield f"The promotion check refused {refused} of the {len(later)} later candidates."
    test = summary.test
    if (bounds := test["over_expected_interval"]) and bounds[1] < 0:
        less = summary.money(-test["over_expected"])
        yield f"The policies earned clearly less than they expected, by {less}."
    yield from shared.broken_constraints(summary)
    yield from (one.found for one in checks.short_period(summary))
    for more in (decisions.cautions, constraints.cautions, budget.cautions):
        yield from more(summary)
    yield from checks.without_money(summary)


def _periods(size: int) -> str:
    return f"{size} period{'s' * (size != 1)}"


def _render_money(summary: SummaryView) -> Iterator[Block]:
    periods = _counted(summary)
    x, places = (
        Axis("Start of the period", names=[p["start"] for p in periods]),
        range(len(periods)),
    )

    def line(name: str, key: str, style: Any = "joined") -> Series:
        return Series(name, places, [one[key] for one in periods], style)

    def summed(one: Series) -> Series:
        return one._replace(y=[*accumulate(one.y)])

    ours = summed(line("The policies", "payoff"))
    others = [
        summed(line(capitalized(summary.baseline()), "payoff_baseline")),
        summed(line(capitalized(summary.baseline("no_model")), "payoff_no_model")),
    ]
    ahead = [
        Series(f"Over {summary.baseline(key)}", places, [*map(sub, ours.y, one.y)], "joined")
        for key, one in zip((None, "no_model"), others, strict=True)
    ]
    gains = [line("Gain", "gain"), *band(places, [one["gain_interval"] for one in periods])]
    expected = [line("Realized", "payoff"), line("Expected", "expected_payoff", "guide")]
    if summary.test.get("unseen"):
        expected[0] = expected[0]._replace(name="Realized or estimated")
    payoff, gain = Axis("Payoff", "money", [0]), Axis("Gain", "money", [0])
    charts = {
        "cumulative_payoff": Chart("Cumulative payoff", x, payoff, [*others, ours]),
        "cumulative_gain": Chart("Cumulative gain", x, gain, ahead),
        "gain_by_period": Chart("Gain in each period", x, summary.gain_axis, gains),
        "expected_by_period": Chart("Expected and realized payoff", x, payoff, expected),
    }
    if len(periods) > 1:
        yield Charts(dict(islice(charts.items(), 2)), side_by_side=True)
        yield Charts(dict(islice(charts.items(), 2, None)), side_by_side=True)
    test = summary.test
    bounds = span(test["over_expected_interval"], summary.money)
    yield paragraph(
        f"The policies expected a payoff of {summary.money(test['expected_payoff'])}, and earned "
        f"{summary.money(test['payoff'])}.",
        bounds and f"The difference has a 95% interval from {bounds}.",
        *headline.model_gain(summary),
    )
    worst = min(periods, key=itemgetter("gain")) if len(periods) > 1 else None
    yield heading("Each period")
    yield table(
        [one | {"chosen": one is worst} for one in summary["backtest"]["periods"]],
        Column("Start", lambda one: stacked(one["start"], one["chosen"] and "The worst period")),
        Column("Rows", "rows", count, "minor"),
        Column("Policy", "policy", style="minor"),
        Column("Expected", "expected_payoff", summary.money, "minor"),
        Column("Payoff", "payoff", summary.money),
        Column("Gain, with its 95% interval", lambda one: _gain(summary, one)),
    )
    young = summary.data["too_young"]
    yield note(
        "A policy has the number of the period for which it was trained.",
        young and f"No sum includes the {rows(young)} whose outcomes are younger than the gap.",
        *budget.sentences(summary),
    )


def _gain(summary: SummaryView, line: Figures) -> Markup:
    bounds = line.get("gain_interval")
    return stacked(
        summary.money(line.get("gain")), bounds != [0, 0] and span(bounds, summary.money)
    )


def _render_retraining(summary: SummaryView) -> Iterator[Block]:
    def name(line: Figures) -> str:
        every = f"retraining once in {line['schedule'].removeprefix('every_')} periods"
        return capitalized(SCHEDULES.get(line["schedule"], every))

    periods, schedules = summary["backtest"]["periods"], summary["backtest"]["schedules"]
    yield paragraph(*_advice(summary))
    yield table(
        [one | {"chosen": one is schedules[0]} for one in schedules],
        Column("Schedule", name),
        Column("Policies used", "policies", count, "minor"),
        Column("Payoff", "payoff", summary.money),
        Column("Difference, with its 95% interval", lambda one: _gain(summary, one)),
    )
    yield note(
        "Each schedule uses the same candidates, at its own dates, if they passed the check. The "
        "difference is from retraining in every period, and does not count the work of retraining.",
        f"The advice takes a schedule to be often enough if it gives up under {NEGLIGIBLE:.0%} of "
        "the gain.",
    )
    yield heading("The promotion check at each date")
    yield table(
        periods,
        Column("Date", "start"),
        Column("Rows known", "known_rows", count),
        Column(
            "Result",
            lambda one: " ".join(["Failed.", *one["refusals"]]) if one["refusals"] else "Passed.",
            style="words",
        ),
    )


def _render_method(summary: SummaryView) -> Iterator[Block]:
    searched = [one["start"] for one in summary["backtest"]["periods"] if one["searched"]]
    hides = summary.objective["hides_outcome"]
    yield facts(
        [
            (
                "Training",
                "Each candidate learned only from the rows, the outcomes and the related events "
                "that were known at its date. It was checked on the latest of those rows.",
            ),
            (
                "Searches",
                f"The hyperparameters were searched for at {', '.join(searched)}. Any other date "
                "started from the best of the search before it.",
            ),
            (
                "The past is as recorded",
                "The replayed decisions change no later row. The payoffs, the rules and the budget "
                "are today's, for every period.",
            ),
            (
                "Hidden outcomes",
                bool(hides)
                and "The candidates learned from the outcomes that were really seen. A policy in "
                "use would not have seen those of the rows it turned away, unless it explored.",
            ),
        ]
    )
    yield note(*headline.money_terms(summary))


MONEY = Section("backtest", render=_render_money)
RETRAINING = Section("backtest", render=_render_retraining)
METHOD = Section("backtest", render=_render_method)
