"""A summary in plain words, the same in the terminal and on the page."""

from typing import Any

from bottomline.errors import listing

HELD = {
    "held": "held",
    "within_error": "held within sampling error",
    "broken": "was broken",
    "undefined": "could not be measured",
}
LEFT_OUT = {"identifier": "row identifiers", "constant": "constant"}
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


def count(rows: float | None) -> str:
    """Write a number of rows, which weights can make a fraction."""
    if rows is None:
        return NOT_APPLICABLE
    return f"{rows:,.0f}" if rows >= 100 else f"{rows:.3g}"


def percent(value: float | None, digits: int = 1) -> str:
    """Write a share."""
    return NOT_APPLICABLE if value is None else f"{value:.{digits}%}"


def headline(summary: dict[str, Any]) -> list[str]:
    """Return the result on the test rows, in a sentence or two."""
    test, objective = summary["test"], summary["objective"]
    rows = f"On {test['rows']:,} test rows of {summary['data']['test_source']}"
    weighted = f", weighted to {count(test['population'])}," if test["population"] else ""
    if test["payoff"] is None:
        better = "higher" if objective["greater_is_better"] else "lower"
        own = [f"{name} {number(test['metrics'][name])}" for name in objective["metrics"]]
        today = test["baselines"].get("today")
        return [
            f"{rows}{weighted} the policy scores {number(test['score'])} ({objective['name']}; "
            f"{better} is better).",
            *([f"Its metrics there: {', '.join(own)}."] if len(own) > 1 else []),
            *([f"Today's rule scores {number(today['score'])}."] if today else []),
        ]
    lines = [f"{rows}{weighted} the policy's payoff is {money(test['payoff'])}."]
    if test["today"]:
        lines.append(_gain(test["today"], way("today")))
    constant = way(f"always_{test['best_constant']}")
    if allowed := test["best_allowed"]:
        lines.append(_gain(allowed, way(f"always_{allowed['action']}")))
        beyond = (
            f"Against {constant}, which the limits rule out, the gain is {money(test['gain'])}."
        )
        return [*lines, beyond]
    return [*lines, _gain(test, constant)]


def way(name: str) -> str:
    """Name a simpler way to decide, given its key in the summary."""
    named = {"today": "today's rule", "likeliest": "the likeliest label"}
    return named.get(name) or f"always deciding {name.removeprefix('always_')!r}"


def _gain(lead: dict[str, Any], other: str) -> str:
    savings = "" if lead["savings"] is None else f" (savings {percent(lead['savings'])})"
    gain = f"{money(lead['gain'])} over {other}{savings}"
    if lead["gain_is_clear"]:
        return f"That is a gain of {gain}."
    return f"No proven gain: {gain} is not clearly above zero."


def rule_sentence(summary: dict[str, Any]) -> str:
    """Say how the policy picks a row's action."""
    policy = summary["policy"]
    if policy["rule"] == "expected_value":
        names = ", ".join(map(repr, policy["actions"]))
        charged = " once the limits' prices are paid" if summary["test"]["limits"] else ""
        late = ", ".join(map(repr, policy["estimated"]))
        estimated = f" What depends on {late} is estimated, as it is not known yet." if late else ""
        return f"Of {names}, it takes the highest expected payoff{charged}.{estimated}"
    if isinstance(policy["threshold"], list):
        return "It decides the label that the models find likeliest."
    flags, threshold = f"It decides {policy['actions'][1]!r}", number(policy["threshold"])
    if policy["rule"] == "threshold":
        return f"{flags} where the probability is above {threshold}."
    return f"{flags} by the objective's decision function, at the threshold {threshold}."


def limit_name(limit: dict[str, Any]) -> str:
    """Say what a limit asks for."""
    bound, named = f"{100 * limit['bound']:g}%", limit["of"] is not None
    if limit["kind"] == "max_share":
        return f"{repr(limit['of']) if named else 'flags'} on at most {bound} of rows"
    of = f" for {limit['of']!r}" if named else ""
    return f"{limit['kind'].removeprefix('min_')} of at least {bound}{of}"


def limit_sentences(summary: dict[str, Any]) -> list[str]:
    """Say how each limit held on the test rows, and what it costs."""
    return [
        f"The limit ({limit_name(limit)}) {HELD[limit['state']]}"
        + ("." if limit["value"] is None else f", at {limit['value']:.2%}.")
        + _worth(limit)
        for limit in summary["test"]["limits"]
    ]


def _worth(limit: dict[str, Any]) -> str:
    if (price := limit["price"]) is None or limit["value"] is None:
        return ""
    if price == 0:
        return " It does not bind, so loosening it would earn nothing."
    if limit["kind"] == "max_share":
        return f" Room for one more row is worth {money(price)}."
    if limit["kind"] == "min_recall":
        return f" Each further row that must be caught costs {money(price)}."
    return f" Room for one more false alarm is worth about {money(price * limit['bound'])}."


def data_sentences(summary: dict[str, Any]) -> list[str]:
    """Say what a reader must know of the rows, the columns and the payoffs to read the result."""
    test, lines = summary["test"], []
    for reason, words in LEFT_OUT.items():
        if names := [name for name, why in summary["policy"]["left_out"].items() if why == reason]:
            lines.append(f"Left out as {words}: {listing(names)}.")
    if aside := summary["data"]["set_aside"]:
        lines.append(f"{aside:,} rows were set aside, to keep the test rows' time or groups apart.")
    if test["repeats"]:
        lines.append(f"{test['repeats']:,} test rows repeat a training row.{_without(test)}")
    if summary["objective"]["counts_errors"]:
        lines.append(
            "Every error costs 1, so the figures count errors and not money. "
            "Fill in `objective` in parameters.yml."
        )
    return lines


def _without(test: dict[str, Any]) -> str:
    if not (rest := test["without_repeats"]):
        return ""
    if rest["gain"] is None:
        return f" Without them the score is {number(rest['score'])}."
    savings = "" if rest["savings"] is None else f" (savings {percent(rest['savings'])})"
    return f" Without them the gain is {money(rest['gain'])}{savings}."


def search_sentence(summary: dict[str, Any]) -> str:
    """Say what the search tried, and what won."""
    search = summary["search"]
    lost = "".join(f", {search[how]:,} {how}" for how in ("dropped", "failed") if search[how])
    return (
        f"Best of {search['trials']:,} trials{lost}: {search['best_params']['model']}, with an "
        f"out-of-fold score of {number(search['optimistic_score'])} (optimistic)"
        + (" before the policy was repriced." if search["repriced"] else ".")
    )


def blend_sentence(summary: dict[str, Any]) -> str:
    """Say what the policy's models are."""
    search = summary["search"]
    if search["blended"] == 1:
        return f"The policy is made from one trial of {next(iter(search['shares']))}."
    shares = ", ".join(f"{name} {share:.0%}" for name, share in search["shares"].items())
    return f"The policy blends {search['blended']} trials: {shares}."
