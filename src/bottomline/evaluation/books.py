"""What the policy decided on each labelled row, and what that and every other action earned."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bottomline.data.cases import Cases
from bottomline.data.frames import Codes, Floats, Positions, totals_by
from bottomline.data.labels import decode
from bottomline.data.probabilities import the_same_for_all
from bottomline.decisions.comparison import Comparison, best_constant, simple_rules
from bottomline.decisions.intervals import Clusters
from bottomline.decisions.policy import Policy
from bottomline.decisions.prospects import Prospects
from bottomline.decisions.rules import Rule
from bottomline.decisions.terms import Terms
from bottomline.evaluation.today import todays_actions
from bottomline.objectives.base import Scorer
from bottomline.objectives.payoffs import earned, has_payoffs


@dataclass(frozen=True)
class Books:
    """Every figure is a sum over these. ``money`` is weighted, and NaN if there are no payoffs."""

    policy: Policy
    cases: Cases
    prospects: Prospects
    actions: Codes
    money: Floats
    today: Codes | None
    no_model: Codes | None
    clusters: Clusters

    @classmethod
    def open(cls, policy: Policy, cases: Cases, baseline: Any = None) -> Self:
        """Decide the cases, by the policy, without its models, and by any rule of today's."""
        terms, prospects = policy.terms, policy.prospects(cases.frame)
        money = np.full((len(cases), len(terms.actions)), np.nan)
        if has_payoffs(policy.objective):
            money = policy.objective.money(cases)
        today = None if baseline is None else todays_actions(baseline, terms, cases.frame)
        actions, no_model = policy.actions(prospects), _without_a_model(policy, prospects)
        clusters = Clusters.of(cases.order, cases.weights)
        return cls(policy, cases, prospects, actions, money, today, no_model, clusters)

    def take(self, rows: Positions) -> Self:
        """Return the books of the rows at these positions."""
        probability, frame, payoffs = self.prospects
        return replace(
            self,
            cases=self.cases.take(rows),
            prospects=Prospects(
                probability[rows], frame.iloc[rows], None if payoffs is None else payoffs[rows]
            ),
            actions=self.actions[rows],
            money=self.money[rows],
            today=None if self.today is None else self.today[rows],
            no_model=None if self.no_model is None else self.no_model[rows],
            clusters=self.clusters.take(rows),
        )

    def ledger(self) -> pd.DataFrame:
        """Return a line for each row, from which the payoff and every baseline can be added up."""
        terms, ledger = self.terms, self.policy.tabulate(self.prospects, self.actions)
        ledger["expected_payoff"] *= self.cases.weights
        ledger["outcome"] = terms.labels.decode(self.cases.outcomes)
        if self.cases.sample_weight is not None:
            ledger["weight"] = self.cases.sample_weight
        ledger["payoff"] = self.payoffs
        for name, actions in {"today": self.today, "no_model": self.no_model}.items():
            if actions is not None:
                ledger[f"decision_{name}"] = decode(actions, terms.actions)
                ledger[f"payoff_{name}"] = earned(self.money, actions)
        ledger[[f"payoff_if_{action}" for action in terms.actions]] = self.money
        return ledger

    @property
    def terms(self) -> Terms:
        """The policy's."""
        return self.policy.terms

    @property
    def priced(self) -> bool:
        """Whether there is money on each row."""
        return has_payoffs(self.policy.objective)

    @property
    def binary(self) -> bool:
        """Whether there are two outcomes, so that any action but the first flags a row."""
        return self.terms.labels.positive is not None

    @property
    def comparison(self) -> Comparison:
        """The test of a gain on these rows."""
        return Comparison(self.money, self.prospects, self.clusters)

    @cached_property
    def scorer(self) -> Scorer:
        """The objective, ready to score decisions on these rows."""
        return self.terms.objective.scorer(self.cases)

    @cached_property
    def payoffs(self) -> Floats:
        """What the policy earned on each row."""
        return earned(self.money, self.actions)

    @cached_property
    def constant(self) -> int:
        """The action that earns most if it is taken on every row."""
        return best_constant(self.money) if self.priced else 0

    @cached_property
    def simple_rules(self) -> list[int]:
        """The actions that the limits allow on every row, as far as any does."""
        return simple_rules(self.terms, self.cases)

    @cached_property
    def simplest(self) -> int:
        """The simple rule that earns most."""
        return best_constant(self.money, self.simple_rules) if self.priced else 0

    @cached_property
    def yardstick(self) -> Codes:
        """The decisions that the headline is against: today's, or the best simple rule's."""
        return self.always(self.simplest) if self.today is None else self.today

    @cached_property
    def gains(self) -> Floats:
        """What the policy earned on each row, less what the yardstick did."""
        return self.payoffs - earned(self.money, self.yardstick)

    def always(self, action: int) -> Codes:
        """Return one action for every row."""
        return np.full(len(self.cases), action)

    def count(self, rows: Any) -> float:
        """Count the marked rows, by their weights if they have any."""
        total = (self.cases.weights * rows).sum()
        return int(total) if self.cases.sample_weight is None else float(total)

    def by_cell(self, actions: Codes, values: Floats) -> Floats:
        """Add up values by action and outcome."""
        shape = self.terms.shape
        cells = actions.astype(np.intp) * shape[1] + self.cases.outcomes
        return totals_by(cells, values, shape[0] * shape[1]).reshape(shape)

    def money_by_cell(self, actions: Codes) -> Floats:
        """Add up what these decisions earned, by action and outcome."""
        return self.by_cell(actions, earned(self.money, actions))


def _without_a_model(policy: Policy, prospects: Prospects) -> Codes | None:
    """Decide by the payoffs alone, with the base rates as every row's probabilities."""
    rates, fitted = policy.training.base_rates, policy.record.get("validation", {}).get("no_model")
    if prospects.payoffs is None or not rates or (policy.terms.limits and not fitted):
        return None
    rule = Rule.from_dict(fitted) if fitted else Rule("expected_value")
    alike = the_same_for_all(rates, len(prospects.frame))
    return rule.apply(policy.objective, prospects._replace(probability=alike))
