"""Today's rule: a column of current decisions, or formulas that say when each action is taken."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Flags, refuse_gaps
from bottomline.data.labels import encode, place_of
from bottomline.decisions.terms import Terms
from bottomline.errors import InputError, hint, listing
from bottomline.objectives.formulas import Formula


def todays_actions(baseline: Any, terms: Terms, frame: pd.DataFrame) -> Codes:
    """Return the action that today's rule gives each row."""
    if isinstance(baseline, Mapping):
        return _by_formulas(baseline, terms, frame)
    if not isinstance(baseline, str | int):
        raise InputError(
            f"`baseline` is a {type(baseline).__name__}. Give a column's name, a formula, "
            "or {action: formula}."
        )
    if (name := baseline_column(baseline, frame)) is not None:
        _refuse_late([str(name)], terms)
        return _recorded(frame[name], terms)
    return _as_actions(_holds(str(baseline), terms, frame), baseline, terms)


def baseline_column(baseline: Any, frame: pd.DataFrame) -> Any:
    """Return the column of current decisions, if that is what the baseline names."""
    if not isinstance(baseline, str | int):
        return None
    spelled = str(baseline).strip().strip("`")
    return next((name for name in frame.columns if str(name) == spelled), None)


def baseline_columns(baseline: Any) -> list[Any]:
    """Return every name that a baseline may mean as a column."""
    names: list[Any] = []
    for text in baseline.values() if isinstance(baseline, Mapping) else [baseline]:
        if isinstance(text, str):
            names.append(text.strip().strip("`"))
            with suppress(InputError):
                names += Formula(text).columns
    return [*dict.fromkeys(names)]


def _recorded(values: pd.Series, terms: Terms) -> Codes:
    """Read actions by name or, where they are not names, as whether a row is flagged."""
    refuse_gaps(values, "Fill in today's decision, or leave those rows out.")
    found = values.unique().tolist()
    named = all(place_of(one, terms.actions) is not None for one in found)
    # True equals 1, but says "flagged" even where the positive label is 0.
    booleans = pd.api.types.is_bool_dtype(values) and not isinstance(terms.actions[0], bool | str)
    are_flags = all(place_of(one, (False, True)) is not None for one in found)
    if are_flags and (booleans or not named):
        return _as_actions(encode(values, (False, True), "") == 1, values.name, terms)
    return encode(values, terms.actions, f"The baseline's column {values.name!r}")


def _by_formulas(formulas: Mapping[Any, Any], terms: Terms, frame: pd.DataFrame) -> Codes:
    """Give each row the first action whose formula holds, or else the one that has no formula."""
    actions = np.full(len(frame), -1)
    left = [*range(len(terms.actions))]
    for name, formula in formulas.items():
        if (action := place_of(name, terms.actions)) is None:
            raise InputError(
                f"`baseline` names {name!r}, which is no action. {hint(name, terms.actions)}"
            )
        actions[(actions < 0) & _holds(str(formula), terms, frame)] = action
        left = [one for one in left if one != action]
    if (actions >= 0).all():
        return actions
    passes = 0 in left and terms.labels.positive is not None and not terms.labels.assumed
    if len(left) != 1 and not passes:
        raise InputError(
            "`baseline` does not say what the other rows get. End it with an action whose "
            "formula is 1."
        )
    return np.where(actions < 0, left[0], actions)


def _holds(text: str, terms: Terms, frame: pd.DataFrame) -> Flags:
    formula = Formula(text)
    _refuse_late(formula.columns, terms)
    return formula.holds(frame)


def _refuse_late(read: list[str], terms: Terms) -> None:
    if late := [name for name in terms.known_after if str(name) in read]:
        raise InputError(
            f"`baseline` reads {late[0]!r}, which is in `known_after`, so it cannot be today's "
            "rule. Decide by what is known at the time."
        )


def _as_actions(flags: Flags, baseline: Any, terms: Terms) -> Codes:
    if len(terms.actions) > 2 or terms.labels.positive is None or terms.labels.assumed:
        raise InputError(
            f"`baseline` says when to act, but not with which of {listing(terms.actions)}. "
            f"Name it: {{{terms.actions[-1]}: {baseline}}}."
        )
    return flags.astype(np.intp)
