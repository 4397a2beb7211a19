"""A policy as an MLflow model. MLflow imports this module to serve one."""

from typing import Any

import pandas as pd

from bottomline.errors import InputError
from bottomline.policy.policy import Policy, load_policy


class Served:
    """What MLflow calls for each request."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy

    def predict(self, model_input: Any, params: Any = None) -> pd.DataFrame:
        """Decide the rows. JSON has no NaN, so a payoff that does not apply is left out or null."""
        if self._policy.predictor.features.history:
            raise InputError(
                "This policy needs a history, which MLflow's requests cannot bring. Open it with "
                "load_policy, and give it one with `with_history`."
            )
        lines = self._policy.decide(model_input)
        if "status" not in lines:
            return lines.dropna(axis="columns", how="all")
        has_missing = lines.isna().any(axis=None)
        return lines.astype(object).where(lines.notna(), None) if has_missing else lines


def _load_pyfunc(path: str) -> Served:
    # An MLflow model brings its own code, so whoever serves one has already trusted it.
    return Served(load_policy(path, trust=True))
