"""Whether the probabilities mean what they say, and how well they rank the rows."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.report.blocks import Block, Charts, note, tiles
from bottomline.report.charts import Axis, Chart, Series
from bottomline.report.evaluation import Evaluation
from bottomline.report.numbers import number
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

BINS, POINTS, MAX_OUTCOMES = 10, 80, 6


def _figures(evaluation: Evaluation) -> list[Figures]:
    """Return the curves of the positive label or, of more than two, of the most frequent ones."""
    dataset, probabilities = evaluation.ledger.seen, evaluation.ledger.prediction.probability
    if evaluation.problem.assignment or not (labels := evaluation.problem.labels.outcomes):
        return []
    sizes = np.bincount(dataset.outcomes, dataset.weights, len(labels))
    shown, point = np.sort(np.argsort(-sizes, kind="stable")[:MAX_OUTCOMES]), None
    if len(labels) == 2 and sizes.all():
        shown, point = shown[1:], _operating_point(evaluation)
    counted = dataset.weights > 0
    outcomes, weights = dataset.outcomes[counted], dataset.weights[counted]
    return [
        {"outcome": labels[outcome], "policy": point}
        | _curves(probabilities[counted, outcome], outcomes == outcome, weights)
        for outcome in shown
        if 0 < sizes[outcome] < sizes.sum()
    ]


def calibration_curve(probability: Floats, happened: Flags, weights: Floats) -> Figures:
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


def _curves(probability: Floats, happened: Flags, weights: Floats) -> Figures:
    group = np.unique(probability, return_inverse=True)[1]
    rows, hits = np.bincount(group, weights)[::-1], np.bincount(group, weights * happened)[::-1]
    recall, alarms = hits.cumsum() / hits.sum(), (rows - hits).cumsum() / (rows - hits).sum()
    # Even steps along the ROC curve, which are fine where the first positives are found.
    steps = np.searchsorted(recall + alarms, np.linspace(0, 2, POINTS)[1:])
    kept = np.unique(steps.clip(0, len(rows) - 1))
    return {
        "calibration": calibration_curve(probability, happened, weights),
        "recall": recall[kept].tolist(),
        "false_positive_rate": alarms[kept].tolist(),
        "precision": (hits.cumsum() / rows.cumsum())[kept].tolist(),
    }


def _operating_point(evaluation: Evaluation) -> dict[str, float] | None:
    weights, positive = evaluation.ledger.seen.weights, evaluation.ledger.seen.positive
    flagged = evaluation.actions != 0
    if not weights @ flagged:
        return None
    hits, alarms = weights @ (flagged & positive), weights @ (flagged & ~positive)
    return {
        "recall": float(hits / (weights @ positive)),
        "false_positive_rate": float(alarms / (weights @ ~positive)),
        "precision": float(hits / (hits + alarms)),
    }


def calibration_chart(curves: list[tuple[str, Figures]]) -> Chart:
    """Draw calibration curves, each of which comes with its name."""
    drawn = [Series(name, one["predicted"], one["observed"], "joined") for name, one in curves]
    top = max(max(*one.x, *one.y) for one in drawn)
    drawn.append(Series("Perfect calibration", [0, top], [0, top], "guide"))
    axes = Axis("Predicted probability", "share"), Axis("Observed rate", "share")
    return Chart("Calibration", *axes, drawn)


def _render(summary: SummaryView) -> Iterator[Block]:
    curves = {summary.outcome(one["outcome"]): one for one in summary.test["curves"]}

    def lines(x: str, y: str, *start: float) -> list[Series]:
        drawn = [Series(name, [*start, *one[x]], [*start, *one[y]]) for name, one in curves.items()]
        points = [one["policy"] for one in curves.values() if one["policy"]]
        return drawn + [Series("This policy", [one[x]], [one[y]], "mark") for one in points]

    alarms, recall, precision = (
        Axis(title, "share", [0, 1]) for title in ("False positive rate", "Recall", "Precision")
    )
    guessing = Series("Random guessing", [0, 1], [0, 1], "guide")
    roc, precise = lines("false_positive_rate", "recall", 0), lines("recall", "precision")
    charts = {
        "calibration": calibration_chart([(n, one["calibration"]) for n, one in curves.items()]),
        "roc": Chart("ROC curve", alarms, recall, [*roc, guessing]),
        "precision_recall": Chart("Precision and recall", recall, precision, precise),
    }
    yield Charts(charts, side_by_side=True)
    remark = None
    if len(curves) > 1:
        remark = "Each curve compares one of the most frequent outcomes with all the others."
    elif summary.policy["rule"] != "threshold" and summary.objective["columns"]:
        remark = (
            "The policy's point may lie under a curve, because it considers the money at stake in "
            "each row as well as the probability."
        )
    yield note(
        "The probabilities are well calibrated if the observed rates are close to the predicted "
        "ones. Recall is the share of an outcome's rows that are caught, and precision is the "
        "share of the flagged rows that have the outcome. The false positive rate is the share of "
        "the other rows that are flagged by mistake.",
        remark,
    )


def render_metrics(summary: SummaryView) -> Iterator[Block]:
    """Yield the metrics that are defined on the test rows."""
    metrics = summary.test["metrics"].items()
    yield tiles({name: number(value) for name, value in metrics if value is not None})


SECTIONS = (
    Section("curves", _figures, _render),
    Section("metrics", attrgetter("metrics"), render_metrics),
)
