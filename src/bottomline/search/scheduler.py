"""Scheduling the search: plan trials, keep the workers busy, and take in the results in order.

Trial ``i`` is planned at the moment that trial ``i - lag`` is taken in. Its settings and pruning
therefore depend on the same results however many workers there are, and whichever is quickest.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from bottomline.errors import InputError
from bottomline.search.journal import Journal
from bottomline.search.leaderboard import Leaderboard, ScoredTrial
from bottomline.search.pruning import RunningTrial
from bottomline.search.scoring import TrialScorer
from bottomline.search.spaces import Space
from bottomline.search.study import Study
from bottomline.search.time_budget import TimeBudget
from bottomline.search.training import FoldFit, FoldJob, TrialError
from bottomline.search.trials import Result, State, Trial
from bottomline.search.warm_start import ResumeState
from bottomline.search.workers import Workers

# A run of repeated points this long ends a search that only the timeout would end.
EXHAUSTED_REPEATS = 50
# A learner that reaches MAX_FAILURES, and has never worked, is given up on.
MAX_FAILURES = 8


class Scheduler:
    """Runs a study's trials. The policy is made from the ``leaderboard``, on ``n_folds`` folds."""

    def __init__(
        self,
        study: Study,
        scorer: TrialScorer,
        budget: TimeBudget,
        start: ResumeState,
        lag: int,
        journal: Journal | None,
    ) -> None:
        self.leaderboard, self.n_folds = start.leaderboard, scorer.n_folds
        self._scorer, self._budget = scorer, budget
        self.study, self._start, self._lag, self._journal = study, start, lag, journal
        # Each planned trial is one of: under way, ended, or the repeat of an earlier number.
        self._planned: dict[int, Trial] = {}
        self._running: dict[int, RunningTrial] = {}
        self._ended: dict[int, Result] = {}
        self._recent: deque[tuple[Leaderboard, Result]] = deque(maxlen=lag)
        self._failures = Failures(study.space)
        self._first_at: dict[str, int] = {}
        self._repeats, self._seconds_left = 0, math.inf
        for trial in study.trials:
            if trial.state is not State.IMPORTED:
                self._first_at.setdefault(_key(trial), trial.number)
                self._failures.add(trial)

    def run(self, workers: Workers, n_iter: int | None, report: Callable[..., None]) -> ResumeState:
        """Search until there are ``n_iter`` trials, the time is up, or Ctrl-C is pressed.

        ``report`` gets the leaderboard after each trial. Return where another search would go on.
        """
        interrupts = self._budget.interrupts
        try:
            self._plan(n_iter)
            while self._collect_in_order(n_iter, report) and (seconds := self._time_left()):
                self._dispatch(workers)
                done = workers.collect(seconds)
                if done and interrupts.count < 2:  # A second Ctrl-C may have cut the fit short.
                    self._record(*done)
        except KeyboardInterrupt:
            interrupts.count += 1
        if interrupts.count:
            if not self._has_result() and not self._partial_result():
                raise KeyboardInterrupt
            warnings.warn("Interrupted: the policy is made from the trials so far.", stacklevel=4)
        resume = self._resume_point()
        self._finish()
        self._failures.conclude(found=self.leaderboard.best is not None)
        return resume

    def _plan(self, n_iter: int | None) -> None:
        """Plan as many trials as the lag allows."""
        study = self.study
        while len(self._planned) < self._lag:
            number = len(study.trials) + len(self._planned)
            if number >= n_iter if n_iter else self._repeats >= EXHAUSTED_REPEATS:
                return
            known = self._start.known.get(number) or (self._journal and self._journal.read(number))
            if not known and not self._time_left():
                return
            pending = [trial.point for trial in self._planned.values()]
            point = known.trial.point if known else study.ask(pending, self.leaderboard)
            candidate = study.space.decode(point)
            trial = Trial(number, point, candidate.reported, State.TIMED_OUT)
            is_repeat = self._first_at.setdefault(_key(trial), number) != number
            self._repeats = self._repeats + 1 if is_repeat else 0
            self._planned[number] = trial
            if known:
                self._ended[number] = known
            elif not is_repeat:
                incumbent = self.leaderboard.incumbents.get(study.space.learner_index(point))
                may_prune = number not in study.initial_points
                compared = incumbent.predictions if incumbent and may_prune else None
                self._running[number] = RunningTrial(trial, candidate, compared, self._scorer)

    def _dispatch(self, workers: Workers) -> None:
        """Start as many folds as there is room for, those of the earliest trial first."""
        room = workers.room()
        for running in self._running.values():
            while room > 0 and (job := running.next_job()):
                workers.start(job)
                room -= 1
        if not self._has_result():
            workers.require_any(at_once=self._budget.seconds_left([], 1) <= 0)

    def _record(self, job: FoldJob, fit: FoldFit | TrialError) -> None:
        number, running = job.trial, self._running[job.trial]
        if result := running.record(job.fold, fit):
            self._ended[number] = result
            self._failures.cause = running.error or self._failures.cause
            del self._running[number]
            if self._journal:
                self._journal.write(result)

    def _collect_in_order(self, n_iter: int | None, report: Callable[..., None]) -> bool:
        """Take in the trials that have ended, in order. Say whether any is still under way."""
        while (number := len(self.study.trials)) in self._planned and number not in self._running:
            before, result = self.leaderboard, self._result(number)
            self._add_result(result)
            self._recent.append((before, result))
            self._failures.check()
            report(self.leaderboard)
            self._plan(n_iter)
        return bool(self._running)

    def _result(self, number: int) -> Result:
        if number in self._ended:
            return self._ended[number]
        if number in self._running:
            return Result(self._running[number].trial)
        original = self.study.trials[self._first_at[_key(self._planned[number])]]
        return Result(replace(original, number=number, time=0.0))

    def _add_result(self, result: Result) -> None:
        (trial, predictions), space = result, self.study.space
        if predictions:
            scored = ScoredTrial(trial, predictions, space.learner_index(trial.point))
            ledger, built_in = self._scorer.first(self.n_folds).ledger, space.learners[0].built_in
            self.leaderboard = self.leaderboard.adding(scored, ledger, combines=built_in)
        self.study.tell(trial)
        self._failures.add(trial)
        for waiting in (self._planned, self._ended):
            waiting.pop(trial.number, None)

    def _time_left(self) -> float:
        """Return the seconds that remain. Once there are none, there never are again."""
        if self._seconds_left > 0:
            self._seconds_left = max(self._seconds_in_budget(), 0.0)
        return self._seconds_left

    def _seconds_in_budget(self) -> float:
        """Only Ctrl-C stops a search before there can be a policy."""
        if self._has_result() or self._budget.interrupts.count:
            best = self.leaderboard.best
            ensemble = [scored for scored, _ in self.leaderboard.ensemble]
            trials = {scored.trial.number: scored.trial for scored in [*ensemble, best] if scored}
            return self._budget.seconds_left([*trials.values()], self.n_folds)
        for running in self._running.values():
            folds = running.leading_folds
            is_late = folds and self._budget.seconds_left([running.trial], folds) <= 0
            if is_late and running.partial_result():
                return 0.0
        return math.inf

    def _has_result(self) -> bool:
        return bool(self.leaderboard.best or any(end.predictions for end in self._ended.values()))

    def _partial_result(self) -> Result | None:
        return next(
            filter(None, (running.partial_result() for running in self._running.values())), None
        )

    def _resume_point(self) -> ResumeState:
        """Go back by the lag, as the trials that come next are planned from there on."""
        recent = {result.trial.number: result for _, result in self._recent}
        leaderboard = self._recent[0][0] if recent else self.leaderboard
        trials = self.study.trials[: min(recent, default=None)]
        return ResumeState(trials, self._start.queued, leaderboard, recent | self._ended)

    def _finish(self) -> None:
        """Take in the trials that ended out of turn, and list those that were cut short."""
        if not self._has_result() and (partial := self._partial_result()):
            number = partial.trial.number
            folds = self._running[number].leading_folds
            warnings.warn(
                f"There was time for only {folds} of the first trial's {self.n_folds} folds, "
                "so the calibration and the rule rest on those. Give the search longer.",
                stacklevel=4,
            )
            self._ended[number], self.n_folds = partial, folds
        begun = [*self._ended, *(number for number, one in self._running.items() if one.started)]
        for number in range(len(self.study.trials), max(begun, default=-1) + 1):
            self._add_result(self._result(number))


def _key(trial: Trial) -> str:
    return repr(sorted(trial.point.items()))


class Failures:
    """The failed trials of the learners that have not yet worked, and the last error."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._failed: dict[int, list[Trial]] = {}
        self._working: set[int] = set()
        self.cause: Exception | None = None

    def add(self, trial: Trial) -> None:
        """Take account of a trial that has ended."""
        learner = self._space.learner_index(trial.point)
        if trial.state is State.COMPLETE:
            self._working.add(learner)
            self._failed.pop(learner, None)
        elif trial.state is State.FAILED and learner not in self._working:
            self._failed.setdefault(learner, []).append(trial)

    def check(self) -> None:
        """Raise ``InputError`` if more trials of some learner would only fail as well."""
        for learner, failed in self._failed.items():
            if len(failed) >= MAX_FAILURES:
                raise InputError(self._explain(learner)) from self.cause

    def conclude(self, *, found: bool) -> None:
        """Warn of each learner that never worked.

        It is an error if no trial did, or if a setting names a column or a label that is not there.
        """
        for learner, failed in self._failed.items():
            if not found or str(failed[-1].error).startswith(InputError.__name__):
                raise InputError(self._explain(learner)) from self.cause
            warnings.warn(self._explain(learner), stacklevel=4)

    def _explain(self, learner: int) -> str:
        failed, title = self._failed[learner], self._space.learners[learner].title
        lists = [key for key, value in failed[-1].params.items() if isinstance(value, list)]
        advice = (
            f" The list for {lists[0]!r} is one value: to search it, use a choice." if lists else ""
        )
        return (
            f"Every trial of {title} failed ({len(failed)} tried). Check its settings and the "
            f"objective.{advice} The last said: {failed[-1].error}"
        )
