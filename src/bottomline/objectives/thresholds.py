"""The search for the best threshold, on whatever scale a rule uses."""

import math
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bottomline.data.frames import Flags, Floats
from bottomline.errors import InputError

Loss = Callable[[Flags], float]

# Up to this many rows, every way that a threshold can divide them is scored.
EXHAUSTIVE_ROWS = 1_000
# Beyond it: an even survey in so many steps, then rounds that halve the most promising gaps.
SURVEY_STEPS = 128
REFINING_ROUNDS = 32
GAPS_A_ROUND = 8
# Sums this close, as a share of their terms, are a tie. Rounding would break it one way in euros
# and the other way in cents.
SAME_MONEY = 1e-13


def best_cut_by_gain(statistic: Floats, gains: Floats, allowed: Flags) -> float:
    """Find the ``t`` for which the rows with ``statistic > t`` gain most, exactly, by one sort.

    Tied rows go the same way. Of equally good cuts, the one that flags fewest rows is taken.
    ``allowed`` marks those of ``cuts_of(statistic)`` that may be.
    """
    values, group = np.unique(statistic, return_inverse=True)
    gained = np.append(0.0, np.cumsum(np.bincount(group, weights=gains)[::-1]))[::-1][allowed]
    best = gained >= gained.max() - SAME_MONEY * np.abs(gains).sum()
    return float(_cuts(values)[allowed][best][-1])


def best_cut(statistic: Floats, loss: Loss, allowed: Flags) -> float:
    """Find the allowed ``t`` for which the flags ``statistic > t`` have the least loss."""
    cuts = cuts_of(statistic)[allowed]
    survey = _Survey(lambda place: statistic > cuts[place], loss, [0, len(cuts) - 1])
    survey.explore(exhaustive=len(cuts) <= EXHAUSTIVE_ROWS + 1, rows=len(statistic))
    return float(cuts[survey.best_stretch()[-1]])


def nearest_cut(statistic: Floats, wanted: float, allowed: Flags) -> float:
    """Return the wanted cut if it is allowed, and otherwise the nearest one that is."""
    values = np.unique(statistic)
    if allowed[np.searchsorted(values, wanted, side="right")]:
        return wanted
    cuts = _cuts(values)[allowed]
    return float(cuts[np.abs(cuts - wanted).argmin()])


def cuts_of(statistic: Floats) -> Floats:
    """Return a cut for each way to divide the rows, from flagging all to flagging none."""
    return _cuts(np.unique(statistic))


def best_threshold(decide: Callable[[float], Flags], loss: Loss, rows: int) -> float:
    """Find the threshold of least loss for a rule that can only be called.

    Nothing is known of the rule's scale, so the search bisects the floating-point numbers
    themselves, wherever two thresholds still decide differently.
    """
    magnitudes = [10.0**power for power in range(-9, 19, 3)]
    starts = [0.0, *np.linspace(0.05, 0.95, 19), *magnitudes, *(-size for size in magnitudes)]
    exhaustive = rows <= EXHAUSTIVE_ROWS
    survey = _Survey(
        lambda place: decide(_number_at(place)),
        loss,
        [_place_of(start) for start in starts],
        finest=1 if exhaustive else 2**28,  # About seven significant digits.
    )
    survey.explore(exhaustive=exhaustive, rows=rows)
    stretch = [_number_at(place) for place in survey.best_stretch()]
    if max(map(abs, stretch)) >= magnitudes[-1]:
        return min(stretch, key=abs)
    middle = stretch[0] / 2 + stretch[-1] / 2
    return middle if np.array_equal(decide(middle), decide(stretch[0])) else stretch[0]


def _cuts(values: Floats) -> Floats:
    """One cut below all of the sorted values, one between each two, and one that none exceeds."""
    middles = values[:-1] / 2 + values[1:] / 2
    between = np.where(middles < values[1:], middles, values[:-1])
    below = 0.0 if values[0] > 0 else 2 * values[0] - 1
    return np.concatenate([[below], between, [max(1.0, values[-1])]])


def _place_of(number: float) -> int:
    """Return a float's place in the order of all floats, where neighbours differ by one."""
    (place,) = struct.unpack("q", struct.pack("d", abs(number)))
    return int(place if number >= 0 else -place)


def _number_at(place: int) -> float:
    return math.copysign(struct.unpack("d", struct.pack("q", abs(place)))[0], place)


class _Probe(NamedTuple):
    flags: bytes
    loss: float


class _Survey:
    """The loss along an axis of whole numbers, probed where the decisions change."""

    def __init__(
        self, decide: Callable[[int], Flags], loss: Loss, starts: list[int], finest: int = 1
    ) -> None:
        self._decide, self._loss, self._finest = decide, loss, finest
        self._probes: dict[int, _Probe] = {}
        self._losses: dict[bytes, float] = {}
        self._changes: dict[tuple[int, int], int] = {}
        self._refusal: Exception | None = None
        self._probe(starts)

    def explore(self, *, exhaustive: bool, rows: int) -> None:
        while wide := self._gaps(more_than=1 if exhaustive else rows // SURVEY_STEPS):
            self._probe([sum(gap) // 2 for gap in wide])
        for _ in range(REFINING_ROUNDS):
            open_gaps = self._gaps(more_than=1)
            open_gaps.sort(key=lambda gap: min(self._probes[end].loss for end in gap))
            self._probe([sum(gap) // 2 for gap in open_gaps[:GAPS_A_ROUND]])

    def best_stretch(self) -> list[int]:
        """Return the places, in order, that make the best decisions found."""
        places = sorted(self._probes)
        best = min((self._probes[place] for place in reversed(places)), key=lambda p: p.loss)
        if best.loss == math.inf:
            raise self._refusal or InputError("The objective's score is NaN at every threshold.")
        return [place for place in places if self._probes[place].flags == best.flags]

    def _probe(self, places: list[int]) -> None:
        # Extreme thresholds are tried on purpose: what a function says of them is no news.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for place in places:
                try:
                    self._probes[place] = self._measure(self._decide(place))
                except (ArithmeticError, ValueError) as error:
                    self._probes[place], self._refusal = _Probe(b"", math.inf), error

    def _measure(self, flags: Flags) -> _Probe:
        packed = np.packbits(flags).tobytes()
        if packed not in self._losses:
            try:
                loss = self._loss(flags)
            except (ArithmeticError, ValueError) as error:
                loss, self._refusal = math.inf, error
            self._losses[packed] = math.inf if math.isnan(loss) else loss
        return _Probe(packed, self._losses[packed])

    def _gaps(self, more_than: int) -> list[tuple[int, int]]:
        """Return the neighbouring probes between which more than so many rows change."""
        return [
            gap
            for gap in pairwise(sorted(self._probes))
            if gap[1] - gap[0] > self._finest and self._rows_changing(gap) > more_than
        ]

    def _rows_changing(self, gap: tuple[int, int]) -> float:
        low, high = (self._probes[end].flags for end in gap)
        if bool(low) != bool(high):
            return math.inf  # The edge of the thresholds that the rule accepts lies between.
        if gap not in self._changes:
            self._changes[gap] = (int.from_bytes(low) ^ int.from_bytes(high)).bit_count()
        return self._changes[gap]
