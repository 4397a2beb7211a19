"""The search for the best threshold, on whatever scale a rule uses."""

import math
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, totals_by
from bottomline.errors import InputError

Loss = Callable[[Flags], float]

# Up to EXHAUSTIVE_ROWS rows, every way that a threshold can divide them is scored.
EXHAUSTIVE_ROWS = 1_000
# Beyond that, COARSE_STEPS even steps are tried, and then the best intervals are halved in rounds.
COARSE_STEPS = 128
REFINING_ROUNDS = 32
INTERVALS_PER_ROUND = 8
# Sums this close, as a share of their terms, are a tie. Rounding would break it one way in euros
# and the other way in cents.
SAME_MONEY = 1e-13


def best_threshold_by_gain(statistic: Floats, gains: Floats, allowed: Flags) -> float:
    """Find the ``t`` for which the rows with ``statistic > t`` gain most, exactly, by one sort.

    Tied rows go the same way. Of equally good thresholds, the one that flags fewest rows is taken.
    ``allowed`` marks which of ``candidate_thresholds(statistic)`` may be chosen.
    """
    values, group = np.unique(statistic, return_inverse=True)
    gained = np.append(0.0, np.cumsum(np.bincount(group, weights=gains)[::-1]))[::-1][allowed]
    best = gained >= gained.max() - SAME_MONEY * np.abs(gains).sum()
    return float(candidate_thresholds(values)[allowed][best][-1])


def best_threshold(statistic: Floats, loss: Loss, allowed: Flags) -> float:
    """Find the allowed ``t`` for which the flags ``statistic > t`` have the least loss."""
    candidates = candidate_thresholds(statistic)[allowed]
    search = _ThresholdSearch(
        lambda place: statistic > candidates[place], loss, [0, len(candidates) - 1]
    )
    search.explore(exhaustive=len(candidates) <= EXHAUSTIVE_ROWS + 1, rows=len(statistic))
    return float(candidates[search.best_range()[-1]])


def nearest_threshold(statistic: Floats, wanted: float, allowed: Flags) -> float:
    """Return the wanted threshold if it is allowed, and otherwise the nearest one that is."""
    values = np.unique(statistic)
    if allowed[np.searchsorted(values, wanted, side="right")]:
        return wanted
    candidates = candidate_thresholds(values)[allowed]
    return float(candidates[np.abs(candidates - wanted).argmin()])


def candidate_thresholds(statistic: Floats) -> Floats:
    """Return a threshold for each way to divide the rows, from flagging all to flagging none."""
    values = np.unique(statistic)
    finite = values[np.isfinite(values)]
    values = values.clip(finite.min(initial=0) - 1, finite.max(initial=1) + 1)
    middles = values[:-1] / 2 + values[1:] / 2
    between = np.where(middles < values[1:], middles, values[:-1])
    below = 0.0 if values[0] > 0 else 2 * values[0] - 1
    return np.concatenate([[below], between, [max(1.0, values[-1])]])


def best_function_threshold(decide: Callable[[float], Flags], loss: Loss, rows: int) -> float:
    """Find the threshold of least loss for a rule that can only be called.

    Nothing is known of the rule's scale, so the search bisects the floating-point numbers
    themselves, wherever two thresholds still decide differently.
    """
    magnitudes = [10.0**power for power in range(-9, 19, 3)]
    starts = [0.0, *np.linspace(0.05, 0.95, 19), *magnitudes, *(-size for size in magnitudes)]
    exhaustive = rows <= EXHAUSTIVE_ROWS
    search = _ThresholdSearch(
        lambda place: decide(_number_at(place)),
        loss,
        [_place_of(start) for start in starts],
        finest=1 if exhaustive else 2**28,  # About seven significant digits.
    )
    search.explore(exhaustive=exhaustive, rows=rows)
    best = [_number_at(place) for place in search.best_range()]
    if max(map(abs, best)) >= magnitudes[-1]:
        return min(best, key=abs)
    middle = best[0] / 2 + best[-1] / 2
    return middle if np.array_equal(decide(middle), decide(best[0])) else best[0]


def _place_of(number: float) -> int:
    """Return a float's place in the order of all floats, where neighbours differ by one."""
    (place,) = struct.unpack("q", struct.pack("d", abs(number)))
    return int(place if number >= 0 else -place)


def _number_at(place: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(place)))[0], place)


class _Probe(NamedTuple):
    flags: bytes
    loss: float


class _ThresholdSearch:
    """The loss along an axis of whole numbers, probed where the decisions change."""

    def __init__(
        self, decide: Callable[[int], Flags], loss: Loss, starts: list[int], finest: int = 1
    ) -> None:
        self._decide, self._loss, self._finest = decide, loss, finest
        self._probes: dict[int, _Probe] = {}
        self._losses: dict[bytes, float] = {}
        self._changes: dict[tuple[int, int], int] = {}
        self._error: Exception | None = None
        self._probe(starts)

    def explore(self, *, exhaustive: bool, rows: int) -> None:
        while wide := self._intervals(more_than=1 if exhaustive else rows // COARSE_STEPS):
            self._probe([sum(interval) // 2 for interval in wide])
        for _ in range(REFINING_ROUNDS):
            intervals = self._intervals(more_than=1)
            intervals.sort(key=lambda ends: min(self._probes[end].loss for end in ends))
            self._probe([sum(interval) // 2 for interval in intervals[:INTERVALS_PER_ROUND]])

    def best_range(self) -> list[int]:
        """Return the places, in order, that make the best decisions found."""
        places = sorted(self._probes)
        best = min((self._probes[place] for place in reversed(places)), key=lambda p: p.loss)
        if best.loss == math.inf:
            raise self._error or InputError("The objective's score is NaN at every threshold.")
        return [place for place in places if self._probes[place].flags == best.flags]

    def _probe(self, places: list[int]) -> None:
        # Extreme thresholds are tried on purpose: warnings about them would only be noise.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for place in places:
                try:
                    self._probes[place] = self._measure(self._decide(place))
                except (ArithmeticError, ValueError) as error:
                    self._probes[place], self._error = _Probe(b"", math.inf), error

    def _measure(self, flags: Flags) -> _Probe:
        packed = np.packbits(flags).tobytes()
        if packed not in self._losses:
            try:
                loss = self._loss(flags)
            except (ArithmeticError, ValueError) as error:
                loss, self._error = math.inf, error
            self._losses[packed] = math.inf if math.isnan(loss) else loss
        return _Probe(packed, self._losses[packed])

    def _intervals(self, more_than: int) -> list[tuple[int, int]]:
        """Return the neighbouring probes between which over ``more_than`` rows change."""
        return [
            interval
            for interval in pairwise(sorted(self._probes))
            if interval[1] - interval[0] > self._finest
            and self._rows_changing(interval) > more_than
        ]

    def _rows_changing(self, interval: tuple[int, int]) -> float:
        low, high = (self._probes[end].flags for end in interval)
        if bool(low) != bool(high):
            return math.inf  # The edge of the thresholds that the rule accepts lies between.
        if interval not in self._changes:
            self._changes[interval] = (int.from_bytes(low) ^ int.from_bytes(high)).bit_count()
        return self._changes[interval]


class Confusion(NamedTuple):
    """The four weighted counts at each threshold, from flagging all rows to flagging none."""

    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats

    @classmethod
    def by_threshold(cls, statistic: Floats, dataset: Dataset) -> Self:
        """Count the results of flagging the rows whose ``statistic`` is above each threshold."""
        group = np.unique(statistic, return_inverse=True)[1]
        fn, tn = (
            np.append(0, totals_by(group, dataset.weights * rows).cumsum())
            for rows in (dataset.positive, ~dataset.positive)
        )
        return cls(fn[-1] - fn, tn[-1] - tn, fn, tn)

    def metric(self, name: str) -> Floats | None:
        """Return a scorer's values, or None if it is not one that is worked out here."""
        base, _, average = name.rpartition("_")
        if base not in ONE_SIDED or average not in ("macro", "micro", "weighted"):
            return METRICS[name](self) if name in METRICS else None
        other = Confusion(*self[::-1])
        if average == "micro":
            return METRICS[base](Confusion(*np.add(self, other)))
        share = 0.5 if average == "macro" else (self.tp + self.fn) / sum(self)
        return share * METRICS[base](self) + (1 - share) * METRICS[base](other)


def _ratio(above: Floats, below: Floats) -> Floats:
    """Divide. As in scikit-learn, a metric that is undefined is 0."""
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _matthews(c: Confusion) -> Floats:
    margins = (c.tp + c.fp) * (c.tp + c.fn) * (c.tn + c.fp) * (c.tn + c.fn)
    return _ratio(c.tp * c.tn - c.fp * c.fn, np.sqrt(margins))


ONE_SIDED: dict[str, Callable[[Confusion], Floats]] = {
    "precision": lambda c: _ratio(c.tp, c.tp + c.fp),
    "recall": lambda c: _ratio(c.tp, c.tp + c.fn),
    "f1": lambda c: _ratio(2 * c.tp, 2 * c.tp + c.fp + c.fn),
    "jaccard": lambda c: _ratio(c.tp, c.tp + c.fp + c.fn),
}
METRICS: dict[str, Callable[[Confusion], Floats]] = ONE_SIDED | {
    "accuracy": lambda c: (c.tp + c.tn) / sum(c),
    "balanced_accuracy": lambda c: (_ratio(c.tp, c.tp + c.fn) + _ratio(c.tn, c.tn + c.fp)) / 2,
    "matthews_corrcoef": _matthews,
}
