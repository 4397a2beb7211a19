"""Whether the probabilities mean what they say, and how well they rank the rows."""

from typing import Any

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.evaluation.decisions import Evaluation

BINS, POINTS, MAX_OUTCOMES = 10, 80, 6


def curves(evaluation: Evaluation) -> list[dict[str, Any]]:
    """Return the curves of the positive label or, of more than two, of the most frequent ones."""
    dataset, probabilities = evaluation.dataset, evaluation.ledger.prediction.probability
    if dataset.is_numeric or dataset.treatment:
        return []
    sizes = np.bincount(dataset.outcomes, dataset.weights, probabilities.shape[1])
    shown = [1] if evaluation.binary else np.sort(np.argsort(-sizes, kind="stable")[:MAX_OUTCOMES])
    counted = dataset.weights > 0
    outcomes, weights = dataset.outcomes[counted], dataset.weights[counted]
    return [
        {"outcome": evaluation.problem.labels.outcomes[outcome]}
        | _curves(probabilities[counted, outcome], outcomes == outcome, weights)
        | {"policy": _operating_point(evaluation)}
        for outcome in shown
        if 0 < sizes[outcome] < sizes.sum()
    ]


def calibration_curve(probability: Floats, happened: Flags, weights: Floats) -> dict[str, Any]:
    """Return the rows, the mean probability and the observed rate of each bin."""
    values, group = np.unique(probability, return_inverse=True)
    rows, hits = np.bincount(group, weights)[::-1], np.bincount(group, weights * happened)[::-1]
    predicted = rows * values[::-1]
    # A bin's size counts its expected positives as well as its rows, as positives are often rare.
    sizes = rows / rows.sum() + predicted / (predicted.sum() or 1)
    bins = np.unique(((sizes.cumsum() - sizes / 2) * BINS / 2).astype(int), return_inverse=True)[1]
    in_bin, expected, seen = (np.bincount(bins, one)[::-1] for one in (rows, predicted, hits))
    return {
        "rows": in_bin.tolist(),
        "predicted": (expected / in_bin).tolist(),
        "observed": (seen / in_bin).tolist(),
    }


def _curves(probability: Floats, happened: Flags, weights: Floats) -> dict[str, Any]:
    group = np.unique(probability, return_inverse=True)[1]
    rows, hits = np.bincount(group, weights)[::-1], np.bincount(group, weights * happened)[::-1]
    recall, alarms = hits.cumsum() / hits.sum(), (rows - hits).cumsum() / (rows - hits).sum()
    # Even steps along the ROC curve, which are fine where the first positives are found.
    kept = np.unique(
        np.searchsorted(recall + alarms, np.linspace(0, 2, POINTS)[1:]).clip(0, len(rows) - 1)
    )
    return {
        "calibration": calibration_curve(probability, happened, weights),
        "recall": recall[kept].tolist(),
        "false_positive_rate": alarms[kept].tolist(),
        "precision": (hits.cumsum() / rows.cumsum())[kept].tolist(),
    }


def _operating_point(evaluation: Evaluation) -> dict[str, float] | None:
    weights = evaluation.dataset.weights
    positive = evaluation.dataset.positive
    flagged = evaluation.actions != 0
    if not evaluation.binary or not weights @ flagged:
        return None
    hits, alarms = weights @ (flagged & positive), weights @ (flagged & ~positive)
    return {
        "recall": float(hits / (weights @ positive)),
        "false_positive_rate": float(alarms / (weights @ ~positive)),
        "precision": float(hits / (hits + alarms)),
    }
