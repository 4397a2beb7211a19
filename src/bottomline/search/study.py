"""Asking hyperopt for a point, and telling it the result."""

import copy
import itertools
import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from hyperopt import JOB_STATE_DONE, JOB_STATE_NEW, STATUS_FAIL, STATUS_OK, Trials, rand, tpe

from bottomline.errors import InputError, hint, listing
from bottomline.search.spaces import Point, Space
from bottomline.search.trials import State, Trial

ALGORITHMS = {"tpe": tpe.suggest, "random": rand.suggest}


class Study:
    """The trials so far. What it asks for next depends only on them and on the seed."""

    def __init__(self, space: Space, algo: Any, seed: int, warm_start: Trials | None) -> None:
        if not callable(algo) and algo not in ALGORITHMS:
            raise InputError(f"`algo` is {algo!r}. {hint(algo, ALGORITHMS)}")
        if not isinstance(warm_start, Trials | None):
            raise InputError("`trials` must be a hyperopt Trials, such as a search's `trials_`.")
        self.space = space
        self._suggest: Callable[..., Any] = algo if callable(algo) else ALGORITHMS[algo]
        self._seed = seed
        self.history = Trials()
        self.points: list[Point] = []
        self.trials: list[Trial] = []
        self._waiting: list[Point] = []
        given = Trials() if warm_start is None else copy.deepcopy(warm_start)
        given.refresh()  # ``generate_trials_to_calculate`` leaves its points unlisted.
        for document in given.trials:
            self._adopt(document)

    def ask(self) -> Point:
        """Return the next point to try. Each learner has a turn before hyperopt chooses."""
        if self._waiting:
            return self._waiting.pop(0)
        number, learners = len(self.trials), len(self.space.learners)
        taking_turns = 1 < learners > number
        suggest = rand.suggest if taking_turns else self._suggest
        for attempt in itertools.count():
            seed = int(np.random.default_rng([self._seed, number, attempt]).integers(2**31))
            (document,) = suggest([number], self.space.domain, self.history, seed)
            point = self._point(document)
            if not taking_turns or self.space.learner_index(point) == number:
                break
        return point

    def tell(self, point: Point, trial: Trial) -> None:
        """Record how a point did."""
        complete = trial.state is State.COMPLETE
        self._record(point, trial, trial.loss if complete else None)

    def best_claim(self) -> int | None:
        """Return the number of the trial with the least loss on hyperopt's books, if any."""
        losses = self.history.losses()
        scored = [number for number, loss in enumerate(losses) if loss is not None]
        complete = [number for number in scored if self.trials[number].state is State.COMPLETE]
        return min(complete or scored, key=losses.__getitem__, default=None)

    def disown(self) -> None:
        """Mark the trials so far as foreign: they still guide hyperopt, but cannot win."""
        for trial, result in zip(list(self.trials), self.history.results, strict=True):
            if trial.state is State.COMPLETE:
                foreign = Trial(trial.number, trial.params, State.FOREIGN)
                self.trials[trial.number] = result["trial"] = foreign

    def _record(self, point: Point, trial: Trial, loss: float | None) -> None:
        labels, number = self.space.domain.params, trial.number
        misc = {
            "tid": number,
            "cmd": self.space.domain.cmd,
            "workdir": None,
            "idxs": {label: [number] if label in point else [] for label in labels},
            "vals": {label: [point[label]] if label in point else [] for label in labels},
        }
        result = {"status": STATUS_FAIL} if loss is None else {"status": STATUS_OK, "loss": loss}
        (document,) = self.history.new_trial_docs([number], [None], [result], [misc])
        self.history.insert_trial_doc(document | {"state": JOB_STATE_DONE})
        self.history.refresh()
        self.history.results[-1]["trial"] = trial
        self.points.append(point)
        self.trials.append(trial)

    def _point(self, document: dict[str, Any]) -> Point:
        values = document["misc"]["vals"]
        return {label: self.space.snap(label, found[0]) for label, found in values.items() if found}

    def _adopt(self, document: dict[str, Any]) -> None:
        """Copy in a trial from a warm start, which may come from ``fmin`` or be yet to run."""
        values, result, number = document["misc"]["vals"], document["result"], len(self.trials)
        waiting, labels = document["state"] == JOB_STATE_NEW, self.space.domain.params.keys()
        if unshared := values.keys() - labels if waiting else values.keys() ^ labels:
            raise _another_space(f"and the space differ in {listing(sorted(unshared))}")
        for label, found in values.items():
            if found and not self.space.holds(label, found[0]):
                raise _another_space(f"has a value of {label!r} that is outside the space")
        point = self._point(document)
        try:
            params = self.space.decode(point).reported
        except (IndexError, KeyError) as error:
            raise _another_space("has a point that the space lacks") from error
        if waiting:
            self._waiting.append(point)
            return
        loss = result.get("loss") if result.get("status") == STATUS_OK else None
        if loss is None or not math.isfinite(loss):
            loss, trial = None, Trial(number, params, State.FAILED)
        else:
            trial = Trial(number, params, State.COMPLETE, float(loss))
        if isinstance(recorded := result.get("trial"), Trial):
            same = _plain(recorded.params) == _plain(params)
            foreign = Trial(number, recorded.params, State.FOREIGN)
            trial = replace(recorded, number=number) if same else foreign
        self._record(point, trial, loss)


def _another_space(problem: str) -> InputError:
    return InputError(f"`trials` {problem}. A warm start must come from the same space.")


def _plain(params: dict[str, Any]) -> dict[str, str]:
    """Spell settings so that a copy of an object equals the object."""
    return {name: re.sub(r" at 0x\w+", "", repr(value)) for name, value in params.items()}
