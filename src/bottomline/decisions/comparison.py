"""Whether one way of deciding earns clearly more than another on the same rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.pool import PARTS, Pool
from bottomline.decisions.prospects import Prospects
from bottomline.decisions.rules import RuleName
from bottomline.decisions.terms import Terms
from bottomline.decisions.tuning import fit_rule
from bottomline.objectives.limits import Limit
from bottomline.objectives.payoffs import earned, has_payoffs
from bottomline.objectives.thresholds import SAME_MONEY

STANDARD_ERRORS = 2.0


class Advantage(NamedTuple):
    """How much more one way earned than another in all, and how far that could be luck."""

    total: float
    standard_error: float

    @property
    def is_clear(self) -> bool:
        """Whether the advantage is too large to put down to luck."""
        return self.total > STANDARD_ERRORS * self.standard_error


class Standing(NamedTuple):
    """How a rule did out of fold, and by how much it led the rule in force."""

    rule: RuleName
    payoff: float
    advantage: Advantage


def advantage(differences: Floats, rows: Positions | None = None) -> Advantage:
    """Sum up paired differences. Those that share a row number are one observation."""
    if rows is not None:
        differences = _by_row(differences, rows)
    spread = differences.std(ddof=1) if len(differences) > 1 else np.inf
    return Advantage(float(differences.sum()), float(spread * np.sqrt(len(differences))))


def best_constant(money: Floats, among: Sequence[int] | None = None) -> int:
    """Return the action that earns most if it is taken on every row, and the first of a tie."""
    among = range(money.shape[1]) if among is None else among
    totals, tie = money.sum(axis=0), SAME_MONEY * np.abs(money).sum()
    return next(one for one in among if totals[one] >= totals[among].max() - tie)


def keeps(limits: Sequence[Limit], terms: Terms, actions: Codes, cases: Cases) -> bool:
    """Say whether decisions keep these limits."""

    def holds(limit: Limit) -> bool:
        above, below = limit.counted(terms.shape, actions, cases).sum(axis=1)
        return bool(limit.holds(above, below, cases.weights.sum()))

    return all(map(holds, limits))


def simple_rules(terms: Terms, cases: Cases) -> list[int]:
    """Return the actions that the limits allow on every row. Failing any, capacity alone counts."""
    every = [*range(len(terms.actions))]
    for limits in (terms.limits, [one for one in terms.limits if one.is_cap]):
        if kept := [one for one in every if keeps(limits, terms, np.full(len(cases), one), cases)]:
            return kept
    return every


def money_of(pool: Pool) -> Floats:
    """Return what each action would have earned on each pair."""
    assert has_payoffs(pool.terms.objective)
    return pool.terms.objective.money(pool.cases)


def lead(pool: Pool, probability: Floats, ours: Codes, theirs: Codes) -> Advantage:
    """Return how much more the first of two sets of decisions earned than the second.

    Passing a few rows, none of which happens to be a costly miss, shows little spread. So the
    standard error is at least the one that the probabilities imply.
    """
    money = money_of(pool)
    seen = advantage(earned(money, ours) - earned(money, theirs), pool.rows)
    spreads = implied_spreads(pool.prospects(probability), ours, theirs) * pool.cases.weights
    implied = float(np.linalg.norm(_by_row(spreads, pool.rows)))
    return Advantage(seen.total, max(seen.standard_error, implied))


def implied_spreads(prospects: Prospects, ours: Codes, theirs: Codes) -> Floats:
    """Return how much each row's lead could have varied, going by its probabilities."""
    assert prospects.payoffs is not None
    chances = by_outcome(prospects.probability)
    stakes = earned(prospects.payoffs, ours) - earned(prospects.payoffs, theirs)
    surprises = stakes - (stakes * chances).sum(axis=1, keepdims=True)
    return np.sqrt((chances * surprises**2).sum(axis=1))


def compare_rules(pool: Pool, probability: Floats, seed: int) -> list[Standing]:
    """Compare the rules on out-of-fold probabilities. The default stands first.

    A threshold would flatter itself on the rows that tuned it, so each part of the rows is
    decided by a threshold that was tuned on the other parts.
    """
    distinct, row = np.unique(pool.rows, return_inverse=True)
    parts = np.random.default_rng(seed).permutation(len(distinct))[row] % PARTS
    by_rule = {name: np.zeros(len(parts), dtype=np.int8) for name in pool.terms.rules}
    for part in np.unique(parts):
        tuning, held = np.flatnonzero(parts != part), np.flatnonzero(parts == part)
        tuned_on, prospects = pool.take(tuning), pool.take(held).prospects(probability[held])
        for name, actions in by_rule.items():
            rule = fit_rule(name, tuned_on, probability[tuning])
            actions[held] = rule.apply(pool.terms.objective, prospects)
    money, default = money_of(pool), by_rule[pool.terms.rules[0]]
    return [
        Standing(name, float(earned(money, own).sum()), lead(pool, probability, own, default))
        for name, own in by_rule.items()
    ]


def winner(standings: list[Standing]) -> RuleName:
    """Return the default rule, unless another is clearly better."""
    clear = [standing for standing in standings if standing.advantage.is_clear]
    return max(clear, key=lambda standing: standing.payoff, default=standings[0]).rule


def _by_row(values: Floats, rows: Positions) -> Floats:
    return totals_by(rows, values)[np.bincount(rows) > 0]
