"""What each decision is assumed to be worth."""

from collections.abc import Iterator

from markupsafe import Markup

from bottomline.report.blocks import (
    Block,
    Column,
    code,
    facts,
    heading,
    note,
    nth,
    paragraph,
    table,
)
from bottomline.report.numbers import number
from bottomline.report.section import Section
from bottomline.report.view import SummaryView

FORMULAS = {"payoff": "Payoff", "low": "Least quantity", "high": "Greatest quantity"}
FORMULAS |= {"step": "Step", "spend": "Spend", "on_hand": "Stock on hand"}
OUTCOMES_PER_TABLE = 4


def tables(summary: SummaryView) -> Iterator[Markup]:
    """Yield the objective's formulas, if it has any."""
    if formulas := summary.objective.get("quantity"):
        given = [key for key in FORMULAS if formulas[key] is not None]
        yield facts((FORMULAS[key], code(number(formulas[key]))) for key in given)
    if cells := summary.objective["payoffs"]:
        actions = zip(summary.policy["actions"], cells, strict=True)
        lines = [{"name": summary.action(action).name, "cells": own} for action, own in actions]
        names = [f"A row with {summary.outcome(one)}" for one in summary.policy["outcomes"]]
        columns = [
            Column(name, nth("cells", place), code, "words")
            for place, name in enumerate(names or ["Payoff"])
        ]
        for start in range(0, len(columns), OUTCOMES_PER_TABLE):
            yield table(lines, Column("Decision", "name"), *columns[start:][:OUTCOMES_PER_TABLE])


def _render(summary: SummaryView) -> Iterator[Block]:
    if summary.test["repeats"]:
        yield paragraph(
            "These tables and charts include rows that are not new to the policy, so they "
            "overstate what it would earn.",
            style="caution",
        )
    if summary.is_priced:
        yield (
            f"Unless stated otherwise, every gain below is measured against {summary.baseline()}. "
            "Figures are rounded separately, so they may not add up exactly."
        )
    if summary.objective.get("quantity"):
        yield heading("What a quantity is assumed to be worth")
        yield from tables(summary)
        names = Markup("<code>quantity</code> is the decision and <code>outcome</code> is")
        yield note("In a formula,", names, f"{summary.target}.")
    elif summary.objective["payoffs"] and summary.policy["outcomes"]:
        # With only one formula for each action, the table of the decisions has room for it.
        yield heading("What each decision is assumed to be worth")
        yield from tables(summary)


SECTION = Section("objective", render=_render)
