"""A report's first screen: the gain, how sure it is, what to do next, and what qualifies it."""

from collections.abc import Iterator
from itertools import islice

from markupsafe import Markup

from bottomline.errors import listing
from bottomline.report import layout
from bottomline.report.blocks import Block, first_screen, tiles
from bottomline.report.numbers import number, percent, shown_savings
from bottomline.report.sections import (
    checks,
    constraints,
    fairness,
    headline,
    promotion,
    quantities,
    unseen,
)
from bottomline.report.summary import headline_gain, is_loss, may_claim_gain, new_rows
from bottomline.report.view import SummaryView

INTERVAL_BAR = Markup(
    '<div class="interval" role="img" aria-label="The gain and its 95% interval, compared with '
    'zero"><i class="reach" style="left: {reach.left}%; width: {reach.width}%"></i>'
    '<i class="zero" style="left: {reach.zero}%"><span>0</span></i>'
    '<i class="point" style="left: {point}%"></i>'
    '<i class="label" style="left: {point}%; translate: -{point}%">{label}</i></div>'
)
# An impact ratio below this is usually taken as a sign of adverse impact.
FOUR_FIFTHS = 0.8


def tone(summary: SummaryView) -> str:
    """Return the style that colours the first screen."""
    if not may_claim_gain(summary.test):
        return "unproven"
    is_clear = headline_gain(summary.test)["gain_is_clear"]
    return ("proven" if is_clear else "unproven") if summary.is_priced else "scored"


def render(summary: SummaryView) -> list[Block]:
    """Return the first screen."""
    lead = [*headline.sentences(summary)[:2], *islice(unseen.sentences(summary), 1)]
    cautions = [*broken_constraints(summary), *checks.cautions(summary)]
    if (lowest := fairness.impact_ratio(summary)) is not None and lowest < FOUR_FIFTHS:
        cautions.append(" ".join(fairness.sentences(summary)))
    about = about_the_rows(summary, "Bottomline report")
    verdict = headline.verdict(summary)
    return first_screen(about, verdict, lead, figures(summary), _next_step(summary), cautions)


def about_the_rows(summary: SummaryView, page: str) -> list[str | None]:
    """Name a page, what is predicted, and the rows' source."""
    data = summary.data
    subject = summary.get("outcome_names", {}).get(str(data["positive"])) or data["target"]
    return [page, subject and f"{summary.terms.subject} {subject}", data["source"]]


def figures(summary: SummaryView) -> Iterator[Markup]:
    """Yield the gain's interval as a bar, and the key figures."""
    if not may_claim_gain(summary.test):
        return
    if (gain := headline_gain(summary.test))["gain_interval"]:
        low, high = gain["gain_interval"]
        yield INTERVAL_BAR.format(
            reach=layout.bar(low, high, []),
            point=layout.bar(gain["gain"], gain["gain"], [low, high]).left,
            label=f"95% interval: {summary.money(low)} to {summary.money(high)}",
        )
    yield tiles(dict(_key_figures(summary)), "key")


def broken_constraints(summary: SummaryView) -> Iterator[str]:
    """Name the constraints that the decisions violated."""
    for one, sentence in zip(summary.test["limits"], constraints.sentences(summary), strict=True):
        if one["state"] == "broken":
            yield sentence


def _next_step(summary: SummaryView) -> Iterator[str]:
    test, gain = summary.test, headline_gain(summary.test)
    if leaks := test["checks"]["leaks"]:
        yield f"Find out when {listing(leaks)} is filled in, before you use any figure here."
    elif not may_claim_gain(test):
        yield "Test the policy on rows that it has not seen."
    elif "promotion" in summary and (check := promotion.check_sentences(summary))[1:]:
        yield from (check[0], "Do not make it live.", *check[1:])
    elif not summary.is_priced:
        yield "To see what the policy earns, say what each decision is worth in the objective."
    elif is_loss(gain):
        yield f"Do not use this policy in place of {summary.baseline_kind}."
    elif not gain["gain_is_clear"]:
        yield "Do not rely on a gain yet. Test on more rows, or give the models better columns."
    elif any(one["state"] == "broken" for one in test["limits"]):
        yield "Tighten the violated constraint or use a budget, and test the policy again."
    elif test["today"]:
        yield "Have the payoffs confirmed. Then use the policy, and monitor what it earns."
    else:
        yield (
            "Have the payoffs confirmed, and give your current rule as the baseline. If the gain "
            "holds against that too, use the policy."
        )
    if "promotion" in summary and not (check := promotion.check_sentences(summary))[1:]:
        yield check[0]


def _key_figures(summary: SummaryView) -> Iterator[tuple[str, str]]:
    new, gain = new_rows(summary.test), headline_gain(summary.test)
    word = "Gain" if gain["gain_is_clear"] else "Difference"
    if not summary.is_priced:
        yield "Score", number(new["score"])
    else:
        yield f"Total {word.lower()}", summary.money(gain["gain"])
        if yearly := summary.get("yearly"):
            yield f"{word} a year", summary.money(yearly["gain"])
        yield f"{word} per row", summary.money(gain["gain_per_row"])
    if gain["gain_is_clear"] and shown_savings(gain["savings"]) is not None:
        yield "Savings", percent(gain["savings"])
    if added := new["no_model"]:
        doubt = "" if added["gain_is_clear"] else " (no gain proven)"
        yield f"Added by the model{doubt}", summary.money(added["gain"])
    if (flagged := summary.test["flagged_share"]) is not None:
        yield "Rows flagged", percent(flagged)
    if supplied := new.get("quantity"):
        yield quantities.label(summary, "Service level"), percent(supplied["service_level"])
