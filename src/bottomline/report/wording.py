"""A summary in plain words, the same in the terminal and on the page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bottomline.errors import listing
from bottomline.evaluation.totals import Figures
from bottomline.report import deployment_wording, experiment_wording, numeric_wording
from bottomline.report.numbers import count, money, number, percent, rows, shown_savings
from bottomline.report.summary import Summary, headline_gain, is_loss, may_claim_gain, new_rows

CONSTRAINT_STATES = {
    "held": "was met",
    "within_error": "was missed, but only by an amount that could be luck",
    "broken": "was violated",
    "undefined": "could not be measured",
}
RULES = {
    "expected_value": "the expected-value rule",
    "threshold": "the probability threshold",
    "objective": "the objective's own decision function",
}
BASELINES = {
    "today": "the current rule",
    "likeliest": "predicting the most probable outcome",
    "no_model": "the no-model baseline",
}
NOT_NEW = {
    "training_rows": "are {} or copies of them",
    "shared_group": "share a group, such as a customer, with {}",
    "not_later": "are not later than the {}",
}


class ActionWords(NamedTuple):
    """An action as a heading, as done to one row, as done to every row, and as a row's state."""

    name: str
    doing: str
    always: str
    done: str


def has_own_model(summary: Summary) -> bool:
    """Say whether the policy calibrates a user's model or score, and so trained nothing."""
    return summary["policy"].get("origin", "search") != "search"


def fitted_rows(summary: Summary) -> str:
    """Name the rows that the policy was made from."""
    return "calibration rows" if has_own_model(summary) else "training rows"


def predictions_name(summary: Summary) -> str:
    """Name what the models give."""
    return "forecasts" if numeric_wording.is_numeric(summary) else "probabilities"


def outcome_name(summary: Summary, outcome: Any) -> str:
    """Name an outcome as the user does, or else as a value of the target."""
    names, data = summary.get("outcome_names", {}), summary["data"]
    if str(outcome) in names:
        return names[str(outcome)]
    if data["positive"] is not None and str(data["positive"]) in names:
        positive = names[str(data["positive"])]
        return "the other outcome" if positive.startswith(("no ", "no-")) else f"no {positive}"
    return f"{data['target']} = {outcome}" if data["target"] else f"outcome {outcome}"


def only_flags(summary: Summary) -> bool:
    """Say whether the actions are two labels, of which the second flags a row."""
    policy = summary["policy"]
    return (
        _predicts(summary)
        and len(policy["actions"]) == 2
        and policy["actions"] == policy["outcomes"]
    )


def _predicts(summary: Summary) -> bool:
    are_labels = {*summary["policy"]["actions"]} == {*summary["policy"]["outcomes"]}
    return are_labels and not experiment_wording.figures(summary)


def action_words(summary: Summary, action: Any) -> ActionWords:
    """Word an action. One that is only a label flags a row, or predicts that outcome."""
    if only_flags(summary) and action == summary["policy"]["actions"][1]:
        return ActionWords("flag", "flagging", "flagging every row", "flagged")
    if only_flags(summary):
        return ActionWords("do not flag", "not flagging", "flagging no rows", "not flagged")
    if _predicts(summary):
        name = outcome_name(summary, action)
        doing = f"predicting {name}"
        return ActionWords(
            f"predict {name}", f"{doing} for", f"always {doing}", f"classed as {name}"
        )
    doing = f"choosing '{action}'"
    return ActionWords(str(action), f"{doing} for", f"always {doing}", f"given '{action}'")


def baseline_name(summary: Summary, key: str) -> str:
    """Name a baseline, given its key in the summary."""
    if key == "forecast":
        return numeric_wording.forecast_name(summary)
    if numeric_wording.decides_numbers(summary) and key not in BASELINES:
        return numeric_wording.constant_name(summary, float(key.removeprefix("always_")))
    constants = {f"always_{action}": action for action in summary["policy"]["actions"]}
    if key in BASELINES:
        return BASELINES[key]
    arms = (summary["test"].get("experiment") or {}).get("arms", ())
    is_partial = any(one["impossible"] for one in arms if one["action"] == constants[key])
    return action_words(summary, constants[key]).always + " where that was possible" * is_partial


def baseline_kind(summary: Summary) -> str:
    """Say which kind of baseline the headline uses."""
    return BASELINES["today"] if summary["test"]["today"] else "the best simple rule"


def payoff_name(summary: Summary, payoff: Figures) -> str:
    """Name a cell of the payoff table, or all the cells of one action."""
    if "term" in payoff:
        return str(payoff["term"])
    doing, outcome = action_words(summary, payoff["action"]).doing, payoff["outcome"]
    row = "any row" if outcome is None else f"a row with {outcome_name(summary, outcome)}"
    return f"{doing[0].upper()}{doing[1:]} {row}"


def verdict(summary: Summary) -> str:
    """Give the result in a line."""
    test, objective = summary["test"], summary["objective"]
    if leaks := test["checks"]["leaks"]:
        return f"No gain is claimed: {listing(leaks)} gives the outcome away"
    if not may_claim_gain(test):
        reason = NOT_NEW[max(NOT_NEW, key=test["repeats_by_reason"].get)]
        return f"No gain is claimed: these rows {reason.format(fitted_rows(summary))}"
    if test["payoff"] is None:
        better = "higher" if objective["greater_is_better"] else "lower"
        score = number(new_rows(test)["score"])
        return f"The policy scores {score} ({objective['name']}; {better} is better)"
    baseline, gain = baseline_kind(summary), headline_gain(test)
    amount = money(abs(gain["gain"]), summary["currency"])
    if is_loss(gain):
        return f"The policy loses money: it earns {amount} less than {baseline}"
    if not gain["gain_is_clear"]:
        return f"No proven gain over {baseline}"
    return f"The policy earns {amount} more than {baseline}"


def headline(summary: Summary) -> list[str]:
    """Return the result on the test rows, in a few sentences."""
    whole, source, currency = summary["test"], summary["data"]["test_source"], summary["currency"]
    if not may_claim_gain(whole):
        advice = [] if whole["checks"]["leaks"] else [_repeats_advice(summary)]
        return [f"{verdict(summary)}.", *advice]
    test, is_part = new_rows(whole), bool(whole["without_repeats"])
    tested = f"On the {rows(test['rows'], 'new test' if is_part else 'test')}"
    tested += f" of {source}" if source else ""
    if whole["population"] and not is_part:
        tested += f", weighted to represent {rows(whole['population'])}"
    if test["payoff"] is None:
        others = [] if is_part else _other_scores(summary)
        return [
            f"{tested}, the policy scores {number(test['score'])}.",
            *others,
            *deployment_wording.sentences(summary),
        ]
    baseline = baseline_name(summary, test["yardstick"])
    lines = [
        f"{tested}, the policy's payoff is {money(test['payoff'], currency)}, compared with "
        f"{money(test['payoff'] - test['gain_over_yardstick'], currency)} for {baseline}.",
        _gain(headline_gain(whole), baseline, currency),
        *deployment_wording.sentences(summary),
        *_yearly(summary),
    ]
    allowed, best = test["best_allowed"], baseline_name(summary, f"always_{test['best_constant']}")
    if test["today"]:
        simple = baseline_name(summary, f"always_{allowed['action']}") if allowed else best
        lines.append(_gain(allowed or test, simple, currency))
    if allowed:
        other = money(test["payoff"] - test["gain"], currency)
        ruled_out = _limits(summary) + (" rule" if whole["limits"] else " rules")
        lines.append(f"The payoff of {best} would be {other}, but {ruled_out} that out.")
    service = () if is_part else numeric_wording.service_sentences(summary)
    others = [*_forecast_gain(summary), *_model_gain(summary), *service]
    return [*lines, *others, *experiment_wording.headline(summary)]


def _forecast_gain(summary: Summary) -> Iterator[str]:
    """Say what it is worth to allow for a forecast's uncertainty."""
    test, currency = new_rows(summary["test"]), summary["currency"]
    if not (gain := test.get("forecast")):
        return
    name = baseline_name(summary, "forecast")
    if summary["test"]["baselines"]["forecast"]["keeps_limits"]:
        yield _gain(gain, name, currency)
    else:
        other = money(test["payoff"] - gain["gain"], currency)
        yield f"The payoff of {name} would be {other}, but that violates {_limits(summary)}."


def _limits(summary: Summary) -> str:
    if not summary["test"].get("budget"):
        return "the constraints"
    return "the budget or the constraints" if summary["test"]["limits"] else "the budget"


def _amount(gain: float, savings: float | None, currency: str | None) -> str:
    share = f" (savings of {percent(savings)})" if shown_savings(savings) else ""
    return money(gain, currency) + share


def _interval(gain: Figures, currency: str | None) -> str:
    if not (bounds := gain["gain_interval"]):
        return ", but there are too few rows or groups for an interval."
    return f", with a 95% interval from {' to '.join(money(one, currency) for one in bounds)}."


def _gain(gain: Figures, baseline: str, currency: str | None) -> str:
    if gain["gain_interval"] == [0, 0] or gain["gain"] == gain.get("gain_standard_error") == 0:
        return f"There is no proven gain over {baseline}, which earns the same on every row."
    savings = gain["savings"] if gain["gain_is_clear"] else None
    amount = _amount(gain["gain"], savings, currency) + _interval(gain, currency)
    if gain["gain_is_clear"]:
        return f"The gain over {baseline} is {amount}"
    result = "The policy loses money against" if is_loss(gain) else "There is no proven gain over"
    return f"{result} {baseline}: the difference is {amount}"


def _yearly(summary: Summary) -> Iterator[str]:
    if not (yearly := summary.get("yearly")):
        return
    result = "the gain is"
    if not yearly["gain_is_clear"]:
        result = "the policy loses money" if is_loss(yearly) else "there is no proven gain"
        result += ": the difference is"
    test, volume, currency = summary["test"], count(yearly["volume"]), summary["currency"]
    budget = test.get("budget")
    tested = "new test" if test["without_repeats"] else "test"
    divisor = f"the total weight of the {tested} rows, {count(yearly['population'])},"
    yield (
        f"At {rows(yearly['volume'])} a year, {result} {money(yearly['gain'], currency)} a year"
        f"{_interval(yearly, currency)} This is {money(headline_gain(test)['gain'], currency)} "
        f"divided by {divisor if test['population'] else rows(yearly['population'], tested)} and "
        f"multiplied by {volume}, so it assumes that the year's rows are like the test rows"
        + (f", and that every {rows(budget['batch_size'])} get the budget." if budget else ".")
    )


def _model_gain(summary: Summary) -> Iterator[str]:
    """Split the headline's gain into the part that needs no model, and the part that does."""
    if not (added := new_rows(summary["test"])["no_model"]):
        return
    free, currency = added["gain_without_model"], summary["currency"]
    baseline = baseline_name(summary, summary["test"]["yardstick"])
    without = f"earn {money(-free, currency)} less than" if free else "earn the same as"
    if free > 0:
        without = f"gain {_amount(free, added['savings_without_model'], currency)} over"
    result, savings = "adds", added["savings_added"] if free >= 0 else None
    if not added["gain_is_clear"]:
        result = "does worse" if is_loss(added) else "adds no proven gain"
        result, savings = f"{result}: the difference is", None
    amount = _amount(added["gain"], savings, currency)
    yield (
        f"The best decisions that need no model would {without} {baseline}. Compared with those, "
        f"the model {result} {amount}" + _interval(added, currency)
    )


def _other_scores(summary: Summary) -> Iterator[str]:
    test, objective = summary["test"], summary["objective"]
    scores = {name: one["score"] for name, one in test["baselines"].items()}
    constants = [name for name in scores if name.startswith("always_") and scores[name] is not None]
    own = [f"{name} is {number(test['metrics'][name])}" for name in objective["metrics"]]
    if len(own) > 1:
        yield f"On those rows, {_series(own)}."
    if scores.get("today") is not None:
        yield f"The current rule scores {number(scores['today'])}."
    if constants and not test["limits"]:
        best = (max if objective["greater_is_better"] else min)(constants, key=scores.__getitem__)
        name = baseline_name(summary, best)
        yield f"The best simple rule is {name}, which scores {number(scores[best])}."


def repeats_sentence(summary: Summary) -> str:
    """Say which test rows are not new, and what can be done about it."""
    test, fitted = summary["test"], fitted_rows(summary)
    counts = {reason: size for reason, size in test["repeats_by_reason"].items() if size}
    found = _series([f"{size:,} {NOT_NEW[key].format(fitted)}" for key, size in counts.items()])
    return f"Of the {rows(test['rows'], 'test')}, {found}. {_repeats_advice(summary)}"


def _repeats_advice(summary: Summary) -> str:
    data, words = summary["data"], "Only rows that are new to the policy can prove a gain."
    if summary["test"]["repeats_by_reason"]["not_later"] and data["time_inferred"]:
        words += (
            f" The outcome changes with {data['time']!r}, so test on later rows. If your "
            "dates are ordinary features, list them all in `confirmed`."
        )
    return words


def rule_sentence(summary: Summary) -> str:
    """Say how the policy chooses a row's action."""
    if summary["test"].get("budget"):
        best = (
            "highest probabilities"
            if summary["test"]["payoff"] is None
            else "highest expected gains"
        )
        return f"In each batch, the budget goes to the rows with the {best}."
    if not (columns := summary["policy"].get("tie_columns")):
        return _rule_without_ties(summary)
    return (
        f"{_rule_without_ties(summary)} Where a constraint has room for only some of the next "
        f"rows, which tie, a hash of their {listing(columns, 4)} picks those."
    )


def _rule_without_ties(summary: Summary) -> str:
    if experiment_wording.figures(summary):
        return experiment_wording.rule_sentence(summary)
    if numeric_wording.is_numeric(summary):
        return numeric_wording.rule_sentence(summary)
    policy = summary["policy"]
    actions = [f"'{action_words(summary, action).name}'" for action in policy["actions"]]
    if isinstance(policy["threshold"], list):
        return "The policy predicts the most probable outcome for each row."
    acts, otherwise = f"The policy chooses {actions[1]}", f", and {actions[0]} otherwise."
    if only_flags(summary):
        acts, otherwise = "The policy flags a row", "."
    if policy["rule"] == "objective":
        at = f"at a threshold of {number(policy['threshold'])}"
        return f"{acts} when {RULES['objective']} says so {at}{otherwise}"
    probability = "the probability of each outcome"
    if len(policy["outcomes"]) == 2:
        probability = f"the probability of {outcome_name(summary, policy['outcomes'][1])}"
    threshold = policy["threshold"] if policy["rule"] == "threshold" else policy["break_even"]
    if threshold is not None:
        return f"{acts} when {probability} is above {percent(threshold, 2)}{otherwise}"
    inputs = f"It takes into account {_series([probability, *_rule_inputs(summary)])}."
    if len(actions) == 2:
        return f"{acts} when doing so has the higher expected payoff{otherwise} {inputs}"
    return f"For each row, the policy chooses the action with the highest expected payoff. {inputs}"


def _rule_inputs(summary: Summary) -> Iterator[str]:
    estimated, columns = summary["policy"]["estimated"], summary["objective"]["columns"]
    if known := [name for name in columns if name not in map(str, estimated)]:
        yield f"the row's {listing(known, 4)}"
    if estimated:
        yield f"an estimate of the row's {listing(estimated, 4)}"
    if summary["test"]["limits"]:
        yield "the shadow price of each constraint"


def constraint_name(summary: Summary, constraint: Figures) -> str:
    """Say what a constraint requires."""
    if constraint["kind"].startswith("max_mean_"):
        bound = constraint_value(summary, constraint, constraint["bound"])
        return f"the mean {constraint['kind'].removeprefix('max_mean_')} is at most {bound}"
    bound, action = f"{100 * constraint['bound']:g}%", constraint["of"]
    done = "flagged" if action is None else action_words(summary, action).done
    if action is None and len(actions := summary["policy"]["actions"]) == 2:
        done = action_words(summary, actions[1]).done
    if constraint["kind"] == "max_share":
        return f"at most {bound} of rows are {done}"
    of = "" if action is None else f" of the rows {done}"
    return f"the {constraint['kind'].removeprefix('min_')}{of} is at least {bound}"


def constraint_value(summary: Summary, constraint: Figures, value: float | None) -> str:
    """Write a figure in a constraint's own unit."""
    if constraint["kind"] == "max_mean_spend":
        return money(value, summary["currency"])
    return number(value) if constraint["kind"] == "max_mean_quantity" else percent(value, 2)


def constraint_sentences(summary: Summary) -> list[str]:
    """Say whether each constraint was met on the test rows, and what it costs."""
    return [
        f"The constraint that {constraint_name(summary, one)} {CONSTRAINT_STATES[one['state']]}"
        + ("." if one["value"] is None else f": the test rows gave {value}.")
        + (f" With the random actions, they gave {explored}." if one.get("explored") else "")
        + _constraint_cost(one, summary["currency"])
        for one in summary["test"]["limits"]
        for value, explored in [
            [constraint_value(summary, one, one.get(key)) for key in ("value", "explored")]
        ]
    ]


def _constraint_cost(constraint: Figures, currency: str | None) -> str:
    if constraint["state"] == "broken":
        return " The policy may earn less if it has to meet this constraint."
    if constraint["unused"] and constraint.get("has_ties"):
        return (
            " It has room left, but not for all of the next rows, which tie. To use that room, add "
            "a column that tells those rows apart, such as an `id`, or decide with a `budget`."
        )
    if (price := constraint["price"]) is None or constraint["value"] is None:
        return ""
    if constraint["unused"] and constraint["shadow_price"] and constraint["kind"] == "max_share":
        unused = rows(round(constraint["unused"]))
        return (
            f" Capacity for {unused} was left unused, as the policy expected more rows to need it."
        )
    if price == 0 and constraint["shadow_price"] and constraint["kind"].startswith("max_mean_"):
        return " These rows stayed clearly below it, so on them it was stricter than it had to be."
    if price == 0:
        return " It does not restrict the policy, so relaxing it would earn nothing."
    if constraint["kind"] == "max_share":
        return f" Capacity for one more row is worth {money(price, currency)}."
    if constraint["kind"] == "max_mean_quantity":
        return f" Room for one more unit is worth {money(price, currency)}."
    if constraint["kind"] == "max_mean_spend":
        return (
            f" Each further {money(1, currency)} of total spend would add "
            f"{money(price, currency)} to the total payoff."
        )
    if constraint["kind"] == "min_recall":
        return f" Having to catch one more row would cost {money(price, currency)}."
    worth = money(price * constraint["bound"], currency)
    return f" Allowing one more false positive is worth about {worth}."


def search_sentence(summary: Summary) -> str:
    """Say what the search tried and which trial was best, or that there was no search."""
    if not (search := summary["search"]):
        origin = summary["policy"].get("origin", "search")
        source = {"score": "an existing score", "model": "an existing model"}.get(origin)
        source = source or "the models that it trained"
        return f"The policy gets its {predictions_name(summary)} from {source}."
    stopped = {"pruned": search["dropped"], "failed": search["failed"]}
    counts = ", ".join(f"{size:,} {how}" for how, size in stopped.items() if size)
    chosen = (summary.get("alternatives") or {}).get("chosen") or search.get("alternative")
    which = (
        "The search" if chosen in (None, "original") else "A second search, for this alternative,"
    )
    return (
        f"{which} ran {search['trials']:,} trial{'s' * (search['trials'] != 1)}"
        f"{counts and f' ({counts})'}. The best one used {search['best_learner']}, and had an "
        f"optimistic cross-validated score of {number(search['optimistic_score'])}"
        + (" before the policy was repriced." if search["repriced"] else ".")
    )


def ensemble_sentence(summary: Summary) -> str:
    """Say what the policy's models are."""
    if not (search := summary["search"]):
        fitted = f"were fitted to the {fitted_rows(summary)}"
        return f"The {predictions_name(summary)} and the decision rule {fitted}."
    ranked = sorted(search["learners"], key=lambda one: -one["share"])
    if search["blended"] == 1:
        return f"The policy uses a single trial of {ranked[0]['name']}."
    shares = [f"{percent(one['share'], 0)} on {one['name']}" for one in ranked if one["share"]]
    size = search["blended"]
    return f"The policy is an ensemble of {size} trials, which puts a weight of {_series(shares)}."


def _series(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
