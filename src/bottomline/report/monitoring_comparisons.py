"""What monitoring says of overrides and of challengers."""

from collections.abc import Iterator
from functools import partial

from bottomline.report.numbers import money, percent, span
from bottomline.report.summary import Figures, policy_name

VERDICTS = {"gain": "Clearly better", "loss": "Clearly worse", None: "No proven difference"}


def override_sentences(summary: Figures) -> Iterator[str]:
    """Say how often people overruled the policy, and what that earned or cost."""
    if not (found := summary.get("overrides")):
        return
    total = summary["total"]
    share = percent(found["changed"] / total["decisions"])
    yield (
        f"Of the {total['decisions']:,} decisions, {found['changed']:,} were overridden ({share})."
        + " The payoff counts the actions really taken." * (total["payoff"] is not None)
    )
    for name, size in found.get("rules", {}).items():
        yield f"Of those, {size:,} had been decided by the rule {name!r}."
    yield from _gain("The overrides'", found, summary)
    if size := found["lost"]:
        yield (
            f"The policy's rates leave out the {size:,} rows whose outcomes under its own "
            "decisions nobody saw, and the advice on retraining allows for that."
        )


def challenger_sentences(summary: Figures, found: Figures) -> Iterator[str]:
    """Say how one challenger did against the policy that was live."""
    name, live = (policy_name(summary, found[key]) for key in ("policy", "live"))
    if not found["rows"]:
        why = found["problem"] or "The outcomes of its rows have not been fully reported yet."
        yield f"Policy {name} cannot be compared with policy {live} in shadow. {why}"
        return
    yield (
        f"In shadow, policy {name} decided {found['changed']:,} of {found['rows']:,} rows "
        f"differently from policy {live}."
    )
    verdict = found["verdict"]
    yield f"It is {VERDICTS[verdict].lower()}." if verdict else "No difference is proven."
    yield from _gain("Its", found, summary)
    low, high = found["gain_interval"] or (0, 0)
    if not verdict and low * high > 0:
        yield "By one policy's estimate, the rows that were not measured may outweigh that."
    if found["problem"]:
        yield f"Some of its runs are left out. {found['problem']}"


def unpriced_sentences(summary: Figures) -> Iterator[str]:
    """Say if the money lacks some overridden rows."""
    if size := summary["total"].get("unpriced"):
        yield (
            f"That leaves out {size:,} overridden rows, so it is not the whole payoff. An earlier "
            "release logged them without the payoffs of other actions. To count them, score the "
            "same files again with the same policy."
        )


def _gain(whose: str, found: Figures, summary: Figures) -> Iterator[str]:
    """Say what was measured and what is only estimated, and which of those the interval is for."""
    write = partial(money, currency=summary["currency"])
    bounds = span(found["gain_interval"], write)
    if found["gain"] is not None:
        gain = f"{whose} gain"
        if found["measured"] < found["changed"]:
            gain += f" on the {found['measured']:,} rows where it can be measured"
        interval = f", with a 95% interval from {bounds}" * bool(bounds and not found["bounded"])
        yield f"{gain} is {write(found['gain'])}{interval}."
    if size := found["estimated"]:
        rows = f"{size:,} other" if found["gain"] is not None else f"{size:,} of those"
        yield (
            f"For {rows} rows, the outcomes do not show the gain. It is estimated at "
            f"{write(found['estimated_gain'])}, but that is not measured."
        )
    if bounds and (size := found["bounded"]):
        some = "them" if size == found["estimated"] else f"{size:,} of them"
        yield f"Allowing for any outcome on {some}, the gain's 95% interval is from {bounds}."
