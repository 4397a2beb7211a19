"""The search's loop: plan trials, keep the workers busy, and take in the results in order.

Trial ``i`` is planned at the moment that trial ``i - lag`` is taken in. Its settings and its rival
therefore depend on the same results however many workers there are, and whichever is quickest.
"""

import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from bottomline.search.clock import Clock
from bottomline.search.failures import Failures
from bottomline.search.journal import Journal
from bottomline.search.racing import Heat
from bottomline.search.shortlist import Entry, Shortlist
from bottomline.search.study import Study
from bottomline.search.training import FoldFit, TrialError
from bottomline.search.trials import Result, State, Trial
from bottomline.search.warm_start import Start
from bottomline.search.workers import Job, Workers

# So many repeated points in a row end a search that only the clock would end.
EXHAUSTED_REPEATS = 50


class Loop:
    """Runs a study's trials. ``judge`` and ``shortlist`` are what the policy is then made from."""

    def __init__(
        self, study: Study, clock: Clock, start: Start, lag: int, journal: Journal | None
    ) -> None:
        self.judge, self.shortlist, self._clock = clock.judge, start.shortlist, clock
        self._study, self._start, self._lag, self._journal = study, start, lag, journal
        # Each planned trial is one of: under way, ended, or the repeat of an earlier number.
        self._planned: dict[int, Trial] = {}
        self._heats: dict[int, Heat] = {}
        self._ended: dict[int, Result] = {}
        self._recent: deque[tuple[Shortlist, Result]] = deque(maxlen=lag)
        self._failures = Failures(study.space)
        self._first_at: dict[str, int] = {}
        self._repeats, self._seconds_left = 0, math.inf
        for trial in study.trials:
            if trial.state is not State.FOREIGN:
                self._first_at.setdefault(_key(trial), trial.number)
                self._failures.note(trial)

    def run(self, workers: Workers, n_iter: int | None, tell: Callable[..., None]) -> Start:
        """Search until there are ``n_iter`` trials, the time is up, or Ctrl-C is pressed.

        ``tell`` is given the shortlist after each trial. Return where another search would go on.
        """
        interrupts = self._clock.interrupts
        try:
            self._plan(n_iter)
            while self._take_in(n_iter, tell) and (seconds := self._time_left()):
                self._hand_out(workers)
                done = workers.collect(seconds)
                if done and interrupts.count < 2:  # A second Ctrl-C may have cut the fit short.
                    self._record(*done)
        except KeyboardInterrupt:
            interrupts.count += 1
        if interrupts.count:
            if not self._has_result() and not self._salvageable():
                raise KeyboardInterrupt
            warnings.warn("Interrupted: the policy is made from the trials so far.", stacklevel=4)
        resume = self._resume_point()
        self._wind_up()
        self._failures.conclude(found=self.shortlist.best is not None)
        return resume

    def _plan(self, n_iter: int | None) -> None:
        """Plan as many trials as the lag allows."""
        study = self._study
        while len(self._planned) < self._lag:
            number = len(study.trials) + len(self._planned)
            if number >= n_iter if n_iter else self._repeats >= EXHAUSTED_REPEATS:
                return
            known = self._start.known.get(number) or (self._journal and self._journal.read(number))
            if not known and not self._time_left():
                return
            pending = [trial.point for trial in self._planned.values()]
            point = known.trial.point if known else study.ask(pending, self.shortlist)
            candidate = study.space.decode(point)
            trial = Trial(number, point, candidate.reported, State.TIMED_OUT)
            is_repeat = self._first_at.setdefault(_key(trial), number) != number
            self._repeats = self._repeats + 1 if is_repeat else 0
            self._planned[number] = trial
            if known:
                self._ended[number] = known
            elif not is_repeat:
                rival = self.shortlist.rivals.get(study.space.learner_index(point))
                raced = rival.predictions if rival and number not in study.openings else None
                self._heats[number] = Heat(trial, candidate, raced, self.judge)

    def _hand_out(self, workers: Workers) -> None:
        """Start as many folds as there is room for, those of the earliest trial first."""
        room = workers.room()
        for heat in self._heats.values():
            while room > 0 and (job := heat.next_job()):
                workers.start(job)
                room -= 1
        if not self._has_result():
            workers.require_any(at_once=self._clock.seconds_left([], 1) <= 0)

    def _record(self, job: Job, fit: FoldFit | TrialError) -> None:
        number, heat = job.trial, self._heats[job.trial]
        if result := heat.record(job.fold, fit):
            self._ended[number] = result
            self._failures.cause = heat.error or self._failures.cause
            del self._heats[number]
            if self._journal:
                self._journal.write(result)

    def _take_in(self, n_iter: int | None, tell: Callable[..., None]) -> bool:
        """Take in the trials that have ended, in order. Say whether any is still under way."""
        while (number := len(self._study.trials)) in self._planned and number not in self._heats:
            before, result = self.shortlist, self._result(number)
            self._settle(result)
            self._recent.append((before, result))
            self._failures.stop_if_hopeless()
            tell(self.shortlist)
            self._plan(n_iter)
        return bool(self._heats)

    def _result(self, number: int) -> Result:
        if number in self._ended:
            return self._ended[number]
        if number in self._heats:
            return Result(self._heats[number].trial)
        original = self._study.trials[self._first_at[_key(self._planned[number])]]
        return Result(replace(original, number=number, time=0.0))

    def _settle(self, result: Result) -> None:
        (trial, predictions), space = result, self._study.space
        if predictions:
            entry = Entry(trial, predictions, space.learner_index(trial.point))
            blends = space.learners[0].built_in
            self.shortlist = self.shortlist.adding(entry, self.judge.pooled, blends=blends)
        self._study.tell(trial)
        self._failures.note(trial)
        for waiting in (self._planned, self._ended):
            waiting.pop(trial.number, None)

    def _time_left(self) -> float:
        """Return the seconds that remain. Once there are none, there never are again."""
        if self._seconds_left > 0:
            self._seconds_left = max(self._ask_the_clock(), 0.0)
        return self._seconds_left

    def _ask_the_clock(self) -> float:
        """Only Ctrl-C stops a search before there can be a policy."""
        if self._has_result() or self._clock.interrupts.count:
            best, blend = self.shortlist.best, [entry for entry, _ in self.shortlist.blend]
            trials = {entry.trial.number: entry.trial for entry in [*blend, best] if entry}
            return self._clock.seconds_left([*trials.values()], self.judge.n_folds)
        for heat in self._heats.values():
            folds = heat.leading_folds
            if folds and self._clock.seconds_left([heat.trial], folds) <= 0 and heat.salvage():
                return 0.0
        return math.inf

    def _has_result(self) -> bool:
        return bool(self.shortlist.best or any(end.predictions for end in self._ended.values()))

    def _salvageable(self) -> Result | None:
        return next(filter(None, (heat.salvage() for heat in self._heats.values())), None)

    def _resume_point(self) -> Start:
        """Go back by the lag, as the trials that come next are planned from there on."""
        recent = {result.trial.number: result for _, result in self._recent}
        shortlist = self._recent[0][0] if recent else self.shortlist
        trials = self._study.trials[: min(recent, default=None)]
        return Start(trials, self._start.queued, shortlist, recent | self._ended)

    def _wind_up(self) -> None:
        """Take in the trials that ended out of turn, and list those that were cut short."""
        if not self._has_result() and (salvaged := self._salvageable()):
            number = salvaged.trial.number
            folds = self._heats[number].leading_folds
            warnings.warn(
                f"There was time for only {folds} of the first trial's {self.judge.n_folds} folds, "
                "and the policy rests on those. Give the search longer.",
                stacklevel=4,
            )
            self._ended[number], self.judge = salvaged, self.judge.first(folds)
        begun = [*self._ended, *(number for number, heat in self._heats.items() if heat.started)]
        for number in range(len(self._study.trials), max(begun, default=-1) + 1):
            self._settle(self._result(number))


def _key(trial: Trial) -> str:
    return repr(sorted(trial.point.items()))
