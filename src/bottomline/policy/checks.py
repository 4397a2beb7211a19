"""Refusing payoffs and columns that would give a figure which nobody could earn."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, name_rows, numbers
from bottomline.data.labels import Label, Labels
from bottomline.errors import InputError, listing
from bottomline.features.leaks import (
    Leak,
    find_filled_in,
    find_leaks,
    find_mediator,
    find_treatment_leak,
)
from bottomline.objectives.payoffs import PayoffMatrix, select_action

MANY_ROWS = 0.1


def check_payoffs_matter(
    objective: str, realized: Floats, dataset: Dataset, *, predicts: bool
) -> None:
    """Stop if no decision matters, or if costs were typed as gains so that errors pay best.

    Only where each action ``predicts`` a label is it known which decisions are errors.
    """
    if not np.ptp(realized, axis=1).any():
        raise InputError(
            f"Under {objective}, all actions earn the same on every row. "
            "Say what a wrong decision costs, or what a right one earns."
        )
    if (
        predicts
        and realized.min() >= 0
        and (select_action(realized, dataset.outcomes) == realized.min(axis=1)).all()
    ):
        raise InputError(
            f"Under {objective}, wrong decisions earn more than right ones. "
            "Gains are positive and costs are negative: put a minus before each cost."
        )


def check_money_is_unscaled(
    objective: str, frame: pd.DataFrame, names: Collection[Name], payoffs: Floats | None
) -> None:
    """Stop if the named columns of the payoffs are no longer money, as after a scaler.

    ``payoffs`` are by row, action and outcome, if all of them are known when a row is decided.
    """
    advice = (
        "Pass the amounts as they are, and put any scaler inside `estimator`. If they are right,"
    )
    if names and payoffs is not None:
        # For each outcome, the right action is the one that is best on most of the rows.
        best = payoffs.argmax(axis=1)
        right = [np.bincount(by_row).argmax() for by_row in best.T]
        own = payoffs[:, right, range(len(right))]
        inverted = ((own <= payoffs.min(axis=1)) & (own < payoffs.max(axis=1))).all(axis=1)
        if inverted.mean() >= MANY_ROWS:
            raise InputError(
                f"Under {objective}, every mistake pays better than the right decision in "
                f"{inverted.mean():.0%} of the rows, such as {name_rows(frame.index, inverted)}. "
                f"Has {listing(names)} been rescaled? {advice} {confirming(names, 'money')}."
            )
    for name in (name for name in names if frame[name].dtype.kind == "f"):
        values = pd.Series(numbers(frame[name]))
        if (
            abs(values.mean()) < 1e-6
            and abs(values.std(ddof=0) - 1) < 1e-3
            and values.nunique() > 2
        ):
            raise InputError(
                f"Column {name!r} has been standardized, so payoffs in it are not money. {advice} "
                f"{confirming([name], 'money')}."
            )


def check_spend_is_reachable(spends: Floats, weights: Floats, bound: float) -> None:
    """Stop if even each row's cheapest action spends more than a limit allows."""
    if (least := np.average(spends.min(axis=1), weights=weights)) > bound:
        raise InputError(
            f"The cheapest actions spend {least:,.6g} on an average row, but `max_mean_spend` is "
            f"{bound:,.6g}. Raise it."
        )


def check_spend_is_a_cost(
    actions: Sequence[Label], matrix: PayoffMatrix, dataset: Dataset | None, *, is_experiment: bool
) -> None:
    """Stop if, under some outcome, an action's payoff adds exactly what the action spends.

    A bet wins its stake too, but it also loses it, so outside an experiment that is allowed.
    Without a ``dataset``, the payoffs are tried on made-up rows.
    """
    if dataset is None:
        outcomes = np.arange(max(len(matrix.exprs[0]), 2))
        amounts = np.random.default_rng(0).uniform(1, 2, (len(outcomes), len(matrix.columns)))
        rows = Dataset(pd.DataFrame(amounts, columns=matrix.columns), outcomes)
    else:
        rows = replace(dataset, sample_weight=None)
    try:
        payoffs, spends = matrix.realized(rows), matrix.spends(rows.frame)
    except InputError:  # Real rows are checked for that later, and made-up ones need not fit.
        return
    cheapest = spends.sum(axis=0).argmin()
    gains, extra = payoffs - payoffs[:, [cheapest]], spends - spends[:, [cheapest]]
    results = rows.outcomes != 0 if rows.is_numeric else rows.outcomes
    for action, gain, spend in zip(actions, gains.T, extra.T, strict=True):
        is_added, spent = np.isclose(gain, spend), spend > 0
        is_suspect = is_experiment or (gain[spent] >= 0).all()
        if is_suspect and any(
            is_added[spent & (results == one)].all() for one in {*results[spent]}
        ):
            raise InputError(
                f"{action!r} earns exactly its `spend` more than {actions[cheapest]!r}, so that "
                "cost has the wrong sign. In the payoffs, put a minus before each cost."
            )


def check_measured_before_treatment(names: Collection[Name], dataset: Dataset) -> None:
    """Stop if one of these columns gives away the action that a row got, or follows from it."""
    names = dataset.roles.doubted(names, "treatment")
    if (name := find_treatment_leak(dataset, names)) is not None:
        raise InputError(
            f"{name!r} gives away which action a row got, so it seems to be measured after the "
            "action. List it in `known_after`. If whole groups were assigned by it, name it in "
            "`groups`. If it was known before and decided the action, "
            f"{confirming([name], 'treatment')}."
        )
    if (name := find_mediator(dataset, names)) is not None:
        raise InputError(
            f"{name!r} differs between the actions, and the outcome hardly ever occurs at some of "
            "its values. It seems to be measured after the action, like a visit before a purchase, "
            "and would hide the action's effect. List it in `known_after`. If it was known before "
            f"the action, {confirming([name], 'treatment')}."
        )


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


def check_control(actions: Sequence[Label], payoffs: Floats, cap: str) -> None:
    """Stop if a ``cap`` on all actions but the control would leave the costlier one free.

    ``payoffs`` are by row and action, under the same outcome.
    """
    savings = payoffs - payoffs[:, :1]
    if (is_cheaper := (savings >= 0).all(axis=0) & (savings > 0).any(axis=0)).any():
        first, other = actions[0], actions[(savings.sum(axis=0) * is_cheaper).argmax()]
        raise InputError(
            f"{first!r} counts as the control, but {other!r} costs less. {cap} "
            f"names no action, so it would leave {first!r} free. Name the action to cap, as in "
            f"{{{first!r}: ...}} or {{{other!r}: ...}}."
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
        if len(shares) and shares.iloc[0] >= 1 - MANY_ROWS:
            value = "empty" if pd.isna(shares.index[0]) else shares.index[0]
            every = "every" if len(shares) == 1 else "nearly every"
            return f"is {value} in {every} row labelled {label!r}, unlike in the others"
    return None
