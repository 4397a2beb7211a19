"""Reading the tables of late outcomes, in the terms of the runs that they are for."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.frames import TEXT, Floats, Name, column, column_hint, is_missing, numbers
from bottomline.data.labels import are_known
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.deploy.decision_log import (
    INPUT,
    NOT_KNOWN_YET,
    LoggedRun,
    as_ids,
    as_times,
    as_typed,
)
from bottomline.deploy.sold_out import censored_columns, flagged
from bottomline.deploy.states import Declared
from bottomline.errors import InputError
from bottomline.policy.storage import COLUMN

# The column of the actions that were taken, if no setting names one. Scoring writes this name.
DECISION = "decision"


class JoinOptions(NamedTuple):
    """The outcomes' columns, and which decisions they belong to.

    ``runs`` and ``ignore_runs`` name scoring runs, or files that were scored. ``own_objective`` is
    the project's objective and its module's digest, for a class of the user's own. ``action``
    names the column of the actions that were taken, and ``baseline`` any that has them in the
    training table.
    """

    id: Name
    target: Name
    formats: Mapping[str, str | None]
    runs: Collection[str] = ()
    ignore_runs: Collection[str] = ()
    repeats: Literal["first", "last", "all"] | None = None
    own_objective: Any = None
    treatment: Name | None = None
    declared: Declared = Declared()
    action: Name | None = None
    baseline: Name | None = None


def action_column(tables: Collection[pd.DataFrame], options: JoinOptions) -> Name | None:
    """Return the column that says which action each row really got, if any table has one."""
    usual = [options.treatment, DECISION]
    for table in tables:  # If it says which rows sold out, it has the orders that were placed.
        read = censored_columns(options.declared.censored, options.target, table)
        usual += [options.baseline] * (options.baseline in read)
    usual = [one for one in usual if one not in (options.id, options.target)]
    for name in filter(None, [options.action] if options.action else usual):
        if any(name in with_names(table, [name]) for table in tables):
            return name
    if options.action:
        advice = column_hint(next(iter(tables)), options.action)
        raise InputError(
            f"`monitoring.action` names {options.action!r}, which the outcomes lack. {advice}"
        )
    return None


def read_outcomes(
    name: str, table: pd.DataFrame, runs: list[LoggedRun], options: JoinOptions
) -> pd.DataFrame:
    """Return each row's id and time, and any label, late amounts, age, sold-out flag and action."""
    late = {one["name"]: one for run in runs for one in run.record["known_after"]}
    time = runs[-1].record["time"]
    columns = [*map(COLUMN.from_dict, [*late.values(), *filter(None, [time])])]
    table = with_names(
        table,
        [
            options.id,
            options.target,
            *(one.name for one in columns),
            *filter(None, [options.action, options.declared.duration]),
            *censored_columns(options.declared.censored, options.target, table),
        ],
    )
    try:
        ids = as_ids(column(table, options.id, "`id`"))
        got = _actions(table, runs[-1], options)
        if options.action in table and options.target not in table:  # It lists only actions.
            table = table.reindex(columns=[*dict.fromkeys([*table, options.target, *late])])
        labels = column(table, options.target, "`data.target`")
        for amount in late:
            column(table, amount, "A payoff")
        parsed = Parser(columns, options.formats).parse(table)
        if not runs[-1].labels.classes:
            labels = _as_values(labels, runs[-1], options)
        ages, flags = _ages(table, runs[-1], options), np.full(len(table), np.nan)
        if options.declared.censored and not runs[-1].labels.classes:
            flags = flagged(options.declared.censored, table, labels, options.formats)
    except InputError as error:
        raise InputError(f"In {name}: {error}") from error
    text = as_typed(labels)
    is_label = are_known(runs[-1].labels.recognize(labels))
    is_known = is_label | ~(is_missing(labels) | text.str.lower().isin(NOT_KNOWN_YET).to_numpy())
    is_reported = is_known | ~np.isnan(ages)
    if (nameless := is_reported & ids.isna().to_numpy()).any():
        raise InputError(
            f"In {name}, row {table.index[nameless][0]} has an outcome but no {options.id!r}. "
            "Fill it in, or remove the row."
        )
    if not is_reported.any() and got.isna().all():
        raise InputError(f"In {name}, the column {options.target!r} holds no outcome yet.")
    times = as_times(parsed.get(time["name"]) if time else None, len(table))
    label = labels.astype(object) if labels.dtype.kind in "biuf" else text.astype(object)
    amounts = {f"{INPUT}{amount}": parsed[amount] for amount in late}
    seen = {"label": label.where(is_known), "age": ages, "flag": flags}
    lines = pd.DataFrame(
        {"id": ids, "time": times, **seen, "got": got.where(ids.notna()), **amounts}
    )
    for zone in {*map(zone_of, runs)} - {zone_of(runs[-1])} if not np.isnan(times).all() else ():
        there = Parser([replace(columns[-1], zone=zone)], options.formats).parse(table)
        lines[f"time in {zone}"] = as_times(there[time["name"]], len(table))
    return lines


def _ages(table: pd.DataFrame, run: LoggedRun, options: JoinOptions) -> Floats:
    """Return each row's ``duration``, if the table has that column."""
    name = options.declared.duration
    if name is None or name not in table or len(run.labels.classes) != 2:
        return np.full(len(table), np.nan)
    ages = numbers(Parser([ColumnSchema(name, "number")], options.formats).parse(table)[name])
    if (ages < 0).any():
        raise InputError(f"The `duration` {name!r} is negative in some rows. Give each row's age.")
    return ages


def zone_of(run: LoggedRun) -> str | None:
    """Return the time zone of a run's clock."""
    return (run.record["time"] or {}).get("zone")


def _actions(table: pd.DataFrame, run: LoggedRun, options: JoinOptions) -> pd.Series:
    """Return the action that each row got, as text. It is missing if the table does not say."""
    if options.action is None or options.action not in table:
        return pd.Series(None, table.index, TEXT)
    if not run.actions:
        table = Parser([ColumnSchema(options.action, "number")], options.formats).parse(table)
    return as_typed(table[options.action])


def _as_values(cells: pd.Series, run: LoggedRun, options: JoinOptions) -> pd.Series:
    """Parse numeric outcomes as they were in training, unless this table shows another format."""
    trained = run.record.get("target") or {}
    schema = ColumnSchema(options.target, "number", trained.get("format"), trained.get("unit"))
    is_pending = cells.astype(TEXT).str.strip().str.lower().isin(NOT_KNOWN_YET)
    known = cells.mask(is_pending).to_frame(options.target)
    known.attrs = {**cells.attrs}
    return Parser([schema], options.formats).parse(known)[options.target]
