"""How often each business rule applied, and what it cost or earned."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bottomline.data.frames import finite
from bottomline.errors import listing
from bottomline.policy.policy import decider_of
from bottomline.report.blocks import Block, Column, code, heading, note, stacked, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, rows, span
from bottomline.report.section import Section
from bottomline.report.summary import Figures, interval_of
from bottomline.report.view import SummaryView


def _figures(evaluation: Evaluation) -> list[Figures]:
    """Compare the policy with itself without each rule, within the same budget."""
    ledger, deployment = evaluation.ledger, replace(evaluation.deployment, explore=0.0)
    if (applied := ledger.prediction.rules) is None:
        return []
    decider, ours, found = decider_of(evaluation.policy), evaluation.preferred, []
    ledger, decided_by = ledger.beside(ours), decider.decided_by(ledger.prediction, ours)
    for place, rule in enumerate(applied.rules):
        without = replace(ledger.prediction, rules=applied.without(place))
        theirs = deployment.run(ledger, decider, without)
        is_changed, is_measured = ours != theirs, ledger.estimator.compares(ours, theirs)
        # Nothing is claimed of the other rows, so they count as unchanged.
        gain = (
            ledger.compare(ours, np.where(is_measured, theirs, ours))
            if ledger.problem.payoffs
            else None
        )
        unseen = (ledger.expected(ours) - ledger.expected(theirs))[is_changed & ~is_measured]
        is_shown = gain and (is_changed & is_measured).any()
        found.append(
            dict.fromkeys(["when", "action", "forbid", "low", "high", "code"])
            | rule.to_dict()
            | {
                "applies": evaluation.count(applied.holds[place]),
                "decided": evaluation.count(decided_by == place),
                "gave_way": evaluation.count(applied.gave_way(place, ours)),
                "changed": evaluation.count(is_changed),
                "gain": finite(gain.total) if gain and (is_shown or not unseen.size) else None,
                "gain_interval": interval_of(gain.low, gain.high) if gain and is_shown else None,
                "unmeasured": evaluation.count(is_changed & ~is_measured),
                "estimated_gain": finite(unseen.sum()) if unseen.size else None,
            }
        )
    return found


def cautions(summary: SummaryView) -> Iterator[str]:
    """Name the rules that some decisions break."""
    for one in (one for one in summary.test.get("business_rules", ()) if one["gave_way"]):
        yield (
            f"The rule {one['name']!r} gives way to an earlier rule on {rows(one['gave_way'])}. If "
            "it must always hold, put it first."
        )


def _effect_of(rule: Figures) -> str:
    """Say what a rule does."""
    if rule["action"] is not None:
        return f"Must get '{rule['action']}'"
    if rule["forbid"]:
        return f"May not get {listing(rule['forbid'])}"
    if rule["low"] == rule["high"]:
        return f"Must be {rule['low']}"
    sides = {"at least": rule["low"], "at most": rule["high"]}
    return "Must be " + " and ".join(f"{k} {one}" for k, one in sides.items() if one is not None)


def _gain(summary: SummaryView, rule: Figures) -> str:
    words = "Not measurable" if rule["gain"] is None else summary.money(rule["gain"])
    small = [span(rule["gain_interval"], summary.money)]
    if rule["estimated_gain"] is not None:
        estimate = summary.money(rule["estimated_gain"])
        unmeasured = rows(rule["unmeasured"])
        small.append(f"The model expects {estimate} on {unmeasured} where it cannot be measured")
    return stacked(words, ". ".join(filter(None, small)))


def _render(summary: SummaryView) -> Iterator[Block]:
    """Yield the table of the rules."""
    yield heading("Business rules")
    yield table(
        summary.test["business_rules"],
        Column("Rule", lambda one: stacked(one["name"], one["when"] and code(one["when"]))),
        Column("Effect", _effect_of, style="words"),
        Column("Rows that it applies to", "applies", count),
        Column("Decisions that it changes", "changed", count),
        *[Column("Gain from the rule", partial(_gain, summary))] * summary.is_priced,
    )
    yield note(
        "Each line compares the policy with the same policy without that one rule, so the lines do "
        "not add up.",
        summary.is_priced
        and "A negative gain is what the rule costs, and its 95% interval is under it. It counts "
        "only the payoffs, and no fine or complaint that the rule prevents.",
        summary.test["budget"]
        and "What a rule frees or takes of the budget changes other rows' decisions too.",
        summary.test["limits"] and "The constraints keep their shadow prices in that comparison.",
    )


SECTION = Section("business_rules", _figures, _render)
