"""What is recorded of a trial, and the table of all of them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bottomline.data.frames import Floats
from bottomline.data.labels import by_outcome
from bottomline.search.spaces import Point


class State(StrEnum):
    """How a trial ended. Only a complete one can win, or be combined into an ensemble."""

    COMPLETE = "complete"
    # Clearly behind after its first folds.
    PRUNED = "dropped"
    FAILED = "failed"
    # Cut short by the timeout or by Ctrl-C.
    TIMED_OUT = "timed_out"
    # From a warm start whose losses were not measured the way that this search measures them.
    IMPORTED = "foreign"


@dataclass(frozen=True)
class Trial:
    """One point of the space, and how it did. ``details`` are further columns of the table."""

    number: int
    point: Point
    params: dict[str, Any]
    state: State
    loss: float = math.nan
    details: dict[str, Any] = field(default_factory=dict)
    cost: float = 0.0
    time: float = 0.0
    error: str | None = None


class Predictions(NamedTuple):
    """What pruning and the ensemble need of a complete trial."""

    stored: Floats  # The outputs in their compact form, as many trials' are kept.
    training_loss: float  # Once calibrated.
    models: Sequence[bytes]  # Each fold's file. There are none of a model that would be a pickle.

    @property
    def raw(self) -> Floats:
        """The uncalibrated outputs of each fold's validation rows, one fold after another."""
        return by_outcome(self.stored)


class Result(NamedTuple):
    """A trial that has ended, with its predictions if it has any of its own."""

    trial: Trial
    predictions: Predictions | None = None


def tabulate(trials: Iterable[Trial], weights: Mapping[int, Any]) -> pd.DataFrame:
    """Return a row for each trial, best first, and of equals the earliest first."""
    table = pd.DataFrame(
        {"trial": trial.number, "state": trial.state.value}
        | {"loss": trial.loss if trial.state is State.COMPLETE else math.nan}
        | _weight_columns(weights.get(trial.number, 0.0))
        | trial.details
        | {"time": trial.time, "error": trial.error, "params": trial.params}
        for trial in trials
    )
    last = ["time", "error", "params"]
    settings = pd.DataFrame(table["params"].tolist(), dtype=object).add_prefix("param_")
    table = pd.concat([table.drop(columns=last), table[last], settings], axis="columns")
    return table.sort_values(["loss", "trial"], ignore_index=True)


def _weight_columns(weight: Any) -> dict[str, Any]:
    by_action = {"weight_by_action": np.ravel(weight).tolist()} if np.size(weight) > 1 else {}
    return {"weight": float(np.mean(weight))} | by_action
