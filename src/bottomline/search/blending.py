"""From the shortlist to the policy's models."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bottomline.data.labels import Labels
from bottomline.models.blend import Blend
from bottomline.models.learners import Model
from bottomline.objectives.payoffs import has_payoffs
from bottomline.search.judging import Judge, Verdict
from bottomline.search.shortlist import Entry, Member, Shortlist, blend_of
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer
from bottomline.search.trials import Trial

# With room for fewer trials' fold models than this, more trials with a model each do better.
FEWEST_BAGGED = 2


class Blended(NamedTuple):
    """The policy's models, how they did out of fold, and each trial's share by its number."""

    estimator: Any
    blend: Blend
    verdict: Verdict
    weights: dict[int, float]


@dataclass
class Blender:
    """Chooses the trials that a policy is made from, and gets their models.

    A trial brings its fold models if there is room for them and they have seen every row between
    them. Otherwise, and for a user's estimator, it is refitted on all rows.
    """

    space: Space
    trainer: Trainer
    labels: Labels
    max_models: int

    def __post_init__(self) -> None:
        folds, seen = self.trainer.folds, np.zeros(len(self.trainer.sample.target), dtype=bool)
        for fold in folds:
            seen[fold.train] = True
        self._built_in = self.space.learners[0].built_in
        room = self.max_models // len(folds)
        self._bags = self._built_in and bool(seen.all()) and room >= FEWEST_BAGGED
        self._most = room if self._bags else self.max_models if self._built_in else 1

    def refit_seconds(self, trials: Sequence[Trial], folds: int) -> float:
        """Estimate how long these trials' refits would take, from the time of their first folds."""
        if self._bags:
            return 0.0
        trained = sum(len(fold.train) for fold in self.trainer.folds[:folds])
        slowest = sorted(trial.time for trial in trials)[-self._most :]
        return sum(slowest) * len(self.trainer.sample.target) / trained

    def blend(self, shortlist: Shortlist, judge: Judge) -> Blended:
        """Return the policy's models."""
        members, verdict = self._choose(shortlist, judge)
        models, weights, estimator = [], [], None
        for entry, weight in members:
            estimator, own = self._models(entry)
            models += own
            weights += [weight / len(own)] * len(own)
        blend = Blend(
            models, weights, self.labels, [*getattr(self.trainer.sample.features, "columns", ())]
        )
        shares = {entry.trial.number: weight for entry, weight in members}
        return Blended(blend if self._built_in else estimator, blend, verdict, shares)

    def _choose(self, shortlist: Shortlist, judge: Judge) -> tuple[tuple[Member, ...], Verdict]:
        """Take the blend, unless the best trial does better alone."""
        best = shortlist.best
        assert best is not None
        if self._most > 1:
            members = shortlist.blend
            if len(members) > self._most:
                members = blend_of([member.entry for member in members], judge.pooled, self._most)
            with suppress(ArithmeticError, ValueError):
                shares = [weight * one.predictions.probability for one, weight in members]
                verdict = judge(np.sum(shares, axis=0))
                if verdict.is_sound and _does_as_well(verdict, best, judge):
                    return members, verdict
        return (Member(best, 1.0),), judge(best.predictions.probability)

    def _models(self, entry: Entry) -> tuple[Any, list[Model]]:
        candidate = self.space.decode(entry.trial.point)
        if self._bags and (files := entry.predictions.models):
            return None, [self.trainer.open_model(candidate.learner, file) for file in files]
        estimator, model = self.trainer.refit(candidate, entry.trial.details["rounds"])
        return estimator, [model]


def _does_as_well(blend: Verdict, best: Entry, judge: Judge) -> bool:
    """Money goes by log loss here, as the best trial's lead in money is mostly luck."""
    if math.isinf(blend.loss) != math.isinf(best.trial.loss):
        return math.isinf(best.trial.loss)  # Only one of them keeps the limits.
    if has_payoffs(judge.objective):
        return blend.log_loss <= best.predictions.log_loss
    return blend.loss <= best.trial.loss
