"""The sentences that only a numeric outcome needs."""

from collections.abc import Iterator

from bottomline.errors import listing
from bottomline.report.numbers import money, number, percent
from bottomline.report.summary import Summary

SOLD_OUT = (
    "If the outcome is sales, it understates demand on the days that sold out. The policy then "
    "learns to order too little, and these figures understate the cost of shortage."
)


def is_numeric(summary: Summary) -> bool:
    """Say whether the outcome is a number."""
    return not summary["policy"]["outcomes"]


def decides_numbers(summary: Summary) -> bool:
    """Say whether the decision is a number too: a quantity, or a prediction."""
    return not summary["policy"]["actions"]


def target_name(summary: Summary) -> str:
    """Name the outcome."""
    return str(summary["data"]["target"] or "the outcome")


def constant_name(summary: Summary, value: float) -> str:
    """Name the baseline that decides one number for every row."""
    if summary["objective"]["quantity"]:
        return f"a quantity of {_plain(value)} for every row"
    return f"predicting {_plain(value)} for every row"


def _plain(value: float) -> str:
    return number(int(value) if value.is_integer() else value)


def forecast_name(summary: Summary) -> str:
    """Name the baseline that takes no account of the forecast's uncertainty."""
    return "ordering the forecast" if decides_numbers(summary) else "taking the forecast as certain"


def rule_sentence(summary: Summary) -> str:
    """Say how the policy decides a row."""
    target, statistic = target_name(summary), summary["policy"]["statistic"]
    if statistic == "model":
        return "The policy gives the model's own prediction for each row."
    if statistic == "log_mean":
        return f"For each row, the policy predicts the mean of {target} on a logarithmic scale."
    if statistic:
        names = {"mean": "mean", 0.5: "median"}
        which = names.get(statistic) or f"{percent(statistic, 0)} quantile"
        return f"For each row, the policy predicts the {which} of {target}."
    inputs = [f"how probable each value of {target} is"]
    if columns := summary["objective"]["columns"]:
        inputs.append(f"the row's {listing(columns, 4)}")
    if summary["test"]["limits"]:
        inputs.append("the shadow price of each constraint")
    decision = "quantity" if decides_numbers(summary) else "action"
    return (
        f"For each row, the policy chooses the {decision} with the highest expected payoff. It "
        f"takes into account {', and '.join(inputs)}."
    )


def service_sentences(summary: Summary) -> Iterator[str]:
    """Say how often the quantity was enough, and what too little and too much cost."""
    if not (own := summary["test"].get("quantity")):
        return
    words = f"The quantity was enough on {percent(own['service_level'])} of the rows."
    if None not in (costs := [own["shortage_cost"], own["excess_cost"]]):
        short, over = (money(cost, summary["currency"]) for cost in costs)
        words += f" Shortage cost {short}, and excess cost {over}."
    yield words
