"""The search's loop: ask, fit, judge and tell, until the trials or the time run out."""

import math
import sys
import time
import warnings
from dataclasses import replace
from typing import NamedTuple

from tqdm.auto import tqdm

from bottomline.errors import InputError
from bottomline.search.judging import Judge, Verdict
from bottomline.search.spaces import Candidate, Point
from bottomline.search.study import Study
from bottomline.search.training import FoldFit, Trainer, mean_rounds
from bottomline.search.trials import State, Trial

DEFAULT_TRIALS = 40
# A learner that fails so often, and has never worked, is given up on.
HOPELESS_FAILURES = 8
# So many repeated points in a row end a search that only the clock would end.
EXHAUSTED_REPEATS = 50


class Winner(NamedTuple):
    """The best trial, with its fold models."""

    trial: Trial
    candidate: Candidate
    fits: list[FoldFit]
    verdict: Verdict


class Loop:
    """Runs trials, and holds on to the models of the best one only."""

    def __init__(self, study: Study, trainer: Trainer, judge: Judge) -> None:
        self._study, self._trainer, self._judge = study, trainer, judge
        self._best: Winner | None = None
        self._tried: dict[str, Trial] = {}
        self._failures: dict[int, list[Trial]] = {}
        self._working: set[int] = set()
        self._cause: Exception | None = None

    def run(self, n_iter: int | None, deadline: float, *, verbose: bool) -> Winner:
        """Search until there are ``n_iter`` trials in all, or the deadline has passed.

        The clock never stops a search that has no complete trial yet.
        """
        study = self._study
        if n_iter is None and deadline == math.inf:
            n_iter = len(study.trials) + (DEFAULT_TRIALS if study.space.domain.params else 1)
        self._take_over_warm_start()
        repeats = 0
        with tqdm(
            total=n_iter,
            initial=len(study.trials),
            desc="Searching",
            unit="trial",
            disable=not verbose,
            mininterval=0.1 if sys.stderr.isatty() else 5,
        ) as bar:
            while len(study.trials) < n_iter if n_iter else repeats < EXHAUSTED_REPEATS:
                if self._best and time.monotonic() > deadline:
                    break
                point = study.ask()
                repeats = repeats + 1 if repr(point) in self._tried else 0
                self._tell(point, self._try(point, deadline if self._best else math.inf))
                if self._best:
                    bar.set_postfix(best=f"{self._best.trial.details['score']:.5g}", refresh=False)
                bar.update()
        return self._conclude()

    def _take_over_warm_start(self) -> None:
        """Run a warm start's best point again, to get its models and to test its loss.

        If the loss does not come out the same, it was measured on other rows, folds or terms.
        """
        study = self._study
        if (number := study.best_claim()) is None:
            return
        claimed, point = study.trials[number], study.points[number]
        trial = self._try(point, math.inf)
        if self._best and math.isclose(trial.loss, claimed.loss, rel_tol=1e-9):
            study.trials[number] = replace(trial, number=number, time=claimed.time or trial.time)
            self._best = self._best._replace(trial=study.trials[number])
            self._working = {
                study.space.learner_index(study.points[earlier.number])
                for earlier in study.trials
                if earlier.state is State.COMPLETE
            }
        else:
            study.disown()
            self._tell(point, trial)

    def _try(self, point: Point, deadline: float) -> Trial:
        number, started = len(self._study.trials), time.monotonic()
        if repr(point) in self._tried:
            return replace(self._tried[repr(point)], number=number, time=0.0)
        candidate = self._study.space.decode(point)
        trial = Trial(number, candidate.reported, State.TIMED_OUT)
        try:
            if fits := self._trainer.cross_validate(candidate, deadline):
                verdict = self._judge([fit.probability for fit in fits])
                if not math.isfinite(verdict.loss):
                    raise ValueError(f"The score is {verdict.details['score']}.")
                details = verdict.details | {"rounds": mean_rounds(fits)}
                trial = replace(trial, state=State.COMPLETE, loss=verdict.loss, details=details)
                if self._best is None or trial.loss < self._best.trial.loss:
                    self._best = Winner(trial, candidate, fits, verdict)
        except Exception as error:
            self._cause = error
            message = str(error).partition("Stack trace:")[0].strip()
            trial = replace(trial, state=State.FAILED, error=f"{type(error).__name__}: {message}")
        self._tried[repr(point)] = replace(trial, time=time.monotonic() - started)
        return self._tried[repr(point)]

    def _tell(self, point: Point, trial: Trial) -> None:
        self._study.tell(point, trial)
        learner = self._study.space.learner_index(point)
        if trial.state is State.COMPLETE:
            self._working.add(learner)
        elif trial.state is State.FAILED:
            failures = self._failures.setdefault(learner, [])
            failures.append(trial)
            if learner not in self._working and len(failures) >= HOPELESS_FAILURES:
                raise InputError(self._all_failed(learner)) from self._cause

    def _conclude(self) -> Winner:
        hopeless = [
            self._all_failed(index) for index in self._failures if index not in self._working
        ]
        if self._best is None:
            problem = hopeless[0] if hopeless else "Every trial in `trials` failed. Raise `n_iter`."
            raise InputError(problem) from self._cause
        for problem in hopeless:
            warnings.warn(problem, stacklevel=4)
        return self._best

    def _all_failed(self, learner: int) -> str:
        failures = self._failures[learner]
        name = type(self._study.space.learners[learner].estimator).__name__
        lists = [key for key, value in failures[-1].params.items() if isinstance(value, list)]
        advice = (
            f" The list for {lists[0]!r} is one value: to search it, use a choice." if lists else ""
        )
        return (
            f"Every trial of {name} failed ({len(failures)} tried). Check its settings and the "
            f"objective.{advice} The last said: {failures[-1].error}"
        )
