"""A policy's decisions on labelled rows, beside those of its baselines."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import TEXT, Codes, Flags, Floats, Name, Positions, as_names, finite
from bottomline.data.labels import Label
from bottomline.data.protected import read_protected
from bottomline.decisions.budget import BatchBudget
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.distributions import Distribution, EqualScenarios
from bottomline.decisions.predictions.numeric import NumericPrediction
from bottomline.decisions.rules import DecisionRule, ExpectedValueRule
from bottomline.ledger.mixtures import Mixture, Strategy, averaged
from bottomline.objectives.payoffs import Scorer
from bottomline.objectives.supply import Supply, supply_of
from bottomline.partitions.table import Partitions
from bottomline.policy.deciding import DECIDED_BY
from bottomline.policy.ledger import PredictionLedger
from bottomline.policy.policy import Policy, decided_ledger, decider_of
from bottomline.policy.problem import DecisionProblem
from bottomline.policy.rule_selection import metrics_of
from bottomline.report.current_rule import baseline_columns
from bottomline.report.deployment import BY_RULE, Deployment
from bottomline.report.no_model import NoModel, without_model
from bottomline.report.summary import Figures, interval_of


class EvaluationOptions(NamedTuple):
    """The arguments of ``evaluate`` that have these names, and the ``sections`` if not all.

    If the rows are a sample, all of them are ``later`` rows of any history.
    """

    baseline: Any = None
    segments: Collection[Name] = ()
    groups: Any = None
    time: Name | None = None
    training: tuple[Any, ...] | None = None
    history: Any = None
    propensity: Any = None
    protected: Any = None
    favorable: Any = None
    deployment: Deployment = BY_RULE
    as_of: Any = None
    censored: Any = None
    tables: Any = None
    sections: Collection[str] = ()
    later: Partitions | None = None

    @property
    def columns(self) -> list[Name]:
        """The columns that the options name, which the policy may never have seen."""
        group = as_names(self.groups) if np.isscalar(self.groups) else ()
        named = [*self.segments, *group, *as_names(self.time), *baseline_columns(self.baseline)]
        named += BatchBudget.columns_of(self.deployment.budget, self.deployment.per)
        return [*dict.fromkeys([*named, *read_protected(self.protected)])]


@dataclass(frozen=True)
class Evaluation:
    """The test rows' ledger, with the actions of the policy and of the ``current`` rule.

    ``preferred`` are the policy's actions before any is drawn at random. The ledger's constraints
    include the budget. ``named`` has the columns that the ``options`` name, as they were before any
    steps of a pipeline, and ``training`` has the training rows if they are at hand.
    """

    policy: Policy
    ledger: PredictionLedger
    actions: Codes
    preferred: Codes
    current: Codes | None
    deployment: Deployment
    named: pd.DataFrame
    training: Dataset | None = None
    options: EvaluationOptions = field(default_factory=EvaluationOptions)

    @classmethod
    def build(
        cls,
        policy: Policy,
        dataset: Dataset,
        current: Codes | None = None,
        deployment: Deployment = BY_RULE,
    ) -> Self:
        """Decide the rows by the policy, as it will run."""
        deployment = deployment.checked(policy, dataset)
        return cls.of_ledger(policy, *decided_ledger(policy, dataset), deployment, current)

    @classmethod
    def of_ledger(
        cls,
        policy: Policy,
        ledger: PredictionLedger,
        preferred: Codes,
        deployment: Deployment,
        current: Codes | None = None,
    ) -> Self:
        """Do the same for rows that the policy has predicted, and decided by its rule alone."""
        decided = ledger, decider_of(policy), ledger.prediction
        if deployment.read:
            preferred = replace(deployment, explore=0.0).run(*decided)
        actions = deployment.run(*decided) if deployment.explore else preferred
        ledger = deployment.constrained(ledger, preferred).beside(actions)
        return cls(policy, ledger, actions, preferred, current, deployment, ledger.dataset.frame)

    def take(self, rows: Positions) -> Self:
        """Return the evaluation of the rows at these positions."""
        return replace(
            self,
            ledger=self.ledger.take(rows),
            actions=self.actions[rows],
            preferred=self.preferred[rows],
            current=None if self.current is None else self.current[rows],
            named=self.named.iloc[rows],
        )

    def under(self, rule: DecisionRule, deployment: Deployment | None = None) -> Codes:
        """Return the policy's decisions if it had another rule, and any other ``deployment``."""
        decider = replace(decider_of(self.policy), rule=rule)
        return (deployment or self.deployment).run(self.ledger, decider, self.ledger.prediction)

    def table(self) -> pd.DataFrame:
        """Return a line for each row, from which the payoff and every baseline can be added up."""
        problem, dataset = self.problem, self.dataset
        table = decided_lines(self.policy, self.ledger.prediction, self.actions, dataset.weights)
        table["outcome"] = problem.labels.decode_known(dataset.recorded)
        if observed := dataset.observed:
            table["seen"], table["chance"] = observed.states, observed.chances
        if problem.support:
            table["unproven"] = self.unproven
        if dataset.sample_weight is not None:
            table["weight"] = dataset.sample_weight
        if treatment := dataset.treatment:
            table["treatment"] = problem.space.decode(treatment.actions)
            table["propensity"] = treatment.received
        table["payoff"] = self.payoffs
        if dataset.observed:
            table["observed_payoff"] = self.observed_payoffs
        no_model = self.no_model.best if self.no_model else None
        others = {"today": self.current, "no_model": no_model, "forecast": self.by_forecast}
        if problem.quantities:
            others["constant"] = self.ledger.always(self.ledger.best_constant)
        for name, actions in others.items():
            if actions is not None:
                table[f"decision_{name}"] = self._decoded(actions)
                table[f"payoff_{name}"] = self.ledger.payoffs(actions)
        for action, earned in zip(problem.actions, self.ledger.realized.T, strict=True):
            table[f"payoff_if_{action}"] = earned
        return table

    @property
    def problem(self) -> DecisionProblem:
        """The policy's decision problem."""
        return self.ledger.problem

    @property
    def dataset(self) -> Dataset:
        """The test rows."""
        return self.ledger.dataset

    @property
    def binary(self) -> bool:
        """Whether any action but the first flags a row as having the second of two outcomes."""
        return len(self.labels) == 2

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels that decisions are held against. That needs every row's own outcome."""
        is_known = not (self.problem.assignment or self.dataset.observed)
        return self.problem.labels.outcomes if is_known else ()

    @property
    def unproven(self) -> Flags:
        """Marks the rows that are like none whose outcomes the training rows showed."""
        shape = len(self.dataset), len(self.problem.actions)
        return np.asarray(~np.broadcast_to(self.ledger.prediction.tried, shape).all(axis=1))

    @cached_property
    def metrics(self) -> Figures:
        """The objective's own metrics, and those that are usual for this kind of problem."""
        accuracies, ranking = ["accuracy", "balanced_accuracy"], self.problem.task.ranking_metrics
        names = [*accuracies, "f1_macro"] * self.problem.space.predicts_labels + ranking
        if self.binary:
            names = [*accuracies, "precision", "recall", "f1", *ranking]
            names += ["average_precision", "neg_brier_score"]
        return metrics_of(self.ledger, self.actions, names)

    @cached_property
    def scorer(self) -> Scorer:
        """The objective, ready to score decisions on these rows."""
        return self.ledger.scorer()

    @cached_property
    def payoffs(self) -> Floats:
        """What the policy earned on each row."""
        return self.ledger.payoffs(self.actions)

    @cached_property
    def observed_payoffs(self) -> Floats:
        """What the policy really earned on each row whose outcome is complete, and else NaN."""
        seen, earned = self.ledger.seen, np.full(len(self.actions), np.nan)
        if seen.observed is None or (payoffs := self.problem.payoffs) is None:
            return self.payoffs
        actions = self.ledger.estimator.counted(self.actions)[seen.observed.complete]
        earned[seen.observed.complete] = payoffs.earned(seen.population.complete_rows(), actions)
        return earned

    @cached_property
    def no_model(self) -> NoModel | None:
        """The no-model baseline, if there are payoffs."""
        if not self.problem.payoffs:
            return None
        return without_model(self.policy, self.ledger, self.actions, self.deployment)

    @cached_property
    def supply(self) -> Supply | None:
        """How much of the outcome a quantity covers, if it covers any."""
        formulas = self.problem.quantities
        return supply_of(formulas, self.dataset) if formulas else None

    @cached_property
    def distribution(self) -> Distribution | None:
        """Each row's distribution, if the outcome is a number that no action changes."""
        prediction = self.ledger.prediction
        return prediction.distribution if isinstance(prediction, NumericPrediction) else None

    @cached_property
    def as_observed(self) -> Prediction:
        """The prediction of the outcomes that were seen, under any actions that the rows got."""
        treatment = self.dataset.treatment
        return self.ledger.prediction.under(treatment and treatment.actions)

    @cached_property
    def by_forecast(self) -> Codes | None:
        """The decisions of someone who takes a numeric outcome's forecast for certain."""
        if self.distribution is None or not self.problem.payoffs:
            return None
        prediction, forecast = self.ledger.prediction, self.distribution.mean
        if formulas := self.problem.quantities:
            allowed, supply = prediction.range(formulas), self.supply
            return allowed.nearest(supply.quantities_for(forecast)) if supply else None
        certain = prediction.given(EqualScenarios(forecast[None]))
        return ExpectedValueRule().apply(self.problem.objective, certain)

    @cached_property
    def baseline(self) -> Codes:
        """The decisions that the headline is against: the current ones, or the best constant's."""
        ledger = self.ledger
        return ledger.always(ledger.best_allowed) if self.current is None else self.current

    @cached_property
    def gains(self) -> Floats:
        """What the policy earned on each row, less what the baseline did."""
        return self.payoffs - self.ledger.payoffs(self.baseline)

    def count(self, rows: Any) -> float:
        """Count the marked rows, by their weights if they have any."""
        total = (self.dataset.weights * rows).sum()
        return int(total) if self.dataset.sample_weight is None else float(total)

    def count_positive(self, rows: Any) -> float | None:
        """Count those of the marked rows that have the outcome to flag, if there is one."""
        return self.count(rows & self.dataset.positive) if self.binary else None

    def gain_over(self, theirs: Strategy, others: Iterable[Strategy] = ()) -> Figures:
        """Return the gain over other decisions, with its interval."""
        gain = self.ledger.compare(self.actions, theirs, others)
        return self.ledger.gain(self.actions, theirs) | {
            "gain_standard_error": finite(gain.standard_error),
            "gain_interval": interval_of(gain.low, gain.high),
            "gain_is_clear": gain.is_significant,
        }

    def _decoded(self, decisions: Strategy) -> NDArray[Any]:
        """Name the decisions. A row that is shared out has its mean quantity, or else no action."""
        decode = self.problem.space.decode
        if not isinstance(decisions, Mixture):
            return decode(decisions)
        parts = np.array([actions for _, actions in decisions.parts])
        shared: Any = None if self.problem.actions else averaged(np.asarray, decisions)
        return np.where((parts == parts[0]).all(axis=0), decode(parts[0]), shared)


def decided_lines(
    policy: Policy, prediction: Prediction, actions: Codes, weights: Floats
) -> pd.DataFrame:
    """Return the ledger's columns that were known when the rows were decided."""
    lines = pd.DataFrame(policy.problem.outputs(prediction, actions), prediction.frame.index)
    lines["expected_payoff"] *= weights
    if policy.problem.rules:
        decider = decider_of(policy)
        names = decider.rule_names(decider.decided_by(prediction, actions))
        lines[DECIDED_BY] = pd.array(names, TEXT)
    return lines
