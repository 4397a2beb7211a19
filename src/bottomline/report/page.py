"""The report's page: one HTML file that needs no script and no network."""

from functools import partial

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from bottomline.report import charts, findings, layout, numbers, wording
from bottomline.report.wording import Summary


def render_page(summary: Summary) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    templates = Environment(
        loader=PackageLoader("bottomline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": partial(numbers.money, currency=summary["currency"]),
        "number": numbers.number,
        "percent": numbers.percent,
        "rows": numbers.count,
        "change": numbers.change,
        "sentence": lambda words: words[:1].upper() + words[1:],
        "yaml": partial(yaml.safe_dump, sort_keys=False, allow_unicode=True),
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
