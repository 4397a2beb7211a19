"""Where the gain comes from: by how many rows are flagged, by segment, and over time."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, finite, totals_by
from bottomline.decisions.prospects import expected, first_best, rounding
from bottomline.evaluation.bands import Bands
from bottomline.evaluation.books import Books
from bottomline.objectives import BinaryClassificationObjective
from bottomline.objectives.payoffs import earned

# The curve is finer up to so many times the share that the policy flags.
CLOSE_UP = 4
POINTS = 60


def gain_curve(books: Books) -> dict[str, Any] | None:
    """Return the gain if more or fewer rows were flagged, in the order that the rule would.

    Tied rows go the same way, and the curve passes through the policy's own point.
    """
    if not (books.priced and books.binary):
        return None
    urgency, flag = _urgency(books)
    flagged, weights = books.actions != 0, books.cases.weights / books.cases.weights.sum()
    order = np.lexsort((-urgency, ~flagged))
    steps = (np.diff(urgency[order]) != 0) | np.diff(flagged[order])
    cuts = np.concatenate([[0], np.flatnonzero(steps) + 1, [len(order)]])

    def running(values: Floats) -> Floats:
        return np.append(0, values[order].cumsum())[cuts]

    passing = books.money[:, 0]
    extra = earned(books.money, np.where(flagged, books.actions, flag)) - passing
    gains = running(extra) + (passing - earned(books.money, books.yardstick)).sum()
    shares, own = running(weights), int(np.searchsorted(cuts, flagged.sum()))
    wanted = np.linspace(0, [1, min(1, CLOSE_UP * shares[own])], POINTS + 1).ravel()
    kept = np.unique([0, own, *np.searchsorted(shares, wanted).clip(max=len(cuts) - 1)])
    return {
        "share": shares[kept].tolist(),
        "gain": gains[kept].tolist(),
        "policy": {"share": float(shares[own]), "gain": float(books.gains.sum())},
    }


def by_band(books: Books, bands: Bands) -> list[dict[str, Any]]:
    """Return the rows, the money and each action's share, for each band that has any rows."""
    weights, count = books.cases.weights, len(bands.names)

    def total(values: Any) -> Floats:
        return totals_by(bands.codes, values, count)

    rows, payoff, gain = total(weights), total(books.payoffs), total(books.gains)
    actions = [total(weights * (books.actions == one)) for one in range(books.terms.shape[0])]
    positives = total(weights * books.cases.positive)
    return [
        {
            "name": name,
            "rows": float(rows[band]),
            "positive_share": float(positives[band] / rows[band]) if books.binary else None,
            "action_shares": [float(taken[band] / rows[band]) for taken in actions],
            "payoff": finite(payoff[band]),
            "gain": finite(gain[band]),
        }
        for band, name in enumerate(bands.names)
        if rows[band]
    ]


def segments(books: Books, columns: list[pd.Series]) -> list[dict[str, Any]]:
    """Break the figures down by each of these columns."""
    return [
        {"column": str(values.name), "bands": by_band(books, Bands.of_values(values))}
        for values in columns
    ]


def _urgency(books: Books) -> tuple[Floats, Codes]:
    """Return how keen the rule is to flag each row, and the action that it would flag it with."""
    (probability, frame, payoffs), rule = books.prospects, books.policy.rule
    assert payoffs is not None
    objective, only_flag = books.terms.objective, np.ones(len(probability), dtype=np.intp)
    if rule.name == "objective" and isinstance(objective, BinaryClassificationObjective):
        return objective.statistic(probability, frame), only_flag
    if rule.name == "threshold":
        return probability, only_flag
    payoffs = rule.charged(payoffs)
    values = expected(payoffs, probability)
    flag = 1 + first_best(values[:, 1:], rounding(payoffs, probability))
    return earned(values, flag) - values[:, 0], flag
