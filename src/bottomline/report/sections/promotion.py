"""The promotion check, and the comparison with the live policy that ``comparison.py`` works out."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from bottomline.report.blocks import Block, Column, bold, code, heading, note, paragraph, table
from bottomline.report.numbers import count, number, percent, rows, span
from bottomline.report.section import Section
from bottomline.report.sections import fairness, unseen
from bottomline.report.sections.constraints import constraint_name, constraint_value
from bottomline.report.sections.headline import verdict
from bottomline.report.summary import Figures, headline_gain, is_loss, may_claim_gain, policy_name
from bottomline.report.view import SummaryView

MAX_CHANGES = 24


def refusals(summary: Mapping[str, Any]) -> list[str]:
    """Return each reason why the summary's policy should not go live. This is the one check.

    A minimum impact ratio is applied on top of it, as that can be given when promoting.
    """
    view, promotion, reasons = SummaryView(summary), summary["promotion"], []
    is_unproven = view.is_priced and not headline_gain(view.test)["gain_is_clear"]
    # Rows that drift or are mostly unseen seldom prove a gain. Waiting for proof would keep an
    # older policy that has none either, so an estimated gain will do.
    is_hard_to_prove = view.data["time"] is not None or view.test.get("unseen")
    if is_unproven and is_hard_to_prove and promotion["comparison"]:
        is_unproven = headline_gain(view.test)["gain"] <= 0
    if is_unproven or not may_claim_gain(view.test):
        reasons.append(f"{verdict(view)}.")
    reasons += unseen.cautions(view)
    if (score := promotion["over_no_model"]) and not score["gain_is_clear"]:
        reasons.append(
            f"No proven gain over deciding without a model: the policy scores "
            f"{number(score['candidate'])}, compared with {number(score['other'])}."
        )
    for one in (one for one in view.test["limits"] if one["state"] == "broken"):
        reasons.append(
            f"It violates the constraint that {constraint_name(view, one)}: the test rows gave "
            f"{constraint_value(view, one, one['value'])}."
        )
    if promotion["not_compared"]:
        reasons.append(f"It cannot be compared with the live policy. {promotion['not_compared']}")
    elif promotion["comparison"] and is_loss(promotion["comparison"]):
        reasons.append("It is clearly worse than the live policy.")
    return reasons


def check_sentences(summary: SummaryView) -> list[str]:
    """Say whether the policy may go live."""
    promotion, name = summary["promotion"], policy_name(summary, summary.policy["name"])
    if promotion["live"] == summary.policy["name"]:
        return [f"Policy {name} is the live one."]
    too_low = fairness.refusal(fairness.impact_ratio(summary), promotion.get("min_impact_ratio"))
    reasons = refusals(summary) + too_low
    return [f"Policy {name} {'fails' if reasons else 'passes'} the promotion check.", *reasons]


def comparison_sentences(summary: Mapping[str, Any]) -> list[str]:
    """Say how the policy did against the live one, if they were compared."""
    view, promotion = SummaryView(summary), summary["promotion"]
    if not (found := promotion["comparison"]):
        return []
    total, lead = ("payoff", "gain") if view.is_priced else ("score", "lead")
    write: Callable[[float], str] = view.money if view.is_priced else number
    is_repriced = bool(view.is_priced and promotion["changes"])
    result = "No difference is proven"
    if found["gain_is_clear"] or is_loss(found):
        result = f"This policy is clearly {'better' if found['gain_is_clear'] else 'worse'}"
    tested = f"the {rows(found['rows'], 'test')} that neither was trained on"
    if view.test.get("sample"):
        tested = "the test rows that neither was trained on"
    if any(view.test.get(key) for key in ("sample", "unseen", "experiment")):
        total = f"estimated {total}"
    return [
        f"On {tested}, this policy's {total} "
        f"is {write(found['candidate'])}, compared with {write(found['live'])} for the live policy "
        f"{policy_name(summary, promotion['live'])}.",
        f"{result}: its {lead} is {write(found['gain'])}, with a 95% interval from "
        f"{span(found['gain_interval'], write)}.",
        *["Both are valued by this policy's payoffs."] * is_repriced,
        f"It would change {percent(found['changed_share'])} of the decisions.",
    ]


def change_sentences(changes: list[Figures]) -> Iterator[str]:
    """Say how the payoffs and the constraints differ from the live policy's."""
    for one in changes:
        live, new = ("not set" if one[key] is None else one[key] for key in ("live", "candidate"))
        yield f"`{one['key']}` changes from {live} to {new}."


def _render(summary: SummaryView) -> Iterator[Block]:
    promotion, (check, *reasons) = summary["promotion"], check_sentences(summary)
    yield paragraph(bold(check), *reasons, style="caution" if reasons else "")
    if not promotion["live"]:
        yield "No policy was live when this one was tested, so there was none to compare it with."
    if promotion["changes"]:
        yield heading("The payoffs, constraints or rules change")
        yield table(
            promotion["changes"],
            Column("Parameter", "key", code),
            Column("Live policy", partial(_setting, "live"), style="words"),
            Column("This policy", partial(_setting, "candidate"), style="words"),
        )
    if promotion["comparison"]:
        yield from _comparison(summary, promotion["comparison"])


def _setting(side: str, change: Figures) -> Any:
    return "Not set" if change[side] is None else change[side]


def _comparison(summary: SummaryView, found: Figures) -> Iterator[Block]:
    def rate(one: Figures) -> float | None:
        return one["positives"] and one["positives"] / one["rows"]

    yield paragraph(*comparison_sentences(summary))
    if found["changes"]:
        yield heading("The decisions that would change")
        yield table(
            found["changes"][:MAX_CHANGES],
            Column("Live policy", "live", lambda one: summary.action(one).name),
            Column("This policy", "candidate", lambda one: summary.action(one).name, "words"),
            Column("Rows", "rows", count),
            Column(f"Rate of {summary.positive}", rate, percent),
            Column("Gain from the change", "gain", summary.money),
        )
    valued_by = "payoffs" if summary.is_priced else "objective"
    left_out, refitted = found["left_out"], found["refitted_rows"]
    yield note(
        f"Each policy decides by its own rule, and both are valued by this policy's {valued_by}.",
        left_out
        and f"The comparison leaves out {rows(left_out, 'test')} that one of them was trained on, "
        "or does not decide.",
        refitted
        and f"The live policy has seen later rows than this policy's {summary.fitted_rows}. To be "
        f"fair to both, this policy was first refitted on the {rows(refitted)} up to the same "
        "time.",
        len(found["changes"]) > MAX_CHANGES
        and "The rarer changes are listed only in the summary file.",
        "The ledger has both decisions for each row.",
    )


SECTION = Section("promotion", render=_render)
