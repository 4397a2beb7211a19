"""Rows that got another action than the one that was decided.

People choose what to overrule by things that the policy did not see. So the money is counted by the
action that was taken, but the policy is judged, and the next one trained, by its own decisions.
"""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, Name
from bottomline.data.labels import encode
from bottomline.deploy.decision_log import EXPLORED, NUMERIC, LoggedRun
from bottomline.deploy.logged_payoffs import actions_of, with_payoffs
from bottomline.deploy.other_actions import with_actions
from bottomline.deploy.paired import Pair, paired_figures
from bottomline.deploy.sold_out import SUPPLY, capped_by_supply
from bottomline.deploy.states import HIDDEN, KNOWN, SOLD_OUT, UNKNOWN
from bottomline.errors import InputError, listing
from bottomline.report.summary import Figures

# A quantity that was stored in single precision is off by less than this share.
SAME_QUANTITY = 1e-6


def with_overrides(
    run: LoggedRun, lines: pd.DataFrame, got: pd.Series, name: Name | None, own: Any
) -> pd.DataFrame:
    """Give a run's lines the actions that they ``got``, by the outcomes' column of this ``name``.

    The decision is kept as text in ``decided``, and as a code or a quantity in ``decided_action``.
    """
    decided, is_given = actions_of(lines), got.notna().to_numpy()
    taken = decided.copy()
    if is_given.any():
        taken[is_given] = _as_actions(run, got[is_given], lines["id"], name)
    is_overridden = ~np.isclose(taken, decided, rtol=SAME_QUANTITY, atol=0)
    lines = lines.assign(
        decided=lines["decision"], decided_action=decided, is_overridden=is_overridden
    )
    if not is_overridden.any():
        return lines
    return with_actions(run, lines, np.where(is_overridden, taken, decided), own)


def _as_actions(run: LoggedRun, got: pd.Series, ids: pd.Series, name: Name | None) -> Codes:
    codes, texts = got.factorize()
    known = [*map(str, run.actions)]
    found = np.empty(len(texts))
    for place, text in enumerate(texts):
        # A CSV file of decisions has an apostrophe before a name that looks like a formula.
        plain = pd.Series([text if text in known else text.removeprefix("'")])
        try:
            found[place] = encode(plain, run.actions, "")[0] if run.actions else float(text)
        except (InputError, ValueError):
            found[place] = np.nan
    if (odd := ~np.isfinite(found[codes])).any():
        raise InputError(
            f"The outcomes' column {name!r} holds {got[odd].iloc[0]!r} for "
            f"{ids[got.index[odd][0]]!r}, which is no action. Use "
            f"{listing(run.actions) if run.actions else 'a number'}, or an empty cell if the row "
            "got what was decided. If the column means something else, rename it or set "
            "`monitoring.action`."
        )
    return found[codes]


def are_unpriced(lines: pd.DataFrame) -> Flags:
    """Mark the overridden rows whose payoff is due, but cannot be worked out from the log."""
    is_due = (lines["state"] == KNOWN) | (lines["is_settled"] & (lines["state"] != UNKNOWN))
    has_none = lines["payoff"].isna() & lines["estimated_payoff"].isna()
    return np.asarray(lines["is_overridden"] & is_due & has_none & lines["expected_payoff"].notna())


def as_decided(run: LoggedRun, lines: pd.DataFrame, own: Any) -> pd.DataFrame:
    """Return a run's lines with its own decisions, and with only what those would have shown."""
    if not lines["is_overridden"].any():
        return lines
    is_lost = lines["is_lost"].to_numpy()
    decided = with_actions(run, lines, lines["decided_action"].to_numpy(), own)
    decided = _without_outcomes(run, decided, ~lines["would_show"].to_numpy(), HIDDEN)
    decided = _without_outcomes(run, decided, is_lost, UNKNOWN)
    decided = decided.assign(chance=lines["chance"].mask(is_lost, 0.0))
    if SUPPLY in lines and (lines["state"] == SOLD_OUT).any():
        decided = _by_lower_supply(decided, lines)
    return with_payoffs(run, decided, decided["value"].to_numpy(), own)


def _by_lower_supply(decided: pd.DataFrame, real: pd.DataFrame) -> pd.DataFrame:
    """Cap the sales by the supply that was decided, unless the real one was lower."""
    is_raised, is_cut = real[SUPPLY] > decided[SUPPLY], real[SUPPLY] < decided[SUPPLY]
    sales, is_sold_out = capped_by_supply(decided)
    of_supply = [
        name for name in (SUPPLY, NUMERIC + "sold_out", NUMERIC + "shortage") if name in real
    ]
    return decided.assign(
        **{name: decided[name].mask(is_cut, real[name]) for name in of_supply},
        value=decided["value"].mask(is_raised, sales),
        state=decided["state"].mask(is_raised & is_sold_out, SOLD_OUT),
    )


def for_training(run: LoggedRun, lines: pd.DataFrame) -> pd.DataFrame:
    """Return a run's lines with the actions and the outcomes that its propensities are true of.

    A row keeps its decided action, and has no outcome if that would have hidden it. If an override
    hid the outcome, the row had no chance to show it.
    """
    if not run.actions or not lines["is_overridden"].any():
        return lines
    is_lost = (lines["state"] == HIDDEN) & lines["is_lost"]
    certain = {
        name: lines[name].mask(is_lost, 1.0 * (lines["action"] == code))
        for code in range(len(run.actions))
        if (name := f"{EXPLORED}propensity.{code}") in lines
    }
    return _without_outcomes(run, lines, ~lines["would_show"].to_numpy(), HIDDEN).assign(
        action=lines["action"].where(is_lost, lines["decided_action"]),
        chance=lines["chance"].mask(is_lost, 0.0),
        **certain,
    )


def _without_outcomes(
    run: LoggedRun, lines: pd.DataFrame, marks: Flags, state: str
) -> pd.DataFrame:
    return lines.assign(
        state=lines["state"].mask(marks, state),
        value=np.where(marks, run.labels.unknown(len(lines)), lines["value"]),
        age=lines["age"].mask(marks),
    )


def override_gains(run: LoggedRun, lines: pd.DataFrame, own: Any) -> pd.DataFrame:
    """Return what each of a run's overrides gained over the decision, and its kind of change."""
    lines = lines[lines["is_overridden"]]
    taken, decided = actions_of(lines), lines["decided_action"].to_numpy()
    is_seen = (lines["state"] != HIDDEN).to_numpy()
    gains = Pair(run, lines, taken, decided, own).gains(1.0 * is_seen, is_seen)
    if run.actions:
        return gains.assign(decided=lines["decided"], taken=lines["decision"])
    return gains.assign(decided=None, taken=np.where(taken > decided, "higher", "lower"))


def override_figures(gains: pd.DataFrame) -> Figures:
    """Add up the overrides' gains, in all and for each kind of change, the most frequent first."""
    changes = [
        {"decided": None if pd.isna(decided) else decided, "taken": taken} | paired_figures(own)
        for (decided, taken), own in gains.groupby(["decided", "taken"], dropna=False)
    ]
    return paired_figures(gains) | {"changes": sorted(changes, key=lambda one: -one["changed"])}
