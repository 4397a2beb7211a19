"""The compiled loops that give calibrated distributions' scenarios and quantiles.

``parameters`` are by row, and the ``knots``, ``residuals`` and ``settings`` are a shape's arrays.
"""

import numpy as np

from bottomline.compiling import compiled, inlined
from bottomline.data.frames import Floats


@compiled
def scenarios(
    parameters: Floats,
    shares: Floats,
    merged: int,
    knots: Floats,
    residuals: Floats,
    settings: Floats,
) -> tuple[Floats, Floats]:
    """Return outcomes and their probabilities by scenario and row. The first outcome is zero."""
    count, rows = len(shares) // merged, len(parameters)
    values, chances = np.zeros((count + 1, rows)), np.empty((count + 1, rows))
    firsts, seconds, own = np.empty(rows, np.uint32), np.empty(rows, np.uint32), np.empty((4, rows))
    zero, centre, spread, weight = own[0], own[1], own[2], own[3]
    for row in range(rows):
        zero[row] = parameters[row, 1]
        centre[row] = parameters[row, 2]
        spread[row] = parameters[row, 3]
        firsts[row], seconds[row], weight[row] = _between(knots, centre[row])
    scaled, (origin, unit, power, mean, deviation, low, high, whole) = np.empty(rows), settings
    for scenario in range(1, count + 1):
        total, line = 0.0, values[scenario]
        for at in range((scenario - 1) * merged, scenario * merged):
            for row in range(rows):
                below, above = residuals[firsts[row], at], residuals[seconds[row], at]
                residual = below * (1 - weight[row]) + above * weight[row]
                scaled[row] = (centre[row] + spread[row] * residual) * deviation + mean
            share, total = shares[at] if merged > 1 else 1.0, total + shares[at]
            for row in range(rows):
                line[row] += (origin + unit * _from_power(scaled[row], power)) * share
        for row in range(rows if merged > 1 else 0):
            line[row] /= total
        for row in range(rows):
            line[row] = _possible(line[row], low, high, whole)
            chances[scenario, row] = total * (1 - zero[row])
    for row in range(rows):  # A payoff may divide by the outcome, so a zero must be possible.
        values[0, row], chances[0, row] = 0.0 if zero[row] > 0 else values[1, row], zero[row]
    return values, chances


@compiled
def quantiles(
    wanted: Floats,
    parameters: Floats,
    levels: Floats,
    knots: Floats,
    residuals: Floats,
    settings: Floats,
) -> Floats:
    """Return each row's quantile at its ``wanted`` level. ``levels`` are those of the slices."""
    found = np.empty(len(wanted))
    origin, unit, power, mean, deviation, low, high, whole = settings
    for row in range(len(wanted)):
        zero, centre, spread = parameters[row, 1], parameters[row, 2], parameters[row, 3]
        first, second, weight = _between(knots, centre)
        # A level is below the zeros, above them or among them, depending on the outcomes' signs.
        found[row] = 0.0
        for is_below in range(2 if zero else 1):
            level = (wanted[row] - (0 if is_below else zero)) / (1 - zero)
            if zero and not (level < 1 if is_below else level > 0):
                continue
            lower, upper, part = _between(levels, level)
            start = residuals[first, lower] * (1 - weight) + residuals[second, lower] * weight
            end = residuals[first, upper] * (1 - weight) + residuals[second, upper] * weight
            scaled = (centre + spread * min(start + part * (end - start), end)) * deviation + mean
            value = _possible(origin + unit * _from_power(scaled, power), low, high, whole)
            found[row] = min(found[row], value) if is_below else max(0.0, value) if zero else value
    return found


@inlined
def _between(knots: Floats, value: float) -> tuple[int, int, float]:
    """Return the two nearest knots, and the weight of the second."""
    first, size = 0, len(knots)
    while size > 1:
        first += size // 2 * (knots[first + size // 2] <= value)
        size -= size // 2
    second = min(first + 1, len(knots) - 1)
    is_between = first < second and value > knots[first]
    return (
        first,
        second,
        (value - knots[first]) / (knots[second] - knots[first]) if is_between else 0.0,
    )


@inlined
def _from_power(distance: float, power: float) -> float:
    """Undo Box and Cox's transform. Its power is 1, 0.5, 0.25 or 0, so squaring mostly does."""
    size = abs(distance) * power if power else np.expm1(abs(distance))
    size = size * (2 + size) if 0 < power < 1 else size
    return np.copysign(size * (2 + size) if 0 < power < 0.5 else size, distance)


@inlined
def _possible(value: float, low: float, high: float, whole: float) -> float:
    """Return the nearest value that an outcome can have."""
    return min(max(np.rint(value) if whole else value, low), high) + 0.0
