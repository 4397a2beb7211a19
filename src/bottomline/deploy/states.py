"""How much was seen of each logged decision's outcome."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Flags
from bottomline.data.labels import Label, are_known
from bottomline.deploy.decision_log import EXPLORED, NUMERIC, PREFERRED, LoggedRun
from bottomline.deploy.reported import (
    MAX_UNREPORTED,
    are_due,
    are_out_of_date,
    are_settled,
    blocks_of,
    lacking_actions,
)
from bottomline.deploy.sold_out import Capping, reach_supply
from bottomline.errors import InputError

# An outcome is unknown if it may still be reported, and hidden if the row's action rules that out.
STATES = KNOWN, OPEN, SOLD_OUT, HIDDEN, UNKNOWN = "known", "open", "sold_out", "hidden", "unknown"
# Outcomes list only the rows with a sale if they have no zero where this many were expected.
MIN_ZEROS = 5


class Declared(NamedTuple):
    """What a project says of outcomes that are seen in part, under the names of its settings."""

    hides_outcome: Collection[Label] = ()
    duration: str | None = None
    horizon: float | None = None
    censored: str | None = None
    gap: float | str | None = None
    as_of: float | str | None = None


def with_states(
    runs: Sequence[LoggedRun], tables: Sequence[pd.DataFrame], declared: Declared
) -> tuple[list[pd.DataFrame], dict[str, Any]]:
    """Say how much was seen of each run's lines. Also return what the outcomes showed as a whole.

    The lines get a ``state``, the ``chance`` that their outcome would show, and their ``block`` of
    time. One ``is_settled`` if that block has been reported fully enough to judge the policy by,
    and ``is_trainable`` if it has been so for training. The state goes by the action that was
    taken. The chance goes by the one that was decided, as does ``would_show``. A line
    ``is_lost`` if an override kept anybody from seeing the outcome of its decision.
    """
    rows = pd.concat(map(_essentials, range(len(runs)), tables), ignore_index=True)
    has_outcome = rows["has_outcome"].to_numpy()
    is_open = rows["age"].notna().to_numpy() & ~has_outcome
    named = {*map(str, declared.hides_outcome)}
    named |= {str(action) for run in runs for action in run.hidden_actions}
    found = [] if named else _hiding_actions(runs, rows, has_outcome | is_open)
    is_hidden = rows["decision"].isin([*named, *found]).to_numpy()
    is_sold_out, is_capped = _sold_out(tables, declared)
    marks = [is_hidden, is_open, is_sold_out, has_outcome]
    codes = np.select(marks, [*map(STATES.index, (HIDDEN, OPEN, SOLD_OUT, KNOWN))], len(STATES) - 1)

    has_outcome, is_open = has_outcome & ~is_hidden, is_open & ~is_hidden
    is_stale = are_out_of_date(rows, is_open, declared.horizon or 0)
    lacks_zeros = _lack_zeros(rows, is_hidden)
    is_usable, is_current = ~rows["is_young"].to_numpy(), is_open & ~is_stale

    def settled(is_reported: Flags) -> Flags:
        marked = are_settled(rows, is_reported, is_hidden)
        if lacks_zeros.any():
            marked = marked & (~lacks_zeros | are_settled(rows, is_reported, is_hidden, 0))
        return np.asarray(marked & is_usable)

    has_age = rows["age"].notna().to_numpy() | (declared.duration is None)
    added = pd.DataFrame(
        {
            "state": pd.Categorical.from_codes(codes, STATES),
            "block": blocks_of(rows, has_outcome),
            "is_settled": settled(has_outcome | (is_current & any(run.timing for run in runs))),
            "is_trainable": settled((has_outcome & has_age) | is_current),
        }
    )
    parts = np.split(np.arange(len(rows)), np.cumsum([*map(len, tables)])[:-1])
    tables = [
        _with_chances(run, lines.join(added.iloc[own].set_axis(lines.index)), {*named, *found})
        for run, lines, own in zip(runs, tables, parts, strict=True)
    ]
    facts = {
        "undeclared_hiding": found,
        "undeclared_cap": is_capped and declared.censored is None,
        "lacks_zeros": bool(lacks_zeros.any()),
        "out_of_date": int(is_stale.sum()) * bool(is_stale.sum() > MAX_UNREPORTED * is_open.sum()),
        "without_age": int((has_outcome & ~has_age).sum()),
        "hidden_with_outcome": int((rows["has_outcome"] & is_hidden).sum()),
    }
    return tables, {key: fact for key, fact in facts.items() if fact}


def _essentials(number: int, lines: pd.DataFrame) -> pd.DataFrame:
    zeros = 0.1 * (lines[NUMERIC + "lower"] == 0) if NUMERIC + "lower" in lines else 0.0
    return lines[["time", "decision", "value", "age", "is_young"]].assign(
        run=number,
        has_outcome=are_known(lines["value"].to_numpy()),
        chance_of_zero=lines.get(NUMERIC + "zero", zeros),
    )


def _hiding_actions(runs: Sequence[LoggedRun], rows: pd.DataFrame, is_reported: Flags) -> list[str]:
    """Return the actions whose rows have (almost) no outcomes, although others' have.

    A list of one label, such as of chargebacks, lacks most rows of some action for another reason.
    """
    if not runs[-1].actions or runs[-1].is_experiment:
        return []
    if rows["value"][rows["has_outcome"]].nunique() < 2:
        return []
    is_due = are_due(rows, is_reported, np.zeros(len(rows), dtype=bool))
    return lacking_actions(rows["decision"][is_due], is_reported[is_due])


def _sold_out(tables: Sequence[pd.DataFrame], declared: Declared) -> tuple[Flags, bool]:
    """Mark the rows that sold out, by the outcomes' own flags or else by the logged orders.

    Also say whether the outcomes that have no flags are capped by those orders.
    """
    unflagged = [one["value"].where(one["flag"].isna()).to_numpy(np.float64) for one in tables]
    counts = [*map(Capping.of, tables, unflagged)]
    is_capped = sum((one for one in counts if not one.is_ruled_out), Capping()).is_clear
    marks = []
    for lines, values, own in zip(tables, unflagged, counts, strict=True):
        is_unclear = own.is_ruled_out or not own.expected_above
        if declared.censored and is_unclear and (values > 0).any():
            raise InputError(
                "The logged orders do not show which rows sold out, and the outcomes lack what "
                f"`censored` reads: {declared.censored!r}. Add that to them."
            )
        applies = bool(declared.censored) or (is_capped and not own.is_ruled_out)
        marks.append((lines["flag"] == 1).to_numpy() | (applies & reach_supply(lines, values)))
    return np.concatenate(marks), is_capped


def _lack_zeros(rows: pd.DataFrame, is_hidden: Flags) -> Flags:
    """Mark the rows of the runs whose outcomes seem to leave out the rows without a sale."""
    has_outcome = rows["has_outcome"].to_numpy()
    if not rows["chance_of_zero"].any():
        return np.zeros(len(rows), dtype=bool)
    has_zero = rows["run"].isin(rows["run"][rows["value"] == 0]).to_numpy()
    suspect = are_due(rows, has_outcome, is_hidden) & ~has_zero & ~is_hidden
    evidence = min(rows["chance_of_zero"][suspect].sum(), (suspect & ~has_outcome).sum())
    return np.asarray(~has_zero & (evidence >= MIN_ZEROS))


def _with_chances(run: LoggedRun, lines: pd.DataFrame, hiding: Collection[str]) -> pd.DataFrame:
    """Add each line's chance of showing its outcome, and read none that its action hides."""
    is_hidden, would_show = lines["state"] == HIDDEN, ~lines["decided"].isin([*hiding])
    is_lost = lines["is_overridden"] & would_show & (is_hidden | run.is_experiment)
    lines, chances = lines.assign(would_show=would_show, is_lost=is_lost), 1.0 * would_show
    if hiding and PREFERRED in lines:
        showing = [code for code, action in enumerate(run.actions) if str(action) not in hiding]
        chances = lines[[f"{EXPLORED}propensity.{code}" for code in showing]].sum(axis=1)
    values = np.where(is_hidden, run.labels.unknown(len(lines)), lines["value"])
    return lines.assign(chance=chances, value=values, age=lines["age"].mask(is_hidden))
