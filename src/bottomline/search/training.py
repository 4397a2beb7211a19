"""Fitting one candidate: on a fold, or on all rows. This is all that a worker holds and does."""

import threading
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import config_context, get_config
from threadpoolctl import ThreadpoolController

from bottomline.data.frames import Floats, Positions, are_positions
from bottomline.data.labels import Label, Labels
from bottomline.data.spelling import name_key
from bottomline.data.splitting import Fold
from bottomline.features.cross_fitting import cross_fit, with_columns
from bottomline.features.pipeline import FeaturePipeline
from bottomline.models.learners import (
    FoldRows,
    Layout,
    Learner,
    Model,
    TrainingSet,
    takes_any_labels,
)
from bottomline.models.learners.rows import normalized_weights
from bottomline.policy.training_data import TrainingData
from bottomline.search.spaces import Candidate


class FoldFit(NamedTuple):
    """A fold's predictions for its validation rows, its model's file, and what the fit took."""

    raw: Floats
    model: bytes | None
    rounds: int | None
    cost: float
    seconds: float


class FoldJob(NamedTuple):
    """One fold of one trial."""

    trial: int
    candidate: Candidate
    fold: int

    @property
    def title(self) -> str:
        """The learner's name in a message."""
        return self.candidate.learner.title

    def run(self, shared: "Trainer") -> "FoldFit | TrialError":
        """Fit the fold."""
        return shared.fit_fold(self.candidate, self.fold)


class TrialError(Exception):
    """Why a trial failed. It is plain text, as not every error can be sent from a worker."""

    @classmethod
    def of(cls, error: Exception) -> Self:
        """Put an error into words, with its traceback as a note."""
        message = str(error).partition("Stack trace:")[0].strip()
        described = cls(f"{type(error).__name__}: {message}")
        described.add_note("".join(traceback.format_tb(error.__traceback__)))
        return described


class Trainer:
    """The prepared rows and their folds, on which any candidate can be fitted.

    ``by_fold`` has each fold's own values for the columns that are learned from outcomes. If some
    rows say nothing of their outcomes, only the others are ``used`` to train on.
    """

    def __init__(
        self,
        sample: TrainingSet,
        folds: list[Fold],
        seed: int,
        by_fold: Sequence[dict[int, Floats]] = (),
        used: Positions | None = None,
    ) -> None:
        self.used = used
        self.sample, self.folds, self.seed, self._by_fold = sample, folds, seed, by_fold
        self._sklearn_settings = get_config()
        self._rows: dict[tuple[int, int], FoldRows] = {}
        self._pools: ThreadpoolController | None = None

    @classmethod
    def prepare(
        cls,
        data: TrainingData,
        features: FeaturePipeline,
        learner: Learner,
        folds: list[Fold],
        seed: int,
    ) -> tuple[Self, FeaturePipeline]:
        """Prepare the columns and the labels. Also return the features, with any text's models."""
        dataset, labels = data.dataset, data.problem.labels
        weights = normalized_weights(dataset) if learner.built_in else dataset.sample_weight
        # Hidden rows are left out below. Only a booster reads the weights of validation rows.
        if type(learner) is Learner and dataset.observed and np.isin(dataset.weights, (0, 1)).all():
            weights = None
        if weights is not None and not learner.built_in:
            learner.check_weights()
        features, encoded, by_fold = cross_fit(features, dataset, folds)
        # A constraint on an amount must also hold for the features that rise with it.
        tied = {name: one.rises_with for name, one in features.derived.items()}
        sources = [name if (own := tied.get(name)) is None else own for name in features.sources]
        layout = Layout(
            trained_labels(learner, labels),
            features.columns,
            data.counted,
            [] if learner.input_spec.text == "as_is" else sources,
            [one.name for one in features.encoders if not one.is_one_number],
            data.monotone,
        )
        target = data.problem.task.target(dataset, [*layout.labels.values()])
        sample = TrainingSet(encoded, target, weights, layout)
        if not dataset.observed or dataset.weights.all():
            return cls(sample, folds, seed, by_fold), features
        # A hidden row has no weight, but a learner would still count it in the size of a leaf.
        is_seen = dataset.weights > 0
        folds = [fold._replace(train=fold.train[is_seen[fold.train]]) for fold in folds]
        return cls(sample, folds, seed, by_fold, np.flatnonzero(is_seen)), features

    def fit_fold(self, candidate: Candidate, fold: int) -> FoldFit | TrialError:
        """Fit a candidate on one fold, on one thread, so that every worker gives the same."""
        started, (learner, params) = time.monotonic(), candidate
        self._pools = self._pools or ThreadpoolController()
        # No library promises that two threads can train on the same bins.
        rows = self._rows.setdefault((threading.get_ident(), fold), self._rows_of(fold))
        try:
            with self._pools.limit(limits=1), config_context(**self._sklearn_settings):
                seed = self._seed_for(learner, fold)
                model, rounds, cost = learner.fit_fold(params, rows, seed)
                raw = self.predict_fold(model, fold)
            if not np.isfinite(raw).all():
                raise ValueError("The model's predictions are NaN.")
            if model.columns and (np.abs(raw - 0.5) > 0.5 + 1e-6).any():
                raise ValueError(
                    f"predict_proba gives values from {raw.min():.3g} to "
                    f"{raw.max():.3g}. Make it return probabilities, and not margins."
                )
            kept = learner.built_in and model.learner is type(learner) and model.is_plain
            file = learner.dump(model.fitted) if kept else None
        except Exception as error:
            return TrialError.of(error)
        return FoldFit(raw, file, rounds, cost, time.monotonic() - started)

    def predict_fold(self, model: Model, fold: int) -> Floats:
        """Return a model's outputs for a fold's validation rows."""
        parts = self._rows_of(fold).held_out()
        return np.concatenate([*map(model.library_outputs, parts)])

    def open_model(self, learner: Learner, file: bytes) -> Model:
        """Return the model in a file that ``fit_fold`` gave."""
        return Model(type(learner), learner.load(file), tuple(range(self.sample.classes)))

    def refit(self, candidate: Candidate, rounds: int | None) -> tuple[Any, Model]:
        """Fit a candidate on all rows. Return the estimator, and what a policy keeps of it."""
        learner, params = candidate
        seed = self._seed_for(learner, 0)
        sample = self.sample if self.used is None else self.sample.take(self.used)
        return learner.refit(params, sample, rounds, seed)

    def forget_bins(self) -> None:
        """Free what the learners have made of the folds."""
        self._rows.clear()

    def __getstate__(self) -> dict[str, Any]:
        # Dask copies a trainer from one worker to another, and bins cannot be copied.
        return vars(self) | {"_rows": {}, "_pools": None}

    def _rows_of(self, fold: int) -> FoldRows:
        own = with_columns(self.sample.features, self._by_fold[fold] if self._by_fold else {})
        return FoldRows(self.sample._replace(features=own), self.folds[fold])

    def _seed_for(self, learner: Learner, fold: int) -> int:
        """Give each of a built-in learner's folds its own seed, as their models are averaged."""
        return (self.seed + fold) % 2**31 if learner.built_in else self.seed


def trained_labels(learner: Learner, labels: Labels) -> dict[Label, Label]:
    """Return the label that a learner is trained on for each of the user's.

    A user's estimator gets the user's labels where it can take them, because settings such as
    ``class_weight`` refer to them. Otherwise they are the outcomes' codes.
    """
    trained: Sequence[Any] = range(len(labels.classes))
    if not learner.built_in and {*labels.classes} == {0, 1}:
        trained = [*map(int, labels.outcomes)]
    elif not learner.built_in and takes_any_labels(learner.estimator):
        trained = labels.outcomes
    return dict(zip(labels.outcomes, trained, strict=True))


def features_for(
    data: TrainingData, learner: Learner, journal_format: int | None = None
) -> FeaturePipeline:
    """Decide what a learner gets of each column.

    A search that goes on from an earlier ``journal_format`` keeps the columns that it began with.
    Format 1 had the table's order, with yes and no as categories, and format 2 that of the names.
    """
    frame, roles, spec = data.dataset.frame, data.dataset.roles, learner.input_spec
    by_position = dict(enumerate(data.counted))
    named = [by_position.get(int(n), n) if isinstance(n, Integral) else n for n in spec.categories]
    spec = replace(spec, categories=named, reads_words=journal_format != 1)
    features = FeaturePipeline.fit(
        frame, roles.hidden, spec, roles.trusted("identifier") if learner.built_in else None
    )
    features = features.with_derived(data.history, data.related)
    if roles.time is not None:
        features = features.without_trend(frame, roles.time, roles.trusted("time"))
    if learner.built_in and journal_format is None:
        return features.sorted_by_values(frame)
    if learner.built_in and journal_format == 2 and not are_positions(features.columns):
        by_name = sorted(features.encoders, key=lambda one: name_key(one.name), reverse=True)
        return replace(features, encoders=by_name)
    return features
