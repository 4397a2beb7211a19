"""The decision problem: actions, payoffs and constraints, checked against the labels."""

import copy
import warnings
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, Name, check_no_missing, column
from bottomline.data.labels import Label, Labels, decode
from bottomline.errors import InputError, hint
from bottomline.features.leaks import find_leaks
from bottomline.models.ensemble import Predictor
from bottomline.objectives.base import Objective
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.constraints import Constraint, Shape, read_constraints
from bottomline.objectives.formulas import missing_advice
from bottomline.objectives.metrics import MetricObjective
from bottomline.objectives.payoffs import PayoffMatrix, select_action
from bottomline.objectives.user_code import UserRule
from bottomline.policy.checks import (
    check_known_in_time,
    check_money_is_unscaled,
    check_payoffs_matter,
)
from bottomline.policy.payoff_model import PayoffModel
from bottomline.policy.rules import Decision, RuleName
from bottomline.tasks.classification import Classification, Prediction


@dataclass(frozen=True)
class DecisionProblem:
    """What the user says of their decisions, in the form that the rest of the library reads.

    ``payoff_model`` estimates the payoffs that read ``known_after`` columns, once it is fitted.
    """

    objective: Objective
    labels: Labels
    given_constraints: tuple[Constraint, ...] = ()
    known_after: tuple[Name, ...] = ()
    decision: Decision = "auto"
    payoff_model: PayoffModel | None = field(default=None, compare=False)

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
    ) -> Self:
        """Check that the parts fit together and, if there are rows, that they can be decided.

        ``first`` is as for the objective's ``align_labels``.
        """
        if decision not in get_args(Decision):
            raise InputError(f"`decision` is {decision!r}. {hint(decision, get_args(Decision))}")
        if dataset is not None:
            for name in known_after:
                column(dataset.frame, name, "`known_after`")
        # A copy, so that a later change to the user's objective cannot alter the policy.
        objective = copy.deepcopy(objective).align_labels(labels, dataset, first)
        given = read_constraints(limits, objective.action_names(labels), labels)
        problem = cls(objective, labels, given, tuple(known_after), decision)
        problem._check_rule()
        if dataset is not None:
            problem._check_rows(dataset)
        return problem

    @property
    def task(self) -> Classification:
        """What depends on the kind of outcome."""
        return Classification(self.labels)

    @property
    def payoffs(self) -> PayoffMatrix | None:
        """The payoffs, if the objective has any."""
        return self.objective.payoff_matrix()

    @property
    def actions(self) -> tuple[Label, ...]:
        """The actions' names, in the order of their codes."""
        return self.objective.action_names(self.labels)

    @property
    def shape(self) -> Shape:
        """The numbers of actions and of outcomes."""
        return len(self.actions), len(self.labels.classes)

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The objective's own constraints, and those that were given."""
        return self.objective.own_constraints + self.given_constraints

    @property
    def possible_rules(self) -> list[RuleName]:
        """The rules that the objective allows, whatever ``decision`` says."""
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
        return isinstance(self.objective, MetricObjective) and not tuned

    @property
    def estimates_payoffs(self) -> bool:
        """Whether a payoff reads a column that is known only afterwards."""
        return self._reads_known_after(self.objective.payoff_columns())

    @property
    def known_payoff_columns(self) -> list[str]:
        """The names, as text, of the columns that payoffs read and that are known in time."""
        return [
            one for one in self.objective.payoff_columns() if not self._reads_known_after([one])
        ]

    def known(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that are known when a row is decided."""
        if post_outcome := [name for name in self.known_after if name in frame.columns]:
            return frame.drop(columns=post_outcome)
        return frame

    def predict(
        self, predictor: Predictor, frame: pd.DataFrame, *, with_payoffs: bool = True
    ) -> Prediction:
        """Return parsed rows as a rule sees them."""
        frame = self.known(frame)
        probability = predictor.predict(frame)
        if not with_payoffs:
            return Prediction(probability, frame, None)
        return self.prediction(probability, frame)

    def prediction(self, probability: Floats, frame: pd.DataFrame) -> Prediction:
        """Return the probabilities of some rows together with those rows' payoffs."""
        if (matrix := self.payoffs) is None or not len(frame):
            return Prediction(probability, frame, None)
        model = self.payoff_model
        payoffs = model.predict(matrix, frame) if model else matrix.evaluate(frame)
        return Prediction(probability, frame, payoffs)

    def tabulate(self, prediction: Prediction, actions: Codes) -> pd.DataFrame:
        """Return each row's prediction, its decision, and that decision's expected payoff."""
        return pd.DataFrame(self.outputs(prediction, actions), index=prediction.frame.index)

    def outputs(self, prediction: Prediction, actions: Codes) -> dict[str, NDArray[Any]]:
        """Return the columns of ``tabulate``."""
        expected = np.full(len(prediction), np.nan)
        if prediction.payoffs is not None:
            expected = select_action(prediction.expected_payoffs, actions)
        decided = {"decision": decode(actions, self.actions), "expected_payoff": expected}
        return self.task.columns(prediction.probability) | decided

    def _reads_known_after(self, columns: Collection[str]) -> bool:
        return any(str(name) in columns for name in self.known_after)

    def _check_rule(self) -> None:
        objective = self.objective
        decision = self.decision
        function = self.objective.decision_rule()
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
            warnings.warn(
                f"decision={decision!r} is set aside: {objective.name} has a decision_function of "
                "its own, which is always obeyed.",
                stacklevel=4,
            )
        elif decision == "expected_value":
            raise InputError(
                f"{objective.name} cannot decide by {decision!r}, as it has no payoff for each "
                "row. Set `decision` to 'auto', or use an objective such as CostBenefitMatrix."
            )
        elif function or not isinstance(objective, BinaryClassificationObjective):
            raise InputError(
                f"{objective.name} has no decision_function that reads only what is known when you "
                "decide. Set `decision` to 'auto'."
            )

    def _check_rows(self, dataset: Dataset) -> None:
        objective, known = self.objective, self.known(dataset.frame)
        doubted = [name for name in known.columns if name not in dataset.roles.confirmed]
        if matrix := self.payoffs:
            read, required = self.known_payoff_columns, matrix.required_columns
            amounts = [name for name in doubted if str(name) in read]
            check_known_in_time(amounts, dataset, self.labels)
            for name in (name for name in known.columns if str(name) in required):
                check_no_missing(known[name], missing_advice(str(name)))  # Whatever the outcome.
            objective.check(dataset)
            predicts = self.actions == self.labels.outcomes
            check_payoffs_matter(
                objective.name, matrix.realized(dataset), dataset, predicts=predicts
            )
            payoffs = None if self.estimates_payoffs else matrix.evaluate(known)
            check_money_is_unscaled(objective.name, known, amounts, payoffs)
        else:
            objective.check(dataset)
        if isinstance(function := objective.decision_rule(), UserRule):
            if self.known_after and not function.decides_without(known, ()):
                raise InputError(
                    f"The decision_function of {objective.name} reads a column that is in "
                    "`known_after`. Decide by what is known at the time."
                )
            leaks = find_leaks(dataset, doubted) or {}
            used = [name for name in leaks if not function.decides_without(known, [name])]
            check_known_in_time(used, dataset, self.labels)
