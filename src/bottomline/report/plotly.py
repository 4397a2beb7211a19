"""A chart as the JSON that Plotly, and so Kedro-Viz, draws."""

from html import escape
from typing import Any

from bottomline.report.charts import Axis, Chart

STYLES: dict[str, dict[str, Any]] = {
    "line": {"mode": "lines"},
    "dots": {"mode": "markers"},
    "joined": {"mode": "lines+markers"},
    "guide": {"mode": "lines", "line": {"dash": "dot", "color": "grey"}},
    "mark": {"mode": "markers", "marker": {"size": 12}},
}
FORMATS = {"share": "~%", "change": "+~%"}


def as_plotly(chart: Chart | None) -> dict[str, Any]:
    """Return a figure. Without a chart, it says that there is none."""
    if chart is None:
        return {"data": [], "layout": {"title": {"text": "This chart does not apply to this run"}}}
    traces = [
        {"type": "scatter", "name": _text(one.name), "x": [*one.x], "y": [*one.y]}
        | STYLES[one.style]
        for one in chart.series
    ]
    axes = {"xaxis": _axis(chart.x), "yaxis": _axis(chart.y)}
    return {"data": traces, "layout": {"title": {"text": chart.title}, **axes}}


def _axis(axis: Axis) -> dict[str, Any]:
    return {"title": {"text": _text(axis.title)}, "tickformat": FORMATS.get(axis.unit, "")}


def _text(words: str) -> str:
    """Keep Plotly from reading tags and links in a label."""
    return escape(words, quote=False)
