"""Where the gain comes from, by segment and over time."""

from collections.abc import Callable, Iterator
from itertools import starmap
from operator import itemgetter
from typing import Any

from markupsafe import Markup

from bottomline.data.frames import Floats, column, finite, totals_by
from bottomline.report.bins import Bins
from bottomline.report.blocks import Block, Charts, Column, heading, nth, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, number, percent
from bottomline.report.section import Section
from bottomline.report.sections.quantities import label
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

MAX_ACTIONS = 4


def _segments(evaluation: Evaluation) -> list[Figures]:
    names, frame = evaluation.options.segments, evaluation.named
    bins = {str(name): Bins.of_values(column(frame, name, "`segments`")) for name in names}
    return [{"column": name, "bands": _by_bin(evaluation, one)} for name, one in bins.items()]


def _periods(evaluation: Evaluation) -> list[Figures]:
    frame, time = evaluation.dataset.frame, evaluation.dataset.roles.time
    return [] if time is None else _by_bin(evaluation, Bins.of_times(frame[time]))


def _by_bin(evaluation: Evaluation, bins: Bins) -> list[Figures]:
    """Return the rows, the money and each action's share, for each bin that has any rows."""
    weights, count = evaluation.dataset.weights, len(bins.names)

    def total(values: Any) -> Floats:
        return totals_by(bins.codes, values, count)

    rows, payoff, gain = total(weights), total(evaluation.payoffs), total(evaluation.gains)
    codes = range(len(evaluation.problem.actions))
    actions = [total(weights * (evaluation.actions == code)) for code in codes]
    positives = total(weights * evaluation.dataset.positive)
    summed, sums = evaluation.dataset.summed, {}
    if evaluation.dataset.is_numeric:
        sums["mean_outcome"] = total(summed(lambda one: one.weights * one.outcomes))
    if not evaluation.problem.actions:
        sums["mean_decision"] = total(weights * evaluation.actions)
    if supply := evaluation.supply:
        covered = supply.of(evaluation.actions)
        sums["service_level"] = total(summed(lambda one: one.weights * (covered >= one.outcomes)))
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


def shown_actions(summary: SummaryView) -> list[int]:
    """Return the places of the actions to show rates for: the most frequent, but not passing."""
    test = summary.test
    places = range(
        test["flagged"] is not None or bool(test.get("experiment")), len(test["actions"])
    )
    return sorted(sorted(places, key=lambda place: -test["actions"][place]["rows"])[:MAX_ACTIONS])


def _rates(summary: SummaryView) -> dict[str, Callable[[Figures], float]]:
    """Name each shown action's share of a bin's rows."""
    actions = summary.policy["actions"]
    return {
        f"Rows {summary.action(actions[place]).done}": nth("action_shares", place)
        for place in shown_actions(summary)
    }


def _render_segments(summary: SummaryView) -> Iterator[Block]:
    for segment in summary.test["segments"]:
        yield heading(f"Results by {segment['column']}")
        yield _table(summary, segment["column"], segment["bands"])


def _render_periods(summary: SummaryView) -> Iterator[Block]:
    yield heading("Results over time")
    if len(summary.test["periods"]) > 1:
        yield Charts(dict(_charts(summary)), side_by_side=True)
    yield _table(summary, str(summary.data["time"]), summary.test["periods"])


def _table(summary: SummaryView, title: str, bins: list[Figures]) -> Markup:
    return table(
        bins,
        Column(title, "name"),
        Column("Rows", "rows", count),
        Column(f"Rate of {summary.positive}", "positive_share", percent, "minor"),
        Column(label(summary, "Mean outcome"), "mean_outcome", number, "minor"),
        Column("Mean decision", "mean_decision", number),
        Column(label(summary, "Service level"), "service_level", percent, "minor"),
        *(Column(name, share, percent) for name, share in _rates(summary).items()),
        Column("Payoff", "payoff", summary.money, "minor"),
        Column("Gain", "gain", summary.money, bars=True),
    )


def _charts(summary: SummaryView) -> Iterator[tuple[str, Chart]]:
    periods = summary.test["periods"]
    x = Axis(str(summary.data["time"]), names=[period["name"] for period in periods])

    def line(name: str, value: Callable[[Figures], float], style: Any = "joined") -> Series:
        return Series(name, range(len(periods)), [*map(value, periods)], style)

    if summary.is_priced:
        gains = [line("Gain", itemgetter("gain"))]
        yield "gain_over_time", Chart("Gain in each period", x, summary.gain_axis, gains)
    y, drawn = Axis("Share of rows", "share", [0]), [*starmap(line, _rates(summary).items())]
    if periods[0]["positive_share"] is not None:
        drawn.append(line(f"Rows with {summary.positive}", itemgetter("positive_share"), "guide"))
    if "mean_decision" in periods[0]:
        names = {"mean_decision": "Mean decision", "mean_outcome": "Mean outcome"}
        y, drawn = Axis("Mean"), [line(name, itemgetter(key)) for key, name in names.items()]
    yield "rates_over_time", Chart("Decisions and outcomes in each period", x, y, drawn)


SECTIONS = (
    Section("segments", _segments, _render_segments),
    Section("periods", _periods, _render_periods),
)
