"""Noticing a learner whose every trial fails."""

import warnings

from bottomline.errors import InputError
from bottomline.search.spaces import Space
from bottomline.search.trials import State, Trial

# A learner that fails so often, and has never worked, is given up on.
HOPELESS_FAILURES = 8


class Failures:
    """The failed trials of the learners that have not yet worked, and the last error."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._failed: dict[int, list[Trial]] = {}
        self._working: set[int] = set()
        self.cause: Exception | None = None

    def note(self, trial: Trial) -> None:
        """Take account of a trial that has ended."""
        learner = self._space.learner_index(trial.point)
        if trial.state is State.COMPLETE:
            self._working.add(learner)
            self._failed.pop(learner, None)
        elif trial.state is State.FAILED and learner not in self._working:
            self._failed.setdefault(learner, []).append(trial)

    def stop_if_hopeless(self) -> None:
        """Raise ``InputError`` if more trials of some learner would only fail as well."""
        for learner, failed in self._failed.items():
            if len(failed) >= HOPELESS_FAILURES:
                raise InputError(self._explain(learner)) from self.cause

    def conclude(self, *, found: bool) -> None:
        """Warn of each learner that never worked.

        It is an error if no trial did, or if a setting names a column or a label that is not there.
        """
        for learner, failed in self._failed.items():
            if not found or str(failed[-1].error).startswith(InputError.__name__):
                raise InputError(self._explain(learner)) from self.cause
            warnings.warn(self._explain(learner), stacklevel=4)

    def _explain(self, learner: int) -> str:
        failed, title = self._failed[learner], self._space.learners[learner].title
        lists = [key for key, value in failed[-1].params.items() if isinstance(value, list)]
        advice = (
            f" The list for {lists[0]!r} is one value: to search it, use a choice." if lists else ""
        )
        return (
            f"Every trial of {title} failed ({len(failed)} tried). Check its settings and the "
            f"objective.{advice} The last said: {failed[-1].error}"
        )
