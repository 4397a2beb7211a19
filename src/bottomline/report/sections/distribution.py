"""Whether a numeric outcome's forecasts, quantiles and intervals hold."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bottomline.data.frames import Floats, finite
from bottomline.decisions.predictions.distributions import Distribution
from bottomline.report.blocks import Block, Charts, Column, heading, note, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import number, percent
from bottomline.report.section import Finding, Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

LEVELS = (0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975)
COVERAGES = (0.5, 0.8, 0.95)
# The mean has shifted if it is clearly off, and by this share.
MEAN_SHIFT = 0.1


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return how the outcomes lay against their forecasts, their quantiles and their intervals."""
    if (distribution := evaluation.distribution) is None:
        return None
    outcomes, weights = evaluation.dataset.outcomes, evaluation.dataset.weights

    def mean(values: Any) -> float:
        return float(np.average(values, weights=weights))

    def interval(coverage: float) -> dict[str, float]:
        lower, upper = distribution.interval(coverage)
        covered = mean((lower <= outcomes) & (outcomes <= upper))
        return {"level": coverage, "covered": covered, "mean_width": mean(upper - lower)}

    rates, errors = evaluation.policy.metadata.training.base_rates, outcomes - distribution.mean
    bounds = evaluation.ledger.clusters.interval(errors * weights)[1:]
    below = _are_below(distribution, outcomes)
    return {
        "mean_outcome": mean(outcomes),
        "mean_forecast": mean(distribution.mean),
        "training_mean": float(np.mean(rates)),
        "mean_error_interval": [finite(bound / weights.sum()) for bound in bounds],
        "quantiles": {"level": [*LEVELS], "observed": [*map(mean, below)]},
        "intervals": [*map(interval, COVERAGES)],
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


def findings(summary: SummaryView) -> Iterator[Finding]:
    """Compare the outcome's mean with what was forecast."""
    if not (own := summary.test.get("distribution")):
        return
    now, foreseen, bounds = own["mean_outcome"], own["mean_forecast"], own["mean_error_interval"]
    found = (
        f"The mean of {summary.target} is {number(now)} in the test rows, and the policy forecast "
        f"{number(foreseen)}. It was {number(own['training_mean'])} in the {summary.fitted_rows}."
    )
    is_clear = None not in bounds and bounds[0] * bounds[1] > 0
    yield Finding("Mean outcome", found, is_clear and abs(now - foreseen) > MEAN_SHIFT * abs(now))


def _render(summary: SummaryView) -> Iterator[Block]:
    found = summary.test["distribution"]
    quantiles = found["quantiles"]
    drawn = [
        Series("This policy", quantiles["level"], quantiles["observed"], "joined"),
        Series("Perfect calibration", [0, 1], [0, 1], "guide"),
    ]
    x = Axis("Level of the quantile", "share", [0, 1])
    y = Axis("Share of the outcomes below it", "share", [0, 1])
    yield heading("Do the quantiles mean what they say?")
    yield (
        f"The mean of {summary.target} was {number(found['mean_outcome'])}, and the mean forecast "
        f"was {number(found['mean_forecast'])}."
    )
    yield Charts({"calibration": Chart("Calibration of the quantiles", x, y, drawn)})
    yield table(
        found["intervals"],
        Column("Interval", "level", partial(percent, digits=0)),
        Column("Outcomes inside it", "covered", percent),
        Column("Mean width", "mean_width", number),
    )
    yield note(
        "The quantiles are well calibrated if, for example, 90% of the outcomes are below their "
        "90% quantile. An interval includes both of its ends, so it holds more than its level if "
        "the outcomes are small counts or are often zero."
    )


SECTION = Section("distribution", _figures, _render)
