"""The two models that an experiment needs besides those of its effects.

One predicts the outcome under each action, and the other which action a row gets. Their held-out
predictions make the doubly robust effects. In a policy they give the outcome's level, and the
actions that are allowed.
"""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Name, Positions
from bottomline.data.splitting import Fold
from bottomline.data.treatment import Treatment
from bottomline.models.covariates import Covariates
from bottomline.models.learners import FoldRows, Layout, TrainingSet, built_in
from bottomline.models.learners.effects import EffectModel, balanced, with_actions
from bottomline.models.learners.rows import FeatureMatrix, normalized_weights
from bottomline.models.propensities import AssignmentModel, small_trees

SETTINGS = {"learning_rate": 0.1, "num_leaves": 8, "reg_lambda": 5, "feature_fraction_bynode": 0.5}
# Offsets are kept if they predict the outcome of held-out rows by this many standard errors.
STANDARD_ERRORS = 1.0


class Nuisances(NamedTuple):
    """The model of the outcome, and that of the assignment."""

    outcome: EffectModel
    assignment: AssignmentModel

    @classmethod
    def fit(
        cls,
        prepared: Any,
        covariates: Covariates,
        dataset: Dataset,
        parts: Positions,
        count: int,
        names: list[Name],
    ) -> tuple[Self, Treatment]:
        """Also return the rows' treatment, with predictions by models that never saw each row."""
        features = FeatureMatrix.of(prepared)
        assignment, treatment = AssignmentModel.fit(
            features, covariates, dataset, parts, count, names
        )
        learner = built_in("lightgbm", numeric=dataset.is_numeric)
        codes = range(0 if dataset.is_numeric else dataset.outcomes.max() + 1)
        sample = TrainingSet(
            with_actions(prepared, treatment.actions, count),
            dataset.outcomes,
            balanced(normalized_weights(dataset), treatment.balance),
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
        dataset = replace(dataset, treatment=replace(treatment, predicted=predicted))
        return nuisances, _with_offsets(features, covariates, dataset, parts)

    def treatment_of(
        self, prepared: Any, covariates: Covariates, dataset: Dataset, parts: Positions
    ) -> Treatment:
        """Return other rows' treatment, with estimates of their propensities."""
        features = FeatureMatrix.of(prepared)
        treatment = self.assignment.treatment_of(features, covariates, dataset, parts)
        treatment = replace(treatment, predicted=self.outcome.outcomes(features))
        return _with_offsets(features, covariates, replace(dataset, treatment=treatment), parts)


def _with_offsets(
    features: FeatureMatrix, covariates: Covariates, dataset: Dataset, parts: Positions
) -> Treatment:
    """Add what the covariates say of the outcome, so that the estimates stay doubly robust."""
    treatment = dataset.treatment
    if treatment.design == "stated" or not covariates.sources:
        return treatment
    grower = small_trees(covariates.after(features), dataset, parts, {})
    errors, rows = treatment.errors(dataset.outcomes), np.flatnonzero(dataset.weights)
    offsets, first = np.zeros(errors.shape), int(errors.shape[1] > 1)
    for place in range(first, errors.shape[1]):
        if fitted := grower.fit("l2", rows, errors[:, place], offsets[:, place], STANDARD_ERRORS):
            offsets[:, place] = fitted[1]
    offsets[:, :first] = -offsets.sum(axis=1, keepdims=True)  # Probabilities still add up to 1.
    return replace(treatment, offsets=offsets) if offsets.any() else treatment
