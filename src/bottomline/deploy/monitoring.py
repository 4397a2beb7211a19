"""Running totals of the rows that a policy decides: their drift, their actions and their money."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.duplicates import row_digests
from bottomline.data.frames import Codes, Flags, Floats, is_missing
from bottomline.errors import listing
from bottomline.features.drift import Drift
from bottomline.objectives.payoffs import select_action
from bottomline.policy.inputs import DECIDED, on_usable_rows
from bottomline.policy.policy import Policy
from bottomline.report.findings import drift_sentence
from bottomline.report.numbers import count, money, percent


class Monitor:
    """Adds up chunk after chunk, in memory that does not grow."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._rows = policy, 0
        self._drift = Drift(policy.predictor.features, policy.metadata.training.profile)
        self._actions = np.zeros(len(policy.problem.actions))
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
        policy, labels = self._policy, self._policy.problem.labels
        self._rows += len(frame)
        self._actions += np.bincount(actions, weights, len(self._actions))
        self._expected += float(worth @ weights)
        self._drift.add(frame, weights)
        digests = row_digests(frame, policy.predictor.features.input_names)
        matching = policy.metadata.training.matches(digests)
        self._matching += int(matching.sum())
        self._digests += int(digests.sum(dtype=np.uint64))
        if y is not None and all(name in frame for name in policy.problem.known_after):
            dataset = Dataset(frame, labels.recognize(y), weights)
            if (odd := (dataset.outcomes < 0) & ~is_missing(y)).any():
                warnings.warn(
                    f"Column {y.name!r} holds {y[odd].iloc[0]!r}, which is none of "
                    f"{listing(labels.classes)}. Such rows count as having no outcome yet.",
                    stacklevel=1,
                )
            self._add_outcomes(dataset, actions, worth, matching)

    def figures(self) -> dict[str, Any]:
        """Return the totals so far. Training rows have no part in the money that was earned."""
        problem, shares = self._policy.problem, self._actions / (self._actions.sum() or 1)
        trained: list[Any] = [*self._policy.rule.shares] or [None] * len(shares)
        known = self._policy.metadata.training.are_training_rows(
            self._matching, self._rows, self._digests
        )
        rows, expected, payoff = self._with_outcomes[: 1 if known else 2].sum(axis=0).tolist()
        money = {"rows": int(rows), "expected_payoff": expected, "payoff": payoff}
        return {
            "rows": self._rows,
            "training_rows": self._matching if known else 0,
            "actions": [
                {"action": action, "rows": float(rows), "share": float(now), "training_share": then}
                for action, rows, now, then in zip(
                    problem.actions, self._actions, shares, trained, strict=True
                )
            ],
            "expected_payoff": float(self._expected) if problem.payoffs else None,
            "with_outcomes": money if rows else None,
            "drift": self._drift.figures(),
        }

    def _add_outcomes(
        self, dataset: Dataset, actions: Codes, worth: Floats, matching: Flags
    ) -> None:
        """Add what the rows earned. One that lacks a ``known_after`` amount has no outcome yet."""
        if not (matrix := self._policy.problem.payoffs):
            return

        def add(rows: pd.DataFrame) -> None:
            at = dataset.frame.index.get_indexer(rows.index)
            payoffs = select_action(matrix.realized(dataset.take(at)), actions[at])
            for place, values in enumerate(
                (np.ones(len(at)), (worth * dataset.weights)[at], payoffs)
            ):
                self._with_outcomes[:, place] += np.bincount(matching[at], values, 2)

        on_usable_rows(add, dataset.frame[dataset.outcomes >= 0], [])


def scoring_sentences(figures: dict[str, Any], currency: str | None) -> list[str]:
    """Say what was decided and by which policy, what has drifted, and what it earned."""
    lines = [
        f"The policy {figures['policy']} decided {figures['rows']:,} rows of {figures['source']}."
    ]
    for status, rows in figures["statuses"].items():
        if status != DECIDED:
            lines.append(f"  not decided ({status}): {rows:,}")
    for one in figures["actions"]:
        before = one["training_share"]
        shift = "" if before is None else f", against {percent(before)} in training"
        lines.append(f"  {one['action']!r}: {count(one['rows'])} ({percent(one['share'])}{shift})")
    if figures["expected_payoff"] is not None:
        total = money(figures["expected_payoff"], currency)
        lines.append(f"The expected payoff of all the decided rows is {total}.")
    if figures["training_rows"]:
        lines.append(
            f"Of these, {figures['training_rows']:,} are training rows. What the policy earns on "
            "them proves no gain, and is not counted."
        )
    if known := figures["with_outcomes"]:
        real, foreseen = (money(known[key], currency) for key in ("payoff", "expected_payoff"))
        rows = known["rows"]
        lines.append(
            f"The {rows:,} rows with outcomes earned {real}, where {foreseen} was expected."
        )
    if figures["drift"]:
        lines.append(drift_sentence(figures["drift"]))
    return lines
