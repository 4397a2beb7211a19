"""The few trials whose predictions and models are still of use. All others' are let go."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from bottomline.data.cases import Cases
from bottomline.models.weighting import blend_weights
from bottomline.search.trials import Predictions, Trial

MOST_BLENDED = 8


class Entry(NamedTuple):
    """A complete trial, and the place of its learner in the space."""

    trial: Trial
    predictions: Predictions
    learner: int

    @property
    def rank(self) -> tuple[float, float]:
        """The loss and then, for trials that cannot keep the limits and so have none, log loss."""
        loss = self.trial.loss
        return loss, self.predictions.log_loss if math.isinf(loss) else 0.0


class Member(NamedTuple):
    """A trial with its share of a blend."""

    entry: Entry
    weight: float


@dataclass(frozen=True)
class Shortlist:
    """The best trial by the objective, each learner's best by log loss, and the best blend."""

    best: Entry | None = None
    rivals: Mapping[int, Entry] = field(default_factory=dict)
    blend: tuple[Member, ...] = ()

    def adding(self, entry: Entry, pooled: Cases, *, blends: bool) -> "Shortlist":
        """Return the shortlist with one more trial considered."""
        best = min(self.best or entry, entry, key=lambda one: one.rank)
        rival = min(
            self.rivals.get(entry.learner, entry), entry, key=lambda one: one.predictions.log_loss
        )
        rivals = {**self.rivals, entry.learner: rival}
        if not blends:
            return Shortlist(best, rivals, (Member(best, 1.0),))
        entries = [*(member.entry for member in self.blend), *rivals.values(), entry]
        return Shortlist(best, rivals, blend_of(entries, pooled, MOST_BLENDED))


def blend_of(entries: Iterable[Entry], pooled: Cases, most: int) -> tuple[Member, ...]:
    """Return the best blend of at most so many of these trials."""
    by_number = {entry.trial.number: entry for entry in entries}
    distinct = [by_number[number] for number in sorted(by_number)]
    weights = blend_weights([entry.predictions.probability for entry in distinct], pooled, most)
    return tuple(Member(*pair) for pair in zip(distinct, weights, strict=True) if pair[1])
