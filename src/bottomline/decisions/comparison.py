"""Whether one set of decisions earns clearly more than another on the same rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.data.probabilities import by_outcome
from bottomline.decisions.intervals import Clusters
from bottomline.decisions.pool import PARTS, Pool
from bottomline.decisions.prospects import Prospects
from bottomline.decisions.rules import RuleName
from bottomline.decisions.terms import Terms
from bottomline.decisions.tuning import fit_rule
from bottomline.objectives.limits import Limit
from bottomline.objectives.payoffs import earned, has_payoffs
from bottomline.objectives.thresholds import SAME_MONEY


class Gain(NamedTuple):
    """How much more some decisions earned than others, with its 95% interval."""

    total: float
    standard_error: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the gain is too large to put down to luck."""
        return self.low > 0


@dataclass(frozen=True)
class Comparison:
    """The one test of a gain, which the search and the report share.

    ``money`` is what each action earned on each row, weights included. ``rows`` numbers the rows
    if some were validated more than once.
    """

    money: Floats
    prospects: Prospects
    clusters: Clusters
    rows: Positions | None = None

    @classmethod
    def out_of_fold(cls, pool: Pool, probability: Floats) -> Self:
        """Compare on the rows that a search validated."""
        return cls(money_of(pool), pool.prospects(probability), pool.clusters, pool.rows)

    def gain(self, ours: Codes, theirs: Codes, rivals: Iterable[Codes] = ()) -> Gain:
        """Return the gain over ``theirs``.

        If those are the best of some ``rivals``, other rows may have another best. Each bound is
        then the lowest against any of them.
        """
        own = self._against(ours, theirs)
        others = [self._against(ours, one) for one in rivals if not np.array_equal(one, theirs)]
        _, _, low, high = np.min([own, *others], axis=0).tolist()
        return own._replace(low=low, high=high)

    def _against(self, ours: Codes, theirs: Codes) -> Gain:
        """Return the gain, with a standard error of at least what the probabilities imply.

        Passing a few rows, none of which happens to be a costly miss, shows too little spread.
        """
        assert self.prospects.payoffs is not None
        chances = by_outcome(self.prospects.probability)
        stakes = earned(self.prospects.payoffs, ours) - earned(self.prospects.payoffs, theirs)
        surprises = stakes - (stakes * chances).sum(axis=1, keepdims=True)
        spreads = np.sqrt((chances * surprises**2).sum(axis=1)) * self.clusters.weights
        least = np.linalg.norm(spreads if self.rows is None else totals_by(self.rows, spreads))
        differences = earned(self.money, ours) - earned(self.money, theirs)
        return Gain(float(differences.sum()), *self.clusters.interval(differences, float(least)))


class RuleResult(NamedTuple):
    """How a rule did out of fold, and its gain over the default rule."""

    rule: RuleName
    payoff: float
    gain: Gain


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


def compare_rules(pool: Pool, probability: Floats, seed: int) -> list[RuleResult]:
    """Compare the rules on out-of-fold probabilities. The default comes first.

    A threshold would flatter itself on the rows that tuned it, so each part of the rows is
    decided by a threshold that was tuned on the other parts.
    """
    groups = pool.cases.order.groups
    distinct, row = np.unique(pool.rows if groups is None else groups, return_inverse=True)
    parts = np.random.default_rng(seed).permutation(len(distinct))[row] % PARTS
    by_rule = {name: np.zeros(len(parts), dtype=np.int8) for name in pool.terms.rules}
    for part in np.unique(parts) if len(distinct) > 1 else ():
        tuning, held = np.flatnonzero(parts != part), np.flatnonzero(parts == part)
        tuned_on, prospects = pool.take(tuning), pool.take(held).prospects(probability[held])
        for name, actions in by_rule.items():
            rule = fit_rule(name, tuned_on, probability[tuning])
            actions[held] = rule.apply(pool.terms.objective, prospects)
    comparison, default = Comparison.out_of_fold(pool, probability), by_rule[pool.terms.rules[0]]
    return [
        RuleResult(name, float(earned(comparison.money, own).sum()), comparison.gain(own, default))
        for name, own in by_rule.items()
    ]


def winner(results: list[RuleResult]) -> RuleName:
    """Return the default rule, unless another is clearly better."""
    clear = [result for result in results if result.gain.is_clear]
    return max(clear, key=lambda result: result.payoff, default=results[0]).rule
