"""The sentences that only an experiment needs."""

from collections.abc import Iterator
from typing import Any

from bottomline.errors import listing
from bottomline.report import numeric_wording
from bottomline.report.numbers import money, number, percent, rows
from bottomline.report.summary import Summary, headline_gain, is_loss

FAR_MORE = 1_000
DESIGNS = {
    "stated": "The actions were assigned with the propensities that were stated.",
    "constant": (
        "No column predicts which action a row got, so the figures assume that the actions were "
        "assigned at random."
    ),
    "estimated": (
        "The actions were not assigned at random. The figures assume that the table has every "
        "column that affected both the action and the outcome. No data can confirm that, and the "
        "interval does not allow for its being wrong."
    ),
}


def figures(summary: Summary) -> Any:
    """Return the figures of the experiment, or None if there was none."""
    return summary["test"].get("experiment")


def effect_name(summary: Summary) -> str:
    """Name what the effects are on."""
    outcomes, target = summary["policy"]["outcomes"], numeric_wording.target_name(summary)
    if len(outcomes) != 2:
        return "the payoff" if outcomes else target
    name = summary.get("outcome_names", {}).get(str(outcomes[1])) or f"{target} = {outcomes[1]}"
    return f"the probability of {name}"


def effect(summary: Summary, value: float) -> str:
    """Write an effect in its own unit."""
    if (count := len(summary["policy"]["outcomes"])) == 2:
        return f"{100 * value:+.3g} points"
    return money(value, summary["currency"]) if count else "+" * (value > 0) + number(value)


def rule_sentence(summary: Summary) -> str:
    """Say how the policy decides a row."""
    inputs = [f"each action's effect on {numeric_wording.target_name(summary)}"]
    if columns := summary["objective"]["columns"]:
        inputs.append(f"the row's {listing(columns, 4)}")
    if summary["test"]["limits"]:
        inputs.append("the shadow price of each constraint")
    return (
        "For each row, the policy chooses the action with the highest expected payoff. It takes "
        f"into account {', and '.join(inputs)}. The control is '{summary['policy']['actions'][0]}'."
    )


def headline(summary: Summary) -> Iterator[str]:
    """Say how the figures were measured and, if they prove nothing, what would."""
    if not (found := figures(summary)):
        return
    yield "Each row got only one action, so these payoffs are estimates from the experiment."
    if found["design"] == "constant":
        yield DESIGNS["constant"]
    gain, tested = headline_gain(summary["test"]), summary["test"]["rows"]
    if gain["gain_is_clear"] or is_loss(gain):
        return
    if not (needed := found["rows_needed"]):
        yield "The policy expects no gain either, so a larger test would not prove one."
    elif needed > FAR_MORE * tested:
        yield "The policy expects so small a gain that no realistic test would prove it."
    elif needed > tested:
        yield (
            f"It would take about {rows(needed, 'test')} to prove the gain that the policy "
            "expects, with a probability of 80%."
        )
    else:
        yield (
            f"About {rows(needed, 'test')} should have proved the gain that the policy expects, so "
            f"the real one is probably smaller. To prove half of it takes {rows(4 * needed)}."
        )


def overlap_sentences(summary: Summary) -> Iterator[str]:
    """Name each action that some rows could not have got."""
    total = summary["test"]["population"] or summary["test"]["rows"]
    for arm in (one for one in figures(summary)["arms"] if one["impossible"]):
        yield (
            f"Of the test rows, {percent(arm['impossible'] / total)} could not have got "
            f"'{arm['action']}', or hardly ever did. Its effect on them is unknown, so no gain or "
            "loss is claimed from it there."
        )
