"""An experiment: each row got one action, and the models predict what the others would change.

The expected payoff of an action goes by the outcome that is predicted under it. Its realized
payoff is a doubly robust estimate, as only one action's was seen.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name
from bottomline.data.labels import Label, Labels
from bottomline.data.treatment import Assignment
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.effects import (
    EffectPrediction,
    OutcomeShape,
    PotentialOutcomes,
    outcomes_of,
)
from bottomline.errors import InputError
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.doubly_robust import DoublyRobustEffects, effects_of
from bottomline.models.learners import Learner
from bottomline.models.learners.effects import EffectLearner, target_of
from bottomline.models.records import FileReader, Saved
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.numeric_payoffs import ActionFormulas
from bottomline.objectives.payoffs import PayoffMatrix, Payoffs
from bottomline.objectives.table import PayoffTable
from bottomline.tasks.base import FinalModels, HeldOut, Task, not_monotone
from bottomline.tasks.experiments.calibration import EffectCalibration, effect_weights
from bottomline.tasks.experiments.calibrator import ExperimentCalibrator
from bottomline.tasks.experiments.nonlinear_payoffs import NonlinearPayoffs

AS_THE_TARGET = "Make the amount the target, with a formula of `outcome` for each action."
DEPENDS_ON_THE_ACTION = "The outcome depends on the action. `decide` gives it under each."


@dataclass(frozen=True)
class Experiment(Task):
    """The task of rows that each got one of the ``actions``, for either kind of ``outcome``."""

    loss_name: ClassVar[str] = "effect_error"

    outcome: Task
    actions: tuple[Label, ...]
    assignment: Assignment

    @property
    def labels(self) -> Labels:  # type: ignore[override]
        """The outcome's labels."""
        return self.outcome.labels

    def check(
        self,
        objective: Objective,
        decision: str,
        constraints: Sequence[Constraint],
        known_after: Collection[Name],
    ) -> None:
        """Stop on what needs the outcome of an action that was not taken."""
        if decision not in ("auto", "expected_value"):
            raise InputError("With `treatment`, expected payoffs decide. Remove `decision`.")
        if others := [one.kind for one in constraints if one.measure.reads_outcome]:
            raise InputError(
                f"With `treatment`, an action changes the outcome, so it has no `{others[0]}`. Use "
                "`max_share` or `max_mean_spend`."
            )
        read = objective.payoff_columns()
        if late := [one for one in (*known_after, *self.hidden_columns) if str(one) in read]:
            advice = AS_THE_TARGET
            if late[0] in self.hidden_columns:
                advice = "Give each action its own payoff in the table."
            raise InputError(f"With `treatment`, a payoff cannot read {late[0]!r}. {advice}")
        self.outcome.check(objective, decision, constraints, known_after)

    def check_monotone(self, setting: str) -> None:
        """Stop, as no constraint would hold."""
        why = "The models of an experiment predict differences between outcomes"
        raise not_monotone(why, setting)

    def repriced(self, objective: Objective) -> Objective:
        """Return a table of payoffs with its actions in the order of the effects."""
        table = self.outcome.repriced(objective)
        if not isinstance(table, PayoffTable):
            raise InputError("The models predict the effects of actions. Give a PayoffTable.")
        return table.for_experiment(self.labels, self.actions)

    @property
    def hidden_columns(self) -> Sequence[Name]:
        """The columns of the action that each row got, and of its propensities."""
        return self.assignment.columns

    def observed(self, dataset: Dataset) -> Dataset:
        """Return the rows with their actions and any propensities that are stated."""
        if dataset.treatment:
            return dataset
        rows = dataset.frame, self.actions, dataset.weights, dataset.split_keys.groups
        return replace(dataset, treatment=self.assignment.read(*rows))

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return the outcomes of all actions together."""
        return self.outcome.base_rates(dataset)

    def learner(self, name: str) -> Learner:
        """Return a learner of effects."""
        return EffectLearner(name, numeric=not self.labels.classes)

    def target(self, dataset: Dataset, trained: Sequence[Label]) -> Any:
        """Return each row's outcome, its action and its doubly robust effects."""
        return target_of(dataset)

    def calibrate_trial(self, raw: Floats, dataset: Dataset) -> EffectCalibration:
        """Fit the lines that shrink the effects."""
        return EffectCalibration.fit(raw, dataset)

    def losses(self, predicted: Floats, dataset: Dataset) -> Floats:
        """Return each row's squared error on its doubly robust effects."""
        target = DoublyRobustEffects.of(dataset)
        return np.einsum("ra,rac->r", target.weights, (target.values - predicted) ** 2)

    def trial_loss(self, by_objective: float, training_loss: float) -> float:
        """Return the error of the effects, which is far less noisy than the money."""
        return training_loss

    def ensemble_weights(
        self, raws: Iterable[Floats], dataset: Dataset, most: int, penalties: Floats, loss: float
    ) -> list[Any]:
        """Return weights by action. Nearly all of the loss is noise, so speed has no price."""
        return effect_weights(raws, dataset, most)

    def prefers_ensemble(self, ensemble_loss: float, best_loss: float) -> bool:
        """Say yes, as the best trial's lead is mostly luck."""
        return True

    def before_calibration(self, raw: Floats, dataset: Dataset) -> PotentialOutcomes:
        """Return what the model behind the doubly robust effects predicts."""
        treatment, shape = dataset.treatment, None
        if dataset.is_numeric:
            own = treatment.predicted[np.arange(len(dataset)), treatment.actions, 0]
            shape = OutcomeShape.fit(own, dataset.outcomes, dataset.weights)
        means = treatment.predicted
        return PotentialOutcomes(means, treatment.possible, effects_of(means), shape)

    def calibrate(
        self, held_out: HeldOut, final: FinalModels, ends_at: float
    ) -> tuple[ExperimentCalibrator, PotentialOutcomes]:
        """Shrink the effects, and add them to the level that the outcome's model predicts."""
        assert final.nuisances is not None
        raw, rows = held_out.predicted, held_out.validated
        lines = self.calibrate_trial(raw, rows)
        outcomes = replace(self.before_calibration(raw, rows), raw=raw)
        calibrator = ExperimentCalibrator(lines, final.nuisances, outcomes.shape)
        return calibrator, outcomes.with_effects(lines.apply(raw))

    def read_calibrator(self, saved: Saved, files: FileReader) -> ExperimentCalibrator:
        """Undo the calibrator's ``to_dict``."""
        return ExperimentCalibrator.from_dict(saved, files)

    def estimates_payoffs(self, objective: Objective, known_after: Collection[Name]) -> bool:
        """Say whether a payoff needs more than a numeric outcome's mean."""
        matrix = objective.payoff_matrix()
        return isinstance(matrix, ActionFormulas) and not matrix.are_linear

    def estimate_payoffs(
        self,
        matrix: PayoffMatrix,
        held_out: HeldOut,
        frame: pd.DataFrame,
        unknown: Collection[Name],
        inputs: Collection[Name],
    ) -> tuple[NonlinearPayoffs, EffectPrediction]:
        """Learn what each payoff's line in the outcome leaves."""
        outcomes, rows = held_out.predicted, held_out.dataset.take(held_out.rows)
        rows = replace(rows, frame=rows.frame.drop(columns=[*unknown], errors="ignore"))
        means = outcomes.means[..., 0]
        model, lines = NonlinearPayoffs.fit(matrix, rows, means, inputs, held_out.parts)
        return model, EffectPrediction.of(outcomes, frame, matrix, lines)

    def read_payoff_estimator(
        self, saved: Saved, features: FeaturePipeline, files: FileReader
    ) -> NonlinearPayoffs:
        """Undo the payoff estimator's ``to_dict``."""
        return NonlinearPayoffs.from_dict(saved, features, files)

    def prediction(
        self, predicted: Any, frame: pd.DataFrame, payoffs: Payoffs | None
    ) -> EffectPrediction:
        """Return rows with their outcomes and their payoffs."""
        return EffectPrediction.of(predicted, frame, payoffs)

    def columns(self, prediction: Prediction, interval: float) -> dict[str, Floats]:
        """Return the outcome under the first action, and each other action's effect on it."""
        outcomes, labels = outcomes_of(prediction), self.labels.outcomes
        known = replace(
            outcomes, means=np.where(outcomes.allowed[..., None], outcomes.means, np.nan)
        )
        endings = [f"_{label}" for label in labels] if len(labels) > 2 else [""]
        means, (first, *later) = known.means[:, :, -len(endings) :], self.actions
        word = "probability" if labels else "forecast"
        columns = {f"{word}{end}_if_{first}": means[:, 0, at] for at, end in enumerate(endings)}
        return columns | {
            f"effect_{action}{end}": means[:, code, at] - means[:, 0, at]
            for code, action in enumerate(later, 1)
            for at, end in enumerate(endings)
        }

    def probabilities(self, predicted: Any) -> Floats:
        """Stop, as a row has no one outcome."""
        raise InputError(DEPENDS_ON_THE_ACTION)

    def quantiles(self, predicted: Any, levels: Sequence[float]) -> Floats:
        """Stop, as a row has no one outcome."""
        raise InputError(DEPENDS_ON_THE_ACTION)
