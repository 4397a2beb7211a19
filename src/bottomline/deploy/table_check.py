"""Holding a training table against the decision log, which knows what the table may not show.

A table of approved loans looks complete, and so does one of sales. But the log has the rows that
were declined, and the orders that capped the sales.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import Floats, Name
from bottomline.data.labels import are_known
from bottomline.deploy.decision_log import (
    INPUT,
    NUMERIC,
    PROBABILITY,
    DecisionLog,
    LoggedRun,
    as_ids,
    as_times,
)
from bottomline.deploy.reported import MIN_EXPECTED, lacking_actions
from bottomline.deploy.sold_out import Capping, flagged, with_supply
from bottomline.errors import InputError, listing

NEXT_TABLE = "next_table.parquet"
# Only the latest runs are read, up to this number of rows.
MAX_ROWS = 2_000_000
# Rows that have no time may equal logged ones by chance, but not this share of an action's.
BEYOND_CHANCE = 0.3


@dataclass(frozen=True)
class TableCheck:
    """A ``table`` of parsed rows. ``own_objective`` is as for ``JoinOptions``."""

    table: pd.DataFrame
    columns: Columns
    hides_outcome: Collection[Any]
    own_objective: Any = None

    def check(self, log: DecisionLog, ignore_runs: Collection[str] = ()) -> None:
        """Stop if the logged decisions have shaped the table in a way that no setting declares."""
        by_key: dict[str, list[pd.DataFrame]] = {}
        for run, lines in _acted_on(log, ignore_runs):
            for key, places in self._places(run, lines):
                own = self._with_outcomes(run, lines, places)
                by_key.setdefault(key, []).append(own)
                self._check(key, own)
        for key, parts in by_key.items():  # Small runs show it only together.
            if parts[1:]:
                self._check(key, pd.concat(parts, ignore_index=True))

    def _places(self, run: LoggedRun, lines: pd.DataFrame) -> Iterator[tuple[str, Any]]:
        """Yield each way of finding a run's rows in the table, with their places there or -1.

        Ids may have been dropped or renumbered, and features may have been exported otherwise. An
        id alone may also be that of a customer who had an earlier row, so it goes with the day.
        """
        table, time = self.table, run.record["time"] or {}
        ours, theirs = {}, {}
        if self._ids is not None and lines["id"].notna().any():
            ours["id"], theirs["id"] = self._ids.array, lines["id"].array
        if (names := run.record.get("digested")) and {*names} <= {*table}:
            ours["digest"], theirs["digest"] = self._digests((*names,)), lines["digest"].to_numpy()
        keys = [[name] for name in ours]
        if time.get("name") in table and lines["time"].notna().any():
            unit = SECONDS_PER_DAY if time["kind"] == "date" else None
            for side, times in (
                (ours, self._times(time["name"])),
                (theirs, lines["time"].to_numpy()),
            ):
                side["time"] = times // unit if unit else times
            keys = [[*key, "time"] for key in keys]
        elif len(keys) > 1:
            keys = [["id", "digest"], ["digest"]]
        for key in keys:
            yield " ".join(key), _paired(*(pd.DataFrame(side)[key] for side in (ours, theirs)))

    def _with_outcomes(self, run: LoggedRun, lines: pd.DataFrame, places: Any) -> pd.DataFrame:
        """Add whether the table has each line, and any outcome that it takes to be complete."""
        is_present, values = places >= 0, run.labels.unknown(len(lines))
        rows = self.table.iloc[places[is_present]]
        values[is_present] = run.labels.recognize(rows[self.columns.target])
        if not run.labels.classes and is_present.any():
            with suppress(InputError):  # The objective's class may have changed since.
                lines = with_supply(run, lines, self.own_objective)
            if (censored := self.columns.censored) is not None:
                sales = pd.Series(values[is_present], rows.index, name=self.columns.target)
                is_flagged = flagged(str(censored), rows, sales, {}) == 1
                values[np.flatnonzero(is_present)[is_flagged]] = np.nan
        has_age = np.zeros(len(lines), dtype=bool)
        if self.columns.duration in rows:
            has_age[is_present] = rows[self.columns.duration].notna()
        return lines.assign(is_present=is_present, value=values, has_age=has_age, source=run.source)

    def _check(self, key: str, lines: pd.DataFrame) -> None:
        if key == "digest":  # The policy's own training rows have always been in the table.
            lines = lines[~lines["matches_training"]]
        if not lines["is_present"].any():
            return
        if NUMERIC + "quantity" not in lines:
            self._check_actions(lines, BEYOND_CHANCE * (key == "digest"))
            has_outcome = are_known(lines["value"].to_numpy())
            self._check_labels(lines[has_outcome])
            self._check_not_open(lines[lines["is_present"] & ~has_outcome])
        elif Capping.of(lines, lines["value"].to_numpy()).is_clear:
            advice = "That table has the column 'sold_out', so set `censored` to that."
            if self.columns.censored is not None:
                advice = "It marks the rows that sold out, which `censored` misses in this one."
            raise InputError(
                f"In this table, {self.columns.target!r} often equals the order that was logged "
                f"for {_source(lines)}, and is hardly ever above it. So it holds sales, which "
                f"understate demand. {_train_on_next()} {advice}"
            )

    def _check_actions(self, lines: pd.DataFrame, min_share: float) -> None:
        if lacking := lacking_actions(lines["decision"], lines["is_present"].to_numpy(), min_share):
            own = lines[lines["decision"].isin(lacking)]
            raise InputError(
                f"This table has rows that were decided in {_source(lines)}, but only "
                f"{own['is_present'].sum():,} of the {len(own):,} that got {listing(lacking)}. A "
                f"policy that learns from it would misjudge such rows. {self._advice()}"
            )

    def _check_labels(self, lines: pd.DataFrame) -> None:
        """Stop if the rows of one action have been given one label in place of none."""
        if PROBABILITY + "1" not in lines:
            return
        for action, own in lines.groupby("decision"):
            label, others = own["value"].iloc[0], lines["value"][lines["decision"] != action]
            if own["value"].nunique() > 1 or others.empty:
                continue
            by_policy = (1 - own[f"{PROBABILITY}{label}"]).sum()
            if min(by_policy, len(own) * (others != label).mean()) >= MIN_EXPECTED:
                raise InputError(
                    f"In this table, all {len(own):,} rows of {_source(own)} that got {action!r} "
                    f"have the same {self.columns.target!r}, so that seems to stand for an outcome "
                    f"that nobody saw. {self._advice()}"
                )

    def _check_not_open(self, lines: pd.DataFrame) -> None:
        """Stop if the rows whose action hid their outcomes have an age, as open rows do."""
        own = lines[lines["decision"].isin([*map(str, self.hides_outcome)])]
        if own["has_age"].sum() >= max(MIN_EXPECTED, len(own) / 2):
            raise InputError(
                f"In this table, {own['has_age'].sum():,} rows of {_source(own)} that got "
                f"{listing(own['decision'].unique())} have a {self.columns.duration!r}, so they "
                "would count as open rows that have done well so far. Leave it empty for them."
            )

    def _advice(self) -> str:
        declare = "If that action hides the outcome, name it in a payoff table's `hides_outcome`. "
        return (
            f"{'' if self.hides_outcome else declare}Keep its rows in the table, with an empty "
            f"target. {_train_on_next()} If nobody acted on those decisions, name their run in "
            "`ignore_runs`."
        )

    @cached_property
    def _ids(self) -> pd.Series | None:
        return as_ids(self.table[self.columns.id]) if self.columns.id in self.table else None

    @cached_property
    def _found(self) -> dict[Any, Any]:
        """The table's digests and times, which many runs share."""
        return {}

    def _digests(self, names: tuple[Name, ...]) -> Any:
        if names not in self._found:
            self._found[names] = row_digests(self.table, names)
        return self._found[names]

    def _times(self, name: Name) -> Floats:
        if name not in self._found:
            self._found[name] = as_times(self.table[name], len(self.table))
        return np.asarray(self._found[name])


def logged_shares(log: DecisionLog, policy: str, rows: int) -> pd.Series | None:
    """Return each action's share of about a number of a live policy's latest decisions."""
    parts: list[pd.DataFrame] = []
    for run in reversed(log.runs()):
        if run.policy == policy and run.record["is_live"] and sum(map(len, parts)) < rows:
            parts.append(run.lines("decision", "weight"))
    if not parts:
        return None
    totals = pd.concat(parts).groupby("decision")["weight"].sum()
    return totals / totals.sum()


def _acted_on(log: DecisionLog, ignored: Collection[str]) -> Iterator[tuple[LoggedRun, Any]]:
    """Yield the latest live runs, without the lines that were decided after their outcomes."""
    rows, starts = 0, ("id", "time", "action", "decision", "digest", PROBABILITY, NUMERIC, INPUT)
    for run in reversed(log.runs()):
        if rows < MAX_ROWS and run.record["is_live"] and not {run.name, run.source} & {*ignored}:
            lines = run.lines("had_outcome", "matches_training", *starts)
            rows += len(lines)
            lines = lines[~run.are_late(lines)]
            knows = run.record.get("knows_training_rows", True)
            yield run, lines.assign(matches_training=lines["matches_training"] & knows)


def _paired(ours: pd.DataFrame, theirs: pd.DataFrame) -> Any:
    """Return the place of each of their keys among ours, or -1. Each of ours is used once."""
    ours, theirs = (
        one.assign(turn=one.groupby([*one], dropna=False).cumcount()) for one in (ours, theirs)
    )
    found = theirs.merge(ours.dropna().reset_index(names="place"), "left")
    return found["place"].fillna(-1).to_numpy(np.intp)


def _source(lines: pd.DataFrame) -> str:
    return listing(lines["source"].unique(), 2)


def _train_on_next() -> str:
    return f"Run the monitoring pipeline, and name the {NEXT_TABLE} that it writes in `data.path`."
