"""From the best trial to the policy's models and rule."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.labels import Labels
from bottomline.decisions.comparison import advantage, compare_rules, winner
from bottomline.decisions.rules import Rule
from bottomline.models.blend import Blend
from bottomline.objectives.payoffs import FLAG, PayoffObjective, best_constant, earned, has_payoffs
from bottomline.search.judging import Judge, Verdict
from bottomline.search.loop import Winner
from bottomline.search.training import Trainer

MOST_FOLD_MODELS = 10


def final_models(best: Winner, trainer: Trainer, labels: Labels) -> tuple[Any, Blend]:
    """Return the best estimator, and the models that the policy predicts with.

    A built-in learner's fold models are averaged if they are few and have seen every row between
    them. Otherwise, and for a user's estimator, there is one refit on all rows.
    """
    built_in = best.candidate.learner.built_in
    trained = np.unique(np.concatenate([fold.train for fold in trainer.folds]))
    seen_all = len(trained) == len(trainer.sample.target)
    if built_in and seen_all and len(best.fits) <= MOST_FOLD_MODELS:
        blend = Blend([fit.model for fit in best.fits], [1.0] * len(best.fits), labels)
        return blend, blend
    estimator, model = trainer.refit(best.candidate, best.fits)
    blend = Blend([model], [1.0], labels)
    return blend if built_in else estimator, blend


def final_rule(judge: Judge, verdict: Verdict, seed: int) -> tuple[Rule, pd.DataFrame | None]:
    """Return the policy's rule and, if the rules were compared, how each of them did."""
    objective, rule, table = judge.objective, verdict.rule, None
    if not has_payoffs(objective):
        return rule, table
    if judge.decision == "auto" and not objective.has_own_rule:
        standings = compare_rules(objective, verdict.probability, judge.pooled, judge.rows, seed)
        rule = Rule.fit(winner(standings), objective, verdict.probability, judge.pooled)
        table = pd.DataFrame(
            [(name, payoff, *lead, name == rule.name) for name, payoff, lead in standings],
            columns=["rule", "payoff", "advantage", "standard_error", "chosen"],
        )
    _say_if_no_gain(objective, rule, judge, verdict)
    return rule, table


def _say_if_no_gain(objective: PayoffObjective, rule: Rule, judge: Judge, verdict: Verdict) -> None:
    money = objective.money(judge.pooled)
    constant = best_constant(money)
    flags = rule.apply(objective, verdict.probability, judge.pooled.frame)
    if not advantage(earned(money, flags) - money[:, constant], judge.rows).is_clear:
        warnings.warn(
            "No proven gain: out of fold, the policy does not clearly earn more than flagging "
            f"{'all rows' if constant == FLAG else 'no rows'}, which needs no model.",
            stacklevel=4,
        )
