"""Whether new rows look like the training rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bottomline.data.column_schema import kind_of
from bottomline.data.dataset import Dataset
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import Codes, Floats, Name, totals_by
from bottomline.data.split_keys import times_of
from bottomline.data.splitting import subsample
from bottomline.features.pipeline import FeaturePipeline

BINS, MAX_ROWS = 10, 100_000
# The population stability index above which a shift is usually held to matter.
DRIFTED = 0.2
# A column is seasonal if MIN_PERIODS, and SHARE_OF_PERIODS, of its training periods had drifted.
MIN_PERIODS, SHARE_OF_PERIODS, PERIOD_ROWS = 3, 0.02, 100
# It is then watched only for values that lie outside its range by this share of that range.
MARGIN = 0.25


class Histogram(NamedTuple):
    """How a column was spread in training: between ``edges``, or over the codes of ``levels``.

    The last two shares are of other levels, and of missing values. A category with an edge has
    all of its known levels up to that code.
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
            bins = cls(_edges(values[known], weights[known]) if known.any() else [], [], [])
        return bins._filled(values, weights)

    @classmethod
    def of_range(cls, values: Any, weights: Floats, periods: Codes) -> Self:
        """Put all the values into one bin, so that only new and missing values stand out.

        A number that only ever rose with the periods, as the year does, may go on rising.
        """
        if isinstance(values, pd.Categorical):
            return cls([len(values.categories) - 3], [], [])._filled(values, weights)
        low, high = np.nanmin(values), np.nanmax(values)
        margin = MARGIN * (high - low)
        edges = [float(np.nextafter(low - margin, -np.inf)), float(high + margin)]
        spans = pd.Series(values).groupby(periods).agg(["min", "max"]).dropna()
        only_rises = (np.diff(spans.to_numpy().ravel()) >= 0).all()
        return cls(edges[:1] if only_rises else edges, [], [])._filled(values, weights)

    def _filled(self, values: Any, weights: Floats) -> Self:
        by_level = isinstance(values, pd.Categorical) and not self.edges
        size = len(self.levels) + 2 if by_level else len(self.edges) + 3
        shares = totals_by(self.places(values), weights, size) / weights.sum()
        return self._replace(shares=shares.tolist())

    def places(self, values: Any) -> Codes:
        """Return each value's bin."""
        if isinstance(values, pd.Categorical) and self.edges:
            values = np.where(values.codes == len(values.categories) - 1, np.nan, values.codes)
        if not isinstance(values, pd.Categorical):
            places = np.isnan(values) * np.uint8(len(self.edges) + 2)
            for edge in self.edges:  # With so few edges, this is quicker than a search.
                places += values > edge
            return places
        size = len(self.levels) + 2
        places = np.full(len(values.categories), size - 2, dtype=np.uint8)
        places[self.levels], places[-1] = range(len(self.levels)), size - 1
        return places[values.codes]

    def stability_index(self, counts: Floats, rows: Any) -> Any:
        """Return the index, less what that number of rows would show without any drift.

        Given the counts and the rows of several periods, return each one's index.
        """
        old, new = np.array(self.shares), counts / counts.sum(axis=-1, keepdims=True)
        by_chance = 2 * (np.count_nonzero(old + new, axis=-1) - 1) / rows
        old, new = (shares + 0.5 / np.minimum(rows, 1_000)[..., None] for shares in (old, new))
        return np.maximum(((new - old) * np.log(new / old)).sum(axis=-1) - by_chance, 0.0)

    def is_seasonal(self, values: Any, weights: Floats, periods: Codes) -> bool:
        """Say whether the column already differed from one of these periods to another."""
        size, totals = len(self.shares), totals_by(periods, weights)
        counts = totals_by(periods * size + self.places(values), weights, len(totals) * size)
        rows = totals[totals > 0] ** 2 / totals_by(periods, weights**2)[totals > 0]
        drifted = self.stability_index(counts.reshape(-1, size)[totals > 0], rows) > DRIFTED
        return bool(drifted.sum() >= max(MIN_PERIODS, SHARE_OF_PERIODS * len(drifted)))


def _edges(values: Floats, weights: Floats) -> list[float]:
    """Return the deciles. A value that fills a tenth of the rows gets a bin of its own."""
    distinct, places = np.unique(values, return_inverse=True)
    shares = totals_by(places, weights) / weights.sum()
    deciles = distinct[np.searchsorted(shares.cumsum(), np.arange(1, BINS) / BINS)]
    # Half way to the value below, or to a mirror image of the one above if there is none.
    lowest = distinct[0] - (np.diff(distinct[:2]).sum() or 1)
    below = (distinct + np.append(lowest, distinct[:-1])) / 2
    return np.union1d(deciles, below[shares >= 1 / BINS]).tolist()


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
            name: float(self._bins[name].stability_index(counts, self._rows))
            for name, counts in self._counts.items()
            if counts.any()
        }
        return [
            {"column": name, "stability_index": index, "drifted": index > DRIFTED}
            for name, index in sorted(indices.items(), key=lambda item: -item[1])
        ]


def profile(
    features: FeaturePipeline, training: Dataset, time: Name | None
) -> dict[str, Histogram]:
    """Return how each feature is spread in the training rows.

    The first rows have a short past, so a feature of events is taken from the later ones. One
    that reads all earlier events moves on by nature, and is left out.
    Every batch has a month and weather of its own, so only the range of a seasonal feature counts.
    """
    training = training.take(subsample(MAX_ROWS, np.flatnonzero(training.weights), 0))
    weights = later = training.weights
    history, related = features.history, features.related
    starts = [history.start + history.lookback] if history else []
    if related:
        starts += [
            related.table[k].start + one.longest_window for k, one in related.of_events.items()
        ]
    if starts and features.clock:
        times = features.clock.times_of(training.frame)
        later = weights * (times >= min(max(starts), np.quantile(times, 0.9)))
    growing = related.growing if related else ()
    periods = _periods(training.frame, time)

    def histogram(values: Any, weights: Floats) -> Histogram:
        bins = Histogram.of(values, weights)
        is_seasonal = bins.is_seasonal(values, weights, periods)
        return Histogram.of_range(values, weights, periods) if is_seasonal else bins

    return {
        name: histogram(values, later if encoder.name in features.derived else weights)
        for encoder in features.encoders
        if encoder.name not in growing
        for name, values in encoder.watched(training.frame)
    }


def _periods(frame: pd.DataFrame, time: Name | None) -> Codes:
    """Return each row's period: whole days or times, joined until they have enough rows."""
    if time not in frame:
        return np.zeros(len(frame), np.intp)
    times = times_of(frame[time])
    if kind_of(frame[time]) != "number":
        times = times // SECONDS_PER_DAY
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    return ((sizes.cumsum() - sizes) // PERIOD_ROWS)[places]


def bins_of(
    features: FeaturePipeline, profile: Mapping[str, Histogram], frame: pd.DataFrame
) -> dict[str, Codes]:
    """Return each row's bin in each column of a profile."""
    watched = (one for encoder in features.encoders if profile for one in encoder.watched(frame))
    return {name: profile[name].places(values) for name, values in watched if name in profile}
