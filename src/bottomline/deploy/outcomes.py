"""Joining late outcomes to the logged decisions that were taken."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.column_schema import ColumnSchema
from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import (
    TEXT,
    Floats,
    Name,
    column,
    hashes_of,
    is_missing,
    numbers,
)
from bottomline.data.labels import are_known, encode
from bottomline.data.maturity import check_finished, export_time
from bottomline.data.parsing import Parser
from bottomline.data.spelling import with_names
from bottomline.data.split_keys import length_of
from bottomline.deploy.decision_log import (
    EXPLORED,
    INPUT,
    NOT_KNOWN_YET,
    NUMERIC,
    PAYOFF,
    PROBABILITY,
    DecisionLog,
    LoggedRun,
    as_ids,
    as_times,
    as_typed,
)
from bottomline.deploy.logged_payoffs import with_payoffs
from bottomline.deploy.reported import check_ages
from bottomline.deploy.sold_out import censored_columns, flagged, with_supply
from bottomline.deploy.states import Declared, with_states
from bottomline.errors import InputError, hint, listing
from bottomline.policy.storage import COLUMN

# What a spreadsheet, or a round trip through numbers, adds to an id or takes off it.
AROUND_AN_ID = r"^'?\+?0*|\.0$"


class JoinOptions(NamedTuple):
    """The outcomes' columns, and which decisions they belong to.

    ``runs`` and ``ignore_runs`` name scoring runs, or files that were scored. ``own_objective`` is
    the project's objective and its module's digest, for a class of the user's own.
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


class JoinedRun(NamedTuple):
    """A run's decisions that count, on their positions in its log.

    Beside the log's columns they have the outcome's ``value``, as the labels encode it, and its
    column in a table of payoffs, ``outcome``, which is -1 if unknown. If the ``payoff`` waits for
    an amount, it is NaN and the policy's ``estimated_payoff`` stands beside it. ``with_states``
    describes how much was seen, and ``subject`` is as for ``Joined``.
    """

    run: LoggedRun
    lines: pd.DataFrame


class Joined(NamedTuple):
    """The runs' decisions, and how many decisions and outcomes had no part in the join.

    ``found`` is what the outcomes showed as a whole. ``others`` are the latest outcomes of the rows
    that were never logged. ``tables`` are the outcomes' own cells, each indexed by its ``subject``,
    a number that all lines about one row share. Rows after ``mature_until`` are within the gap.
    """

    runs: list[JoinedRun]
    counts: dict[str, int]
    found: dict[str, Any]
    others: pd.DataFrame
    tables: list[pd.DataFrame]
    own_objective: Any
    mature_until: float


def join_outcomes(
    log: DecisionLog, tables: Mapping[str, pd.DataFrame], options: JoinOptions
) -> Joined:
    """Give each outcome in some tables to the one decision that was taken for its row."""
    runs = _selected(log.runs(), options)
    logged = pd.concat([_keys(run, number) for number, run in enumerate(runs)], ignore_index=True)
    if logged["id"].isna().all():
        raise InputError(
            "The logged decisions have no ids. Score those files again, with `data.id` set and by "
            "the same policy."
        )
    parts = [_parsed(name, table, runs, options) for name, table in tables.items()]
    listed = pd.concat(parts, ignore_index=True)
    logged["time"] = _on_latest_clock(logged, listed, runs)
    listed["typed_id"], listed["id"] = listed["id"], _as_logged(listed["id"], logged["id"])
    decisions, listed = _with_cases(_without_trials(logged), listed, runs[-1])
    listed["subject"] = listed.groupby(["id", "case"]).ngroup().fillna(-1).astype(np.intp)
    subjects = listed.loc[listed["subject"] >= 0, ["id", "case", "subject"]].drop_duplicates()
    decisions = decisions.merge(subjects, "left")
    given = _furthest(listed[listed["label"].notna() | listed["age"].notna()])
    is_logged = given["subject"].isin(decisions["subject"])
    if (outcomes := given[is_logged].copy()).empty:
        time = runs[-1].record["time"] if given["time"].notna().any() else None
        raise InputError(
            f"No outcome belongs to a logged decision. The outcomes have ids such as "
            f"{listing(given['id'].head(2))}, and the decisions such as "
            f"{listing(logged['id'].dropna().tail(2))}. Check the column {options.id!r}"
            + (f", and that {time['name']!r} is as it was scored." if time else ".")
        )
    outcomes = _distinct(outcomes, runs[-1], options)
    decisions = decisions.merge(outcomes[["id", "case"]].reset_index(names="found"), "left")
    decisions = _one_for_each(decisions, runs, options)
    used = [runs[number] for number in np.unique(decisions["run"])]
    by_run = zip(used, (own for _, own in decisions.groupby("run")), strict=True)
    mature_until = _mature_until(runs[-1], decisions, outcomes, options.declared)
    lines = [_with_outcomes(run, own, outcomes, options, mature_until) for run, own in by_run]
    lines, found = with_states(used, lines, options.declared)
    joined = [
        JoinedRun(run, with_payoffs(run, own, own["value"].to_numpy(), options.own_objective))
        for run, own in zip(used, lines, strict=True)
    ]
    others = given[~is_logged].drop_duplicates("subject", keep="last")
    counts = {"repeated_decisions": len(logged) - len(decisions)}
    counts["outcomes_without_decision"] = len(others)
    by_table = np.split(listed["subject"].to_numpy(), np.cumsum([*map(len, parts)])[:-1])
    cells = [table.set_axis(own) for table, own in zip(tables.values(), by_table, strict=True)]
    others = _of_no_run(others, log, runs, logged["id"])
    return Joined(joined, counts, found, others, cells, options.own_objective, mature_until)


def _of_no_run(
    others: pd.DataFrame, log: DecisionLog, runs: list[LoggedRun], logged: pd.Series
) -> pd.DataFrame:
    """Leave out the outcomes that have no time, and may be for a run that was not asked for."""
    if len(others):
        ids = [run.lines("id")["id"] for run in log.runs() if run not in runs]
        is_ambiguous = others["time"].isna() & others["id"].isin(pd.concat([logged[:0], *ids]))
        others = others[~is_ambiguous]
    return others.assign(id=others["typed_id"])


def _furthest(given: pd.DataFrame) -> pd.DataFrame:
    """Of a row that has been reported while it was open, keep its outcome or its greatest age."""
    if given["label"].notna().all():
        return given
    progress = given["age"].mask(given["label"].notna(), np.inf)
    return given[progress == progress.groupby(given["subject"]).transform("max")]


def _selected(runs: list[LoggedRun], options: JoinOptions) -> list[LoggedRun]:
    if not runs:
        raise InputError("No decision has been logged yet. Run the scoring pipeline first.")
    names = [name for run in runs for name in (run.name, run.source)]
    for key, wanted in {"runs": options.runs, "ignore_runs": options.ignore_runs}.items():
        if unknown := [name for name in wanted if name not in names]:
            raise InputError(
                f"`{key}` names {unknown[0]!r}, which is no scoring run and no file that was "
                f"scored. {hint(unknown[0], dict.fromkeys(reversed(names)))}"
            )

    def is_among(run: LoggedRun, some: Collection[str]) -> bool:
        return run.name in some or run.source in some

    runs = [run for run in runs if is_among(run, options.runs or names)]
    if not (runs := [run for run in runs if not is_among(run, options.ignore_runs)]):
        raise InputError("`ignore_runs` leaves no scoring run to monitor. Name fewer.")
    return runs


def _keys(run: LoggedRun, number: int) -> pd.DataFrame:
    """Return what identifies each of a run's decisions, and a hash of what it would earn."""
    terms = ("decision", "weight", PAYOFF, INPUT)
    lines = run.lines("id", "time", "table", "row", "had_outcome", "matches_training", *terms)
    digests = np.array([int(digest[:15], 16) for _, digest in run.record["tables"]])
    earnings = np.zeros(len(lines), dtype=np.uint64)
    for name in (name for name in lines if name.startswith(terms)):
        earnings = pd.util.hash_array(earnings + hashes_of(lines[name]))
    return lines[["time", "row"]].assign(
        id=lines["id"].astype(TEXT),
        run=number,
        position=np.arange(len(lines)),
        source=digests[lines["table"]],
        # One that came after its outcome, or from another policy than the live one, was a trial.
        doubt=2 * run.are_late(lines) + (not run.record["is_live"]),
        earnings=earnings,
    )


def _parsed(
    name: str, table: pd.DataFrame, runs: list[LoggedRun], options: JoinOptions
) -> pd.DataFrame:
    """Return each row's id and time, any label and late amounts, and any age and sold-out flag."""
    late = {one["name"]: one for run in runs for one in run.record["known_after"]}
    time = runs[-1].record["time"]
    columns = [*map(COLUMN.from_dict, [*late.values(), *filter(None, [time])])]
    table = with_names(
        table,
        [
            options.id,
            options.target,
            *(one.name for one in columns),
            *filter(None, [options.treatment, options.declared.duration]),
            *censored_columns(options.declared.censored, options.target, table),
        ],
    )
    try:
        ids = as_ids(column(table, options.id, "`id`"))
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
    if not is_reported.any():
        raise InputError(f"In {name}, the column {options.target!r} holds no outcome yet.")
    times = as_times(parsed.get(time["name"]) if time else None, len(table))
    label = labels.astype(object) if labels.dtype.kind in "biuf" else text.astype(object)
    amounts = {f"{INPUT}{amount}": parsed[amount] for amount in late}
    got = as_typed(table[options.treatment]) if options.treatment in table else None
    seen = {"label": label.where(is_known), "age": ages, "flag": flags}
    lines = pd.DataFrame({"id": ids, "time": times, **seen, "got": got, **amounts})
    for zone in {*map(_zone, runs)} - {_zone(runs[-1])} if not np.isnan(times).all() else ():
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


def _zone(run: LoggedRun) -> str | None:
    return (run.record["time"] or {}).get("zone")


def _on_latest_clock(logged: pd.DataFrame, outcomes: pd.DataFrame, runs: list[LoggedRun]) -> Floats:
    """Return the decisions' times, moved to the latest run's zone as the outcomes' times are."""
    times = logged["time"].to_numpy(copy=True)
    for number, run in enumerate(runs):
        if (name := f"time in {_zone(run)}") in outcomes:
            both = outcomes[[name, "time"]].dropna().drop_duplicates().sort_values(name)
            if len(both):
                own = (logged["run"] == number).to_numpy()
                times[own] += np.interp(times[own], both[name], both["time"] - both[name])
    return times


def _as_values(cells: pd.Series, run: LoggedRun, options: JoinOptions) -> pd.Series:
    """Parse numeric outcomes as they were in training, unless this table shows another format."""
    trained = run.record.get("target") or {}
    schema = ColumnSchema(options.target, "number", trained.get("format"), trained.get("unit"))
    is_pending = cells.astype(TEXT).str.strip().str.lower().isin(NOT_KNOWN_YET)
    known = cells.mask(is_pending).to_frame(options.target)
    known.attrs = {**cells.attrs}
    return Parser([schema], options.formats).parse(known)[options.target]


def _as_logged(ids: pd.Series, logged: pd.Series) -> pd.Series:
    """Spell ids as the log does, where a spreadsheet has changed them and only one id fits."""
    known = pd.Index(logged.dropna().unique())
    if not (unmatched := known.get_indexer(ids) < 0).any():
        return ids

    def plain(some: Any) -> Any:
        return some.str.replace(AROUND_AN_ID, "", regex=True)

    spellings = pd.Series(known, plain(known))
    spellings = spellings[~spellings.index.duplicated(keep=False)]
    return ids.mask(unmatched, plain(ids[unmatched]).map(spellings).astype(TEXT)).fillna(ids)


def _without_trials(logged: pd.DataFrame) -> pd.DataFrame:
    """Leave out each decision that nobody can have acted on, if its row has a likelier one."""
    least = logged.groupby(["id", "time"], dropna=False)["doubt"].transform("min")
    return logged[(logged["doubt"] == least) | logged["id"].isna()]


def _with_cases(
    decisions: pd.DataFrame, outcomes: pd.DataFrame, run: LoggedRun
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Add to both tables the ``case`` that, with the id, says which row is meant.

    It is the time, if both have one. An id that occurs only once may have lost its time of day.
    """
    if outcomes["time"].isna().all():
        return decisions.assign(case=-np.inf), outcomes.assign(case=-np.inf)
    times = decisions.groupby("id")["time"].agg(["nunique", "first"]).reindex(outcomes["id"])
    times = times.set_axis(outcomes.index)
    is_only = (times["nunique"] <= 1) & (outcomes.groupby("id")["time"].transform("nunique") <= 1)
    slack = SECONDS_PER_DAY if run.record["time"]["kind"] == "date" else 0
    is_same = is_only & ~((outcomes["time"] - times["first"]).abs() > max(slack - 1, 0))
    cases = outcomes["time"].mask(is_same, times["first"]).fillna(-np.inf)
    return decisions.assign(case=decisions["time"].fillna(-np.inf)), outcomes.assign(case=cases)


def _distinct(outcomes: pd.DataFrame, run: LoggedRun, options: JoinOptions) -> pd.DataFrame:
    """Return one outcome for each row that was decided, unless the tables contradict each other."""
    codes = run.labels.recognize(outcomes["label"])
    outcomes["code"] = np.where(are_known(codes), codes, -1 - outcomes["label"].factorize()[0])
    amounts = [name for name in outcomes if name.startswith(INPUT)]
    if outcomes.duplicated("subject").any():  # A later file may fill in what an earlier one lacks.
        filled = [*amounts, "age", "flag"]
        outcomes[filled] = outcomes[filled].fillna(
            outcomes.groupby("subject")[filled].transform("last")
        )
    outcomes = outcomes.drop_duplicates(["id", "case", "code", *amounts], keep="last")
    if (twice := outcomes.duplicated(["id", "case"])).any():
        raise InputError(
            f"The {options.id!r} {outcomes['id'][twice].iloc[0]!r} has more than one outcome, and "
            "they differ. Keep one line for each row that was decided."
        )
    return outcomes.reset_index(drop=True)


def _one_for_each(
    decisions: pd.DataFrame, runs: list[LoggedRun], options: JoinOptions
) -> pd.DataFrame:
    """Keep one decision for each outcome. Stop if it matters which, and the user has not said."""
    differing = decisions.dropna(subset="found").drop_duplicates(["found", "time", "earnings"])
    if options.repeats is None and (twice := differing.duplicated("found", keep=False)).any():
        first = differing[differing["found"] == differing["found"][twice].iloc[0]]
        made_by = [runs[number] for number in first["run"].unique()[:3]]
        where = " and ".join(f"{run.name} ({run.source})" for run in made_by)
        advice = "Name a run that nobody acted on in `ignore_runs`"
        if first["time"].nunique() > 1:
            advice = f"Add the column {runs[-1].record['time']['name']!r} to the outcomes"
        raise InputError(
            f"The {options.id!r} {first['id'].iloc[0]!r} has {len(first)} different decisions, by "
            f"the scoring runs {where}, so it is unclear which its outcome belongs to. {advice}, "
            "or name the runs that the outcomes are for in `runs`, or set `repeats` to first, last "
            "or all."
        )
    keep = "first" if options.repeats == "first" else "last"
    decisions = decisions.drop_duplicates(["source", "row"], keep=keep)
    if options.repeats == "all":
        return decisions
    has_outcome = decisions["found"].notna()
    with_outcome = decisions.duplicated("found", keep=keep) & has_outcome
    without = decisions.duplicated(["id", "time", "earnings"], keep=keep) & decisions["id"].notna()
    return decisions[~(with_outcome | (without & ~has_outcome))]


def _with_outcomes(
    run: LoggedRun,
    decisions: pd.DataFrame,
    outcomes: pd.DataFrame,
    options: JoinOptions,
    mature_until: float,
) -> pd.DataFrame:
    names = ("id", "time", "group", "weight", "action", "decision", "expected_payoff")
    starts = "matches_training", "had_outcome", PROBABILITY, PAYOFF, INPUT, NUMERIC, EXPLORED
    lines = run.lines(*names, *starts).iloc[decisions["position"]]
    theirs = outcomes.reindex(decisions["found"]).set_axis(lines.index)
    _check_carried_out(run, lines, theirs["got"].dropna(), options)
    codes = run.labels.recognize(theirs["label"])
    if (odd := ~are_known(codes) & theirs["label"].notna().to_numpy()).any():
        raise InputError(
            f"Column {options.target!r} holds {theirs['label'][odd].iloc[0]!r}, which is "
            f"{run.labels.not_one}. Correct it, or leave the cell empty if the outcome is not "
            "known yet."
        )
    late = [f"{INPUT}{one['name']}" for one in run.record["known_after"]]
    declared, ages = options.declared, theirs["age"].to_numpy(np.float64)
    if declared.horizon is not None:  # The outcome is the one at the horizon.
        check_ages(run.timing, codes, ages, declared.horizon)
        codes[(ages > declared.horizon) | ((ages == declared.horizon) & (codes < 0))] = 0
    is_young = decisions["time"].to_numpy() > mature_until
    lines = lines.join(theirs[late]).assign(
        value=np.where(is_young, run.labels.unknown(len(lines)), codes),
        age=ages,
        flag=theirs["flag"].mask(is_young),
        is_young=is_young,
        subject=decisions["subject"].to_numpy(),
    )
    return with_supply(run, lines, options.own_objective)


def _mature_until(
    run: LoggedRun, decisions: pd.DataFrame, outcomes: pd.DataFrame, declared: Declared
) -> float:
    """Return the latest time that is as old as the gap. With a ``duration``, younger is open."""
    if not declared.gap or declared.duration or not run.record["time"]:
        return np.inf
    is_dated = run.record["time"]["kind"] == "date"
    gap = length_of(declared.gap, "gap", in_days=is_dated)
    found = decisions[["time", "found"]].dropna()
    codes = run.labels.recognize(outcomes["label"].reindex(found["found"]))
    times, codes = found["time"].to_numpy()[are_known(codes)], codes[are_known(codes)]
    until = export_time(declared.as_of, times, is_dated=is_dated) - gap
    if run.labels.classes:
        check_finished(times[times <= until], codes[times <= until], gap, declared.as_of)
    return until


def _check_carried_out(
    run: LoggedRun, lines: pd.DataFrame, got: pd.Series, options: JoinOptions
) -> None:
    """Stop if the outcomes say that some rows got another action than they were given."""
    if got.empty or not run.actions:
        return
    codes = encode(got, run.actions, f"The outcomes' column {options.treatment!r}")
    if len(other := got.index[codes != lines["action"][got.index]]):
        raise InputError(
            f"By {options.treatment!r}, {len(other):,} rows did not get the action that was "
            f"decided, such as {lines['id'][other[0]]!r}. Their outcomes say nothing of that "
            "action. Leave them out, or remove the column if it means something else."
        )
