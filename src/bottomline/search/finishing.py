"""From the blend's out-of-fold probabilities to the policy's rule."""

import warnings

import numpy as np
import pandas as pd

from bottomline.decisions.comparison import compare_rules, lead, winner
from bottomline.decisions.rules import Rule
from bottomline.objectives.payoffs import FLAG, PayoffObjective, best_constant, has_payoffs
from bottomline.search.judging import Judge, Verdict


def final_rule(judge: Judge, verdict: Verdict, seed: int) -> tuple[Rule, pd.DataFrame | None]:
    """Return the policy's rule and, if the rules were compared, how each of them did."""
    objective, rule, table = judge.objective, verdict.rule, None
    if not has_payoffs(objective):
        return rule, table
    if judge.decision == "auto" and not objective.has_own_rule:
        standings = compare_rules(objective, verdict.probability, judge.pooled, judge.rows, seed)
        rule = Rule.fit(winner(standings), objective, verdict.probability, judge.pooled)
        table = pd.DataFrame(
            [(name, payoff, *ahead, name == rule.name) for name, payoff, ahead in standings],
            columns=["rule", "payoff", "advantage", "standard_error", "chosen"],
        )
    _say_if_no_gain(objective, rule, judge, verdict)
    return rule, table


def _say_if_no_gain(objective: PayoffObjective, rule: Rule, judge: Judge, verdict: Verdict) -> None:
    constant = best_constant(objective.money(judge.pooled))
    flags = rule.apply(objective, verdict.probability, judge.pooled.frame)
    both = flags, np.full(len(flags), constant == FLAG)
    if not lead(objective, verdict.probability, judge.pooled, judge.rows, both).is_clear:
        warnings.warn(
            "No proven gain: out of fold, the policy does not clearly earn more than flagging "
            f"{'all rows' if constant == FLAG else 'no rows'}, which needs no model.",
            stacklevel=4,
        )
