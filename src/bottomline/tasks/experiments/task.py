"""An experiment: each row got one action, and the models predict what the others would change.

The expected payoff of an action goes by the outcome that is predicted under it. Its realized
payoff is a doubly robust estimate, as only one action's was seen.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, named_in
from bottomline.data.labels import Label
from bottomline.data.splitting import Fold
from bottomline.data.treatment import Assignment
from bottomline.decisions.predictions.base import Prediction
from bottomline.decisions.predictions.effects import (
    EffectPrediction,
    OutcomeShape,
    PotentialOutcomes,
    outcomes_of,
)
from bottomline.errors import InputError
from bottomline.features.cross_fitting import cross_fit, parts_of
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.covariates import GROUPS, Covariates
from bottomline.models.doubly_robust import DoublyRobustEffects, effects_of
from bottomline.models.learners import Learner
from bottomline.models.learners.effects import EffectLearner, target_of
from bottomline.models.nuisances import Nuisances
from bottomline.objectives.base import Objective
from bottomline.objectives.constraints import Constraint
from bottomline.objectives.numeric_payoffs import ActionFormulas
from bottomline.objectives.payoffs import Payoffs
from bottomline.objectives.table import PayoffTable
from bottomline.tasks.base import Calibrator, FinalModels, HeldOut, Task
from bottomline.tasks.checks import check_leaks, check_not_filled_in
from bottomline.tasks.experiments.calibration import EffectCalibration, effect_weights
from bottomline.tasks.experiments.calibrator import ExperimentCalibrator
from bottomline.tasks.experiments.confounders import (
    check_measured_before_treatment,
    check_present,
    check_timing_is_declared,
    known_before,
)
from bottomline.tasks.experiments.nonlinear_payoffs import NonlinearPayoffs

DEPENDS_ON_THE_ACTION = "The outcome depends on the action. `decide` gives it under each."


@dataclass(frozen=True)
class Experiment(Task):
    """The task of rows that each got one of the ``actions``, for either kind of ``outcome``."""

    loss_name = "effect_error"
    calibrator = ExperimentCalibrator
    payoff_estimator = NonlinearPayoffs
    late_column_advice = "Make the amount the target, with a formula of `outcome` for each action."

    outcome: Task
    assignment: Assignment

    def check(self, decision: str, constraints: Sequence[Constraint]) -> None:
        """Stop on what needs the outcome of an action that was not taken."""
        if decision not in ("auto", "expected_value"):
            raise InputError("With `treatment`, expected payoffs decide. Remove `decision`.")
        if others := [one.kind for one in constraints if one.measure.reads_outcome]:
            raise InputError(
                f"With `treatment`, an action changes the outcome, so it has no `{others[0]}`. Use "
                "`max_share` or `max_mean_spend`."
            )
        if late := self.late_payoff_columns:
            advice = self.late_column_advice
            if late[0] in self.hidden_columns:
                advice = "Give each action its own payoff in the table."
            raise InputError(f"With `treatment`, a payoff cannot read {late[0]!r}. {advice}")
        self.outcome.check(decision, constraints)

    def check_monotone(self, setting: str) -> None:
        """Stop, as a difference of two monotone outcomes need not be monotone."""
        raise InputError(
            f"The models of an experiment predict differences between outcomes, so {setting} would "
            "not hold. Remove it."
        )

    def check_features(self, names: Sequence[Name], dataset: Dataset, target: Name | None) -> bool:
        """Stop if a feature gives the outcome or the action away, or is filled in with either."""
        paid_by = named_in(dataset.frame, self.objective.payoff_columns())
        self.check_precede_action([*dict.fromkeys([*names, *paid_by])], dataset)
        is_checked = check_leaks(dataset, names, self.labels, target)
        check_not_filled_in(names, dataset, self.labels, "List it in `known_after`.")
        return is_checked

    def check_precede_action(self, names: Sequence[Name], dataset: Dataset) -> None:
        """Stop if one of these columns gives away the action, or follows from it."""
        check_measured_before_treatment(names, dataset)

    def repriced(self, objective: Objective) -> Objective:
        """Return a table of payoffs with its actions in the order of the effects."""
        table = super().repriced(objective)
        if not isinstance(table, PayoffTable):
            raise InputError("The models predict the effects of actions. Give a PayoffTable.")
        return table.for_experiment(self.labels, self.actions)

    @property
    def estimates_payoffs(self) -> bool:
        """Whether a payoff needs more than a numeric outcome's mean."""
        matrix = self.objective.payoff_matrix()
        return isinstance(matrix, ActionFormulas) and not matrix.are_linear

    @property
    def hidden_columns(self) -> Sequence[Name]:
        """The columns of the action that each row got, and of its propensities."""
        return self.assignment.columns

    def observed(self, dataset: Dataset) -> Dataset:
        """Return the rows with their actions and any propensities that are stated."""
        dataset = super().observed(dataset)
        if dataset.treatment:
            return dataset
        rows = dataset.frame, self.actions, dataset.weights, dataset.split_keys.groups
        return replace(dataset, treatment=self.assignment.read(*rows))

    def for_testing(
        self, dataset: Dataset, features: FeaturePipeline, calibrator: Calibrator
    ) -> Dataset:
        """Return the rows with their actions, and with estimates of any unstated propensities."""
        assert isinstance(calibrator, ExperimentCalibrator)
        dataset, parts, nuisances = self.observed(dataset), parts_of(dataset), calibrator.nuisances
        if dataset.treatment.propensities is not None:
            return dataset
        confounders = nuisances.assignment.confounders
        if dataset.treatment.received is None:
            check_present(confounders, dataset)
        prepared = features.transform(dataset.frame)
        names = known_before(self, [*self.assignment.covariates, *confounders], dataset, features)
        covariates = Covariates.of(dataset, names, features.input_names)
        treatment = nuisances.treatment_of(prepared, covariates, dataset, parts)
        if GROUPS in confounders and (group := dataset.roles.group) is not None:
            names.append(group)
        dataset = replace(dataset, treatment=replace(treatment, covariates=tuple(names)))
        check_timing_is_declared(self, names, dataset, features, parts)
        return dataset

    def base_rates(self, dataset: Dataset) -> tuple[float, ...]:
        """Return the outcomes of all actions together."""
        return self.outcome.base_rates(dataset)

    def with_nuisances(
        self, dataset: Dataset, features: FeaturePipeline, folds: Sequence[Fold]
    ) -> tuple[Dataset, Nuisances]:
        """Fit the models of the outcome and of the assignment, part by part."""
        features, prepared, _ = cross_fit(features, dataset, ())
        parts, count = parts_of(dataset, folds), len(self.actions)
        if not np.ptp(parts):
            raise InputError("An experiment needs more than one group of rows. Check `groups`.")
        names = known_before(self, self.assignment.covariates, dataset, features)
        inputs = prepared, Covariates.of(dataset, names, features.input_names)
        nuisances, treatment = Nuisances.fit(*inputs, dataset, parts, count, features.sources)
        dataset = replace(dataset, treatment=treatment)
        check_timing_is_declared(self, names, dataset, features, parts)
        return dataset, nuisances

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
