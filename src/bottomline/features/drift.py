"""Whether new rows look like the training rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, totals_by
from bottomline.data.splitting import subsample
from bottomline.features.pipeline import FeaturePipeline

BINS, MAX_ROWS = 10, 100_000
# The population stability index above which a shift is usually held to matter.
DRIFTED = 0.2


class Histogram(NamedTuple):
    """How a column was spread in training: between ``edges``, or over the codes of ``levels``.

    The last two shares are of other levels, and of missing values.
    """

    edges: list[float]
    levels: list[int]
    shares: list[float]

    @classmethod
    def of(cls, values: Any, weights: Floats) -> Self:
        """Find the deciles of numbers, or the most frequent levels of categories."""
        if isinstance(values, pd.Categorical):
            named = np.bincount(values.codes, weights, len(values.categories))[:-2]
            bins = cls([], np.argsort(-named, kind="stable")[:BINS].tolist(), [])
        else:
            known = ~np.isnan(values) & (weights > 0)
            order = np.argsort(values[known])
            below = weights[known][order].cumsum()
            places = np.searchsorted(below / below[-1:], np.arange(1, BINS) / BINS)
            deciles = values[known][order[places]] if known.any() else []
            bins = cls(np.unique(deciles).tolist(), [], [])
        size = len(bins.levels) + 2 if isinstance(values, pd.Categorical) else len(bins.edges) + 3
        shares = totals_by(bins.places(values), weights, size) / weights.sum()
        return bins._replace(shares=shares.tolist())

    def places(self, values: Any) -> Codes:
        """Return each value's bin."""
        if not isinstance(values, pd.Categorical):
            places = np.isnan(values) * np.uint8(len(self.edges) + 2)
            for edge in self.edges:  # With so few, this is quicker than a search.
                places += values > edge
            return places
        size = len(self.levels) + 2
        places = np.full(len(values.categories), size - 2, dtype=np.uint8)
        places[self.levels], places[-1] = range(len(self.levels)), size - 1
        return places[values.codes]

    def stability_index(self, counts: Floats, rows: int) -> float:
        """Return the index, less what so few rows would show without any drift."""
        old, new = np.array(self.shares), counts / counts.sum()
        used = old + new > 0
        old, new = (shares[used] + 0.5 / min(rows, 1_000) for shares in (old, new))
        return max(float((new - old) @ np.log(new / old)) - 2 * (used.sum() - 1) / rows, 0.0)


class Drift:
    """Tallies rows, chunk after chunk, against a ``profile`` of the training rows."""

    def __init__(self, profile: Mapping[str, Histogram]) -> None:
        self._bins, self._rows = profile, 0
        self._counts = {name: np.zeros(len(bins.shares)) for name, bins in self._bins.items()}

    def __add__(self, other: "Drift") -> "Drift":
        both = Drift(other._bins)
        both._rows = self._rows + other._rows
        both._counts = {
            name: one + self._counts.get(name, 0) for name, one in other._counts.items()
        }
        return both

    @property
    def columns(self) -> list[str]:
        """The columns that are watched."""
        return [*self._bins]

    def add(self, bins: Mapping[str, Codes], weights: Floats) -> None:
        """Take in rows, given the bin of each in each column."""
        self._rows += len(weights)
        for name, counts in self._counts.items():
            counts += totals_by(bins[name], weights, len(counts))

    def figures(self) -> list[dict[str, Any]]:
        """Return each column's stability index, the highest first."""
        indices = {
            name: self._bins[name].stability_index(counts, self._rows)
            for name, counts in self._counts.items()
            if counts.any()
        }
        return [
            {"column": name, "stability_index": index, "drifted": bool(index > DRIFTED)}
            for name, index in sorted(indices.items(), key=lambda item: -item[1])
        ]


def profile(features: FeaturePipeline, training: Dataset) -> dict[str, Histogram]:
    """Return how each feature is spread in the training rows.

    The first rows have a short past, so a feature of the history is taken from the later ones.
    """
    training = training.take(subsample(MAX_ROWS, np.flatnonzero(training.weights), 0))
    weights = later = training.weights
    if history := features.history:
        times = history.times_of(training.frame)
        later = weights * (times >= min(history.start + history.lookback, np.quantile(times, 0.9)))
    return {
        name: Histogram.of(values, later if encoder.name in features.derived else weights)
        for encoder in features.encoders
        for name, values in encoder.watched(training.frame)
    }


def bins_of(
    features: FeaturePipeline, profile: Mapping[str, Histogram], frame: pd.DataFrame
) -> dict[str, Codes]:
    """Return each row's bin in each column of a profile."""
    watched = (one for encoder in features.encoders if profile for one in encoder.watched(frame))
    return {name: profile[name].places(values) for name, values in watched}
