"""Finding rows that are nearly equal, and tell each other's outcome.

Each row becomes a point. Near-copies lie in tight clusters, with a gap to the next row, more often
than points do by chance. Their outcomes also agree far better than those across the gap, which
tells them from a dense table, where the rows on both sides of a gap are alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from bottomline.data.column_schema import is_identifier, kind_of
from bottomline.data.dates import seconds_of
from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, Positions, hashes_of, numbers
from bottomline.data.free_text import is_free_text

Hashes = NDArray[np.uint64]

# Columns are projected on DIMENSIONS directions, and a text is summed up by MINHASHES numbers.
DIMENSIONS, MINHASHES = 8, 48
# Near-copies share a cell in at least one of GRIDS grids, or bands of MinHashes.
GRIDS = 16
ROWS_TRIED, NEIGHBOURS, ROWS_SORTED, CHARACTERS_READ = 600, 64, 20_000, 1_000
# The first row outside a cluster is GAP times as far away as the last row in it.
GAP = 3
# Clusters must be BEYOND_CHANCE times as frequent as chance makes them. IF_TIGHT and IF_LOOSE give
# the fewest rows tried that must have another outcome across the gap, and the largest share of that
# number that may have one inside it. Real tables have loose clusters too, such as one customer's
# orders, so a gap below TIGHT_GAP needs more evidence.
BEYOND_CHANCE, TIGHT_GAP, IF_TIGHT, IF_LOOSE = 1.5, 10, (10, 0.5), (36, 0.125)
# Numeric outcomes agree if they are within this share of the usual difference between two.
SAME_NUMBER = 0.05
STANDARD_ERRORS = 3
# A radius that links more than this share of the rows into one group is too wide.
LARGEST_GROUP = 0.1
# A missing value lies this far from the centre, in a column's scale.
MISSING = -3.0


@dataclass(frozen=True)
class Nearness:
    """The columns in which near-copies agree, and how closely. Free text has no ``scales``.

    Policies store these with their rows' cells, so a change to either is a change of their format.
    """

    columns: list[Name]
    centres: list[float]
    scales: list[float]
    radius: float = 0.0

    @classmethod
    def of_values(cls, columns: dict[Name, Floats]) -> Self:
        """Scale the columns, and put them in an order that depends on their values alone."""
        names = sorted(columns, key=lambda name: pd.util.hash_array(columns[name][:1_000]).sum())
        centres, scales = [], []
        for name in names:
            known = columns[name][np.isfinite(columns[name])]
            low, centre, high = np.quantile(known, [0.1, 0.5, 0.9])
            centres.append(float(centre))
            scales.append(float((high - low) / 2 or np.abs(known - centre).max() or 1))
        return cls(names, centres, scales)

    def points(self, frame: pd.DataFrame) -> NDArray[Any]:
        """Return each row's coordinates, or its text's MinHashes."""
        if not self.scales:
            return _minhashes(frame[self.columns[0]])
        count = len(self.columns)
        directions = np.eye(count)
        if count > DIMENSIONS:
            directions = np.random.RandomState(0).normal(size=(count, DIMENSIONS)) / DIMENSIONS**0.5
        points = np.zeros((directions.shape[1], len(frame)))
        parts = zip(self.columns, self.centres, self.scales, directions, strict=True)
        for name, centre, scale, direction in parts:
            scaled = np.arcsinh((_as_numbers(frame[name]) - centre) / scale)
            points += np.outer(direction, np.where(np.isfinite(scaled), scaled, MISSING))
        return points.T

    def cells(self, points: NDArray[Any]) -> Iterator[Hashes]:
        """Yield a hash of each point's cell, grid by grid."""
        shifts = np.random.RandomState(0).random_sample((GRIDS, points.shape[1]))
        for grid, shift in enumerate(shifts):
            if self.scales:
                yield _hash_rows(np.floor(points / (2 * self.radius) + shift), grid)
            else:
                yield _hash_rows(points[:, grid::GRIDS], grid)

    def groups(self, frame: pd.DataFrame) -> Positions:
        """Return a code that each row shares with its near-copies."""
        points, place, _ = _distinct(self.points(frame))
        pairs, lengths = [], []
        for cells in self.cells(points):
            order = np.argsort(cells, kind="stable")
            for step in (1, 2):
                pair = np.array([order[step:], order[:-step]])
                pairs.append(pair := pair[:, cells[pair[0]] == cells[pair[1]]])
                lengths.append(self._distances(*points[pair]))
        edges, distances, size = np.hstack(pairs), np.concatenate(lengths), len(points)
        for radius in self.radius * 0.8 ** np.arange(20):
            near = edges[:, distances <= radius]
            graph = sparse.coo_array((np.ones(near.shape[1]), tuple(near)), (size, size))
            codes = connected_components(graph, directed=False)[1]
            if np.bincount(codes).max() <= LARGEST_GROUP * size:
                break
        # A point that many rows share is a common case, such as an empty note, and no copy.
        is_common = np.bincount(place)[place] > NEIGHBOURS
        return np.asarray(
            pd.factorize(np.where(is_common, -1 - np.arange(len(place)), codes[place]))[0]
        )

    def fitted(self, frame: pd.DataFrame, outcomes: Codes) -> Self | None:
        """Find the radius within which rows are near-copies, if there are any."""
        points, _, firsts = _distinct(self.points(frame))
        if len(points) <= NEIGHBOURS:
            return None
        outcomes = outcomes[firsts]
        rows = _rows_to_try(outcomes)
        distances, others = self._neighbours(points, rows)
        ratios = distances[:, 1:] / distances[:, :-1]
        last, has_gap = ratios.argmax(axis=1), ratios.max(axis=1) >= GAP
        # Among points that are spread evenly in d dimensions, such a gap has a chance of GAP ** -d.
        growth = np.log(distances[:, -1] / distances[:, NEIGHBOURS // 4 - 1])
        by_chance = (1 / (GAP ** (np.log(4) / growth.clip(0.1, np.log(4))) - 1)).sum()
        each = np.arange(len(rows))
        inside, across = (
            has_gap & _differ(outcomes, rows, others[each, place]) for place in (0, last + 1)
        )
        if has_gap.sum() < BEYOND_CHANCE * by_chance:
            return None
        is_tight = np.median(ratios.max(axis=1)[has_gap]) >= TIGHT_GAP
        least, share = IF_TIGHT if is_tight else IF_LOOSE
        if across.sum() < least or inside.sum() > share * across.sum():
            return None
        width, gap = (
            np.median(distances[each, place][has_gap & ~inside]) for place in (last, last + 1)
        )
        return replace(self, radius=float(min(GAP * width, gap)))

    def _neighbours(self, points: NDArray[Any], rows: Positions) -> tuple[Floats, Positions]:
        """Return the distances and the places of the nearest other points, the nearest first."""
        if self.scales:
            distances, others = KDTree(points, balanced_tree=False).query(
                points[rows], NEIGHBOURS + 1
            )
            return distances[:, 1:].clip(1e-300), others[:, 1:]
        short, found = np.ascontiguousarray(points.T, dtype=np.uint16), []
        for row in rows:
            differing = (short != short[:, [row]]).view(np.uint8).sum(axis=0, dtype=np.uint8)
            differing[row] = MINHASHES + 1
            found.append(np.argsort(differing, kind="stable")[:NEIGHBOURS].copy())
        return self._distances(points[rows, None], points[found]), np.array(found)

    def _distances(self, some: NDArray[Any], others: NDArray[Any]) -> Any:
        if self.scales:
            return np.linalg.norm(some - others, axis=-1)
        return -np.log((some == others).mean(axis=-1).clip(0.5 / MINHASHES, 1 - 0.5 / MINHASHES))


def find_near_copies(frame: pd.DataFrame, outcomes: Codes) -> list[Nearness]:
    """Return each way in which the rows have near-copies: in a text, or in the other columns.

    Copies may differ freely in some columns, so those that show a trace of them are tried alone.
    """
    texts = [name for name in frame if kind_of(frame[name]) == "text" and is_free_text(frame[name])]
    found = [Nearness([name], [], []).fitted(frame, outcomes) for name in texts]
    rows = np.random.default_rng(0).permutation(len(frame))[:ROWS_SORTED]
    others = (name for name in frame if name not in texts and not is_identifier(frame[name]))
    columns = {name: _as_numbers(frame[name].iloc[rows]) for name in others}
    columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
    traced = {name: one for name, one in columns.items() if _shows_copies(one, outcomes[rows])}
    tried = [columns] * bool(columns) + [traced] * (1 < len(traced) < len(columns))
    found += [Nearness.of_values(one).fitted(frame, outcomes) for one in tried]
    return [*filter(None, found)]


def _shows_copies(values: Floats, outcomes: Codes) -> bool:
    """Say whether, in a column's order, the next row's outcome agrees better than a later one's."""
    order, far = np.argsort(values, kind="stable"), min(NEIGHBOURS, len(values) // 10)
    near, later = (
        _differ(outcomes, order[:-far], np.roll(order, -step)[:-far]) for step in (1, far)
    )
    return bool(later.sum() - near.sum() > STANDARD_ERRORS * (near != later).sum() ** 0.5)


def _differ(outcomes: Codes, rows: Positions, others: Positions) -> Flags:
    usual = np.subtract(*np.quantile(outcomes, [0.75, 0.25])) if outcomes.dtype.kind == "f" else 0
    return np.asarray(np.abs(outcomes[rows] - outcomes[others]) > SAME_NUMBER * usual)


def _rows_to_try(outcomes: Codes) -> Positions:
    """Draw as many rows of each class, as it may be a rare class alone that was copied."""
    order = np.random.default_rng(0).permutation(len(outcomes))
    if outcomes.dtype.kind != "f":
        turns = pd.Series(order).groupby(outcomes[order]).cumcount().to_numpy()
        order = order[np.argsort(turns, kind="stable")]
    return order[:ROWS_TRIED]


def _as_numbers(values: pd.Series) -> Floats:
    """Return a column as numbers. A category gets an arbitrary one, which is always the same."""
    kind = kind_of(values)
    if kind in ("number", "boolean"):
        return numbers(values)
    if kind == "date":
        return seconds_of(values)
    if values.dtype.kind == "m":
        return numbers(values.dt.total_seconds())
    return np.where(values.isna(), np.nan, hashes_of(values) / 2.0**64)


def _minhashes(texts: pd.Series) -> NDArray[np.uint32]:
    """Return numbers that two texts share about as often as they share their wording.

    A piece of wording is the eight bytes from the start of a word, or from a character of an
    Asian script, so it usually reaches into the next one.
    """
    cells = texts.astype(TEXT).fillna("").str.slice(0, CHARACTERS_READ).str.lower().tolist()
    factors = np.random.RandomState(0).randint(2**31, size=MINHASHES).astype(np.uint32) * 2 + 1
    found = np.empty((len(cells), MINHASHES), np.uint32)
    for start in range(0, len(cells), 1_000):
        encoded = [b" %b\0\0\0\0\0\0\0\0" % one.encode() for one in cells[start : start + 1_000]]
        data = np.frombuffer(b"".join(encoded), np.uint8)
        places = np.flatnonzero((data[:-1] == ord(" ")) | (data[1:] >= 0xE0)) + 1
        pieces = np.lib.stride_tricks.sliding_window_view(data, 8)[places].view("<u8").ravel()
        hashes = pd.util.hash_array(pieces).astype(np.uint32)
        firsts = np.searchsorted(places, np.cumsum([0, *map(len, encoded[:-1])]))
        least = [np.minimum.reduceat(hashes * factor, firsts) for factor in factors]
        found[start : start + 1_000] = np.transpose(least)
    return found


def _distinct(points: NDArray[Any]) -> tuple[NDArray[Any], Positions, Positions]:
    """Return the distinct points, each row's place among them, and the first row of each."""
    place = pd.factorize(_hash_rows(points, 0))[0]
    firsts = np.unique(place, return_index=True)[1]
    return points[firsts], place, firsts


def _hash_rows(table: NDArray[Any], seed: int) -> Hashes:
    hashes = np.full(len(table), seed, np.uint64)
    for values in table.T:
        hashes = pd.util.hash_array(hashes + pd.util.hash_array(values + 0.0))
    return hashes
