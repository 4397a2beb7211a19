"""Joining late outcomes to the logged decisions that were taken."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.dates import SECONDS_PER_DAY
from bottomline.data.frames import TEXT, Floats, Name, hashes_of
from bottomline.data.labels import are_known
from bottomline.data.maturity import check_finished, export_time
from bottomline.data.split_keys import length_of
from bottomline.deploy.decision_log import (
    EACH,
    EXPLORED,
    INPUT,
    NUMERIC,
    PAYOFF,
    PREFERRED,
    PROBABILITY,
    DecisionLog,
    LoggedRun,
    table_keys,
)
from bottomline.deploy.logged_payoffs import with_payoffs
from bottomline.deploy.outcome_files import JoinOptions, action_column, read_outcomes, zone_of
from bottomline.deploy.overrides import with_overrides
from bottomline.deploy.reported import check_ages
from bottomline.deploy.sold_out import with_supply
from bottomline.deploy.states import Declared, with_states
from bottomline.errors import InputError, hint, listing
from bottomline.policy.deciding import DECIDED_BY

# What a spreadsheet, or a round trip through numbers, adds to an id or takes off it.
AROUND_AN_ID = r"^'?\+?0*|\.0$"


class JoinedRun(NamedTuple):
    """A run's decisions that count, on their positions in its log.

    Beside the log's columns they have the outcome's ``value``, as the labels encode it, and its
    column in a table of payoffs, ``outcome``, which is -1 if unknown. If the ``payoff`` waits for
    an amount, it is NaN and the policy's ``estimated_payoff`` stands beside it. ``with_states``
    describes how much was seen, and ``subject`` is as for ``Joined``. All of that is of the action
    that was taken, and ``with_overrides`` describes what is kept of the one that was decided.
    """

    run: LoggedRun
    lines: pd.DataFrame


class Joined(NamedTuple):
    """The runs' decisions, and how many decisions and outcomes had no part in the join.

    ``found`` is what the outcomes showed as a whole. ``others`` are the latest outcomes of the rows
    that were never logged. ``tables`` are the outcomes' own cells, each indexed by its ``subject``,
    a number that all lines about one row share. Rows after ``mature_until`` are within the gap.
    ``challengers`` are the runs of policies that were not live, and ``action`` is any column of the
    outcomes that says which actions were taken.
    """

    runs: list[JoinedRun]
    counts: dict[str, int]
    found: dict[str, Any]
    others: pd.DataFrame
    tables: list[pd.DataFrame]
    own_objective: Any
    mature_until: float
    challengers: list[LoggedRun]
    action: Name | None


def join_outcomes(
    log: DecisionLog, tables: Mapping[str, pd.DataFrame], options: JoinOptions
) -> Joined:
    """Give each outcome in some tables to the one decision that was taken for its row."""
    runs, challengers = _selected(log.runs(), options)
    options = options._replace(action=action_column(tables.values(), options))
    logged = pd.concat([_keys(run, number) for number, run in enumerate(runs)], ignore_index=True)
    if logged["id"].isna().all():
        raise InputError(
            "The logged decisions have no ids. Score those files again, with `data.id` set and by "
            "the same policy."
        )
    parts = [read_outcomes(name, table, runs, options) for name, table in tables.items()]
    listed = pd.concat(parts, ignore_index=True)
    logged["time"] = _on_latest_clock(logged, listed, runs)
    listed["typed_id"], listed["id"] = listed["id"], _as_logged(listed["id"], logged["id"])
    decisions, listed = _with_cases(_without_trials(logged), listed, runs[-1])
    listed["subject"] = listed.groupby(["id", "case"]).ngroup().fillna(-1).astype(np.intp)
    subjects = listed.loc[listed["subject"] >= 0, ["id", "case", "subject"]].drop_duplicates()
    decisions = decisions.merge(subjects, "left")
    listed["got"] = _one_action_each(listed, options)
    given = _furthest(listed[listed[["label", "age", "got"]].notna().any(axis=1)])
    is_reported = given["label"].notna() | given["age"].notna()
    if not is_reported.any():
        raise InputError(f"The column {options.target!r} is absent, or holds no outcome yet.")
    is_logged = given["subject"].isin(decisions["subject"])
    if not (is_logged & is_reported).any():
        time = runs[-1].record["time"] if given["time"].notna().any() else None
        raise InputError(
            f"No outcome belongs to a logged decision. The outcomes have ids such as "
            f"{listing(given['id'].head(2))}, and the decisions such as "
            f"{listing(logged['id'].dropna().tail(2))}. Check the column {options.id!r}"
            + (f", and that {time['name']!r} is as it was scored." if time else ".")
        )
    outcomes = _distinct(given[is_logged].copy(), runs[-1], options)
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
    others = given[~is_logged & is_reported].drop_duplicates("subject", keep="last")
    counts = {"repeated_decisions": len(logged) - len(decisions)}
    counts["outcomes_without_decision"] = len(others)
    by_table = np.split(listed["subject"].to_numpy(), np.cumsum([*map(len, parts)])[:-1])
    cells = [table.set_axis(own) for table, own in zip(tables.values(), by_table, strict=True)]
    others = _of_no_run(others, log, runs, logged["id"])
    rest = options.own_objective, mature_until, challengers, options.action
    return Joined(joined, counts, found, others, cells, *rest)


def _of_no_run(
    others: pd.DataFrame, log: DecisionLog, runs: list[LoggedRun], logged: pd.Series
) -> pd.DataFrame:
    """Leave out the outcomes that have no time, and may be for a run that was not asked for."""
    if len(others):
        ids = [run.lines("id")["id"] for run in log.runs() if run not in runs and not run.is_shadow]
        is_ambiguous = others["time"].isna() & others["id"].isin(pd.concat([logged[:0], *ids]))
        others = others[~is_ambiguous]
    return others.assign(id=others["typed_id"])


def _one_action_each(listed: pd.DataFrame, options: JoinOptions) -> pd.Series:
    """Give every line about a row the action that any of them names."""
    named = listed.loc[listed["got"].notna(), ["subject", "id", "got"]]
    named = named[~named.assign(got=named["got"].str.casefold()).duplicated()]
    if (twice := named.duplicated("subject")).any():
        raise InputError(
            f"The {options.id!r} {named['id'][twice].iloc[0]!r} has more than one action in "
            f"{options.action!r}. Keep the one that was taken."
        )
    return listed["subject"].map(named.set_index("subject")["got"]).astype(TEXT)


def _furthest(given: pd.DataFrame) -> pd.DataFrame:
    """Of a row that has been reported while it was open, keep its outcome or its greatest age."""
    if given["label"].notna().all():
        return given
    progress = given["age"].fillna(-1).mask(given["label"].notna(), np.inf)
    return given[progress == progress.groupby(given["subject"]).transform("max")]


def _selected(
    runs: list[LoggedRun], options: JoinOptions
) -> tuple[list[LoggedRun], list[LoggedRun]]:
    """Return the runs that somebody may have acted on, and those to compare the live ones with."""
    if all(run.is_shadow for run in runs):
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

    kept = [run for run in runs if not is_among(run, options.ignore_runs)]
    if not (runs := [run for run in kept if is_among(run, options.runs or names)]):
        raise InputError("`ignore_runs` leaves no scoring run to monitor. Name fewer.")
    if not (runs := [run for run in runs if not run.is_shadow]):
        raise InputError("Only shadow runs are left to monitor. Name the live run in `runs`.")
    return runs, [run for run in kept if not run.record["is_live"]]


def _keys(run: LoggedRun, number: int) -> pd.DataFrame:
    """Return what identifies each of a run's decisions, and a hash of what it would earn."""
    terms = ("decision", "weight", PAYOFF, INPUT)
    lines = run.lines("id", "time", "table", "row", "had_outcome", "matches_training", *terms)
    earnings = np.zeros(len(lines), dtype=np.uint64)
    for name in (name for name in lines if name.startswith(terms)):
        earnings = pd.util.hash_array(earnings + hashes_of(lines[name]))
    return lines[["time", "row"]].assign(
        id=lines["id"].astype(TEXT),
        run=number,
        position=np.arange(len(lines)),
        source=table_keys(run.digests, lines),
        # One that came after its outcome, or from another policy than the live one, was a trial.
        doubt=2 * run.are_late(lines) + (not run.record["is_live"]),
        earnings=earnings,
    )


def _on_latest_clock(logged: pd.DataFrame, outcomes: pd.DataFrame, runs: list[LoggedRun]) -> Floats:
    """Return the decisions' times, moved to the latest run's zone as the outcomes' times are."""
    times = logged["time"].to_numpy(copy=True)
    for number, run in enumerate(runs):
        if (name := f"time in {zone_of(run)}") in outcomes:
            both = outcomes[[name, "time"]].dropna().drop_duplicates().sort_values(name)
            if len(both):
                own = (logged["run"] == number).to_numpy()
                times[own] += np.interp(times[own], both[name], both["time"] - both[name])
    return times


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
    has_explored = PREFERRED in run.record["columns"]
    lines = run.lines(*names, DECIDED_BY, *starts, *[EACH] * has_explored).iloc[
        decisions["position"]
    ]
    theirs = outcomes.reindex(decisions["found"]).set_axis(lines.index)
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
    lines = with_supply(run, lines, options.own_objective)
    return with_overrides(run, lines, theirs["got"], options.action, options.own_objective)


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
