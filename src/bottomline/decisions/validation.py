"""How a policy did out of fold, which its report sets beside how it does on the test rows."""

from contextlib import suppress
from typing import Any

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, finite
from bottomline.decisions.comparison import best_constant, money_of, simple_rules
from bottomline.decisions.pool import Pool
from bottomline.decisions.rules import Rule
from bottomline.decisions.terms import Terms
from bottomline.decisions.tuning import fit_rule
from bottomline.objectives.limits import UnmetLimitsError
from bottomline.objectives.metrics import defined, measure, metric_parts, own_metrics
from bottomline.objectives.payoffs import earned, has_payoffs


def validation_figures(
    pool: Pool, probability: Floats, rule: Rule, actions: Codes
) -> dict[str, Any]:
    """Return the figures of a rule's ``actions``, and the rules that could have been used."""
    terms, cases = pool.terms, pool.cases
    metrics = measured(ranking_metrics(terms), terms, cases, actions, probability)
    figures: dict[str, Any] = {
        "score": defined(terms.objective.scorer(cases), actions, probability),
        **dict.fromkeys(["gain", "gain_per_row", "savings"]),
        "metrics": metrics,
        "metric_parts": metric_parts(terms.objective, metrics),
        "rules": [],
    }
    if not has_payoffs(terms.objective):
        return figures
    money = money_of(pool)
    simplest = best_constant(money, simple_rules(terms, cases))
    figures |= gain_over(earned(money, actions), money[:, simplest], cases.weights)
    return figures | {"rules": [one.to_dict() for one in _rivals(pool, probability, rule)]}


def gain_over(payoffs: Floats, of_other: Floats, weights: Floats) -> dict[str, float | None]:
    """Return the gain over another way's payoffs and, if that way is a cost, the savings."""
    other = float(of_other.sum())
    gain = float(payoffs.sum()) - other
    savings = gain / -other if other < 0 else None
    return {"gain": finite(gain), "gain_per_row": finite(gain / weights.sum()), "savings": savings}


def ranking_metrics(terms: Terms) -> list[str]:
    """Return the two metrics that judge the probabilities, whatever the decisions."""
    return ["roc_auc" if terms.shape[1] == 2 else "roc_auc_ovr", "neg_log_loss"]


def measured(
    names: list[str], terms: Terms, cases: Cases, actions: Codes, probability: Floats
) -> dict[str, float | None]:
    """Return the objective's own metrics, and these. Any action but the first of two is a flag."""
    predicted = actions != 0 if terms.shape[1] == 2 else actions
    return {
        name: defined(measure, name, cases, predicted, probability)
        for name in dict.fromkeys([*own_metrics(terms.objective), *names])
    }


def _rivals(pool: Pool, probability: Floats, chosen: Rule) -> list[Rule]:
    """Fit each rule that the objective allows, and that can keep the limits."""
    terms, rules = pool.terms, []
    for name in terms.possible_rules:
        with suppress(UnmetLimitsError):
            own = name == chosen.name
            rules.append(chosen if own else fit_rule(name, pool, probability, terms.limits))
    return rules if len(rules) > 1 else []
