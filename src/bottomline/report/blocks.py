"""The parts that a page is built from. Text is escaped unless it is already ``Markup``."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from markupsafe import Markup

from bottomline.report import layout
from bottomline.report.charts import Chart
from bottomline.report.summary import Figures

NEGATIVE = re.compile(r"(?<!\S)(-\S{0,4}?\d[\d,.]*%?)")

# A sentence that does not apply can be left as False or None, and is then skipped.
Sentence = str | Literal[False] | None


class Charts(NamedTuple):
    """Charts by the names under which ``Report.charts`` holds them."""

    by_name: Mapping[str, Chart]
    side_by_side: bool = False
    legend: bool = True


# A plain string becomes a paragraph.
Block = Markup | Charts | str


def text(value: Any) -> Markup:
    """Escape a value. Each minus stays on one line with its sum, which would read as a gain."""
    if isinstance(value, Markup):
        return value
    parts = enumerate(NEGATIVE.split("" if value is None else str(value)))
    return Markup().join(unbroken(part) if place % 2 else part for place, part in parts)


def unbroken(words: str) -> Markup:
    """Keep words on one line."""
    return Markup('<span class="sum">{}</span>').format(words)


def bold(words: str) -> Markup:
    """Stress words."""
    return Markup("<b>{}</b>").format(words)


def code(words: str) -> Markup:
    """Write a formula or a name as the user typed it."""
    return Markup("<code>{}</code>").format(words)


def stacked(main: Any, small: Sentence) -> Markup:
    """Put any small print, such as an interval, under a table's cell."""
    return text(main) + (Markup("<small>{}</small>").format(text(small)) if small else "")


def heading(words: str) -> Markup:
    """Return a heading within a chapter."""
    return Markup("<h3>{}</h3>").format(words)


def paragraph(*sentences: Sentence, style: str = "") -> Markup:
    """Return the sentences that apply as one paragraph, or nothing if none does."""
    words = Markup(" ").join(text(one) for one in sentences if one)
    return words and Markup("<p{}>{}</p>").format(_class(style), words)


def note(*sentences: Sentence) -> Markup:
    """Return small print that explains the table or the chart above it."""
    return paragraph(*sentences, style="note")


def tiles(values: Mapping[str, str], style: str = "") -> Markup:
    """Return single figures side by side, each under its name."""
    tile = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    every = Markup().join(tile.format(name, text(value)) for name, value in values.items())
    return Markup("<dl{}>{}</dl>").format(_class(style), every)


def first_screen(
    about: Iterable[Any],
    verdict: str,
    lead: Iterable[Sentence],
    figures: Iterable[Markup],
    next_step: Iterable[Sentence],
    cautions: Iterable[str],
) -> list[Block]:
    """Return the top of any page: what it is about, the result, what to do, and any cautions."""
    return [
        paragraph(" · ".join(map(str, filter(None, about))), style="kicker"),
        Markup("<h1>{}</h1>").format(verdict),
        paragraph(*lead, style="lead"),
        *figures,
        paragraph(bold("What to do next."), *next_step, style="next"),
        *(paragraph(one, style="caution") for one in cautions),
    ]


class Column(NamedTuple):
    """A table's column. ``value`` is a key of each line or a function of it. ``write`` words it.

    The style "words" aligns text, and "minor" hides the column on a phone. With ``bars``, each
    value is also drawn.
    """

    heading: str
    value: str | Callable[[Any], Any]
    write: Callable[[Any], str] = text
    style: str = ""
    bars: bool = False


def nth(key: str, place: int) -> Callable[[Figures], Any]:
    """Return a column's ``value`` that picks one item of a line's list."""
    return lambda line: line[key][place]


def table(lines: Sequence[Figures], *columns: Column) -> Markup:
    """Return a table of those columns for which some line has a value.

    The first column names the lines. A line that has ``"chosen": True`` is stressed.
    """
    head, cells = Markup(), [Markup()] * len(lines)
    for column in columns:
        key = column.value
        values = [key(line) if callable(key) else line.get(key) for line in lines]
        if all(value is None for value in values):
            continue
        cell = Markup("<td{}>{}</td>" if head else "<th{}>{}</th>")
        head += Markup("<th{}>{}</th>").format(_class(column.style), column.heading)
        head += Markup('<th class="track"></th>') * column.bars
        for place, value in enumerate(values):
            cells[place] += cell.format(_class(column.style), text(column.write(value)))
            cells[place] += _bar(value, values) if column.bars else ""
    body = (
        Markup("<tr{}>{}</tr>").format(_class("chosen" if line.get("chosen") else ""), own)
        for line, own in zip(lines, cells, strict=True)
    )
    return _table([Markup("<thead><tr>{}</tr></thead>").format(head), *body])


def facts(lines: Iterable[tuple[str, Sentence]]) -> Markup:
    """Return a table of names, each with its words. A name without any is left out."""
    line = Markup('<tr><th class="name">{}</th><td class="words">{}</td></tr>')
    return _table(line.format(name, text(words)) for name, words in lines if words)


def swatch(style: str, place: int) -> Markup:
    """Return the mark by which a table's line refers to a chart's series at this place."""
    return Markup('<i class="swatch {} colour-{}"></i>').format(style, place)


def _table(lines: Iterable[Markup]) -> Markup:
    return Markup('<div class="table"><table>\n{}\n</table></div>').format(Markup("\n").join(lines))


def _class(style: str) -> Markup:
    return Markup(' class="{}"').format(style) if style else Markup()


def _bar(value: float | None, among: Iterable[float | None]) -> Markup:
    """Return a cell with a bar from zero, on the scale of its column."""
    bar, is_clipped = layout.bar_from_zero(value or 0, (one or 0 for one in among))
    style = "bar" + " loss" * ((value or 0) < 0) + " clipped" * is_clipped
    drawn = Markup('<td class="track"><i class="{}" style="margin-left: {}%; width: {}%"></i></td>')
    return drawn.format(style, bar.left, bar.width)
