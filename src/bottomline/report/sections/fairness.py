"""How a policy treats each protected group, beside the current rule. It judges nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup

from bottomline.data.frames import Codes, Flags
from bottomline.data.protected import read_protected
from bottomline.decisions.predictions.numeric import distribution_of
from bottomline.errors import listing
from bottomline.policy.explain.reference_rows import columns_explained
from bottomline.policy.policy import reader_of
from bottomline.report.bins import Bins
from bottomline.report.blocks import (
    Block,
    Column,
    heading,
    note,
    nth,
    paragraph,
    stacked,
    table,
    unbroken,
)
from bottomline.report.evaluation import Evaluation
from bottomline.report.groups import (
    Estimate,
    favorable_actions,
    groups_of,
    impact_ratios,
    large_groups,
    mean,
    proxies_of,
    share,
)
from bottomline.report.numbers import (
    NOT_APPLICABLE,
    capitalized,
    number,
    percent,
    ratio,
    rows,
    span,
)
from bottomline.report.section import Section
from bottomline.report.summary import Figures
from bottomline.report.view import SummaryView

SIDES = {"policy": "This policy", "today": "The current rule"}
RATES_OF_FLAGS = ["false_positive_rate", "false_negative_rate"]


def _figures(evaluation: Evaluation) -> Figures | None:
    """Return each group's figures, each column's proxies, and the lowest impact ratio."""
    if not (protected := read_protected(evaluation.options.protected)):
        return None
    problem, favorable = evaluation.problem, evaluation.options.favorable
    wanted, frame = favorable_actions(favorable, problem), evaluation.ledger.prediction.frame
    read = columns_explained(evaluation.policy.predictor.features, problem, frame)
    sides = {"policy": evaluation.actions, "today": evaluation.current}
    favoured = {
        side: wanted[actions.astype(np.intp)]
        for side, actions in sides.items()
        if actions is not None and len(wanted)
    }
    columns = []
    for name, groups in groups_of(evaluation.named, protected, [*favoured.values()]).items():
        others = frame[[one for one in read if one != name]]
        found = {
            "column": str(name),
            "is_read": name in [*reader_of(evaluation.policy).columns(), *read],
            "groups": _groups(evaluation, groups, favoured),
            "proxies": proxies_of(groups, others, evaluation.dataset.weights),
        }
        columns.append(found | {"is_measured": _lowest([found], "policy") is not None})
    return {
        "favorable": [name for name, one in zip(problem.actions, wanted, strict=True) if one],
        "is_assumed": favorable is None and not problem.assignment,
        "lowest": _lowest(columns, "policy"),
        "lowest_today": _lowest(columns, "today"),
        "columns": columns,
    }


def _groups(evaluation: Evaluation, groups: Bins, favoured: Mapping[str, Flags]) -> list[Figures]:
    clusters = evaluation.ledger.clusters
    sides = {"policy": evaluation.actions, "today": evaluation.current}
    ratios = {side: impact_ratios(marks, groups, clusters) for side, marks in favoured.items()}
    large, found = large_groups(groups, clusters), []
    for place, name in enumerate(groups.names):
        if not clusters.weights[own := groups.codes == place].any():
            continue
        group = {"name": name, "rows": evaluation.count(own)}
        group |= {"is_large": large[place], **_calibration(evaluation, own)}
        group["gain_per_row"] = mean(evaluation.gains, own, clusters)
        for side, actions in sides.items():
            impact = {"impact_ratio": ratios[side][place] if side in ratios else None}
            group[side] = None if actions is None else _decided(evaluation, actions, own) | impact
        found.append(group)
    return found


def _decided(evaluation: Evaluation, actions: Codes, rows: Flags) -> Figures:
    """Return what some decisions do to a group. A figure that does not apply is None."""
    problem, dataset, clusters = evaluation.problem, evaluation.dataset, evaluation.ledger.clusters
    codes, flagged = range(len(problem.actions)), actions != 0
    figures: Figures = dict.fromkeys([*RATES_OF_FLAGS, "error_rate"])
    if evaluation.binary:
        figures["false_positive_rate"] = share(flagged, rows & ~dataset.positive, clusters)
        figures["false_negative_rate"] = share(~flagged, rows & dataset.positive, clusters)
    if problem.space.predicts_labels and evaluation.labels:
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
    prediction = evaluation.as_observed
    if dataset.is_numeric:
        predicted = distribution_of(prediction.take(np.flatnonzero(rows))).mean
        observed = mean(dataset.summed(lambda one: one.outcomes * one.weights), rows, clusters)
    else:
        predicted = 1 - prediction.probability[rows, 0]
        observed = share(dataset.outcomes != 0, rows, clusters)
        if dataset.observed:
            marked = dataset.summed(lambda one: (one.outcomes != 0) * one.weights)
            observed = mean(marked, rows, clusters)
    weights = dataset.weights[rows]
    return {"predicted": float(np.average(predicted, weights=weights)), "observed": observed}


def _lowest(columns: Sequence[Figures], side: str) -> Figures | None:
    ratios = [
        {"column": one["column"], "group": group["name"], **group[side]["impact_ratio"]}
        for one in columns
        for group in one["groups"]
        if group[side] and (group[side]["impact_ratio"] or {}).get("counts")
    ]
    return min(ratios, key=lambda one: one["value"], default=None)


def impact_ratio(summary: Mapping[str, Any]) -> float | None:
    """Return the lowest impact ratio on the test rows, unless one is missing or is a guess."""
    found = summary["test"].get("fairness")
    if not found or found["is_assumed"] or not all(one["is_measured"] for one in found["columns"]):
        return None
    return float(found["lowest"]["value"])


def refusal(lowest: float | None, least: float | None) -> list[str]:
    """Say why a policy's lowest impact ratio is not enough, if it is not."""
    if least is None or (lowest is not None and lowest >= least):
        return []
    if lowest is None:
        return [
            f"It has no impact ratio to compare with the minimum of {least:g}. That takes "
            "`data.protected`, `fairness.favorable`, and enough test rows of each column's groups."
        ]
    return [f"Its lowest impact ratio is {ratio(lowest)}, which is below the minimum of {least:g}."]


def sentences(summary: SummaryView) -> Iterator[str]:
    """Say which group fares worst, and whether the policy reads a protected column."""
    if not (found := summary.test.get("fairness")):
        return
    unmeasured = [one["column"] for one in found["columns"] if not one["is_measured"]]
    if unmeasured and found["favorable"]:
        yield (
            f"There is no impact ratio for {listing(unmeasured)}. It takes two groups that are "
            f"large enough, and some rows that are {_favoured(summary)}."
        )
    if lowest := found["lowest"]:
        bounds = span(lowest["interval"], "{:.2f}".format)
        assumed = ", which is assumed to be what people want. If it is not, set `favorable`"
        yield (
            "The lowest impact ratio is "
            f"{ratio(lowest['value'])}{bounds and f' (95% interval {bounds})'}, where "
            f"{lowest['column']} is {lowest['group']}. It compares the shares of rows that are "
            f"{_favoured(summary)}{assumed * found['is_assumed']}."
        )
    if lowest and (today := found["lowest_today"]):
        yield f"Under the current rule, the lowest is {ratio(today['value'])}."
    if read := [one["column"] for one in found["columns"] if one["is_read"]]:
        yield f"The policy decides by {listing(read)}, although that is named as protected."


def _favoured(summary: SummaryView) -> str:
    """Say what happens to the rows that get a favourable action."""
    actions = summary.test["fairness"]["favorable"]
    words = " or ".join(summary.action(one).done for one in actions)
    if summary.only_flags:
        words += f" as {summary.positive}"
    return words


def render(summary: SummaryView, *, in_full: bool = True) -> Iterator[Block]:
    """Yield each protected column's tables. The model card has no room for them ``in_full``."""
    columns = summary.test["fairness"]["columns"]
    is_blind = not any(one["is_read"] for one in columns)
    yield paragraph(
        *sentences(summary), is_blind and "No model and no rule reads a protected column."
    )
    for one in columns:
        name, groups = one["column"], one["groups"]
        yield heading(f"By {name}")
        yield from (_decisions_table(summary, groups, side) for side in SIDES if groups[0][side])
        if in_full:
            yield _calibration_table(summary, groups)
        proxies = ", ".join(f"{own['column']} ({own['association']:.2f})" for own in one["proxies"])
        if proxies:
            yield f"These columns act as proxies for {name}: {proxies}."
        else:
            yield f"No column that the policy reads is a proxy for {name} on its own."
    yield note(*_terms(summary, [group for one in columns for group in one["groups"]]))


def _decisions_table(summary: SummaryView, groups: list[Figures], side: str) -> Markup:
    shares, rates = _with_interval(percent), _error_rates(groups)
    return table(
        [group | group[side] for group in groups],
        Column(SIDES[side], _name),
        *(
            Column(capitalized(summary.action(action).name), nth("action_shares", place), shares)
            for place, action in enumerate(summary.policy["actions"])
        ),
        Column("Mean decision", "mean_decision", _with_interval(number)),
        Column("Impact ratio", "impact_ratio", _with_interval(ratio, "{:.2f}".format)),
        *(Column(capitalized(key.replace("_", " ")), key, shares) for key in rates),
        Column("Payoff per row", "payoff_per_row", _with_interval(summary.money)),
    )


def _error_rates(groups: list[Figures]) -> list[str]:
    """Return the keys of the rates to show. Those of flags say all that the error rate does."""
    are_known = any(group["policy"][key] for group in groups for key in RATES_OF_FLAGS)
    return RATES_OF_FLAGS if are_known else ["error_rate"]


def _calibration_table(summary: SummaryView, groups: list[Figures]) -> Markup:
    write: Callable[[float], str] = percent
    match summary.policy["outcomes"]:
        case [_, label]:
            of = f"rate of {summary.outcome(label)}"
        case [first, *_]:
            of = f"rate of anything but {summary.outcome(first)}"
        case _:
            of, write = "mean outcome", number
    over = summary.is_priced and summary.baseline()
    return table(
        groups,
        Column("Calibration and gain", _name),
        Column(f"Predicted {of}", "predicted", write),
        Column("Observed", "observed", _with_interval(write)),
        Column(f"Gain per row over {over}", "gain_per_row", _with_interval(summary.money)),
    )


def _name(group: Figures) -> Markup:
    return stacked(group["name"] + " *" * (not group["is_large"]), unbroken(rows(group["rows"])))


def _with_interval(write: Callable[[Any], str], bound: Any = None) -> Callable[[Estimate], str]:
    def cell(one: Estimate) -> str:
        if not one:
            return NOT_APPLICABLE
        return stacked(write(one["value"]), span(one["interval"], bound or write))

    return cell


def _terms(summary: SummaryView, groups: list[Figures]) -> Iterator[str]:
    yield "The small figures are 95% intervals."
    if summary.test["fairness"]["favorable"]:
        yield (
            f"A group's impact ratio is its share of rows that are {_favoured(summary)}, divided "
            "by the highest share of any group."
        )
    if _error_rates(groups) == RATES_OF_FLAGS:
        yield (
            f"The false positive rate is the share of the rows without {summary.positive} that are "
            f"flagged, and the false negative rate is the share of those with {summary.positive} "
            "that are not."
        )
        if not summary.only_flags:
            passed = summary.action(summary.policy["actions"][0]).done
            yield f"A row is flagged unless it is {passed}."
    if not all(group["is_large"] for group in groups):
        yield (
            "A group marked * is unknown or very small. The others are not compared with it, and a "
            "small one's ratio counts only if it is clearly below 1."
        )
    yield (
        "A proxy's figure is Cramér's V, from 0 for no association to 1 for a column that gives "
        "the group away. Several columns together can tell more than any one."
    )


SECTION = Section("fairness", _figures, render)
