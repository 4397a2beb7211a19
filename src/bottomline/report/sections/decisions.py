"""How many rows got each action and what they earned, in all and by outcome."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from markupsafe import Markup

from bottomline.data.frames import Codes, Floats, totals_by
from bottomline.report.blocks import Block, Column, code, heading, nth, stacked, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import percent, rows
from bottomline.report.section import Section
from bottomline.report.sections.payoffs import OUTCOMES_PER_TABLE
from bottomline.report.summary import Figures, headline_gain, may_claim_gain
from bottomline.report.view import SummaryView

LARGEST_ROWS = 10
# The largest rows carry the gain if they make more than this share of it.
CARRYING_SHARE = 0.5


def _sums(evaluation: Evaluation, places: Iterable[tuple[Figures, Any]]) -> list[Figures]:
    """Add up the rows and payoffs of each place in a table by action and outcome, also today's."""
    if not (places := [*places]):
        return []
    tables, unit = {}, type(evaluation.count(True))
    for side, decided in (("", evaluation.actions), ("_today", evaluation.current)):
        if decided is not None:
            add_up = partial(_by_result, evaluation, decided)
            tables[f"rows{side}"] = add_up(evaluation.dataset.weights).astype(unit)
            if evaluation.problem.payoffs:
                tables[f"payoff{side}"] = add_up(evaluation.ledger.payoffs(decided))
    absent = dict.fromkeys(["rows", "payoff", "rows_today", "payoff_today"])
    return [
        names | absent | {key: one[place].sum().item() for key, one in tables.items()}
        for names, place in places
    ]


def _by_result(evaluation: Evaluation, actions: Codes, values: Floats) -> Floats:
    shape = evaluation.problem.shape
    results = actions.astype(np.intp) * shape[1] + evaluation.dataset.classes
    return totals_by(results, values, shape[0] * shape[1]).reshape(shape)


def _actions(evaluation: Evaluation) -> list[Figures]:
    actions = enumerate(evaluation.problem.actions)
    return _sums(evaluation, (({"action": name}, code) for code, name in actions))


def _outcomes(evaluation: Evaluation) -> list[Figures]:
    outcomes = enumerate(evaluation.labels)
    return _sums(evaluation, (({"outcome": name}, (..., code)) for code, name in outcomes))


def _results(evaluation: Evaluation) -> list[Figures]:
    cells = product(enumerate(evaluation.problem.actions), enumerate(evaluation.labels))
    return _sums(evaluation, (({"action": a, "outcome": o}, (i, j)) for (i, a), (j, o) in cells))


def _largest_rows(evaluation: Evaluation) -> Figures | None:
    return largest_rows(evaluation.gains, evaluation.gains.sum())


def largest_rows(gains: Floats, gain: float) -> Figures | None:
    """Return how much of the ``gain`` over the baseline a few rows make, which are among these."""
    if not gain > 0:
        return None
    largest = np.sort(gains[gains > 0])[-LARGEST_ROWS:]
    theirs = float(largest.sum())
    return {
        "rows": len(largest),
        "gain": theirs,
        "share": theirs / float(gain),
        "gain_of_the_rest": float(gain) - theirs,
    }


def cautions(summary: SummaryView) -> Iterator[str]:
    """Say if a gain that is claimed comes from a few rows."""
    test, largest = summary.test, summary.test["largest_rows"]
    is_claimed = headline_gain(test)["gain_is_clear"] and may_claim_gain(test)
    if is_claimed and largest and largest["share"] > CARRYING_SHARE:
        part = f"{percent(largest['share'])} of the gain over {summary.baseline()}"
        yield f"Just {rows(largest['rows'])} made {part}."


def _render_actions(summary: SummaryView) -> Iterator[Block]:
    if summary.test["results"]:
        yield heading("The policy's decisions and the actual outcomes")
        yield from _by_outcome(summary, "", summary.test["payoff"])
        return
    lines = summary.test["actions"]
    if summary.policy["outcomes"]:
        yield heading("The policy's decisions, and what they are estimated to earn")
    else:
        yield heading("What each action is assumed to be worth, and what it earned")
        pairs = zip(lines, summary.objective["payoffs"], strict=True)
        lines = [line | {"formula": formula} for line, (formula,) in pairs]
    yield table(
        lines,
        Column("Decision", lambda line: summary.action(line["action"]).name),
        Column("Payoff", "formula", code, "words"),
        Column("This policy", partial(_cell, summary, "")),
        Column("The current rule", partial(_cell, summary, "_today")),
    )


def _render_largest_rows(summary: SummaryView) -> Iterator[Block]:
    if (largest := summary.test["largest_rows"])["share"] > CARRYING_SHARE:
        yield (
            f"Of the gain, {summary.money(largest['gain'])} comes from the best "
            f"{rows(largest['rows'])}. All the other rows together contribute "
            f"{summary.money(largest['gain_of_the_rest'])}."
        )


def _render_today(summary: SummaryView) -> Iterator[Block]:
    if today := summary.test["baselines"].get("today"):
        yield heading("The current rule's decisions and the actual outcomes")
        yield from _by_outcome(summary, "_today", today["payoff"])


def _by_outcome(summary: SummaryView, side: str, payoff: float | None) -> Iterator[Markup]:
    """Yield tables by action and outcome. ``side`` ends the keys of the policy or of today."""
    test, size = summary.test, len(summary.test["outcomes"])
    lines: list[Figures] = []
    for place, one in enumerate(test["actions"]):
        cells = test["results"][place * size : (place + 1) * size]
        lines.append({"name": summary.action(one["action"]).name, "cells": [*cells, one]})
    total = {f"rows{side}": test["population"] or test["rows"], f"payoff{side}": payoff}
    lines.append({"name": "Total", "cells": [*test["outcomes"], total], "chosen": True})
    names = [f"Rows with {summary.outcome(one['outcome'])}" for one in test["outcomes"]]
    *columns, last = (
        Column(name, nth("cells", place), lambda sums: _cell(summary, side, sums) or "")
        for place, name in enumerate([*names, "All rows"])
    )
    for start in range(0, size, OUTCOMES_PER_TABLE):
        end = start + OUTCOMES_PER_TABLE
        yield table(lines, Column("Decision", "name"), *columns[start:end], *[last] * (end >= size))


def _cell(summary: SummaryView, side: str, sums: Figures) -> str | None:
    if (size := sums[f"rows{side}"]) is None:
        return None
    payoff = sums[f"payoff{side}"]
    return rows(size) if payoff is None else stacked(summary.money(payoff), rows(size))


SECTIONS = (
    Section("actions", _actions, _render_actions),
    Section("outcomes", _outcomes),
    Section("largest_rows", _largest_rows, _render_largest_rows),
    Section("results", _results, _render_today),
)
