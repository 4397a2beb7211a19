"""How a policy treats the groups of each protected column, beside how the current rule does."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bottomline.data.columns import kind_of
from bottomline.data.duplicates import codes_of
from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, as_names, column, finite
from bottomline.data.labels import index_of
from bottomline.data.protected import Protected, check_bands
from bottomline.data.spelling import unify_spellings
from bottomline.errors import InputError, hint
from bottomline.evaluation.bins import EMPTY, Bins
from bottomline.evaluation.decisions import Evaluation
from bottomline.evaluation.proxies import proxies_of
from bottomline.evaluation.totals import Figures
from bottomline.policy.intervals import CONFIDENCE, Clusters
from bottomline.policy.policy import reader_of
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.reference_rows import columns_explained
from bottomline.tasks.numeric import distribution_of

# No other group is compared with a smaller one, whose own ratio counts only if it is clearly low.
MIN_ROWS = 30
# With no more values than this, most of them in large groups, numbers are codes of groups.
MAX_CODES = 40
Z = float(stats.norm.ppf((1 + CONFIDENCE) / 2))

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


def fairness_figures(
    evaluation: Evaluation, frame: pd.DataFrame, protected: Protected, favorable: Any
) -> Figures | None:
    """Return each group's figures, each column's proxies, and the lowest impact ratio."""
    if not protected:
        return None
    problem, rows = evaluation.problem, evaluation.ledger.prediction.frame
    wanted = favorable_actions(favorable, problem)
    read = columns_explained(evaluation.policy.predictor.features, problem, rows)
    sides = [one for one in (evaluation.actions, evaluation.current) if one is not None]
    favoured = [wanted[one.astype(np.intp)] for one in sides if len(wanted)]
    columns: list[Figures] = [
        {"column": str(name), "is_read": name in [*reader_of(evaluation.policy).columns(), *read]}
        | {"groups": _groups(evaluation, groups, wanted)}
        | {
            "proxies": proxies_of(
                groups, rows[[n for n in read if n != name]], evaluation.dataset.weights
            )
        }
        for name, groups in groups_of(frame, protected, favoured).items()
    ]
    for one in columns:
        one["is_measured"] = _lowest([one], "policy") is not None
    return {
        "favorable": [name for name, one in zip(problem.actions, wanted, strict=True) if one],
        "is_assumed": favorable is None and not problem.assignment,
        "lowest": _lowest(columns, "policy"),
        "lowest_today": _lowest(columns, "today"),
        "columns": columns,
    }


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
    return {"value": value, "interval": bounds.tolist() if np.isfinite(bounds).all() else None}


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


def _groups(evaluation: Evaluation, groups: Bins, wanted: Flags) -> list[Figures]:
    clusters, members = evaluation.ledger.clusters, range(len(groups.names))
    sides = {"policy": evaluation.actions, "today": evaluation.current}
    ratios = {
        side: impact_ratios(wanted[actions.astype(np.intp)], groups, clusters)
        for side, actions in sides.items()
        if actions is not None and len(wanted)
    }
    large, found = large_groups(groups, clusters), []
    for place, rows in ((place, groups.codes == place) for place in members):
        if not clusters.weights[rows].any():
            continue
        group = {"name": groups.names[place], "rows": evaluation.count(rows)}
        group |= {"is_large": large[place], **_calibration(evaluation, rows)}
        group["gain_per_row"] = mean(evaluation.gains, rows, clusters)
        for side, actions in sides.items():
            ratio = {"impact_ratio": ratios[side][place] if side in ratios else None}
            group[side] = None if actions is None else _decided(evaluation, actions, rows) | ratio
        found.append(group)
    return found


def _decided(evaluation: Evaluation, actions: Codes, rows: Flags) -> Figures:
    """Return what some decisions do to a group. A figure that does not apply is None."""
    problem, dataset, clusters = evaluation.problem, evaluation.dataset, evaluation.ledger.clusters
    codes, flagged = range(len(problem.actions)), actions != 0
    figures: Figures = dict.fromkeys(["false_positive_rate", "false_negative_rate", "error_rate"])
    if evaluation.binary:
        figures["false_positive_rate"] = share(flagged, rows & ~dataset.positive, clusters)
        figures["false_negative_rate"] = share(~flagged, rows & dataset.positive, clusters)
    if problem.predicts_labels:
        figures["error_rate"] = share(actions != dataset.outcomes, rows, clusters)
    return figures | {
        "action_shares": [share(actions == code, rows, clusters) for code in codes],
        "mean_decision": None if codes else mean(actions * dataset.weights, rows, clusters),
        "payoff_per_row": mean(evaluation.ledger.payoffs(actions), rows, clusters),
    }


def _calibration(evaluation: Evaluation, rows: Flags) -> Figures:
    """Return a group's mean prediction, and the mean outcome that it should be near.

    Of more than two labels, they are the shares of all but the first.
    """
    dataset, clusters = evaluation.dataset, evaluation.ledger.clusters
    prediction = evaluation.ledger.prediction.under(dataset.treatment and dataset.treatment.actions)
    if dataset.is_numeric:
        predicted = distribution_of(prediction.take(np.flatnonzero(rows))).mean
        observed = mean(dataset.outcomes * dataset.weights, rows, clusters)
    else:
        predicted = 1 - prediction.probability[rows, 0]
        observed = share(dataset.outcomes != 0, rows, clusters)
    return {
        "predicted": float(np.average(predicted, weights=dataset.weights[rows])),
        "observed": observed,
    }


def _lowest(columns: Sequence[Figures], side: str) -> Figures | None:
    ratios = [
        {"column": one["column"], "group": group["name"], **group[side]["impact_ratio"]}
        for one in columns
        for group in one["groups"]
        if group[side] and (group[side]["impact_ratio"] or {}).get("counts")
    ]
    return min(ratios, key=lambda one: one["value"], default=None)
