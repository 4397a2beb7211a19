"""A search from start to finish: its folds, workers, journal and progress bar, then its policy."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from hyperopt import Trials
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bottomline.data.dataset import Dataset
from bottomline.data.splitting import Fold, make_folds
from bottomline.errors import InputError
from bottomline.features.cross_fitting import within
from bottomline.features.pipeline import FeaturePipeline
from bottomline.partitions.sampling import check_sample_size
from bottomline.partitions.workers import cores_for, release_memory, require_dask
from bottomline.policy.out_of_fold import OutOfFoldPredictions
from bottomline.policy.policy import Policy
from bottomline.policy.training_data import TrainingData
from bottomline.search.fingerprint import code_fingerprint, digest, fingerprint
from bottomline.search.journal import Journal, earlier_formats
from bottomline.search.leaderboard import EnsembleBuilder, Leaderboard
from bottomline.search.monotone import constrained, own_directions
from bottomline.search.processes import Processes
from bottomline.search.scheduler import Scheduler
from bottomline.search.scoring import TrialScorer
from bottomline.search.spaces import Space
from bottomline.search.study import Algorithm, Study
from bottomline.search.time_budget import SHARE_FOR_TEXT, TimeBudget, deferring_ctrl_c
from bottomline.search.training import FoldFit, Trainer, features_for
from bottomline.search.trials import Result, Trial, tabulate
from bottomline.search.warm_start import ResumeState, WarmStartMetadata, as_hyperopt, start_from
from bottomline.search.workers import ThisProcess, Workers

DEFAULT_TRIALS = 40
FORMAT = "Searching: {percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}{postfix}]"


class SearchConfig(NamedTuple):
    """How a search is to run. ``ends_at`` is the reading of ``time.monotonic`` at its timeout."""

    space: Space
    cv: Any
    seed: int
    n_iter: int | None
    timeout: float | None
    ends_at: float
    algo: Algorithm
    lag: int
    warm_start: Trials | None
    journal: str | PathLike[str] | None
    max_models: int | None
    n_jobs: int | None
    scheduler: str | None
    verbose: bool
    sample_size: float

    @staticmethod
    def check(given: Mapping[str, Any]) -> None:
        """Check the numbers that a user has given for these fields."""
        optional = [name for name in ("max_models", "n_iter") if given[name] is not None]
        for name in ("lag", *optional):
            if not (isinstance(count := given[name], Integral) and int(count) > 0):
                raise InputError(f"`{name}` is {count!r}. Give a whole number, 1 or more.")
        timeout, n_jobs = given["timeout"], given["n_jobs"]
        if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
            raise InputError(f"`timeout` is {timeout!r}. Give a number of seconds above 0.")
        check_sample_size(given["sample_size"])
        if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
            raise InputError(f"`n_jobs` is {n_jobs!r}. Give a number of cores, or -1 for all.")


class SearchResult(NamedTuple):
    """What a search made and found. ``history`` is its trials in hyperopt's form.

    ``trials`` are in the order of their numbers. ``rows_used`` describes any sampling.
    """

    policy: Policy
    out_of_fold: OutOfFoldPredictions
    estimator: Any
    best: Trial
    history: Trials
    n_folds: int
    trials: Sequence[Trial]
    weights: Mapping[int, Any]
    training_rows: Dataset
    rows_used: dict[str, Any] | None = None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trial, best first."""
        return tabulate(self.trials, self.weights)

    @property
    def members(self) -> list[Trial]:
        """The trials that the policy is made from."""
        return [one for one in self.trials if np.any(self.weights.get(one.number, 0))]


def run_search(data: TrainingData, config: SearchConfig) -> SearchResult:
    """Run the trials, and make a policy of the best. Nothing is trained until all is checked."""
    data, space = constrained(data, config.space)
    config, learner = config._replace(space=space), space.learners[0]
    data = data.scaled() if learner.built_in else data
    folds = make_folds(config.cv, data.dataset, config.seed)
    features = features_for(data, learner)
    training = data.summarize(features)
    if earlier := _earlier_features(data, config, folds):
        features, training = earlier, data.summarize(earlier)
    elif config.timeout:
        features = within(SHARE_FOR_TEXT * config.timeout, features, data.dataset, folds)
    data = data.with_nuisances(features, folds)
    scorer = TrialScorer(data.problem, data.dataset, folds, features.input_names)
    trainer, features = Trainer.prepare(data, features, learner, folds, config.seed)
    builder = EnsembleBuilder(space, trainer, data.problem.labels, config.max_models)
    workers = workers_for(trainer, config.n_jobs, config.scheduler)
    with deferring_ctrl_c() as interrupts:
        budget = TimeBudget.of(
            config.timeout, config.ends_at, interrupts, scorer, builder, features
        )
        with closing(workers):
            identity = _identity(data, config, trainer, scorer)
            scheduler, history = _run_trials(config, identity, trainer, scorer, budget, workers)
        trainer.forget_bins()
        release_memory()
        scorer = scorer.first(scheduler.n_folds)
        estimator, ensemble, raw, weights = builder.build(scheduler.leaderboard, scorer)
    held_out = replace(scorer.out_of_fold, predicted=raw)
    policy, held_out = data.make_policy(
        features,
        ensemble,
        held_out,
        scorer.ledger,
        training,
        config.seed,
        budget.corrections_end_at,
    )
    policy = data.levelled(policy)
    best = scheduler.leaderboard.best
    assert best is not None
    found = history, scorer.n_folds, scheduler.study.trials, weights, held_out.dataset
    return SearchResult(policy, held_out, estimator, best.trial, *found)


def _run_trials(
    config: SearchConfig,
    identity: str,
    trainer: Trainer,
    scorer: TrialScorer,
    budget: TimeBudget,
    workers: Workers,
) -> tuple[Scheduler, Trials]:
    """Go on from any warm start and journal, until the trials or the time are used up."""
    space = config.space
    code = code_fingerprint(scorer, space)
    with_code = digest(identity, code)
    start, journal = start_from(config.warm_start, space, with_code), None
    if config.journal:
        folder = Path(config.journal, digest(identity, start.origin))
        journal = Journal.open(folder, space, code, partial(_reproduces, trainer, space))
    study = Study(space, config.algo, config.seed, start.trials, start.queued)
    scheduler = Scheduler(study, scorer, budget, start, config.lag, journal)
    n_iter = _number_of_trials(config, start, space)
    progress = Progress(
        len(start.trials), n_iter, config.timeout, config.ends_at, shown=config.verbose
    )
    with closing(progress), threadpool_limits(1):  # The cores are the workers'.
        resume = scheduler.run(workers, n_iter, progress.add_trial)
    metadata = WarmStartMetadata(with_code, config.seed, len(study.trials), resume)
    return scheduler, as_hyperopt(study.trials, space, metadata)


def _identity(
    data: TrainingData, config: SearchConfig, trainer: Trainer, scorer: TrialScorer
) -> str:
    """Digest what the trials depend on, with any monotone constraints that their space lacks."""
    is_in_space = all(own == data.monotone for own in own_directions(data, config.space))
    added = [] if is_in_space else [data.monotone]
    return fingerprint(trainer, scorer, config.space, config.algo, config.lag, *added)


def workers_for(shared: Any, n_jobs: int | None, scheduler: str | None) -> Workers:
    """Return the workers that ``BayesSearchCV``'s arguments of these names ask for."""
    if scheduler is not None:
        require_dask()
        from bottomline.search.cluster import Cluster

        return Cluster(shared, scheduler)
    return ThisProcess(shared) if n_jobs in (None, 1) else Processes(shared, cores_for(n_jobs))


def _earlier_features(
    data: TrainingData, config: SearchConfig, folds: list[Fold]
) -> FeaturePipeline | None:
    """Return the features that the search began with, if its journal has an earlier format."""
    if not config.journal:
        return None
    space, learner = config.space, config.space.learners[0]
    for version in earlier_formats(config.journal):
        features = features_for(data, learner, version)
        rows = data.with_nuisances(features, folds)
        scorer = TrialScorer(rows.problem, rows.dataset, folds, features.input_names)
        trainer, _ = Trainer.prepare(rows, features, learner, folds, config.seed)
        identity = _identity(rows, config, trainer, scorer)
        if (folder := Path(config.journal, digest(identity, ResumeState().origin))).is_dir():
            journal = Journal(folder, space, code_fingerprint(scorer, space))
            if journal.is_usable(partial(_reproduces, trainer, space)):
                return features
    return None


def _reproduces(trainer: Trainer, space: Space, result: Result) -> bool:
    """Predict a trial's first fold again: by its stored model, or else by fitting that fold."""
    assert result.predictions is not None
    candidate = space.decode(result.trial.point)
    stored, files = result.predictions.raw, result.predictions.models
    with suppress(Exception):  # A library may refuse another version's file in any way.
        if files:
            today = trainer.predict_fold(trainer.open_model(candidate.learner, files[0]), 0)
            return np.allclose(today, stored[: len(today)], atol=1e-5)
        if isinstance(fit := trainer.fit_fold(candidate, 0), FoldFit):
            return np.allclose(fit.raw, stored[: len(fit.raw)], atol=1e-5)
    return False


def _number_of_trials(config: SearchConfig, start: ResumeState, space: Space) -> int | None:
    if config.n_iter is not None:
        # A warm start's trials all stay, and one from elsewhere needs a trial that can win.
        own = start.leaderboard.best or start.known
        return max(config.n_iter, start.count + (0 if own else 1))
    if config.timeout:
        return None
    return start.count + (DEFAULT_TRIALS if space.domain.params else 1)


class Progress:
    """Shows how near the search is to whichever ends it first: ``n_iter`` or the ``timeout``."""

    def __init__(
        self, trials: int, n_iter: int | None, timeout: float | None, ends_at: float, *, shown: bool
    ) -> None:
        self._trials, self._n_iter, self._timeout, self._ends_at = trials, n_iter, timeout, ends_at
        self._bar = tqdm(
            total=1.0,
            initial=self._share_done(),
            desc=self._count(),
            bar_format=FORMAT,
            disable=not shown,
            mininterval=0.1 if sys.stderr.isatty() else 5,
            miniters=0,
            smoothing=0,
        )

    def add_trial(self, leaderboard: Leaderboard) -> None:
        """Count a trial that has ended."""
        self._trials += 1
        if leaderboard.best:
            score = leaderboard.best.trial.details["score"]
            self._bar.set_postfix(best=f"{score:.5g}", refresh=False)
        self._bar.set_description_str(self._count(), refresh=False)
        self._bar.update(self._share_done() - self._bar.n)

    def close(self) -> None:
        """End the bar's line."""
        self._bar.close()

    def _share_done(self) -> float:
        by_trials = self._trials / self._n_iter if self._n_iter else 0.0
        by_clock = 1 - (self._ends_at - time.monotonic()) / self._timeout if self._timeout else 0.0
        return min(max(by_trials, by_clock), 1.0)

    def _count(self) -> str:
        return f"{self._trials}" + ("" if self._timeout else f"/{self._n_iter}") + " trials"
