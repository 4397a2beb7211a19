"""The decision problem: actions, payoffs, constraints and rules, checked against the labels."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Real
from typing import Any, Self, cast, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.confirmed import confirming
from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Flags, Name, check_no_missing, column, named_in
from bottomline.data.labels import Label, Labels
from bottomline.data.protected import Protected, check_bands
from bottomline.data.schema import Schema
from bottomline.data.timing import Timing
from bottomline.data.treatment import Assignment
from bottomline.decisions.action_spaces import ActionSpace, NamedActions
from bottomline.decisions.payoff_checks import check_money_is_unscaled, check_spend_is_a_cost
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.numeric import INTERVAL
from bottomline.decisions.rules import Decision, RuleName
from bottomline.errors import InputError, hint
from bottomline.features.leaks import find_leaks
from bottomline.models.support import Support
from bottomline.objectives.base import Objective
from bottomline.objectives.business_rules import Rule, read_rules, rule_columns
from bottomline.objectives.constraints import (
    Constraint,
    Shape,
    limits_spend,
    read_constraints,
)
from bottomline.objectives.formulas import missing_advice
from bottomline.objectives.metrics import MetricObjective
from bottomline.objectives.numeric_payoffs import QuantityFormulas
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.objectives.table import PayoffTable
from bottomline.objectives.user_code import UserRule
from bottomline.tasks import task_for
from bottomline.tasks.base import PayoffEstimator, Task
from bottomline.tasks.censoring import Censoring
from bottomline.tasks.checks import check_known_in_time, check_not_filled_in
from bottomline.tasks.predictor import Predictor


@dataclass(frozen=True)
class DecisionProblem:
    """What the user says of their decisions, in the form that the rest of the library reads.

    ``payoff_model`` is fitted later, if the problem ``estimates_payoffs``.
    ``assignment`` says how an experiment's rows show their actions, and ``censoring`` how much was
    seen of each outcome. If some were hidden, the ``support`` that is fitted later says where.
    """

    objective: Objective
    labels: Labels
    given_constraints: tuple[Constraint, ...] = ()
    known_after: tuple[Name, ...] = ()
    decision: Decision = "auto"
    payoff_model: PayoffEstimator | None = field(default=None, compare=False)
    assignment: Assignment | None = None
    protected: Protected = field(default_factory=dict)
    censoring: Censoring = field(default_factory=Censoring)
    support: Support | None = field(default=None, compare=False)
    rules: tuple[Rule, ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        # Without what is cached, as compiled formulas cannot be pickled.
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @classmethod
    def validate(
        cls,
        objective: Objective,
        labels: Labels,
        dataset: Dataset | None,
        *,
        limits: Any = None,
        known_after: Collection[Name] = (),
        decision: Decision = "auto",
        first: Label | None = None,
        assignment: Assignment | None = None,
        protected: Protected | None = None,
        censoring: Censoring | None = None,
        rules: Any = None,
        confirmed: Collection[Name] = (),
    ) -> Self:
        """Check that the parts fit together and, if there are rows, that they can be decided.

        ``first`` is as for the objective's ``align_labels``. An experiment's is aligned already.
        The ``rules`` may read a protected column only if it is ``confirmed``.
        """
        if decision not in get_args(Decision):
            raise InputError(f"`decision` is {decision!r}. {hint(decision, get_args(Decision))}")
        if dataset is not None:
            dataset = dataset.complete_rows()
            for name in known_after:
                column(dataset.frame, name, "`known_after`")
        # A copy, so that a later change to the user's objective cannot alter the policy.
        objective = copy.deepcopy(objective)
        objective = objective if assignment else objective.align_labels(labels, dataset, first)
        given = read_constraints(limits, objective.action_names(labels), labels)
        known_after, protected = tuple(known_after), protected or {}
        problem = cls(objective, labels, given, known_after, decision, None, assignment, protected)
        own = tuple(one.for_actions(problem.actions) for one in read_rules(rules))
        problem = replace(problem, censoring=censoring or Censoring(), rules=own)
        problem._check_rule()
        for one in own:
            problem.check_decides_by(one.columns, f"The rule {one.name!r}", confirmed)
        if isinstance(limits, Mapping) and isinstance(limits.get("max_share"), Real):
            cast(NamedActions, problem.space).check_flags_are_clear("`max_share`")
        if matrix := problem.matrix:
            check_spend_is_a_cost(problem.actions, matrix, dataset, is_experiment=bool(assignment))
        if dataset is not None:
            problem._check_rows(dataset)
        return problem

    @cached_property
    def task(self) -> Task:
        """What depends on the kind of outcome, and on whether the actions change it."""
        columns = self.known_after, self.protected
        return task_for(self.labels, self.objective, *columns, self.assignment, self.censoring)

    @cached_property
    def space(self) -> ActionSpace:
        """What can be decided, and how it is kept within constraints."""
        return ActionSpace.of(self.objective, self.labels, is_experiment=bool(self.assignment))

    @cached_property
    def payoffs(self) -> Payoffs | None:
        """The payoffs, if the objective has any."""
        return self.objective.row_payoffs()

    @cached_property
    def matrix(self) -> PayoffMatrix | None:
        """The payoffs, if they are those of a few actions."""
        return self.objective.payoff_matrix()

    @property
    def quantities(self) -> QuantityFormulas | None:
        """The payoffs, if they are those of a quantity."""
        return payoffs if isinstance(payoffs := self.payoffs, QuantityFormulas) else None

    @property
    def timing(self) -> Timing | None:
        """When outcomes show, if rows have a duration."""
        return self.censoring.timing

    @property
    def hiding(self) -> Flags:
        """Marks the actions after which nobody sees the outcome."""
        return np.array([one in self.objective.hidden_actions for one in self.actions], dtype=bool)

    @property
    def actions(self) -> tuple[Label, ...]:
        """The actions' names in the order of their codes, or none if a number is decided."""
        return self.space.names

    @property
    def shape(self) -> Shape:
        """The numbers of actions and of outcomes, of which a numeric outcome counts as one."""
        return len(self.actions), len(self.labels.classes) or 1

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The objective's own constraints, and those that were given."""
        return self.objective.own_constraints + self.given_constraints

    @property
    def unknown_columns(self) -> tuple[Name, ...]:
        """The columns that a row is decided without: those that come later, and protected ones."""
        return self.task.unknown_columns

    @property
    def later_columns(self) -> tuple[Name, ...]:
        """The columns that are filled in after the decision."""
        return (*self.known_after, *self.task.hidden_columns)

    @property
    def possible_rules(self) -> list[RuleName]:
        """The rules that the objective allows, whatever ``decision`` says."""
        return ["expected_value"] if self._needs_expected_payoffs else self.task.rules

    @property
    def decision_rules(self) -> list[RuleName]:
        """The rules to choose from, starting with the one that trials are scored under."""
        possible = self.possible_rules
        if self.decision == "auto":
            return possible
        # The inherited decision_function is a threshold.
        return [self.decision if self.decision in possible else possible[-1]]

    @property
    def compares_rules(self) -> bool:
        """Whether another rule may take over by earning more. Under constraints, none can."""
        return bool(self.payoffs) and len(self.decision_rules) > 1 and not self.constraints

    @property
    def scores_raw_predictions(self) -> bool:
        """Whether, as in scikit-learn, a metric scores the model's own most probable class."""
        if not isinstance(objective := self.objective, MetricObjective) or objective.is_numeric:
            return False
        is_tuned = self.decision == "threshold" and objective.reads_decisions
        return not (is_tuned or self.constraints)

    @property
    def estimates_payoffs(self) -> bool:
        """Whether a payoff reads a later column, or needs more than an experiment's means."""
        return self.task.estimates_payoffs

    @property
    def known_payoff_columns(self) -> list[str]:
        """The names, as text, of the columns that payoffs read and that are known in time."""
        late = {*map(str, self.known_after)}
        return [name for name in self.objective.payoff_columns() if name not in late]

    @property
    def rule_columns(self) -> list[str]:
        """The names, as text, of the columns that the business rules read."""
        return rule_columns(self.rules)

    def schema_for_rules(self, schema: Schema, dataset: Dataset | None) -> Schema:
        """Return a schema by which the rules get their text in one spelling, and empty if it is.

        Stop if a rule reads a column that the policy was not made with, and so cannot parse.
        """
        names, columns = pd.DataFrame(columns=[*map(str, schema.columns)]), dict(schema.columns)
        for one in self.rules:
            for read in one.columns:
                column(names, read, f"The rule {one.name!r}")
        for name in named_in(columns, self.rule_columns):
            own = columns[name]
            is_new = own.kind == "text" and not own.categories
            if dataset and is_new and name not in (dataset.roles.id, dataset.roles.group):
                own = own.describing(dataset.frame[name])
            columns[name] = replace(own, missing_as=None)
        changing = named_in(dataset.roles.trusted("change") if dataset else (), self.rule_columns)
        return replace(schema, columns=columns).allowing_new(changing)

    def check_decides_by(
        self, names: Collection[Name], user: str, confirmed: Collection[Name] | None = None
    ) -> None:
        """Stop if a rule or a budget reads a column that no decision may depend on."""
        read = [*map(str, names)]
        if later := named_in(self.later_columns, read):
            raise InputError(
                f"{user} reads {later[0]!r}, which is not known when a row is decided. Use a "
                "column that is."
            )
        allowed = confirmed or ()
        if barred := [one for one in named_in(self.protected, read) if one not in allowed]:
            advice = "Use another column."
            if confirmed is not None:
                advice = f"If the law allows or requires that, {confirming(barred[:1], 'rule')}."
            raise InputError(
                f"{user} reads {barred[0]!r}, which is `protected`, so the decisions would depend "
                f"on it. {advice}"
            )

    def predict(
        self, predictor: Predictor, frame: pd.DataFrame, *, with_payoffs: bool = True
    ) -> Prediction:
        """Return parsed rows as a rule sees them."""
        predicted = predictor.predict(known := self.task.known(frame))
        if not with_payoffs:
            return self.with_rules(self.task.prediction(predicted, known, None), frame)
        return self.for_rule(predicted, known, frame)

    def for_rule(self, predicted: Any, known: pd.DataFrame, frame: pd.DataFrame) -> Prediction:
        """Do the same, given what a predictor made of the rows' ``known`` columns."""
        return self.with_rules(self.where_proven(self.prediction(predicted, known), known), frame)

    def prediction(self, predicted: Any, frame: pd.DataFrame) -> Prediction:
        """Return some rows' probabilities or distributions together with those rows' payoffs."""
        if not ((model := self.payoff_model) and (matrix := self.matrix) and len(frame)):
            return self.task.prediction(predicted, frame, self.payoffs)
        return model.prediction(predicted, frame, matrix)

    def where_proven(self, prediction: Prediction, frame: pd.DataFrame) -> Prediction:
        """Allow only the actions that hide the outcome, where no such row's has been seen."""
        if self.support is None or self.support.cutoff is None:
            return prediction
        return replace(prediction, tried=self.support.is_proven(frame)[:, None] | self.hiding)

    def with_rules(self, prediction: Prediction, frame: pd.DataFrame) -> Prediction:
        """Allow only what the business rules leave to the rows of a frame."""
        if not (self.rules and len(frame)):
            return prediction
        return replace(prediction, rules=self.space.applied(self.rules, frame))

    def outputs(
        self, prediction: Prediction, actions: Codes, interval: float = INTERVAL
    ) -> dict[str, NDArray[Any]]:
        """Return each row's prediction, its decision, and that decision's expected payoff."""
        decided = {
            "decision": self.space.decode(actions),
            "expected_payoff": prediction.expected(actions),
        }
        return self.task.columns(prediction, interval) | decided

    @property
    def _needs_expected_payoffs(self) -> bool:
        """Whether no threshold will do. One that is tuned on estimated money follows its noise."""
        is_estimated = bool(self.payoffs and self.task.may_be_partly_seen)
        return is_estimated or limits_spend(self.constraints)

    def _check_censoring(self) -> None:
        if read := named_in(self.censoring.columns, self.objective.payoff_columns()):
            raise InputError(
                f"A payoff reads {read[0]!r}, which says how much was seen of the outcome, and is "
                "not known when a row is decided. Take it out of the payoffs."
            )
        if not (self.payoffs and self.task.may_be_partly_seen):
            return
        if self.decision not in ("auto", "expected_value"):
            raise InputError(
                "Where outcomes are seen only in part, expected payoffs decide. Remove `decision`."
            )
        if self.estimates_payoffs and not isinstance(self.objective, PayoffTable):
            raise InputError(
                "With `duration`, only a PayoffTable can read a column in `known_after`. Use one."
            )

    def _check_rule(self) -> None:
        if read := named_in(self.protected, self.objective.payoff_columns()):
            raise InputError(
                f"A payoff reads {read[0]!r}, which is `protected`, so the decisions would depend "
                "on it. Take it out of the payoffs."
            )
        self._check_spend()
        self._check_censoring()
        self.task.check(self.decision, self.constraints)

    def _check_spend(self) -> None:
        spend, is_limited = self.payoffs and self.payoffs.spend, limits_spend(self.constraints)
        if is_limited and not spend:
            raise InputError(
                "`max_mean_spend` needs the objective's `spend`, such as "
                f"{self.space.example_of_spend}. Add it."
            )
        if is_limited and self.decision not in ("auto", "expected_value"):
            raise InputError("A limit on spend needs expected payoffs. Remove `decision`.")
        if spend and named_in(self.known_after, spend.columns):
            raise InputError(
                "`spend` reads a column in `known_after`. Use one that is known in time."
            )

    def _check_rows(self, dataset: Dataset) -> None:
        objective, known = self.objective, self.task.known(dataset.frame)
        amounts, fix = named_in(known, self.known_payoff_columns), self.task.late_column_advice
        if payoffs := self.payoffs:
            check_known_in_time(amounts, dataset, self.labels, fix)
            check_not_filled_in(amounts, dataset, self.labels, fix)
            for name in named_in(known, payoffs.required_columns):
                check_no_missing(known[name], missing_advice(str(name)))  # Whatever the outcome.
        if self.rules:
            self.space.applied(self.rules, dataset.frame)
            for one in self.rules:
                one.check_spelling(dataset.frame, dataset.roles.trusted("change"))
            check_known_in_time(named_in(known, self.rule_columns), dataset, self.labels, fix)
        check_bands(dataset.frame, self.protected)
        objective.check(dataset)
        self.space.check_rows(self.constraints, dataset, self.task.base_rates(dataset))
        is_tabulated = not (self.estimates_payoffs or dataset.is_numeric or self.assignment)
        table = self.matrix.evaluate(known) if self.matrix and is_tabulated else None
        check_money_is_unscaled(
            objective.name, known, dataset.roles.doubted(amounts, "money"), table
        )
        if isinstance(function := objective.decision_rule(), UserRule):
            if self.unknown_columns and not function.decides_without(known, ()):
                where = ["`known_after`"] * bool(self.known_after)
                where += ["`protected`"] * bool(self.protected)
                raise InputError(
                    f"The decision_function of {objective.name} reads a column that is in "
                    f"{' or '.join(where)}. Decide by the other columns."
                )
            leaks = find_leaks(dataset, dataset.roles.doubted(known.columns, "leak")) or {}
            used = [name for name in leaks if not function.decides_without(known, [name])]
            check_known_in_time(used, dataset, self.labels, fix)
