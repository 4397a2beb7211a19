"""An experiment's arms, their balance, and its predicted against its measured effects."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from bottomline.data.frames import Codes, Flags, Floats, finite, totals_by
from bottomline.decisions.predictions.effects import outcomes_of
from bottomline.ledger.intervals import CONFIDENCE
from bottomline.models.covariates import Covariates
from bottomline.models.doubly_robust import effects_of, observed
from bottomline.models.learners.effects import EffectLearner
from bottomline.objectives.payoffs import select_action
from bottomline.policy.ledger import ExperimentLedger
from bottomline.report.blocks import Block, Charts, Column, heading, note, stacked, table
from bottomline.report.charts import Axis, Chart, Series, band
from bottomline.report.evaluation import Evaluation
from bottomline.report.groups import mean
from bottomline.report.numbers import count, number, percent, rows, span
from bottomline.report.section import Finding, Section
from bottomline.report.sections.breakdown import shown_actions
from bottomline.report.summary import Figures, headline_gain, interval_of, is_loss
from bottomline.report.view import SummaryView

DECILES, MAX_LEVELS, MAX_COLUMNS = 10, 12, 10
# A larger experiment is to prove the gain with this probability.
POWER = 0.8
# No realistic test has more than this multiple of the test rows.
FAR_MORE = 1_000
DESIGNS = {
    "stated": "The actions were assigned with the propensities that were stated.",
    "constant": (
        "No column predicts which action a row got, so the figures assume that the actions were "
        "assigned at random."
    ),
    "estimated": (
        "The actions were not assigned at random. The figures assume that the table has every "
        "column that affected both the action and the outcome. No data can confirm that, and the "
        "interval does not allow for its being wrong."
    ),
}


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return what only an experiment has."""
    ledger, assignment = evaluation.ledger, evaluation.problem.assignment
    if not (assignment and isinstance(ledger, ExperimentLedger)):
        return None
    treatment, weights = ledger.dataset.treatment, ledger.dataset.weights
    predicted, measured = _effects(ledger)
    gains = evaluation.payoffs - ledger.observed
    arms = []
    for code, action in enumerate(ledger.problem.actions):
        got, possible = treatment.actions == code, treatment.possible[:, code]
        chances, both = treatment.propensities[possible, code], possible & treatment.possible[:, 0]
        arm: Figures = {"action": action, "rows": evaluation.count(got)}
        arm["payoff_per_row"] = finite(ledger.observed @ got / (weights @ got or np.nan))
        arm["impossible"] = evaluation.count(~possible)
        arm["propensities"] = [chances.min().item(), chances.max().item()] if len(chances) else None
        arm["effect"] = _mean(ledger, measured[:, code - 1], both) if code else None
        arm["deciles"] = [
            {"predicted": float(np.average(predicted[rows, code - 1], weights=weights[rows]))}
            | (_mean(ledger, measured[:, code - 1], rows) or {})
            for rows in (_deciles(predicted[:, code - 1], weights * both) if code else ())
        ]
        arms.append(arm)
    return {
        "treatment": assignment.column,
        "design": treatment.design,
        "arms": arms,
        "balance": _balance(evaluation),
        "as_assigned": {"payoff": float(ledger.observed.sum()), "gain": float(gains.sum())}
        | {"gain_interval": interval_of(*ledger.clusters.interval(gains)[1:])},
        "rows_needed": _rows_needed(ledger, evaluation.actions, evaluation.baseline),
    }


def _effects(ledger: ExperimentLedger) -> tuple[Floats, Floats]:
    """Return the predicted and the doubly robust effects, by row and later action.

    With more than two labels there is no one effect on the outcome, so they are on the payoff.
    """
    dataset, classes = ledger.dataset, len(ledger.problem.labels.classes)
    means, seen = outcomes_of(ledger.prediction).means, observed(dataset, classes)
    means = dataset.treatment.shifted(means)
    if classes > 2:
        assert ledger.prediction.payoffs is not None
        means = ledger.prediction.payoffs[:, :, :1]
        seen = (ledger.observed / np.where(dataset.weights, dataset.weights, 1))[:, None]
    scores = dataset.treatment.doubly_robust(means, seen)
    return effects_of(means)[..., 0], effects_of(scores)[..., 0]


def _deciles(predicted: Floats, weights: Floats) -> list[Flags]:
    """Mark each tenth of the rows, from the lowest predictions up. Equal ones stay together."""
    place = np.unique(predicted, return_inverse=True)[1]
    sizes = totals_by(place, weights)
    tenths = ((sizes.cumsum() - sizes / 2) / (sizes.sum() or 1) * DECILES).astype(int)[place]
    return [(tenths == one) & (weights > 0) for one in np.unique(tenths[weights > 0])]


def _mean(ledger: ExperimentLedger, values: Floats, rows: Flags) -> Figures | None:
    found = mean(ledger.dataset.weights * values, rows, ledger.clusters)
    return found and {"measured": found["value"], "interval": found["interval"]}


def _balance(evaluation: Evaluation) -> list[Figures]:
    """Return the columns in which the arms differ most, before and after weighting.

    Each figure is the largest standardized mean difference between an arm and the first, among the
    rows that could have got both.
    """
    features, dataset = evaluation.policy.predictor.features, evaluation.dataset
    treatment = dataset.treatment
    covariates = Covariates.of(dataset, treatment.covariates)
    matrix, categories = covariates.after(EffectLearner.inputs(features.transform(dataset.frame)))
    sources = [*features.sources, *covariates.sources]
    found: dict[Any, Any] = {}
    inverse = treatment.inverse_weights * dataset.weights[:, None]
    by_weighting = (inverse > 0) * dataset.weights[:, None], inverse
    for place, (name, values) in enumerate(zip(sources, matrix.T, strict=True)):
        if place in categories:
            levels = np.argsort(-np.bincount(values.astype(int)))[:MAX_LEVELS]
            terms = (values[:, None] == levels) * 1.0
        else:
            missing = np.isnan(values)
            usual = 0 if missing.all() else np.median(values[~missing])
            terms = np.column_stack([np.where(missing, usual, values), missing])
        terms = terms / np.where(spread := terms.std(axis=0), spread, np.inf)
        own = [_largest_difference(terms, one, treatment.possible) for one in by_weighting]
        found[name] = np.maximum(found.get(name, 0.0), own)
    ranked = sorted(found.items(), key=lambda one: -one[1][0])[:MAX_COLUMNS]
    return [{"column": str(n), "before": float(a), "after": float(b)} for n, (a, b) in ranked]


def _largest_difference(terms: Floats, weights: Floats, possible: Flags) -> float:
    largest = 0.0
    for action in range(1, weights.shape[1]):
        pair = weights[:, [0, action]] * (possible[:, 0] & possible[:, action])[:, None]
        if pair.sum(axis=0).all():
            first, other = (pair / pair.sum(axis=0)).T @ terms
            largest = max(largest, float(np.abs(other - first).max()))
    return largest


def _rows_needed(ledger: ExperimentLedger, ours: Codes, theirs: Codes) -> int | None:
    """Return how many test rows would prove the gain that the policy expects, if it expects one.

    The measured gain is mostly luck where it is unproven, and so is no guide to that.
    """
    counts = select_action(ledger.measured(ours), theirs) * ledger.dataset.weights
    expected = counts @ (ledger.prediction.expected(ours) - ledger.prediction.expected(theirs))
    error = ledger.compare(ours, theirs).standard_error
    if not (expected > 0 and np.isfinite(error)):
        return None
    errors = stats.norm.ppf([(1 + CONFIDENCE) / 2, POWER]).sum()
    return int(float(f"{len(ours) * (errors * error / expected) ** 2:.2g}"))


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say how the figures were measured and, if they prove nothing, what would."""
    if not (found := summary.test.get("experiment")):
        return
    yield "Each row got only one action, so these payoffs are estimates from the experiment."
    if found["design"] == "constant":
        yield DESIGNS["constant"]
    gain, tested = headline_gain(summary.test), summary.test["rows"]
    if gain["gain_is_clear"] or is_loss(gain):
        return
    if not (needed := found["rows_needed"]):
        yield "The policy expects no gain either, so a larger test would not prove one."
    elif needed > FAR_MORE * tested:
        yield "The policy expects so small a gain that no realistic test would prove it."
    elif needed > tested:
        yield (
            f"It would take about {rows(needed, 'test')} to prove the gain that the policy "
            "expects, with a probability of 80%."
        )
    else:
        yield (
            f"About {rows(needed, 'test')} should have proved the gain that the policy expects, so "
            f"the real one is probably smaller. To prove half of it takes {rows(4 * needed)}."
        )


def findings(summary: SummaryView) -> Iterator[Finding]:
    """Say how the actions were assigned, and name each that some rows could not have got."""
    if not (found := summary.test.get("experiment")):
        return
    words, is_estimated = DESIGNS[found["design"]], found["design"] == "estimated"
    if is_estimated and found["balance"]:
        words += (
            f" Rows that got different actions differ most in {found['balance'][0]['column']!r}. "
            "If that column was measured after the action, list it in `known_after`."
        )
    yield Finding("Assignment", words, is_estimated)
    total = summary.test["population"] or summary.test["rows"]
    for arm in (one for one in found["arms"] if one["impossible"]):
        words = (
            f"Of the test rows, {percent(arm['impossible'] / total)} could not have got "
            f"'{arm['action']}', or hardly ever did. Its effect on them is unknown, so no gain or "
            "loss is claimed from it there."
        )
        yield Finding("Overlap", words, caution=True)


class _Measure(NamedTuple):
    """What the effects are on, with the unit of their axis and the way to write one."""

    name: str
    unit: Any
    write: Callable[[float], str]

    @classmethod
    def of(cls, summary: SummaryView) -> Self:
        match summary.policy["outcomes"]:
            case []:
                return cls(summary.target, "number", lambda one: "+" * (one > 0) + number(one))
            case [_, label]:
                name = summary["outcome_names"].get(str(label)) or f"{summary.target} = {label}"
                return cls(
                    f"the probability of {name}", "change", lambda one: f"{100 * one:+.3g} points"
                )
        return cls("the payoff", "money", summary.money)


def _render(summary: SummaryView) -> Iterator[Block]:
    found, measure = summary.test["experiment"], _Measure.of(summary)
    control, assigned = summary.policy["actions"][0], found["as_assigned"]
    interval = span(assigned["gain_interval"], summary.money)

    def effect(one: Figures | None) -> str:
        if not one:
            return ""
        return stacked(measure.write(one["measured"]), span(one["interval"], measure.write))

    yield (
        f"The column {found['treatment']} holds the action that each row got. "
        f"{DESIGNS[found['design']]} What a row would have earned under any action is a doubly "
        "robust estimate: the models' prediction, corrected by the errors on the rows that got "
        "that action. No model had seen these rows."
    )
    yield heading(f"The arms, and each action's average effect on {measure.name}")
    yield table(
        found["arms"],
        Column("Action", "action"),
        Column("Rows that got it", "rows", count),
        Column("Propensity", "propensities", _range_of_shares, "minor"),
        Column("Their payoff per row", "payoff_per_row", summary.money, "minor"),
        Column("Average effect", "effect", effect),
    )
    yield note(
        f"An effect is measured against '{control}', and the small figures are its 95% interval. A "
        "propensity is the probability that a row got the action. With the actions that they "
        f"really got, the rows earned {summary.money(assigned['payoff'])}. The policy's payoff "
        "differs from that by "
        f"{summary.money(assigned['gain'])}{interval and f', with a 95% interval from {interval}'}."
    )
    yield heading("Are the effects as large as predicted?")
    arms = [found["arms"][place] for place in shown_actions(summary)]
    charts = {f"effect_{arm['action']}": _chart(arm, measure) for arm in arms if arm["deciles"]}
    yield Charts(charts, side_by_side=True)
    yield note(
        "The rows are sorted by their predicted effect, and divided into tenths. If the models can "
        "tell whom an action works on, the measured effect rises from left to right."
    )
    yield heading("Are the arms alike?")
    yield table(
        found["balance"],
        Column("Column", "column"),
        Column("Difference between the arms", "before", "{:.2f}".format),
        Column("After weighting by the propensities", "after", "{:.2f}".format),
    )
    yield note(
        "The table lists the columns that differ most. Each figure is the largest difference "
        f"between an arm's mean and that of '{control}', in standard deviations. The usual aim is "
        "0.1 or less after weighting, which chance alone can exceed if an arm has only a few "
        "hundred rows or groups."
    )


def _range_of_shares(ends: list[float] | None) -> str:
    return " to ".join(dict.fromkeys(map(percent, ends or ())))


def _chart(arm: Figures, measure: _Measure) -> Chart:
    x, measured, intervals = (
        [one[key] for one in arm["deciles"]] for key in ("predicted", "measured", "interval")
    )
    drawn = [Series("Each tenth of the rows", x, measured, "joined")]
    drawn += [Series("As predicted", x, x, "guide"), *band(x, intervals)]
    across = Axis("Predicted effect", measure.unit)
    up = Axis(f"Measured effect on {measure.name}", measure.unit)
    return Chart(f"The effect of '{arm['action']}'", across, up, drawn)


SECTION = Section("experiment", _figures, _render)
