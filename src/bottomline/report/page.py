"""The report's page, and each chart alone, as HTML that needs no script and no network."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context

from bottomline.report import layout
from bottomline.report.blocks import Block, Charts, paragraph, swatch, text
from bottomline.report.charts import Chart
from bottomline.report.contents import CHAPTERS, SECTIONS
from bottomline.report.numbers import capitalized, money, number, percent
from bottomline.report.sections import headline
from bottomline.report.view import SummaryView

# Each chapter's name, its title and its blocks.
Chapters = Sequence[tuple[str, str, Sequence[Block]]]
# Release 0.1 wrote too little under these keys for their sentences, and no chart reads them.
NOT_IN_CHARTS = dict.fromkeys(["no_model", "period_too_short", "repeats", "without_repeats"])


def render_page(summary: Mapping[str, Any]) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    view, chapters = SummaryView(summary), []
    for name, title, sections, without_money in CHAPTERS:
        blocks = [block for section in sections for block in section.blocks(view)]
        chapters.append((name, title if view.is_priced else without_money or title, blocks))
    title = ": ".join(filter(None, ["Bottomline report", view.data["source"]]))
    return render_blocks(view, title, [*headline.render(view)], chapters, headline.tone(view))


def render_blocks(
    view: SummaryView, title: str, header: Sequence[Block], chapters: Chapters, style: str
) -> str:
    """Return a page of a header and those chapters that have any blocks."""
    names = {"title": title, "header": header, "chapters": chapters, "style": style}
    return render("page.html", view["currency"], names)


def charts_of(summary: Mapping[str, Any]) -> dict[str, Chart]:
    """Return the page's charts by name."""
    view = SummaryView(summary)
    if "format_version" not in summary:
        view.test, view.data = view.test | NOT_IN_CHARTS, view.data | {"time_inferred": False}
    blocks = (block for section in SECTIONS for block in section.blocks(view))
    drawn = (block.by_name for block in blocks if isinstance(block, Charts))
    return {name: chart for by_name in drawn for name, chart in by_name.items()}


def render_chart(chart: Chart, currency: str | None, *, as_page: bool) -> str:
    """Return a chart with its style, as a page of its own or as a part of another."""
    return render("chart.html", currency, {"chart": chart, "as_page": as_page})


def render(template: str, currency: str | None, names: Mapping[str, object]) -> str:
    """Fill in one of the templates."""
    return _templates().get_template(template).render(names, currency=currency).lstrip()


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("bottomline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": pass_context(lambda names, value: text(money(value, names["currency"]))),
        "prose": text,
        "paragraph": paragraph,
        "number": number,
        "percent": percent,
        "sentence": capitalized,
    }
    templates.globals |= {"layout": layout, "swatch": swatch}
    return templates
