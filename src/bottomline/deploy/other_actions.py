"""A run's lines as they would have been logged with other actions, so that those can be priced."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes
from bottomline.data.labels import decode
from bottomline.deploy.decision_log import EACH, NUMERIC, PAYOFF, LoggedRun, as_text
from bottomline.deploy.logged_payoffs import actions_of, inputs_of, objective_of
from bottomline.deploy.sold_out import SUPPLY, with_supply
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import QUANTITY, SPEND, select_action

PAYOFF_VARIANCE = NUMERIC + "payoff_variance"


def with_actions(run: LoggedRun, lines: pd.DataFrame, actions: Codes, own: Any) -> pd.DataFrame:
    """Put these actions into some of a run's lines, which are on their positions in its log.

    What the log does not say of an action is NaN. ``own`` is as for ``with_payoffs``.
    """
    logged = run.lines("action", "decision", "expected_payoff", PAYOFF, NUMERIC).loc[lines.index]
    lines = with_supply(run, lines.drop(columns=SUPPLY, errors="ignore").assign(**logged), own)
    if not (differs := actions != actions_of(lines)).any():
        return lines
    of_actions = _of_named if run.actions else _of_quantities
    for name, values in of_actions(run, lines[differs], actions[differs], own).items():
        if name in lines:
            cells = lines[name].to_numpy(copy=True)
            cells[differs] = values
            lines[name] = pd.Series(cells, lines.index, lines[name].dtype)
    return lines


def _of_named(run: LoggedRun, lines: pd.DataFrame, actions: Codes, _: Any) -> dict[str, Any]:
    each = run.lines(EACH).reindex(lines.index)

    def chosen(pattern: str) -> Any:
        names = [EACH + pattern.format(code) for code in range(len(run.actions))]
        return select_action(each.reindex(columns=names).to_numpy(np.float64), actions)

    expected = chosen("expected.{}")
    payoffs = [chosen(f"{PAYOFF}{{}}.{code}") for code in range(len(run.labels.classes))]
    return {
        "action": actions,
        "decision": as_text(actions, lambda codes: decode(codes, run.actions)),
        "expected_payoff": expected,
        PAYOFF_VARIANCE: chosen("variance.{}"),
        NUMERIC + SPEND: chosen(SPEND + ".{}"),
        **{f"{PAYOFF}{code}": one for code, one in enumerate(payoffs or [expected])},
    }


def _of_quantities(
    run: LoggedRun, lines: pd.DataFrame, quantities: Codes, own: Any
) -> dict[str, Any]:
    """Leave the expectations empty, as the log has them only of the policy's own quantity."""
    columns: dict[str, Any] = {NUMERIC + QUANTITY: quantities}
    columns["decision"] = as_text(quantities, np.asarray)
    if PAYOFF_VARIANCE not in lines:  # A forecast has no payoffs.
        return columns
    ordered = lines.drop(columns=SUPPLY).assign(**columns)
    columns[SUPPLY] = with_supply(run, ordered, own)[SUPPLY].to_numpy()
    if (
        isinstance(formulas := objective_of(run, own).row_payoffs(), QuantityFormulas)
        and formulas.spend
    ):
        columns[NUMERIC + SPEND] = formulas.use(SPEND, inputs_of(lines), quantities)
    unlogged = "expected_payoff", PAYOFF_VARIANCE, NUMERIC + "sold_out", NUMERIC + "shortage"
    return columns | dict.fromkeys(unlogged, np.nan)
