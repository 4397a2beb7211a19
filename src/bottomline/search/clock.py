"""When a search has to stop trying, so that its policy is ready in time."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from bottomline.search.blending import Blender
from bottomline.search.interrupts import Interrupts
from bottomline.search.judging import Judge
from bottomline.search.trials import Trial

# The last steps take about as long as so many verdicts. With payoffs, rules are compared too.
VERDICTS_TO_BLEND = 2
VERDICTS_TO_COMPARE_RULES = 7


@dataclass(frozen=True)
class Clock:
    """``ends_at`` is a reading of ``time.monotonic``. Ctrl-C brings it forward to now."""

    ends_at: float
    interrupts: Interrupts
    judge: Judge
    blender: Blender

    def seconds_left(self, trials: Sequence[Trial], folds: int) -> float:
        """Return the time for more folds, if the policy is made from so many of these trials'."""
        if self.interrupts.count:
            return 0.0
        verdicts = VERDICTS_TO_BLEND + self.judge.terms.compares_rules * VERDICTS_TO_COMPARE_RULES
        refitting = self.blender.refit_seconds(trials, folds)
        return self.ends_at - verdicts * self.judge.seconds - refitting - time.monotonic()
