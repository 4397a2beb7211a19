"""Running other policies in shadow, beside a scoring run that nothing of theirs may affect."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from bottomline.deploy.batch import BatchOptions
from bottomline.deploy.decision_log import DecisionLog, LoggedRun
from bottomline.errors import InputError


class Beside(NamedTuple):
    """The run that a shadow run is beside, whether that adds to the history, and its rows.

    Any ``batch`` options say what is left of the budget, and take the place of the shadow's own.
    """

    run: str
    policy: str | None
    keeps_history: bool
    source: Any
    batch: BatchOptions | None = None


# Gives a shadow run's results, the last of which are its figures.
Shadow = Callable[[Beside], Iterable[Any]]


@contextmanager
def shadowing(
    shadows: Mapping[str, Shadow], beside: Beside, log: DecisionLog
) -> Iterator[list[dict[str, Any]]]:
    """Log each shadow's decisions, and give its figures. If the block fails, remove them all."""
    figures: list[dict[str, Any]] = []
    try:
        for name, shadow in shadows.items():
            figures.append(_attempt(name, shadow, beside))
        yield figures
    except BaseException:
        for run in filter(None, (one["run"] for one in figures)):
            LoggedRun(log.folder / f"{run}.json").remove()
        raise


def _attempt(name: str, shadow: Shadow, beside: Beside) -> dict[str, Any]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They would seem to be of the live run.
            (figures,) = deque(shadow(beside), maxlen=1)
    except Exception as error:  # A user's model can raise anything.
        problem = str(error) if isinstance(error, InputError) else repr(error)
        warnings.warn(f"Policy {name} did not run in shadow. {problem}", stacklevel=1)
        return {"named": name, "policy": None, "run": None, "rows": 0, "problem": problem}
    return {
        "named": name,
        **{key: figures[key] for key in ("policy", "run", "rows")},
        "problem": None,
    }
