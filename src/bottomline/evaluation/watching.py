"""Running totals of the rows that a policy decides: their drift, their actions and their money."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Flags, Floats, gaps
from bottomline.data.repeats import row_digests
from bottomline.decisions.policy import Policy
from bottomline.decisions.statuses import on_usable_rows
from bottomline.errors import listing
from bottomline.models.drift import Drift
from bottomline.objectives.payoffs import earned, has_payoffs


class Watch:
    """Adds up chunk after chunk, in memory that does not grow."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._rows = policy, 0
        self._drift = Drift(policy.preparation, policy.training.profile)
        self._actions = np.zeros(len(policy.terms.actions))
        self._expected = 0.0
        self._matching, self._digests = 0, 0
        # Rows, expected payoff and payoff: of the rows that match no training row, then the others.
        self._with_outcomes = np.zeros((2, 3))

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
        digests = row_digests(frame, policy.preparation.seen)
        matching = policy.training.matches(digests)
        self._matching += int(matching.sum())
        self._digests += int(digests.sum(dtype=np.uint64))
        if y is not None and all(name in frame for name in policy.terms.known_after):
            cases = Cases(frame, policy.labels.recognize(y), weights)
            if (odd := (cases.outcomes < 0) & ~gaps(y)).any():
                warnings.warn(
                    f"Column {y.name!r} holds {y[odd].iloc[0]!r}, which is none of "
                    f"{listing(policy.labels.classes)}. Such rows count as having no outcome yet.",
                    stacklevel=1,
                )
            self._add_outcomes(cases, actions, worth, matching)

    def figures(self) -> dict[str, Any]:
        """Return the totals so far. Training rows have no part in the money that was earned."""
        terms, shares = self._policy.terms, self._actions / (self._actions.sum() or 1)
        trained: list[Any] = [*self._policy.rule.shares] or [None] * len(shares)
        known = self._policy.training.are_training_rows(self._matching, self._rows, self._digests)
        rows, expected, payoff = self._with_outcomes[: 1 if known else 2].sum(axis=0).tolist()
        money = {"rows": int(rows), "expected_payoff": expected, "payoff": payoff}
        return {
            "rows": self._rows,
            "training_rows": self._matching if known else 0,
            "actions": [
                {"action": action, "rows": float(rows), "share": float(now), "training_share": then}
                for action, rows, now, then in zip(
                    terms.actions, self._actions, shares, trained, strict=True
                )
            ],
            "expected_payoff": float(self._expected) if has_payoffs(terms.objective) else None,
            "with_outcomes": money if rows else None,
            "drift": self._drift.figures(),
        }

    def _add_outcomes(self, cases: Cases, actions: Codes, worth: Floats, matching: Flags) -> None:
        """Add what the rows earned. One whose late amount is not in yet has no outcome yet."""
        if not has_payoffs(objective := self._policy.objective):
            return

        def add(rows: pd.DataFrame) -> None:
            at = cases.frame.index.get_indexer(rows.index)
            payoffs = earned(objective.money(cases.take(at)), actions[at])
            for place, values in enumerate(
                (np.ones(len(at)), (worth * cases.weights)[at], payoffs)
            ):
                self._with_outcomes[:, place] += np.bincount(matching[at], values, 2)

        on_usable_rows(add, cases.frame[cases.outcomes >= 0], [])
