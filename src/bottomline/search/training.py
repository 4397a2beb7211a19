"""Fitting one candidate: on a fold, or on all rows. This is all that a worker holds and does."""

import threading
import time
import traceback
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

from bottomline.data.cases import Cases
from bottomline.data.frames import Floats
from bottomline.data.labels import Labels
from bottomline.data.splitting import Fold
from bottomline.models.learners import FoldRows, Learner, Model, Sample, takes_any_labels
from bottomline.models.preparation import Preparation
from bottomline.search.spaces import Candidate


class FoldFit(NamedTuple):
    """A fold's predictions for its validation rows, its model's file, and what the fit took."""

    probability: Floats
    model: bytes | None
    rounds: int | None
    work: float
    seconds: float


class TrialError(Exception):
    """Why a trial failed. It is plain text, as not every error can be sent from a worker."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Put an error into words, with its traceback as a note."""
        message = str(error).partition("Stack trace:")[0].strip()
        told = cls(f"{type(error).__name__}: {message}")
        told.add_note("".join(traceback.format_tb(error.__traceback__)))
        return told


class Trainer:
    """The prepared rows and their folds, on which any candidate can be fitted."""

    def __init__(self, sample: Sample, positive_column: int, folds: list[Fold], seed: int) -> None:
        self.sample, self.positive_column = sample, positive_column
        self.folds, self.seed = folds, seed
        self._sklearn_settings = get_config()
        self._rows: dict[tuple[int, int], FoldRows] = {}
        self._pools: ThreadpoolController | None = None

    @classmethod
    def prepare(
        cls, cases: Cases, labels: Labels, preparation: Preparation, learner: Learner, **rest: Any
    ) -> Self:
        """Prepare the columns, and the labels.

        A user's estimator gets the user's labels where it can take them, because settings such as
        ``class_weight`` refer to them. Otherwise they are the outcomes' codes.
        """
        if cases.sample_weight is not None:
            learner.check_weights()
        features, weights = preparation.apply(cases.frame), cases.sample_weight
        column = 0 if labels.positive == labels.classes[0] else 1
        if learner.built_in:
            target, column, weights = cases.outcomes.astype(int), 1, _in_rows(cases)
        elif {*labels.classes} == {0, 1}:
            target = labels.decode(cases.outcomes).astype(int)
        elif takes_any_labels(learner.estimator):
            target = labels.decode(cases.outcomes)
        else:
            target, column = cases.outcomes.astype(int), 1
        return cls(Sample(features, target, weights), column, **rest)

    def fit_fold(self, candidate: Candidate, fold: int) -> FoldFit | TrialError:
        """Fit a candidate on one fold, on one thread, so that every worker gives the same."""
        started, (learner, params) = time.monotonic(), candidate
        self._pools = self._pools or ThreadpoolController()
        # No library promises that two threads can train on the same bins.
        rows = self._rows.setdefault(
            (threading.get_ident(), fold), FoldRows(self.sample, self.folds[fold])
        )
        try:
            with self._pools.limit(limits=1), config_context(**self._sklearn_settings):
                seed = self._seed_for(learner, fold)
                model, rounds, work = learner.fit_fold(params, rows, seed, self.positive_column)
                probability = np.concatenate(
                    [model.probability(model.learner.inputs(part)) for part in rows.held_out()]
                )
            if not np.isfinite(probability).all():
                raise ValueError("The model's probabilities are NaN.")
            kept = learner.built_in and model.learner is type(learner)
            file = learner.dump(model.fitted) if kept else None
        except Exception as error:
            return TrialError.of(error)
        return FoldFit(probability, file, rounds, work, time.monotonic() - started)

    def refit(self, candidate: Candidate, rounds: int | None) -> tuple[Any, Model]:
        """Fit a candidate on all rows. Return the estimator, and what a policy keeps of it."""
        learner, params = candidate
        seed = self._seed_for(learner, 0)
        return learner.refit(params, self.sample, rounds, seed, self.positive_column)

    def forget_bins(self) -> None:
        """Free what the learners have made of the folds."""
        self._rows.clear()

    def __getstate__(self) -> dict[str, Any]:
        # Dask copies a trainer from one worker to another, and bins cannot be copied.
        return vars(self) | {"_rows": {}, "_pools": None}

    def _seed_for(self, learner: Learner, fold: int) -> int:
        """Give each of a built-in learner's folds its own seed, as their models are averaged."""
        return (self.seed + fold) % 2**31 if learner.built_in else self.seed


def _in_rows(cases: Cases) -> Floats | None:
    """Scale the weights so that a row of the lightest outcome is about 1, whatever their unit.

    The default spaces count a leaf's size and its penalty in rows.
    """
    if cases.sample_weight is None:
        return None
    outcomes, weights = cases.outcomes, cases.sample_weight
    counted = np.unique(outcomes[weights > 0])
    scaled = weights / min(weights[(outcomes == k) & (weights > 0)].mean() for k in counted)
    return scaled.astype(np.float32).astype(np.float64)  # The last bits depend on the unit.
