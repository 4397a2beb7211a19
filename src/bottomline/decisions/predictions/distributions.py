"""Each row's distribution of a numeric outcome.

An expectation is a weighted sum over a row's scenarios, which are the mean outcomes of slices of
its distribution. Their sum is the true mean however long the tail is, which quantiles' is not.
Scenarios are made for a block of rows at a time, so a table never has them all in memory.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.frames import Floats
from bottomline.data.numeric_labels import PowerTransform
from bottomline.decisions.predictions import slices

# The slices get thinner towards both ends. Policies store a value for each, so this is a format.
SLICES = 96
EDGES = (1 - np.cos(np.linspace(0, np.pi, SLICES + 1))) / 2
LEVELS, SHARES = (EDGES[1:] + EDGES[:-1]) / 2, np.diff(EDGES)
ROWS_PER_BLOCK, FEW_ROWS = 1024, 64
# The training loss needs less precision, so it merges this number of neighbouring slices.
MERGED_FOR_LOSS = 8
# The level of a value is found in this number of halvings.
HALVINGS = 14
# Above this level, a distribution has too few slices to say how much further an outcome may go.
FAR_OUT = 0.99


class Scenarios(NamedTuple):
    """Outcomes and their probabilities, by scenario and row."""

    values: Floats
    probabilities: Floats

    def mean(self, of: Any) -> Floats:
        """Average an array by scenario and row. The order of the sum is the same in any batch."""
        weighted = of * self.probabilities
        if weighted.shape != self.values.shape:
            weighted = np.broadcast_to(weighted, self.values.shape)
        return weighted.cumsum(0)[-1] if weighted.shape[1] < FEW_ROWS else reduce(np.add, weighted)


class Distribution(ABC):
    """A distribution for each of some rows."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: Any) -> Self: ...

    @abstractmethod
    def quantile(self, level: Any) -> Floats:
        """Return each row's quantile at a level, or at a level of its own."""

    @abstractmethod
    def scenarios(self, merged: int = 1) -> Scenarios:
        """Return the rows' scenarios. Each run of ``merged`` neighbours may become one."""

    def blocks(self) -> Iterator[slice]:
        """Yield the positions of blocks whose scenarios fit in a processor's cache."""
        for start in range(0, max(len(self), 1), ROWS_PER_BLOCK):
            yield slice(start, start + ROWS_PER_BLOCK)

    def by_block(self) -> Iterable[tuple[slice, Scenarios]]:
        """Yield each of those blocks with its scenarios. A lone block's are made only once."""
        if len(self) <= FEW_ROWS:
            return [(slice(0, FEW_ROWS), self._all_scenarios)]
        return ((block, self[block].scenarios()) for block in self.blocks())

    @cached_property
    def _all_scenarios(self) -> Scenarios:
        return self.scenarios()

    @cached_property
    def mean(self) -> Floats:
        """Each row's mean, which is its forecast."""
        return np.concatenate([one.mean(one.values) for _, one in self.by_block()])

    def interval(self, coverage: float) -> tuple[Floats, Floats]:
        """Return the bounds that leave equal probabilities out on both sides."""
        return self.quantile((1 - coverage) / 2), self.quantile((1 + coverage) / 2)

    def share_below(self, values: Floats, *, or_equal: bool = False) -> Floats:
        """Return each row's probability of an outcome below its value."""
        is_below, levels = np.less_equal if or_equal else np.less, np.full(len(self), 0.5)
        for halving in range(2, HALVINGS + 2):
            levels += np.where(is_below(self.quantile(levels), values), 1, -1) / 2**halving
        return levels

    def at_least(self, floors: Floats, levels: Iterable[Any]) -> Floats:
        """Return quantiles by level and row, given that each outcome is its floor or more.

        An outcome goes as far beyond a floor that is FAR_OUT as it would beyond that level.
        """
        below = self.share_below(floors).clip(max=FAR_OUT)
        shift = (floors - self.quantile(FAR_OUT)).clip(0)
        quantiles = np.array([self.quantile(below + level * (1 - below)) for level in levels])
        return np.maximum(quantiles + shift, floors)


@dataclass(frozen=True, eq=False)
class EqualScenarios(Distribution):
    """Equally probable ``values`` in rising order, by scenario and row."""

    values: Floats

    @classmethod
    def for_all(cls, values: Any, rows: int) -> Self:
        """Return the same scenarios for each of the ``rows``."""
        return cls(np.broadcast_to(np.array(values)[:, None], (len(values), rows)))

    def __len__(self) -> int:
        return self.values.shape[1]

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.values[:, rows])

    def quantile(self, level: Any) -> Floats:
        """Return each row's quantile at a level, or at a level of its own."""
        count = len(self.values)
        places = (np.ceil(np.asarray(level) * count) - 1).clip(0, count - 1).astype(np.intp)
        return self.values[places, np.arange(len(self))]

    def scenarios(self, merged: int = 1) -> Scenarios:
        """Return the rows' scenarios."""
        return Scenarios(self.values, np.full((len(self.values), 1), 1 / len(self.values)))


@dataclass(frozen=True, eq=False)
class Shape:
    """How outcomes lie around their centre, in units of their spread, on the transformed scale.

    ``residuals`` has each slice's value at each of the ``knots``, which are centres. Outcomes
    stay within ``bounds``, and are ``whole`` numbers if all in training were.
    """

    transform: PowerTransform
    knots: Floats
    residuals: Floats
    bounds: tuple[float, float]
    whole: bool

    @cached_property
    def arrays(self) -> tuple[Any, ...]:
        """The shape as the compiled loops take it."""
        settings = np.array([*astuple(self.transform), *self.bounds, self.whole], np.float64)
        residuals = np.array(self.residuals, np.float64, order="C")
        return np.array(self.knots, np.float64), residuals, settings


@dataclass(frozen=True, eq=False)
class CalibratedDistribution(Distribution):
    """An outcome that is zero with some probability, and otherwise has a centre and a spread.

    ``parameters`` has a column for each of ``PARAMETERS``.
    """

    PARAMETERS = ("raw", "probability_of_zero", "centre", "spread")

    shape: Shape
    parameters: Floats

    def __len__(self) -> int:
        return len(self.parameters)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, parameters=self.parameters[rows])

    def quantile(self, level: Any) -> Floats:
        """Return each row's quantile at a level, or at a level of its own."""
        levels = np.zeros(len(self)) + level
        return slices.quantiles(levels, self._table, LEVELS, *self.shape.arrays)

    def scenarios(self, merged: int = 1) -> Scenarios:
        """Return the rows' scenarios, of which the first is an outcome of zero."""
        return Scenarios(*slices.scenarios(self._table, SHARES, merged, *self.shape.arrays))

    @cached_property
    def _table(self) -> Floats:
        return np.array(self.parameters, np.float64, order="C")

    def moved(self, spreads: float) -> Self:
        """Return the distributions with each centre higher by this number of its spreads."""
        raw, zero, centre, spread = self.parameters.T
        parameters = np.column_stack([raw, zero, centre + spreads * spread, spread])
        return replace(self, parameters=parameters)

    def crps(self, outcomes: Floats) -> Floats:
        """Return each row's continuous ranked probability score. Lower is better."""
        losses = []
        for block in self.blocks():
            values, probabilities = scenarios = self[block].scenarios(MERGED_FOR_LOSS)
            levels = probabilities.cumsum(axis=0) - probabilities / 2
            # The zero is listed first, but its place is after any negative scenario.
            levels -= (values < 0) * probabilities[0]
            levels[0] += scenarios.mean(values < 0)
            errors = outcomes[block] - values
            losses.append(2 * scenarios.mean(errors * (levels - (errors < 0))))
        return np.concatenate(losses)


def slice_means(values: Floats, weights: Floats, edges: Floats) -> Floats:
    """Return the mean of sorted values between each two levels."""
    middle = values[len(values) // 2]  # Taken off, so that the sums keep their precision.
    levels = np.append(0, weights.cumsum()) / weights.sum()
    totals = np.append(0, ((values - middle) * weights).cumsum()) / weights.sum()
    means = middle + np.diff(np.interp(edges, levels, totals)) / np.diff(edges)
    return np.maximum.accumulate(means.clip(values[0], values[-1]))
