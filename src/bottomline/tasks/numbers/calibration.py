"""From a model's point predictions to distributions that mean what they say.

All of it is learned from rows that the model never saw. The probability of an exact zero and the
centre are curves over the prediction, and the spread is a curve over the centre. Trees may correct
each of them by the features. The shape is that of the residuals that remain.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.isotonic import isotonic_regression

from bottomline.data.frames import Flags, Floats
from bottomline.data.numeric_labels import STRAY, PowerTransform, have_usual_sign
from bottomline.data.splitting import subsample
from bottomline.decisions.predictions.distributions import (
    EDGES,
    CalibratedDistribution,
    Shape,
    slice_means,
)

# The log-odds of a zero, the centre, and the logarithm of the spread.
Part = Literal["zero", "centre", "spread"]
# Given a part, the rows that it is learned from, their targets and every row's value so far,
# returns what to add to each row's value.
Corrector = Callable[[Part, Flags, Floats, Floats], Floats]

# The shape has more to learn than a curve, so each of its knots needs more rows.
ROWS_PER_KNOT, ROWS_PER_SHAPE, MAX_KNOTS = 300, 1_500, 12
ROWS_PER_FINE_SHAPE = 150
# The mean is checked on a sample, and is off if it misses by both STANDARD_ERRORS and SHARE_OFF.
ROWS_CHECKED, STANDARD_ERRORS, SHARE_OFF = 2_000, 3, 0.05
# A value that has this share of the rows is no accident: it is a true zero, or a bound.
POINT_MASS = 0.02
# No spread is less than this share of the mean spread.
MIN_SPREAD = 0.01
# A change of level moves the centre by at most this factor, or this many standard deviations.
MAX_STEP = 20.0
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True, eq=False)
class Curve:
    """A straight line of this ``slope``, plus ``values`` that are interpolated between knots."""

    knots: Floats
    values: Floats
    slope: float = 0.0

    def __call__(self, raw: Floats) -> Floats:
        """Return the curve's value at each prediction."""
        return self.slope * raw + np.interp(raw, self.knots, self.values)

    def monotone(self, direction: int) -> Self:
        """Return the nearest curve that goes only in one direction."""
        slope = self.slope * (self.slope * direction > 0)
        values = isotonic_regression(self(self.knots), increasing=direction > 0)
        return replace(self, values=values - slope * self.knots, slope=slope)


@dataclass(frozen=True, eq=False)
class DistributionCalibration:
    """A curve for each part of the distribution, and its shape. Few zeros need no curve."""

    curves: Mapping[Part, Curve]
    shape: Shape

    @classmethod
    def fit(
        cls,
        raw: Floats,
        outcomes: Floats,
        weights: Floats,
        transform: PowerTransform,
        correct: Corrector | None = None,
        *,
        is_monotone: bool = False,
    ) -> tuple[Self, CalibratedDistribution]:
        """Calibrate held-out predictions, which are on the transformed scale.

        Also return the rows' own distributions. Each correction in those is held out too. If it
        ``is_monotone``, no quantile falls as the prediction rises. The spread is then constant,
        and the shape takes over how it changes.
        """
        curves: dict[Part, Curve] = {}
        corrections: dict[Part, Floats] = {}

        def learn(part: Part, over: Floats, rows: Flags, target: Floats, direction: int) -> Floats:
            over = over * bool(direction) if is_monotone else over
            curves[part] = CURVES[part](over[rows], target[rows], weights[rows])
            if is_monotone:
                curves[part] = curves[part].monotone(direction)
            elif correct:
                corrections[part] = correct(part, rows, target, curves[part](over))
            return curves[part](over) + corrections.get(part, 0.0)

        def shape_of(bounds: tuple[float, float], *, fine: bool) -> Shape:
            knots, residuals = _residuals(transform, *known, fine=fine or is_monotone)
            if is_monotone:
                slices = knots + spread[0] * residuals.T
                residuals = (np.array([*map(isotonic_regression, slices)]) - knots).T / spread[0]
            return Shape(transform, knots, residuals, bounds, whole)

        counted, is_zero = weights > 0, outcomes == 0
        has_zeros = POINT_MASS * weights.sum() <= weights @ is_zero and (counted & ~is_zero).any()
        rows = counted & ~is_zero if has_zeros else counted
        whole = bool(np.count_nonzero(outcomes[rows] % 1) <= STRAY * rows.sum())
        low, high = bounds_of(outcomes[rows], weights[rows], whole=whole)
        if has_zeros:  # A zero is at one end of the outcomes only if the others have one sign.
            learn("zero", raw, counted, is_zero * 1.0, int(high <= 0) - int(low >= 0))
        # A count stands for the values that round to it, which makes its quantiles move smoothly.
        jitter = np.arange(len(outcomes)) * GOLDEN_RATIO % 1 - 0.5 if whole else 0.0
        scaled = transform.forward(outcomes + jitter)
        centre = learn("centre", raw, rows, scaled, 1)
        spread = np.exp(learn("spread", centre, rows, np.abs(scaled - centre), 0))
        known = [one[rows] for one in (scaled, centre, spread, weights)]
        # Where outcomes pile up at an end, the shape changes quickly with the centre.
        at_an_end = max((known[0] == end).mean() for end in (known[0].min(), known[0].max()))
        shape = shape_of((low, high), fine=at_an_end > POINT_MASS)
        held_out = cls(curves, shape).apply(raw[:, None], corrections)
        if _mean_is_off(held_out, outcomes, weights):
            # Rows differ too much to share a tail, as when outcomes fall in two distant groups.
            seen = outcomes[rows].clip(low, high) if is_monotone else outcomes[rows]
            shape = shape_of((float(seen.min()), float(seen.max())), fine=True)
            held_out = replace(held_out, shape=shape)
        return cls(curves, shape), held_out

    def at_level(
        self, predicted: CalibratedDistribution, outcomes: Floats, weights: Floats
    ) -> Self:
        """Move the ``predicted`` distributions to these outcomes' share of zeros, and their mean.

        Outcomes that are never negative move in proportion, and others by one amount.
        """
        transform, curve = self.shape.transform, self.curves["centre"]
        rows = subsample(ROWS_CHECKED, np.arange(len(outcomes)), 0)
        mean = predicted.mean
        missed = np.average(outcomes - mean, weights=weights)
        wanted = np.average(mean[rows], weights=weights[rows]) + missed
        direction, steps = Curve(curve.knots, np.ones(len(curve.knots))), (-MAX_STEP, MAX_STEP)
        if outcomes.min() >= 0:
            direction = replace(curve, values=curve.values - transform.forward(np.zeros(1)))
            steps = (1 / MAX_STEP - 1, MAX_STEP)
        (raw, zero, centre, spread), curves = predicted.parameters[rows].T, {**self.curves}
        if "zero" in curves:
            shares = np.average([outcomes == 0, predicted.parameters[:, 1]], 1, weights)
            shift = np.subtract(*logit(shares.clip(POINT_MASS / 2, 1 - POINT_MASS / 2)))
            curves["zero"] = replace(curves["zero"], values=curves["zero"].values + shift)
            zero = expit(logit(zero) + shift)

        def error(step: float) -> float:
            moved = centre + step * direction(raw)
            wider = spread * np.exp(curves["spread"](moved) - curves["spread"](centre))
            shifted = replace(predicted, parameters=np.column_stack([raw, zero, moved, wider]))
            return float(np.average(shifted.mean, weights=weights[rows]) - wanted)

        # Within the outcomes' bounds, there may be no centre that gives that mean.
        if error(steps[0]) * error(steps[1]) < 0:
            step = brentq(error, *steps, xtol=1e-3)
            values = curve.values + step * direction.values
            curves["centre"] = Curve(curve.knots, values, curve.slope + step * direction.slope)
        return replace(self, curves=curves)

    def apply(
        self, raw: Floats, corrections: Mapping[Part, Floats] | None = None
    ) -> CalibratedDistribution:
        """Return the distributions for a column of predictions."""
        raw, added = raw[:, 0], corrections or {}

        def value(part: Part, over: Floats) -> Floats:
            return self.curves[part](over) + added.get(part, 0.0)

        zero = expit(value("zero", raw).clip(max=30)) if "zero" in self.curves else 0 * raw
        centre = value("centre", raw)
        parameters = np.column_stack([raw, zero, centre, np.exp(value("spread", centre))])
        return CalibratedDistribution(self.shape, parameters)


def knots_of(raw: Floats, count: float) -> tuple[Floats, Floats]:
    """Return knots that share the rows evenly, and each row's place among them."""
    size = int(np.clip(count, 1, MAX_KNOTS))
    knots = np.unique(np.quantile(raw, (np.arange(size) + 0.5) / size))
    return knots, np.interp(raw, knots, np.arange(len(knots)))


def _local_means(
    raw: Floats, target: Floats, weights: Floats, count: float
) -> tuple[Floats, Floats]:
    """Return the mean prediction and the mean target around each of about ``count`` knots."""
    nearest = np.unique(knots_of(raw, count)[1].round(), return_inverse=True)[1]
    weights = weights / weights.mean()
    sizes = np.bincount(nearest, weights)
    # The overall mean counts as one more row, so that no rate or spread is zero by chance.
    totals = np.bincount(nearest, weights * target) + np.average(target, weights=weights)
    return np.bincount(nearest, weights * raw) / sizes, totals / (sizes + 1)


def _zero_curve(raw: Floats, is_zero: Floats, weights: Floats) -> Curve:
    rarer = min(is_zero.sum(), (1 - is_zero).sum())
    knots, rates = _local_means(raw, is_zero, weights, 10 * rarer / ROWS_PER_KNOT)
    return Curve(knots, logit(rates))


def _centre_curve(raw: Floats, scaled: Floats, weights: Floats) -> Curve:
    """Fit a line, which goes on beyond the knots, and then what it leaves."""
    deviations = raw - np.average(raw, weights=weights)
    variance = weights @ deviations**2
    varies = np.ptp(raw) > 1e-9 * np.abs(raw).max()
    slope = float(weights @ (deviations * scaled) / variance) if varies else 0.0
    return Curve(
        *_local_means(raw, scaled - slope * raw, weights, len(raw) / ROWS_PER_SHAPE), slope
    )


def _spread_curve(centre: Floats, errors: Floats, weights: Floats) -> Curve:
    knots, spreads = _local_means(centre, errors, weights, len(centre) / ROWS_PER_KNOT)
    return Curve(knots, np.log(np.maximum(spreads, MIN_SPREAD * spreads.mean() or 1e-12)))


CURVES: dict[Part, Callable[[Floats, Floats, Floats], Curve]] = {
    "zero": _zero_curve,
    "centre": _centre_curve,
    "spread": _spread_curve,
}


def _residuals(
    transform: PowerTransform,
    scaled: Floats,
    centre: Floats,
    spread: Floats,
    weights: Floats,
    *,
    fine: bool,
) -> tuple[Floats, Floats]:
    """Return knots, and at each the standardized residual of every slice.

    A slice is averaged in the outcome's own unit, at the knot's usual centre and spread, as the
    mean on the transformed scale would understate a long tail.
    """
    order = np.argsort(standardized := (scaled - centre) / spread)
    knots, places = knots_of(
        centre, len(centre) / (ROWS_PER_FINE_SHAPE if fine else ROWS_PER_SHAPE)
    )
    table = []
    for knot in range(len(knots)):
        nearness = weights * (1 - np.abs(places - knot)).clip(0)
        near = order[nearness[order] > 0] if nearness.any() else order
        own = nearness[near] if nearness.any() else weights[near]
        middle, unit = (np.average(one[near], weights=own) for one in (centre, spread))
        means = slice_means(transform.inverse(middle + unit * standardized[near]), own, EDGES)
        table.append((transform.forward(means) - middle) / unit)
    return knots, np.maximum.accumulate(table, axis=1)


def _mean_is_off(held_out: CalibratedDistribution, outcomes: Floats, weights: Floats) -> bool:
    """Say whether the mean forecast is clearly not the mean outcome."""
    rows = subsample(ROWS_CHECKED, np.flatnonzero(weights), 0)
    mean = np.average(outcomes, weights=weights)
    error = abs(np.average(held_out[rows].mean, weights=weights[rows]) - mean)
    deviation = np.sqrt(np.average((outcomes - mean) ** 2, weights=weights))
    chance = STANDARD_ERRORS * deviation * np.linalg.norm(weights[rows]) / weights[rows].sum()
    return bool(error > max(chance, SHARE_OFF * abs(mean)))


def bounds_of(outcomes: Floats, weights: Floats, *, whole: bool) -> tuple[float, float]:
    """Return the ends that many outcomes sit on. Failing that, the outcomes keep their sign."""
    usual = outcomes[have_usual_sign(outcomes)]
    low, high = float(usual.min()), float(usual.max())
    is_floor, is_ceiling = (
        (at := outcomes == end).sum() > 1 and weights @ at >= POINT_MASS * weights.sum()
        for end in (low, high)
    )
    nearest = min(abs(low), abs(high)) / 2
    nearest = float(np.ceil(nearest)) if whole else nearest
    return (
        low if is_floor else nearest if low >= 0 else -np.inf,
        high if is_ceiling else -nearest if high <= 0 else np.inf,
    )
