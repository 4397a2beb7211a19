"""Turning limits into prices.

Each row takes the action of the highest expected payoff, once it has paid for what that action uses
of each limit. Those are the prices of the dual of a linear programme, so the rule earns that
programme's optimum, but for the rows that it would split between two actions.

A price is charged on what a row can be expected to use. Whether a limit holds goes by the real
outcomes, so a precision of 90% is 90% even where the probabilities are a little off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.prospects import best_actions, expected, first_best, rounding
from bottomline.decisions.rules import Rule
from bottomline.objectives.limits import Limit, cuts_within, unmet
from bottomline.objectives.thresholds import best_cut_by_gain

# Prices and payoffs are in units of a row's usual stake, so the currency makes no difference.
HIGHEST_PRICE = 1e5
SAME_PRICE, SAME_VALUE = 1e-8, 1e-12
MOST_PLANES, MOST_AIMS, MOST_PASSES = 120, 16, 4
ENOUGH_ROOM = 0.8
NEGLIGIBLE = 0.05  # Of a row's usual stake.


def price_limits(
    limits: Sequence[Limit], payoffs: Floats, probability: Floats, cases: Cases
) -> Rule:
    """Return the expected-value rule that earns most and keeps the limits on these cases."""
    market = _Market(limits, payoffs, probability, cases)
    offer = market.offer(np.zeros(len(limits)))
    if offer.overrun:
        starts = [offer] if len(limits) == 1 else _promising([*market.near_the_optimum()])
        offer = min(map(market.improve, starts), key=lambda one: (one.overrun, -one.value))
    prices = offer.prices * market.unit
    charges = prices[:, None, None] * market.rates
    # The very sums that the policy will do, as no rounding may let a tied group slip over a limit.
    if market.overrun(market.counts(best_actions(payoffs - charges.sum(axis=0), probability))):
        raise unmet(limits)
    return Rule("expected_value", None, prices.tolist(), charges.tolist())


class _Offer(NamedTuple):
    """Prices, how far the limits are overrun under them, and the mean payoff to expect."""

    prices: Floats
    overrun: float
    value: float

    def beats(self, other: "_Offer") -> bool:
        if self.overrun or other.overrun:
            return self.overrun < other.overrun * (1 - SAME_PRICE)
        return self.value > other.value + SAME_VALUE


class _Market:
    """Rows that choose actions under prices. Arrays are by limit, action and row, in that order."""

    def __init__(
        self, limits: Sequence[Limit], payoffs: Floats, probability: Floats, cases: Cases
    ) -> None:
        self._limits, self._outcomes = limits, cases.outcomes
        self._shares, self._rows = cases.weights / cases.weights.sum(), np.arange(len(cases))
        values, chances = expected(payoffs, probability).T, by_outcome(probability)
        shape = payoffs.shape[1], payoffs.shape[2]
        self.unit = float(np.ptp(values, axis=0) @ self._shares) or 1.0
        self._values = (values - values.max(axis=0)) / self.unit
        self._tie = rounding(payoffs, probability) / self.unit
        self._tables = np.array([limit.tables(shape) for limit in limits])
        charged = [_as_charged(limit, chances, cases) for limit in limits]
        self.rates = np.array([one.excess(*one.tables(shape)) for one in charged])
        self._uses = np.array(
            [expected(np.broadcast_to(rate, payoffs.shape), probability).T for rate in self.rates]
        )

    def counts(self, actions: Codes) -> Floats:
        """Return each limit's two counts, as shares of the rows."""
        _, _, choices, outcomes = self._tables.shape
        cells = np.bincount(actions * outcomes + self._outcomes, self._shares, choices * outcomes)
        return self._tables.reshape(len(self._limits), 2, -1) @ cells

    def overrun(self, counts: Floats) -> Floats:
        """Return how far counts are beyond the limits in all. It is 0 only if every one holds."""
        total = np.zeros(counts.shape[2:])
        for limit, (above, below) in zip(self._limits, counts, strict=True):
            excess = np.maximum(limit.excess(above, below), SAME_PRICE)
            total += np.where(limit.holds(above, below, 1), 0, excess)
        return total

    def offer(self, prices: Floats) -> _Offer:
        """Let the rows choose at these prices."""
        actions = self._choices(prices)
        value = float(self._values[actions, self._rows] @ self._shares)
        return _Offer(prices, float(self.overrun(self.counts(actions))), value)

    def near_the_optimum(self) -> Iterator[_Offer]:
        """Yield the dual's prices, aiming anew until the limits hold with little to spare.

        The outcomes differ from what was expected, and rows are whole. So each aim shifts a bound
        by how far the last one missed it, and by half as much once it has missed on both sides.
        """
        count, row = len(self._limits), self._shares.max()
        planes: list[Floats] = []
        prices, shift, missed = np.zeros((3, count))
        trust = np.ones(count)
        for aim in range(MOST_AIMS):
            prices = self._dual_prices(prices, planes, shift)
            # At the optimum some rows are torn between actions. Step off it, always the same way.
            offer = self.offer(prices * (1 + 1e-6 * np.sqrt(np.arange(2, count + 2))))
            yield offer
            pairs = zip(self._limits, self.counts(self._choices(offer.prices)), strict=True)
            excess = np.array([limit.excess(*pair) for limit, pair in pairs])
            # Whole rows may fit only further inside, so each aim settles for a little more room.
            room = row * aim / 4
            miss = np.where(excess > 0, excess + room, excess * (prices > 0))
            if not offer.overrun and miss.min() >= -(row + 2 * room):
                return
            trust[miss * missed < 0] /= 2
            shift, missed = shift + trust * miss, miss

    def improve(self, offer: _Offer) -> _Offer:
        """Move the prices one at a time, then together, for as long as that helps."""
        count = len(self._limits)
        for _ in range(MOST_PASSES if count > 1 else 1):
            before = offer
            together = [np.ones(count), offer.prices] if count > 1 else []
            for step in [*np.eye(count), *together]:
                if step.any():
                    back = (offer.prices[step > 0] / step[step > 0]).min()
                    found = self._best_along(
                        (offer.prices - back * step).clip(0), step / step.max()
                    )
                    offer = found if found.beats(offer) else offer
            negligible = offer.value - before.value < NEGLIGIBLE * self._shares.max()
            if offer is before or (negligible and not before.overrun):
                break
        return offer

    def _dual_prices(self, prices: Floats, planes: list[Floats], shift: Floats) -> Floats:
        """Minimise the dual by cutting planes, with the bounds tightened by ``shift``."""
        floor = -np.inf
        for _ in range(MOST_PLANES):
            plane = self._plane(self._choices(prices))
            if plane[0] - prices @ (plane[1:] + shift) <= floor + 1e-10 * (1 + prices.sum()):
                break
            planes.append(plane)
            prices, floor = _lowest_point(np.array(planes), shift)
        return prices

    def _plane(self, actions: Codes) -> Floats:
        """Return what these choices can be expected to earn, then to use of each limit."""
        cells = actions * len(actions) + self._rows
        return np.array([table.take(cells) @ self._shares for table in (self._values, *self._uses)])

    def _choices(self, prices: Floats) -> Codes:
        return first_best((self._values - np.tensordot(prices, self._uses, 1)).T, self._tie)

    def _best_along(self, start: Floats, step: Floats) -> _Offer:
        """Return the best prices on the ray from ``start``, exactly, by one sort."""
        first = self._choices(start)
        at, row, old, new = self._switches(start, step, first)
        # Switches at one price are one tied group, and the prices between two groups are alike.
        ends = np.flatnonzero(np.diff(at, append=np.inf) > SAME_PRICE * at)
        shares, outcomes = self._shares[row], self._outcomes[row]

        def running(initial: Floats, changes: Floats) -> Floats:
            totals = np.cumsum(changes * shares, axis=-1)[..., ends]
            return np.insert(totals, 0, 0, axis=-1) + initial[..., None]

        values = running(
            np.asarray(self._values[first, self._rows] @ self._shares),
            self._values[new, row] - self._values[old, row],
        )
        changes = self._tables[:, :, new, outcomes] - self._tables[:, :, old, outcomes]
        overruns = self.overrun(running(self.counts(first), changes))
        values[overruns > overruns.min() * (1 + SAME_PRICE)] = -np.inf
        best = int(np.argmax(values >= values.max() - SAME_VALUE))
        if best == 0:
            distance = 0.0
        elif best == len(ends):
            distance = at[-1] * 1.001 or 1e-6
        else:
            distance = at[ends[best - 1] : ends[best - 1] + 2].mean()
        return _Offer(start + distance * step, float(overruns[best]), float(values[best]))

    def _switches(self, start: Floats, step: Floats, actions: Codes) -> list[Codes]:
        """List each change of a row's action along a ray, in order: where, who, from and to."""
        values = self._values - np.tensordot(start, self._uses, 1)
        uses, rows, found = np.tensordot(step, self._uses, 1), self._rows, []
        for _ in range(len(values) - 1):
            here = np.arange(len(rows))
            saved, lost = uses[actions, here] - uses, values[actions, here] - values
            lost[lost <= self._tie[rows]] = 0
            with np.errstate(all="ignore"):
                at = np.where(saved > SAME_VALUE, lost / saved, np.inf)
            better, at = at.argmin(axis=0), at.min(axis=0)
            moves = np.flatnonzero(np.isfinite(at))
            found.append((at[moves], rows[moves], actions[moves], better[moves]))
            rows, actions = rows[moves], better[moves]
            values, uses = values[:, moves], uses[:, moves]
        columns = [np.concatenate(column) for column in zip(*found, strict=True)]
        order = np.argsort(columns[0])
        return [column[order] for column in columns]


def _promising(offers: list[_Offer]) -> list[_Offer]:
    """Return the best offer, and the nearest to the limits of those that would earn more."""
    best, *others = sorted(offers, key=lambda one: (one.overrun, -one.value))
    return [best, *[one for one in others if one.value > best.value + SAME_VALUE][:1]]


def _lowest_point(planes: Floats, shift: Floats) -> tuple[Floats, float]:
    """Return the prices at which the highest of the planes is lowest, and its height there."""
    scale = 1e3  # The solver's tolerances are absolute.
    solved = linprog(
        [1, *np.zeros(len(shift))],
        A_ub=np.column_stack([-np.ones(len(planes)), -scale * (planes[:, 1:] + shift)]),
        b_ub=-scale * planes[:, 0],
        bounds=[(None, None), *[(0, HIGHEST_PRICE)] * len(shift)],
    )
    if solved.x is None:
        return np.zeros(len(shift)), np.inf
    return solved.x[1:].clip(0), solved.x[0] / scale


def _as_charged(limit: Limit, chances: Floats, cases: Cases) -> Limit:
    """Return the limit to charge for.

    However high, a price on precision flags the rows whose probability is above the bound. If the
    outcomes show that another cut leaves clearly more room under the limit, the charge is for that.
    """
    if limit.kind != "min_precision":
        return limit
    chance, right = chances[:, limit.outcome], cases.outcomes == limit.outcome
    allowed = cuts_within(
        [Limit(limit.kind, limit.bound)], chance, replace(cases, outcomes=right * 1)
    )
    allowed[-1] = False  # Flagging none.
    room = cases.weights * (right - limit.bound)
    cut = best_cut_by_gain(chance, room, allowed)
    enough = room @ (chance > limit.bound) > ENOUGH_ROOM * max(room @ (chance > cut), 0)
    return limit if enough else replace(limit, bound=cut)
