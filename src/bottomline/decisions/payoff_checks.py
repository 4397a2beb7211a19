"""Refusing payoffs that cannot be what the user meant."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, name_rows, numbers
from bottomline.data.labels import Label
from bottomline.errors import InputError, listing
from bottomline.objectives.payoffs import PayoffMatrix, select_action

# Amounts look rescaled if every mistake pays better on this share of the rows.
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
    if not predicts or realized.min() < 0:
        return
    if (select_action(realized, dataset.outcomes) == realized.min(axis=1)).all():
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
        is_standard = abs(values.mean()) < 1e-6 and abs(values.std(ddof=0) - 1) < 1e-3
        if is_standard and values.nunique() > 2:
            raise InputError(
                f"Column {name!r} has been standardized, so payoffs in it are not money. {advice} "
                f"{confirming([name], 'money')}."
            )


def check_spend_is_reachable(spend: PayoffMatrix, dataset: Dataset, bound: float) -> None:
    """Stop if even each row's cheapest action spends more than a limit allows."""
    if (least := spend.realized(dataset).min(axis=1).sum() / dataset.weights.sum()) > bound:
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
    if matrix.spend is None:
        return
    if dataset is None:
        outcomes = np.arange(max(len(matrix.exprs[0]), 2))
        amounts = np.random.default_rng(0).uniform(1, 2, (len(outcomes), len(matrix.columns)))
        rows = Dataset(pd.DataFrame(amounts, columns=matrix.columns), outcomes)
    else:
        rows = replace(dataset, sample_weight=None)
    try:
        payoffs, spends = matrix.realized(rows), matrix.spend.realized(rows)
    except InputError:  # Real rows are checked for that later, and made-up ones need not fit.
        return
    cheapest = spends.sum(axis=0).argmin()
    gains, extra = payoffs - payoffs[:, [cheapest]], spends - spends[:, [cheapest]]
    results = rows.outcomes != 0 if rows.is_numeric else rows.outcomes
    for action, gain, spend in zip(actions, gains.T, extra.T, strict=True):
        is_added, spent = np.isclose(gain, spend), spend > 0
        is_suspect = is_experiment or (gain[spent] >= 0).all()
        by_result = (is_added[spent & (results == one)].all() for one in {*results[spent]})
        if is_suspect and any(by_result):
            raise InputError(
                f"{action!r} earns exactly its `spend` more than {actions[cheapest]!r}, so that "
                "cost has the wrong sign. In the payoffs, put a minus before each cost."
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
