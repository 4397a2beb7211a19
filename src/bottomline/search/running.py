"""Setting a search going: its workers, its journal and its progress bar."""

from contextlib import closing, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from hyperopt import Trials
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from bottomline.data.splitting import Fold
from bottomline.errors import InputError
from bottomline.models.preparation import Preparation
from bottomline.search.clock import Clock
from bottomline.search.digests import digest
from bottomline.search.fingerprint import code_fingerprint, fingerprint
from bottomline.search.journal import Journal, holds_format_1
from bottomline.search.judging import Judge
from bottomline.search.loop import Loop
from bottomline.search.processes import Processes
from bottomline.search.progress import Progress
from bottomline.search.shortlist import Shortlist
from bottomline.search.spaces import Space
from bottomline.search.study import Algorithm, Study
from bottomline.search.training import FoldFit, Trainer
from bottomline.search.training_data import TrainingData
from bottomline.search.trials import Result, Trial
from bottomline.search.warm_start import Attachment, Start, as_hyperopt, start_from
from bottomline.search.workers import ThisProcess, Workers

DEFAULT_TRIALS = 40


class Plan(NamedTuple):
    """How a search is to run."""

    n_iter: int | None
    timeout: float | None
    algo: Algorithm
    lag: int
    warm_start: Trials | None
    journal: str | PathLike[str] | None


class Found(NamedTuple):
    """What a search found, and the judge of the folds that it found it on."""

    best: Trial
    shortlist: Shortlist
    judge: Judge
    trials: list[Trial]
    history: Trials


def workers_for(trainer: Trainer, n_jobs: int | None, scheduler: str | None) -> Workers:
    """Return the workers that ``BayesSearchCV``'s arguments of these names ask for."""
    if scheduler is not None:
        try:
            from bottomline.search.cluster import Cluster
        except ImportError as error:
            raise InputError(
                "`scheduler` needs Dask. Install Bottomline again, with its `dask` extra."
            ) from error
        return Cluster(trainer, scheduler)
    if n_jobs is None or n_jobs == 1:
        return ThisProcess(trainer)
    cores = cpu_count()
    return Processes(trainer, min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1))


def run_search(plan: Plan, clock: Clock, workers: Workers, *, verbose: bool) -> Found:
    """Run the trials, and stop in time for the policy to be ready when the clock runs out."""
    space, trainer = clock.blender.space, clock.blender.trainer
    identity = fingerprint(trainer, clock.judge, space, plan.algo, plan.lag)
    code = code_fingerprint(clock.judge, space)
    with_code = digest(identity, code)
    start = start_from(plan.warm_start, space, with_code)
    journal = None
    if plan.journal:
        folder = Path(plan.journal, digest(identity, start.origin))
        journal = Journal.open(folder, space, code, partial(_reproduces, trainer, space))
    study = Study(space, plan.algo, trainer.seed, start.trials, start.queued)
    loop = Loop(study, clock, start, plan.lag, journal)
    n_iter = _number_of_trials(plan, start, space)
    progress = Progress(len(start.trials), n_iter, plan.timeout, clock.ends_at, shown=verbose)
    with closing(progress), threadpool_limits(1):  # The cores are the workers'.
        resume = loop.run(workers, n_iter, progress.add_trial)
    assert loop.shortlist.best is not None
    history = as_hyperopt(
        study.trials, space, Attachment(with_code, trainer.seed, len(study.trials), resume)
    )
    return Found(loop.shortlist.best.trial, loop.shortlist, loop.judge, study.trials, history)


def preparation_of_format_1(
    plan: Plan, data: TrainingData, judge: Judge, space: Space, folds: list[Fold], seed: int
) -> Preparation | None:
    """Return the features that the search began with, if it goes on from a journal of format 1."""
    if not plan.journal or not holds_format_1(plan.journal):
        return None
    preparation = data.preparation(learner := space.learners[0], as_in_format_1=True)
    trainer = Trainer.prepare(data, preparation, learner, folds, seed)
    identity = fingerprint(trainer, judge, space, plan.algo, plan.lag)
    if not (folder := Path(plan.journal, digest(identity, Start().origin))).is_dir():
        return None
    journal = Journal(folder, space, code_fingerprint(judge, space))
    return preparation if journal.is_usable(partial(_reproduces, trainer, space)) else None


def _reproduces(trainer: Trainer, space: Space, result: Result) -> bool:
    """Predict a trial's first fold again: by its stored model, or else by fitting that fold."""
    assert result.predictions is not None
    candidate, (stored, _, files) = space.decode(result.trial.point), result.predictions
    with suppress(Exception):  # A library may refuse another version's file in any way.
        if files:
            today = trainer.predict_fold(trainer.open_model(candidate.learner, files[0]), 0)
            return np.allclose(today, stored[: len(today)], atol=1e-5)
        if isinstance(fit := trainer.fit_fold(candidate, 0), FoldFit):
            return np.allclose(fit.probability, stored[: len(fit.probability)], atol=1e-5)
    return False


def _number_of_trials(plan: Plan, start: Start, space: Space) -> int | None:
    if plan.n_iter is not None:
        # A warm start's trials all stay, and one from elsewhere needs a trial that can win.
        own = start.shortlist.best or start.known
        return max(plan.n_iter, start.count + (0 if own else 1))
    if plan.timeout:
        return None
    return start.count + (DEFAULT_TRIALS if space.domain.params else 1)
