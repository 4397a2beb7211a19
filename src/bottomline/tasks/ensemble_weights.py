"""Choosing an ensemble's weights from out-of-fold predictions."""

import warnings
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np
from scipy.optimize import minimize

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Positions

# A smaller share is not worth the time that its models take to predict.
MIN_WEIGHT = 0.04
# A pull towards equal weights, in units of one row's log loss. It decides only among near ties.
EVENNESS = 2.0
NEAREST_TO_CERTAIN = 1e-6


def ensemble_weights(
    probabilities: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats | None = None
) -> list[float]:
    """Return the weights whose mean has the least log loss. At most ``most`` are above zero.

    The loss is that of the mean once it is calibrated. Otherwise a model that ranks well but is
    timid, as a forest is, would get far too little. Each model's weight times its
    entry in ``penalties`` is added to the mean loss.
    """
    # By model, outcome and row. The first outcome has whatever the others leave.
    matrix = np.stack([probability.T[1:].copy() for probability in probabilities])
    costs = np.zeros(len(matrix)) if penalties is None else penalties
    line = np.append(1.0, np.zeros(matrix.shape[1]))

    def solve(kept: Positions, weights: Floats) -> Floats:
        nonlocal line
        line, weights = _solve(matrix[kept], dataset, costs[kept], line, weights)
        return weights

    return with_few_members(solve, len(matrix), most)


def least_squares_weights(
    errors: Floats, row_weights: Floats, most: int, penalties: Floats
) -> list[float]:
    """Return the weights whose mean has the best Gaussian log score, given errors by model and row.

    That score is the logarithm of the root mean squared error, so ``penalties`` are shares of it.
    """
    shares = row_weights / row_weights.sum()
    errors = errors - (errors @ shares)[:, None]  # Calibration removes a bias.
    products = (errors * shares) @ errors.T + 1e-12
    evenness = EVENNESS / len(shares)

    def solve(kept: Positions, start: Floats) -> Floats:
        def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
            by_model = products[np.ix_(kept, kept)] @ weights
            loss = np.log(weights @ by_model) / 2 + (penalties[kept] + evenness * weights) @ weights
            return loss, by_model / (weights @ by_model) + penalties[kept] + 2 * evenness * weights

        total = {"type": "eq", "fun": lambda weights: weights.sum() - 1, "jac": np.ones_like}
        bounds = [(0, 1)] * len(kept)
        return minimize(
            loss_and_gradient, start, jac=True, bounds=bounds, constraints=total, tol=1e-9
        ).x

    return with_few_members(solve, len(errors), most)


def with_few_members(
    solve: Callable[[Positions, Floats], Floats], count: int, most: int
) -> list[float]:
    """Drop the lightest model and solve again, until few enough are left and none is too light."""
    shares, weights, kept = np.zeros(count), np.ones(count), np.arange(count)
    while len(kept) > 1:
        with warnings.catch_warnings():  # Older SciPy warns of a step that it has itself corrected.
            warnings.filterwarnings("ignore", "Values in x were outside bounds")
            weights = solve(kept, weights / weights.sum())
        smallest = weights.argmin()
        if len(kept) <= most and weights[smallest] >= MIN_WEIGHT:
            break
        stays = (weights > 1e-3) & (np.arange(len(kept)) != smallest)
        weights, kept = weights[stays], kept[stays]
    shares[kept] = weights / weights.sum()
    return shares.tolist()


def _solve(
    matrix: Floats, dataset: Dataset, penalties: Floats, line: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Improve a calibration's slope and intercepts together with the weights."""
    rows, flat = dataset.weights / dataset.weights.mean(), matrix.reshape(len(matrix), -1)
    truth = (dataset.outcomes == np.arange(1, len(line))[:, None]).astype(np.float64)
    rates = truth @ rows / len(rows)
    scale = max(rates @ (1 - rates) * len(rows), 1.0)  # This makes the curvature about 1.

    def loss_and_gradient(values: Floats) -> tuple[float, Floats]:
        slope, intercepts, weights = values[0], values[1 : len(line)], values[len(line) :]
        mean = (weights @ flat).reshape(truth.shape).clip(NEAREST_TO_CERTAIN)
        first = (1 - _total(mean)).clip(NEAREST_TO_CERTAIN)
        odds = np.log(mean / first)
        margin = slope * odds + intercepts[:, None]
        rise = np.exp(margin)
        whole = 1 + _total(rise)
        loss = rows @ (np.log(whole) - _total(truth * margin)) + EVENNESS * weights @ weights
        loss += len(rows) * penalties @ weights
        error = rows * (rise / whole - truth)
        by_mean = error / mean + _total(error) / first
        by_weight = (
            slope * (flat @ by_mean.ravel()) + 2 * EVENNESS * weights + len(rows) * penalties
        )
        gradient = np.array([np.vdot(error, odds), *error.sum(axis=1), *by_weight])
        return float(loss / scale), gradient / scale

    is_weight = np.arange(len(line) + len(weights)) >= len(line)
    best = minimize(
        loss_and_gradient,
        [*line, *weights],
        jac=True,
        method="SLSQP",
        bounds=[(0.05, 10), *[(-30, 30)] * len(truth), *[(0, 1)] * len(weights)],
        constraints={"type": "eq", "fun": lambda v: v @ is_weight - 1, "jac": lambda _: is_weight},
        options={"ftol": 0.003 / scale},
    ).x
    return best[~is_weight], best[is_weight]


def _total(by_outcome: Floats) -> Floats:
    """Sum over the outcomes. Unlike ``sum(axis=0)``, it does not copy a lone one."""
    return reduce(np.add, by_outcome)
