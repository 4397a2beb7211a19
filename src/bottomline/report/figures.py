"""Where the marks of the page's figures go, as percentages of their boxes."""

from typing import NamedTuple

import numpy as np
import pandas as pd


class Bar(NamedTuple):
    """A bar that starts at zero and may run either way."""

    left: float
    width: float


class Dot(NamedTuple):
    """A trial, and the best score up to it."""

    x: float
    y: float
    best_y: float
    model: str


class Progress(NamedTuple):
    """The complete trials in order, with the scores at the top and the foot of the box."""

    dots: list[Dot]
    best: float
    worst: float


def bars(values: list[float]) -> list[Bar]:
    """Lay out bars on one scale."""
    low, high = min(0.0, *values), max(0.0, *values)
    scale = 100 / (high - low) if high > low else 0
    return [Bar((min(value, 0) - low) * scale, abs(value) * scale) for value in values]


def progress(trials: pd.DataFrame) -> Progress | None:
    """Lay out the search, best at the top. The worst tenth sits on the foot, to keep the scale."""
    complete = trials[np.isfinite(trials["loss"])].sort_values("trial")
    if complete.empty:  # Only the blend keeps the limits.
        return None
    ranked = complete.sort_values("loss")
    best, worst = ranked.iloc[0], ranked.iloc[int(np.ceil(0.9 * (len(ranked) - 1)))]
    span = (worst["loss"] - best["loss"]) or 1
    y = ((complete["loss"] - best["loss"]) / span * 100).clip(upper=100)
    x = complete["trial"] / max(1, trials["trial"].max()) * 100
    dots = [Dot(*dot) for dot in zip(x, y, y.cummin(), complete["param_model"], strict=True)]
    return Progress(dots, float(best["score"]), float(worst["score"]))
