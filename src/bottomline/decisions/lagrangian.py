"""Meeting constraints by shadow prices.

Each row takes the action of the highest expected payoff, once it has paid for what that action uses
of each constraint. Those are the prices of the dual of a linear programme, so the rule earns that
programme's optimum, but for the rows that it would split between two actions.

A price is charged on what a row can be expected to use. Whether a constraint holds goes by the real
outcomes, so a precision of 90% is 90% even where the probabilities are a little off.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import ExpectedValueRule, first_best
from bottomline.objectives.constraints import Constraint, feasible_thresholds, infeasible
from bottomline.objectives.payoffs import SPEND
from bottomline.objectives.thresholds import best_threshold_by_gain

# Prices and payoffs are divided by the mean range of a row's expected payoffs over the actions, so
# the currency makes no difference.
HIGHEST_PRICE = 1e5
SAME_PRICE, SAME_VALUE = 1e-8, 1e-12
MAX_PLANES, MAX_ATTEMPTS, MAX_PASSES = 120, 16, 4
ENOUGH_SLACK = 0.8
NEGLIGIBLE = 0.05


def constrained_rule(
    constraints: Sequence[Constraint],
    prediction: Prediction,
    dataset: Dataset,
    spends: Floats | None = None,
) -> ExpectedValueRule:
    """Return the expected-value rule that earns most and meets the constraints on these rows.

    A limit on spend needs the ``spends``, by row and action.
    """
    solver = _DualSolver(constraints, prediction, dataset, spends)
    point = solver.point(np.zeros(len(constraints)))
    if point.violation:
        starts = [point] if len(constraints) == 1 else _promising([*solver.near_the_optimum()])
        point = min(map(solver.improve, starts), key=lambda one: (one.violation, -one.value))
    prices = point.prices * solver.unit
    penalties = prices[:, None, None] * solver.rates
    prices[solver.on_spend] /= solver.spend_unit
    on_spend = float(prices[solver.on_spend].sum())
    rule = ExpectedValueRule(penalties.tolist(), on_spend, shadow_prices=prices.tolist())
    # Check again with the policy's own arithmetic, as rounding could flip a group of tied rows.
    penalized = rule.penalized(prediction, spends)
    if solver.violation(solver.counts(first_best(penalized.expected_payoffs, penalized.tolerance))):
        raise infeasible(constraints)
    return rule


class _DualPoint(NamedTuple):
    """Prices, how far the constraints are violated under them, and the mean payoff to expect."""

    prices: Floats
    violation: float
    value: float

    def beats(self, other: "_DualPoint") -> bool:
        if self.violation or other.violation:
            return self.violation < other.violation * (1 - SAME_PRICE)
        return self.value > other.value + SAME_VALUE


class _DualSolver:
    """Searches the shadow prices. Arrays are by constraint, action and row, in that order."""

    def __init__(
        self,
        constraints: Sequence[Constraint],
        prediction: Prediction,
        dataset: Dataset,
        spends: Floats | None,
    ) -> None:
        self._shares, self._rows = dataset.weights / dataset.weights.sum(), np.arange(len(dataset))
        # Spend is counted in rows too: in what a row's dearest action spends, on average.
        self.spend_unit = 1.0 if spends is None else float(spends.max(axis=1) @ self._shares) or 1.0
        self.on_spend = np.array([one.resource == SPEND for one in constraints])
        self._spends = None if spends is None else spends.T / self.spend_unit
        constraints = [
            replace(one, bound=one.bound / self.spend_unit) if one.resource == SPEND else one
            for one in constraints
        ]
        self._constraints, self._outcomes = constraints, dataset.classes
        values, probabilities = prediction.expected_payoffs.T, prediction.probability
        shape = len(values), probabilities.shape[1]
        lowest = values.min(axis=0, where=np.isfinite(values), initial=np.inf)
        self.unit = float((values.max(axis=0) - lowest) @ self._shares) or 1.0
        self._values = (values - values.max(axis=0)) / self.unit
        self._tolerance = prediction.tolerance / self.unit
        self._tables = np.array([constraint.tables(shape) for constraint in constraints])
        penalized = [
            _as_penalized(constraint, probabilities, dataset) for constraint in constraints
        ]
        self.rates = np.array([one.excess(*one.tables(shape)) for one in penalized])
        self._uses = np.array([prediction.expectation(rate).T for rate in self.rates])
        if self._spends is not None:
            self._uses[self.on_spend] += self._spends

    def counts(self, actions: Codes) -> Floats:
        """Return each constraint's two counts, as shares of the rows."""
        _, _, choices, outcomes = self._tables.shape
        cells = np.bincount(actions * outcomes + self._outcomes, self._shares, choices * outcomes)
        counts = self._tables.reshape(len(self._constraints), 2, -1) @ cells
        if self._spends is not None:
            counts[self.on_spend, 0] = self._spends[actions, self._rows] @ self._shares
        return counts

    def violation(self, counts: Floats) -> Floats:
        """Return how far counts violate the constraints in all. It is 0 only if all are met."""
        total = np.zeros(counts.shape[2:])
        for constraint, (numerator, denominator) in zip(self._constraints, counts, strict=True):
            excess = np.maximum(constraint.excess(numerator, denominator), SAME_PRICE)
            total += np.where(constraint.is_satisfied(numerator, denominator, 1), 0, excess)
        return total

    def point(self, prices: Floats) -> _DualPoint:
        """Return the violation and the value of the best actions at these prices."""
        actions = self._choices(prices)
        value = float(self._values[actions, self._rows] @ self._shares)
        return _DualPoint(prices, float(self.violation(self.counts(actions))), value)

    def near_the_optimum(self) -> Iterator[_DualPoint]:
        """Yield the dual's prices until the constraints hold with little slack.

        The outcomes differ from what was expected, and rows are whole. So each attempt shifts a
        bound by how far the last one missed it, and by half as much after missing on both sides.
        """
        count, row = len(self._constraints), self._shares.max()
        planes: list[Floats] = []
        prices, shift, missed = np.zeros((3, count))
        trust = np.ones(count)
        for attempt in range(MAX_ATTEMPTS):
            prices = self._dual_prices(prices, planes, shift)
            # At the optimum some rows are torn between actions. Step off it, always the same way.
            point = self.point(prices * (1 + 1e-6 * np.sqrt(np.arange(2, count + 2))))
            yield point
            pairs = zip(self._constraints, self.counts(self._choices(point.prices)), strict=True)
            excess = np.array([constraint.excess(*pair) for constraint, pair in pairs])
            # Whole rows may fit only further inside, so each attempt leaves a little more slack.
            slack = row * attempt / 4
            miss = np.where(excess > 0, excess + slack, excess * (prices > 0))
            if not point.violation and miss.min() >= -(row + 2 * slack):
                return
            trust[miss * missed < 0] /= 2
            shift, missed = shift + trust * miss, miss

    def improve(self, point: _DualPoint) -> _DualPoint:
        """Move the prices one at a time, then together, for as long as that helps."""
        count = len(self._constraints)
        for _ in range(MAX_PASSES if count > 1 else 1):
            before = point
            together = [np.ones(count), point.prices] if count > 1 else []
            for step in [*np.eye(count), *together]:
                if step.any():
                    back = (point.prices[step > 0] / step[step > 0]).min()
                    found = self._best_along(
                        (point.prices - back * step).clip(0), step / step.max()
                    )
                    point = found if found.beats(point) else point
            negligible = point.value - before.value < NEGLIGIBLE * self._shares.max()
            if point is before or (negligible and not before.violation):
                break
        return point

    def _dual_prices(self, prices: Floats, planes: list[Floats], shift: Floats) -> Floats:
        """Minimise the dual by cutting planes, with the bounds tightened by ``shift``."""
        floor = -np.inf
        for _ in range(MAX_PLANES):
            plane = self._plane(self._choices(prices))
            if plane[0] - prices @ (plane[1:] + shift) <= floor + 1e-10 * (1 + prices.sum()):
                break
            planes.append(plane)
            prices, floor = _lowest_point(np.array(planes), shift)
        return prices

    def _plane(self, actions: Codes) -> Floats:
        """Return what these choices can be expected to earn, then to use of each constraint."""
        cells = actions * len(actions) + self._rows
        return np.array([table.take(cells) @ self._shares for table in (self._values, *self._uses)])

    def _choices(self, prices: Floats) -> Codes:
        return first_best((self._values - np.tensordot(prices, self._uses, 1)).T, self._tolerance)

    def _best_along(self, start: Floats, step: Floats) -> _DualPoint:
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
        if self._spends is not None:
            changes[self.on_spend, 0] = self._spends[new, row] - self._spends[old, row]
        violations = self.violation(running(self.counts(first), changes))
        values[violations > violations.min() * (1 + SAME_PRICE)] = -np.inf
        best = int(np.argmax(values >= values.max() - SAME_VALUE))
        if best == 0:
            distance = 0.0
        elif best == len(ends):
            distance = at[-1] * 1.001 or 1e-6
        else:
            distance = at[ends[best - 1] : ends[best - 1] + 2].mean()
        return _DualPoint(start + distance * step, float(violations[best]), float(values[best]))

    def _switches(self, start: Floats, step: Floats, actions: Codes) -> list[Codes]:
        """List each change of a row's action along a ray, in order: where, who, from and to."""
        values = self._values - np.tensordot(start, self._uses, 1)
        uses, rows, found = np.tensordot(step, self._uses, 1), self._rows, []
        for _ in range(len(values) - 1):
            here = np.arange(len(rows))
            saved, lost = uses[actions, here] - uses, values[actions, here] - values
            lost[lost <= self._tolerance[rows]] = 0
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


def _promising(points: list[_DualPoint]) -> list[_DualPoint]:
    """Return the best point, and the nearest to the constraints of those that would earn more."""
    best, *others = sorted(points, key=lambda one: (one.violation, -one.value))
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


def _as_penalized(constraint: Constraint, probabilities: Floats, dataset: Dataset) -> Constraint:
    """Return the constraint to base the penalty on.

    However high, a price on precision flags the rows whose probability is above the bound. If the
    outcomes show that another threshold leaves clearly more slack, the penalty is for that one.
    """
    if constraint.kind != "min_precision":
        return constraint
    probability = probabilities[:, constraint.outcome]
    right = dataset.outcomes == constraint.outcome
    allowed = feasible_thresholds(
        [Constraint(constraint.kind, constraint.bound)],
        probability,
        replace(dataset, outcomes=right * 1),
    )
    allowed[-1] = False  # Flagging none.
    slack = dataset.weights * (right - constraint.bound)
    threshold = best_threshold_by_gain(probability, slack, allowed)
    most = max(slack @ (probability > threshold), 0)
    enough = slack @ (probability > constraint.bound) > ENOUGH_SLACK * most
    return constraint if enough else replace(constraint, bound=threshold)
