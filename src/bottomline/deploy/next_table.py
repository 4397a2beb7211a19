"""The table for the next training run: the present one, with the decisions that were logged since.

Its cells are parsed values, so rows that came in different formats can stand together. A logged row
that the table has already is brought up to date, so the table can be its own next input.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema, is_constant, is_identifier, kind_of
from bottomline.data.columns import Columns
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import TEXT, Flags, Name, Positions, as_names
from bottomline.data.free_text import is_personal
from bottomline.data.labels import are_known
from bottomline.data.parsing import Parser
from bottomline.data.reading import PARQUET
from bottomline.data.spelling import with_names
from bottomline.data.treatment import PROPENSITY, Assignment
from bottomline.deploy.decision_log import CELL, EXPLORED, DecisionLog, LoggedRun, as_ids, as_times
from bottomline.deploy.outcomes import Joined, JoinedRun
from bottomline.deploy.reported import MAX_UNREPORTED
from bottomline.deploy.sold_out import censored_columns, columns_showing
from bottomline.deploy.states import HIDDEN, KNOWN, OPEN, SOLD_OUT, UNKNOWN
from bottomline.errors import InputError
from bottomline.policy.inputs import on_usable_rows
from bottomline.report.summary import Figures
from bottomline.training.tables import RowRecord, Tables

# The column of flags, where sales were capped and the project names none.
SOLD_OUT_COLUMN = "sold_out"


def may_add_rows(joined: Joined, columns: Columns) -> bool:
    """Say whether the log or the outcomes hold more of any row than its id and its outcome."""
    usual = {columns.id, columns.target, columns.time, *columns.later()}
    has_more = any({*with_names(one, usual - {None})} - usual for one in joined.tables)
    return has_more or any(run.cell_names for run, _ in joined.runs)


@dataclass(frozen=True)
class NextTable:
    """Adds what was ``joined`` to the ``present`` table.

    ``named`` are further columns that settings name. The ``baseline`` column holds the decisions
    that are taken today, which for the logged rows are the logged ones.
    """

    present: Tables
    joined: Joined
    named: Collection[Name] = ()
    baseline: Name | None = None

    def build(self) -> tuple[pd.DataFrame, Figures]:
        """Return the table, and how many rows were added, brought up to date and left out."""
        table, lines, columns = self._with_design(self._old), self._lines, self._columns
        cells = self._cells()
        places = self._places(cells)
        is_new = places < 0
        is_ready = lines["is_trainable"].to_numpy() & (lines["state"] != UNKNOWN).to_numpy()
        is_unlogged = is_new & is_ready & ~self._have_cells(cells, is_new & is_ready)
        is_added = is_new & is_ready & ~is_unlogged & ~self._keys(cells).duplicated(keep="last")

        outcomes = self._outcomes(lines, cells)
        others, other_places = self._others()
        is_seen = ~is_new & lines["state"].isin([KNOWN, OPEN, SOLD_OUT]).to_numpy()
        table, updated = self._updated(
            table,
            _stacked([others, outcomes[is_seen]]),
            np.append(other_places, places[is_seen]),
        )
        given = cells.drop(columns=outcomes.columns, errors="ignore")
        added = given.join(outcomes).join(self._decisions(cells))[is_added]
        lacking = [name for name in self._old if name not in added or added[name].isna().all()]
        unread = [name for name in lacking if name in self._unread and len(added)]
        table = _stacked([self._with_flags(table, added), added]).drop(columns=unread)
        late = {columns.target, *columns.later(), *self._flag_columns}
        figures = {
            "rows": len(table),
            "added": len(added),
            "updated": updated,
            "not_logged": len(others),
            "waiting": int((is_new & ~is_ready).sum()),
            "without_columns": int(is_unlogged.sum()),
            "empty_columns": [
                name
                for name in (lacking if len(added) else [])
                if name not in {*unread, *late, *columns.ignore}
            ],
        }
        return self._as_stored(table), figures

    @property
    def _columns(self) -> Columns:
        return self.present.columns

    @cached_property
    def _old(self) -> pd.DataFrame:
        return self.present.parsed[0]

    @cached_property
    def _schemas(self) -> dict[Name, ColumnSchema]:
        described = self.present.record["columns"]
        return {name: ColumnSchema(name, **described[name]) for name in self._old}

    @cached_property
    def _runs(self) -> list[JoinedRun]:
        """The decisions that were acted on, and that an outcome can find."""
        live = [one for one in self.joined.runs if one.run.record["is_live"]]
        if not live:
            raise InputError("None of these decisions is by a policy that was live.")
        return [JoinedRun(run, own[~run.are_late(own) & own["id"].notna()]) for run, own in live]

    @cached_property
    def _lines(self) -> pd.DataFrame:
        parts = (
            lines.assign(run=run.name, label=run.labels.decode_known(lines["value"].to_numpy()))
            for run, lines in self._runs
        )
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def _time(self) -> Name | None:
        name = self._columns.time or (self._runs[-1].run.record["time"] or {}).get("name")
        return name if name in self._old else None

    @cached_property
    def _censored(self) -> str | None:
        found = SOLD_OUT_COLUMN if self.joined.found.get("undeclared_cap") else None
        return found if self._columns.censored is None else str(self._columns.censored)

    @cached_property
    def _flag_columns(self) -> list[str]:
        return censored_columns(self._censored, str(self._columns.target), self._old)

    @cached_property
    def _unread(self) -> list[Name]:
        """The columns that no model can use, but that one might if new rows left them empty."""
        columns, old = self._columns, self._old
        named = {columns.target, self._time, *columns.text, *columns.dates, *columns.entities}
        named |= {
            *self.named,
            *self.present.computed_with,
            *columns.unseen(old),
            *columns.trusted(),
        }
        return [
            name
            for name, values in old.items()
            if name not in {*named, *self._flag_columns}
            and (
                is_constant(values)
                or is_identifier(values)
                or (kind_of(values) == "text" and is_personal(values))
            )
        ]

    @cached_property
    def _inputs(self) -> list[Name]:
        """The columns without which a row cannot be trained on."""
        columns, old = self._columns, self._old
        unseen = {*columns.unseen(old), columns.target, *self._flag_columns, *self._unread}
        unseen -= self.present.computed_with - {columns.target, columns.weight, *columns.later()}
        unseen |= {self.baseline, *(name for name in old if str(name).startswith(PROPENSITY))}
        return [name for name in old if name not in unseen]

    @cached_property
    def _reported(self) -> pd.DataFrame:
        """The latest value that the outcomes have in each of the table's columns, by subject."""
        columns, parts = self._columns, []
        wanted = [*dict.fromkeys([*self._old, *columns.known_after, *self._flag_columns])]
        for table in self.joined.tables:
            cells = with_names(table, wanted).reset_index(drop=True)
            own = [
                name
                for name in wanted
                if name in cells and name not in (columns.id, columns.target)
            ]
            parts.append(self._parsed(cells[own], columns.formats).set_axis(table.index))
        rows = pd.concat(parts)
        return rows.groupby(level=0).last()

    def _cells(self) -> pd.DataFrame:
        """Return the logged rows. What the log lacks comes from the outcomes, if they have it."""
        parts = []
        for run, lines in self._runs:
            cells = run.lines(CELL).rename(columns=lambda one: one.removeprefix(CELL))
            cells = with_names(cells.reindex(lines.index), [*self._old])
            logged = self._parsed(cells[[name for name in cells if name in self._old]], None)
            reported = self._reported.reindex(lines["subject"]).set_axis(lines.index)
            parts.append(logged.join(reported.drop(columns=logged.columns, errors="ignore")))
        cells, lines = _stacked(parts), self._lines
        cells[self._columns.id] = lines["id"].astype(TEXT)
        if (weight := self._columns.weight) is not None:
            cells[weight] = lines["weight"]
        if self.baseline is not None and self.baseline not in cells:
            cells = cells.join(self._parsed(lines["decision"].to_frame(self.baseline), None))
        return cells

    def _have_cells(self, cells: pd.DataFrame, counts: Flags) -> Flags:
        """Mark the rows whose columns are known, in runs of which that is so for nearly all.

        Outcomes that hold only the approved rows' columns would otherwise leave the others out.
        """
        lines, whole = self._lines, []
        for table in self.joined.tables:
            if {*self._inputs} <= {*with_names(table, self._inputs)}:
                whole.append(table.index)
        is_logged = lines["run"].isin([run.name for run, _ in self._runs if run.cell_names])
        has_cells = is_logged | lines["subject"].isin(np.concatenate([[], *whole]))
        lacking = (~has_cells)[counts].groupby(lines["run"]).mean()
        return np.asarray(has_cells & (lines["run"].map(lacking) <= MAX_UNREPORTED))

    def _keys(self, cells: pd.DataFrame) -> Any:
        """Return what tells the logged rows apart: the id with the time, or with the features."""
        lines = self._lines
        if self._time is not None:
            return pd.MultiIndex.from_arrays([lines["id"], lines["time"]])
        return pd.MultiIndex.from_arrays([lines["id"], row_digests(cells, self._shared(cells))])

    def _shared(self, cells: pd.DataFrame) -> list[Name]:
        """Return the columns that every run has given its rows."""
        runs = self._lines["run"]
        present = (name for name in self._inputs if name in cells)
        return [name for name in present if cells[name].notna().groupby(runs).any().all()]

    def _places(self, cells: pd.DataFrame) -> Positions:
        """Return each logged row's place in the table, or -1. An id may come back another time."""
        if self._time is not None:
            return self._find(self._lines["id"], self._lines["time"])
        own = [self._ids, row_digests(self._old, self._shared(cells))]
        return _positions(pd.MultiIndex.from_arrays(own), self._keys(cells))

    @cached_property
    def _ids(self) -> pd.Series:
        if self._columns.id not in self._old:
            return pd.Series(None, self._old.index, dtype=TEXT)
        return as_ids(self._old[self._columns.id])

    def _find(self, ids: pd.Series, times: pd.Series) -> Positions:
        """Find rows by id and time. An id that occurs once may have no time, or only its day."""
        own = as_times(self._old.get(self._time), len(self._old))
        exact = _positions(*map(pd.MultiIndex.from_arrays, ([self._ids, own], [ids, times])))
        single = _positions(pd.Index(self._ids.mask(self._ids.duplicated(keep=False))), ids)
        is_dated = self._time is not None and self._schemas[self._time].kind == "date"
        unit, times = SECONDS_PER_DAY if is_dated else 0, times.to_numpy()
        # Two times of one day are different rows, unless one of them is only the day.
        is_same_day = np.zeros(len(ids), dtype=bool)
        for one, other in ((times, own[single]), (own[single], times)) if unit else ():
            is_same_day |= one // unit * unit == other
        is_same = np.isnan(times) | is_same_day
        is_only = ~ids.duplicated(keep=False).to_numpy()
        found = np.where(is_only & is_same, single, -1)
        return np.where((exact >= 0) & ~np.isnan(times), exact, found)

    def _outcomes(self, lines: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that come with the outcome."""
        columns = self._columns
        given = {columns.target: lines["label"]}
        given |= dict.fromkeys(as_names(columns.duration), lines["age"])
        outcomes = self._parsed(pd.DataFrame(given), None)
        for name in (name for name in columns.known_after if name in cells):
            outcomes[name] = cells[name].mask(lines["state"] == HIDDEN)
        if self._censored is None:
            return outcomes
        is_given = lines["flag"].notna()
        shown = cells.reindex(columns=self._flag_columns)[is_given]
        own = lines[~is_given & lines["state"].isin([KNOWN, SOLD_OUT])]
        derived = columns_showing(
            self._censored, str(columns.target), self._flag_columns, own, cells
        )
        flags = _stacked([shown, self._parsed(derived, None)], ignore_index=False)
        return outcomes.join(flags.drop(columns=outcomes.columns, errors="ignore"))

    def _others(self) -> tuple[pd.DataFrame, Positions]:
        """Return the outcomes of the table's rows that were never logged, and their places."""
        others, labels = self.joined.others, self._runs[-1].run.labels
        values, places = labels.recognize(others["label"]), self._find(others["id"], others["time"])
        is_open = others["label"].isna().to_numpy()
        is_read = (places >= 0) & (are_known(values) | is_open)
        if self._censored is not None:  # No order was logged that could show whether it sold out.
            is_read &= others["flag"].notna().to_numpy()
        lines = others.assign(label=labels.decode_known(values), value=values, state=KNOWN)[is_read]
        cells = self._reported.reindex(lines["subject"]).set_axis(lines.index)
        return self._outcomes(lines, cells), places[is_read]

    def _updated(
        self, table: pd.DataFrame, outcomes: pd.DataFrame, places: Positions
    ) -> tuple[pd.DataFrame, int]:
        """Put newer outcomes in place of the table's, and count the rows that change.

        A report that a row is open is older than its outcome, and than a greater age.
        """
        target, duration = self._columns.target, self._columns.duration
        before = table.reindex(columns=outcomes.columns).iloc[places].set_axis(outcomes.index)
        is_newer = outcomes[target].notna()
        if duration is not None:
            had_outcome = are_known(self._runs[-1].run.labels.recognize(before[target]))
            is_newer |= ~had_outcome & ~(before[duration] > outcomes[duration])
            is_newer &= outcomes[duration].notna() | had_outcome
        newer = outcomes.set_axis(places)[is_newer.to_numpy()]
        newer = newer[~newer.index.duplicated(keep="last")]
        table, changed = table.copy(), set()
        for name, given in newer.items():
            values, own = given.dropna(), table.get(name, pd.Series(np.nan, table.index))
            changed |= {
                *values.index[values.astype(object) != own[values.index].astype(object).fillna("")]
            }
            parts = [own.drop(values.index).to_frame(name), values.to_frame(name)]
            table[name] = _stacked(parts, ignore_index=False)[name]
        return table, len(changed)

    def _decisions(self, cells: pd.DataFrame) -> pd.DataFrame:
        """Return how the logged rows got their actions, where training needs to know that."""
        columns, lines = self._columns, self._lines
        is_hiding = (lines["state"] == HIDDEN).any() or any(
            one.run.hidden_actions for one in self._runs
        )
        if columns.treatment is None and not is_hiding:
            return lines[[]]
        table = pd.concat([propensities(*one) for one in self._runs], ignore_index=True).fillna(0.0)
        if isinstance(columns.propensity, str) and columns.treatment is None:
            table = lines["chance"].to_frame(columns.propensity)
        elif isinstance(columns.propensity, str):
            own = table.columns.get_indexer(PROPENSITY + lines["decision"])
            table[columns.propensity] = table.to_numpy()[np.arange(len(table)), own]
        if columns.treatment is not None:
            table[columns.treatment] = lines["decision"]
        return table

    def _with_design(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give an experiment's rows the propensities that the settings state."""
        columns, actions = self._columns, self._runs[-1].run.actions
        if columns.treatment is None:
            return table
        assignment = Assignment.of(columns.treatment, columns.propensity, actions, table)
        stated = assignment.read(table, actions, np.ones(len(table)), np.zeros(len(table), int))
        if stated.received is None:
            raise InputError("The table's propensities are estimated, and the log's are known.")
        if stated.propensities is None:
            return table
        names = [f"{PROPENSITY}{action}" for action in actions]
        return table.assign(**dict(zip(names, stated.propensities.T, strict=True)))

    def _with_flags(self, table: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
        """Say that no row sold out that was trained on as if it had not."""
        if self._flag_columns != [self._censored] or self._censored in self._old:
            return table
        flags = table.get(self._censored, pd.Series(False, table.index))
        return table.assign(**{str(self._censored): flags.astype("boolean").fillna(False)})

    def _parsed(self, cells: pd.DataFrame, formats: Any) -> pd.DataFrame:
        """Read cells as the table's own. Without ``formats``, they are as the log holds them."""
        parsed = {}
        for name, values in cells.items():
            schema = self._schemas.get(name) or ColumnSchema.infer(name, values, plain=True)
            if formats is None:
                schema = ColumnSchema(name, schema.kind)
                is_typed = kind_of(values) == schema.kind and values.dtype.kind != "O"
                values = values if is_typed or values.dtype.kind == "f" else values.astype(TEXT)
            parser, own = Parser([schema], formats or {"number": "."}), values.to_frame(name)
            own.attrs = {**cells.attrs}
            if schema.kind != "other" and values.notna().any():
                parsed[name] = on_usable_rows(parser.parse, own, [])[name]
        return pd.DataFrame(parsed, cells.index).reindex(columns=cells.columns)

    def _as_stored(self, table: pd.DataFrame) -> pd.DataFrame:
        """Give times their zones back, and keep as categories the numbers that were made so."""
        for name in (name for name in self._old if name in table):
            if (zone := self._schemas[name].zone) and self._schemas[name].kind == "date":
                is_summer = np.zeros(len(table), dtype=bool)
                table[name] = table[name].dt.tz_localize(zone, is_summer, "shift_forward")
            elif self._old[name].dtype == "category":
                table[name] = table[name].astype("category")
        return table


def with_logged_formats(record: RowRecord, log: DecisionLog) -> RowRecord:
    """Give a Parquet table's record the formats in which the latest live policy got its rows.

    Parquet keeps no format, and the next policy could otherwise not tell how to read 03/04/2026.
    """
    runs = log.runs() if PurePath(record["source"]).suffix.lower() in PARQUET else []
    live = next((run for run in reversed(runs) if run.record["is_live"]), None)
    columns = dict(record["columns"])
    for name, earlier in ((live and live.record.get("table_columns")) or {}).items():
        if name in columns and columns[name]["kind"] == earlier["kind"]:
            own = {key: columns[name][key] or earlier[key] for key in ("format", "unit")}
            columns[name] = columns[name] | own
    return record | {"columns": columns}


def propensities(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    """Return each line's probability of each action, which is 1 or 0 unless the run explored."""
    by_action = {
        f"{PROPENSITY}{action}": lines.get(
            f"{EXPLORED}propensity.{code}", 1.0 * (lines["action"] == code)
        )
        for code, action in enumerate(run.actions)
    }
    return pd.DataFrame(by_action)


def _positions(known: pd.Index, wanted: Any) -> Positions:
    """Return where each wanted key is among the known ones, or -1. Of equal ones, the last."""
    last = np.flatnonzero(~known.duplicated(keep="last"))
    return np.append(last, -1)[known[last].get_indexer(wanted)]


def _stacked(tables: Sequence[pd.DataFrame], *, ignore_index: bool = True) -> pd.DataFrame:
    """Put tables below each other. A column that is empty in one takes its type from the others."""
    if ignore_index:
        starts = np.cumsum([0, *map(len, tables)])
        tables = [
            one.set_axis(start + np.arange(len(one)))
            for one, start in zip(tables, starts, strict=False)
        ]
    index = pd.Index(np.concatenate([one.index for one in tables]))
    names = dict.fromkeys(name for one in tables for name in one)
    columns = {name: _column([one[name] for one in tables if name in one]) for name in names}
    return pd.DataFrame({name: one.reindex(index) for name, one in columns.items()}, index)


def _column(parts: list[pd.Series]) -> pd.Series:
    """Join a column's filled cells, in a type that can also hold empty ones."""
    filled = [one.dropna() for one in parts if one.notna().any()] or [parts[0][:0]]
    kinds = {*map(kind_of, filled)}
    if "text" in kinds:
        return pd.concat([one.astype(TEXT) for one in filled])
    if kinds == {"boolean"}:
        return pd.concat(filled).astype("boolean")
    if kinds == {"boolean", "number"}:
        return pd.concat([one.astype(np.float64) for one in filled])
    values = pd.concat(filled)
    return values.astype("Int64") if values.dtype.kind == "i" else values
