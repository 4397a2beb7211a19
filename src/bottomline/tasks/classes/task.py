"""Classification: the models predict each outcome's probability."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, totals_by
from bottomline.data.labels import Label, Labels, decode
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import RuleName
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import Learner, built_in
from bottomline.models.records import FileReader, Saved
from bottomline.objectives.base import Objective
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.objectives.user_code import UserRule
from bottomline.tasks.base import FinalModels, HeldOut, Task, not_monotone
from bottomline.tasks.classes.calibrator import (
    NEAREST_TO_CERTAIN,
    ProbabilityCalibrator,
    column_names,
    recency_weights,
)
from bottomline.tasks.classes.payoff_model import PayoffModel
from bottomline.tasks.ensemble_weights import ensemble_weights


@dataclass(frozen=True)
class Classification(Task):
    """The task of an outcome that is one of some classes."""

    loss_name: ClassVar[str] = "log_loss"

    labels: Labels

    def check(
        self,
        objective: Objective,
        decision: str,
        constraints: Sequence[Constraint],
        known_after: Collection[Name],
    ) -> None:
        """Stop if no rule can meet the constraints, or the objective lacks the one asked for."""
        function, is_binary = objective.decision_rule(), self._has_threshold(objective)
        if constraints and not objective.row_payoffs() and not is_binary:
            raise InputError(
                "With more than two labels, `limits` need a payoff for each row. "
                "Give a PayoffTable as the objective."
            )
        if constraints and isinstance(function, UserRule):
            raise InputError(
                f"`limits` need payoffs or a threshold, and {objective.name} has a "
                "decision_function of its own. Remove one or the other."
            )
        if decision == "threshold" and not is_binary:
            raise InputError(
                "A threshold is for two actions and two labels. Set `decision` to 'auto'."
            )
        if decision in ("auto", *self.rules(objective, known_after)):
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

    def check_monotone(self, setting: str) -> None:
        """Stop unless there are two labels."""
        if self.labels.positive is None:
            why = "With more than two labels, each probability depends on the others"
            raise not_monotone(why, setting)

    def repriced(self, objective: Objective) -> Objective:
        """Return an objective for classes, and stop on any other."""
        if objective.is_numeric:
            raise InputError(
                f"The models predict classes, and {objective.name} is not for that. Search again."
            )
        return objective

    def rules(self, objective: Objective, known_after: Collection[Name]) -> list[RuleName]:
        """Return the rules that an objective allows, starting with the default."""
        function = objective.decision_rule()
        if isinstance(function, UserRule):
            return ["objective"]
        is_usable = function and not _reads(function.columns, known_after)
        own: list[RuleName] = ["objective"] if is_usable else []
        if not objective.row_payoffs():
            return [*own, "threshold"]
        if self._has_threshold(objective):
            return ["expected_value", "threshold", *own]
        return ["expected_value"]

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return each outcome's share of the rows."""
        totals = totals_by(dataset.outcomes, dataset.weights, len(self.labels.classes))
        return tuple((totals / dataset.weights.sum()).tolist())

    def learner(self, name: str) -> Learner:
        """Return a built-in classifier."""
        return built_in(name)

    def target(self, dataset: Dataset, trained: Sequence[Label]) -> Any:
        """Return each row's label as the learner takes it."""
        return decode(dataset.outcomes, trained)

    def calibrate_trial(self, raw: Floats, dataset: Dataset) -> ProbabilityCalibrator:
        """Fit the lines of least log loss."""
        return ProbabilityCalibrator.fit(raw, dataset.outcomes, dataset.weights)

    def losses(self, predicted: Floats, dataset: Dataset) -> Floats:
        """Return each row's log loss."""
        of_outcome = predicted[np.arange(len(dataset)), dataset.outcomes]
        return -np.log(of_outcome.clip(NEAREST_TO_CERTAIN))

    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[float]:
        """Return the weights of least log loss."""
        return ensemble_weights(raws, dataset, most, penalties)

    def calibrate(
        self, held_out: HeldOut, final: FinalModels, ends_at: float
    ) -> tuple[ProbabilityCalibrator, Floats]:
        """Calibrate as for a trial, but at the recent rates if those forecast better."""
        raw, rows = held_out.predicted, held_out.validated
        calibrator = self.calibrate_trial(raw, rows)
        if (recency := recency_weights(held_out.dataset)) is not None:
            weights = rows.weights * recency[held_out.rows]
            calibrator = calibrator.at_rates(raw, rows.outcomes, weights)
        return calibrator, calibrator.apply(raw)

    def read_calibrator(self, saved: Saved, files: FileReader) -> ProbabilityCalibrator:
        """Undo the calibrator's ``to_dict``."""
        return ProbabilityCalibrator.from_dict(saved)

    def estimates_payoffs(self, objective: Objective, known_after: Collection[Name]) -> bool:
        """Say whether a payoff reads a column that is known only after the outcome."""
        return _reads(objective.payoff_columns(), known_after)

    def estimate_payoffs(
        self,
        matrix: PayoffMatrix,
        held_out: HeldOut,
        frame: pd.DataFrame,
        unknown: Collection[Name],
        inputs: Collection[Name],
    ) -> tuple[PayoffModel, Prediction]:
        """Learn each such payoff, from each held-out row once."""
        rows, first, place = np.unique(held_out.rows, return_index=True, return_inverse=True)
        model, payoffs = PayoffModel.fit(
            matrix,
            self.labels,
            held_out.dataset.take(rows),
            known_after=unknown,
            inputs=inputs,
            parts=held_out.parts[first],
        )
        return model, Prediction(held_out.predicted, frame, payoffs[place])

    def read_payoff_estimator(
        self, saved: Saved, features: FeaturePipeline, files: FileReader
    ) -> PayoffModel:
        """Undo the payoff estimator's ``to_dict``."""
        return PayoffModel.from_dict(saved, features, files)

    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> Prediction:
        """Return rows with their probabilities and their payoffs."""
        if isinstance(payoffs, PayoffMatrix) and len(frame):
            return Prediction(predicted, frame, payoffs.evaluate(frame))
        return Prediction(predicted, frame, None)

    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return the positive label's probability, or else each label's."""
        if self.labels.positive is not None:
            return {"probability": prediction.probability[:, 1]}
        return dict(zip(column_names(self.labels), prediction.probability.T, strict=True))

    def probabilities(self, predicted: Floats) -> Floats:
        """Return a column for each class, in sorted order."""
        return self.labels.by_class(predicted)

    @property
    def ranking_metrics(self) -> list[str]:
        """The area under the ROC curve, and the log loss."""
        return ["roc_auc" if len(self.labels.classes) == 2 else "roc_auc_ovr", "neg_log_loss"]

    def _has_threshold(self, objective: Objective) -> bool:
        """Say whether there are two actions and two labels, which one threshold can tell apart."""
        return len(objective.action_names(self.labels)) == len(self.labels.classes) == 2


def _reads(columns: Collection[str], names: Collection[Name]) -> bool:
    return any(str(name) in columns for name in names)
