"""What each logged decision earned, by the objective of the run that took it."""

import json
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats
from bottomline.data.labels import are_known
from bottomline.deploy.decision_log import (
    EACH,
    INPUT,
    NUMERIC,
    PAYOFF,
    PROBABILITY,
    SPENT,
    LoggedRun,
    by_code,
)
from bottomline.errors import InputError
from bottomline.objectives import Objective, PayoffTable
from bottomline.objectives.payoffs import QUANTITY, SPEND, PayoffExpr, select_action
from bottomline.objectives.registry import build_objective
from bottomline.policy.inputs import on_usable_rows


def with_payoffs(run: LoggedRun, lines: pd.DataFrame, outcomes: Codes, own: Any) -> pd.DataFrame:
    """Add to a run's lines their outcomes, their payoffs, and those payoffs' predicted variance.

    ``own`` is as the ``own_objective`` of ``JoinOptions``.
    """
    rows = Dataset(inputs_of(lines), outcomes)
    table, known = by_code(lines, PAYOFF), are_known(outcomes)
    payoffs = logged = np.where(known, select_action(table, rows.classes), np.nan)
    deviations = table - lines["expected_payoff"].to_numpy()[:, None]
    variance = (by_code(lines, PROBABILITY) * deviations**2).sum(axis=1)
    actions = actions_of(lines)
    if NUMERIC + "payoff_variance" in lines:  # No table could hold a payoff for every number.
        variance = lines[NUMERIC + "payoff_variance"]
        payoffs = _by_formulas(objective_of(run, own), rows, actions)
    elif run.record["known_after"]:
        payoffs = _by_late_amounts(objective_of(run, own), rows, actions)
    if NUMERIC + SPEND in lines and (each := run.lines(f"{EACH}{SPENT}.")).shape[1]:
        spent = each.loc[lines.index].to_numpy().reshape(len(lines), len(run.actions), -1)
        real = select_action(select_action(spent, actions), rows.classes)
        lines = lines.assign(**{NUMERIC + SPENT: np.where(known, real, lines[NUMERIC + SPEND])})
    return lines.assign(
        value=outcomes,
        outcome=np.where(known, rows.classes, -1),
        payoff=payoffs,
        estimated_payoff=np.where(np.isnan(payoffs), logged, np.nan),
        variance=variance,
    )


def actions_of(lines: pd.DataFrame) -> Codes:
    """Return the codes of one run's actions, or its quantities."""
    return np.asarray(lines.get(NUMERIC + QUANTITY, lines["action"]))


def inputs_of(lines: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that the payoffs read, under their own names."""
    inputs = {name: name.removeprefix(INPUT) for name in lines if name.startswith(INPUT)}
    return lines[[*inputs]].rename(columns=inputs).reset_index(drop=True)


def _by_formulas(objective: Objective, rows: Dataset, actions: Codes) -> Floats:
    payoffs, known = np.full(len(rows), np.nan), np.flatnonzero(are_known(rows.outcomes))
    if formulas := objective.row_payoffs():
        payoffs[known] = formulas.earned(rows.take(known), actions[known])
    return payoffs


def _by_late_amounts(objective: Objective, rows: Dataset, actions: Codes) -> Floats:
    """Work out payoffs from amounts that came with the outcomes. Without its amount, one is NaN."""
    matrix, payoffs = objective.payoff_matrix(), np.full(len(rows), np.nan)
    assert matrix is not None

    def fill(expr: PayoffExpr, some: pd.DataFrame) -> None:
        payoffs[some.index] = expr.evaluate(some)

    for action, outcome in np.ndindex(len(matrix.exprs), len(matrix.exprs[0])):
        own = rows.frame[(actions == action) & (rows.outcomes == outcome)]
        on_usable_rows(partial(fill, matrix.exprs[action][outcome]), own, [])
    return payoffs


def objective_of(run: LoggedRun, own: Any) -> Objective:
    """Return the objective that a run decided by."""
    if described := run.record["objective"]:
        objective = build_objective(described["type"], described["arguments"])
    elif run.record["own_objective"] == json.loads(json.dumps(own)):
        arguments = dict(own[0])
        objective = build_objective(arguments.pop("type"), arguments)
    else:
        raise InputError(
            f"The objective's class or its parameters have changed since the run {run.name}, so "
            "its payoffs cannot be worked out. Undo that change, or name later runs in `runs`."
        )
    if run.is_experiment and isinstance(objective, PayoffTable):
        return objective.for_experiment(run.labels, run.actions)
    return objective.align_labels(run.labels, None, next(iter(run.actions), None))
