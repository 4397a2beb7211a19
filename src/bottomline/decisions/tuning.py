"""Fitting a rule to out-of-fold probabilities, within the limits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from bottomline.data.frames import Floats
from bottomline.data.probabilities import compact, the_same_for_all
from bottomline.decisions.pool import Pool
from bottomline.decisions.prices import price_limits
from bottomline.decisions.prospects import expected
from bottomline.decisions.rules import Rule, RuleName
from bottomline.decisions.terms import Terms
from bottomline.models.calibration import Calibration
from bottomline.objectives import BinaryClassificationObjective
from bottomline.objectives.limits import Limit, UnmetLimitsError

# The nearest limit that can be met is found to one part in so many.
STEPS = 10_000
# Under a threshold, more capacity is valued by so many of the rows that are next in line.
NEXT_IN_LINE = 50


def untuned_rule(terms: Terms, calibration: Calibration) -> Rule | None:
    """Return the rule that trials are scored under, if it takes no rows to fit it."""
    if not terms.keeps_own_cut:
        free = terms.rules[0] == "expected_value" and not terms.limits
        return Rule("expected_value") if free else None
    outcomes = terms.shape[1]
    if outcomes == 2 and not terms.objective.reads_decisions:
        return Rule("threshold", 0.5)
    even = compact(np.full((1, outcomes), 1 / outcomes))
    cut = calibration.apply(even) if terms.objective.reads_decisions else even
    return Rule("threshold", cut[0].tolist())


def tune_rule(pool: Pool, probability: Floats, limits: Sequence[Limit]) -> Rule:
    """Fit the first of the rules that can keep the limits."""
    *preferred, last = pool.terms.rules
    for name in preferred:
        with suppress(UnmetLimitsError):
            return fit_rule(name, pool, probability, limits)
    return fit_rule(last, pool, probability, limits)


def fit_rule(name: RuleName, pool: Pool, probability: Floats, limits: Sequence[Limit] = ()) -> Rule:
    """Fit one rule."""
    objective, cases = pool.terms.objective, pool.cases
    if name == "expected_value":
        assert pool.payoffs is not None
        return price_limits(limits, pool.payoffs, probability, cases) if limits else Rule(name)
    if name == "objective":
        own = cast(BinaryClassificationObjective, objective)
        rule = Rule(name, own.tune_threshold(probability, cases, limits, pool.terms.known_after))
    else:
        rule = Rule(name, objective.tune_cut(probability, probability, cases, limits))
    return replace(rule, prices=[_worth(one, rule, pool, probability) for one in limits])


def no_model_rule(pool: Pool, base_rates: Sequence[float]) -> Rule:
    """Fit the expected-value rule to rows that all have the base rates as their probabilities.

    It keeps the limits or, if that takes a model, those on capacity, or else none.
    """
    probability = the_same_for_all(base_rates, len(pool.rows))
    for limits in (pool.terms.limits, [one for one in pool.terms.limits if one.is_cap]):
        with suppress(UnmetLimitsError):
            return fit_rule("expected_value", pool, probability, limits)
    return Rule("expected_value")


def explain_unmet(pool: Pool, probability: Floats) -> UnmetLimitsError:
    """Return the error for limits that cannot be met, with the nearest that can."""
    kept: list[Limit] = []

    def can_meet(another: Limit) -> bool:
        with suppress(UnmetLimitsError):
            return bool(tune_rule(pool, probability, [*kept, another]))
        return False

    words = []
    for limit in sorted(pool.terms.limits, key=lambda one: one.kind):  # Capacity gives way last.
        nearest = _nearest(limit, can_meet)
        kept.extend(nearest)
        words.append(str(nearest[0]) if nearest else f"no {limit.kind}")
    return UnmetLimitsError(
        f"Out of fold, {' and '.join(map(str, pool.terms.limits))} cannot be met. "
        f"The nearest that can is {' and '.join(words)}."
    )


def _nearest(limit: Limit, can_meet: Callable[[Limit], bool]) -> list[Limit]:
    """Return the limit, loosened as little as will do, or nothing if no bound will."""
    if can_meet(limit):
        return [limit]
    fails, holds = round(limit.bound * STEPS), STEPS if limit.is_cap else 1
    if not can_meet(replace(limit, bound=holds / STEPS)):
        return []
    while abs(holds - fails) > 1:
        middle = (holds + fails) // 2
        met = can_meet(replace(limit, bound=middle / STEPS))
        fails, holds = (fails, middle) if met else (middle, holds)
    return [replace(limit, bound=holds / STEPS)]


def _worth(limit: Limit, rule: Rule, pool: Pool, probability: Floats) -> float | None:
    """Return what one more row of a capped action would gain, under a rule without prices."""
    if pool.payoffs is None or not limit.is_cap or rule.name != "threshold":
        return None
    action, cases = int(limit.covers(2).argmax()), pool.cases
    actions = rule.apply(pool.terms.objective, pool.prospects(probability))
    waiting = np.flatnonzero((actions != action) & (cases.weights > 0))
    places = probability[waiting] * (-1 if action else 1)
    # Tied rows go in together, so room for only some of them is no room.
    line = waiting[places <= np.sort(places)[:NEXT_IN_LINE].max(initial=-np.inf)]
    room = -limit.excess(*limit.counted((2, 2), actions, cases).sum(axis=1))
    if room >= cases.weights[line].sum():
        return 0.0
    values = expected(pool.payoffs[line], probability[line])
    gains = values[:, action] - values[:, 1 - action]
    return max(float(np.average(gains, weights=cases.weights[line])), 0.0)
