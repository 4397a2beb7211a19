"""Classification: the models predict each outcome's probability."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Codes, Floats, named_in, totals_by
from bottomline.data.labels import Label, decode
from bottomline.data.observed import PossibleOutcomes
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.rules import RuleName
from bottomline.errors import InputError
from bottomline.objectives.binary import BinaryClassificationObjective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.objectives.user_code import UserRule
from bottomline.tasks.base import FinalModels, HeldOut, Task
from bottomline.tasks.classes.calibrator import (
    NEAREST_TO_CERTAIN,
    ProbabilityCalibrator,
    column_names,
    recency_weights,
)
from bottomline.tasks.classes.partly_seen import as_evidence, drawn_classes, possible_classes
from bottomline.tasks.classes.payoff_model import PayoffModel
from bottomline.tasks.ensemble_weights import ensemble_weights

# What an open row says depends on its probability, so the two are fitted in turn.
ROUNDS_WITH_OPEN_ROWS = 3
FEW_ERRORS = 0.02


class Classification(Task):
    """The task of an outcome that is one of some classes."""

    loss_name = "log_loss"
    calibrator = ProbabilityCalibrator
    payoff_estimator = PayoffModel

    def check(self, decision: str, constraints: Sequence[Constraint]) -> None:
        """Stop if no rule can meet the constraints, or the objective lacks the one asked for."""
        objective, is_binary = self.objective, self._has_threshold
        function = objective.decision_rule()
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
        if decision in ("auto", *self.rules):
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
            raise InputError(
                "With more than two labels, each probability depends on the others, so "
                f"{setting} would not hold. Remove it."
            )

    def seems_trained_on(self, raw: Floats, dataset: Dataset) -> bool:
        """Say whether the errors are fewer than the share FEW_ERRORS of the rarest label's rows."""
        errors = np.count_nonzero(raw.argmax(axis=1) != dataset.outcomes)
        return bool(errors < FEW_ERRORS * np.bincount(dataset.outcomes).min())

    @property
    def rules(self) -> list[RuleName]:
        """The rules that the objective allows, starting with the default."""
        function = self.objective.decision_rule()
        if isinstance(function, UserRule):
            return ["objective"]
        is_usable = function and not named_in(self.known_after, function.columns)
        own: list[RuleName] = ["objective"] if is_usable else []
        if not self.objective.row_payoffs():
            return [*own, "threshold"]
        if self._has_threshold:
            return ["expected_value", "threshold", *own]
        return ["expected_value"]

    def observed(self, dataset: Dataset) -> Dataset:
        """Return the rows with what was seen of each, where open ones count as far as they got."""
        return as_evidence(super().observed(dataset), self.censoring.timing)

    def possible_outcomes(self, prediction: Prediction, dataset: Dataset) -> list[PossibleOutcomes]:
        """Return each class's doubly robust shares, and those under any bounds of the timing."""
        observed, timing = dataset.observed, self.censoring.timing
        assert observed is not None
        timings = [timing, *(timing.bounds() if timing and observed.open.any() else ())]
        probability = self._or_base_rates(prediction, dataset)
        rows = observed.weights, dataset.split_keys.times
        return [possible_classes(probability, observed, one, *rows) for one in timings]

    def stand_ins(self, prediction: Prediction, dataset: Dataset) -> Codes:
        """Draw the classes that were not seen."""
        assert dataset.observed is not None
        probability = self._or_base_rates(prediction, dataset)
        return drawn_classes(probability, dataset.observed, self.censoring.timing)

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return each outcome's share of the rows."""
        totals = totals_by(dataset.outcomes, dataset.weights, len(self.labels.classes))
        return tuple((totals / dataset.weights.sum()).tolist())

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
        for _ in range(ROUNDS_WITH_OPEN_ROWS if rows.observed and rows.observed.open.any() else 0):
            rows = as_evidence(rows, self.censoring.timing, calibrator.apply(raw))
            calibrator = self.calibrate_trial(raw, rows)
        if (recency := recency_weights(held_out.dataset)) is not None:
            weights = rows.weights * recency[held_out.rows]
            calibrator = calibrator.at_rates(raw, rows.outcomes, weights)
        return calibrator, calibrator.apply(raw)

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

    def _or_base_rates(self, prediction: Prediction, dataset: Dataset) -> Floats:
        """Return the probabilities, which a search has none of when it builds its ledger."""
        is_unknown = np.isnan(probability := prediction.probability)
        return np.where(
            is_unknown, self.base_rates(dataset) if is_unknown.any() else 0, probability
        )

    @property
    def _has_threshold(self) -> bool:
        """Whether there are two actions and two labels, which one threshold can tell apart."""
        return len(self.actions) == len(self.labels.classes) == 2
