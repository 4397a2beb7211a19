"""Where the gain comes from, by segment and over time."""

from collections.abc import Callable, Iterator
from itertools import starmap
from operator import itemgetter
from typing import Any

import pandas as pd
from markupsafe import Markup

from bottomline.data.frames import Name, column, finite, totals_by
from bottomline.report.bins import Bins
from bottomline.report.blocks import Block, Charts, Column, heading, note, nth, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, number, percent
from bottomline.report.section import Section
from bottomline.report.sections.quantities import label
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

MAX_ACTIONS = 4


def segment_bins(evaluation: Evaluation) -> dict[Name, Bins]:
    """Return the bins of each segment's column."""
    names, frame = evaluation.options.segments, evaluation.named
    return {name: Bins.of_values(column(frame, name, "`segments`")) for name in names}


def _segments(evaluation: Evaluation) -> list[Figures]:
    return [
        {"column": str(name), "bands": bands(sums_by_bin(evaluation, one))}
        for name, one in segment_bins(evaluation).items()
    ]


def _periods(evaluation: Evaluation) -> list[Figures]:
    frame, time = evaluation.dataset.frame, evaluation.dataset.roles.time
    return [] if time is None else bands(sums_by_bin(evaluation, Bins.of_times(frame[time])))


def sums_by_bin(evaluation: Evaluation, bins: Bins) -> pd.DataFrame:
    """Add up the rows, the money and each action's rows. Other rows' sums can be added to these."""
    weights, summed = evaluation.dataset.weights, evaluation.dataset.summed
    sums: dict[Any, Any] = {"rows": weights, "payoff": evaluation.payoffs, "gain": evaluation.gains}
    sums |= {
        code: weights * (evaluation.actions == code)
        for code in range(len(evaluation.problem.actions))
    }
    if evaluation.binary:
        sums["positive_share"] = weights * evaluation.dataset.positive
    if evaluation.dataset.is_numeric:
        sums["mean_outcome"] = summed(lambda one: one.weights * one.outcomes)
    if not evaluation.problem.actions:
        sums["mean_decision"] = weights * evaluation.actions
    if supply := evaluation.supply:
        covered = supply.of(evaluation.actions)
        sums["service_level"] = summed(lambda one: one.weights * (covered >= one.outcomes))
    totals = {key: totals_by(bins.codes, one, len(bins.names)) for key, one in sums.items()}
    return pd.DataFrame(totals, bins.names)


def bands(sums: pd.DataFrame) -> list[Figures]:
    """Return the rows, the money and each action's share, for each bin that has any rows."""
    lines = []
    for name, own in sums[sums["rows"] > 0].iterrows():
        money, means = own[["payoff", "gain"]], own.drop(["rows", "payoff", "gain"]) / own["rows"]
        line = {"name": name, "rows": float(own["rows"]), "positive_share": None}
        line |= {key: float(one) for key, one in means.items() if isinstance(key, str)}
        line["action_shares"] = [float(one) for key, one in means.items() if isinstance(key, int)]
        lines.append(line | {key: finite(one) for key, one in money.items()})
    return lines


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
        yield from _of_estimates(summary)


def _render_periods(summary: SummaryView) -> Iterator[Block]:
    yield heading("Results over time")
    if len(summary.test["periods"]) > 1:
        yield Charts(dict(_charts(summary)), side_by_side=True)
    yield _table(summary, str(summary.data["time"]), summary.test["periods"])
    yield from _of_estimates(summary)


def _of_estimates(summary: SummaryView) -> Iterator[Block]:
    if summary.test.get("unseen") and summary.is_priced:
        yield note(
            "Each line's money is an estimate that rests on its own few outcomes, so it can be far "
            "off. Rely only on the total gain, which has an interval."
        )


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
