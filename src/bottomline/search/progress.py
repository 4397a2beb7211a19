"""The search's progress bar."""

import sys
import time

from tqdm import tqdm

from bottomline.search.shortlist import Shortlist

FORMAT = "Searching: {percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}{postfix}]"


class Progress:
    """Shows how near the search is to whichever ends it first: ``n_iter`` or the ``timeout``."""

    def __init__(
        self, trials: int, n_iter: int | None, timeout: float | None, ends_at: float, *, shown: bool
    ) -> None:
        self._trials, self._n_iter, self._timeout, self._ends_at = trials, n_iter, timeout, ends_at
        self._bar = tqdm(
            total=1.0,
            initial=self._share_done(),
            desc=self._count(),
            bar_format=FORMAT,
            disable=not shown,
            mininterval=0.1 if sys.stderr.isatty() else 5,
            miniters=0,
            smoothing=0,
        )

    def add_trial(self, shortlist: Shortlist) -> None:
        """Count a trial that has ended."""
        self._trials += 1
        if shortlist.best:
            score = shortlist.best.trial.details["score"]
            self._bar.set_postfix(best=f"{score:.5g}", refresh=False)
        self._bar.set_description_str(self._count(), refresh=False)
        self._bar.update(self._share_done() - self._bar.n)

    def close(self) -> None:
        """End the bar's line."""
        self._bar.close()

    def _share_done(self) -> float:
        by_trials = self._trials / self._n_iter if self._n_iter else 0.0
        by_clock = 1 - (self._ends_at - time.monotonic()) / self._timeout if self._timeout else 0.0
        return min(max(by_trials, by_clock), 1.0)

    def _count(self) -> str:
        return f"{self._trials}" + ("" if self._timeout else f"/{self._n_iter}") + " trials"
