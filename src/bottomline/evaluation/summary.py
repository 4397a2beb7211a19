"""What a ledger adds up to, beside what simpler ways of deciding would have earned."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import UndefinedMetricWarning

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats
from bottomline.decisions.comparison import advantage
from bottomline.decisions.policy import Policy
from bottomline.objectives import Objective
from bottomline.objectives.metrics import MetricObjective, measure
from bottomline.objectives.payoffs import FLAG, best_constant, earned, has_payoffs

USUAL_METRICS = ["accuracy", "balanced_accuracy", "precision", "recall", "f1"]
USUAL_METRICS += ["roc_auc", "average_precision", "neg_log_loss", "neg_brier_score"]


def describe_policy(policy: Policy) -> dict[str, Any]:
    """Return what a reader of the figures needs to know of the policy and its objective."""
    objective = policy.objective
    return {
        "objective": {
            "name": str(objective.name),
            "greater_is_better": bool(objective.greater_is_better),
            "metrics": _own_metrics(objective),
        },
        "policy": {"rule": policy.rule.name, "threshold": policy.rule.threshold},
    }


def summarise(policy: Policy, cases: Cases, ledger: pd.DataFrame) -> dict[str, Any]:
    """Return the figures for these rows. One that does not apply, or is undefined, is None."""
    objective = policy.objective
    probability, flags = ledger["probability"].to_numpy(), policy.labels.encode(ledger["decision"])
    money = ledger[["payoff_if_passed", "payoff_if_flagged"]].to_numpy()
    payoffs, constant = ledger["payoff"].to_numpy(), best_constant(money)
    score = objective.scorer(cases)

    def figures(decisions: Flags) -> dict[str, Any]:
        return {
            "flagged": int(decisions.sum()),
            "score": _defined(score, decisions, probability),
            **_money(earned(money, decisions), money[:, constant]),
        }

    baselines = {
        "flag_all": np.ones_like(flags),
        "flag_none": np.zeros_like(flags),
        "cut_at_half": probability > 0.5,
    }
    own_metrics = _own_metrics(objective)
    if own_metrics or objective.score_needs_proba:
        baselines = {}
    constant_name = "flag_all" if constant == FLAG else "flag_none"
    lead = advantage(payoffs - money[:, constant])
    return {
        "rows": len(cases),
        "positives": int(cases.outcomes.sum()),
        **figures(flags),
        "best_constant": constant_name if has_payoffs(objective) else None,
        "gain_standard_error": _finite(lead.standard_error),
        "gain_is_clear": lead.is_clear if has_payoffs(objective) else None,
        "baselines": {name: figures(decisions) for name, decisions in baselines.items()},
        "results": _results(cases.outcomes, flags, payoffs),
        "metrics": {
            name: _defined(measure, name, cases, flags, probability)
            for name in dict.fromkeys([*own_metrics, *USUAL_METRICS])
        },
    }


def _own_metrics(objective: Objective) -> list[str]:
    return objective.metrics if isinstance(objective, MetricObjective) else []


def _money(payoffs: Floats, of_constant: Floats) -> dict[str, float | None]:
    payoff, baseline = float(payoffs.sum()), float(of_constant.sum())
    gain = payoff - baseline
    return {
        "payoff": _finite(payoff),
        "gain": _finite(gain),
        "savings": gain / -baseline if baseline < 0 else None,
    }


def _results(outcomes: Flags, flags: Flags, payoffs: Floats) -> dict[str, dict[str, Any]]:
    cells = {
        "true_positive": flags & outcomes,
        "false_positive": flags & ~outcomes,
        "false_negative": ~flags & outcomes,
        "true_negative": ~flags & ~outcomes,
    }
    return {
        name: {"rows": int(rows.sum()), "payoff": _finite((payoffs * rows).sum())}
        for name, rows in cells.items()
    }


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
