"""The report's page: one HTML file that needs no script and no network."""

import re
from functools import partial

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bottomline.report import charts, findings, layout, numbers, wording
from bottomline.report.wording import Summary

NEGATIVE = re.compile(r"(?<!\S)(-\S{0,4}?\d[\d,.]*)")


def render_page(summary: Summary) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    templates = Environment(
        loader=PackageLoader("bottomline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": lambda value: _prose(numbers.money(value, summary["currency"])),
        "prose": _prose,
        "number": numbers.number,
        "percent": numbers.percent,
        "count": numbers.count,
        "rows": numbers.rows,
        "change": numbers.change,
        "sentence": lambda words: words[:1].upper() + words[1:],
        "yaml": partial(
            yaml.safe_dump, sort_keys=False, allow_unicode=True, default_flow_style=None
        ),
    }
    templates.globals |= summary | {
        "summary": summary,
        "priced": summary["test"]["payoff"] is not None,
        "binary": summary["test"]["flagged"] is not None,
        "charts": charts.charts_of(summary),
        "shown_actions": charts.shown_actions(summary),
        "most_series": charts.MOST_SERIES,
        "findings": findings,
        "layout": layout,
        "wording": wording,
    }
    return templates.get_template("report.html").render().lstrip()


def _prose(text: str) -> Markup:
    """Keep each minus on one line with its sum, which would otherwise read as a gain."""
    parts = enumerate(NEGATIVE.split(text))
    whole = Markup('<span class="sum">{}</span>')
    return Markup().join(whole.format(part) if place % 2 else escape(part) for place, part in parts)
