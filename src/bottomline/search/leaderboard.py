"""The leading trials, whose predictions and models are kept, and the ensemble made of them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bottomline.data.frames import Floats
from bottomline.data.labels import Labels, by_outcome
from bottomline.models.ensemble import Ensemble
from bottomline.models.learners import Model
from bottomline.policy.ledger import PredictionLedger
from bottomline.search.scoring import TrialScore, TrialScorer
from bottomline.search.spaces import Space
from bottomline.search.training import Trainer
from bottomline.search.trials import Predictions, Trial

MAX_MEMBERS = 8
# With room for fewer trials' fold models than this, more trials with a model each do better.
MIN_BAGGED = 2
# The mean of so many of a trial's fold models earns nearly what that of all does.
MIN_FOLD_MODELS = 3
# The default of ``max_models``: for classes with at least MANY_FOLDS folds, and for anything else.
MODELS_FOR_CLASSES, MANY_FOLDS, OTHER_MODELS = 12, 4, 4
# The trees that correct a distribution take about this number of the quickest trial's folds.
FOLDS_TO_CORRECT = 2
# The cost of predicting with LightGBM's default model, which has 100 trees of 31 leaves.
UNIT_COST = 750
# As shares of the training loss: what a unit of prediction cost must gain, and the most that any
# trial must, so that a search of large models does not give up much for speed.
PENALTY_PER_UNIT, MAX_PENALTY = 0.002, 0.005


class ScoredTrial(NamedTuple):
    """A complete trial, and the place of its learner in the space."""

    trial: Trial
    predictions: Predictions
    learner: int

    @property
    def rank(self) -> tuple[float, float]:
        """The loss and then, for trials that cannot meet the constraints, the training loss."""
        loss = self.trial.loss
        return loss, self.predictions.training_loss if math.isinf(loss) else 0.0


class EnsembleMember(NamedTuple):
    """A trial with its share of an ensemble, which in an experiment is one for each action."""

    scored: ScoredTrial
    weight: Any


@dataclass(frozen=True)
class Leaderboard:
    """The best trial by the objective, each learner's best by training loss, and an ensemble."""

    best: ScoredTrial | None = None
    incumbents: Mapping[int, ScoredTrial] = field(default_factory=dict)
    ensemble: tuple[EnsembleMember, ...] = ()

    def adding(
        self, scored: ScoredTrial, ledger: PredictionLedger, *, combines: bool
    ) -> "Leaderboard":
        """Return the leaderboard with one more trial considered."""
        best = min(self.best or scored, scored, key=lambda one: one.rank)
        incumbent = min(
            self.incumbents.get(scored.learner, scored),
            scored,
            key=lambda one: one.predictions.training_loss,
        )
        incumbents = {**self.incumbents, scored.learner: incumbent}
        if not combines:
            return Leaderboard(best, incumbents, (EnsembleMember(best, 1.0),))
        trials = [*(member.scored for member in self.ensemble), *incumbents.values(), scored]
        return Leaderboard(best, incumbents, ensemble_of(trials, ledger, MAX_MEMBERS))


def ensemble_of(
    trials: Iterable[ScoredTrial],
    ledger: PredictionLedger,
    most: int,
    cost: Callable[[ScoredTrial], float] | None = None,
) -> tuple[EnsembleMember, ...]:
    """Return the best ensemble of at most ``most`` of these trials.

    Given each trial's ``cost`` of predicting, it prefers the cheaper of trials that do alike.
    """
    by_number = {scored.trial.number: scored for scored in trials}
    distinct = [by_number[number] for number in sorted(by_number)]
    raws = (scored.predictions.raw for scored in distinct)
    penalties = np.zeros(len(distinct))
    least = min(scored.predictions.training_loss for scored in distinct)
    if cost:
        shares = PENALTY_PER_UNIT / UNIT_COST * np.array([*map(cost, distinct)])
        penalties = least * shares / max(shares.max() / MAX_PENALTY, 1)
    weights = ledger.problem.task.ensemble_weights(raws, ledger.seen, most, penalties, least)
    pairs = zip(distinct, weights, strict=True)
    return tuple(EnsembleMember(*pair) for pair in pairs if np.any(pair[1]))


class BuiltEnsemble(NamedTuple):
    """The policy's models, their out-of-fold predictions, and each trial's share by its number."""

    estimator: Any
    ensemble: Ensemble
    raw: Floats
    weights: dict[int, Any]


@dataclass
class EnsembleBuilder:
    """Chooses the trials that a policy is made from, and gets their models.

    A trial brings fold models if there is room for them and they have seen every row between
    them. Otherwise, and for a user's estimator, it is refitted on all rows. Room for
    fold models shows that speed matters little, so only refitted trials are charged for it.
    """

    space: Space
    trainer: Trainer
    labels: Labels
    max_models: int | None

    def __post_init__(self) -> None:
        folds, seen = self.trainer.folds, np.zeros(len(self.trainer.sample.target), dtype=bool)
        for fold in folds:
            seen[fold.train] = True
        seen = seen if self.trainer.used is None else seen[self.trainer.used]
        self._built_in = self.space.learners[0].built_in
        may_bag = self._built_in and bool(seen.all())
        is_usual = may_bag and len(folds) >= MANY_FOLDS and self.trainer.sample.classes
        self._models_at_most = self.max_models or (MODELS_FOR_CLASSES if is_usual else OTHER_MODELS)
        room = self._models_at_most // min(len(folds), MIN_FOLD_MODELS)
        self._bags = may_bag and room >= MIN_BAGGED
        self._most = room if self._bags else self._models_at_most if self._built_in else 1

    def refit_seconds(self, trials: Sequence[Trial], folds: int) -> float:
        """Estimate how long these trials' refits would take, from the time of their first folds.

        For a numeric outcome, that includes the trees that correct its distribution.
        """
        fold = min((trial.time for trial in trials), default=0.0) / folds
        is_corrected = self.trainer.sample.target.dtype.kind == "f"
        correcting = is_corrected * FOLDS_TO_CORRECT * fold
        if self._bags:
            return correcting
        trained = sum(len(fold.train) for fold in self.trainer.folds[:folds])
        slowest = sorted(trial.time for trial in trials)[-self._most :]
        return correcting + sum(slowest) * len(self.trainer.sample.target) / trained

    def build(self, leaderboard: Leaderboard, scorer: TrialScorer) -> BuiltEnsemble:
        """Return the policy's models."""
        members, raw = self._choose(leaderboard, scorer)
        models, weights, estimator = list[Model](), [], None
        for scored, weight in members:
            estimator, own = self._models(scored, self._models_at_most // len(members), len(models))
            models += own
            weights += [weight / len(own)] * len(own)
        ensemble = Ensemble(
            models, weights, self.labels, [*getattr(self.trainer.sample.features, "columns", ())]
        )
        shares = {scored.trial.number: weight for scored, weight in members}
        return BuiltEnsemble(ensemble if self._built_in else estimator, ensemble, raw, shares)

    def _choose(
        self, leaderboard: Leaderboard, scorer: TrialScorer
    ) -> tuple[tuple[EnsembleMember, ...], Floats]:
        """Take the ensemble, unless the best trial does better alone."""
        best = leaderboard.best
        assert best is not None
        if self._most > 1:
            members = leaderboard.ensemble
            trials = [member.scored for member in members]
            if not self._bags:
                members = ensemble_of(trials, scorer.ledger, self._most, self._prediction_cost)
            elif len(members) > self._most:
                members = ensemble_of(trials, scorer.ledger, self._most)
            with suppress(ArithmeticError, ValueError):
                shares = [weight * one.predictions.stored for one, weight in members]
                score = scorer(raw := by_outcome(np.sum(shares, axis=0)))
                if score.is_sound and _does_as_well(score, best, scorer):
                    return members, raw
        return (EnsembleMember(best, 1.0),), best.predictions.raw

    def _prediction_cost(self, scored: ScoredTrial) -> float:
        """Return the cost of one of a trial's models. It is counted, and so is never timed."""
        per_model = scored.trial.cost / len(self.trainer.folds)
        return per_model * self.space.learners[scored.learner].prediction_cost

    def _models(self, scored: ScoredTrial, most: int, first: int) -> tuple[Any, list[Model]]:
        """Return a trial's models. The trials take the folds in turn, so all rows count alike."""
        candidate = self.space.decode(scored.trial.point)
        if self._bags and (files := scored.predictions.models):
            places = sorted({(first + step) % len(files) for step in range(most)})
            return None, [self.trainer.open_model(candidate.learner, files[at]) for at in places]
        estimator, model = self.trainer.refit(candidate, scored.trial.details["rounds"])
        return estimator, [model]


def _does_as_well(ensemble: TrialScore, best: ScoredTrial, scorer: TrialScorer) -> bool:
    """Money goes by training loss here, as the best trial's lead in money is mostly luck."""
    if math.isinf(ensemble.loss) != math.isinf(best.trial.loss):
        return math.isinf(best.trial.loss)  # Only one of them meets the constraints.
    task = scorer.problem.task
    if scorer.problem.payoffs:
        return task.prefers_ensemble(ensemble.training_loss, best.predictions.training_loss)
    return task.prefers_ensemble(ensemble.loss, best.trial.loss)
