"""The less discriminatory alternatives that ``find_alternatives`` compared."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from bottomline.errors import listing
from bottomline.report.blocks import Block, Charts, Column, heading, note, stacked, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.numbers import number, ratio, span
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView


def render(summary: SummaryView, *, in_full: bool = True) -> Iterator[Block]:
    """Yield the comparison. The model card has no room for it ``in_full``."""
    if not (found := summary.get("alternatives")):
        return
    lines = [one | {"chosen": one["name"] == found["chosen"]} for one in found["lines"]]

    def difference(line: Figures) -> str:
        interval = span(line["difference_interval"], summary.money)
        return "" if line is lines[0] else stacked(summary.money(line["difference"]), interval)

    yield heading("Less discriminatory alternatives")
    if in_full and lines[0]["impact_ratio"] is not None:
        yield Charts({"alternatives": _chart(summary, lines)})
    yield table(
        lines,
        Column("Alternative", _name),
        Column("Lowest impact ratio", _ratios),
        Column("Payoff per row", "payoff_per_row", summary.money),
        Column("Difference from the original", difference)
        if summary.is_priced
        else Column("Score", "score", number),
    )
    yield note(
        "These figures are cross-validated on the training rows, so that the test rows play no "
        "part in the choice. They therefore differ from those above. No alternative reads a "
        "protected column, has a threshold for each group, or decides at random."
    )


def _name(line: Figures) -> Markup:
    what = "One trial alone" if line["name"].startswith("trial") else "The search's own policy"
    if line["without"]:
        what = f"The ensemble without {listing(line['without'])}"
    return stacked(line["name"] + " (this policy)" * line["chosen"], what)


def _ratios(line: Figures) -> Markup:
    each = [f"{name} {ratio(one)}" for name, one in line["impact_ratios"].items()]
    return stacked(ratio(line["impact_ratio"]), len(each) > 1 and ", ".join(each))


def _chart(summary: SummaryView, lines: list[Figures]) -> Chart:
    lines = [one for one in lines if one["impact_ratio"] is not None]
    key, y = "score", Axis("Score")
    if summary.is_priced:
        key, y = "payoff_per_row", Axis("Payoff per row", "money")
    kinds: list[tuple[str, Any, list[Figures]]] = [
        ("This policy", "mark", [one for one in lines if one["chosen"]]),
        ("The original", "mark", [one for one in lines[:1] if not one["chosen"]]),
        ("One trial alone", "dots", [one for one in lines[1:] if not one["without"]]),
        ("Without proxies", "dots", [one for one in lines if one["without"]]),
    ]
    drawn = [
        Series(name, [one["impact_ratio"] for one in own], [one[key] for one in own], style)
        for name, style, own in kinds
        if own
    ]
    return Chart("What a higher impact ratio costs", Axis("Lowest impact ratio"), y, drawn)


SECTION = Section("alternatives", render=render)
