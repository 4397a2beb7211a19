"""Boosted trees for the centre and the spread of a logistic outcome that is sometimes censored."""

import math
import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import expit

from bottomline.data.frames import Flags, Floats, Positions
from bottomline.models import small_trees
from bottomline.models.learners.rows import FeatureMatrix

CENTRE, LOG_SPREAD = 0, 1
# What is boosted in turn, for at most how many rounds, and with what share of the usual leaves.
STAGES = ((CENTRE, 60, 1.0), (LOG_SPREAD, 25, 0.4), (CENTRE, 25, 1.0))
LEARNING_RATE, PATIENCE = 0.25, 3
# Where every row is censored, the likelihood rises without end. So the rows' log spreads stay
# within these bounds, on a scale on which all outcomes have a deviation of 1.
LOG_SPREADS = (-6.0, 1.0)


def logistic_losses(values: Floats, exact: Floats, centre: Floats, log_spread: Any) -> Floats:
    """Return minus each row's log likelihood. A value that is not ``exact`` is a lower bound."""
    residuals = (values - centre) / np.exp(log_spread)
    return (1 + exact) * np.logaddexp(0, residuals) + exact * (log_spread - residuals)


@dataclass(frozen=True, eq=False)
class Tobit:
    """Learns from the ``values`` of the ``sample`` rows, until ``time.monotonic`` is ``ends_at``.

    Each row is predicted by trees that saw no row of the same one of the ``parts``.
    """

    inputs: FeatureMatrix
    values: Floats
    censored: Flags
    weights: Floats
    parts: Positions
    sample: Positions
    ends_at: float = math.inf

    def fit(self, start: Floats) -> tuple[Floats, Floats]:
        """Return each row's centre and spread, given a first guess at the centre."""
        errors = (self.values - start)[self.sample]
        guess = np.log(np.abs(errors - np.median(errors)).mean() + math.exp(LOG_SPREADS[0]))
        fitted = np.array([start, np.full(len(start), guess)])
        for _ in range(PATIENCE):
            fitted += self._common_step(fitted[:, self.sample])
        if len(self.sample) >= small_trees.MIN_ROWS and np.ptp(self.parts[self.sample]):
            for which, rounds, leaves in STAGES:
                fitted += self._boosted(fitted[:, self.sample], which, rounds, leaves)
        return fitted[CENTRE], np.exp(fitted[LOG_SPREAD].clip(*LOG_SPREADS))

    @cached_property
    def _rows(self) -> tuple[Floats, Floats, Floats]:
        """The sample's values, 1 for each that is exact, and weights with a mean of 1."""
        weights = self.weights[self.sample]
        exact = np.where(self.censored[self.sample], 0.0, 1.0)
        return self.values[self.sample], exact, weights / weights.mean()

    @cached_property
    def _binned(self) -> Any:
        import lightgbm

        matrix, categories = self.inputs
        settings = small_trees.SETTINGS | {"feature_pre_filter": False}
        return lightgbm.Dataset(
            matrix[self.sample], categorical_feature=categories, params=settings
        )

    def _loss(self, fitted: Floats) -> float:
        values, exact, weights = self._rows
        log_spread = fitted[LOG_SPREAD].clip(*LOG_SPREADS)
        return float(weights @ logistic_losses(values, exact, fitted[CENTRE], log_spread))

    def _derivatives(self, fitted: Floats, which: int) -> tuple[Floats, Floats]:
        """Return each row's gradient, and a curvature that keeps Newton's steps short."""
        values, exact, weights = self._rows
        spread = np.exp(fitted[LOG_SPREAD].clip(*LOG_SPREADS))
        residuals = (values - fitted[CENTRE]) / spread
        pull = (1 + exact) * expit(residuals) - exact
        if which == LOG_SPREAD:
            stretch = residuals * pull
            return weights * (exact - stretch), weights * (1 + stretch.clip(0) / 2)
        # As in reweighted least squares, a distant row counts for less, so that it is reached.
        curvature = (1 + exact) / (2 * np.abs(residuals).clip(2.5))
        unit = spread / spread.mean()
        return -weights * pull * spread.mean() / unit, weights * curvature / unit**2

    def _common_step(self, fitted: Floats) -> Floats:
        """Return a step for all rows' centres, and one for their log spreads, as a column."""
        both = (self._derivatives(fitted, which) for which in (CENTRE, LOG_SPREAD))
        return np.array([[-gradient.sum() / curvature.sum()] for gradient, curvature in both])

    def _boosted(self, start: Floats, which: int, rounds: int, leaves: float) -> Floats:
        """Return what to add to every row's centre and log spread, by trees for one of them."""
        import lightgbm

        size, own = len(self.sample) ** 0.5, self.parts[self.sample]
        settings = small_trees.SETTINGS | {"objective": "none", "learning_rate": LEARNING_RATE}
        settings |= {"num_leaves": int(np.clip(leaves * size / 4, 4, 48))}
        settings |= dict.fromkeys(["min_data_in_leaf", "min_data_per_group"], 20)
        boosters = {part: lightgbm.Booster(settings, self._binned) for part in np.unique(own)}
        held_out, common = np.zeros(start.shape), np.zeros((2, 1))

        def objective(part: int, added: Floats, _: Any) -> tuple[Floats, Floats]:
            """Hide the part's rows, whose scores LightGBM then keeps without a copy of the bins."""
            held_out[which, own == part] = added[own == part]
            fitted = start + common + held_out
            fitted[which] += added - held_out[which]
            gradient, curvature = self._derivatives(fitted, which)
            return gradient * (own != part), curvature * (own != part)

        least, best, best_common = math.inf, 0, common
        for done in range(rounds + 1):
            if done > best + PATIENCE or time.monotonic() > self.ends_at:
                break
            for part, booster in boosters.items():
                booster.update(fobj=partial(objective, part))
            common = common + self._common_step(start + common + held_out)
            if (loss := self._loss(start + common + held_out)) < least:
                least, best, best_common = loss, done, common
        added = np.repeat(best_common, len(self.parts), axis=1)
        for part in np.unique(self.parts) if best else ():
            trees, rows = boosters.get(part, boosters[own[0]]), self.parts == part
            added[which, rows] += small_trees.predict_trees(trees, self.inputs.values[rows], best)
        return added
