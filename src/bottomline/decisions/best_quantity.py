"""Finding the quantity with the highest expected payoff, which may have several local maxima.

Each row tries its bounds, an even grid, its own quantiles, and the quantities at which its formula
jumps or bends. The two best local maxima are then narrowed down. Every row takes the same steps,
so its quantity does not depend on its batch.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags, Floats, name_rows
from bottomline.data.plain_rows import block_of
from bottomline.decisions.predictions.distributions import Distribution, Scenarios
from bottomline.errors import RowError
from bottomline.objectives.formula_parts import breakpoints_of, is_proportional
from bottomline.objectives.numeric_payoffs import QuantityFormulas, Range
from bottomline.objectives.payoffs import QUANTITY, SPEND
from bottomline.objectives.thresholds import SAME_MONEY

# The search merges each run of MERGED scenarios, and tries one in EVERY of those as a quantity.
MERGED, EVERY = 2, 4
GRID, HALVINGS = 16, 7
# Without a bound, these multiples of the outcomes' size are tried. The last stands for infinity.
FAR = np.array([2, 8, 100, 1e6])[:, None]
# Of a jump that repeats, as a pallet's cost does, NEIGHBOURS are tried on each side of the best.
NEIGHBOURS = 2

# The charge for each unit of the total quantity, and of the total spend: one, or one for each row.
Prices = Mapping[str, Any]
Value = Callable[[Floats], Floats]


class Best(NamedTuple):
    """Each row's best quantity so far, and its value."""

    quantity: Floats
    value: Floats

    def beaten_by(self, other: "Best") -> Flags:
        """Mark the rows where another quantity is better, or as good and smaller."""
        tolerance = SAME_MONEY * np.abs(np.nan_to_num(self.value, neginf=0))
        is_tied = (other.value >= self.value - tolerance) & (other.quantity < self.quantity)
        return np.asarray((other.value > self.value + tolerance) | is_tied)

    def or_better(self, other: Self) -> Self:
        """Return the better of the two in each row."""
        return type(self)(*np.where(self.beaten_by(other), other, self))


def best_quantities(
    formulas: QuantityFormulas,
    frame: pd.DataFrame,
    distribution: Distribution,
    prices: Prices,
    within: Range | None = None,
) -> Floats:
    """Return the quantities that earn most, once they have paid any shadow prices."""
    allowed = within or formulas.range(frame)
    prices = {name: np.broadcast_to(one, len(frame)) for name, one in prices.items() if np.any(one)}
    spend = formulas.spend if SPEND in prices else None
    if formulas.unit_costs and (not spend or is_proportional(spend, QUANTITY)):
        under, over = (one.evaluate(frame) for one in formulas.unit_costs)
        price: Any = prices.get(QUANTITY, 0.0)
        if spend:
            price = price + prices[SPEND] * spend.evaluate(frame, quantity=np.ones(len(frame)))
        costs = under - price, over + price
        quantities = _by_unit_costs(*costs, formulas.stock(frame), distribution, allowed)
    else:
        parts = [
            _search(
                formulas,
                block_of(frame, block),
                distribution[block].scenarios(MERGED),
                allowed.take(block),
                {name: one[block] for name, one in prices.items()},
            )
            for block in distribution.blocks()
        ]
        quantities = np.concatenate(parts)
    _check_bounded(quantities, formulas, frame)
    return quantities


def maximize(value: Value, candidates: Floats, allowed: Range, halvings: int) -> Best:
    """Return each row's best quantity, starting from candidates by candidate and row."""
    candidates = np.sort(allowed.nearest(candidates), axis=0)
    values, rows = np.array([*map(value, candidates)]), np.arange(candidates.shape[1])
    padded = np.pad(values, ((1, 1), (0, 0)), constant_values=-np.inf)
    peaks = np.where((values >= padded[:-2]) & (values >= padded[2:]), values, -np.inf)
    found = []
    for _ in range(2):
        top = peaks.max(axis=0)
        place = (peaks >= top - SAME_MONEY * np.abs(np.nan_to_num(top))).argmax(axis=0)
        best = Best(candidates[place, rows], values[place, rows])
        below, above = candidates < best.quantity, candidates > best.quantity
        left = candidates[np.maximum(below.sum(axis=0) - 1, 0), rows]
        right = candidates[np.minimum((~above).sum(axis=0), len(candidates) - 1), rows]
        peaks[(candidates >= left) & (candidates <= right)] = -np.inf
        found.append(_narrowed(value, best, left, right, allowed, halvings))
    return found[0].or_better(found[1])


def _narrowed(
    value: Value, best: Best, left: Floats, right: Floats, allowed: Range, halvings: int
) -> Best:
    """Halve the bracket on each side of the best quantity, again and again."""
    for _ in range(halvings):
        for side in (0, 1):
            quantity = allowed.nearest((best.quantity + (left, right)[side]) / 2)
            if ((quantity == left) | (quantity == best.quantity) | (quantity == right)).all():
                continue
            tried = Best(quantity, value(quantity))
            loser = np.where(best.beaten_by(tried), best.quantity, quantity)
            best = best.or_better(tried)
            left = np.where(loser < best.quantity, loser, left)
            right = np.where(loser > best.quantity, loser, right)
    return best


def _by_unit_costs(
    under: Floats, over: Floats, stock: Floats, distribution: Distribution, allowed: Range
) -> Floats:
    """Solve the newsvendor problem: one more unit pays while a shortage is probable enough."""
    is_between = (under > 0) & (over > 0)
    level = np.divide(under, under + over, out=np.full(len(under), 0.5), where=is_between)
    at_an_end = np.where((over < 0) | ((over == 0) & (under > 0)), np.inf, -np.inf)
    if allowed.step is None:
        best = distribution.quantile(level) - stock
    else:
        best = np.concatenate(
            [
                _whole_steps(distribution[b].scenarios(MERGED), level[b], stock[b], allowed.step[b])
                for b in distribution.blocks()
            ]
        )
    return allowed.nearest(np.where(is_between, best, at_an_end))


def _whole_steps(scenarios: Scenarios, level: Floats, stock: Floats, step: Floats) -> Floats:
    """Return the best multiple of a step. The cost is convex, so it is next to the quantile."""
    order = np.argsort(needed := scenarios.values - stock, axis=0, kind="stable")
    chances = np.take_along_axis(np.broadcast_to(scenarios.probabilities, needed.shape), order, 0)
    place = (chances.cumsum(axis=0)[:-1] < level - SAME_MONEY).sum(axis=0)
    rows = np.arange(len(level))
    less = np.floor(needed[order[place, rows], rows] / step) * step
    used = scenarios.mean((needed - less).clip(0, step)) / step
    return np.asarray(less + step * (used > 1 - level + SAME_MONEY))


def _search(
    formulas: QuantityFormulas,
    frame: pd.DataFrame,
    scenarios: Scenarios,
    allowed: Range,
    prices: Prices,
) -> Floats:
    """Return a block's best quantities: infinite if there is none, and NaN if none has a payoff."""
    payoff, outcomes = formulas.payoff.bind(frame), scenarios.values
    spend = formulas.spend.bind(frame) if formulas.spend and SPEND in prices else None

    def value(quantity: Floats) -> Floats:
        net = scenarios.mean(payoff(quantity=quantity, outcome=outcomes))
        net = net - prices.get(QUANTITY, 0) * quantity
        net = net - prices[SPEND] * spend(quantity=quantity) if spend else net
        return np.where(np.isnan(net), -np.inf, net)

    def around(points: Floats) -> Iterator[Floats]:
        """Yield a breakpoint and both of its sides, as a jump may belong to either."""
        points = np.where(np.isfinite(points), points, first)
        nudge = 1e-9 * (size + np.abs(points)) if allowed.step is None else allowed.step
        yield from (points - nudge, points, points + nudge)

    def repeats(points: list[Floats], offsets: Iterable[int]) -> Iterator[Floats]:
        """Yield the repeating jumps at these ``offsets`` from the last one below each point."""
        for (start, slope, repeating), point, offset in product(lines, points, offsets):
            if repeating:
                yield from around((np.floor(start + slope * point) + offset - start) / slope)

    exact = outcomes - formulas.stock(frame)
    size = np.maximum(np.abs(outcomes).max(axis=0), 1e-9 if allowed.step is None else allowed.step)
    first = np.where(np.isinf(allowed.low), np.minimum(allowed.high, 0) - size, allowed.low)
    last = np.where(np.isinf(allowed.high), np.maximum(allowed.low, 0) + size, allowed.high)
    far = [
        end + sign * FAR * (last - first)
        for end, sign, bound, limit in (
            (first, -1, formulas.low, allowed.low),
            (last, 1, formulas.high, allowed.high),
        )
        if bound is None and np.isinf(limit).any()
    ]
    with np.errstate(all="ignore"):
        lines = [*_breakpoint_lines(formulas, frame)]
        grid = first + np.linspace(0, 1, GRID + 1)[:, None] * (last - first)
        usual = exact[::EVERY]
        jumps = [one for start, slope, _ in lines for one in around(-start / slope)]
        candidates = np.vstack([grid, usual, *far, *jumps, *repeats([*usual, last], [0])])
        best = maximize(value, candidates, allowed, HALVINGS)
        # A payoff usually bends where the quantity just covers the outcome.
        nearest = np.abs(exact - best.quantity).argmin(axis=0)
        last_tries = [exact[nearest, np.arange(len(frame))]]
        last_tries += repeats([best.quantity], range(1 - NEIGHBOURS, NEIGHBOURS + 1))
        for quantity in map(allowed.nearest, last_tries):
            best = best.or_better(Best(quantity, value(quantity)))
    runs_away = best.value == np.inf
    for furthest in (allowed.nearest(one[-1]) for one in far):
        runs_away |= best.quantity == furthest
    return np.where(runs_away, np.inf, np.where(np.isfinite(best.value), best.quantity, np.nan))


def _breakpoint_lines(
    formulas: QuantityFormulas, frame: pd.DataFrame
) -> Iterator[tuple[Floats, Floats, bool]]:
    """Yield each breakpoint as a line in the quantity, and whether it repeats."""
    for formula in filter(None, (formulas.payoff, formulas.spend)):
        for one in breakpoints_of(formula, QUANTITY):
            start, end = (
                one.formula.bind(frame)(quantity=np.full(len(frame), at)) for at in (0.0, 1.0)
            )
            yield start, end - start, one.repeats


def _check_bounded(quantities: Floats, formulas: QuantityFormulas, frame: pd.DataFrame) -> None:
    if (endless := np.isinf(quantities)).any():
        cause = "The payoff grows without limit as the quantity does"
        advice = "Give `high` and `low`, or subtract what each unit costs."
        if formulas.unit_costs:
            cause = "A unit over costs nothing or less, so the payoff grows without limit"
            advice = "Give `high`, or an `overage` above 0."
        message = f"{cause}, in {name_rows(frame.index, endless)}. {advice}"
        raise RowError(message, frame.index[endless], "the payoff grows without limit")
    if (undefined := np.isnan(quantities)).any():
        raise RowError(
            f"The formula {formulas.payoff.text!r} has no finite value for any quantity in "
            f"{name_rows(frame.index, undefined)}. Guard the division, power or logarithm.",
            frame.index[undefined],
            "a payoff is not a finite number",
        )
