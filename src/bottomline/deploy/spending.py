"""What earlier runs have used of a daily budget, by the decision log."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.dates import epoch_seconds
from bottomline.data.frames import Floats, Name, hashes_of, identities
from bottomline.decisions.budget import (
    DAY,
    UNLIMITED,
    BatchBudget,
    Capacity,
    Keys,
    day_keys,
    group_keys,
)
from bottomline.deploy.decision_log import NUMERIC, LoggedRun
from bottomline.deploy.registry import RUN_NAME
from bottomline.errors import InputError
from bottomline.objectives.payoffs import QUANTITY
from bottomline.policy.deciding import Batch
from bottomline.policy.problem import DecisionProblem

# This starts the names of the log's columns that hold a row's key in each column of ``per``.
BUDGET = "budget."


@dataclass(frozen=True)
class Spending:
    """What each group has ``used``, by its key, and the decision of each row that used any.

    ``today`` is the day of rows that do not give one.
    """

    budget: BatchBudget
    today: np.uint64
    used: pd.DataFrame | None = None
    decisions: pd.Series | None = None

    @classmethod
    def of_nothing(cls, budget: BatchBudget) -> Self:
        """Return the spending before the log is read."""
        return cls(budget, _day_of(datetime.now(UTC)))

    def keys(self, rows: pd.DataFrame) -> dict[Name, Keys]:
        """Return the rows' keys in the columns of ``per``. Only a daily budget has any."""
        keys = self.budget.keys(rows)
        if DAY in self.budget.per:
            keys.setdefault(DAY, np.full(len(rows), self.today))
        return dict(sorted(keys.items(), key=lambda one: str(one[0]))) if DAY in keys else {}

    def lines(self, rows: pd.DataFrame) -> dict[str, Keys]:
        """Return the log's columns by which a later run can tell whose budget these rows used."""
        return {f"{BUDGET}{name}": own for name, own in self.keys(rows).items()}

    def after(
        self,
        runs: Sequence[LoggedRun],
        digests: Collection[str],
        problem: DecisionProblem,
        rows: pd.DataFrame,
        days: Keys,
    ) -> Self:
        """Add up what some runs used on these ``days``. ``rows`` are a sample of the batch's.

        A table that is scored again replaces its earlier decisions, and ``digests`` are those of
        the batch's own tables.
        """
        names, seen, parts = (
            [f"{BUDGET}{name}" for name in self.keys(rows)],
            {*digests},
            list[pd.DataFrame](),
        )
        is_by_time = self.budget.time in self.budget.per or (
            DAY in self.budget.per and DAY not in rows
        )
        for run in reversed(runs):
            tables = [digest for _, digest in run.record["tables"]]
            counts = [place for place, digest in enumerate(tables) if digest not in seen]
            seen.update(tables)
            if counts:
                parts += self._paid_for(run, counts, problem, names, days, is_by_time)
        if not parts:
            return self
        paid = pd.concat(parts)
        paid = paid[(paid["row"] == 0) | ~paid.duplicated(["row", "copy"])]
        used = paid.groupby("group")[[*range(len(self.budget.totals))]].sum()
        decisions = paid[paid["row"] != 0].groupby("row")["decision"].first()
        return type(self)(self.budget, self.today, used, decisions)

    def applied(self, batch: Batch, rows: pd.DataFrame, identified: pd.DataFrame) -> Batch:
        """Take what is used off a batch's totals. A row that was paid for keeps its decision.

        ``identified`` has the rows' ``id``, ``time`` and ``digest``, as the log does.
        """
        if self.used is None or self.decisions is None or batch.capacity is None or not len(rows):
            return batch
        groups, (own, totals) = group_keys([*self.keys(rows).values()], len(rows)), batch.capacity
        totals = (totals - self.used.reindex(groups, fill_value=0.0).to_numpy()).clip(0)
        kept = self.decisions.reindex(_row_keys(identified, groups)).to_numpy(np.float64, copy=True)
        if rules := batch.prediction.rules:  # A customer may have opted out since.
            kept[rules.nearest(np.nan_to_num(kept)) != kept] = np.nan
        is_kept = ~np.isnan(kept)  # These are set aside, in a group of their own.
        own, totals = (
            np.where(is_kept, np.uint64(1), own),
            np.where(is_kept[:, None], UNLIMITED, totals),
        )
        return batch._replace(capacity=Capacity(own, totals), kept=kept)

    def figures(self) -> list[dict[str, Any]]:
        """Return what has been used of each total, in all groups together."""
        used = [] if self.used is None else self.used.sum().tolist()
        pairs = zip(self.budget.totals, used, strict=False)
        return [{"of": one.resource or one.of, "used": amount} for one, amount in pairs]

    def _paid_for(
        self,
        run: LoggedRun,
        tables: list[int],
        problem: DecisionProblem,
        names: list[str],
        days: Keys,
        is_by_time: bool,
    ) -> Iterator[pd.DataFrame]:
        """Yield the lines of a run's tables that used the budget on these days, if any did."""
        lines = run.lines("table", "time", BUDGET)
        if BUDGET + DAY not in lines:  # The run had no daily budget.
            if not is_by_time:
                return
            started = datetime.strptime(run.name, RUN_NAME).replace(tzinfo=UTC)
            is_dated = self.budget.time is not None
            lines[BUDGET + DAY] = (
                day_keys(lines["time"].to_numpy()) if is_dated else _day_of(started)
            )
        if not (counts := lines["table"].isin(tables) & lines[BUDGET + DAY].isin(days)).any():
            return
        lines = lines.join(run.lines("id", "digest", "decision", NUMERIC))[counts]
        uses = self._uses(lines, problem)
        if not len(lines := lines[uses.any(axis=1)]):
            return
        if lacking := [name.removeprefix(BUDGET) for name in names if name not in lines]:
            raise InputError(
                f"The run {run.name} ({run.source}) has used some of the same day's budget, but it "
                f"did not log {lacking[0]!r}, so it is unclear whose. Score that file again first "
                "or, if nobody acted on it, name it in `ignore_runs`."
            )
        groups = group_keys([lines[name].to_numpy() for name in names], len(lines))
        codes = {str(name): code for code, name in enumerate(problem.actions)}
        paid = pd.DataFrame(uses[uses.any(axis=1)]).assign(
            group=groups, row=_row_keys(lines, groups)
        )
        decisions = lines["decision"].map(codes) if codes else lines[NUMERIC + QUANTITY]
        yield paid.assign(decision=decisions.to_numpy(float), copy=paid.groupby("row").cumcount())

    def _uses(self, lines: pd.DataFrame, problem: DecisionProblem) -> Floats:
        """Return what some logged lines used, by line and total."""
        used = [
            lines["decision"] == str(problem.actions[one.action])
            if one.action is not None
            else lines.get(NUMERIC + one.resource, np.zeros(len(lines)))
            for one in self.budget.totals
        ]
        return np.array(used, dtype=np.float64).T


def _row_keys(lines: pd.DataFrame, groups: Keys) -> Keys:
    """Return what tells a row that comes again in another table. It is 0 for one without an id."""
    ids = identities(lines["id"])
    parts = [ids, hashes_of(lines["time"]), lines["digest"].to_numpy(np.uint64), groups]
    return group_keys(parts, len(lines)) * (ids != 0)


def _day_of(moment: datetime) -> np.uint64:
    """Return the key of a moment's day on this machine's clock."""
    local = np.array([moment.astimezone().replace(tzinfo=None)], dtype="datetime64[us]")
    return day_keys(epoch_seconds(local))[0]
