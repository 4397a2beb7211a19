"""Deciding each period by the policy that was live, and adding up what that earned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from bottomline.backtesting.cycle import Cycle, Turn
from bottomline.backtesting.joined import JoinedPayoffs
from bottomline.backtesting.turns import live_places
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Floats, Positions, finite
from bottomline.decisions.predictions.base import Prediction
from bottomline.deploy.candidates import for_test_rows, within_filter
from bottomline.errors import InputError
from bottomline.ledger.estimators import FormulaPayoffs
from bottomline.ledger.intervals import Clusters
from bottomline.ledger.ledger import Ledger, PairedDifference
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, decided_ledger, decider_of, reader_of
from bottomline.report.deployment import Deployment
from bottomline.report.evaluation import Evaluation, decided_lines
from bottomline.report.no_model import NoModel, without_model
from bottomline.report.overlap import Overlap, for_interval
from bottomline.report.summarize import all_figures, current_actions
from bottomline.report.summary import Figures, interval_of

# Retraining in every period is compared with doing so once in each of these numbers of periods.
LESS_OFTEN = (2, 3, 6, 12)
# The sections of a report that read the decisions and the money, and no one policy's predictions.
SECTIONS = ("checks", "baselines", "actions", "outcomes", "results", "largest_rows", "limits")
UNSEEN = ["rows", "observed_payoff", "estimated_payoff", "payoff_interval", "horizon", "hiding"]
UNSEEN += ["unmeasured"]
# What a period has once any of its rows is old enough.
MONEY = ["payoff", "payoff_baseline", "payoff_no_model", "gain", "gain_interval"]
MONEY += ["expected_payoff", "over_expected", "over_expected_interval"]


class Decided(NamedTuple):
    """A period's rows, as one policy predicted and decided them."""

    policy: Policy
    prediction: Prediction
    actions: Codes


@dataclass(frozen=True)
class JoinedEvaluation(Evaluation):
    """The periods together. ``policy`` is the first, and ``base_rates`` has each row's latest."""

    base_rates: Floats | None = None

    @cached_property
    def no_model(self) -> NoModel:
        """The no-model baseline, which may keep its base rates as recent as the policies'."""
        decided = self.policy, self.ledger, self.actions, self.deployment
        return without_model(*decided, self.base_rates)

    @cached_property
    def by_forecast(self) -> None:
        """Only the first policy's forecasts are at hand, and they would be too easy to beat."""


class Replay:
    """The rows from the start on, with their decisions under each schedule of retraining.

    All are decided. Only the ``counted`` ones, which are old enough to have outcomes, earn money.
    """

    def __init__(self, cycle: Cycle, turns: list[Turn]) -> None:
        self._cycle, self._turns = cycle, turns
        timeline, terms, columns = cycle.timeline, cycle.terms, cycle.setup.columns
        self._history = columns.separate(cycle.table)
        self.rows = np.flatnonzero(timeline.steps >= 0)
        dates = np.unique(timeline.steps[self.rows])
        if terms.filter:
            X = self._history[0].iloc[self.rows]
            self.rows = self.rows[within_filter(turns[0].candidate, X, terms.filter)[0]]
        self.periods = dates.searchsorted(timeline.steps[self.rows])
        self.counted = np.flatnonzero(timeline.is_mature[self.rows])
        if not len(self.counted):
            raise InputError("Every row from `start` on is younger than `gap`. Start earlier.")
        self.live = live_places(turns)
        # The candidate that decides each period, by the ending of the ledger's column.
        self.schedules = {"": self.live}
        for every in (one for one in LESS_OFTEN if one < len(turns)):
            self.schedules[f"every_{every}"] = live_places(turns, every)
        if len(turns) > 1:
            self.schedules["never"] = [0] * len(turns)
        if self.live != (unchecked := [*range(len(turns))]):
            self.schedules["unchecked"] = unchecked
        self._first, dataset = self._read(0, np.ones(len(self.rows), dtype=bool))
        roles = for_interval(self._first, self._first.metadata.roles, dataset.frame)
        self._dataset = dataset.with_roles(roles)
        self._deployment = terms.options.deployment.checked(self._first, self._dataset)
        self._decided = dict(self._decide())

    @cached_property
    def evaluation(self) -> JoinedEvaluation:
        """The counted rows' money. What was seen only in part is estimated period by period."""
        first, dataset, options = (
            self._first,
            self._dataset.take(self.counted),
            self._cycle.terms.options,
        )
        first.objective.check_rows(dataset.complete_rows())
        ledger, actions = decided_ledger(first, dataset)[0], self._actions(self.live)
        periods, parts = self.periods[self.counted], []
        is_counted = self._cycle.timeline.is_mature[self.rows]
        for period in (kept := np.unique(periods)):
            policy, prediction, own = self._decided[self.live[period], period]
            at = np.flatnonzero(is_counted[self.periods == period])
            rows = ledger.seen.take(np.flatnonzero(periods == period))
            part = PredictionLedger.build(policy.problem, rows, prediction.take(at))
            parts.append(part.beside(own[at]))
        joined = JoinedPayoffs(parts, kept.searchsorted(periods), first.problem.space)
        ledger = self._deployment.constrained(replace(ledger, estimator=joined), actions)
        evaluation = JoinedEvaluation(
            first,
            ledger,
            actions,
            actions,
            None,
            self._deployment,
            dataset.frame,
            options=options._replace(sections=(*SECTIONS, "unseen", "segments")),
            base_rates=self._base_rates()[periods] if len(self._turns) > 1 else None,
        )
        if options.baseline is None:
            return evaluation
        X, y, _ = self._history
        given = X.iloc[self.rows[self.counted]]
        return replace(evaluation, current=current_actions(evaluation, given, X, y))

    def figures(self) -> Figures:
        """Return the figures of all the periods together, as a summary's ``test`` holds them."""
        nothing = np.zeros((len(Overlap._fields), len(self.counted)), dtype=bool)
        figures = all_figures(self.evaluation, Overlap(*nothing))
        figures["checks"] = {"leaks": figures["checks"]["leaks"]}
        for limit in figures["limits"]:
            limit |= dict.fromkeys(["shadow_price", "price", "unused", "explored"])
        if unseen := figures["unseen"]:
            figures["unseen"] = {key: unseen[key] for key in UNSEEN}
        return figures | _against_expected(self._ledger, self.evaluation.actions)

    def by_period(self) -> list[Figures]:
        """Return each period's training and, if it has any outcomes yet, its money."""
        timeline, evaluation = self._cycle.timeline, self.evaluation
        is_young = ~timeline.is_mature[self.rows]
        lines: list[Figures] = [
            {"start": timeline.name(date), "rows": int((self.periods == place).sum())}
            | {"too_young": int((self.periods[is_young] == place).sum())}
            | {"policy": self.live[place] + 1, "known_rows": turn.rows}
            | {"searched": turn.is_searched, "refusals": turn.refusals}
            | dict.fromkeys(MONEY)
            for place, (date, turn) in enumerate(zip(timeline.dates, self._turns, strict=True))
        ]
        ledger, joined = evaluation.ledger, self._joined
        earned = {
            "payoff": evaluation.payoffs,
            "payoff_baseline": ledger.payoffs(evaluation.baseline),
            "payoff_no_model": ledger.payoffs(evaluation.no_model.best),
        }
        periods = np.unique(self.periods[self.counted])
        for place, (period, part) in enumerate(zip(periods, joined.parts, strict=True)):
            rows, space = joined.owners == place, part.problem.space
            ours, theirs = (
                space.recode(one[rows], joined.space)
                for one in (evaluation.actions, evaluation.baseline)
            )
            lines[period] |= {key: finite(one[rows].sum()) for key, one in earned.items()}
            lines[period] |= _gain(part.compare(ours, theirs)) | _against_expected(part, ours)
        return lines

    def by_schedule(self) -> list[Figures]:
        """Return what each schedule earned, and its gain over retraining in every period."""
        ledger, lines = self.evaluation.ledger, []
        for name, places in self.schedules.items():
            actions = self._actions(places)
            line = {"schedule": name or "every_1", "policies": len({*places})}
            line["payoff"] = finite(ledger.payoffs(actions).sum())
            lines.append(line | _gain(ledger.compare(actions, self.evaluation.actions)))
        return lines

    def table(self) -> pd.DataFrame:
        """Return the ledger, with a line for each row. One that is not counted has no money."""
        timeline, evaluation, parts = self._cycle.timeline, self.evaluation, []
        for period, rows in self._periods(self.live):
            place, weights = self.live[period], self._dataset.population.weights[rows]
            lines = decided_lines(*self._decided[place, period], weights).set_axis(rows)
            lines.insert(0, "policy", place + 1)
            lines.insert(0, "period", timeline.name(timeline.dates[period]))
            parts.append(lines)
        decided, money = pd.concat(parts).sort_index(), evaluation.table().set_axis(self.counted)
        for name, places in self.schedules.items():
            if name:
                money[f"payoff_{name}"] = evaluation.ledger.payoffs(self._actions(places))
        return decided.join(money.drop(columns=[*decided, "unproven"], errors="ignore"))

    @property
    def _joined(self) -> JoinedPayoffs:
        return cast(JoinedPayoffs, self.evaluation.ledger.estimator)

    @property
    def _ledger(self) -> Ledger:
        ledger = self.evaluation.ledger
        return Ledger(self._joined, self._joined, ledger.clusters, ledger.rows)

    def _read(self, place: int, rows: Flags) -> tuple[Policy, Dataset]:
        """Return a candidate with its history and tables, and some rows as it reads them."""
        cycle = self._cycle
        policy = for_test_rows(self._turns[place].candidate, self._history, cycle.tables)
        given = cycle.setup.columns.separate(cycle.table.iloc[self.rows[rows]])
        return policy, reader_of(policy).dataset(*given, cycle.terms.options.columns)

    def _decide(self) -> Iterator[tuple[tuple[int, int], Decided]]:
        """Yield each candidate's decisions for the periods in which any schedule has it live."""
        by_schedule = np.array([*self.schedules.values()])
        for place in np.unique(by_schedule).tolist():
            is_own = (by_schedule == place).any(axis=0)[self.periods]
            if not is_own.any():
                continue
            policy, dataset = self._read(place, is_own) if place else (self._first, self._dataset)
            prediction = decider_of(policy).predict(dataset.frame)
            for period in np.unique(self.periods[is_own]).tolist():
                own = prediction.take(np.flatnonzero(self.periods[is_own] == period))
                rows = self._dataset.take(np.flatnonzero(self.periods == period)).population
                actions = _run(self._deployment, policy, rows, own)
                yield (place, period), Decided(self._turns[place].candidate, own, actions)

    def _periods(self, places: Sequence[int]) -> Iterator[tuple[int, Positions]]:
        for period in range(len(places)):
            if len(rows := np.flatnonzero(self.periods == period)):
                yield period, rows

    def _actions(self, places: Sequence[int]) -> Codes:
        """Return the counted rows' decisions, if these candidates decide the periods."""
        space, parts = self._first.problem.space, []
        for period, _ in self._periods(places):
            policy, _, actions = self._decided[places[period], period]
            parts.append(space.recode(actions, policy.problem.space))
        in_order = np.argsort(np.argsort(self.periods, kind="stable"))
        return np.concatenate(parts)[in_order][self.counted]

    def _base_rates(self) -> Floats:
        return np.array([one.candidate.metadata.training.base_rates for one in self._turns])


def _run(deployment: Deployment, policy: Policy, rows: Dataset, prediction: Prediction) -> Codes:
    """Decide rows as the policy would have run. That takes a ledger, but none of its money."""
    parts = prediction, Clusters(rows.weights), np.arange(len(rows)), policy.problem, rows
    ledger = PredictionLedger(FormulaPayoffs(None, rows), *parts)
    return deployment.run(ledger, decider_of(policy), prediction)


def _gain(found: PairedDifference) -> Figures:
    return {"gain": finite(found.total), "gain_interval": interval_of(found.low, found.high)}


def _against_expected(ledger: Ledger, actions: Codes) -> Figures:
    found = ledger.over_expected(actions)
    return {
        "expected_payoff": finite(ledger.expected(actions).sum()),
        "over_expected": finite(found.total),
        "over_expected_interval": interval_of(found.low, found.high),
    }
