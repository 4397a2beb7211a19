"""A policy as an MLflow model. MLflow imports this module to serve one."""

from typing import Any

import numpy as np
import pandas as pd

from bottomline.errors import InputError
from bottomline.policy.deciding import DECIDED_BY
from bottomline.policy.policy import Policy, load_policy


class Served:
    """What MLflow calls for each request."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Decide the rows. JSON has no NaN, so a missing value is null."""
        if self._policy.predictor.features.history:
            raise InputError(
                "This policy needs a history, which MLflow's requests cannot bring. Open it with "
                "load_policy, and give it one with `with_history`."
            )
        if (related := self._policy.predictor.features.related) and related.tables:
            raise InputError(
                "This policy needs related tables, which MLflow's requests cannot bring. Open it "
                "with load_policy, and give them to `with_tables`."
            )
        lines = self._policy.decide(_as_sent(model_input))
        lines = lines[[*columns_of(self._policy), *text_columns_of(self._policy)]]
        has_missing = lines.isna().any(axis=None)
        return lines.astype(object).where(lines.notna(), None) if has_missing else lines


def columns_of(policy: Policy) -> list[str]:
    """Return the columns of the decisions, without the payoff if the objective has none."""
    problem, no_rows = policy.problem, np.zeros((0, len(policy.problem.labels.classes) or 1))
    prediction = problem.prediction(policy.predictor.calibrated(no_rows, no_rows), pd.DataFrame())
    names = problem.outputs(prediction, np.zeros(0, dtype=np.intp))
    return [name for name in names if problem.payoffs or name != "expected_payoff"]


def text_columns_of(policy: Policy) -> list[str]:
    """Return the columns that follow those, and say which rule or filter applied to a row."""
    return [DECIDED_BY] * bool(policy.problem.rules) + ["status"] * bool(policy.schema.filter)


def _as_sent(rows: pd.DataFrame) -> Any:
    """Return a dict of columns again, if MLflow has made one row of it because they hold text."""
    cells = rows.iloc[0].to_dict() if len(rows) == 1 else {}
    return cells if any(isinstance(cell, list) for cell in cells.values()) else rows


def _load_pyfunc(path: str) -> Served:
    # An MLflow model brings its own code, so whoever serves one has already trusted it.
    return Served(load_policy(path, trust=True))
