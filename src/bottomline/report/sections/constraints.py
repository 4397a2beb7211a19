"""How a policy's constraints held on rows that did not set their shadow prices."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bottomline.data.frames import Codes, finite
from bottomline.objectives.constraints import KINDS, ROUNDING, Constraint
from bottomline.objectives.payoffs import SPEND
from bottomline.report.blocks import Block, Column, heading, note, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import capitalized, number, percent, rows
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

STANDARD_ERRORS = 2
STATES = {
    "held": "was met",
    "within_error": "was missed, but only by an amount that could be luck",
    "broken": "was violated",
    "undefined": "could not be measured",
}
# What a shadow price means, for each kind of constraint that has plainer words for it.
PRICES = {
    "max_share": "Capacity for one more row is worth {price}.",
    "max_mean_quantity": "Room for one more unit is worth {price}.",
    "max_mean_spend": "Each further {unit} of total spend would add {price} to the total payoff.",
    "min_recall": "Having to catch one more row would cost {price}.",
    "min_precision": "Allowing one more false positive is worth about {at_bound}.",
}


def _figures(evaluation: Evaluation) -> list[Figures]:
    """Return the figures of each constraint, with those of the current rule if there is one."""

    def value(constraint: Constraint, decisions: Codes | None) -> float | None:
        if decisions is None:
            return None
        numerator, denominator = evaluation.ledger.counts(constraint, decisions).sum(axis=1)
        return float(numerator / denominator) if denominator else None

    policy, in_force = evaluation.policy, evaluation.problem.constraints
    priced = zip(policy.problem.constraints, policy.rule.shadow_prices, strict=True)
    tied = {one.constraint for one in policy.rule.tie_breaks}
    return [
        {"kind": one.kind, "of": one.of, "bound": one.bound}
        | {"value": value(one, evaluation.preferred), "today": value(one, evaluation.current)}
        | {"explored": value(one, evaluation.actions) if evaluation.deployment.explore else None}
        | {"shadow_price": price, "has_ties": place in tied}
        | _state(one, price, evaluation, has_ties=place in tied)
        for place, (one, price) in enumerate(priced)
        if any(one is other for other in in_force) or one in policy.objective.own_constraints
    ]


def _state(
    constraint: Constraint, price: float | None, evaluation: Evaluation, *, has_ties: bool
) -> Figures:
    """Say whether a constraint held. The rows that set its shadow price are a sample too."""
    weights = evaluation.dataset.weights
    numerator, denominator = evaluation.ledger.counts(constraint, evaluation.preferred)
    if not denominator.any():
        return {"standard_error": None, "state": "undefined", "price": price, "unused": None}
    excess = constraint.excess(numerator, denominator)
    error = evaluation.ledger.clusters.interval(excess).standard_error
    error *= np.sqrt(1 + np.count_nonzero(weights) / evaluation.policy.metadata.checksum.rows)
    if constraint.is_satisfied(numerator.sum(), denominator.sum(), weights.sum()):
        state = "held"
    else:
        state = "within_error" if excess.sum() <= STANDARD_ERRORS * error else "broken"
    # Capacity that is clearly left over cannot be worth more of the same, unless ties left it.
    slack = -float(excess.sum())
    is_unused = slack >= weights.mean() and slack > STANDARD_ERRORS * np.nan_to_num(error, posinf=0)
    return {
        "standard_error": finite(error / denominator.sum()),
        "state": state,
        "price": 0.0 if is_unused and price is not None and not has_ties else price,
        "unused": slack if is_unused else None,
    }


def constraint_name(summary: SummaryView, constraint: Figures) -> str:
    """Say what a constraint requires."""
    measure, action = KINDS[constraint["kind"]], constraint["of"]
    side = "at most" if measure.is_cap else "at least"
    if not measure.is_share:
        bound = constraint_value(summary, constraint, constraint["bound"])
        return f"the {measure.words} is {side} {bound}"
    bound = f"{100 * constraint['bound']:g}%"
    done = "flagged" if action is None else summary.action(action).done
    if action is None and len(actions := summary.policy["actions"]) == 2:
        done = summary.action(actions[1]).done
    if measure.words == "share":
        return f"{side} {bound} of rows are {done}"
    of = "" if action is None else f" of the rows {done}"
    return f"the {measure.words}{of} is {side} {bound}"


def constraint_value(summary: SummaryView, constraint: Figures, value: float | None) -> str:
    """Write a figure in a constraint's own unit."""
    if (measure := KINDS[constraint["kind"]]).is_share:
        return percent(value, 2)
    return summary.money(value) if measure.resource == SPEND else number(value)


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say whether each constraint was met on the test rows, and what it costs."""
    for one in summary.test["limits"]:
        value, explored = (
            constraint_value(summary, one, one.get(key)) for key in ("value", "explored")
        )
        yield (
            f"The constraint that {constraint_name(summary, one)} {STATES[one['state']]}"
            + ("." if one["value"] is None else f": the test rows gave {value}.")
            + (f" With the random actions, they gave {explored}." if one.get("explored") else "")
            + _cost(summary, one)
        )


def _cost(summary: SummaryView, constraint: Figures) -> str:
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
        cause = ", as the policy expected more rows to need it"
        return f" Capacity for {unused} was left unused{cause * (not summary.test.get('budget'))}."
    if price == 0 and constraint["shadow_price"]:
        side = "below" if KINDS[constraint["kind"]].is_cap else "above"
        return (
            f" These rows stayed clearly {side} it, so on them it was stricter than it had to be."
        )
    if price == 0:
        return " It does not restrict the policy, so relaxing it would earn nothing."
    sums = {"price": price, "unit": 1, "at_bound": price * constraint["bound"]}
    words = PRICES.get(constraint["kind"], "Relaxing it by one row is worth about {price}.")
    return " " + words.format_map({name: summary.money(one) for name, one in sums.items()})


def cautions(summary: SummaryView) -> Iterator[str]:
    """Say if the headline's baseline is free of a constraint that binds the policy."""
    if summary.test["yardstick"] and _baseline_violates(summary.test):
        yield f"The policy has to meet the constraints, which {summary.baseline()} violates."


def _baseline_violates(test: Figures) -> bool:
    """Say whether the baseline violates a constraint, allowing it the policy's sampling error."""
    if test["yardstick"] != "today":
        return not test["baselines"][test["yardstick"]]["keeps_limits"]
    return any(
        (one["today"] - one["bound"]) * (1 if KINDS[one["kind"]].is_cap else -1)
        > STANDARD_ERRORS * (one["standard_error"] or 0) + ROUNDING
        for one in test["limits"]
        if one["today"] is not None
    )


def _render(summary: SummaryView) -> Iterator[Block]:
    def in_its_unit(key: str) -> Callable[[Figures], str]:
        return lambda one: constraint_value(summary, one, one[key])

    yield heading("Constraints")
    yield table(
        summary.test["limits"],
        Column("Constraint", partial(constraint_name, summary), capitalized),
        Column("This policy", in_its_unit("value")),
        Column("Standard error", in_its_unit("standard_error")),
        *[Column("The current rule", in_its_unit("today"))]
        * ("today" in summary.test["baselines"]),
        Column("Shadow price", "shadow_price", summary.money),
    )
    yield note(
        f"The policy was fitted to meet each constraint on the {summary.fitted_rows}, so expect it "
        "to do so only on similar rows.",
        summary.is_priced
        and "A shadow price is a charge that the policy applies when it weighs up an action, so "
        "that it meets the constraint. Nobody pays it, and it is not part of any payoff in this "
        "report.",
    )


SECTION = Section("limits", _figures, _render)
