"""Where a chart's marks go, as percentages of its box, so that it fits any width without script."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bottomline.report.charts import DEEPEST, Axis, Chart
from bottomline.report.numbers import in_currency

MULTIPLES = {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}


class Bar(NamedTuple):
    """A bar between two values, and where zero is."""

    left: float
    width: float
    zero: float


class Scale(NamedTuple):
    """The values at an axis's two ends, and the labels between them."""

    low: float
    high: float
    ticks: dict[float, str]

    def at(self, value: float) -> float:
        """Return how far along the axis a value is."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def bar(start: float, end: float, among: Iterable[float]) -> Bar:
    """Lay out a bar on a scale that holds zero and all of ``among``."""
    values = [0.0, start, end, *among]
    scale = Scale(min(values), max(values) if any(values) else 1, {})
    left, right = sorted(map(scale.at, (start, end)))
    return Bar(left, round(right - left, 2), scale.at(0))


def bar_from_zero(value: float, among: Iterable[float]) -> tuple[Bar, bool]:
    """Lay out one of a column's bars, and say whether it is clipped to keep the others' scale."""
    values = [*among]
    floor = -DEEPEST * max(values) if max(values) > 0 else -math.inf
    return bar(0, max(value, floor), (max(one, floor) for one in values)), value < floor


def scales(chart: Chart, currency: str | None) -> tuple[Scale, Scale]:
    """Return a chart's two scales. The vertical one ends on round numbers."""
    across = [value for one in chart.series for value in one.x]
    up = [value for one in chart.series for value in one.y]
    return _scale(chart.x, across, currency, pad=False), _scale(chart.y, up, currency, pad=True)


def _scale(axis: Axis, values: Sequence[float], currency: str | None, *, pad: bool) -> Scale:
    if axis.names:
        end = len(axis.names) - 1
        return Scale(0, end, {0: axis.names[0], end: axis.names[end]})
    low, high = min([*values, *axis.includes]), max([*values, *axis.includes])
    if high - low <= 1e-9 * abs(high):
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if high else (0, 1)
    rough = (high - low) / (5 if pad else 4)
    power = 10.0 ** math.floor(math.log10(rough))
    step = power * next(size for size in (1, 2, 2.5, 5, 10) if size >= round(rough / power, 6))
    first, last = round(low / step, 6), round(high / step, 6)
    if pad:
        first, last = math.floor(first), math.ceil(last)
        low, high = first * step, last * step
    marks = [place * step for place in range(math.ceil(first), math.floor(last) + 1)]
    return Scale(low, high, {mark: _label(mark, axis, currency) for mark in marks})


def _label(value: float, axis: Axis, currency: str | None) -> str:
    if axis.unit in ("share", "change"):
        return f"{100 * value:{'+' if axis.unit == 'change' and value else ''}.6g}%"
    letter = next((name for name, size in MULTIPLES.items() if abs(value) >= size), "")
    digits = f"{abs(value) / MULTIPLES.get(letter, 1):.7g}{letter}"
    symbol = currency if axis.unit == "money" and currency and len(currency) == 1 else None
    return in_currency(digits, symbol, negative=value < 0)
