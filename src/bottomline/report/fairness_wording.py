"""Fairness figures and monotone constraints in plain words. They state facts, and judge nothing."""

from collections.abc import Iterator

from bottomline.errors import listing
from bottomline.evaluation.totals import Figures
from bottomline.report import wording
from bottomline.report.summary import Summary


def ratio(value: float | None) -> str:
    """Write an impact ratio. It is rounded down, so that one below a limit never reads as it."""
    return "n/a" if value is None else f"{int(value * 100 + 1e-9) / 100:.2f}"


def favoured(summary: Summary) -> str:
    """Say what happens to the rows that get a favourable action."""
    actions = summary["test"]["fairness"]["favorable"]
    words = " or ".join(wording.action_words(summary, one).done for one in actions)
    if wording.only_flags(summary):
        words += f" as {wording.outcome_name(summary, summary['data']['positive'])}"
    return words


def sentences(summary: Summary) -> list[str]:
    """Say which group fares worst, and whether the policy reads a protected column."""
    if not (found := summary["test"].get("fairness")):
        return []
    lines = [*_lowest(summary, found)]
    if read := [one["column"] for one in found["columns"] if one["is_read"]]:
        lines.append(f"The policy decides by {listing(read)}, although that is named as protected.")
    return lines


def _lowest(summary: Summary, found: Figures) -> Iterator[str]:
    unmeasured = [one["column"] for one in found["columns"] if not one["is_measured"]]
    if unmeasured and found["favorable"]:
        yield (
            f"There is no impact ratio for {listing(unmeasured)}. It takes two groups that are "
            f"large enough, and some rows that are {favoured(summary)}."
        )
    if not (lowest := found["lowest"]):
        return
    bounds = " to ".join(f"{one:.2f}" for one in lowest["interval"] or ())
    yield (
        f"The lowest impact ratio is {ratio(lowest['value'])}"
        + f" (95% interval {bounds})" * bool(bounds)
        + f", where {lowest['column']} is {lowest['group']}. It compares the shares of rows that "
        f"are {favoured(summary)}"
        + (
            ", which is assumed to be what people want. If it is not, set `favorable`."
            if found["is_assumed"]
            else "."
        )
    )
    if today := found["lowest_today"]:
        yield f"Under the current rule, the lowest is {ratio(today['value'])}."


def refusal(lowest: float | None, least: float | None) -> list[str]:
    """Say why a policy's lowest impact ratio is not enough, if it is not."""
    if least is None or (lowest is not None and lowest >= least):
        return []
    if lowest is None:
        return [
            f"It has no impact ratio to compare with the minimum of {least:g}. That takes "
            "`data.protected`, `fairness.favorable`, and enough test rows of each column's groups."
        ]
    return [f"Its lowest impact ratio is {ratio(lowest)}, which is below the minimum of {least:g}."]


def alternative(line: Figures) -> str:
    """Say what an alternative is."""
    if line["without"]:
        return f"The ensemble without {listing(line['without'])}"
    return "One trial alone" if line["name"].startswith("trial") else "The search's own policy"


def monotone_sentences(summary: Summary) -> Iterator[str]:
    """State the monotone constraints."""
    outcome = wording.outcome_name(summary, summary["data"]["positive"])
    for direction, never in ((1, "falls"), (-1, "rises")):
        curves = summary["test"]["monotone"]
        if names := [one["column"] for one in curves if one["direction"] == direction]:
            any_of = "any of " * (len(names) > 1) + ", ".join(names)
            yield f"The probability of {outcome} never {never} with a rise in {any_of}."
