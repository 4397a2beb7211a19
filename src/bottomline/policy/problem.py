"""The decision problem: actions, payoffs and constraints, checked against the labels."""

import copy
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Name, check_no_missing, column
from bottomline.data.labels import Label, Labels, decode
from bottomline.data.numeric_labels import NumericLabels
from bottomline.data.protected import Protected, check_bands
from bottomline.data.treatment import Assignment
from bottomline.errors import InputError, hint, listing
from bottomline.features.leaks import find_leaks
from bottomline.models.ensemble import Predictor
from bottomline.objectives.base import Objective
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.constraints import Constraint, Shape, read_constraints
from bottomline.objectives.formulas import missing_advice
from bottomline.objectives.metrics import MetricObjective
from bottomline.objectives.numeric_payoffs import SPEND, ActionFormulas, QuantityFormulas
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.objectives.user_code import UserRule
from bottomline.policy.best_quantity import best_quantities
from bottomline.policy.checks import (
    check_control,
    check_known_in_time,
    check_money_is_unscaled,
    check_not_filled_in,
    check_payoffs_matter,
    check_spend_is_a_cost,
    check_spend_is_reachable,
)
from bottomline.policy.nonlinear_payoffs import NonlinearPayoffs
from bottomline.policy.payoff_model import PayoffModel
from bottomline.policy.quantity_limits import check_reachable
from bottomline.policy.rules import Decision, RuleName
from bottomline.tasks.classification import Classification, Prediction
from bottomline.tasks.distributions import EqualScenarios
from bottomline.tasks.experiment import EffectPrediction, Experiment
from bottomline.tasks.numeric import INTERVAL, Regression

AS_THE_TARGET = "Make the amount the target, with a formula of `outcome` for each action."


@dataclass(frozen=True)
class DecisionProblem:
    """What the user says of their decisions, in the form that the rest of the library reads.

    ``payoff_model`` is fitted later, if the problem ``estimates_payoffs``.
    ``assignment`` says how an experiment's rows show their actions.
    """

    objective: Objective
    labels: Labels
    given_constraints: tuple[Constraint, ...] = ()
    known_after: tuple[Name, ...] = ()
    decision: Decision = "auto"
    payoff_model: PayoffModel | NonlinearPayoffs | None = field(default=None, compare=False)
    assignment: Assignment | None = None
    protected: Protected = field(default_factory=dict)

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
    ) -> Self:
        """Check that the parts fit together and, if there are rows, that they can be decided.

        ``first`` is as for the objective's ``align_labels``. An experiment's is aligned already.
        """
        if decision not in get_args(Decision):
            raise InputError(f"`decision` is {decision!r}. {hint(decision, get_args(Decision))}")
        if dataset is not None:
            for name in known_after:
                column(dataset.frame, name, "`known_after`")
        # A copy, so that a later change to the user's objective cannot alter the policy.
        objective = copy.deepcopy(objective)
        objective = objective if assignment else objective.align_labels(labels, dataset, first)
        given = read_constraints(limits, objective.action_names(labels), labels)
        problem = cls(objective, labels, given, tuple(known_after), decision, None, assignment)
        problem = replace(problem, protected=protected or {})
        problem._check_rule()
        if isinstance(limits, Mapping) and isinstance(limits.get("max_share"), Real):
            problem.check_flags_are_clear("`max_share`")
        if (matrix := problem.matrix) and matrix.spend:
            check_spend_is_a_cost(problem.actions, matrix, dataset, is_experiment=bool(assignment))
        if dataset is not None:
            problem._check_rows(dataset)
        return problem

    @property
    def task(self) -> Classification | Regression | Experiment:
        """What depends on the kind of outcome, and on whether the actions change it."""
        labels = self.labels
        task = Regression(labels) if isinstance(labels, NumericLabels) else Classification(labels)
        return Experiment(task, self.actions) if self.assignment else task

    @property
    def payoffs(self) -> Payoffs | None:
        """The payoffs, if the objective has any."""
        return self.objective.row_payoffs()

    @property
    def matrix(self) -> PayoffMatrix | None:
        """The payoffs, if they are those of a few actions."""
        return self.objective.payoff_matrix()

    @property
    def quantities(self) -> QuantityFormulas | None:
        """The payoffs, if they are those of a quantity."""
        return payoffs if isinstance(payoffs := self.payoffs, QuantityFormulas) else None

    @property
    def actions(self) -> tuple[Label, ...]:
        """The actions' names in the order of their codes, or none if a number is decided."""
        return self.objective.action_names(self.labels)

    @property
    def shape(self) -> Shape:
        """The numbers of actions and of outcomes, of which a numeric outcome counts as one."""
        return len(self.actions), len(self.labels.classes) or 1

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The objective's own constraints, and those that were given."""
        return self.objective.own_constraints + self.given_constraints

    @property
    def predicts_labels(self) -> bool:
        """Whether each action is to predict the label of the same name."""
        return bool(self.actions) and self.actions == self.labels.outcomes and not self.assignment

    @property
    def limits_spend(self) -> bool:
        """Whether a constraint is on the spend."""
        return any(one.resource == SPEND for one in self.constraints)

    @property
    def unknown_columns(self) -> tuple[Name, ...]:
        """The columns that a row is decided without: those that come later, and protected ones."""
        assigned = self.assignment.columns if self.assignment else ()
        return (*self.known_after, *assigned, *self.protected)

    @property
    def possible_rules(self) -> list[RuleName]:
        """The rules that the objective allows, whatever ``decision`` says."""
        if self.objective.is_numeric or self.assignment or self.limits_spend:
            return ["expected_value" if self.payoffs else "forecast"]
        function = self.objective.decision_rule()
        if isinstance(function, UserRule):
            return ["objective"]
        is_usable = function and not self._reads_known_after(function.columns)
        own: list[RuleName] = ["objective"] if is_usable else []
        if not self.payoffs:
            return [*own, "threshold"]
        return ["expected_value", "threshold", *own] if self.shape == (2, 2) else ["expected_value"]

    @property
    def rules(self) -> list[RuleName]:
        """The rules to choose from, starting with the one that trials are scored under."""
        possible = self.possible_rules
        if self.decision == "auto":
            return possible
        # The inherited decision_function is a threshold.
        return [self.decision if self.decision in possible else possible[-1]]

    @property
    def compares_rules(self) -> bool:
        """Whether another rule may take over by earning more. Under constraints, none can."""
        return bool(self.payoffs) and len(self.rules) > 1 and not self.constraints

    @property
    def scores_raw_predictions(self) -> bool:
        """Whether, as in scikit-learn, a metric scores the model's own most probable class."""
        tuned = self.constraints or (
            self.decision == "threshold" and self.objective.reads_decisions
        )
        return isinstance(self.objective, MetricObjective) and not (
            tuned or self.objective.is_numeric
        )

    @property
    def estimates_payoffs(self) -> bool:
        """Whether a payoff reads a later column, or needs more than an experiment's means."""
        if self.assignment and isinstance(matrix := self.matrix, ActionFormulas):
            return not matrix.are_linear
        return self._reads_known_after(self.objective.payoff_columns())

    @property
    def known_payoff_columns(self) -> list[str]:
        """The names, as text, of the columns that payoffs read and that are known in time."""
        return [
            one for one in self.objective.payoff_columns() if not self._reads_known_after([one])
        ]

    def known(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are known when a row is decided."""
        if post_outcome := [name for name in self.unknown_columns if name in frame.columns]:
            return frame.drop(columns=post_outcome)
        return frame

    def predict(
        self, predictor: Predictor, frame: pd.DataFrame, *, with_payoffs: bool = True
    ) -> Prediction:
        """Return parsed rows as a rule sees them."""
        frame = self.known(frame)
        predicted = predictor.predict(frame)
        if not with_payoffs:
            return self.task.prediction(predicted, frame, None)
        return self.prediction(predicted, frame)

    def prediction(self, predicted: Any, frame: pd.DataFrame) -> Prediction:
        """Return some rows' probabilities or distributions together with those rows' payoffs."""
        if not ((model := self.payoff_model) and (matrix := self.matrix) and len(frame)):
            return self.task.prediction(predicted, frame, self.payoffs)
        if isinstance(model, PayoffModel):
            return Prediction(predicted, frame, model.predict(matrix, frame))
        lines = model.predict(matrix, frame, predicted.means[..., 0])
        return EffectPrediction.of(predicted, frame, matrix, lines)

    def decode(self, actions: Codes) -> NDArray[Any]:
        """Return decisions as the user knows them: by their names, or as numbers."""
        return decode(actions, self.actions) if self.actions else actions.astype(np.float64)

    def name_of(self, action: Any) -> Label:
        """Return one decision as the user knows it."""
        return self.actions[action] if self.actions else float(action)

    def tabulate(
        self, prediction: Prediction, actions: Codes, interval: float = INTERVAL
    ) -> pd.DataFrame:
        """Return each row's prediction, its decision, and that decision's expected payoff."""
        return pd.DataFrame(self.outputs(prediction, actions, interval), prediction.frame.index)

    def outputs(
        self, prediction: Prediction, actions: Codes, interval: float = INTERVAL
    ) -> dict[str, NDArray[Any]]:
        """Return the columns of ``tabulate``."""
        decided = {
            "decision": self.decode(actions),
            "expected_payoff": prediction.expected(actions),
        }
        return self.task.columns(prediction, interval) | decided

    def with_treatment(self, dataset: Dataset) -> Dataset:
        """Return an experiment's rows with their actions and any propensities that are stated."""
        if not self.assignment or dataset.treatment:
            return dataset
        rows = dataset.frame, self.actions, dataset.weights, dataset.split_keys.groups
        return replace(dataset, treatment=self.assignment.read(*rows))

    def check_flags_are_clear(self, what: str) -> None:
        """Stop unless it is declared that a number without an action caps all but the first.

        That is so if the actions predict labels, if only the first spends nothing, or if it is an
        experiment's control and no other action spends less.
        """
        is_free = [one.text == "0" for one in (self.matrix and self.matrix.spend) or ()]
        is_clear = bool(self.assignment) or self.predicts_labels
        if any(is_free) and not self.predicts_labels:
            is_clear = is_free[0] and (is_clear or not any(is_free[1:]))
        if not is_clear:
            raise InputError(
                f"{what} names no action, and could be for any of {listing(self.actions)}. Name "
                f"the action, as in {{{self.actions[0]!r}: ...}} or {{{self.actions[1]!r}: ...}}."
            )

    def _reads_known_after(self, columns: Collection[str]) -> bool:
        return any(str(name) in columns for name in self.known_after)

    def _check_rule(self) -> None:
        objective = self.objective
        decision = self.decision
        function = self.objective.decision_rule()
        if read := [name for name in self.protected if str(name) in objective.payoff_columns()]:
            raise InputError(
                f"A payoff reads {read[0]!r}, which is `protected`, so the decisions would depend "
                "on it. Take it out of the payoffs."
            )
        self._check_spend()
        if self.assignment:
            self._check_experiment(self.assignment)
        if objective.is_numeric:
            self._check_numeric()
            return
        if self.constraints and not self.payoffs and self.shape != (2, 2):
            raise InputError(
                "With more than two labels, `limits` need a payoff for each row. "
                "Give a PayoffTable as the objective."
            )
        if self.constraints and isinstance(function, UserRule):
            raise InputError(
                f"`limits` need payoffs or a threshold, and {objective.name} has a "
                "decision_function of its own. Remove one or the other."
            )
        if decision == "threshold" and self.shape != (2, 2):
            raise InputError(
                "A threshold is for two actions and two labels. Set `decision` to 'auto'."
            )
        if decision in ("auto", *self.possible_rules):
            return
        if isinstance(function, UserRule):
            raise InputError(
                f"`decision` is {decision!r}, but {objective.name} has a decision_function of its "
                "own. Remove one or the other."
            )
        if decision == "expected_value":
            raise InputError(
                f"{objective.name} cannot decide by {decision!r}, as it has no payoff for each "
                "row. Set `decision` to 'auto', or use an objective such as CostBenefitMatrix."
            )
        if function or not isinstance(objective, BinaryClassificationObjective):
            raise InputError(
                f"{objective.name} has no decision_function that reads only what is known when you "
                "decide. Set `decision` to 'auto'."
            )

    def _check_spend(self) -> None:
        spend = self.payoffs and self.payoffs.spend
        if self.limits_spend and not spend:
            example = "'cost * quantity'" if self.quantities else "{coupon: 0.15} in a PayoffTable"
            raise InputError(
                f"`max_mean_spend` needs the objective's `spend`, such as {example}. Add it."
            )
        if self.limits_spend and self.decision not in ("auto", "expected_value"):
            raise InputError("A limit on spend needs expected payoffs. Remove `decision`.")
        read = [name for one in spend for name in one.columns] if spend and self.actions else []
        if self._reads_known_after(read):
            raise InputError(
                "`spend` reads a column in `known_after`. Use one that is known in time."
            )

    def _check_experiment(self, assignment: Assignment) -> None:
        if self.decision not in ("auto", "expected_value"):
            raise InputError("With `treatment`, expected payoffs decide. Remove `decision`.")
        if others := [one.kind for one in self.constraints if not one.is_cap]:
            raise InputError(
                f"With `treatment`, an action changes the outcome, so it has no `{others[0]}`. Use "
                "`max_share` or `max_mean_spend`."
            )
        read = self.objective.payoff_columns()
        if late := [one for one in self.unknown_columns if str(one) in read]:
            advice = AS_THE_TARGET
            if late[0] in assignment.columns:
                advice = "Give each action its own payoff in the table."
            raise InputError(f"With `treatment`, a payoff cannot read {late[0]!r}. {advice}")

    def _check_numeric(self) -> None:
        if self.decision not in ("auto", *self.possible_rules):
            raise InputError(f"`decision` is {self.decision!r}, which is for classes. Remove it.")
        if self.constraints and not self.payoffs:
            raise InputError("`limits` need payoffs. Use an objective such as Newsvendor.")
        if late := [one for one in self.known_after if str(one) in self.objective.payoff_columns()]:
            raise InputError(
                f"A payoff reads {late[0]!r}, which is in `known_after`. With a numeric outcome, "
                "only the outcome itself can be unknown. Use a column that holds an estimate."
            )

    def _check_quantities(self, formulas: QuantityFormulas, dataset: Dataset) -> None:
        """Decide without a model, which shows if a row has no best quantity or no allowed one."""
        rates, frame = self.task.base_rates(dataset)[2::5], formulas.select_columns(dataset.frame)
        distinct = frame.drop_duplicates() if formulas.columns else frame[:1]
        best_quantities(formulas, distinct, EqualScenarios.for_all(rates, len(distinct)), {})
        for one in self.constraints:
            total = one.bound * dataset.weights.sum()
            check_reachable(formulas, frame, dataset.weights, one.resource, total)

    def _check_rows(self, dataset: Dataset) -> None:
        objective, known = self.objective, self.known(dataset.frame)
        doubted = [name for name in known.columns if name not in dataset.roles.confirmed]
        read = self.known_payoff_columns
        amounts = [name for name in doubted if str(name) in read]
        fix = "List it in `known_after`, and the rule will use an estimate instead."
        fix = AS_THE_TARGET if self.assignment else fix
        if payoffs := self.payoffs:
            check_known_in_time(amounts, dataset, self.labels, fix)
            check_not_filled_in(amounts, dataset, self.labels, fix)
            for name in (name for name in known.columns if str(name) in payoffs.required_columns):
                check_no_missing(known[name], missing_advice(str(name)))  # Whatever the outcome.
        check_bands(dataset.frame, self.protected)
        objective.check(dataset)
        table = None
        if matrix := self.matrix:
            realized = matrix.realized(dataset)
            if not self.assignment:  # There, the actions may differ by their effects alone.
                check_payoffs_matter(
                    objective.name, realized, dataset, predicts=self.predicts_labels
                )
            elif any(one.kind == "max_share" and one.of is None for one in self.constraints):
                check_control(self.actions, realized, "`max_share`")
            if not (self.estimates_payoffs or dataset.is_numeric or self.assignment):
                table = matrix.evaluate(known)
            for one in (one for one in self.constraints if one.resource == SPEND):
                check_spend_is_reachable(matrix.spends(known), dataset.weights, one.bound)
        check_money_is_unscaled(objective.name, known, amounts, table)
        if formulas := self.quantities:
            self._check_quantities(formulas, dataset)
        if isinstance(function := objective.decision_rule(), UserRule):
            if self.unknown_columns and not function.decides_without(known, ()):
                where = ["`known_after`"] * bool(self.known_after)
                where += ["`protected`"] * bool(self.protected)
                raise InputError(
                    f"The decision_function of {objective.name} reads a column that is in "
                    f"{' or '.join(where)}. Decide by the other columns."
                )
            leaks = find_leaks(dataset, doubted) or {}
            used = [name for name in leaks if not function.decides_without(known, [name])]
            check_known_in_time(used, dataset, self.labels, fix)
