"""From a blend's out-of-fold probabilities to the policy's rule."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Codes, Floats
from bottomline.decisions.comparison import (
    Comparison,
    best_constant,
    compare_rules,
    keeps,
    simple_rules,
    winner,
)
from bottomline.decisions.pool import Pool
from bottomline.decisions.rules import Rule
from bottomline.decisions.tuning import (
    explain_unmet,
    fit_rule,
    no_model_rule,
    tune_rule,
    untuned_rule,
)
from bottomline.decisions.validation import validation_figures
from bottomline.models.calibration import Calibration
from bottomline.objectives.limits import UnmetLimitsError

# Seeds the parts that rules are compared on. It is fixed, so that repricing repeats a search.
SEED = 0


class Finish(NamedTuple):
    """The rule, how it did out of fold and, if the rules were compared, how each of them did."""

    rule: Rule
    validation: dict[str, Any]
    comparison: pd.DataFrame | None


def final_rule(
    pool: Pool,
    probability: Floats,
    calibration: Calibration,
    base_rates: Sequence[float],
    tuned: Rule | None = None,
) -> Finish:
    """Fit the policy's rule. ``tuned`` is the one in force, if the caller has fitted it."""
    terms, table = pool.terms, None
    try:
        rule = (
            tuned or untuned_rule(terms, calibration) or tune_rule(pool, probability, terms.limits)
        )
    except UnmetLimitsError:
        raise explain_unmet(pool, probability) from None
    if terms.compares_rules:
        results = compare_rules(pool, probability, SEED)
        rule = fit_rule(winner(results), pool, probability)
        table = pd.DataFrame(
            [(name, payoff, *gain[:2], name == rule.name) for name, payoff, gain in results],
            columns=["rule", "payoff", "advantage", "standard_error", "chosen"],
        ).replace(np.inf, None)
    actions, weights = rule.apply(terms.objective, pool.prospects(probability)), pool.cases.weights
    if pool.payoffs is not None:
        _say_if_no_gain(pool, probability, actions)
    shares = np.bincount(actions, weights, len(terms.actions)) / weights.sum()
    validation = validation_figures(pool, probability, rule, actions)
    validation["comparison"] = [] if table is None else table.to_dict("records")
    if pool.payoffs is not None and base_rates:
        validation["no_model"] = no_model_rule(pool, base_rates).to_dict()
    return Finish(replace(rule, shares=shares.tolist()), validation, table)


def _say_if_no_gain(pool: Pool, probability: Floats, actions: Codes) -> None:
    terms, cases, comparison = pool.terms, pool.cases, Comparison.out_of_fold(pool, probability)
    constant = best_constant(comparison.money, simple_rules(terms, cases))
    always = np.full(len(actions), constant)
    gain = comparison.gain(actions, always)
    if keeps(terms.limits, terms, always, cases) and not gain.is_clear:
        found = "No proven gain: out of fold, the policy does not clearly earn more"
        if gain.high < 0:
            found = "The policy loses money: out of fold, it earns clearly less"
        warnings.warn(
            f"{found} than deciding {terms.actions[constant]!r} for every row, which needs no "
            "model.",
            stacklevel=4,
        )
