"""A running trial: its folds as they finish, and whether to prune it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import stats

from bottomline.data.frames import Floats, totals_by
from bottomline.data.labels import compact
from bottomline.search.scoring import TrialScorer
from bottomline.search.spaces import Candidate
from bottomline.search.training import FoldFit, FoldJob, TrialError
from bottomline.search.trials import Predictions, Result, State, Trial

# A trial may be pruned after each of its first PRUNING_FOLDS. The rest then run side by side.
PRUNING_FOLDS = 2
# Pruning only saves time and claims nothing, so it need not allow for groups or periods.
STANDARD_ERRORS = 2


class RunningTrial:
    """One trial's folds. How it ends does not depend on the order in which they come in."""

    def __init__(
        self, trial: Trial, candidate: Candidate, incumbent: Predictions | None, scorer: TrialScorer
    ) -> None:
        self._trial = trial
        self._candidate = candidate
        self._incumbent = incumbent
        self._scorer = scorer
        self._fits: dict[int, FoldFit] = {}
        self._errors: dict[int, TrialError] = {}
        self.started, self._cleared = 0, 1 if incumbent else scorer.n_folds

    @property
    def trial(self) -> Trial:
        """The trial as it stands, with the cost and the time of its folds so far."""
        fits = [self._fits[fold] for fold in sorted(self._fits)]
        cost, time = sum(fit.cost for fit in fits), sum(fit.seconds for fit in fits)
        return replace(self._trial, cost=cost, time=time)

    @property
    def error(self) -> TrialError | None:
        """Why the trial failed, if it did: the error of the first fold that had one."""
        return self._errors[min(self._errors)] if self._errors else None

    @property
    def leading_folds(self) -> int:
        """How many folds, from the first on, have been fitted."""
        return next(fold for fold in range(self.started + 1) if fold not in self._fits)

    def next_job(self) -> FoldJob | None:
        """Return a fold that may start now, if there is one."""
        if self._errors or self.started == self._cleared:
            return None
        self.started += 1
        return FoldJob(self._trial.number, self._candidate, self.started - 1)

    def record(self, fold: int, fit: FoldFit | TrialError) -> Result | None:
        """Take in a fold. Return the trial's result if that ends it."""
        if isinstance(fit, TrialError):
            self._errors[fold] = fit
        else:
            self._fits[fold] = fit
        if self._errors:
            return self._failed() if len(self._fits | self._errors) == self.started else None
        if (folds := len(self._fits)) < self._cleared:
            return None
        if folds == self._scorer.n_folds:
            try:
                return self._complete(self._scorer)
            except Exception as error:
                self._errors[folds] = TrialError.of(error)
                return self._failed()
        incumbent = self._incumbent
        if incumbent and should_prune(self._pooled(folds), incumbent, self._scorer, folds):
            return Result(replace(self.trial, state=State.PRUNED, details=self._first_fold()))
        self._cleared = folds + 1 if folds < PRUNING_FOLDS else self._scorer.n_folds
        return None

    def partial_result(self) -> Result | None:
        """Return the trial as if its leading folds were all there is, if they can be scored."""
        with suppress(Exception):
            if self.leading_folds and not self._errors:
                return self._complete(self._scorer.first(self.leading_folds))
        return None

    def _pooled(self, folds: int) -> Floats:
        return np.concatenate([self._fits[fold].raw for fold in range(folds)])

    def _first_fold(self) -> dict[str, float]:
        """Return the one figure by which pruned and complete trials can be compared."""
        losses = self._scorer.weighted_losses(self._pooled(1))
        weight = self._scorer.ledger.dataset.weights[: len(losses)].sum()
        name = f"first_fold_{self._scorer.problem.task.loss_name}"
        return {name: float(losses.sum() / weight)} if weight else {}

    def _complete(self, scorer: TrialScorer) -> Result:
        fits = [self._fits[fold] for fold in range(scorer.n_folds)]
        raw = self._pooled(scorer.n_folds)
        score = scorer(raw)
        if not score.is_sound:
            raise ValueError(f"The score is {score.details['score']}.")
        stops = [fit.rounds for fit in fits if fit.rounds]
        rounds = round(sum(stops) / len(stops)) if stops else None
        details = score.details | {"rounds": rounds} | self._first_fold()
        trial = replace(self.trial, state=State.COMPLETE, loss=score.loss, details=details)
        if not score.is_feasible:
            trial = replace(trial, error="Alone, it cannot meet the constraints.")
        models = [fit.model for fit in fits if fit.model]
        return Result(trial, Predictions(compact(raw), score.training_loss, models))

    def _failed(self) -> Result:
        # No cost is counted, as how many other folds had started depends on the workers.
        return Result(replace(self.trial, state=State.FAILED, cost=0.0, error=str(self.error)))


def should_prune(raw: Floats, incumbent: Predictions, scorer: TrialScorer, folds: int) -> bool:
    """Say whether predictions for the first folds are clearly worse than the incumbent's.

    Money on a few rows is mostly luck, so this goes by the training loss, row for row. Both sides
    are calibrated first, or a trial with class weights would lose for a shift that never reaches
    the policy. Other objectives may not follow that loss, so there the trial must also score worse.
    """
    both = raw, incumbent.raw[: len(raw)]
    ours, theirs = map(scorer.weighted_losses, both)
    rows = scorer.ledger.rows[: len(raw)]
    by_row = totals_by(rows, ours - theirs)[np.unique(rows)]
    if len(by_row) < 2 or by_row.mean() <= STANDARD_ERRORS * stats.sem(by_row):
        return False
    if scorer.problem.payoffs:
        return True
    try:
        score = scorer.first(folds)
        return score(both[0]).loss > score(both[1]).loss
    except Exception:  # A part of the rows may lack what the objective needs.
        return False
