"""How often a quantity was enough, and what too little and too much cost."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name, finite
from bottomline.errors import InputError
from bottomline.ledger.mixtures import Strategy, averaged
from bottomline.report.blocks import Block, Column, heading, note, stacked, table
from bottomline.report.current_rule import baseline_columns
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, number, percent
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView
from bottomline.tasks.numbers.sales_checks import capped_share, check_has_zeros, check_not_capped

COMPLETE = (
    "These figures take the outcome to be the whole demand. If it is sales, and some rows sold "
    "out, mark those in `censored`. Otherwise the policy learns to order too little."
)
SOLD_OUT = (
    "Nobody saw how much more a sold-out row would have sold. The estimate assumes that its demand "
    "is spread like that of similar rows which had more stock. That overstates what was lost if a "
    "shelf was empty for another reason than high demand. No method can know the demand above any "
    "stock that was ever held. "
    "So the interval allows for anything from no lost sale to twice as many as estimated."
)


def quantity_sums(evaluation: Evaluation, decisions: Strategy) -> Floats | None:
    """Add up what ``quantity_figures`` takes, if the decisions are quantities."""
    formulas, supply, dataset = evaluation.problem.quantities, evaluation.supply, evaluation.dataset
    if not (formulas and supply):
        return None
    payoff = formulas.payoff.bind(dataset.frame)

    def sums(quantities: Codes, rows: Dataset) -> Floats:
        outcomes, weights = rows.outcomes, rows.weights
        gaps = outcomes - supply.of(quantities)
        with np.errstate(all="ignore"):
            # Unit costs are all of the payoff, so they include any stock beyond the outcome.
            needed = (
                outcomes - supply.stock if formulas.unit_costs else supply.quantities_for(outcomes)
            )
            exact = payoff(quantity=needed, outcome=outcomes)
            costs = weights * (exact - payoff(quantity=quantities, outcome=outcomes))
        is_equal = (gaps == 0) & (outcomes != 0)
        counted = quantities, gaps.clip(0), (-gaps).clip(0), gaps <= 0, is_equal
        totals = [weights @ one for one in counted]
        return np.array([*totals, costs[gaps > 0].sum(), costs[gaps < 0].sum()])

    summed = averaged(lambda quantities: dataset.summed(partial(sums, quantities)), decisions)
    demand = dataset.summed(lambda one: one.weights @ one.outcomes)
    return np.array([dataset.weights.sum(), demand, (dataset.outcomes < 0).sum(), *summed])


def quantity_figures(sums: Floats | None) -> Figures | None:
    """Return the units that were short and over, and what they cost against an exact quantity."""
    if sums is None:
        return None
    rows, demand, negative, total, short, over, enough, equal, *costs = sums.tolist()
    shortage, excess = map(finite, costs)
    # Under a fixed cost or a discount, the exact quantity is not always the best one.
    are_costs = all(one is not None and one >= 0 for one in (shortage, excess))
    return {
        "mean": total / rows,
        "units_short": short,
        "units_over": over,
        "shortage_cost": shortage if are_costs else None,
        "excess_cost": excess if are_costs else None,
        "service_level": enough / rows,
        "fill_rate": 1 - short / demand if demand > 0 and not negative else None,
        "equal_share": equal / rows,
    }


def check_is_demand(evaluation: Evaluation, target: Name | None) -> None:
    """Stop on test rows that lack their zeros, or that a column or anyone's quantities cap."""
    problem, dataset, supply = evaluation.problem, evaluation.dataset, evaluation.supply
    if not (problem.payoffs and dataset.is_numeric) or problem.assignment:
        return
    if np.isclose(evaluation.policy.metadata.training.base_rates, 0).any():
        check_has_zeros(dataset, target, is_demand=supply is not None)
    if not problem.quantities:
        return
    check_not_capped(dataset)
    if problem.censoring.censored is not None or evaluation.options.censored is not None:
        return
    named = baseline_columns(evaluation.options.baseline)
    decided = {"the policy's quantity": evaluation.actions}
    if evaluation.current is not None and dataset.roles.doubted(named, "stock") == named:
        decided["the `baseline`"] = evaluation.current
    for name, quantities in decided.items():
        if share := capped_share(dataset.recorded, supply.of(quantities) if supply else quantities):
            raise InputError(
                f"The outcome equals {name} in {share:.0%} of the test rows and is hardly ever "
                "more, as if those had sold out. Mark the sold-out rows in `censored`. If the "
                "outcome could not have been more, pass `censored=False` to evaluate."
            )


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say how often the quantity was enough, and what too little and too much cost."""
    if not (own := summary.test.get("quantity")):
        return
    about = "an estimated " * _is_estimated(summary)
    words = f"The quantity was enough on {about}{percent(own['service_level'])} of the rows."
    if None not in (costs := [own["shortage_cost"], own["excess_cost"]]):
        short, over = (summary.money(cost) for cost in costs)
        words += f" Shortage cost {about}{short}, and excess cost {about}{over}."
    yield words
    yield from _lost_sales(summary)


def label(summary: SummaryView, name: str) -> str:
    """Return the name of a figure, marked if it rests on outcomes that nobody saw."""
    return f"{name}, estimated" if summary.test.get("unseen") else name


def assumptions(summary: SummaryView) -> Iterator[str]:
    """Say what the figures take for granted about rows that may have sold out."""
    if _is_estimated(summary):
        yield SOLD_OUT
    elif summary.objective.get("quantity"):
        yield COMPLETE


def _is_estimated(summary: SummaryView) -> bool:
    return bool((own := summary.test.get("unseen")) and own["rows"]["censored"])


def _lost_sales(summary: SummaryView) -> Iterator[str]:
    if lost := summary.test["distribution"].get("lost"):
        share = "" if lost["share"] is None else f", or {percent(lost['share'])} of the demand"
        units = count(lost["units"])
        yield f"With the stock that they had, the rows lost an estimated {units} units{share}."


def _render(summary: SummaryView) -> Iterator[Block]:
    def cost(key: str, units: str) -> Callable[[Figures], str]:
        return lambda line: stacked(summary.money(line[key]), f"{count(line[units])} units")

    yield heading("Shortage, excess and service level")
    yield from _lost_sales(summary)
    yield table(
        [one | one["quantity"] for one in summary.strategies],
        Column("Decisions made by", "name"),
        Column("Mean quantity", "mean", number, "minor"),
        Column(label(summary, "Cost of shortage"), cost("shortage_cost", "units_short")),
        Column(label(summary, "Cost of excess"), cost("excess_cost", "units_over")),
        Column(label(summary, "Service level"), "service_level", percent),
        Column(label(summary, "Fill rate"), "fill_rate", percent, "minor"),
    )
    yield note(
        "The cost of shortage or of excess is how much less a row earned than it would have with a "
        "quantity that just covered its outcome. They are left out if that quantity would have "
        "earned less, as it can with a fixed cost. The service level is the share of the rows on "
        "which the quantity was enough, and the fill rate is the share of all units that were "
        "covered. Units are those of the outcome, and any stock that the payoff adds to the "
        "quantity counts."
    )


SECTION = Section("quantity", render=_render)
