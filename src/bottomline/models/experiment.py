"""The two models that an experiment needs besides those of its effects.

One predicts the outcome under each action, and the other which action a row gets. Their held-out
predictions make the doubly robust effects. In a policy they give the outcome's level, and the
actions that are allowed.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Floats, Name, Positions
from bottomline.data.splitting import Fold
from bottomline.data.treatment import Treatment
from bottomline.models.learners import FoldRows, Layout, TrainingSet, built_in
from bottomline.models.learners.effects import EffectLearner, EffectModel, with_actions
from bottomline.models.learners.rows import FeatureMatrix, normalized_weights
from bottomline.models.propensities import AssignmentModel
from bottomline.tasks.effects import EffectCalibration, OutcomeShape, PotentialOutcomes, effects_of

SETTINGS = {"learning_rate": 0.1, "num_leaves": 8, "reg_lambda": 5, "feature_fraction_bynode": 0.5}


class Nuisances(NamedTuple):
    """The model of the outcome, and that of the assignment."""

    outcome: EffectModel
    assignment: AssignmentModel

    @classmethod
    def fit(
        cls, prepared: Any, dataset: Dataset, parts: Positions, count: int, names: list[Name]
    ) -> tuple[Self, Treatment]:
        """Also return the rows' treatment, with predictions by models that never saw each row."""
        features = EffectLearner.inputs(prepared)
        assignment, treatment = AssignmentModel.fit(features, dataset, parts, count, names)
        learner = built_in("lightgbm", numeric=dataset.is_numeric)
        codes = range(0 if dataset.is_numeric else dataset.outcomes.max() + 1)
        sample = TrainingSet(
            with_actions(prepared, treatment.actions, count),
            dataset.outcomes,
            normalized_weights(dataset),
            Layout(dict(zip(codes, codes, strict=True))),
        )
        predicted, stops = np.empty((len(dataset), count, len(codes) or 1)), []
        for part in np.unique(parts):
            fold = Fold(np.flatnonzero(parts != part), np.flatnonzero(parts == part))
            model, rounds, _ = learner.fit_fold(SETTINGS, FoldRows(sample, fold), 0)
            held_out = FeatureMatrix(features.values[fold.validation], features.categories)
            predicted[fold.validation] = EffectModel("s", [model], count, []).outcomes(held_out)
            stops.append(rounds or 1)
        model = learner.refit(SETTINGS, sample, round(sum(stops) / len(stops)), 0)[1]
        nuisances = cls(EffectModel("s", [model], count, []), assignment)
        return nuisances, replace(treatment, predicted=predicted)


@dataclass(frozen=True, eq=False)
class ExperimentModel:
    """From an ensemble's effects to the outcome under each action."""

    calibration: EffectCalibration
    nuisances: Nuisances
    shape: OutcomeShape | None

    @classmethod
    def fit(
        cls, raw: Floats, held_out: Dataset, nuisances: Nuisances
    ) -> tuple[Self, PotentialOutcomes]:
        """Calibrate effects for rows that the ensemble never saw. Also return their outcomes."""
        calibration = EffectCalibration.fit(raw, held_out)
        outcomes = replace(PotentialOutcomes.of_training_rows(held_out), raw=raw)
        return cls(calibration, nuisances, outcomes.shape), outcomes.with_effects(
            calibration.apply(raw)
        )

    def predict(self, prepared: Any, raw: Floats) -> PotentialOutcomes:
        """Return each row's outcomes, given the ensemble's effects."""
        outcome, assignment = self.nuisances
        features = EffectLearner.inputs(prepared)
        if not len(raw):
            means = np.zeros((0, outcome.actions, len(outcome.parts[0].columns) or 1))
            return PotentialOutcomes(means, means[..., 0] > 0, effects_of(means), self.shape)
        first = PotentialOutcomes(
            outcome.outcomes(features), assignment.allowed(features), raw, self.shape
        )
        return first.with_effects(self.calibration.apply(raw))

    def treatment_of(self, prepared: Any, dataset: Dataset, parts: Positions) -> Treatment:
        """Return other rows' treatment, with any propensities that the user has not stated."""
        return self.nuisances.assignment.treatment_of(
            EffectLearner.inputs(prepared), dataset, parts
        )
