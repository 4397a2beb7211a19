"""Controls for each cost and each capacity. ``report/what_if.py`` works out their figures.

Every result is written into the page. Its script only chooses which one is shown, and without the
script, or on paper, there is a table instead.
"""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from bottomline.objectives.constraints import KINDS
from bottomline.report.blocks import (
    Block,
    Column,
    bold,
    code,
    note,
    nth,
    paragraph,
    stacked,
    table,
    tiles,
)
from bottomline.report.numbers import number, percent, series, span
from bottomline.report.section import Section
from bottomline.report.sections.breakdown import shown_actions
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

CONTROL = Markup(
    '<div class="what-if"><h3 id="what-if-{place}">{name}</h3><div class="control" hidden>'
    '<input type="range" min="0" max="{last}" value="{assumed}" autocomplete="off" '
    'aria-labelledby="what-if-{place}"><div class="marks" aria-hidden="true">{marks}</div>'
    '<div aria-live="polite">{results}</div></div>{table}</div>'
)
MARK = Markup("<span>{}</span>")
RESULT = Markup('<div class="result" data-value="{}">{}</div>')


def _render(summary: SummaryView) -> Iterator[Block]:
    yield paragraph(
        bold("These are what-if figures, and not this policy's results."),
        "Each one changes a single cost or capacity, and leaves the others as assumed. The policy "
        "is repriced for it, and decides the test rows again.",
        bool(summary.test.get("sample"))
        and "All of them are estimated from a sample of those rows, so even the assumed one is a "
        "little off the headline.",
    )
    fixed = [one for one in summary["what_if"] if len(one["scenarios"]) < 2]
    for reason in dict.fromkeys(one["refusal"] for one in fixed):
        yield note("Not every cost and capacity can be moved here.", reason)
    for place, control in enumerate(one for one in summary["what_if"] if one not in fixed):
        lines = [
            one | {"chosen": not one["parameters"], "label": _label(control, one["value"])}
            for one in control["scenarios"]
        ]
        yield CONTROL.format(
            place=place,
            name=_name(summary, control),
            last=len(lines) - 1,
            assumed=[one["chosen"] for one in lines].index(True),
            marks=Markup().join(MARK.format(_mark(control, one)) for one in lines),
            results=Markup().join(_result(summary, one) for one in lines),
            table=_table(summary, lines),
        )
    yield note(
        "The models stay as they are, so a new search for other costs could earn a little more.",
        "Choose a cost because it is true, and not because it shows a larger gain here.",
    )


def _name(summary: SummaryView, control: Figures) -> Markup:
    (assumed,) = (one for one in control["scenarios"] if not one["parameters"])
    kind, action = control["kind"], control["action"]
    of = "" if action is None else f" of '{action}'"
    if kind == "budget":
        words = f"The budget{of}"
    elif kind != "cost":
        words = f"The limit on the {KINDS[kind].words}{of}"
    elif action is None and control["outcome"] is None:
        names = [name for name in control["arguments"] if name not in ("table", "spend")]
        words = f"The amount in the {series(names or ['payoffs'])}"
    else:
        outcome = control["outcome"]
        row = "any row" if outcome is None else f"a row with {summary.outcome(outcome)}"
        words = row if action is None else f"{summary.action(action).doing} {row}"
        words = f"The money for {words}"
    if summary["currency"] and kind == "cost":
        words += f", in {summary['currency']}"
    return Markup("{}: {}").format(words, code(_label(control, assumed["value"])))


def _label(control: Figures, value: Any) -> str:
    if control["kind"] in KINDS and KINDS[control["kind"]].is_share:
        return f"{100 * value:.10g}%"
    return value if isinstance(value, str) else f"{value:,.12g}"


def _mark(control: Figures, line: Figures) -> str:
    """Write a size. In a formula, it is a factor."""
    return _label(control, line["size"]) + "\N{MULTIPLICATION SIGN}" * isinstance(
        line["value"], str
    )


def _decisions(summary: SummaryView) -> list[Column]:
    actions = summary.policy["actions"]
    shares = (
        Column(f"Rows {summary.action(actions[at]).done}", nth("action_shares", at), percent)
        for at in shown_actions(summary)
    )
    return [*shares] or [Column("Mean decision", lambda one: one["mean_decision"], number)]


def _result(summary: SummaryView, line: Figures) -> Markup:
    word = "Gain" if line["gain_is_clear"] else "Difference (no gain proven)"
    figures = {word: summary.money(line["gain"])}
    figures["95% interval"] = span(line["gain_interval"], summary.money) or "Too few rows"
    for column in _decisions(summary):
        assert callable(column.value)
        figures[column.heading] = column.write(column.value(line))
    parts = [
        paragraph(
            bold("As assumed:" if line["chosen"] else "What if it were"),
            bold(line["label"] + ("." if line["chosen"] else "?")),
            f"The payoff {'is' if line['chosen'] else 'would be'} {summary.money(line['payoff'])}, "
            f"compared with {summary.money(line['payoff'] - line['gain'])} for "
            f"{summary.baseline(line['yardstick'])}.",
            not line["chosen"]
            and f"Of the decisions, {percent(line['changed_share'])} would change.",
        ),
        tiles(figures),
    ]
    if not line["chosen"]:
        parts.append(_parameters(summary, line["parameters"]))
    return RESULT.format(line["label"], Markup().join(parts))


def _parameters(summary: SummaryView, written: Figures) -> Markup:
    words, text = note("To make it real, use this in Python:"), written["python"]
    if "promotion" in summary:
        command = code("kedro run --pipelines repricing")
        words = note("To make it real, set this in", code("parameters.yml"), "and run", command)
        text = written["yaml"]
    return words + Markup("<pre>{}</pre>").format(text)


def _table(summary: SummaryView, lines: list[Figures]) -> Markup:
    def value(line: Figures) -> Markup:
        return stacked(code(line["label"]), line["chosen"] and "As assumed")

    def gain(line: Figures) -> Markup:
        return stacked(summary.money(line["gain"]), span(line["gain_interval"], summary.money))

    return table(
        lines,
        Column("What if it were", value),
        *_decisions(summary),
        Column("Decisions that change", "changed_share", percent, "minor"),
        Column("Payoff", "payoff", summary.money, "minor"),
        Column("Gain, with its 95% interval", gain),
    )


SECTION = Section("what_if", render=_render)
