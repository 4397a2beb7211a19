"""How often a quantity was enough, and what too little and too much cost."""

from collections.abc import Callable, Iterator

import numpy as np

from bottomline.data.frames import Codes, Floats, finite
from bottomline.ledger.mixtures import Strategy, averaged
from bottomline.report.blocks import Block, Column, heading, note, stacked, table
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import count, number, percent
from bottomline.report.section import Finding, Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

SOLD_OUT = (
    "If the outcome is sales, it understates demand on the days that sold out. The policy then "
    "learns to order too little, and these figures understate the cost of shortage."
)
# The share of outcomes that must equal the current quantity to look like sales that sold out.
SOLD_OUT_SHARE = 0.02


def quantity_figures(evaluation: Evaluation, decisions: Strategy) -> Figures | None:
    """Return the units that were short and over, and what they cost against an exact quantity."""
    formulas, supply = evaluation.problem.quantities, evaluation.supply
    if not (formulas and supply):
        return None
    outcomes, weights = evaluation.dataset.outcomes, evaluation.dataset.weights
    payoff = formulas.payoff.bind(evaluation.dataset.frame)
    exact = payoff(quantity=supply.quantities_for(outcomes), outcome=outcomes)

    def sums(quantities: Codes) -> Floats:
        gaps = outcomes - supply.of(quantities)
        with np.errstate(all="ignore"):
            costs = weights * (exact - payoff(quantity=quantities, outcome=outcomes))
        is_equal = (gaps == 0) & (outcomes != 0)
        counted = quantities, gaps.clip(0), (-gaps).clip(0), gaps <= 0, is_equal
        totals = [weights @ one for one in counted]
        return np.array([*totals, costs[gaps > 0].sum(), costs[gaps < 0].sum()])

    total, short, over, enough, equal, *costs = averaged(sums, decisions).tolist()
    (shortage, excess), rows = map(finite, costs), float(weights.sum())
    # Under a fixed cost or a discount, the exact quantity is not always the best one.
    are_costs = all(one is not None and one >= 0 for one in (shortage, excess))
    is_demand = outcomes.min() >= 0 and weights @ outcomes > 0
    return {
        "mean": total / rows,
        "units_short": short,
        "units_over": over,
        "shortage_cost": shortage if are_costs else None,
        "excess_cost": excess if are_costs else None,
        "service_level": enough / rows,
        "fill_rate": float(1 - short / (weights @ outcomes)) if is_demand else None,
        "equal_share": equal / rows,
    }


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say how often the quantity was enough, and what too little and too much cost."""
    if not (own := summary.test.get("quantity")):
        return
    words = f"The quantity was enough on {percent(own['service_level'])} of the rows."
    if None not in (costs := [own["shortage_cost"], own["excess_cost"]]):
        short, over = (summary.money(cost) for cost in costs)
        words += f" Shortage cost {short}, and excess cost {over}."
    yield words


def findings(summary: SummaryView) -> Iterator[Finding]:
    """Notice outcomes that stop at the current quantity, as sales do when the stock runs out."""
    today = summary.test["baselines"].get("today", {}).get("quantity")
    is_capped = today and today["service_level"] >= 1 - SOLD_OUT_SHARE / 2
    if is_capped and today["equal_share"] > SOLD_OUT_SHARE:
        found = f"The outcome equals the current rule's quantity on {percent(today['equal_share'])}"
        yield Finding("Sold out", f"{found} of the rows, and is hardly ever more. {SOLD_OUT}", True)


def _render(summary: SummaryView) -> Iterator[Block]:
    def cost(key: str, units: str) -> Callable[[Figures], str]:
        return lambda line: stacked(summary.money(line[key]), f"{count(line[units])} units")

    yield heading("Shortage, excess and service level")
    yield table(
        [one | one["quantity"] for one in summary.strategies],
        Column("Decisions made by", "name"),
        Column("Mean quantity", "mean", number, "minor"),
        Column("Cost of shortage", cost("shortage_cost", "units_short")),
        Column("Cost of excess", cost("excess_cost", "units_over")),
        Column("Service level", "service_level", percent),
        Column("Fill rate", "fill_rate", percent, "minor"),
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
