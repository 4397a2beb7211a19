"""The promotion check, and the comparison with the live policy in plain words."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from bottomline.evaluation.totals import Figures
from bottomline.report import fairness_wording, wording
from bottomline.report.numbers import money, number, percent, rows
from bottomline.report.summary import Summary, headline_gain, is_loss, may_claim_gain


def refusals(summary: Summary) -> list[str]:
    """Return each reason why the summary's policy should not go live. This is the one check.

    A minimum impact ratio is applied on top of it, as that can be given when promoting.
    """
    test, promotion, reasons = summary["test"], summary["promotion"], []
    if not may_claim_gain(test) or not (
        test["payoff"] is None or headline_gain(test)["gain_is_clear"]
    ):
        reasons.append(f"{wording.verdict(summary)}.")
    if (score := promotion["over_no_model"]) and not score["gain_is_clear"]:
        reasons.append(
            f"No proven gain over deciding without a model: the policy scores "
            f"{number(score['candidate'])}, compared with {number(score['other'])}."
        )
    for constraint in (one for one in test["limits"] if one["state"] == "broken"):
        reasons.append(
            f"It violates the constraint that {wording.constraint_name(summary, constraint)}: the "
            f"test rows gave {wording.constraint_value(summary, constraint, constraint['value'])}."
        )
    if promotion["not_compared"]:
        reasons.append(f"It cannot be compared with the live policy. {promotion['not_compared']}")
    elif promotion["comparison"] and is_loss(promotion["comparison"]):
        reasons.append("It is clearly worse than the live policy.")
    return reasons


def impact_ratio(summary: Summary) -> float | None:
    """Return the lowest impact ratio on the test rows, unless one is missing or is a guess."""
    found = summary["test"].get("fairness")
    if not found or found["is_assumed"] or not all(one["is_measured"] for one in found["columns"]):
        return None
    return float(found["lowest"]["value"])


def comparison_sentences(summary: Summary) -> list[str]:
    """Say how the policy did against the live one, if they were compared."""
    promotion = summary["promotion"]
    if not (found := promotion["comparison"]):
        return []
    priced = summary["test"]["payoff"] is not None
    written: Any = partial(money, currency=summary["currency"]) if priced else number
    result = "No difference is proven"
    if found["gain_is_clear"] or is_loss(found):
        result = f"This policy is clearly {'better' if found['gain_is_clear'] else 'worse'}"
    low, high = map(written, found["gain_interval"])
    return [
        f"On the {rows(found['rows'], 'test')} that neither was trained on, this policy's "
        f"{'payoff' if priced else 'score'} is {written(found['candidate'])}, compared with "
        f"{written(found['live'])} for the live policy {promotion['live']}.",
        f"{result}: its {'gain' if priced else 'lead'} is {written(found['gain'])}, with a 95% "
        f"interval from {low} to {high}.",
        *["Both are valued by this policy's payoffs."] * (priced and bool(promotion["changes"])),
        f"It would change {percent(found['changed_share'])} of the decisions.",
    ]


def change_sentences(changes: list[Figures]) -> Iterator[str]:
    """Say how the payoffs and the constraints differ from the live policy's."""
    for one in changes:
        live, new = ("not set" if one[key] is None else one[key] for key in ("live", "candidate"))
        yield f"`{one['key']}` changes from {live} to {new}."


def refit_sentence(summary: Summary) -> str | None:
    """Say which model the figures describe, if another one is stored."""
    if not (refit := summary.get("refit")):
        return None
    fitted = wording.fitted_rows(summary)
    return (
        f"These figures describe the policy as fitted to the {summary['data']['train_rows']:,} "
        f"{fitted}. The candidate that is stored for scoring is refitted on all {refit['rows']:,} "
        "rows, so that it also learns from the test rows. No rows are left to test that one on."
    )


def check_sentences(summary: Summary) -> list[str]:
    """Say whether the policy may go live."""
    if summary["promotion"]["live"] == (name := summary["policy"]["name"]):
        return [f"The policy {name} is the live one."]
    least = summary["promotion"].get("min_impact_ratio")
    if reasons := refusals(summary) + fairness_wording.refusal(impact_ratio(summary), least):
        return [f"The candidate {name} fails the promotion check.", *reasons]
    return [f"The candidate {name} passes the promotion check."]


def for_the_terminal(summary: Summary) -> list[str]:
    """Return what a run says of its candidate."""
    check, promotion = check_sentences(summary), summary["promotion"]
    if promotion["live"] != summary["policy"]["name"] and not check[1:]:
        check[0] += " To make it live, run `bottomline promote`."
    lines = [*filter(None, [refit_sentence(summary)]), *comparison_sentences(summary)]
    changes = [f"Against the live policy, {one}" for one in change_sentences(promotion["changes"])]
    return [*lines, *changes, " ".join(check)]
