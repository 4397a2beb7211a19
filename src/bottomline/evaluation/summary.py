"""What a ledger adds up to, beside what simpler ways of deciding would have earned."""

import itertools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.comparison import advantage, allowed_constants, best_constant
from bottomline.decisions.policy import Policy
from bottomline.decisions.terms import Terms
from bottomline.evaluation.holding import limits_held
from bottomline.evaluation.ledger import actions_in, money_in
from bottomline.objectives import Objective
from bottomline.objectives.metrics import PROBABILITY_METRICS, MetricObjective, measure
from bottomline.objectives.payoffs import earned, has_payoffs

OF_TWO = ["accuracy", "balanced_accuracy", "precision", "recall", "f1"]
OF_TWO += ["roc_auc", "average_precision", "neg_log_loss", "neg_brier_score"]
OF_MORE = ["accuracy", "balanced_accuracy", "f1_macro", "roc_auc_ovr", "neg_log_loss"]


def describe_policy(policy: Policy) -> dict[str, Any]:
    """Return what a reader of the figures needs to know of the policy and its objective."""
    terms, objective = policy.terms, policy.objective
    return {
        "objective": {
            "name": str(objective.name),
            "greater_is_better": bool(objective.greater_is_better),
            "metrics": _own_metrics(objective),
            "counts_errors": _counts_errors(policy.terms),
        },
        "policy": {
            "name": policy.record.get("name"),
            "left_out": dict(policy.preparation.left_out),
            "rule": policy.rule.name,
            "threshold": policy.rule.threshold,
            "actions": list(terms.actions),
            "outcomes": list(terms.labels.outcomes),
            "estimated": [
                *dict.fromkeys(n for one in policy.estimates.cells for n in one.stand_ins.columns)
            ],
        },
    }


def summarise(policy: Policy, cases: Cases, ledger: pd.DataFrame) -> dict[str, Any]:
    """Return the figures for these rows. One that does not apply, or is undefined, is None."""
    books, terms = _Books(policy, cases, ledger), policy.terms
    figures = {
        "rows": len(cases),
        "population": None if cases.sample_weight is None else books.count(True),
        "positives": books.count(cases.positive) if books.binary else None,
        **books.way(books.actions),
        **dict.fromkeys(["best_constant", "gain_standard_error", "gain_is_clear"]),
        **dict.fromkeys(["best_allowed", "today"]),
        "baselines": {name: books.way(actions) for name, actions in books.simpler_ways().items()},
        "results": books.results(),
        "limits": limits_held(policy, cases, books.actions, books.today),
        "metrics": books.metrics(),
    }
    if not has_payoffs(policy.objective):
        return figures
    figures |= books.lead_over(books.always(books.constant))
    figures["best_constant"] = terms.actions[books.constant]
    if (allowed := allowed_constants(terms, cases)) and books.constant not in allowed:
        action = best_constant(books.money, allowed)
        lead = books.lead_over(books.always(action))
        figures["best_allowed"] = {"action": terms.actions[action]} | lead
    if books.today is not None:
        figures["today"] = books.lead_over(books.today)
    return figures


class _Books:
    """A ledger as arrays, and the sums that are made of them."""

    def __init__(self, policy: Policy, cases: Cases, ledger: pd.DataFrame) -> None:
        self._terms, self._cases = policy.terms, cases
        self._score = policy.objective.scorer(cases)
        self.binary = policy.labels.positive is not None
        chances = ledger.filter(regex="^probability").to_numpy()
        self._probability = chances[:, 0] if self.binary else chances
        self.actions, self.money = actions_in(ledger, policy.terms), money_in(ledger, policy.terms)
        has_today = "decision_today" in ledger
        self.today = actions_in(ledger, policy.terms, "decision_today") if has_today else None
        self.constant = best_constant(self.money) if has_payoffs(policy.objective) else 0

    def count(self, rows: Any) -> float:
        """Count the marked rows, by their weights if they have any."""
        total = (self._cases.weights * rows).sum()
        return int(total) if self._cases.sample_weight is None else float(total)

    def always(self, action: int) -> Codes:
        """Return one action for every row."""
        return np.full(len(self._cases), action)

    def simpler_ways(self) -> dict[str, Codes]:
        """Return the decisions of the ways that the policy is held against."""
        terms = self._terms
        ways = {} if self.today is None else {"today": self.today}
        if _own_metrics(terms.objective) or terms.objective.score_needs_proba:
            return ways
        ways |= {f"always_{name}": self.always(code) for code, name in enumerate(terms.actions)}
        if terms.actions == terms.labels.outcomes:
            ways["likeliest"] = by_outcome(self._probability).argmax(axis=1)
        return ways

    def way(self, actions: Codes) -> dict[str, Any]:
        """Return the figures of one way to decide."""
        payoffs = earned(self.money, actions)
        today = np.nan if self.today is None else earned(self.money, self.today).sum()
        return {
            "flagged": self.count(actions != 0) if self.binary else None,
            "score": _defined(self._score, actions, self._probability),
            "payoff": _finite(payoffs.sum()),
            **_money(payoffs, self.money[:, self.constant]),
            "gain_over_today": _finite(payoffs.sum() - today),
        }

    def lead_over(self, actions: Codes) -> dict[str, Any]:
        """Return the policy's gain over other decisions, and how far that could be luck."""
        ours, theirs = earned(self.money, self.actions), earned(self.money, actions)
        lead = advantage(ours - theirs)
        luck = {"gain_standard_error": _finite(lead.standard_error), "gain_is_clear": lead.is_clear}
        return _money(ours, theirs) | luck

    def results(self) -> list[dict[str, Any]]:
        """Return the rows and the payoff of each action under each outcome."""

        def cell(actions: Codes | None, action: int, outcome: int) -> tuple[Any, Any]:
            if actions is None:
                return None, None
            rows = (actions == action) & (self._cases.outcomes == outcome)
            return self.count(rows), _finite((self.money[:, action] * rows).sum())

        terms, names = self._terms, ["rows", "payoff", "rows_today", "payoff_today"]
        return [
            {"action": terms.actions[action], "outcome": terms.labels.outcomes[outcome]}
            | dict(
                zip(
                    names,
                    cell(self.actions, action, outcome) + cell(self.today, action, outcome),
                    strict=True,
                )
            )
            for action, outcome in itertools.product(*map(range, terms.shape))
        ]

    def metrics(self) -> dict[str, float | None]:
        """Return the usual metrics. Of two outcomes, any action but the first is a flag."""
        terms, usual = self._terms, OF_TWO if self.binary else OF_MORE
        if not self.binary and terms.actions != terms.labels.outcomes:
            usual = [name for name in usual if name.startswith(PROBABILITY_METRICS)]
        predicted = self.actions != 0 if self.binary else self.actions
        return {
            name: _defined(measure, name, self._cases, predicted, self._probability)
            for name in dict.fromkeys([*_own_metrics(terms.objective), *usual])
        }


def _counts_errors(terms: Terms) -> bool:
    """Say whether every wrong label costs 1 and every right one 0, as in a new project."""
    if not has_payoffs(terms.objective) or terms.objective.columns:
        return False
    row = pd.DataFrame(index=[0])
    table = [[cell.evaluate(row)[0] for cell in cells] for cells in terms.objective.cells]
    return np.array_equal(table, np.eye(terms.shape[1]) - 1)


def _own_metrics(objective: Objective) -> list[str]:
    return objective.metrics if isinstance(objective, MetricObjective) else []


def _money(payoffs: Floats, of_other: Floats) -> dict[str, float | None]:
    other = float(of_other.sum())
    gain = float(payoffs.sum()) - other
    return {"gain": _finite(gain), "savings": gain / -other if other < 0 else None}


def _defined(compute: Callable[..., float], *arguments: Any) -> float | None:
    """Return a score, or None where it has no value, as precision has none without flags."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", UndefinedMetricWarning)
        try:
            return _finite(compute(*arguments))
        except (ArithmeticError, ValueError, UndefinedMetricWarning):
            return None


def _finite(value: float) -> float | None:
    return float(value) + 0.0 if math.isfinite(value) else None
