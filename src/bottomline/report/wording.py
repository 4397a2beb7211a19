"""A summary in plain words, the same in the terminal and on the page."""

from collections.abc import Iterator
from typing import Any

from bottomline.errors import listing
from bottomline.report.numbers import count, money, number, percent, rows

Summary = dict[str, Any]

HELD = {
    "held": "held",
    "within_error": "held within sampling error",
    "broken": "was broken",
    "undefined": "could not be measured",
}
RULES = {
    "expected_value": "Expected value",
    "threshold": "A cut on the probability",
    "objective": "The objective's decision function",
}
NOT_NEW = {
    "training_rows": "are training rows or their copies",
    "shared_group": "share a group, such as a customer, with training rows",
    "not_later": "are not later than the training rows",
}
# By action and outcome, where each action predicts one of two labels.
RESULTS = [["true negative", "false negative"], ["false positive", "true positive"]]


def counted(test: dict[str, Any]) -> dict[str, Any]:
    """Return the figures of the test rows that can prove a gain: those that are new."""
    return dict(test["without_repeats"] or test)


def lead(test: dict[str, Any]) -> dict[str, Any]:
    """Return the gain that the headline is of: over today's rule, or the best simple one."""
    new = counted(test)
    return dict(new["today"] or new["best_allowed"] or new)


def objection(test: dict[str, Any]) -> str | None:
    """Say why these rows cannot prove anything, if they cannot."""
    if leaks := test["checks"]["leaks"]:
        return f"{listing(leaks)} gives the outcome away"
    if test["repeats"] and not test["without_repeats"]:
        reason = max(NOT_NEW, key=test["repeats_by_reason"].get)
        return f"these rows {NOT_NEW[reason]}"
    return None


def repeats_sentence(summary: Summary) -> str:
    """Say which test rows are not new, and what can be done about it."""
    test = summary["test"]
    counts = {reason: size for reason, size in test["repeats_by_reason"].items() if size}
    found = _series([f"{size:,} {NOT_NEW[reason]}" for reason, size in counts.items()])
    return f"Of the {rows(test['rows'], 'test')}, {found}. {_repeats_advice(summary)}"


def _repeats_advice(summary: Summary) -> str:
    data, words = summary["data"], "Only rows that are new to the policy can prove a gain."
    if summary["test"]["repeats_by_reason"]["not_later"] and data["time_inferred"]:
        words += (
            f" The outcome moves with {data['time']!r}, so test on later rows. If your dates are "
            "ordinary features, list them all in `confirmed`."
        )
    return words


def way(name: str) -> str:
    """Name a simpler way to decide, given its key in the summary."""
    named = {"today": "today's rule", "likeliest": "the likeliest label"}
    named["no_model"] = "the no-model baseline"
    return named.get(name) or f"always deciding {_quoted(name.removeprefix('always_'))}"


def yardstick(summary: Summary) -> str:
    """Say what kind of way the headline is against."""
    return "today's rule" if summary["test"]["today"] else "the best simple rule"


def verdict(summary: Summary) -> str:
    """Give the result in a line."""
    test, objective = summary["test"], summary["objective"]
    if reason := objection(test):
        return f"No gain is claimed: {reason}"
    if test["payoff"] is None:
        better = "higher" if objective["greater_is_better"] else "lower"
        score = number(counted(test)["score"])
        return f"The policy scores {score} ({objective['name']}; {better} is better)"
    other = yardstick(summary)
    gain = money(abs(lead(test)["gain"]), summary["currency"])
    if is_loss(lead(test)):
        return f"The policy loses money: it earns {gain} less than {other}"
    if not lead(test)["gain_is_clear"]:
        return f"No proven gain over {other}"
    return f"The policy earns {gain} more than {other}"


def is_loss(figures: dict[str, Any]) -> bool:
    """Say whether a gain's interval is wholly below zero."""
    return bool(figures["gain_interval"] and figures["gain_interval"][1] < 0)


def headline(summary: Summary) -> list[str]:
    """Return the result on the test rows, in a few sentences."""
    whole, source = summary["test"], summary["data"]["test_source"]
    if reason := objection(whole):
        advice = [] if whole["checks"]["leaks"] else [_repeats_advice(summary)]
        return [f"No gain is claimed: {reason}.", *advice]
    test, is_part = counted(whole), bool(whole["without_repeats"])
    tested = f"On {'the ' * is_part}{test['rows']:,} {'new ' * is_part}test rows"
    tested += f" of {source}" if source else ""
    if whole["population"] and not is_part:
        tested += f", weighted to {count(whole['population'])},"
    if test["payoff"] is None:
        others = [] if is_part else _other_scores(summary)
        return [f"{tested} the policy scores {number(test['score'])}.", *others]
    currency, constant = summary["currency"], way(f"always_{test['best_constant']}")
    theirs = money(test["payoff"] - test["gain_over_yardstick"], currency)
    ours = f"the policy's payoff is {money(test['payoff'], currency)}"
    lines = [f"{tested} {ours}, against {theirs} for {way(test['yardstick'])}."]
    if test["today"]:
        lines.append(_gain(test["today"], way("today"), currency))
    if not (allowed := test["best_allowed"]):
        return [*lines, _gain(test, constant, currency), *_model_gain(summary)]
    beyond = money(test["gain"], currency)
    return [
        *lines,
        _gain(allowed, way(f"always_{allowed['action']}"), currency),
        f"Against {constant}, which the limits rule out, the gain is {beyond}.",
        *_model_gain(summary),
    ]


def _model_gain(summary: Summary) -> list[str]:
    """Split the headline's gain into the part that needs no model, and the part that does."""
    added, currency = counted(summary["test"])["no_model"], summary["currency"]
    if not added:
        return []

    def amount(gain: float, savings: float | None) -> str:
        share = "" if savings is None else f" (savings {percent(savings)})"
        return money(gain, currency) + share

    free, first = added["gain_without_model"], "With no model, the payoffs and the base rate alone"
    if free > 0:
        first += f" gain {amount(free, added['savings_without_model'])}."
    else:
        first += f" lose {money(-free, currency)}." if free else " gain nothing."
    ours = amount(added["gain"], added["savings_added"] if free >= 0 else None)
    if added["gain_is_clear"]:
        second = f"The model adds {ours}."
    elif is_loss(added):
        second = f"The model loses money against that: the difference is {ours}."
    else:
        second = f"The model adds nothing proven: the difference is {ours}."
    return [f"{first} {second} {_interval(added, currency)}"]


def _interval(figures: dict[str, Any], currency: str | None) -> str:
    if not (bounds := figures["gain_interval"]):
        return "There are too few rows or groups for an interval."
    return f"Its 95% interval is {' to '.join(money(one, currency) for one in bounds)}."


def _gain(figures: dict[str, Any], other: str, currency: str | None) -> str:
    savings = "" if figures["savings"] is None else f" (savings {percent(figures['savings'])})"
    gain = f"{money(figures['gain'], currency)}{savings}"
    interval = _interval(figures, currency)
    if figures["gain_is_clear"]:
        return f"The gain over {other} is {gain}. {interval}"
    if is_loss(figures):
        return f"The policy loses money against {other}: the difference is {gain}. {interval}"
    return f"There is no proven gain over {other}: the difference is {gain}. {interval}"


def _other_scores(summary: Summary) -> list[str]:
    test, objective = summary["test"], summary["objective"]
    scores = {name: one["score"] for name, one in test["baselines"].items()}
    constants = [name for name in scores if name.startswith("always_") and scores[name] is not None]
    choose = max if objective["greater_is_better"] else min
    own = [f"{name} {number(test['metrics'][name])}" for name in objective["metrics"]]
    lines = [f"Its metrics there: {', '.join(own)}."] if len(own) > 1 else []
    if scores.get("today") is not None:
        lines.append(f"Today's rule scores {number(scores['today'])}.")
    if constants and not test["limits"]:
        best = choose(constants, key=scores.__getitem__)
        lines.append(f"The best simple rule, {way(best)}, scores {number(scores[best])}.")
    return lines


def rule_sentence(summary: Summary) -> str:
    """Say how the policy picks a row's action."""
    policy, actions = summary["policy"], [*map(_quoted, summary["policy"]["actions"])]
    if isinstance(policy["threshold"], list):
        return "Decide the label that the models find likeliest."
    flag, otherwise = f"Decide {actions[1]}", f"and {actions[0]} otherwise."
    if policy["rule"] == "objective":
        at = f"at the threshold {number(policy['threshold'])}"
        return f"{flag} where the objective's own decision function says so {at}, {otherwise}"
    chance = "the chance of each outcome"
    if len(policy["outcomes"]) == 2:
        chance = f"the chance of {outcome_name(summary, policy['outcomes'][1])}"
    cut = policy["threshold"] if policy["rule"] == "threshold" else policy["break_even"]
    if cut is not None:
        return f"{flag} where {chance} is above {percent(cut, 2)}, {otherwise}"
    going_by = _series([chance, *_stakes(summary)])
    if len(actions) == 2:
        return f"{flag} where that is expected to earn more than {actions[0]}, going by {going_by}."
    choices = _series(actions) if len(actions) <= 6 else f"the {len(actions)} actions"
    return f"Of {choices}, take what is expected to earn most, going by {going_by}."


def _stakes(summary: Summary) -> Iterator[str]:
    late = summary["policy"]["estimated"]
    if known := [name for name in summary["objective"]["columns"] if name not in map(str, late)]:
        yield f"the row's {listing(known, 4)}"
    if late:
        yield f"an estimate of its {listing(late, 4)}"
    if summary["test"]["limits"]:
        yield "a price that keeps the limits"


def outcome_name(summary: Summary, outcome: Any) -> str:
    """Name an outcome, with the target that it is a value of."""
    target = summary["data"]["target"]
    return f"{target} = {outcome}" if target else f"the outcome {_quoted(outcome)}"


def cost_name(summary: Summary, cost: dict[str, Any]) -> str:
    """Name a cell of the payoff table, or all the cells of one action."""
    actions, outcomes = summary["policy"]["actions"], summary["policy"]["outcomes"]
    if cost["outcome"] is None:
        return f"Deciding {_quoted(cost['action'])}, whatever the outcome"
    if actions == outcomes and len(actions) == 2:
        result = RESULTS[actions.index(cost["action"])][outcomes.index(cost["outcome"])]
        return f"A {result}"
    return f"Deciding {_quoted(cost['action'])} on {outcome_name(summary, cost['outcome'])}"


def limit_name(limit: dict[str, Any]) -> str:
    """Say what a limit asks for."""
    bound, named = f"{100 * limit['bound']:g}%", limit["of"] is not None
    if limit["kind"] == "max_share":
        return f"{_quoted(limit['of']) if named else 'flags'} on at most {bound} of rows"
    of = f" for {_quoted(limit['of'])}" if named else ""
    return f"{limit['kind'].removeprefix('min_')} of at least {bound}{of}"


def limit_sentences(summary: Summary) -> list[str]:
    """Say how each limit held on the test rows, and what it costs."""
    return [
        f"The limit ({limit_name(limit)}) {HELD[limit['state']]}"
        + ("." if limit["value"] is None else f", at {percent(limit['value'], 2)}.")
        + _worth(limit, summary["currency"])
        for limit in summary["test"]["limits"]
    ]


def _worth(limit: dict[str, Any], currency: str | None) -> str:
    if limit["state"] == "broken":
        return " The figures were earned outside it."
    if (price := limit["price"]) is None or limit["value"] is None:
        return ""
    if limit["unused"] and limit["shadow_price"] and limit["kind"] == "max_share":
        unused = rows(round(limit["unused"]))
        return f" Room for {unused} was left unused, so more room is worth nothing."
    if price == 0:
        return " It does not bind, so loosening it would earn nothing."
    if limit["kind"] == "max_share":
        return f" Room for one more row is worth {money(price, currency)}."
    if limit["kind"] == "min_recall":
        return f" Each further row that must be caught costs {money(price, currency)}."
    worth = money(price * limit["bound"], currency)
    return f" Room for one more false alarm is worth about {worth}."


def search_sentence(summary: Summary) -> str:
    """Say what the search tried, and what won."""
    search = summary["search"]
    lost = "".join(f", {search[how]:,} {how}" for how in ("dropped", "failed") if search[how])
    return (
        f"Best of {search['trials']:,} trials{lost}: {search['best_learner']}, with an "
        f"out-of-fold score of {number(search['optimistic_score'])} (optimistic)"
        + (" before the policy was repriced." if search["repriced"] else ".")
    )


def blend_sentence(summary: Summary) -> str:
    """Say what the policy's models are."""
    search = summary["search"]
    used = sorted(
        (one for one in search["learners"] if one["share"]), key=lambda one: -one["share"]
    )
    if search["blended"] == 1:
        return f"The policy is made from one trial of {used[0]['name']}."
    shares = ", ".join(f"{one['name']} {percent(one['share'], 0)}" for one in used)
    return f"The policy blends {search['blended']} trials. By learner: {shares}."


def _quoted(name: Any) -> str:
    return f"'{name}'"


def _series(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
