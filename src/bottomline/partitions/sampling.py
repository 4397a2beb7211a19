"""Weighted samples that keep the rare outcomes and the large amounts.

A row's chance is proportional to its importance, up to 1, and its weight is divided by that chance.
So every weighted sum over a sample is an unbiased estimate of that over the table.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from bottomline.data.columns import STANDS_FOR
from bottomline.data.frames import Floats, Name, identities, is_real, named_in
from bottomline.data.reading import check_size
from bottomline.errors import InputError
from bottomline.partitions.table import Partitions, stacked

# The rows that trials are run on. Twice as many are searched whole, and a table in partitions is
# held in memory up to HELD times as many.
SAMPLE_SIZE, MIN_SAMPLE_SIZE, HELD = 250_000, 1_000, 4
NARROWER = "Export fewer columns, or lower `sample_size`."


class Importance(NamedTuple):
    """The columns that make a row matter: a rare ``outcome``, large ``amounts``, and its weight."""

    outcome: Name | None = None
    amounts: Collection[Name] = ()
    weight: Name | None = None

    @classmethod
    def of(cls, objective: Any, target: Name, weight: Name | None, *, is_plain: bool) -> Self:
        """Return what matters to an objective. Unless the outcomes are plain to see, nothing does.

        The chance that an outcome is seen, or that an action is taken, is estimated from the rows.
        """
        if not is_plain:
            return cls(weight=weight)
        amounts = objective.payoff_columns()
        if objective.is_numeric:
            return cls(None, [*amounts, target], weight)
        return cls(target, amounts, weight)


@dataclass(frozen=True)
class Sampler:
    """Gives rows their chances. Each outcome gets about as many rows as any other, if it has them.

    ``shares`` are the outcomes', and ``means`` are the mean sizes of the amounts.
    """

    by: Importance
    shares: pd.Series
    means: dict[Name, float]
    scale: float = 1.0

    @classmethod
    def fit(cls, rows: pd.DataFrame, by: Importance, share: float) -> Self:
        """Return the sampler that draws this ``share`` of such rows."""
        weights = _sizes(rows, by.weight)
        shares = pd.Series(weights / (weights.sum() or 1)).groupby(_outcomes(rows, by)).sum()
        sizes = {name: _sizes(rows, name) for name in named_in(rows, [*map(str, by.amounts)])}
        means = {
            name: float(one @ weights / weights.sum())
            for name, one in sizes.items()
            if one @ weights
        }
        found = (sampler := cls(by, shares[shares > 0], means))._importance(rows)
        if np.mean(found > 0) <= share:
            return replace(sampler, scale=1 / found[found > 0].min(initial=1))
        low, high = np.log(share / found.mean()) - 1, -np.log(found[found > 0].min())
        scale = brentq(lambda log: (np.exp(log) * found).clip(max=1).mean() - share, low, high)
        return replace(sampler, scale=float(np.exp(scale)))

    def chances(self, rows: pd.DataFrame) -> Floats:
        """Return each row's chance to be drawn."""
        return np.asarray((self.scale * self._importance(rows)).clip(max=1))

    def _importance(self, rows: pd.DataFrame) -> Floats:
        shares = self.shares.reindex(_outcomes(rows, self.by)).fillna(self.shares.min()).to_numpy()
        stakes = [_sizes(rows, name) / mean for name, mean in self.means.items()]
        # Half of the draws ignore the amounts, so that no row's weight is more than doubled.
        return np.asarray(
            _sizes(rows, self.by.weight) / shares * (1 + np.mean(stakes or [np.ones(1)], axis=0))
        )


def check_sample_size(size: Any) -> None:
    """Check an argument ``sample_size``."""
    if not (is_real(size) and size >= MIN_SAMPLE_SIZE):
        raise InputError(f"`sample_size` is {size!r}. Give a number, {MIN_SAMPLE_SIZE:,} or more.")


def tickets(keys: Any, seed: int, purpose: str) -> Floats:
    """Return a random number from 0 to 1 for each key, which depends on no other."""
    salt = np.random.default_rng([seed, *purpose.encode()]).integers(2**63, dtype=np.uint64)
    return np.asarray(pd.util.hash_array(np.asarray(keys).astype(np.uint64) + salt) / 2**64)


def draw(table: Partitions, by: Importance, size: float, seed: int) -> tuple[pd.DataFrame, int]:
    """Draw about ``size`` rows of a surveyed table, with the column ``STANDS_FOR``.

    Also return the number of rows that they were drawn from, which its steps may have lowered.
    """
    kept = table.rows * len(table.pilot) / table.pilot_rows
    width = table.pilot.shape[1]
    check_size(f"The sample of {table.name}", width, round(min(size, kept) * width), NARROWER)
    sampler = Sampler.fit(table.pilot, by, size / kept)

    def drawn(rows: pd.DataFrame) -> tuple[pd.DataFrame, int]:
        is_drawn = tickets(rows.index, seed, "sample") < (chances := sampler.chances(rows))
        return rows[is_drawn].assign(**{STANDS_FOR: 1 / chances[is_drawn]}), len(rows)

    parts, sizes = zip(*table.each(drawn, "Sampling"), strict=True)
    return stacked([*parts]), sum(sizes)


def _outcomes(rows: pd.DataFrame, by: Importance) -> Any:
    """Return a code for each row's outcome, which is the same for 1 and for 1.0."""
    if by.outcome is None:
        return np.zeros(len(rows), np.uint64)
    return identities(rows[by.outcome])


def _sizes(rows: pd.DataFrame, name: Name | None) -> Floats:
    """Return a column's absolute values. A cell that is no plain number only counts as usual."""
    if name is None:
        return np.ones(len(rows))
    values = pd.to_numeric(rows[name], errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.abs(np.nan_to_num(values, nan=1, posinf=1, neginf=1))
