"""A summary in plain words, the same in the terminal and on the page."""

from typing import Any

WAYS = {
    "flag_all": "flagging all rows",
    "flag_none": "flagging no rows",
    "cut_at_half": "a cut at probability 0.5",
}
RULES = {
    "expected_value": "Expected value",
    "threshold": "A cut on the probability",
    "objective": "The objective's decision function",
}
NOT_APPLICABLE = "n/a"


def money(value: float | None) -> str:
    """Write a sum to the cent, or to three digits if that would hide it."""
    if value is None:
        return NOT_APPLICABLE
    return f"{value:.3g}" if 0 < abs(value) < 0.1 else f"{value + 0.0:,.2f}"


def number(value: Any) -> str:
    """Write a count, a score or a setting."""
    if isinstance(value, float):
        return money(value) if abs(value) >= 1000 else f"{value + 0.0:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return NOT_APPLICABLE if value is None else str(value)


def percent(value: float | None) -> str:
    """Write a share."""
    return NOT_APPLICABLE if value is None else f"{value:.1%}"


def headline(summary: dict[str, Any]) -> list[str]:
    """Return the result on the test rows, in a sentence or two."""
    test, objective = summary["test"], summary["objective"]
    rows = f"On {test['rows']:,} test rows of {summary['data']['source']}"
    if test["payoff"] is None:
        better = "higher" if objective["greater_is_better"] else "lower"
        own = [f"{name} {number(test['metrics'][name])}" for name in objective["metrics"]]
        return [
            f"{rows} the policy scores {number(test['score'])} ({objective['name']}; "
            f"{better} is better).",
            *([f"Its metrics there: {', '.join(own)}."] if len(own) > 1 else []),
        ]
    way = WAYS[test["best_constant"]]
    payoff = f"{rows} the policy's payoff is {money(test['payoff'])}."
    savings = "" if test["savings"] is None else f" (savings {percent(test['savings'])})"
    gain = f"{money(test['gain'])} over {way}{savings}"
    if test["gain_is_clear"]:
        return [payoff, f"That is a gain of {gain}."]
    return [payoff, f"No proven gain: {gain} is not clearly above zero."]


def rule_sentence(summary: dict[str, Any]) -> str:
    """Say when the policy flags a row."""
    policy = summary["policy"]
    flags = f"It decides {summary['data']['positive']!r}"
    if policy["rule"] == "expected_value":
        return f"{flags} where that has the higher expected payoff."
    threshold = number(policy["threshold"])
    if policy["rule"] == "threshold":
        return f"{flags} where the probability is above {threshold}."
    return f"{flags} by the objective's decision function, at the threshold {threshold}."


def search_sentence(summary: dict[str, Any]) -> str:
    """Say what the search tried, and what won."""
    search = summary["search"]
    lost = "".join(f", {search[how]:,} {how}" for how in ("dropped", "failed") if search[how])
    return (
        f"Best of {search['trials']:,} trials{lost}: {search['best_params']['model']}, with an "
        f"out-of-fold score of {number(search['optimistic_score'])} (optimistic)."
    )


def blend_sentence(summary: dict[str, Any]) -> str:
    """Say what the policy's models are."""
    search = summary["search"]
    if search["blended"] == 1:
        return f"The policy is made from one trial of {next(iter(search['shares']))}."
    shares = ", ".join(f"{name} {share:.0%}" for name, share in search["shares"].items())
    return f"The policy blends {search['blended']} trials: {shares}."
