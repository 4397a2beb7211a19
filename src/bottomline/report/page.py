"""The report's page, and each chart alone, as HTML that needs no network."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from markupsafe import Markup

from bottomline.report import backtest, first_screen, layout
from bottomline.report.blocks import Block, Charts, paragraph, swatch, text
from bottomline.report.charts import Chart
from bottomline.report.contents import CHAPTERS, OF_BACKTEST, SECTIONS
from bottomline.report.numbers import capitalized, money, number, percent
from bottomline.report.sections import headline
from bottomline.report.view import SummaryView

# Each chapter's name, its title and its blocks.
Chapters = Sequence[tuple[str, str, Sequence[Block]]]
# Release 0.1 wrote too little under these keys for their sentences, and no chart reads them.
NOT_IN_CHARTS = dict.fromkeys(["no_model", "period_too_short", "repeats", "without_repeats"])


def render_page(summary: Mapping[str, Any]) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    view, chapters, is_backtest = SummaryView(summary), [], "backtest" in summary
    for name, title, sections, without_money in OF_BACKTEST if is_backtest else CHAPTERS:
        blocks = [block for section in sections for block in section.blocks(view)]
        chapters.append((name, title if view.is_priced else without_money or title, blocks))
    page = "Bottomline backtest" if is_backtest else "Bottomline report"
    title = ": ".join(filter(None, [page, view.data["source"]]))
    header = backtest.top(view) if is_backtest else first_screen.render(view)
    return render_blocks(view, title, header, chapters, first_screen.tone(view))


def render_blocks(
    view: SummaryView, title: str, header: Sequence[Block], chapters: Chapters, style: str
) -> str:
    """Return a page of a header and those chapters that have any blocks."""
    names = {"title": title, "header": header, "chapters": chapters, "style": style}
    script = _script() if view.get("what_if") else None
    return render("page.html", view["currency"], names | {"script": script})


def charts_of(summary: Mapping[str, Any]) -> dict[str, Chart]:
    """Return the page's charts by name."""
    view = SummaryView(summary)
    if "format_version" not in summary:
        view.test, view.data = view.test | NOT_IN_CHARTS, view.data | {"time_inferred": False}
    drawing = [backtest.MONEY] if "backtest" in summary else SECTIONS
    blocks = (
        block
        for section in drawing
        if section is not headline.SECTION
        for block in section.blocks(view)
    )
    drawn = (block.by_name for block in blocks if isinstance(block, Charts))
    return {name: chart for by_name in drawn for name, chart in by_name.items()}


def render_chart(chart: Chart, currency: str | None, *, as_page: bool) -> str:
    """Return a chart with its style, as a page of its own or as a part of another."""
    return render("chart.html", currency, {"chart": chart, "as_page": as_page})


def render(template: str, currency: str | None, names: Mapping[str, object]) -> str:
    """Fill in one of the templates."""
    return _templates().get_template(template).render(names, currency=currency).lstrip()


@cache
def _script() -> tuple[Markup, str]:
    """Return the page's one script, and the digest by which the page allows it and no other."""
    text = files("bottomline.report").joinpath("templates/what_if.js").read_text("utf-8")
    return Markup(text), b64encode(sha256(text.encode()).digest()).decode()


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
    templates.globals |= {"layout": layout, "swatch": swatch, "script": None}
    return templates
