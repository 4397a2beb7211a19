"""A project's history: its training tables, the rows that it has scored, and their late outcomes.

Each is stored where it arises, in a version's folder or beside a run of the decision log, and is
never changed. They hold the columns that the history reads, under their own names, and the columns
that are named here. Those names are a file format.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dates import seconds_of
from bottomline.data.frames import TEXT, Codes
from bottomline.data.labels import Labels, are_known
from bottomline.data.locations import Location
from bottomline.data.zones import on_clock
from bottomline.deploy.decision_log import DecisionLog, LoggedRun, as_ids, as_text
from bottomline.deploy.outcomes import JoinedRun
from bottomline.deploy.registry import RUN_NAME, Registry, Version, run_name
from bottomline.errors import InputError, RowError
from bottomline.features.history import OVERDUE, HistoryFeatures
from bottomline.partitions.table import Partitions, stacked
from bottomline.policy.history import PastRows
from bottomline.policy.policy import Policy

OUTCOME, TABLE, ROW, ZONE = "history.outcome", "history.table", "history.row", "history.zone"


def history_rows(policy: Policy, rows: pd.DataFrame, outcomes: Codes) -> pd.DataFrame:
    """Return what is stored of parsed rows, whose outcomes may be unknown."""
    history = _features(policy)
    stored = rows[history.columns].copy()
    for name in (*history.entities, policy.metadata.roles.id):
        if name in rows and name not in (history.time, *history.amounts):
            stored[name] = as_ids(rows[name])
    zone = policy.schema.columns[history.time].zone or ""
    return stored.assign(**{OUTCOME: _outcome_texts(policy.problem.labels, outcomes), ZONE: zone})


def latest_history_rows(policy: Policy, table: Partitions, last: float) -> pd.DataFrame:
    """Return what is stored of a large table: the rows that those from ``last`` on can see."""
    history = _features(policy)
    first = last - history.lookback - history.max_pause  # A row may come a little late.

    def latest(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows[history.times_of(rows) >= first]
        return history_rows(policy, rows, policy.problem.labels.recognize(rows[table.target]))

    return stacked([*table.each(latest, "History")])


@dataclass
class ProjectHistory:
    """Gives a batch its features from all that the project has stored, and then stores the batch.

    ``version`` is that of the policy, if it is one of the registry's.
    """

    policy: Policy
    version: Version | None
    registry: Registry
    log: DecisionLog
    max_pause: Any = None
    _batch: Sequence[pd.DataFrame] = field(default=(), init=False)
    _are_overdue: bool = field(default=False, init=False)
    _runs_read: set[str] = field(default_factory=set, init=False)

    def features_of(
        self, tables: Sequence[pd.DataFrame]
    ) -> list[tuple[pd.DataFrame, list[RowError]]]:
        """Return the features for each table of ``history_rows``, and errors for rows without."""
        self._batch, labels = tables, self.policy.problem.labels
        history = _features(self.policy)
        first = min(float(history.times_of(rows).min(initial=np.inf)) for rows in tables)
        past, since = self.stored(first - history.lookback)
        if self.log.has_requests:
            with self.log.open_requests() as store:
                past = with_posted(past, store.outcomes(since=since))
        errors = [list[RowError]() for _ in tables]
        while True:
            try:
                given = [(rows, labels.recognize(rows[OUTCOME])) for rows in self._batch]
                features = past.features_of(given)
                break
            except RowError as error:
                refused = [*error.rows] if tables[1:] else [(0, row) for row in error.rows]
                for place, found in enumerate(errors):
                    if own := [row for table, row in refused if table == place]:
                        found.append(RowError(str(error), own, error.status))
                self._batch = [
                    rows.drop([row for one in found for row in one.rows])
                    for rows, found in zip(tables, errors, strict=True)
                ]
        self._are_overdue = OVERDUE in features[0]
        return [*zip(features, errors, strict=True)]

    def store(self, run: str) -> dict[str, Any]:
        """Write the batch beside a run's log, and return what the run's record says of it."""
        keeping = {one.name for one in self.log.runs() if "history" in one.record}
        if missed := keeping - self._runs_read:
            raise InputError(  # The log's lock holds only on one machine.
                f"The run {min(missed)} has added to the history meanwhile. Score again."
            )
        return store_rows(self.policy, self.log, run, self._batch, self._are_overdue)

    def stored(self, earliest: float | None = None) -> tuple[PastRows, float]:
        """Return the rows from a time on, or else those that the latest rows and any later need.

        Also return the time on this machine's clock from which their outcomes can have been posted.
        """
        policy, history = self.policy, _features(self.policy)
        runs = [one for one in self.log.runs() if "history" in one.record]
        self._runs_read = {run.name for run in runs}
        ends = [one.record["history"]["last_time"] for one in runs]
        if earliest is None:
            earliest = max(ends, default=-np.inf) - 2 * history.lookback
        runs = [run for run, end in zip(runs, ends, strict=True) if end >= earliest]
        labels, id = policy.problem.labels, policy.metadata.roles.id
        past = PastRows.none(history, policy.schema, labels, id).allowing(self.max_pause)
        for rows in self._stored(runs):
            if {*history.columns} <= {*rows.columns}:
                rows = _on_clock_of(policy, rows)
                past = past.adding(
                    rows, rows[OUTCOME].where(are_known(labels.recognize(rows[OUTCOME])))
                )
        if not runs or (policy.metadata.training.last_time or 0) >= earliest:
            return past, 0.0
        return past, datetime.strptime(runs[0].name, RUN_NAME).replace(tzinfo=UTC).timestamp()

    def _stored(self, runs: list[LoggedRun]) -> Iterator[pd.DataFrame]:
        """Yield the stored tables. Where they differ about a row, the later one is right.

        A newer candidate may be an experiment, so its table only fills in what the others lack.
        """
        own = self.version
        target = (made := self.policy.metadata.run) and made.configuration["data"]["target"]
        newer = [
            one
            for one in self.registry.versions()
            if one.history.exists()
            and one.run
            and one.run.configuration["data"]["target"] == target
        ]
        if newer and (own is None or newer[-1].name != own.name):
            yield _read(newer[-1].history)
        corrected = []
        for run in (one for one in runs if own and one.name < own.name):
            tables, has_late_outcomes = _scored(run)
            corrected += tables if has_late_outcomes else []
            yield from tables
        # The training table corrects what was scored before it, but outcomes can come later still.
        if own and own.history.exists():
            yield (table := _read(own.history))
            if corrected:
                yield from (*corrected, table.assign(**{OUTCOME: None}))
        for run in (one for one in runs if not own or one.name >= own.name):
            yield from _scored(run)[0]


def store_rows(
    policy: Policy, log: DecisionLog, run: str, tables: Sequence[pd.DataFrame], are_overdue: bool
) -> dict[str, Any]:
    """Write tables of ``history_rows`` beside a run, and return what its record says of them."""
    rows, history = (
        pd.concat(tables, keys=range(len(tables)), names=[TABLE, ROW]),
        _features(policy),
    )
    with (log.folder / f"{run}.history.parquet").replacing() as draft:
        rows.reset_index().to_parquet(draft)
    last = max(float(history.times_of(one).max(initial=-np.inf)) for one in tables)
    return {"history": {"last_time": last, "incomplete": history.of_outcomes * are_overdue}}


def with_posted(past: PastRows, posted: Sequence[tuple[int, str, Any, str]]) -> PastRows:
    """Return a history with the ``outcomes`` of a service's store."""
    if not posted:
        return past
    _, ids, times, labels = zip(*posted, strict=True)
    codes = past.labels.recognize(pd.Series(labels, dtype=TEXT))
    return replace(past, history=past.history.with_outcomes(ids, np.array(times, float), codes))


def _on_clock_of(policy: Policy, rows: pd.DataFrame) -> pd.DataFrame:
    """Give stored times their zone, if the policy that stored them had another than this one.

    A conversion may be an hour off, so the rows that the policy's own table has are left out.
    """
    history, stored = _features(policy), rows[ZONE].iloc[0] if ZONE in rows and len(rows) else "UTC"
    zone, times = policy.schema.columns[history.time].zone, rows[history.time]
    if not (zone and stored) or zone == stored or times.dtype != "datetime64[us]":
        return rows
    zoned = times.dt.tz_localize(stored, np.zeros(len(rows), bool), "shift_forward")
    is_later = seconds_of(on_clock(zoned, zone)) > (policy.metadata.training.last_time or 0)
    return rows.assign(**{str(history.time): zoned})[is_later]


def _scored(run: LoggedRun) -> tuple[list[pd.DataFrame], bool]:
    """Return a run's tables with the outcomes that have arrived since, and whether any has."""
    rows, late = _read(run.beside("history.parquet")).set_index([TABLE, ROW]), _late_outcomes(run)
    rows[OUTCOME] = late.reindex(rows.index).fillna(rows[OUTCOME])
    return [table for _, table in rows.groupby(TABLE)], len(late) > 0


def runs_in_use(policy: Policy, runs: Sequence[LoggedRun]) -> set[str]:
    """Return the runs whose rows a policy still reads, to decide rows after the latest ones."""
    if (history := policy.predictor.features.history) is None:
        return set()
    ends = {one.name: one.record["history"]["last_time"] for one in runs if "history" in one.record}
    return {name for name, end in ends.items() if end >= max(ends.values()) - history.lookback}


def store_outcomes(joined: Sequence[JoinedRun]) -> None:
    """Add to the history those outcomes of logged decisions that it does not have yet."""
    for run, lines in (one for one in joined if "history" in one.run.record):
        known = lines[lines["outcome"] >= 0]
        places = run.lines("table", "row").set_index(["table", "row"]).index[known.index]
        outcomes = pd.Series(
            _outcome_texts(run.labels, known["value"].to_numpy()), places, name=OUTCOME
        )
        new = outcomes[outcomes != _late_outcomes(run).reindex(places)]
        if len(new):
            with run.beside(f"outcomes-{run_name()}.parquet").replacing() as draft:
                new.rename_axis([TABLE, ROW]).reset_index().to_parquet(draft)


def _late_outcomes(run: LoggedRun) -> pd.Series:
    """Return the latest outcome that monitoring has found for each of a run's rows."""
    start = run.beside("outcomes-").name
    parts = [_read(one) for one in run.file.parent.children() if one.name.startswith(start)]
    table = pd.concat(parts) if parts else pd.DataFrame(columns=[TABLE, ROW, OUTCOME])
    return (
        table.drop_duplicates([TABLE, ROW], keep="last")
        .set_index([TABLE, ROW])[OUTCOME]
        .astype(TEXT)
    )


def _features(policy: Policy) -> HistoryFeatures:
    assert policy.predictor.features.history is not None
    return policy.predictor.features.history


def _outcome_texts(labels: Labels, outcomes: Codes) -> Any:
    return pd.Series(as_text(outcomes, labels.decode)).where(are_known(outcomes)).array


def _read(file: Location) -> pd.DataFrame:
    with file.fs.open(str(file.path)) as opened:
        return pd.read_parquet(opened)
