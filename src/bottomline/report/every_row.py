"""Replacing the money figures of a sample of the test rows by exact sums over all of them."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats, Name, finite
from bottomline.data.maturity import mature_until
from bottomline.ledger.estimators import TabulatedPayoffs
from bottomline.ledger.intervals import PERIODS, Clusters
from bottomline.ledger.ledger import Ledger
from bottomline.objectives.constraints import ROUNDING
from bottomline.objectives.thresholds import SAME_MONEY
from bottomline.partitions.sources import Labelled
from bottomline.partitions.table import Partitions, stacked
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, has_own_code, lenient
from bottomline.report.bins import Bins
from bottomline.report.evaluation import Evaluation
from bottomline.report.no_model import NoModel
from bottomline.report.part_totals import LOTS, POLICY, TABLES, ChunkEvaluator, Totals
from bottomline.report.sections import breakdown, decisions, headline, quantities
from bottomline.report.sections.constraints import STANDARD_ERRORS
from bottomline.report.summarize import Summarized
from bottomline.report.summary import Figures

# Features of other rows are computed for this many rows at once, as each time reads a history.
ROWS_AT_ONCE = 400_000
WHOLE_FOR_A_BUDGET = (
    "A budget is shared out among all the test rows at once. Test on fewer, or cap the share of "
    "the rows in `limits` instead."
)


class Sample(NamedTuple):
    """What ``evaluate`` takes as X, if those ``rows`` were drawn from a ``table``."""

    rows: pd.DataFrame
    table: Labelled


def over_every_row(found: Summarized, table: Labelled) -> Summarized:
    """Return a sample's summary with the table's exact sums, and a ledger of those sums."""
    test, sample = found.summary["test"], found.evaluation
    facts = {"rows": test["rows"], "not_summed": _why_not_summed(found), "summed": []}
    if facts["not_summed"]:
        return found._replace(summary=found.summary | {"test": test | {"sample": facts}})
    evaluator = _evaluator(found, table)
    names = [POLICY, *(k for k in test["baselines"] if k != "no_model" or evaluator.has_no_model)]
    totals = _totals(evaluator, table)
    best = _best_constants(
        sample.ledger, dict(zip(names, totals.cells.sum(axis=0)[1:], strict=False))
    )
    if best != evaluator.settled:  # The sample had taken another of two near ones for the best.
        totals = _totals(evaluator := replace(evaluator, settled=best), table)
    test = test | _money(sample, _cell_ledger(sample, evaluator, totals, names), totals, test)
    test |= (tables := _tables(sample, evaluator, totals, test))
    test["sample"] = facts | {"summed": ["baselines", *tables]}
    if table.weight is None:
        test["population"] = None
    ledger = totals.ledger.reset_index().astype({"rows": np.int64})
    return found._replace(summary=found.summary | {"test": test}, ledger=ledger)


def _why_not_summed(found: Summarized) -> str | None:
    test, evaluation = found.summary["test"], found.evaluation
    baseline = getattr(evaluation.options.baseline, "policy_", evaluation.options.baseline)
    reasons = {
        "no_payoffs": not evaluation.problem.payoffs,
        "estimated": evaluation.problem.assignment or evaluation.ledger.evidence,
        "no_claim": test["repeats"] or test["checks"]["leaks"],
        "baseline": isinstance(baseline, Policy) and baseline.predictor.features.derived,
    }
    return next((name for name, applies in reasons.items() if applies), None)


def _evaluator(found: Summarized, table: Labelled) -> ChunkEvaluator:
    sample = found.evaluation
    ledger, dataset, options = sample.ledger, sample.dataset, sample.options
    roles, history = dataset.roles, sample.policy.predictor.features.history
    bins: dict[Name | None, Bins] = {**breakdown.segment_bins(sample)}  # type: ignore[dict-item]
    starts = np.zeros(1)
    if roles.time is not None:
        bins[None] = Bins.of_times(dataset.frame[roles.time])
        firsts = pd.Series(dataset.split_keys.times).groupby(ledger.clusters.periods).min()
        starts = firsts.reindex(range(PERIODS)).bfill().fillna(np.inf).to_numpy()
    baseline = getattr(options.baseline, "policy_", options.baseline)
    group = table.group or roles.group
    if group is None and roles.id in dataset.frame and not dataset.frame[roles.id].is_unique:
        group = roles.id
    own = options._replace(history=None, tables=None, training=None, groups=None, later=None)
    own = own._replace(deployment=replace(options.deployment, part_of=None))
    return ChunkEvaluator(
        lenient(sample.policy),
        own._replace(baseline=lenient(baseline) if isinstance(baseline, Policy) else baseline),
        roles,
        {
            key: getattr(ledger, key)
            for key in ("best_constant", "best_allowed", "allowed_constants")
        },
        {name: one._replace(codes=one.codes[:0]) for name, one in bins.items()},
        starts,
        mature_until(dataset, options.as_of),
        group,
        has_no_model=not (ledger.problem.constraints or (history and history.of_outcomes)),
    )


def _totals(evaluator: ChunkEvaluator, given: Labelled) -> Totals:
    table, columns = given.table, given._replace(table=replace(given.table, parts=(), pilot=None))
    if has_own_code(evaluator.policy):
        table = replace(table, running=table.running._replace(n_jobs=1))

    def of_rows(rows: pd.DataFrame) -> Totals | None:
        X, y, weights, _ = columns.separate(rows)
        return evaluator.totals(*evaluator.read(X, y, weights), rows)

    if not evaluator.policy.predictor.features.derived:
        return reduce(operator.add, filter(None, table.each(of_rows, "Testing")))
    # A policy's history and related tables stay in this process.
    return reduce(operator.add, filter(None, map(of_rows, _batches(table))))


def _batches(table: Partitions) -> Iterator[pd.DataFrame]:
    chunks: list[pd.DataFrame] = []
    for chunk in table.chunks("Testing"):
        chunks.append(chunk)
        if sum(map(len, chunks)) >= ROWS_AT_ONCE:
            chunks, rows = [], stacked(chunks)
            yield rows
    if chunks:
        yield stacked(chunks)


def _best_constants(ledger: PredictionLedger, payoffs: dict[str, float]) -> dict[str, Any]:
    """Choose again among the sample's constants. Any of equals keeps its place."""

    def best(own: Any, others: list[Any]) -> Any:
        totals = {
            one: payoffs[f"always_{ledger.problem.space.name_of(one)}"] for one in [own, *others]
        }
        top = max(totals.values())
        return next(one for one in totals if totals[one] >= top - SAME_MONEY * abs(top))

    return {
        "best_constant": best(ledger.best_constant, ledger.constants),
        "best_allowed": best(ledger.best_allowed, ledger.allowed_constants),
        "allowed_constants": ledger.allowed_constants,
    }


@dataclass(frozen=True)
class _CellPayoffs(TabulatedPayoffs):
    """``spreads`` are those of the policy's gain over each strategy, for a unit of weight."""

    spreads: Floats

    def spread(self, prediction: Any, ours: Codes, theirs: Codes) -> Floats:
        """Return the standard deviation that was predicted for each cell's gain."""
        return self.spreads[:, theirs[0]]


@dataclass(frozen=True)
class _CellLedger(Ledger):
    """A ledger whose rows are the cells of ``Totals``, and whose actions are the strategies."""

    problem: Any
    names: list[str]
    constants: list[Any]
    allowed_constants: list[Any]
    best_constant: Any
    best_allowed: Any

    def of(self, name: str) -> Codes:
        """Return the actions that stand for a strategy."""
        return np.full(len(self.rows), self.names.index(name))

    def always(self, action: Any) -> Codes:
        """Return those that stand for a constant."""
        return self.of(f"always_{self.problem.space.name_of(action)}")


def _cell_ledger(
    sample: Evaluation, evaluator: ChunkEvaluator, totals: Totals, names: list[str]
) -> _CellLedger:
    places = np.flatnonzero(totals.cells[:, 0])
    weights, payoffs, variances = np.split(totals.cells[places], [1, 1 + len(names)], axis=1)
    clusters = Clusters(
        weights[:, 0],
        None if evaluator.group is None else places % LOTS,
        None if evaluator.roles.time is None else places // LOTS,
    )
    parts = _CellPayoffs(payoffs, np.sqrt(variances) / weights), sample.ledger.prediction, clusters
    return _CellLedger(
        *parts,
        np.arange(len(places)),
        sample.problem,
        names,
        sample.ledger.constants,
        **evaluator.settled,
    )


def _money(sample: Evaluation, ledger: _CellLedger, totals: Totals, test: Figures) -> Figures:
    """Return the headline and the baselines, by the code that works them out for rows."""
    names, weight = ledger.names, float(ledger.clusters.weights.sum())
    today = None if sample.current is None else ledger.of("today")
    cells = replace(sample, ledger=cast(Any, ledger), actions=ledger.of(POLICY), current=today)
    exact = headline.gains(cells)
    if "forecast" in names:
        exact["forecast"] = cells.gain_over(ledger.of("forecast"))
    strategies = {name: ledger.of(name) for name in names}
    if "no_model" in names:
        allowed: list[Any] = [ledger.of("no_model"), ledger.always(ledger.best_allowed)]
        strategies["no_model"] = best = max(allowed, key=lambda one: ledger.payoffs(one).sum())
        exact["no_model"] = headline.over_no_model(cells, NoModel(best, allowed, []))
    lines: dict[str, Figures] = {}
    for name, actions in strategies.items():
        lines[name] = {"payoff": finite(ledger.payoffs(actions).sum())}
        lines[name] |= ledger.gain(actions, ledger.always(ledger.best_constant))
        lines[name]["gain_over_yardstick"] = ledger.gain(actions, cells.baseline)["gain"]
        summed = totals.sums.get(("quantity", actions[0]))
        lines[name]["quantity"] = quantities.quantity_figures(summed)
        if sample.binary:
            flagged = totals.sums["flagged"][actions[0]].item()
            lines[name] |= {"flagged": flagged, "flagged_share": flagged / weight}
    exact |= lines.pop(POLICY)
    if "no_model" not in names:  # What the model adds stays the sample's estimate.
        added, free = (
            test["no_model"]["gain"],
            exact["gain_over_yardstick"] - test["no_model"]["gain"],
        )
        lines["no_model"] = {
            key: exact[key] - added for key in ("payoff", "gain", "gain_over_yardstick")
        }
        cost = exact["gain_over_yardstick"] - exact["payoff"]
        savings = {"savings_without_model": free / cost if cost > 0 else None}
        exact["no_model"] = test["no_model"] | {"gain_without_model": free} | savings
    if sample.dataset.split_keys.links is not None:
        _keep_intervals(exact, test)
    return exact | {
        "baselines": {name: one | lines[name] for name, one in test["baselines"].items()},
        "rows": totals.sums["rows"],
        "population": weight,
        "groups": None,
        "period_too_short": ledger.clusters.is_too_short(cells.gains),
        "expected_payoff": finite(totals.sums["expected_payoff"]),
        "largest_rows": decisions.largest_rows(totals.largest, exact["gain_over_yardstick"]),
    }


def _keep_intervals(exact: Figures, sampled: Figures) -> None:
    """Keep the sample's wider intervals, as only its rows were searched for copies."""
    for key in (None, "today", "best_allowed", "no_model", "forecast"):
        ours, theirs = (exact, sampled) if key is None else (exact.get(key), sampled[key])
        if ours and theirs and (bounds := theirs["gain_interval"]):
            ours["gain_interval"] = [one + ours["gain"] - theirs["gain"] for one in bounds]
            ours["gain_standard_error"] = theirs["gain_standard_error"]
            ours["gain_is_clear"] = ours["gain_interval"][0] > 0


def _tables(
    sample: Evaluation, evaluator: ChunkEvaluator, totals: Totals, test: Figures
) -> Figures:
    """Return the tables by action, outcome, segment and period, and the constraints."""
    sums, exact = totals.sums, dict[str, Any]()
    for key in TABLES:
        lines = zip(test[key], sums[key].map(finite).to_dict("records"), strict=True)
        exact[key] = [
            one | {k: v for k, v in own.items() if one[k] is not None} for one, own in lines
        ]
    exact["segments"] = [
        {"column": str(name), "bands": breakdown.bands(sums["bins", name])}
        for name in evaluator.options.segments
    ]
    exact["periods"] = breakdown.bands(sums["bins", None]) if None in evaluator.bins else []
    if sample.binary:
        exact["positives"] = exact["outcomes"][1]["rows"]
    counted = zip(test["checks"]["outcomes"], sums["outcome_rows"].tolist(), strict=False)
    exact["checks"] = test["checks"] | {"outcomes": [one | {"rows": n} for one, n in counted]}
    exact["limits"] = [*map(dict, test["limits"])]
    for place, (line, one) in enumerate(
        zip(exact["limits"], sample.problem.constraints, strict=True)
    ):
        for side in ("value", "explored", "today"):
            if line[side] is not None:
                line[side] = finite(np.divide(*sums[place, side]))
        if line["value"] is not None:
            # The rows that set the shadow price were a sample too, so the sample's error stays.
            is_near = abs(line["value"] - one.bound) <= STANDARD_ERRORS * (
                line["standard_error"] or math.inf
            )
            line["state"] = "within_error" if is_near else "broken"
            if one.excess(*sums[place, "value"]) <= ROUNDING * test["population"]:
                line["state"] = "held"
    return exact
