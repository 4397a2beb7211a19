"""Making a model's probabilities mean what they say."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from scipy import stats
from scipy.optimize import minimize
from scipy.special import entr, expit, logit

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, totals_by
from bottomline.data.labels import Labels, by_outcome, compact
from bottomline.data.split_keys import periods_of
from bottomline.models.records import FileReader, FileWriter, Saved
from bottomline.tasks.base import Calibrator, NumberColumns
from bottomline.tasks.levelling import LatestRows

# A faint pull of the slope towards 1. It keeps the slope off zero where the features are noise.
SLOPE_PENALTY = 1e-4
NEAREST_TO_CERTAIN = 1e-12
MAX_STEPS = 30
# In periods: how far ahead a rate is forecast, and the half-lives of a row's weight that are tried.
PERIODS, HORIZON, HALF_LIVES = 24, 6, (6, 3, 1.5)
# Recent rows count for more only if that takes this share off the forecasts' squared error, and
# if the rate also rises or falls throughout at this level of significance.
MIN_IMPROVEMENT, TREND_LEVEL = 1 / 3, 0.01


@dataclass(frozen=True)
class ProbabilityCalibrator(Calibrator):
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
            steepness, log_slope = np.exp(line[0]), line[0] - np.log(spread)
            margin = steepness * standard + line[1:, None]
            whole = _log_of_whole(margin)
            loss = share @ (whole - reduce(np.add, target * margin)) / entropy
            error = share * (np.exp(margin - whole) - target) / entropy
            by_slope = steepness * np.vdot(error, standard) + 2 * SLOPE_PENALTY * log_slope
            return loss + SLOPE_PENALTY * log_slope**2, np.append(by_slope, error.sum(axis=1))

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

    def levelled(self, latest: LatestRows) -> Self:
        """Move the intercepts to the latest rows' rates, if the probabilities keep missing."""
        raw, outcomes = latest.raw, latest.rows.outcomes
        off, weights = latest.missed(np.eye(raw.shape[1])[outcomes], self.apply(raw))
        return self.at_rates(raw[off], outcomes[off], weights) if off.size else self

    def at_rates(self, probability: Floats, outcomes: Codes, weights: Floats) -> Self:
        """Move the intercepts until the mean probabilities are these weighted rows' rates."""
        count, line = len(self.intercepts) + 1, self
        rates = np.bincount(outcomes, weights, count) + weights.mean() / count
        for _ in range(MAX_STEPS):
            step = np.log(rates / (weights @ line.apply(probability)))
            line = replace(line, intercepts=tuple((line.intercepts + step[1:] - step[0]).tolist()))
        return line

    def apply(self, raw: Floats, features: Any = None) -> Floats:
        """Return the calibrated probabilities."""
        margin = self.slope * _log_odds(raw) + np.array(self.intercepts)[:, None]
        if len(margin) == 1:
            return by_outcome(expit(margin[0]))
        return np.exp(np.vstack([np.zeros(margin.shape[1]), margin]) - _log_of_whole(margin)).T

    def undo(self, predicted: Floats) -> Floats:
        """Return the probabilities before calibration."""
        intercepts = tuple(-one / self.slope for one in self.intercepts)
        return ProbabilityCalibrator(1 / self.slope, intercepts).apply(predicted)

    def point_predictions(self, raw: Floats) -> Floats:
        """Return the calibrated probabilities."""
        return self.apply(raw)

    def to_dict(self, files: FileWriter) -> Saved:
        """Return the lines."""
        return {"slope": self.slope, "intercepts": self.intercepts}

    @classmethod
    def from_dict(cls, saved: Saved, files: FileReader) -> Self:
        """Undo ``to_dict``."""
        return cls(saved["slope"], tuple(saved["intercepts"]))

    def as_array(self, predicted: Floats) -> Floats:
        """Return the probabilities as they are."""
        return predicted

    def to_columns(self, predicted: Floats, rows: Dataset, labels: Labels) -> dict[str, Any]:
        """Return a column for each outcome."""
        return dict(zip(column_names(labels), predicted.T, strict=True))

    def from_columns(
        self, table: NumberColumns, rows: Dataset, labels: Labels
    ) -> tuple[Floats, Dataset]:
        """Undo ``to_columns``."""
        probability = np.array([table[name] for name in column_names(labels)]).T
        return by_outcome(compact(probability)), rows


def column_names(labels: Labels) -> list[str]:
    """Return the name of each outcome's probability."""
    return [f"probability_{label}" for label in labels.outcomes]


def _log_odds(probability: Any) -> Floats:
    """Return the log-odds against the first outcome, by outcome and row."""
    clipped = np.minimum(np.maximum(probability, NEAREST_TO_CERTAIN), 1 - NEAREST_TO_CERTAIN)
    return logit(clipped.T[1:]) if clipped.shape[1] == 2 else np.log(clipped.T[1:] / clipped.T[0])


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


def recency_weights(dataset: Dataset) -> Floats | None:
    """Return weights that favour recent rows, if those would have forecast the rate better."""
    if dataset.split_keys.times is None:
        return None
    period = periods_of(dataset.split_keys.times, dataset.weights, PERIODS)
    sizes = totals_by(period, dataset.weights, PERIODS)
    is_rare = dataset.outcomes != totals_by(dataset.outcomes, dataset.weights).argmax()
    hits, at = totals_by(period, dataset.weights * is_rare, PERIODS), np.flatnonzero(sizes)
    rates = hits[at] / sizes[at]
    if len(at) < HORIZON or not np.ptp(rates) or stats.kendalltau(at, rates).pvalue > TREND_LEVEL:
        return None

    def error(half_life: float) -> float:
        total = 0.0
        for now in at[len(at) // 4 :]:
            decay, ahead = 0.5 ** (np.arange(now)[::-1] / half_life), slice(now, now + HORIZON)
            forecast = decay @ hits[:now] / (decay @ sizes[:now])
            total += float(hits[ahead].sum() - forecast * sizes[ahead].sum()) ** 2
        return total

    best = min(HALF_LIVES, key=error)
    if error(best) > (1 - MIN_IMPROVEMENT) * error(np.inf):
        return None
    return np.asarray(0.5 ** ((at[-1] - period) / best))
