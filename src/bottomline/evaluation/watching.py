"""Running totals of the rows that a policy decides: their drift, their actions and their money."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, gaps
from bottomline.decisions.policy import Policy
from bottomline.errors import listing
from bottomline.evaluation.drift import Drift
from bottomline.objectives.payoffs import earned, has_payoffs


class Watch:
    """Adds up chunk after chunk, in memory that does not grow."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._rows = policy, 0
        self._drift = Drift(policy.preparation, policy.record.get("profile", {}))
        self._actions = np.zeros(len(policy.terms.actions))
        self._expected = 0.0
        self._known = dict.fromkeys(["rows", "expected_payoff", "payoff"], 0.0)

    def add(
        self,
        frame: pd.DataFrame,
        actions: Codes,
        worth: Floats,
        weights: Floats,
        y: pd.Series | None,
    ) -> None:
        """Take in rows, their actions and those actions' expected ``worth``, and any outcomes."""
        policy = self._policy
        self._rows += len(frame)
        self._actions += np.bincount(actions, weights, len(self._actions))
        self._expected += float(worth @ weights)
        self._drift.add(frame, weights)
        if y is None or not has_payoffs(policy.objective):
            return
        known = y.isin(policy.labels.classes).to_numpy()
        if (odd := ~known & ~gaps(y)).any():
            warnings.warn(
                f"Column {y.name!r} holds {y[odd].iloc[0]!r}, which is none of "
                f"{listing(policy.labels.classes)}. Such rows count as having no outcome yet.",
                stacklevel=1,
            )
        if not known.any():
            return
        cases = Cases(frame[known], policy.labels.encode(y[known]), weights[known])
        self._known["rows"] += known.sum()
        self._known["expected_payoff"] += float(worth[known] @ weights[known])
        self._known["payoff"] += earned(policy.objective.money(cases), actions[known]).sum()

    def figures(self) -> dict[str, Any]:
        """Return the totals so far."""
        terms, shares = self._policy.terms, self._actions / (self._actions.sum() or 1)
        trained: list[Any] = [*self._policy.rule.shares] or [None] * len(shares)
        known = {name: float(total) for name, total in self._known.items()}
        return {
            "rows": self._rows,
            "actions": [
                {"action": action, "rows": float(rows), "share": float(now), "training_share": then}
                for action, rows, now, then in zip(
                    terms.actions, self._actions, shares, trained, strict=True
                )
            ],
            "expected_payoff": float(self._expected) if has_payoffs(terms.objective) else None,
            "with_outcomes": known | {"rows": int(known["rows"])} if known["rows"] else None,
            "drift": self._drift.figures(),
        }
