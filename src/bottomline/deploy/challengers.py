"""Policies that decided the same rows as the live one, and what they would have gained over it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes
from bottomline.deploy.decision_log import (
    EXPLORED,
    INPUT,
    NUMERIC,
    PREFERRED,
    PROBABILITY,
    LoggedRun,
    by_code,
    table_keys,
)
from bottomline.deploy.logged_payoffs import actions_of
from bottomline.deploy.other_actions import with_actions
from bottomline.deploy.outcomes import Joined, JoinedRun
from bottomline.deploy.paired import Pair, paired_figures
from bottomline.errors import InputError, listing
from bottomline.report.summary import Figures

# What the live run's lines say of each row, whichever policy decides it.
OF_THE_ROW = "id", "group", "weight", "value", "state", "estimate", "is_settled", "is_early"


def challengers(
    runs: Sequence[LoggedRun], joined: Sequence[JoinedRun], own: Any
) -> Iterator[Figures]:
    """Compare the policies of some runs with each live policy that decided the same tables.

    The ``joined`` lines have their estimates. ``own`` is as for ``with_payoffs``.
    """
    found: dict[tuple[str, str], list[pd.DataFrame]] = {}
    problems: dict[tuple[str, str], str] = {}
    for run, live, places in _matches(runs, joined):
        parts = found.setdefault(key := (run.policy, live.run.policy), [])
        try:
            gains = _gains(run, live, places, own)
        except InputError as error:
            problems[key] = str(error)
        else:
            parts.append(gains.assign(run=live.run.name))
    for (policy, live_policy), parts in found.items():
        named = {
            "policy": policy,
            "live": live_policy,
            "problem": problems.get((policy, live_policy)),
        }
        yield named | (_figures(pd.concat(parts)) if parts else {"rows": 0, "verdict": None})


def shadow_outcomes(joined: Joined) -> Iterator[JoinedRun]:
    """Yield the outcomes of the shadow runs that keep a history, as no live run does."""
    keeping = [run for run in joined.challengers if run.is_shadow and "history" in run.record]
    for run, live, places in _matches(keeping, joined.runs):
        if run.labels.outcomes == live.run.labels.outcomes:
            yield JoinedRun(
                run, live.lines.loc[places.index, ["outcome", "value"]].set_axis(places)
            )


def _matches(
    runs: Sequence[LoggedRun], joined: Sequence[JoinedRun]
) -> Iterator[tuple[LoggedRun, JoinedRun, pd.Series]]:
    """Yield the runs that share rows with a live run, and those rows' positions, by the live's."""
    for live in (one for one in joined if one.run.record["is_live"]):
        for run in runs:
            if run.policy != live.run.policy and {*run.digests} & {*live.run.digests}:
                theirs = _rows(live.run).loc[live.lines.index].reset_index(names="live")
                ours = _rows(run).drop_duplicates().reset_index(names="own")
                yield run, live, theirs.merge(ours).set_index("live")["own"].rename_axis(None)


def _rows(run: LoggedRun) -> pd.DataFrame:
    """Return what identifies each of a run's rows: its table's digest, and its number there."""
    lines = run.lines("table", "row")
    return lines.assign(table=table_keys(run.digests, lines))


def _gains(run: LoggedRun, live: JoinedRun, places: pd.Series, own: Any) -> pd.DataFrame:
    """Return what a run's decisions gain over the live policy's own, by the run's payoffs.

    Neither side's random actions are compared, nor any override.
    """
    _check_alike(run, live.run)
    starts = "action", "had_outcome", "matches_training", PROBABILITY, INPUT, NUMERIC, PREFERRED
    lines, theirs = run.lines("expected_payoff", *starts).loc[places], live.lines.loc[places.index]
    if lines["expected_payoff"].isna().all():
        raise InputError("Its objective has no payoffs.")
    is_new = ~(run.are_late(lines).to_numpy() | live.run.are_late(theirs).to_numpy())
    if not is_new.any():
        raise InputError("Every row came with its outcome, or one of the two was trained on it.")
    lines, theirs = lines[is_new], theirs[is_new]
    late = [f"{INPUT}{one['name']}" for one in run.record["known_after"]]
    lines = lines.assign(**theirs[[*OF_THE_ROW, *late]].set_axis(lines.index))
    ours = np.asarray(lines.get(PREFERRED, actions_of(lines)))
    preferred = np.asarray(theirs.get(PREFERRED, theirs["decided_action"]))
    pair = Pair(run, lines, ours, _recoded(preferred, live.run, run), own)
    if run.is_experiment:
        drawn = theirs["decided_action"].to_numpy()
        chances = by_code(theirs, EXPLORED + "propensity.") if PREFERRED in theirs else None
        chances = np.eye(len(run.actions))[drawn] if chances is None else chances
        drawn, taken = (_recoded(one, live.run, run) for one in (drawn, actions_of(theirs)))
        order = _recoded(np.arange(len(run.actions)), run, live.run)
        gains = pair.gains_by_chance(drawn, taken, chances[:, order])
    else:
        gains = pair.gains(theirs["chance"].to_numpy(), theirs["would_show"].to_numpy())
    of_ours, of_theirs = (
        with_actions(live.run, theirs, one, own)["expected_payoff"]
        for one in (_recoded(ours, run, live.run), preferred)
    )
    gains = gains.set_axis(theirs.index).rename_axis("position").reset_index()
    return gains.assign(expected_by_live=(of_ours - of_theirs).to_numpy())


def _check_alike(run: LoggedRun, live: LoggedRun) -> None:
    """Raise ``InputError`` if a run's decisions cannot be set against the live run's."""
    if run.labels.outcomes != live.labels.outcomes or {*run.actions} != {*live.actions}:
        raise InputError("Its labels or its actions are not those of the live policy.")
    if live.is_experiment and not run.is_experiment:
        raise InputError("Its payoffs do not allow for the actions' effects on the outcome.")
    if run.actions and run.record["format_version"] < 4:
        raise InputError("An earlier release logged its decisions. Score the file with it again.")
    late, read = ({one["name"] for one in side.record["known_after"]} for side in (run, live))
    if lacking := sorted(late - read):
        raise InputError(f"Its payoffs need {listing(lacking)}, which the live policy's do not.")
    budgets = [(one.record["budget"], one.record.get("per", [])) for one in (run, live)]
    if budgets[0] != budgets[1] or (
        live.record["budget"] is not None and run.digests != live.digests
    ):
        raise InputError("It had another budget. Score the same files with the same budget.")


def _recoded(actions: Codes, source: LoggedRun, target: LoggedRun) -> Codes:
    """Return one run's actions in the codes of another, which may have them in another order."""
    if not source.actions:
        return actions
    return np.asarray(np.array([*map(target.actions.index, source.actions)])[actions])


def _figures(gains: pd.DataFrame) -> Figures:
    """Add up the gains, with the latest decision for each row, and say whether they are clear.

    An estimate is never proof. But a difference is not clear if either policy's estimate of the
    rows outside the interval would undo it.
    """
    gains = gains.drop_duplicates(["run", "position"], keep="last")
    figures, rows = paired_figures(gains), gains[gains["is_reported"]]
    others = rows[rows["is_changed"] & ~rows["is_bounded"]]
    by_live = others["estimate"].where(others["is_tried"], others["expected_by_live"])
    moves = [0, *((others["weight"] * one).sum() for one in (others["estimate"], by_live))]
    low, high = figures["gain_interval"] or (-np.inf, np.inf)
    verdict = "gain" if low + min(moves) > 0 else "loss" if high + max(moves) < 0 else None
    counts = {"rows": len(rows), "changed": int(rows["is_changed"].sum())}
    return figures | counts | {"waiting": len(gains) - len(rows), "verdict": verdict}
