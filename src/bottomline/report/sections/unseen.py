"""How many outcomes were hidden, open or censored, and how much of the money rests on estimates."""

from collections.abc import Iterator

import numpy as np

from bottomline.data.frames import Flags, finite
from bottomline.errors import listing
from bottomline.report.blocks import Block, Column, heading, note, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, percent, rows, span
from bottomline.report.section import Section
from bottomline.report.summary import Figures, interval_of
from bottomline.report.view import SummaryView

STATES = {
    "complete": ("Complete", ""),
    "hidden": ("Hidden by the decision", "are hidden"),
    "open": ("Still open", "are still open"),
    "censored": ("Sold out", "sold out"),
}
# A policy is untested if more than this share of the rows on which it takes a showing action are
# rows whose outcomes could not have been seen.
MAX_UNTESTED = 0.1
# If more than this share of the outcomes are hidden, open rows may have been taken for hidden ones.
MOSTLY = 0.9


def _figures(evaluation: Evaluation) -> Figures | None:
    """Count the rows by what was seen of them, and part the policy's payoff in the same way."""
    if (observed := evaluation.dataset.observed) is None:
        return None
    problem, states = evaluation.problem, observed.states
    seen = np.where(observed.complete, evaluation.observed_payoffs, 0)
    total = evaluation.ledger.total(evaluation.actions) if problem.payoffs else None
    extremes = (
        evaluation.ledger.extremes(evaluation.actions, evaluation.baseline) if total else None
    )
    figures: Figures = {
        "rows": {state: evaluation.count(states == state) for state in STATES},
        "observed_payoff": finite(seen.sum()),
        "estimated_payoff": finite((evaluation.payoffs - seen).sum()),
        "payoff_interval": total and interval_of(total.low, total.high),
        "possible_gain": None if extremes is None else extremes.sum(axis=1).tolist(),
        "horizon": problem.censoring.horizon,
        "hiding": [*problem.objective.hidden_actions],
        "unmeasured": evaluation.count(observed.chances == 0),
    }
    if problem.hiding.any():
        figures |= _of_hidden(evaluation, observed.chances == 0)
    return figures


def _of_hidden(evaluation: Evaluation, is_unmeasured: Flags) -> Figures:
    """Return what the model expects of the rows that nothing could prove, and of exploring."""
    ledger, hiding, preferred = evaluation.ledger, evaluation.problem.hiding, evaluation.preferred
    own, shows = ledger.expected(preferred), ~hiding[preferred.astype(np.intp)]
    forgone = ledger.expected(ledger.prediction.by_action.argmax(axis=1)) - own
    unproven, is_drawn = evaluation.unproven, evaluation.actions != preferred
    return {
        "unproven": evaluation.count(unproven),
        "unproven_promising": evaluation.count(unproven & (forgone > 0)),
        "unproven_expected_gain": finite(forgone[unproven].sum()),
        "showing": evaluation.count(shows),
        "untested": evaluation.count(shows & is_unmeasured),
        "untested_expected_payoff": finite(own[shows & is_unmeasured].sum()),
        "explored": evaluation.count(is_drawn),
        "explored_unproven": evaluation.count(is_drawn & unproven),
        "exploring_cost": finite((own - ledger.expected(evaluation.actions))[~unproven].sum()),
    }


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say how much of the payoff is estimated, which rows are unproven, and what exploring cost."""
    if not (own := summary.test.get("unseen")):
        return
    total = sum(own["rows"].values())
    shares = [
        f"{percent(size / total)} {STATES[state][1]}"
        for state, size in own["rows"].items()
        if size and state != "complete"
    ]
    bounds = span(own.get("payoff_interval"), summary.money)
    yield (
        f"The payoff is an estimate, as not every outcome was seen: {' and '.join(shares)}. The "
        f"rows whose outcomes are complete earned {summary.money(own['observed_payoff'])}, and "
        f"{summary.money(own['estimated_payoff'])} is estimated for the others."
        + f" The whole payoff has a 95% interval from {bounds}."
        * bool(bounds)
    )
    if own.get("unproven"):
        yield (
            f"{rows(own['unproven'])} are unproven: hardly any outcome of such rows has been seen, "
            f"so the policy gives them {listing(own['hiding'])}. Only exploring can show what they "
            "are worth."
        )
    if proven := own.get("explored", 0) - own.get("explored_unproven", 0):
        yield (
            f"Exploring shows the outcomes of {rows(proven, 'more')}, at an expected cost of "
            f"{summary.money(own['exploring_cost'])}."
        )
    if own.get("explored_unproven"):
        yield (
            f"Exploring also acts on {rows(own['explored_unproven'], 'unproven')}. What that costs "
            "cannot be known beforehand."
        )


def cautions(summary: SummaryView) -> Iterator[str]:
    """Say if much of what the policy does could not be tested. The promotion check refuses that."""
    own = summary.test.get("unseen") or {}
    if own.get("untested", 0) > MAX_UNTESTED * own.get("showing", 0):
        yield (
            f"The policy would act on {rows(own['untested'], 'test')} whose outcomes could not "
            "have been seen, so nothing shows what those would earn or lose. Score with `explore` "
            "first, so that some such rows get an outcome."
            + " If some rows have none only because they are still open, set `duration` instead."
            * (own["horizon"] is None)
        )


def estimate_cautions(summary: SummaryView) -> Iterator[str]:
    """Say if so little was seen that the estimate is impossible, or that a setting is missing."""
    if not (own := summary.test.get("unseen")):
        return
    gain, possible = summary.test["gain_over_yardstick"], own.get("possible_gain")
    if possible and not possible[0] - 0.01 <= gain <= possible[1] + 0.01:
        yield (
            f"Do not quote the estimated difference of {summary.money(gain)}. The possible "
            f"outcomes only allow a difference from {span(possible, summary.money)}. The estimate "
            "gives a few rows a very large weight, so test again when more outcomes are known."
        )
    if own["horizon"] is None and own["rows"]["hidden"] > MOSTLY * sum(own["rows"].values()):
        yield (
            "Most test rows have no outcome, so the report assumes that they were given "
            f"{listing(own['hiding'])}. If such rows are only still open, set `duration` and "
            "`horizon`."
        )


def assumptions(summary: SummaryView) -> Iterator[str]:
    """Say what the estimates take for granted, as no data could show it."""
    own = summary.test["unseen"]
    yield (
        "These figures assume that a decision does not change a row's outcome, and that future "
        "rows will be like the test rows."
    )
    if own["rows"]["hidden"]:
        yield (
            "They also assume that a hidden row is like the seen rows that have the same columns. "
            "Random exploring makes that true. If rows were turned away for something that the "
            "table does not hold, such as an interview, no method can know what they would have "
            "earned, and the figures may be too good."
        )
    if own["rows"]["open"]:
        yield (
            "They also assume that each outcome will show at the same ages as it did in the "
            f"{summary.fitted_rows}, and the interval allows for somewhat earlier or later ones. "
            "No method can know what happens at ages that no row has "
            "reached, so the interval allows for anything from no further event to an unchanged "
            "rate of them."
        )


def _render(summary: SummaryView) -> Iterator[Block]:
    own = summary.test["unseen"]
    yield table(
        [{"name": STATES[state][0], "rows": size} for state, size in own["rows"].items() if size],
        Column("Outcome", "name"),
        Column("Test rows", "rows", count),
    )
    yield note(
        own["rows"]["hidden"]
        and "A hidden row counts as what the model expects of it, corrected by the model's errors "
        "on the seen rows, each divided by its chance of being seen.",
        own["horizon"] is not None
        and f"An event after the age of {count(own['horizon'])} counts as none, in the money too.",
        own["rows"]["open"]
        and f"An open row counts as what is expected of it by the age of {count(own['horizon'])}, "
        "corrected by how the rows have done so far.",
        "The metrics, curves and outcome rates are those of the rows as far as they were seen.",
    )
    if own["unmeasured"] or own.get("unproven"):
        yield heading("Rows that prove nothing")
        yield from _unproven(summary, own)


def _unproven(summary: SummaryView, own: Figures) -> Iterator[str]:
    if own["unmeasured"]:
        yield (
            f"The outcomes of {rows(own['unmeasured'], 'test')} had no chance of being seen. On "
            f"those, the policy and every baseline count as choosing {listing(own['hiding'])}, so "
            "no gain is claimed there."
        )
    if own["untested"]:
        yield (
            f"The policy would choose otherwise for {count(own['untested'])} of them, and expects "
            f"{summary.money(own['untested_expected_payoff'])} from that. No other figure "
            "includes this estimate."
        )
    if own["unproven_promising"]:
        yield (
            f"The model would act on {count(own['unproven_promising'])} of the unproven rows, and "
            f"expects to gain {summary.money(own['unproven_expected_gain'])} there. That is only "
            "a guess, as it has seen hardly any such row, so the policy does not follow it."
        )


SECTION = Section("unseen", _figures, _render)
