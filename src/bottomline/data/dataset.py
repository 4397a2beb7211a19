"""Rows with their outcomes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Floats, Positions, as_frame, name_rows
from bottomline.data.labels import are_known
from bottomline.data.observed import Observed, PossibleOutcomes
from bottomline.data.roles import Roles
from bottomline.data.split_keys import SplitKeys
from bottomline.errors import InputError, RowError


@dataclass(frozen=True)
class Dataset:
    """A table with each row's outcome and weight, and what its columns are for.

    Rows match by position. The frame's index only names rows in messages.

    If some outcomes were ``observed`` only in part, ``outcomes`` has a stand-in for each, and the
    weights include how much a row says of its outcome. Models learn from that like any other table.
    A ledger's rows have the user's weights instead, and are summed over ``possible`` outcomes.
    """

    frame: pd.DataFrame
    outcomes: Codes
    sample_weight: Floats | None = None
    split_keys: SplitKeys = field(default_factory=SplitKeys)
    roles: Roles = field(default_factory=Roles)
    # In an experiment, its ``Treatment``.
    treatment: Any = None
    observed: Observed | None = None
    possible: PossibleOutcomes | None = None

    @classmethod
    def from_xy(cls, X: Any, outcomes: Codes, sample_weight: Any = None) -> Self:
        """Check that the parts describe the same rows, and put them together."""
        frame = frame_for(X, len(outcomes))
        weights = None if sample_weight is None else checked_weights(sample_weight, frame.index)
        if weights is not None and not weights.any():
            raise InputError("Every sample weight is zero. At least one must be above zero.")
        compact = outcomes if outcomes.dtype.kind == "f" else outcomes.astype(np.int8)
        return cls(frame, compact, weights)

    def __len__(self) -> int:
        return len(self.outcomes)

    @property
    def is_numeric(self) -> bool:
        """Whether the outcomes are numbers, and not the codes of classes."""
        return self.outcomes.dtype.kind == "f"

    @property
    def classes(self) -> Codes:
        """Each row's column in a table by action and outcome. Numbers all share one column."""
        return np.zeros(len(self), dtype=np.int8) if self.is_numeric else self.outcomes

    @property
    def positive(self) -> Flags:
        """Marks the rows with the second of two outcomes."""
        return np.asarray(self.outcomes == 1)

    @property
    def weights(self) -> Floats:
        """Each row's weight, which is 1 unless the user said otherwise."""
        return np.ones(len(self)) if self.sample_weight is None else self.sample_weight

    @property
    def recorded(self) -> Codes:
        """The outcomes as far as they were seen, without any stand-in."""
        return self.outcomes if self.observed is None else self.observed.recorded

    @property
    def population(self) -> Self:
        """The rows under the user's weights, however much was seen of their outcomes."""
        return self if self.observed is None else replace(self, sample_weight=self.observed.weights)

    def complete_rows(self) -> Self:
        """Return the rows whose outcomes are fully known."""
        if self.observed is None:
            return self
        return replace(self.take(np.flatnonzero(self.observed.complete)), observed=None)

    def with_stand_ins(self) -> Self:
        """Take any outcomes that are unknown to be hidden, and put a usual one in their place."""
        if (known := are_known(self.outcomes)).all():
            return self
        usual = np.median(self.outcomes[known]) if self.is_numeric and known.any() else 0
        outcomes = np.where(known, self.outcomes, usual).astype(self.outcomes.dtype)
        return self.observing(Observed.of(self.outcomes, self.sample_weight), outcomes)

    def observing(self, observed: Observed, outcomes: Codes) -> Self:
        """Return the rows with these stand-ins, weighted by their evidence."""
        weights = observed.weights
        if (observed.evidence != 1).any():
            weights = observed.evidence * (1.0 if weights is None else weights)
        return replace(self, outcomes=outcomes, sample_weight=weights, observed=observed)

    def summed(self, figure: Callable[[Self], Any]) -> Any:
        """Return a figure that is linear in the weights, added up over any possible outcomes."""
        if self.possible is None:
            return figure(self)
        weights, scenarios = self.weights, zip(*self.possible[:2], strict=True)
        return sum(
            figure(replace(self, outcomes=values, sample_weight=weights * shares, possible=None))
            for values, shares in scenarios
        )

    def by_scenario(self) -> tuple[Self, Any]:
        """Return a weighted row for each outcome that a row may have, and the rows' positions."""
        if self.possible is None:
            return self, slice(None)
        values, shares, _ = self.possible
        rows = (at := np.nonzero(shares))[1]
        return type(self)(self.frame.iloc[rows], values[at], self.weights[rows] * shares[at]), rows

    def with_roles(self, roles: Roles, groups: Any = None, gap: Any = None) -> Self:
        """Return the dataset with these column roles, and the times and groups that they give."""
        keys = roles.split_keys(self.frame, self.outcomes, groups, gap)
        return replace(self, roles=replace(roles, gap=keys.gap or roles.gap), split_keys=keys)

    def standing_for(self, counts: Floats) -> Self:
        """Return the rows with their weights multiplied, as those of a sample are."""
        observed = self.observed and replace(
            self.observed, weights=self.population.weights * counts
        )
        return replace(self, sample_weight=self.weights * counts, observed=observed)

    def take(self, rows: Positions) -> Self:
        """Return the rows at these positions."""
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        keys, treatment = self.split_keys.take(rows), self.treatment and self.treatment.take(rows)
        frame, outcomes = self.frame.iloc[rows], self.outcomes[rows]
        observed = None if self.observed is None else self.observed.take(rows)
        possible = None if self.possible is None else self.possible.take(rows)
        parts = frame, outcomes, weights, keys, self.roles, treatment
        return type(self)(*parts, observed, possible)


def check_same_order(frame: pd.DataFrame, y: Any) -> None:
    """Stop if ``y`` has the rows of ``X`` in another order."""
    is_indexed = isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(frame)
    if not is_indexed or y.index.equals(frame.index):
        return
    if y.index.is_unique and y.index.isin(frame.index).all():
        raise InputError(
            "X and y have the same index in a different order, but rows are matched by position. "
            "Pass y.loc[X.index] or, if the order is right as it is, y.to_numpy()."
        )


def frame_for(X: Any, rows: int) -> pd.DataFrame:
    """Return ``X`` as a frame of that number of ``rows``. With no ``X``, it has no columns."""
    frame = pd.DataFrame(index=pd.RangeIndex(rows)) if X is None else as_frame(X)
    if len(frame) != rows:
        raise InputError(
            f"X has {len(frame):,} rows, but {rows:,} values came with it. Pass one a row."
        )
    return frame


def checked_weights(sample_weight: Any, index: pd.Index) -> Floats:
    """Return a weight of zero or more for each of these rows."""
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (len(index),):
        raise InputError(
            f"sample_weight has shape {weights.shape}, but there are {len(index):,} rows. "
            "Pass one weight a row."
        )
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        raise RowError(
            f"sample_weight is {weights[bad][0]} in {name_rows(index, bad)}. "
            "A weight must be a number, zero or more.",
            index[bad],
            "the weight is not a number of zero or more",
        )
    return weights
