"""Refusing columns that would give a figure which nobody could earn."""

from collections.abc import Collection

import pandas as pd

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, is_missing
from bottomline.data.labels import Label, Labels
from bottomline.errors import InputError, listing
from bottomline.features.leaks import (
    Leak,
    find_filled_in,
    find_leaks,
)
from bottomline.models.support import MIN_HIDDEN

# A leak is described by a value of the column, if this share of an outcome's rows have it.
MOST_ROWS = 0.9


def check_not_filled_in(
    names: Collection[Name], dataset: Dataset, labels: Labels, fix: str
) -> None:
    """Stop if one of these columns is set only in rows of one outcome, as a sale's amount is."""
    if found := find_filled_in(dataset, dataset.roles.doubted(names, "leak")):
        raise InputError(
            f"Column {found[0]!r} differs from its usual value only in rows labelled "
            f"{labels.outcomes[found[1]]!r}, so it seems to be known only after the outcome. {fix} "
            + _if_known(found[0])
        )


def check_no_treatment_among(
    names: Collection[Name], frame: pd.DataFrame, actions: Collection[Label]
) -> None:
    """Stop if one of these features holds exactly the actions' names."""
    named = {str(one).lower() for one in actions}
    for name in (name for name in names if frame[name].dtype.kind == "O"):
        if (
            frame[name].nunique() == len(named)
            and {*map(str.lower, map(str, frame[name].dropna().unique()))} == named
        ):
            raise InputError(
                f"The feature {name!r} holds the actions' names. If it is the action that each row "
                "got in a test, name it in `treatment`. If it is your current decision, list it in "
                f"`ignore`. If it is known before you decide, {confirming([name], 'treatment')}."
            )


def check_known_for_every_row(
    names: Collection[Name], dataset: Dataset, actions: Collection[Label]
) -> None:
    """Stop if one of these features records the decision that hid some outcomes, or follows it."""
    if not (observed := dataset.observed) or observed.hidden.sum() < MIN_HIDDEN:
        return
    check_no_treatment_among(dataset.roles.doubted(names, "treatment"), dataset.frame, actions)
    for name in dataset.roles.doubted(names, "leak"):
        is_empty = is_missing(dataset.frame[name])
        if (
            is_empty[observed.hidden].mean() > MOST_ROWS
            and is_empty[~observed.hidden].mean() < 1 - MOST_ROWS
        ):
            raise InputError(
                f"Column {name!r} is empty in just the rows whose outcomes are hidden, so it seems "
                f"to be filled in after the decision. List it in `ignore`. {_if_known(name)}"
            )


def check_known_in_time(
    names: Collection[Name], dataset: Dataset, labels: Labels, fix: str
) -> None:
    """Stop if one of these columns, which a rule reads, gives the outcome away.

    A rule that decides by a claim's size would earn, on past rows, what it never can on new ones.
    """
    for name, leak in (find_leaks(dataset, dataset.roles.doubted(names, "leak")) or {}).items():
        evidence = _pattern(name, dataset, labels) or _evidence(leak, labels, None)
        if dataset.is_numeric:
            raise InputError(
                f"Column {name!r} {evidence}, so a payoff cannot read it. A formula calls the "
                f"target `outcome`. {_if_known(name)}"
            )
        raise InputError(
            f"Column {name!r} {evidence}, so it seems to be known only after the outcome. {fix} "
            + _if_known(name)
        )


def check_leaks(
    dataset: Dataset, names: Collection[Name], labels: Labels, target: Name | None
) -> bool:
    """Stop if one of these features gives the outcome away. Say if there were rows to tell."""
    if leaks := find_leaks(dataset, dataset.roles.doubted(names, "leak")):
        (name, leak), *others = sorted(leaks.items(), key=lambda one: str(one[0]))
        also = f" So {'do' if others[1:] else 'does'} {listing(dict(others))}." if others else ""
        raise InputError(
            f"Column {name!r} {_evidence(leak, labels, target)}.{also} If it is filled in after "
            f"the outcome, list it in `ignore`. {_if_known(name)}"
        )
    return leaks is not None


def _if_known(name: Name) -> str:
    return f"If you really know it when you decide, {confirming([name], 'leak')}."


def _evidence(leak: Leak, labels: Labels, target: Name | None) -> str:
    words = f"alone gives away {'the outcome' if target is None else repr(target)}"
    if leak.outcome is None:
        return f"{words} ({leak.measure} {leak.score:.3f})"
    return (
        f"{words}: {leak.share:.0%} of the rows labelled {labels.outcomes[leak.outcome]!r} have "
        "values that hardly any other row has"
    )


def _pattern(name: Name, dataset: Dataset, labels: Labels) -> str | None:
    """Describe a column that has one value in nearly all the rows of an outcome, if it does."""
    for outcome, label in enumerate(labels.outcomes):
        shares = dataset.frame[name][dataset.outcomes == outcome].value_counts(True, dropna=False)
        if len(shares) and shares.iloc[0] >= MOST_ROWS:
            value = "empty" if pd.isna(shares.index[0]) else shares.index[0]
            every = "every" if len(shares) == 1 else "nearly every"
            return f"is {value} in {every} row labelled {label!r}, unlike in the others"
    return None
