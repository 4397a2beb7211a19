"""When a search has to stop, by its timeout or by Ctrl-C, so that its policy is ready in time."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from bottomline.search.leaderboard import EnsembleBuilder
from bottomline.search.scoring import TrialScorer
from bottomline.search.trials import Trial

# The last steps take about as long as scoring so many trials. With payoffs, rules are compared too.
SCORES_TO_FINISH = 2
SCORES_TO_COMPARE_RULES = 7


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

    def seconds_left(self, trials: Sequence[Trial], folds: int) -> float:
        """Return the time for more folds, if the policy is made from so many of these trials'."""
        if self.interrupts.count:
            return 0.0
        scores = SCORES_TO_FINISH + self._scorer.problem.compares_rules * SCORES_TO_COMPARE_RULES
        refitting = self._builder.refit_seconds(trials, folds)
        return self.ends_at - scores * self._scorer.seconds - refitting - time.monotonic()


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
