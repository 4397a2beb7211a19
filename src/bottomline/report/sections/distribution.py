"""Whether a numeric outcome's forecasts, quantiles and intervals hold."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, finite
from bottomline.decisions.predictions.distributions import Distribution
from bottomline.report.blocks import Block, Charts, Column, heading, note, table
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import number, percent
from bottomline.report.section import Finding, Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView
from bottomline.tasks.numbers.imputation import evenly_spread
from bottomline.tasks.numbers.kaplan_meier import KaplanMeier

LEVELS = (0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.975)
COVERAGES = (0.5, 0.8, 0.95)
# The mean has shifted if it is clearly off, and by this share.
MEAN_SHIFT = 0.1

# A share is None if too few rows could have shown it.
Shares = list[float | None]


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return how the outcomes lay against their forecasts, their quantiles and their intervals."""
    if (distribution := evaluation.distribution) is None:
        return None
    dataset, observed = evaluation.dataset, evaluation.dataset.observed
    weights, total = dataset.weights, dataset.weights.sum()
    outcomes = dataset.summed(lambda one: one.outcomes * one.weights)
    errors = dataset.summed(lambda one: (one.outcomes - distribution.mean) * one.weights)
    bounds = evaluation.ledger.clusters.interval(errors)[1:]
    # Only what was seen can test the quantiles, as the estimates were drawn from them.
    seen = weights * observed.inverse_chances if observed else weights
    is_censored = observed is not None and observed.censored.any()
    test = _shares_under_censoring if is_censored else _shares
    below, inside = test(distribution, dataset, seen)
    widths = (np.subtract(*distribution.interval(coverage)[::-1]) for coverage in COVERAGES)
    return {
        "mean_outcome": float(outcomes.sum() / total),
        "mean_forecast": float(np.average(distribution.mean, weights=weights)),
        "training_mean": float(np.mean(evaluation.policy.metadata.training.base_rates)),
        "mean_error_interval": [finite(bound / total) for bound in bounds],
        "quantiles": {"level": [*LEVELS], "observed": below},
        "intervals": [
            {
                "level": level,
                "covered": share,
                "mean_width": float(np.average(width, None, weights)),
            }
            for level, share, width in zip(COVERAGES, inside, widths, strict=True)
        ],
    } | ({"lost": _lost(dataset)} if is_censored else {})


def _lost(dataset: Dataset) -> Figures:
    """Return how much more the sold-out rows are estimated to have had than was recorded."""
    assert dataset.observed is not None
    sold_out = dataset.take(np.flatnonzero(dataset.observed.censored))
    units = float(sold_out.summed(lambda one: (one.outcomes - one.recorded) @ one.weights))
    demand = float(dataset.summed(lambda one: one.outcomes @ one.weights))
    return {"units": units, "share": units / demand if demand > 0 else None}


def _shares(distribution: Distribution, dataset: Dataset, weights: Floats) -> tuple[Shares, Shares]:
    """Return the share of the outcomes below each quantile, and that inside each interval."""
    outcomes = np.nan_to_num(dataset.recorded)

    def mean(values: Any) -> float | None:
        return float(np.average(values, weights=weights)) if weights.any() else None

    intervals = map(distribution.interval, COVERAGES)
    inside = [(lower <= outcomes) & (outcomes <= upper) for lower, upper in intervals]
    return [*map(mean, _are_below(distribution, outcomes))], [*map(mean, inside)]


def _shares_under_censoring(
    distribution: Distribution, dataset: Dataset, weights: Floats
) -> tuple[Shares, Shares]:
    """Return those shares by the Kaplan-Meier curve of the outcomes' levels, as far as it goes.

    A count takes a level from among those that it has.
    """
    assert dataset.observed is not None
    recorded, censored = np.nan_to_num(dataset.recorded), dataset.observed.censored
    below = distribution.share_below(recorded)
    equal = distribution.share_below(recorded, or_equal=True) - below
    levels = below + ~censored * equal * evenly_spread(len(recorded))
    curve = KaplanMeier.fit(levels, censored, weights)

    def inside(coverage: float) -> float | None:
        lower, upper = (curve.share_at_most((1 + side * coverage) / 2) for side in (-1, 1))
        return None if lower is None or upper is None else upper - lower

    return [*map(curve.share_at_most, LEVELS)], [*map(inside, COVERAGES)]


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
        f"The mean of {summary.target} is {_mean(summary)} in the test rows, and the policy "
        f"forecast {number(foreseen)}. "
        f"It was {number(own['training_mean'])} in the {summary.fitted_rows}."
    )
    is_clear = None not in bounds and bounds[0] * bounds[1] > 0
    yield Finding("Mean outcome", found, is_clear and abs(now - foreseen) > MEAN_SHIFT * abs(now))
    if "lost" in own and summary.test["payoff"] is None:
        found = (
            "The score is an estimate, as it counts each sold-out row at a draw above its sales."
        )
        yield Finding("Sold out", found, True)


def _mean(summary: SummaryView) -> str:
    about = "an estimated " if summary.test.get("unseen") else ""
    return about + number(summary.test["distribution"]["mean_outcome"])


def _render(summary: SummaryView) -> Iterator[Block]:
    found = summary.test["distribution"]
    levels, shares = found["quantiles"]["level"], found["quantiles"]["observed"]
    shown = [share for share in shares if share is not None]
    drawn = [
        Series("This policy", levels[: len(shown)], shown, "joined"),
        Series("Perfect calibration", [0, 1], [0, 1], "guide"),
    ]
    x = Axis("Level of the quantile", "share", [0, 1])
    y = Axis("Share of the outcomes below it", "share", [0, 1])
    yield heading("Do the quantiles mean what they say?")
    yield (
        f"The mean of {summary.target} was {_mean(summary)}, and the mean forecast "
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
        "90% quantile.",
        "A sold-out row counts only as far as its sales go, by the Kaplan-Meier method. Quantiles "
        "that few rows had the stock to reach cannot be tested, and are left out."
        if "lost" in found
        else "An interval includes both of its ends, so it holds more than its level if the "
        "outcomes are small counts or are often zero.",
    )


SECTION = Section("distribution", _figures, _render)
