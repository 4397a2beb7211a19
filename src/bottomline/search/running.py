"""Setting a search going: its workers, its journal and its progress bar."""

import sys
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from hyperopt import Trials
from joblib import cpu_count
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from bottomline.errors import InputError
from bottomline.search.clock import Clock
from bottomline.search.digests import digest
from bottomline.search.fingerprint import fingerprint
from bottomline.search.journal import Journal
from bottomline.search.judging import Judge
from bottomline.search.loop import Loop
from bottomline.search.processes import Processes
from bottomline.search.shortlist import Shortlist
from bottomline.search.spaces import Space
from bottomline.search.study import Algorithm, Study
from bottomline.search.training import Trainer
from bottomline.search.trials import Trial
from bottomline.search.warm_start import Attachment, Start, as_hyperopt, start_from
from bottomline.search.workers import ThisProcess, Workers

DEFAULT_TRIALS = 40


class Plan(NamedTuple):
    """How a search is to run."""

    n_iter: int | None
    timed: bool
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
    start = start_from(plan.warm_start, space, identity)
    folder = Path(plan.journal, digest(identity, start.origin)) if plan.journal else None
    study = Study(space, plan.algo, trainer.seed, start.trials, start.queued)
    loop = Loop(study, clock, start, plan.lag, Journal(folder, space) if folder else None)
    n_iter = _number_of_trials(plan, start, space)

    bar = tqdm(
        total=n_iter,
        initial=len(start.trials),
        desc="Searching",
        unit="trial",
        disable=not verbose,
        mininterval=0.1 if sys.stderr.isatty() else 5,
    )

    def show(shortlist: Shortlist) -> None:
        if shortlist.best:
            bar.set_postfix(best=f"{shortlist.best.trial.details['score']:.5g}", refresh=False)
        bar.update()

    with bar, threadpool_limits(1):  # The cores are the workers'.
        resume = loop.run(workers, n_iter, show)
    assert loop.shortlist.best is not None
    history = as_hyperopt(
        study.trials, space, Attachment(identity, trainer.seed, len(study.trials), resume)
    )
    return Found(loop.shortlist.best.trial, loop.shortlist, loop.judge, study.trials, history)


def _number_of_trials(plan: Plan, start: Start, space: Space) -> int | None:
    if plan.n_iter is not None:
        # A warm start's trials all stay, and one from elsewhere needs a trial that can win.
        own = start.shortlist.best or start.known
        return max(plan.n_iter, start.count + (0 if own else 1))
    if plan.timed:
        return None
    return start.count + (DEFAULT_TRIALS if space.domain.params else 1)
