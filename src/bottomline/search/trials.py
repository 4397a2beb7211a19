"""What is recorded of a trial, and the table of all of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import pandas as pd


class State(StrEnum):
    """How a trial ended. Only a complete one can win."""

    COMPLETE = "complete"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    # From a warm start whose losses were not measured the way that this search measures them.
    FOREIGN = "foreign"


@dataclass(frozen=True)
class Trial:
    """One point of the space, and how it did. ``details`` are further columns of the table."""

    number: int
    params: dict[str, Any]
    state: State
    loss: float = math.nan
    details: dict[str, Any] = field(default_factory=dict)
    time: float = 0.0
    error: str | None = None


def tabulate(trials: Iterable[Trial]) -> pd.DataFrame:
    """Return a row for each trial, best first, and of equals the earliest first."""
    table = pd.DataFrame(
        {"trial": trial.number, "state": trial.state.value, "loss": trial.loss}
        | trial.details
        | {"time": trial.time, "error": trial.error, "params": trial.params}
        for trial in trials
    )
    last = ["time", "error", "params"]
    settings = pd.DataFrame(table["params"].tolist(), dtype=object).add_prefix("param_")
    table = pd.concat([table.drop(columns=last), table[last], settings], axis="columns")
    return table.sort_values(["loss", "trial"], ignore_index=True)
