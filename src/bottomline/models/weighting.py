"""Choosing a blend's weights from out-of-fold predictions."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats

# A smaller share is not worth the time that its models take to predict.
LEAST_WEIGHT = 0.04
# A pull towards equal weights, in units of one row's log loss. It decides only among near ties.
EVENNESS = 2.0
NEAREST_TO_CERTAIN = 1e-6


def blend_weights(probabilities: Sequence[Floats], cases: Cases, most: int) -> list[float]:
    """Return the weights whose mean has the least log loss. At most ``most`` are above zero.

    The loss is that of the mean once it is calibrated. Otherwise a model that ranks well but is
    timid, as a forest is, would get far too little.
    """
    matrix, line = np.stack(probabilities), np.array([1.0, 0.0])
    weights, kept = np.ones(len(matrix)), np.arange(len(matrix))
    while len(kept) > 1:
        line, weights = _solve(matrix, cases, line, weights / weights.sum())
        smallest = weights.argmin()
        if len(kept) <= most and weights[smallest] >= LEAST_WEIGHT:
            break
        stays = (weights > 1e-3) & (np.arange(len(kept)) != smallest)
        matrix, weights, kept = matrix[stays], weights[stays], kept[stays]
    shares = np.zeros(len(probabilities))
    shares[kept] = weights / weights.sum()
    return shares.tolist()


def _solve(matrix: Floats, cases: Cases, line: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Improve a calibration's slope and intercept together with the weights."""
    rows, outcomes = cases.weights / cases.weights.mean(), cases.outcomes.astype(np.float64)
    rate = rows @ outcomes / len(rows)
    scale = max(rate * (1 - rate) * len(rows), 1.0)  # This makes the curvature about 1.

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        (slope, intercept), weights = values[:2], values[2:]
        mean = (weights @ matrix).clip(NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
        odds = np.log(mean / (1 - mean))
        margin = slope * odds + intercept
        rise = 1 + np.exp(margin)
        loss = rows @ (np.log(rise) - outcomes * margin) + EVENNESS * weights @ weights
        error = rows * (1 - 1 / rise - outcomes)
        by_weight = slope * (matrix @ (error / (mean * (1 - mean)))) + 2 * EVENNESS * weights
        return loss / scale, np.array([error @ odds, error.sum(), *by_weight]) / scale

    is_weight = np.arange(2 + len(weights)) >= 2
    best = minimize(
        loss_and_gradient,
        [*line, *weights],
        jac=True,
        method="SLSQP",
        bounds=[(0.05, 10), (-30, 30), *[(0, 1)] * len(weights)],
        constraints={"type": "eq", "fun": lambda v: v @ is_weight - 1, "jac": lambda _: is_weight},
        options={"ftol": 0.003 / scale},
    ).x
    return best[:2], best[2:]
