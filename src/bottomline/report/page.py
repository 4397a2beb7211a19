"""The report's page, and each chart alone, as HTML that needs no script and no network."""

import re
from functools import partial

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bottomline.report import (
    charts,
    experiment_wording,
    fairness_wording,
    findings,
    layout,
    numbers,
    numeric_wording,
    promotion,
    wording,
)
from bottomline.report.summary import Summary, headline_gain, is_loss, may_claim_gain, new_rows

NEGATIVE = re.compile(r"(?<!\S)(-\S{0,4}?\d[\d,.]*)")


def render_page(summary: Summary) -> str:
    """Return the page. It shows what the summary holds, and works out no figure of its own."""
    return render("report.html", summary["currency"], names_for(summary))


def names_for(summary: Summary) -> dict[str, object]:
    """Return all that the templates of a summary refer to."""
    test = summary["test"]
    return dict(summary) | {
        "is_card": False,
        "fairness_wording": fairness_wording,
        "summary": summary,
        "priced": test["payoff"] is not None,
        "binary": test["flagged"] is not None,
        "new_rows": new_rows(test),
        "gain": headline_gain(test),
        "savings": numbers.shown_savings(headline_gain(test).get("savings")),
        "shown_savings": numbers.shown_savings,
        "is_loss": is_loss(headline_gain(test)),
        "may_claim_gain": may_claim_gain(test),
        "baseline": test["yardstick"],
        "time_blocks": test["stretches"] or 0,
        "fitted_rows": wording.fitted_rows(summary),
        "charts": charts.charts_of(summary),
        "shown_actions": charts.shown_actions(summary),
        "most_series": charts.MAX_SERIES,
        "findings": findings,
        "numeric": numeric_wording.is_numeric(summary),
        "numeric_wording": numeric_wording,
        "experiment": experiment_wording.figures(summary),
        "experiment_wording": experiment_wording,
        "wording": wording,
        "promotion_wording": promotion,
    }


def render_chart(chart: charts.Chart, currency: str | None, *, as_page: bool) -> str:
    """Return a chart with its style, as a page of its own or as a part of another."""
    return render("chart.html", currency, {"chart": chart, "as_page": as_page})


def render(template: str, currency: str | None, names: dict[str, object]) -> str:
    """Fill in one of the templates."""
    templates = Environment(
        loader=PackageLoader("bottomline.report"),
        autoescape=True,
        undefined=StrictUndefined,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "money": lambda value: _prose(numbers.money(value, currency)),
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
    templates.globals |= names | {"currency": currency, "layout": layout}
    return templates.get_template(template).render().lstrip()


def _prose(text: str) -> Markup:
    """Keep each minus on one line with its sum, which would otherwise read as a gain."""
    parts = enumerate(NEGATIVE.split(text))
    whole = Markup('<span class="sum">{}</span>')
    return Markup().join(whole.format(part) if place % 2 else escape(part) for place, part in parts)
