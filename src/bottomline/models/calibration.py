"""Making a model's probabilities mean what they say."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import entr, expit, logit

from bottomline.data.frames import Flags, Floats

# A faint pull of the slope towards 1. It keeps the slope off zero where the features are noise.
SLOPE_PENALTY = 1e-4
NEAREST_TO_CERTAIN = 1e-12


@dataclass(frozen=True)
class Calibration:
    """A straight line on the log-odds. Its slope is positive, so it never reorders rows."""

    slope: float = 1.0
    intercept: float = 0.0

    @classmethod
    def fit(cls, probability: Floats, outcomes: Flags, weights: Floats) -> Self:
        """Find the line of least log loss on predictions for rows that the model never saw."""
        share = weights / weights.sum()
        rate = float(share @ outcomes)
        if np.unique(outcomes[share > 0]).size < 2:
            return cls()
        odds = _log_odds(probability)
        centre = float(share @ odds)
        spread = float(np.sqrt(share @ (odds - centre) ** 2))
        if spread < 1e-9:
            return cls(1.0, float(logit(rate)) - centre)
        standard, entropy = (odds - centre) / spread, entr(rate) + entr(1 - rate)
        # Platt's targets: a few rows that happen to separate cleanly do not prove certainty.
        rows = 1 / share[share > 0].min()
        target = np.where(outcomes, 1 - 1 / (rows * rate + 2), 1 / (rows * (1 - rate) + 2))

        def loss_and_gradient(line: Floats) -> tuple[float, Floats]:
            steepness, stretch = np.exp(line[0]), line[0] - np.log(spread)
            margin = steepness * standard + line[1]
            loss = share @ (np.logaddexp(0, margin) - target * margin) / entropy
            error = share * (expit(margin) - target) / entropy
            by_slope = steepness * (error @ standard) + 2 * SLOPE_PENALTY * stretch
            return loss + SLOPE_PENALTY * stretch**2, np.array([by_slope, error.sum()])

        line = minimize(
            loss_and_gradient,
            [0.0, logit(rate)],
            jac=True,
            method="L-BFGS-B",
            bounds=[(-20, 5), (None, None)],
            options={"ftol": 1e-14, "gtol": 1e-9},
        ).x
        slope = float(np.exp(line[0]) / spread)
        return cls(slope, float(line[1]) - slope * centre)

    def apply(self, probability: Any) -> Floats:
        """Return the calibrated probabilities."""
        return expit(self.slope * _log_odds(probability) + self.intercept)


def log_losses(probability: Floats, outcomes: Flags) -> Floats:
    """Return each row's log loss."""
    return -np.log(np.where(outcomes, probability, 1 - probability).clip(NEAREST_TO_CERTAIN))


def _log_odds(probability: Any) -> Floats:
    return logit(np.clip(probability, NEAREST_TO_CERTAIN, 1 - NEAREST_TO_CERTAIN))
