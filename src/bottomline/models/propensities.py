"""Estimating how probable each action was for each row, and which it could never have got."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression

from bottomline.data.dataset import Dataset
from bottomline.data.frames import Flags, Floats, Name, Positions
from bottomline.data.treatment import Design, Treatment
from bottomline.errors import InputError, listing
from bottomline.models.covariates import Covariates
from bottomline.models.learners.rows import FeatureMatrix
from bottomline.models.small_trees import SmallTrees, predict_trees

# An action counts as impossible where it was less probable than this, or than this share of its
# usual probability. Showing that takes enough rows to usually hold ROWS_EXPECTED of the action.
MIN_PROPENSITY, SHARE_OF_USUAL, ROWS_EXPECTED = 0.01, 0.1, 10
# The features predict the action if they do so by this many standard errors on held-out rows. To
# overrule propensities that the user has stated, it takes the second number.
STANDARD_ERRORS, TO_OVERRULE = 2.0, 4.0
# A column confounds if it has this share of the gain of the trees that predict the action.
SHARE_OF_GAIN = 0.1
# An effect cannot be learned if less than this share of the rows could have got two actions.
MIN_OVERLAP = 0.02
# A rule such as an age limit needs fine bins.
SETTINGS = {"max_bin": 255, "feature_fraction_bynode": 1.0}


@dataclass(frozen=True, eq=False)
class AssignmentModel:
    """Trees that score each action, if the features predict it, and the scores that rule it out.

    ``confounders`` are the columns that are no features, and that the action also depended on.
    """

    trees: list[Any]
    cutoffs: list[float | None]
    confounders: tuple[Name, ...] = ()

    @classmethod
    def fit(
        cls,
        features: FeatureMatrix,
        covariates: Covariates,
        dataset: Dataset,
        parts: Positions,
        count: int,
        names: list[Name],
    ) -> tuple[Self, Treatment]:
        """Learn from the training rows. Also return their treatment with all its propensities.

        ``names`` has the column that each feature comes from.
        """
        treatment, weights = dataset.treatment, dataset.weights
        grower = small_trees(features, dataset, parts, SETTINGS)
        got = treatment.actions[:, None] == np.arange(count)
        if treatment.propensities is None:
            trees, scores = held_out_scores(grower, got, np.zeros(got.shape), STANDARD_ERRORS)
            model = cls(trees, _cutoffs(scores, got, dataset))
            plain = _with_estimates(dataset, scores, _above(scores, model.cutoffs))
            adjusted, confounders = model._adjusted(
                features, covariates, dataset, parts, scores, None if covariates.sources else plain
            )
            if confounders and treatment.received is None:
                adjusted = _balanced(adjusted, plain, confounders)
            return replace(model, confounders=confounders), adjusted
        every = small_trees(covariates.after(features), dataset, parts, SETTINGS)
        _check_stated(every, got, treatment.propensities, [*names, *covariates.sources])
        possible, floors = treatment.possible, np.full(count, 0.5)
        trees, scores = held_out_scores(grower, possible, np.zeros(got.shape), STANDARD_ERRORS)
        return cls(trees, _lowest(scores, possible, weights, floors, floors * 0)), treatment

    def allowed(self, features: FeatureMatrix) -> Flags:
        """Mark, by row and action, what rows like each one could have got."""
        needed = [cutoff is not None for cutoff in self.cutoffs]
        return _above(self._predict(features, needed), self.cutoffs)

    def treatment_of(
        self, features: FeatureMatrix, covariates: Covariates, dataset: Dataset, parts: Positions
    ) -> Treatment:
        """Estimate other rows' propensities.

        Those rows may have been assigned otherwise, so these trees only give the first estimate.
        """
        scores = self._predict(features, [True] * len(self.trees))
        return self._adjusted(features, covariates, dataset, parts, scores)[0]

    def _predict(self, features: FeatureMatrix, needed: list[bool]) -> Floats:
        scores = np.zeros((len(features.values), len(self.trees)))
        for action, trees in enumerate(self.trees):
            if trees and needed[action] and len(scores):
                scores[:, action] = predict_trees(trees, features.values)
        return scores

    def _adjusted(
        self,
        features: FeatureMatrix,
        covariates: Covariates,
        dataset: Dataset,
        parts: Positions,
        scores: Floats,
        first: Treatment | None = None,
    ) -> tuple[Treatment, tuple[Name, ...]]:
        """Refine the scores, unless that gave ``first``, and again if groups are still uneven."""
        rows = dataset, parts, scores
        found = (first, ()) if first else self._refined(features, covariates, *rows)
        if dataset.treatment.received is not None:
            return found
        more = covariates.with_group_shares(replace(dataset, treatment=found[0]), parts)
        if more.sources == covariates.sources:
            return found
        return self._refined(features, more, *rows)

    def _refined(
        self,
        features: FeatureMatrix,
        covariates: Covariates,
        dataset: Dataset,
        parts: Positions,
        scores: Floats,
    ) -> tuple[Treatment, tuple[Name, ...]]:
        """Correct scores by trees that also see the covariates. Name those that they go by."""
        grower = small_trees(covariates.after(features), dataset, parts, SETTINGS)
        got = dataset.treatment.actions[:, None] == np.arange(scores.shape[1])
        # Once training has shown a confounder, a few rows need not prove it again.
        standard_errors = 0.0 if self.confounders else STANDARD_ERRORS
        trees, added = held_out_scores(grower, got, scores, standard_errors)
        refined, sources = scores + added, covariates.sources
        possible = _above(scores, self.cutoffs) & _above(refined, _cutoffs(refined, got, dataset))
        gains = sum(one.feature_importance("gain") for one in trees if one)
        gains = np.zeros(grower.matrix.shape[1]) + gains
        matters = gains[features.values.shape[1] :] > SHARE_OF_GAIN * gains.sum()
        confounders = tuple(dict.fromkeys(compress(sources, matters)))
        return _with_estimates(dataset, refined, possible), confounders


def small_trees(
    inputs: FeatureMatrix, dataset: Dataset, parts: Positions, settings: Mapping[str, Any]
) -> SmallTrees:
    """Prepare to fit trees to any target of these rows."""
    return SmallTrees(*inputs, dataset.weights, parts, dataset.split_keys.groups, settings)


def _balanced(adjusted: Treatment, plain: Treatment, confounders: tuple[Name, ...]) -> Treatment:
    """Add the weights that take the confounders' part out of the ``adjusted`` propensities."""
    if (adjusted.possible.sum(axis=1) > 1).mean() < MIN_OVERLAP:
        raise InputError(
            f"The action follows from {listing(confounders)}, so its effect cannot be told from "
            "theirs. If one was measured after the action, list it in `known_after`. If the "
            "actions were drawn at random, state their `propensity`."
        )
    is_comparable = (adjusted.possible >= plain.possible).all(axis=1) & (adjusted.received > 0)
    ratios = plain.received / np.where(is_comparable, adjusted.received, np.inf)
    return replace(adjusted, balance=ratios + 1e-6)


def held_out_scores(
    grower: SmallTrees, marks: Flags, start: Floats, standard_errors: float
) -> tuple[list[Any], Floats]:
    """Return trees for each column of marks, or None, and the log-odds that they add, held out."""
    rows, trees, scores = np.flatnonzero(grower.weights), [], np.zeros(marks.shape)
    for action, marked in enumerate(marks.T):
        share = np.average(marked, weights=grower.weights).clip(1e-9, 1 - 1e-9)
        odds = logit(share) + start[:, action] - np.median(start[:, action])
        fitted = grower.fit("binary", rows, marked * 1.0, odds, standard_errors)
        trees.append(fitted and fitted[0])
        scores[:, action] = fitted[1] if fitted else 0
    return trees, scores


def _floors(dataset: Dataset, got: Flags) -> tuple[Floats, Floats]:
    """Return each action's least propensity, and its usual one or else the least that is stated."""
    usual = np.average(got, axis=0, weights=dataset.weights)
    if (received := dataset.treatment.received) is not None:
        usual = np.minimum(usual, [received[own].min(initial=1) for own in got.T])
    return np.minimum(MIN_PROPENSITY, SHARE_OF_USUAL * usual), usual


def _cutoffs(scores: Floats, got: Flags, dataset: Dataset) -> list[float | None]:
    floors, usual = _floors(dataset, got)
    return _lowest(scores, got, dataset.weights, floors, ROWS_EXPECTED / np.maximum(usual, 1e-9))


def _lowest(
    scores: Floats, marks: Flags, weights: Floats, floors: Floats, least_rows: Floats
) -> list[float | None]:
    """Return each action's score below which enough rows have a rate of marks below its floor."""
    rates, cutoffs = rates_by_score(scores, marks, weights), []
    for own, rate, floor, least in zip(scores.T, rates.T, floors, least_rows, strict=True):
        is_low = rate < floor
        is_shown = max(least, 1) <= is_low.sum() < len(own)
        cutoffs.append(float(own[is_low].max() + own[~is_low].min()) / 2 if is_shown else None)
    return cutoffs


def _above(scores: Floats, cutoffs: list[float | None]) -> Flags:
    """Mark the scores above their cutoffs, and a row's nearest if it has none."""
    margins = scores - [-np.inf if one is None else one for one in cutoffs]
    return np.asarray((margins > 0) | (margins == margins.max(axis=1, keepdims=True)))


def rates_by_score(scores: Floats, marks: Flags, weights: Floats) -> Floats:
    """Return the rate of marks at each score, as a curve that never falls."""
    curve = IsotonicRegression(out_of_bounds="clip")
    pairs = zip(scores.T, marks.T * 1.0, strict=True)
    return np.transpose([curve.fit(own, marked, weights).predict(own) for own, marked in pairs])


def _with_estimates(dataset: Dataset, scores: Floats, possible: Flags) -> Treatment:
    """Turn scores into propensities. If those of the rows' own actions were stated, they stay."""
    treatment = dataset.treatment
    got = treatment.actions[:, None] == np.arange(scores.shape[1])
    floors, _ = _floors(dataset, got)
    rates = np.maximum(rates_by_score(scores, got, dataset.weights), floors) * possible
    propensities = rates / np.maximum(rates.sum(axis=1, keepdims=True), 1e-300)
    if treatment.received is not None:
        return replace(treatment, propensities=propensities)
    design: Design = "estimated" if np.ptp(scores, axis=0).any() else "constant"
    return replace(treatment, propensities=propensities, received=propensities[got], design=design)


def _check_stated(grower: SmallTrees, got: Flags, stated: Floats, names: list[Name]) -> None:
    """Stop if a column predicts the action better than the stated propensities do."""
    rows = np.flatnonzero(grower.weights)
    for marked, chances in zip(got.T * 1.0, stated.T, strict=True):
        odds = logit(chances.clip(1e-6, 1 - 1e-6))
        if fitted := grower.fit("binary", rows, marked, odds, TO_OVERRULE):
            name = names[fitted[0].feature_importance("gain").argmax()]
            raise InputError(
                f"Beyond what `propensity` says, the action depends on {name!r}. If that is known "
                "only after the action, as a policy's output is, list it in `known_after`. If "
                "whole groups were assigned, name them in `groups`. Otherwise set `propensity` "
                "to {}, to have it estimated."
            )
