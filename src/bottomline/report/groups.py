"""The groups of a protected column: their shares and impact ratios, and which columns tell them."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.column_schema import kind_of
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import TEXT, Flags, Floats, Name, Positions, as_names, column, finite
from bottomline.data.labels import index_of
from bottomline.data.protected import Protected, check_bands
from bottomline.data.spelling import unify_spellings
from bottomline.errors import InputError, hint
from bottomline.ledger.intervals import CONFIDENCE, Clusters
from bottomline.policy.problem import DecisionProblem
from bottomline.report.bins import EMPTY, Bins
from bottomline.report.summary import Figures, interval_of

# No other group is compared with a smaller one, whose own ratio counts only if it is clearly low.
MIN_ROWS = 30
# With no more values than this, most of them in large groups, numbers are codes of groups.
MAX_CODES = 40
Z = float(stats.norm.ppf((1 + CONFIDENCE) / 2))
# A Cramér's V from this on is usually called a small association, and a lower one negligible.
MIN_ASSOCIATION, MAX_PROXIES, DECILES = 0.1, 5, 10

# A ``value`` with its 95% ``interval``, or None if there are no rows to measure it on.
Estimate = Figures | None


def favorable_actions(given: Any, problem: DecisionProblem) -> Flags:
    """Mark the actions that a person would want.

    By default, a person wants not to be flagged, and in an experiment wants an offer.
    """
    actions = problem.actions
    if given is None:
        return (np.arange(len(actions)) > 0) == bool(problem.assignment)
    marks = np.zeros(len(actions), dtype=bool)
    for name in as_names(given):
        if (code := index_of(name, actions)) is None:
            raise InputError(
                f"`favorable` names {name!r}, which is no action. {hint(name, actions)}"
            )
        marks[code] = True
    if marks.all() or not marks.any():
        raise InputError("`favorable` must name some of the actions, and not all of them.")
    return marks


def groups_of(
    frame: pd.DataFrame, protected: Protected, favoured: Sequence[Flags] = ()
) -> dict[Name, Bins]:
    """Divide the rows by each protected column, given the rows that some decisions favour."""
    check_bands(frame, protected)
    columns = {name: column(frame, name, "`protected`") for name in protected}
    return {
        name: Bins.of_bands(values, protected[name])
        if protected[name]
        else _found(values, favoured)
        for name, values in columns.items()
    }


def _found(values: pd.Series, favoured: Sequence[Flags]) -> Bins:
    """Make a group of each value that has enough rows.

    Of a measure such as an age, a single value is a group only if it clearly fares unlike its band.
    """
    is_number = kind_of(values) == "number"
    codes = codes_of(values if is_number else unify_spellings(values.astype(TEXT)))
    sizes = np.bincount(codes)[codes]
    apart = (sizes >= MIN_ROWS) & (codes > 0)
    if is_number and (codes.max() > MAX_CODES or 2 * apart.sum() < np.count_nonzero(codes)):
        bands, chances = Bins.of_values(values).codes, np.ones(len(values))
        for marks in favoured:
            usual = (np.bincount(bands, marks) / np.bincount(bands).clip(1))[bands]
            own = stats.binom(sizes[apart], usual[apart])
            count = np.bincount(codes, marks)[codes[apart]]
            chances[apart] = np.min([chances[apart], own.cdf(count), own.sf(count - 1)], axis=0)
        apart &= 2 * chances * len(np.unique(codes[apart])) < 1 - CONFIDENCE
    return Bins.of_values(values, apart)


def impact_ratios(favoured: Flags, groups: Bins, clusters: Clusters) -> list[Estimate]:
    """Return each group's share of favourable decisions, as a ratio to the highest such share.

    A ratio ``counts`` if its group is known, and is large or else is clearly below the highest.
    """
    places = range(len(groups.names))
    shares = [share(favoured, groups.codes == place, clusters) for place in places]
    large = large_groups(groups, clusters)
    best = max(
        (one for one in compress(shares, large) if one), key=itemgetter("value"), default=None
    )
    if not best or not best["value"]:
        return [None] * len(shares)
    ratios = [
        one and ({"value": 1.0, "interval": None} if one is best else _ratio(one, best))
        for one in shares
    ]
    counts = [
        bool(one and (large[place] or (groups.names[place] != EMPTY and one["interval"][1] < 1)))
        for place, one in enumerate(ratios)
    ]
    return [
        one and one | {"counts": own and sum(counts) > 1}
        for one, own in zip(ratios, counts, strict=True)
    ]


def large_groups(groups: Bins, clusters: Clusters) -> list[bool]:
    """Mark the groups that are known, and large enough for the others to be compared with."""
    sizes = np.bincount(groups.codes[clusters.weights > 0], minlength=len(groups.names))
    pairs = zip(sizes, groups.names, strict=False)
    return [bool(size >= MIN_ROWS and name != EMPTY) for size, name in pairs]


def share(marks: Any, rows: Flags, clusters: Clusters) -> Estimate:
    """Return the share of some rows that are marked, with Wilson's interval.

    Uneven weights, groups of rows and periods of time all make the rows count as fewer.
    """
    if not (found := mean(marks * clusters.weights, rows, clusters)):
        return None
    weights, value = clusters.weights[rows], min(found["value"], 1.0)
    size = weights.sum() ** 2 / (weights @ weights)
    is_clustered = clusters.groups is not None or clusters.periods is not None
    if is_clustered and found["interval"] and (width := np.ptp(found["interval"])) > 1e-9:
        size = min(size, value * (1 - value) * (2 * Z / width) ** 2)
    centre = (value * size + Z**2 / 2) / (size + Z**2)
    half = Z * math.sqrt(value * (1 - value) * size + Z**2 / 4) / (size + Z**2)
    return {"value": value, "interval": [max(centre - half, 0.0), min(centre + half, 1.0)]}


def mean(weighted: Floats, rows: Flags, clusters: Clusters) -> Estimate:
    """Return the mean of some rows' values, which are given times their weights."""
    own = clusters.take(at := np.flatnonzero(rows))
    if not (total := own.weights.sum()) or (value := finite(weighted[at].sum() / total)) is None:
        return None
    bounds = np.array(own.interval(weighted[at])[1:]) / total
    return {"value": value, "interval": interval_of(*bounds)}


def _ratio(ours: Figures, theirs: Figures) -> Figures:
    """Divide two independent shares, and recover an interval from theirs on the log scale."""
    (low, high), (their_low, their_high) = ours["interval"], theirs["interval"]
    value, other = ours["value"], theirs["value"]
    if not value:
        return {"value": 0.0, "interval": [0.0, high / their_low]}
    below = math.hypot(math.log(value / low), math.log(their_high / other))
    above = math.hypot(math.log(high / value), math.log(other / their_low))
    ratio = value / other
    return {"value": ratio, "interval": [ratio * math.exp(-below), ratio * math.exp(above)]}


def proxies_of(groups: Bins, frame: pd.DataFrame, weights: Floats) -> list[Figures]:
    """Return the columns that are associated with the groups, the strongest first."""
    found = {name: association(_levels(one), groups.codes, weights) for name, one in frame.items()}
    ranked = sorted(found, key=lambda name: -found[name])[:MAX_PROXIES]
    return [
        {"column": name, "association": found[name]}
        for name in ranked
        if found[name] >= MIN_ASSOCIATION
    ]


def association(first: Positions, second: Positions, weights: Floats) -> float:
    """Return Cramér's V with Bergsma's correction, without which many levels would look related."""
    counted = weights > 0
    rows, columns = (np.unique(one[counted], return_inverse=True)[1] for one in (first, second))
    shares = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(shares, (rows, columns), weights[counted] / weights.sum())
    size, freedom = weights.sum() ** 2 / (weights @ weights), np.array(shares.shape) - 1
    if size <= 1 or (most := (freedom - freedom**2 / (size - 1)).min()) < 0.5:
        return 0.0
    independent = np.outer(shares.sum(axis=1), shares.sum(axis=0))
    squared = ((shares - independent) ** 2 / independent).sum() - freedom.prod() / (size - 1)
    return float(np.sqrt(np.clip(squared / most, 0, 1)))


def _levels(values: pd.Series) -> Positions:
    """Return every category's own code, as a postcode has many, and a number's tenth."""
    if values.dtype.kind not in "iufMm" or values.nunique() <= DECILES:
        return codes_of(values)
    return np.ceil(DECILES * values.rank(pct=True).to_numpy(float, na_value=0)).astype(np.intp)
