"""What a chart consists of. The page draws one as SVG, and Kedro-Viz through Plotly."""

from collections.abc import Sequence
from html import escape
from typing import Any, Literal, NamedTuple

# As many as there are colours that can be told apart.
MAX_SERIES = 6
# A loss is drawn up to DEEPEST times the best gain.
DEEPEST = 2
STYLES: dict[str, dict[str, Any]] = {
    "line": {"mode": "lines"},
    "dots": {"mode": "markers"},
    "joined": {"mode": "lines+markers"},
    "guide": {"mode": "lines", "line": {"dash": "dot", "color": "grey"}},
    "band": {"mode": "none", "fill": "toself", "fillcolor": "rgba(0, 114, 178, 0.15)"},
    "mark": {"mode": "markers", "marker": {"size": 12}},
}
FORMATS = {"share": "~%", "change": "+~%"}


class Axis(NamedTuple):
    """An axis of numbers or, if it has ``names``, of their places. It reaches ``includes``."""

    title: str
    unit: Literal["number", "money", "share", "change"] = "number"
    includes: Sequence[float] = ()
    names: Sequence[str] = ()


class Series(NamedTuple):
    """Points with a name.

    A ``guide`` is a faint line, a ``band`` is an outline, and a ``mark`` is the policy's own point.
    """

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "joined", "guide", "band", "mark"] = "line"


class Chart(NamedTuple):
    """Series on two axes."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]


def band(x: Sequence[float], intervals: Sequence[Sequence[float] | None]) -> list[Series]:
    """Return the outline of each point's 95% interval, if all have one."""
    if not intervals or None in intervals:
        return []
    lows, highs = zip(*intervals, strict=True)
    return [Series("95% interval", [*x, *reversed(x)], [*lows, *reversed(highs)], "band")]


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
