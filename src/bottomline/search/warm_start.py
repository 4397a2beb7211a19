"""Going on from a hyperopt ``Trials``: a search's own ``trials_``, or one from elsewhere."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from hyperopt import JOB_STATE_NEW, STATUS_OK, Trials
from sklearn.utils import check_random_state

from bottomline.errors import InputError, listing
from bottomline.search.leaderboard import Leaderboard
from bottomline.search.spaces import Point, Space
from bottomline.search.study import add_trial
from bottomline.search.trials import Result, State, Trial

ATTACHMENT = "bottomline"


@dataclass(frozen=True)
class ResumeState:
    """Where a search begins: after these trials, and with this leaderboard.

    ``queued`` points are tried before any other. ``known`` are the results of later trials.
    """

    trials: Sequence[Trial] = ()
    queued: Sequence[Point] = ()
    leaderboard: Leaderboard = field(default_factory=Leaderboard)
    known: Mapping[int, Result] = field(default_factory=dict)

    @property
    def count(self) -> int:
        """How many trials there have been."""
        return max(self.known, default=len(self.trials) - 1) + 1

    @property
    def origin(self) -> list[Any]:
        """What came from outside, and so has a part in every later trial."""
        imported = [(t.point, t.loss) for t in self.trials if t.state is State.IMPORTED]
        return [*imported, *self.queued]


class WarmStartMetadata(NamedTuple):
    """What a search attaches to its ``trials_``, so that it can go on from them."""

    fingerprint: str
    seed: int
    trials: int
    resume: ResumeState


def seed_for(state: Any, trials: Any, *, has_journal: bool) -> int:
    """Return the seed of a search that has this ``random_state`` and this warm start."""
    # Under a new seed each time, a search could never go on from its own trials.
    if state is None:
        attached = trials.attachments.get(ATTACHMENT) if isinstance(trials, Trials) else None
        state = attached.seed if attached else 0 if has_journal else None
    if isinstance(state, Integral) and 0 <= int(state) < 2**32:
        return int(state)
    if isinstance(state, np.random.Generator):
        return int(state.integers(2**31))
    return int(check_random_state(state).randint(2**31 - 1))


def start_from(given: Trials | None, space: Space, fingerprint: str) -> ResumeState:
    """Read a warm start. Unless this very search made it, its losses only guide."""
    if given is None:
        return ResumeState()
    if not isinstance(given, Trials):
        raise InputError("`trials` must be a hyperopt Trials, such as a search's `trials_`.")
    given = copy.copy(given)
    given.refresh()  # ``generate_trials_to_calculate`` leaves its points unlisted.
    attached = given.attachments.get(ATTACHMENT)
    if attached and (attached.fingerprint, attached.trials) == (fingerprint, len(given)):
        return attached.resume
    trials: list[Trial] = []
    waiting = []
    for document in given.trials:
        point, params = _read(document, space)
        if document["state"] == JOB_STATE_NEW:
            waiting.append(point)
            continue
        result = document["result"]
        loss = result.get("loss") if result.get("status") == STATUS_OK else None
        claimed = math.nan if loss is None else float(loss)
        trials.append(Trial(len(trials), point, params, State.IMPORTED, claimed))
    scored = [trial for trial in trials if math.isfinite(trial.loss)]
    best = sorted(scored, key=lambda trial: trial.loss)[:1]
    return ResumeState(trials, [*(trial.point for trial in best), *waiting])


def as_hyperopt(trials: Sequence[Trial], space: Space, attachment: WarmStartMetadata) -> Trials:
    """Return the trials in hyperopt's form, with what it takes to go on from them."""
    hyperopt_trials = Trials()
    for trial in trials:
        add_trial(trial, hyperopt_trials, space.domain)
    hyperopt_trials.attachments[ATTACHMENT] = attachment
    return hyperopt_trials


def _read(document: dict[str, Any], space: Space) -> tuple[Point, dict[str, Any]]:
    """Return a document's point and its settings, if the space has that point."""
    values, labels = document["misc"]["vals"], space.domain.params.keys()
    waiting = document["state"] == JOB_STATE_NEW
    if unshared := values.keys() - labels if waiting else values.keys() ^ labels:
        raise _another_space(f"and the space differ in {listing(sorted(unshared))}")
    for label, found in values.items():
        if found and not space.contains(label, found[0]):
            raise _another_space(f"has a value of {label!r} that is outside the space")
    try:
        point = space.point(values)
        return point, space.decode(point).reported
    except (IndexError, KeyError) as error:
        raise _another_space("has a point that the space lacks") from error


def _another_space(problem: str) -> InputError:
    return InputError(f"`trials` {problem}. A warm start must come from the same space.")
