"""Fitting one candidate: on each fold, or on all rows."""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats, Positions
from bottomline.data.labels import Labels
from bottomline.data.splitting import Fold
from bottomline.models.learners import Learner, Model, Sample, takes_any_labels
from bottomline.models.preparation import Preparation
from bottomline.search.spaces import Candidate


class FoldFit(NamedTuple):
    """A fold's model, its predictions for the validation rows, and where it stopped early."""

    model: Model
    probability: Floats
    rounds: int | None


@dataclass(frozen=True)
class Trainer:
    """The prepared rows and their folds, on which any candidate can be fitted."""

    sample: Sample
    positive_column: int
    folds: list[Fold]
    seed: int
    n_jobs: int | None

    @classmethod
    def prepare(
        cls,
        cases: Cases,
        labels: Labels,
        preparation: Preparation,
        learner: Learner,
        **rest: Any,
    ) -> Self:
        """Prepare the columns, and the labels.

        A user's estimator gets the user's labels where it can take them, because settings such as
        ``class_weight`` refer to them. Otherwise the positive label is 1.
        """
        if cases.sample_weight is not None:
            learner.check_weights()
        features, column = preparation.apply(cases.frame), labels.positive_index
        if not learner.built_in and {*labels.classes} == {0, 1}:
            target = labels.decode(cases.outcomes).astype(int)
        elif not learner.built_in and takes_any_labels(learner.estimator):
            target = labels.decode(cases.outcomes)
        else:
            target, column = cases.outcomes.astype(int), 1
        return cls(Sample(features, target, cases.sample_weight), column, **rest)

    def cross_validate(
        self, candidate: Candidate, deadline: float = math.inf
    ) -> list[FoldFit] | None:
        """Fit a candidate on each fold. Return None if the deadline came before the last began."""
        # Learners release the interpreter's lock while they train, so threads use all cores.
        fits = Parallel(self.n_jobs, backend="threading")(
            delayed(self._fit_fold)(candidate, fold, deadline) for fold in self.folds
        )
        for fit in fits:
            if isinstance(fit, Exception):
                raise fit
        return None if any(fit is None for fit in fits) else list(fits)

    def refit(self, candidate: Candidate, fits: list[FoldFit]) -> tuple[Any, Model]:
        """Fit a candidate on all rows, for as many rounds as its folds took on average."""
        learner, params = candidate
        estimator = learner.configure(params, self.sample.features, self.seed)
        if rounds := mean_rounds(fits):
            params = params | learner.without_early_stopping(estimator, rounds)
            estimator = learner.configure(params, self.sample.features, self.seed)
        learner.fit(estimator, self.sample, None)
        return estimator, learner.keep(estimator, self.positive_column)

    def _fit_fold(
        self, candidate: Candidate, fold: Fold, deadline: float
    ) -> FoldFit | Exception | None:
        if time.monotonic() > deadline:
            return None
        learner, params = candidate
        validation = self._rows(fold.validation)
        try:
            estimator = learner.configure(params, self.sample.features, self.seed)
            rounds = learner.fit(estimator, self._rows(fold.train), validation)
            model = learner.keep(estimator, self.positive_column)
            probability = model.probability(validation.features)
        except Exception as error:  # Returned, so that no other fold is left running behind it.
            return error
        if not np.isfinite(probability).all():
            return ValueError("The model's probabilities are NaN.")
        return FoldFit(model, probability, rounds)

    def _rows(self, rows: Positions) -> Sample:
        features, target, weights = self.sample
        return Sample(
            features.take(rows, axis=0), target[rows], None if weights is None else weights[rows]
        )


def mean_rounds(fits: list[FoldFit]) -> int | None:
    """Return the mean round at which the folds stopped early, if they did."""
    rounds = [fit.rounds for fit in fits if fit.rounds]
    return round(sum(rounds) / len(rounds)) if rounds else None
