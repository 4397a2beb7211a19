"""The table for the next training run: the present one, with the decisions that were logged since.

Its cells are parsed values, so rows that came in different formats can stand together. A logged row
that the table has already is brought up to date, so the table can be its own next input.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pandas as pd

from bottomline.data.columns import Columns
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import TEXT, Flags, Name, Positions, as_names, numbers
from bottomline.data.labels import Labels, are_known
from bottomline.data.reading import PARQUET
from bottomline.data.spelling import with_names
from bottomline.data.treatment import PROPENSITY, Assignment
from bottomline.deploy.decision_log import CELL, EXPLORED, TABLE_KEYS, DecisionLog, LoggedRun
from bottomline.deploy.outcomes import Joined, JoinedRun
from bottomline.deploy.overrides import for_training
from bottomline.deploy.present_table import PresentTable, combined, stacked
from bottomline.deploy.reported import MAX_UNREPORTED, are_out_of_date, are_settled
from bottomline.deploy.sold_out import censored_columns, columns_showing
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT, UNKNOWN
from bottomline.errors import InputError
from bottomline.report.summary import Figures
from bottomline.training.tables import RowRecord, Tables

# The column of flags, where sales were capped and the project names none.
SOLD_OUT_COLUMN = "sold_out"


def may_add_rows(joined: Joined, columns: Columns) -> bool:
    """Say whether the log or the outcomes hold more of any row than its id and its outcome."""
    usual = {columns.id, columns.target, columns.time, joined.action, *columns.later()} - {None}
    has_more = any({*with_names(one, usual)} - usual for one in joined.tables)
    return has_more or any(run.cell_names for run, _ in joined.runs)


@dataclass(frozen=True)
class NextTable:
    """Adds what was ``joined`` to the project's ``tables``.

    ``named`` are further columns that settings name. The ``baseline`` column holds the decisions
    that are taken today, which for the logged rows are the logged ones.
    """

    tables: Tables
    joined: Joined
    named: Collection[Name] = ()
    baseline: Name | None = None

    def build(self) -> tuple[pd.DataFrame, Figures]:
        """Return the table, and how many rows were added, brought up to date and left out."""
        present, lines, cells = self._present, self._lines, self._cells()
        places, is_repeated = self._places(cells)
        is_new, outcomes = (places < 0) & ~is_repeated, self._outcomes(lines, cells)

        others, other_places = self._others()
        is_seen = (places >= 0) & lines["state"].isin([KNOWN, OPEN, SOLD_OUT]).to_numpy()
        newer = stacked([others, outcomes[is_seen]]).set_axis([*other_places, *places[is_seen]])
        table, updated = self._updated(self._with_design(present.rows), newer)
        table = table[~(is_unfinished := self._are_unfinished(newer))]

        is_ready = is_new & (lines["is_trainable"] & (lines["state"] != UNKNOWN)).to_numpy()
        is_added = is_ready & self._have_cells(is_ready)
        added = cells.drop(columns=outcomes.columns, errors="ignore").join(outcomes)
        added = added.assign(**self._how_decided())[is_added]
        empty = present.rows.columns.difference(added.dropna(axis=1, how="all").columns, sort=False)
        empty = empty if len(added) else empty[:0]
        table = stacked([table, added]).drop(columns=empty.intersection(present.unusable))
        self._check_ages(table)
        unmissed = {*present.unusable, *present.late, *self._columns.ignore}
        figures = {
            "rows": len(table),
            "added": len(added),
            "updated": updated,
            "never_logged": len(others),
            "waiting": int((is_new & ~is_ready).sum()),
            "too_young": int(is_unfinished.sum()),
            "without_columns": int((is_ready & ~is_added).sum()),
            "empty_columns": [name for name in empty if name not in unmissed],
        }
        return present.as_stored(table), figures

    @property
    def _columns(self) -> Columns:
        return self.tables.columns

    @property
    def _labels(self) -> Labels:
        return self._runs[-1].run.labels

    @cached_property
    def _present(self) -> PresentTable:
        time = self._columns.time or (self._runs[-1].run.record["time"] or {}).get("name")
        time = time if time in self.tables.parsed[0] else None
        reported = [*self._flag_columns, *as_names(self.baseline)]
        return PresentTable(self.tables, time, reported, self.named)

    @cached_property
    def _runs(self) -> list[JoinedRun]:
        """The decisions that were acted on, and that an outcome can find."""
        live = [one for one in self.joined.runs if one.run.record["is_live"]]
        if not live:
            raise InputError("None of these decisions is by a policy that was live.")
        return [
            JoinedRun(run, for_training(run, own[~run.are_late(own) & own["id"].notna()]))
            for run, own in live
        ]

    @cached_property
    def _lines(self) -> pd.DataFrame:
        parts = (
            lines.assign(run=run.name, label=run.labels.decode_known(lines["value"].to_numpy()))
            for run, lines in self._runs
        )
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def _censored(self) -> str | None:
        found = SOLD_OUT_COLUMN if self.joined.found.get("undeclared_cap") else None
        return found if self._columns.censored is None else str(self._columns.censored)

    @cached_property
    def _flag_columns(self) -> list[str]:
        return censored_columns(self._censored, str(self._columns.target), self.tables.parsed[0])

    @cached_property
    def _reported(self) -> pd.DataFrame:
        """The latest value that the outcomes have in each of the table's columns, by subject."""
        columns, parts = self._columns, []
        wanted = {*self._present.rows, *columns.known_after, *self._flag_columns}
        wanted -= {columns.id, columns.target, columns.duration}
        for table in self.joined.tables:
            cells = with_names(table, wanted).reset_index(drop=True)
            parts.append(self._present.from_file(cells[[name for name in cells if name in wanted]]))
        subjects = np.concatenate([table.index for table in self.joined.tables])
        return stacked(parts).groupby(subjects).last()

    def _cells(self) -> pd.DataFrame:
        """Return the logged rows. What the log lacks comes from the outcomes, if they have it."""
        present, columns, lines = self._present, self._columns, self._lines
        parts = [_logged_cells(run, own.index, [*present.rows]) for run, own in self._runs]
        cells = present.from_log(stacked(parts))
        for name, values in self._reported.reindex(lines["subject"]).set_axis(lines.index).items():
            is_logged = np.repeat([name in one for one in parts], [*map(len, parts)])
            own = cells.reindex(columns=[name])[is_logged]
            cells[name] = combined([own, values[~is_logged].to_frame()])[name]
        cells[columns.id] = lines["id"].astype(TEXT)
        if columns.weight is not None:
            cells[columns.weight] = lines["weight"]
        if self.baseline is not None and self.baseline not in cells:
            cells = cells.join(present.from_log(lines["decision"].to_frame(self.baseline)))
        return cells

    def _have_cells(self, counts: Flags) -> Flags:
        """Mark the rows whose columns are known, in runs of which that is so for nearly all.

        Outcomes that hold only the approved rows' columns would otherwise leave the others out.
        """
        lines, inputs = self._lines, self._present.inputs
        whole = [one.index for one in self.joined.tables if {*inputs} <= {*with_names(one, inputs)}]
        is_logged = lines["run"].isin([run.name for run, _ in self._runs if run.cell_names])
        has_cells = is_logged | lines["subject"].isin(np.concatenate([[], *whole]))
        lacking = (~has_cells)[counts].groupby(lines["run"]).mean()
        return np.asarray(has_cells & (lines["run"].map(lacking) <= MAX_UNREPORTED))

    def _places(self, cells: pd.DataFrame) -> tuple[Positions, Flags]:
        """Return each logged row's place in the table or -1, and mark those that were logged again.

        An id may come back as another row, so it goes with the time or else with the features.
        """
        present, lines = self._present, self._lines
        if present.time is not None:
            places, beside = present.places_by_time(lines["id"], lines["time"]), lines["time"]
        else:
            filled = cells.notna().groupby(lines["run"]).any().all()
            shared = [name for name in present.inputs if filled.get(name, False)]
            places = present.places_by_cells(lines["id"], cells[shared])
            beside = row_digests(cells, shared)
        return places, pd.MultiIndex.from_arrays([lines["id"], beside]).duplicated(keep="last")

    def _outcomes(self, lines: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that come with the outcome."""
        columns, from_log = self._columns, self._present.from_log
        ages = dict.fromkeys(as_names(columns.duration), lines["age"])
        outcomes = from_log(pd.DataFrame({str(columns.target): lines["label"], **ages}))
        for name in (name for name in columns.known_after if name in cells):
            outcomes[name] = cells[name].mask(lines["state"] == HIDDEN)
        if self._censored is None:
            return outcomes
        names, is_given = self._flag_columns, lines["flag"].notna()
        own = lines[~is_given & lines["state"].isin([KNOWN, SOLD_OUT])]
        derived = columns_showing(self._censored, str(columns.target), names, own, cells)
        flags = combined([cells.reindex(columns=names)[is_given], from_log(derived)])
        return outcomes.drop(columns=names, errors="ignore").join(flags)

    def _others(self) -> tuple[pd.DataFrame, Positions]:
        """Return the outcomes of the table's rows that were never logged, and their places."""
        others, labels = self.joined.others, self._labels
        places = self._present.places_by_time(others["id"], others["time"])
        values = labels.recognize(others["label"])
        is_read = (places >= 0) & (are_known(values) | others["label"].isna().to_numpy())
        if self._censored is not None:  # No order was logged that could show whether it sold out.
            is_read &= others["flag"].notna().to_numpy()
        if self.joined.found.get("hidden_with_outcome"):  # These outcomes label unseen rows too.
            is_read &= ~self._are_hidden[places]
        lines = others.assign(label=labels.decode_known(values), value=values, state=KNOWN)[is_read]
        cells = self._reported.reindex(lines["subject"]).set_axis(lines.index)
        return self._outcomes(lines, cells), places[is_read]

    @cached_property
    def _are_hidden(self) -> Flags:
        """Marks the table's rows that have neither an outcome nor an age."""
        rows, columns = self._present.rows, self._columns
        has_age = rows.reindex(columns=[*as_names(columns.duration)]).notna().any(axis=1).to_numpy()
        return np.asarray(~are_known(self._labels.recognize(rows[columns.target])) & ~has_age)

    def _are_unfinished(self, newer: pd.DataFrame) -> Flags:
        """Mark the rows that were too young when the table was exported, unless reported since.

        Their cells would pass for final ones as soon as ``as_of`` moves on.
        """
        present, until = self._present, self._mature_at_export()
        if until is None or self._columns.duration is not None:
            return np.zeros(len(present.rows), dtype=bool)
        times = present.times(present.rows)
        if (marks := times > until).any():
            is_reported = present.rows.index.isin(newer[self._columns.target].dropna().index)
            is_reported &= times <= self.joined.mature_until
            is_hidden = self._are_hidden & ~is_reported & self._hides
            rows = pd.DataFrame({"run": 0, "time": times[marks]})
            is_settled = are_settled(rows, is_reported[marks], is_hidden[marks])
            marks[marks] = ~(is_settled & (is_reported | is_hidden)[marks])
        return np.asarray(marks)

    def _mature_at_export(self) -> float | None:
        """Return the latest time in this table that was old enough, if training left any out."""
        record = self.tables.record
        trained_on = (run.record.get("table") or {} for run, _ in self._runs)
        same = (one for one in trained_on if all(one.get(k) == record[k] for k in TABLE_KEYS))
        return max(filter(None, (one["mature_until"] for one in same)), default=None)

    @property
    def _hides(self) -> bool:
        is_hidden = self._lines["state"] == HIDDEN
        return bool(is_hidden.any()) or any(run.hidden_actions for run, _ in self._runs)

    def _updated(self, table: pd.DataFrame, outcomes: pd.DataFrame) -> tuple[pd.DataFrame, int]:
        """Put newer outcomes in place of the table's, and count the rows that change.

        A report that a row is open is out of date if its age is below the table's. At a greater
        age it corrects an outcome, so that a wrong report can be put right by the next one.
        """
        target, duration = self._columns.target, self._columns.duration
        outcomes = outcomes[~outcomes.index.duplicated(keep="last")]
        before, table = table.reindex(outcomes.index, columns=outcomes.columns), table.copy()
        changed = set[int]()
        if duration is not None:
            had_outcome = are_known(self._labels.recognize(before[target]))
            ages, earlier = numbers(outcomes[duration]), numbers(before[duration])
            # A row can close at the age at which an earlier report found it open.
            is_current = np.where(had_outcome, ages > earlier, ~(ages < earlier))
            is_open = outcomes[target].isna().to_numpy()
            has_age = ~np.isnan(ages) | had_outcome
            changed.update(reopened := outcomes.index[is_open & is_current & had_outcome])
            table[target] = combined([table[[target]].drop(reopened)])[target]
            outcomes = outcomes[(~is_open | is_current) & has_age]
        for name, cells in outcomes.items():
            values, own = cells.dropna(), table.reindex(columns=[name])
            differs = values.to_numpy(object) != own[name][values.index].to_numpy(
                object, na_value=None
            )
            changed.update(values.index[differs])
            if differs.any():
                table[name] = combined([own.drop(values.index), values.to_frame()])[name]
        return table, len(changed)

    def _how_decided(self) -> dict[str, pd.Series]:
        """Return how the logged rows got their actions, where training needs to know that."""
        columns, lines = self._columns, self._lines
        if columns.treatment is None and not self._hides:
            return {}
        if columns.treatment is None and isinstance(columns.propensity, str):
            return {columns.propensity: lines["chance"]}
        table = pd.concat([propensities(*one) for one in self._runs], ignore_index=True).fillna(0.0)
        if isinstance(columns.propensity, str):
            own = table.columns.get_indexer(PROPENSITY + lines["decided"])
            table[columns.propensity] = table.to_numpy()[np.arange(len(table)), own]
        return dict(table.items()) | dict.fromkeys(
            map(str, as_names(columns.treatment)), lines["decided"]
        )

    def _with_design(self, table: pd.DataFrame) -> pd.DataFrame:
        """Write into the present rows what the settings took for granted of them."""
        columns, actions = self._columns, self._runs[-1].run.actions
        if self._flag_columns == [self._censored] and self._censored not in table:
            return table.assign(**{str(self._censored): False})
        names = [f"{PROPENSITY}{action}" for action in actions]
        if columns.treatment is None or {*names} <= {*table}:
            return table
        assignment = Assignment.of(columns.treatment, columns.propensity, actions, table)
        stated = assignment.read(table, actions, np.ones(len(table)), np.zeros(len(table), int))
        if stated.received is None:
            raise InputError(
                "The table's propensities are estimated, so its rows cannot be mixed with the "
                "logged ones. State them in `propensity`, or train on the experiment's table."
            )
        if stated.propensities is None:
            return table
        return table.assign(**dict(zip(names, stated.propensities.T, strict=True)))

    def _check_ages(self, table: pd.DataFrame) -> None:
        """Stop if only the rows that have closed were brought up to date."""
        columns = self._columns
        if columns.horizon is None or columns.duration not in table:
            return
        rows = {"time": self._present.times(table), "age": numbers(table[columns.duration])}
        is_closed = are_known(self._labels.recognize(table[columns.target]))
        is_open = ~is_closed & ~np.isnan(rows["age"])
        is_stale = are_out_of_date(pd.DataFrame(rows), is_open, columns.horizon)
        if is_stale.sum() > 2 * MAX_UNREPORTED * is_open.sum():
            raise InputError(
                f"The ages of {is_stale.sum():,} open rows are out of date, as later rows have "
                "closed at a greater age. List every open row in the outcomes, with its age today."
            )


def with_logged_formats(record: RowRecord, log: DecisionLog) -> RowRecord:
    """Give a Parquet table's record the formats in which the latest live policy got its rows.

    Parquet keeps no format, and the next policy could otherwise not tell how to read 03/04/2026.
    """
    runs = log.runs() if PurePath(record["source"]).suffix.lower() in PARQUET else []
    live = next((run.record for run in reversed(runs) if run.record["is_live"]), {})
    columns = dict(record["columns"])
    for name, earlier in (live.get("table_columns") or {}).items():
        if name in columns and columns[name]["kind"] == earlier["kind"]:
            own = {key: columns[name][key] or earlier[key] for key in ("format", "unit")}
            columns[name] = columns[name] | own
    return record | {"columns": columns}


def propensities(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    """Return each line's probability of each action, which is 1 or 0 unless the run explored."""
    table = pd.DataFrame(index=lines.index)
    for code, action in enumerate(run.actions):
        certain = 1.0 * (lines["action"] == code)
        table[f"{PROPENSITY}{action}"] = lines.get(f"{EXPLORED}propensity.{code}", certain)
    return table


def _logged_cells(run: LoggedRun, places: pd.Index, names: list[Name]) -> pd.DataFrame:
    """Return those of some columns that a run has logged, for its rows at these places."""
    cells = run.lines(CELL).rename(columns=lambda one: one.removeprefix(CELL)).reindex(places)
    cells = with_names(cells, names)
    return cells[[name for name in cells if name in names]]
