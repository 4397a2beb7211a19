"""Finding rows that tell each other's outcome: copies, near-copies, and the rows of one customer.

If a split parts such rows, a model can look up the test rows' outcomes, which it cannot do for new
rows. Rows may also be equal by chance, as with a few coarse features. Those are told apart in two
ways: they are no more frequent than the columns' values make likely, and their outcomes differ.
"""

from collections.abc import Collection, Iterable, Sequence
from hashlib import sha256
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bottomline.data.column_schema import is_identifier, kind_of
from bottomline.data.dates import in_utc
from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, Positions, hashes_of, numbers
from bottomline.data.labels import strata_of
from bottomline.data.near_copies import find_near_copies
from bottomline.data.spelling import NA_WORDS, TRUTH, text_key

# A value or a row that fills more than this share of a table is a common case, and no copy.
LARGEST_SHARE, LARGEST_IN_A_SMALL_TABLE = 0.02, 10
# The share of the equal rows that chance must leave unexplained, and how closely their outcomes
# must agree on a scale from 0, which is chance, to 1.
COPIES_BEYOND_CHANCE, COPIES_AGREE, ENTITIES_AGREE = 1 / 3, 0.5, 0.8
MIN_ROWS, SMALLEST_TABLE = 10, 100
MAX_ROWS = 0.8
LARGEST = 1e38


def linked_rows(
    frame: pd.DataFrame, features: Collection[Name], outcomes: Codes, exempt: Collection[Name] = ()
) -> Positions | None:
    """Return a code that linked rows share, or None if no rows are linked.

    Copies are equal in the ``features``, or in those and the other fine-grained columns, or nearly
    equal in the ``features``. Row identifiers do not count. An entity is marked by any one column
    that is not ``exempt``.
    """
    if (size := len(frame)) < SMALLEST_TABLE:
        return None
    seen, strata = {*features}, strata_of(outcomes)
    near = find_near_copies(frame[[name for name in frame if name in seen]], outcomes)
    found: list[Positions | None] = [nearness.groups(frame) for nearness in near]
    if outcomes.dtype.kind == "f":  # A shop's sales are alike from day to day, but are no copies.
        outcomes = pd.factorize(outcomes)[0]
    digests, chances = np.zeros(size, dtype=np.uint64), np.ones(size)
    entities: dict[float, list[Positions]] = {}
    names = sorted(frame.columns, key=lambda name: name not in seen)
    for place, name in enumerate(names):
        codes = codes_of(frame[name])
        sizes = np.bincount(codes)[codes]
        # A coarse column that no model sees may be the outcome by another name, such as a rating.
        tells_rows_apart = name in seen or _are_few(sizes).mean() >= MAX_ROWS
        if tells_rows_apart and (np.median(sizes) > 1 or not is_identifier(frame[name])):
            digests = pd.util.hash_array(digests + codes.astype(np.uint64))
            chances *= (sizes - 1) / (size - 1)
        agreement = 0.0 if name in exempt else _entity_agreement(codes, sizes, outcomes)
        if agreement and not _predicts(frame[name], codes, strata):
            entity = grouping_only(codes, _are_few(sizes) & (codes > 0))
            entities.setdefault(agreement, []).append(entity)
        if place + 1 in (len(seen), len(names)):
            found.append(_copies(pd.factorize(digests)[0], chances, outcomes))
    # Of the columns that agree equally well, the one with the largest groups marks the entity.
    closest = entities[max(entities)] if entities else []
    return merged([*found, min(closest, key=lambda one: (one.max(), one.tobytes()), default=None)])


def merged(groupings: Iterable[Positions | None]) -> Positions | None:
    """Return the groups that result if rows that share a code in any grouping are joined."""
    given = [codes for codes in groupings if codes is not None]
    if len(given) < 2:
        return given[0] if given else None
    rows = np.tile(np.arange(size := len(given[0])), len(given))
    firsts = np.concatenate([first_of_group(codes) for codes in given])
    edges = sparse.coo_array((np.ones(len(firsts)), (rows, firsts)), (size, size))
    return np.asarray(connected_components(edges, directed=False)[1], dtype=np.intp)


def grouping_only(codes: Positions, linked: Flags) -> Any:
    """Keep the ``linked`` rows in their groups, and give each other row a code of its own."""
    return pd.factorize(np.where(linked, codes, -1 - np.arange(len(codes))))[0]


def first_of_group(codes: Positions) -> Positions:
    """Return, for each row, the position of the first row that has its code."""
    _, first, place = np.unique(codes, return_index=True, return_inverse=True)
    return first[place]


def codes_of(values: pd.Series) -> Positions:
    """Return a code from 1 for each of a column's values, and 0 for a missing one."""
    try:
        return values.array.factorize()[0] + 1
    except (TypeError, NotImplementedError):  # Cells such as lists.
        return pd.factorize(hashes_of(values))[0] + 1


def row_digests(frame: pd.DataFrame, names: Sequence[Name]) -> NDArray[np.uint32]:
    """Return four bytes for each parsed row, which are the same however it was saved.

    Policies store these, so a change here is a change of their format.
    """
    digests = np.zeros(len(frame), dtype=np.uint64)
    for name in names:
        digests = pd.util.hash_array(digests + _hashed(frame[name]))
    return (digests >> np.uint64(32)).astype(np.uint32)


def in_order_of_values(frame: pd.DataFrame, names: Collection[Name]) -> tuple[Name, ...]:
    """Return the columns in an order that depends on neither their names nor the table's."""
    return tuple(sorted(names, key=lambda name: sha256(_hashed(frame[name]).tobytes()).digest()))


def group_digests(groups: Any) -> NDArray[np.uint32]:
    """Return four bytes for each row's group, which are the same for 7 and for "7"."""
    return row_digests(pd.DataFrame({0: pd.Series(groups).astype(TEXT).array}), [0])


def _hashed(values: pd.Series) -> NDArray[np.uint64]:
    kind = kind_of(values)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biu":
        return pd.util.hash_array(values.to_numpy(np.float64))
    if kind in ("number", "boolean"):
        # Fractions are rounded to float32, as saving or reading them can change their last bits.
        exact = np.nan_to_num(numbers(values), nan=-LARGEST, posinf=LARGEST, neginf=-LARGEST)
        is_whole = np.trunc(exact) == exact
        rounded = np.where(is_whole, exact, exact.clip(-LARGEST, LARGEST).astype(np.float32))
        return pd.util.hash_array(rounded + 0.0)
    if kind == "date":
        return hashes_of(in_utc(values).dt.as_unit("s"))
    codes, found = values.astype(TEXT).array.factorize()
    keys = [text_key(text) for text in found.tolist()]
    plain = ["" if key in NA_WORDS else str(TRUTH.get(key, key)) for key in keys]
    return pd.util.hash_array(np.array([*plain, ""], dtype=object))[codes]


def _copies(codes: Positions, chances: Floats, outcomes: Codes) -> Positions | None:
    """Return the codes of copies. ``chances`` are that another row equals each row by chance."""
    sizes = np.bincount(codes)[codes]
    few = _are_few(sizes)
    if codes.max() >= 2 * MIN_ROWS and (repeated := few & (sizes > 1)).any():
        by_chance = (len(codes) - 1) * chances[few].sum() / (sizes[few] - 1).sum()
        differing, expected = _disagreement(codes, sizes, outcomes, repeated)
        agree = expected >= MIN_ROWS / 2 and differing <= (1 - COPIES_AGREE) * expected
        if agree and by_chance <= 1 - COPIES_BEYOND_CHANCE:
            return grouping_only(codes, few)
    # If a table was stacked on itself, each distinct row's count is a multiple of one number.
    cells = pd.factorize(codes * (int(outcomes.max()) + 1) + outcomes)[0]
    counts = np.bincount(cells)
    if len(counts) < 2 * MIN_ROWS or np.ptp(counts) == 0 or (times := np.gcd.reduce(counts)) < 2:
        return None
    return np.argsort(np.argsort(cells, kind="stable")) // times


def _entity_agreement(codes: Positions, sizes: Positions, outcomes: Codes) -> float:
    """Return how closely a column's values fix the outcome if they mark entities, and else 0."""
    few = _are_few(sizes) & (codes > 0)
    if few.sum() < MAX_ROWS * np.count_nonzero(codes):
        return 0.0
    agreements = []
    for outcome, rows in enumerate(np.bincount(outcomes)):
        if rows < MIN_ROWS:
            continue
        repeated = few & (sizes > 1) & (outcomes == outcome)
        if repeated.sum() < max(2 * MIN_ROWS, rows / 5):
            return 0.0
        differing, expected = _disagreement(codes, sizes, outcomes, repeated)
        if differing >= (1 - ENTITIES_AGREE) * expected:
            return 0.0
        agreements.append(1 - differing / expected)
    return min(agreements, default=0.0)


def _predicts(values: pd.Series, codes: Positions, outcomes: Codes) -> bool:
    """Say whether neighbouring values share outcomes too, as a measurement's do and no id's."""
    if kind_of(values) not in ("number", "date", "duration"):
        return False
    firsts = np.unique(first_of_group(codes))
    in_order = outcomes[firsts[values.iloc[firsts].array.argsort()]]
    by_chance = 1 - np.square(np.bincount(in_order) / len(in_order)).sum()
    return bool((in_order[1:] != in_order[:-1]).mean() <= (1 - COPIES_AGREE) * by_chance)


def _disagreement(
    codes: Positions, sizes: Positions, outcomes: Codes, rows: Flags
) -> tuple[float, float]:
    """Count how often another row of the same code has another outcome, and how often any would."""
    cells = pd.factorize(codes * (int(outcomes.max()) + 1) + outcomes)[0]
    alike, shares = np.bincount(cells)[cells[rows]], np.bincount(outcomes) / len(outcomes)
    differing = (sizes[rows] - alike) / (sizes[rows] - 1)
    return float(differing.sum()), float((1 - shares[outcomes[rows]]).sum())


def _are_few(sizes: Positions) -> Flags:
    return sizes <= max(LARGEST_SHARE * len(sizes), LARGEST_IN_A_SMALL_TABLE)
