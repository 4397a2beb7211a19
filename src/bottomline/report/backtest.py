"""A backtest's page: the money over time, each period, and how often to retrain."""

from collections.abc import Iterator
from itertools import accumulate, islice
from operator import itemgetter, sub
from statistics import median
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


def _worst(summary: SummaryView) -> Figures | None:
    """Return the worst of several periods. A part of one gains little for its size alone."""
    periods = _counted(summary)
    least = median(map(_size, periods)) / 2
    whole = (one for one in periods if one["gain"] < 0 or _size(one) >= least)
    return min(whole, key=itemgetter("gain")) if len(periods) > 1 else None


def _size(period: Figures) -> int:
    return int(period["rows"] - period["too_young"])


def _results(summary: SummaryView) -> Iterator[str]:
    test, periods = summary.test, _counted(summary)
    other = summary.money(test["payoff"] - test["gain_over_yardstick"])
    days = (one.partition(" ")[0] for one in summary.data["dates"]["test"])
    yield (
        f"On the {rows(test['rows'])} from {' to '.join(days)}, the "
        f"payoff would have been {summary.money(test['payoff'])}, compared with {other} for "
        f"{summary.baseline()}."
    )
    yield headline.gain_sentence(summary, headline_gain(test), summary.baseline())
    if worst := _worst(summary):
        yield (
            f"The policies were ahead in {sum(one['gain'] > 0 for one in periods)} of the "
            f"{len(periods)} periods of {_length(summary, 'every')}. In the worst, which began at "
            f"{worst['start']}, they were {summary.money(abs(worst['gain']))} "
            f"{'behind' if worst['gain'] < 0 else 'ahead'}."
        )


def _advice(summary: SummaryView) -> Iterator[str]:
    """Name the least frequent schedule that earned nearly as much as the best one."""
    schedules = [one for one in summary["backtest"]["schedules"] if one["schedule"] != "unchecked"]
    if not (gain := headline_gain(summary.test))["gain_is_clear"]:
        yield f"Do not rely on a gain over {summary.baseline_kind} yet."
    if len(schedules) == 1:
        yield "To learn how often to retrain, run the backtest with more than one period."
        return
    least = max(one["gain"] for one in schedules) - NEGLIGIBLE * abs(gain["gain"])
    enough, never = [one for one in schedules if one["gain"] >= least][-1], schedules[-1]
    if enough is never:
        yield "Retraining added little in these periods, so retrain when monitoring says so."
        return
    more = summary.money(enough["gain"] - never["gain"])
    yield (
        f"{capitalized(_schedule(summary, enough))} was often enough, and earned {more} more than "
        f"never retraining{'' if is_loss(never) else ', although that could be luck'}."
    )


def _cautions(summary: SummaryView) -> Iterator[str]:
    first, *later = summary["backtest"]["periods"]
    if summary.data.get("has_instant_outcomes"):
        yield (
            "The backtest assumes that each outcome was known at once. If outcomes take time to "
            "arrive, set `gap`. Without it, the figures may be too good."
        )
    if first["refusals"]:
        own = [one["gain"] for one in _counted(summary) if one["policy"] == first["policy"]]
        yield (
            "The first policy failed the promotion check, so you might not have used it. The "
            f"backtest uses it for {_in_units(len(own), 'period')}, in which its gain is "
            f"{summary.money(sum(own))}. The check said: {' '.join(first['refusals'])}"
        )
    if (refused := sum(bool(one["refusals"]) for one in later)) > len(later) / 2:
        yield f"The promotion check refused {refused} of the {len(later)} later policies."
    test = summary.test
    if (bounds := test["over_expected_interval"]) and bounds[1] < 0:
        less = summary.money(-test["over_expected"])
        yield f"The policies earned clearly less than they expected, by {less}."
    yield from shared.broken_constraints(summary)
    if headline_gain(test)["gain_is_clear"]:
        yield from (one.found for one in checks.short_period(summary))
    for more in (decisions.cautions, constraints.cautions, budget.cautions):
        yield from more(summary)
    yield from checks.without_money(summary)


def _in_units(size: float, unit: str) -> str:
    return f"{size:,.12g} {unit}{'s' * (size != 1)}"


def _length(summary: SummaryView, key: str) -> str:
    size, unit = summary["backtest"][key]
    return _in_units(size, unit) if unit else f"{size:,.12g} in '{summary.data['time']}'"


def _schedule(summary: SummaryView, line: Figures) -> str:
    if (name := line["schedule"]) == "never":
        return "never retraining"
    periods = 1 if name == "unchecked" else int(name.removeprefix("every_"))
    size, unit = summary["backtest"]["every"]
    length = _in_units(size * periods, unit) if unit else _in_units(periods, "period")
    unchecked = ", without the promotion check" * (name == "unchecked")
    return f"retraining every {length.removeprefix('1 ')}{unchecked}"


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
    worst = _worst(summary)
    yield heading("Each period")
    yield table(
        [one | {"chosen": one is worst} for one in summary["backtest"]["periods"]],
        Column("Start", lambda one: stacked(one["start"], one["chosen"] and "The worst period")),
        Column("Rows counted", _size, count, "minor"),
        Column("Policy", "policy", style="minor"),
        Column("Expected", "expected_payoff", summary.money, "minor"),
        Column("Baseline", "payoff_baseline", summary.money, "minor"),
        Column("Payoff", "payoff", summary.money),
        Column("Gain, with its 95% interval", lambda one: _gain(summary, one)),
    )
    young = summary.data["too_young"]
    yield note(
        "A policy has the number of the period for which it was trained. A period without rows is "
        "left out. The total's interval also allows for good and bad periods, so it is not the sum "
        "of these.",
        not test["today"]
        and "The best simple rule is known only afterwards, so each end of that interval is the "
        "lowest against any simple rule.",
        young and f"No sum includes the {rows(young)} whose outcomes are younger than the gap.",
        *budget.sentences(summary),
    )


def _gain(summary: SummaryView, line: Figures) -> Markup:
    bounds = line["gain_interval"]
    return stacked(summary.money(line["gain"]), bounds != [0, 0] and span(bounds, summary.money))


def _render_retraining(summary: SummaryView) -> Iterator[Block]:
    periods, schedules = summary["backtest"]["periods"], summary["backtest"]["schedules"]
    yield paragraph(*_advice(summary))
    yield table(
        [one | {"chosen": one is schedules[0]} for one in schedules],
        Column("Schedule", lambda one: capitalized(_schedule(summary, one))),
        Column("Policies used", "policies", count, "minor"),
        Column("Payoff", "payoff", summary.money),
        Column("Difference, with its 95% interval", lambda one: _gain(summary, one)),
    )
    yield note(
        "Each schedule uses the same policies, at its own dates, if they passed the check. The "
        "difference is from the first line, and does not count the work of retraining.",
        f"A schedule is often enough if it is behind the best one by less than {NEGLIGIBLE:.0%} of "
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
                "Each policy learned only from the rows, the outcomes and the related events "
                "that were known at its date. It was checked on the latest of those rows.",
            ),
            (
                "Durations",
                bool(summary["backtest"]["duration_unit"])
                and f"One unit of a duration is taken to be {_length(summary, 'duration_unit')}. "
                "An outcome was known only once its duration had passed.",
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
                and "The policies learned from the outcomes that were really seen. A policy in "
                "use would not have seen those of the rows it turned away, unless it explored.",
            ),
        ]
    )
    yield note(*headline.money_terms(summary))


MONEY = Section("backtest", render=_render_money)
RETRAINING = Section("backtest", render=_render_retraining)
METHOD = Section("backtest", render=_render_method)
