"""Whether one way of deciding earns clearly more than another on the same rows."""

from typing import NamedTuple

import numpy as np

from bottomline.data.cases import Cases
from bottomline.data.frames import Flags, Floats, Positions
from bottomline.decisions.rules import Rule, RuleName, rules_for
from bottomline.objectives.payoffs import FLAG, PASS, PayoffObjective, earned

PARTS = 5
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


def lead(
    objective: PayoffObjective,
    probability: Floats,
    cases: Cases,
    rows: Positions,
    flags: tuple[Flags, Flags],
) -> Advantage:
    """Return how much more the first of two sets of decisions earned than the second.

    Passing a few rows, none of which happens to be a costly miss, shows little spread. So the
    standard error is at least the one that the probabilities imply.
    """
    money, payoffs = objective.money(cases), objective.payoffs(cases.frame)
    seen = advantage(earned(money, flags[0]) - earned(money, flags[1]), rows)
    stake = np.diff(payoffs[:, FLAG] - payoffs[:, PASS])[:, 0] * cases.weights
    spread = np.sqrt(probability * (1 - probability)) * stake * (flags[0] != flags[1])
    implied = float(np.linalg.norm(_by_row(spread, rows)))
    return Advantage(seen.total, max(seen.standard_error, implied))


def compare_rules(
    objective: PayoffObjective, probability: Floats, cases: Cases, rows: Positions, seed: int
) -> list[Standing]:
    """Compare an objective's rules on out-of-fold probabilities. Its default stands first.

    A threshold would flatter itself on the rows that tuned it, so each part of the rows is
    decided by a threshold that was tuned on the other parts.
    """
    distinct, row = np.unique(rows, return_inverse=True)
    parts = np.random.default_rng(seed).permutation(len(distinct))[row] % PARTS
    money = objective.money(cases)

    def decisions(name: RuleName) -> Flags:
        flags = np.zeros(len(cases), dtype=bool)
        for part in np.unique(parts):
            tuning, held = np.flatnonzero(parts != part), np.flatnonzero(parts == part)
            rule = Rule.fit(name, objective, probability[tuning], cases.take(tuning))
            flags[held] = rule.apply(objective, probability[held], cases.frame.iloc[held])
        return flags

    by_rule = {name: decisions(name) for name in rules_for(objective)}
    default = next(iter(by_rule.values()))
    return [
        Standing(
            name,
            float(earned(money, flags).sum()),
            lead(objective, probability, cases, rows, (flags, default)),
        )
        for name, flags in by_rule.items()
    ]


def winner(standings: list[Standing]) -> RuleName:
    """Return the default rule, unless another is clearly better."""
    clear = [standing for standing in standings if standing.advantage.is_clear]
    return max(clear, key=lambda standing: standing.payoff, default=standings[0]).rule


def _by_row(values: Floats, rows: Positions) -> Floats:
    return np.asarray(np.bincount(rows, values), dtype=np.float64)[np.bincount(rows) > 0]
