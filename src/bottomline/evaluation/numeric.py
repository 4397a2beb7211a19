"""The figures of a numeric outcome: whether its quantiles hold, and what is short and over."""

from typing import Any

import numpy as np

from bottomline.data.frames import Codes, Floats, finite
from bottomline.evaluation.decisions import Evaluation
from bottomline.policy.mixtures import Decisions, averaged
from bottomline.tasks.distributions import Distribution
from bottomline.tasks.numeric import distribution_of

LEVELS = (0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975)
COVERAGES = (0.5, 0.8, 0.95)


def distribution_figures(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return how the outcomes lay against their forecasts, their quantiles and their intervals."""
    if not evaluation.dataset.is_numeric or evaluation.problem.assignment:
        return None
    outcomes, weights = evaluation.dataset.outcomes, evaluation.dataset.weights
    distribution = distribution_of(evaluation.ledger.prediction)

    def mean(values: Any) -> float:
        return float(np.average(values, weights=weights))

    def interval(coverage: float) -> dict[str, float]:
        lower, upper = distribution.interval(coverage)
        covered = mean((lower <= outcomes) & (outcomes <= upper))
        return {"level": coverage, "covered": covered, "mean_width": mean(upper - lower)}

    rates, errors = evaluation.policy.metadata.training.base_rates, outcomes - distribution.mean
    bounds = evaluation.ledger.clusters.interval(errors * weights)[1:]
    return {
        "mean_outcome": mean(outcomes),
        "mean_forecast": mean(distribution.mean),
        "training_mean": float(np.mean(rates)),
        "mean_error_interval": [finite(bound / weights.sum()) for bound in bounds],
        "quantiles": {
            "level": [*LEVELS],
            "observed": [*map(mean, _are_below(distribution, outcomes))],
        },
        "intervals": [*map(interval, COVERAGES)],
    }


def quantity_figures(evaluation: Evaluation, decisions: Decisions) -> dict[str, Any] | None:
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
        counted = (
            quantities,
            gaps.clip(0),
            (-gaps).clip(0),
            gaps <= 0,
            (gaps == 0) & (outcomes != 0),
        )
        return np.array(
            [
                *(weights @ one for one in counted),
                *(costs[one].sum() for one in (gaps > 0, gaps < 0)),
            ]
        )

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


def _are_below(distribution: Distribution, outcomes: Floats) -> list[Floats]:
    """Return, for each level, whether each outcome is below its quantile.

    A count can equal its quantile. It then counts by the part of its probability that is below
    the level, so that calibrated counts give the level too.
    """
    below, equal = np.zeros((2, len(outcomes)))
    for block in distribution.blocks():
        scenarios = distribution[block].scenarios()
        below[block] = scenarios.mean(scenarios.values < outcomes[block])
        equal[block] = scenarios.mean(scenarios.values == outcomes[block])

    def at(level: float) -> Floats:
        quantiles = distribution.quantile(level)
        part = np.divide(level - below, equal, out=np.full(len(below), 0.5), where=equal > 0)
        return np.where(outcomes == quantiles, part.clip(0, 1), outcomes < quantiles)

    return [*map(at, LEVELS)]
