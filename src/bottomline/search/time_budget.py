"""When a search has to stop, by its timeout or by Ctrl-C, so that its policy is ready in time."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from bottomline.data.dataset import Dataset
from bottomline.features.pipeline import FeaturePipeline
from bottomline.search.leaderboard import EnsembleBuilder
from bottomline.search.scoring import TrialScorer
from bottomline.search.trials import Trial
from bottomline.tasks import levelling

# The last steps' time, in that of scoring one trial. With payoffs, rules are compared too.
SCORES_TO_FINISH = 2
SCORES_TO_COMPARE_RULES = 7
# The shares of a timeout that the models of text, and the trees of a distribution, may take.
SHARE_FOR_TEXT, SHARE_FOR_CORRECTIONS = 1 / 4, 1 / 3
ROWS_TIMED = 1_000


@dataclass
class Interrupts:
    """How often Ctrl-C has been pressed."""

    count: int = 0


@dataclass(frozen=True)
class TimeBudget:
    """``ends_at`` is a reading of ``time.monotonic``. Ctrl-C brings it forward to now."""

    ends_at: float
    interrupts: Interrupts
    _scorer: TrialScorer
    _builder: EnsembleBuilder
    _correcting: float
    _predicting: float

    @classmethod
    def of(
        cls,
        timeout: float | None,
        ends_at: float,
        interrupts: Interrupts,
        scorer: TrialScorer,
        builder: EnsembleBuilder,
        features: FeaturePipeline,
    ) -> Self:
        """Set time aside for the steps after the search that depend on the table's size."""
        dataset, rows = scorer.out_of_fold.dataset, len(scorer.out_of_fold.rows)
        is_timed = dataset.split_keys.times is not None
        correcting = scorer.problem.task.seconds_to_calibrate(dataset, rows, features)
        correcting, predicting = min(correcting, SHARE_FOR_CORRECTIONS * (timeout or 0)), 0.0
        # The final models predict rows for their level, and may do so again to meet constraints.
        predicted = is_timed * min(rows, levelling.MAX_ROWS)
        predicted += bool(scorer.problem.constraints) * len(dataset)
        if timeout and predicted:
            predicting = predicted * _seconds_per_row(features, dataset)
        return cls(ends_at, interrupts, scorer, builder, correcting, predicting)

    @property
    def corrections_end_at(self) -> float:
        """The reading of the clock that leaves just the time to make the policy."""
        scores = SCORES_TO_FINISH + self._scorer.problem.compares_rules * SCORES_TO_COMPARE_RULES
        return self.ends_at - scores * self._scorer.seconds - self._predicting

    def seconds_left(self, trials: Sequence[Trial], folds: int) -> float:
        """Return the time for more folds, if the policy is made from these trials' ``folds``."""
        if self.interrupts.count:
            return 0.0
        # The first trial's folds matter more than any correction.
        correcting = self._correcting * (folds == self._scorer.n_folds)
        refitting = self._builder.refit_seconds(trials, folds)
        return self.corrections_end_at - correcting - refitting - time.monotonic()


def _seconds_per_row(features: FeaturePipeline, dataset: Dataset) -> float:
    """Time how long a row takes to prepare, which with long texts is most of a prediction."""
    started, rows = time.monotonic(), dataset.frame.iloc[:ROWS_TIMED]
    features.transform(rows)
    return (time.monotonic() - started) / len(rows)


@contextmanager
def deferring_ctrl_c() -> Iterator[Interrupts]:
    """Count the first Ctrl-C, and raise only later ones. A program's own handler is left alone.

    Raised in the middle of a fit, it can leave XGBoost with a half-built matrix, and some of
    scikit-learn's estimators take it as a cue to return a half-trained model.
    """
    interrupts = Interrupts()

    def pressed(*_: Any) -> None:
        interrupts.count += 1
        if interrupts.count > 1:
            raise KeyboardInterrupt
        # Not through sys.stderr, which the progress bar may be in the middle of writing to.
        os.write(2, b"\nFinishing. Press Ctrl-C again to give up the fit that is running.\n")

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield interrupts
        return
    signal.signal(signal.SIGINT, pressed)
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
