"""Making a model's probabilities mean what they say."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr, expit, logit

from bottomline.data.frames import Codes, Floats
from bottomline.data.probabilities import by_outcome

# A faint pull of the slope towards 1. It keeps the slope off zero where the features are noise.
SLOPE_PENALTY = 1e-4
NEAREST_TO_CERTAIN = 1e-12
MOST_STEPS = 30


@dataclass(frozen=True)
class Calibration:
    """A straight line on each outcome's log-odds against the first.

    The lines share a positive slope, so with two outcomes the rows are never reordered.
    """

    slope: float = 1.0
    intercepts: tuple[float, ...] = (0.0,)

    @classmethod
    def fit(cls, probability: Floats, outcomes: Codes, weights: Floats) -> Self:
        """Find the lines of least log loss on predictions for rows that the model never saw."""
        odds, share = _log_odds(probability), weights / weights.sum()
        rates = np.bincount(outcomes, share, minlength=len(odds) + 1)
        if np.count_nonzero(rates) < 2:
            return cls()
        centre, even = odds @ share, _log_odds(rates[None])[:, 0]
        spread = float(np.sqrt(np.mean((odds - centre[:, None]) ** 2 @ share)))
        if spread < 1e-9:
            return cls(1.0, tuple((even - centre).tolist()))
        standard, entropy = (odds - centre[:, None]) / spread, entr(rates).sum()
        target = _platt_targets(outcomes, rates / share[share > 0].min())

        def loss_and_gradient(line: Floats) -> tuple[float, Floats]:
            steepness, stretch = np.exp(line[0]), line[0] - np.log(spread)
            margin = steepness * standard + line[1:, None]
            whole = _log_of_whole(margin)
            loss = share @ (whole - reduce(np.add, target * margin)) / entropy
            error = share * (np.exp(margin - whole) - target) / entropy
            by_slope = steepness * np.vdot(error, standard) + 2 * SLOPE_PENALTY * stretch
            return loss + SLOPE_PENALTY * stretch**2, np.append(by_slope, error.sum(axis=1))

        line = minimize(
            loss_and_gradient,
            [0.0, *even],
            jac=True,
            method="L-BFGS-B",
            bounds=[(-20, 5), *[(None, None)] * len(even)],
            options={"ftol": 1e-14, "gtol": 1e-9},
        ).x
        slope = float(np.exp(line[0]) / spread)
        return cls(slope, tuple((line[1:] - slope * centre).tolist()))

    def levelled(self, probability: Floats, outcomes: Codes, weights: Floats) -> Self:
        """Move the intercepts until the mean probabilities are these weighted rows' rates."""
        count, line = len(self.intercepts) + 1, self
        rates = np.bincount(outcomes, weights, count) + weights.mean() / count
        for _ in range(MOST_STEPS):
            step = np.log(rates / (weights @ by_outcome(line.apply(probability))))
            line = replace(line, intercepts=tuple((line.intercepts + step[1:] - step[0]).tolist()))
        return line

    def apply(self, probability: Any) -> Floats:
        """Return the calibrated probabilities."""
        margin = self.slope * _log_odds(probability) + np.array(self.intercepts)[:, None]
        if len(margin) == 1:
            return expit(margin[0])
        return np.exp(np.vstack([np.zeros(margin.shape[1]), margin]) - _log_of_whole(margin)).T


def log_losses(probability: Floats, outcomes: Codes) -> Floats:
    """Return each row's log loss."""
    of_outcome = by_outcome(probability)[np.arange(len(outcomes)), outcomes]
    return -np.log(of_outcome.clip(NEAREST_TO_CERTAIN))


def _log_odds(probability: Any) -> Floats:
    """Return the log-odds against the first outcome, by outcome and row."""
    clipped = np.clip(probability, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN)
    return logit(clipped)[None] if clipped.ndim == 1 else np.log(clipped.T[1:] / clipped.T[0])


def _log_of_whole(margin: Floats) -> Floats:
    """Return the logarithm of the sum of all outcomes' odds. The first one's are 1."""
    return reduce(np.logaddexp, margin[1:], np.logaddexp(0, margin[0]))


def _platt_targets(outcomes: Codes, rows: Floats) -> Floats:
    """Soften the outcomes, as a few rows that happen to separate cleanly do not prove certainty.

    ``rows`` counts the rows of each outcome. The first outcome is left out of the result.
    """
    doubt = 1 / (rows + 2)
    softened = np.where(np.eye(len(rows)), 1 - doubt, doubt / (len(rows) - 1))
    return softened[1:].take(outcomes, axis=1)
