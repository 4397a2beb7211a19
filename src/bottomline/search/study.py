"""Choosing the next trial's learner and settings, and recording each result for hyperopt."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from hyperopt import JOB_STATE_DONE, STATUS_FAIL, STATUS_OK, Domain, Trials, rand, tpe

from bottomline.errors import InputError, hint
from bottomline.search.leaderboard import Leaderboard
from bottomline.search.spaces import Point, Space
from bottomline.search.trials import State, Trial

ALGORITHMS = {"tpe": tpe.suggest, "random": rand.suggest}
# TPE draws at random until a learner has had RANDOM_STARTS. A portfolio takes their place.
RANDOM_STARTS = 10
# A learner's share of the training cost is its weight in the ensemble, plus a base share, plus a
# bonus if it has the best trial.
BASE_SHARE = 0.08
LEADER_BONUS = 0.15

Algorithm = Callable[..., Any]


def algorithm(algo: Any) -> Algorithm:
    """Return hyperopt's function for suggesting points, given it or its name."""
    if not callable(algo) and algo not in ALGORITHMS:
        raise InputError(f"`algo` is {algo!r}. {hint(algo, ALGORITHMS)}")
    return algo if callable(algo) else ALGORITHMS[algo]


class Study:
    """The trials so far. What it asks for next depends only on what it is given, and the seed.

    After the ``queued`` points come the learners' portfolios, by turns. From then on a learner is
    chosen, and hyperopt suggests its settings from that learner's own trials.
    """

    def __init__(
        self,
        space: Space,
        algo: Algorithm,
        seed: int,
        trials: Sequence[Trial],
        queued: Sequence[Point],
    ) -> None:
        self.space, self._algo, self._seed = space, algo, seed
        self.trials: list[Trial] = []
        self._histories = [Trials() for _ in space.learners]
        for trial in trials:
            self.tell(trial)
        first = sum(trial.state is State.IMPORTED for trial in trials)
        self.initial_points = dict(enumerate([*queued, *self._portfolio()], start=first))

    def ask(self, pending: Sequence[Point], leaderboard: Leaderboard) -> Point:
        """Return the point to try after the ``pending`` ones, whose results are not in yet."""
        number = len(self.trials) + len(pending)
        if number in self.initial_points:
            return self.initial_points[number]
        learner = next_learner(self.space, self.trials, pending, leaderboard)
        suggest = self._algo
        if suggest is tpe.suggest:
            starts = len(self.space.portfolios[learner]) or RANDOM_STARTS
            suggest = partial(tpe.suggest, n_startup_jobs=starts, verbose=False)
        return self._suggested(suggest, learner, number)

    def tell(self, trial: Trial) -> None:
        """Record how a trial did. To TPE, one without a loss is among the worst."""
        learner = self.space.learner_index(trial.point)
        add_trial(trial, self._histories[learner], self.space.domains[learner])
        self.trials.append(trial)

    def _portfolio(self) -> list[Point]:
        """Return the initial points. Among several learners, one with no portfolio gets a draw."""
        several = len(self.space.learners) > 1
        turns = [
            points or ([self._suggested(rand.suggest, learner, 0)] if several else [])
            for learner, points in enumerate(self.space.portfolios)
        ]
        return [point for turn in itertools.zip_longest(*turns) for point in turn if point]

    def _suggested(self, suggest: Algorithm, learner: int, number: int) -> Point:
        seed = int(np.random.default_rng([self._seed, number, learner]).integers(2**31))
        (document,) = suggest([number], self.space.domains[learner], self._histories[learner], seed)
        return self.space.point(document["misc"]["vals"], learner)


def add_trial(trial: Trial, history: Trials, domain: Domain) -> None:
    """Add a trial to hyperopt's ``Trials``."""
    point, number = trial.point, trial.number
    misc = {
        "tid": number,
        "cmd": domain.cmd,
        "workdir": None,
        "idxs": {label: [number] if label in point else [] for label in domain.params},
        "vals": {label: [point[label]] if label in point else [] for label in domain.params},
    }
    scored = math.isfinite(trial.loss)
    result = {"status": STATUS_OK, "loss": trial.loss} if scored else {"status": STATUS_FAIL}
    (document,) = history.new_trial_docs([number], [None], [result], [misc])
    history.insert_trial_doc(document | {"state": JOB_STATE_DONE})
    history.refresh()


def next_learner(
    space: Space, trials: Sequence[Trial], pending: Sequence[Point], leaderboard: Leaderboard
) -> int:
    """Return the learner whose trials have cost least so far, relative to its share.

    A trial that has not ended, or that failed, counts as the learner's average one.
    """
    places = range(len(space.learners))
    shares = [BASE_SHARE for _ in places]
    for scored, weight in leaderboard.ensemble:
        shares[scored.learner] += float(np.mean(weight))
    if leaderboard.best:
        shares[leaderboard.best.learner] += LEADER_BONUS
    turns = Counter(map(space.learner_index, [*(trial.point for trial in trials), *pending]))
    counted = [(space.learner_index(trial.point), trial.cost) for trial in trials if trial.cost]

    def cost_per_share(place: int) -> float:
        costs = [cost for owner, cost in counted if owner == place]
        costs = costs or [cost for _, cost in counted] or [1.0]
        return (turns[place] + 0.5) * sum(costs) / len(costs) / shares[place]

    # A learner with nothing to search has had its one trial.
    searchable = [place for place in places if space.domains[place].params]
    return min(searchable or places, key=cost_per_share)
