"""The figures of an experiment: its arms, their balance, and predicted against measured effects."""

from typing import Any

import numpy as np
from scipy import stats

from bottomline.data.frames import Flags, Floats, finite, totals_by
from bottomline.evaluation.decisions import Evaluation
from bottomline.models.covariates import Covariates
from bottomline.models.learners.effects import EffectLearner
from bottomline.policy.intervals import CONFIDENCE
from bottomline.policy.ledger import ExperimentLedger
from bottomline.tasks.effects import effects_of, observed
from bottomline.tasks.experiment import outcomes_of

DECILES, MAX_LEVELS, MAX_COLUMNS = 10, 12, 10
# A larger experiment is to prove the gain with this probability.
POWER = 0.8


def experiment_figures(evaluation: Evaluation) -> dict[str, Any] | None:
    """Return what only an experiment has."""
    if not isinstance(ledger := evaluation.ledger, ExperimentLedger):
        return None
    assert ledger.problem.assignment is not None
    treatment, weights = ledger.dataset.treatment, ledger.dataset.weights
    predicted, measured = _effects(ledger)
    gains = evaluation.payoffs - ledger.observed
    arms = []
    for code, action in enumerate(ledger.problem.actions):
        got, possible = treatment.actions == code, treatment.possible[:, code]
        chances, both = treatment.propensities[possible, code], possible & treatment.possible[:, 0]
        arm: dict[str, Any] = {"action": action, "rows": evaluation.count(got)}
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
        "treatment": ledger.problem.assignment.column,
        "design": treatment.design,
        "arms": arms,
        "balance": _balance(evaluation),
        "as_assigned": {"payoff": float(ledger.observed.sum()), "gain": float(gains.sum())}
        | {"gain_interval": _bounds(ledger.clusters.interval(gains)[1:])},
        "rows_needed": _rows_needed(evaluation),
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


def _mean(ledger: ExperimentLedger, values: Floats, rows: Flags) -> dict[str, Any] | None:
    weights = ledger.dataset.weights[rows]
    if not (total := weights.sum()):
        return None
    weighted = weights * values[rows]
    bounds = ledger.clusters.take(np.flatnonzero(rows)).interval(weighted)[1:]
    return {
        "measured": float(weighted.sum() / total),
        "interval": _bounds(np.divide(bounds, total)),
    }


def _bounds(bounds: Any) -> list[float] | None:
    return [float(one) for one in bounds] if np.isfinite(bounds).all() else None


def _balance(evaluation: Evaluation) -> list[dict[str, Any]]:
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
            filled = np.where(
                missing, np.median(values[~missing]) if (~missing).any() else 0, values
            )
            terms = np.column_stack([filled, missing])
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


def _rows_needed(evaluation: Evaluation) -> int | None:
    """Return how many test rows would prove the gain that the policy expects, if it expects one.

    The measured gain is mostly luck where it is unproven, and so is no guide to that.
    """
    ledger = evaluation.ledger
    assert isinstance(ledger, ExperimentLedger)
    ours, theirs = evaluation.actions, evaluation.baseline.astype(np.intp)
    counts = ledger.measured(ours)[np.arange(len(ours)), theirs] * ledger.dataset.weights
    expected = counts @ (ledger.prediction.expected(ours) - ledger.prediction.expected(theirs))
    error = ledger.compare(ours, theirs).standard_error
    if not (expected > 0 and np.isfinite(error)):
        return None
    errors = stats.norm.ppf([(1 + CONFIDENCE) / 2, POWER]).sum()
    return int(float(f"{len(ours) * (errors * error / expected) ** 2:.2g}"))
