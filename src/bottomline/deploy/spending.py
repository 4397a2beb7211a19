"""What earlier runs have used of a daily budget, by the decision log."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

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
from bottomline.decisions.exploration import Explored
from bottomline.deploy.decision_log import EXPLORED, NUMERIC, PREFERRED, LoggedRun, table_keys
from bottomline.deploy.logged_payoffs import actions_of
from bottomline.deploy.registry import RUN_NAME
from bottomline.errors import InputError
from bottomline.policy.deciding import Batch, Kept
from bottomline.policy.problem import DecisionProblem

# This starts the names of the log's columns that hold a row's key in each column of ``per``.
BUDGET = "budget."


class EarlierRuns(NamedTuple):
    """The logged runs that share a batch's daily budgets, and the ``digests`` of its own tables.

    A run whose record has all of the batch's ``settings`` would decide a table as the batch does.
    """

    runs: Sequence[LoggedRun] = ()
    digests: Sequence[str] = ()
    settings: Mapping[str, Any] = {}

    def counted(self) -> Iterator[tuple[LoggedRun, list[int], bool]]:
        """Yield each run, the latest first, with its tables that count and whether it is alike.

        A table's latest decisions replace its earlier ones. The batch's replace them too, unless
        it only repeats that run.
        """
        seen: set[str] = set()
        for run in reversed(self.runs):
            is_alike = all(run.record.get(key) == one for key, one in self.settings.items())
            replaced = seen.union(() if is_alike else self.digests)
            yield run, [at for at, one in enumerate(run.digests) if one not in replaced], is_alike
            seen.update(run.digests)


@dataclass(frozen=True)
class Spending:
    """What each group has ``used`` by its key, and the ``decisions`` that stay by their rows' keys.

    A decision stays if it used the budget or if its run explored, as a second draw would make the
    first one's propensity untrue. ``today`` is the day of rows that do not give one.
    """

    budget: BatchBudget
    problem: DecisionProblem
    today: np.uint64 = field(default_factory=lambda: _day_of(datetime.now(UTC)))
    digests: Sequence[str] = ()
    used: pd.DataFrame | None = None
    decisions: pd.DataFrame | None = None

    def keys(self, rows: pd.DataFrame) -> dict[Name, Keys]:
        """Return the rows' keys in the columns of ``per``. Only a daily budget has any."""
        keys = self.budget.keys(rows)
        if DAY in self.budget.per:
            keys.setdefault(DAY, np.full(len(rows), self.today))
        return dict(sorted(keys.items(), key=lambda one: str(one[0]))) if DAY in keys else {}

    def lines(self, rows: pd.DataFrame) -> dict[str, Keys]:
        """Return the log's columns by which a later run can tell whose budget these rows used."""
        return {f"{BUDGET}{name}": own for name, own in self.keys(rows).items()}

    def after(self, earlier: EarlierRuns, rows: pd.DataFrame, days: Keys) -> Self:
        """Add up what some runs used on these ``days``. ``rows`` have the batch's columns."""
        parts: list[pd.DataFrame] = []
        for run, tables, is_alike in earlier.counted():
            if tables and len(lines := self._on_days(run, tables, rows, days)):
                repeated = [at for at in tables if run.digests[at] in earlier.digests]
                is_retried = is_alike and lines["table"].isin(repeated)
                parts += self._staying(run, lines, [*self.lines(rows)], is_retried)
        if not parts:
            return self
        found, totals = pd.concat(parts), [*range(len(self.budget.totals))]
        used = found.groupby(["group", "key", "copy"])[totals].max().groupby("group").sum()
        decisions = found.drop_duplicates(["key", "copy"]).set_index(["key", "copy"])
        return replace(self, digests=earlier.digests, used=used, decisions=decisions)

    def applied(self, batch: Batch, rows: pd.DataFrame, lines: pd.DataFrame) -> Batch:
        """Take what is used off a batch's totals, and mark the rows whose decisions stay.

        ``lines`` have the log's columns ``id``, ``time``, ``digest``, ``table`` and ``row``.
        """
        if self.used is None or self.decisions is None or batch.capacity is None or not len(rows):
            return batch
        groups, (own, totals) = group_keys([*self.keys(rows).values()], len(rows)), batch.capacity
        totals = (totals - self.used.reindex(groups, fill_value=0.0).to_numpy()).clip(0)
        keys = _row_keys(lines, groups, self.digests)
        found = self.decisions.reindex(pd.MultiIndex.from_frame(keys))
        is_kept, found = found["action"].notna().to_numpy(), found.fillna(0)
        actions, preferred, is_random = found[["action", "preferred", "is_random"]].to_numpy().T
        # A rule may forbid the earlier decision by now, as after an opt-out.
        is_kept = is_kept & (batch.prediction.within_rules(actions) == actions)
        chances = found[[f"propensity.{code}" for code in range(len(self.problem.actions))]]
        is_known = np.isin(_subjects(lines), self.decisions["subject"]) & lines["id"].notna()
        earlier = Explored(actions, preferred, is_random > 0, chances.to_numpy())
        kept = Kept(is_kept, earlier, int(np.sum(is_known & ~is_kept & (keys["copy"] == 0))))
        # Those rows are set aside, in a group of their own.
        own = np.where(is_kept, np.uint64(1), own)
        totals = np.where(is_kept[:, None], UNLIMITED, totals)
        return batch._replace(capacity=Capacity(own, totals), kept=kept)

    def figures(self) -> list[dict[str, Any]]:
        """Return what has been used of each total, in all groups together."""
        used = [] if self.used is None else self.used.sum().tolist()
        pairs = zip(self.budget.totals, used, strict=False)
        return [{"of": one.resource or one.of, "used": amount} for one, amount in pairs]

    def _on_days(
        self, run: LoggedRun, tables: list[int], rows: pd.DataFrame, days: Keys
    ) -> pd.DataFrame:
        """Return the lines of some of a run's tables that are known to be of these days."""
        lines, per, time = run.lines("table", "time", BUDGET), self.budget.per, self.budget.time
        if BUDGET + DAY not in lines:  # The run had no daily budget.
            if time not in per and (DAY not in per or DAY in rows):
                return lines[:0]
            started = _day_of(datetime.strptime(run.name, RUN_NAME).replace(tzinfo=UTC))
            lines[BUDGET + DAY] = started if time is None else day_keys(lines["time"].to_numpy())
        lines = lines[lines["table"].isin(tables) & lines[BUDGET + DAY].isin(days)]
        others = "id", "row", "digest", "action", "decision", NUMERIC, EXPLORED
        return lines.join(run.lines(*others)) if len(lines) else lines

    def _staying(
        self, run: LoggedRun, lines: pd.DataFrame, names: list[str], is_retried: Any
    ) -> Iterator[pd.DataFrame]:
        """Yield a run's decisions that stay, with what they used."""
        uses, actions = self._uses(lines), self.problem.actions
        if lacking := [name.removeprefix(BUDGET) for name in names if name not in lines]:
            if not uses.any():
                return
            raise InputError(
                f"The run {run.name} ({run.source}) has used some of the same day's budget, but it "
                f"did not log {lacking[0]!r}, so it is unclear whose. Score that file again first "
                "or, if nobody acted on it, name it in `ignore_runs`."
            )
        groups = group_keys([lines[name].to_numpy() for name in names], len(lines))
        keys = _row_keys(lines, groups, run.digests)
        found = (
            pd.DataFrame(uses, lines.index)
            .join(keys)
            .assign(group=groups, subject=_subjects(lines))
        )
        codes = {old: actions.index(one) for old, one in enumerate(run.actions) if one in actions}
        taken = pd.Series(actions_of(lines), lines.index)
        own = {"action": taken, "preferred": lines.get(PREFERRED, taken)}
        found = found.assign(**{k: one.map(codes) if actions else one for k, one in own.items()})
        found["is_random"] = 1.0 * lines.get(EXPLORED + "is_random", 0)
        for code in range(len(actions)):
            old = next((old for old, new in codes.items() if new == code), None)
            found[f"propensity.{code}"] = 1.0 * lines.get(
                f"{EXPLORED}propensity.{old}", taken == old
            )
        yield found[uses.any(axis=1) | is_retried | (PREFERRED in lines)]

    def _uses(self, lines: pd.DataFrame) -> Floats:
        """Return what some logged lines used, by line and total."""
        used = [
            lines["decision"] == str(self.problem.actions[one.action])
            if one.action is not None
            else lines.get(NUMERIC + one.resource, np.zeros(len(lines)))
            for one in self.budget.totals
        ]
        return np.array(used, dtype=np.float64).T


def _subjects(lines: pd.DataFrame) -> Keys:
    return group_keys([identities(lines["id"]), hashes_of(lines["time"])], len(lines))


def _row_keys(lines: pd.DataFrame, groups: Keys, digests: Sequence[str]) -> pd.DataFrame:
    """Return what tells a row that comes again: its id or else its place, and its values."""
    tables = table_keys(digests, lines).astype(np.uint64)
    places = group_keys([tables, lines["row"].to_numpy(np.uint64)], len(lines))
    own = np.where(lines["id"].isna(), places, _subjects(lines))
    keys = pd.Series(
        group_keys([own, lines["digest"].to_numpy(np.uint64), groups], len(lines)), lines.index
    )
    return pd.DataFrame({"key": keys, "copy": keys.groupby(keys).cumcount()})


def _day_of(moment: datetime) -> np.uint64:
    """Return the key of a moment's day on this machine's clock."""
    local = np.array([moment.astimezone().replace(tzinfo=None)], dtype="datetime64[us]")
    return day_keys(epoch_seconds(local))[0]
